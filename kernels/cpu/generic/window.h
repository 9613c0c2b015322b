/* Depthwise convolution and pooling. Each kernel takes LANES positions at a time, which is one
 * square block to transpose between planes and lanes. */
#ifndef FERRY_KERNELS_CPU_GENERIC_WINDOW_H
#define FERRY_KERNELS_CPU_GENERIC_WINDOW_H

#include "kernels/cpu/generic/vector.h"

/* A block reads its planes side by side, in pieces too short for the processor to foresee. So while
 * it is at position `at`, it asks for as much of the next block, in order. */
INLINE void fetch_next_block(const float *planes, int64_t size, int64_t at) {
    uintptr_t next = (uintptr_t)planes + (uintptr_t)(size + at) * LANES * sizeof(float);
    UNROLL for (uintptr_t line = 0; line < LANES * LANES / LINE; line++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end, and is not read */
        __builtin_prefetch((const void *)(next + line * LINE * sizeof(float)), 0, 2);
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

static void window_collect(const simd_window *window, float *source) {
    int64_t size = window->source_size;
    for (int64_t at = 0; at < size; at += LANES) {
        vec block[LANES];
        UNROLL for (int index = 0; index < LANES; index++) {
            block[index] =
                vec_load(window->canvas + window->places[at_most(at + index, size - 1)], LANES);
        }
        vec_transpose(block);
        vec_store_rows(source + at, size, block, window->planes, size - at);
    }
}

static void window_sum(const simd_window *window, float *result, const float *weights,
                       const float *bias, const float *divisors) {
    int64_t size = window->result_size;
    vec start = bias ? vec_load(bias, window->planes) : vec_set(0);
    for (int64_t at = 0; at < size; at += LANES) {
        const int64_t *corners = window->corners + at;
        vec sums[LANES];
        fetch_next_block(result, size, at);
        UNROLL for (int index = 0; index < LANES; index++) {
            sums[index] = start;
        }
        for (int64_t tap = 0; tap < window->tap_count; tap++) {
            const float *canvas = window->canvas + window->taps[tap];
            vec weight = weights ? vec_load(weights + tap * LANES, LANES) : vec_set(1);
            UNROLL for (int index = 0; index < LANES; index++) {
                sums[index] =
                    vec_fma(vec_load(canvas + corners[index], LANES), weight, sums[index]);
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
        const int64_t *corners = window->corners + at;
        vec block[LANES];
        fetch_next_block(dy, size, at);
        vec_load_columns(block, dy + at, size, window->planes, size - at);
        for (int64_t tap = 0; tap < window->tap_count; tap++) {
            const float *canvas = window->canvas + window->taps[tap];
            vec sums[2] = {vec_set(0), vec_set(0)};
            UNROLL for (int index = 0; index < LANES; index++) {
                sums[index % 2] = vec_fma(vec_load(canvas + corners[index], LANES), block[index],
                                          sums[index % 2]);
            }
            float *weight = weights + tap * LANES;
            vec_store(weight, vec_load(weight, LANES) + (sums[0] + sums[1]), LANES);
        }
    }
}

static void window_max(const simd_window *window, float *result) {
    int64_t size = window->result_size;
    for (int64_t at = 0; at < size; at += LANES) {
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

/* The tap of each lane's first maximum, where a NaN beats any number. */
INLINE vec_mask winning_taps(const simd_window *window, const float *corner, int32_t first) {
    vec best = vec_load(corner + window->taps[first], LANES);
    vec_mask winners = (vec_mask){0} + first;
    for (int32_t tap = first + 1; tap < window->tap_count; tap++) {
        vec value = vec_load(corner + window->taps[tap], LANES);
        vec_mask wins = ~(value <= best) & ~vec_is_nan(best);
        best = vec_select(wins, value, best);
        winners = (wins & tap) | (~wins & winners);
    }
    return winners;
}

static void window_max_gradient(const simd_window *window, const float *dy,
                                const int64_t *first_taps, float *gradient_canvas) {
    int64_t size = window->result_size;
    for (int64_t at = 0; at < size; at += LANES) {
        vec block[LANES];
        fetch_next_block(dy, size, at);
        vec_load_columns(block, dy + at, size, window->planes, size - at);
        for (int64_t index = 0; index < at_most(size - at, LANES); index++) {
            int64_t corner = window->corners[at + index];
            int32_t first = (int32_t)first_taps[at + index];
            vec_mask winners = winning_taps(window, window->canvas + corner, first);
            for (int32_t tap = first; tap < window->tap_count; tap++) {
                float *sum = gradient_canvas + corner + window->taps[tap];
                vec share = vec_select(winners == tap, block[index], vec_set(0));
                vec_store(sum, vec_load(sum, LANES) + share, LANES);
            }
        }
    }
}

#endif
