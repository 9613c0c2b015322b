#include "devices/cpu/stage_layout.h"

#include "base/layout.h"

#include <string.h>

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
        for (size_t member = 0; (node = stage_member(stage, member)); member++) {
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
                     zone_indices(scratch, region->buffer_count), 0};
    if (zone->failed || !stages_form(scratch, region, &list->stages)) {
        return false;
    }
    find_last_readers(&layout);
    for (size_t index = 0; index < list->stages.count; index++) {
        const stage *stage = &list->stages.items[index];
        drop_dead(&layout, (int32_t)index);
        const ferry_node *node;
        for (size_t member = 0; (node = stage_member(stage, member)); member++) {
            place_outputs(&layout, node, (int32_t)index);
        }
    }
    return true;
}
