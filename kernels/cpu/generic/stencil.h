/* 3x3 depthwise convolution on planes as they lie, with no transposes: see simd_stencil. */
#ifndef FERRY_KERNELS_CPU_GENERIC_STENCIL_H
#define FERRY_KERNELS_CPU_GENERIC_STENCIL_H

#include "kernels/cpu/generic/canvas.h"
#include "kernels/cpu/generic/reduce.h"

enum {
    STENCIL_TAPS = STENCIL_SIDE * STENCIL_SIDE
};

INLINE float *padded_plane(const simd_stencil *stencil, int64_t plane) {
    return stencil->padded + plane % 2 * stencil->padded_stride;
}

/* A plane is copied one turn early, since a load that straddles recent stores must wait for them.
 */
INLINE void pad_plane(const simd_stencil *stencil, const float *x, int64_t plane) {
    if (plane >= stencil->planes) {
        return;
    }
    float *to = padded_plane(stencil, plane);
    int64_t size = stencil->size;
    int64_t at = 0;
    x += plane * size;
    _Pragma("GCC unroll 4") for (; at + LANES <= size; at += LANES) {
        vec_store(to + at, vec_load(x + at, LANES), LANES);
    }
    if (at < size) {
        vec_store(to + at, vec_load(x + at, size - at), LANES);
    }
}

/* Zero for the elements that start a row. */
INLINE vec where_left(const simd_stencil *stencil, int64_t at, vec value) {
    vec mask = vec_load((const float *)stencil->has_left + at, LANES);
    return (vec)((vec_mask)value & (vec_mask)mask);
}

/* Volatile, or the compiler repeats the unaligned load for each use. */
INLINE void load_rows(const simd_stencil *stencil, const float *middle, vec rows[STENCIL_SIDE]) {
    UNROLL for (int y = 0; y < STENCIL_SIDE; y++) {
        rows[y] = *(const volatile vec_unaligned *)(middle + (y - 1) * stencil->width);
    }
}

INLINE vec column_sum(const vec rows[STENCIL_SIDE], const vec *taps) {
    return vec_fma(rows[2], taps[STENCIL_TAPS - STENCIL_SIDE],
                   vec_fma(rows[1], taps[STENCIL_SIDE], rows[0] * taps[0]));
}

/* Each column of the filter is summed in place, and the outer two are then moved a lane, which
 * takes a third of the loads. A result thus waits for the vector after its own. */
typedef struct pipeline {
    vec left;    /* the left column's last sums */
    vec partial; /* the last results, but for the right column */
    vec right;
} pipeline;

/* Takes in the vector at `at`, and gives the results of the one before. */
INLINE vec advance(const simd_stencil *stencil, pipeline *state, const float *plane, int64_t at,
                   const vec taps[STENCIL_TAPS], vec bias) {
    vec rows[STENCIL_SIDE];
    load_rows(stencil, plane + at, rows);
    vec right = where_left(stencil, at, column_sum(rows, taps + 2));
    vec result = state->partial + vec_next(state->right, right);
    vec left = column_sum(rows, taps);
    vec middle = bias;
    UNROLL for (int y = 0; y < STENCIL_SIDE; y++) {
        middle = vec_fma(rows[y], taps[y * STENCIL_SIDE + 1], middle);
    }
    vec partial = middle + where_left(stencil, at, vec_previous(state->left, left));
    *state = (pipeline){left, partial, right};
    return result;
}

static void stencil_sum(const simd_stencil *given, const float *x, const float *weights,
                        const float *biases, bool reversed, float *result) {
    simd_stencil stencil = *given;
    int64_t size = stencil.size;
    pad_plane(&stencil, x, 0);
    for (int64_t plane = 0; plane < stencil.planes; plane++, result += size) {
        const float *padded = padded_plane(&stencil, plane);
        const float *filter = weights + plane * STENCIL_TAPS;
        vec bias = vec_set(biases ? biases[plane] : 0);
        vec taps[STENCIL_TAPS];
        pad_plane(&stencil, x, plane + 1);
        UNROLL for (int tap = 0; tap < STENCIL_TAPS; tap++) {
            taps[tap] = vec_set(filter[reversed ? STENCIL_TAPS - 1 - tap : tap]);
        }
        pipeline state = {{0}, {0}, {0}};
        advance(&stencil, &state, padded, 0, taps, bias);
        int64_t at = 0;
        for (; at + LANES < size; at += LANES) {
            fetch_lines(x, (plane + 2) * size + at, 1);
            fetch_lines(stencil.upcoming, (plane + 1) * size + at, 1);
            vec_store(result + at, advance(&stencil, &state, padded, at + LANES, taps, bias),
                      LANES);
        }
        /* The last vector may run on into the next plane, which is then written over it. */
        vec_store(result + at, state.partial + vec_next(state.right, vec_set(0)),
                  (stencil.planes - plane) * size - at);
    }
}

/* `dy` holds the vectors before `at`, there, and after it. */
INLINE void correlate_at(const simd_stencil *stencil, const float *plane, int64_t at,
                         const vec dy[3], vec sums[STENCIL_TAPS]) {
    vec rows[STENCIL_SIDE];
    load_rows(stencil, plane + at, rows);
    vec columns[STENCIL_SIDE] = {where_left(stencil, at + 1, vec_next(dy[1], dy[2])), dy[1],
                                 where_left(stencil, at, vec_previous(dy[0], dy[1]))};
    UNROLL for (int tap = 0; tap < STENCIL_TAPS; tap++) {
        sums[tap] = vec_fma(rows[tap / STENCIL_SIDE], columns[tap % STENCIL_SIDE], sums[tap]);
    }
}

/* Adds the sum of each vector's lanes to its tap. */
INLINE void add_taps(float *weights, const vec sums[STENCIL_TAPS]) {
    const int whole = LANES > STENCIL_TAPS ? STENCIL_TAPS : STENCIL_TAPS - 1;
    UNROLL for (int tap = 0; tap < whole; tap += LANES) {
        vec total = vec_sums(sums + tap, whole - tap);
        vec_store(weights + tap, vec_load(weights + tap, whole - tap) + total, whole - tap);
    }
    if (whole < STENCIL_TAPS) {
        weights[whole] += vec_sum(sums[whole]);
    }
}

static void stencil_weight_gradient(const simd_stencil *given, const float *x, const float *dy,
                                    float *weights) {
    simd_stencil stencil = *given;
    int64_t size = stencil.size;
    pad_plane(&stencil, x, 0);
    for (int64_t plane = 0; plane < stencil.planes; plane++, dy += size) {
        const float *padded = padded_plane(&stencil, plane);
        pad_plane(&stencil, x, plane + 1);
        vec near[3] = {{0}, {0}, vec_load(dy, size)};
        for (int64_t first = 0; first < size; first += STAGE_LENGTH) {
            vec sums[STENCIL_TAPS];
            UNROLL for (int tap = 0; tap < STENCIL_TAPS; tap++) {
                sums[tap] = vec_set(0);
            }
            for (int64_t at = first; at < at_most(size, first + STAGE_LENGTH); at += LANES) {
                int64_t left = size - at - LANES;
                fetch_lines(x, (plane + 2) * size + at, 1);
                near[0] = near[1];
                near[1] = near[2];
                near[2] = left > 0 ? vec_load(dy + at + LANES, left) : vec_set(0);
                correlate_at(&stencil, padded, at, near, sums);
            }
            add_taps(weights + plane * STENCIL_TAPS, sums);
        }
    }
}

#endif
