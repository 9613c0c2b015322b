#include "kernels/cpu/integer.h"

#include "kernels/cpu/simd.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows it. */
static bool has_avx_vnni(void) {
    unsigned eax = 0;
    unsigned others[3];
    return __get_cpuid_count(7, 1, &eax, &others[0], &others[1], &others[2]) && (eax & bit_AVXVNNI);
}
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

const integer_kernels *integer_kernels_at(size_t index) {
    const integer_kernels *sets[4] = {NULL};
    size_t count = 0;
#if defined(__x86_64__)
    if (simd_at(0) == &simd_avx512 && __builtin_cpu_supports("avx512vnni")) {
        sets[count++] = &integer_avx512_vnni;
    }
    if (simd_at(0) != &simd_portable && has_avx_vnni()) {
        sets[count++] = &integer_avx_vnni;
    }
    if (simd_at(0) != &simd_portable) {
        sets[count++] = &integer_avx2;
    }
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
        sets[count++] = &integer_neon_dot;
    }
    sets[count++] = &integer_neon;
#endif
    sets[count++] = &integer_portable;
    return index < count ? sets[index] : NULL;
}
