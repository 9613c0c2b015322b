/* Max pools of two elements, or of two by two, that do not overlap: see halve_by_max. */
#ifndef FERRY_KERNELS_CPU_GENERIC_HALVING_H
#define FERRY_KERNELS_CPU_GENERIC_HALVING_H

#include "kernels/cpu/generic/pairs.h"

typedef struct contest {
    vec best;
    vec_mask first_wins;
} contest;

/* The first wins a tie, and a NaN beats any number. */
INLINE contest compare(vec first, vec second) {
    vec_mask first_wins = (second <= first) | vec_is_nan(first);
    return (contest){vec_select(first_wins, first, second), first_wins};
}

INLINE contest compare_pairs(const float *x) {
    vec low = vec_load(x, LANES), high = vec_load(x + LANES, LANES);
    return compare(vec_evens(low, high), vec_odds(low, high));
}

INLINE void share_among_pairs(float *dx, vec dy, vec_mask first_wins) {
    vec evens = (vec)((vec_mask)dy & first_wins), odds = (vec)((vec_mask)dy & ~first_wins);
    vec_store(dx, vec_zip_low(evens, odds), LANES);
    vec_store(dx + LANES, vec_zip_high(evens, odds), LANES);
}

INLINE void halve_rows(simd_rows data, const bool tall, const bool backward) {
    int64_t width = data.length, count = width / 2;
    for (int64_t row = 0; row < data.rows; row++) {
        int64_t first = row * (tall ? 2 : 1) * width;
        for (int64_t next = 0; next < count; next += LANES) {
            int64_t at = at_most(next, count - LANES), pair = first + 2 * at;
            contest top = compare_pairs(data.x + pair);
            contest bottom = tall ? compare_pairs(data.x + pair + width) : top;
            contest whole = tall ? compare(top.best, bottom.best) : top;
            if (!backward) {
                vec_store(data.result + row * count + at, whole.best, LANES);
                continue;
            }
            vec_mask dy = (vec_mask)vec_load(data.dy + row * count + at, LANES);
            share_among_pairs(data.result + pair, (vec)(tall ? dy & whole.first_wins : dy),
                              top.first_wins);
            if (tall) {
                share_among_pairs(data.result + pair + width, (vec)(dy & ~whole.first_wins),
                                  bottom.first_wins);
            }
        }
        if (backward && width % 2) {
            data.result[first + width - 1] = data.result[first + (tall ? 2 : 1) * width - 1] = 0;
        }
    }
}

static void halve_by_max(const simd_rows *data, bool tall) {
    if (data->dy) {
        tall ? halve_rows(*data, true, true) : halve_rows(*data, false, true);
    } else {
        tall ? halve_rows(*data, true, false) : halve_rows(*data, false, false);
    }
}

#endif
