#include "kernels/cpu/simd.h"

#if defined(__aarch64__)

#define LANES 4
/* Each of a tile's six rows needs a register for its factor, so four vectors would spill. */
#define TILE_VECTORS 3
#define LEAN_LOOPS 1
#define SET_SYMBOL simd_neon
#define SET_NAME "neon"
#define SET_TITLE "NEON"

#include "kernels/cpu/sets/wrapper.h"

#include <arm_neon.h>

INLINE vec vec_set(float value) {
    return vdupq_n_f32(value);
}

INLINE vec vec_load_part(const float *from, int64_t count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void vec_store_part(float *to, vec value, int64_t count) {
    to[0] = value[0];
    if (count > 1) {
        to[1] = value[1];
    }
    if (count > 2) {
        to[2] = value[2];
    }
}

INLINE vec vec_from_bfloats(const uint16_t *bits) {
    return (vec)vshll_n_u16(vld1_u16(bits), 16);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

/* With the intrinsic, GCC moves a tile's sums from register to register, and spills some. */
#define FMA_IF_LANE(number)                                                                        \
    if (lane == (number)) {                                                                        \
        __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #number "]" : "+w"(c) : "w"(b), "w"(a));       \
    }

INLINE vec vec_fma_lane(vec a, int lane, vec b, vec c) {
    FMA_IF_LANE(0)
    FMA_IF_LANE(1)
    FMA_IF_LANE(2)
    FMA_IF_LANE(3)
    return c;
}

INLINE vec vec_sqrt(vec x) {
    return vsqrtq_f32(x);
}

INLINE vec vec_above(vec a, vec b) {
    return vmaxq_f32(a, b);
}

INLINE vec vec_below(vec a, vec b) {
    return vminq_f32(a, b);
}

INLINE float vec_sum(vec x) {
    return vaddvq_f32(x);
}

INLINE float vec_largest(vec x) {
    return vmaxvq_f32(x);
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec low02 = vzip1q_f32(rows[0], rows[2]);
    vec high02 = vzip2q_f32(rows[0], rows[2]);
    vec low13 = vzip1q_f32(rows[1], rows[3]);
    vec high13 = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(low02, low13);
    rows[1] = vzip2q_f32(low02, low13);
    rows[2] = vzip1q_f32(high02, high13);
    rows[3] = vzip2q_f32(high02, high13);
}

INLINE vec vec_previous(vec before, vec x) {
    return vextq_f32(before, x, LANES - 1);
}

INLINE vec vec_next(vec x, vec after) {
    return vextq_f32(x, after, 1);
}

INLINE vec vec_swap_pairs(vec x) {
    return vrev64q_f32(x);
}

#include "kernels/cpu/generic/table.h"

#endif
