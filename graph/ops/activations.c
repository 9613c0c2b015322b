/* Activations. The common ones have a gradient op, so that their backward pass is one node. */
#include "graph/ops/rules.h"

#define GELU_CUBIC 0.044715
#define SQRT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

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

static ferry_value is_positive(ferry_value x) {
    return ferry_greater(x, ferry_scalar(x, 0));
}

static void decompose_relu_grad(op_call *call) {
    ferry_value y = call->inputs[1];
    call->outputs[0] = except_where(ferry_less_equal(y, ferry_scalar(y, 0)), call->inputs[0]);
}

static const op_descriptor op_relu_grad = {
    .name = "relu_grad",
    .summary = "(dy, y) -> 0 where y <= 0, and dy elsewhere.",
    .input_count = 2,
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = gradient_of_gradient,
    .decompose = decompose_relu_grad,
    .row = reference_relu_grad,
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
    .input_count = 1,
    .types = TYPES_NUMBER,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = relu_gradient,
    .decompose = decompose_relu,
    .row = reference_relu,
};

ferry_value ferry_relu(ferry_value x) {
    return BUILD(&op_relu, NULL, x);
}

static ferry_value leak(const op_call *call, ferry_value x) {
    return ferry_where(is_positive(x), call->inputs[0],
                       scaled(call->inputs[0], REAL_OF(call, "slope")));
}

static void decompose_leaky_relu_grad(op_call *call) {
    call->outputs[0] = leak(call, call->inputs[1]);
}

static const op_descriptor op_leaky_relu_grad = {
    .name = "leaky_relu_grad",
    .summary = "(dy, x) -> dy where x > 0, and dy * `slope` elsewhere.",
    .input_count = 2,
    .attributes = {A_REAL("slope")},
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = gradient_of_gradient,
    .decompose = decompose_leaky_relu_grad,
    .row = reference_leaky_relu_grad,
    .tolerance = TOLERANCE_ROUNDING,
};

static void leaky_relu_gradient(op_gradient *gradient) {
    from_input(gradient, &op_leaky_relu_grad);
}

static void decompose_leaky_relu(op_call *call) {
    call->outputs[0] = leak(call, call->inputs[0]);
}

static const op_descriptor op_leaky_relu = {
    .name = "leaky_relu",
    .aliases = "leakyrelu",
    .summary = "(x) -> x where x > 0, and x * `slope` elsewhere.",
    .input_count = 1,
    .attributes = {A_REAL("slope")},
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = leaky_relu_gradient,
    .decompose = decompose_leaky_relu,
    .row = reference_leaky_relu,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_leaky_relu(ferry_value x, double slope) {
    return BUILD(&op_leaky_relu, ATTRIBUTES(REAL(slope)), x);
}

/* A large x is kept from expm1, whose infinite slope there would make the gradient NaN. */
ferry_value ferry_elu(ferry_value x, double alpha) {
    ferry_value positive = is_positive(x);
    return ferry_where(positive, x, scaled(ferry_expm1(except_where(positive, x)), alpha));
}

static void decompose_sigmoid_grad(op_call *call) {
    ferry_value y = call->inputs[1];
    call->outputs[0] = ferry_mul(call->inputs[0], ferry_mul(y, subtracted_from(1, y)));
}

static const op_descriptor op_sigmoid_grad = {
    .name = "sigmoid_grad",
    .summary = "(dy, y) -> dy * y * (1 - y).",
    .input_count = 2,
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = gradient_of_gradient,
    .decompose = decompose_sigmoid_grad,
    .row = reference_sigmoid_grad,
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
    .input_count = 1,
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = sigmoid_gradient,
    .decompose = decompose_sigmoid,
    .row = reference_sigmoid,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_sigmoid(ferry_value x) {
    return BUILD(&op_sigmoid, NULL, x);
}

static void decompose_tanh_grad(op_call *call) {
    ferry_value y = call->inputs[1];
    call->outputs[0] = ferry_mul(call->inputs[0], subtracted_from(1, ferry_mul(y, y)));
}

static const op_descriptor op_tanh_grad = {
    .name = "tanh_grad",
    .summary = "(dy, y) -> dy * (1 - y * y).",
    .input_count = 2,
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = gradient_of_gradient,
    .decompose = decompose_tanh_grad,
    .row = reference_tanh_grad,
    .tolerance = TOLERANCE_ROUNDING,
};

static void tanh_gradient(op_gradient *gradient) {
    from_output(gradient, &op_tanh_grad);
}

static const op_descriptor op_tanh = {
    .name = "tanh",
    .summary = "(x) -> the hyperbolic tangent of x.",
    .input_count = 1,
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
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

static void decompose_softplus(op_call *call) {
    ferry_value tail = ferry_log1p(ferry_exp(ferry_neg(ferry_abs(call->inputs[0]))));
    call->outputs[0] = ferry_add(ferry_relu(call->inputs[0]), tail);
}

static const op_descriptor op_softplus = {
    .name = "softplus",
    .summary = "(x) -> log(1 + exp(x)), without overflow.",
    .input_count = 1,
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = softplus_gradient,
    .decompose = decompose_softplus,
    .row = reference_softplus,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_softplus(ferry_value x) {
    return BUILD(&op_softplus, NULL, x);
}

static ferry_value gelu_cdf(ferry_value x, bool approximate) {
    if (approximate) {
        ferry_value inner = ferry_mul(x, plus(scaled(ferry_mul(x, x), GELU_CUBIC), 1));
        return scaled(plus(ferry_tanh(scaled(inner, SQRT_2_OVER_PI)), 1), 0.5);
    }
    return scaled(plus(ferry_erf(scaled(x, M_SQRT1_2)), 1), 0.5);
}

static ferry_value gelu_density(ferry_value x, ferry_value cdf, bool approximate) {
    ferry_value square = ferry_mul(x, x);
    if (approximate) {
        ferry_value inner = scaled(plus(scaled(square, 3 * GELU_CUBIC), 1), 2 * SQRT_2_OVER_PI);
        return ferry_mul(ferry_mul(cdf, subtracted_from(1, cdf)), inner);
    }
    return scaled(ferry_exp(scaled(square, -0.5)), SQRT_2_OVER_PI / 2);
}

static void decompose_gelu_grad(op_call *call) {
    ferry_value x = call->inputs[1];
    bool approximate = INTEGER_OF(call, "approximate");
    ferry_value cdf = gelu_cdf(x, approximate);
    ferry_value slope = ferry_add(cdf, ferry_mul(x, gelu_density(x, cdf, approximate)));
    call->outputs[0] = ferry_mul(call->inputs[0], slope);
}

static const op_descriptor op_gelu_grad = {
    .name = "gelu_grad",
    .summary = "(dy, x) -> dy times the derivative of `gelu` at x.",
    .input_count = 2,
    .attributes = {A_FLAG("approximate")},
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = gradient_of_gradient,
    .decompose = decompose_gelu_grad,
    .row = reference_gelu_grad,
    .tolerance = TOLERANCE_ROUNDING,
};

static void gelu_gradient(op_gradient *gradient) {
    from_input(gradient, &op_gelu_grad);
}

static void decompose_gelu(op_call *call) {
    call->outputs[0] =
        ferry_mul(call->inputs[0], gelu_cdf(call->inputs[0], INTEGER_OF(call, "approximate")));
}

static const op_descriptor op_gelu = {
    .name = "gelu",
    .summary = "(x) -> x * (1 + t) / 2, where t is erf(x / sqrt(2)), or with `approximate` "
               "tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)).",
    .input_count = 1,
    .attributes = {A_FLAG("approximate")},
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = gelu_gradient,
    .decompose = decompose_gelu,
    .row = reference_gelu,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_gelu(ferry_value x) {
    return BUILD(&op_gelu, ATTRIBUTES(INTEGER(false)), x);
}

ferry_value ferry_gelu_tanh(ferry_value x) {
    return BUILD(&op_gelu, ATTRIBUTES(INTEGER(true)), x);
}

static void decompose_silu_grad(op_call *call) {
    ferry_value x = call->inputs[1];
    ferry_value gate = ferry_sigmoid(x);
    ferry_value slope = ferry_mul(gate, plus(ferry_mul(x, subtracted_from(1, gate)), 1));
    call->outputs[0] = ferry_mul(call->inputs[0], slope);
}

static const op_descriptor op_silu_grad = {
    .name = "silu_grad",
    .summary = "(dy, x) -> dy * s * (1 + x * (1 - s)), where s is sigmoid(x).",
    .input_count = 2,
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = gradient_of_gradient,
    .decompose = decompose_silu_grad,
    .row = reference_silu_grad,
    .tolerance = TOLERANCE_ROUNDING,
};

static void silu_gradient(op_gradient *gradient) {
    from_input(gradient, &op_silu_grad);
}

static void decompose_silu(op_call *call) {
    call->outputs[0] = ferry_mul(call->inputs[0], ferry_sigmoid(call->inputs[0]));
}

static const op_descriptor op_silu = {
    .name = "silu",
    .aliases = "swish",
    .summary = "(x) -> x * sigmoid(x).",
    .input_count = 1,
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = silu_gradient,
    .decompose = decompose_silu,
    .row = reference_silu,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_silu(ferry_value x) {
    return BUILD(&op_silu, NULL, x);
}

const op_descriptor *const activation_ops[] = {
    &op_relu_grad, &op_relu, &op_leaky_relu_grad, &op_leaky_relu, &op_sigmoid_grad, &op_sigmoid,
    &op_tanh_grad, &op_tanh, &op_softplus,        &op_gelu_grad,  &op_gelu,         &op_silu_grad,
    &op_silu,      NULL,
};
