/* Cuts a region into stages that run one after another, and lays out the values between them. */
#ifndef FERRY_DEVICES_CPU_STAGES_H
#define FERRY_DEVICES_CPU_STAGES_H

#include "base/zone.h"

enum {
    MAX_STAGE_NODES = 64 /* bounds the tiles that a fused stage holds at once */
};

#define NOT_STORED SIZE_MAX

/* One node, or elementwise nodes of one size that can run tile by tile. A leader runs before them,
 * or before one update, and may let them take turns with it; see epilogue.h. */
typedef struct stage {
    const ferry_node *leader; /* or NULL */
    VECTOR(const ferry_node *) nodes;
} stage;

/* Whether an update follows its leader. */
bool stage_updates(const stage *stage);
bool stage_writes(const stage *stage, int32_t buffer);

typedef struct stage_list {
    VECTOR(stage) stages;
    /* For each buffer: its offset in the workspace, 0 for a binding, or NOT_STORED for a value that
     * never leaves its fused stage. */
    size_t *offsets;
    /* For a leader's result, the output of its stage whose bytes it uses meanwhile; else -1. */
    int32_t *hosts;
    size_t size; /* of the workspace that they take */
} stage_list;

/* Every node's op is known. False when out of memory. */
bool stages_form(zone *zone, const ferry_region *region, stage_list *list);

#endif
