#include "kernels/cpu/integer.h"

#if defined(__aarch64__)

#define TILE_ROWS 5
#define TILE_VECTORS 4
#define HAS_DOT 1
#define SET_SYMBOL integer_neon_dot
#define SET_EXTENSION " with dot products"

#include "kernels/cpu/sets/integer_arm.h"

INLINE ivec ivec_add_quad(ivec sums, ivec x, ivec weights) {
    return vdotq_s32(sums, (int8x16_t)x, (int8x16_t)weights);
}

#include "kernels/cpu/generic/integer_table.h"

#endif
