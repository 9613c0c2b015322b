#include "kernels/cpu/integer.h"

#if defined(__x86_64__)

#define TILE_ROWS 4
#define HAS_DOT 0
#define SET_SYMBOL integer_avx2
#define SET_EXTENSION ""

#include "kernels/cpu/sets/integer_256.h"

INLINE ivec ivec_add_quads(ivec sums, ivec x0, ivec weights0, ivec x1, ivec weights1) {
    __m256i halves = _mm256_add_epi16(_mm256_maddubs_epi16((__m256i)x0, (__m256i)weights0),
                                      _mm256_maddubs_epi16((__m256i)x1, (__m256i)weights1));
    return (ivec)((vec_bits)sums + (vec_bits)_mm256_madd_epi16(halves, _mm256_set1_epi16(1)));
}

INLINE ivec ivec_add_pair(ivec sums, ivec x, ivec weights) {
    return (ivec)((vec_bits)sums + (vec_bits)_mm256_madd_epi16((__m256i)x, (__m256i)weights));
}

#include "kernels/cpu/generic/integer_table.h"

#endif
