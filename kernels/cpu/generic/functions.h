/* Elementary functions. Each polynomial is a minimax fit on the range that it serves. Infinities
 * and NaN give what C's functions give. docs/performance.md states the errors, and a test holds
 * the functions to them. */
#ifndef FERRY_KERNELS_CPU_GENERIC_FUNCTIONS_H
#define FERRY_KERNELS_CPU_GENERIC_FUNCTIONS_H

#include "kernels/cpu/generic/vector.h"

/* The high part has few enough bits that its product with an exponent is exact. */
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)
#define LOG2_E 1.44269504F
#define ROOT_HALF 0.707106781F
/* Adding this rounds a small float to an integer, which the low bits then hold. */
#define ROUNDER 0x1.8p23F
#define EXPONENT_BIAS 127.0F

/* A function is one long chain of operations, each of which waits for the last, and a core looks
 * too little ahead to overlap many. So those named vecs_ take each step for `n` vectors in turn,
 * in place. `n` is a constant, of at most CHAINS, and changes no bit. */
enum {
    CHAINS = 4,
    CHAIN_FLOATS = CHAINS * LANES
};

#define EACH(at, n)                                                                                \
    UNROLL for (int64_t at = 0; at < (n); at++) /* NOLINT(bugprone-macro-parentheses)              \
                                                 */

#define POLYNOMIALS(sums, x, n, ...)                                                               \
    vecs_polynomial((sums), (x), (n), (const float[]){__VA_ARGS__},                                \
                    sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

/* The highest power comes first. */
INLINE void vecs_polynomial(vec *sums, const vec *x, const int n, const float *coefficients,
                            size_t count) {
    EACH(at, n) {
        sums[at] = vec_set(coefficients[0]);
    }
    UNROLL for (size_t index = 1; index < count; index++) {
        EACH(at, n) {
            sums[at] = vec_fma(sums[at], x[at], vec_set(coefficients[index]));
        }
    }
}

/* e^x = 2^k * e^r, with |r| <= ln(2) / 2. This gives e^r, and stores k + `bias` in the low bits. */
INLINE void vecs_exp_parts(vec *x, const int n, float bias, vec_bits *exponents) {
    vec k[CHAINS], r[CHAINS];
    EACH(at, n) {
        vec rounded = vec_fma(x[at], vec_set(LOG2_E), vec_set(ROUNDER + bias));
        exponents[at] = (vec_bits)rounded;
        k[at] = rounded - (ROUNDER + bias);
    }
    EACH(at, n) {
        r[at] = vec_fma(k[at], vec_set(-LN2_LOW), vec_fma(k[at], vec_set(-LN2_HIGH), x[at]));
    }
    POLYNOMIALS(x, r, n, 0.00138144672F, 0.00836878084F, 0.0416683927F, 0.166665196F, 0.49999994F,
                1, 1);
}

INLINE void vecs_exp(vec *x, const int n) {
    vec_bits biased[CHAINS];
    EACH(at, n) {
        x[at] = vec_below(vec_set(89), vec_above(vec_set(-104), x[at]));
    }
    vecs_exp_parts(x, n, 2 * EXPONENT_BIAS, biased);
    /* 2^k may itself be out of range, so it is applied in two halves. */
    EACH(at, n) {
        vec_bits half = biased[at] >> 1;
        x[at] = x[at] * (vec)(half << 23) * (vec)((biased[at] - half) << 23);
    }
}

/* The same in fewer steps, where x is not positive. What would be a denormal may be 0. */
INLINE void vecs_decay(vec *x, const int n) {
    vec_bits biased[CHAINS];
    EACH(at, n) {
        x[at] = vec_above(vec_set(-88), x[at]);
    }
    vecs_exp_parts(x, n, EXPONENT_BIAS, biased);
    EACH(at, n) {
        x[at] *= (vec)(biased[at] << 23);
    }
}

/* 1 + e^x, as a divisor: it is infinite from 88.4 on, where its inverse would be a denormal. */
INLINE void vecs_exp_plus_one(vec *x, const int n) {
    vec_bits biased[CHAINS];
    EACH(at, n) {
        x[at] = vec_below(vec_set(89), vec_above(vec_set(-88), x[at]));
    }
    vecs_exp_parts(x, n, EXPONENT_BIAS, biased);
    EACH(at, n) {
        x[at] = vec_fma(x[at], (vec)(biased[at] << 23), vec_set(1));
    }
}

INLINE void vecs_sigmoid(vec *x, const int n) {
    EACH(at, n) {
        x[at] = -x[at];
    }
    vecs_exp_plus_one(x, n);
    EACH(at, n) {
        x[at] = 1.0F / x[at];
    }
}

INLINE void vecs_silu(vec *x, const int n) {
    vec divisors[CHAINS];
    EACH(at, n) {
        divisors[at] = -x[at];
    }
    vecs_exp_plus_one(divisors, n);
    EACH(at, n) {
        x[at] /= divisors[at];
    }
}

INLINE void vecs_silu_slope(vec *x, const int n) {
    vec gates[CHAINS];
    EACH(at, n) {
        gates[at] = x[at];
    }
    vecs_sigmoid(gates, n);
    EACH(at, n) {
        x[at] = gates[at] * vec_fma(x[at], 1.0F - gates[at], vec_set(1));
    }
}

INLINE void vecs_tanh(vec *x, const int n) {
    vec far[CHAINS], squares[CHAINS], curves[CHAINS];
    EACH(at, n) {
        far[at] = vec_abs(x[at]) + vec_abs(x[at]);
    }
    vecs_exp_plus_one(far, n);
    EACH(at, n) {
        far[at] = 2.0F / far[at];
        squares[at] = x[at] * x[at];
    }
    POLYNOMIALS(curves, squares, n, -0.0057170447F, 0.0206505861F, -0.0537434965F, 0.133314908F,
                -0.333332837F);
    EACH(at, n) {
        vec size = vec_abs(x[at]), near = vec_fma(size, squares[at] * curves[at], size);
        x[at] = vec_with_sign(vec_select(size < 0.625F, near, 1.0F - far[at]), x[at]);
    }
}

/* GELU is x times the normal distribution function. That function's tail beyond |x| is a bell,
 * c * e^(-x^2 / 2), times a ratio of polynomials, which keeps the digits that 1 + erf would cancel.
 * For the slope, |x| times the density comes off the tail. */
INLINE void vecs_normal_tail(vec *tails, const vec *x, const int n, const bool slope) {
    /* The slope outlasts the bell, so the bell's power of 2 is raised and its curve lowered. */
    const float rounder = ROUNDER + EXPONENT_BIAS + 8, density = 1.0001612F /* over c */;
    vec sizes[CHAINS], rests[CHAINS], powers[CHAINS], curves[CHAINS], above[CHAINS], below[CHAINS];
    EACH(at, n) {
        sizes[at] = vec_below(vec_set(13.68F), vec_abs(x[at])); /* where the power is 0 */
        vec square = sizes[at] * sizes[at];
        vec rounded = vec_fma(square, vec_set(-LOG2_E / 2), vec_set(rounder));
        vec k = rounded - rounder;
        rests[at] = vec_fma(k, vec_set(2 * LN2_LOW), vec_fma(k, vec_set(2 * LN2_HIGH), square));
        powers[at] = (vec)((vec_bits)rounded << 23);
    }
    EACH(at, n) {
        vec a = sizes[at];
        above[at] =
            vec_fma(vec_fma(a + 7.19107437F, a, vec_set(22.1178093F)), a, vec_set(31.1571121F));
        below[at] =
            vec_fma(vec_fma(a + 7.18367767F, a, vec_set(23.2129955F)), a, vec_set(37.4763794F));
        tails[at] = above[at] / vec_fma(below[at], a, vec_set(24.8557777F));
    }
    POLYNOMIALS(curves, rests, n, -4.04021051e-07F, 4.08184314e-06F, -3.24625471e-05F,
                0.00019476033F, -0.000779058319F, 0.00155811722F);
    EACH(at, n) {
        vec ratio = slope ? vec_fma(vec_abs(x[at]), vec_set(-density), tails[at]) : tails[at];
        tails[at] = ratio * curves[at] * powers[at];
    }
}

/* `tail` where x is negative, and otherwise 1 - `tail`. */
INLINE vec vec_from_tail(vec x, vec tail) {
    vec_bits step = ~(vec_bits)((vec_mask)x >> 31) & (vec_bits)vec_set(1);
    return (vec)step - (vec)((vec_bits)tail ^ ((vec_bits)x & SIGN_BIT));
}

INLINE void vecs_gelu(vec *x, const int n) {
    vec tails[CHAINS];
    vecs_normal_tail(tails, x, n, false);
    EACH(at, n) {
        x[at] *= vec_from_tail(x[at], tails[at]);
    }
}

INLINE void vecs_gelu_slope(vec *x, const int n) {
    vec tails[CHAINS];
    vecs_normal_tail(tails, x, n, true);
    EACH(at, n) {
        x[at] = vec_from_tail(x[at], tails[at]);
    }
}

/* Defines vec_NAME, for one vector. */
#define FOR_ONE_VECTOR(name)                                                                       \
    INLINE vec vec_##name(vec x) {                                                                 \
        vecs_##name(&x, 1);                                                                        \
        return x;                                                                                  \
    }

FOR_ONE_VECTOR(exp)
FOR_ONE_VECTOR(decay)
FOR_ONE_VECTOR(exp_plus_one)
FOR_ONE_VECTOR(sigmoid)
FOR_ONE_VECTOR(tanh)

/* log(x) = n * log(2) + log(1 + f), with 1 + f between the roots of 1/2 and 2. */
INLINE vec vec_log(vec x) {
    vec_mask exponent = (vec_mask)((vec_bits)x - (vec_bits)vec_set(ROOT_HALF)) >> 23;
    vec f = (vec)((vec_bits)x - ((vec_bits)exponent << 23)) - 1.0F;
    vec n = __builtin_convertvector(exponent, vec);
    vec curve;
    POLYNOMIALS(&curve, &f, 1, -0.0785961151F, 0.128816471F, -0.131287545F, 0.141811922F,
                -0.166245535F, 0.200022861F, -0.250008106F, 0.333333164F, -0.5F);
    vec result = vec_fma(n, vec_set(LN2_HIGH), f + vec_fma(f * f, curve, n * LN2_LOW));
    vec special = vec_select(x == 0, vec_set(-INFINITY), vec_select(x < 0, vec_set(NAN), x));
    return vec_select((x > 0) & (x < INFINITY), result, special);
}

/* log(1 + e^-|x|). The second term returns what rounding the sum lost. */
INLINE vec vec_softplus_tail(vec x) {
    vec small = vec_decay(-vec_abs(x));
    vec sum = small + 1.0F;
    return vec_log(sum) + (small - (sum - 1.0F)) / sum;
}

INLINE vec vec_erf(vec x) {
    vec size = vec_below(vec_set(4), vec_abs(x));
    vec square = size * size, curve, power;
    POLYNOMIALS(&curve, &square, 1, 7.88912294e-05F, -0.000802084222F, 0.00518953567F,
                -0.0268544443F, 0.112836003F, -0.37612626F, 0.128379166F);
    vec near = vec_fma(size, curve, size);
    /* The logarithm of 1 - erf. */
    POLYNOMIALS(&power, &size, 1, 0.00018557407F, -0.00293960795F, 0.0218053199F, -0.103037372F,
                -0.638225675F, -1.12704003F, -0.000353718759F);
    vec_bits biased; /* which is far from the ends of its range */
    vecs_exp_parts(&power, 1, EXPONENT_BIAS, &biased);
    return vec_with_sign(vec_select(size < 1.0F, near, 1.0F - power * (vec)(biased << 23)), x);
}

#endif
