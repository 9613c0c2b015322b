/* The polynomials are evaluated at 0, +-NEAR, +-FAR and infinity. With these in place of the usual
 * 1 and 2, the transforms magnify rounding errors several times less.
 *
 * The forward pass is R'(F w . P x), where ' is the transpose and . the elementwise product. The
 * weights' gradient is then F'(R dy . P x). Each map is applied along both axes. */
#ifndef FERRY_KERNELS_CPU_GENERIC_WINOGRAD_H
#define FERRY_KERNELS_CPU_GENERIC_WINOGRAD_H

#include "kernels/cpu/generic/canvas.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR_2 (NEAR * NEAR)
#define FAR_2 (FAR * FAR)
/* The denominators of the Lagrange polynomials. */
#define ZERO_SCALE (1 / (NEAR_2 * FAR_2))
#define NEAR_SCALE (1 / (2 * NEAR_2 * (NEAR_2 - FAR_2)))
#define FAR_SCALE (1 / (2 * FAR_2 * (FAR_2 - NEAR_2)))

enum {
    BAND = BAND_VECTORS * LANES,
    FILTER_TAPS = WINOGRAD_TAPS * WINOGRAD_TAPS,
    FILTERS_AHEAD = 4,
    ROW_UNIT = LANES == 16 ? 4 : 2 /* a product's tile has one to three times as many rows */
};

/* ---- The maps, along one axis ---- */

typedef void (*line_map)(vec *to, const vec *from);

INLINE vec scaled_sum(float factor, vec scaled, vec other) {
    return vec_fma(vec_set(factor), scaled, other);
}

INLINE void set_pair(vec *pair, vec even, float point, vec odd) {
    pair[0] = scaled_sum(point, odd, even);
    pair[1] = scaled_sum(-point, odd, even);
}

/* P */
INLINE void patch_to_points(vec *to, const vec *x) {
    vec even_near = scaled_sum(-FAR_2, x[2], x[4]);
    vec odd_near = scaled_sum(-FAR_2, x[1], x[3]);
    to[0] = scaled_sum(-NEAR_2, scaled_sum(-FAR_2, x[0], x[2]), even_near);
    set_pair(to + 1, even_near, NEAR, odd_near);
    set_pair(to + 3, scaled_sum(-NEAR_2, x[2], x[4]), FAR, scaled_sum(-NEAR_2, x[1], x[3]));
    to[5] = scaled_sum(-NEAR_2, odd_near, scaled_sum(-FAR_2, x[3], x[5]));
}

/* R */
INLINE void tile_to_points(vec *to, const vec *y) {
    to[0] = y[0];
    set_pair(to + 1, scaled_sum(NEAR_2, y[2], y[0]), NEAR, scaled_sum(NEAR_2, y[3], y[1]));
    set_pair(to + 3, scaled_sum(FAR_2, y[2], y[0]), FAR, scaled_sum(FAR_2, y[3], y[1]));
    to[5] = y[3];
}

/* R' */
INLINE void points_to_tile(vec *y, const vec *from) {
    vec even_near = from[1] + from[2];
    vec even_far = from[3] + from[4];
    vec odd_near = from[1] - from[2];
    vec odd_far = from[3] - from[4];
    y[0] = from[0] + even_near + even_far;
    y[1] = scaled_sum(NEAR, odd_near, odd_far * FAR);
    y[2] = scaled_sum(NEAR_2, even_near, even_far * FAR_2);
    y[3] = scaled_sum(NEAR_2 * NEAR, odd_near, scaled_sum(FAR_2 * FAR, odd_far, from[5]));
}

/* F */
INLINE void filter_to_points(vec *to, const vec *w) {
    to[0] = w[0] * ZERO_SCALE;
    set_pair(to + 1, scaled_sum(NEAR_2, w[2], w[0]) * NEAR_SCALE, NEAR * NEAR_SCALE, w[1]);
    set_pair(to + 3, scaled_sum(FAR_2, w[2], w[0]) * FAR_SCALE, FAR * FAR_SCALE, w[1]);
    to[5] = w[2];
}

/* F' */
INLINE void points_to_filter(vec *w, const vec *from) {
    vec even_near = (from[1] + from[2]) * NEAR_SCALE;
    vec even_far = (from[3] + from[4]) * FAR_SCALE;
    w[0] = scaled_sum(ZERO_SCALE, from[0], even_near + even_far);
    w[1] =
        scaled_sum(NEAR * NEAR_SCALE, from[1] - from[2], (from[3] - from[4]) * (FAR * FAR_SCALE));
    w[2] = scaled_sum(NEAR_2, even_near, scaled_sum(FAR_2, even_far, from[5]));
}

/* ---- Along both axes ---- */

/* A square of vectors in memory. */
typedef struct square {
    float *data;
    int64_t down, across; /* strides */
} square;

INLINE square points_of(const spectrum *spectrum, int64_t row, int64_t channel) {
    return (square){spectrum->data + row * BAND + channel, WINOGRAD_PATCH * spectrum->point_stride,
                    spectrum->point_stride};
}

/* `shift` is NULL, or is added to each result. */
INLINE void map_square(line_map map, square to, const int to_side, square from, const int from_side,
                       const vec *shift) {
    vec halfway[WINOGRAD_PATCH][WINOGRAD_PATCH];
    vec line[WINOGRAD_PATCH];
    vec mapped[WINOGRAD_PATCH];
    for (int y = 0; y < from_side; y++, from.data += from.down) {
        UNROLL for (int x = 0; x < from_side; x++) {
            line[x] = vec_load(from.data + x * from.across, LANES);
        }
        map(mapped, line);
        UNROLL for (int x = 0; x < to_side; x++) {
            halfway[x][y] = mapped[x];
        }
    }
    for (int x = 0; x < to_side; x++, to.data += to.across) {
        map(mapped, halfway[x]);
        UNROLL for (int y = 0; y < to_side; y++) {
            vec_store(to.data + y * to.down, shift ? mapped[y] + *shift : mapped[y], LANES);
        }
    }
}

INLINE square on_canvas(const winograd_tiles *tiles, int64_t y, int64_t x, int64_t channel) {
    return (square){tiles->canvas + (y * tiles->canvas_stride + x * BAND) * WINOGRAD_TILE + channel,
                    tiles->canvas_stride, BAND};
}

INLINE void transform_tiles(winograd_tiles tiles, line_map map, const int side) {
    for (int64_t y = 0, row = 0; y < tiles.down; y++) {
        for (int64_t x = 0; x < tiles.across; x++, row++) {
            for (int64_t channel = 0; channel < tiles.channels; channel += LANES) {
                map_square(map, points_of(&tiles.spectrum, row, channel), WINOGRAD_PATCH,
                           on_canvas(&tiles, y, x, channel), side, NULL);
            }
        }
    }
}

static void transform_patches(const winograd_tiles *tiles) {
    transform_tiles(*tiles, patch_to_points, WINOGRAD_PATCH);
}

static void transform_gradients(const winograd_tiles *tiles) {
    transform_tiles(*tiles, tile_to_points, WINOGRAD_TILE);
}

static void restore_results(const winograd_tiles *given, const float *bias) {
    winograd_tiles tiles = *given;
    for (int64_t y = 0, row = 0; y < tiles.down; y++) {
        for (int64_t x = 0; x < tiles.across; x++, row++) {
            for (int64_t channel = 0; channel < tiles.channels; channel += LANES) {
                vec shift = bias ? vec_load(bias + channel, tiles.channels - channel) : vec_set(0);
                map_square(points_to_tile, on_canvas(&tiles, y, x, channel), WINOGRAD_TILE,
                           points_of(&tiles.spectrum, row, channel), WINOGRAD_PATCH, &shift);
            }
        }
    }
}

static void transform_filters(const winograd_filters *given, const float *weights, bool reversed) {
    winograd_filters filters = *given;
    vec taps[FILTER_TAPS + LANES];
    int64_t step = reversed ? -LANES : LANES;
    square filter = {(float *)&taps[reversed ? FILTER_TAPS - 1 : 0], WINOGRAD_TAPS * step, step};
    for (int64_t row = 0; row < filters.rows; row++) {
        for (int64_t channel = 0; channel < filters.channels; channel += LANES) {
            const float *from =
                weights + channel * filters.channel_stride + row * filters.row_stride;
            if (filters.channel_stride == FILTER_TAPS) {
                fetch_lines(from, FILTERS_AHEAD * filters.row_stride, (int64_t)LANES * FILTER_TAPS);
            }
            UNROLL for (int first = 0; first < FILTER_TAPS; first += LANES) {
                vec block[LANES];
                vec_load_columns(block, from + first, filters.channel_stride,
                                 filters.channels - channel, FILTER_TAPS - first);
                UNROLL for (int tap = 0; tap < at_most(LANES, FILTER_TAPS - first); tap++) {
                    taps[first + tap] = block[tap];
                }
            }
            map_square(filter_to_points, points_of(&filters.spectrum, row, channel), WINOGRAD_PATCH,
                       filter, WINOGRAD_TAPS, NULL);
        }
    }
}

/* Takes LANES rows at a time, whose taps fill whole vectors. */
static void restore_filters(const winograd_filters *given, float *weights, bool add) {
    winograd_filters filters = *given;
    vec taps[LANES * FILTER_TAPS];
    for (int64_t first = 0; first < filters.rows; first += LANES) {
        int64_t rows = at_most(filters.rows - first, LANES);
        for (int64_t channel = 0; channel < filters.channels; channel += LANES) {
            float *to = weights + channel * filters.channel_stride + first * FILTER_TAPS;
            int64_t channels = at_most(filters.channels - channel, LANES);
            for (int64_t row = 0; row < rows; row++) {
                square filter = {(float *)&taps[row * FILTER_TAPS], (int64_t)WINOGRAD_TAPS * LANES,
                                 LANES};
                map_square(points_to_filter, filter, WINOGRAD_TAPS,
                           points_of(&filters.spectrum, first + row, channel), WINOGRAD_PATCH,
                           NULL);
            }
            for (int64_t at = 0, count = rows * FILTER_TAPS; at < count; at += LANES) {
                vec block[LANES];
                vec_load_columns(block, (float *)&taps[at], LANES, count - at, LANES);
                UNROLL for (int lane = 0; lane < LANES; lane++) {
                    if (add && lane < channels) {
                        block[lane] +=
                            vec_load(to + lane * filters.channel_stride + at, count - at);
                    }
                }
                vec_store_rows(to + at, filters.channel_stride, block, channels, count - at);
            }
        }
    }
}

/* ---- Products ---- */

/* The microkernel. Every stride within a band is a constant, so it needs few address registers. */
INLINE void multiply_band_tile(const winograd_product *product, const float *a, const float *b,
                               float *c, const int rows, const int vectors, const bool turned) {
    vec sums[3 * ROW_UNIT][BAND_VECTORS];
    UNROLL for (int64_t row = 0; row < rows; row++) {
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            sums[row][part] = vec_set(0);
        }
        __builtin_prefetch(c + row * BAND, 1);
    }
    for (int64_t left = product->depth; left > 0; left -= BAND, a += product->a_band_stride) {
        const float *end = b + (turned ? left : at_most(left, BAND)) * BAND;
        if (!turned) {
            fetch_lines(a, (int64_t)rows * BAND, (int64_t)rows * BAND);
        }
        _Pragma("GCC unroll 2") for (const float *factors = a; b < end;
                                     b += BAND, factors += turned ? BAND : 1) {
            UNROLL for (int64_t row = 0; row < rows; row++) {
                vec factor = vec_set(factors[turned ? row : row * BAND]);
                UNROLL for (int64_t part = 0; part < vectors; part++) {
                    sums[row][part] =
                        vec_fma(factor, vec_load(b + part * LANES, LANES), sums[row][part]);
                }
            }
        }
        if (turned) {
            break;
        }
    }
    if (product->add) {
        UNROLL for (int64_t row = 0; row < rows; row++) {
            UNROLL for (int64_t part = 0; part < vectors; part++) {
                sums[row][part] += vec_load(c + row * BAND + part * LANES, LANES);
            }
        }
    }
    UNROLL for (int64_t row = 0; row < rows; row++) {
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            vec_store(c + row * BAND + part * LANES, sums[row][part], LANES);
        }
    }
}

INLINE void multiply_band_rows(const winograd_product *product, const float *a, const float *b,
                               float *c, int64_t rows, const int vectors, const bool turned) {
    const int64_t unit = (int64_t)ROW_UNIT * BAND;
    const int64_t step = turned ? ROW_UNIT : unit;
    int64_t units = (rows + ROW_UNIT - 1) / ROW_UNIT;
    for (; units >= 3 && units != 4; units -= 3, a += 3 * step, c += 3 * unit) {
        multiply_band_tile(product, a, b, c, 3 * ROW_UNIT, vectors, turned);
    }
    for (; units >= 2; units -= 2, a += 2 * step, c += 2 * unit) {
        multiply_band_tile(product, a, b, c, 2 * ROW_UNIT, vectors, turned);
    }
    if (units) {
        multiply_band_tile(product, a, b, c, ROW_UNIT, vectors, turned);
    }
}

INLINE void multiply_points(winograd_product product, const int vectors, const bool turned) {
    int64_t most_rows = turned ? BAND : product.rows;
    for (int64_t point = 0; point < WINOGRAD_POINTS; point++) {
        const float *a = product.a.data + point * product.a.point_stride;
        const float *b = product.b.data + point * product.b.point_stride;
        float *c = product.c.data + point * product.c.point_stride;
        for (int64_t row = 0; row < product.rows; row += most_rows, a += product.a_band_stride) {
            multiply_band_rows(&product, a, b, c + row * BAND,
                               at_most(product.rows - row, most_rows), vectors, turned);
        }
    }
}

static void multiply_spectra(const winograd_product *product) {
    if (product->turned && product->channels > LANES) {
        multiply_points(*product, BAND_VECTORS, true);
    } else if (product->turned) {
        multiply_points(*product, 1, true);
    } else if (product->channels > LANES) {
        multiply_points(*product, BAND_VECTORS, false);
    } else {
        multiply_points(*product, 1, false);
    }
}

static const winograd_kernels winograd = {
    .transform_patches = transform_patches,
    .transform_gradients = transform_gradients,
    .restore_results = restore_results,
    .transform_filters = transform_filters,
    .restore_filters = restore_filters,
    .multiply = multiply_spectra,
};

#endif
