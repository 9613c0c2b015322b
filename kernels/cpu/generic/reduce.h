/* Sums, maxima and minima. A long sum is gathered in stages, so that its error grows slowly. */
#ifndef FERRY_KERNELS_CPU_GENERIC_REDUCE_H
#define FERRY_KERNELS_CPU_GENERIC_REDUCE_H

#include "kernels/cpu/generic/vector.h"

enum {
    SUM_STAGE = 64, /* terms that one register takes before it is emptied */
    SUM_CHAINS = 4, /* registers that take turns, so that none waits for its last sum */
    CHAINS_LENGTH = SUM_CHAINS * LANES,
    STAGE_LENGTH = SUM_STAGE * CHAINS_LENGTH
};

INLINE float identity_of(simd_reduction kind) {
    return kind == SIMD_SUM ? 0 : kind == SIMD_MAX ? -INFINITY : INFINITY;
}

INLINE vec combine(simd_reduction kind, vec a, vec b) {
    return kind == SIMD_SUM ? a + b : kind == SIMD_MAX ? vec_maximum(a, b) : vec_minimum(a, b);
}

/* The terms of a sum, given where they start and how many elements are left. */
typedef vec (*term_function)(const void *context, int64_t at, int64_t left);

/* Sums up to STAGE_LENGTH terms, lane by lane. */
INLINE vec sum_stage(term_function term, const void *context, int64_t at, int64_t end) {
    vec sums[SUM_CHAINS] = {{0}};
    for (; at + CHAINS_LENGTH <= end; at += CHAINS_LENGTH) {
        UNROLL for (int64_t chain = 0; chain < SUM_CHAINS; chain++) {
            sums[chain] += term(context, at + chain * LANES, LANES);
        }
    }
    UNROLL for (int chain = 0; chain < SUM_CHAINS - 1; chain++) {
        if (at + LANES <= end) {
            sums[chain] += term(context, at, LANES);
            at += LANES;
        }
    }
    if (at < end) {
        int64_t left = (end - at) & (LANES - 1);
        sums[SUM_CHAINS - 1] += vec_pad(term(context, at, left), left, 0);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE float sum_terms(term_function term, const void *context, int64_t length) {
    double total = 0;
    for (int64_t at = 0; at < length; at += STAGE_LENGTH) {
        total += vec_sum(sum_stage(term, context, at, at_most(length, at + STAGE_LENGTH)));
    }
    return (float)total;
}

/* A vector whose lanes add up to the sum. Across the lanes, short rows are best added up many at a
 * time, by vec_sums. */
INLINE vec fold_terms(term_function term, const void *context, int64_t length) {
    return length <= STAGE_LENGTH ? sum_stage(term, context, 0, length)
                                  : (vec){sum_terms(term, context, length)};
}

/* Lane i of the result is the sum of the lanes of folds[i], up to `count`. */
INLINE vec vec_sums(const vec *folds, int64_t count) {
    vec columns[LANES];
    vec_load_columns(columns, (const float *)folds, LANES, count, LANES);
    UNROLL for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLL for (int lane = 0; lane < half; lane++) {
            columns[lane] += columns[lane + half];
        }
    }
    return columns[0];
}

INLINE vec plain_term(const void *context, int64_t at, int64_t left) {
    return vec_load((const float *)context + at, left);
}

typedef struct factor_pair {
    const float *a, *b;
    float a_centre, b_centre;
} factor_pair;

INLINE vec product_term(const void *context, int64_t at, int64_t left) {
    const factor_pair *pair = context;
    return (vec_load(pair->a + at, left) - pair->a_centre) *
           (vec_load(pair->b + at, left) - pair->b_centre);
}

INLINE float row_extreme(simd_reduction kind, const float *x, int64_t length) {
    vec best = vec_set(identity_of(kind));
    for (int64_t at = 0; at < length; at += LANES) {
        best = combine(kind, best,
                       vec_pad(vec_load(x + at, length - at), length - at, identity_of(kind)));
    }
    if (vec_sum((vec)(vec_is_nan(best) & (vec_mask)vec_set(1))) > 0) {
        return NAN;
    }
    return kind == SIMD_MAX ? vec_largest(best) : -vec_largest(-best);
}

static void accumulate(float *sums, const float *terms, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        vec_store(sums + at, vec_load(sums + at, count - at) + vec_load(terms + at, count - at),
                  count - at);
    }
}

/* Of up to LANES rows. */
static vec sum_rows(const float *x, int64_t rows, int64_t length) {
    vec folds[LANES];
    for (int64_t row = 0; row < rows; row++) {
        folds[row] = fold_terms(plain_term, x + row * length, length);
    }
    return vec_sums(folds, rows);
}

static void reduce_rows(simd_reduction kind, const simd_rows *data, float divisor) {
    for (int64_t row = 0; row < data->rows; row += kind == SIMD_SUM ? LANES : 1) {
        const float *x = data->x + row * data->length;
        if (kind == SIMD_SUM) {
            int64_t rows = at_most(data->rows - row, LANES);
            vec_store(data->result + row, sum_rows(x, rows, data->length) / divisor, rows);
        } else {
            data->result[row] = kind == SIMD_MAX ? row_extreme(SIMD_MAX, x, data->length)
                                                 : row_extreme(SIMD_MIN, x, data->length);
        }
    }
}

/* Up to SUM_STAGE rows, from `first` on, of some vectors' columns. */
INLINE void reduce_strip(simd_reduction kind, const simd_rows *data, int64_t first, int64_t at,
                         const int vectors, int64_t left, float divisor) {
    int64_t rows = at_most(data->rows - first, SUM_STAGE), stride = data->length, row = 0;
    const float *x = data->x + first * stride + at;
    vec even[SUM_CHAINS], odd[SUM_CHAINS];
    UNROLL for (int part = 0; part < vectors; part++) {
        even[part] = odd[part] = vec_set(identity_of(kind));
    }
    for (; row + 2 <= rows; row += 2) {
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            even[part] = combine(kind, even[part], vec_load(x + row * stride + part * LANES, left));
            odd[part] =
                combine(kind, odd[part], vec_load(x + (row + 1) * stride + part * LANES, left));
        }
    }
    UNROLL for (int64_t part = 0; part < vectors; part++) {
        float *result = data->result + at + part * LANES;
        if (row < rows) {
            even[part] = combine(kind, even[part], vec_load(x + row * stride + part * LANES, left));
        }
        vec value = combine(kind, even[part], odd[part]);
        if (first) {
            value = combine(kind, vec_load(result, left), value);
        }
        if (kind == SIMD_SUM && first + rows == data->rows) {
            value /= divisor;
        }
        vec_store(result, value, left);
    }
}

INLINE void reduce_columns_as(simd_reduction kind, const simd_rows *data, int64_t columns,
                              float divisor) {
    for (int64_t row = 0; row < data->rows; row += SUM_STAGE) {
        int64_t at = 0;
        /* A strip's rows may share a set of the cache, so a bias's gradient takes whole lines. */
        for (; kind == SIMD_SUM && at + CHAINS_LENGTH <= columns; at += CHAINS_LENGTH) {
            reduce_strip(kind, data, row, at, SUM_CHAINS, LANES, divisor);
        }
        for (; at < columns; at += LANES) {
            reduce_strip(kind, data, row, at, 1, columns - at, divisor);
        }
    }
}

static void reduce_columns(simd_reduction kind, const simd_rows *data, int64_t columns,
                           float divisor) {
    if (kind == SIMD_SUM) {
        reduce_columns_as(SIMD_SUM, data, columns, divisor);
    } else if (kind == SIMD_MAX) {
        reduce_columns_as(SIMD_MAX, data, columns, divisor);
    } else {
        reduce_columns_as(SIMD_MIN, data, columns, divisor);
    }
}

#endif
