/* What the code in this folder needs from OpenCL or CUDA. */
#ifndef FERRY_DEVICES_GPU_BACKEND_H
#define FERRY_DEVICES_GPU_BACKEND_H

#include "devices/shared/cache.h"
#include "kernels/gpu/parameters.h"

enum {
    LARGEST_GROUP = LANES, /* work-items */
    MOST_KERNEL_BUFFERS = 232,
    GPU_QUEUE_COUNT = FERRY_QUEUE_DOWNLOAD + 1
};

/* A plugin defines these two as it likes. */
typedef struct gpu_program gpu_program;
typedef struct gpu_function gpu_function;

typedef cache_bytes gpu_bytes;

typedef struct gpu_address {
    ferry_memory *memory;
    size_t offset;
    size_t start, size; /* of the binding that it lies in */
} gpu_address;

/* The kernel's arguments are a block and an offset for each buffer, then the parameters. */
typedef struct gpu_launch {
    gpu_function *function;
    size_t groups, group_size;
    const gpu_address *buffers;
    size_t buffer_count; /* at most MOST_KERNEL_BUFFERS */
    const void *parameters;
    size_t parameter_size;
} gpu_launch;

/* For each batch, y [rows, columns] = left [rows, depth] @ right [depth, columns], all row-major
 * and none empty. A transposed factor is stored with its axes swapped. */
typedef struct gpu_gemm {
    ferry_type type, result_type; /* the second is the factors' type or f32; sums are in f32 */
    int batches, rows, columns, depth;
    bool left_transposed, right_transposed;
    int left_stride, right_stride; /* elements from one batch to the next; may be 0 */
    bool shifted;                  /* an operand may start within its binding */
    size_t workspace_size;         /* the library's choice */
} gpu_gemm;

/* A convolution or one of its gradients, with as much padding after each axis as before it. */
typedef struct gpu_convolution {
    product_form form;
    int images, groups;
    int channels, filters; /* in one group */
    window slide;
    ferry_type type; /* of all three tensors; sums are in f32 */
    /* The library's choices. */
    unsigned algorithm;
    size_t workspace_size;
} gpu_convolution;

/* Launches, products, convolutions and read_fault join the compute queue. */
typedef struct gpu_backend {
    /* Stores the binary too, in `zone`, if `binary` is not NULL and the driver gives one. */
    ferry_status (*compile)(ferry_device *device, const char *source, zone *zone, gpu_bytes *binary,
                            gpu_program **program, ferry_error *error);
    bool (*load)(ferry_device *device, gpu_bytes binary, gpu_program **program);
    void (*unload)(ferry_device *device, gpu_program *program);
    /* `largest_group` is the most work-items that this kernel can have in a group. */
    ferry_status (*find)(ferry_device *device, gpu_program *program, const char *name,
                         gpu_function **function, size_t *largest_group, ferry_error *error);
    void (*forget)(ferry_device *device, gpu_function *function); /* may be NULL */
    ferry_status (*launch)(ferry_device *device, const gpu_launch *launch, ferry_error *error);

    /* Loads the BLAS library. FERRY_ERROR_UNSUPPORTED means that there is none. */
    ferry_status (*start_blas)(ferry_device *device, ferry_error *error);
    /* Sets the size of the workspace. It may be NULL. */
    ferry_status (*measure_gemm)(ferry_device *device, gpu_gemm *gemm, ferry_error *error);
    /* `operands` holds left, right, y and the workspace. */
    ferry_status (*multiply)(ferry_device *device, const gpu_gemm *gemm,
                             const gpu_address *operands, ferry_error *error);
    /* The fewest multiplications in one call for which a library is chosen, unless it is forced. */
    double least_library_work;
    bool multiplies_batches; /* in one call */

    /* These two may be NULL. The first fills in the library's choices, or else gives
     * FERRY_ERROR_UNSUPPORTED. `operands` holds the op's two inputs, y and the workspace. */
    ferry_status (*choose_convolution)(ferry_device *device, gpu_convolution *convolution,
                                       ferry_error *error);
    ferry_status (*convolve)(ferry_device *device, const gpu_convolution *convolution,
                             const gpu_address *operands, ferry_error *error);

    /* Queues a copy of the fault word to the host. */
    ferry_status (*read_fault)(ferry_device *device, ferry_error *error);
    /* Zeroes the fault word on the device, and waits. */
    ferry_status (*clear_fault)(ferry_device *device, ferry_error *error);
} gpu_backend;

#endif
