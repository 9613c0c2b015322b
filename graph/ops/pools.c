/* Pooling. */
#include "graph/ops/window.h"

#define POOL_ATTRIBUTES WINDOW_ATTRIBUTES, A_LIST("size"), A_FLAG("ceil_mode")

static ferry_status pooled_shape(op_inference *inference, const ferry_shape *x, ferry_shape *y) {
    TRY(check_spatial(inference, x));
    return infer_window(inference, x, &LIST_OF(inference, "size"),
                        INTEGER_OF(inference, "ceil_mode"), y);
}

static ferry_status infer_max_pool(op_inference *inference) {
    ferry_shape y;
    TRY(pooled_shape(inference, &inference->inputs[0].shape, &y));
    return infer_output(inference, 0, &y);
}

static ferry_status infer_pool_grad(op_inference *inference, const ferry_shape *x) {
    ferry_shape y;
    TRY(pooled_shape(inference, x, &y));
    TRY(check_shape(inference, 0, "gradient", &y));
    return infer_output(inference, 0, x);
}

static double work(const ferry_node *node, const ferry_operand *y) {
    return (double)ferry_shape_count(&y->shape) * (double)ferry_shape_count(&LIST_OF(node, "size"));
}

static double pool_cost(const ferry_node *node) {
    return work(node, &node->outputs[0]);
}

static double pool_grad_cost(const ferry_node *node) {
    return work(node, &node->inputs[0]);
}

static ferry_value pool(const op_descriptor *op, ferry_value x, const ferry_window *window) {
    ferry_window options;
    if (!window_complete(x, op->name, window, true, true, &options)) {
        return FERRY_NONE;
    }
    return BUILD(op,
                 ATTRIBUTES(WINDOW_VALUES(options), LIST(options.size), INTEGER(options.ceil_mode),
                            INTEGER(options.count_padding)),
                 x);
}

static ferry_status infer_max_pool_grad(op_inference *inference) {
    TRY(check_same_types(inference, 0, 2));
    return infer_pool_grad(inference, &inference->inputs[1].shape);
}

static const op_descriptor op_max_pool_grad = {
    .name = "max_pool_grad",
    .summary = "(dy, x) -> zeros of x's shape, with each element of dy added where `argmax_pool` "
               "points.",
    .input_count = 2,
    .attributes = {POOL_ATTRIBUTES},
    .types = TYPES_FLOAT,
    .infer = infer_max_pool_grad,
    .axes = axes_of_windows,
    .gradient = gradient_of_gradient,
    .reference = reference_max_pool_grad,
    .cost = pool_grad_cost,
    .tolerance = TOLERANCE_SUM,
};

static void max_pool_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        BUILD(&op_max_pool_grad, gradient->forward.attributes, gradient->output_gradients[0],
              gradient->forward.inputs[0]);
}

const op_descriptor op_max_pool = {
    .name = "max_pool",
    .onnx = "MaxPool",
    .paddle = "pool2d pool3d max_pool1d max_pool2d max_pool3d max_pool2d_with_index "
              "max_pool3d_with_index",
    .summary = "(x [N, C, ...]) -> as `max`, over the elements of x in each window of `size`. "
               "Windows slide as in `conv`. With `ceil_mode`, their number along an axis is "
               "rounded up, not down, and then the last is dropped if it starts after x ends.",
    .input_count = 1,
    .attributes = {POOL_ATTRIBUTES},
    .types = TYPES_NUMBER,
    .infer = infer_max_pool,
    .axes = axes_of_windows,
    .gradient = max_pool_gradient,
    .reference = reference_max_pool,
    .cost = pool_cost,
};

ferry_value ferry_max_pool(ferry_value x, const ferry_window *window) {
    return pool(&op_max_pool, x, window);
}

static ferry_status infer_argmax_pool(op_inference *inference) {
    TRY(infer_max_pool(inference));
    inference->outputs[0].type = FERRY_I64;
    return FERRY_OK;
}

static const op_descriptor op_argmax_pool = {
    .name = "argmax_pool",
    .paddle = "max_pool2d_with_index max_pool3d_with_index",
    .summary = "(x) -> as i64, the row-major index within its channel of each window's first "
               "NaN, or else of its first greatest element; -1 for a window that holds only "
               "padding.",
    .input_count = 1,
    .attributes = {POOL_ATTRIBUTES},
    .types = TYPES_NUMBER,
    .infer = infer_argmax_pool,
    .axes = axes_of_windows,
    .reference = reference_argmax_pool,
    .cost = pool_cost,
};

ferry_value ferry_argmax_pool(ferry_value x, const ferry_window *window) {
    return pool(&op_argmax_pool, x, window);
}

static ferry_status infer_average_pool_grad(op_inference *inference) {
    const ferry_shape *y = &inference->inputs[0].shape;
    ferry_shape x;
    TRY(check_spatial(inference, y));
    TRY(infer_from_size(inference, "input_size", y->dims[0], y->dims[1], &x));
    return infer_pool_grad(inference, &x);
}

static const op_descriptor op_average_pool_grad = {
    .name = "average_pool_grad",
    .summary = "(dy) -> the gradient of `average_pool` for an x whose spatial axes are "
               "`input_size`.",
    .input_count = 1,
    .attributes = {POOL_ATTRIBUTES, A_FLAG("count_padding"), A_LIST("input_size")},
    .types = TYPES_FLOAT,
    .infer = infer_average_pool_grad,
    .axes = axes_of_windows,
    .gradient = gradient_of_gradient,
    .reference = reference_average_pool_grad,
    .cost = pool_grad_cost,
    .tolerance = TOLERANCE_SUM,
};

static void average_pool_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        build_with_size(gradient, &op_average_pool_grad, 0, gradient->output_gradients);
}

static const op_descriptor op_average_pool = {
    .name = "average_pool",
    .onnx = "AveragePool",
    .paddle = "pool2d pool3d avg_pool avg_pool1d avg_pool2d avg_pool3d",
    .summary = "(x [N, C, ...]) -> the mean of the elements of x in each of `max_pool`'s "
               "windows, or 0 for none. With `count_padding` the padding counts as zeros, but "
               "what overhangs it never counts.",
    .input_count = 1,
    .attributes = {POOL_ATTRIBUTES, A_FLAG("count_padding")},
    .types = TYPES_FLOAT,
    .infer = infer_max_pool,
    .axes = axes_of_windows,
    .gradient = average_pool_gradient,
    .reference = reference_average_pool,
    .cost = pool_cost,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_average_pool(ferry_value x, const ferry_window *window) {
    return pool(&op_average_pool, x, window);
}

const op_descriptor *const pool_ops[] = {
    &op_max_pool_grad, &op_max_pool, &op_argmax_pool, &op_average_pool_grad, &op_average_pool, NULL,
};
