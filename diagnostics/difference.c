#include "diagnostics/difference.h"

#include "base/element.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static double real_gap(ferry_type type, double got, double expected) {
    if (!isfinite(got) || !isfinite(expected)) {
        return got == expected || (isnan(got) && isnan(expected)) ? 0 : INFINITY;
    }
    double gap = fabs(got - expected);
    return gap < FLT_MIN && type != FERRY_F64 ? 0 : gap;
}

difference difference_measure(const ferry_operand *result, const void *got, const void *expected) {
    ferry_type type = type_of_parts(result->type);
    int bits = result->quantization.bits;
    size_t size = ferry_type_size(type);
    difference worst = {.magnitude = ldexp(1, bits) - 1, .type = type};
    for (size_t at = 0, count = elements_in(operand_size(result), type); at < count; at++) {
        double a = element_real(type, got, (int64_t)at);
        double b = element_real(type, expected, (int64_t)at);
        double gap =
            type_is(type, TYPES_FLOAT) || bits ? real_gap(type, a, b)
            : memcmp((const char *)got + at * size, (const char *)expected + at * size, size) != 0
                ? INFINITY
                : 0;
        if (isfinite(b) && fabs(b) > worst.magnitude) {
            worst.magnitude = fabs(b);
        }
        if (gap > worst.absolute) {
            int64_t index = (int64_t)elements_in(at * size, result->type);
            worst = (difference){gap, worst.magnitude, type, index, a, b};
        }
    }
    return worst;
}

phrase difference_phrase(const difference *difference) {
    int digits = type_is(difference->type, TYPES_FLOAT) ? 9 : 20;
    phrase made;
    (void)snprintf(made.text, sizeof made.text, "element %" PRId64 " is %.*g, not %.*g",
                   difference->index, digits, isnan(difference->got) ? NAN : difference->got,
                   digits, isnan(difference->expected) ? NAN : difference->expected);
    return made;
}

double type_epsilon(ferry_type type) {
    if (type == FERRY_F16 || type == FERRY_BF16) {
        return type == FERRY_F16 ? 0x1p-10 : 0x1p-7;
    }
    return type_is(type, TYPES_FLOAT | TYPES_COMPLEX) ? FLT_EPSILON : 0;
}
