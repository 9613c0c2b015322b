/* Activations. The common ones have a gradient op, so that their backward pass is one node. */
#include "graph/ops/rules.h"

/* For a gradient op that takes the forward result, and for one that takes the forward input. */
static void from_output(op_gradient *gradient, const op_descriptor *op) {
    gradient->input_gradients[0] =
        BUILD(op, gradient->forward.attributes, gradient->output_gradients[0],
              gradient->forward.outputs[0]);
}

static void from_input(op_gradient *gradient, const op_descriptor *op) {
    gradient->input_gradients[0] =
        BUILD(op, gradient->forward.attributes, gradient->output_gradients[0],
              gradient->forward.inputs[0]);
}

static const op_descriptor op_relu_grad = {
    .name = "relu_grad",
    .formula = "(dy, y) -> y <= 0 ? 0 : dy",
    ELEMENTWISE(2, TYPES_FLOAT),
    .gradient = gradient_of_gradient,
};

static void relu_gradient(op_gradient *gradient) {
    from_output(gradient, &op_relu_grad);
}

static void decompose_relu(op_call *call) {
    call->outputs[0] = ferry_maximum(call->inputs[0], ferry_scalar(call->inputs[0], 0));
}

const op_descriptor op_relu = {
    .name = "relu",
    .summary = "(x) -> maximum(x, 0).",
    ELEMENTWISE(1, TYPES_NUMBER),
    .gradient = relu_gradient,
    .decompose = decompose_relu,
    .row = reference_relu,
};

ferry_value ferry_relu(ferry_value x) {
    return BUILD(&op_relu, NULL, x);
}

static const op_descriptor op_clamp_grad = {
    .name = "clamp_grad",
    .formula = "(dy, x) -> (open ? low < x : low <= x) ? (x <= high ? dy : 0) : 0",
    ELEMENTWISE(2, TYPES_FLOAT),
    .attributes = {A_REAL("low"), A_REAL("high"), A_FLAG("open")},
    .gradient = gradient_of_gradient,
};

static const op_descriptor op_leaky_relu_grad = {
    .name = "leaky_relu_grad",
    .formula = "(dy, x) -> x > 0 ? dy : dy * slope",
    ELEMENTWISE(2, TYPES_FLOAT),
    .attributes = {A_REAL("slope")},
    .gradient = gradient_of_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

static void leaky_relu_gradient(op_gradient *gradient) {
    from_input(gradient, &op_leaky_relu_grad);
}

static const op_descriptor op_leaky_relu = {
    .name = "leaky_relu",
    .onnx = "LeakyRelu",
    .formula = "(x) -> x > 0 ? x : x * slope",
    ELEMENTWISE(1, TYPES_FLOAT),
    .attributes = {A_REAL("slope")},
    .gradient = leaky_relu_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_leaky_relu(ferry_value x, double slope) {
    return BUILD(&op_leaky_relu, ATTRIBUTES(REAL(slope)), x);
}

/* A large x is kept from expm1, whose infinite slope there would make the gradient NaN. */
ferry_value ferry_elu(ferry_value x, double alpha) {
    ferry_value positive = ferry_greater(x, ferry_scalar(x, 0));
    return ferry_where(positive, x, scaled(ferry_expm1(except_where(positive, x)), alpha));
}

static const op_descriptor op_sigmoid_grad = {
    .name = "sigmoid_grad",
    .formula = "(dy, y) -> dy * y * (1 - y)",
    ELEMENTWISE(2, TYPES_FLOAT),
    .gradient = gradient_of_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

static void sigmoid_gradient(op_gradient *gradient) {
    from_output(gradient, &op_sigmoid_grad);
}

static void decompose_sigmoid(op_call *call) {
    ferry_value x = call->inputs[0];
    ferry_value denominator = plus(ferry_exp(ferry_neg(x)), 1);
    call->outputs[0] = ferry_div(ferry_scalar(x, 1), denominator);
}

static const op_descriptor op_sigmoid = {
    .name = "sigmoid",
    .summary = "(x) -> 1 / (1 + exp(-x)).",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = sigmoid_gradient,
    .decompose = decompose_sigmoid,
    .row = reference_sigmoid,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_sigmoid(ferry_value x) {
    return BUILD(&op_sigmoid, NULL, x);
}

static const op_descriptor op_tanh_grad = {
    .name = "tanh_grad",
    .formula = "(dy, y) -> dy * (1 - y * y)",
    ELEMENTWISE(2, TYPES_FLOAT),
    .gradient = gradient_of_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

static void tanh_gradient(op_gradient *gradient) {
    from_output(gradient, &op_tanh_grad);
}

static const op_descriptor op_tanh = {
    .name = "tanh",
    .summary = "(x) -> the hyperbolic tangent of x.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = tanh_gradient,
    .row = reference_tanh,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_tanh(ferry_value x) {
    return BUILD(&op_tanh, NULL, x);
}

static void softplus_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        ferry_mul(gradient->output_gradients[0], ferry_sigmoid(gradient->forward.inputs[0]));
}

static const op_descriptor op_softplus = {
    .name = "softplus",
    .formula = "(x) -> relu(x) + log1p(exp(-abs(x)))",
    .summary = "This is log(1 + exp(x)), without overflow.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = softplus_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_softplus(ferry_value x) {
    return BUILD(&op_softplus, NULL, x);
}

/* (1 + tanh(u / 2)) / 2 is sigmoid(u), which like erfc loses nothing to cancellation. */
#define GELU_CDF                                                                                   \
    "u = 2 * sqrt(2 / pi) * (x + 0.044715 * x * x * x); "                                          \
    "cdf = approximate ? sigmoid(u) : 0.5 * erfc(x * -sqrt(0.5)); "

static const op_descriptor op_gelu_grad = {
    .name = "gelu_grad",
    .formula =
        "(dy, x) -> " GELU_CDF
        "density = approximate ? cdf * sigmoid(-u) * 2 * sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x) "
        ": exp(-0.5 * x * x) * sqrt(0.5 / pi); "
        "dy * (cdf + x * density)",
    ELEMENTWISE(2, TYPES_FLOAT),
    .attributes = {A_FLAG("approximate")},
    .gradient = gradient_of_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

static void gelu_gradient(op_gradient *gradient) {
    from_input(gradient, &op_gelu_grad);
}

static const op_descriptor op_gelu = {
    .name = "gelu",
    .formula = "(x) -> " GELU_CDF "x * cdf",
    .summary = "The `approximate` form is PyTorch's with tanh.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .attributes = {A_FLAG("approximate")},
    .gradient = gelu_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_gelu(ferry_value x) {
    return BUILD(&op_gelu, ATTRIBUTES(INTEGER(false)), x);
}

ferry_value ferry_gelu_tanh(ferry_value x) {
    return BUILD(&op_gelu, ATTRIBUTES(INTEGER(true)), x);
}

static const op_descriptor op_silu_grad = {
    .name = "silu_grad",
    .formula = "(dy, x) -> s = sigmoid(x); dy * (s * (1 + x * (1 - s)))",
    ELEMENTWISE(2, TYPES_FLOAT),
    .gradient = gradient_of_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

static void silu_gradient(op_gradient *gradient) {
    from_input(gradient, &op_silu_grad);
}

static const op_descriptor op_silu = {
    .name = "silu",
    .onnx = "Swish",
    .formula = "(x) -> x * sigmoid(x)",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = silu_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_silu(ferry_value x) {
    return BUILD(&op_silu, NULL, x);
}

const op_descriptor *const activation_ops[] = {
    &op_relu_grad,  &op_relu,         &op_clamp_grad, &op_leaky_relu_grad,
    &op_leaky_relu, &op_sigmoid_grad, &op_sigmoid,    &op_tanh_grad,
    &op_tanh,       &op_softplus,     &op_gelu_grad,  &op_gelu,
    &op_silu_grad,  &op_silu,         NULL,
};
