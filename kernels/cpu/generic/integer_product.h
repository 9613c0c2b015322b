/* Products of windows and packed weights. A block of columns stays in cache while the windows go
 * past it, a tile of rows at a time. A tile's sums run over the whole depth in registers, and a
 * strip of a few tiles is finished while it is in cache. */
#ifndef FERRY_KERNELS_CPU_GENERIC_INTEGER_PRODUCT_H
#define FERRY_KERNELS_CPU_GENERIC_INTEGER_PRODUCT_H

#include "kernels/cpu/generic/integer_packing.h"

enum {
    BLOCK_SIZE = 16384, /* bytes of weights, unless one chunk of columns has more */
    MOST_BLOCK_COLUMNS = 192,
    STRIP_ROWS = 16 / TILE_ROWS * TILE_ROWS
};

INLINE int16_t canvas_value(uint8_t byte) {
    return (int16_t)(SIGNED_CANVAS ? (int8_t)byte : byte);
}

static void to_canvas(void *to, const uint8_t *from, int64_t count, uint8_t flip, bool wide) {
    if (HAS_DOT || !wide) {
        for (int64_t at = 0; at < count; at += CHUNK) {
            ivec_bytes bytes = (ivec_bytes)ivec_load_left(from + at, count - at) ^ flip;
            ivec_store_left((uint8_t *)to + at, (ivec)bytes, count - at);
        }
        return;
    }
    int16_t *restrict halves = to;
    for (int64_t at = 0; at < count; at++) {
        halves[at] = canvas_value(from[at] ^ flip);
    }
}

INLINE int64_t block_columns(int64_t quads, bool wide) {
    int64_t chunks = BLOCK_SIZE / (quads * QUAD * CHUNK * (wide ? 2 : 1));
    return at_most((chunks > 1 ? chunks : 1) * CHUNK, MOST_BLOCK_COLUMNS);
}

static int64_t product_room(const integer_matrix *matrix) {
    int64_t quads = matrix_quads(matrix);
    int64_t wide_block = block_columns(quads, true) * quads * QUAD * (int64_t)sizeof(int16_t);
    return wide_block * !HAS_DOT;
}

/* Makes two of each slice: the pairs of depths 0 and 1, and those of 2 and 3. */
static void widen_slices(const int8_t *slices, int64_t count, char *wide) {
    for (; count > 0; count--, slices += SLICE_SIZE, wide += (int64_t)2 * SLICE_SIZE) {
        UNROLL for (int64_t at = 0; at < SLICE_SIZE; at += CHUNK) {
            ivec quads = ivec_load(slices + at);
            ivec even = (ivec)((ivec_halves)((vec_bits)quads << 8) >> 8);
            ivec odd = (ivec)((ivec_halves)quads >> 8);
            ivec_store_left(wide + at, ivec_arrange_pairs(even), CHUNK);
            ivec_store_left(wide + SLICE_SIZE + at, ivec_arrange_pairs(odd), CHUNK);
        }
    }
}

/* Some panels. */
typedef struct block {
    int64_t first_column, columns;
    const int32_t *starts, *slice_quads; /* the first from the block's first panel */
    const char *slices;                  /* from the block's first */
} block;

typedef ivec strip[MOST_BLOCK_COLUMNS / CHUNK][STRIP_ROWS][4];
typedef ivec tile[TILE_ROWS][TILE_VECTORS];

/* One step takes a quad; or two, where they are matched. */
INLINE void multiply_step(tile sums, const char *const x[TILE_ROWS], int64_t first, int64_t second,
                          const char *weights, const int rows, const int vectors, const bool wide) {
    ivec factors[2][TILE_VECTORS];
    UNROLL for (int64_t part = 0; part < vectors; part++) {
        factors[0][part] = ivec_load(weights + part * CHUNK);
        factors[1][part] = ivec_load(weights + (HAS_DOT ? 0 : SLICE_SIZE) + part * CHUNK);
    }
    UNROLL for (int row = 0; row < rows; row++) {
        ivec x0 = ivec_repeat(x[row] + first);
        ivec x1 = ivec_repeat(x[row] + second);
        UNROLL for (int part = 0; part < vectors; part++) {
            ivec *sum = &sums[row][part];
#if HAS_DOT
            (void)x1;
            (void)wide;
            *sum = ivec_add_quad(*sum, x0, factors[0][part]);
#else
            if (wide) {
                *sum = ivec_add_pair(*sum, ivec_arrange_pairs(x0), factors[0][part]);
                *sum = ivec_add_pair(*sum, ivec_arrange_pairs(x1), factors[1][part]);
            } else {
                *sum = ivec_add_quads(*sum, x0, factors[0][part], x1, factors[1][part]);
            }
#endif
        }
    }
}

INLINE void multiply_tile(const block *block, const char *const x[TILE_ROWS], const int64_t *taps,
                          int64_t panel, ivec *result, const int rows, const int vectors,
                          const bool wide) {
    tile sums;
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int part = 0; part < vectors; part++) {
            sums[row][part] = ivec_set(0);
        }
    }
    int64_t start = block->starts[panel];
    int64_t count = block->starts[panel + 1] - start;
    const char *weights = block->slices + (start - block->starts[0]) * SLICE_SIZE * (wide ? 2 : 1);
    if (HAS_DOT || wide) {
        const int64_t size = wide ? 2 : 1;
        for (const int64_t *end = taps + count; taps < end; taps++, weights += size * SLICE_SIZE) {
            multiply_step(sums, x, *taps * size, (*taps + (wide ? 2 : 0)) * size, weights, rows,
                          vectors, wide);
        }
    } else {
        const int32_t *quad = block->slice_quads + start;
        for (const int32_t *end = quad + count; quad < end; quad += 2) {
            multiply_step(sums, x, taps[quad[0]], taps[quad[1]], weights, rows, vectors, false);
            weights += (int64_t)2 * SLICE_SIZE;
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int part = 0; part < vectors; part++) {
            result[row * 4 + part] = sums[row][part];
        }
    }
}

/* Takes tiles of `rows` from `row` of the strip while it can, and returns where it stopped. */
INLINE int64_t multiply_tiles(const block block, int64_t row, const integer_windows windows,
                              strip sums, const int rows, const bool wide) {
    for (; row + rows <= windows.count; row += rows) {
        const char *x[TILE_ROWS];
        UNROLL for (int at = 0; at < rows; at++) {
            x[at] = (const char *)windows.canvas + windows.corners[row + at] * (wide ? 2 : 1);
        }
        for (uint64_t column = 0; column < (uint64_t)block.columns; column += PANEL) {
            int64_t left = block.columns - (int64_t)column;
            int64_t panel = (int64_t)(column / PANEL);
            ivec *result = &sums[column / CHUNK][row][column % CHUNK / LANES];
            if (left > PANEL / 2) {
                multiply_tile(&block, x, windows.taps, panel, result, rows, TILE_VECTORS, wide);
            } else if (TILE_VECTORS > 2 && left > LANES) {
                multiply_tile(&block, x, windows.taps, panel, result, rows, TILE_VECTORS / 2, wide);
            } else {
                multiply_tile(&block, x, windows.taps, panel, result, rows, 1, wide);
            }
        }
    }
    return row;
}

/* It is a function of its own so that a tile has every register. */
__attribute__((noinline)) static void
multiply_strip(const block *block, const integer_windows *windows, strip sums, bool wide) {
    if (!HAS_DOT && wide) {
        int64_t row = multiply_tiles(*block, 0, *windows, sums, TILE_ROWS, true);
        multiply_tiles(*block, row, *windows, sums, 1, true);
    } else {
        int64_t row = multiply_tiles(*block, 0, *windows, sums, TILE_ROWS, false);
        multiply_tiles(*block, row, *windows, sums, 1, false);
    }
}

static uint32_t sum_window(const integer_product *product, int64_t row) {
    const integer_windows *windows = &product->windows;
    int64_t length = product->matrix->run_length;
    bool wide = !HAS_DOT && product->packed->wide;
    uint32_t sum = 0;
    for (int64_t quad = 0; quad < windows->tap_count; quad += (length + QUAD - 1) / QUAD) {
        int64_t first = windows->corners[row] + windows->taps[quad];
        for (int64_t at = first; wide && at < first + length; at++) {
            int32_t element = ((const int16_t *)windows->canvas)[at];
            sum += (uint32_t)element;
        }
        for (int64_t at = first; !wide && at < first + length; at++) {
            int32_t element = canvas_value(((const uint8_t *)windows->canvas)[at]);
            sum += (uint32_t)element;
        }
    }
    return sum;
}

static void take_off_zeros(const integer_product *product, const block *block, int64_t first_row,
                           int64_t rows, strip sums) {
    for (int64_t row = 0; row < rows; row++) {
        uint32_t total = sum_window(product, first_row + row);
        for (int64_t at = 0; at < block->columns; at += LANES) {
            ivec *sum = &sums[at / CHUNK][row][at % CHUNK / LANES];
            vec_bits zeros = (vec_bits)ivec_load(product->zeros + block->first_column + at);
            *sum = (ivec)((vec_bits)*sum - zeros * total);
        }
    }
}

INLINE void finish_rows(const integer_results *results, const rounding *rounding,
                        ivec sums[STRIP_ROWS][4], int64_t first_row, int64_t rows, int64_t column,
                        int64_t left, const bool bytes) {
    const column_terms terms = terms_at(results, column);
    for (int64_t row = 0; row < rows; row++) {
        finish_chunk(results, rounding, &terms, sums[row], first_row + row, column, left, bytes);
    }
}

static void finish_strip(const integer_results *shared, const block *block, strip sums,
                         int64_t first_row, int64_t rows) {
    const integer_results results = *shared; /* which no store can then change */
    const rounding rounding = rounding_of(&results.range);
    int64_t column = block->first_column;
    for (int64_t left = block->columns; left > 0; left -= CHUNK, column += CHUNK, sums++) {
        if (!results_are_bytes(&results)) {
            finish_rows(&results, &rounding, *sums, first_row, rows, column, left, false);
        } else if (!COMPACT && left >= CHUNK) {
            finish_rows(&results, &rounding, *sums, first_row, rows, column, CHUNK, true);
        } else if (!COMPACT && left == CHUNK / 2) {
            finish_rows(&results, &rounding, *sums, first_row, rows, column, CHUNK / 2, true);
        } else {
            finish_rows(&results, &rounding, *sums, first_row, rows, column, left, true);
        }
    }
}

static void multiply(const integer_product *product) {
    const char *packed = (const char *)product->packed;
    packed_layout layout = layout_of(product->matrix);
    bool wide = !HAS_DOT && product->packed->wide;
    int64_t width = block_columns(layout.quads, wide);
    block block = {.slice_quads = (const int32_t *)(packed + layout.slice_quads)};
    strip sums;
    /* The last chunk's lanes past the last column are computed with, and never stored. */
    int64_t last = (product->end_column - product->first_column - 1) % width / CHUNK;
    memset(sums[last], 0, sizeof *sums);
    for (int64_t column = product->first_column; column < product->end_column; column += width) {
        block.first_column = column;
        block.columns = at_most(product->end_column - column, width);
        block.starts = (const int32_t *)(packed + layout.starts) + column / PANEL;
        block.slices = packed + layout.slices + (int64_t)block.starts[0] * SLICE_SIZE;
        if (wide) {
            widen_slices((const int8_t *)block.slices,
                         (block.columns + PANEL - 1) / PANEL * layout.quads, product->room);
            block.slices = product->room;
        }
        integer_windows windows = product->windows;
        for (int64_t row = 0; row < product->windows.count; row += STRIP_ROWS) {
            windows.corners = product->windows.corners + row;
            windows.count = at_most(product->windows.count - row, STRIP_ROWS);
            multiply_strip(&block, &windows, sums, wide);
            if (product->zeros) {
                take_off_zeros(product, &block, row, windows.count, sums);
            }
            finish_strip(&product->results, &block, sums, row, windows.count);
        }
    }
}

#endif
