/* The wrappers that AVX2 and AVX-VNNI share. */
#ifndef FERRY_KERNELS_CPU_SETS_INTEGER_256_H
#define FERRY_KERNELS_CPU_SETS_INTEGER_256_H

#define LANES 8
#define TILE_VECTORS 2
#define SIGNED_CANVAS 0

#include "kernels/cpu/sets/integer_wrapper.h"

#include <immintrin.h>

INLINE vec vec_at_least(vec x, vec bound) {
    return _mm256_max_ps(x, bound);
}

INLINE vec vec_at_most(vec x, vec bound) {
    return _mm256_min_ps(x, bound);
}

INLINE ivec ivec_widen(const uint8_t *from) {
    return (ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
}

INLINE ivec_bytes ivec_narrow(const ivec values[4]) {
    __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)values[0], (__m256i)values[1]),
                                        _mm256_packs_epi32((__m256i)values[2], (__m256i)values[3]));
    ivec order = {0, 4, 1, 5, 2, 6, 3, 7};
    return (ivec_bytes)_mm256_permutevar8x32_epi32(bytes, (__m256i)order);
}

INLINE ivec ivec_arrange_pairs(ivec pairs) {
    return pairs;
}

INLINE void ivec_pair_bytes(ivec_bytes first, ivec_bytes second, ivec pairs[4]) {
    __m256i low = _mm256_unpacklo_epi8((__m256i)first, (__m256i)second);
    __m256i high = _mm256_unpackhi_epi8((__m256i)first, (__m256i)second);
    pairs[0] = (ivec)_mm256_unpacklo_epi8(low, _mm256_setzero_si256());
    pairs[1] = (ivec)_mm256_unpackhi_epi8(low, _mm256_setzero_si256());
    pairs[2] = (ivec)_mm256_unpacklo_epi8(high, _mm256_setzero_si256());
    pairs[3] = (ivec)_mm256_unpackhi_epi8(high, _mm256_setzero_si256());
}

INLINE void ivec_restore_order(ivec values[4]) {
    __m256i old[4] = {(__m256i)values[0], (__m256i)values[1], (__m256i)values[2],
                      (__m256i)values[3]};
    values[0] = (ivec)_mm256_permute2x128_si256(old[0], old[1], 0x20);
    values[1] = (ivec)_mm256_permute2x128_si256(old[2], old[3], 0x20);
    values[2] = (ivec)_mm256_permute2x128_si256(old[0], old[1], 0x31);
    values[3] = (ivec)_mm256_permute2x128_si256(old[2], old[3], 0x31);
}

#endif
