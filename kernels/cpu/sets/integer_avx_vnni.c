#include "kernels/cpu/integer.h"

#if defined(__x86_64__)

#define TILE_ROWS 6
#define HAS_DOT 1
#define SET_SYMBOL integer_avx_vnni
#define SET_EXTENSION " with VNNI"

#include "kernels/cpu/sets/integer_256.h"

INLINE ivec ivec_add_quad(ivec sums, ivec x, ivec weights) {
    return (ivec)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)x, (__m256i)weights);
}

INLINE ivec ivec_add_pair(ivec sums, ivec x, ivec weights) {
    return (ivec)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)x, (__m256i)weights);
}

#include "kernels/cpu/generic/integer_table.h"

#endif
