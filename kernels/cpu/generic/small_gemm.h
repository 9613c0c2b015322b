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

/* Asks the cache for an address at every second depth of the large tiles, so that requests never
 * come together. It may pass an array's end. */
typedef struct trickle {
    uintptr_t next, end, step;
    const simd_upcoming *upcoming;
    int taken; /* of its arrays */
} trickle;

INLINE void refill(trickle *trickle) {
    const simd_upcoming *upcoming = trickle->upcoming;
    if (trickle->next >= trickle->end && trickle->taken < upcoming->count) {
        trickle->next = (uintptr_t)upcoming->arrays[trickle->taken];
        trickle->end =
            trickle->next + (uintptr_t)upcoming->lengths[trickle->taken++] * sizeof(float);
    }
}

/* The bytes between requests that gets through `floats` in `depths`. */
INLINE uintptr_t pace_for(int64_t floats, int64_t depths) {
    return (uintptr_t)at_most(2 * floats * (int64_t)sizeof(float) / depths + 1,
                              LINE * sizeof(float));
}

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
    /* Left to itself, GCC gives the rows more registers than there are. */
    __asm__("" : "+r"(a[0]), "+r"(a[1]), "+r"(*b));
}

INLINE void multiply_small_tile(small_panel *panel, trickle *trickle, const int rows,
                                const int vectors) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int part = 0; part < vectors; part++) {
            sums[row][part] = vec_set(0);
        }
    }
    const float *a[2] = {panel->a, panel->a + (rows > 3 ? 3 * panel->a_row_stride : 0)};
    const float *b = panel->b;
    int64_t left = panel->depth;
    if (vectors == TILE_VECTORS && rows >= 4) {
        uintptr_t next = trickle->next, step = trickle->step;
        bool written = trickle->taken && trickle->taken <= trickle->upcoming->written;
        _Pragma("GCC unroll 1") for (; left >= 2; left -= 2, next += step) {
            multiply_small_depth(panel, a, &b, sums, rows, vectors);
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): only an address, which is never read */
            const void *address = (const void *)next;
            written ? __builtin_prefetch(address, 1, 2) : __builtin_prefetch(address, 0, 2);
            multiply_small_depth(panel, a, &b, sums, rows, vectors);
        }
        trickle->next = next;
    }
    for (; left > 0; left--) {
        multiply_small_depth(panel, a, &b, sums, rows, vectors);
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

typedef void small_tile(small_panel *panel, trickle *trickle);

/* Each is a function, so that it has all the registers. */
#define SMALL_TILE(rows, vectors)                                                                  \
    static void small_tile_##rows##_##vectors(small_panel *panel, trickle *trickle) {              \
        multiply_small_tile(panel, trickle, (rows), (vectors));                                    \
    }
#define SMALL_TILE_NAME(rows, vectors) small_tile_##rows##_##vectors,
#define EACH_HEIGHT(take, vectors)                                                                 \
    take(1, vectors) take(2, vectors) take(3, vectors) take(4, vectors) take(5, vectors)           \
        take(6, vectors)
#if TILE_VECTORS == 2
#define EACH_TILE(take) EACH_HEIGHT(take, 1) EACH_HEIGHT(take, 2)
#elif TILE_VECTORS == 3
#define EACH_TILE(take) EACH_HEIGHT(take, 1) EACH_HEIGHT(take, 2) EACH_HEIGHT(take, 3)
#else
#define EACH_TILE(take)                                                                            \
    EACH_HEIGHT(take, 1) EACH_HEIGHT(take, 2) EACH_HEIGHT(take, 3) EACH_HEIGHT(take, 4)
#endif

EACH_TILE(SMALL_TILE)

INLINE void multiply_small_rows(small_panel *panel, trickle *trickle, int64_t left,
                                int64_t vectors) {
    static small_tile *const tiles[] = {EACH_TILE(SMALL_TILE_NAME)};
    _Static_assert(sizeof tiles / sizeof *tiles == (size_t)TILE_ROWS * TILE_VECTORS,
                   "one of each shape");
    while (left > 0) {
        /* Seven or eight rows are better made by two short tiles. */
        int64_t rows = left == 7 || left == 8 ? 4 : at_most(left, TILE_ROWS);
        refill(trickle);
        tiles[(vectors - 1) * TILE_ROWS + rows - 1](panel, trickle);
        left -= rows;
    }
}

static void multiply_small(const gemm *product, const simd_upcoming *upcoming) {
    if (product->columns % LANES && !(product->roomy && product->packed_depth)) {
        multiply(product);
        return;
    }
    static const simd_upcoming nothing;
    trickle trickle = {(uintptr_t)product->b, .upcoming = upcoming ? upcoming : &nothing};
    if (upcoming) {
        int64_t floats = upcoming->count ? 0 : product->depth * product->columns;
        for (int at = 0; at < upcoming->count; at++) {
            floats += upcoming->lengths[at] / 4 * 5; /* for what passes the ends */
        }
        trickle.step =
            pace_for(floats, (product->rows + TILE_ROWS - 1) / TILE_ROWS * product->depth *
                                 ((product->columns + PANEL_WIDTH - 1) / PANEL_WIDTH));
    }
    for (int64_t column = 0; column < product->columns; column += PANEL_WIDTH) {
        for (int64_t first = 0; first < product->depth; first += GEMM_DEPTH) {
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
            if (upcoming && !upcoming->count) {
                trickle.next = (uintptr_t)(panel.b + panel.depth * panel.b_stride);
            }
            int64_t width = whole_vectors(at_most(product->columns - column, PANEL_WIDTH));
            multiply_small_rows(&panel, &trickle, product->rows, width / LANES);
        }
    }
}

#endif
