/* Products whose operands are already in cache, such as a head of attention's or a recurrent
 * step's. Their tiles are shallow, so all that a tile does beside multiplying counts. There are no
 * tables, nothing is packed on the way, and `b` is read in whole vectors. */
#ifndef FERRY_KERNELS_CPU_GENERIC_SMALL_GEMM_H
#define FERRY_KERNELS_CPU_GENERIC_SMALL_GEMM_H

#include "kernels/cpu/generic/gemm.h"

/* Some depths of a panel of `b`, and the rows that are still to meet it. */
typedef struct small_panel {
    const float *a, *b;
    float *c;
    int64_t a_row_stride, a_depth_stride, b_stride, c_stride, depth;
    bool add;
} small_panel;

/* Each of `a` serves three rows, so that an address needs no arithmetic of its own. */
INLINE void multiply_small_depth(const small_panel *panel, const float *a[2], const float **b,
                                 vec sums[TILE_ROWS][TILE_VECTORS], const int rows,
                                 const int vectors) {
    vec factors[TILE_VECTORS];
    UNROLL for (int64_t part = 0; part < vectors; part++) {
        factors[part] = vec_load(*b + part * LANES, LANES);
    }
    UNROLL for (int64_t row = 0; row < rows; row++) {
        vec factor = vec_set(a[row / 3][row % 3 * panel->a_row_stride]);
        UNROLL for (int part = 0; part < vectors; part++) {
            sums[row][part] = vec_fma(factor, factors[part], sums[row][part]);
        }
    }
    a[0] += panel->a_depth_stride;
    a[1] += panel->a_depth_stride;
    *b += panel->b_stride;
}

INLINE void multiply_small_tile(small_panel *panel, const int rows, const int vectors) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int part = 0; part < vectors; part++) {
            sums[row][part] = vec_set(0);
        }
    }
    const float *a[2] = {panel->a, panel->a + (rows > 3 ? 3 * panel->a_row_stride : 0)};
    const float *b = panel->b;
    int64_t left = panel->depth;
    if (vectors == TILE_VECTORS && (rows == TILE_ROWS || rows == 4)) {
        _Pragma("GCC unroll 2") do {
            multiply_small_depth(panel, a, &b, sums, rows, vectors);
        }
        while (--left)
            ;
    } else {
        do {
            multiply_small_depth(panel, a, &b, sums, rows, vectors);
        } while (--left);
    }
    float *c = panel->c;
    int64_t stride = panel->c_stride;
    if (panel->add) {
        UNROLL for (int64_t row = 0; row < rows; row++) {
            UNROLL for (int64_t part = 0; part < vectors; part++) {
                sums[row][part] += vec_load(c + row * stride + part * LANES, LANES);
            }
        }
    }
    UNROLL for (int64_t row = 0; row < rows; row++) {
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            vec_store(c + row * stride + part * LANES, sums[row][part], LANES);
        }
    }
    panel->a += rows * panel->a_row_stride;
    panel->c += rows * stride;
}

INLINE void multiply_small_rows(small_panel *panel, int64_t left, const int vectors) {
    while (left > 0) {
        /* Seven or eight rows are better made by two short tiles. */
        int64_t rows = left == 7 || left == 8 ? 4 : at_most(left, TILE_ROWS);
        UNROLL for (int height = TILE_ROWS; height > 0; height--) {
            if (rows == height) {
                multiply_small_tile(panel, height, vectors);
            }
        }
        left -= rows;
    }
}

static void multiply_small(const gemm *product) {
    if (product->columns % LANES && !(product->roomy && product->packed_depth)) {
        multiply(product);
        return;
    }
    for (int64_t first = 0; first < product->depth; first += GEMM_DEPTH) {
        for (int64_t column = 0; column < product->columns; column += PANEL_WIDTH) {
            small_panel panel = {.a = product->a + first * product->a_depths.stride,
                                 .b = product->b + column,
                                 .c = product->c + column,
                                 .a_row_stride = product->a_rows.stride,
                                 .a_depth_stride = product->a_depths.stride,
                                 .b_stride = product->b_depths.stride,
                                 .c_stride = product->c_row_stride,
                                 .depth = at_most(product->depth - first, GEMM_DEPTH),
                                 .add = first || product->add};
            if (product->packed_depth) {
                panel.b = product->b + column * whole_vectors(product->packed_depth);
                panel.b_stride =
                    whole_vectors(at_most(product->packed_columns - column, PANEL_WIDTH));
            }
            panel.b += first * panel.b_stride;
            int64_t width = whole_vectors(at_most(product->columns - column, PANEL_WIDTH));
            UNROLL for (int vectors = TILE_VECTORS; vectors > 0; vectors--) {
                if (width == (int64_t)vectors * LANES) {
                    multiply_small_rows(&panel, product->rows, vectors);
                }
            }
        }
    }
}

#endif
