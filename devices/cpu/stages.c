#include "devices/cpu/stages.h"

#include "devices/cpu/ops/ops.h"
#include "devices/cpu/ops/optimizer.h"

bool node_is_elementwise(const ferry_node *node) {
    return (op_of_node(node)->traits & OP_ELEMENTWISE) != 0;
}

const ferry_node *stage_member(const stage *stage, size_t index) {
    if (stage->leader && index-- == 0) {
        return stage->leader;
    }
    return index < stage->nodes.count ? stage->nodes.items[index] : NULL;
}

bool stage_updates(const stage *stage) {
    return stage->leader && stage->nodes.count && !node_is_elementwise(stage->nodes.items[0]);
}

bool stage_writes(const stage *stage, int32_t buffer) {
    const ferry_node *member;
    bool writes = false;
    for (size_t index = 0; (member = stage_member(stage, index)); index++) {
        for (size_t output = 0; output < member->output_count; output++) {
            writes |= member->outputs[output].buffer == buffer;
        }
    }
    return writes;
}

bool node_reads(const ferry_node *node, int32_t buffer) {
    bool found = false;
    for (size_t input = 0; input < node->input_count; input++) {
        found |= node->inputs[input].buffer == buffer;
    }
    return found;
}

int32_t buffer_overwritten_by(const ferry_region *region, const ferry_operand *output) {
    return (size_t)output->buffer < region->binding_count
               ? region->buffers[output->buffer].overwrites
               : -1;
}

/* A group that the kernels cannot run as one, such as an update after an empty product, runs node
 * by node, which gives the same bits. */
static bool has_fused_kernel(const ferry_region *region) {
    if (region->fusion == FERRY_FUSION_GRADIENT_UPDATE) {
        op_planner *leader = tuned_planner(region->nodes[0]);
        return (leader == plan_matmul || leader == plan_embedding_grad ||
                leader == plan_gather_grad) &&
               region->nodes[0]->outputs[0].type == FERRY_F32 && update_is_tuned(region->nodes[1]);
    }
    return (region->fusion == FERRY_FUSION_ELEMENTWISE ||
            region->fusion == FERRY_FUSION_EPILOGUE) &&
           region->node_count <= MAX_STAGE_NODES;
}

bool stages_form(zone *zone, const ferry_region *region, stage_vector *stages) {
    *stages = (stage_vector){0};
    const ferry_node *const *nodes = region->nodes;
    bool fused = region->node_count > 1 && has_fused_kernel(region);
    int64_t count = fused ? operand_count(nodes[region->node_count - 1]->outputs) : -1;
    bool led = fused && region->fusion != FERRY_FUSION_ELEMENTWISE;
    stage group = {.leader = led ? nodes[0] : NULL};
    for (size_t index = led; index < region->node_count; index++) {
        stage alone = {0};
        stage *stage = operand_count(nodes[index]->outputs) == count ? &group : &alone;
        if (VECTOR_PUSH(zone, &stage->nodes, nodes[index]) && stage == &alone) {
            (void)VECTOR_PUSH(zone, stages, alone);
        }
    }
    return (!fused || VECTOR_PUSH(zone, stages, group)) && !zone->failed;
}
