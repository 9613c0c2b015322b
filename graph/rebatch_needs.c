#include "graph/rebatch.h"

#include <string.h>

#define REFUSE(reason, ...) (error_format((reason), FERRY_ERROR_PROGRAM, __VA_ARGS__), false)

static bool has_rows(const rebatch_needs *needs, int32_t value) {
    return needs->map.values[value].place.inner != 0;
}

static bool is_same_place(row_place a, row_place b) {
    return a.axis == b.axis && a.inner == b.inner;
}

bool needs_derive(const rebatch_needs *needs, int32_t value, row_place place) {
    return needs->values[value].derived && is_same_place(needs->values[value].place, place);
}

static bool repeats_for_each_row(const ferry_operand *layout, const char *buffer, row_place place,
                                 int64_t rows) {
    int64_t run = rows_run(&layout->shape, place), count = ferry_shape_count(&layout->shape);
    int64_t size = (int64_t)ferry_type_size(layout->type);
    for (int64_t at = 0; layout->strides[place.axis] != 0 && at < count; at++) {
        int64_t own = layout->offset + operand_position(layout, at);
        int64_t first = layout->offset + operand_position(layout, at - at / run % rows * run);
        if (memcmp(buffer + own * size, buffer + first * size, (size_t)size) != 0) {
            return false;
        }
    }
    return true;
}

bool needs_is_uniform(rebatch_needs *needs, int32_t value, row_place place) {
    const char *buffer = rows_evaluate(&needs->map, value);
    return buffer &&
           repeats_for_each_row(rows_layout(&needs->map, value), buffer, place, needs->map.rows);
}

/* ---- From the results back ---- */

static void need(const rebatch_needs *needs, int32_t value, row_place place) {
    value_need *own = &needs->values[value];
    /* One row is simply repeated, and a second place is cut from the whole. */
    if (!place.inner || has_rows(needs, value) || needs->map.rows == 1 ||
        (own->place.inner && !is_same_place(own->place, place))) {
        own->live = true;
    } else {
        own->place = place;
    }
}

/* For a node without rows whose result meets them. */
static bool derive(rebatch_needs *needs, const entry_node *node, row_place place) {
    ferry_node described = rows_describe(&needs->map, node);
    if (!described.outputs || node->op->extra_outputs) {
        return false;
    }
    bool passes = node->op->traits & OP_REPEATS;
    for (size_t at = 0; at < node->input_count; at++) {
        passes |= rows_source(&needs->map, node->op, &described, at, place).inner != 0;
    }
    for (size_t at = 0; passes && at < node->input_count; at++) {
        need(needs, node->inputs[at], rows_source(&needs->map, node->op, &described, at, place));
    }
    return passes;
}

static void find_needs(rebatch_needs *needs) {
    const row_map *map = &needs->map;
    for (size_t index = map->node_count; index-- > 0;) {
        const entry_node *node = &map->entry->nodes.items[index];
        value_need *results = &needs->values[node->first_output];
        results->derived = results->place.inner && derive(needs, node, results->place);
        bool live = false;
        for (size_t at = 0; at <= node->op->extra_outputs; at++) {
            results[at].live |= results[at].place.inner && !results[at].derived;
            live |= results[at].live;
        }
        const row_place *places = map->nodes[index].inputs;
        for (size_t at = 0; live && at < node->input_count; at++) {
            need(needs, node->inputs[at], places ? places[at] : (row_place){0});
        }
        results->live = live;
    }
}

/* ---- What ties a model to the size of its batch ---- */

/* A share of a batch takes what the trace has for its rows. A batch of another size cannot, so
 * these say, for each value, at which node it came to depend on such things. */
typedef struct ties {
    const char *place; /* on a row's place in the batch */
    const char *size;  /* on the number of rows */
} ties;

typedef struct tie_search {
    rebatch_needs *needs;
    bool grows;
    ties *own, *derived;
    const char *indexed_by_size;
} tie_search;

/* Whether a value is a view of a shape that takes in the length of the rows' axis. */
static bool reads_batch_size(const row_map *map, int32_t value) {
    const ferry_operand *layout = rows_layout(map, value);
    const entry_value *values = map->entry->values.items;
    int32_t measured = values[values[value].buffer].shape_of - 1;
    if (measured < 0 || !map->values[measured].place.inner || !ferry_shape_count(&layout->shape)) {
        return false;
    }
    int64_t low = layout->offset, high = low;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        int64_t span = (layout->shape.dims[axis] - 1) * layout->strides[axis];
        *(span < 0 ? &low : &high) += span;
    }
    return low <= map->values[measured].place.axis && map->values[measured].place.axis <= high;
}

/* An exporter folds a first hidden state of zeros, say, into a weight as long as the batch. */
static bool starts_uniform(const row_map *map, int32_t value, row_place place) {
    const ferry_entry *entry = map->entry;
    for (size_t at = 0; entry->values.items[value].node < 0 && at < entry->states.count; at++) {
        if (entry->states.items[at].before == value) {
            const stored_elements *start =
                &entry->program->variables.items[entry->states.items[at].variable]->initial;
            ferry_operand layout = *rows_layout(map, value);
            layout.type = start->type;
            if (!start->data || mapped_file_enter(start->file, NULL) != FERRY_OK) {
                return false;
            }
            bool repeats = repeats_for_each_row(&layout, start->data, place, map->rows);
            return mapped_file_leave(start->file, FERRY_OK, NULL) == FERRY_OK && repeats;
        }
    }
    return false;
}

static ties ties_of_input(const tie_search *search, const entry_node *node, int32_t value,
                          row_place place) {
    rebatch_needs *needs = search->needs;
    bool derived = needs_derive(needs, value, place);
    ties found = derived ? search->derived[value] : search->own[value];
    if (!node->op->view && reads_batch_size(&needs->map, value)) {
        found.size = node->name;
    }
    if (search->grows && place.inner && !has_rows(needs, value) && (found.place || !derived)) {
        bool same =
            needs_is_uniform(needs, value, place) || starts_uniform(&needs->map, value, place);
        found.place = same ? NULL : node->name;
    }
    return found;
}

static void add_ties(ties *sum, ties more) {
    sum->place = sum->place ? sum->place : more.place;
    sum->size = sum->size ? sum->size : more.size;
}

static void tie_node(tie_search *search, size_t index) {
    row_map *map = &search->needs->map;
    const entry_node *node = &map->entry->nodes.items[index];
    const node_rows *rows = &map->nodes[index];
    const value_need *result = &search->needs->values[node->first_output];
    ferry_node described = rows_describe(map, node);
    for (size_t at = 0; described.outputs && at < node->input_count; at++) {
        int32_t value = node->inputs[at];
        if (result->derived) {
            row_place place = rows_source(map, node->op, &described, at, result->place);
            add_ties(&search->derived[node->first_output],
                     ties_of_input(search, node, value, place));
        }
        if (!result->live) {
            continue;
        }
        ties found =
            ties_of_input(search, node, value, rows->inputs ? rows->inputs[at] : (row_place){0});
        if (rows->method == ROWS_BY_INDEX && at == node->op->index_range(&described).input) {
            /* Only the place within the row is kept, and that is proved for the traced batch. */
            search->indexed_by_size = found.size ? node->name : search->indexed_by_size;
            found = (ties){0};
        }
        for (size_t output = 0; output <= node->op->extra_outputs; output++) {
            add_ties(&search->own[(size_t)node->first_output + output], found);
        }
    }
}

static bool check_ties(const rebatch *rebatch, const index_vector *roots, rebatch_needs *needs,
                       ferry_error *reason) {
    const row_map *map = &needs->map;
    tie_search search = {needs, map->rows > 1 && rebatch->rows > map->rows,
                         ZONE_ARRAY(map->zone, ties, map->value_count),
                         ZONE_ARRAY(map->zone, ties, map->value_count), NULL};
    for (size_t index = 0; !map->zone->failed && index < map->node_count; index++) {
        tie_node(&search, index);
    }
    ties all = {0};
    for (size_t at = 0; !map->zone->failed && at < roots->count; at++) {
        add_ties(&all, search.own[roots->items[at]]);
    }
    if (all.place) {
        return REFUSE(reason, "node '%s' treats each of the rows in a way of its own", all.place);
    }
    if (all.size && search.indexed_by_size) {
        return REFUSE(reason, "nodes '%s' and '%s' both depend on the number of rows", all.size,
                      search.indexed_by_size);
    }
    needs->new_shapes = !search.indexed_by_size;
    return true;
}

bool rebatch_find_needs(const rebatch *rebatch, const index_vector *roots, rebatch_needs *needs,
                        ferry_error *reason) {
    row_map *map = &needs->map;
    needs->values = ZONE_ARRAY(map->zone, value_need, map->value_count);
    for (size_t at = 0; needs->values && at < roots->count; at++) {
        const value_rows *root = &map->values[roots->items[at]];
        if (root->culprit) {
            return REFUSE(reason, "node '%s' %s rows", root->culprit,
                          root->mixed ? "mixes" : "may mix");
        }
        needs->values[roots->items[at]].live = true;
    }
    if (needs->values) {
        find_needs(needs);
    }
    return rebatch->first_row.id || check_ties(rebatch, roots, needs, reason);
}
