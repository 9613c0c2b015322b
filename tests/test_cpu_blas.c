/* OpenBLAS as a guest: right results, no threads of its own, and loaded only when it is needed. */
#include "tests/support/kernel_trials.h"
#include "tests/support/test.h"

#include <dirent.h>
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

static int count_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    ck_assert_ptr_nonnull(tasks);
    for (struct dirent *entry = NULL; tasks && (entry = readdir(tasks));) {
        count += entry->d_name[0] != '.';
    }
    ck_assert(tasks && closedir(tasks) == 0);
    return count;
}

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
    int threads = count_threads();
    multiply(runtime, FERRY_F64, 150);
    ck_assert(is_loaded());
    while (count_threads() > threads) {
        uv_sleep(1); /* the thread that loaded it may linger; one of its own would stay for ever */
    }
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
