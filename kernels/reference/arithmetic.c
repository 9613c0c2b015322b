#include "kernels/reference/scalars.h"

static double real_sub(double a, double b) {
    return a - b;
}

static double real_div(double a, double b) {
    return a / b;
}

static int64_t integer_div(ferry_type type, int64_t a, int64_t b) {
    if (b == 0) {
        return 0;
    }
    if (type == FERRY_U64) {
        return (int64_t)((uint64_t)a / (uint64_t)b);
    }
    return b == -1 ? integer_sub(type, 0, a) : a / b;
}

static int64_t integer_fmod(ferry_type type, int64_t a, int64_t b) {
    return b == 0 ? 0 : integer_sub(type, a, integer_mul(type, integer_div(type, a, b), b));
}

static int64_t integer_mod(ferry_type type, int64_t a, int64_t b) {
    int64_t rest = integer_fmod(type, a, b);
    return rest != 0 && integer_less(type, rest, 0) != integer_less(type, b, 0) ? rest + b : rest;
}

static double real_mod(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t integer_pow(ferry_type type, int64_t base, int64_t exponent) {
    if (integer_less(type, exponent, 0) && base != 1 && base != -1) {
        return 0;
    }
    int64_t power = 1;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
        power = bits & 1 ? integer_mul(type, power, base) : power;
        base = integer_mul(type, base, base);
    }
    return power;
}

#define BINARY(op, real, integer)                                                                  \
    void reference_##op(const kernel_row *row) {                                                   \
        map_binary(row, (real), (integer));                                                        \
    }

BINARY(add, real_add, integer_add)
BINARY(sub, real_sub, integer_sub)
BINARY(mul, real_mul, integer_mul)
BINARY(div, real_div, integer_div)
BINARY(mod, real_mod, integer_mod)
BINARY(fmod, fmod, integer_fmod)
BINARY(pow, pow, integer_pow)
BINARY(maximum, real_maximum, integer_maximum)
BINARY(minimum, real_minimum, integer_minimum)

void reference_clamp(const kernel_row *row) {
    dense x = row_input(row, 0), low = row_input(row, 1), high = row_input(row, 2);
    dense y = row_output(row);
    for (int64_t at = 0; at < row->count; at++) {
        if (dense_is_float(x)) {
            store(y, at, real_minimum(real_maximum(load(x, at), load(low, at)), load(high, at)));
        } else {
            int64_t raised = integer_maximum(x.type, load_integer(x, at), load_integer(low, at));
            store_integer(y, at, integer_minimum(x.type, raised, load_integer(high, at)));
        }
    }
}

/* Each product is rounded to f32, so that the decomposition into real pairs gives the same bits. */
void reference_complex_mul(const kernel_row *row) {
    const float *a = row->inputs[0], *b = row->inputs[1];
    float *y = row->output;
    bool conjugate = INTEGER_OF(row->node, "conjugate");
    for (int64_t at = 0; at < 2 * row->count; at += 2) {
        float b_imaginary = conjugate ? -b[at + 1] : b[at + 1];
        float real = a[at] * b[at] - a[at + 1] * b_imaginary;
        float imaginary = a[at + 1] * b[at] + a[at] * b_imaginary;
        y[at] = real;
        y[at + 1] = imaginary;
    }
}
