#include "devices/cpu/runtime.h"

#include "base/float_mode.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Handing a task to a spinning thread, and moving its data between caches, costs about this. */
#define LEAST_TASK_WORK 16384.0
/* Below this, a call into OpenBLAS costs more than its kernels can save. */
#define LEAST_BLAS_MULTIPLICATIONS 262144.0

static ferry_status choose_kernels(const simd_kernels **simd, ferry_error *error) {
    const char *wanted = getenv("FERRY_CPU_ISA");
    char names[64] = "";
    for (size_t index = 0; (*simd = simd_at(index)); index++) {
        if (!wanted || !*wanted || strcmp(wanted, (*simd)->name) == 0) {
            return FERRY_OK;
        }
        size_t length = strlen(names);
        (void)snprintf(names + length, sizeof names - length, "%s%s", index ? ", " : "",
                       (*simd)->name);
    }
    if (!*names) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                    "this small build needs AVX2 and FMA; make it with SMALL_SET=portable");
    }
    return FAIL(error, FERRY_ERROR_ARGUMENT, "FERRY_CPU_ISA is '%s', but this processor has: %s",
                wanted, names);
}

/* The best whose vectors are no wider than those of the f32 kernels. The last is portable. */
static const integer_kernels *choose_integer_kernels(const simd_kernels *simd) {
    bool portable = strcmp(simd->name, "portable") == 0;
    size_t index = 0;
    while (integer_kernels_at(index + 1) &&
           (portable || integer_kernels_at(index)->lanes > simd->lanes)) {
        index++;
    }
    return integer_kernels_at(index);
}

static ferry_status choose_gemm(cpu_runtime *runtime, ferry_error *error) {
    const char *wanted = getenv("FERRY_CPU_GEMM");
    if (!wanted || !*wanted) {
        runtime->gemm = GEMM_AUTOMATIC;
    } else if (strcmp(wanted, "ferry") == 0) {
        runtime->gemm = GEMM_FERRY;
    } else if (strcmp(wanted, "openblas") != 0) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "FERRY_CPU_GEMM is '%s'; it must be ferry or openblas", wanted);
    } else if (!blas_load(&runtime->blas, runtime->threads > 1)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "FERRY_CPU_GEMM asks for OpenBLAS, which cannot be used: %s",
                    runtime->blas.absence);
    } else {
        runtime->gemm = GEMM_OPENBLAS;
    }
    return FERRY_OK;
}

static ferry_status choose_convolution(cpu_runtime *runtime, ferry_error *error) {
    const char *wanted = getenv("FERRY_CPU_CONV");
    runtime->winograd = wanted && strcmp(wanted, "winograd") == 0;
    if (wanted && *wanted && !runtime->winograd && strcmp(wanted, "direct") != 0) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "FERRY_CPU_CONV is '%s'; it must be direct or winograd", wanted);
    }
    return FERRY_OK;
}

const blas *runtime_blas(cpu_runtime *runtime, ferry_type type, double multiplications) {
    /* Ferry's own f32 kernels have been measured against OpenBLAS only with x86's wide vectors. */
    bool better = (type == FERRY_F64 || runtime->simd->lanes < 8) &&
                  multiplications >= LEAST_BLAS_MULTIPLICATIONS;
    if (runtime->gemm == GEMM_FERRY || (runtime->gemm == GEMM_AUTOMATIC && !better)) {
        return NULL;
    }
    uv_mutex_lock(&runtime->loading);
    bool loaded = blas_load(&runtime->blas, runtime->threads > 1);
    runtime->uses_blas = loaded;
    uv_mutex_unlock(&runtime->loading);
    return loaded ? &runtime->blas : NULL;
}

static ferry_status set_up(cpu_runtime *runtime, size_t threads, ferry_error *error) {
    TRY(choose_kernels(&runtime->simd, error));
    runtime->integer = choose_integer_kernels(runtime->simd);
    TRY(thread_pool_create(runtime->hooks, threads, &runtime->pool, error));
    runtime->threads = thread_pool_size(runtime->pool);
    TRY(choose_gemm(runtime, error));
    TRY(choose_convolution(runtime, error));
    runtime->least_task_work = LEAST_TASK_WORK;
    (void)snprintf(runtime->description, sizeof runtime->description, "%s%s, %zu thread%s%s",
                   runtime->simd->title, runtime->integer->extension, runtime->threads,
                   runtime->threads == 1 ? "" : "s",
                   runtime->gemm == GEMM_OPENBLAS ? ", OpenBLAS" : "");
    return FERRY_OK;
}

ferry_status cpu_runtime_create(const ferry_hooks *hooks, size_t threads, cpu_runtime **runtime,
                                ferry_error *error) {
    *runtime = NULL;
    cpu_runtime *made = heap_allocate_zeroed(hooks, 1, sizeof *made);
    if (!made || uv_mutex_init(&made->loading) != 0) {
        heap_free(hooks, made);
        return FAIL_MEMORY(error);
    }
    made->hooks = hooks;
    ferry_status status = set_up(made, threads, error);
    if (status != FERRY_OK) {
        cpu_runtime_destroy(made);
        return status;
    }
    *runtime = made;
    return FERRY_OK;
}

void cpu_runtime_destroy(cpu_runtime *runtime) {
    if (runtime) {
        thread_pool_destroy(runtime->pool);
        uv_mutex_destroy(&runtime->loading);
        heap_free(runtime->hooks, runtime->rooms);
        heap_free(runtime->hooks, runtime);
    }
}

bool cpu_runtime_uses_blas(const cpu_runtime *runtime) {
    return runtime->uses_blas;
}

size_t cpu_runtime_threads(const cpu_runtime *runtime) {
    return runtime->threads;
}

const char *cpu_runtime_description(const cpu_runtime *runtime) {
    return runtime->description;
}

void cpu_parallel_for(cpu_runtime *runtime, size_t count, void (*task)(void *context, size_t index),
                      void *context) {
    float_mode previous = float_mode_enter();
    thread_pool_run(runtime->pool, count, task, context);
    float_mode_set(previous);
}
