/* The kernel trials as a program for another processor, which `make test-neon` runs under an
 * emulator. It links no library, so the three functions below stand in for the pool, whose tasks it
 * runs in turn, and for OpenBLAS. */
#include "tests/support/kernel_trials.h"

#include <stdio.h>
#include <stdlib.h>

void thread_pool_run(thread_pool *pool, size_t count, void (*task)(void *context, size_t index),
                     void *context) {
    (void)pool;
    while (count > 0) {
        task(context, --count);
    }
}

size_t thread_pool_cache_size(const thread_pool *pool) {
    (void)pool;
    return (size_t)128 << 10;
}

const blas *runtime_blas(cpu_runtime *runtime, ferry_type type, double multiplications) {
    (void)runtime;
    (void)type;
    (void)multiplications;
    return NULL;
}

static ferry_status check_all(const simd_kernels *simd, ferry_error *error) {
    for (size_t threads = 1; threads <= 3; threads += 2) {
        cpu_runtime runtime = {.threads = threads, .least_task_work = 1, .simd = simd};
        for (size_t family = 0; family < KERNEL_FAMILY_COUNT; family++) {
            TRY(kernel_family_run(&kernel_families[family], &runtime, error));
        }
    }
    return kernel_functions_check(simd, 65537, error);
}

int main(void) {
    ferry_error error;
    bool passed = check_all(simd_at(0), &error) == FERRY_OK;
    printf("%s kernels: %s\n", simd_at(0)->title, passed ? "passed" : error.message);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
