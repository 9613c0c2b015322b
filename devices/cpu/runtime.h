/* What the CPU's planners know about the machine. */
#ifndef FERRY_DEVICES_CPU_RUNTIME_H
#define FERRY_DEVICES_CPU_RUNTIME_H

#include "base/thread_pool.h"
#include "devices/cpu/blas.h"
#include "devices/cpu/cpu.h"
#include "kernels/cpu/integer.h"
#include "kernels/cpu/simd.h"

#include <uv.h>

/* Whose kernels multiply matrices: FERRY_CPU_GEMM. */
typedef enum gemm_choice {
    GEMM_AUTOMATIC,
    GEMM_FERRY,
    GEMM_OPENBLAS
} gemm_choice;

struct cpu_runtime {
    const ferry_hooks *hooks;
    thread_pool *pool;
    size_t threads;
    double least_task_work; /* that is worth a thread, in the unit of plan_tasks */
    const simd_kernels *simd;
    const integer_kernels *integer;
    gemm_choice gemm;
    /* FERRY_CPU_CONV allows Winograd's method. It is not the default, since its rounding mixes a
     * whole tile, and turns exact zeros into noise that a ReLU or Adam then acts on. */
    bool winograd;
    bool uses_blas;
    uv_mutex_t loading;            /* guards the next four, since any thread may prepare a region */
    struct kernel_zone *open_zone; /* that the next kernel may join, or NULL */
    blas blas;
    struct thread_room *rooms; /* one for each thread, or NULL; see thread_scratch.h */
    int64_t room_floats;       /* of each, that are in use */
    char description[64];
};

/* OpenBLAS, if it should multiply matrices of this type with this many multiplications in each
 * product, and can be had; otherwise NULL. */
const blas *runtime_blas(cpu_runtime *runtime, ferry_type type, double multiplications);

#endif
