/* Large matrix products, with `b` packed ahead. A tile's rows of `a` stay in the first-level
 * cache while the panels of `b` stream past from the second, so results come out row by row. There
 * are no tables, which leaves the inner loop nothing to do but load and multiply. */
#ifndef FERRY_KERNELS_CPU_GENERIC_PACKED_GEMM_H
#define FERRY_KERNELS_CPU_GENERIC_PACKED_GEMM_H

#include "kernels/cpu/generic/gemm.h"

static void pack_columns(const gemm *product, float *packed) {
    for (panel panel = {.depth = product->depth}; panel.column < product->columns;
         panel.column += PANEL_WIDTH) {
        panel.width = at_most(product->columns - panel.column, PANEL_WIDTH);
        pack_panel(product, &panel, 0, packed + panel.column * whole_vectors(product->depth));
    }
}

enum {
    FETCH_PERIOD = TILE_VECTORS > 2 ? 8 : 16, /* depths between requests: some 100 cycles */
    HALF_TILE = TILE_ROWS / 2,
    PANEL_AHEAD = 8 * PANEL_WIDTH
};

/* Goes through some streams, a few lines at a time. Requests that came together would use up the
 * cache's miss buffers, and the multipliers would wait. */
typedef struct fetcher {
    simd_stream stream; /* from its present run on */
    int64_t at;         /* in that run */
    const simd_stream *next, *end;
    int64_t lines_per_period;
} fetcher;

INLINE void fetch_share(fetcher *fetcher) {
    simd_stream *stream = &fetcher->stream;
    for (int64_t left = fetcher->lines_per_period; left > 0; left--) {
        if (fetcher->at >= stream->length) {
            fetcher->at = 0;
            if (--stream->runs > 0) {
                stream->first += stream->stride;
            } else if (fetcher->next < fetcher->end) {
                *stream = *fetcher->next++;
            } else {
                fetcher->lines_per_period = 0;
                return;
            }
        }
        if (stream->written) {
            __builtin_prefetch(stream->first + fetcher->at, 1);
        } else {
            __builtin_prefetch(stream->first + fetcher->at, 0, 2);
        }
        fetcher->at += LINE;
    }
}

/* Each of `a` serves half a tile's rows, so that an address needs no arithmetic of its own. */
INLINE void multiply_depth(const float *a[2], int64_t stride, const float *b,
                           vec sums[NARROW_TILE_ROWS][TILE_VECTORS], const int rows,
                           const int vectors) {
    vec factors[TILE_VECTORS];
    UNROLL for (int64_t part = 0; part < vectors; part++) {
        factors[part] = vec_load(b + part * LANES, LANES);
    }
    fetch_lines(b, PANEL_AHEAD, (int64_t)vectors * LANES);
    UNROLL for (int64_t row = 0; row < rows; row++) {
        vec factor = vec_set(a[row / HALF_TILE][row % HALF_TILE * stride]);
        UNROLL for (int part = 0; part < vectors; part++) {
            sums[row][part] = vec_fma(factor, factors[part], sums[row][part]);
        }
    }
}

/* LANES depths, with one load for each row. */
INLINE void multiply_by_lanes(const float *a[2], int64_t stride, const float *b,
                              vec sums[NARROW_TILE_ROWS][TILE_VECTORS], const int rows,
                              const int vectors) {
    vec factors[TILE_ROWS];
    UNROLL for (int64_t row = 0; row < rows; row++) {
        factors[row] = vec_load(a[row / HALF_TILE] + row % HALF_TILE * stride, LANES);
    }
    fetch_lines(b, PANEL_AHEAD, (int64_t)vectors * LANES * LANES);
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        UNROLL for (int part = 0; part < vectors; part++, b += LANES) {
            vec column = vec_load(b, LANES);
            UNROLL for (int row = 0; row < rows; row++) {
                sums[row][part] = vec_fma_lane(factors[row], lane, column, sums[row][part]);
            }
        }
    }
}

INLINE void multiply_packed_tile(const gemm *product, const panel *panel, fetcher *fetcher,
                                 int64_t first_row, const int rows, const int vectors) {
    vec sums[NARROW_TILE_ROWS][TILE_VECTORS];
    start_tile(product, panel, first_row, sums, rows, vectors);
    int64_t stride = product->a_rows.stride;
    const float *a[2] = {product->a + first_row * stride};
    a[1] = rows > HALF_TILE ? a[0] + HALF_TILE * stride : a[0];
    const float *b = panel->b;
    int64_t left = product->depth;
    for (; left >= FETCH_PERIOD; left -= FETCH_PERIOD) {
        fetch_share(fetcher);
        if (LEAN_LOOPS) {
            _Pragma("GCC unroll 1") for (int step = 0; step < FETCH_PERIOD; step += LANES) {
                multiply_by_lanes(a, stride, b, sums, rows, vectors);
                a[0] += LANES;
                a[1] += LANES;
                b += (int64_t)vectors * LANES * LANES;
            }
            continue;
        }
        /* Unrolled by hand, this loop makes GCC spill a sum. */
        _Pragma("GCC unroll 4") for (int step = 0; step < FETCH_PERIOD;
                                     step++, a[0]++, a[1]++, b += (int64_t)vectors * LANES) {
            multiply_depth(a, stride, b, sums, rows, vectors);
        }
    }
    for (; left > 0; left--, a[0]++, a[1]++, b += (int64_t)vectors * LANES) {
        multiply_depth(a, stride, b, sums, rows, vectors);
    }
    finish_tile(product, panel, first_row, sums, rows, vectors);
}

typedef struct sweep {
    gemm product;
    fetcher fetcher;
} sweep;

INLINE void sweep_rows(sweep *sweep, int64_t row, const int rows) {
    const gemm *product = &sweep->product;
    int64_t panel_size = PANEL_WIDTH * whole_vectors(product->depth);
    panel panel = {.b = product->b, .width = PANEL_WIDTH, .opening = true};
    for (; product->columns - panel.column >= PANEL_WIDTH;
         panel.column += PANEL_WIDTH, panel.b += panel_size) {
        multiply_packed_tile(product, &panel, &sweep->fetcher, row, rows, TILE_VECTORS);
    }
    panel.width = product->columns - panel.column;
    UNROLL for (int vectors = 1; vectors <= TILE_VECTORS; vectors++) {
        if (whole_vectors(panel.width) == (int64_t)vectors * LANES) {
            multiply_packed_tile(product, &panel, &sweep->fetcher, row, rows, vectors);
        }
    }
}

static void multiply_packed(const gemm *product, const simd_stream *streams, size_t stream_count) {
    sweep sweep = {*product, {.next = streams, .end = streams + stream_count}};
    int64_t periods = (product->rows + TILE_ROWS - 1) / TILE_ROWS *
                      ((product->columns + PANEL_WIDTH - 1) / PANEL_WIDTH) *
                      ((product->depth + FETCH_PERIOD - 1) / FETCH_PERIOD);
    int64_t lines = 0;
    for (size_t index = 0; index < stream_count; index++) {
        lines += streams[index].runs * ((streams[index].length + LINE - 1) / LINE);
    }
    sweep.fetcher.lines_per_period = periods ? (lines + periods - 1) / periods : 0;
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
