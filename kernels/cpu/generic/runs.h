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
