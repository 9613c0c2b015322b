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

/* Whether element i of the node's output needs just the bytes of element i of `buffer`, where that
 * has elements of `size` bytes. */
static bool reads_in_step(const ferry_node *node, int32_t buffer, size_t size) {
    for (size_t index = 0; index < node->input_count; index++) {
        if (node->inputs[index].buffer != buffer) {
            continue;
        }
        ferry_operand input = operand_broadcast(&node->inputs[index], &node->outputs[0].shape);
        if (input.offset || !operand_is_dense(&input) || ferry_type_size(input.type) != size) {
            return false;
        }
    }
    return true;
}

/* A leader reads its inputs in any order, and only its first output comes in finished parts. */
static bool clashes_with_leader(const ferry_region *region, const ferry_node *leader,
                                const ferry_node *node) {
    bool clashes = false;
    for (size_t output = 0; output < node->output_count; output++) {
        clashes |= node_reads(leader, buffer_overwritten_by(region, &node->outputs[output]));
    }
    for (size_t output = 1; output < leader->output_count; output++) {
        clashes |= node_reads(node, leader->outputs[output].buffer);
    }
    return clashes;
}

static bool can_join(const ferry_region *region, const stage *group, const ferry_node *node) {
    const ferry_operand *output = &node->outputs[0];
    if (group->nodes.count == MAX_STAGE_NODES ||
        operand_count(output) != operand_count(&stage_member(group, 0)->outputs[0]) ||
        (group->leader && clashes_with_leader(region, group->leader, node))) {
        return false;
    }
    const ferry_node *member;
    for (size_t index = 0; (member = stage_member(group, index)); index++) {
        const ferry_operand *result = &member->outputs[0];
        if (!reads_in_step(node, result->buffer, ferry_type_size(result->type)) ||
            (member != group->leader &&
             !reads_in_step(member, buffer_overwritten_by(region, output),
                            ferry_type_size(output->type)))) {
            return false;
        }
    }
    return true;
}

/* A smaller producer, such as an arange that is broadcast later, need not break up the group. */
static bool can_go_first(const ferry_region *region, const stage *group, const ferry_node *node) {
    bool can =
        (size_t)node->outputs[0].buffer >= region->binding_count &&
        operand_count(&node->outputs[0]) < operand_count(&stage_member(group, 0)->outputs[0]);
    for (size_t input = 0; can && input < node->input_count; input++) {
        can = !stage_writes(group, node->inputs[input].buffer);
    }
    return can;
}

/* Whether the region's node is an update whose gradient is the group's product, which nothing else
 * needs. `readers` counts the operands that lie in each buffer. */
static bool can_update(const ferry_region *region, const stage *group, const ferry_node *node,
                       const size_t *readers) {
    const ferry_node *leader = group->leader;
    if (!leader || group->nodes.count || tuned_planner(leader) != plan_matmul ||
        !update_is_tuned(node)) {
        return false;
    }
    const ferry_operand *product = &leader->outputs[0];
    return node->inputs[1].buffer == product->buffer && readers[product->buffer] == 1 &&
           (size_t)product->buffer >= region->binding_count && product->type == FERRY_F32 &&
           operand_count(&node->inputs[1]) == operand_count(product) &&
           !clashes_with_leader(region, leader, node);
}

static void close_stage(zone *zone, stage_vector *stages, stage *open) {
    if (open->leader && !open->nodes.count) {
        (void)VECTOR_PUSH(zone, &open->nodes, open->leader);
        open->leader = NULL;
    }
    if (open->nodes.count) {
        (void)VECTOR_PUSH(zone, stages, *open);
    }
    *open = (stage){0};
}

static size_t *count_readers(zone *zone, const ferry_region *region) {
    size_t *readers = ZONE_ARRAY(zone, size_t, region->buffer_count);
    for (size_t index = 0; readers && index < region->node_count; index++) {
        for (size_t input = 0; input < region->nodes[index]->input_count; input++) {
            readers[region->nodes[index]->inputs[input].buffer]++;
        }
    }
    return readers;
}

bool stages_form(zone *zone, const ferry_region *region, stage_vector *stages) {
    *stages = (stage_vector){0};
    const size_t *readers = count_readers(zone, region);
    stage group = {0};
    for (size_t index = 0; index < region->node_count && !zone->failed; index++) {
        const ferry_node *node = region->nodes[index];
        bool elementwise = node_is_elementwise(node);
        bool open = stage_member(&group, 0) != NULL;
        bool joins = open && (elementwise ? can_join(region, &group, node)
                                          : can_update(region, &group, node, readers));
        if (!joins && open && elementwise && can_go_first(region, &group, node)) {
            stage single = {.leader = node};
            close_stage(zone, stages, &single);
            continue;
        }
        if (!joins) {
            close_stage(zone, stages, &group);
        }
        if (!joins && op_of_node(node)->traits & OP_LEADS) {
            group.leader = node;
        } else if (VECTOR_PUSH(zone, &group.nodes, node) && !elementwise) {
            close_stage(zone, stages, &group);
        }
    }
    close_stage(zone, stages, &group);
    return !zone->failed;
}
