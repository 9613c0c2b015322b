/* In place of kernels/cpu/integer.c: the sets that SIMDe emulates. */
#include "kernels/cpu/integer.h"

const integer_kernels *integer_kernels_at(size_t index) {
    static const integer_kernels *const sets[] = {&integer_avx512_vnni, &integer_avx_vnni,
                                                  &integer_portable};
    return index < sizeof sets / sizeof *sets ? sets[index] : NULL;
}
