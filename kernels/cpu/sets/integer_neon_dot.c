#include "kernels/cpu/integer.h"

#if defined(__aarch64__)

#define TILE_ROWS 5
#define TILE_VECTORS 4
#define HAS_DOT 1
#define SET_SYMBOL integer_neon_dot
#define SET_EXTENSION " with dot products"

#include "kernels/cpu/sets/integer_arm.h"

/* The lanes of `x` are all alike, so one is enough. With the intrinsic, GCC still fills the rest.
 */
INLINE ivec ivec_add_quad(ivec sums, ivec x, ivec weights) {
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(weights), "w"(x[0]));
    return sums;
}

#include "kernels/cpu/generic/integer_table.h"

#endif
