#include "kernels/cpu/integer.h"

#if defined(__x86_64__)

#define LANES 16
#define TILE_ROWS 6
#define TILE_VECTORS 4
#define HAS_DOT 1
#define SIGNED_CANVAS 0
#define SET_SYMBOL integer_avx512_vnni
#define SET_EXTENSION " with VNNI"

#include "kernels/cpu/sets/integer_wrapper.h"

#include <immintrin.h>

INLINE vec vec_at_least(vec x, vec bound) {
    return _mm512_max_ps(x, bound);
}

INLINE vec vec_at_most(vec x, vec bound) {
    return _mm512_min_ps(x, bound);
}

INLINE ivec ivec_widen(const uint8_t *from) {
    return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE ivec_bytes ivec_narrow(const ivec values[4]) {
    __m512i bytes = _mm512_packus_epi16(_mm512_packs_epi32((__m512i)values[0], (__m512i)values[1]),
                                        _mm512_packs_epi32((__m512i)values[2], (__m512i)values[3]));
    ivec order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (ivec_bytes)_mm512_permutexvar_epi32((__m512i)order, bytes);
}

INLINE ivec ivec_add_quad(ivec sums, ivec x, ivec weights) {
    return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)x, (__m512i)weights);
}

INLINE ivec ivec_arrange_pairs(ivec pairs) {
    return pairs;
}

INLINE ivec ivec_add_pair(ivec sums, ivec x, ivec weights) {
    return (ivec)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)x, (__m512i)weights);
}

INLINE void ivec_pair_bytes(ivec_bytes first, ivec_bytes second, ivec pairs[4]) {
    __m512i low = _mm512_unpacklo_epi8((__m512i)first, (__m512i)second);
    __m512i high = _mm512_unpackhi_epi8((__m512i)first, (__m512i)second);
    pairs[0] = (ivec)_mm512_unpacklo_epi8(low, _mm512_setzero_si512());
    pairs[1] = (ivec)_mm512_unpackhi_epi8(low, _mm512_setzero_si512());
    pairs[2] = (ivec)_mm512_unpacklo_epi8(high, _mm512_setzero_si512());
    pairs[3] = (ivec)_mm512_unpackhi_epi8(high, _mm512_setzero_si512());
}

/* Transposes the 4x4 arrangement of 128-bit blocks. */
INLINE void ivec_restore_order(ivec values[4]) {
    __m512i even01 = _mm512_shuffle_i32x4((__m512i)values[0], (__m512i)values[1], 0x88);
    __m512i odd01 = _mm512_shuffle_i32x4((__m512i)values[0], (__m512i)values[1], 0xdd);
    __m512i even23 = _mm512_shuffle_i32x4((__m512i)values[2], (__m512i)values[3], 0x88);
    __m512i odd23 = _mm512_shuffle_i32x4((__m512i)values[2], (__m512i)values[3], 0xdd);
    values[0] = (ivec)_mm512_shuffle_i32x4(even01, even23, 0x88);
    values[1] = (ivec)_mm512_shuffle_i32x4(odd01, odd23, 0x88);
    values[2] = (ivec)_mm512_shuffle_i32x4(even01, even23, 0xdd);
    values[3] = (ivec)_mm512_shuffle_i32x4(odd01, odd23, 0xdd);
}

#include "kernels/cpu/generic/integer_table.h"

#endif
