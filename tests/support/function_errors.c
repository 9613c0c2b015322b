#include "tests/support/function_errors.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "base/zone.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const simd_row *find_row(const simd_kernels *simd, const char *op) {
    const simd_row *row = simd->rows;
    while (strcmp(row->op, op) != 0) {
        row++;
    }
    return row;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* In units of the last place, beyond what flushing a denormal may lose. */
static double error_in_ulps(float actual, double expected) {
    if (isnan(expected) || isinf((float)expected) || isnan(actual)) {
        return actual == (float)expected || (isnan(actual) && isnan(expected)) ? 0 : INFINITY;
    }
    double error = fabs(actual - expected);
    return error <= 2 * FLT_MIN ? 0 : error / ldexp(FLT_EPSILON, ilogb(fabs(expected) + FLT_MIN));
}

static double worst_error(row_kernel kernel, double (*exact)(double), uint32_t step, float *where) {
    static const float edges[] = {INFINITY, -INFINITY, -0.0F, 1, FLT_MAX, FLT_MIN, 88.72F, 88.73F};
    enum {
        COUNT = 512
    };
    double worst = 0;
    for (uint64_t bits = 0; bits <= UINT32_MAX;) {
        float x[COUNT];
        float y[COUNT];
        memcpy(x, edges, sizeof edges);
        for (size_t at = COUNT_OF(edges); at < COUNT; at++, bits += step) {
            memcpy(&x[at], &(uint32_t){(uint32_t)bits}, sizeof *x);
        }
        kernel(&(kernel_row){&(ferry_node){0}, {x}, y, .count = COUNT});
        for (size_t at = 0; at < COUNT; at++) {
            double error = error_in_ulps(y[at], exact(x[at]));
            *where = error > worst ? x[at] : *where;
            worst = error > worst ? error : worst;
        }
    }
    return worst;
}

ferry_status kernel_functions_check(const simd_kernels *simd, uint32_t step, ferry_error *error) {
    static const struct {
        const char *op;
        double (*exact)(double);
        double ulps;
    } bounds[] = {
        {"exp", exp, 1.5}, {"log", log, 1.5},       {"tanh", tanh, 2},
        {"erf", erf, 2},   {"sigmoid", sigmoid, 3}, {"expm1", expm1, 3},
    };
    for (size_t index = 0; index < COUNT_OF(bounds); index++) {
        const simd_row *row = find_row(simd, bounds[index].op);
        float where = 0;
        float_mode previous = float_mode_enter();
        double worst = worst_error(row->kernel, bounds[index].exact, step, &where);
        float_mode_set(previous);
        if (worst > bounds[index].ulps) {
            return FAIL(error, FERRY_ERROR_INTERNAL, "%s: %s(%.9g) is off by %.2f ulps", simd->name,
                        row->op, where, worst);
        }
    }
    return FERRY_OK;
}

/* The slope outlasts the bell, and may lose only what flushing a denormal does. */
static ferry_status check_gelu_tail(const simd_kernels *simd, ferry_error *error) {
    const ferry_node exact = {.attributes = &(ferry_attribute){.name = "approximate"}};
    for (int step = 0; step < 400; step++) {
        float x = (float)(step < 200 ? -12.9 - step * 0.01 : -15 * pow(1.5, step - 200)), slope = 1;
        float_mode previous = float_mode_enter();
        find_row(simd, "gelu_grad")
            ->kernel(&(kernel_row){&exact, {&(float){1}, &x}, &slope, .count = 1});
        float_mode_set(previous);
        double point = x;
        double wanted =
            erfc(-point * M_SQRT1_2) / 2 + point * exp(-point * point / 2) / sqrt(2 * M_PI);
        if (!(fabs(slope - wanted) <= 5e-6 * fabs(wanted) + 2 * FLT_MIN)) {
            return FAIL(error, FERRY_ERROR_INTERNAL, "%s: gelu's slope at %.9g is %.9g, not %.9g",
                        simd->name, point, slope, wanted);
        }
    }
    return FERRY_OK;
}

ferry_status kernel_gelu_check(const simd_kernels *simd, ferry_error *error) {
    TRY(check_gelu_tail(simd, error));
    enum {
        COUNT = 8192
    };
    float x[COUNT];
    float ones[COUNT];
    float values[COUNT];
    float slopes[COUNT];
    for (size_t at = 0; at < COUNT; at++) {
        x[at] = (float)(12.9 * (2 * (double)at / (COUNT - 1) - 1));
        ones[at] = 1;
    }
    const ferry_node exact = {.attributes = &(ferry_attribute){.name = "approximate"}};
    float_mode previous = float_mode_enter();
    find_row(simd, "gelu")->kernel(&(kernel_row){&exact, {x}, values, .count = COUNT});
    find_row(simd, "gelu_grad")->kernel(&(kernel_row){&exact, {ones, x}, slopes, .count = COUNT});
    float_mode_set(previous);
    for (size_t at = 0; at < COUNT; at++) {
        double point = x[at];
        double cdf = erfc(-point * M_SQRT1_2) / 2;
        double rise = point * exp(-point * point / 2) / sqrt(2 * M_PI);
        double value_error = fabs(values[at] / (point * cdf) - 1);
        /* The slope's two terms cancel near -0.75. */
        double slope_error = fabs(slopes[at] - (cdf + rise)) / (cdf + fabs(rise));
        double bound = point > -3 ? 1e-6 : 5e-6;
        if (!(value_error <= bound && slope_error <= bound)) {
            return FAIL(error, FERRY_ERROR_INTERNAL,
                        "%s: gelu(%.9g) is off by %.2g, its slope by %.2g", simd->name, point,
                        value_error, slope_error);
        }
    }
    return FERRY_OK;
}
