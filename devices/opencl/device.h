/* An OpenCL device. Its gpu_program is a cl_program, and its gpu_function a cl_kernel. */
#ifndef FERRY_DEVICES_OPENCL_DEVICE_H
#define FERRY_DEVICES_OPENCL_DEVICE_H

#include "devices/gpu/runtime.h"
#include "devices/opencl/api.h"

/* Host memory that the driver knows as a buffer, mapped for as long as it lives. Copies to and from
 * such memory skip the driver's own staging. */
typedef struct pinned_block {
    struct pinned_block *next;
    cl_mem buffer;
    void *bytes;
} pinned_block;

struct ferry_device {
    gpu_runtime gpu;
    opencl_api cl;
    clblast_api blast;
    cl_platform_id platform;
    cl_device_id id;
    const char *build_options;

    /* These are made when the first block is allocated. */
    cl_context context;
    cl_command_queue queues[GPU_QUEUE_COUNT];
    pinned_block fault_copy;
    pinned_block *pinned;
    ferry_memory *host_blocks; /* a list of those that allocate_host has made */
};

/* CL(device, error, Finish, queue) calls clFinish, and gives a ferry_status. */
#define CL(device, error, name, ...)                                                               \
    opencl_check((device)->cl.name(__VA_ARGS__), "cl" #name, (error))

/* Whether the machine has a device file through which a GPU could be reached. */
bool opencl_may_have_gpu(void);
/* Loads the runtime, chooses one of its devices, and reads its limits. */
ferry_status opencl_choose(ferry_device *device, ferry_device_info *info, ferry_error *error);

/* Makes the context and the queues, unless they exist. */
ferry_status opencl_start(ferry_device *device, ferry_error *error);
/* Waits for every queue. */
ferry_status opencl_finish(ferry_device *device, ferry_error *error);

extern const gpu_backend opencl_backend;

#endif
