/* What the CPU's runner promises of a region, beyond its values. */
#include "base/float_mode.h"
#include "devices/cpu/thread_scratch.h"
#include "tests/support/test.h"
#include "tests/support/trial.h"

#include <fenv.h>
#include <float.h>
#include <stdlib.h>

static cpu_runtime *runtime_with(const ferry_hooks *hooks, size_t threads) {
    cpu_runtime *runtime = NULL;
    ASSERT_OK(cpu_runtime_create(hooks, threads, &runtime, &error));
    runtime->least_task_work = 1;
    return runtime;
}

static void finish(trial *trial, cpu_runtime *runtime) {
    trial_release(trial);
    cpu_runtime_destroy(runtime);
}

static ferry_operand floats(trial *trial, ferry_shape shape) {
    return trial_input(trial, FERRY_F32, shape, -1, 1);
}

static ferry_operand full(trial *trial, ferry_type type, ferry_shape shape, double number) {
    const ferry_attribute attributes[] = {INTEGER(type), LIST(shape), REAL(number),
                                          INTEGER(type == FERRY_I64 ? (int64_t)number : 0)};
    return trial_node(trial, "full", attributes, false, NULL, 0)->outputs[0];
}

START_TEST(a_mask_needs_no_temporary_of_its_size) {
    const int64_t side = 100;
    cpu_runtime *runtime = runtime_with(NULL, 2);
    trial trial = {0};
    ferry_operand lowest = full(&trial, FERRY_F32, FERRY_SHAPE(side, side), -FLT_MAX);
    ferry_operand cond =
        trial_node(&trial, "arange", ATTRIBUTES(INTEGER(FERRY_I64), INTEGER(side)), false, NULL, 0)
            ->outputs[0];
    ferry_operand one = full(&trial, FERRY_I64, FERRY_SCALAR, 1);
    ferry_operand column = TRIAL_NODE(&trial, "add", NULL, false, cond, one)->outputs[0];
    column.shape = FERRY_SHAPE(side, 1);
    ferry_operand seen = TRIAL_NODE(&trial, "less", NULL, false, cond, column)->outputs[0];
    ferry_operand zero = full(&trial, FERRY_F32, FERRY_SCALAR, 0);
    ferry_operand mask = TRIAL_NODE(&trial, "where", NULL, true, seen, zero, lowest)->outputs[0];
    trial_fuse(&trial, 0, FERRY_FUSION_ELEMENTWISE);
    ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
    ck_assert_uint_lt(trial.workspace_size, (size_t)(side * side) / 4);
    const float *values = trial.data[mask.buffer];
    int64_t wrong = 0;
    for (int64_t at = 0; at < side * side; at++) {
        wrong += values[at] != (at % side <= at / side ? 0 : -FLT_MAX);
    }
    ck_assert_int_eq(wrong, 0);
    finish(&trial, runtime);
}
END_TEST

/* A few layers that take scratch, with only the last result bound. */
static ferry_operand build_segment(trial *trial, int layers) {
    const ferry_attribute window[] = {LIST(FERRY_SHAPE(1, 1)), LIST(FERRY_SHAPE(1, 1)),
                                      LIST(FERRY_SHAPE(1, 1)), LIST(FERRY_SHAPE(1, 1)), INTEGER(1)};
    ferry_operand x = floats(trial, FERRY_SHAPE(4, 5, 9, 9));
    ferry_operand weights = floats(trial, FERRY_SHAPE(5, 5, 3, 3));
    ferry_operand scale = floats(trial, FERRY_SHAPE(9));
    for (int layer = 0; layer < layers; layer++) {
        ferry_operand y = TRIAL_NODE(trial, "conv", window, false, x, weights)->outputs[0];
        y = TRIAL_NODE(trial, "tanh", NULL, false, y)->outputs[0];
        x = TRIAL_NODE(trial, "add", NULL, false, x, y)->outputs[0];
    }
    return TRIAL_NODE(trial, "rms_norm_grad", &REAL(1e-5), true, x, x, scale)->outputs[1];
}

START_TEST(a_segment_reuses_its_workspace) {
    cpu_runtime *runtime = runtime_with(NULL, 2);
    trial shallow = {0};
    trial deep = {0};
    build_segment(&shallow, 3);
    build_segment(&deep, 30);
    ck_assert_msg(trial_matches_single_nodes(&shallow, runtime), "%s", shallow.error.message);
    ck_assert_msg(trial_matches_single_nodes(&deep, runtime), "%s", deep.error.message);
    ck_assert_uint_eq(deep.workspace_size, shallow.workspace_size);
    trial_release(&shallow);
    finish(&deep, runtime);
}
END_TEST

typedef struct nested_run {
    trial *trial;
    cpu_runtime *runtime;
} nested_run;

static void run_while_busy(void *context, size_t index) {
    nested_run *run = context;
    if (index == 1) {
        ck_assert_int_eq(trial_run(run->trial, run->runtime), FERRY_OK);
    }
}

START_TEST(a_busy_pool_gives_the_same_bits) {
    cpu_runtime *runtime = runtime_with(NULL, 3);
    trial trial = {0};
    float shared[9];
    ferry_operand gradient = build_segment(&trial, 2);
    void *result = trial.data[gradient.buffer];
    ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
    memcpy(shared, result, sizeof shared);
    memset(result, 0, sizeof shared);
    cpu_parallel_for(runtime, 2, run_while_busy, &(nested_run){&trial, runtime});
    ck_assert_mem_eq(shared, result, sizeof shared);
    finish(&trial, runtime);
}
END_TEST

/* As a second caller finds it, while the first is in a product. */
START_TEST(a_threads_scratch_that_is_taken_is_left_alone) {
    const size_t count = 20000;
    setenv("FERRY_CPU_GEMM", "ferry", 1);
    cpu_runtime *runtime = runtime_with(NULL, 2);
    zone zone = {0};
    thread_scratch room =
        plan_thread_scratch(&(cpu_planner){&zone, .runtime = runtime}, (int64_t)count);
    cpu_task task = {0};
    float *taken = thread_scratch_take(&task, &room);
    for (size_t at = 0; at < count; at++) {
        taken[at] = 7;
    }
    trial trial = {0};
    TRIAL_NODE(&trial, "matmul", ATTRIBUTES(INTEGER(1), INTEGER(0)), true,
               floats(&trial, FERRY_SHAPE(90, 130)), floats(&trial, FERRY_SHAPE(90, 140)));
    ck_assert_msg(trial_matches_reference(&trial, runtime), "%s", trial.error.message);
    size_t kept = 0;
    for (size_t at = 0; at < count; at++) {
        kept += taken[at] == 7;
    }
    ck_assert_uint_eq(kept, count);
    thread_scratch_give_back(&task, &room, taken);
    ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
    ck_assert(taken[0] != 7);
    finish(&trial, runtime);
}
END_TEST

START_TEST(the_callers_float_mode_neither_matters_nor_changes) {
    cpu_runtime *runtime = runtime_with(NULL, 2);
    trial trial = {0};
    ferry_operand tiny = trial_input(&trial, FERRY_F32, FERRY_SHAPE(999), 1e-21, 2e-21);
    ferry_operand square = TRIAL_NODE(&trial, "mul", NULL, true, tiny, tiny)->outputs[0];
    ferry_operand one = trial_input(&trial, FERRY_F32, FERRY_SCALAR, 1, 1);
    ferry_operand sum = TRIAL_NODE(&trial, "add", NULL, true, one, tiny)->outputs[0];
    fesetround(FE_UPWARD);
    float_mode before = float_mode_get();
    ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
    ck_assert_uint_eq(float_mode_get(), before);
    fesetround(FE_TONEAREST);
    for (int at = 0; at < 999; at += 499) {
        ck_assert(((const float *)trial.data[sum.buffer])[at] == 1);
#if defined(__x86_64__) || defined(__ARM_FP)
        ck_assert(((const float *)trial.data[square.buffer])[at] == 0);
#endif
    }
    finish(&trial, runtime);
}
END_TEST

START_TEST(an_index_out_of_range_names_its_node) {
    static const char *const ops[] = {"cross_entropy", "embedding", "embedding_grad", "gather"};
    cpu_runtime *runtime = runtime_with(NULL, 2);
    trial trial = {0};
    ferry_operand x =
        TRIAL_NODE(&trial, "exp", NULL, false, floats(&trial, FERRY_SHAPE(8, 8)))->outputs[0];
    ferry_operand indices = trial_input(&trial, FERRY_I64, FERRY_SHAPE(8), 0, 8);
    const ferry_node *node =
        TRIAL_NODE(&trial, ops[_i], &INTEGER(_i == 2 ? 8 : 0), true, x, indices);
    TRIAL_NODE(&trial, "softmax", &INTEGER(0), true, x);
    static const int64_t bad[] = {8, -9, INT64_MAX, INT64_MIN};
    for (size_t index = 0; index < COUNT_OF(bad); index++) {
        ((int64_t *)trial.data[indices.buffer])[7] = bad[index];
        ck_assert_int_eq(trial_run(&trial, runtime), FERRY_ERROR_DATA);
        ck_assert_msg(strstr(trial.error.message, node->name), "%s", trial.error.message);
    }
    ((int64_t *)trial.data[indices.buffer])[7] = 7;
    ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
    finish(&trial, runtime);
}
END_TEST

START_TEST(each_allocation_may_fail) {
    trial trial = {0};
    build_segment(&trial, 20);
    ferry_status status = FERRY_ERROR_MEMORY;
    long failing = 0;
    while (status != FERRY_OK) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = ++failing;
        cpu_runtime *runtime = NULL;
        status = cpu_runtime_create(&hooks.hooks, 1, &runtime, NULL);
        status = status == FERRY_OK ? trial_run(&trial, runtime) : status;
        cpu_runtime_destroy(runtime);
        ck_assert_int_eq(status, hooks.allocations >= failing ? FERRY_ERROR_MEMORY : FERRY_OK);
        ck_assert_int_eq(hooks.live, 0);
    }
    ck_assert_int_gt(failing, 3);
    trial_release(&trial);
}
END_TEST

/* A ReLU after it would pass gradients through any noise. */
START_TEST(a_window_of_zeros_gives_zero_unless_winograd_is_asked_for) {
    const ferry_attribute window[] = {LIST(FERRY_SHAPE(1, 1)), LIST(FERRY_SHAPE(1, 1)),
                                      LIST(FERRY_SHAPE(1, 1)), LIST(FERRY_SHAPE(1, 1)), INTEGER(1)};
    setenv("FERRY_CPU_CONV", _i ? "winograd" : "", 1);
    cpu_runtime *runtime = runtime_with(NULL, 1);
    trial trial = {0};
    ferry_operand x = floats(&trial, FERRY_SHAPE(4, 32, 16, 16));
    ferry_operand weights = floats(&trial, FERRY_SHAPE(32, 32, 3, 3));
    ferry_operand y = TRIAL_NODE(&trial, "conv", window, true, x, weights)->outputs[0];
    int64_t count = ferry_shape_count(&x.shape);
    for (int64_t row = 0; row < count; row += 16) {
        memset((float *)trial.data[x.buffer] + row + 6, 0, sizeof(float[10]));
    }
    ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
    bool noisy = false;
    for (int64_t at = 0; at < count; at++) {
        noisy |= at % 16 > 6 && ((const float *)trial.data[y.buffer])[at] != 0;
    }
    ck_assert_int_eq(noisy, _i);
    finish(&trial, runtime);
}
END_TEST

START_TEST(batch_norm_of_a_large_constant_is_zero) {
    cpu_runtime *runtime = runtime_with(NULL, 1);
    trial trial = {0};
    ferry_operand x = trial_input(&trial, FERRY_F32, FERRY_SHAPE(3, 2, 25, 25), 1000.1, 1000.1);
    ferry_operand scale = trial_input(&trial, FERRY_F32, FERRY_SHAPE(2), 1, 1);
    ferry_operand bias = trial_input(&trial, FERRY_F32, FERRY_SHAPE(2), 0, 0);
    ferry_operand y =
        TRIAL_NODE(&trial, "batch_norm", &REAL(1e-5), true, x, scale, bias)->outputs[0];
    ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
    ck_assert_float_eq(*(const float *)trial.data[y.buffer], 0);
    finish(&trial, runtime);
}
END_TEST

START_TEST(an_unknown_version_is_declined) {
    cpu_runtime *runtime = runtime_with(NULL, 1);
    trial trial = {0};
    ((ferry_node *)TRIAL_NODE(&trial, "exp", NULL, true, floats(&trial, FERRY_SCALAR)))->version++;
    ck_assert_int_eq(trial_run(&trial, runtime), FERRY_ERROR_UNSUPPORTED);
    finish(&trial, runtime);
}
END_TEST

START_TEST(a_wrong_setting_lists_the_right_ones) {
    cpu_runtime *runtime = NULL;
    setenv("FERRY_CPU_ISA", "mmx", 1);
    ASSERT_FAILS(cpu_runtime_create(NULL, 1, &runtime, &error), FERRY_ERROR_ARGUMENT, "portable");
    setenv("FERRY_CPU_ISA", "", 1);
    setenv("FERRY_CPU_GEMM", "mkl", 1);
    ASSERT_FAILS(cpu_runtime_create(NULL, 1, &runtime, &error), FERRY_ERROR_ARGUMENT,
                 "ferry or openblas");
    setenv("FERRY_CPU_GEMM", "", 1);
    setenv("FERRY_CPU_CONV", "fft", 1);
    ASSERT_FAILS(cpu_runtime_create(NULL, 1, &runtime, &error), FERRY_ERROR_ARGUMENT,
                 "direct or winograd");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_mask_needs_no_temporary_of_its_size);
    tcase_add_test(tests, a_segment_reuses_its_workspace);
    tcase_add_test(tests, a_busy_pool_gives_the_same_bits);
    tcase_add_test(tests, a_threads_scratch_that_is_taken_is_left_alone);
    tcase_add_test(tests, the_callers_float_mode_neither_matters_nor_changes);
    tcase_add_loop_test(tests, an_index_out_of_range_names_its_node, 0, 4);
    tcase_add_test(tests, each_allocation_may_fail);
    tcase_add_loop_test(tests, a_window_of_zeros_gives_zero_unless_winograd_is_asked_for, 0, 2);
    tcase_add_test(tests, batch_norm_of_a_large_constant_is_zero);
    tcase_add_test(tests, an_unknown_version_is_declined);
    tcase_add_test(tests, a_wrong_setting_lists_the_right_ones);
}
