#include "graph/rebatch.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "base/layout.h"
#include "graph/ops/collectives.h"
#include "graph/ops/rules.h"

#include <string.h>

enum {
    MAX_PIECES = 1 << 18 /* nodes that run on one row each, in all */
};

typedef struct replay {
    rebatch *rebatch;
    ferry_entry *entry;
    rebatch_needs needs;
    /* For each value of the trace, its value in the entry or -1: as it is, and as derived. */
    int32_t *own, *derived;
    int64_t pieces;
} replay;

void rebatch_begin(rebatch *rebatch) {
    ferry_entry *entry = rebatch->entry;
    ferry_entry *trace = rebatch->trace = build_allocate(entry, 1, sizeof *trace);
    if (trace) {
        *trace = (ferry_entry){entry->program, entry->name, .provenance = entry->provenance};
        /* A share's trace is of all the ranks' rows. Any other is of this rank's alone. */
        if (!rebatch->first_row.id) {
            trace->rank = entry->rank;
            trace->rows = entry->rows;
            trace->batch = entry->batch;
        }
        (void)VECTOR_PUSH(&entry->program->zone, &trace->scopes, entry_scope(entry));
    }
}

ferry_value rebatch_input_of(rebatch *rebatch, ferry_value value, bool has_rows) {
    ferry_entry *trace = rebatch->trace;
    ferry_shape shape = ferry_shape_of(value);
    shape.dims[0] = has_rows ? rebatch->traced_rows : shape.dims[0];
    size_t size = 0;
    if (!build_ok(value) ||
        !entry_check_tensor(trace, "input", ferry_type_of(value), &shape, &size)) {
        return (ferry_value){trace, 0};
    }
    ferry_operand layout = operand_dense(ferry_type_of(value), &shape);
    rebatch_input input = {emit_source(trace, &layout), handle_value(value)};
    zone *zone = &trace->program->zone;
    (void)(VECTOR_PUSH(zone, &rebatch->inputs, input) && has_rows &&
           VECTOR_PUSH(zone, &trace->inputs, (entry_port){"", input.traced}));
    return handle_wrap(trace, input.traced);
}

/* ---- Values ---- */

static ferry_shape traced_shape(const replay *replay, int32_t value) {
    return rows_layout(&replay->needs.map, value)->shape;
}

/* A scalar that stands for one row becomes a vector. */
static ferry_shape shape_for(const replay *replay, int32_t value, row_place place) {
    ferry_shape shape = traced_shape(replay, value);
    if (place.inner && shape.rank == 0) {
        return FERRY_SHAPE(replay->rebatch->rows);
    }
    if (place.inner) {
        shape.dims[place.axis] /= replay->rebatch->traced_rows;
        if (__builtin_mul_overflow(shape.dims[place.axis], replay->rebatch->rows,
                                   &shape.dims[place.axis])) {
            shape.dims[place.axis] = INT64_MAX; /* which any builder refuses */
        }
    }
    return shape;
}

static ferry_value reshaped(ferry_value x, ferry_shape shape) {
    ferry_shape own = ferry_shape_of(x);
    return shape_equal(&own, &shape) ? x : ferry_reshape(x, shape);
}

/* `x` as [outer, rows, run]. */
static ferry_value by_rows(ferry_value x, int64_t rows, int64_t run) {
    return ferry_reshape(x, FERRY_SHAPE(count_of(x, 0, rank_of(x)) / rows / run, rows, run));
}

static ferry_value integer(ferry_entry *entry, int64_t number) {
    return ferry_constant(entry, FERRY_I64, FERRY_SCALAR, &number);
}

static ferry_value make_constant(const replay *replay, int32_t value) {
    const row_map *map = &replay->needs.map;
    const entry_value *traced = &map->entry->values.items[value];
    if (!traced->constant) {
        return build_fail(replay->entry, "input", "a model cannot add inputs of its own");
    }
    int32_t measured = traced->shape_of - 1;
    if (measured >= 0 && replay->needs.new_shapes && traced_shape(replay, measured).rank > 0) {
        ferry_shape shape = shape_for(replay, measured, map->values[measured].place);
        return ferry_constant(replay->entry, FERRY_I64, traced->layout->shape, shape.dims);
    }
    return ferry_constant(replay->entry, traced->layout->type, traced->layout->shape, traced->data);
}

static ferry_value own_value(const replay *replay, int32_t value) {
    if (replay->own[value] < 0 && entry_ok(replay->entry)) {
        replay->own[value] = handle_value(make_constant(replay, value));
    }
    return handle_wrap(replay->entry, replay->own[value]);
}

/* What each new row has in a value without rows. Those beyond the traced batch go round again. */
static ferry_value cut_from_whole(replay *replay, int32_t value, row_place place) {
    const rebatch *rebatch = replay->rebatch;
    ferry_value whole = own_value(replay, value);
    ferry_shape traced = traced_shape(replay, value), shape = shape_for(replay, value, place);
    if (ferry_shape_count(&traced) == 0) {
        return ferry_reshape(whole, shape);
    }
    bool same = rebatch->traced_rows == 1 || needs_is_uniform(&replay->needs, value, place);
    if (same && traced.dims[place.axis] == rebatch->traced_rows) {
        return ferry_broadcast(ferry_slice(whole, place.axis, 0, 1, 1), shape);
    }
    ferry_value rows = by_rows(whole, rebatch->traced_rows, rows_run(&traced, place));
    if (same) {
        rows = ferry_broadcast(ferry_slice(rows, 1, 0, 1, 1),
                               shape_with(ferry_shape_of(rows), 1, rebatch->rows));
        return ferry_reshape(rows, shape);
    }
    ferry_value places = ferry_arange(replay->entry, FERRY_I64, rebatch->rows);
    places = rebatch->first_row.id
                 ? ferry_add(places, rebatch->first_row)
                 : ferry_mod(places, integer(replay->entry, rebatch->traced_rows));
    rows = is_complex(rows)
               ? ferry_view_as_complex(ferry_gather(ferry_view_as_real(rows), 1, places))
               : ferry_gather(rows, 1, places);
    return ferry_reshape(rows, shape);
}

/* A value of the trace, with the new rows at `place` if that has any. */
static ferry_value take(replay *replay, int32_t value, row_place place) {
    if (!place.inner) {
        return own_value(replay, value);
    }
    if (replay->needs.map.values[value].place.inner) {
        return reshaped(own_value(replay, value), shape_for(replay, value, place));
    }
    return needs_derive(&replay->needs, value, place)
               ? handle_wrap(replay->entry, replay->derived[value])
               : cut_from_whole(replay, value, place);
}

/* ---- Nodes ---- */

/* One node being built again. */
typedef struct rebuilding {
    const entry_node *node;
    const char *name;
    const row_place *places; /* of its inputs, or NULL where it is built as it was */
    row_place place;         /* of its first output */
    rows_method method;
    int32_t *results; /* `own` or `derived` */
} rebuilding;

/* Where constant indices pick the same places in each row, the first row's stand for all. A share
 * then does not depend on where it begins, so its results can be cached. Otherwise FERRY_NONE. */
static ferry_value indices_of_first_row(replay *replay, const rebuilding *job, size_t input) {
    const rebatch *rebatch = replay->rebatch;
    int32_t value = job->node->inputs[input];
    const ferry_operand *layout = rows_layout(&replay->needs.map, value);
    int64_t count = ferry_shape_count(&layout->shape), rows = rebatch->traced_rows;
    int64_t run = rows_run(&layout->shape, job->places[input]);
    const void *buffer = rebatch->first_row.id ? rows_evaluate(&replay->needs.map, value) : NULL;
    int64_t *first =
        buffer && count ? ZONE_ARRAY(rebatch->zone, int64_t, (size_t)(count / rows)) : NULL;
    if (!first) {
        return FERRY_NONE;
    }
    for (int64_t at = 0; at < count; at++) {
        int64_t row = at / run % rows, *wanted = &first[at / run / rows * run + at % run];
        int64_t index =
            element_integer(layout->type, buffer, layout->offset + operand_position(layout, at));
        if (row == 0) {
            *wanted = index;
        } else if (index != *wanted + row * job->places[0].inner) {
            return FERRY_NONE;
        }
    }
    ferry_shape shape = FERRY_SHAPE(count / rows / run, 1, run);
    ferry_value one = ferry_constant(replay->entry, FERRY_I64, shape, first);
    return ferry_reshape(ferry_broadcast(one, shape_with(shape, 1, rebatch->rows)),
                         shape_for(replay, value, job->places[input]));
}

/* Turns indices along the traced batch into those along the new rows. The lookup checks them. */
static ferry_value relocate(const replay *replay, const rebuilding *job, size_t input,
                            ferry_value indices) {
    ferry_entry *entry = replay->entry;
    const rebatch *rebatch = replay->rebatch;
    row_place table = job->places[0], place = job->places[input];
    ferry_value inner = integer(entry, table.inner);
    ferry_value old =
        ferry_arange(entry, FERRY_I64, traced_shape(replay, job->node->inputs[0]).dims[table.axis]);
    ferry_value outer = ferry_div(old, integer(entry, table.inner * rebatch->traced_rows));
    ferry_value in_first_row = ferry_add(
        ferry_mul(outer, integer(entry, table.inner * rebatch->rows)), ferry_mod(old, inner));
    ferry_value row = ferry_arange(entry, FERRY_I64, length_of(indices, place.axis));
    row = ferry_mod(ferry_div(row, integer(entry, place.inner)), integer(entry, rebatch->rows));
    for (int axis = place.axis + 1; axis < rank_of(indices); axis++) {
        row = ferry_unsqueeze(row, -1);
    }
    return ferry_add(ferry_gather(in_first_row, 0, indices), ferry_mul(row, inner));
}

/* Whether the op's shape rule takes these inputs, and gives the shape that the result must have. */
static bool fits(const replay *replay, const op_resizing *call) {
    ferry_operand *inputs = ZONE_ARRAY(replay->rebatch->zone, ferry_operand, call->input_count);
    for (size_t at = 0; inputs && at < call->input_count; at++) {
        inputs[at] = build_layout(call->inputs[at]);
    }
    ferry_error ignored;
    op_inference inference = {inputs, call->input_count, call->attributes, .error = &ignored,
                              .op = call->op};
    return inputs && entry_ok(replay->entry) && op_infer(&inference) == FERRY_OK &&
           shape_equal(&inference.outputs[0].shape, &call->shape);
}

/* Traced with one row, an input without rows may have an axis of length 1 where they are. It is
 * repeated only if the op would not broadcast it. */
static void take_inputs(replay *replay, const rebuilding *job, op_resizing *call) {
    bool deferred = false;
    for (int round = 0; round == 0 || (round == 1 && deferred && !fits(replay, call)); round++) {
        for (size_t at = 0; at < call->input_count; at++) {
            int32_t value = job->node->inputs[at];
            row_place place = job->places ? job->places[at] : (row_place){0};
            bool may_broadcast = place.inner && job->method == ROWS_BY_RULE &&
                                 !replay->needs.map.values[value].place.inner &&
                                 traced_shape(replay, value).dims[place.axis] == 1;
            if (round == 0 || may_broadcast) {
                call->inputs[at] =
                    take(replay, value, may_broadcast && round == 0 ? (row_place){0} : place);
            }
            deferred |= may_broadcast;
        }
    }
}

static void build_at_once(replay *replay, const rebuilding *job, ferry_value *inputs,
                          ferry_value *outputs) {
    const entry_node *node = job->node;
    const rebatch *rebatch = replay->rebatch;
    ferry_node whole = rows_describe(&replay->needs.map, node);
    op_resizing call = {&whole,
                        shape_for(replay, node->first_output, job->place),
                        job->place.axis,
                        job->place.inner,
                        rebatch->traced_rows,
                        rebatch->rows,
                        rebatch->first_row,
                        node->op,
                        .inputs = inputs,
                        .input_count = node->input_count};
    memcpy(call.attributes, node->attributes,
           op_attribute_count(node->op) * sizeof *call.attributes);
    take_inputs(replay, job, &call);
    if (!whole.outputs || !entry_ok(replay->entry)) {
        return;
    }
    if (job->method == ROWS_BY_INDEX) {
        size_t input = node->op->index_range(&whole).input;
        ferry_value alike = indices_of_first_row(replay, job, input);
        inputs[input] = relocate(replay, job, input, alike.id ? alike : inputs[input]);
    }
    if (job->place.inner && node->op->resize) {
        node->op->resize(&call);
    }
    replay->entry->next_name = job->name;
    op_call built = {replay->entry, inputs, call.input_count, call.attributes, {{0}}};
    build_node(replay->entry, call.op, inputs, call.input_count, call.attributes, built.outputs);
    if (job->method == ROWS_SYNCHRONIZED) {
        build_across_ranks(call.op, &built);
    }
    memcpy(outputs, built.outputs, sizeof built.outputs);
}

static void build_one_by_one(replay *replay, const rebuilding *job, ferry_value *inputs,
                             ferry_value *outputs) {
    const entry_node *node = job->node;
    rebatch *rebatch = replay->rebatch;
    size_t rows = (size_t)rebatch->rows, count = node->op->extra_outputs + 1;
    replay->pieces += rebatch->rows * (int64_t)node->input_count;
    if (replay->pieces > MAX_PIECES) {
        build_fail(replay->entry, node->op->name,
                   "it must run once for each row, and there are too many; use a smaller batch");
        return;
    }
    rebatch->one_by_one = rebatch->one_by_one ? rebatch->one_by_one : job->name;
    ferry_value *pieces = ZONE_ARRAY(rebatch->zone, ferry_value, rows * count);
    for (int64_t row = 0; pieces && row < rebatch->rows; row++) {
        for (size_t at = 0; at < node->input_count; at++) {
            ferry_shape shape = traced_shape(replay, node->inputs[at]);
            inputs[at] = own_value(replay, node->inputs[at]);
            if (job->places[at].inner && ferry_shape_count(&shape)) {
                ferry_value all =
                    by_rows(inputs[at], rebatch->rows, rows_run(&shape, job->places[at]));
                inputs[at] = ferry_slice(all, 1, row, row + 1, 1);
            }
            inputs[at] = reshaped(inputs[at], shape);
        }
        replay->entry->next_name = row == 0 ? job->name : NULL;
        build_node(replay->entry, node->op, inputs, node->input_count, node->attributes, outputs);
        for (size_t at = 0; at < count; at++) {
            pieces[at * rows + (size_t)row] = ferry_reshape(outputs[at], FERRY_SHAPE(-1));
        }
    }
    for (size_t at = 0; pieces && at < count; at++) {
        int32_t value = node->first_output + (int32_t)at;
        outputs[at] =
            ferry_reshape(ferry_concat(pieces + at * rows, rows, 0),
                          shape_for(replay, value, replay->needs.map.values[value].place));
    }
}

/* Whatever else the node needs is built beside it, and counts as a part of what it came from. */
static void rebuild(replay *replay, const rebuilding *job) {
    ferry_entry *entry = replay->entry;
    zone *zone = &entry->program->zone;
    const entry_node *node = job->node;
    const char *slash = strrchr(node->name, '/');
    const char *scope =
        zone_format(zone, "%.*s", slash ? (int)(slash - node->name) + 1 : 0, node->name);
    ferry_value *inputs = ZONE_ARRAY(replay->rebatch->zone, ferry_value, node->input_count + 1);
    if (!scope || !inputs || !VECTOR_PUSH(zone, &entry->scopes, scope)) {
        return;
    }
    provenance outer_provenance = entry->provenance;
    bool outer_precise = entry->precise;
    entry->provenance = node->provenance;
    entry->precise = node->precise;
    ferry_value outputs[MAX_OP_OUTPUTS] = {{0}};
    (job->method == ROWS_ONE_BY_ONE ? build_one_by_one : build_at_once)(replay, job, inputs,
                                                                        outputs);
    for (size_t at = 0; at <= node->op->extra_outputs; at++) {
        job->results[(size_t)node->first_output + at] = handle_value(outputs[at]);
    }
    entry->provenance = outer_provenance;
    entry->precise = outer_precise;
    entry->scopes.count--;
}

static void replay_node(replay *replay, size_t index, const char *name) {
    row_map *map = &replay->needs.map;
    const entry_node *node = &map->entry->nodes.items[index];
    const value_need *need = &replay->needs.values[node->first_output];
    if (need->live) {
        rebuild(replay, &(rebuilding){node, name, map->nodes[index].inputs,
                                      map->values[node->first_output].place,
                                      map->nodes[index].method, replay->own});
    }
    if (!need->derived) {
        return;
    }
    row_place *places = ZONE_ARRAY(map->zone, row_place, node->input_count);
    ferry_node described = rows_describe(map, node);
    for (size_t at = 0; !map->zone->failed && at < node->input_count; at++) {
        places[at] = rows_source(map, node->op, &described, at, need->place);
    }
    if (!map->zone->failed) {
        name = need->live ? emit_unique_name(replay->entry, name) : name;
        rebuild(replay,
                &(rebuilding){node, name, places, need->place, ROWS_BY_RULE, replay->derived});
    }
}

/* ---- State ---- */

static const ferry_state_info *info_of(const ferry_entry *trace, const entry_state *state) {
    return &trace->program->variables.items[state->variable]->info;
}

static ferry_value variable_in(ferry_entry *entry, const ferry_state_info *info) {
    return state_declare(entry, info->name, info->type, info->shape, FERRY_FILLED(0), info->role);
}

/* A write that does not depend on the rows is the same in every part, so the last one makes it. */
static bool check_writes(const replay *replay, ferry_error *reason) {
    const ferry_entry *trace = replay->rebatch->trace;
    for (size_t at = 0; at < trace->states.count; at++) {
        const entry_state *state = &trace->states.items[at];
        int32_t after = entry_value_after(trace, state);
        bool trains = info_of(trace, state)->role == FERRY_ROLE_PARAMETER;
        if (after != state->before && (replay->needs.map.values[after].place.inner ||
                                       (trains && replay->rebatch->in_parts))) {
            error_format(reason, FERRY_ERROR_PROGRAM, "the model writes '%s' for all its rows",
                         info_of(trace, state)->name);
            return false;
        }
    }
    return true;
}

static void write_state(const replay *replay, int32_t step) {
    ferry_entry *entry = replay->entry;
    const ferry_entry *trace = replay->rebatch->trace;
    for (size_t at = 0; !replay->rebatch->defers_state && at < trace->states.count; at++) {
        const entry_state *state = &trace->states.items[at];
        int32_t after = entry_value_after(trace, state);
        bool counts_steps =
            step >= 0 && trace->values.items[after].buffer == trace->values.items[step].buffer;
        if (after == state->before || (counts_steps && entry->random_step.id)) {
            continue;
        }
        ferry_value variable = variable_in(entry, info_of(trace, state));
        int32_t value = handle_value(own_value(replay, after));
        if (value >= 0) {
            entry->values.items[value].overwritten = handle_of(variable)->value;
            handle_of(variable)->value = value;
            handle_of(variable)->writes++;
        }
    }
    if (step >= 0 && !entry->random_step.id) {
        entry->random_step = own_value(replay, step);
    }
}

/* ---- The whole ---- */

static void replay_all(replay *replay, int32_t step) {
    ferry_entry *entry = replay->entry;
    const rebatch *rebatch = replay->rebatch;
    const ferry_entry *trace = rebatch->trace;
    const row_map *map = &replay->needs.map;
    for (size_t at = 0; at < rebatch->inputs.count; at++) {
        replay->own[rebatch->inputs.items[at].traced] = rebatch->inputs.items[at].given;
    }
    for (size_t at = 0; at < trace->states.count; at++) {
        const entry_state *state = &trace->states.items[at];
        replay->own[state->before] = handle_value(variable_in(entry, info_of(trace, state)));
    }
    /* Every node keeps its name, whichever others are added or left out. */
    const char **names = ZONE_ARRAY(rebatch->zone, const char *, map->node_count);
    for (size_t index = 0; names && index < map->node_count; index++) {
        names[index] = emit_unique_name(entry, trace->nodes.items[index].name);
    }
    for (size_t index = 0; !rebatch->zone->failed && entry_ok(entry) && index < map->node_count;
         index++) {
        replay_node(replay, index, names[index]);
        if (trace->nodes.items[index].first_output == step && entry->random_step.id) {
            replay->own[step] = handle_value(entry->random_step);
        }
    }
    if (!rebatch->zone->failed) {
        write_state(replay, step);
    }
}

/* The results come first. */
static bool find_roots(const rebatch *rebatch, const ferry_value *results, size_t count,
                       index_vector *roots) {
    ferry_entry *trace = rebatch->trace;
    for (size_t at = 0; at < count; at++) {
        if (results[at].entry != trace || !build_ok(results[at])) {
            build_fail(rebatch->entry, "model", "its result is missing, or of another entry");
        }
        (void)VECTOR_PUSH(rebatch->zone, roots, handle_value(results[at]));
    }
    for (size_t at = 0; entry_ok(trace) && at < trace->states.count; at++) {
        (void)VECTOR_PUSH(rebatch->zone, roots, entry_value_after(trace, &trace->states.items[at]));
    }
    if (entry_ok(trace) && trace->random_step.id) {
        (void)VECTOR_PUSH(rebatch->zone, roots, handle_value(trace->random_step));
    }
    return entry_ok(trace) && !rebatch->zone->failed;
}

bool rebatch_finish(rebatch *rebatch, ferry_value *results, int64_t *runs, size_t count,
                    ferry_error *reason) {
    DEFAULT_FLOAT_MODE();
    zone *zone = rebatch->zone;
    replay replay = {rebatch, rebatch->entry,
                     .needs.map = {rebatch->trace, zone, rebatch->traced_rows,
                                   .synchronizes = !rebatch->in_parts}};
    row_map *map = &replay.needs.map;
    index_vector roots = {0};
    bool proved = true;
    if (find_roots(rebatch, results, count, &roots) && rows_follow(map)) {
        proved = rebatch_find_needs(rebatch, &roots, &replay.needs, reason) &&
                 check_writes(&replay, reason);
        replay.own = zone_indices(zone, map->value_count);
        replay.derived = zone_indices(zone, map->value_count);
    }
    if (proved && replay.own && !zone->failed) {
        replay_all(&replay, handle_value(rebatch->trace->random_step));
    }
    if (zone->failed) {
        (void)build_allocate(rebatch->entry, SIZE_MAX, SIZE_MAX); /* fails as out of memory */
    }
    for (size_t at = 0; at < count; at++) {
        bool built = proved && replay.own && entry_ok(rebatch->entry);
        results[at] =
            built ? own_value(&replay, roots.items[at]) : (ferry_value){rebatch->entry, 0};
        if (runs) {
            runs[at] = built ? rows_run(&rows_layout(map, roots.items[at])->shape,
                                        map->values[roots.items[at]].place)
                             : 0;
        }
    }
    return proved || !entry_ok(rebatch->entry);
}
