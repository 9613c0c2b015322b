/* A product in which each group of rows takes only some runs of the depth: see simd_sparse. */
#ifndef FERRY_KERNELS_CPU_GENERIC_SPARSE_GEMM_H
#define FERRY_KERNELS_CPU_GENERIC_SPARSE_GEMM_H

#include "kernels/cpu/generic/packed_gemm.h"

/* Past the group's `end`, the tile repeats the last row and does not store it. */
INLINE void sparse_tile(const simd_sparse *product, const simd_row_group *group, int64_t first,
                        int64_t end, fetcher *fetcher, const int rows) {
    const float *a[SPARSE_ROWS];
    vec sums[SPARSE_ROWS][TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++) {
        a[row] = product->a + group->a_rows[at_most(first + row, end - 1)];
        UNROLL for (int part = 0; part < TILE_VECTORS; part++) {
            sums[row][part] = vec_set(0);
        }
    }
    for (const simd_run *run = group->runs; run < group->runs + group->run_count; run++) {
        fetch_share(fetcher);
        const float *b = product->b + run->b;
        int64_t stop = run->a + at_most(run->length, product->most_depths);
        _Pragma("GCC unroll 2") for (int64_t at = run->a; at < stop; at++, b += PANEL_WIDTH) {
            vec factors[TILE_VECTORS];
            UNROLL for (int64_t part = 0; part < TILE_VECTORS; part++) {
                factors[part] = vec_load(b + part * LANES, LANES);
            }
            UNROLL for (int row = 0; row < rows; row++) {
                vec factor = vec_set(a[row][at]);
                UNROLL for (int part = 0; part < TILE_VECTORS; part++) {
                    sums[row][part] = vec_fma(factor, factors[part], sums[row][part]);
                }
            }
        }
    }
    int64_t stride = product->c_row_stride;
    const float *opening = product->opening;
    float *c = product->c + group->c + first * stride;
    UNROLL for (int row = 0; row < rows; row++, c += stride) {
        const float *before = opening ? opening : c;
        UNROLL for (int64_t part = 0; part < TILE_VECTORS; part++) {
            if (first + row < end) {
                vec_store(c + part * LANES,
                          sums[row][part] + vec_load(before + part * LANES, LANES), LANES);
            }
        }
    }
}

static void multiply_sparse(const simd_sparse *product) {
    const simd_stream *upcoming = &product->upcoming;
    int64_t lines = upcoming->runs * ((upcoming->length + LINE - 1) / LINE);
    fetcher fetcher = {.stream = *upcoming,
                       .lines_per_period = (lines + product->periods) / (product->periods + 1)};
    for (int64_t index = 0; index < product->group_count; index++) {
        const simd_row_group *group = &product->groups[index];
        int64_t end = at_most(group->rows, product->most_rows);
        for (int64_t row = 0; row < end; row += sparse_tile_rows(end - row)) {
            if (sparse_tile_rows(end - row) == SPARSE_ROWS) {
                sparse_tile(product, group, row, end, &fetcher, SPARSE_ROWS);
            } else {
                sparse_tile(product, group, row, end, &fetcher, SHORT_SPARSE_ROWS);
            }
        }
    }
}

static void turn_filters(const simd_stream *from, int64_t taps, float *to, int64_t tap_stride) {
    simd_stream filters = *from;
    int64_t columns = filters.length / taps;
    bool whole = columns == PANEL_WIDTH && taps % LANES == 1; /* as of 3x3 */
    for (int64_t run = 0; run < filters.runs; run++, to += PANEL_WIDTH) {
        const float *source = filters.first + run * filters.stride;
        if (!whole) {
            transpose(to, tap_stride, source, taps, columns, taps);
            continue;
        }
        for (int64_t column = 0; column < PANEL_WIDTH; column += LANES, source += LANES * taps) {
            for (int64_t tap = 0; tap + 1 < taps; tap += LANES) {
                transpose_block(to + tap * tap_stride + column, tap_stride, source + tap, taps);
            }
            UNROLL for (int64_t at = 0; at < LANES; at++) {
                to[(taps - 1) * tap_stride + column + at] = source[(at + 1) * taps - 1];
            }
        }
    }
}

#endif
