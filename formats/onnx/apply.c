/* Applying a model to inputs: as it is, or rebuilt for their batch. */
#include "base/float_mode.h"
#include "formats/onnx/added.h"
#include "graph/narrowing.h"
#include "graph/rebatch.h"

#include <inttypes.h>
#include <string.h>

#define FAIL_APPLY(request, ...) (build_fail((request)->walk.entry, "onnx", __VA_ARGS__), false)

#define EXPORT_ADVICE                                                                              \
    "use a batch of that size, or export with an open batch: dynamic_axes={'x': {0: 'batch'}} "    \
    "with dynamo=False, otherwise dynamic_shapes=({0: 'batch'},)"

typedef struct batch_change {
    int64_t exported, actual;
} batch_change;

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
        *batch = (batch_change){exported, actual};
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

/* ---- Building ---- */

static ferry_value result_of(request *request, size_t index) {
    const onnx_value *value = &request->walk.values[request->tensors[index]];
    if (walk_ok(&request->walk) && (!is_given(value->tensor) || value->items)) {
        return build_fail(request->walk.entry, "onnx", "Ferry cannot give '%s' as a tensor",
                          request->walk.model->tensors.items[request->tensors[index]].name);
    }
    return value->tensor;
}

static void apply_as_exported(request *request, ferry_value *results) {
    onnx_walk *walk = &request->walk;
    for (size_t i = 0; i < walk->model->inputs.count; i++) {
        const onnx_port *port = &walk->model->inputs.items[i];
        walk->values[port->tensor] =
            (onnx_value){.tensor = request->inputs[i], .constant = port->info.decides_shape};
    }
    walk->results = request->tensors;
    walk->result_count = request->count;
    walk_nodes(walk);
    for (size_t i = 0; i < request->count; i++) {
        results[i] = result_of(request, i);
    }
}

static ferry_value stand_in(rebatch *rebuilt, const request *request, size_t index) {
    ferry_value value = request->inputs[index];
    bool decides = request->walk.model->inputs.items[index].info.decides_shape;
    const void *data = decides ? build_evaluate(value) : NULL;
    if (data) {
        return ferry_constant(rebuilt->trace, ferry_type_of(value), ferry_shape_of(value), data);
    }
    return is_given(value) ? rebatch_input_of(rebuilt, value, request->batched[index]) : value;
}

/* The file has its batch baked into constants, and nothing says which. So it is traced at that. */
static void apply_rebuilt(request *request, ferry_value *results) {
    onnx_walk *walk = &request->walk;
    const batch_change *batch = &request->batch;
    rebatch rebuilt = {walk->entry, walk->zone, batch->exported, .rows = batch->actual};
    int64_t *runs = ZONE_ARRAY(walk->zone, int64_t, request->count);
    rebatch_begin(&rebuilt);
    if (!walk_ok(walk)) {
        return;
    }
    for (size_t i = 0; i < walk->model->inputs.count; i++) {
        request->inputs[i] = stand_in(&rebuilt, request, i);
    }
    walk->entry = rebuilt.trace;
    walk->probe = ferry_constant(walk->entry, FERRY_I64, FERRY_SCALAR, &(int64_t){0});
    apply_as_exported(request, results);
    walk->entry = rebuilt.entry;
    ferry_error reason;
    if (!rebatch_finish(&rebuilt, results, runs, request->count, &reason)) {
        build_fail(walk->entry, "onnx",
                   "the model cannot be rebuilt for a batch of %" PRId64
                   ", because %s. It was exported at a batch of %" PRId64 ": " EXPORT_ADVICE,
                   batch->actual, reason.message, batch->exported);
    }
    for (size_t i = 0; batch->exported == 1 && i < request->count; i++) {
        /* A model that squeezes its one row away still gives a vector for each row. */
        if (runs[i] > 1 && rank_of(results[i]) == 1 &&
            length_of(results[i], 0) / batch->actual == runs[i]) {
            results[i] = ferry_reshape(results[i], FERRY_SHAPE(batch->actual, runs[i]));
        }
    }
    if (rebuilt.one_by_one && walk_ok(walk)) {
        log_message(&walk->model->hooks, FERRY_LOG_WARNING,
                    "'%s' is tied to the exported batch of 1, so it runs in %" PRId64
                    " pieces; an export with an open batch is faster",
                    rebuilt.one_by_one, batch->actual);
    }
}

/* A range that a file with one row measures in each step is that row's own. */
static bool measures_each_row(const request *request) {
    const ferry_onnx *model = request->walk.model;
    bool measures = false;
    for (size_t i = 0; i < model->nodes.count; i++) {
        const onnx_node *node = &model->nodes.items[i];
        measures |= node_is_among(node, "DynamicQuantizeLinear DynamicQuantizeMatMul") &&
                    request->walk.needed[node->inputs[0]];
    }
    return measures && request->batch.exported == 1 &&
           request->batch.actual <= MAX_NODES / (int64_t)model->nodes.count;
}

static void apply_to_each_row(request *request, ferry_value *results) {
    onnx_walk *walk = &request->walk;
    size_t rows = (size_t)request->batch.actual, count = walk->model->inputs.count;
    const ferry_value *given = zone_copy(walk->zone, request->inputs, count * sizeof *given);
    ferry_value *own = ZONE_ARRAY(walk->zone, ferry_value, request->count);
    ferry_value *pieces = ZONE_ARRAY(walk->zone, ferry_value, rows * request->count);
    for (int64_t row = 0; row < request->batch.actual && walk_ok(walk); row++) {
        for (size_t i = 0; i < count; i++) {
            request->inputs[i] =
                request->batched[i] ? ferry_slice(given[i], 0, row, row + 1, 1) : given[i];
        }
        memset(walk->values, 0, walk->model->tensors.count * sizeof *walk->values);
        apply_as_exported(request, own);
        for (size_t i = 0; i < request->count && walk_ok(walk); i++) {
            bool has_row = rank_of(own[i]) > 0 && length_of(own[i], 0) == 1;
            if (!has_row && rank_of(own[i]) > 1) {
                build_fail(walk->entry, "onnx",
                           "a result does not begin with the exported batch of 1: " EXPORT_ADVICE);
            }
            pieces[i * rows + (size_t)row] = has_row ? own[i] : ferry_unsqueeze(own[i], 0);
        }
    }
    for (size_t i = 0; i < request->count; i++) {
        results[i] = walk_ok(walk) ? ferry_concat(pieces + i * rows, rows, 0) : FERRY_NONE;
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
    ferry_error failure;
    if (!entry_ok(entry)) {
        return;
    }
    if (model_enter_files(model, &failure) != FERRY_OK) {
        entry->program->error = failure;
        return;
    }
    zone zone = {.hooks = &model->hooks};
    bool *needed = ZONE_ARRAY(&zone, bool, model->tensors.count);
    request request = {
        .walk = {model, entry, &zone, mode, needed,
                 ZONE_ARRAY(&zone, onnx_value, model->tensors.count),
                 .probe = ferry_constant(entry, FERRY_I64, FERRY_SCALAR, &(int64_t){0})},
        .inputs = ZONE_ARRAY(&zone, ferry_value, input_count),
        .batched = ZONE_ARRAY(&zone, bool, input_count),
        .tensors = zone_indices(&zone, count),
        .count = count};
    size_t first_node = entry->nodes.count;
    if (walk_ok(&request.walk) && find_tensors(&request, tensors, needed) &&
        take_inputs(&request, inputs, input_count)) {
        (!request.batch.exported       ? apply_as_exported
         : measures_each_row(&request) ? apply_to_each_row
                                       : apply_rebuilt)(&request, results);
    }
    if (walk_ok(&request.walk)) {
        narrow_results(entry, first_node, results, count);
        added_note_application(model, entry, inputs, tensors, results, count,
                               request.batch.exported != 0);
    }
    if (model_leave_files(model, FERRY_OK, &failure) != FERRY_OK) {
        entry->program->error = failure;
    }
    zone_release(&zone);
}

ferry_value ferry_onnx_call(const ferry_onnx *model, ferry_value input, const char *tensor,
                            ferry_onnx_mode mode) {
    ferry_value result;
    ferry_onnx_apply(model, input.entry, mode, &input, 1, &tensor, &result, 1);
    return result;
}
