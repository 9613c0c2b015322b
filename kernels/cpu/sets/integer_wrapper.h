/* What an instruction set provides for integers. Its file defines LANES, TILE_ROWS, TILE_VECTORS,
 * HAS_DOT, SIGNED_CANVAS, SET_SYMBOL and SET_EXTENSION, includes this header, defines the
 * functions below, and includes generic/integer_table.h. */
#ifndef FERRY_KERNELS_CPU_SETS_INTEGER_WRAPPER_H
#define FERRY_KERNELS_CPU_SETS_INTEGER_WRAPPER_H

#include "kernels/cpu/sets/vectors.h"

/* A set may ask for no code that only makes a common case faster. */
#ifndef COMPACT
#define COMPACT 0
#endif

/* Whether an arranged vector has the first of each pair, and then the second of each. */
#ifndef PAIRS_APART
#define PAIRS_APART 0
#endif

typedef int32_t ivec __attribute__((vector_size(LANES * 4)));
typedef int16_t ivec_halves __attribute__((vector_size(LANES * 4)));
typedef uint8_t ivec_bytes __attribute__((vector_size(LANES * 4)));

/* Where `x` is a quiet NaN, these give `bound`. */
INLINE vec vec_at_least(vec x, vec bound);
INLINE vec vec_at_most(vec x, vec bound);

/* LANES unsigned bytes. */
INLINE ivec ivec_widen(const uint8_t *from);
/* The bytes of four vectors of values from 0 to 255. */
INLINE ivec_bytes ivec_narrow(const ivec values[4]);

/* A lane's quad is its four bytes. Those of `x` are from the canvas, and the weights are signed. */
#if HAS_DOT
/* Adds the products of a quad. */
INLINE ivec ivec_add_quad(ivec sums, ivec x, ivec weights);
#else
/* Adds the products of two quads, which it sums in 16 bits. That is exact only for weights that
 * `quads_fit` together. */
INLINE ivec ivec_add_quads(ivec sums, ivec x0, ivec weights0, ivec x1, ivec weights1);
#endif

/* A lane's pair is its two signed halves. The first function rearranges the pairs as the second
 * wants them, which adds their products. */
INLINE ivec ivec_arrange_pairs(ivec pairs);
INLINE ivec ivec_add_pair(ivec sums, ivec x, ivec weights);
/* Makes an arranged pair of each unsigned byte of `first` and that of `second`. Of every 16 bytes,
 * each of the four vectors takes four in turn. */
INLINE void ivec_pair_bytes(ivec_bytes first, ivec_bytes second, ivec pairs[4]);
/* Puts lanes that were dealt out in that way back in order. */
INLINE void ivec_restore_order(ivec values[4]);

#endif
