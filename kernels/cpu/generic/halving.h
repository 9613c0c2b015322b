/* Max pools with a stride of two: see halve_by_max and halve_by_wide_max. */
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

/* ---- Windows of three by three ---- */

typedef struct triple {
    vec best;
    vec_mask first_wins, last_loses; /* the first counts only where the second holds */
} triple;

/* Where it is not `real`, the first is a copy of the second, which stands in for the padding. */
INLINE triple compare_three(vec first, vec second, vec third, vec_mask real) {
    contest early = compare(first, second), whole = compare(early.best, third);
    return (triple){whole.best, early.first_wins & real, whole.first_wins};
}

INLINE triple compare_triples(const float *x, bool leftmost, vec_mask real) {
    vec low = vec_load(x, LANES), high = vec_load(x + LANES, LANES), odds = vec_odds(low, high);
    return compare_three(vec_previous(vec_set(x[leftmost ? 0 : -1]), odds), vec_evens(low, high),
                         odds, real);
}

INLINE vec share_of_triple(const triple *triple, vec dy, const int place) {
    return (vec)((vec_mask)dy & (place == 0   ? triple->last_loses & triple->first_wins
                                 : place == 1 ? triple->last_loses & ~triple->first_wins
                                              : ~triple->last_loses));
}

/* With `spills`, the element before `dx` still lacks its share of the first window. */
INLINE void share_among_triples(float *dx, const triple *row, vec dy, bool spills) {
    vec before = share_of_triple(row, dy, 0), evens = share_of_triple(row, dy, 1);
    vec odds = share_of_triple(row, dy, 2) + vec_next(before, vec_set(0));
    vec_store(dx, vec_zip_low(evens, odds), LANES);
    vec_store(dx + LANES, vec_zip_high(evens, odds), LANES);
    if (spills) {
        dx[-1] += before[0];
    }
}

/* Goes down a vector of windows at a time, so that the row which two windows share is read once. */
INLINE void halve_widely(simd_rows data, const bool backward) {
    int64_t width = data.length, count = width / 2, ahead = 2 * data.rows * width;
    for (int64_t next = 0; next < count; next += LANES) {
        int64_t at = at_most(next, count - LANES);
        bool leftmost = at == 0, spills = !leftmost && at == next;
        vec_mask real = vec_lane_numbers() >= (int32_t)leftmost, top_is_real = {0};
        triple top = compare_triples(data.x + 2 * at, leftmost, real);
        vec top_dy = vec_set(0);
        for (int64_t row = 0; row < data.rows; row++, ahead += (int64_t)4 * LANES) {
            int64_t first = 2 * (row * width + at);
            fetch_lines(data.x, ahead, (int64_t)4 * LANES);
            triple middle = compare_triples(data.x + first, leftmost, real);
            triple bottom = compare_triples(data.x + first + width, leftmost, real);
            triple whole = compare_three(top.best, middle.best, bottom.best, top_is_real);
            if (backward) {
                fetch_lines(data.result, ahead, (int64_t)4 * LANES);
                fetch_lines(data.dy, ahead / 4, LANES);
                vec dy = vec_load(data.dy + row * count + at, LANES);
                if (row > 0) {
                    share_among_triples(data.result + first - width, &top,
                                        top_dy + share_of_triple(&whole, dy, 0), spills);
                }
                share_among_triples(data.result + first, &middle, share_of_triple(&whole, dy, 1),
                                    spills);
                top_dy = share_of_triple(&whole, dy, 2);
            } else {
                vec_store(data.result + row * count + at, whole.best, LANES);
            }
            top = bottom;
            top_is_real = ~(vec_mask){0};
        }
        if (backward) {
            share_among_triples(data.result + (2 * data.rows - 1) * width + 2 * at, &top, top_dy,
                                spills);
        }
    }
}

static void halve_by_wide_max(const simd_rows *data) {
    data->dy ? halve_widely(*data, true) : halve_widely(*data, false);
}

#endif
