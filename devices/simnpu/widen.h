/* How simnpu computes in a 16-bit type: as most NPUs do, each node works in f32 and rounds its
 * results. */
#ifndef FERRY_DEVICES_SIMNPU_WIDEN_H
#define FERRY_DEVICES_SIMNPU_WIDEN_H

#include "base/zone.h"

/* A region with the same bindings, whose nodes are in f32 between casts from and to `narrow`. NULL
 * when out of memory. */
const ferry_region *region_widen(const ferry_region *region, ferry_type narrow, zone *zone);

#endif
