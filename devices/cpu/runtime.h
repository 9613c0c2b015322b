/* What the CPU's planners know about the machine. */
#ifndef FERRY_DEVICES_CPU_RUNTIME_H
#define FERRY_DEVICES_CPU_RUNTIME_H

#include "base/thread_pool.h"
#include "devices/cpu/cpu.h"

typedef struct simd_kernels simd_kernels;

struct cpu_runtime {
    const ferry_hooks *hooks;
    thread_pool *pool;
    size_t threads;
    const simd_kernels *simd;
    char description[64];
};

#endif
