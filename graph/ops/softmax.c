/* Softmax and its logarithm. */
#include "graph/ops/rules.h"

static ferry_value sum_along(const op_call *call, ferry_value x) {
    return ferry_sum(x, FERRY_AXES(INTEGER_OF(call, "axis")), true);
}

/* The input less its greatest element, which keeps exp from overflowing. */
static ferry_value shifted(const op_call *call) {
    return ferry_sub(call->inputs[0],
                     ferry_max(call->inputs[0], FERRY_AXES(INTEGER_OF(call, "axis")), true));
}

static void decompose_softmax_grad(op_call *call) {
    ferry_value dy = call->inputs[0], y = call->inputs[1];
    call->outputs[0] = ferry_mul(y, ferry_sub(dy, sum_along(call, ferry_mul(dy, y))));
}

const op_descriptor op_softmax_grad = {
    .name = "softmax_grad",
    .summary = "(dy, y) -> y * (dy - sum(dy * y)), summing along `axis`.",
    .input_count = 2,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_FLOAT,
    .infer = infer_along_axis,
    .axes = axes_but_named,
    .gradient = gradient_of_gradient,
    .decompose = decompose_softmax_grad,
    .reference = reference_softmax_grad,
    .tolerance = TOLERANCE_SUM,
};

static void softmax_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        BUILD(&op_softmax_grad, gradient->forward.attributes, gradient->output_gradients[0],
              gradient->forward.outputs[0]);
}

static void decompose_softmax(op_call *call) {
    ferry_value weights = ferry_exp(shifted(call));
    call->outputs[0] = ferry_div(weights, sum_along(call, weights));
}

static const op_descriptor op_softmax = {
    .name = "softmax",
    .summary = "(x) -> exp(x) / sum(exp(x)), summing along `axis`, without overflow.",
    .input_count = 1,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_FLOAT,
    .infer = infer_along_axis,
    .axes = axes_but_named,
    .gradient = softmax_gradient,
    .decompose = decompose_softmax,
    .reference = reference_softmax,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_softmax(ferry_value x, int axis) {
    return build_along_axis(&op_softmax, x, axis);
}

static void decompose_log_softmax_grad(op_call *call) {
    ferry_value dy = call->inputs[0], probabilities = ferry_exp(call->inputs[1]);
    call->outputs[0] = ferry_sub(dy, ferry_mul(probabilities, sum_along(call, dy)));
}

static const op_descriptor op_log_softmax_grad = {
    .name = "log_softmax_grad",
    .summary = "(dy, y) -> dy - exp(y) * sum(dy), summing along `axis`.",
    .input_count = 2,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_FLOAT,
    .infer = infer_along_axis,
    .axes = axes_but_named,
    .gradient = gradient_of_gradient,
    .decompose = decompose_log_softmax_grad,
    .reference = reference_log_softmax_grad,
    .tolerance = TOLERANCE_SUM,
};

static void log_softmax_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        BUILD(&op_log_softmax_grad, gradient->forward.attributes, gradient->output_gradients[0],
              gradient->forward.outputs[0]);
}

static void decompose_log_softmax(op_call *call) {
    ferry_value x = shifted(call);
    call->outputs[0] = ferry_sub(x, ferry_log(sum_along(call, ferry_exp(x))));
}

const op_descriptor op_log_softmax = {
    .name = "log_softmax",
    .onnx = "LogSoftmax",
    .summary = "(x) -> x - log(sum(exp(x))), summing along `axis`, without overflow.",
    .input_count = 1,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_FLOAT,
    .infer = infer_along_axis,
    .axes = axes_but_named,
    .gradient = log_softmax_gradient,
    .decompose = decompose_log_softmax,
    .reference = reference_log_softmax,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_log_softmax(ferry_value x, int axis) {
    return build_along_axis(&op_log_softmax, x, axis);
}

const op_descriptor *const softmax_ops[] = {
    &op_softmax_grad, &op_softmax, &op_log_softmax_grad, &op_log_softmax, NULL,
};
