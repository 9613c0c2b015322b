/* A product in which each group of rows takes only some runs of the depth: see simd_sparse. */
#ifndef FERRY_KERNELS_CPU_GENERIC_SPARSE_GEMM_H
#define FERRY_KERNELS_CPU_GENERIC_SPARSE_GEMM_H

#include "kernels/cpu/generic/gemm.h"

/* Asks the cache for the next lines of the stream, of whose first run `*at` floats are done. */
INLINE void fetch_stream(simd_stream *stream, int64_t *at, int64_t lines) {
    for (; lines > 0 && stream->runs > 0; lines--) {
        if (stream->written) {
            __builtin_prefetch(stream->first + *at, 1);
        } else {
            fetch_lines(stream->first, *at, 1);
        }
        *at += LINE;
        if (*at >= stream->length && --stream->runs > 0) {
            stream->first += stream->stride;
            *at = 0;
        }
    }
}

/* Past the group's `end`, the tile repeats the last row and does not store it. */
INLINE void sparse_tile(const simd_sparse *product, const simd_row_group *group, int64_t first,
                        int64_t end, const int rows) {
    const float *a[SPARSE_ROWS];
    vec sums[SPARSE_ROWS][TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++) {
        a[row] = product->a + group->a_rows[at_most(first + row, end - 1)];
        UNROLL for (int part = 0; part < TILE_VECTORS; part++) {
            sums[row][part] = vec_set(0);
        }
    }
    for (const simd_run *run = group->runs; run < group->runs + group->run_count; run++) {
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
    simd_stream streams[SIMD_MAX_STREAMS];
    int64_t fetched[SIMD_MAX_STREAMS] = {0};
    memcpy(streams, product->upcoming, sizeof streams);
    for (int64_t index = 0; index < product->group_count; index++) {
        const simd_row_group *group = &product->groups[index];
        int64_t end = at_most(group->rows, product->most_rows);
        for (int64_t row = 0; row < end; row += sparse_tile_rows(end - row)) {
            for (size_t at = 0; at < product->upcoming_count; at++) {
                fetch_stream(&streams[at], &fetched[at], product->lines_per_tile);
            }
            if (sparse_tile_rows(end - row) == SPARSE_ROWS) {
                sparse_tile(product, group, row, end, SPARSE_ROWS);
            } else {
                sparse_tile(product, group, row, end, SHORT_SPARSE_ROWS);
            }
        }
    }
}

#endif
