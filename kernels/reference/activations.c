#include "kernels/reference/scalars.h"

#define GELU_CUBIC 0.044715
#define SQRT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

static double relu(double x) {
    return x < 0 ? 0 : x;
}

static int64_t integer_relu(ferry_type type, int64_t x) {
    return integer_maximum(type, x, 0);
}

static double relu_grad(double dy, double y) {
    return y <= 0 ? 0 : dy;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double sigmoid_grad(double dy, double y) {
    return dy * y * (1 - y);
}

static double tanh_grad(double dy, double y) {
    return dy * (1 - y * y);
}

static double softplus(double x) {
    return relu(x) + log1p(exp(-fabs(x)));
}

static double normal_cdf(double x) {
    return erfc(-x * M_SQRT1_2) / 2;
}

static double gelu(double x) {
    return x * normal_cdf(x);
}

static double gelu_grad(double dy, double x) {
    return dy * (normal_cdf(x) + x * exp(-x * x / 2) * SQRT_2_OVER_PI / 2);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which loses nothing to cancellation. */
static double approximate_cdf(double x) {
    return sigmoid(2 * SQRT_2_OVER_PI * (x + GELU_CUBIC * x * x * x));
}

static double gelu_tanh(double x) {
    return x * approximate_cdf(x);
}

static double gelu_tanh_grad(double dy, double x) {
    double cdf = approximate_cdf(x);
    return dy * (cdf + x * cdf * (1 - cdf) * 2 * SQRT_2_OVER_PI * (1 + 3 * GELU_CUBIC * x * x));
}

static double silu(double x) {
    return x * sigmoid(x);
}

static double silu_grad(double dy, double x) {
    return dy * sigmoid(x) * (1 + x * sigmoid(-x));
}

static double mse(double prediction, double target) {
    return (prediction - target) * (prediction - target);
}

static double bce(double logit, double target) {
    return relu(logit) - logit * target + log1p(exp(-fabs(logit)));
}

void reference_relu(const kernel_row *row) {
    map_unary(row, relu, integer_relu);
}

void reference_relu_grad(const kernel_row *row) {
    map_binary(row, relu_grad, NULL);
}

/* The first input, times the slope where input `test` is not positive. */
static void leak(const kernel_row *row, size_t test) {
    dense value = row_input(row, 0), x = row_input(row, test), y = row_output(row);
    double slope = REAL_OF(row->node, "slope");
    for (int64_t at = 0; at < row->count; at++) {
        store(y, at, load(x, at) > 0 ? load(value, at) : load(value, at) * slope);
    }
}

void reference_leaky_relu(const kernel_row *row) {
    leak(row, 0);
}

void reference_leaky_relu_grad(const kernel_row *row) {
    leak(row, 1);
}

void reference_sigmoid(const kernel_row *row) {
    map_unary(row, sigmoid, NULL);
}

void reference_sigmoid_grad(const kernel_row *row) {
    map_binary(row, sigmoid_grad, NULL);
}

void reference_tanh(const kernel_row *row) {
    map_unary(row, tanh, NULL);
}

void reference_tanh_grad(const kernel_row *row) {
    map_binary(row, tanh_grad, NULL);
}

void reference_softplus(const kernel_row *row) {
    map_unary(row, softplus, NULL);
}

void reference_gelu(const kernel_row *row) {
    map_unary(row, INTEGER_OF(row->node, "approximate") ? gelu_tanh : gelu, NULL);
}

void reference_gelu_grad(const kernel_row *row) {
    map_binary(row, INTEGER_OF(row->node, "approximate") ? gelu_tanh_grad : gelu_grad, NULL);
}

void reference_silu(const kernel_row *row) {
    map_unary(row, silu, NULL);
}

void reference_silu_grad(const kernel_row *row) {
    map_binary(row, silu_grad, NULL);
}

void reference_mse(const kernel_row *row) {
    map_binary(row, mse, NULL);
}

void reference_bce(const kernel_row *row) {
    map_binary(row, bce, NULL);
}
