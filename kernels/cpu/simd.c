#include "kernels/cpu/simd.h"

const simd_kernels *simd_at(size_t index) {
    const simd_kernels *sets[4] = {NULL};
    size_t count = 0;
#if defined(__x86_64__)
    /* These also check that the system saves the wide registers. */
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
            sets[count++] = &simd_avx512;
        }
        sets[count++] = &simd_avx2;
    }
#elif defined(__aarch64__)
    sets[count++] = &simd_neon;
#endif
    sets[count++] = &simd_portable;
    return index < count ? sets[index] : NULL;
}
