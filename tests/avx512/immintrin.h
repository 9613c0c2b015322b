/* Stands in for the compiler's header, so that the AVX-512 and VNNI sets run without them. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE /* which is much quicker to compile */
#include <simde/x86/avx512.h>

/* SIMDe knows these two only by AVX-512's names. */
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

/* Debian 12's release lacks this one. */
#ifndef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32(bytes)                                                                \
    simde_mm512_inserti64x4(simde_mm512_castsi256_si512(simde_mm256_cvtepu8_epi32(bytes)),         \
                            simde_mm256_cvtepu8_epi32(simde_mm_srli_si128(bytes, 8)), 1)
#endif

/* It lacks the rest too, but for the multiply-add, which it rounds twice. */
#undef _mm512_fmadd_ps
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_alignr_epi32
#undef _mm512_shuffle_f32x4

typedef uint16_t __mmask16;
typedef int32_t emulated_words __attribute__((vector_size(64)));
typedef uint16_t emulated_shorts __attribute__((vector_size(32)));

#define EMULATED static __attribute__((noinline, unused))

#ifdef __FMA__
EMULATED __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
    typedef float half __attribute__((vector_size(32)));
    union {
        __m512 whole;
        half halves[2];
    } x = {a}, y = {b}, z = {c};
    z.halves[0] = __builtin_ia32_vfmaddps256(x.halves[0], y.halves[0], z.halves[0]);
    z.halves[1] = __builtin_ia32_vfmaddps256(x.halves[1], y.halves[1], z.halves[1]);
    return z.whole;
}
#endif

/* As on hardware, these two touch no byte of a lane that the mask leaves out. */
EMULATED __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float *from) {
    __m512 loaded = {0};
    for (int lane = 0; lane < 16; lane++) {
        if (mask >> lane & 1) {
            loaded[lane] = from[lane];
        }
    }
    return loaded;
}

EMULATED void _mm512_mask_storeu_ps(float *to, __mmask16 mask, __m512 value) {
    for (int lane = 0; lane < 16; lane++) {
        if (mask >> lane & 1) {
            to[lane] = value[lane];
        }
    }
}

/* These two fold a vector in halves. */
EMULATED float _mm512_reduce_add_ps(__m512 x) {
    for (int half = 8; half; half /= 2) {
        for (int lane = 0; lane < half; lane++) {
            x[lane] += x[lane + half];
        }
    }
    return x[0];
}

EMULATED float _mm512_reduce_max_ps(__m512 x) {
    for (int half = 8; half; half /= 2) {
        for (int lane = 0; lane < half; lane++) {
            x[lane] = x[lane + half] > x[lane] ? x[lane + half] : x[lane];
        }
    }
    return x[0];
}

EMULATED __m512i _mm512_cvtepu16_epi32(__m256i shorts) {
    return (__m512i) __builtin_convertvector((emulated_shorts)shorts, emulated_words);
}

EMULATED __m512i _mm512_alignr_epi32(__m512i high, __m512i low, int shift) {
    emulated_words row[2] = {(emulated_words)low, (emulated_words)high};
    __m512i result;
    __builtin_memcpy(&result, (const char *)row + sizeof(int32_t) * (size_t)shift, sizeof result);
    return result;
}

/* Two bits of `choices` pick each quarter: the first two from `a`, and the others from `b`. */
EMULATED __m512 _mm512_shuffle_f32x4(__m512 a, __m512 b, int choices) {
    __m512 result = {0};
    for (int lane = 0; lane < 16; lane++) {
        int source = (choices >> lane / 4 * 2 & 3) * 4 + lane % 4;
        result[lane] = lane < 8 ? a[source] : b[source];
    }
    return result;
}
