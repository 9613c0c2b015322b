/* One op alone, and with it the example's tiled kernels at awkward sizes. */
#include "tests/support/custom_ops.h"
#include "tests/support/mock.h"
#include "tests/support/test.h"

#include <ferry/single_op.h>

#include <stdio.h>
#include <stdlib.h>

static const char *const devices[] = {"cpu", "simnpu", "mock", "queued", "opencl"};
static const ferry_custom_op *const linked_ops[] = {&blend_op};
static const char *const plugins[] = {ADD_CUSTOM_PLUGIN};

static ferry_options options_with(const char *const *device_option) {
    return FERRY_OPTIONS(.device_options = device_option,
                         .device_option_count = device_option != NULL, .drivers = mock_drivers,
                         .driver_count = COUNT_OF(mock_drivers), .plugins = plugins,
                         .plugin_count = 1, .custom_ops = linked_ops, .custom_op_count = 1,
                         .threads = 1);
}

/* An op of two inputs of one type. */
static ferry_status prepare(const char *device, const char *device_option, const char *op,
                            ferry_tensor_type type, ferry_prepared_op **prepared,
                            size_t *workspace_size, ferry_error *error) {
    ferry_options options = options_with(device_option ? &device_option : NULL);
    return ferry_op_prepare(&FERRY_OP_REQUEST(.device = device, .op = op,
                                              .inputs = (ferry_tensor_type[]){type, type},
                                              .input_count = 2),
                            &options, NULL, prepared, workspace_size, error);
}

static ferry_tensor_type floats(int64_t count) {
    return (ferry_tensor_type){FERRY_F32, FERRY_SHAPE(count)};
}

static bool is_present(const char *device) {
    ferry_prepared_op *prepared = NULL;
    size_t size;
    ferry_error error;
    ferry_status status = prepare(device, NULL, "add", floats(1), &prepared, &size, &error);
    ferry_op_release(prepared);
    if (status != FERRY_OK && strcmp(device, "opencl") == 0) {
        printf("skipped: one op alone on opencl: %s\n", error.message);
        return false;
    }
    return true;
}

START_TEST(a_product_runs_again_and_again) {
    if (!is_present(devices[_i])) {
        return;
    }
    ferry_options options = options_with(NULL);
    const ferry_tensor_type types[] = {{FERRY_F32, FERRY_SHAPE(1, 3)},
                                       {FERRY_F32, FERRY_SHAPE(2, 3)}};
    const ferry_attribute transposes[] = {{.integer = 0}, {.integer = 1}};
    ferry_prepared_op *matmul = NULL;
    size_t size;
    ASSERT_OK(ferry_op_prepare(&FERRY_OP_REQUEST(.device = devices[_i], .op = "matmul",
                                                 .inputs = types, .input_count = 2,
                                                 .attributes = transposes, .attribute_count = 2),
                               &options, NULL, &matmul, &size, &error));
    const ferry_shape *shape = &ferry_op_output(matmul, 0)->shape;
    ck_assert(shape->rank == 2 && shape->dims[0] == 1 && shape->dims[1] == 2);
    ck_assert_ptr_null(ferry_op_output(matmul, 1));
    for (int round = 1; round <= 2; round++) {
        float a[] = {1, 2, 3}, b[] = {(float)round, 0, 0, 4, 5, 6}, y[2];
        ASSERT_OK(ferry_op_launch(matmul, (const void *[]){a, b}, (void *[]){y}, size, &error));
        ck_assert(y[0] == (float)round && y[1] == 32);
    }
    ferry_op_release(matmul);
}
END_TEST

START_TEST(add_custom_handles_every_tail) {
    enum {
        MOST = 70001
    };
    static const int64_t counts[] = {0, 1, 63, 64, 65, 513, MOST};
    static float x[MOST], y[MOST], z[MOST];
    bool present = is_present(devices[_i]);
    for (size_t index = 0; present && index < COUNT_OF(counts); index++) {
        for (int at = 0; at < MOST; at++) {
            x[at] = (float)at, y[at] = (float)index, z[at] = -1;
        }
        ferry_prepared_op *add = NULL;
        size_t size;
        ASSERT_OK(
            prepare(devices[_i], NULL, "add_custom", floats(counts[index]), &add, &size, &error));
        ASSERT_OK(ferry_op_launch(add, (const void *[]){x, y}, (void *[]){z}, size, &error));
        int wrong = 0;
        for (int at = 0; at < MOST; at++) {
            wrong += z[at] != (at < counts[index] ? x[at] + y[at] : -1);
        }
        ck_assert_int_eq(wrong, 0);
        ferry_op_release(add);
    }
}
END_TEST

START_TEST(the_workspace_is_asked_for_and_then_given) {
    ferry_prepared_op *blend = NULL;
    size_t size = 0;
    ASSERT_OK(prepare("simnpu", NULL, "blend", floats(3), &blend, &size, &error));
    ck_assert_uint_eq(size, 12);
    float x[] = {2, 4, 6}, blended[3], sum;
    const void *inputs[] = {x, x};
    void *outputs[] = {blended, &sum};
    ASSERT_FAILS(ferry_op_launch(blend, inputs, outputs, 11, &error), FERRY_ERROR_ARGUMENT,
                 "workspace of 12 bytes, not 11");
    ASSERT_FAILS(ferry_op_launch(blend, inputs, (void *[]){blended, NULL}, 12, &error),
                 FERRY_ERROR_ARGUMENT, "output 1 of blend is NULL");
    ASSERT_OK(ferry_op_launch(blend, inputs, outputs, 4096, &error));
    ck_assert(blended[0] == 3 && blended[2] == 9 && sum == 12);
    ferry_op_release(blend);
}
END_TEST

static const struct {
    const char *device, *option, *op;
    ferry_type type;
    ferry_status status;
    const char *words;
} refusals[] = {
    /* The device has all of its parts, and it is still not decomposed. */
    {"simnpu", "simnpu.ops=sub,mul", "mse", FERRY_F32, FERRY_ERROR_UNSUPPORTED, "simnpu lacks mse"},
    {"simnpu", NULL, "add", FERRY_F64, FERRY_ERROR_UNSUPPORTED, "simnpu has no f64"},
    {"mock", "mock.decline=add", "add", FERRY_F32, FERRY_ERROR_UNSUPPORTED, "mock: add"},
    {"npu", NULL, "add", FERRY_F32, FERRY_ERROR_UNSUPPORTED, "there is no npu"},
    {"simnpu,cpu", NULL, "add", FERRY_F32, FERRY_ERROR_ARGUMENT, "one device"},
    {"", NULL, "add", FERRY_F32, FERRY_ERROR_ARGUMENT, "one device"},
    {"simnpo", NULL, "add", FERRY_F32, FERRY_ERROR_ARGUMENT, "did you mean 'simnpu'"},
    {"cpu", NULL, "addd", FERRY_F32, FERRY_ERROR_PROGRAM, "did you mean 'add'"},
    {"cpu", NULL, "relu", FERRY_F32, FERRY_ERROR_PROGRAM, "1 inputs, not 2"}};

START_TEST(what_the_device_lacks_is_an_error) {
    ferry_prepared_op *prepared = NULL;
    size_t size;
    ASSERT_FAILS(prepare(refusals[_i].device, refusals[_i].option, refusals[_i].op,
                         (ferry_tensor_type){refusals[_i].type, FERRY_SHAPE(4)}, &prepared, &size,
                         &error),
                 refusals[_i].status, refusals[_i].words);
    ck_assert_ptr_null(prepared);
}
END_TEST

START_TEST(a_view_has_no_kernel_and_a_bad_label_fails_the_launch) {
    const ferry_tensor_type types[] = {{FERRY_F32, FERRY_SHAPE(1, 2)}, {FERRY_I64, FERRY_SHAPE(1)}};
    ferry_op_request request =
        FERRY_OP_REQUEST(.device = "simnpu", .op = "identity", .inputs = types, .input_count = 1);
    ferry_prepared_op *loss = NULL;
    size_t size;
    ASSERT_FAILS(ferry_op_prepare(&request, NULL, NULL, &loss, &size, &error),
                 FERRY_ERROR_UNSUPPORTED, "is a view");
    request.op = "cross_entropy";
    request.input_count = 2;
    setenv("CUSTOM_DEVICE_BLACK_LIST", "cross_entropy", 1);
    ASSERT_OK(ferry_op_prepare(&request, NULL, NULL, &loss, &size, &error));
    unsetenv("CUSTOM_DEVICE_BLACK_LIST");
    float logits[] = {0, 0}, result;
    int64_t label = 2;
    const void *inputs[] = {logits, &label};
    ASSERT_FAILS(ferry_op_launch(loss, inputs, (void *[]){&result}, size, &error), FERRY_ERROR_DATA,
                 "label out of range");
    label = 1;
    ASSERT_OK(ferry_op_launch(loss, inputs, (void *[]){&result}, size, &error));
    ck_assert_float_eq_tol(result, 0.693147F, 1e-6F);
    ferry_op_release(loss);
}
END_TEST

/* Fails each allocation in turn, or each call of the driver. */
START_TEST(any_failure_is_reported_and_leaks_nothing) {
    long failing = 1;
    for (bool reached = true; reached; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = _i ? 0 : failing;
        char option[32];
        (void)snprintf(option, sizeof option, "simnpu.fail=%ld", failing);
        ferry_options options = options_with(_i ? (const char *[]){option} : NULL);
        const ferry_tensor_type types[] = {floats(1), floats(1)};
        ferry_prepared_op *add = NULL;
        size_t size = 0;
        float x = 2, y = 0;
        ferry_error error;
        bool done = ferry_op_prepare(&FERRY_OP_REQUEST(.device = "simnpu", .op = "add_custom",
                                                       .inputs = types, .input_count = 2),
                                     &options, &hooks.hooks, &add, &size, &error) == FERRY_OK &&
                    ferry_op_launch(add, (const void *[]){&x, &x}, (void *[]){&y}, size, &error) ==
                        FERRY_OK;
        ck_assert_msg(done ? y == 4 : !!strstr(error.message, _i ? "simulated failure" : "memory"),
                      "%s", error.message);
        ferry_op_release(add);
        ck_assert_int_eq(hooks.live, 0);
        reached = _i ? !done : hooks.allocations >= failing;
    }
    ck_assert_int_gt(failing, 8);
}
END_TEST

/* ---- Source text ---- */

static ferry_status tile_pairs(const ferry_node *node, ferry_tiling *tiling, ferry_error *why) {
    (void)why;
    tiling->block_size = (size_t)ferry_shape_count(&node->inputs[0].shape);
    tiling->workspace_size = tiling->block_size * sizeof(float);
    tiling->data[15] = 2;
    return FERRY_OK;
}

static ferry_status run_source(const char *source, int64_t count, float *results,
                               ferry_error *error) {
    ferry_custom_kernel kernel = {sizeof kernel, "opencl", tile_pairs, NULL, source, 0};
    ferry_custom_op op = blend_op;
    op.kernels = (const ferry_custom_kernel *[]){&kernel};
    op.kernel_count = 1;
    ferry_options options =
        FERRY_OPTIONS(.custom_ops = (const ferry_custom_op *[]){&op}, .custom_op_count = 1);
    const ferry_tensor_type types[] = {floats(count), floats(count)};
    ferry_prepared_op *prepared = NULL;
    size_t size = 0;
    TRY(ferry_op_prepare(
        &FERRY_OP_REQUEST(.device = "opencl", .op = "blend", .inputs = types, .input_count = 2),
        &options, NULL, &prepared, &size, error));
    const float x[] = {2, 4, 6};
    ferry_status status = ferry_op_launch(prepared, (const void *[]){x, x},
                                          (void *[]){results, results + 3}, size, error);
    ferry_op_release(prepared);
    return status;
}

START_TEST(a_gpu_kernel_has_shared_memory_a_workspace_and_a_build_log) {
    static const char source[] =
        "CUSTOM_KERNEL {\n"
        "    SHARED float all[GROUP];\n"
        "    BIND(float, state); BIND(float, x); BIND(float, blended); BIND(float, sum);\n"
        "    BIND(float, workspace);\n"
        "    int at = LOCAL_INDEX;\n"
        "    all[at] = x[at];\n"
        "    workspace[at] = state[at] / tiling.data[15];\n"
        "    BARRIER;\n"
        "    blended[at] = workspace[at] + x[at];\n"
        "    if (at == 0) *sum = all[0] + all[1] + all[2];\n"
        "}";
    if (!is_present("opencl")) {
        return;
    }
    float results[4] = {0};
    ASSERT_OK(run_source(source, 3, results, &error));
    ck_assert(results[0] == 3 && results[1] == 6 && results[2] == 9 && results[3] == 12);
    ASSERT_FAILS(run_source(source, 1 << 20, results, &error), FERRY_ERROR_UNSUPPORTED,
                 "a block has 1 to");
    ASSERT_FAILS(run_source("CUSTOM_KERNEL { misspelt; }", 3, results, &error), FERRY_ERROR_DEVICE,
                 "misspelt");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_product_runs_again_and_again, 0, COUNT_OF(devices));
    tcase_add_loop_test(tests, add_custom_handles_every_tail, 0, COUNT_OF(devices));
    tcase_add_test(tests, the_workspace_is_asked_for_and_then_given);
    tcase_add_loop_test(tests, what_the_device_lacks_is_an_error, 0, COUNT_OF(refusals));
    tcase_add_test(tests, a_view_has_no_kernel_and_a_bad_label_fails_the_launch);
    tcase_add_loop_test(tests, any_failure_is_reported_and_leaks_nothing, 0, 2);
    tcase_add_test(tests, a_gpu_kernel_has_shared_memory_a_workspace_and_a_build_log);
}
