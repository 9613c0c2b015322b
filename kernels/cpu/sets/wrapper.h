/* What an instruction set provides. Its file defines LANES, TILE_VECTORS, SET_SYMBOL, SET_NAME and
 * SET_TITLE, includes this header, defines the functions below, and includes generic/table.h. */
#ifndef FERRY_KERNELS_CPU_SETS_WRAPPER_H
#define FERRY_KERNELS_CPU_SETS_WRAPPER_H

#include "kernels/cpu/sets/vectors.h"

/* A set may ask for inner loops of the fewest instructions, for cores that issue only two to four
 * in a cycle. It then defines vec_fma_lane too. No result changes. */
#ifndef LEAN_LOOPS
#define LEAN_LOOPS 0
#endif

INLINE vec vec_set(float value);
/* The first `count` lanes, where 0 < count < LANES. The others load as 0. */
INLINE vec vec_load_part(const float *from, int64_t count);
INLINE void vec_store_part(float *to, vec value, int64_t count);
/* From the bits of LANES numbers in bf16. */
INLINE vec vec_from_bfloats(const uint16_t *bits);
/* a * b + c, with one rounding where the set can. */
INLINE vec vec_fma(vec a, vec b, vec c);
/* The same, with one lane of `a` for all. */
INLINE vec vec_fma_lane(vec a, int lane, vec b, vec c);
#if !LEAN_LOOPS
INLINE vec vec_fma_lane(vec a, int lane, vec b, vec c) {
    return vec_fma(vec_set(a[lane]), b, c);
}
#endif
INLINE vec vec_sqrt(vec x);
/* The greater and the lesser. Each passes on a NaN in `b`, but may drop one in `a`. */
INLINE vec vec_above(vec a, vec b);
INLINE vec vec_below(vec a, vec b);
/* Across the lanes. The second may pass over a NaN. */
INLINE float vec_sum(vec x);
INLINE float vec_largest(vec x);
INLINE void vec_transpose(vec rows[LANES]);
/* Each lane's neighbour, where the two vectors stand in a row. */
INLINE vec vec_previous(vec before, vec x);
INLINE vec vec_next(vec x, vec after);
/* Exchanges lanes 0 and 1, 2 and 3, and so on. */
INLINE vec vec_swap_pairs(vec x);

#endif
