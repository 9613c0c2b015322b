/* For the small build: the integer kernels that go with its one set. */
#include "kernels/cpu/integer.h"

#include <sys/auxv.h>

const integer_kernels *integer_kernels_at(size_t index) {
#if defined(SMALL_SET_avx2)
    const integer_kernels *set = &integer_avx2;
#elif defined(SMALL_SET_neon)
    const integer_kernels *set =
        getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? &integer_neon_dot : &integer_neon;
#else
    const integer_kernels *set = &integer_portable;
#endif
    return index == 0 ? set : NULL;
}
