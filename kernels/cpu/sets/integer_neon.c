#include "kernels/cpu/integer.h"

#if defined(__aarch64__)

#define TILE_ROWS 4
#define TILE_VECTORS 2
#define HAS_DOT 0
#define SET_SYMBOL integer_neon
#define SET_EXTENSION ""

#include "kernels/cpu/sets/integer_arm.h"

INLINE ivec ivec_add_quads(ivec sums, ivec x0, ivec weights0, ivec x1, ivec weights1) {
    int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)x0), vget_low_s8((int8x16_t)weights0));
    int16x8_t high = vmull_high_s8((int8x16_t)x0, (int8x16_t)weights0);
    low = vmlal_s8(low, vget_low_s8((int8x16_t)x1), vget_low_s8((int8x16_t)weights1));
    high = vmlal_high_s8(high, (int8x16_t)x1, (int8x16_t)weights1);
    return vpadalq_s16(sums, vpaddq_s16(low, high));
}

#include "kernels/cpu/generic/integer_table.h"

#endif
