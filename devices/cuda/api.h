/* The parts of CUDA's driver API, NVRTC, cuBLAS and cuDNN that the plugin calls, declared here so
 * that it builds with no toolkit. tests/gpu/cuda_api.c compares all of it with the toolkit's
 * headers. */
#ifndef FERRY_DEVICES_CUDA_API_H
#define FERRY_DEVICES_CUDA_API_H

#include "base/error.h"

typedef unsigned cuda_enum; /* any of the enumerations; a result of 0 is success */
typedef unsigned long long cuda_pointer;
typedef struct CUctx_st *cuda_context;
typedef struct CUevent_st *cuda_event;
typedef struct CUfunc_st *cuda_function;
typedef struct CUgraph_st *cuda_graph;
typedef struct CUgraphExec_st *cuda_graph_exec;
typedef struct CUmod_st *cuda_module;
typedef struct CUstream_st *cuda_stream;
typedef struct _nvrtcProgram *nvrtc_program; /* NOLINT(bugprone-reserved-identifier): NVIDIA's */
typedef struct cublasContext *cublas_handle;
typedef struct cudnnContext *cudnn_handle;
typedef struct cudnnTensorStruct *cudnn_tensor;
typedef struct cudnnFilterStruct *cudnn_filter;
typedef struct cudnnConvolutionStruct *cudnn_convolution;
typedef struct cudnnConvolutionFwdAlgoPerfStruct *cudnn_forward_choices;
typedef struct cudnnConvolutionBwdDataAlgoPerfStruct *cudnn_data_choices;
typedef struct cudnnConvolutionBwdFilterAlgoPerfStruct *cudnn_filter_choices;

/* Each of those three is laid out so. */
typedef struct cudnn_choice { /* NOLINT(clang-analyzer-optin.performance.Padding): NVIDIA's */
    cuda_enum algorithm, status;
    float time;
    size_t memory;
    cuda_enum determinism, math;
    int reserved[3];
} cudnn_choice;

/* clang-format off */
/* X(our name, the toolkit's, value) */
#define CUDA_CONSTANTS(X) \
    X(RESULT_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(RESULT_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT, 201) \
    X(DEVICE_LARGEST_BLOCK, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
    X(DEVICE_SHARED_MEMORY, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8) \
    X(DEVICE_CLOCK, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13) \
    X(DEVICE_MEMORY_CLOCK, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36) \
    X(DEVICE_BUS_WIDTH, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37) \
    X(DEVICE_PROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(DEVICE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(DEVICE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(FUNCTION_LARGEST_BLOCK, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0) \
    X(STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1) \
    X(CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(EVENT_WITH_TIMING, CU_EVENT_DEFAULT, 0) \
    X(EVENT_WITHOUT_TIMING, CU_EVENT_DISABLE_TIMING, 2) \
    X(REGISTER_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE, 1) \
    X(OPERATION_PLAIN, CUBLAS_OP_N, 0) \
    X(OPERATION_TRANSPOSED, CUBLAS_OP_T, 1) \
    X(MATH_DEFAULT, CUBLAS_DEFAULT_MATH, 0) \
    X(MATH_TF32, CUBLAS_TF32_TENSOR_OP_MATH, 3) \
    X(MATH_WIDE_SUMS, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16) \
    X(BLAS_F32, CUDA_R_32F, 0) \
    X(BLAS_F16, CUDA_R_16F, 2) \
    X(BLAS_BF16, CUDA_R_16BF, 14) \
    X(BLAS_COMPUTE_F32, CUBLAS_COMPUTE_32F, 68) \
    X(BLAS_ANY_ALGORITHM, CUBLAS_GEMM_DEFAULT, -1)

#define CUDNN_CONSTANTS(X) \
    X(DNN_F32, CUDNN_DATA_FLOAT, 0) \
    X(DNN_F16, CUDNN_DATA_HALF, 2) \
    X(DNN_BF16, CUDNN_DATA_BFLOAT16, 9) \
    X(DNN_CHANNELS_FIRST, CUDNN_TENSOR_NCHW, 0) \
    X(DNN_CORRELATION, CUDNN_CROSS_CORRELATION, 1) \
    X(DNN_MATH_TF32, CUDNN_DEFAULT_MATH, 0) \
    X(DNN_MATH_TENSOR_CORES, CUDNN_TENSOR_OP_MATH, 1) \
    X(DNN_MATH_F32, CUDNN_FMA_MATH, 3) \
    X(DNN_DETERMINISTIC, CUDNN_DETERMINISTIC, 1) \
    X(DNN_FORWARD_IMPLICIT, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, 0) \
    X(DNN_FORWARD_PRECOMPUTED, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1) \
    X(DNN_DATA_PRODUCT, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, 1) \
    X(DNN_FILTER_PRODUCT, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, 1)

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
    X(cuEventElapsedTime, , (float *milliseconds, cuda_event start, cuda_event end)) \
    X(cuStreamBeginCapture, _v2, (cuda_stream stream, cuda_enum mode)) \
    X(cuStreamEndCapture, , (cuda_stream stream, cuda_graph *graph)) \
    X(cuGraphInstantiateWithFlags, , (cuda_graph_exec *exec, cuda_graph graph, \
                                      unsigned long long flags)) \
    X(cuGraphDestroy, , (cuda_graph graph)) \
    X(cuGraphLaunch, , (cuda_graph_exec exec, cuda_stream stream)) \
    X(cuGraphExecDestroy, , (cuda_graph_exec exec)) \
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
    X(cublasSetWorkspace, _v2, (cublas_handle handle, void *workspace, size_t size)) \
    X(cublasSetMathMode, , (cublas_handle handle, cuda_enum mode)) \
    X(cublasGemmStridedBatchedEx, , ( \
        cublas_handle handle, cuda_enum a_operation, cuda_enum b_operation, int m, int n, int k, \
        const void *alpha, const void *a, cuda_enum a_type, int a_leading, long long a_stride, \
        const void *b, cuda_enum b_type, int b_leading, long long b_stride, const void *beta, \
        void *c, cuda_enum c_type, int c_leading, long long c_stride, int batches, \
        cuda_enum compute, int algorithm))

#define CUDNN_FUNCTIONS(X) \
    X(cudnnCreate, , (cudnn_handle *handle)) \
    X(cudnnDestroy, , (cudnn_handle handle)) \
    X(cudnnSetStream, , (cudnn_handle handle, cuda_stream stream)) \
    X(cudnnCreateTensorDescriptor, , (cudnn_tensor *tensor)) \
    X(cudnnCreateFilterDescriptor, , (cudnn_filter *filter)) \
    X(cudnnCreateConvolutionDescriptor, , (cudnn_convolution *convolution)) \
    X(cudnnDestroyTensorDescriptor, , (cudnn_tensor tensor)) \
    X(cudnnDestroyFilterDescriptor, , (cudnn_filter filter)) \
    X(cudnnDestroyConvolutionDescriptor, , (cudnn_convolution convolution)) \
    X(cudnnSetTensorNdDescriptorEx, , (cudnn_tensor tensor, cuda_enum format, cuda_enum type, \
                                       int rank, const int *dims)) \
    X(cudnnSetFilterNdDescriptor, , (cudnn_filter filter, cuda_enum type, cuda_enum format, \
                                     int rank, const int *dims)) \
    X(cudnnSetConvolutionNdDescriptor, , (cudnn_convolution convolution, int axes, \
                                          const int *pads, const int *strides, \
                                          const int *dilations, cuda_enum mode, cuda_enum type)) \
    X(cudnnSetConvolutionGroupCount, , (cudnn_convolution convolution, int groups)) \
    X(cudnnSetConvolutionMathType, , (cudnn_convolution convolution, cuda_enum math)) \
    X(cudnnGetConvolutionForwardAlgorithm_v7, , ( \
        cudnn_handle handle, cudnn_tensor x, cudnn_filter w, cudnn_convolution convolution, \
        cudnn_tensor y, int most, int *count, cudnn_forward_choices choices)) \
    X(cudnnGetConvolutionBackwardDataAlgorithm_v7, , ( \
        cudnn_handle handle, cudnn_filter w, cudnn_tensor y, cudnn_convolution convolution, \
        cudnn_tensor x, int most, int *count, cudnn_data_choices choices)) \
    X(cudnnGetConvolutionBackwardFilterAlgorithm_v7, , ( \
        cudnn_handle handle, cudnn_tensor x, cudnn_tensor y, cudnn_convolution convolution, \
        cudnn_filter w, int most, int *count, cudnn_filter_choices choices)) \
    X(cudnnGetConvolutionForwardWorkspaceSize, , ( \
        cudnn_handle handle, cudnn_tensor x, cudnn_filter w, cudnn_convolution convolution, \
        cudnn_tensor y, cuda_enum algorithm, size_t *size)) \
    X(cudnnGetConvolutionBackwardDataWorkspaceSize, , ( \
        cudnn_handle handle, cudnn_filter w, cudnn_tensor y, cudnn_convolution convolution, \
        cudnn_tensor x, cuda_enum algorithm, size_t *size)) \
    X(cudnnGetConvolutionBackwardFilterWorkspaceSize, , ( \
        cudnn_handle handle, cudnn_tensor x, cudnn_tensor y, cudnn_convolution convolution, \
        cudnn_filter w, cuda_enum algorithm, size_t *size)) \
    X(cudnnConvolutionForward, , ( \
        cudnn_handle handle, const void *alpha, cudnn_tensor x, const void *inputs, \
        cudnn_filter w, const void *weights, cudnn_convolution convolution, cuda_enum algorithm, \
        void *workspace, size_t size, const void *beta, cudnn_tensor y, void *result)) \
    X(cudnnConvolutionBackwardData, , ( \
        cudnn_handle handle, const void *alpha, cudnn_filter w, const void *weights, \
        cudnn_tensor y, const void *outputs, cudnn_convolution convolution, cuda_enum algorithm, \
        void *workspace, size_t size, const void *beta, cudnn_tensor x, void *result)) \
    X(cudnnConvolutionBackwardFilter, , ( \
        cudnn_handle handle, const void *alpha, cudnn_tensor x, const void *inputs, \
        cudnn_tensor y, const void *outputs, cudnn_convolution convolution, cuda_enum algorithm, \
        void *workspace, size_t size, const void *beta, cudnn_filter w, void *result))
/* clang-format on */

#define CUDA_ENUMERATOR(name, theirs, value) name = (value),
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the parameters bring their own */
#define CUDA_MEMBER(name, suffix, parameters) cuda_enum(*name) parameters;

enum {
    CUDA_CONSTANTS(CUDA_ENUMERATOR) CUDNN_CONSTANTS(CUDA_ENUMERATOR)
};

typedef struct cuda_api {
    CUDA_FUNCTIONS(CUDA_MEMBER)
    NVRTC_FUNCTIONS(CUDA_MEMBER)
    CUBLAS_FUNCTIONS(CUDA_MEMBER)
    CUDNN_FUNCTIONS(CUDA_MEMBER)
    size_t (*cudnnGetCudartVersion)(void);
} cuda_api;

enum {
    OLDEST_CUDA = 11,
    NEWEST_CUDA = 13
};

/* Each fills in its part of the table. `major` is a toolkit's version, between those two. */
ferry_status cuda_load_driver(cuda_api *api, ferry_error *error);
ferry_status cuda_load_nvrtc(cuda_api *api, int major, ferry_error *error);
ferry_status cuda_load_cublas(cuda_api *api, int major, ferry_error *error);
ferry_status cuda_load_cudnn(cuda_api *api, ferry_error *error);

#endif
