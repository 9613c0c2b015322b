#include "devices/cpu/stages.h"

#include "devices/cpu/plan.h"

#include <string.h>

static bool is_elementwise(const ferry_node *node) {
    return (op_of_node(node)->traits & OP_ELEMENTWISE) != 0;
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

static bool can_join(const ferry_region *region, const stage *group, const ferry_node *node) {
    const ferry_operand *output = &node->outputs[0];
    if (group->count == MAX_STAGE_NODES ||
        operand_count(output) != operand_count(&group->items[0]->outputs[0])) {
        return false;
    }
    int32_t overwritten = (size_t)output->buffer < region->binding_count
                              ? region->buffers[output->buffer].overwrites
                              : -1;
    for (size_t index = 0; index < group->count; index++) {
        const ferry_node *member = group->items[index];
        const ferry_operand *result = &member->outputs[0];
        if (!reads_in_step(node, result->buffer, ferry_type_size(result->type)) ||
            !reads_in_step(member, overwritten, ferry_type_size(output->type))) {
            return false;
        }
    }
    return true;
}

/* A smaller producer, such as an arange that is broadcast later, need not break up the group. */
static bool can_go_first(const ferry_region *region, const stage *group, const ferry_node *node) {
    if ((size_t)node->outputs[0].buffer < region->binding_count ||
        operand_count(&node->outputs[0]) >= operand_count(&group->items[0]->outputs[0])) {
        return false;
    }
    for (size_t index = 0; index < group->count; index++) {
        for (size_t input = 0; input < node->input_count; input++) {
            if (node->inputs[input].buffer == group->items[index]->outputs[0].buffer) {
                return false;
            }
        }
    }
    return true;
}

static void close_stage(zone *zone, stage_list *list, stage *open) {
    if (open->count) {
        (void)VECTOR_PUSH(zone, &list->stages, *open);
    }
    *open = (stage){0};
}

static void group_nodes(zone *zone, const ferry_region *region, stage_list *list) {
    stage group = {0};
    for (size_t index = 0; index < region->node_count && !zone->failed; index++) {
        const ferry_node *node = region->nodes[index];
        bool alone = !is_elementwise(node);
        if (alone) {
            close_stage(zone, list, &group);
        } else if (group.count && !can_join(region, &group, node)) {
            alone = can_go_first(region, &group, node);
            if (!alone) {
                close_stage(zone, list, &group);
            }
        }
        stage single = {0};
        (void)VECTOR_PUSH(zone, alone ? &single : &group, node);
        close_stage(zone, list, &single);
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
        for (size_t member = 0; member < stage->count; member++) {
            const ferry_node *node = stage->items[member];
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
    for (; at < layout->live_count && offset + size > offsets[layout->live[at]]; at++) {
        offset = offsets[layout->live[at]] + padded_size(layout, layout->live[at]);
    }
    memmove(&layout->live[at + 1], &layout->live[at],
            (layout->live_count++ - at) * sizeof *layout->live);
    layout->live[at] = buffer;
    offsets[buffer] = offset;
    layout->list->size = offset + size > layout->list->size ? offset + size : layout->list->size;
}

static void place_outputs(layout *layout, const ferry_node *node, int32_t stage) {
    for (size_t output = 0; output < node->output_count; output++) {
        int32_t buffer = node->outputs[output].buffer;
        if ((size_t)buffer < layout->region->binding_count) {
            continue;
        }
        if (layout->last_reader[buffer] <= stage && is_elementwise(node)) {
            layout->list->offsets[buffer] = NOT_STORED;
        } else {
            place_in_first_gap(layout, buffer);
        }
    }
}

bool stages_form(zone *zone, const ferry_region *region, stage_list *list) {
    *list = (stage_list){.offsets = ZONE_ARRAY(zone, size_t, region->buffer_count)};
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
        for (size_t member = 0; member < stage->count; member++) {
            place_outputs(&layout, stage->items[member], (int32_t)index);
        }
    }
    return true;
}
