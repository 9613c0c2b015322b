/* Applying a model to inputs: as it is, rebuilt for their batch, or in pieces. */
#include "base/float_mode.h"
#include "formats/onnx/call.h"
#include "graph/program.h"

#include <inttypes.h>
#include <string.h>

#define FAIL_APPLY(request, ...) (build_fail((request)->walk.entry, "onnx", __VA_ARGS__), false)

#define EXPORT_ADVICE                                                                              \
    "use a batch of that size, or export with an open batch: dynamic_axes={'x': {0: 'batch'}} "    \
    "with dynamo=False, otherwise dynamic_shapes=({0: 'batch'},)"

typedef struct request {
    onnx_walk walk;
    ferry_value *inputs; /* FERRY_NONE for each that is not needed */
    bool *batched;       /* for each input: it has the changed batch on its first axis */
    int32_t *tensors;
    size_t count;
    batch_change batch; /* zero where the batch is one that the file allows */
} request;

static bool find_tensors(request *request, const char *const *names, bool *needed) {
    const ferry_onnx *model = request->walk.model;
    for (size_t i = 0; i < request->count; i++) {
        ferry_error error;
        if (names && ferry_onnx_find(model, names[i], &error) != FERRY_OK) {
            return FAIL_APPLY(request, "%s", error.message);
        }
        size_t output = names ? 0 : i;
        if (output >= model->outputs.count) {
            return FAIL_APPLY(request, "the model has only %zu outputs", model->outputs.count);
        }
        request->tensors[i] =
            names && names[i] ? model_tensor(model, names[i]) : model->outputs.items[output].tensor;
        needed[request->tensors[i]] = true;
    }
    model_mark_sources(model, needed, false);
    return true;
}

/* ---- Checking the inputs ---- */

/* The length that each open dimension's name stands for. */
typedef struct symbols {
    map index;
    VECTOR(int64_t) lengths;
} symbols;

static bool bind_symbol(request *request, symbols *symbols, const ferry_onnx_tensor *input,
                        int axis, int64_t length) {
    const char *symbol = input->symbols[axis];
    int32_t known = symbols->lengths.count ? map_find_name(&symbols->index, symbol) : -1;
    if (known < 0) {
        zone *zone = request->walk.zone;
        return map_put_name(zone, &symbols->index, symbol, (int32_t)symbols->lengths.count) &&
               VECTOR_PUSH(zone, &symbols->lengths, length);
    }
    return symbols->lengths.items[known] == length ||
           FAIL_APPLY(request, "'%s' is %" PRId64 " in input '%s', but was %" PRId64 " before",
                      symbol, length, input->name, symbols->lengths.items[known]);
}

/* Notes a first axis that differs from the file's. All such inputs must differ alike. */
static bool note_batch(batch_change *batch, int64_t exported, int64_t actual) {
    if (batch->exported == 0) {
        *batch = (batch_change){exported, actual, ROWS_FOLLOWED, NULL};
    }
    return exported > 0 && actual > 0 && batch->exported == exported && batch->actual == actual;
}

static bool check_input(request *request, symbols *symbols, const ferry_onnx_tensor *input,
                        ferry_value value) {
    if (!build_ok(value) || value.entry != request->walk.entry) {
        return FAIL_APPLY(request, "input '%s' needs a value of this entry", input->name);
    }
    ferry_shape shape = ferry_shape_of(value);
    bool fits = ferry_type_of(value) == input->type &&
                (input->shape.rank < 0 || input->shape.rank == shape.rank);
    for (int axis = 0; fits && axis < input->shape.rank; axis++) {
        int64_t declared = input->shape.dims[axis];
        if (input->symbols[axis] && !bind_symbol(request, symbols, input, axis, shape.dims[axis])) {
            return false;
        }
        fits = declared < 0 || declared == shape.dims[axis] ||
               (axis == 0 && !input->decides_shape &&
                note_batch(&request->batch, declared, shape.dims[0]));
    }
    return fits || FAIL_APPLY(request, "input '%s' takes %s %s, not %s %s", input->name,
                              ferry_type_name(input->type),
                              input->shape.rank < 0 ? "tensors" : shape_phrase(&input->shape).text,
                              ferry_type_name(ferry_type_of(value)), shape_phrase(&shape).text);
}

static bool take_inputs(request *request, const ferry_value *inputs, size_t count) {
    const port_list *ports = &request->walk.model->inputs;
    if (count != ports->count) {
        return FAIL_APPLY(request, "the model takes %zu inputs, not %zu", ports->count, count);
    }
    symbols symbols = {0};
    for (size_t i = 0; i < count; i++) {
        if (request->walk.needed[ports->items[i].tensor]) {
            if (!check_input(request, &symbols, &ports->items[i].info, inputs[i])) {
                return false;
            }
            request->inputs[i] = inputs[i];
        }
    }
    for (size_t i = 0; request->batch.exported && i < count; i++) {
        const ferry_onnx_tensor *input = &ports->items[i].info;
        request->batched[i] = !input->decides_shape && rank_of(request->inputs[i]) > 0 &&
                              length_of(request->inputs[i], 0) == request->batch.actual &&
                              input->shape.dims[0] != request->batch.actual;
    }
    return true;
}

/* ---- Whole batches ---- */

static void set_input(const request *request, onnx_walk *walk, size_t index, ferry_value value,
                      bool follow_rows) {
    const onnx_port *port = &walk->model->inputs.items[index];
    rows rows = {follow_rows && request->batched[index], 0, 1, 1, false};
    walk->values[port->tensor] =
        (onnx_value){.tensor = value, .rows = rows, .constant = port->info.decides_shape};
}

static void clear_values(onnx_walk *walk) {
    memset(walk->values, 0, walk->model->tensors.count * sizeof *walk->values);
}

static ferry_value result_of(request *request, size_t index) {
    const onnx_value *value = &request->walk.values[request->tensors[index]];
    if (walk_ok(&request->walk) && (!is_given(value->tensor) || value->items)) {
        return build_fail(request->walk.entry, "onnx", "Ferry cannot give '%s' as a tensor",
                          request->walk.model->tensors.items[request->tensors[index]].name);
    }
    return value->tensor;
}

static void apply_whole(request *request, ferry_value *results) {
    onnx_walk *walk = &request->walk;
    clear_values(walk);
    for (size_t i = 0; i < walk->model->inputs.count; i++) {
        set_input(request, walk, i, request->inputs[i], true);
    }
    walk_nodes(walk);
    for (size_t i = 0; i < request->count; i++) {
        results[i] = result_of(request, i);
    }
}

static ferry_value stand_in(ferry_entry *entry, const ferry_onnx_tensor *input, ferry_value value) {
    const void *data = input->decides_shape ? build_evaluate(value) : NULL;
    return data ? ferry_constant(entry, input->type, ferry_shape_of(value), data)
                : ferry_input(entry, input->name, input->type, ferry_shape_of(value));
}

/* Rebuilds the model in a program of its own, to reach the batch's verdict. */
static void try_rebuilding(request *request) {
    onnx_walk trial = request->walk;
    ferry_program *program = ferry_program_create(0, &trial.model->hooks);
    trial.entry = ferry_entry_create(program, "trial");
    trial.probe = ferry_constant(trial.entry, FERRY_I64, FERRY_SCALAR, &(int64_t){0});
    trial.trial = true;
    for (size_t i = 0; i < trial.model->inputs.count; i++) {
        if (is_given(request->inputs[i])) {
            const ferry_onnx_tensor *input = &trial.model->inputs.items[i].info;
            set_input(request, &trial, i, stand_in(trial.entry, input, request->inputs[i]), true);
        }
    }
    walk_nodes(&trial);
    ferry_status status = ferry_program_status(program, NULL);
    trial.zone->failed |= !program || program->zone.failed || status == FERRY_ERROR_MEMORY;
    ferry_program_destroy(program);
    if (status != FERRY_OK && request->batch.verdict == ROWS_FOLLOWED) {
        /* If the fault is the model's own, the first piece meets it again and reports it. */
        request->batch.verdict = ROWS_LOST;
    }
}

/* ---- Pieces ---- */

static const char *find_mixing_node(const request *request) {
    const onnx_walk *walk = &request->walk;
    if (request->batch.verdict == ROWS_MIXED) {
        return request->batch.culprit;
    }
    for (size_t i = 0; walk->mode == FERRY_ONNX_TRAINING && i < walk->model->nodes.count; i++) {
        const onnx_node *node = &walk->model->nodes.items[i];
        if (node_uses_batch_statistics(node) && node->output_count > 0 &&
            node->outputs[0] != ABSENT && walk->needed[node->outputs[0]]) {
            return node->name;
        }
    }
    return NULL;
}

/* The last piece is filled with copies of a real row, which compute nothing that is not finite. */
static ferry_value piece_of(ferry_value x, int64_t piece, int64_t size) {
    ferry_value rows = ferry_slice(x, 0, piece * size, (piece + 1) * size, 1);
    ferry_shape missing = ferry_shape_of(rows);
    missing.dims[0] = size - missing.dims[0];
    if (missing.dims[0] == 0) {
        return rows;
    }
    ferry_value filler = ferry_broadcast(ferry_slice(rows, 0, 0, 1, 1), missing);
    return ferry_concat((ferry_value[]){rows, filler}, 2, 0);
}

static ferry_value join_pieces(request *request, int32_t tensor, ferry_value *parts, size_t count) {
    const batch_change *batch = &request->batch;
    const onnx_tensor *facts = &request->walk.model->tensors.items[tensor];
    int64_t length = rank_of(parts[0]) > 0 ? length_of(parts[0], 0) : 0;
    if (!facts->varies) {
        return parts[0];
    }
    if (batch->exported == 1 && length != 1) {
        for (size_t i = 0; i < count; i++) {
            parts[i] = ferry_unsqueeze(parts[i], 0);
        }
        length = 1;
    }
    if (length == 0 || length % batch->exported != 0) {
        return build_fail(request->walk.entry, "onnx",
                          "'%s' does not have the exported batch of %" PRId64
                          " on its first axis; " EXPORT_ADVICE,
                          facts->name, batch->exported);
    }
    ferry_value whole = ferry_concat(parts, count, 0);
    bool joined = build_ok(whole);
    return ferry_slice(whole, 0, 0, joined ? length / batch->exported * batch->actual : 0, 1);
}

static void apply_pieces(request *request, ferry_value *results) {
    onnx_walk *walk = &request->walk;
    const batch_change *batch = &request->batch;
    int64_t pieces = (batch->actual + batch->exported - 1) / batch->exported;
    if ((double)pieces * (double)(walk->model->tensors.count + request->count) > MAX_EDGES) {
        build_fail(walk->entry, "onnx",
                   "the model was exported at a batch of %" PRId64 ", and %" PRId64
                   " pieces are too many; " EXPORT_ADVICE,
                   batch->exported, pieces);
        return;
    }
    size_t count = (size_t)pieces;
    ferry_value *parts = ZONE_ARRAY(walk->zone, ferry_value, count * request->count);
    for (walk->piece = 0; walk_ok(walk) && walk->piece < pieces; walk->piece++) {
        clear_values(walk);
        for (size_t i = 0; i < walk->model->inputs.count; i++) {
            ferry_value x = request->inputs[i];
            set_input(request, walk, i,
                      request->batched[i] ? piece_of(x, walk->piece, batch->exported) : x, false);
        }
        walk_nodes(walk);
        for (size_t i = 0; i < request->count; i++) {
            parts[i * count + (size_t)walk->piece] = result_of(request, i);
        }
    }
    for (size_t i = 0; walk_ok(walk) && i < request->count; i++) {
        results[i] = join_pieces(request, request->tensors[i], parts + i * count, count);
    }
    if (walk_ok(walk) && pieces > 1) {
        log_message(
            &walk->model->hooks, FERRY_LOG_WARNING,
            "'%s' ties the model to its exported batch of %" PRId64 ", so a batch of %" PRId64
            " runs in %" PRId64 " pieces; an export with an open batch is faster",
            batch->culprit ? batch->culprit : "a node", batch->exported, batch->actual, pieces);
    }
}

static void apply(request *request, ferry_value *results) {
    const batch_change *batch = &request->batch;
    if (batch->exported) {
        try_rebuilding(request);
    }
    if (!walk_ok(&request->walk)) {
        return;
    }
    if (batch->verdict == ROWS_FOLLOWED) {
        apply_whole(request, results);
        return;
    }
    const char *mixer = find_mixing_node(request);
    if (mixer) {
        build_fail(request->walk.entry, "onnx",
                   "the model cannot be rebuilt for a batch of %" PRId64
                   ", nor run in pieces, because node '%s' mixes rows. It was exported at a batch "
                   "of %" PRId64 ": " EXPORT_ADVICE,
                   batch->actual, mixer, batch->exported);
    } else {
        apply_pieces(request, results);
    }
}

void ferry_onnx_apply(const ferry_onnx *model, ferry_entry *entry, ferry_onnx_mode mode,
                      const ferry_value *inputs, size_t input_count, const char *const *tensors,
                      ferry_value *results, size_t count) {
    DEFAULT_FLOAT_MODE();
    for (size_t i = 0; results && i < count; i++) {
        results[i] = FERRY_NONE;
    }
    if (!build_list_ok(entry, "onnx", inputs, input_count) ||
        !build_list_ok(entry, "onnx", results, count)) {
        return;
    }
    if (!model) {
        build_fail(entry, "onnx", "the model is NULL");
        return;
    }
    zone zone = {.hooks = &model->hooks};
    bool *needed = ZONE_ARRAY(&zone, bool, model->tensors.count);
    request request = {
        .walk = {model, entry, &zone, mode, needed,
                 ZONE_ARRAY(&zone, onnx_value, model->tensors.count), &request.batch,
                 .probe = ferry_constant(entry, FERRY_I64, FERRY_SCALAR, &(int64_t){0})},
        .inputs = ZONE_ARRAY(&zone, ferry_value, input_count),
        .batched = ZONE_ARRAY(&zone, bool, input_count),
        .tensors = zone_indices(&zone, count),
        .count = count};
    if (walk_ok(&request.walk) && find_tensors(&request, tensors, needed) &&
        take_inputs(&request, inputs, input_count)) {
        apply(&request, results);
    }
    (void)walk_ok(&request.walk);
    for (size_t i = 0; i < model->external_files.count; i++) {
        source_forget_pages(&model->external_files.items[i]->source);
    }
    zone_release(&zone);
}

ferry_value ferry_onnx_call(const ferry_onnx *model, ferry_value input, const char *tensor,
                            ferry_onnx_mode mode) {
    ferry_value result;
    ferry_onnx_apply(model, input.entry, mode, &input, 1, &tensor, &result, 1);
    return result;
}
