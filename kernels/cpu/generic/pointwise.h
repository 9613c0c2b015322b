/* 1x1 convolution: see simd_mixing. Where a tile would reach past the last row or position, it is
 * moved back and makes some results twice, so nothing needs a mask. */
#ifndef FERRY_KERNELS_CPU_GENERIC_POINTWISE_H
#define FERRY_KERNELS_CPU_GENERIC_POINTWISE_H

#include "kernels/cpu/generic/canvas.h"

enum {
    MIXING_WIDTH = TILE_VECTORS * LANES,
    SHORT_MIXING_ROWS = 4
};

/* The positions that all rows take before any goes on. */
typedef struct strip {
    const float *x, *upcoming;
    float *result;
    int64_t last;                  /* where its last vector starts */
    int64_t x_ahead, result_ahead; /* from it to the next strip */
    int64_t fetched, per_tile;     /* rows of the next strip's x */
} strip;

INLINE void fetch_next_strip(const simd_mixing *mixing, strip *strip, int64_t row, const int rows) {
    int64_t end = at_most(strip->fetched + strip->per_tile, mixing->depth);
    for (; strip->fetched < end; strip->fetched++) {
        fetch_lines(strip->x + strip->fetched * mixing->stride, strip->x_ahead, MIXING_WIDTH);
    }
    UNROLL for (int index = 0; index < rows; index++) {
        fetch_lines(strip->result + (row + index) * mixing->stride, strip->result_ahead,
                    MIXING_WIDTH);
        fetch_lines(strip->upcoming, (row + index) * mixing->stride, MIXING_WIDTH);
    }
}

/* A strip's first tile is `packing`: it reads x where it lies, and fills the panel for the others
 * behind its arithmetic. */
INLINE void mix_tile(const simd_mixing *mixing, strip *strip, int64_t first_row, const int rows,
                     const int vectors, const bool packing) {
    const float *weights[MIXING_ROWS];
    vec sums[MIXING_ROWS][TILE_VECTORS];
    int64_t stride = mixing->stride;
    fetch_next_strip(mixing, strip, first_row, rows);
    UNROLL for (int row = 0; row < rows; row++) {
        weights[row] = mixing->weights + (first_row + row) * mixing->weight_row_stride;
        vec bias = mixing->bias ? vec_set(mixing->bias[first_row + row]) : vec_set(0);
        UNROLL for (int part = 0; part < vectors; part++) {
            sums[row][part] = bias;
        }
    }
    const float *x = strip->x;
    int64_t last = strip->last;
    int64_t step = mixing->weight_depth_stride;
    float *panel = mixing->panel;
    const float *end = panel + mixing->depth * vectors * LANES;
    _Pragma("GCC unroll 2") for (int64_t at = 0; panel < end;
                                 at += step, x += stride, panel += (int64_t)vectors * LANES) {
        vec factors[TILE_VECTORS];
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            if (packing) {
                factors[part] = vec_load(x + (part + 1 < vectors ? part * LANES : last), LANES);
                vec_store(panel + part * LANES, factors[part], LANES);
            } else {
                factors[part] = vec_load(panel + part * LANES, LANES);
            }
        }
        UNROLL for (int row = 0; row < rows; row++) {
            vec factor = vec_set(weights[row][at]);
            UNROLL for (int part = 0; part < vectors; part++) {
                sums[row][part] = vec_fma(factor, factors[part], sums[row][part]);
            }
        }
    }
    float *result = strip->result + first_row * stride;
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            vec_store(result + row * stride + (part + 1 < vectors ? part * LANES : last),
                      sums[row][part], LANES);
        }
    }
}

INLINE void mix_strip(const simd_mixing *mixing, strip *strip, const int vectors) {
    int64_t rows = mixing->rows;
    int64_t row = MIXING_ROWS;
    mix_tile(mixing, strip, 0, MIXING_ROWS, vectors, true);
    /* Seven or eight rows are better made by two short tiles. */
    for (; rows - row > (int64_t)2 * SHORT_MIXING_ROWS || rows - row == 5 || rows - row == 6;
         row += MIXING_ROWS) {
        mix_tile(mixing, strip, at_most(row, rows - MIXING_ROWS), MIXING_ROWS, vectors, false);
    }
    for (; row < rows; row += SHORT_MIXING_ROWS) {
        mix_tile(mixing, strip, at_most(row, rows - SHORT_MIXING_ROWS), SHORT_MIXING_ROWS, vectors,
                 false);
    }
}

static void mix_channels(const simd_mixing *mixing) {
    int64_t per_tile = mixing->depth * MIXING_ROWS / mixing->rows + 1;
    for (int64_t at = 0; at < mixing->count; at += MIXING_WIDTH) {
        int64_t width = at_most(mixing->count - at, MIXING_WIDTH);
        bool final = at + width == mixing->count;
        /* A strip that is not aligned shares its first line with the one before. */
        int64_t ahead = (final ? -at : MIXING_WIDTH) + LINE - 1;
        strip strip = {.x = mixing->x + at,
                       .upcoming = mixing->upcoming + at,
                       .result = mixing->result + at,
                       .last = width - LANES,
                       .x_ahead = ahead + (final ? mixing->next_x : 0),
                       .result_ahead = ahead + (final ? mixing->next_result : 0),
                       .per_tile = per_tile};
        switch ((width + LANES - 1) / LANES) {
        case 1:
            mix_strip(mixing, &strip, 1);
            break;
#if TILE_VECTORS > 2
        case 2:
            mix_strip(mixing, &strip, 2);
            break;
#endif
#if TILE_VECTORS > 3
        case 3:
            mix_strip(mixing, &strip, 3);
            break;
#endif
        default:
            mix_strip(mixing, &strip, TILE_VECTORS);
        }
    }
}

#endif
