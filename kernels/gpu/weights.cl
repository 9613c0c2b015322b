/* The real values of weights that are stored in fewer than 32 bits, with a work-item for each. */

#ifndef WEIGHT_HELPERS
#define WEIGHT_HELPERS
/* kernels/stored.h describes the blocks. They have no alignment, so they are read by the byte. */
FUNCTION float f16_at(GLOBAL const u8 *bytes) {
    return from_f16((f16)(bytes[0] | bytes[1] << 8));
}

FUNCTION int nibble_at(GLOBAL const u8 *nibbles, u32 at) {
    return nibbles[at % 16] >> at / 16 * 4 & 15;
}

FUNCTION int five_bits_at(GLOBAL const u8 *fifths, u32 at) {
    return nibble_at(fifths + 4, at) | (fifths[at / 8] >> at % 8 & 1) << 4;
}

/* Each of these gives element `at` of a block. */
FUNCTION float widen_q4_0(GLOBAL const u8 *block, u32 at) {
    return (float)(nibble_at(block + 2, at) - 8) * f16_at(block);
}

FUNCTION float widen_q4_1(GLOBAL const u8 *block, u32 at) {
    return (float)nibble_at(block + 4, at) * f16_at(block) + f16_at(block + 2);
}

FUNCTION float widen_q5_0(GLOBAL const u8 *block, u32 at) {
    return (float)(five_bits_at(block + 2, at) - 16) * f16_at(block);
}

FUNCTION float widen_q5_1(GLOBAL const u8 *block, u32 at) {
    return (float)five_bits_at(block + 4, at) * f16_at(block) + f16_at(block + 2);
}

FUNCTION float widen_q8_0(GLOBAL const u8 *block, u32 at) {
    return (float)(i8)block[2 + at] * f16_at(block);
}

FUNCTION float widen_k(GLOBAL const u8 *block, GLOBAL const u8 *nibbles, int fifth, u32 at) {
    u32 group = at / 32;
    GLOBAL const u8 *own = block + 4 + group % 4;
    int steps = group < 4 ? own[0] & 63 : (own[8] & 15) | own[0] >> 6 << 4;
    int drops = group < 4 ? own[4] & 63 : own[8] >> 4 | own[4] >> 6 << 4;
    int level = (nibbles[group / 2 * 32 + at % 32] >> group % 2 * 4 & 15) | fifth << 4;
    return (float)level * (f16_at(block) * (float)steps) - f16_at(block + 2) * (float)drops;
}

FUNCTION float widen_q4_k(GLOBAL const u8 *block, u32 at) {
    return widen_k(block, block + 16, 0, at);
}

FUNCTION float widen_q5_k(GLOBAL const u8 *block, u32 at) {
    return widen_k(block, block + 48, block[16 + at % 32] >> at / 32 & 1, at);
}

FUNCTION float widen_q6_k(GLOBAL const u8 *block, u32 at) {
    int low = block[at / 128 * 64 + at % 64] >> at / 64 % 2 * 4 & 15;
    int high = block[128 + at / 128 * 32 + at % 32] >> at / 32 % 4 * 2 & 3;
    return (float)((low | high << 4) - 32) * (f16_at(block + 208) * (float)(i8)block[192 + at / 16]);
}
#endif

#ifdef WANT_widen
/* REAL(at) gives an element of `stored`, which is of type STORED. */
KERNEL NAME(BUFFER(stored), RESULT, level_parameters p) {
    BIND(const STORED, stored);
    u32 item = ITEM_INDEX;
    if (item < p.count) {
        EMIT(item, REAL(item));
    }
}
#endif

#ifdef WANT_dequantize
/* The levels and zero points are of type LEVEL. With PAIRED, a byte holds two levels. */
KERNEL NAME(BUFFER(levels), BUFFER(scales), BUFFER(zeros), RESULT, level_parameters p) {
    BIND(const LEVEL, levels);
    BIND(const float, scales);
    BIND(const LEVEL, zeros);
    SPECIALIZE(level_parameters);
    u32 item = ITEM_INDEX;
    if (item >= p.count) {
        return;
    }
    u32 group = item / p.inner % p.length;
    if (p.block_size) {
        u32 blocks = (p.length + p.block_size - 1) / p.block_size;
        group = (item / p.inner / p.length * blocks + group / p.block_size) * p.inner + item % p.inner;
    }
    i64 level = levels[PAIRED ? item / 2 : item];
    if (PAIRED) {
        int sign = (LEVEL)-1 < 0 ? 8 : 0;
        level = ((level >> item % 2 * 4 & 15) ^ sign) - sign;
    }
    EMIT(item, (float)(level - zeros[group * p.zero_step]) * scales[group]);
}
#endif

#ifdef WANT_clear_later_rows
/* Of `y`, whose rows have `p.inner` elements. */
KERNEL NAME(BUFFER(kept), BUFFER(y), level_parameters p) {
    BIND(const i64, kept);
    BIND(float, y);
    int item = ITEM_INDEX;
    if (item < p.count && item / p.inner >= *kept) {
        y[item] = 0;
    }
}
#endif
