/* What attention does between its products. It takes CHAINS rows at a time, which hides the waits
 * of short rows. Past the last row it repeats that, so each step loads all before it stores any. A
 * NaN reaches the result through the sum. */
#ifndef FERRY_KERNELS_CPU_GENERIC_ATTENTION_H
#define FERRY_KERNELS_CPU_GENERIC_ATTENTION_H

#include "kernels/cpu/generic/functions.h"
#include "kernels/cpu/generic/reduce.h"

typedef struct score_rows {
    int64_t numbers[CHAINS];
    float *scores[CHAINS];
    int64_t columns;
    int64_t gradients; /* from a score to its gradient */
} score_rows;

INLINE void load_scores(const score_rows *rows, int64_t at, vec *x) {
    EACH(row, CHAINS) {
        x[row] = vec_load(rows->scores[row] + at, LANES);
    }
}

INLINE void store_scores(const score_rows *rows, int64_t at, const vec *x) {
    EACH(row, CHAINS) {
        vec_store(rows->scores[row] + at, x[row], LANES);
    }
}

/* Scales and masks the scores, and finds what to take off each row's. */
INLINE void mask_scores(const simd_scores *block, const score_rows *rows, vec *peaks) {
    vec scale = vec_set(block->scale), x[CHAINS];
    const float *masks[CHAINS];
    EACH(row, CHAINS) {
        peaks[row] = vec_set(-INFINITY);
        masks[row] = block->mask ? block->mask + rows->numbers[row] * block->mask_stride : NULL;
    }
    int64_t at = 0, seen_by_all = at_most(rows->columns, block->visible + rows->numbers[0]);
    for (int64_t end = block->mask_is_flat ? 0 : seen_by_all; at + LANES <= end; at += LANES) {
        load_scores(rows, at, x);
        EACH(row, CHAINS) {
            x[row] =
                *masks ? vec_fma(x[row], scale, vec_load(masks[row] + at, LANES)) : x[row] * scale;
            peaks[row] = vec_above(peaks[row], x[row]);
        }
        store_scores(rows, at, x);
    }
    for (; at < rows->columns; at += LANES) {
        load_scores(rows, at, x);
        EACH(row, CHAINS) {
            vec mask = !*masks               ? vec_set(0)
                       : block->mask_is_flat ? vec_set(*masks[row])
                                             : vec_load(masks[row] + at, rows->columns - at);
            int64_t left = at_most(rows->columns, block->visible + rows->numbers[row]) - at;
            vec_mask seen = vec_lane_numbers() < (int32_t)at_most(left, LANES);
            x[row] = vec_select(seen, vec_fma(x[row], scale, mask), vec_set(-INFINITY));
            peaks[row] = vec_above(peaks[row], x[row]);
            if (rows->gradients) {
                float *gradients = rows->scores[row] + rows->gradients + at;
                vec_store(gradients, (vec)(seen & (vec_mask)vec_load(gradients, LANES)), LANES);
            }
        }
        store_scores(rows, at, x);
    }
    EACH(row, CHAINS) {
        float peak = vec_largest(peaks[row]);
        peaks[row] = vec_set(peak == -INFINITY ? 0 : peak);
    }
}

/* Gives the factor that makes each row's exponentials its weights. */
INLINE void exponentiate_scores(const score_rows *rows, const vec *peaks, vec *factors) {
    vec sums[CHAINS] = {{0}}, x[CHAINS];
    for (int64_t at = 0; at < rows->columns; at += LANES) {
        load_scores(rows, at, x);
        EACH(row, CHAINS) {
            x[row] -= peaks[row];
        }
        vecs_decay(x, CHAINS);
        store_scores(rows, at, x);
        EACH(row, CHAINS) {
            sums[row] += x[row];
        }
    }
    EACH(row, CHAINS) {
        float sum = vec_sum(sums[row]);
        factors[row] = vec_set(sum == 0 ? 0 : 1 / sum);
    }
}

/* Gives each row's weighted mean of the gradients, where there are any. */
INLINE void normalise_scores(const score_rows *rows, const vec *factors, vec *means) {
    vec x[CHAINS];
    for (int64_t at = 0; at < rows->columns; at += LANES) {
        load_scores(rows, at, x);
        EACH(row, CHAINS) {
            x[row] *= factors[row];
        }
        store_scores(rows, at, x);
        if (rows->gradients) {
            EACH(row, CHAINS) {
                vec gradient = vec_load(rows->scores[row] + rows->gradients + at, LANES);
                means[row] = vec_fma(x[row], gradient, means[row]);
            }
        }
    }
}

INLINE void differentiate_scores(const score_rows *rows, vec *means, float scale) {
    vec weights[CHAINS], x[CHAINS];
    EACH(row, CHAINS) {
        means[row] = vec_set(vec_sum(means[row]));
    }
    for (int64_t at = 0; at < rows->columns; at += LANES) {
        load_scores(rows, at, weights);
        load_scores(rows, rows->gradients + at, x);
        EACH(row, CHAINS) {
            x[row] = weights[row] * (x[row] - means[row]) * scale;
        }
        store_scores(rows, rows->gradients + at, x);
    }
}

static void attention_weights(const simd_scores *block) {
    for (int64_t first = 0; first < block->rows; first += CHAINS) {
        score_rows rows = {.columns = block->columns, .gradients = block->gradients};
        EACH(row, CHAINS) {
            rows.numbers[row] = at_most(first + row, block->rows - 1);
            rows.scores[row] = block->scores + rows.numbers[row] * block->stride;
        }
        vec peaks[CHAINS], factors[CHAINS], means[CHAINS] = {{0}};
        mask_scores(block, &rows, peaks);
        exponentiate_scores(&rows, peaks, factors);
        normalise_scores(&rows, factors, means);
        if (rows.gradients) {
            differentiate_scores(&rows, means, block->scale);
        }
    }
}

static int64_t unmasked_length(const float *mask, int64_t length) {
    vec peaks = vec_set(-INFINITY), ends = vec_set(0);
    vec places = __builtin_convertvector(vec_lane_numbers() + 1, vec);
    vec_mask wild = {0};
    for (int64_t at = 0; at < length; at += LANES, places += (float)LANES) {
        vec x = vec_pad(vec_load(mask + at, length - at), length - at, -INFINITY);
        wild |= ~(x < INFINITY);
        peaks = vec_above(peaks, x);
        ends = vec_above(ends, (vec)((x > HIDING_MASK) & (vec_mask)places));
    }
    float peak = vec_largest(vec_select(wild, vec_set(INFINITY), peaks));
    bool exact = length <= 1 << 24; /* as a float */
    return exact && peak > -MODEST_SCORE && peak < INFINITY ? (int64_t)vec_largest(ends) : length;
}

static float sum_squares(const float *x, int64_t length) {
    return sum_terms(product_term, &(factor_pair){x, x, 0, 0}, length);
}

#endif
