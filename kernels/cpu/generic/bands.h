/* Dense convolution with positions in the lanes: see kernels/cpu/bands.h. */
#ifndef FERRY_KERNELS_CPU_GENERIC_BANDS_H
#define FERRY_KERNELS_CPU_GENERIC_BANDS_H

#include "kernels/cpu/bands.h"
#include "kernels/cpu/generic/pairs.h"
#include "kernels/cpu/generic/vector.h"

enum {
    /* A tile has half as many sums where there are 16 registers. */
    CONVOLVED_PLANES = TILE_VECTORS > 2 ? 8 : 4,
    CONVOLVED_SPOTS = 3,
    CORRELATED_PLANES = 4,
    CORRELATED_DEPTHS = TILE_VECTORS > 2 ? 4 : 3,
    CORRELATED_SUMS = CORRELATED_PLANES * CORRELATED_DEPTHS
};

/* The second vector is loaded one element early, so that it ends with the last that is needed. */
#define EARLY_EVEN_SOURCE(n) (2 * (n) + ((n) >= LANES / 2))

INLINE vec load_stepping(const float *from, const int step) {
    vec first = vec_load(from, LANES);
    return step == 1 ? first
                     : VEC_SHUFFLE(first, vec_load(from + LANES - 1, LANES), EARLY_EVEN_SOURCE);
}

/* The rows from `top` to `bottom` have `count` elements of the source, after `lead` zeros. */
INLINE void copy_band_rows(band_copy copy, int64_t top, int64_t bottom, int64_t lead, int64_t count,
                           const int step) {
    for (int64_t plane = 0; plane < copy.planes; plane++) {
        float *to = copy.canvas + plane * copy.canvas_stride;
        for (int64_t row = 0; row < copy.rows; row++, to += copy.pitch) {
            bool inside = row >= top && row < bottom;
            for (int64_t at = inside ? lead + count : 0; at < copy.pitch; at += LANES) {
                vec_store(to + at_most(at, copy.pitch - LANES), vec_set(0), LANES);
            }
            if (!inside) {
                continue;
            }
            for (int64_t at = 0; at < lead; at += LANES) {
                vec_store(to + at_most(at, copy.pitch - LANES), vec_set(0), LANES);
            }
            int64_t source_row = plane * copy.height + copy.first_row + row * copy.row_step;
            const float *from =
                copy.source + source_row * copy.width + (copy.first_column + lead * step);
            if (count < LANES) {
                for (int64_t at = 0; at < count; at++) {
                    to[lead + at] = from[at * step];
                }
                continue;
            }
            int64_t last = count - LANES;
            _Pragma("GCC unroll 2") for (int64_t at = 0; at < last; at += LANES) {
                vec_store(to + lead + at, load_stepping(from + at * step, step), LANES);
            }
            vec_store(to + lead + last, load_stepping(from + last * step, step), LANES);
        }
    }
}

/* How many of `count` points, from `first` on, lie below `end`. */
INLINE int64_t points_below(int64_t first, int64_t step, int64_t count, int64_t end) {
    return first < end ? at_most((end - first + step - 1) / step, count) : 0;
}

static void copy_band(const band_copy *copy) {
    int64_t lead = points_below(copy->first_column, copy->step, copy->pitch, 0);
    int64_t count = points_below(copy->first_column, copy->step, copy->pitch, copy->width) - lead;
    int64_t top = points_below(copy->first_row, copy->row_step, copy->rows, 0);
    int64_t bottom =
        count ? points_below(copy->first_row, copy->row_step, copy->rows, copy->height) : 0;
    if (copy->step == 1) {
        copy_band_rows(*copy, top, bottom, lead, count, 1);
    } else {
        copy_band_rows(*copy, top, bottom, lead, count, 2);
    }
}

/* Asks the cache for the next lines of the stream, which go on from the middle of a run. */
INLINE void fetch_band(const band_product *product, int64_t lines) {
    simd_stream stream = product->upcoming->stream;
    int64_t at = product->upcoming->fetched;
    for (; lines > 0 && stream.runs > 0; lines--) {
        fetch_lines(stream.first, at, 1);
        at += LINE;
        if (at >= stream.length && --stream.runs > 0) {
            stream.first += stream.stride;
            at = 0;
        }
    }
    *product->upcoming = (band_stream){stream, at};
}

/* Past the last spot, the tile repeats it. */
INLINE void convolve_tile(const band_product *product, const float *weights, float *result,
                          int64_t first, const int spots) {
    const float *windows[CONVOLVED_SPOTS];
    int64_t places[CONVOLVED_SPOTS];
    vec sums[CONVOLVED_PLANES][CONVOLVED_SPOTS];
    int64_t planes = product->planes, stride = product->stride;
    UNROLL for (int spot = 0; spot < spots; spot++) {
        const band_spot *at = &product->spots[at_most(first + spot, product->count - 1)];
        windows[spot] = product->canvas + at->canvas;
        places[spot] = at->plane;
        UNROLL for (int plane = 0; plane < CONVOLVED_PLANES; plane++) {
            sums[plane][spot] = vec_set(weights[plane]);
        }
    }
    /* The next tile's results, whose lines another core may hold. */
    int64_t next = product->spots[at_most(first + spots, product->count - 1)].plane;
    int64_t last =
        product->spots[at_most(first + (int64_t)2 * spots - 1, product->count - 1)].plane;
    UNROLL for (int plane = 0; plane < CONVOLVED_PLANES; plane++) {
        const float *row = result + at_most(plane, planes - 1) * stride;
        __builtin_prefetch(row + next, 1);
        __builtin_prefetch(row + last, 1);
    }
    const int64_t *end = product->depths + product->depth;
    _Pragma("GCC unroll 2") for (const int64_t *depth = product->depths; depth < end; depth++) {
        vec factors[CONVOLVED_SPOTS];
        weights += CONVOLVED_PLANES;
        UNROLL for (int spot = 0; spot < spots; spot++) {
            factors[spot] = vec_load(windows[spot] + *depth, LANES);
        }
        UNROLL for (int plane = 0; plane < CONVOLVED_PLANES; plane++) {
            vec weight = LEAN_LOOPS ? vec_load(weights + (plane - plane % LANES), LANES)
                                    : vec_set(weights[plane]);
            UNROLL for (int spot = 0; spot < spots; spot++) {
                vec sum = sums[plane][spot];
                sums[plane][spot] = LEAN_LOOPS
                                        ? vec_fma_lane(weight, plane % LANES, factors[spot], sum)
                                        : vec_fma(weight, factors[spot], sum);
            }
        }
    }
    UNROLL for (int plane = 0; plane < CONVOLVED_PLANES; plane++) {
        UNROLL for (int spot = 0; spot < spots; spot++) {
            if (plane < planes) {
                vec_store(result + plane * stride + places[spot], sums[plane][spot], LANES);
            }
        }
    }
}

static void convolve_band(const band_product *product, const float *weights, float *result) {
    int64_t count = product->count, lines = product->lines * CONVOLVED_SPOTS / count + 1;
    int64_t at = 0;
    /* Two tiles of two spots keep the multipliers busier than three and one. */
    for (; count - at >= CONVOLVED_SPOTS && count - at != 4; at += CONVOLVED_SPOTS) {
        fetch_band(product, lines);
        convolve_tile(product, weights, result, at, CONVOLVED_SPOTS);
    }
    for (; at < count; at += 2) {
        convolve_tile(product, weights, result, at, 2);
    }
}

/* Within each four lanes, the evens or the odds of both vectors. */
#define NEAR_EVEN_SOURCE(n) ((n) / 4 * 4 + (n) % 2 * 2 + (n) / 2 % 2 * LANES)
#define NEAR_ODD_SOURCE(n) (NEAR_EVEN_SOURCE(n) + 1)

INLINE vec add_neighbours(vec first, vec second) {
    return VEC_SHUFFLE(first, second, NEAR_EVEN_SOURCE) +
           VEC_SHUFFLE(first, second, NEAR_ODD_SOURCE);
}

/* The sum of each vector's lanes. */
INLINE void vec_sum_four(const vec terms[4], float totals[4]) {
    typedef float quarter __attribute__((vector_size(16)));
    union {
        vec whole;
        quarter parts[LANES / 4];
    } sums = {
        add_neighbours(add_neighbours(terms[0], terms[1]), add_neighbours(terms[2], terms[3]))};
    quarter total = sums.parts[0];
    UNROLL for (int part = 1; part < LANES / 4; part++) {
        total += sums.parts[part];
    }
    memcpy(totals, &total, sizeof total);
}

typedef struct correlation {
    const float *windows[CORRELATED_DEPTHS];
    vec sums[CORRELATED_SUMS];
} correlation;

INLINE vec_mask unshared_lanes(const band_product *product) {
    return vec_lane_numbers() >= (int32_t)product->shared_lanes;
}

/* To [spot][plane][lane], since planes often lie so that they evict each other from the cache. Past
 * the last plane, it repeats that. */
INLINE void pack_planes(const band_product *product, const float *planes, vec *packed) {
    const float *rows[CORRELATED_PLANES];
    UNROLL for (int plane = 0; plane < CORRELATED_PLANES; plane++) {
        rows[plane] = planes + at_most(plane, product->planes - 1) * product->stride;
    }
    const band_spot *spots = product->spots;
    for (int64_t at = 0, count = product->count; at < count; at++) {
        int64_t place = spots[at].plane;
        UNROLL for (int plane = 0; plane < CORRELATED_PLANES; plane++) {
            packed[at * CORRELATED_PLANES + plane] = vec_load(rows[plane] + place, LANES);
        }
    }
    for (int64_t at = product->whole * CORRELATED_PLANES; at < product->count * CORRELATED_PLANES;
         at++) {
        packed[at] = (vec)((vec_mask)packed[at] & unshared_lanes(product));
    }
}

/* A lane that is left out is zero in both factors, since either may be infinite. */
INLINE void correlate_spot(correlation *tile, int64_t place, const vec *packed,
                           const vec_mask *kept) {
    vec factors[CORRELATED_DEPTHS];
    UNROLL for (int depth = 0; depth < CORRELATED_DEPTHS; depth++) {
        factors[depth] = vec_load(tile->windows[depth] + place, LANES);
        factors[depth] = kept ? (vec)((vec_mask)factors[depth] & *kept) : factors[depth];
    }
    UNROLL for (int plane = 0; plane < CORRELATED_PLANES; plane++) {
        /* Volatile, or the compiler repeats the load for each use. */
        vec factor = *(const volatile vec *)(packed + plane);
        UNROLL for (int depth = 0; depth < CORRELATED_DEPTHS; depth++) {
            vec *sum = &tile->sums[plane * CORRELATED_DEPTHS + depth];
            *sum = vec_fma(factor, factors[depth], *sum);
        }
    }
}

/* Past the last depth, the tile repeats it. */
INLINE void correlate_tile(const band_product *product, const float *planes, int64_t first,
                           float totals[CORRELATED_SUMS]) {
    correlation tile;
    UNROLL for (int depth = 0; depth < CORRELATED_DEPTHS; depth++) {
        tile.windows[depth] =
            product->canvas + product->depths[at_most(first + depth, product->depth - 1)];
    }
    UNROLL for (int sum = 0; sum < CORRELATED_SUMS; sum++) {
        tile.sums[sum] = vec_set(0);
    }
    const band_spot *spot = product->spots, *end = spot + product->whole;
    const vec *packed = (const vec *)product->packed;
    /* Each of the last tiles asks the cache for one of the next call's planes. */
    int64_t later = (product->depth - 1 - first) / CORRELATED_DEPTHS;
    if (later < CORRELATED_PLANES) {
        int64_t ahead = (CORRELATED_PLANES + later) * product->stride;
        for (; spot < end; spot++, packed += CORRELATED_PLANES) {
            fetch_lines(planes, ahead + spot->plane, 1);
            correlate_spot(&tile, spot->canvas, packed, NULL);
        }
    }
    _Pragma("GCC unroll 2") for (; spot < end; spot++, packed += CORRELATED_PLANES) {
        correlate_spot(&tile, spot->canvas, packed, NULL);
    }
    vec_mask kept = unshared_lanes(product);
    for (end = product->spots + product->count; spot < end; spot++, packed += CORRELATED_PLANES) {
        correlate_spot(&tile, spot->canvas, packed, &kept);
    }
    UNROLL for (int sum = 0; sum < CORRELATED_SUMS; sum += 4) {
        vec_sum_four(tile.sums + sum, totals + sum);
    }
}

static void correlate_band(const band_product *product, const float *planes, float *sums,
                           int64_t row_stride, bool add) {
    int64_t lines = product->lines * CORRELATED_DEPTHS / product->depth + 1;
    pack_planes(product, planes, (vec *)product->packed);
    for (int64_t first = 0; first < product->depth; first += CORRELATED_DEPTHS) {
        float totals[CORRELATED_SUMS];
        fetch_band(product, lines);
        correlate_tile(product, planes, first, totals);
        int64_t depths = at_most(product->depth - first, CORRELATED_DEPTHS);
        for (int64_t plane = 0; plane < product->planes; plane++) {
            float *sum = sums + plane * row_stride + first;
            UNROLL for (int64_t depth = 0; depth < CORRELATED_DEPTHS; depth++) {
                if (depth < depths) {
                    sum[depth] = (add ? sum[depth] : 0) + totals[plane * CORRELATED_DEPTHS + depth];
                }
            }
        }
    }
}

static const band_kernels bands = {CONVOLVED_PLANES, CORRELATED_PLANES, copy_band, convolve_band,
                                   correlate_band};

#endif
