/* For any processor: the compiler maps these vectors to what the baseline has, or to scalars. */
#include "kernels/cpu/simd.h"

#define LANES 4
#define TILE_VECTORS 2
#define SET_SYMBOL simd_portable
#define SET_NAME "portable"
#define SET_TITLE "portable C"

#include "kernels/cpu/sets/wrapper.h"

#include <math.h>

INLINE vec vec_set(float value) {
    return (vec){value, value, value, value};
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
    return (vec)((vec_bits){bits[0], bits[1], bits[2], bits[3]} << 16);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec vec_sqrt(vec x) {
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE vec vec_above(vec a, vec b) {
    return (vec)(((a > b) & (vec_mask)a) | (~(a > b) & (vec_mask)b));
}

INLINE vec vec_below(vec a, vec b) {
    return (vec)(((a < b) & (vec_mask)a) | (~(a < b) & (vec_mask)b));
}

INLINE float vec_sum(vec x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

INLINE float vec_largest(vec x) {
    float low = x[0] > x[1] ? x[0] : x[1];
    float high = x[2] > x[3] ? x[2] : x[3];
    return low > high ? low : high;
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec old[LANES] = {rows[0], rows[1], rows[2], rows[3]};
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        rows[lane] = (vec){old[0][lane], old[1][lane], old[2][lane], old[3][lane]};
    }
}

INLINE vec vec_previous(vec before, vec x) {
    return (vec){before[3], x[0], x[1], x[2]};
}

INLINE vec vec_next(vec x, vec after) {
    return (vec){x[1], x[2], x[3], after[0]};
}

INLINE vec vec_swap_pairs(vec x) {
    return (vec){x[1], x[0], x[3], x[2]};
}

#include "kernels/cpu/generic/table.h"
