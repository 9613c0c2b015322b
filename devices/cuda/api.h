/* The parts of CUDA's driver API, NVRTC and cuBLAS that the plugin calls, declared here so that it
 * builds with no toolkit. tests/gpu/cuda_api.c compares all of it with the toolkit's headers. */
#ifndef FERRY_DEVICES_CUDA_API_H
#define FERRY_DEVICES_CUDA_API_H

#include "base/error.h"

typedef unsigned cuda_enum; /* any of the enumerations; a result of 0 is success */
typedef unsigned long long cuda_pointer;
typedef struct CUctx_st *cuda_context;
typedef struct CUevent_st *cuda_event;
typedef struct CUfunc_st *cuda_function;
typedef struct CUmod_st *cuda_module;
typedef struct CUstream_st *cuda_stream;
typedef struct _nvrtcProgram *nvrtc_program; /* NOLINT(bugprone-reserved-identifier): NVIDIA's */
typedef struct cublasContext *cublas_handle;

/* clang-format off */
/* X(our name, the toolkit's, value) */
#define CUDA_CONSTANTS(X) \
    X(RESULT_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(RESULT_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT, 201) \
    X(DEVICE_LARGEST_BLOCK, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
    X(DEVICE_SHARED_MEMORY, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8) \
    X(DEVICE_PROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(DEVICE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(DEVICE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(FUNCTION_LARGEST_BLOCK, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0) \
    X(STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1) \
    X(EVENT_WITHOUT_TIMING, CU_EVENT_DISABLE_TIMING, 2) \
    X(REGISTER_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE, 1) \
    X(OPERATION_PLAIN, CUBLAS_OP_N, 0) \
    X(OPERATION_TRANSPOSED, CUBLAS_OP_T, 1) \
    X(MATH_DEFAULT, CUBLAS_DEFAULT_MATH, 0) \
    X(MATH_TF32, CUBLAS_TF32_TENSOR_OP_MATH, 3)

/* X(name, the suffix of its symbol, parameters). Each returns a cuda_enum. */
#define CUDA_FUNCTIONS(X) \
    X(cuInit, , (unsigned flags)) \
    X(cuDriverGetVersion, , (int *version)) \
    X(cuGetErrorName, , (cuda_enum result, const char **name)) \
    X(cuDeviceGetCount, , (int *count)) \
    X(cuDeviceGet, , (int *device, int ordinal)) \
    X(cuDeviceGetName, , (char *name, int size, int device)) \
    X(cuDeviceGetAttribute, , (int *value, cuda_enum attribute, int device)) \
    X(cuDeviceTotalMem, _v2, (size_t *size, int device)) \
    X(cuDevicePrimaryCtxRetain, , (cuda_context *context, int device)) \
    X(cuDevicePrimaryCtxRelease, _v2, (int device)) \
    X(cuCtxPushCurrent, _v2, (cuda_context context)) \
    X(cuCtxPopCurrent, _v2, (cuda_context *context)) \
    X(cuMemAlloc, _v2, (cuda_pointer *address, size_t size)) \
    X(cuMemFree, _v2, (cuda_pointer address)) \
    X(cuMemHostAlloc, , (void **bytes, size_t size, unsigned flags)) \
    X(cuMemFreeHost, , (void *bytes)) \
    X(cuMemHostRegister, _v2, (void *bytes, size_t size, unsigned flags)) \
    X(cuMemHostUnregister, , (void *bytes)) \
    X(cuMemcpyHtoDAsync, _v2, (cuda_pointer to, const void *from, size_t size, \
                               cuda_stream stream)) \
    X(cuMemcpyDtoHAsync, _v2, (void *to, cuda_pointer from, size_t size, cuda_stream stream)) \
    X(cuMemsetD32Async, , (cuda_pointer to, unsigned value, size_t count, cuda_stream stream)) \
    X(cuStreamCreate, , (cuda_stream *stream, unsigned flags)) \
    X(cuStreamDestroy, _v2, (cuda_stream stream)) \
    X(cuStreamSynchronize, , (cuda_stream stream)) \
    X(cuStreamWaitEvent, , (cuda_stream stream, cuda_event event, unsigned flags)) \
    X(cuEventCreate, , (cuda_event *event, unsigned flags)) \
    X(cuEventDestroy, _v2, (cuda_event event)) \
    X(cuEventRecord, , (cuda_event event, cuda_stream stream)) \
    X(cuEventSynchronize, , (cuda_event event)) \
    X(cuModuleLoadData, , (cuda_module *module, const void *image)) \
    X(cuModuleUnload, , (cuda_module module)) \
    X(cuModuleGetFunction, , (cuda_function *function, cuda_module module, const char *name)) \
    X(cuFuncGetAttribute, , (int *value, cuda_enum attribute, cuda_function function)) \
    X(cuLaunchKernel, , (cuda_function function, unsigned grid_x, unsigned grid_y, \
                         unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, \
                         unsigned shared_size, cuda_stream stream, void **arguments, void **extra))

#define NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion, , (int *major, int *minor)) \
    X(nvrtcGetNumSupportedArchs, , (int *count)) \
    X(nvrtcGetSupportedArchs, , (int *architectures)) \
    X(nvrtcCreateProgram, , (nvrtc_program *program, const char *source, const char *name, \
                             int header_count, const char *const *headers, \
                             const char *const *header_names)) \
    X(nvrtcDestroyProgram, , (nvrtc_program *program)) \
    X(nvrtcCompileProgram, , (nvrtc_program program, int option_count, \
                              const char *const *options)) \
    X(nvrtcGetProgramLogSize, , (nvrtc_program program, size_t *size)) \
    X(nvrtcGetProgramLog, , (nvrtc_program program, char *text)) \
    X(nvrtcGetCUBINSize, , (nvrtc_program program, size_t *size)) \
    X(nvrtcGetCUBIN, , (nvrtc_program program, char *image)) \
    X(nvrtcGetPTXSize, , (nvrtc_program program, size_t *size)) \
    X(nvrtcGetPTX, , (nvrtc_program program, char *image))

#define CUBLAS_FUNCTIONS(X) \
    X(cublasCreate, _v2, (cublas_handle *handle)) \
    X(cublasDestroy, _v2, (cublas_handle handle)) \
    X(cublasSetStream, _v2, (cublas_handle handle, cuda_stream stream)) \
    X(cublasSetMathMode, , (cublas_handle handle, cuda_enum mode)) \
    X(cublasSgemmStridedBatched, , (cublas_handle handle, cuda_enum a_operation, \
                                    cuda_enum b_operation, int m, int n, int k, \
                                    const float *alpha, const float *a, int a_leading, \
                                    long long a_stride, const float *b, int b_leading, \
                                    long long b_stride, const float *beta, float *c, \
                                    int c_leading, long long c_stride, int batches))
/* clang-format on */

#define CUDA_ENUMERATOR(name, theirs, value) name = (value),
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the parameters bring their own */
#define CUDA_MEMBER(name, suffix, parameters) cuda_enum(*name) parameters;

enum {
    CUDA_CONSTANTS(CUDA_ENUMERATOR)
};

typedef struct cuda_api {
    CUDA_FUNCTIONS(CUDA_MEMBER)
    NVRTC_FUNCTIONS(CUDA_MEMBER)
    CUBLAS_FUNCTIONS(CUDA_MEMBER)
} cuda_api;

enum {
    OLDEST_CUDA = 11,
    NEWEST_CUDA = 13
};

/* Each fills in its part of the table. `major` is a toolkit's version, between those two. */
ferry_status cuda_load_driver(cuda_api *api, ferry_error *error);
ferry_status cuda_load_nvrtc(cuda_api *api, int major, ferry_error *error);
ferry_status cuda_load_cublas(cuda_api *api, int major, ferry_error *error);

#endif
