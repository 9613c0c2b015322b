/* For any processor: the compiler maps these vectors to what the baseline has, or to scalars. */
#include "kernels/cpu/integer.h"

#define LANES 4
#define TILE_ROWS 2
#define TILE_VECTORS 2
#define HAS_DOT 0
#define SIGNED_CANVAS 0
#define COMPACT 1
#define SET_SYMBOL integer_portable
#define SET_EXTENSION ""

#include "kernels/cpu/sets/integer_wrapper.h"

#include <string.h>

typedef uint16_t unsigned_halves __attribute__((vector_size(LANES * 4)));

INLINE vec vec_at_least(vec x, vec bound) {
    return (vec)(((x > bound) & (ivec)x) | (~(x > bound) & (ivec)bound));
}

INLINE vec vec_at_most(vec x, vec bound) {
    return (vec)(((x < bound) & (ivec)x) | (~(x < bound) & (ivec)bound));
}

INLINE ivec ivec_widen(const uint8_t *from) {
    return (ivec){from[0], from[1], from[2], from[3]};
}

INLINE ivec_bytes ivec_narrow(const ivec values[4]) {
    int32_t words[4 * LANES];
    uint8_t bytes[4 * LANES];
    memcpy(words, values, sizeof words);
    _Pragma("GCC unroll 1") for (int at = 0; at < 4 * LANES; at++) {
        bytes[at] = (uint8_t)words[at];
    }
    ivec_bytes result;
    memcpy(&result, bytes, sizeof bytes);
    return result;
}

INLINE ivec first_halves(ivec pairs) {
    return (ivec)((vec_bits)pairs << 16) >> 16;
}

/* Of each two neighbouring bytes. */
INLINE unsigned_halves sum_products(ivec x, ivec weights) {
    ivec_halves even = (ivec_halves)((unsigned_halves)weights << 8) >> 8;
    return ((unsigned_halves)x & 0xff) * (unsigned_halves)even +
           ((unsigned_halves)x >> 8) * (unsigned_halves)((ivec_halves)weights >> 8);
}

INLINE ivec ivec_add_quads(ivec sums, ivec x0, ivec weights0, ivec x1, ivec weights1) {
    ivec pairs = (ivec)(sum_products(x0, weights0) + sum_products(x1, weights1));
    return (ivec)((vec_bits)sums + (vec_bits)(first_halves(pairs) + (pairs >> 16)));
}

INLINE ivec ivec_arrange_pairs(ivec pairs) {
    return pairs;
}

INLINE ivec ivec_add_pair(ivec sums, ivec x, ivec weights) {
    ivec products = first_halves(x) * first_halves(weights) + (x >> 16) * (weights >> 16);
    return (ivec)((vec_bits)sums + (vec_bits)products);
}

INLINE void ivec_pair_bytes(ivec_bytes first, ivec_bytes second, ivec pairs[4]) {
    int16_t halves[8 * LANES];
    _Pragma("GCC unroll 1") for (int64_t at = 0; at < (int64_t)sizeof first; at++) {
        halves[2 * at] = first[at];
        halves[2 * at + 1] = second[at];
    }
    memcpy(pairs, halves, sizeof halves);
}

INLINE void ivec_restore_order(ivec values[4]) {
    (void)values;
}

#include "kernels/cpu/generic/integer_table.h"
