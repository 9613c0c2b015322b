/* How simnpu computes in f16 or bf16: as most NPUs do, each node works in f32 and rounds its
 * results. */
#ifndef FERRY_DEVICES_SIMNPU_WIDEN_H
#define FERRY_DEVICES_SIMNPU_WIDEN_H

#include "base/zone.h"

/* A region with the same bindings, whose nodes are in f32 between casts. NULL when out of memory.
 */
const ferry_region *region_widen(const ferry_region *region, zone *zone);

#endif
