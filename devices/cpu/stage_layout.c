#include "devices/cpu/stage_layout.h"

#include "base/layout.h"

#include <string.h>

typedef struct gap {
    size_t start, end;
} gap;

typedef struct layout {
    const ferry_region *region;
    stage_list *list;
    int32_t *last_reader; /* a stage, for each buffer */
    bool *live;           /* for each buffer */
    gap *gaps, *last_gap; /* the free bytes, by rising offset; the last has no end */
} layout;

static void find_last_readers(layout *layout) {
    for (size_t index = 0; index < layout->list->stages.count; index++) {
        const stage *stage = &layout->list->stages.items[index];
        const ferry_node *node;
        for (size_t member = 0; (node = stage_member(stage, member)); member++) {
            for (size_t input = 0; input < node->input_count; input++) {
                layout->last_reader[node->inputs[input].buffer] = (int32_t)index;
            }
        }
    }
}

static size_t padded_size(const layout *layout, int32_t buffer) {
    return align_up(layout->region->buffers[buffer].size, HEAP_ALIGNMENT);
}

static void remove_gap(layout *layout, gap *found) {
    memmove(found, found + 1, (size_t)(layout->last_gap-- - found) * sizeof *found);
}

static void place_in_first_gap(layout *layout, int32_t buffer) {
    size_t size = padded_size(layout, buffer);
    if (!size) {
        return;
    }
    gap *found = layout->gaps;
    while (found < layout->last_gap && found->end - found->start < size) {
        found++;
    }
    layout->list->offsets[buffer] = found->start;
    layout->live[buffer] = true;
    found->start = add_sizes(found->start, size);
    layout->list->size = found->start > layout->list->size ? found->start : layout->list->size;
    if (found < layout->last_gap && found->start == found->end) {
        remove_gap(layout, found);
    }
}

/* Gives back the bytes of those that no later stage reads. */
static void free_dead(layout *layout, const ferry_operand *operands, size_t count, int32_t stage) {
    for (size_t at = 0; at < count; at++) {
        int32_t buffer = operands[at].buffer;
        if (!layout->live[buffer] || layout->last_reader[buffer] > stage) {
            continue;
        }
        layout->live[buffer] = false;
        size_t start = layout->list->offsets[buffer];
        size_t end = add_sizes(start, padded_size(layout, buffer));
        gap *next = layout->last_gap;
        while (next > layout->gaps && next[-1].start >= end) {
            next--;
        }
        if (next > layout->gaps && next[-1].end == start) {
            start = next[-1].start;
            remove_gap(layout, --next);
        }
        if (next->start != end) {
            memmove(next + 1, next, (size_t)(++layout->last_gap - next) * sizeof *next);
            next->end = end;
        }
        next->start = start;
    }
}

static bool is_stored(const layout *layout, int32_t buffer, int32_t stage) {
    return (size_t)buffer < layout->region->binding_count || layout->last_reader[buffer] > stage;
}

/* An output of the stage that is written no sooner than the leader's result is last read, or -1. */
static int32_t find_alias(const layout *layout, const stage *stage, int32_t index) {
    const ferry_operand *result = &stage->leader->outputs[0];
    for (size_t member = stage->nodes.count; member-- > 0;) {
        const ferry_node *node = stage->nodes.items[member];
        const ferry_operand *output = &node->outputs[0];
        if (is_stored(layout, output->buffer, index) &&
            operand_size(output) == operand_size(result) &&
            buffer_overwritten_by(layout->region, output) < 0) {
            return output->buffer;
        }
        if (node_reads(node, result->buffer)) {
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
        if (passing && (node_is_elementwise(node) || (leads && stage_updates(stage)))) {
            layout->list->offsets[buffer] = NOT_STORED;
            continue;
        }
        layout->list->aliases[buffer] = leads ? find_alias(layout, stage, index) : -1;
        if ((size_t)buffer >= layout->region->binding_count && layout->list->aliases[buffer] < 0) {
            place_in_first_gap(layout, buffer);
        }
    }
}

bool stages_lay_out(zone *zone, struct zone *scratch, const ferry_region *region,
                    stage_list *list) {
    *list = (stage_list){.offsets = ZONE_ARRAY(zone, size_t, region->buffer_count),
                         .aliases = zone_indices(zone, region->buffer_count)};
    layout layout = {region, list, zone_indices(scratch, region->buffer_count),
                     .live = ZONE_ARRAY(scratch, bool, region->buffer_count)};
    layout.gaps = layout.last_gap =
        ZONE_ARRAY(scratch, gap, region->buffer_count - region->binding_count + 1);
    if (zone->failed || scratch->failed || !stages_form(scratch, region, &list->stages)) {
        return false;
    }
    find_last_readers(&layout);
    for (size_t index = 0; index < list->stages.count; index++) {
        const stage *stage = &list->stages.items[index];
        const ferry_node *node;
        for (size_t member = 0; (node = stage_member(stage, member)); member++) {
            place_outputs(&layout, node, (int32_t)index);
        }
        for (size_t member = 0; (node = stage_member(stage, member)); member++) {
            free_dead(&layout, node->inputs, node->input_count, (int32_t)index);
            free_dead(&layout, node->outputs, node->output_count, (int32_t)index);
        }
    }
    return true;
}
