/* The limits of an NPU that was built for inference: int8, and weights that are baked into its
 * graphs. It has no floats, and so no backward op. */
#ifndef FERRY_DEVICES_SIMNPU_INFERENCE_H
#define FERRY_DEVICES_SIMNPU_INFERENCE_H

#include "base/zone.h"

#define INFERENCE_TYPES                                                                            \
    (FERRY_TYPE_BIT(FERRY_I8) | FERRY_TYPE_BIT(FERRY_U8) | FERRY_TYPE_BIT(FERRY_I32))

bool inference_supports(const ferry_node *node, ferry_error *why);
/* Gives, for each binding, a copy in `zone` if it is a constant, or else NULL. */
ferry_status inference_bake(const ferry_region *region, zone *zone, void ***baked,
                            ferry_error *error);

#endif
