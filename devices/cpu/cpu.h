/* The CPU's code for regions. The `cpu` device and the `run_on_host` service both stand on it,
 * which is why a device that runs on the host gives the CPU's bits. */
#ifndef FERRY_DEVICES_CPU_CPU_H
#define FERRY_DEVICES_CPU_CPU_H

#include "base/hooks.h"

/* The thread pool, and the kernels chosen for this processor. */
typedef struct cpu_runtime cpu_runtime;

/* `threads` is as in ferry_options. The hooks must outlive the runtime. */
ferry_status cpu_runtime_create(const ferry_hooks *hooks, size_t threads, cpu_runtime **runtime,
                                ferry_error *error);
/* Accepts NULL. */
void cpu_runtime_destroy(cpu_runtime *runtime);
/* Whether a kernel that has been prepared calls OpenBLAS. */
bool cpu_runtime_uses_blas(const cpu_runtime *runtime);
size_t cpu_runtime_threads(const cpu_runtime *runtime);
/* Such as "AVX2, 2 threads, OpenBLAS". */
const char *cpu_runtime_description(const cpu_runtime *runtime);

enum {
    MAX_CHAIN_NODES = 24
};

/* A group of FERRY_FUSION_CHANNELS takes nodes with the same images and channels, which read each
 * other's results whole. */
typedef struct chain_role {
    int64_t images, channels; /* 0 for a node that none takes */
    bool normalises;          /* it is batch norm or its gradient */
    bool convolves;
} chain_role;

chain_role cpu_chain_role(const cpu_runtime *runtime, const ferry_node *node);

/* These have the contracts of ferry_host's services, and serve a region of any granularity. A
 * node's bits depend on its input values and the thread count alone: not on its operands' strides
 * or alignment, on the other nodes of its region, or on the thread that runs it. */
void cpu_parallel_for(cpu_runtime *runtime, size_t count, void (*task)(void *context, size_t index),
                      void *context);
ferry_status cpu_prepare(cpu_runtime *runtime, const ferry_region *region,
                         const ferry_constants *constants, ferry_host_kernel **kernel,
                         size_t *workspace_size, ferry_error *error);
ferry_status cpu_run(cpu_runtime *runtime, ferry_host_kernel *kernel, void *const *buffers,
                     void *workspace, ferry_error *error);
/* Makes later kernels share no memory with those so far, so that a short-lived one leaves none
 * behind. */
void cpu_end_kernel_group(cpu_runtime *runtime);
void cpu_release(cpu_runtime *runtime, ferry_host_kernel *kernel);

#endif
