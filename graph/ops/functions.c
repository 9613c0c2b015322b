/* Elementwise functions of one operand. */
#include "graph/ops/rules.h"

/* The gradient of a function whose derivative is `slope`. */
static void chain(op_gradient *gradient, ferry_value slope) {
    gradient->input_gradients[0] = ferry_mul(gradient->output_gradients[0], slope);
}

static void neg_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = ferry_neg(gradient->output_gradients[0]);
}

static const op_descriptor op_neg = {
    .name = "neg",
    .summary = "(x) -> -x.",
    ELEMENTWISE(1, TYPES_NUMBER),
    .gradient = neg_gradient,
    .row = reference_neg,
};

ferry_value ferry_neg(ferry_value x) {
    return is_complex(x) ? ferry_view_as_complex(ferry_neg(ferry_view_as_real(x)))
                         : BUILD(&op_neg, NULL, x);
}

static void abs_gradient(op_gradient *gradient) {
    chain(gradient, ferry_sign(gradient->forward.inputs[0]));
}

static const op_descriptor op_abs = {
    .name = "abs",
    .summary = "(x) -> the magnitude of x.",
    ELEMENTWISE(1, TYPES_NUMBER),
    .gradient = abs_gradient,
    .row = reference_abs,
};

ferry_value ferry_abs(ferry_value x) {
    return is_complex(x) ? complex_abs(x) : BUILD(&op_abs, NULL, x);
}

static const op_descriptor op_sign = {
    .name = "sign",
    .summary = "(x) -> 1 where x > 0, -1 where x < 0, and otherwise 0.",
    ELEMENTWISE(1, TYPES_NUMBER),
    .row = reference_sign,
};

ferry_value ferry_sign(ferry_value x) {
    return BUILD(&op_sign, NULL, x);
}

static ferry_value whole_number(const op_descriptor *op, ferry_value x) {
    return type_is(ferry_type_of(x), TYPES_INTEGER) ? ferry_clone(x) : BUILD(op, NULL, x);
}

static const op_descriptor op_floor = {
    .name = "floor",
    .summary = "(x) -> x rounded down.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .row = reference_floor,
};

ferry_value ferry_floor(ferry_value x) {
    return whole_number(&op_floor, x);
}

static const op_descriptor op_ceil = {
    .name = "ceil",
    .summary = "(x) -> x rounded up.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .row = reference_ceil,
};

ferry_value ferry_ceil(ferry_value x) {
    return whole_number(&op_ceil, x);
}

static const op_descriptor op_round = {
    .name = "round",
    .summary = "(x) -> the nearest whole number, and of two the even one.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .row = reference_round,
};

ferry_value ferry_round(ferry_value x) {
    return whole_number(&op_round, x);
}

static void exp_gradient(op_gradient *gradient) {
    chain(gradient, gradient->forward.outputs[0]);
}

static const op_descriptor op_exp = {
    .name = "exp",
    .summary = "(x) -> e to the power x.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = exp_gradient,
    .row = reference_exp,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_exp(ferry_value x) {
    return BUILD(&op_exp, NULL, x);
}

static void expm1_gradient(op_gradient *gradient) {
    chain(gradient, ferry_exp(gradient->forward.inputs[0]));
}

/* Unlike exp(x) - 1, this cancels nothing. */
static void decompose_expm1(op_call *call) {
    ferry_value ratio = ferry_tanh(scaled(call->inputs[0], 0.5));
    call->outputs[0] = ferry_mul(ratio, plus(ferry_exp(call->inputs[0]), 1));
}

static const op_descriptor op_expm1 = {
    .name = "expm1",
    .summary = "(x) -> exp(x) - 1, accurate near 0.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = expm1_gradient,
    .decompose = decompose_expm1,
    .row = reference_expm1,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_expm1(ferry_value x) {
    return BUILD(&op_expm1, NULL, x);
}

static void log_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        ferry_div(gradient->output_gradients[0], gradient->forward.inputs[0]);
}

static const op_descriptor op_log = {
    .name = "log",
    .summary = "(x) -> the natural logarithm of x.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = log_gradient,
    .row = reference_log,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_log(ferry_value x) {
    return BUILD(&op_log, NULL, x);
}

static void log1p_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        ferry_div(gradient->output_gradients[0], plus(gradient->forward.inputs[0], 1));
}

/* Rounding 1 + x keeps only part of x. The logarithm is scaled by the ratio of the two. */
static void decompose_log1p(op_call *call) {
    ferry_value x = call->inputs[0], sum = plus(x, 1);
    ferry_value kept = plus(sum, -1), logarithm = ferry_log(sum);
    ferry_value corrected = ferry_mul(logarithm, ferry_div(x, kept));
    corrected = ferry_where(is_zero(kept), x, corrected);
    call->outputs[0] = ferry_where(ferry_equal(kept, x), logarithm, corrected);
}

static const op_descriptor op_log1p = {
    .name = "log1p",
    .summary = "(x) -> log(1 + x), accurate near 0.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = log1p_gradient,
    .decompose = decompose_log1p,
    .row = reference_log1p,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_log1p(ferry_value x) {
    return BUILD(&op_log1p, NULL, x);
}

static void sqrt_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        ferry_div(gradient->output_gradients[0], scaled(gradient->forward.outputs[0], 2));
}

static const op_descriptor op_sqrt = {
    .name = "sqrt",
    .summary = "(x) -> the square root of x.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = sqrt_gradient,
    .row = reference_sqrt,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_sqrt(ferry_value x) {
    return BUILD(&op_sqrt, NULL, x);
}

static void rsqrt_gradient(op_gradient *gradient) {
    ferry_value y = gradient->forward.outputs[0];
    chain(gradient, ferry_mul(scaled(y, -0.5), ferry_mul(y, y)));
}

static void decompose_rsqrt(op_call *call) {
    call->outputs[0] = ferry_div(ferry_scalar(call->inputs[0], 1), ferry_sqrt(call->inputs[0]));
}

static const op_descriptor op_rsqrt = {
    .name = "rsqrt",
    .summary = "(x) -> 1 / sqrt(x).",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = rsqrt_gradient,
    .decompose = decompose_rsqrt,
    .row = reference_rsqrt,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_rsqrt(ferry_value x) {
    return BUILD(&op_rsqrt, NULL, x);
}

static void sin_gradient(op_gradient *gradient) {
    chain(gradient, ferry_cos(gradient->forward.inputs[0]));
}

static const op_descriptor op_sin = {
    .name = "sin",
    .summary = "(x) -> the sine of x, in radians.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = sin_gradient,
    .row = reference_sin,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_sin(ferry_value x) {
    return BUILD(&op_sin, NULL, x);
}

static void cos_gradient(op_gradient *gradient) {
    chain(gradient, ferry_neg(ferry_sin(gradient->forward.inputs[0])));
}

static const op_descriptor op_cos = {
    .name = "cos",
    .summary = "(x) -> the cosine of x, in radians.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = cos_gradient,
    .row = reference_cos,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_cos(ferry_value x) {
    return BUILD(&op_cos, NULL, x);
}

static void erf_gradient(op_gradient *gradient) {
    ferry_value x = gradient->forward.inputs[0];
    chain(gradient, scaled(ferry_exp(ferry_neg(ferry_mul(x, x))), M_2_SQRTPI));
}

static const op_descriptor op_erf = {
    .name = "erf",
    .summary = "(x) -> the error function of x.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = erf_gradient,
    .row = reference_erf,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_erf(ferry_value x) {
    return BUILD(&op_erf, NULL, x);
}

static void erfc_gradient(op_gradient *gradient) {
    erf_gradient(gradient);
    gradient->input_gradients[0] = ferry_neg(gradient->input_gradients[0]);
}

static const op_descriptor op_erfc = {
    .name = "erfc",
    .summary = "(x) -> 1 - erf(x), accurate for large x.",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = erfc_gradient,
    .row = reference_erfc,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_erfc(ferry_value x) {
    return BUILD(&op_erfc, NULL, x);
}

const op_descriptor *const function_ops[] = {
    &op_neg,   &op_abs,  &op_sign,  &op_floor, &op_ceil, &op_round, &op_exp,  &op_expm1, &op_log,
    &op_log1p, &op_sqrt, &op_rsqrt, &op_sin,   &op_cos,  &op_erf,   &op_erfc, NULL,
};
