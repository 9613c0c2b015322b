/* Between the planes of images and the matrices that a product takes. */
#ifndef FERRY_KERNELS_CPU_GENERIC_RUNS_H
#define FERRY_KERNELS_CPU_GENERIC_RUNS_H

#include "kernels/cpu/generic/gemm.h"

INLINE void copy_runs_with(simd_stream from, float *to, int64_t stride, const float *addends) {
    int64_t last = from.length - LANES;
    for (int64_t run = 0; run < from.runs; run++) {
        const float *source = from.first + run * from.stride;
        float *result = to + run * stride;
        if (last < 0) {
            for (int64_t at = 0; at < from.length; at++) {
                result[at] = addends ? source[at] + addends[run] : source[at];
            }
            continue;
        }
        vec addend = vec_set(addends ? addends[run] : 0);
        _Pragma("GCC unroll 2") for (int64_t at = 0; at < last; at += LANES) {
            vec value = vec_load(source + at, LANES);
            vec_store(result + at, addends ? value + addend : value, LANES);
        }
        vec value = vec_load(source + last, LANES);
        vec_store(result + last, addends ? value + addend : value, LANES);
    }
}

static void copy_runs(const simd_stream *from, float *to, int64_t stride, const float *addends) {
    if (addends) {
        copy_runs_with(*from, to, stride, addends);
    } else {
        copy_runs_with(*from, to, stride, NULL);
    }
}

enum {
    MIXED_VECTORS = 4
};

INLINE void mix_vectors(const simd_mixture *mixture, int64_t run, float *to, const float *from,
                        int64_t length, int64_t left, const int vectors) {
    vec sums[MIXED_VECTORS];
    UNROLL for (int64_t part = 0; part < vectors; part++) {
        sums[part] = vec_set(mixture->start);
    }
    for (int64_t term = mixture->firsts[run]; term < mixture->firsts[run + 1]; term++) {
        const float *source = from + mixture->sources[term] * length;
        vec weight = vec_set(mixture->weights[term]);
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            sums[part] += vec_load(source + part * LANES, left) * weight;
        }
    }
    UNROLL for (int64_t part = 0; part < vectors; part++) {
        vec_store(to + part * LANES, sums[part], left);
    }
}

static void mix_runs(const simd_mixture *given, float *to, const float *from, int64_t length) {
    simd_mixture mixture = *given;
    const int64_t step = (int64_t)MIXED_VECTORS * LANES;
    for (int64_t run = 0; run < mixture.runs; run++, to += length) {
        int64_t at = 0;
        for (; at + step <= length; at += step) {
            mix_vectors(&mixture, run, to + at, from + at, length, LANES, MIXED_VECTORS);
        }
        for (; at < length; at += LANES) {
            mix_vectors(&mixture, run, to + at, from + at, length, length - at, 1);
        }
    }
}

/* A few runs at a time, so that each is read from end to end. */
static void pack_runs(const simd_stream *given, int64_t first, int64_t columns, float *packed) {
    simd_stream from = *given;
    int64_t end = first + from.length, panel_size = whole_vectors(from.runs) * PANEL_WIDTH;
    for (int64_t run = 0; run < from.runs; run += LANES) {
        int64_t runs = at_most(from.runs - run, LANES);
        for (int64_t column = first / LANES * LANES; column < end; column += LANES) {
            int64_t panel = column / PANEL_WIDTH, left = end - column;
            int64_t stride = whole_vectors(at_most(columns - panel * PANEL_WIDTH, PANEL_WIDTH));
            float *to = packed + panel * panel_size + run * stride + column % PANEL_WIDTH;
            const float *source = from.first + run * from.stride + (column - first);
            if (runs == LANES && left >= LANES && column >= first) {
                UNROLL for (int at = 0; at < LANES; at++) {
                    vec_store(to + at * stride, vec_load(source + at * from.stride, LANES), LANES);
                }
                continue;
            }
            vec_mask earlier = vec_lane_numbers() < (int32_t)(first - column);
            for (int64_t at = 0; at < runs; at++, to += stride) {
                vec value = vec_load(source + at * from.stride, left);
                vec_store(to,
                          column < first ? vec_select(earlier, vec_load(to, LANES), value) : value,
                          LANES);
            }
        }
    }
}

#endif
