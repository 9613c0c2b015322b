/* Where in the workspace the values between a region's stages lie. */
#ifndef FERRY_DEVICES_CPU_STAGE_LAYOUT_H
#define FERRY_DEVICES_CPU_STAGE_LAYOUT_H

#include "devices/cpu/stages.h"

#define NOT_STORED SIZE_MAX

typedef struct stage_list {
    stage_vector stages;
    /* For each buffer: its offset in the workspace, 0 for a binding, or NOT_STORED for a value that
     * never leaves its fused stage. */
    size_t *offsets;
    /* For a leader's result, the output of its stage whose bytes it uses meanwhile; else -1. */
    int32_t *aliases;
    size_t size; /* of the workspace that they take */
} stage_list;

/* Forms the stages in `scratch`, and places their results. False when out of memory. */
bool stages_lay_out(zone *zone, struct zone *scratch, const ferry_region *region, stage_list *list);
/* Gives FERRY_ERROR_INTERNAL if a value would be overwritten before its last reader. */
ferry_status stages_check(const ferry_region *region, const stage_list *list, zone *scratch,
                          ferry_error *error);

#endif
