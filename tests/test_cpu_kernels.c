/* Each tuned kernel against its reference, under each instruction set that this processor has. */
#include "tests/support/function_errors.h"
#include "tests/support/kernel_trials.h"
#include "tests/support/test.h"

#include <stdlib.h>

static void run_family(const kernel_family *family, const simd_kernels *simd, size_t threads) {
    cpu_runtime *runtime = NULL;
    setenv("FERRY_CPU_ISA", simd->name, 1);
    setenv("FERRY_CPU_GEMM", "ferry", 1);
    setenv("FERRY_CPU_CONV", strcmp(family->name, "winograd") == 0 ? "winograd" : "direct", 1);
    ASSERT_OK(cpu_runtime_create(NULL, threads, &runtime, &error));
    ck_assert_ptr_eq(runtime->simd, simd);
    runtime->least_task_work = 1; /* so that small shapes are cut up as large ones are */
    ASSERT_OK(kernel_family_run(family, runtime, &error));
    cpu_runtime_destroy(runtime);
}

START_TEST(kernels_match_their_references) {
    for (size_t set = 0; simd_at(set) && (set == 0 || !is_emulated()); set++) {
        run_family(&kernel_families[_i], simd_at(set), 1);
        run_family(&kernel_families[_i], simd_at(set), 3 + set % 2);
    }
}
END_TEST

START_TEST(convolutions_suit_more_threads_than_parts) {
    for (const kernel_family *family = kernel_families;
         family < kernel_families + KERNEL_FAMILY_COUNT; family++) {
        if (strcmp(family->name, "bands") == 0 || strcmp(family->name, "products") == 0) {
            run_family(family, simd_at(0), 7);
        }
    }
}
END_TEST

START_TEST(functions_keep_their_stated_errors) {
    for (size_t set = 0; simd_at(set); set++) {
        ASSERT_OK(kernel_functions_check(simd_at(set), 16411, &error));
        ASSERT_OK(kernel_gelu_check(simd_at(set), &error));
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, kernels_match_their_references, 0, KERNEL_FAMILY_COUNT);
    tcase_add_test(tests, convolutions_suit_more_threads_than_parts);
    tcase_add_test(tests, functions_keep_their_stated_errors);
}
