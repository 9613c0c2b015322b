/* Matrix products. A panel of `b`, one tile wide, is packed once and then meets every row of `a`,
 * whose elements are broadcast from where they lie. */
#ifndef FERRY_KERNELS_CPU_GENERIC_GEMM_H
#define FERRY_KERNELS_CPU_GENERIC_GEMM_H

#include "kernels/cpu/generic/vector.h"

enum {
    TILE_ROWS = 6,
    /* A narrow tile needs more rows to keep the multipliers busy. More than this would run out of
     * registers for the rows' addresses. */
    NARROW_TILE_ROWS = 10,
    PANEL_WIDTH = TILE_VECTORS * LANES,
    VECTOR_PARTS = 8, /* of a tile that has one row */
    VECTOR_WIDTH = VECTOR_PARTS * LANES,
    MOST_LINES_AHEAD = 48 /* from one tile; more would stall it */
};

/* The runs of `b` that the next panel will be packed from. Each tile asks the cache for a few, so
 * that they arrive behind its arithmetic. */
typedef struct lookahead {
    const float *b;
    gemm_axis axis;
    int64_t next, end, length, runs_per_tile;
} lookahead;

/* Up to GEMM_DEPTH rows and PANEL_WIDTH columns of `b`, readable in whole vectors. */
typedef struct panel {
    const float *b;
    int64_t stride, depth, width, column;
    const float *a;          /* moved to the first depth, where there is no table */
    const int64_t *a_depths; /* of each of the panel's rows */
    bool opening;            /* the first of its columns, which brings in the bias */
    lookahead ahead;
} panel;

INLINE int64_t whole_vectors(int64_t count) {
    return (count + LANES - 1) / LANES * LANES;
}

INLINE int64_t axis_offset(const gemm_axis *axis, int64_t index) {
    return axis->offsets ? axis->offsets[index] : index * axis->stride;
}

INLINE void start_tile(const gemm *product, const panel *panel, int64_t first_row,
                       vec sums[NARROW_TILE_ROWS][TILE_VECTORS], const int rows,
                       const int vectors) {
    UNROLL for (int row = 0; row < rows; row++) {
        const float *c = product->c + (first_row + row) * product->c_row_stride + panel->column;
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            sums[row][part] = vec_set(0);
            if (part * LANES % LINE == 0) {
                __builtin_prefetch(c + part * LANES, 1);
            }
        }
    }
}

INLINE void finish_tile(const gemm *product, const panel *panel, int64_t first_row,
                        vec sums[NARROW_TILE_ROWS][TILE_VECTORS], const int rows,
                        const int vectors) {
    int64_t stride = product->c_row_stride;
    float *c = product->c + first_row * stride + panel->column;
    int64_t last = panel->width - (int64_t)(vectors - 1) * LANES;
    if (panel->opening && product->column_bias) {
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            vec bias = vec_load(product->column_bias + panel->column + part * LANES,
                                part + 1 < vectors ? LANES : last);
            UNROLL for (int row = 0; row < rows; row++) {
                sums[row][part] += bias;
            }
        }
    }
    last = product->roomy ? LANES : last;
    if (!panel->opening || product->add) {
        UNROLL for (int row = 0; row < rows; row++) {
            UNROLL for (int64_t part = 0; part < vectors; part++) {
                sums[row][part] +=
                    vec_load(c + row * stride + part * LANES, part + 1 < vectors ? LANES : last);
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            vec_store(c + row * stride + part * LANES, sums[row][part],
                      part + 1 < vectors ? LANES : last);
        }
    }
}

/* The microkernel. `rows` and `vectors` are constants, so that the sums stay in registers. */
INLINE void multiply_tile(const gemm *product, const panel *panel, int64_t first_row,
                          const int rows, const int vectors) {
    const float *a[NARROW_TILE_ROWS];
    vec sums[NARROW_TILE_ROWS][TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++) {
        a[row] = panel->a + axis_offset(&product->a_rows, first_row + row);
    }
    start_tile(product, panel, first_row, sums, rows, vectors);
    const float *b = panel->b;
    int64_t stride = panel->stride;
    const int64_t *end = panel->a_depths + panel->depth;
    _Pragma("GCC unroll 4") for (const int64_t *depth = panel->a_depths; depth < end;
                                 depth++, b += stride) {
        vec factors[TILE_VECTORS];
        UNROLL for (int64_t part = 0; part < vectors; part++) {
            factors[part] = vec_load(b + part * LANES, LANES);
        }
        UNROLL for (int row = 0; row < rows; row++) {
            vec factor = vec_set(a[row][*depth]);
            UNROLL for (int part = 0; part < vectors; part++) {
                sums[row][part] = vec_fma(factor, factors[part], sums[row][part]);
            }
        }
    }
    finish_tile(product, panel, first_row, sums, rows, vectors);
}

INLINE void fetch_ahead(lookahead *ahead) {
    int64_t end = at_most(ahead->next + ahead->runs_per_tile, ahead->end);
    for (; ahead->next < end; ahead->next++) {
        const float *run = ahead->b + axis_offset(&ahead->axis, ahead->next);
        for (int64_t at = 0; at < ahead->length; at += LINE) {
            __builtin_prefetch(run + at, 0, 2);
        }
    }
}

INLINE void multiply_rows(const gemm *product, panel *panel, int64_t row, int64_t end,
                          const int vectors) {
    if (2 * vectors <= TILE_VECTORS) {
        /* Where one more would leave only a few rows, two shorter tiles are better. */
        for (; end - row >= NARROW_TILE_ROWS + 4 || end - row == NARROW_TILE_ROWS;
             row += NARROW_TILE_ROWS) {
            fetch_ahead(&panel->ahead);
            multiply_tile(product, panel, row, NARROW_TILE_ROWS, vectors);
        }
    }
    /* Two tiles of four rows keep the multipliers busier than six and two. */
    for (; end - row >= TILE_ROWS && end - row != 8; row += TILE_ROWS) {
        fetch_ahead(&panel->ahead);
        multiply_tile(product, panel, row, TILE_ROWS, vectors);
    }
    for (; end - row >= 4; row += 4) {
        multiply_tile(product, panel, row, 4, vectors);
    }
    if (end - row >= 2) {
        multiply_tile(product, panel, row, 2, vectors);
        row += 2;
    }
    if (row < end) {
        multiply_tile(product, panel, row, 1, vectors);
    }
}

static __attribute__((noinline)) void multiply_panel(const gemm *product, panel *panel, int64_t row,
                                                     int64_t end) {
    switch ((panel->width + LANES - 1) / LANES) {
    case 1:
        multiply_rows(product, panel, row, end, 1);
        break;
#if TILE_VECTORS > 2
    case 2:
        multiply_rows(product, panel, row, end, 2);
        break;
#endif
#if TILE_VECTORS > 3
    case 3:
        multiply_rows(product, panel, row, end, 3);
        break;
#endif
    default:
        multiply_rows(product, panel, row, end, TILE_VECTORS);
    }
}

static void pack_panel(const gemm *product, panel *panel, int64_t first, float *packed) {
    int64_t width = panel->width;
    int64_t depth = panel->depth;
    int64_t stride = whole_vectors(width);
    int64_t column_stride = product->b_column_stride;
    const float *b = product->b + panel->column * column_stride;
    panel->b = packed;
    panel->stride = stride;
    const gemm_axis depths = product->b_depths;
    if (column_stride == 1 && width == PANEL_WIDTH) {
        for (int64_t row = 0; row < depth; row++) {
            const float *from = b + axis_offset(&depths, first + row);
            UNROLL for (int64_t at = 0; at < PANEL_WIDTH; at += LANES) {
                vec_store(packed + row * PANEL_WIDTH + at, vec_load(from + at, LANES), LANES);
            }
        }
        return;
    }
    if (column_stride == 1) {
        for (int64_t row = 0; row < depth; row++) {
            const float *from = b + axis_offset(&depths, first + row);
            for (int64_t at = 0; at < width; at += LANES) {
                vec_store(packed + row * stride + at, vec_load(from + at, width - at), LANES);
            }
        }
        return;
    }
    for (int64_t at = 0; at < width; at += LANES) {
        const float *from = b + at * column_stride + first;
        int64_t row = 0;
        for (; width - at >= LANES && depth - row >= LANES; row += LANES) {
            transpose_block(packed + row * stride + at, stride, from + row, column_stride);
        }
        for (; row < depth; row += LANES) {
            vec block[LANES];
            vec_load_columns(block, from + row, column_stride, width - at, depth - row);
            vec_store_rows(packed + row * stride + at, stride, block, LANES, LANES);
        }
    }
}

/* Packing pays where the panel is read often and is spread thinly over the cache. */
INLINE bool can_read_in_place(const gemm *product, const panel *panel) {
    return product->b_column_stride == 1 && !product->b_depths.offsets &&
           panel->width % LANES == 0 &&
           (product->rows <= TILE_ROWS || product->b_depths.stride <= (int64_t)2 * PANEL_WIDTH);
}

static lookahead look_ahead(const gemm *product, int64_t column, int64_t first, int64_t rows) {
    if (column >= product->columns) {
        column = 0;
        first += GEMM_DEPTH;
    }
    if (first >= product->depth || product->packed_depth) {
        return (lookahead){0};
    }
    int64_t width = at_most(product->columns - column, PANEL_WIDTH);
    int64_t depth = at_most(product->depth - first, GEMM_DEPTH);
    lookahead ahead = {product->b + column, product->b_depths, first, first + depth, width, 0};
    if (product->b_column_stride != 1) {
        gemm_axis columns = {product->b_column_stride, NULL};
        ahead = (lookahead){product->b + first, columns, column, column + width, depth, 0};
    }
    ahead.runs_per_tile = at_most((ahead.end - ahead.next) * TILE_ROWS / rows + 1,
                                  (int64_t)MOST_LINES_AHEAD * LINE / ahead.length);
    return ahead;
}

static void multiply_block(const gemm *product, int64_t row, int64_t end, int64_t first) {
    _Alignas(64) float packed[GEMM_DEPTH * PANEL_WIDTH];
    int64_t a_depths[GEMM_DEPTH];
    panel panel = {.depth = at_most(product->depth - first, GEMM_DEPTH),
                   .a = product->a,
                   .a_depths = a_depths,
                   .opening = first == 0};
    if (product->a_depths.offsets) {
        panel.a_depths = product->a_depths.offsets + first;
    } else {
        for (int64_t at = 0; at < panel.depth; at++) {
            a_depths[at] = (first + at) * product->a_depths.stride;
        }
    }
    for (; panel.column < product->columns; panel.column += PANEL_WIDTH) {
        panel.width = at_most(product->columns - panel.column, PANEL_WIDTH);
        if (product->packed_depth) {
            panel.stride =
                whole_vectors(at_most(product->packed_columns - panel.column, PANEL_WIDTH));
            panel.b = product->b + panel.column * whole_vectors(product->packed_depth) +
                      first * panel.stride;
        } else if (can_read_in_place(product, &panel)) {
            panel.stride = product->b_depths.stride;
            panel.b = product->b + first * panel.stride + panel.column;
        } else {
            pack_panel(product, &panel, first, packed);
        }
        panel.ahead = look_ahead(product, panel.column + PANEL_WIDTH, first, end - row);
        multiply_panel(product, &panel, row, end);
    }
}

/* One row against columns of a dense `b`, which it reads in long runs where they lie. */
static void multiply_vector(const gemm *product, int64_t column) {
    for (int64_t first = 0; first < product->depth; first += GEMM_DEPTH) {
        vec sums[VECTOR_PARTS] = {0};
        for (int64_t depth = first; depth < at_most(first + GEMM_DEPTH, product->depth); depth++) {
            vec factor = vec_set(product->a[depth * product->a_depths.stride]);
            const float *b = product->b + depth * product->b_depths.stride + column;
            UNROLL for (int64_t part = 0; part < VECTOR_PARTS; part++) {
                sums[part] = vec_fma(factor, vec_load(b + part * LANES, LANES), sums[part]);
            }
        }
        UNROLL for (int64_t part = 0; part < VECTOR_PARTS; part++) {
            float *c = product->c + column + part * LANES;
            vec_store(c, first ? sums[part] + vec_load(c, LANES) : sums[part], LANES);
        }
    }
}

INLINE bool is_plain_vector_product(const gemm *product) {
    return product->rows == 1 && product->depth > 0 && product->b_column_stride == 1 &&
           !product->a_rows.offsets && !product->a_depths.offsets && !product->b_depths.offsets &&
           !product->add && !product->column_bias;
}

static void multiply(const gemm *product) {
    gemm rest;
    if (is_plain_vector_product(product)) {
        int64_t done = 0;
        for (; product->columns - done >= VECTOR_WIDTH; done += VECTOR_WIDTH) {
            multiply_vector(product, done);
        }
        rest = *product;
        rest.b += done;
        rest.c += done;
        rest.columns -= done;
        product = &rest;
    }
    int64_t block = product->block_rows ? product->block_rows : product->rows;
    for (int64_t row = 0; row < product->rows; row += block) {
        int64_t first = 0;
        do {
            multiply_block(product, row, at_most(row + block, product->rows), first);
            first += GEMM_DEPTH;
        } while (first < product->depth);
    }
}

/* ---- Thin products ---- */

enum {
    DOT_ROWS = 2,
    DOT_COLUMNS = 4,
    DOT_BLOCK = 16 /* rows that meet a tile's columns while those are in cache */
};

/* Past the last column, the tile repeats it. */
INLINE void dot_tile(const gemm *product, int64_t first_row, int64_t first_column, const int rows) {
    const float *a = product->a + first_row * product->a_rows.stride;
    const float *b[DOT_COLUMNS];
    vec sums[DOT_ROWS][DOT_COLUMNS];
    UNROLL for (int column = 0; column < DOT_COLUMNS; column++) {
        b[column] = product->b +
                    at_most(first_column + column, product->columns - 1) * product->b_column_stride;
        sums[0][column] = sums[1][column] = vec_set(0);
    }
    int64_t whole = LEAN_LOOPS ? product->depth / LANES * LANES : 0;
    for (int64_t at = 0; at < whole; at += LANES) {
        UNROLL for (int row = 0; row < rows; row++) {
            vec factor = vec_load(a + row * product->a_rows.stride + at, LANES);
            UNROLL for (int column = 0; column < DOT_COLUMNS; column++) {
                sums[row][column] =
                    vec_fma(factor, vec_load(b[column] + at, LANES), sums[row][column]);
            }
        }
    }
    for (int64_t at = whole, depth = product->depth; at < depth; at += LANES) {
        UNROLL for (int row = 0; row < rows; row++) {
            vec factor = vec_load(a + row * product->a_rows.stride + at, depth - at);
            UNROLL for (int column = 0; column < DOT_COLUMNS; column++) {
                sums[row][column] =
                    vec_fma(factor, vec_load(b[column] + at, depth - at), sums[row][column]);
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        float *c = product->c + (first_row + row) * product->c_row_stride;
        UNROLL for (int column = 0; column < DOT_COLUMNS; column++) {
            c[at_most(first_column + column, product->columns - 1)] = vec_sum(sums[row][column]);
        }
    }
}

static void multiply_thin(const gemm *product) {
    for (int64_t first = 0; first < product->rows; first += DOT_BLOCK) {
        int64_t end = at_most(first + DOT_BLOCK, product->rows);
        for (int64_t column = 0; column < product->columns; column += DOT_COLUMNS) {
            int64_t row = first;
            for (; row + DOT_ROWS <= end; row += DOT_ROWS) {
                dot_tile(product, row, column, DOT_ROWS);
            }
            if (row < end) {
                dot_tile(product, row, column, 1);
            }
        }
    }
}

#endif
