/* A region as stages that run one after another. The nodes of a segment are a stage each. A fused
 * group is one stage, which comes after those of its smaller nodes. */
#ifndef FERRY_DEVICES_CPU_STAGES_H
#define FERRY_DEVICES_CPU_STAGES_H

#include "base/zone.h"

enum {
    MAX_STAGE_NODES = 64 /* bounds the tiles that a fused stage holds at once */
};

/* One node, or elementwise nodes of one size that can run tile by tile. A leader runs before them,
 * or before one update, and may let them take turns with it; see epilogue.h. */
typedef struct stage {
    const ferry_node *leader; /* or NULL */
    VECTOR(const ferry_node *) nodes;
} stage;

typedef VECTOR(stage) stage_vector;

/* The leader, if there is one, and then the other nodes; then NULL. */
const ferry_node *stage_member(const stage *stage, size_t index);
/* Whether an update follows its leader. */
bool stage_updates(const stage *stage);
bool stage_writes(const stage *stage, int32_t buffer);

bool node_is_elementwise(const ferry_node *node);
bool node_reads(const ferry_node *node, int32_t buffer);
/* The binding whose bytes the output may take, or -1. */
int32_t buffer_overwritten_by(const ferry_region *region, const ferry_operand *output);

/* Every node's op is known. False when out of memory. */
bool stages_form(zone *zone, const ferry_region *region, stage_vector *stages);

#endif
