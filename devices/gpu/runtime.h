/* The half of a GPU device that OpenCL and CUDA share: its options, and the `supports`, `prepare`,
 * `launch` and `release` of its driver. Each plugin's ferry_device starts with a gpu_runtime. */
#ifndef FERRY_DEVICES_GPU_RUNTIME_H
#define FERRY_DEVICES_GPU_RUNTIME_H

#include "devices/gpu/library.h"

typedef enum gpu_blas_use {
    BLAS_AUTO,
    BLAS_ALWAYS,
    BLAS_NEVER
} gpu_blas_use;

typedef struct gpu_limits {
    size_t group_size, local_memory, argument_size;
    size_t alignment;        /* of each binding */
    uint64_t largest_buffer; /* or 0 */
} gpu_limits;

typedef struct gpu_runtime {
    const ferry_host *host;
    const gpu_backend *backend;
    ferry_hooks hooks; /* lead to the host's allocator and log */
    zone zone;
    uint64_t capacity; /* of the device's memory */
    int ordinal;       /* the `device` option, or -1 */
    int blas;          /* a gpu_blas_use */
    int cache;         /* 0, 1, or -1 where the user has not said, which counts as 1 */
    bool blas_started;
    const char *build_failure; /* why its kernels could not be built, or NULL */
    gpu_library library;
    ferry_kernel *kernels; /* a list of those that are prepared */
    int32_t kernels_made;
    bool fault_unread; /* a kernel that takes the fault word has been queued since the last read */

    /* The plugin sets these in `open`. */
    gpu_limits limits;
    const char *driver; /* the name by which custom ops offer it kernels */
    size_t core_count;
    uint32_t library_types; /* besides f32, that its libraries multiply and convolve */
    bool specializes;       /* a kernel for each shape is worth the time to build it */
    /* And these before it builds: what else a binary depends on, and the word in which a kernel
     * that meets an index out of range leaves its number, with a pinned copy on the host. */
    const char *identity;
    ferry_memory *fault;
    volatile int32_t *fault_on_host;
} gpu_runtime;

/* An option of the plugin's own. Its value is the index of one of the words. */
typedef struct gpu_option {
    const char *key;
    const char *words[4];
    int *value;
} gpu_option;

/* Allocates a zeroed device of `size` bytes, or gives NULL. */
ferry_device *gpu_create(const ferry_host *host, const gpu_backend *backend, size_t size);
/* `own` ends with a NULL key. */
ferry_status gpu_read_options(gpu_runtime *gpu, const ferry_device_option *options, size_t count,
                              const gpu_option *own, ferry_error *error);
void gpu_destroy(gpu_runtime *gpu);
/* This process's place among the ranks that a launcher has started on this machine, or 0. */
int gpu_local_rank(void);
/* In nanoseconds of CLOCK_MONOTONIC. */
uint64_t gpu_host_time(void);
/* Fills in all of the info that the kernels decide. */
void gpu_describe(ferry_device_info *info);

bool gpu_supports(ferry_device *device, const ferry_node *node, ferry_error *why);
ferry_status gpu_prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                         size_t *workspace_size, ferry_error *error);
/* The plugin has started its context. */
ferry_status gpu_launch_kernel(ferry_device *device, ferry_kernel *kernel,
                               const ferry_binding *bindings, const ferry_binding *workspace,
                               ferry_error *error);
/* Whether one of the two writes bytes that the other touches. */
bool gpu_launches_conflict(const ferry_recorded_launch *one, const ferry_recorded_launch *other);
void gpu_release(ferry_device *device, ferry_kernel *kernel);

/* Comes before an event is recorded on the compute queue, and before that queue is drained, so
 * that whoever has waited for a kernel also sees its fault. */
ferry_status gpu_post_fault(gpu_runtime *gpu, ferry_error *error);
/* Comes after a wait. A fault is forgotten once it has been reported with the queues `drained`. */
ferry_status gpu_report_fault(gpu_runtime *gpu, bool drained, ferry_error *error);

#endif
