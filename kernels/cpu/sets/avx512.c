#include "kernels/cpu/simd.h"

#if defined(__x86_64__)

#define LANES 16
#define TILE_VECTORS 4
#define SET_SYMBOL simd_avx512
#define SET_NAME "avx512"
#define SET_TITLE "AVX-512"

#include "kernels/cpu/sets/wrapper.h"

#include <immintrin.h>

INLINE vec vec_set(float value) {
    return _mm512_set1_ps(value);
}

INLINE __mmask16 first_lanes(int64_t count) {
    return (__mmask16)((1U << count) - 1);
}

INLINE vec vec_load_part(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

INLINE void vec_store_part(float *to, vec value, int64_t count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), value);
}

INLINE vec vec_from_bfloats(const uint16_t *bits) {
    return (vec)((vec_bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)bits)) << 16);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_sqrt(vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE vec vec_above(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

INLINE vec vec_below(vec a, vec b) {
    return _mm512_min_ps(a, b);
}

INLINE float vec_sum(vec x) {
    return _mm512_reduce_add_ps(x);
}

INLINE float vec_largest(vec x) {
    return _mm512_reduce_max_ps(x);
}

/* Transposes 4x4 blocks of floats, and then the 4x4 arrangement of those blocks. */
INLINE void vec_transpose(vec rows[LANES]) {
    vec blocks[LANES];
    UNROLL for (int row = 0; row < LANES; row += 4) {
        vec low01 = _mm512_unpacklo_ps(rows[row], rows[row + 1]);
        vec high01 = _mm512_unpackhi_ps(rows[row], rows[row + 1]);
        vec low23 = _mm512_unpacklo_ps(rows[row + 2], rows[row + 3]);
        vec high23 = _mm512_unpackhi_ps(rows[row + 2], rows[row + 3]);
        blocks[row] = _mm512_shuffle_ps(low01, low23, 0x44);
        blocks[row + 1] = _mm512_shuffle_ps(low01, low23, 0xee);
        blocks[row + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
        blocks[row + 3] = _mm512_shuffle_ps(high01, high23, 0xee);
    }
    UNROLL for (int row = 0; row < 4; row++) {
        vec even01 = _mm512_shuffle_f32x4(blocks[row], blocks[row + 4], 0x88);
        vec odd01 = _mm512_shuffle_f32x4(blocks[row], blocks[row + 4], 0xdd);
        vec even23 = _mm512_shuffle_f32x4(blocks[row + 8], blocks[row + 12], 0x88);
        vec odd23 = _mm512_shuffle_f32x4(blocks[row + 8], blocks[row + 12], 0xdd);
        rows[row] = _mm512_shuffle_f32x4(even01, even23, 0x88);
        rows[row + 4] = _mm512_shuffle_f32x4(odd01, odd23, 0x88);
        rows[row + 8] = _mm512_shuffle_f32x4(even01, even23, 0xdd);
        rows[row + 12] = _mm512_shuffle_f32x4(odd01, odd23, 0xdd);
    }
}

INLINE vec vec_previous(vec before, vec x) {
    return (vec)_mm512_alignr_epi32((__m512i)x, (__m512i)before, LANES - 1);
}

INLINE vec vec_next(vec x, vec after) {
    return (vec)_mm512_alignr_epi32((__m512i)after, (__m512i)x, 1);
}

INLINE vec vec_swap_pairs(vec x) {
    return _mm512_shuffle_ps(x, x, 0xb1);
}

#include "kernels/cpu/generic/table.h"

#endif
