/* Custom ops, through every pass. */
#include "tests/support/custom_ops.h"
#include "tests/support/setups.h"

#include <ferry/diagnostics.h>
#include <ferry/onnx.h>

#include <stdio.h>
#include <stdlib.h>

typedef struct pair {
    ferry_value blended, sum;
} pair;

static pair blend(ferry_value state, ferry_value x) {
    ferry_value results[2];
    ferry_apply(x.entry, "blend", (ferry_value[]){state, x}, 2, NULL, 0, results, 2);
    return (pair){results[0], results[1]};
}

static ferry_value filled(ferry_entry *entry, const char *name, ferry_shape shape, double number) {
    return ferry_parameter(entry, name, FERRY_F32, shape, FERRY_FILLED(number));
}

static ferry_entry *start(const ferry_custom_op *op, const ferry_hooks *hooks,
                          ferry_program **program) {
    *program = ferry_program_create(0, hooks);
    ferry_register_op(*program, op);
    return ferry_entry_create(*program, "step");
}

/* Each step makes `average` half of itself plus twos, and gives the sum of what it was. */
static ferry_program *create_average(const ferry_custom_op *op, ferry_shape shape,
                                     const ferry_hooks *hooks) {
    ferry_program *program;
    ferry_entry *step = start(op, hooks, &program);
    ferry_value average = filled(step, "average", shape, 0);
    ferry_output(ferry_sum(average, FERRY_ALL_AXES, false), "y");
    ferry_assign(average, blend(average, filled(step, "twos", shape, 2)).blended);
    return program;
}

static void assert_average(ferry_executor *executor, float count) {
    const float expected[] = {0, 2, 3, 3.5F};
    for (size_t at = 0; at < COUNT_OF(expected); at++) {
        ck_assert_float_eq(run_entry(executor, "step", "y"), count * expected[at]);
    }
}

static void assert_placed(ferry_executor *executor, const char *op, const char *device,
                          const char *reason) {
    const ferry_op_report *report = op_named(executor, "step", op);
    ck_assert_str_eq(report->device, device);
    ck_assert_msg(strstr(report->reason, reason), "%s", report->reason);
}

/* ---- Placement and state ---- */

START_TEST(state_is_updated_on_every_device_and_when_fallen_back) {
    ferry_program *program = create_average(&blend_op, FERRY_SHAPE(3, 7), NULL);
    for (int barred = 0; barred < 2; barred++) {
        ferry_executor *executor =
            compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = barred ? "Blend_" : NULL));
        assert_placed(executor, "blend", barred ? "cpu" : setups[_i].first,
                      barred ? "barred" : "first");
        assert_average(executor, 21);
        ferry_executor_destroy(executor);
    }
    ferry_program_destroy(program);
}
END_TEST

START_TEST(an_output_that_may_overwrite_needs_no_copy) {
    ferry_custom_op op = blend_op;
    const ferry_custom_output apart[] = {{"blended", NULL}, {"sum", NULL}};
    op.outputs = _i ? apart : op.outputs;
    ferry_program *program = create_average(&op, FERRY_SHAPE(21), NULL);
    ferry_executor *executor = compile_for(program, "simnpu", NULL, NULL);
    ferry_program_destroy(program);
    const ferry_report *report = ferry_executor_report(executor, "step");
    ck_assert_uint_eq(list_length(report->ops), _i ? 3 : 2);
    ck_assert_uint_eq(report->regions[op_named(executor, "step", "blend")->region]->workspace_size,
                      84);
    assert_average(executor, 21);
    ck_assert_uint_eq(internal_bytes(executor), 0);
    ferry_executor_destroy(executor);
}
END_TEST

START_TEST(it_falls_back_without_a_kernel_or_where_tiling_refuses) {
    ferry_custom_op op = blend_op;
    op.kernel_count = _i ? op.kernel_count : 0;
    ferry_program *program = create_average(&op, FERRY_SHAPE(3, 1, 7), NULL);
    ferry_executor *executor = compile_for(program, "simnpu", NULL, NULL);
    assert_placed(executor, "blend", "cpu",
                  _i ? "simnpu lacks blend: ranks up to 2" : "simnpu lacks blend");
    assert_average(executor, 21);
    ferry_executor_destroy(executor);
    ASSERT_FAILS(ferry_compile(program, &FERRY_OPTIONS(.devices = "simnpu", .strict = true),
                               &executor, &error),
                 FERRY_ERROR_PLACEMENT, "bar 'blend'");
    ferry_program_destroy(program);
}
END_TEST

START_TEST(pins_and_device_options_know_its_name) {
    ferry_program *program = create_average(&blend_op, FERRY_SHAPE(21), NULL);
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program,
                           FERRY_OPTIONS(.devices = "simnpu,simnpu2", PINS({"BLEND", "simnpu2"})),
                           "simnpu2.ops=blend", &executor, &error));
    assert_placed(executor, "blend", "simnpu2", "pinned");
    assert_average(executor, 21);
    ferry_executor_destroy(executor);
    ASSERT_FAILS(ferry_compile(program, &FERRY_OPTIONS(.black_list = "blemd", .devices = "cpu"),
                               &executor, &error),
                 FERRY_ERROR_ARGUMENT, "did you mean 'blend'");
    ferry_program_destroy(program);
}
END_TEST

START_TEST(the_cpu_shares_blocks_among_threads) {
    ferry_program *program = create_average(&blend_op, FERRY_SHAPE(400003), NULL);
    ferry_executor *executor = NULL;
    ASSERT_OK(
        ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu", .threads = 2), &executor, &error));
    assert_average(executor, 400003);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(constants_fold_and_attributes_override_defaults) {
    ferry_program *program;
    ferry_entry *step = start(&blend_op, NULL, &program);
    ferry_value three = ferry_constant(step, FERRY_F32, FERRY_SCALAR, &(float){3}), result;
    ferry_apply(step, "blend", (ferry_value[]){three, three}, 2,
                &(ferry_attribute){.kind = FERRY_ATTRIBUTE_REAL, .real = 10}, 1, &result, 1);
    ferry_output(result, "y");
    ferry_executor *executor = compile_for(program, "simnpu", NULL, NULL);
    ck_assert_uint_eq(list_length(ferry_executor_report(executor, "step")->ops), 0);
    ck_assert_float_eq(run_entry(executor, "step", "y"), 33);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* ---- Gradients ---- */

static void differentiate(ferry_entry *step, bool with_sum) {
    ferry_value sources[] = {filled(step, "a", FERRY_SHAPE(5), 1),
                             filled(step, "b", FERRY_SHAPE(5), 2)};
    pair results = blend(sources[0], sources[1]);
    ferry_value loss =
        ferry_sum(ferry_mul(results.blended, results.blended), FERRY_ALL_AXES, false);
    ferry_value gradients[2];
    ferry_gradients(with_sum ? ferry_add(loss, times(results.sum, 7)) : loss, sources, 2,
                    gradients);
    ferry_output(ferry_mean(gradients[0], FERRY_ALL_AXES, false), "da");
    ferry_output(ferry_mean(gradients[1], FERRY_ALL_AXES, false), "db");
}

START_TEST(gradients_flow_from_one_output_or_both) {
    ferry_program *program;
    differentiate(start(&blend_op, NULL, &program), _i);
    ferry_executor *executor = compile_for(program, "simnpu", NULL, "blend_grad");
    assert_placed(executor, "blend", "simnpu", "first");
    assert_placed(executor, "blend_grad/mul", "cpu", "barred");
    ck_assert_float_eq(run_entry(executor, "step", "da"), 2.5F);
    ck_assert_float_eq(run_entry(executor, "step", "db"), _i ? 12 : 5);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static void give_wrong_shape(const ferry_backward *backward) {
    backward->input_gradients[0] = backward->output_gradients[1];
}

static void give_no_term(const ferry_backward *backward) {
    backward->input_gradients[1] = 99999;
}

static void apply_unknown_op(const ferry_backward *backward) {
    backward->input_gradients[0] = backward->apply(backward, "mull", backward->inputs, 2, NULL, 0);
}

/* A rule may use a custom op, and its later results. */
static void apply_itself(const ferry_backward *backward) {
    ferry_term first = backward->apply(backward, "blend", backward->inputs, 2, NULL, 0);
    backward->input_gradients[0] =
        backward->apply(backward, "add", (ferry_term[]){first, first + 1}, 2, NULL, 0);
}

START_TEST(a_rule_can_apply_custom_ops) {
    ferry_custom_op op = blend_op;
    op.gradient = apply_itself;
    ferry_program *program;
    differentiate(start(&op, NULL, &program), false);
    ferry_executor *executor = compile_for(program, "simnpu", NULL, NULL);
    ck_assert_float_eq(run_entry(executor, "step", "da"), 12.5F);
    ck_assert_float_eq(run_entry(executor, "step", "db"), 0);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static const struct {
    void (*rule)(const ferry_backward *backward);
    const char *words;
} bad_rules[] = {{NULL, "the op has no gradient"},
                 {give_wrong_shape, "gives input 0 a f32 []"},
                 {give_no_term, "gives 'x' a number that is no term"},
                 {apply_unknown_op, "no op 'mull'; did you mean"}};

START_TEST(a_missing_or_wrong_rule_is_an_error) {
    ferry_custom_op op = blend_op;
    op.gradient = bad_rules[_i].rule;
    ferry_program *program;
    differentiate(start(&op, NULL, &program), true);
    ASSERT_FAILS(ferry_program_status(program, &error), FERRY_ERROR_PROGRAM, bad_rules[_i].words);
    ferry_program_destroy(program);
}
END_TEST

/* ---- Schemas and registration ---- */

static void assert_refused(const char *op, ferry_type type, int64_t length, size_t count,
                           const char *words) {
    ferry_program *program;
    ferry_entry *step = start(&blend_op, NULL, &program);
    ferry_register_plugin(program, ADD_CUSTOM_PLUGIN);
    ferry_value inputs[] = {filled(step, "a", FERRY_SHAPE(4), 0),
                            ferry_input(step, "b", type, FERRY_SHAPE(length))};
    ferry_apply(step, op, inputs, count, NULL, 0, NULL, 0);
    ASSERT_FAILS(ferry_program_status(program, &error), FERRY_ERROR_PROGRAM, words);
    ferry_program_destroy(program);
}

START_TEST(the_schema_is_checked) {
    assert_refused("blend", FERRY_F32, 4, 1, "it takes 2 inputs, not 1");
    assert_refused("blend", FERRY_I32, 4, 2, "its input 'x' does not take i32");
    assert_refused("blend", FERRY_F32, 5, 2,
                   "blend in entry 'step': x must be shaped like the state");
    assert_refused("add_custom", FERRY_F32, 5, 2,
                   "'x' is f32 [4], so 'y' must be too, but is f32 [5]");
    assert_refused("add_costum", FERRY_F32, 4, 2, "did you mean 'add_custom'");
}
END_TEST

#define ASSERT_DEFINITION_FAILS(field, value, words)                                               \
    do {                                                                                           \
        ferry_custom_op op = blend_op;                                                             \
        op.field = (value);                                                                        \
        ferry_program *program;                                                                    \
        start(&blend_op, NULL, &program);                                                          \
        ferry_register_op(program, &op);                                                           \
        ASSERT_FAILS(ferry_program_status(program, &error), FERRY_ERROR_ARGUMENT, words);          \
        ferry_program_destroy(program);                                                            \
    } while (0)

START_TEST(a_bad_definition_names_its_fault) {
    const ferry_custom_output stray[] = {{"blended", "y"}, {"sum", NULL}};
    const ferry_custom_input untyped[] = {{"state", 0}, {"x", 0}};
    const ferry_custom_kernel *const untiled[] = {
        blend_op.kernels[0], &(ferry_custom_kernel){sizeof(ferry_custom_kernel), .device = "cpu"}};
    ASSERT_DEFINITION_FAILS(struct_size, 0, "struct_size");
    ASSERT_DEFINITION_FAILS(name, "Blend", "lower-case");
    ASSERT_DEFINITION_FAILS(onnx_name, "Blend", "DOMAIN.OP");
    ASSERT_DEFINITION_FAILS(input_count, 17, "up to 16 inputs");
    ASSERT_DEFINITION_FAILS(output_count, 0, "1 to 4 outputs");
    ASSERT_DEFINITION_FAILS(inputs, untyped, "some types");
    ASSERT_DEFINITION_FAILS(outputs, stray, "`overwrites` to name an input");
    ASSERT_DEFINITION_FAILS(attributes, NULL, "up to 8 attributes");
    ASSERT_DEFINITION_FAILS(compute, NULL, "CPU twin");
    ASSERT_DEFINITION_FAILS(kernels, untiled, "in each kernel");
    ASSERT_DEFINITION_FAILS(gradient, NULL, "already another custom op 'blend'");
}
END_TEST

/* `mock` takes ops by their names, and has no kernel for this one. */
START_TEST(a_custom_op_may_have_the_name_of_one_of_ferrys) {
    static const char *const names[] = {"atan", "matmul"}, *const devices[] = {"cpu", "simnpu",
                                                                               "mock"};
    ferry_custom_op op = blend_op;
    op.name = names[_i % 2];
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_register_op(program, &op);
    ferry_entry *step = ferry_entry_create(program, "step");
    ferry_value x = ferry_state(step, "x", FERRY_F32, FERRY_SHAPE(1, 1), FERRY_FILLED(4));
    ferry_value results[2];
    ferry_apply(step, op.name, (ferry_value[]){x, x}, 2, NULL, 0, results, 2);
    ferry_output(ferry_matmul(results[0], x), "y");
    ferry_executor *executor = compile_for(program, devices[_i / 2], NULL, NULL);
    ck_assert_float_eq(run_entry(executor, "step", "y"), (4 * 0.5F + 4) * 4);
    ck_assert_str_eq(op_named(executor, "step", op.name)->device, _i / 2 == 1 ? "simnpu" : "cpu");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static ferry_status apply_add_custom(ferry_program *program, ferry_error *error) {
    ferry_entry *step = ferry_entry_create(program, "step");
    ferry_value x = filled(step, "x", FERRY_SCALAR, 4);
    ferry_apply(step, "add_custom", (ferry_value[]){x, x}, 2, NULL, 0, &x, 1);
    ferry_output(x, "y");
    ferry_executor *executor = NULL;
    ferry_status status = ferry_compile(
        program, &FERRY_OPTIONS(.devices = "simnpu", .strict = true), &executor, error);
    ferry_program_destroy(program);
    ck_assert(status != FERRY_OK || run_entry(executor, "step", "y") == 8);
    ferry_executor_destroy(executor);
    return status;
}

START_TEST(an_op_belongs_to_its_program_or_comes_from_the_path) {
    ferry_program *first = ferry_program_create(0, NULL);
    ferry_register_plugin(first, ADD_CUSTOM_PLUGIN);
    ferry_register_plugin(first, ADD_CUSTOM_PLUGIN);
    ASSERT_FAILS(apply_add_custom(ferry_program_create(0, NULL), &error), FERRY_ERROR_PROGRAM,
                 "no op 'add_custom'");
    ASSERT_OK(apply_add_custom(first, &error));

    ferry_program *missing = ferry_program_create(0, NULL);
    ferry_register_plugin(missing, "absent.so");
    ASSERT_FAILS(apply_add_custom(missing, &error), FERRY_ERROR_DEVICE,
                 "cannot load the plugin absent.so");
    setenv("FERRY_PLUGIN_PATH", "Makefile", 1);
    ASSERT_FAILS(apply_add_custom(ferry_program_create(0, NULL), &error), FERRY_ERROR_PROGRAM,
                 "(cannot load the plugin Makefile");
    setenv("FERRY_PLUGIN_PATH", "/nowhere:" BUILD_DIRECTORY "/examples", 1);
    ASSERT_OK(apply_add_custom(ferry_program_create(0, NULL), &error));

    /* One black list serves programs that do not use the op too. */
    ferry_program *other = create_average(&blend_op, FERRY_SHAPE(1), NULL);
    ferry_executor_destroy(compile_for(other, "cpu", NULL, "add_custom"));
    ferry_program_destroy(other);
    unsetenv("FERRY_PLUGIN_PATH");
}
END_TEST

START_TEST(every_allocation_may_fail) {
    bool reached = true;
    for (long failing = 1; reached; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_program *program = create_average(&blend_op, FERRY_SHAPE(21), &hooks.hooks);
        ferry_register_plugin(program, ADD_CUSTOM_PLUGIN);
        differentiate(ferry_entry_create(program, "other"), true);
        ferry_executor *executor = NULL;
        ferry_error error;
        if (ferry_compile(program, &FERRY_OPTIONS(.devices = "simnpu", .threads = 1), &executor,
                          &error) == FERRY_OK) {
            assert_average(executor, 21);
        } else {
            ck_assert_msg(strstr(error.message, "memory"), "%s", error.message);
        }
        ferry_executor_destroy(executor);
        ferry_program_destroy(program);
        ck_assert_int_eq(hooks.live, 0);
        reached = hooks.allocations >= failing;
    }
}
END_TEST

/* ---- ONNX ---- */

/* The sum of the model's result for three rows, at each of three steps that lower it. */
static void train_model(const char *name, ferry_onnx_options options, float sums[3]) {
    char path[64];
    (void)snprintf(path, sizeof path, "tests/onnx/custom/%s.onnx", name);
    ferry_onnx *model = NULL;
    ASSERT_OK(ferry_onnx_load(path, &options, NULL, &model, &error));
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *step = ferry_entry_create(program, "step");
    ferry_value y =
        ferry_onnx_call(model, filled(step, "x", FERRY_SHAPE(3, 3), 1), NULL, FERRY_ONNX_TRAINING);
    ferry_onnx_destroy(model);
    ferry_value loss = ferry_sum(y, FERRY_ALL_AXES, false);
    ferry_output(loss, "y");
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 0.125);
    ferry_minimize(loss, &sgd);
    ferry_executor *executor = NULL;
    ASSERT_OK(ferry_compile(program, &FERRY_OPTIONS(.devices = "simnpu", .strict = true), &executor,
                            &error));
    ferry_program_destroy(program);
    for (int at = 0; at < 3; at++) {
        sums[at] = run_entry(executor, "step", "y");
    }
    ferry_executor_destroy(executor);
}

static ferry_status load_and_apply(const char *name, const ferry_onnx_options *options,
                                   ferry_error *error) {
    char path[64];
    (void)snprintf(path, sizeof path, "tests/onnx/custom/%s.onnx", name);
    ferry_onnx *model = NULL;
    TRY(ferry_onnx_load(path, options, NULL, &model, error));
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_value x = filled(ferry_entry_create(program, "step"), "x", FERRY_SHAPE(3, 3), 1);
    (void)ferry_onnx_call(model, x, NULL, FERRY_ONNX_TRAINING);
    ferry_status status = ferry_program_status(program, error);
    ferry_program_destroy(program);
    ferry_onnx_destroy(model);
    return status;
}

START_TEST(an_op_that_declares_no_rows_keeps_the_exported_batch) {
    ferry_custom_op op = blend_op;
    op.onnx_name = "com.example.AddCustom";
    op.output_count = 1;
    op.infer = NULL;
    ferry_onnx_options options =
        FERRY_ONNX_OPTIONS(.custom_ops = (const ferry_custom_op *[]){&op}, .custom_op_count = 1);
    ASSERT_FAILS(load_and_apply("skip_fixed", &options, &error), FERRY_ERROR_PROGRAM,
                 "may mix rows");
    op.row_input_count = 2;
    ASSERT_OK(load_and_apply("skip_fixed", &options, &error));
    op.row_input_count = 3;
    ASSERT_FAILS(load_and_apply("skip_fixed", &options, &error), FERRY_ERROR_ARGUMENT,
                 "row_input_count");
}
END_TEST

START_TEST(a_node_of_another_domain_trains_as_the_plain_op_does) {
    const char *const plugins[] = {ADD_CUSTOM_PLUGIN};
    float expected[3], got[3];
    train_model("skip_plain", FERRY_ONNX_OPTIONS(.classes = 0), expected);
    train_model(_i ? "skip_fixed" : "skip",
                FERRY_ONNX_OPTIONS(.plugins = plugins, .plugin_count = 1), got);
    ck_assert_float_eq(expected[0], 15.75F);
    ck_assert_float_lt(expected[2], expected[0]);
    ck_assert(got[0] == expected[0] && got[1] == expected[1] && got[2] == expected[2]);
    ASSERT_FAILS(load_and_apply("skip", NULL, &error), FERRY_ERROR_UNSUPPORTED,
                 "com.example.AddCustom (1)");
}
END_TEST

START_TEST(a_node_brings_attributes_and_several_outputs) {
    ferry_custom_op op = blend_op;
    ferry_onnx_options options =
        FERRY_ONNX_OPTIONS(.custom_ops = (const ferry_custom_op *[]){&op}, .custom_op_count = 1);
    float sums[3];
    train_model("blend", options, sums);
    ck_assert_float_eq(sums[0], 9 * ((1 * 2 + 1) * 0.5F + 1 + 9));
    op.attribute_count = 0;
    ASSERT_FAILS(load_and_apply("blend", &options, &error), FERRY_ERROR_UNSUPPORTED,
                 "Blend with 'rate'");
}
END_TEST

/* ---- Diagnostics ---- */

static void count_verdict(void *context, const ferry_case_result *result) {
    ((int *)context)[result->verdict]++;
}

START_TEST(conform_passes_a_right_kernel_and_fails_one_that_drops_its_tail) {
    const char *device = _i ? "cpu" : "simnpu";
    ferry_custom_op wrong = blend_without_tail(device);
    for (int planted = 0; planted < 2; planted++) {
        int verdicts[3] = {0};
        const ferry_custom_op *op = planted ? &wrong : &blend_op;
        ASSERT_OK(ferry_conform(
            &FERRY_CONFORM_OPTIONS(.device = device, .cases = (const char *[]){"blend"},
                                   .case_count = 1, .visit = count_verdict, .context = verdicts),
            &FERRY_OPTIONS(.custom_ops = &op, .custom_op_count = 1), NULL, &error));
        ck_assert_int_gt(verdicts[planted ? FERRY_VERDICT_FAILED : FERRY_VERDICT_PASSED], 0);
        ck_assert(planted || !verdicts[FERRY_VERDICT_FAILED]);
    }
}
END_TEST

typedef struct inquiry {
    ferry_executor *executor;
    char wrong[64];
} inquiry;

static ferry_status take_step(void *context, ferry_error *error) {
    return ferry_run(((inquiry *)context)->executor, "step", NULL, 0, NULL, 0, error);
}

static void note_finding(void *context, const ferry_finding *finding) {
    char *wrong = ((inquiry *)context)->wrong;
    (void)snprintf(wrong + strlen(wrong), 16, "%s;", finding->op ? finding->op : "");
}

START_TEST(check_names_a_wrong_custom_kernel) {
    ferry_custom_op op = _i ? blend_without_tail("simnpu") : blend_op;
    ferry_program *program = create_average(&op, FERRY_SHAPE(21), NULL);
    inquiry inquiry = {compile_for(program, "simnpu", NULL, NULL), ""};
    ASSERT_OK(ferry_check(
        inquiry.executor,
        &FERRY_CHECK_OPTIONS(.step = take_step, .visit = note_finding, .context = &inquiry), NULL,
        &error));
    ck_assert_str_eq(inquiry.wrong, _i ? "blend;" : "");
    ferry_executor_destroy(inquiry.executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_custom_op_may_have_the_name_of_one_of_ferrys, 0, 6);
    add_setup_test(tests, state_is_updated_on_every_device_and_when_fallen_back);
    tcase_add_loop_test(tests, an_output_that_may_overwrite_needs_no_copy, 0, 2);
    tcase_add_loop_test(tests, it_falls_back_without_a_kernel_or_where_tiling_refuses, 0, 2);
    tcase_add_test(tests, pins_and_device_options_know_its_name);
    tcase_add_test(tests, the_cpu_shares_blocks_among_threads);
    tcase_add_test(tests, constants_fold_and_attributes_override_defaults);
    tcase_add_loop_test(tests, gradients_flow_from_one_output_or_both, 0, 2);
    tcase_add_test(tests, a_rule_can_apply_custom_ops);
    tcase_add_loop_test(tests, a_missing_or_wrong_rule_is_an_error, 0, COUNT_OF(bad_rules));
    tcase_add_test(tests, the_schema_is_checked);
    tcase_add_test(tests, a_bad_definition_names_its_fault);
    tcase_add_test(tests, an_op_belongs_to_its_program_or_comes_from_the_path);
    tcase_add_test(tests, every_allocation_may_fail);
    tcase_add_loop_test(tests, a_node_of_another_domain_trains_as_the_plain_op_does, 0, 2);
    tcase_add_test(tests, an_op_that_declares_no_rows_keeps_the_exported_batch);
    tcase_add_test(tests, a_node_brings_attributes_and_several_outputs);
    tcase_add_loop_test(tests, conform_passes_a_right_kernel_and_fails_one_that_drops_its_tail, 0,
                        2);
    tcase_add_loop_test(tests, check_names_a_wrong_custom_kernel, 0, 2);
}
