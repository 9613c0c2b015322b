/* Packs 4-bit weights for an f32 product. Eight of them are transposed as one float, so that a
 * vector then holds eight depths of as many columns as it has lanes. */
#ifndef FERRY_KERNELS_CPU_GENERIC_NIBBLES_H
#define FERRY_KERNELS_CPU_GENERIC_NIBBLES_H

#include "kernels/cpu/generic/packed_gemm.h"

/* vec_load_columns, from bytes that may have any alignment. */
INLINE void load_words(vec turned[LANES], const uint8_t *from, int64_t stride, int64_t columns,
                       int64_t size) {
    if (columns >= LANES && size >= (int64_t)sizeof(vec)) {
        UNROLL for (int column = 0; column < LANES; column++) {
            memcpy(&turned[column], from + column * stride, sizeof(vec));
        }
    } else {
        memset(turned, 0, LANES * sizeof(vec));
        for (int64_t column = 0; column < at_most(columns, LANES); column++) {
            memcpy(&turned[column], from + column * stride, (size_t)at_most(size, sizeof(vec)));
        }
    }
    vec_transpose(turned);
}

/* One vector of columns. `stride` is that of the packed depths. */
INLINE void pack_nibble_vector(const simd_nibbles *b, int64_t column, int64_t width, float *packed,
                               int64_t stride) {
    const uint8_t *bytes = b->bytes + column * b->stride / 2;
    uint32_t flips = b->is_signed ? 0x88888888 : 0; /* which make them unsigned, and add 8 */
    int32_t sign = b->is_signed ? 0x80 : 0;
    int64_t blocks = (b->stride + b->block_size - 1) / b->block_size;
    int64_t block = b->first / b->block_size;
    int64_t block_end = b->first;
    int64_t end = b->first + b->depth;
    vec scales = vec_set(0);
    vec_mask zeros = {0};
    for (int64_t depth = b->first; depth < end;) {
        vec turned[LANES];
        load_words(turned, bytes + depth / 2, b->stride / 2, width, (end - depth) / 2);
        for (int word = 0; word < LANES && depth < end; word++, depth += WORD_NIBBLES) {
            if (depth >= block_end) {
                UNROLL for (int lane = 0; lane < LANES; lane++) {
                    int64_t group = (column + at_most(lane, width - 1)) * blocks + block;
                    scales[lane] = b->scales[group];
                    zeros[lane] = b->zeros[group * b->zero_step];
                }
                zeros = (zeros ^ sign) - sign + (int32_t)(flips & 0xf);
                block_end = ++block * b->block_size;
            }
            vec_bits nibbles = (vec_bits)turned[word] ^ flips;
            UNROLL for (int at = 0; at < WORD_NIBBLES; at++, packed += stride) {
                vec_mask levels = (vec_mask)(nibbles >> 4 * at & 0xf) - zeros;
                vec_store(packed, __builtin_convertvector(levels, vec) * scales, LANES);
            }
        }
    }
}

static void pack_nibbles(const simd_nibbles *shared, float *packed) {
    const simd_nibbles b = *shared;
    for (int64_t column = 0; column < b.columns; column += LANES) {
        int64_t panel = column / PANEL_WIDTH * PANEL_WIDTH;
        float *to = packed + panel * whole_vectors(b.depth) + (column - panel);
        int64_t stride = whole_vectors(at_most(b.columns - panel, PANEL_WIDTH));
        for (int64_t ahead = column + LANES; ahead < column + (int64_t)2 * LANES; ahead++) {
            fetch_lines((const void *)b.bytes, (ahead * b.stride + b.first) / WORD_NIBBLES,
                        GEMM_DEPTH / WORD_NIBBLES + LINE);
        }
        if (b.columns - column >= LANES) {
            pack_nibble_vector(&b, column, LANES, to, stride);
        } else {
            pack_nibble_vector(&b, column, b.columns - column, to, stride);
        }
    }
}

#endif
