/* The ort plugin on ONNX Runtime's CPU provider. ORT_LIBRARY names the library; `make test-ort`
 * installs one. */
#include "base/random.h"
#include "tests/ort/late_runtime.h"
#include "tests/support/nets.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static ferry_program *program;
static ferry_entry *entry;
static ferry_executor *executor;

static void begin(void) {
    program = ferry_program_create(0, NULL);
    entry = ferry_entry_create(program, "run");
    executor = NULL;
}

static void end(void) {
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

static const char *const memories[] = {"ort.memory=auto", "ort.memory=own"};

static ferry_status compile_on_ort(ferry_program *source, ferry_options options, const char *more,
                                   ferry_error *error) {
    char text[1024];
    (void)snprintf(text, sizeof text, "ort.library=%s ort.provider=cpu ort.threads=2 %s",
                   getenv("ORT_LIBRARY"), more);
    options.devices = "ort,cpu";
    ferry_executor_destroy(executor);
    executor = NULL;
    return compile_with(source, options, text, &executor, error);
}

static void compile_strictly(const char *more) {
    ASSERT_OK(compile_on_ort(program, FERRY_OPTIONS(.strict = true), more, &error));
}

/* ---- Without ONNX Runtime ---- */

static const struct {
    const char *options;
    ferry_status status;
    const char *words;
} refusals[] = {
    {"ort.library=/no/such/library.so", FERRY_ERROR_UNSUPPORTED, "no ONNX Runtime: /no/such"},
    {"ort.library=libm.so.6", FERRY_ERROR_UNSUPPORTED, "lacks OrtGetApiBase"},
    {"ort.library=", FERRY_ERROR_ARGUMENT, "library is empty"},
    {"ort.threads=0", FERRY_ERROR_ARGUMENT, "threads is a number"},
    {"ort.threads=2x", FERRY_ERROR_ARGUMENT, "not '2x'"},
    {"ort.cache=yes", FERRY_ERROR_ARGUMENT, "cache is 0 or 1"},
    {"ort.provider_library=", FERRY_ERROR_ARGUMENT, "provider_library is empty"},
    {"ort.provider=cpu ort.provider_library=x.so", FERRY_ERROR_ARGUMENT, "cpu is built in"},
    {"ort.memory=host", FERRY_ERROR_ARGUMENT, "auto or own"},
    {"ort.device_type=NPU", FERRY_ERROR_ARGUMENT, "no option 'device_type'"},
    {"ort.provider=cpu ort.device_id=1", FERRY_ERROR_ARGUMENT, "no option 'device_id'"}};

START_TEST(bad_options_are_named) {
    ferry_output(scalar_parameter(entry, "a", 1), "a");
    ASSERT_FAILS(compile_with(program, FERRY_OPTIONS(.devices = "ort"), refusals[_i].options,
                              &executor, &error),
                 refusals[_i].status, refusals[_i].words);
}
END_TEST

START_TEST(an_absent_runtime_fails_no_run_that_asks_for_an_npu) {
    ferry_output(times(scalar_parameter(entry, "a", 3), 2), "y");
    executor = compile_for(program, "npu,cpu", "ort.library=/no/such/library.so", NULL);
    ck_assert_float_eq(run_entry(executor, "run", "y"), 6);
}
END_TEST

/* ---- Models ---- */

START_TEST(models_train_as_on_the_cpu) {
    const builtin *model = builtin_models[_i / 2];
    bool barred = _i % 2;
    ferry_program *net = net_create(model, model->optimizer, NULL);
    ferry_executor *reference = compile_for(net, "cpu", NULL, NULL);
    ferry_options options =
        FERRY_OPTIONS(.strict = true, .black_list = barred ? "sgd,momentum,adam*" : NULL);
    ASSERT_OK(compile_on_ort(net, options, memories[barred], &error));
    const ferry_report *report = ferry_executor_report(executor, "train");
    int products = 0;
    for (const ferry_op_report *const *op = report->ops; *op; op++) {
        if (strcmp((*op)->op, "matmul") == 0 || strncmp((*op)->op, "conv", 4) == 0) {
            ck_assert_str_eq((*op)->device, "ort");
            products++;
        }
    }
    ck_assert_int_ge(products, 5);
    ck_assert(barred ? report->traffic.internal > 0 : list_length(report->regions) == 1);
    for (int step = 0; step < 3; step++) {
        float expected = net_step(reference, step);
        ck_assert_float_eq_tol(net_step(executor, step), expected, 1e-3F * (1 + expected));
    }
    ferry_executor_destroy(reference);
    ferry_executor_destroy(executor);
    executor = NULL;
    ferry_program_destroy(net);
}
END_TEST

/* ONNX Runtime is free to run the update before the product that reads the old value. */
START_TEST(an_update_in_place_is_not_seen_by_earlier_nodes) {
    ferry_value a = ferry_state(entry, "a", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(1));
    ferry_value b = ferry_state(entry, "b", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(10));
    ferry_output(times(a, 3), "first");
    ferry_value sum = ferry_add(a, b);
    ferry_assign(a, times(a, 2));
    ferry_assign(b, sum);
    ferry_output(times(b, 1.5), "last");
    compile_strictly(memories[_i]);
    for (int step = 0; step < 4; step++) {
        ck_assert_float_eq(run_entry(executor, "run", "first"), (float)(3 << step));
        ck_assert_float_eq(read_f32(executor, "a"), (float)(2 << step));
        ck_assert_float_eq(read_f32(executor, "b"), (float)(9 + (2 << step)));
    }
}
END_TEST

START_TEST(a_computed_index_out_of_range_is_reported) {
    ferry_value table = ferry_state(entry, "table", FERRY_F32, FERRY_SHAPE(4, 1), FERRY_FILLED(7));
    ferry_value index = ferry_input(entry, "index", FERRY_I64, FERRY_SHAPE(1));
    ferry_output(ferry_embedding(table, ferry_neg(index)), "row");
    compile_strictly(memories[_i]);
    const int64_t indices[] = {-4, 1, -3, INT64_MAX, -(INT64_C(1) << 32), 0};
    for (size_t at = 0; at < COUNT_OF(indices); at++) {
        float row = 0;
        ferry_feed feed = {"index", &indices[at], sizeof *indices};
        ferry_fetch fetch = {"row", &row, sizeof row};
        if (indices[at] > -4 && indices[at] <= 0) {
            ASSERT_OK(ferry_run(executor, "run", &feed, 1, &fetch, 1, &error));
            ck_assert_float_eq(row, 7);
        } else {
            ASSERT_FAILS(ferry_run(executor, "run", &feed, 1, &fetch, 1, &error), FERRY_ERROR_DATA,
                         "out of range [0, 4)");
        }
    }
}
END_TEST

START_TEST(a_provider_that_cuts_i64_misses_no_bad_index) {
    ferry_value table = ferry_state(entry, "table", FERRY_F32, FERRY_SHAPE(4),
                                    FERRY_DATA(((float[]){10, 11, 12, 13})));
    ferry_value index = ferry_input(entry, "index", FERRY_I64, FERRY_SHAPE(64));
    ferry_output(ferry_gather(table, 0, ferry_neg(index)), "found");
    char text[1024];
    (void)snprintf(text, sizeof text, "ort.library=%s ort.provider=openvino ort.device_type=CPU",
                   getenv("ORT_OPENVINO_LIBRARY"));
    executor = compile_for(program, "ort,cpu", text, NULL);
    for (const ferry_op_report *const *op = ferry_executor_report(executor, "run")->ops; *op;
         op++) {
        ck_assert_str_eq((*op)->device, strcmp((*op)->op, "gather") ? "cpu" : "ort");
    }
    const int64_t far = INT64_C(1) << 32;
    const int64_t indices[] = {1, -4, far, -far, -far - 1, 1 - far, -far / 2};
    for (size_t at = 0; at < COUNT_OF(indices); at++) {
        float found[64] = {0};
        int64_t fed[64] = {-2, indices[at]};
        ferry_feed feed = {"index", fed, sizeof fed};
        ferry_fetch fetch = {"found", found, sizeof found};
        ferry_status status = ferry_run(executor, "run", &feed, 1, &fetch, 1, NULL);
        ck_assert_int_eq(status, at ? FERRY_ERROR_DATA : FERRY_OK);
        ck_assert(at || (found[0] == 12 && found[1] == 13 && found[63] == 10));
    }
}
END_TEST

START_TEST(what_is_declined_falls_back_with_a_reason) {
    ferry_value x = ferry_input(entry, "x", FERRY_I64, FERRY_SHAPE(2));
    ferry_output(ferry_div(x, x), "quotient");
    ferry_value y = ferry_input(entry, "y", FERRY_F64, FERRY_SHAPE(1, 1, 4));
    ferry_value conv;
    const ferry_attribute attributes[] = {{"strides", FERRY_ATTRIBUTE_LIST, .list = {1, {1}}},
                                          {"pads_before", FERRY_ATTRIBUTE_LIST, .list = {1, {0}}},
                                          {"pads_after", FERRY_ATTRIBUTE_LIST, .list = {1, {0}}},
                                          {"dilations", FERRY_ATTRIBUTE_LIST, .list = {1, {1}}},
                                          {"groups", FERRY_ATTRIBUTE_INTEGER, .integer = 1}};
    ferry_apply(entry, "conv", (ferry_value[]){y, y}, 2, attributes, COUNT_OF(attributes), &conv,
                1);
    ferry_output(conv, "product");
    ASSERT_OK(compile_on_ort(program, FERRY_OPTIONS(), "", &error));
    const ferry_op_report *by_plugin = op_named(executor, "run", "div");
    const ferry_op_report *by_provider = op_named(executor, "run", "conv");
    ck_assert_msg(strstr(by_plugin->reason, "floats alone"), "%s", by_plugin->reason);
    ck_assert_msg(strstr(by_provider->reason, "implementation for Conv"), "%s",
                  by_provider->reason);
    ck_assert_str_eq(by_provider->device, "cpu");
}
END_TEST

/* ---- Probes ---- */

/* ONNX Runtime's LogSoftmax gives finite numbers for a NaN, in f64 alone. */
START_TEST(a_kernel_that_loses_a_nan_is_found) {
    ferry_value x = ferry_input(entry, "x", FERRY_F64, FERRY_SHAPE(1, 3));
    ferry_output(ferry_log_softmax(x, 1), "y");
    compile_strictly("");
    const char *reason = op_named(executor, "run", "exp")->reason;
    ck_assert_msg(strstr(reason, "loses a NaN"), "%s", reason);
    double fed[] = {1, NAN, 2}, got[3] = {0};
    ASSERT_OK(ferry_run(executor, "run", &(ferry_feed){"x", fed, sizeof fed}, 1,
                        &(ferry_fetch){"y", got, sizeof got}, 1, &error));
    ck_assert(isnan(got[0]) && isnan(got[1]) && isnan(got[2]));
}
END_TEST

static const late_record *compile_on_cann(bool is_old, size_t threads) {
    late_record *record = dlsym(dlopen(getenv("ORT_LATE_LIBRARY"), RTLD_NOW), "late_runtime");
    ck_assert_ptr_nonnull(record);
    record->is_old = is_old;
    char text[1024];
    (void)snprintf(text, sizeof text, "ort.library=%s ort.provider=cann ort.cache=0",
                   getenv("ORT_LATE_LIBRARY"));
    ASSERT_OK(compile_with(program, FERRY_OPTIONS(.devices = "ort,cpu", .threads = threads), text,
                           &executor, &error));
    return record;
}

START_TEST(an_op_that_fails_only_when_run_falls_back) {
    ferry_output(ferry_sigmoid(ferry_sin(scalar_parameter(entry, "a", 0))), "y");
    ck_assert(compile_on_cann(_i, 1)->subgraphs == !_i);
    ck_assert_str_eq(op_named(executor, "run", "sin")->device, "ort");
    for (const ferry_op_report *const *op = ferry_executor_report(executor, "run")->ops; *op;
         op++) {
        ck_assert(strcmp((*op)->op, "sigmoid") != 0 || strcmp((*op)->device, "cpu") == 0);
    }
    ck_assert_float_eq(run_entry(executor, "run", "y"), 0.5);
}
END_TEST

START_TEST(so_does_a_segment) {
    ferry_output(ferry_cos(ferry_sin(scalar_parameter(entry, "a", 0))), "y");
    (void)compile_on_cann(false, 1);
    const char *reason = op_named(executor, "run", "cos")->reason;
    ck_assert_msg(strstr(reason, "cannot run it: the graph cannot be built"), "%s", reason);
    ck_assert_float_eq(run_entry(executor, "run", "y"), 1);
}
END_TEST

START_TEST(onnx_runtime_has_as_many_threads_as_ferry) {
    ferry_output(ferry_sin(scalar_parameter(entry, "a", 0)), "y");
    int threads = compile_on_cann(false, (size_t)_i)->threads;
    ck_assert_int_eq(threads, _i ? _i : (int)ferry_executor_report(executor, "run")->threads);
}
END_TEST

/* ---- Views ---- */

enum {
    VIEW_COUNT = 100,
    VIEWED = 4 * 5 * 6,
    MOST_SEEN = 2 * VIEWED
};

static int64_t pick(uint64_t *draws, int64_t count) {
    return (int64_t)(random_uniform(7, ++*draws) * (double)count);
}

static ferry_value random_view(ferry_value x, uint64_t *draws) {
    x = ferry_slice(ferry_reshape(x, FERRY_SHAPE(INT64_C(2) * VIEWED)), 0, pick(draws, 2) * 7,
                    INT64_MAX, 1);
    x = ferry_reshape(ferry_slice(x, 0, 0, VIEWED, 1), FERRY_SHAPE(4, 5, 6));
    for (int turn = 0; turn < 4; turn++) {
        int axis = (int)pick(draws, 3);
        int64_t start = pick(draws, ferry_shape_of(x).dims[axis]);
        int64_t step = 1 + pick(draws, 2);
        x = pick(draws, 2) ? ferry_slice(x, axis, start / 2, INT64_MAX, step)
                           : ferry_slice(x, axis, -1 - start / 2, INT64_MIN, -step);
        x = ferry_transpose(x, axis, (int)pick(draws, 3));
    }
    ferry_shape shape = ferry_shape_of(x);
    int64_t repeats = 1 + pick(draws, 2);
    return ferry_broadcast(x, FERRY_SHAPE(repeats, shape.dims[0], shape.dims[1], shape.dims[2]));
}

START_TEST(views_of_every_layout_read_the_right_elements) {
    static float got[2][VIEW_COUNT][MOST_SEEN];
    float numbers[2 * VIEWED];
    for (size_t at = 0; at < COUNT_OF(numbers); at++) {
        numbers[at] = (float)at + 1;
    }
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(2, VIEWED));
    layer_name names[VIEW_COUNT];
    ferry_fetch fetches[2][VIEW_COUNT];
    uint64_t draws = 0;
    for (int at = 0; at < VIEW_COUNT; at++) {
        ferry_value seen = ferry_neg(random_view(x, &draws));
        ferry_shape shape = ferry_shape_of(seen);
        names[at] = numbered("view", at, "");
        ferry_output(seen, names[at].text);
        for (int side = 0; side < 2; side++) {
            fetches[side][at] = (ferry_fetch){names[at].text, got[side][at],
                                              (size_t)ferry_shape_count(&shape) * sizeof(float)};
        }
    }
    ferry_feed feed = {"x", numbers, sizeof numbers};
    executor = compile_for(program, "cpu", NULL, NULL);
    ASSERT_OK(ferry_run(executor, "run", &feed, 1, fetches[0], VIEW_COUNT, &error));
    compile_strictly("");
    ASSERT_OK(ferry_run(executor, "run", &feed, 1, fetches[1], VIEW_COUNT, &error));
    ck_assert_mem_eq(got[0], got[1], sizeof got[0]);
}
END_TEST

/* ---- Sharing the process ---- */

START_TEST(the_program_may_have_started_onnx_runtime_itself) {
    enum {
        CREATE_ENVIRONMENT = 3
    };
    typedef void *(*create_function)(int level, const char *name, void **environment);
    typedef const create_function *(*table_function)(uint32_t version);
    const table_function *(*enter)(void) = NULL;
    void *library = dlopen(getenv("ORT_LIBRARY"), RTLD_NOW);
    ck_assert_ptr_nonnull(library);
    void *symbol = dlsym(library, "OrtGetApiBase");
    memcpy((void *)&enter, (void *)&symbol, sizeof symbol);
    static void *environment;
    ck_assert_ptr_null(enter()[0](1)[CREATE_ENVIRONMENT](4, "test", &environment));
    ferry_output(times(scalar_parameter(entry, "a", 3), 2), "y");
    compile_strictly("");
    ck_assert_float_eq(run_entry(executor, "run", "y"), 6);
}
END_TEST

START_TEST(each_allocation_may_fail) {
    long failing = 1;
    for (bool reached = true; reached; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_program *own = ferry_program_create(0, &hooks.hooks);
        ferry_entry *run = ferry_entry_create(own, "run");
        ferry_value table =
            ferry_state(run, "table", FERRY_F32, FERRY_SHAPE(2, 1), FERRY_FILLED(7));
        ferry_output(ferry_embedding(table, ferry_full(run, FERRY_I64, FERRY_SHAPE(1), 1)), "y");
        ferry_error failure = {FERRY_OK, ""};
        if (compile_on_ort(own, FERRY_OPTIONS(.threads = 1), memories[_i], &failure) == FERRY_OK) {
            ck_assert_float_eq(run_entry(executor, "run", "y"), 7);
        } else {
            ck_assert_msg(strstr(failure.message, "memory"), "%s", failure.message);
        }
        ferry_executor_destroy(executor);
        executor = NULL;
        ferry_program_destroy(own);
        ck_assert_int_eq(hooks.live, 0);
        reached = hooks.allocations >= failing;
    }
    ck_assert_int_gt(failing, 20);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, begin, end);
    tcase_add_loop_test(tests, bad_options_are_named, 0, COUNT_OF(refusals));
    tcase_add_test(tests, an_absent_runtime_fails_no_run_that_asks_for_an_npu);
    if (!getenv("ORT_LIBRARY")) {
        (void)puts("Skipped: the tests that need ONNX Runtime. `make test-ort` runs them.");
        (void)fflush(stdout);
        return;
    }
    int model_count = (int)list_length((const void *)builtin_models);
    tcase_add_loop_test(tests, models_train_as_on_the_cpu, 0, 2 * model_count);
    tcase_add_loop_test(tests, an_update_in_place_is_not_seen_by_earlier_nodes, 0, 2);
    tcase_add_loop_test(tests, a_computed_index_out_of_range_is_reported, 0, 2);
    if (getenv("ORT_OPENVINO_LIBRARY")) {
        tcase_add_test(tests, a_provider_that_cuts_i64_misses_no_bad_index);
    }
    tcase_add_test(tests, what_is_declined_falls_back_with_a_reason);
    tcase_add_test(tests, a_kernel_that_loses_a_nan_is_found);
    if (getenv("ORT_LATE_LIBRARY")) {
        tcase_add_loop_test(tests, an_op_that_fails_only_when_run_falls_back, 0, 2);
        tcase_add_test(tests, so_does_a_segment);
        tcase_add_loop_test(tests, onnx_runtime_has_as_many_threads_as_ferry, 0, 4);
    }
    tcase_add_test(tests, views_of_every_layout_read_the_right_elements);
    tcase_add_test(tests, the_program_may_have_started_onnx_runtime_itself);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, 2);
}
