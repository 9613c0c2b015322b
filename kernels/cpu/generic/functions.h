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

#define POLYNOMIAL(x, ...)                                                                         \
    vec_polynomial((x), (const float[]){__VA_ARGS__},                                              \
                   sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

/* The highest power comes first. */
INLINE vec vec_polynomial(vec x, const float *coefficients, size_t count) {
    vec sum = vec_set(coefficients[0]);
    UNROLL for (size_t index = 1; index < count; index++) {
        sum = vec_fma(sum, x, vec_set(coefficients[index]));
    }
    return sum;
}

/* e^x = 2^n * e^r, with |r| <= ln(2) / 2. This gives e^r, and stores n + `bias` in the low bits. */
INLINE vec vec_exp_parts(vec x, float bias, vec_bits *exponent) {
    vec rounded = vec_fma(x, vec_set(LOG2_E), vec_set(ROUNDER + bias));
    vec n = rounded - (ROUNDER + bias);
    vec r = vec_fma(n, vec_set(-LN2_LOW), vec_fma(n, vec_set(-LN2_HIGH), x));
    *exponent = (vec_bits)rounded;
    return POLYNOMIAL(r, 0.00138144672F, 0.00836878084F, 0.0416683927F, 0.166665196F, 0.49999994F,
                      1, 1);
}

INLINE vec vec_exp(vec x) {
    vec_bits biased;
    vec power = vec_exp_parts(vec_below(vec_set(89), vec_above(vec_set(-104), x)),
                              2 * EXPONENT_BIAS, &biased);
    /* 2^n may itself be out of range, so it is applied in two halves. */
    vec_bits half = biased >> 1;
    return power * (vec)(half << 23) * (vec)((biased - half) << 23);
}

/* The same in fewer steps, where x is not positive. What would be a denormal may be 0. */
INLINE vec vec_decay(vec x) {
    vec_bits biased;
    vec power = vec_exp_parts(vec_above(vec_set(-88), x), EXPONENT_BIAS, &biased);
    return power * (vec)(biased << 23);
}

/* 1 + e^x, as a divisor: it is infinite from 88.4 on, where its inverse would be a denormal. */
INLINE vec vec_exp_plus_one(vec x) {
    vec_bits biased;
    vec power =
        vec_exp_parts(vec_below(vec_set(89), vec_above(vec_set(-88), x)), EXPONENT_BIAS, &biased);
    return vec_fma(power, (vec)(biased << 23), vec_set(1));
}

/* log(x) = n * log(2) + log(1 + f), with 1 + f between the roots of 1/2 and 2. */
INLINE vec vec_log(vec x) {
    vec_mask exponent = (vec_mask)((vec_bits)x - (vec_bits)vec_set(ROOT_HALF)) >> 23;
    vec f = (vec)((vec_bits)x - ((vec_bits)exponent << 23)) - 1.0F;
    vec n = __builtin_convertvector(exponent, vec);
    vec curve = POLYNOMIAL(f, -0.0785961151F, 0.128816471F, -0.131287545F, 0.141811922F,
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

INLINE vec vec_sigmoid(vec x) {
    return 1.0F / vec_exp_plus_one(-x);
}

INLINE vec vec_tanh(vec x) {
    vec size = vec_abs(x);
    vec square = x * x;
    vec curve = POLYNOMIAL(square, -0.0057170447F, 0.0206505861F, -0.0537434965F, 0.133314908F,
                           -0.333332837F);
    vec near = vec_fma(size, square * curve, size);
    vec far = 1.0F - 2.0F / vec_exp_plus_one(size + size);
    return vec_with_sign(vec_select(size < 0.625F, near, far), x);
}

INLINE vec vec_erf(vec x) {
    vec size = vec_below(vec_set(4), vec_abs(x));
    vec curve = POLYNOMIAL(size * size, 7.88912294e-05F, -0.000802084222F, 0.00518953567F,
                           -0.0268544443F, 0.112836003F, -0.37612626F, 0.128379166F);
    vec near = vec_fma(size, curve, size);
    vec log_complement = POLYNOMIAL(size, 0.00018557407F, -0.00293960795F, 0.0218053199F,
                                    -0.103037372F, -0.638225675F, -1.12704003F, -0.000353718759F);
    vec_bits biased; /* which is far from the ends of its range */
    vec power = vec_exp_parts(log_complement, EXPONENT_BIAS, &biased);
    return vec_with_sign(vec_select(size < 1.0F, near, 1.0F - power * (vec)(biased << 23)), x);
}

/* The normal distribution's, given `bell` = e^(-x^2 / 2). Its tail is the bell times a slow
 * function of 1 / (1 + c|x|), which keeps the digits that 1 + erf would cancel. */
INLINE vec vec_normal_cdf(vec x, vec bell) {
    vec t = 1.0F / vec_fma(vec_abs(x), vec_set(0.3125F), vec_set(1));
    vec curve = POLYNOMIAL(t, 0.0351813473F, -0.13516368F, 0.139203325F, -0.00340559008F,
                           0.104778349F, 0.109872185F, 0.124869488F, 0.124664679F);
    vec tail = curve * t * bell;
    return vec_select(x < 0, tail, 1.0F - tail);
}

#endif
