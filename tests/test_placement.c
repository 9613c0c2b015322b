/* The black list, pins, strict mode, decomposition, and devices that refuse work. */
#include "tests/support/nets.h"

#include <stdio.h>
#include <stdlib.h>

static test_hooks hooks;
static ferry_program *program;
static ferry_executor *executor;

static void begin(void) {
    test_hooks_init(&hooks);
    program = net_create(&divnet_model, FERRY_MOMENTUM, &hooks.hooks);
    executor = NULL;
}

static void end(void) {
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    ck_assert_int_eq(hooks.live, 0);
}

/* "mul mul div": the ops on a device, in the order in which the model has them. */
static void assert_ops_on(const char *device, const char *expected) {
    static const char *const ops[] = {
        "mul",          "div",           "matmul",  "add",
        "softmax",      "cross_entropy", "mean",    "cross_entropy_grad",
        "softmax_grad", "sum",           "momentum"};
    char found[512] = "";
    size_t length = 0;
    for (size_t at = 0; at < COUNT_OF(ops); at++) {
        for (const ferry_op_report *const *op = ferry_executor_report(executor, "train")->ops; *op;
             op++) {
            if (strcmp((*op)->op, ops[at]) == 0 && strcmp((*op)->device, device) == 0) {
                length += (size_t)snprintf(found + length, sizeof found - length, "%s%s",
                                           length ? " " : "", ops[at]);
            }
        }
    }
    ck_assert_str_eq(found, expected);
}

static void assert_trains_as_the_cpu_does(float tolerance) {
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    for (int step = 0; step < 4; step++) {
        float difference = net_step(executor, step) - net_step(cpu, step);
        ck_assert(difference <= tolerance && difference >= -tolerance);
    }
    ferry_executor_destroy(cpu);
}

static const struct {
    const char *list, *on_cpu;
} lists[] = {
    {" MUL ,, ", "mul mul"},
    {"elementwise_div", "div"},
    {"divide", "div"},
    {"Div", "div"},
    {"matmul_v2", "matmul matmul matmul matmul matmul"},
    {"matmul_v2_grad", "matmul matmul matmul"},
    {"elementwise_add_grad", "sum sum"},
    {"reduce_sum", "sum sum"},
    {"sum", "sum sum"},
    {"softmax", "softmax"},
    {"softmax_grad", "softmax_grad"},
    {"softmax*", "softmax cross_entropy cross_entropy_grad softmax_grad"},
    {"softmax_with_cross_entropy", "cross_entropy"},
    {"cross_entropy_with_softmax_grad", "cross_entropy_grad"},
    {"momentum_", "momentum momentum momentum momentum"},
    {"merged_momentum", "momentum momentum momentum momentum"},
    {"fill_constant,conv2d,pool2d,lookup_table_v2,reshape", ""},
    {"simnpu2:mul,gpu:mul,mock:mul", ""},
    {"sim*:div", "div"},
};

START_TEST(names_bar_what_people_mean) {
    executor = compile_for(program, "simnpu", NULL, lists[_i].list);
    assert_ops_on("cpu", lists[_i].on_cpu);
    ck_assert_int_eq(hooks.warnings, 0);
}
END_TEST

START_TEST(a_typo_in_the_environment_is_one_warning) {
    setenv("CUSTOM_DEVICE_BLACK_LIST", " mul, reluu,,", 1);
    executor = compile_for(program, "simnpu", NULL, "div");
    assert_ops_on("cpu", "mul mul div");
    ck_assert_int_eq(hooks.warnings, 1);
    ck_assert_ptr_nonnull(strstr(hooks.log, "'reluu' names no op; did you mean 'relu'?"));
}
END_TEST

static const struct {
    const char *list, *words;
} mistakes[] = {
    {"reluu", "did you mean 'relu'?"},
    {"elementwise_dvi", "did you mean 'elementwise_div'?"},
    {"zz*", "names no op"},
    {"simnup:add", "did you mean 'simnpu'?"},
    {"cpu:add", "nothing can be barred from the cpu"},
    {"simnpu:", "OP or DEVICE:OP"},
};

START_TEST(a_typo_in_the_options_is_an_error) {
    ASSERT_FAILS(compile_with(program,
                              FERRY_OPTIONS(.devices = "simnpu", .black_list = mistakes[_i].list),
                              "", &executor, &error),
                 FERRY_ERROR_ARGUMENT, mistakes[_i].words);
}
END_TEST

START_TEST(an_op_barred_from_one_device_moves_to_the_next) {
    executor = compile_for(program, "simnpu,simnpu2", NULL, "simnpu:add,div");
    assert_ops_on("simnpu2", "add add");
    assert_ops_on("cpu", "div");
    ck_assert_str_eq(op_named(executor, "train", "add")->reason, "barred by 'simnpu:add'");
    assert_trains_as_the_cpu_does(0);
}
END_TEST

START_TEST(pins_match_names_globs_and_ops_in_order) {
    ASSERT_OK(compile_with(
        program,
        FERRY_OPTIONS(.devices = "simnpu,simnpu2", .strict = true,
                      PINS({"fc1/add", "cpu"}, {"fc1/*", "simnpu2"}, {"Divide", "CPU"})),
        "", &executor, &error));
    assert_ops_on("cpu", "div add");
    assert_ops_on("simnpu2", "matmul matmul sum");
    ck_assert_str_eq(op_named(executor, "train", "div")->reason, "pinned by 'Divide'");
    assert_trains_as_the_cpu_does(0);
}
END_TEST

START_TEST(a_pin_that_cannot_be_met_is_an_error) {
    ASSERT_FAILS(compile_with(program,
                              FERRY_OPTIONS(.devices = "simnpu", .black_list = "div",
                                            PINS({"div", "simnpu"})),
                              "", &executor, &error),
                 FERRY_ERROR_PLACEMENT, "barred by 'div'");
    ASSERT_FAILS(compile_with(program, FERRY_OPTIONS(.devices = "simnpu", PINS({"div", "simnpu"})),
                              "simnpu.ops=add", &executor, &error),
                 FERRY_ERROR_PLACEMENT, "simnpu lacks div");
    ASSERT_FAILS(compile_with(program, FERRY_OPTIONS(.devices = "cpu", PINS({"div", "simnpu"})), "",
                              &executor, &error),
                 FERRY_ERROR_PLACEMENT, "not in the device list");
    ASSERT_FAILS(compile_with(program, FERRY_OPTIONS(.devices = "cpu", PINS({"fc1/ad", "cpu"})), "",
                              &executor, &error),
                 FERRY_ERROR_PLACEMENT, "did you mean 'fc1/add'?");
}
END_TEST

#define ALL_BUT_DIV "simnpu.ops=mul,matmul,add,sum,mean,softmax*,cross_entropy*,momentum"

START_TEST(strict_mode_allows_only_what_was_asked_for) {
    ferry_options options = FERRY_OPTIONS(.devices = "simnpu", .strict = true);
    ASSERT_FAILS(compile_with(program, options, ALL_BUT_DIV, &executor, &error),
                 FERRY_ERROR_PLACEMENT, "div would fall back, because simnpu lacks div");
    options.black_list = "div";
    ASSERT_OK(compile_with(program, options, ALL_BUT_DIV, &executor, &error));
}
END_TEST

#define PRIMITIVES "simnpu.ops=add,sub,mul,div,exp,max,sum,mean,matmul,cross_entropy*"

START_TEST(a_missing_op_is_decomposed_but_a_barred_one_is_not) {
    ASSERT_OK(compile_with(program, FERRY_OPTIONS(.devices = "simnpu", .strict = true), PRIMITIVES,
                           &executor, &error));
    const ferry_op_report *part = op_named(executor, "train", "exp");
    ck_assert_str_eq(part->decomposed_from, "softmax");
    ck_assert_str_eq(part->reason, "simnpu lacks softmax, so it is decomposed");
    assert_trains_as_the_cpu_does(1e-6F);
    ck_assert_uint_eq(internal_bytes(executor), 0);

    /* A barred part rules the decomposition out as well. */
    const char *const barring[] = {"softmax", "exp"};
    for (size_t at = 0; at < COUNT_OF(barring); at++) {
        ferry_executor_destroy(executor);
        executor = compile_for(program, "simnpu", PRIMITIVES, barring[at]);
        assert_ops_on("cpu", "softmax");
    }
}
END_TEST

START_TEST(a_declined_region_moves_to_the_next_device) {
    executor = compile_for(program, "mock,simnpu", "mock.decline=div mock.in_place=1", NULL);
    assert_ops_on("simnpu", "div");
    ck_assert_str_eq(op_named(executor, "train", "div")->reason,
                     "mock declined it: its compiler gave up");
    assert_trains_as_the_cpu_does(0);
    ferry_executor_destroy(executor);
    ASSERT_FAILS(compile_with(program, FERRY_OPTIONS(.devices = "mock", .strict = true),
                              "mock.decline=div", &executor, &error),
                 FERRY_ERROR_PLACEMENT, "its compiler gave up");
}
END_TEST

START_TEST(a_small_device_gives_up_its_optimizer_first) {
    const char *const sizes[] = {"simnpu.memory=60K", "simnpu.memory=20K", "simnpu.memory=1"};
    const size_t limits[] = {60 << 10, 20 << 10, 1};
    executor = compile_for(program, "simnpu", sizes[_i], NULL);
    ck_assert_str_eq(op_named(executor, "train", "momentum")->reason,
                     "simnpu has too little memory");
    if (_i == 0) {
        assert_ops_on("cpu", "momentum momentum momentum momentum");
    }
    const ferry_memory_report *memory = ferry_executor_report(executor, "train")->memories[0];
    ck_assert_uint_le(memory->state_size + memory->activation_size, limits[_i]);
    assert_trains_as_the_cpu_does(0);
}
END_TEST

START_TEST(a_device_that_nearly_fits_keeps_its_pins_and_most_of_its_work) {
    ferry_program *chain = ferry_program_create(0, NULL);
    ferry_value x =
        ferry_input(ferry_entry_create(chain, "run"), "x", FERRY_F32, FERRY_SHAPE(1, 64));
    for (int layer = 0; layer < 20; layer++) {
        x = ferry_dense_no_bias(x, numbered("layer", layer, "").text, 64);
    }
    ferry_output(x, "y");
    ASSERT_OK(compile_with(chain, FERRY_OPTIONS(.devices = "simnpu", PINS({"layer19/*", "simnpu"})),
                           "simnpu.memory=320K simnpu.bandwidth=100M", &executor, &error));
    ferry_program_destroy(chain);
    ck_assert_uint_eq(ferry_executor_report(executor, "run")->fallbacks[0]->node_count, 1);
    ck_assert_str_eq(op_named(executor, "run", "layer19/matmul")->device, "simnpu");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, begin, end);
    tcase_add_loop_test(tests, names_bar_what_people_mean, 0, COUNT_OF(lists));
    tcase_add_test(tests, a_typo_in_the_environment_is_one_warning);
    tcase_add_loop_test(tests, a_typo_in_the_options_is_an_error, 0, COUNT_OF(mistakes));
    tcase_add_test(tests, an_op_barred_from_one_device_moves_to_the_next);
    tcase_add_test(tests, pins_match_names_globs_and_ops_in_order);
    tcase_add_test(tests, a_pin_that_cannot_be_met_is_an_error);
    tcase_add_test(tests, strict_mode_allows_only_what_was_asked_for);
    tcase_add_test(tests, a_missing_op_is_decomposed_but_a_barred_one_is_not);
    tcase_add_test(tests, a_device_that_nearly_fits_keeps_its_pins_and_most_of_its_work);
    tcase_add_test(tests, a_declined_region_moves_to_the_next_device);
    tcase_add_loop_test(tests, a_small_device_gives_up_its_optimizer_first, 0, 3);
}
