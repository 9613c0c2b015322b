/* Convolution. It and its two gradients are one trilinear form, each solved for another tensor, so
 * the three ops are also each other's gradients. */
#include "graph/ops/window.h"

static const op_descriptor op_conv_input_grad, op_conv_weight_grad;

static ferry_status check_conv_operands(op_inference *inference) {
    const ferry_shape *first = &inference->inputs[0].shape, *second = &inference->inputs[1].shape;
    int64_t groups = INTEGER_OF(inference, "groups");
    TRY(check_same_types(inference, 0, inference->input_count));
    TRY(check_spatial(inference, first));
    if (first->rank != second->rank) {
        return INFERENCE_FAIL(inference, "the shapes %s and %s differ in rank",
                              shape_phrase(first).text, shape_phrase(second).text);
    }
    if (groups < 1 || groups > INT32_MAX) {
        return INFERENCE_FAIL(inference, "cannot have %" PRId64 " groups", groups);
    }
    return FERRY_OK;
}

static ferry_status convolved_shape(op_inference *inference, const ferry_shape *x,
                                    const ferry_shape *weight, ferry_shape *y) {
    int64_t groups = INTEGER_OF(inference, "groups");
    if (x->dims[1] % groups != 0 || x->dims[1] / groups != weight->dims[1] ||
        weight->dims[0] % groups != 0) {
        return INFERENCE_FAIL(
            inference,
            "a weight of shape %s does not fit an input of shape %s in %" PRId64 " group%s",
            shape_phrase(weight).text, shape_phrase(x).text, groups, groups == 1 ? "" : "s");
    }
    ferry_shape size = spatial_size(*weight);
    TRY(infer_window(inference, x, &size, false, y));
    y->dims[1] = weight->dims[0];
    return FERRY_OK;
}

/* For the gradient ops, whose first input has the shape of the convolution's result. */
static ferry_status check_convolved(op_inference *inference, const ferry_shape *x,
                                    const ferry_shape *weight) {
    ferry_shape y;
    TRY(convolved_shape(inference, x, weight, &y));
    return check_shape(inference, 0, "first operand", &y);
}

static ferry_status infer_conv(op_inference *inference) {
    ferry_shape y;
    TRY(check_conv_operands(inference));
    TRY(convolved_shape(inference, &inference->inputs[0].shape, &inference->inputs[1].shape, &y));
    if (inference->input_count > 2) {
        TRY(check_shape(inference, 2, "bias", &FERRY_SHAPE(y.dims[1])));
    }
    return infer_output(inference, 0, &y);
}

static ferry_status infer_conv_input_grad(op_inference *inference) {
    const ferry_shape *weight = &inference->inputs[1].shape;
    ferry_shape x;
    int64_t channels;
    TRY(check_conv_operands(inference));
    if (__builtin_mul_overflow(weight->dims[1], INTEGER_OF(inference, "groups"), &channels)) {
        return INFERENCE_FAIL(inference, "has too many groups");
    }
    TRY(infer_from_size(inference, "input_size", inference->inputs[0].shape.dims[0], channels, &x));
    TRY(check_convolved(inference, &x, weight));
    return infer_output(inference, 0, &x);
}

static ferry_status infer_conv_weight_grad(op_inference *inference) {
    const ferry_shape *x = &inference->inputs[1].shape;
    ferry_shape weight;
    TRY(check_conv_operands(inference));
    int64_t channels = x->dims[1] / INTEGER_OF(inference, "groups");
    TRY(infer_from_size(inference, "size", inference->inputs[0].shape.dims[1], channels, &weight));
    TRY(check_convolved(inference, x, &weight));
    return infer_output(inference, 0, &weight);
}

/* Sets the gradient of one input to `op` of `a` and `b`, over the forward node's window. */
static void solve_for(op_gradient *gradient, size_t input, const op_descriptor *op, ferry_value a,
                      ferry_value b) {
    if (!gradient->wanted[input]) {
        return;
    }
    gradient->input_gradients[input] =
        op == &op_conv ? BUILD(op, gradient->forward.attributes, a, b)
                       : build_with_size(gradient, op, input, (ferry_value[]){a, b});
}

static void conv_gradient(op_gradient *gradient) {
    ferry_value dy = gradient->output_gradients[0];
    solve_for(gradient, 0, &op_conv_input_grad, dy, gradient->forward.inputs[1]);
    solve_for(gradient, 1, &op_conv_weight_grad, dy, gradient->forward.inputs[0]);
    if (gradient->forward.input_count > 2 && gradient->wanted[2]) {
        gradient->input_gradients[2] = ferry_sum(dy, axes_but_channels(dy), false);
    }
}

static void conv_input_grad_gradient(op_gradient *gradient) {
    ferry_value dx = gradient->output_gradients[0];
    solve_for(gradient, 0, &op_conv, dx, gradient->forward.inputs[1]);
    solve_for(gradient, 1, &op_conv_weight_grad, gradient->forward.inputs[0], dx);
}

static void conv_weight_grad_gradient(op_gradient *gradient) {
    ferry_value dweight = gradient->output_gradients[0];
    solve_for(gradient, 0, &op_conv, gradient->forward.inputs[1], dweight);
    solve_for(gradient, 1, &op_conv_input_grad, gradient->forward.inputs[0], dweight);
}

/* Each element of the result meets each element of one filter. */
static double work(const ferry_operand *y, const ferry_operand *weight) {
    double filter =
        (double)ferry_shape_count(&weight->shape) / fmax((double)weight->shape.dims[0], 1);
    return 2 * (double)ferry_shape_count(&y->shape) * filter;
}

static double conv_cost(const ferry_node *node) {
    return work(&node->outputs[0], &node->inputs[1]);
}

static double conv_input_grad_cost(const ferry_node *node) {
    return work(&node->inputs[0], &node->inputs[1]);
}

static double conv_weight_grad_cost(const ferry_node *node) {
    return work(&node->inputs[0], &node->outputs[0]);
}

static int conv_axes(const op_axis *query) {
    return query->input == 0 ? axes_of_windows(query) : AXIS_MOVED;
}

const op_descriptor op_conv = {
    .name = "conv",
    .paddle = "conv1d conv2d conv3d depthwise_conv2d",
    .summary = "(x [N, C, ...], w [M, C / groups, ...], optional bias [M]) -> y [N, M, ...], "
               "over 1 to 3 spatial axes. Each list has a number for each of them. Along one, "
               "tap k of result i reads element i * stride + k * dilation - pad_before, and 0 "
               "outside x. There is a result for each window that fits x with its padding. "
               "Filter m reads the channels of group m / (M / `groups`).",
    .input_count = 2,
    .optional_inputs = 1,
    .attributes = {WINDOW_ATTRIBUTES, AN_INTEGER("groups")},
    .types = TYPES_FLOAT,
    .feature_axis = 1,
    .infer = infer_conv,
    .axes = conv_axes,
    .gradient = conv_gradient,
    .reference = reference_conv,
    .cost = conv_cost,
    .tolerance = TOLERANCE_SUM,
};

static const op_descriptor op_conv_input_grad = {
    .name = "conv_input_grad",
    .onnx = "ConvTranspose",
    .paddle = "conv_transpose conv2d_transpose conv3d_transpose depthwise_conv2d_transpose",
    .summary = "(dy, w) -> the gradient of `conv` for an x whose spatial axes are `input_size`. "
               "This is also the transposed convolution.",
    .input_count = 2,
    .attributes = {WINDOW_ATTRIBUTES, AN_INTEGER("groups"), A_LIST("input_size")},
    .types = TYPES_FLOAT,
    .feature_axis = 1,
    .infer = infer_conv_input_grad,
    .axes = conv_axes,
    .gradient = conv_input_grad_gradient,
    .reference = reference_conv_input_grad,
    .cost = conv_input_grad_cost,
    .tolerance = TOLERANCE_SUM,
};

static const op_descriptor op_conv_weight_grad = {
    .name = "conv_weight_grad",
    .summary = "(dy, x) -> the gradient of `conv` for a w whose spatial axes are `size`.",
    .input_count = 2,
    .attributes = {WINDOW_ATTRIBUTES, AN_INTEGER("groups"), A_LIST("size")},
    .types = TYPES_FLOAT,
    .infer = infer_conv_weight_grad,
    .axes = axes_moved,
    .gradient = conv_weight_grad_gradient,
    .reference = reference_conv_weight_grad,
    .cost = conv_weight_grad_cost,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_conv(ferry_value x, ferry_value weight, ferry_value bias,
                       const ferry_window *window) {
    ferry_window options;
    if (!OPERANDS_OK("conv", x, weight) ||
        !window_complete(x, "conv", window, false, false, &options)) {
        return FERRY_NONE;
    }
    return build_node(NULL, &op_conv, (ferry_value[]){x, weight, bias}, bias.id ? 3 : 2,
                      ATTRIBUTES(WINDOW_VALUES(options), INTEGER(options.groups)), NULL);
}

ferry_value ferry_conv_transpose(ferry_value x, ferry_value weight, ferry_value bias,
                                 const ferry_window *window) {
    const char *op = op_conv_input_grad.name;
    ferry_window options;
    if (!OPERANDS_OK(op, x, weight) || !window_complete(x, op, window, false, false, &options)) {
        return FERRY_NONE;
    }
    ferry_shape size = spatial_size(ferry_shape_of(x));
    ferry_shape before = {.rank = rank_of(x)}, after = before;
    for (int axis = 0; axis < size.rank; axis++) {
        int64_t stride = options.stride.dims[axis];
        int64_t extent = (length_of(weight, axis + 2) - 1) * options.dilation.dims[axis] + 1;
        before.dims[axis + 2] = take_negative(&options.padding.dims[axis]);
        int64_t zeros = take_negative(&options.padding_after.dims[axis]);
        /* The op itself can add less than a stride, where no window starts. */
        int64_t slack = zeros < stride ? zeros : 0;
        after.dims[axis + 2] = zeros - slack;
        size.dims[axis] = (size.dims[axis] - 1) * stride + extent + slack -
                          options.padding.dims[axis] - options.padding_after.dims[axis];
    }
    ferry_value y =
        BUILD(&op_conv_input_grad,
              ATTRIBUTES(WINDOW_VALUES(options), INTEGER(options.groups), LIST(size)), x, weight);
    y = ferry_pad(y, before, after, FERRY_PAD_CONSTANT, FERRY_NONE);
    return bias.id ? ferry_add(y, per_channel(y, op, "bias", bias)) : y;
}

const op_descriptor *const conv_ops[] = {
    &op_conv,
    &op_conv_input_grad,
    &op_conv_weight_grad,
    NULL,
};
