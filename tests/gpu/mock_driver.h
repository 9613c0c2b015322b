/* What the files of the mock driver share. Its cuBLAS and cuDNN are in the same library. */
#ifndef FERRY_TESTS_GPU_MOCK_DRIVER_H
#define FERRY_TESTS_GPU_MOCK_DRIVER_H

#include "base/element.h"
#include "devices/cuda/api.h"
#include "tests/gpu/mock_cuda.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the parameters bring their own */
#define DECLARE(name, suffix, parameters) FERRY_API cuda_enum name##suffix parameters;
CUDA_FUNCTIONS(DECLARE)
CUBLAS_FUNCTIONS(DECLARE)
CUDNN_FUNCTIONS(DECLARE)

FERRY_API extern mock_cuda_state mock_cuda;

enum {
    INVALID = 1,
    UNKNOWN = 999
};

#define REQUIRE(condition)                                                                         \
    if (!(condition)) {                                                                            \
        return INVALID;                                                                            \
    }
/* Begins a call that may be made to fail. Calls that release things never are. */
#define COUNT()                                                                                    \
    if (++mock_cuda.calls == mock_cuda.failing_call) {                                             \
        return UNKNOWN;                                                                            \
    }
#define BEGIN()                                                                                    \
    REQUIRE(mock_cuda.pushed == 1)                                                                 \
    COUNT()

/* These count the objects that are alive. */
void *mock_create(size_t size);
cuda_enum mock_destroy(void *object);

/* NULL unless the device has all of these bytes. */
char *mock_device_bytes(cuda_pointer address, size_t size);

/* Does the work now, or, where the stream is being captured, in each launch of its graph. */
cuda_enum mock_enqueue(cuda_stream stream, cuda_enum (*work)(const void *call), const void *call,
                       size_t size);

#endif
