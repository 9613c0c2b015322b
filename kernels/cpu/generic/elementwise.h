/* Elementwise ops. The output may be an input, so each element is read before it is written. An op
 * that has a formula is here only where that is faster or more exact. */
#ifndef FERRY_KERNELS_CPU_GENERIC_ELEMENTWISE_H
#define FERRY_KERNELS_CPU_GENERIC_ELEMENTWISE_H

#include "base/random.h"
#include "kernels/cpu/generic/functions.h"
#include "kernels/cpu/generic/narrow.h"

#define GELU_CUBIC 0.044715F
#define ROOT_2_OVER_PI 0.797884561F

/* One vector of each input. */
typedef struct operands {
    vec a, b, c;
} operands;

INLINE void map_row(const kernel_row *row, const int inputs, vec (*operation)(operands)) {
    const float *a = row->inputs[0];
    const float *b = row->inputs[1];
    const float *c = row->inputs[2];
    float *result = row->output;
    int64_t count = row->count;
    operands x;
    for (int64_t at = 0; at < count; at += LANES) {
        x.a = vec_load(a + at, count - at);
        x.b = inputs > 1 ? vec_load(b + at, count - at) : x.a;
        x.c = inputs > 2 ? vec_load(c + at, count - at) : x.a;
        vec_store(result + at, operation(x), count - at);
    }
}

/* Defines row_NAME from an expression in the operands `x`. */
#define ROW(name, inputs, expression)                                                              \
    INLINE vec element_##name(operands x) {                                                        \
        return (expression);                                                                       \
    }                                                                                              \
    static void row_##name(const kernel_row *row) {                                                \
        map_row(row, (inputs), element_##name);                                                    \
    }

/* The function of the last input, times the first if there are two. */
INLINE void map_chains(const kernel_row *row, const int inputs, void (*function)(vec *, int)) {
    const float *factors = row->inputs[0], *from = row->inputs[inputs - 1];
    float *result = row->output;
    int64_t at = 0, count = row->count;
    vec x[CHAINS];
    for (; at + CHAIN_FLOATS <= count; at += CHAIN_FLOATS) {
        EACH(chain, CHAINS) {
            x[chain] = vec_load(from + at + chain * LANES, LANES);
        }
        function(x, CHAINS);
        EACH(chain, CHAINS) {
            int64_t own = at + chain * LANES;
            vec_store(result + own,
                      inputs > 1 ? vec_load(factors + own, LANES) * x[chain] : x[chain], LANES);
        }
    }
    for (; at < count; at += LANES) {
        *x = vec_load(from + at, count - at);
        function(x, 1);
        vec_store(result + at, inputs > 1 ? vec_load(factors + at, count - at) * *x : *x,
                  count - at);
    }
}

#define CHAINED_ROW(name, inputs, function)                                                        \
    static void row_##name(const kernel_row *row) {                                                \
        map_chains(row, (inputs), (function));                                                     \
    }

INLINE vec vec_relu(vec x) {
    return (vec)(~(x < 0) & (vec_mask)x);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
INLINE vec approximate_cdf(vec x) {
    return vec_sigmoid(2 * ROOT_2_OVER_PI * x * (1.0F + GELU_CUBIC * x * x));
}

INLINE vec approximate_gelu_slope(vec x) {
    vec cdf = approximate_cdf(x);
    vec bell = x * cdf * (1.0F - cdf) * (2 * ROOT_2_OVER_PI);
    return cdf + bell + bell * x * x * (3 * GELU_CUBIC);
}

/* Near 0, where e^x - 1 would cancel, by its series. */
INLINE vec vec_expm1(vec x) {
    vec curve;
    POLYNOMIALS(&curve, &x, 1, 1 / 40320.0F, 1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F,
                1 / 6.0F, 0.5F, 1);
    return vec_select(vec_abs(x) < 0.5F, x * curve, vec_exp(x) - 1.0F);
}

INLINE vec vec_hard_swish_grad(vec dy, vec x) {
    vec passed = vec_select(3 <= x, dy, dy * ((x + 1.5F) * (1 / 3.0F)));
    return (vec)(~(x <= -3) & (vec_mask)passed);
}

ROW(add, 2, x.a + x.b)
ROW(sub, 2, x.a - x.b)
ROW(mul, 2, (x.a * x.b))
ROW(div, 2, x.a / x.b)
ROW(maximum, 2, vec_maximum(x.b, x.a))
ROW(minimum, 2, vec_minimum(x.b, x.a))
ROW(any_clamp, 3, vec_minimum(x.c, vec_maximum(x.b, x.a)))
ROW(neg, 1, -x.a)
ROW(abs, 1, vec_abs(x.a))
ROW(sign, 1, __builtin_convertvector((x.a < 0) - (x.a > 0), vec))
ROW(sqrt, 1, vec_sqrt(x.a))
ROW(rsqrt, 1, 1.0F / vec_sqrt(x.a))
ROW(exp, 1, vec_exp(x.a))
ROW(expm1, 1, vec_expm1(x.a))
ROW(log, 1, vec_log(x.a))
ROW(erf, 1, vec_erf(x.a))
ROW(relu, 1, vec_relu(x.a))
ROW(relu_grad, 2, (vec)(~(x.b <= 0) & (vec_mask)x.a))
ROW(sigmoid, 1, vec_sigmoid(x.a))
ROW(tanh, 1, vec_tanh(x.a))
ROW(softplus, 1, vec_relu(x.a) + vec_softplus_tail(x.a))
CHAINED_ROW(exact_gelu, 1, vecs_gelu)
CHAINED_ROW(exact_gelu_grad, 2, vecs_gelu_slope)
ROW(approximate_gelu, 1, (x.a * approximate_cdf(x.a)))
ROW(approximate_gelu_grad, 2, (x.a * approximate_gelu_slope(x.b)))
CHAINED_ROW(silu, 1, vecs_silu)
CHAINED_ROW(silu_grad, 2, vecs_silu_slope)
ROW(hard_swish, 1, (x.a * (vec_below(vec_set(6), vec_above(vec_set(0), x.a + 3.0F)) * (1 / 6.0F))))
ROW(hard_swish_grad, 2, vec_hard_swish_grad(x.a, x.b))
ROW(bce, 2, vec_fma(-x.a, x.b, vec_relu(x.a)) + vec_softplus_tail(x.a))

static void row_gelu(const kernel_row *row) {
    (INTEGER_OF(row->node, "approximate") ? row_approximate_gelu : row_exact_gelu)(row);
}

static void row_gelu_grad(const kernel_row *row) {
    (INTEGER_OF(row->node, "approximate") ? row_approximate_gelu_grad : row_exact_gelu_grad)(row);
}

static bool is_one_number(const ferry_operand *operand) {
    bool one = true;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        one &= operand->shape.dims[axis] == 1 || operand->strides[axis] == 0;
    }
    return one;
}

/* The bits of row_any_clamp, a zero's sign included, where no bound is NaN. */
INLINE vec between(vec x, vec low, vec high) {
    vec raised = vec_select(low > x, low, x);
    return vec_select(high < raised, high, raised);
}

/* Bounds that are single numbers, as ReLU6's are, stay in registers. */
static void row_clamp(const kernel_row *row) {
    const float *x = row->inputs[0], *low = row->inputs[1], *high = row->inputs[2];
    float *result = row->output;
    int64_t count = row->count;
    if (!is_one_number(&row->node->inputs[1]) || !is_one_number(&row->node->inputs[2]) || !count ||
        isunordered(*low, *high)) {
        row_any_clamp(row);
        return;
    }
    vec lows = vec_set(*low), highs = vec_set(*high);
    int64_t at = 0;
    _Pragma("GCC unroll 4") for (; at + LANES <= count; at += LANES) {
        vec_store(result + at, between(vec_load(x + at, LANES), lows, highs), LANES);
    }
    if (at < count) {
        vec_store(result + at, between(vec_load(x + at, count - at), lows, highs), count - at);
    }
}

static void row_clamp_grad(const kernel_row *row) {
    const float *dy = row->inputs[0], *x = row->inputs[1];
    float *result = row->output;
    vec low = vec_set((float)REAL_OF(row->node, "low"));
    vec high = vec_set((float)REAL_OF(row->node, "high"));
    bool open = INTEGER_OF(row->node, "open");
    for (int64_t at = 0, count = row->count; at < count; at += LANES) {
        vec value = vec_load(x + at, count - at);
        vec_mask passes = (open ? low < value : low <= value) & (value <= high);
        vec_store(result + at, (vec)(passes & (vec_mask)vec_load(dy + at, count - at)), count - at);
    }
}

/* Also its gradient, which passes the first input by the sign of the last. */
static void row_leaky_relu(const kernel_row *row) {
    const float *from = row->inputs[0], *x = row->inputs[row->node->input_count - 1];
    float *result = row->output;
    vec slope = vec_set((float)REAL_OF(row->node, "slope"));
    for (int64_t at = 0, count = row->count; at < count; at += LANES) {
        vec value = vec_load(from + at, count - at);
        vec_store(result + at, vec_select(vec_load(x + at, count - at) > 0, value, value * slope),
                  count - at);
    }
}

static void row_full(const kernel_row *row) {
    vec value = vec_set((float)REAL_OF(row->node, "real"));
    float *result = row->output;
    for (int64_t at = 0, count = row->count; at < count; at += LANES) {
        vec_store(result + at, value, count - at);
    }
}

/* Products are rounded before they are added, as in the decomposition into real pairs. */
static void row_complex_mul(const kernel_row *row) {
    const float *first = row->inputs[0];
    const float *second = row->inputs[1];
    float *result = row->output;
    vec_mask is_real = (vec_lane_numbers() & 1) == 0;
    vec_bits signs = (vec_bits)(INTEGER_OF(row->node, "conjugate") ? ~is_real : is_real) & SIGN_BIT;
    for (int64_t at = 0, count = 2 * row->count; at < count; at += LANES) {
        vec a = vec_load(first + at, count - at);
        vec b = vec_load(second + at, count - at);
        vec real = vec_select(is_real, b, vec_swap_pairs(b));
        vec imaginary = (vec)((vec_bits)vec_select(is_real, vec_swap_pairs(b), b) ^ signs);
        vec_store(result + at, a * real + vec_swap_pairs(a) * imaginary, count - at);
    }
}

/* ---- Ops that mix element sizes, which the compiler vectorises from plain loops ---- */

/* Defines row_NAME from an expression in `a` and `b`, which are elements of the first two inputs.
 */
#define PLAIN_ROW(name, from, to, expression)                                                      \
    static void row_##name(const kernel_row *row) {                                                \
        const from *first = row->inputs[0];                                                        \
        const from *second = row->inputs[row->node->input_count - 1];                              \
        void *result = row->output;                                                                \
        for (int64_t at = 0, count = row->count; at < count; at++) {                               \
            from a = first[at];                                                                    \
            from b __attribute__((unused)) = second[at];                                           \
            ((to *)result)[at] = (to)(expression);                                                 \
        }                                                                                          \
    }

PLAIN_ROW(equal, float, uint8_t, a == b)
PLAIN_ROW(not_equal, float, uint8_t, a != b)
PLAIN_ROW(less, float, uint8_t, a < b)
PLAIN_ROW(less_equal, float, uint8_t, a <= b)
PLAIN_ROW(logical_and, uint8_t, uint8_t, (a != 0) & (b != 0))
PLAIN_ROW(logical_or, uint8_t, uint8_t, (a | b) != 0)
PLAIN_ROW(logical_not, uint8_t, uint8_t, a == 0)
PLAIN_ROW(cast_u8, uint8_t, float, a)
PLAIN_ROW(cast_bool, uint8_t, float, a != 0)

static void row_where(const kernel_row *row) {
    const uint8_t *condition = row->inputs[0];
    const float *if_true = row->inputs[1];
    const float *if_false = row->inputs[2];
    float *result = row->output;
    for (int64_t at = 0, count = row->count; at < count; at++) {
        float yes = if_true[at];
        float no = if_false[at];
        result[at] = condition[at] ? yes : no;
    }
}

/* Exported models spell squares and cubes this way, and their gradients the powers below. */
static void row_pow(const kernel_row *row) {
    const float *bases = row->inputs[0];
    const float *exponents = row->inputs[1];
    float *result = row->output;
    for (int64_t at = 0, count = row->count; at < count; at++) {
        float x = bases[at];
        float power = exponents[at];
        result[at] = power == 2 ? x * x : power == 1 ? x : power == 3 ? x * x * x : powf(x, power);
    }
}

/* random_uniform() >= probability, in integers and with no branch, so that it is a vector loop. */
INLINE void drop(const kernel_row *row, int64_t from, int64_t end, int64_t step) {
    const float *x = row->inputs[0];
    float *result = row->output;
    uint64_t stream = random_bits((uint64_t)INTEGER_OF(row->node, "key"), (uint64_t)step);
    double probability = REAL_OF(row->node, "probability");
    int64_t least = (int64_t)ceil(probability * 0x1p53);
    union factor {
        double real;
        uint64_t bits;
    } kept = {1 / (1 - probability)};
    for (int64_t at = from, first = row->first; at < end; at++) {
        int64_t drawn = (int64_t)(random_bits(stream, (uint64_t)first + (uint64_t)at) >> 11);
        union factor factor = {.bits = drawn >= least ? kept.bits : 0};
        result[at] = (float)(x[at] * factor.real);
    }
}

/* The step is nearly always one number for the whole row. */
static void row_dropout(const kernel_row *row) {
    const int64_t *steps = row->inputs[1];
    uint64_t differences = 0;
    for (int64_t at = 0, count = row->count; at < count; at++) {
        differences |= (uint64_t)(steps[at] ^ steps[0]);
    }
    for (int64_t at = 0, run = differences ? 1 : row->count; at < row->count; at += run) {
        drop(row, at, at + run, steps[at]);
    }
}

/* Each stretch with one offset and no gap is a plain dropout, further on. */
static void row_dropout_share(const kernel_row *row) {
    const int64_t *offsets = row->inputs[2];
    int64_t length = INTEGER_OF(row->node, "length");
    uint64_t gap = (uint64_t)INTEGER_OF(row->node, "gap");
    for (int64_t done = 0; done < row->count;) {
        int64_t index = row->first + done, left = gap ? length - index % length : row->count;
        kernel_row stretch = *row;
        stretch.inputs[0] = (const float *)row->inputs[0] + done;
        stretch.output = (float *)row->output + done;
        stretch.count = 1;
        while (stretch.count < left && done + stretch.count < row->count &&
               offsets[done + stretch.count] == offsets[done]) {
            stretch.count++;
        }
        stretch.first =
            (int64_t)((uint64_t)index + (uint64_t)offsets[done] + (uint64_t)(index / length) * gap);
        row_dropout(&stretch);
        done += stretch.count;
    }
}

#define LISTED(name, work)                                                                         \
    { #name, row_##name, FERRY_F32, FERRY_F32, (work) }

static const simd_row elementwise_rows[] = {
    LISTED(add, 1),
    LISTED(sub, 1),
    LISTED(mul, 1),
    LISTED(div, 2),
    LISTED(pow, 16),
    LISTED(maximum, 1),
    LISTED(minimum, 1),
    LISTED(clamp, 1),
    LISTED(neg, 1),
    LISTED(abs, 1),
    LISTED(sign, 1),
    LISTED(sqrt, 2),
    LISTED(rsqrt, 3),
    LISTED(exp, 3),
    LISTED(expm1, 5),
    LISTED(log, 4),
    LISTED(erf, 6),
    LISTED(relu, 1),
    LISTED(relu_grad, 1),
    LISTED(clamp_grad, 1),
    LISTED(sigmoid, 4),
    LISTED(tanh, 6),
    LISTED(softplus, 8),
    LISTED(gelu, 6),
    LISTED(gelu_grad, 8),
    LISTED(silu, 4),
    LISTED(silu_grad, 5),
    LISTED(hard_swish, 1),
    LISTED(hard_swish_grad, 1),
    LISTED(leaky_relu, 1),
    {"leaky_relu_grad", row_leaky_relu, FERRY_F32, FERRY_F32, 1},
    LISTED(bce, 8),
    LISTED(full, 1),
    LISTED(dropout, 8),
    LISTED(dropout_share, 8),
    {"equal", row_equal, FERRY_F32, FERRY_BOOL, 1},
    {"not_equal", row_not_equal, FERRY_F32, FERRY_BOOL, 1},
    {"less", row_less, FERRY_F32, FERRY_BOOL, 1},
    {"less_equal", row_less_equal, FERRY_F32, FERRY_BOOL, 1},
    {"logical_and", row_logical_and, FERRY_BOOL, FERRY_BOOL, 1},
    {"logical_or", row_logical_or, FERRY_BOOL, FERRY_BOOL, 1},
    {"logical_not", row_logical_not, FERRY_BOOL, FERRY_BOOL, 1},
    {"where", row_where, FERRY_BOOL, FERRY_F32, 1},
    {"cast", row_cast_u8, FERRY_U8, FERRY_F32, 1},
    {"cast", row_cast_bool, FERRY_BOOL, FERRY_F32, 1},
    {"cast", row_widen, FERRY_F16, FERRY_F32, 2},
    {"cast", row_widen, FERRY_BF16, FERRY_F32, 1},
    {"cast", row_narrow, FERRY_F32, FERRY_F16, 3},
    {"cast", row_narrow, FERRY_F32, FERRY_BF16, 2},
    {"complex_mul", row_complex_mul, FERRY_C64, FERRY_C64, 2},
    {.op = NULL},
};

#endif
