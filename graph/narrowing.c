/* An exported classifier runs its last block on every token, and then reads one. The slice is
 * followed back by the ops' axis rules, and the nodes that it reaches are built again for that cut
 * alone. So are the nodes after them, since values never change. The old nodes become dead code. */
#include "graph/narrowing.h"

#include "graph/ops/families.h"
#include "graph/ops/rules.h"
#include "graph/rows.h"

enum {
    LEAST_SAVING = 4 /* a slice counts if it takes at most one part in so many */
};

/* Of an axis that is [outer, rows, inner], `count` of the rows from `first` on. */
typedef struct cut {
    row_place place;
    int64_t rows, first, count;
} cut;

typedef enum demand {
    DEMAND_NONE,
    DEMAND_CUT,
    DEMAND_WHOLE
} demand;

typedef struct value_state {
    demand demand;
    cut cut;
    int32_t whole, narrow; /* what stands for it now, and for its cut or else -1 */
} value_state;

typedef struct narrowing {
    ferry_entry *entry;
    row_map map;
    bool traced;
    value_state *values;
    cut **cuts; /* for each node that may be narrowed, that of each input; no rows for a whole */
} narrowing;

/* ---- What is read ---- */

static void require(narrowing *pass, int32_t value, cut wanted) {
    value_state *state = &pass->values[value];
    const cut *known = &state->cut;
    bool same = known->place.axis == wanted.place.axis &&
                known->place.inner == wanted.place.inner && known->rows == wanted.rows &&
                known->first == wanted.first && known->count == wanted.count;
    bool alone = state->demand == DEMAND_NONE || (state->demand == DEMAND_CUT && same);
    state->demand = wanted.rows && alone ? DEMAND_CUT : DEMAND_WHOLE;
    state->cut = wanted;
}

/* Weights stay whole, in the forms that devices pack, and so does whatever is quantised. */
static bool may_cut(const ferry_entry *entry, int32_t value) {
    const entry_value *known = &entry->values.items[value];
    const entry_value *owner = &entry->values.items[known->buffer];
    return !known->widened && (owner->node >= 0 || owner->constant);
}

static bool follow_cut(narrowing *pass, const entry_node *node, cut *inputs) {
    cut wanted = pass->values[node->first_output].cut;
    ferry_node described = rows_describe(&pass->map, node);
    pass->map.rows = wanted.rows;
    bool followed = false;
    for (size_t at = 0; described.inputs && at < node->input_count; at++) {
        row_place source = rows_source(&pass->map, node->op, &described, at, wanted.place);
        if (source.inner && !may_cut(pass->entry, node->inputs[at])) {
            return false;
        }
        if (source.inner) {
            inputs[at] = (cut){source, wanted.rows, wanted.first, wanted.count};
            followed = true;
        }
    }
    /* A dropout is cut once at most, and a trace may yet be cut into shares of its batch. */
    return followed && node->op != &op_dropout_share && !(node->op == &op_dropout && pass->traced);
}

static bool begin_cut(const narrowing *pass, const entry_node *node, cut *input) {
    if (node->op != &op_slice) {
        return false;
    }
    int axis = (int)INTEGER_OF(node, "axis");
    int64_t count = INTEGER_OF(node, "count");
    *input = (cut){{1, axis, false},
                   rows_layout(&pass->map, node->inputs[0])->shape.dims[axis],
                   INTEGER_OF(node, "start"),
                   count};
    return count && count <= input->rows / LEAST_SAVING &&
           (count == 1 || INTEGER_OF(node, "step") == 1);
}

static void find_cuts(narrowing *pass, size_t index) {
    const entry_node *node = &pass->entry->nodes.items[index];
    value_state *result = &pass->values[node->first_output];
    for (size_t at = 1; at <= node->op->extra_outputs; at++) {
        result->demand = result[at].demand ? DEMAND_WHOLE : result->demand;
    }
    if (result->demand == DEMAND_NONE) {
        return;
    }
    cut *inputs = NULL, begun;
    if (result->demand == DEMAND_CUT) {
        inputs = ZONE_ARRAY(pass->map.zone, cut, node->input_count);
        inputs = inputs && follow_cut(pass, node, inputs) ? inputs : NULL;
    }
    result->demand = inputs ? DEMAND_CUT : DEMAND_WHOLE;
    if (!inputs && begin_cut(pass, node, &begun)) {
        inputs = zone_copy(pass->map.zone, &begun, sizeof begun);
    }
    pass->cuts[index] = inputs;
    for (size_t at = 0; at < node->input_count; at++) {
        require(pass, node->inputs[at], inputs ? inputs[at] : (cut){0});
    }
}

/* ---- Building again ---- */

static ferry_shape shape_of_cut(const narrowing *pass, int32_t value, cut cut) {
    ferry_shape shape = rows_layout(&pass->map, value)->shape;
    shape.dims[cut.place.axis] = shape.dims[cut.place.axis] / cut.rows * cut.count;
    return shape;
}

static ferry_value take(const narrowing *pass, int32_t value, cut cut) {
    const value_state *state = &pass->values[value];
    bool ready = cut.rows && state->narrow >= 0;
    ferry_value x = handle_wrap(pass->entry, ready ? state->narrow : state->whole);
    if (ready || !cut.rows) {
        return x;
    }
    ferry_shape shape = ferry_shape_of(x);
    int axis = cut.place.axis;
    if (shape.dims[axis] == cut.rows) {
        return ferry_slice(x, axis, cut.first, cut.first + cut.count, 1);
    }
    x = ferry_reshape(x, FERRY_SHAPE(-1, cut.rows, rows_run(&shape, cut.place)));
    return ferry_reshape(ferry_slice(x, 1, cut.first, cut.first + cut.count, 1),
                         shape_of_cut(pass, value, cut));
}

/* Gives the call the attributes for a cut of the node's result. */
static void resize(narrowing *pass, const entry_node *node, op_resizing *call) {
    cut cut = pass->values[node->first_output].cut;
    ferry_node whole = rows_describe(&pass->map, node);
    call->whole = &whole;
    call->shape = shape_of_cut(pass, node->first_output, cut);
    call->axis = cut.place.axis;
    call->inner = cut.place.inner;
    call->rows_before = cut.rows;
    call->rows_after = cut.count;
    call->first_row = ferry_constant(pass->entry, FERRY_I64, FERRY_SCALAR, &cut.first);
    if (whole.inputs && entry_ok(pass->entry)) {
        node->op->resize(call);
    }
    call->whole = NULL;
}

/* The new node takes the old one's name, so that pins hold. `cuts` is NULL for whole inputs. */
static void rebuild(narrowing *pass, size_t index, const cut *cuts) {
    ferry_entry *entry = pass->entry;
    entry_node node = entry->nodes.items[index];
    value_state *results = &pass->values[node.first_output];
    bool narrow = cuts && results->demand == DEMAND_CUT;
    const char *scope = zone_format(&entry->program->zone, "%s/", node.name);
    ferry_value *inputs = ZONE_ARRAY(pass->map.zone, ferry_value, node.input_count + 1);
    if (!scope || !inputs || !VECTOR_PUSH(&entry->program->zone, &entry->scopes, scope)) {
        return;
    }
    entry->provenance = node.provenance;
    entry->precise = node.precise;
    op_resizing call = {.op = node.op, .inputs = inputs, .input_count = node.input_count};
    for (size_t at = 0; at < op_attribute_count(node.op); at++) {
        call.attributes[at] = node.attributes[at];
    }
    for (size_t at = 0; at < node.input_count; at++) {
        inputs[at] = take(pass, node.inputs[at], cuts ? cuts[at] : (cut){0});
    }
    if (narrow && node.op->resize) {
        resize(pass, &node, &call);
    } else if (cuts && !narrow) {
        op_name_attributes(call.op, call.attributes, call.attributes);
        INTEGER_OF(&call, "start") = 0;
        INTEGER_OF(&call, "step") = 1;
    }
    const char *old_name = zone_format(&entry->program->zone, "%s" WHOLE_SUFFIX, node.name);
    entry->nodes.items[index].name = old_name ? old_name : node.name;
    entry->next_name = node.name;
    int32_t first =
        handle_value(build_node(entry, call.op, inputs, call.input_count, call.attributes, NULL));
    for (size_t at = 0; first >= 0 && at <= node.op->extra_outputs; at++) {
        *(narrow ? &results[at].narrow : &results[at].whole) = first + (int32_t)at;
    }
    if (first >= 0) {
        entry->nodes.items[entry->values.items[first].node].unit_axis = node.unit_axis;
    }
    entry->scopes.count--;
}

/* Narrowing a view alone would save nothing. */
static void visit(narrowing *pass, size_t index) {
    const entry_node *node = &pass->entry->nodes.items[index];
    bool narrowed = !node->op->view, replaced = false;
    for (size_t at = 0; at < node->input_count; at++) {
        const value_state *input = &pass->values[node->inputs[at]];
        narrowed |= input->narrow >= 0;
        replaced |= input->whole != node->inputs[at];
    }
    if (pass->cuts[index] && narrowed) {
        rebuild(pass, index, pass->cuts[index]);
    } else if (replaced) {
        rebuild(pass, index, NULL);
    }
}

/* ---- The whole ---- */

static void replace_state(const narrowing *pass) {
    ferry_entry *entry = pass->entry;
    for (size_t at = 0; at < entry->states.count; at++) {
        int32_t *after = &entry->handles.items[entry->states.items[at].handle - 1].value;
        int32_t overwritten = entry->values.items[*after].overwritten;
        *after = pass->values[*after].whole;
        entry->values.items[*after].overwritten = overwritten;
    }
}

static void narrow(narrowing *pass, size_t first_node) {
    ferry_entry *entry = pass->entry;
    size_t end = entry->nodes.count;
    for (size_t at = 0; at < entry->states.count; at++) {
        require(pass, entry_value_after(entry, &entry->states.items[at]), (cut){0});
    }
    for (size_t index = end; index-- > first_node;) {
        find_cuts(pass, index);
    }
    provenance outer_provenance = entry->provenance;
    bool outer_precise = entry->precise;
    for (size_t index = first_node; index < end && !pass->map.zone->failed && entry_ok(entry);
         index++) {
        visit(pass, index);
    }
    entry->provenance = outer_provenance;
    entry->precise = outer_precise;
    replace_state(pass);
}

static bool is_trace(const ferry_entry *entry) {
    int32_t index = map_find_name(&entry->program->entry_names, entry->name);
    return index < 0 || entry->program->entries.items[index] != entry;
}

void narrow_results(ferry_entry *entry, size_t first_node, ferry_value *results, size_t count) {
    zone scratch = {.hooks = &entry->program->hooks};
    int32_t *roots = zone_indices(&scratch, count);
    for (size_t at = 0; roots && at < count; at++) {
        roots[at] = handle_value(results[at]);
    }
    narrowing pass = {entry,
                      {entry, .zone = &scratch},
                      is_trace(entry),
                      ZONE_ARRAY(&scratch, value_state, entry->values.count),
                      ZONE_ARRAY(&scratch, cut *, entry->nodes.count)};
    if (roots && !scratch.failed && entry_ok(entry)) {
        for (size_t at = 0; at < entry->values.count; at++) {
            pass.values[at] = (value_state){.whole = (int32_t)at, .narrow = -1};
        }
        for (size_t at = 0; at < count; at++) {
            require(&pass, roots[at], (cut){0});
        }
        narrow(&pass, first_node);
        for (size_t at = 0; at < count; at++) {
            int32_t whole = pass.values[roots[at]].whole;
            results[at] = whole == roots[at] ? results[at] : handle_wrap(entry, whole);
        }
    }
    if (scratch.failed) {
        (void)build_allocate(entry, SIZE_MAX, SIZE_MAX); /* fails as out of memory */
    }
    zone_release(&scratch);
}
