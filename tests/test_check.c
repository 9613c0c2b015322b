/* ferry_check names the op that is wrong, and no other. */
#include "tests/support/nets.h"

#include "base/text.h"

#include <ferry/diagnostics.h>
#include <math.h>
#include <stdio.h>

enum {
    MAX_FINDINGS = 8
};

typedef struct inquiry {
    ferry_executor *executor;
    int steps;
    ferry_status status;
    ferry_error error;
    size_t compared, count;
    struct {
        ferry_finding finding;
        char detail[256];
    } found[MAX_FINDINGS];
    char summary[512]; /* such as "kernel:add fused:mul" */
} inquiry;

static ferry_status take_step(void *context, ferry_error *error) {
    inquiry *inquiry = context;
    float loss = 0;
    return net_try_step(inquiry->executor, inquiry->steps++, &loss, error);
}

static void take_finding(void *context, const ferry_finding *finding) {
    static const char *const faults[] = {"kernel", "fused", "queued", "copy", "nan"};
    inquiry *inquiry = context;
    ck_assert_uint_lt(inquiry->count, MAX_FINDINGS);
    inquiry->found[inquiry->count].finding = *finding;
    (void)snprintf(inquiry->found[inquiry->count++].detail, 256, "%s", finding->detail);
    size_t length = strlen(inquiry->summary);
    (void)snprintf(inquiry->summary + length, sizeof inquiry->summary - length, "%s%s:%s",
                   length ? " " : "", faults[finding->fault], finding->op ? finding->op : "");
}

static inquiry check_executor(ferry_executor *executor, ferry_check_options options) {
    inquiry inquiry = {.executor = executor};
    options.struct_size = sizeof options;
    options.step = options.step ? options.step : take_step;
    options.visit = take_finding;
    options.context = &inquiry;
    inquiry.status = ferry_check(executor, &options, &inquiry.compared, &inquiry.error);
    return inquiry;
}

static ferry_executor *compile(ferry_program *program, ferry_options options,
                               const char *device_options) {
    static const char *const plugin = BUILD_DIRECTORY "/test-plugins/faulty.so";
    options.struct_size = sizeof options;
    options.plugins = &plugin;
    options.plugin_count = 1;
    options.threads = 1;
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program, options, device_options, &executor, &error));
    return executor;
}

/* The names in its findings are not to be used. */
static inquiry check_program(ferry_program *program, ferry_options options,
                             const char *device_options, int64_t steps) {
    ferry_executor *executor = compile(program, options, device_options);
    inquiry inquiry = check_executor(executor, (ferry_check_options){.steps = steps});
    ck_assert_msg(inquiry.status == FERRY_OK, "%s: %s", device_options, inquiry.error.message);
    ferry_executor_destroy(executor);
    return inquiry;
}

/* The built-in models with all of their ops, but small. */
static ferry_program *small(const builtin *model, const ferry_hooks *hooks) {
    builtin smaller = *model;
    smaller.batch = 2;
    smaller.sizes =
        (model_sizes){.classes = 5, .width = 8, .blocks = 1, .heads = 2, .length = 4, .hidden = 12};
    return net_create(&smaller, model->optimizer, hooks);
}

#define ON(...) ((ferry_options){.devices = __VA_ARGS__})

/* ---- Wrong kernels ---- */

static const builtin *const models[] = {&llama_model, &dscnn_model};

START_TEST(each_wrong_op_is_named_alone) {
    ferry_program *program = small(models[_i], NULL);
    ferry_options options = ON("simnpu", .no_fusion = true);
    ferry_executor *executor = compile(program, options, NULL);
    const ferry_op_report *const *ops = ferry_executor_report(executor, "train")->ops;
    size_t tried = 0;
    for (size_t at = 0; ops[at]; at++) {
        if (op_named(executor, "train", ops[at]->op) != ops[at]) {
            continue;
        }
        char wrong[64], expected[64];
        (void)snprintf(wrong, sizeof wrong, "simnpu.wrong=%s", ops[at]->op);
        (void)snprintf(expected, sizeof expected, "kernel:%s", ops[at]->op);
        inquiry inquiry = check_program(program, options, wrong, 2);
        ck_assert_str_eq(inquiry.summary, expected);
        tried++;
    }
    ck_assert_uint_ge(tried, 12);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(right_devices_give_nothing_and_train_as_usual) {
    ferry_program *program = small(models[_i % 2], NULL);
    ferry_options options = FERRY_OPTIONS(.black_list = "adamw,relu");
    ferry_executor *checked = compile_on(program, &setups[_i], options);
    ferry_executor *plain = compile_on(program, &setups[_i], options);
    inquiry inquiry = check_executor(checked, (ferry_check_options){.steps = 2});
    ck_assert_msg(inquiry.status == FERRY_OK, "%s", inquiry.error.message);
    ck_assert_str_eq(inquiry.summary, "");
    ck_assert_uint_gt(inquiry.compared, 50);
    (void)net_step(plain, 0);
    (void)net_step(plain, 1);
    assert_same_state(checked, plain);
    ferry_executor_destroy(checked);
    ferry_executor_destroy(plain);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_finding_has_the_node_the_step_and_the_error) {
    ferry_program *program = small(&mlp_model, NULL);
    ferry_executor *wrong = compile(program, ON("simnpu"), "simnpu.wrong=relu");
    inquiry inquiry = check_executor(wrong, (ferry_check_options){0});
    const ferry_finding *finding = &inquiry.found[0].finding;
    ck_assert_str_eq(inquiry.summary, "kernel:relu");
    ck_assert_str_eq(finding->node, op_named(wrong, "train", "relu")->name);
    ck_assert_str_eq(finding->device, "simnpu");
    ck_assert_int_eq(finding->step, 1);
    ck_assert_uint_eq(finding->count, 6);
    ck_assert_double_eq_tol(finding->error, 0.01, 1e-5);

    /* Each wrong result was replaced. */
    ferry_executor *right = compile(program, ON("simnpu"), NULL);
    for (int step = 0; step < 3; step++) {
        (void)net_step(right, step);
    }
    assert_same_state(wrong, right);

    ck_assert_uint_eq(
        check_executor(wrong, (ferry_check_options){.tolerance = &(double){0.011}}).count, 0);
    ck_assert_uint_eq(
        check_executor(wrong, (ferry_check_options){.tolerance = &(double){0.009}}).count, 1);
    ferry_executor_destroy(wrong);
    ferry_executor_destroy(right);
    ferry_program_destroy(program);
}
END_TEST

/* ---- Planted faults ---- */

static const struct {
    const builtin *model;
    const char *device, *options;
    const char *summary;
    const char *cure; /* a black list */
} faults[] = {
    {&llama_model, "simnpu", "simnpu.wrong=silu,matmul simnpu.mode=fused",
     "kernel:matmul kernel:silu", "matmul,silu"},
    {&llama_model, "simnpu", "simnpu.wrong=rms_norm simnpu.mode=segment", "kernel:rms_norm",
     "rms_norm"},
    {&mlp_model, "faulty", "faulty.fault=makes_nan faulty.op=relu", "kernel:relu nan:relu", "relu"},
    {&mlp_model, "faulty", "faulty.fault=scribble faulty.op=matmul", "kernel:matmul", "matmul"},
    {&mlp_model, "faulty", "faulty.fault=in_place faulty.op=relu", "kernel:relu", "relu"},
    {&llama_model, "faulty", "faulty.fault=fused faulty.op=silu faulty.mode=fused", "fused:silu",
     "silu"},
    {&llama_model, "faulty", "faulty.fault=fused faulty.op=attention faulty.mode=segment",
     "fused:attention", "attention"},
    {&llama_model, "faulty", "faulty.fault=impatient faulty.op=attention", "queued:attention",
     "attention"},
    {&dscnn_model, "faulty", "faulty.fault=impatient faulty.op=relu", "queued:relu", "relu"},
    {&mlp_model, "faulty", "faulty.fault=queue_wait", "queued:", NULL},
    {&mlp_model, "faulty", "faulty.fault=12_bit_size", "copy:", NULL},
    /* The gradient of a bias before a batch norm is nothing but rounding. */
    {&dscnn_model, "faulty", "faulty.fault=rounding faulty.op=sum", "", NULL},
};

START_TEST(a_planted_fault_is_named_and_cured) {
    ferry_program *program = small(faults[_i].model, NULL);
    inquiry inquiry = check_program(program, ON(faults[_i].device), faults[_i].options, 2);
    ck_assert_str_eq(inquiry.summary, faults[_i].summary);
    if (faults[_i].cure) {
        inquiry = check_program(program, ON(faults[_i].device, .black_list = faults[_i].cure),
                                faults[_i].options, 2);
        ck_assert_str_eq(inquiry.summary, "");
        ck_assert_uint_gt(inquiry.compared, 0);
    }
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_custom_op_is_checked) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_register_plugin(program, BUILD_DIRECTORY "/examples/add_custom.so");
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(7, 33));
    ferry_value y = FERRY_NONE;
    ferry_apply(entry, "add_custom", (ferry_value[]){x, ferry_exp(x)}, 2, NULL, 0, &y, 1);
    ferry_output(ferry_sum(y, FERRY_AXES(0, 1), false), "loss");
    ck_assert_str_eq(check_program(program, ON("simnpu"), NULL, 1).summary, "");
    ck_assert_str_eq(check_program(program, ON("simnpu"), "simnpu.wrong=add_custom", 1).summary,
                     "kernel:add_custom");
    ferry_program_destroy(program);
}
END_TEST

/* ---- NaN ---- */

static ferry_status step_until_not_finite(void *context, ferry_error *error) {
    float loss = 0;
    ferry_status status = net_try_step(((inquiry *)context)->executor, 0, &loss, error);
    return status == FERRY_OK && !isfinite(loss)
               ? (ferry_status)FAIL(error, FERRY_ERROR_DATA, "not finite")
               : status;
}

/* w falls by 1 at each step. */
static const struct {
    float start;
    ferry_value (*function)(ferry_value x);
    const char *summary, *detail;
    int64_t step;
} nans[] = {
    {1.5F, ferry_log, "nan:log", "from finite inputs", 3},
    {1, ferry_rsqrt, "nan:rsqrt", "an infinity from finite inputs", 2},
    {NAN, ferry_exp, "nan:abs", "already holds a NaN", 1},
};

START_TEST(the_first_nan_is_found) {
    static const char *const devices[] = {"cpu", "simnpu"};
    size_t row = (size_t)_i / 2;
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value w = scalar_parameter(entry, "w", 0);
    ferry_value inner = nans[row].function(isnan(nans[row].start) ? ferry_abs(w) : w);
    ferry_output(ferry_neg(times(inner, 2)), "loss");
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 1);
    ferry_minimize(w, &sgd);
    ferry_executor *executor = compile(program, ON(devices[_i % 2]), NULL);
    write_f32(executor, "w", nans[row].start);
    inquiry inquiry =
        check_executor(executor, (ferry_check_options){.steps = 5, .step = step_until_not_finite});
    ck_assert_int_eq(inquiry.status, FERRY_ERROR_DATA);
    ck_assert_str_eq(inquiry.summary, nans[row].summary);
    ck_assert_msg(strstr(inquiry.found[0].detail, nans[row].detail), "%s", inquiry.found[0].detail);
    ck_assert_int_eq(inquiry.found[0].finding.step, nans[row].step);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* ---- The call ---- */

START_TEST(any_allocation_may_fail) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = small(&divnet_model, &hooks.hooks);
    const char *fault = _i ? "faulty.fault=fused faulty.op=div faulty.mode=fused"
                           : "faulty.fault=impatient faulty.op=softmax";
    ferry_executor *executor = compile(program, ON("faulty"), fault);
    long needed = 1;
    for (long failing = 0; failing <= needed; failing++) {
        hooks.failing_allocation = 0;
        ASSERT_OK(ferry_reset(executor, &error));
        long live = hooks.live, before = hooks.allocations;
        hooks.failing_allocation = failing ? before + failing : 0;
        inquiry inquiry = check_executor(executor, (ferry_check_options){.steps = 1});
        needed = failing ? needed : hooks.allocations - before;
        ck_assert_msg(inquiry.status == FERRY_OK ? inquiry.count > 0
                                                 : inquiry.status == FERRY_ERROR_MEMORY,
                      "allocation %ld: %s", failing, inquiry.error.message);
        ck_assert_int_eq(hooks.live, live);
    }
    ASSERT_FAILS(ferry_check(executor, NULL, NULL, &error), FERRY_ERROR_ARGUMENT, "needs");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_wrong_op_is_named_alone, 0, COUNT_OF(models));
    add_setup_test(tests, right_devices_give_nothing_and_train_as_usual);
    tcase_add_test(tests, a_finding_has_the_node_the_step_and_the_error);
    tcase_add_loop_test(tests, a_planted_fault_is_named_and_cured, 0, COUNT_OF(faults));
    tcase_add_test(tests, a_custom_op_is_checked);
    tcase_add_loop_test(tests, the_first_nan_is_found, 0, 2 * COUNT_OF(nans));
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, 2);
}
