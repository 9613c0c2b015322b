/* The wrappers that NEON shares with its dot-product extension. */
#ifndef FERRY_KERNELS_CPU_SETS_INTEGER_ARM_H
#define FERRY_KERNELS_CPU_SETS_INTEGER_ARM_H

#define LANES 4
#define SIGNED_CANVAS 1
#define PAIRS_APART 1

#include "kernels/cpu/sets/integer_wrapper.h"

#include <arm_neon.h>
#include <string.h>

INLINE vec vec_at_least(vec x, vec bound) {
    return vmaxnmq_f32(x, bound);
}

INLINE vec vec_at_most(vec x, vec bound) {
    return vminnmq_f32(x, bound);
}

INLINE ivec ivec_widen(const uint8_t *from) {
    uint32_t bytes = 0;
    memcpy(&bytes, from, sizeof bytes);
    return (ivec)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32(bytes))));
}

INLINE ivec_bytes ivec_narrow(const ivec values[4]) {
    return vuzp1q_u8((uint8x16_t)vuzp1q_s16((int16x8_t)values[0], (int16x8_t)values[1]),
                     (uint8x16_t)vuzp1q_s16((int16x8_t)values[2], (int16x8_t)values[3]));
}

INLINE ivec ivec_arrange_pairs(ivec pairs) {
    return (ivec)vqtbl1q_u8((uint8x16_t)pairs,
                            (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

INLINE ivec ivec_add_pair(ivec sums, ivec x, ivec weights) {
    sums = vmlal_s16(sums, vget_low_s16((int16x8_t)x), vget_low_s16((int16x8_t)weights));
    return vmlal_high_s16(sums, (int16x8_t)x, (int16x8_t)weights);
}

INLINE void ivec_pair_bytes(ivec_bytes first, ivec_bytes second, ivec pairs[4]) {
    uint8x16_t low = (uint8x16_t)vzip1q_u32((uint32x4_t)first, (uint32x4_t)second);
    uint8x16_t high = (uint8x16_t)vzip2q_u32((uint32x4_t)first, (uint32x4_t)second);
    pairs[0] = (ivec)vmovl_u8(vget_low_u8(low));
    pairs[1] = (ivec)vmovl_high_u8(low);
    pairs[2] = (ivec)vmovl_u8(vget_low_u8(high));
    pairs[3] = (ivec)vmovl_high_u8(high);
}

INLINE void ivec_restore_order(ivec values[4]) {
    (void)values;
}

#endif
