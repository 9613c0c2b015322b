/* OpenBLAS as a guest: right results, no threads of its own, and loaded only when it is needed. */
#include "tests/support/kernel_trials.h"
#include "tests/support/process.h"
#include "tests/support/test.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/resource.h>

static bool is_loaded(void) {
    return dlopen("libopenblas.so.0", RTLD_NOW | RTLD_NOLOAD) != NULL;
}

static void multiply(cpu_runtime *runtime, ferry_type type, int64_t side) {
    trial trial = {0};
    ferry_operand x = trial_input(&trial, type, FERRY_SHAPE(side, side), -1, 1);
    TRIAL_NODE(&trial, "matmul", ATTRIBUTES(INTEGER(0), INTEGER(1)), true, x, x);
    ck_assert_msg(trial_matches_reference(&trial, runtime), "%s", trial.error.message);
    trial_release(&trial);
}

static void assert_done_without(const char *reason) {
    cpu_runtime *runtime = NULL;
    setenv("FERRY_CPU_GEMM", "openblas", 1);
    ASSERT_FAILS(cpu_runtime_create(NULL, 1, &runtime, &error), FERRY_ERROR_ARGUMENT, reason);
    unsetenv("FERRY_CPU_GEMM");
    ASSERT_OK(cpu_runtime_create(NULL, 1, &runtime, &error));
    multiply(runtime, FERRY_F64, 70);
    ck_assert(!is_loaded());
    cpu_runtime_destroy(runtime);
}

#ifdef FERRY_OPENBLAS

START_TEST(products_match_the_reference) {
    const kernel_family *family = kernel_families;
    while (strcmp(family->name, "matmul") != 0) {
        family++;
    }
    cpu_runtime *runtime = NULL;
    setenv("FERRY_CPU_GEMM", "openblas", 1);
    ASSERT_OK(cpu_runtime_create(NULL, 3, &runtime, &error));
    ck_assert_ptr_nonnull(strstr(cpu_runtime_description(runtime), "OpenBLAS"));
    runtime->least_task_work = 1;
    ASSERT_OK(kernel_family_run(family, runtime, &error));
    cpu_runtime_destroy(runtime);
}
END_TEST

START_TEST(it_loads_late_and_starts_no_threads) {
    cpu_runtime *runtime = NULL;
    unsetenv("FERRY_CPU_GEMM");
    ASSERT_OK(cpu_runtime_create(NULL, 2, &runtime, &error));
    multiply(runtime, FERRY_F64, 8);
    ck_assert(!is_loaded());
    size_t threads = process_threads().count;
    multiply(runtime, FERRY_F64, 150);
    ck_assert(is_loaded());
    process_await_threads(threads);
    cpu_runtime_destroy(runtime);
}
END_TEST

START_TEST(one_that_the_process_has_keeps_its_threads) {
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    void (*set_threads)(int) = NULL;
    int (*count_threads)(void) = NULL;
    *(void **)&set_threads = dlsym(library, "openblas_set_num_threads");
    *(void **)&count_threads = dlsym(library, "openblas_get_num_threads");
    set_threads(3);
    int threads = count_threads(); /* 1, in a build of it that has none */
    cpu_runtime *runtime = NULL;
    unsetenv("FERRY_CPU_GEMM");
    ASSERT_OK(cpu_runtime_create(NULL, 2, &runtime, &error));
    multiply(runtime, FERRY_F64, 70);
    ck_assert_int_eq(runtime->blas.absence != NULL, threads > 1);
    ck_assert_int_eq(count_threads(), threads);
    cpu_runtime_destroy(runtime);
}
END_TEST

START_TEST(it_stays_out_under_a_memory_limit) {
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(RLIMIT_DATA, &limit), 0);
    limit.rlim_cur = limit.rlim_max - 1; /* a sanitizer's shadow memory must still fit */
    ck_assert_int_eq(setrlimit(RLIMIT_DATA, &limit), 0);
    assert_done_without("memory limit");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, products_match_the_reference);
    tcase_add_test(tests, it_loads_late_and_starts_no_threads);
    tcase_add_test(tests, one_that_the_process_has_keeps_its_threads);
    tcase_add_test(tests, it_stays_out_under_a_memory_limit);
}

#else

START_TEST(it_is_left_out) {
    assert_done_without("BLAS=none");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, it_is_left_out);
}

#endif
