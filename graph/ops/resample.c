/* Resizing along one axis. Tables say which samples each result is made of, so one op serves every
 * kind of interpolation and of coordinates. */
#include "graph/ops/resample.h"

#include "graph/ops/rules.h"

enum {
    SOURCE,
    INDICES,
    WEIGHTS
};

static ferry_status check_tables(op_inference *inference) {
    const ferry_shape *indices = &inference->inputs[INDICES].shape;
    TRY(check_axis(inference));
    TRY(check_type(inference, INDICES, "indices", TYPES_INDEX));
    if (indices->rank != 2 || indices->dims[0] < 1) {
        return INFERENCE_FAIL(inference, "the indices must be [taps, results], not shape %s",
                              shape_phrase(indices).text);
    }
    if (inference->input_count > WEIGHTS) {
        TRY(check_type(inference, WEIGHTS, "weights", FERRY_TYPE_BIT(inference->inputs[0].type)));
        TRY(check_shape(inference, WEIGHTS, "weights", indices));
    }
    return FERRY_OK;
}

static ferry_status infer_resized(op_inference *inference, int64_t samples, int64_t length) {
    if (samples < 1) {
        return INFERENCE_FAIL(inference, "cannot resample an axis of length %" PRId64, samples);
    }
    ferry_shape shape = inference->inputs[0].shape;
    shape.dims[INTEGER_OF(inference, "axis")] = length;
    return infer_output(inference, 0, &shape);
}

static int axis_of(const op_call *call) {
    return (int)INTEGER_OF(call, "axis");
}

static ferry_value tap_of(const op_call *call, size_t table, int64_t tap) {
    return ferry_squeeze(ferry_slice(call->inputs[table], 0, tap, tap + 1, 1), 0);
}

/* The shape of a vector that lies along the axis. */
static ferry_shape line_shape(const op_call *call) {
    ferry_shape shape = {.rank = rank_of(call->inputs[SOURCE]) - axis_of(call)};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = axis ? 1 : length_of(call->inputs[INDICES], 1);
    }
    return shape;
}

static ferry_value weighted(const op_call *call, ferry_value x, int64_t tap) {
    return call->input_count > WEIGHTS
               ? ferry_mul(x, ferry_reshape(tap_of(call, WEIGHTS, tap), line_shape(call)))
               : x;
}

static ferry_value samples_of(const op_call *call, int64_t tap) {
    return ferry_gather(call->inputs[SOURCE], axis_of(call), tap_of(call, INDICES, tap));
}

static double cost_of(const ferry_node *node, const ferry_operand *results) {
    return (double)ferry_shape_count(&results->shape) * (double)node->inputs[INDICES].shape.dims[0];
}

static ferry_status infer_resample_grad(op_inference *inference) {
    TRY(check_tables(inference));
    ferry_shape dy = shape_with(inference->inputs[0].shape, (int)INTEGER_OF(inference, "axis"),
                                inference->inputs[INDICES].shape.dims[1]);
    TRY(check_shape(inference, 0, "gradient", &dy));
    int64_t length = INTEGER_OF(inference, "length");
    return infer_resized(inference, length, length);
}

static void decompose_resample_grad(op_call *call) {
    for (int64_t tap = 0; tap < length_of(call->inputs[INDICES], 0); tap++) {
        ferry_value term = BUILD(op_find("gather_grad"), call->attributes,
                                 weighted(call, call->inputs[0], tap), tap_of(call, INDICES, tap));
        call->outputs[0] = tap ? ferry_add(call->outputs[0], term) : term;
    }
}

static op_index_range resample_grad_range(const ferry_node *node) {
    return (op_index_range){INDICES, 0, INTEGER_OF(node, "length"), "index"};
}

static double resample_grad_cost(const ferry_node *node) {
    return cost_of(node, node->inputs);
}

static const op_descriptor op_resample_grad = {
    .name = "resample_grad",
    .summary = "(dy, indices, optional weights) -> zeros with `length` along `axis`, to which "
               "each weights[t, i] * dy[i] is added at indices[t, i].",
    .input_count = 2,
    .optional_inputs = 1,
    .attributes = {AN_INTEGER("axis"), AN_INTEGER("length")},
    .types = TYPES_FLOAT,
    .infer = infer_resample_grad,
    .axes = axes_moved,
    .gradient = gradient_of_gradient,
    .decompose = decompose_resample_grad,
    .index_range = resample_grad_range,
    .reference = reference_resample_grad,
    .cost = resample_grad_cost,
    .tolerance = TOLERANCE_SUM,
};

static ferry_status infer_resample(op_inference *inference) {
    TRY(check_tables(inference));
    return infer_resized(inference, inference->inputs[0].shape.dims[INTEGER_OF(inference, "axis")],
                         inference->inputs[INDICES].shape.dims[1]);
}

static ferry_value weight_gradient(const op_call *call, ferry_value dy) {
    ferry_value samples = ferry_gather(call->inputs[SOURCE], axis_of(call), call->inputs[INDICES]);
    ferry_value products = ferry_mul(samples, ferry_unsqueeze(dy, axis_of(call)));
    ferry_shape shape = ferry_shape_of(products);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] =
            axis == axis_of(call) || axis == axis_of(call) + 1 ? shape.dims[axis] : 1;
    }
    return ferry_reshape(build_sum_to(products, shape), ferry_shape_of(call->inputs[WEIGHTS]));
}

static void resample_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    bool has_weights = call->input_count > WEIGHTS;
    ferry_value inputs[] = {gradient->output_gradients[0], call->inputs[INDICES],
                            has_weights ? call->inputs[WEIGHTS] : FERRY_NONE};
    int64_t length = length_of(call->inputs[SOURCE], axis_of(call));
    gradient->input_gradients[SOURCE] =
        build_node(NULL, &op_resample_grad, inputs, call->input_count,
                   ATTRIBUTES(INTEGER(axis_of(call)), INTEGER(length)), NULL);
    if (has_weights && gradient->wanted[WEIGHTS]) {
        gradient->input_gradients[WEIGHTS] = weight_gradient(call, inputs[0]);
    }
}

static void decompose_resample(op_call *call) {
    for (int64_t tap = 0; tap < length_of(call->inputs[INDICES], 0); tap++) {
        ferry_value term = weighted(call, samples_of(call, tap), tap);
        call->outputs[0] = tap ? ferry_add(call->outputs[0], term) : term;
    }
}

static op_index_range resample_range(const ferry_node *node) {
    return (op_index_range){INDICES, 0, node->inputs[0].shape.dims[INTEGER_OF(node, "axis")],
                            "index"};
}

static int resample_axes(const op_axis *query) {
    return query->input == SOURCE ? axes_but_named(query) : AXIS_MOVED;
}

static double resample_cost(const ferry_node *node) {
    return cost_of(node, node->outputs);
}

const op_descriptor op_resample = {
    .name = "resample",
    .summary = "(x, indices [taps, N], optional weights [taps, N]) -> x with N elements along "
               "`axis`, where element i is the sum over t of weights[t, i] * x[indices[t, i]]. "
               "Absent weights are 1.",
    .input_count = 2,
    .optional_inputs = 1,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_FLOAT,
    .infer = infer_resample,
    .axes = resample_axes,
    .gradient = resample_gradient,
    .decompose = decompose_resample,
    .index_range = resample_range,
    .reference = reference_resample,
    .cost = resample_cost,
    .tolerance = TOLERANCE_ROUNDING,
};

const op_descriptor *const resample_ops[] = {&op_resample_grad, &op_resample, NULL};
