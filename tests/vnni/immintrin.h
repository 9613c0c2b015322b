/* Stands in for the compiler's header, so that the VNNI kernels run on any x86-64 processor. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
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
