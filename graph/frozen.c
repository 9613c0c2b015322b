#include "graph/frozen.h"

#include "base/element.h"
#include "base/layout.h"
#include "base/random.h"

#include <math.h>
#include <string.h>

enum {
    /* A result is kept only if each of its bytes saves so many arithmetic operations. */
    LEAST_WORK_FOR_A_BYTE = 128,
    MAX_REPEATED_NODES = 64 /* followed to show that one tensor is the same for each row */
};

typedef struct frozen_value {
    bool varies; /* for one row, from epoch to epoch or with the row's place in its batch */
    bool from_data;
    double work; /* along the costliest path to it from the data */
    uint64_t fingerprint;
} frozen_value;

const bool *frozen_written(const ferry_program *program, zone *zone) {
    bool *written = ZONE_ARRAY(zone, bool, program->variables.count);
    for (size_t index = 0; written && index < program->entries.count; index++) {
        const ferry_entry *entry = program->entries.items[index];
        for (size_t at = 0; at < entry->states.count; at++) {
            const entry_state *state = &entry->states.items[at];
            written[state->variable] |= entry_value_after(entry, state) != state->before;
        }
    }
    return written;
}

/* ---- Fingerprints. Two entries of a model differ in shapes alone, unless the model computes with
 * the size of its batch. So they leave out every length that may be the batch's. ---- */

static void mix(uint64_t *fingerprint, uint64_t word) {
    *fingerprint = random_bits(*fingerprint, word);
}

static uint64_t fingerprint_of_op(const entry_node *node) {
    uint64_t fingerprint = (uintptr_t)node->op;
    for (size_t at = 0; !node->op->view && at < op_attribute_count(node->op); at++) {
        mix(&fingerprint, (uint64_t)node->attributes[at].integer);
        mix(&fingerprint, hash_bytes(&node->attributes[at].real, sizeof(double)));
    }
    return fingerprint;
}

/* Whether each row of a constant is the first row's, plus `step` for each row before it. */
static bool constant_repeats(row_map *map, int32_t value, row_place place, int64_t step,
                             uint64_t *fingerprint) {
    const char *buffer = rows_evaluate(map, value);
    const ferry_operand *layout = rows_layout(map, value);
    int64_t run = rows_run(&layout->shape, place), size = (int64_t)ferry_type_size(layout->type);
    for (int64_t at = 0; buffer && at < ferry_shape_count(&layout->shape); at++) {
        int64_t row = at / run % map->rows;
        int64_t own = layout->offset + operand_position(layout, at);
        int64_t first = layout->offset + operand_position(layout, at - row * run);
        if (row == 0) {
            mix(fingerprint, hash_bytes(buffer + own * size, (size_t)size));
        } else if (step ? element_integer(layout->type, buffer, own) - row * step !=
                              element_integer(layout->type, buffer, first)
                        : memcmp(buffer + own * size, buffer + first * size, (size_t)size) != 0) {
            return false;
        }
    }
    return buffer != NULL;
}

/* Whether a value without rows, which meets them at `place`, is the same for each. */
static bool repeats(frozen_part *part, int32_t value, row_place place, int *budget,
                    uint64_t *fingerprint) {
    row_map *map = &part->map;
    entry_value known = map->entry->values.items[value];
    if (!place.inner || map->values[value].place.inner || known.layout->shape.rank == 0) {
        mix(fingerprint, part->values[value].fingerprint);
        return true;
    }
    if (known.layout->strides[place.axis] == 0) {
        mix(fingerprint, part->values[known.buffer].fingerprint);
        mix(fingerprint, (uint64_t)known.layout->offset);
        return true;
    }
    if (known.constant) {
        return constant_repeats(map, value, place, 0, fingerprint);
    }
    entry_node node = known.node < 0 ? (entry_node){0} : map->entry->nodes.items[known.node];
    bool follows = false, same = node.op && !node.op->extra_outputs && --*budget >= 0;
    for (size_t at = 0; same && at < node.input_count; at++) {
        ferry_node described = rows_describe(map, &node);
        row_place source =
            described.outputs ? rows_source(map, node.op, &described, at, place) : (row_place){0};
        follows |= source.inner != 0;
        mix(fingerprint, fingerprint_of_op(&node));
        same = repeats(part, node.inputs[at], source, budget, fingerprint);
    }
    return same && follows;
}

/* Whether each row goes through the node alike, wherever it is in the batch. */
static bool treats_rows_alike(frozen_part *part, size_t index, uint64_t *fingerprint) {
    row_map *map = &part->map;
    entry_node node = map->entry->nodes.items[index];
    const node_rows *rows = &map->nodes[index];
    size_t indices = SIZE_MAX;
    if (rows->inputs && rows->method == ROWS_BY_INDEX && map->rows > 1) {
        ferry_node described = rows_describe(map, &node);
        indices = described.outputs ? node.op->index_range(&described).input : 0;
    }
    bool alike = !map->values[node.first_output].culprit;
    for (size_t at = 0; alike && at < node.input_count; at++) {
        row_place place = rows->inputs ? rows->inputs[at] : (row_place){0};
        alike =
            at == indices
                ? constant_repeats(map, node.inputs[at], place, rows->inputs[0].inner, fingerprint)
                : repeats(part, node.inputs[at], place, &(int){MAX_REPEATED_NODES}, fingerprint);
    }
    return alike;
}

/* ---- What varies ---- */

static void start_from_sources(const frozen_part *part, frozen_value *values) {
    const ferry_entry *entry = part->map.entry;
    for (size_t at = 0; at < entry->values.count; at++) {
        /* A program keeps the bytes of equal constants once. */
        values[at].fingerprint = (uintptr_t)entry->values.items[at].data;
    }
    for (size_t at = 0; at < entry->inputs.count; at++) {
        values[entry->inputs.items[at].value] =
            (frozen_value){at >= part->data_count, true, .fingerprint = 2 * at + 1};
    }
    for (size_t at = 0; at < entry->states.count; at++) {
        const entry_state *state = &entry->states.items[at];
        values[state->before] = (frozen_value){
            part->written[state->variable],
            .fingerprint = (uintptr_t)entry->program->variables.items[state->variable]};
    }
}

static double own_work(row_map *map, const entry_node *node) {
    ferry_node described = rows_describe(map, node);
    return described.outputs && !node->op->view ? op_cost(node->op, &described) : 0;
}

static bool pays(const row_map *map, int32_t value, double work) {
    size_t size = operand_size(rows_layout(map, value));
    return size && work >= (double)size * LEAST_WORK_FOR_A_BYTE;
}

/* Returns whether any value is worth keeping. Until the rows are followed, it takes them to be
 * independent. */
static bool propagate(frozen_part *part, size_t node_count) {
    row_map *map = &part->map;
    bool promising = false;
    for (size_t index = 0; index < node_count && !map->zone->failed; index++) {
        entry_node node = map->entry->nodes.items[index];
        frozen_value made = {.fingerprint = fingerprint_of_op(&node)};
        for (size_t at = 0; at < node.input_count; at++) {
            const frozen_value *input = &part->values[node.inputs[at]];
            made.varies |= input->varies;
            made.from_data |= input->from_data;
            made.work = fmax(made.work, input->work);
        }
        made.varies =
            made.varies || (map->nodes && !treats_rows_alike(part, index, &made.fingerprint));
        made.work += made.from_data && !made.varies ? own_work(map, &node) : 0;
        for (size_t at = 0; at <= node.op->extra_outputs; at++) {
            int32_t value = node.first_output + (int32_t)at;
            const ferry_operand *layout = rows_layout(map, value);
            mix(&made.fingerprint, (uint64_t)layout->offset);
            mix(&made.fingerprint,
                made.from_data ? 0 : (uint64_t)ferry_shape_count(&layout->shape));
            part->values[value] = made;
            promising |= !made.varies && pays(map, value, made.work);
        }
    }
    return promising;
}

void frozen_analyse(frozen_part *part) {
    ferry_entry *entry = part->map.entry;
    size_t node_count = entry->nodes.count, input_count = entry->inputs.count;
    part->values = ZONE_ARRAY(part->map.zone, frozen_value, entry->values.count);
    if (!part->values) {
        return;
    }
    start_from_sources(part, part->values);
    entry->inputs.count = part->data_count; /* the others need not have rows */
    bool found = propagate(part, node_count) && rows_follow(&part->map);
    entry->inputs.count = input_count;
    part->values = found && propagate(part, node_count) ? part->values : NULL;
}

/* ---- What to keep ---- */

/* Such as a dequantisation: its input is smaller, and it costs little to run in every epoch. */
static bool only_expands(frozen_part *part, const entry_node *node, int32_t value) {
    row_map *map = &part->map;
    size_t read = 0;
    for (size_t at = 0; at < node->input_count; at++) {
        int32_t buffer = map->entry->values.items[node->inputs[at]].buffer;
        read += part->values[buffer].from_data ? operand_size(rows_layout(map, buffer)) : 0;
    }
    return read < operand_size(rows_layout(map, value)) && !pays(map, value, own_work(map, node));
}

static frozen_result describe(const frozen_part *part, int32_t value) {
    const row_map *map = &part->map;
    const entry_node *node = &map->entry->nodes.items[map->entry->values.items[value].node];
    const ferry_operand *layout = rows_layout(map, value);
    size_t row = operand_size(layout) / (size_t)map->rows;
    size_t run =
        (size_t)rows_run(&layout->shape, map->values[value].place) * ferry_type_size(layout->type);
    return (frozen_result){node->name,
                           (size_t)(value - node->first_output),
                           part->values[value].fingerprint,
                           run ? row / run : 0,
                           run,
                           NULL};
}

static bool can_keep(const frozen_part *part, int32_t value) {
    const entry_value *known = &part->map.entry->values.items[value];
    return !part->values[value].varies && part->map.values[value].place.inner &&
           known->buffer == value && operand_size(known->layout);
}

void frozen_choose(frozen_part *part, zone *zone, frozen_results *results) {
    row_map *map = &part->map;
    const ferry_entry *entry = map->entry;
    bool *needed = part->values ? ZONE_ARRAY(map->zone, bool, map->value_count) : NULL;
    if (!needed) {
        return;
    }
    for (size_t at = 0; at < entry->outputs.count; at++) {
        needed[entry->outputs.items[at].value] = true;
    }
    for (size_t at = 0; at < entry->states.count; at++) {
        needed[entry_value_after(entry, &entry->states.items[at])] = true;
    }
    for (size_t index = map->node_count; index-- > 0;) {
        const entry_node *node = &entry->nodes.items[index];
        bool runs = false;
        for (size_t at = 0; at <= node->op->extra_outputs; at++) {
            int32_t value = node->first_output + (int32_t)at;
            bool keeps = needed[value] && can_keep(part, value) &&
                         pays(map, value, part->values[value].work) &&
                         !only_expands(part, node, value);
            runs |= needed[value] && !keeps;
            if (keeps) {
                frozen_result result = describe(part, value);
                result.port = zone_format(zone, "cache/%s:%zu", node->name, at);
                (void)(VECTOR_PUSH(zone, results, result) &&
                       VECTOR_PUSH(map->zone, &part->kept, value));
            }
        }
        for (size_t at = 0; runs && at < node->input_count; at++) {
            needed[node->inputs[at]] = true;
        }
    }
}

double frozen_share(frozen_part *part) {
    double frozen = 0, all = 0;
    for (size_t index = 0; part->values && index < part->map.node_count; index++) {
        const entry_node *node = &part->map.entry->nodes.items[index];
        const frozen_value *made = &part->values[node->first_output];
        double work = made->from_data ? own_work(&part->map, node) : 0;
        frozen += made->varies ? 0 : work;
        all += work;
    }
    return all > 0 ? frozen / all : 0;
}

bool frozen_match(frozen_part *part, const frozen_results *results) {
    row_map *map = &part->map;
    struct map nodes = {0};
    if (!part->values) {
        return false;
    }
    for (size_t index = 0; index < map->node_count; index++) {
        const entry_node *node = &map->entry->nodes.items[index];
        (void)map_put_name(map->zone, &nodes, node->name, node->first_output);
    }
    for (size_t at = 0; at < results->count; at++) {
        const frozen_result *wanted = &results->items[at];
        int32_t first = map_find_name(&nodes, wanted->node);
        if (first < 0 ||
            wanted->output >
                map->entry->nodes.items[map->entry->values.items[first].node].op->extra_outputs) {
            return false;
        }
        int32_t value = first + (int32_t)wanted->output;
        frozen_result found = can_keep(part, value) ? describe(part, value) : (frozen_result){0};
        if (found.fingerprint != wanted->fingerprint || found.outer != wanted->outer ||
            found.run != wanted->run || !VECTOR_PUSH(map->zone, &part->kept, value)) {
            return false;
        }
    }
    return true;
}
