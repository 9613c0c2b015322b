/* Compiles only if devices/cuda/api.h agrees with the toolkit's headers: each constant, each
 * function's type, and the versioned symbol that each name stands for. */
#include "devices/cuda/api.h"

#if HAS_CUDA_TOOLKIT

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

/* Drivers before 12.8 lack the second version, which differs only in the errors that it reports. */
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
extern __typeof__(cuEventElapsedTime_v2) cuEventElapsedTime;
#endif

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

#if __has_include(<cudnn.h>)
#include <cudnn.h>

CUDNN_CONSTANTS(SAME_CONSTANT)
CUDNN_FUNCTIONS(SAME_FUNCTION)

#define SAME_MEMBER(type, theirs, ours) (offsetof(type, theirs) == offsetof(cudnn_choice, ours))
#define SAME_CHOICE(type)                                                                          \
    _Static_assert(sizeof(type) == sizeof(cudnn_choice) && SAME_MEMBER(type, algo, algorithm) &&   \
                       SAME_MEMBER(type, status, status) &&                                        \
                       SAME_MEMBER(type, determinism, determinism),                                \
                   #type)
SAME_CHOICE(struct cudnnConvolutionFwdAlgoPerfStruct);
SAME_CHOICE(struct cudnnConvolutionBwdDataAlgoPerfStruct);
SAME_CHOICE(struct cudnnConvolutionBwdFilterAlgoPerfStruct);
#endif

_Static_assert(CUDA_SUCCESS == 0 && NVRTC_SUCCESS == 0 && CUBLAS_STATUS_SUCCESS == 0, "success");

#endif
