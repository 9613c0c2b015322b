/* Helpers over the wrappers of sets/wrapper.h.
 *
 * Loads and stores take the number of elements that are left, so one loop body serves whole vectors
 * and the tail, and an element's bits cannot depend on which of them it is in. */
#ifndef FERRY_KERNELS_CPU_GENERIC_VECTOR_H
#define FERRY_KERNELS_CPU_GENERIC_VECTOR_H

#include "kernels/cpu/simd.h"

#include <math.h>
#include <string.h>

typedef float vec_unaligned __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

enum {
    LINE = 16, /* floats in a cache line */
    SHORT_RUN = 3 * LINE,
    RUNS_AHEAD = 16
};

#define SIGN_BIT UINT32_C(0x80000000)

INLINE int64_t at_most(int64_t count, int64_t limit) {
    return count < limit ? count : limit;
}

INLINE vec vec_load(const float *from, int64_t left) {
    if (__builtin_expect(left >= LANES, 1)) {
        return *(const vec_unaligned *)from;
    }
    return vec_load_part(from, left);
}

INLINE void vec_store(float *to, vec value, int64_t left) {
    if (__builtin_expect(left >= LANES, 1)) {
        *(vec_unaligned *)to = value;
    } else {
        vec_store_part(to, value, left);
    }
}

/* Asks the cache for `count` floats, `ahead` of `from`. They may lie past the array's end. */
INLINE void fetch_lines(const float *from, int64_t ahead, const int64_t count) {
    uintptr_t next = (uintptr_t)from + (uintptr_t)ahead * sizeof(float);
    UNROLL for (int64_t at = 0; at < count; at += LINE) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): only an address, which is never read */
        __builtin_prefetch((const void *)(next + (uintptr_t)at * sizeof(float)));
    }
}

INLINE vec vec_select(vec_mask mask, vec if_true, vec if_false) {
    return (vec)((mask & (vec_mask)if_true) | (~mask & (vec_mask)if_false));
}

INLINE vec_mask vec_lane_numbers(void) {
    static const int32_t numbers[SIMD_MAX_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                    8, 9, 10, 11, 12, 13, 14, 15};
    vec_mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* Replaces the lanes that lie past the end. */
INLINE vec vec_pad(vec value, int64_t left, float padding) {
    return __builtin_expect(left >= LANES, 1)
               ? value
               : vec_select(vec_lane_numbers() < (int32_t)left, value, vec_set(padding));
}

INLINE vec_mask vec_is_nan(vec x) {
    return x != x; /* NOLINT(misc-redundant-expression): true for NaN alone */
}

INLINE vec vec_abs(vec x) {
    return (vec)((vec_bits)x & ~SIGN_BIT);
}

/* `magnitude` is not negative. */
INLINE vec vec_with_sign(vec magnitude, vec sign) {
    return (vec)((vec_bits)magnitude | ((vec_bits)sign & SIGN_BIT));
}

/* A NaN on either side wins. */
INLINE vec vec_maximum(vec a, vec b) {
    return vec_select((a > b) | vec_is_nan(a), a, b);
}

INLINE vec vec_minimum(vec a, vec b) {
    return vec_select((a < b) | vec_is_nan(a), a, b);
}

/* Loads up to LANES rows of up to LANES floats, with zeros for the rest, and gives the columns. */
INLINE void vec_load_columns(vec columns[LANES], const float *from, int64_t stride, int64_t rows,
                             int64_t width) {
    if (rows >= LANES && width >= LANES) {
        UNROLL for (int row = 0; row < LANES; row++) {
            columns[row] = vec_load(from + row * stride, LANES);
        }
    } else {
        UNROLL for (int row = 0; row < LANES; row++) {
            columns[row] = row < rows ? vec_load(from + row * stride, width) : vec_set(0);
        }
    }
    vec_transpose(columns);
}

INLINE void vec_store_rows(float *to, int64_t stride, const vec values[LANES], int64_t rows,
                           int64_t width) {
    if (rows >= LANES && width >= LANES) {
        UNROLL for (int row = 0; row < LANES; row++) {
            vec_store(to + row * stride, values[row], LANES);
        }
    } else {
        UNROLL for (int row = 0; row < LANES; row++) {
            if (row < rows) {
                vec_store(to + row * stride, values[row], width);
            }
        }
    }
}

INLINE void transpose_block(float *to, int64_t to_stride, const float *from, int64_t from_stride) {
    vec block[LANES];
    vec_load_columns(block, from, from_stride, LANES, LANES);
    vec_store_rows(to, to_stride, block, LANES, LANES);
}

static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += LANES) {
        /* The cache foresees long runs by itself, but not short ones that lie far apart. */
        if (columns <= SHORT_RUN && row + RUNS_AHEAD < rows) {
            for (int64_t at = 0; at < columns; at += LINE) {
                UNROLL for (int64_t run = 0; run < LANES; run++) {
                    fetch_lines(from, (row + RUNS_AHEAD + run) * from_stride + at, 1);
                }
            }
        }
        int64_t column = 0;
        for (; rows - row >= LANES && columns - column >= LANES; column += LANES) {
            transpose_block(to + column * to_stride + row, to_stride,
                            from + row * from_stride + column, from_stride);
        }
        for (; column < columns; column += LANES) {
            vec block[LANES];
            vec_load_columns(block, from + row * from_stride + column, from_stride, rows - row,
                             columns - column);
            vec_store_rows(to + column * to_stride + row, to_stride, block, columns - column,
                           rows - row);
        }
    }
}

#endif
