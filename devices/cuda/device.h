/* A CUDA device. Its gpu_program is a module, its gpu_function a function, and its ferry_event an
 * event. This plugin has been run against mocks only, never on a GPU. */
#ifndef FERRY_DEVICES_CUDA_DEVICE_H
#define FERRY_DEVICES_CUDA_DEVICE_H

#include "devices/cuda/api.h"
#include "devices/gpu/runtime.h"

enum {
    BRANCHES = 4 /* of a recording, which may run side by side */
};

/* The descriptors are set anew for each call. */
typedef struct cuda_dnn {
    bool tried;                     /* to load it */
    cudnn_handle handles[BRANCHES]; /* so that branches share none of the library's state */
    cudnn_tensor x, y;
    cudnn_filter w;
    cudnn_convolution convolution;
} cuda_dnn;

struct ferry_memory {
    cuda_pointer address;
};

struct ferry_device {
    gpu_runtime gpu;
    cuda_api api;
    int tf32; /* an option */
    int handle;
    int toolkit;      /* the major version of NVRTC, and so of cuBLAS */
    int architecture; /* to compile for: 10 * major + minor */
    bool native;      /* that is the device's own; otherwise the driver translates PTX */

    /* These are made when they are first needed. */
    cuda_context context;
    cuda_stream streams[GPU_QUEUE_COUNT];
    cuda_stream branches[BRANCHES]; /* only ever captured */
    int branch;                     /* that is being captured, or -1 */
    cuda_event epoch;               /* from which events are timed */
    uint64_t epoch_time;
    ferry_memory fault;
    void *fault_copy;
    cublas_handle blas;
    cuda_pointer blas_workspaces; /* one for each branch */
    cuda_dnn dnn;
    VECTOR(void *) pinned;
};

/* The context is current only during a call, so Ferry disturbs neither the user's own CUDA code nor
 * a second device on the same thread. */
cuda_enum cuda_enter(const ferry_device *device);
/* Undoes a successful cuda_enter, and passes `result` on. */
cuda_enum cuda_leave(const ferry_device *device, cuda_enum result);
/* Names the call and its result, unless that is success. */
ferry_status cuda_check(const ferry_device *device, cuda_enum result, const char *call,
                        ferry_error *error);

/* Calls a function of the table in the device's context, and gives its result. */
#define IN_CONTEXT(device, name, ...)                                                              \
    (cuda_enter(device) ? RESULT_INVALID_CONTEXT                                                   \
                        : cuda_leave((device), (device)->api.name(__VA_ARGS__)))
/* The same for a function of the driver, giving a ferry_status. */
#define CU(device, error, name, ...)                                                               \
    cuda_check((device), IN_CONTEXT((device), name, __VA_ARGS__), #name, (error))

/* The same for a function of cuBLAS or cuDNN, whose results are not the driver's. */
#define LIBRARY(device, error, name, ...)                                                          \
    cuda_check_library(IN_CONTEXT((device), name, __VA_ARGS__), #name, (error))
ferry_status cuda_check_library(cuda_enum result, const char *call, ferry_error *error);

/* Work outside a graph comes before or after all of its branches, so it may use the first's things.
 */
static inline size_t cuda_branch(const ferry_device *device) {
    return device->branch < 0 ? 0 : (size_t)device->branch;
}

/* Where kernels go now. */
static inline cuda_stream cuda_compute_stream(const ferry_device *device) {
    return device->branch < 0 ? device->streams[FERRY_QUEUE_COMPUTE]
                              : device->branches[device->branch];
}

/* NOLINTBEGIN(performance-no-int-to-ptr): the libraries take device addresses as pointers */
static inline void *cuda_pointer_to(gpu_address place) {
    return (void *)(uintptr_t)(place.memory->address + place.offset);
}
/* NOLINTEND(performance-no-int-to-ptr) */

/* Loads the driver and NVRTC, chooses a device, and reads its limits. */
ferry_status cuda_choose(ferry_device *device, ferry_device_info *info, ferry_error *error);
/* Makes the context and the streams, unless they exist. */
ferry_status cuda_start(ferry_device *device, ferry_error *error);
void cuda_stop(ferry_device *device);

extern const gpu_backend cuda_backend;

/* convolution.c: those of gpu_backend. */
ferry_status cuda_choose_convolution(ferry_device *device, gpu_convolution *convolution,
                                     ferry_error *error);
ferry_status cuda_convolve(ferry_device *device, const gpu_convolution *convolution,
                           const gpu_address *operands, ferry_error *error);
void cuda_stop_dnn(ferry_device *device);

/* recording.c: those of ferry_driver. */
ferry_status cuda_record(ferry_device *device, const ferry_recorded_launch *launches, size_t count,
                         ferry_recording **recording, ferry_error *error);
ferry_status cuda_replay(ferry_device *device, ferry_recording *recording, ferry_error *error);
void cuda_discard(ferry_device *device, ferry_recording *recording);

#endif
