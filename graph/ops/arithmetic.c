/* Elementwise arithmetic on two or three operands. */
#include "graph/ops/rules.h"

static void add_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = gradient->output_gradients[0];
    gradient->input_gradients[1] = gradient->output_gradients[0];
}

const op_descriptor op_add = {
    .name = "add",
    .paddle = "elementwise_add add_n grad_add",
    .summary = "(a, b) -> a + b.",
    ELEMENTWISE(2, TYPES_NUMBER),
    .bounds = bounds_of_rising,
    .gradient = add_gradient,
    .row = reference_add,
};

ferry_value ferry_add(ferry_value a, ferry_value b) {
    return is_complex(a) && is_complex(b) ? complex_by_parts(ferry_add, a, b)
                                          : BUILD(&op_add, NULL, a, b);
}

static void sub_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = gradient->output_gradients[0];
    if (gradient->wanted[1]) {
        gradient->input_gradients[1] = ferry_neg(gradient->output_gradients[0]);
    }
}

static op_bounds sub_bounds(const op_bounding *bounding) {
    return (op_bounds){ferry_sub(bounding->lows[0], bounding->highs[1]),
                       ferry_sub(bounding->highs[0], bounding->lows[1])};
}

static const op_descriptor op_sub = {
    .name = "sub",
    .paddle = "elementwise_sub subtract",
    .summary = "(a, b) -> a - b.",
    ELEMENTWISE(2, TYPES_NUMBER),
    .bounds = sub_bounds,
    .gradient = sub_gradient,
    .row = reference_sub,
};

ferry_value ferry_sub(ferry_value a, ferry_value b) {
    return is_complex(a) && is_complex(b) ? complex_by_parts(ferry_sub, a, b)
                                          : BUILD(&op_sub, NULL, a, b);
}

static void mul_gradient(op_gradient *gradient) {
    for (size_t input = 0; input < 2; input++) {
        if (gradient->wanted[input]) {
            gradient->input_gradients[input] =
                ferry_mul(gradient->output_gradients[0], gradient->forward.inputs[1 - input]);
        }
    }
}

static op_bounds mul_bounds(const op_bounding *bounding) {
    const ferry_value *ends[] = {bounding->lows, bounding->highs};
    ferry_value corner = ferry_mul(ends[0][0], ends[0][1]);
    op_bounds bounds = {corner, corner};
    for (int at = 1; at < 4; at++) {
        corner = ferry_mul(ends[at / 2][0], ends[at % 2][1]);
        bounds = (op_bounds){ferry_minimum(bounds.low, corner), ferry_maximum(bounds.high, corner)};
    }
    return bounds;
}

const op_descriptor op_mul = {
    .name = "mul",
    .paddle = "elementwise_mul multiply scale",
    .summary = "(a, b) -> a * b.",
    ELEMENTWISE(2, TYPES_NUMBER),
    .bounds = mul_bounds,
    .gradient = mul_gradient,
    .row = reference_mul,
};

ferry_value ferry_mul(ferry_value a, ferry_value b) {
    return is_complex(a) ? complex_mul(a, b, false) : BUILD(&op_mul, NULL, a, b);
}

static void div_gradient(op_gradient *gradient) {
    ferry_value share = ferry_div(gradient->output_gradients[0], gradient->forward.inputs[1]);
    gradient->input_gradients[0] = share;
    if (gradient->wanted[1]) {
        gradient->input_gradients[1] = ferry_neg(ferry_mul(share, gradient->forward.outputs[0]));
    }
}

static const op_descriptor op_div = {
    .name = "div",
    .onnx = "Reciprocal",
    .paddle = "elementwise_div divide",
    .summary = "(a, b) -> a / b. An integer quotient is cut towards zero, and is 0 where b is 0.",
    ELEMENTWISE(2, TYPES_NUMBER),
    .gradient = div_gradient,
    .row = reference_div,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_div(ferry_value a, ferry_value b) {
    return is_complex(a) && is_complex(b) ? complex_div(a, b) : BUILD(&op_div, NULL, a, b);
}

/* Both remainders are a - n * b, for a whole n. */
static void remainder_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = gradient->output_gradients[0];
    if (gradient->wanted[1]) {
        ferry_value minus_n = ferry_round(
            ferry_div(ferry_sub(gradient->forward.outputs[0], gradient->forward.inputs[0]),
                      gradient->forward.inputs[1]));
        gradient->input_gradients[1] = ferry_mul(gradient->output_gradients[0], minus_n);
    }
}

/* Whatever is divided, the remainder lies between 0 and the divisor. */
static op_bounds mod_bounds(const op_bounding *bounding) {
    ferry_value zeros =
        ferry_broadcast(ferry_scalar(bounding->lows[1], 0), bounding->node->outputs[0].shape);
    return (op_bounds){ferry_minimum(plus(bounding->lows[1], 1), zeros),
                       ferry_maximum(plus(bounding->highs[1], -1), zeros)};
}

static const op_descriptor op_mod = {
    .name = "mod",
    .paddle = "elementwise_mod remainder",
    .summary = "(a, b) -> the remainder of a / b with the sign of b, as in Python. For integers "
               "it is 0 where b is 0.",
    ELEMENTWISE(2, TYPES_NUMBER),
    .bounds = mod_bounds,
    .gradient = remainder_gradient,
    .row = reference_mod,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_mod(ferry_value a, ferry_value b) {
    return BUILD(&op_mod, NULL, a, b);
}

static const op_descriptor op_fmod = {
    .name = "fmod",
    .summary = "(a, b) -> the remainder of a / b with the sign of a, as in C. For integers it is "
               "0 where b is 0.",
    ELEMENTWISE(2, TYPES_NUMBER),
    .gradient = remainder_gradient,
    .row = reference_fmod,
};

ferry_value ferry_fmod(ferry_value a, ferry_value b) {
    return BUILD(&op_fmod, NULL, a, b);
}

/* Where the formulas would give 0 * infinity, the power is flat, and its gradient is 0. */
static void pow_gradient(op_gradient *gradient) {
    ferry_value base = gradient->forward.inputs[0], exponent = gradient->forward.inputs[1];
    if (gradient->wanted[0]) {
        ferry_value slope = ferry_mul(exponent, ferry_pow(base, plus(exponent, -1)));
        gradient->input_gradients[0] =
            except_where(is_zero(exponent), ferry_mul(gradient->output_gradients[0], slope));
    }
    if (gradient->wanted[1]) {
        ferry_value slope = ferry_mul(gradient->forward.outputs[0], ferry_log(base));
        ferry_value not_negative = ferry_greater_equal(exponent, ferry_scalar(exponent, 0));
        ferry_value flat = ferry_logical_and(is_zero(base), not_negative);
        gradient->input_gradients[1] =
            except_where(flat, ferry_mul(gradient->output_gradients[0], slope));
    }
}

static const op_descriptor op_pow = {
    .name = "pow",
    .paddle = "elementwise_pow",
    .summary = "(a, b) -> a to the power b. An integer's negative power is cut towards zero, and "
               "is 0 where a is 0.",
    .input_count = 2,
    .types = TYPES_NUMBER,
    .traits = OP_SQUARES | OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = pow_gradient,
    .row = reference_pow,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_pow(ferry_value base, ferry_value exponent) {
    return BUILD(&op_pow, NULL, base, exponent);
}

/* Equal operands share the gradient. */
static void choice_gradient(op_gradient *gradient, ferry_value (*loses)(ferry_value, ferry_value)) {
    const ferry_value *inputs = gradient->forward.inputs;
    ferry_value dy = gradient->output_gradients[0];
    ferry_value share = ferry_where(ferry_equal(inputs[0], inputs[1]), scaled(dy, 0.5), dy);
    for (size_t input = 0; input < 2; input++) {
        if (gradient->wanted[input]) {
            gradient->input_gradients[input] =
                except_where(loses(inputs[input], inputs[1 - input]), share);
        }
    }
}

static void maximum_gradient(op_gradient *gradient) {
    choice_gradient(gradient, ferry_less);
}

static const op_descriptor op_maximum = {
    .name = "maximum",
    .paddle = "elementwise_max",
    .summary = "(a, b) -> the greater, or NaN if either is.",
    ELEMENTWISE(2, TYPES_REAL),
    .gradient = maximum_gradient,
    .row = reference_maximum,
};

ferry_value ferry_maximum(ferry_value a, ferry_value b) {
    return BUILD(&op_maximum, NULL, a, b);
}

static void minimum_gradient(op_gradient *gradient) {
    choice_gradient(gradient, ferry_greater);
}

static const op_descriptor op_minimum = {
    .name = "minimum",
    .paddle = "elementwise_min",
    .summary = "(a, b) -> the lesser, or NaN if either is.",
    ELEMENTWISE(2, TYPES_REAL),
    .gradient = minimum_gradient,
    .row = reference_minimum,
};

ferry_value ferry_minimum(ferry_value a, ferry_value b) {
    return BUILD(&op_minimum, NULL, a, b);
}

static void clamp_gradient(op_gradient *gradient) {
    ferry_value x = gradient->forward.inputs[0], low = gradient->forward.inputs[1],
                high = gradient->forward.inputs[2], dy = gradient->output_gradients[0];
    if (gradient->wanted[0]) {
        gradient->input_gradients[0] =
            only_where(ferry_logical_and(ferry_less_equal(low, x), ferry_less_equal(x, high)), dy);
    }
    if (gradient->wanted[1]) {
        gradient->input_gradients[1] =
            only_where(ferry_logical_and(ferry_less(x, low), ferry_less_equal(low, high)), dy);
    }
    if (gradient->wanted[2]) {
        gradient->input_gradients[2] = only_where(ferry_less(high, ferry_maximum(x, low)), dy);
    }
}

static void decompose_clamp(op_call *call) {
    call->outputs[0] =
        ferry_minimum(ferry_maximum(call->inputs[0], call->inputs[1]), call->inputs[2]);
}

const op_descriptor op_clamp = {
    .name = "clamp",
    .onnx = "Clip",
    .paddle = "relu6 hardtanh brelu",
    .summary = "(x, low, high) -> minimum(maximum(x, low), high).",
    ELEMENTWISE(3, TYPES_NUMBER),
    .gradient = clamp_gradient,
    .decompose = decompose_clamp,
    .row = reference_clamp,
};

ferry_value ferry_clamp(ferry_value x, ferry_value low, ferry_value high) {
    low = low.id ? low : ferry_scalar(x, -INFINITY);
    high = high.id ? high : ferry_scalar(x, INFINITY);
    return BUILD(&op_clamp, NULL, x, low, high);
}

const op_descriptor *const arithmetic_ops[] = {
    &op_add, &op_sub,     &op_mul,     &op_div,   &op_mod, &op_fmod,
    &op_pow, &op_maximum, &op_minimum, &op_clamp, NULL,
};
