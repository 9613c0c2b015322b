#include "kernels/cpu/simd.h"

#if defined(__x86_64__)

#define LANES 8
#define TILE_VECTORS 2
#define SET_SYMBOL simd_avx2
#define SET_NAME "avx2"
#define SET_TITLE "AVX2"

#include "kernels/cpu/sets/wrapper.h"

#include <immintrin.h>

INLINE vec vec_set(float value) {
    return _mm256_set1_ps(value);
}

INLINE __m256i first_lanes(int64_t count) {
    return (__m256i)((vec_mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE vec vec_load_part(const float *from, int64_t count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void vec_store_part(float *to, vec value, int64_t count) {
    _mm256_maskstore_ps(to, first_lanes(count), value);
}

INLINE vec vec_from_bfloats(const uint16_t *bits) {
    return (vec)((vec_bits)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)bits)) << 16);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_sqrt(vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE vec vec_above(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

INLINE vec vec_below(vec a, vec b) {
    return _mm256_min_ps(a, b);
}

INLINE float vec_sum(vec x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

INLINE float vec_largest(vec x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return half[0] > half[1] ? half[0] : half[1];
}

/* Transposes 4x4 blocks of floats, and then the 2x2 arrangement of those blocks. */
INLINE void vec_transpose(vec rows[LANES]) {
    vec blocks[LANES];
    UNROLL for (int row = 0; row < LANES; row += 4) {
        vec low01 = _mm256_unpacklo_ps(rows[row], rows[row + 1]);
        vec high01 = _mm256_unpackhi_ps(rows[row], rows[row + 1]);
        vec low23 = _mm256_unpacklo_ps(rows[row + 2], rows[row + 3]);
        vec high23 = _mm256_unpackhi_ps(rows[row + 2], rows[row + 3]);
        blocks[row] = _mm256_shuffle_ps(low01, low23, 0x44);
        blocks[row + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
        blocks[row + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        blocks[row + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
    }
    UNROLL for (int row = 0; row < 4; row++) {
        rows[row] = _mm256_permute2f128_ps(blocks[row], blocks[row + 4], 0x20);
        rows[row + 4] = _mm256_permute2f128_ps(blocks[row], blocks[row + 4], 0x31);
    }
}

INLINE vec vec_previous(vec before, vec x) {
    return (vec)_mm256_alignr_epi8((__m256i)x, (__m256i)_mm256_permute2f128_ps(before, x, 0x21),
                                   12);
}

INLINE vec vec_next(vec x, vec after) {
    return (vec)_mm256_alignr_epi8((__m256i)_mm256_permute2f128_ps(x, after, 0x21), (__m256i)x, 4);
}

INLINE vec vec_swap_pairs(vec x) {
    return _mm256_shuffle_ps(x, x, 0xb1);
}

#include "kernels/cpu/generic/table.h"

#endif
