/* Between planes and a canvas, which has a plane in each lane. */
#ifndef FERRY_KERNELS_CPU_GENERIC_CANVAS_H
#define FERRY_KERNELS_CPU_GENERIC_CANVAS_H

#include "kernels/cpu/generic/vector.h"

/* Planes that are read side by side come in pieces too short for the processor to foresee. So each
 * block asks for the same place in the next planes. */
INLINE void fetch_next_planes(const float *block, int64_t stride, int64_t at) {
    if (at % LINE < LANES) {
        UNROLL for (int64_t plane = LANES; plane < (int64_t)2 * LANES; plane++) {
            fetch_lines(block, plane * stride, 1);
        }
    }
}

/* Where a vector that would start at `at` is better put. The last one overlaps the one before,
 * since on some processors a part of a vector takes many times as long to store as the whole. */
INLINE int64_t whole_vector_at(int64_t at, int64_t count) {
    return count < LANES ? 0 : at_most(at, count - LANES);
}

/* A row's last vector runs on into the next row, which is then written over it. */
static void fill_rows(const simd_rows *data, int64_t step) {
    int64_t length = data->length, count = data->rows * length;
    float *result = data->result;
    const float *from = data->x;
    for (int64_t first = 0; first < count; first += length, from += step) {
        vec value = vec_set(*from);
        for (int64_t at = first; at < first + length; at += LANES) {
            vec_store(result + at, value, count - at);
        }
    }
}

static void place_rows(const simd_rows *data, const int64_t *places) {
    int64_t length = data->length;
    const float *from = data->x;
    for (int64_t row = 0, rows = data->rows; row < rows; row++, from += length) {
        float *to = data->result + places[row];
        if (length < LANES) {
            UNROLL for (int at = 0; at < LANES - 1; at++) {
                if (at < length) {
                    to[at] = from[at];
                }
            }
            continue;
        }
        for (int64_t next = 0; next < length; next += LANES) {
            int64_t at = whole_vector_at(next, length);
            vec_store(to + at, vec_load(from + at, LANES), LANES);
        }
    }
}

/* Each takes up to LANES planes, and is `whole` where there are as many and a vector of each. */
INLINE void spread_group(simd_planes planes, const float *source, const bool whole) {
    int64_t width = whole ? LANES : planes.count;
    for (int64_t next = 0; next < planes.count; next += LANES) {
        int64_t at = whole_vector_at(next, planes.count);
        vec block[LANES];
        fetch_next_planes(source + at, planes.stride, next);
        vec_load_columns(block, source + at, planes.stride, whole ? LANES : planes.planes, width);
        UNROLL for (int index = 0; index < LANES; index++) {
            if (index < width) {
                vec_store(planes.canvas + planes.places[at + index], block[index], LANES);
            }
        }
    }
}

INLINE void collect_group(simd_planes planes, float *result, const bool whole) {
    int64_t width = whole ? LANES : planes.count;
    for (int64_t next = 0; next < planes.count; next += LANES) {
        int64_t at = whole_vector_at(next, planes.count);
        vec block[LANES];
        fetch_next_planes(result + at, planes.stride, next);
        UNROLL for (int index = 0; index < LANES; index++) {
            int64_t place = planes.places[index < width ? at + index : 0];
            block[index] = vec_load(planes.canvas + place, LANES);
        }
        vec_transpose(block);
        vec_store_rows(result + at, planes.stride, block, whole ? LANES : planes.planes, width);
    }
}

static void spread(const simd_planes *planes, const float *source) {
    for (simd_planes rest = *planes; rest.planes > 0; rest.planes -= LANES, rest.canvas += LANES) {
        const float *group = source + (planes->planes - rest.planes) * rest.stride;
        if (rest.planes >= LANES && rest.count >= LANES) {
            spread_group(rest, group, true);
        } else {
            spread_group(rest, group, false);
        }
    }
}

static void collect(const simd_planes *planes, float *result) {
    for (simd_planes rest = *planes; rest.planes > 0; rest.planes -= LANES, rest.canvas += LANES) {
        float *group = result + (planes->planes - rest.planes) * rest.stride;
        if (rest.planes >= LANES && rest.count >= LANES) {
            collect_group(rest, group, true);
        } else {
            collect_group(rest, group, false);
        }
    }
}

#endif
