#include "devices/cpu/stages.h"

#include "devices/cpu/ops/ops.h"
#include "devices/cpu/ops/optimizer.h"

#include <string.h>

static bool is_elementwise(const ferry_node *node) {
    return (op_of_node(node)->traits & OP_ELEMENTWISE) != 0;
}

/* The leader, if there is one, and then the other nodes; then NULL. */
static const ferry_node *member_of(const stage *stage, size_t index) {
    if (stage->leader && index-- == 0) {
        return stage->leader;
    }
    return index < stage->nodes.count ? stage->nodes.items[index] : NULL;
}

bool stage_updates(const stage *stage) {
    return stage->leader && stage->nodes.count && !is_elementwise(stage->nodes.items[0]);
}

bool stage_writes(const stage *stage, int32_t buffer) {
    const ferry_node *member;
    bool writes = false;
    for (size_t index = 0; (member = member_of(stage, index)); index++) {
        for (size_t output = 0; output < member->output_count; output++) {
            writes |= member->outputs[output].buffer == buffer;
        }
    }
    return writes;
}

static bool reads(const ferry_node *node, int32_t buffer) {
    bool found = false;
    for (size_t input = 0; input < node->input_count; input++) {
        found |= node->inputs[input].buffer == buffer;
    }
    return found;
}

static int32_t overwritten_by(const ferry_region *region, const ferry_operand *output) {
    return (size_t)output->buffer < region->binding_count
               ? region->buffers[output->buffer].overwrites
               : -1;
}

/* ---- Grouping ---- */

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
        clashes |= reads(leader, overwritten_by(region, &node->outputs[output]));
    }
    for (size_t output = 1; output < leader->output_count; output++) {
        clashes |= reads(node, leader->outputs[output].buffer);
    }
    return clashes;
}

static bool can_join(const ferry_region *region, const stage *group, const ferry_node *node) {
    const ferry_operand *output = &node->outputs[0];
    if (group->nodes.count == MAX_STAGE_NODES ||
        operand_count(output) != operand_count(&member_of(group, 0)->outputs[0]) ||
        (group->leader && clashes_with_leader(region, group->leader, node))) {
        return false;
    }
    const ferry_node *member;
    for (size_t index = 0; (member = member_of(group, index)); index++) {
        const ferry_operand *result = &member->outputs[0];
        if (!reads_in_step(node, result->buffer, ferry_type_size(result->type)) ||
            (member != group->leader && !reads_in_step(member, overwritten_by(region, output),
                                                       ferry_type_size(output->type)))) {
            return false;
        }
    }
    return true;
}

/* A smaller producer, such as an arange that is broadcast later, need not break up the group. */
static bool can_go_first(const ferry_region *region, const stage *group, const ferry_node *node) {
    bool can = (size_t)node->outputs[0].buffer >= region->binding_count &&
               operand_count(&node->outputs[0]) < operand_count(&member_of(group, 0)->outputs[0]);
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

static void close_stage(zone *zone, stage_list *list, stage *open) {
    if (open->leader && !open->nodes.count) {
        (void)VECTOR_PUSH(zone, &open->nodes, open->leader);
        open->leader = NULL;
    }
    if (open->nodes.count) {
        (void)VECTOR_PUSH(zone, &list->stages, *open);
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

static void group_nodes(zone *zone, const ferry_region *region, stage_list *list) {
    const size_t *readers = count_readers(zone, region);
    stage group = {0};
    for (size_t index = 0; index < region->node_count && !zone->failed; index++) {
        const ferry_node *node = region->nodes[index];
        bool elementwise = is_elementwise(node);
        bool open = member_of(&group, 0) != NULL;
        bool joins = open && (elementwise ? can_join(region, &group, node)
                                          : can_update(region, &group, node, readers));
        if (!joins && open && elementwise && can_go_first(region, &group, node)) {
            stage single = {.leader = node};
            close_stage(zone, list, &single);
            continue;
        }
        if (!joins) {
            close_stage(zone, list, &group);
        }
        if (!joins && op_of_node(node)->traits & OP_LEADS) {
            group.leader = node;
        } else if (VECTOR_PUSH(zone, &group.nodes, node) && !elementwise) {
            close_stage(zone, list, &group);
        }
    }
    close_stage(zone, list, &group);
}

/* ---- Layout ---- */

typedef struct layout {
    const ferry_region *region;
    stage_list *list;
    int32_t *last_reader; /* a stage, for each buffer */
    int32_t *live;        /* buffers, by rising offset */
    size_t live_count;
} layout;

static void find_last_readers(layout *layout) {
    for (size_t index = 0; index < layout->list->stages.count; index++) {
        const stage *stage = &layout->list->stages.items[index];
        const ferry_node *node;
        for (size_t member = 0; (node = member_of(stage, member)); member++) {
            for (size_t input = 0; input < node->input_count; input++) {
                layout->last_reader[node->inputs[input].buffer] = (int32_t)index;
            }
        }
    }
}

static void drop_dead(layout *layout, int32_t stage) {
    size_t kept = 0;
    for (size_t index = 0; index < layout->live_count; index++) {
        if (layout->last_reader[layout->live[index]] >= stage) {
            layout->live[kept++] = layout->live[index];
        }
    }
    layout->live_count = kept;
}

static size_t padded_size(const layout *layout, int32_t buffer) {
    return align_up(layout->region->buffers[buffer].size, HEAP_ALIGNMENT);
}

static void place_in_first_gap(layout *layout, int32_t buffer) {
    size_t *offsets = layout->list->offsets;
    size_t size = padded_size(layout, buffer);
    size_t offset = 0;
    size_t at = 0;
    for (; at < layout->live_count && add_sizes(offset, size) > offsets[layout->live[at]]; at++) {
        offset = add_sizes(offsets[layout->live[at]], padded_size(layout, layout->live[at]));
    }
    memmove(&layout->live[at + 1], &layout->live[at],
            (layout->live_count++ - at) * sizeof *layout->live);
    layout->live[at] = buffer;
    offsets[buffer] = offset;
    size_t end = add_sizes(offset, size);
    layout->list->size = end > layout->list->size ? end : layout->list->size;
}

static bool is_stored(const layout *layout, int32_t buffer, int32_t stage) {
    return (size_t)buffer < layout->region->binding_count || layout->last_reader[buffer] > stage;
}

/* An output of the stage that is written no sooner than the leader's result is last read, or -1. */
static int32_t find_host(const layout *layout, const stage *stage, int32_t index) {
    const ferry_operand *result = &stage->leader->outputs[0];
    for (size_t member = stage->nodes.count; member-- > 0;) {
        const ferry_node *node = stage->nodes.items[member];
        const ferry_operand *output = &node->outputs[0];
        if (is_stored(layout, output->buffer, index) &&
            operand_size(output) == operand_size(result) &&
            overwritten_by(layout->region, output) < 0) {
            return output->buffer;
        }
        if (reads(node, result->buffer)) {
            break;
        }
    }
    return -1;
}

static void place_outputs(layout *layout, const ferry_node *node, int32_t index) {
    const stage *stage = &layout->list->stages.items[index];
    for (size_t output = 0; output < node->output_count; output++) {
        int32_t buffer = node->outputs[output].buffer;
        bool passing = !is_stored(layout, buffer, index);
        bool leads = passing && node == stage->leader && output == 0;
        if (passing && (is_elementwise(node) || (leads && stage_updates(stage)))) {
            layout->list->offsets[buffer] = NOT_STORED;
            continue;
        }
        layout->list->hosts[buffer] = leads ? find_host(layout, stage, index) : -1;
        if ((size_t)buffer >= layout->region->binding_count && layout->list->hosts[buffer] < 0) {
            place_in_first_gap(layout, buffer);
        }
    }
}

bool stages_form(zone *zone, const ferry_region *region, stage_list *list) {
    *list = (stage_list){.offsets = ZONE_ARRAY(zone, size_t, region->buffer_count),
                         .hosts = zone_indices(zone, region->buffer_count)};
    layout layout = {region, list, zone_indices(zone, region->buffer_count),
                     zone_indices(zone, region->buffer_count), 0};
    group_nodes(zone, region, list);
    if (zone->failed) {
        return false;
    }
    find_last_readers(&layout);
    for (size_t index = 0; index < list->stages.count; index++) {
        const stage *stage = &list->stages.items[index];
        drop_dead(&layout, (int32_t)index);
        const ferry_node *node;
        for (size_t member = 0; (node = member_of(stage, member)); member++) {
            place_outputs(&layout, node, (int32_t)index);
        }
    }
    return true;
}
