/* In place of kernels/cpu/simd.c and integer.c: the sets that SIMDe emulates. */
#include "kernels/cpu/integer.h"
#include "kernels/cpu/simd.h"

const simd_kernels *simd_at(size_t index) {
    static const simd_kernels *const sets[] = {&simd_avx512, &simd_portable, NULL};
    return sets[index < 2 ? index : 2];
}

const integer_kernels *integer_kernels_at(size_t index) {
    static const integer_kernels *const sets[] = {&integer_avx512_vnni, &integer_avx_vnni,
                                                  &integer_portable};
    return index < sizeof sets / sizeof *sets ? sets[index] : NULL;
}
