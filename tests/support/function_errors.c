#include "tests/support/function_errors.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "base/zone.h"

#include <float.h>
#include <math.h>
#include <string.h>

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
        kernel(&(kernel_row){&(ferry_node){0}, {x}, y, 0, COUNT});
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
        {"erf", erf, 2},   {"sigmoid", sigmoid, 3},
    };
    for (size_t index = 0; index < COUNT_OF(bounds); index++) {
        const simd_row *row = simd->rows;
        while (strcmp(row->op, bounds[index].op) != 0) {
            row++;
        }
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
