/* The compiler's vector types, for a set that has defined LANES. Arithmetic, comparisons and bit
 * operations need no wrapper: they are the compiler's operators. */
#ifndef FERRY_KERNELS_CPU_SETS_VECTORS_H
#define FERRY_KERNELS_CPU_SETS_VECTORS_H

#include <stdint.h>

#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("GCC unroll 16")

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t vec_mask __attribute__((vector_size(LANES * 4))); /* what a comparison gives */
typedef uint32_t vec_bits __attribute__((vector_size(LANES * 4)));

#endif
