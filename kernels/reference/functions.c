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

void reference_neg(const kernel_row *row) {
    map_unary(row, real_neg, integer_neg);
}

void reference_abs(const kernel_row *row) {
    map_unary(row, fabs, integer_abs);
}

void reference_sign(const kernel_row *row) {
    map_unary(row, real_sign, integer_sign);
}

void reference_floor(const kernel_row *row) {
    map_unary(row, floor, NULL);
}

void reference_ceil(const kernel_row *row) {
    map_unary(row, ceil, NULL);
}

void reference_round(const kernel_row *row) {
    map_unary(row, nearbyint, NULL);
}

void reference_exp(const kernel_row *row) {
    map_unary(row, exp, NULL);
}

void reference_expm1(const kernel_row *row) {
    map_unary(row, expm1, NULL);
}

void reference_log(const kernel_row *row) {
    map_unary(row, log, NULL);
}

void reference_log1p(const kernel_row *row) {
    map_unary(row, log1p, NULL);
}

void reference_sqrt(const kernel_row *row) {
    map_unary(row, sqrt, NULL);
}

void reference_rsqrt(const kernel_row *row) {
    map_unary(row, real_rsqrt, NULL);
}

void reference_sin(const kernel_row *row) {
    map_unary(row, sin, NULL);
}

void reference_cos(const kernel_row *row) {
    map_unary(row, cos, NULL);
}

void reference_erf(const kernel_row *row) {
    map_unary(row, erf, NULL);
}

void reference_erfc(const kernel_row *row) {
    map_unary(row, erfc, NULL);
}

void reference_asin(const kernel_row *row) {
    map_unary(row, asin, NULL);
}

void reference_acos(const kernel_row *row) {
    map_unary(row, acos, NULL);
}

void reference_atan(const kernel_row *row) {
    map_unary(row, atan, NULL);
}

void reference_asinh(const kernel_row *row) {
    map_unary(row, asinh, NULL);
}

void reference_acosh(const kernel_row *row) {
    map_unary(row, acosh, NULL);
}

void reference_atanh(const kernel_row *row) {
    map_unary(row, atanh, NULL);
}

void reference_tanh(const kernel_row *row) {
    map_unary(row, tanh, NULL);
}

void reference_sigmoid(const kernel_row *row) {
    map_unary(row, real_sigmoid, NULL);
}

void reference_relu(const kernel_row *row) {
    map_unary(row, real_relu, integer_relu);
}
