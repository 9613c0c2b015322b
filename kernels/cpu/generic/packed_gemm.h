/* Large matrix products, with both operands packed. A tile's rows of `a` stay in the first-level
 * cache while the panels of `b` stream past from the second, so results come out row by row. All
 * strides are constants, which leaves the inner loop nothing to do but load and multiply. */
#ifndef FERRY_KERNELS_CPU_GENERIC_PACKED_GEMM_H
#define FERRY_KERNELS_CPU_GENERIC_PACKED_GEMM_H

#include "kernels/cpu/generic/gemm.h"

INLINE int64_t whole_vectors(int64_t count) {
    return (count + LANES - 1) / LANES * LANES;
}

/* Either way, it reads a few runs of `b` at a time, each from end to end. */
static void pack_columns(const gemm *product, float *packed) {
    int64_t slice = product->b_column_stride == 1 ? LANES : product->depth;
    for (int64_t first = 0; first < product->depth; first += slice) {
        panel panel = {.depth = at_most(product->depth - first, slice)};
        for (; panel.column < product->columns; panel.column += PANEL_WIDTH) {
            panel.width = at_most(product->columns - panel.column, PANEL_WIDTH);
            pack_panel(product, &panel, first,
                       packed + panel.column * whole_vectors(product->depth) +
                           first * whole_vectors(panel.width));
        }
    }
}

INLINE void multiply_packed_tile(const gemm *product, const panel *panel, int64_t first_row,
                                 const int rows, const int vectors) {
    vec sums[NARROW_TILE_ROWS][TILE_VECTORS];
    start_tile(product, panel, first_row, sums, rows, vectors);
    const float *a = product->a + first_row * PACKED_ROW_STRIDE;
    const float *b = panel->b;
    /* Unrolled by hand, this loop makes GCC spill a sum. */
    _Pragma("GCC unroll 4") for (const float *end = a + product->depth; a < end;
                                 a++, b += (int64_t)vectors * LANES) {
        vec factors[TILE_VECTORS];
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            factors[part] = vec_load(b + part * LANES, LANES);
        }
        UNROLL for (int64_t row = 0; row < rows; row++) {
            vec factor = vec_set(a[row * PACKED_ROW_STRIDE]);
            UNROLL for (int part = 0; part < vectors; part++) {
                sums[row][part] = vec_fma(factor, factors[part], sums[row][part]);
            }
        }
    }
    finish_tile(product, panel, first_row, sums, rows, vectors);
}

/* Asks for the next of each stream's runs. */
INLINE void fetch_streams(simd_stream *streams, const int64_t *runs, size_t count) {
    for (size_t index = 0; index < count; index++) {
        simd_stream stream = streams[index];
        for (int64_t left = at_most(runs[index], stream.runs); left > 0; left--) {
            for (int64_t at = 0; at < stream.length; at += LINE) {
                __builtin_prefetch(stream.first + at, 0, 2);
            }
            stream.first += --stream.runs ? stream.stride : 0;
        }
        streams[index] = stream;
    }
}

typedef struct sweep {
    gemm product;
    simd_stream streams[SIMD_MAX_STREAMS];
    int64_t runs_per_tile[SIMD_MAX_STREAMS];
    size_t stream_count;
} sweep;

INLINE void sweep_rows(sweep *sweep, int64_t row, const int rows) {
    const gemm *product = &sweep->product;
    int64_t panel_size = PANEL_WIDTH * whole_vectors(product->depth);
    panel panel = {.b = product->b, .width = PANEL_WIDTH, .opening = true};
    for (; product->columns - panel.column >= PANEL_WIDTH;
         panel.column += PANEL_WIDTH, panel.b += panel_size) {
        fetch_streams(sweep->streams, sweep->runs_per_tile, sweep->stream_count);
        multiply_packed_tile(product, &panel, row, rows, TILE_VECTORS);
    }
    panel.width = product->columns - panel.column;
    UNROLL for (int vectors = 1; vectors <= TILE_VECTORS; vectors++) {
        if (whole_vectors(panel.width) == (int64_t)vectors * LANES) {
            multiply_packed_tile(product, &panel, row, rows, vectors);
        }
    }
}

static void multiply_packed(const gemm *product, const simd_stream *streams, size_t stream_count) {
    sweep sweep;
    sweep.product = *product;
    sweep.stream_count = stream_count;
    int64_t tiles = (product->rows + TILE_ROWS - 1) / TILE_ROWS * (product->columns / PANEL_WIDTH);
    for (size_t index = 0; index < stream_count; index++) {
        sweep.streams[index] = streams[index];
        sweep.runs_per_tile[index] = tiles ? (streams[index].runs + tiles - 1) / tiles : 0;
    }
    for (int64_t row = 0, left = product->rows; left > 0; left = product->rows - row) {
        /* Two tiles of four rows keep the multipliers busier than six and two. */
        if (left >= TILE_ROWS && left != 8) {
            sweep_rows(&sweep, row, TILE_ROWS);
            row += TILE_ROWS;
        } else if (left >= 4) {
            sweep_rows(&sweep, row, 4);
            row += 4;
        } else if (left >= 2) {
            sweep_rows(&sweep, row, 2);
            row += 2;
        } else {
            sweep_rows(&sweep, row++, 1);
        }
    }
}

#endif
