/* Packs bf16 weights for an f32 product, with no pass of their own to widen them. */
#ifndef FERRY_KERNELS_CPU_GENERIC_BFLOATS_H
#define FERRY_KERNELS_CPU_GENERIC_BFLOATS_H

#include "kernels/cpu/generic/nibbles.h"

/* One vector of columns, which are dense along the depth. Two depths are transposed as one float.
 */
INLINE void pack_deep_bfloats(const uint8_t *bytes, const gemm *b, int64_t width, float *to,
                              int64_t stride) {
    for (int64_t depth = 0; depth < b->depth; depth += (int64_t)2 * LANES) {
        int64_t left = b->depth - depth;
        vec pairs[LANES];
        load_words(pairs, bytes + 2 * depth, 2 * b->b_column_stride, width, 2 * left);
        UNROLL for (int64_t at = 0; at < LANES; at++) {
            if (2 * at < left) {
                float *first = to + (depth + 2 * at) * stride;
                vec_store(first, (vec)((vec_bits)pairs[at] << 16), LANES);
                vec_store(first + stride, (vec)((vec_bits)pairs[at] & 0xffff0000), LANES);
            }
        }
    }
}

INLINE void pack_wide_bfloats(const uint8_t *bytes, const gemm *b, int64_t rows, int64_t width,
                              float *to, int64_t stride) {
    for (int64_t row = 0; row < rows; row++) {
        uint16_t halves[LANES] = {0};
        memcpy(halves, bytes + 2 * row * b->b_depths.stride, 2 * (size_t)width);
        vec_store(to + row * stride, vec_from_bfloats(halves), LANES);
    }
}

/* Either way, it reads a few runs at a time, each from end to end. */
static void pack_bfloats(const uint8_t *bytes, const gemm *product, float *packed) {
    const gemm b = *product;
    bool across = b.b_column_stride == 1;
    for (int64_t first = 0; first < (across ? b.depth : 1); first += LANES) {
        int64_t rows = at_most(b.depth - first, LANES);
        for (int64_t column = 0; column < b.columns; column += LANES) {
            int64_t panel = column / PANEL_WIDTH * PANEL_WIDTH, width = b.columns - column;
            int64_t stride = whole_vectors(at_most(b.columns - panel, PANEL_WIDTH));
            float *to = packed + panel * whole_vectors(b.depth) + first * stride + (column - panel);
            const uint8_t *from =
                bytes + 2 * (first * b.b_depths.stride + column * b.b_column_stride);
            if (!across) {
                pack_deep_bfloats(from, &b, width, to, stride);
            } else if (width >= LANES) {
                pack_wide_bfloats(from, &b, rows, LANES, to, stride);
            } else {
                pack_wide_bfloats(from, &b, rows, width, to, stride);
            }
        }
    }
}

#endif
