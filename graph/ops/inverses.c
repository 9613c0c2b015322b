/* The inverse trigonometric and hyperbolic functions. */
#include "graph/ops/rules.h"

/* The gradient of a function whose derivative is 1 / `divisor`. */
static void divide(op_gradient *gradient, ferry_value divisor) {
    gradient->input_gradients[0] = ferry_div(gradient->output_gradients[0], divisor);
}

/* As a product, it keeps its digits near 1 and -1. */
static ferry_value one_less_square(const op_gradient *gradient) {
    ferry_value x = gradient->forward.inputs[0];
    return ferry_mul(subtracted_from(1, x), plus(x, 1));
}

static ferry_value one_plus_square(const op_gradient *gradient) {
    return plus(ferry_mul(gradient->forward.inputs[0], gradient->forward.inputs[0]), 1);
}

static void asin_gradient(op_gradient *gradient) {
    divide(gradient, ferry_sqrt(one_less_square(gradient)));
}

static void acos_gradient(op_gradient *gradient) {
    divide(gradient, ferry_neg(ferry_sqrt(one_less_square(gradient))));
}

static void atan_gradient(op_gradient *gradient) {
    divide(gradient, one_plus_square(gradient));
}

static void asinh_gradient(op_gradient *gradient) {
    divide(gradient, ferry_sqrt(one_plus_square(gradient)));
}

static void acosh_gradient(op_gradient *gradient) {
    ferry_value x = gradient->forward.inputs[0];
    divide(gradient, ferry_sqrt(ferry_mul(plus(x, -1), plus(x, 1))));
}

static void atanh_gradient(op_gradient *gradient) {
    divide(gradient, one_less_square(gradient));
}

#define INVERSE(function, meaning)                                                                 \
    static const op_descriptor op_##function = {                                                   \
        .name = #function,                                                                         \
        .summary = "(x) -> " meaning ".",                                                          \
        ELEMENTWISE(1, TYPES_FLOAT),                                                               \
        .gradient = function##_gradient,                                                           \
        .row = reference_##function,                                                               \
        .tolerance = TOLERANCE_ROUNDING,                                                           \
    };                                                                                             \
    ferry_value ferry_##function(ferry_value x) {                                                  \
        return BUILD(&op_##function, NULL, x);                                                     \
    }

INVERSE(asin, "the angle in [-pi / 2, pi / 2] whose sine is x")
INVERSE(acos, "the angle in [0, pi] whose cosine is x")
INVERSE(atan, "the angle in [-pi / 2, pi / 2] whose tangent is x")
INVERSE(asinh, "the number whose hyperbolic sine is x")
INVERSE(acosh, "the number, 0 or more, whose hyperbolic cosine is x")
INVERSE(atanh, "the number whose hyperbolic tangent is x")

const op_descriptor *const inverse_ops[] = {
    &op_asin, &op_acos, &op_atan, &op_asinh, &op_acosh, &op_atanh, NULL,
};
