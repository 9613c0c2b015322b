/* For the small build, which has the one set that SMALL_SET_ names. */
#include "kernels/cpu/simd.h"

const simd_kernels *simd_at(size_t index) {
#if defined(SMALL_SET_avx2)
    __builtin_cpu_init();
    return index == 0 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")
               ? &simd_avx2
               : NULL;
#elif defined(SMALL_SET_neon)
    return index == 0 ? &simd_neon : NULL;
#else
    return index == 0 ? &simd_portable : NULL;
#endif
}
