/* Floats that are stored in fewer than 32 bits: as f16, as bf16, or in GGUF's blocks.
 *
 * A block type is a struct, and a function that widens one group of 32 of its elements. These are
 * plain loops, which each instruction set's file compiles to its own vectors. No step but the last
 * rounds, so every set gives the same bits. */
#ifndef FERRY_KERNELS_STORED_H
#define FERRY_KERNELS_STORED_H

#include "kernels/kernel.h"

#include <ferry/ops.h>
#include <string.h>

#define WIDENS static inline __attribute__((always_inline, unused))

enum {
    STORED_GROUP = 32,
    HALF_GROUP = STORED_GROUP / 2
};

/* ---- Sixteen bits ---- */

WIDENS float float_from_bits(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

WIDENS uint32_t bits_of_float(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

WIDENS uint32_t halfword_at(const uint8_t *bytes) {
    uint16_t bits;
    memcpy(&bits, bytes, sizeof bits);
    return bits;
}

/* A choice with no branch, so that loops over it become vector loops. */
WIDENS uint32_t choose_bits(bool condition, uint32_t if_true, uint32_t if_false) {
    uint32_t mask = 0 - (uint32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
}

WIDENS float bf16_at(const uint8_t *bytes) {
    return float_from_bits(halfword_at(bytes) << 16);
}

/* A subnormal f16 goes by way of an integer, since a step reads a subnormal f32 as 0. */
WIDENS float f16_at(const uint8_t *bytes) {
    uint32_t bits = halfword_at(bytes);
    int32_t magnitude = (int32_t)(bits & 0x7fff);
    uint32_t normal = ((uint32_t)magnitude << 13) + ((127 - 15) << 23);
    normal |= choose_bits(magnitude >= 0x7c00, 0x7f800000, 0);
    uint32_t subnormal = bits_of_float((float)magnitude * 0x1p-24F);
    return float_from_bits(choose_bits(magnitude < 0x400, subnormal, normal) | (bits >> 15) << 31);
}

/* ---- Blocks of 32. Scales and offsets are f16. ---- */

typedef struct q8_0 {
    uint8_t scale[2];
    int8_t levels[STORED_GROUP];
} q8_0;

WIDENS void widen_q8_0(const q8_0 *block, int group, float *restrict to) {
    (void)group;
    float scale = f16_at(block->scale);
    for (int at = 0; at < STORED_GROUP; at++) {
        to[at] = (float)block->levels[at] * scale;
    }
}

/* The low halves of the bytes are the first 16 levels, and the high halves the others. Bit i of
 * `fifths` is the fifth of level i. */
WIDENS void widen_halves(const uint8_t *nibbles, uint32_t fifths, int zero, float scale,
                         float *restrict to) {
    static const uint16_t bit[HALF_GROUP] = {0x1,    0x2,    0x4,    0x8,   0x10,  0x20,
                                             0x40,   0x80,   0x100,  0x200, 0x400, 0x800,
                                             0x1000, 0x2000, 0x4000, 0x8000};
    uint16_t first = (uint16_t)fifths, second = (uint16_t)(fifths >> 16);
    for (int at = 0; at < HALF_GROUP; at++) {
        int low = (nibbles[at] & 15) | (first & bit[at] ? 16 : 0);
        int high = nibbles[at] >> 4 | (second & bit[at] ? 16 : 0);
        to[at] = (float)(low - zero) * scale;
        to[HALF_GROUP + at] = (float)(high - zero) * scale;
    }
}

WIDENS uint32_t fifths_at(const uint8_t *bytes) {
    return halfword_at(bytes) | halfword_at(bytes + 2) << 16;
}

WIDENS void add_offset(float *to, float offset) {
    for (int at = 0; at < STORED_GROUP; at++) {
        to[at] += offset;
    }
}

typedef struct q4_0 {
    uint8_t scale[2], nibbles[HALF_GROUP];
} q4_0;

WIDENS void widen_q4_0(const q4_0 *block, int group, float *restrict to) {
    (void)group;
    widen_halves(block->nibbles, 0, 8, f16_at(block->scale), to);
}

typedef struct q4_1 {
    uint8_t scale[2], offset[2], nibbles[HALF_GROUP];
} q4_1;

WIDENS void widen_q4_1(const q4_1 *block, int group, float *restrict to) {
    (void)group;
    widen_halves(block->nibbles, 0, 0, f16_at(block->scale), to);
    add_offset(to, f16_at(block->offset));
}

typedef struct q5_0 {
    uint8_t scale[2], fifths[4], nibbles[HALF_GROUP];
} q5_0;

WIDENS void widen_q5_0(const q5_0 *block, int group, float *restrict to) {
    (void)group;
    widen_halves(block->nibbles, fifths_at(block->fifths), 16, f16_at(block->scale), to);
}

typedef struct q5_1 {
    uint8_t scale[2], offset[2], fifths[4], nibbles[HALF_GROUP];
} q5_1;

WIDENS void widen_q5_1(const q5_1 *block, int group, float *restrict to) {
    (void)group;
    widen_halves(block->nibbles, fifths_at(block->fifths), 0, f16_at(block->scale), to);
    add_offset(to, f16_at(block->offset));
}

/* ---- Blocks of 256, whose groups' scales are themselves quantised ---- */

/* Each group has a scale and a minimum of 6 bits. Those of the first four groups lie in the low
 * bits of eight bytes. Those of the others have their low 4 bits in four more bytes, and their high
 * 2 in what the first eight leave. */
typedef struct k_scales {
    uint8_t scale[2], minimum[2], packed[12];
} k_scales;

/* Two groups share 32 bytes, the first in their low halves. A group's fifth bits, if there are any,
 * are its bit of each of 32 more. */
WIDENS void widen_k_group(const k_scales *scales, const uint8_t *nibbles, const uint8_t *fifths,
                          int group, float *restrict to) {
    const uint8_t *own = scales->packed + group % 4;
    int steps = group < 4 ? own[0] & 63 : (own[8] & 15) | (own[0] >> 6) << 4;
    int drops = group < 4 ? own[4] & 63 : own[8] >> 4 | (own[4] >> 6) << 4;
    float scale = f16_at(scales->scale) * (float)steps;
    float minimum = f16_at(scales->minimum) * (float)drops;
    const uint8_t *shared = nibbles + (ptrdiff_t)(group / 2) * STORED_GROUP;
    for (int at = 0; at < STORED_GROUP; at++) {
        int level = (shared[at] >> group % 2 * 4 & 15) | (fifths ? fifths[at] >> group & 1 : 0)
                                                             << 4;
        to[at] = (float)level * scale - minimum;
    }
}

typedef struct q4_k {
    k_scales scales;
    uint8_t nibbles[128];
} q4_k;

WIDENS void widen_q4_k(const q4_k *block, int group, float *restrict to) {
    widen_k_group(&block->scales, block->nibbles, NULL, group, to);
}

typedef struct q5_k {
    k_scales scales;
    uint8_t fifths[STORED_GROUP], nibbles[128];
} q5_k;

WIDENS void widen_q5_k(const q5_k *block, int group, float *restrict to) {
    widen_k_group(&block->scales, block->nibbles, block->fifths, group, to);
}

/* Four groups share 64 bytes for their low 4 bits, and 32 for their high 2. Each half of a group
 * has a scale of 8 bits. */
typedef struct q6_k {
    uint8_t nibbles[2][2][STORED_GROUP], pairs[2][STORED_GROUP];
    int8_t steps[8][2];
    uint8_t scale[2];
} q6_k;

WIDENS void widen_q6_k(const q6_k *block, int group, float *restrict to) {
    const uint8_t *nibbles = block->nibbles[group / 4][group % 2], *pairs = block->pairs[group / 4];
    float first = f16_at(block->scale) * (float)block->steps[group][0];
    float second = f16_at(block->scale) * (float)block->steps[group][1];
    for (int at = 0; at < STORED_GROUP; at++) {
        int level = (nibbles[at] >> group / 2 % 2 * 4 & 15) | (pairs[at] >> group % 4 * 2 & 3) << 4;
        to[at] = (float)(level - 32) * (at < HALF_GROUP ? first : second);
    }
}

/* ---- Any of them ---- */

/* X(constant, struct, groups in a block) */
#define FOR_EACH_BLOCK_TYPE(X)                                                                     \
    X(FERRY_BLOCK_Q4_0, q4_0, 1)                                                                   \
    X(FERRY_BLOCK_Q4_1, q4_1, 1)                                                                   \
    X(FERRY_BLOCK_Q5_0, q5_0, 1)                                                                   \
    X(FERRY_BLOCK_Q5_1, q5_1, 1)                                                                   \
    X(FERRY_BLOCK_Q8_0, q8_0, 1)                                                                   \
    X(FERRY_BLOCK_Q4_K, q4_k, 8)                                                                   \
    X(FERRY_BLOCK_Q5_K, q5_k, 8)                                                                   \
    X(FERRY_BLOCK_Q6_K, q6_k, 8)

typedef struct block_size {
    int64_t elements, bytes;
} block_size;

/* Zeros for a number that is no ferry_block_type. */
static inline block_size size_of_block(int64_t type) {
#define SIZE_CASE(constant, name, groups)                                                          \
    case constant:                                                                                 \
        return (block_size){(int64_t)(groups)*STORED_GROUP, sizeof(name)};
    switch (type) {
        FOR_EACH_BLOCK_TYPE(SIZE_CASE)
    default:
        return (block_size){0, 0};
    }
#undef SIZE_CASE
}

/* A dense array, whose elements are counted in row-major order. It needs no alignment. */
typedef struct stored_floats {
    const uint8_t *bytes;
    ferry_type type; /* f16, bf16, or u8 for blocks */
    int64_t blocks;  /* then their ferry_block_type */
} stored_floats;

/* The node has the attribute "blocks", if this input is of u8. */
static inline stored_floats stored_input(const kernel_call *call, size_t input) {
    const ferry_operand *operand = &call->node->inputs[input];
    return (stored_floats){kernel_data(call, operand), operand->type,
                           operand->type == FERRY_U8 ? INTEGER_OF(call->node, "blocks") : 0};
}

/* The shape in elements, of blocks whose last axis counts bytes. */
static inline ferry_shape shape_of_blocks(ferry_shape shape, int64_t type) {
    block_size size = size_of_block(type);
    if (size.bytes) {
        shape.dims[shape.rank - 1] = shape.dims[shape.rank - 1] / size.bytes * size.elements;
    }
    return shape;
}

static inline void widen_groups(const stored_floats *from, uint64_t first, uint64_t end,
                                float *restrict to) {
#define WIDEN_CASE(constant, name, groups)                                                         \
    case constant:                                                                                 \
        for (uint64_t at = first; at < end; at++, to += STORED_GROUP) {                            \
            widen_##name((const name *)from->bytes + at / (groups), (int)(at % (groups)), to);     \
        }                                                                                          \
        break;
    switch (from->blocks) {
        FOR_EACH_BLOCK_TYPE(WIDEN_CASE)
    default:
        break;
    }
#undef WIDEN_CASE
}

static inline void widen_blocks(const stored_floats *from, uint64_t first, uint64_t count,
                                float *restrict to) {
    while (count > 0) {
        uint64_t group = first / STORED_GROUP, skipped = first % STORED_GROUP;
        uint64_t whole = skipped ? 0 : count / STORED_GROUP, taken = whole * STORED_GROUP;
        float part[STORED_GROUP] = {0};
        widen_groups(from, group, group + (whole ? whole : 1), whole ? to : part);
        if (!whole) {
            taken = count < STORED_GROUP - skipped ? count : STORED_GROUP - skipped;
            memcpy(to, part + skipped, (size_t)taken * sizeof *to);
        }
        first += taken, count -= taken, to += taken;
    }
}

static inline void widen_stored(const stored_floats *from, int64_t first, int64_t count,
                                float *restrict to) {
    const uint8_t *bytes = from->bytes;
    if (from->type == FERRY_BF16) {
        for (int64_t at = 0; at < count; at++) {
            to[at] = bf16_at(bytes + 2 * (first + at));
        }
    } else if (from->type == FERRY_F16) {
        for (int64_t at = 0; at < count; at++) {
            to[at] = f16_at(bytes + 2 * (first + at));
        }
    } else {
        widen_blocks(from, (uint64_t)first, (uint64_t)count, to);
    }
}

#undef WIDENS

#endif
