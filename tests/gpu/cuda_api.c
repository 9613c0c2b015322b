/* Compiles only if devices/cuda/api.h agrees with the toolkit's headers: each constant, each
 * function's type, and the versioned symbol that each name stands for. */
#include "devices/cuda/api.h"

#if HAS_CUDA_TOOLKIT

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#define SAME_CONSTANT(name, theirs, value) _Static_assert((int)(theirs) == (value), #theirs);
CUDA_CONSTANTS(SAME_CONSTANT)

/* The headers define a name as its versioned symbol, and `name` expands here but where it meets #
 * or ##. So this declares one constant, and then uses it, under the two spellings. */
#define JOIN(a, b) a##b
#define EXPAND_AND_JOIN(a, b) JOIN(a, b)
#define SAME_FUNCTION(name, suffix, parameters)                                                    \
    enum {                                                                                         \
        loaded_##name##suffix = 1                                                                  \
    };                                                                                             \
    _Static_assert(EXPAND_AND_JOIN(loaded_, name), #name);                                         \
    typedef cuda_enum type_of_##name parameters;                                                   \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), type_of_##name), #name);

CUDA_FUNCTIONS(SAME_FUNCTION)
NVRTC_FUNCTIONS(SAME_FUNCTION)
CUBLAS_FUNCTIONS(SAME_FUNCTION)

_Static_assert(CUDA_SUCCESS == 0 && NVRTC_SUCCESS == 0 && CUBLAS_STATUS_SUCCESS == 0, "success");

#endif
