#include "graph/rows.h"

enum {
    MAX_INSPECTED_ELEMENTS = 1 << 28 /* in all, since a model file can ask for any number */
};

/* ---- Places ---- */

int64_t rows_run(const ferry_shape *shape, row_place place) {
    return place.inner * shape_count_after(shape, place.axis);
}

/* Several rows fit one axis at most, but one row fits wherever the elements after it add up. */
typedef struct candidates {
    row_place items[FERRY_MAX_RANK]; /* the likeliest first */
    int count;
} candidates;

static int merit(const ferry_shape *shape, row_place place, int64_t rows) {
    if (shape->dims[place.axis] == rows) {
        return 3;
    }
    if (place.axis == shape->rank - 1) {
        return 0;
    }
    return shape->dims[place.axis] == rows * place.inner ? 2 : 1;
}

static candidates find_candidates(const ferry_shape *shape, int64_t run, int64_t rows) {
    candidates found = {0};
    int own_axes = 0;
    if (shape->rank == 0 && rows == 1 && run) {
        found.items[found.count++] = (row_place){1, NO_AXIS, true};
    }
    for (int wanted = 3; wanted >= 0 && run && ferry_shape_count(shape); wanted--) {
        for (int axis = 0; axis < shape->rank; axis++) {
            int64_t after = shape_count_after(shape, axis);
            row_place place = {run / after, axis, false};
            if (run % after == 0 && shape->dims[axis] % (place.inner * rows) == 0 &&
                merit(shape, place, rows) == wanted) {
                found.items[found.count++] = place;
                own_axes += wanted == 3;
            }
        }
    }
    for (int at = 0; at < found.count; at++) {
        found.items[at].guessed = rows == 1 && own_axes != 1;
    }
    return found;
}

row_place rows_place(const ferry_shape *shape, int64_t run, int64_t rows) {
    return find_candidates(shape, run, rows).items[0];
}

static candidates candidates_of(const row_map *map, int32_t value) {
    row_place place = map->values[value].place;
    const ferry_shape *shape = &rows_layout(map, value)->shape;
    if (!place.guessed || ferry_shape_count(shape) == 0) {
        return (candidates){{place}, 1};
    }
    candidates found = find_candidates(shape, rows_run(shape, place), 1);
    candidates ordered = {{place}, 1};
    for (int at = 0; at < found.count; at++) {
        if (found.items[at].axis != place.axis) {
            found.items[at].guessed = true;
            ordered.items[ordered.count++] = found.items[at];
        }
    }
    return ordered;
}

static bool can_have(const row_map *map, int32_t value, row_place place) {
    candidates found = candidates_of(map, value);
    for (int at = 0; at < found.count; at++) {
        if (found.items[at].axis == place.axis && found.items[at].inner == place.inner) {
            return true;
        }
    }
    return false;
}

/* ---- Asking the rules ---- */

ferry_node rows_describe(row_map *map, const entry_node *node) {
    size_t count = node->input_count;
    map->operands.count = 0;
    for (size_t at = 0; at <= count + node->op->extra_outputs; at++) {
        int32_t value = at < count ? node->inputs[at] : node->first_output + (int32_t)(at - count);
        if (!VECTOR_PUSH(map->zone, &map->operands,
                         value_operand(&map->entry->values.items[value]))) {
            return (ferry_node){0};
        }
    }
    return op_describe(node->op, node->name, node->attributes, map->operands.items, count,
                       map->operands.items + count);
}

static int ask(const row_map *map, const op_descriptor *op, const ferry_node *node, size_t input,
               size_t output, row_place place) {
    op_axis query = {node, input, output, place.axis, map->rows * place.inner};
    return place.axis == NO_AXIS ? AXIS_MOVED : op_follow_axis(op, &query);
}

row_place rows_source(const row_map *map, const op_descriptor *op, const ferry_node *node,
                      size_t input, row_place place) {
    const ferry_shape *shape = &node->inputs[input].shape;
    if (op->traits & OP_KEEPS_ORDER) {
        return rows_place(shape, rows_run(&node->outputs[0].shape, place), map->rows);
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        row_place source = {place.inner, axis, place.guessed};
        if (shape->dims[axis] % (map->rows * place.inner) == 0 &&
            ask(map, op, node, input, 0, source) == place.axis) {
            return source;
        }
    }
    return (row_place){0};
}

const void *rows_evaluate(row_map *map, int32_t value) {
    const entry_value *known = &map->entry->values.items[value];
    const void *buffer = NULL;
    int64_t count = ferry_shape_count(&known->layout->shape);
    if (!known->constant || count > MAX_INSPECTED_ELEMENTS - map->inspected) {
        return NULL;
    }
    map->inspected += count;
    ferry_status status =
        evaluate_buffer(map->entry, value, map->zone, &map->evaluated, &buffer, NULL);
    return status == FERRY_OK ? buffer : NULL;
}

/* ---- One node ---- */

typedef enum verdict {
    FOLLOWED,
    LOST,
    CROSSED, /* two inputs have the rows on axes that do not line up */
    COMBINED
} verdict;

typedef struct attempt {
    row_map *map;
    entry_node node;
    ferry_node described;
    node_rows *result;
    row_place outputs[MAX_OP_OUTPUTS];
} attempt;

static row_place given_place(const attempt *attempt, size_t input) {
    return attempt->map->values[attempt->node.inputs[input]].place;
}

static int follow(const attempt *attempt, size_t input, size_t output, row_place place) {
    return ask(attempt->map, attempt->node.op, &attempt->described, input, output, place);
}

/* Sets where each input has the rows, now that the first output's place is known. */
static verdict line_up_inputs(attempt *attempt) {
    for (size_t at = 0; at < attempt->node.input_count; at++) {
        row_place given = given_place(attempt, at);
        row_place needed = rows_source(attempt->map, attempt->node.op, &attempt->described, at,
                                       attempt->outputs[0]);
        attempt->result->inputs[at] = needed;
        if (given.inner && !can_have(attempt->map, attempt->node.inputs[at], needed)) {
            int answer = follow(attempt, at, 0, given);
            bool crossed = answer >= 0 || answer == AXIS_COMBINED;
            return crossed && !given.guessed && !attempt->outputs[0].guessed ? CROSSED : LOST;
        }
    }
    return FOLLOWED;
}

static verdict try_indexed(attempt *attempt, size_t lead, row_place place) {
    const entry_node *node = &attempt->node;
    size_t indices = node->op->index_range(&attempt->described).input;
    /* The updates of a scatter have the shape of its indices. */
    row_place table = lead == 0 ? place : (row_place){.axis = place.axis};
    row_place chosen = lead == 0 ? (row_place){0} : place;
    for (size_t at = indices; !chosen.inner && at < node->input_count; at++) {
        chosen = given_place(attempt, at);
    }
    int64_t length = attempt->described.inputs[0].shape.dims[table.axis];
    if (!rows_prove_indices(attempt->map, node->inputs[indices], &chosen, length, &table)) {
        return LOST;
    }
    for (size_t at = 0; at < node->input_count; at++) {
        attempt->result->inputs[at] = at < indices ? table : chosen;
        if (given_place(attempt, at).inner &&
            !can_have(attempt->map, node->inputs[at], attempt->result->inputs[at])) {
            return LOST;
        }
    }
    int axis = follow(attempt, indices, 0, chosen);
    attempt->result->method = ROWS_BY_INDEX;
    attempt->outputs[0] =
        axis == AXIS_INDEXED ? table : (row_place){chosen.inner, axis, chosen.guessed};
    bool alone =
        axis >= 0 &&
        !rows_source(attempt->map, node->op, &attempt->described, 0, attempt->outputs[0]).inner;
    return axis == AXIS_INDEXED || alone ? FOLLOWED : LOST;
}

static verdict try_synchronized(attempt *attempt, row_place place) {
    for (size_t at = 1; at < attempt->node.input_count; at++) {
        if (given_place(attempt, at).inner) {
            return COMBINED;
        }
        attempt->result->inputs[at] = (row_place){0};
    }
    attempt->result->method = ROWS_SYNCHRONIZED;
    attempt->outputs[0] = attempt->result->inputs[0] = place;
    for (size_t at = 1; at < MAX_OP_OUTPUTS; at++) {
        attempt->outputs[at] = (row_place){0};
    }
    return FOLLOWED;
}

static row_place reshaped_place(const attempt *attempt, row_place place) {
    const ferry_shape *before = &attempt->described.inputs[0].shape;
    const ferry_shape *after = &attempt->described.outputs[0].shape;
    int unit = attempt->node.unit_axis - 1, change = after->rank - before->rank;
    bool own_axis = place.axis != NO_AXIS && (!place.guessed || before->dims[place.axis] == 1);
    if (unit >= 0 && own_axis && (change > 0 || unit != place.axis)) {
        place.axis += place.axis >= unit ? change : 0;
        return place;
    }
    return rows_place(after, rows_run(before, place), attempt->map->rows);
}

/* `lead` is the first input that has rows, and `place` is where they may be. */
static verdict try_place(attempt *attempt, size_t lead, row_place place) {
    const op_descriptor *op = attempt->node.op;
    attempt->result->method = ROWS_BY_RULE;
    if (op->traits & OP_KEEPS_ORDER) {
        attempt->result->inputs[0] = given_place(attempt, 0);
        attempt->outputs[0] = reshaped_place(attempt, given_place(attempt, 0));
        return attempt->outputs[0].inner ? FOLLOWED : LOST;
    }
    if (op->traits & OP_ELEMENTWISE && attempt->described.outputs[0].shape.rank == 0) {
        for (size_t at = 0; at < attempt->node.input_count; at++) {
            attempt->result->inputs[at] = given_place(attempt, at);
        }
        attempt->outputs[0] = place;
        return FOLLOWED;
    }
    for (size_t output = 0; output <= op->extra_outputs; output++) {
        int axis = follow(attempt, lead, output, place);
        if (axis == AXIS_INDEXED) {
            return try_indexed(attempt, lead, place);
        }
        if (axis == AXIS_COMBINED && op->across_ranks && attempt->map->synchronizes && lead == 0) {
            return try_synchronized(attempt, place);
        }
        if (axis < 0) {
            return axis == AXIS_COMBINED ? COMBINED : LOST;
        }
        attempt->outputs[output] = (row_place){place.inner, axis, place.guessed};
    }
    return line_up_inputs(attempt);
}

/* A mean or a softmax along an axis of length 1 does nothing, unless that axis is the batch. */
static bool is_meant_for_batch(const attempt *attempt, row_place place) {
    const ferry_shape *shape = &attempt->described.inputs[0].shape;
    return attempt->node.input_count == 1 && shape->rank > 0 && shape->dims[place.axis] == 1 &&
           ferry_shape_count(shape) == ferry_shape_count(&attempt->described.outputs[0].shape) &&
           !attempt->node.op->view && follow(attempt, 0, 0, place) == AXIS_COMBINED;
}

static verdict try_candidates(attempt *attempt, size_t lead) {
    candidates found = candidates_of(attempt->map, attempt->node.inputs[lead]);
    for (int at = 0; at < found.count; at++) {
        if (is_meant_for_batch(attempt, found.items[at])) {
            return COMBINED;
        }
    }
    verdict best = COMBINED;
    for (int at = 0; best != FOLLOWED && at < found.count; at++) {
        verdict next = try_place(attempt, lead, found.items[at]);
        best = next < best ? next : best;
    }
    return best;
}

/* Each row's result then gets an axis of its own. */
static verdict try_one_by_one(attempt *attempt) {
    attempt->result->method = ROWS_ONE_BY_ONE;
    for (size_t at = 0; at < attempt->node.input_count; at++) {
        attempt->result->inputs[at] = given_place(attempt, at);
    }
    for (size_t at = 0; at <= attempt->node.op->extra_outputs; at++) {
        const ferry_shape *shape = &attempt->described.outputs[at].shape;
        attempt->outputs[at] = rows_place(shape, ferry_shape_count(shape), 1);
        if (!attempt->outputs[at].inner) {
            return LOST;
        }
    }
    return FOLLOWED;
}

static void follow_node(row_map *map, size_t index) {
    attempt attempt = {map, map->entry->nodes.items[index], .result = &map->nodes[index]};
    const entry_node *node = &attempt.node;
    size_t lead = node->input_count;
    value_rows outcome = {0};
    for (size_t at = node->input_count; at-- > 0;) {
        const value_rows *given = &map->values[node->inputs[at]];
        lead = given->place.inner ? at : lead;
        outcome = given->culprit ? *given : outcome;
    }
    if (lead < node->input_count && !outcome.culprit) {
        attempt.described = rows_describe(map, node);
        attempt.result->inputs = ZONE_ARRAY(map->zone, row_place, node->input_count);
        if (map->zone->failed || !attempt.described.inputs) {
            return;
        }
        verdict found = try_candidates(&attempt, lead);
        if (found == LOST && map->rows == 1) {
            found = try_one_by_one(&attempt);
        }
        outcome =
            (value_rows){.culprit = found == FOLLOWED ? NULL : node->name, .mixed = found > LOST};
    }
    for (size_t at = 0; at <= node->op->extra_outputs; at++) {
        outcome.place = outcome.culprit ? (row_place){0} : attempt.outputs[at];
        map->values[(size_t)node->first_output + at] = outcome;
    }
}

bool rows_follow(row_map *map) {
    const ferry_entry *entry = map->entry;
    map->node_count = entry->nodes.count;
    map->value_count = entry->values.count;
    map->values = ZONE_ARRAY(map->zone, value_rows, map->value_count);
    map->nodes = ZONE_ARRAY(map->zone, node_rows, map->node_count);
    for (size_t at = 0; !map->zone->failed && at < entry->inputs.count; at++) {
        map->values[entry->inputs.items[at].value].place.inner = 1;
    }
    for (size_t index = 0; !map->zone->failed && index < map->node_count; index++) {
        follow_node(map, index);
    }
    return !map->zone->failed && entry_ok(entry);
}
