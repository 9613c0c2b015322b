/* Between f32 and the types of 16 bits. */
#ifndef FERRY_KERNELS_CPU_GENERIC_NARROW_H
#define FERRY_KERNELS_CPU_GENERIC_NARROW_H

#include "kernels/cpu/generic/vector.h"
#include "kernels/stored.h"

static __attribute__((noinline)) void widen(const stored_floats *from, int64_t first, int64_t count,
                                            float *to) {
    widen_stored(from, first, count, to);
}

/* Drops so many low bits. A tie goes to the even neighbour. */
INLINE uint32_t round_bits(uint32_t bits, const int dropped) {
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

INLINE uint32_t bf16_magnitude(int32_t bits) {
    return choose_bits(bits > 0x7f800000, 0x7fc0, round_bits((uint32_t)bits, 16));
}

/* Adding a half leaves a subnormal's steps, of 2^-24, in the low bits of the sum. */
INLINE uint32_t f16_magnitude(int32_t bits) {
    uint32_t subnormal = bits_of_float(float_from_bits((uint32_t)bits) + 0.5F) & 0x7ff;
    uint32_t normal = round_bits((uint32_t)bits - ((127 - 15) << 23), 13);
    uint32_t finite = choose_bits(bits < (127 - 14) << 23, subnormal, normal);
    return choose_bits(bits < (127 + 16) << 23, finite,
                       choose_bits(bits > 0x7f800000, 0x7e00, 0x7c00));
}

INLINE void narrow_to(const ferry_type type, const float *from, int64_t count, uint16_t *to) {
    for (int64_t at = 0; at < count; at++) {
        uint32_t bits = bits_of_float(from[at]);
        int32_t size = (int32_t)(bits & ~SIGN_BIT);
        to[at] = (uint16_t)((bits >> 31) << 15 |
                            (type == FERRY_F16 ? f16_magnitude(size) : bf16_magnitude(size)));
    }
}

static __attribute__((noinline)) void narrow(ferry_type type, const float *from, int64_t count,
                                             uint16_t *to) {
    if (type == FERRY_F16) {
        narrow_to(FERRY_F16, from, count, to);
    } else {
        narrow_to(FERRY_BF16, from, count, to);
    }
}

static void row_widen(const kernel_row *row) {
    widen(&(stored_floats){row->inputs[0], row->node->inputs->type, 0}, 0, row->count, row->output);
}

static void row_narrow(const kernel_row *row) {
    narrow(row->node->outputs->type, row->inputs[0], row->count, row->output);
}

#endif
