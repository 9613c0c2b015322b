/* Depthwise convolution and pooling. Each kernel takes LANES positions at a time, which is one
 * square block to transpose between planes and lanes. */
#ifndef FERRY_KERNELS_CPU_GENERIC_WINDOW_H
#define FERRY_KERNELS_CPU_GENERIC_WINDOW_H

#include "kernels/cpu/generic/canvas.h"

enum {
    FETCH_DISTANCE = 8 * LINE,
    LONG_PLANE = 4096 /* beyond this, two blocks and a canvas would crowd the second-level cache */
};

/* A block reads its planes side by side, in pieces too short for the processor to foresee. So while
 * it is at position `at`, it asks for as much of the next block, in order; or where the planes are
 * long, for what lies further on in them. */
INLINE void fetch_next_block(const float *planes, int64_t size, int64_t at) {
    if (size <= LONG_PLANE) {
        fetch_lines(planes, (size + at) * LANES, (int64_t)LANES * LANES);
    } else if (at % LINE < LANES) {
        UNROLL for (int64_t plane = 0; plane < LANES; plane++) {
            fetch_lines(planes, plane * size + at + FETCH_DISTANCE, 1);
        }
    }
}

static void window_spread(const simd_window *window, const float *source, const float *divisors) {
    int64_t size = window->source_size;
    float *canvas = window->canvas;
    for (int64_t at = 0; at < size; at += LANES) {
        const int64_t *places = window->places + at;
        vec block[LANES];
        fetch_next_block(source, size, at);
        vec_load_columns(block, source + at, size, window->planes, size - at);
        UNROLL for (int index = 0; index < LANES; index++) {
            if (at + index < size) {
                vec value = divisors ? block[index] / divisors[at + index] : block[index];
                vec_store(canvas + places[index], value, LANES);
            }
        }
    }
}

/* Where the windows of LANES results start. With these in registers, a tap needs no arithmetic. */
INLINE void find_corners(const simd_window *window, int64_t at, float *corners[LANES]) {
    UNROLL for (int index = 0; index < LANES; index++) {
        corners[index] = window->canvas + window->corners[at + index];
    }
}

static void window_sum(const simd_window *window, float *result, const float *weights,
                       const float *bias, const float *divisors) {
    int64_t size = window->result_size;
    vec start = bias ? vec_load(bias, window->planes) : vec_set(0);
    for (int64_t next = 0; next < size; next += LANES) {
        int64_t at = whole_vector_at(next, size);
        float *corners[LANES];
        vec sums[LANES];
        find_corners(window, at, corners);
        fetch_next_block(result, size, at);
        UNROLL for (int index = 0; index < LANES; index++) {
            sums[index] = start;
        }
        for (int64_t tap = 0; tap < window->tap_count; tap++) {
            int64_t offset = window->taps[tap];
            vec weight = weights ? vec_load(weights + tap * LANES, LANES) : vec_set(1);
            UNROLL for (int index = 0; index < LANES; index++) {
                sums[index] =
                    vec_fma(vec_load(corners[index] + offset, LANES), weight, sums[index]);
            }
        }
        if (divisors) {
            UNROLL for (int index = 0; index < LANES; index++) {
                sums[index] /= divisors[at_most(at + index, size - 1)];
            }
        }
        vec_transpose(sums);
        vec_store_rows(result + at, size, sums, window->planes, size - at);
    }
}

static void window_weight_gradient(const simd_window *window, const float *dy, float *weights) {
    int64_t size = window->result_size;
    for (int64_t at = 0; at < size; at += LANES) {
        float *corners[LANES];
        vec block[LANES];
        fetch_next_block(dy, size, at);
        vec_load_columns(block, dy + at, size, window->planes, size - at);
        find_corners(window, at, corners);
        float *weight = weights;
        for (const int64_t *tap = window->taps, *end = tap + window->tap_count; tap < end;
             tap++, weight += LANES) {
            vec sums[2] = {vec_set(0), vec_set(0)};
            UNROLL for (int index = 0; index < LANES; index++) {
                sums[index % 2] =
                    vec_fma(vec_load(corners[index] + *tap, LANES), block[index], sums[index % 2]);
            }
            vec_store(weight, vec_load(weight, LANES) + (sums[0] + sums[1]), LANES);
        }
    }
}

static void window_scatter(const simd_window *window, const float *dy, const float *weights) {
    int64_t size = window->result_size;
    for (int64_t at = 0; at < size; at += LANES) {
        float *corners[LANES];
        vec block[LANES];
        fetch_next_block(dy, size, at);
        vec_load_columns(block, dy + at, size, window->planes, size - at);
        find_corners(window, at, corners);
        for (int64_t tap = 0, taps = window->tap_count; tap < taps; tap++) {
            int64_t offset = window->taps[tap];
            vec weight = vec_load(weights + tap * LANES, LANES);
            UNROLL for (int index = 0; index < LANES; index++) {
                if (index < size - at) {
                    float *sum = corners[index] + offset;
                    vec_store(sum, vec_fma(block[index], weight, vec_load(sum, LANES)), LANES);
                }
            }
        }
    }
}

static void window_max(const simd_window *window, float *result) {
    int64_t size = window->result_size;
    for (int64_t next = 0; next < size; next += LANES) {
        int64_t at = whole_vector_at(next, size);
        const int64_t *corners = window->corners + at;
        vec best[LANES];
        UNROLL for (int index = 0; index < LANES; index++) {
            best[index] = vec_set(-INFINITY);
        }
        for (int64_t tap = 0; tap < window->tap_count; tap++) {
            const float *canvas = window->canvas + window->taps[tap];
            UNROLL for (int index = 0; index < LANES; index++) {
                best[index] = vec_maximum(vec_load(canvas + corners[index], LANES), best[index]);
            }
        }
        vec_transpose(best);
        vec_store_rows(result + at, size, best, window->planes, size - at);
    }
}

enum {
    RACING_WINDOWS = 4 /* whose comparisons overlap in time */
};

/* Each lane's first maximum, as an offset in its plane. A NaN beats any number, and padding
 * nothing. */
INLINE void find_winners(const simd_window *window, const simd_sources *sources, int64_t first,
                         vec winners[RACING_WINDOWS]) {
    vec best[RACING_WINDOWS];
    vec_mask leaders[RACING_WINDOWS];
    UNROLL for (int index = 0; index < RACING_WINDOWS; index++) {
        best[index] = vec_set(-INFINITY);
        leaders[index] = (vec_mask){0} + (int32_t)sources->first_taps[first + index];
    }
    for (int64_t tap = 0; tap < window->tap_count; tap++) {
        const float *canvas = window->canvas + window->taps[tap];
        vec_mask source = (vec_mask){0} + (int32_t)sources->taps[tap];
        UNROLL for (int index = 0; index < RACING_WINDOWS; index++) {
            vec value = vec_load(canvas + window->corners[first + index], LANES);
            vec_mask stays = (value <= best[index]) | vec_is_nan(best[index]);
            best[index] = vec_select(stays, best[index], value);
            leaders[index] = (stays & leaders[index]) | (~stays & source);
        }
    }
    UNROLL for (int index = 0; index < RACING_WINDOWS; index++) {
        winners[index] = (vec)(leaders[index] + (int32_t)sources->corners[first + index]);
    }
}

static void window_max_gradient(const simd_window *window, const simd_sources *sources,
                                const float *dy, float *dx, int32_t *winners) {
    int64_t size = window->result_size;
    int64_t stride = (size + LANES - 1) / LANES * LANES;
    for (int64_t at = 0; at < size; at += LANES) {
        vec block[LANES];
        fetch_lines(dy, at * LANES, (int64_t)LANES * LANES);
        for (int index = 0; index < LANES; index += RACING_WINDOWS) {
            find_winners(window, sources, at + index, block + index);
        }
        vec_transpose(block);
        vec_store_rows((float *)winners + at, stride, block, LANES, LANES);
    }
    for (int64_t plane = 0; plane < window->planes; plane++) {
        memset(dx, 0, (size_t)window->source_size * sizeof *dx);
        for (int64_t at = 0; at < size; at++) {
            dx[winners[at]] += dy[at];
        }
        dx += window->source_size;
        dy += size;
        winners += stride;
    }
}

#endif
