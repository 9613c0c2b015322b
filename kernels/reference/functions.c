#include "kernels/reference/scalars.h"

static double real_neg(double x) {
    return -x;
}

static int64_t integer_neg(ferry_type type, int64_t x) {
    return integer_sub(type, 0, x);
}

static int64_t integer_abs(ferry_type type, int64_t x) {
    return integer_less(type, x, 0) ? integer_neg(type, x) : x;
}

static double real_sign(double x) {
    return (x > 0) - (x < 0);
}

static int64_t integer_sign(ferry_type type, int64_t x) {
    return integer_less(type, x, 0) ? -1 : x != 0;
}

static double real_rsqrt(double x) {
    return 1 / sqrt(x);
}

static double real_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double real_relu(double x) {
    return x < 0 ? 0 : x;
}

static int64_t integer_relu(ferry_type type, int64_t x) {
    return integer_maximum(type, x, 0);
}

#define UNARY(op, real, integer)                                                                   \
    void reference_##op(const kernel_row *row) {                                                   \
        map_unary(row, (real), (integer));                                                         \
    }

UNARY(neg, real_neg, integer_neg)
UNARY(abs, fabs, integer_abs)
UNARY(sign, real_sign, integer_sign)
UNARY(floor, floor, NULL)
UNARY(ceil, ceil, NULL)
UNARY(round, nearbyint, NULL)
UNARY(exp, exp, NULL)
UNARY(expm1, expm1, NULL)
UNARY(log, log, NULL)
UNARY(log1p, log1p, NULL)
UNARY(sqrt, sqrt, NULL)
UNARY(rsqrt, real_rsqrt, NULL)
UNARY(sin, sin, NULL)
UNARY(cos, cos, NULL)
UNARY(erf, erf, NULL)
UNARY(erfc, erfc, NULL)
UNARY(asin, asin, NULL)
UNARY(acos, acos, NULL)
UNARY(atan, atan, NULL)
UNARY(asinh, asinh, NULL)
UNARY(acosh, acosh, NULL)
UNARY(atanh, atanh, NULL)
UNARY(tanh, tanh, NULL)
UNARY(sigmoid, real_sigmoid, NULL)
UNARY(relu, real_relu, integer_relu)
