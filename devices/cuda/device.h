/* A CUDA device. Its gpu_program is a module, its gpu_function a function, and its ferry_event an
 * event. This plugin has been run against mocks only, never on a GPU. */
#ifndef FERRY_DEVICES_CUDA_DEVICE_H
#define FERRY_DEVICES_CUDA_DEVICE_H

#include "devices/cuda/api.h"
#include "devices/gpu/runtime.h"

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
    ferry_memory fault;
    void *fault_copy;
    cublas_handle blas;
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

/* Loads the driver and NVRTC, chooses a device, and reads its limits. */
ferry_status cuda_choose(ferry_device *device, ferry_device_info *info, ferry_error *error);
/* Makes the context and the streams, unless they exist. */
ferry_status cuda_start(ferry_device *device, ferry_error *error);
void cuda_stop(ferry_device *device);

extern const gpu_backend cuda_backend;

#endif
