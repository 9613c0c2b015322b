/* Between a row and its even and odd elements. Two vectors stand in a row. */
#ifndef FERRY_KERNELS_CPU_GENERIC_PAIRS_H
#define FERRY_KERNELS_CPU_GENERIC_PAIRS_H

#include "kernels/cpu/generic/vector.h"

#define FOUR_LANES(source, n) source(n), source((n) + 1), source((n) + 2), source((n) + 3)
#if LANES == 4
#define EACH_LANE(source) FOUR_LANES(source, 0)
#elif LANES == 8
#define EACH_LANE(source) FOUR_LANES(source, 0), FOUR_LANES(source, 4)
#else
#define EACH_LANE(source)                                                                          \
    FOUR_LANES(source, 0), FOUR_LANES(source, 4), FOUR_LANES(source, 8), FOUR_LANES(source, 12)
#endif

/* Lane n of the result is element source(n) of the row. */
#ifdef __clang__
#define VEC_SHUFFLE(a, b, source) __builtin_shufflevector(a, b, EACH_LANE(source))
#else
#define VEC_SHUFFLE(a, b, source) __builtin_shuffle(a, b, (vec_mask){EACH_LANE(source)})
#endif

#define EVEN_SOURCE(n) (2 * (n))
#define ODD_SOURCE(n) (2 * (n) + 1)
#define LOW_ZIP_SOURCE(n) ((n) / 2 + (n) % 2 * LANES)
#define HIGH_ZIP_SOURCE(n) (LOW_ZIP_SOURCE(n) + LANES / 2)

#if LANES == 8 && defined(__AVX2__)
/* AVX2 moves single floats between a vector's halves slowly, so it picks within each half first,
 * and then moves pairs. */
#define EVEN_IN_HALF(n) ((n) / 4 * 4 + (n) % 2 * 2 + (n) / 2 % 2 * LANES)
#define ODD_IN_HALF(n) (EVEN_IN_HALF(n) + 1)

INLINE vec join_halves(vec picked) {
    return (vec)_mm256_permute4x64_pd((__m256d)picked, 0xd8);
}

INLINE vec vec_evens(vec first, vec second) {
    return join_halves(VEC_SHUFFLE(first, second, EVEN_IN_HALF));
}

INLINE vec vec_odds(vec first, vec second) {
    return join_halves(VEC_SHUFFLE(first, second, ODD_IN_HALF));
}
#else
INLINE vec vec_evens(vec first, vec second) {
    return VEC_SHUFFLE(first, second, EVEN_SOURCE);
}

INLINE vec vec_odds(vec first, vec second) {
    return VEC_SHUFFLE(first, second, ODD_SOURCE);
}
#endif

/* The first and the second vector of the row that has these evens and odds. */
INLINE vec vec_zip_low(vec evens, vec odds) {
    return VEC_SHUFFLE(evens, odds, LOW_ZIP_SOURCE);
}

INLINE vec vec_zip_high(vec evens, vec odds) {
    return VEC_SHUFFLE(evens, odds, HIGH_ZIP_SOURCE);
}

#endif
