/* The built-in models across devices: the same bits, the least bytes, and no allocation. */
#include "executor/runner.h"
#include "tests/support/nets.h"

#include <stdio.h>

static const char *const schedules[] = {"simnpu.schedule=lazy", "simnpu.schedule=eager",
                                        "simnpu.schedule=random:5"};

static ferry_executor *compile_unfused(ferry_program *program, const char *devices,
                                       const char *options, const char *black_list) {
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program,
                           FERRY_OPTIONS(.devices = devices, .black_list = black_list,
                                         .no_fusion = true, .threads = 2),
                           options, &executor, &error));
    return executor;
}

START_TEST(divnet_gives_the_cpus_bits_under_every_subset) {
    static const char *const ops[] = {"mul",     "div",           "matmul",  "add",
                                      "softmax", "cross_entropy", "momentum"};
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *cpu = compile_unfused(program, "cpu", NULL, NULL);
    float losses[4];
    for (int step = 0; step < 4; step++) {
        losses[step] = net_step(cpu, step);
    }
    for (unsigned subset = 0; subset < 1U << COUNT_OF(ops); subset++) {
        char list[80] = "";
        for (size_t at = 0, length = 0; at < COUNT_OF(ops); at++) {
            length += (size_t)snprintf(list + length, sizeof list - length, "%s,",
                                       subset >> at & 1 ? ops[at] : "");
        }
        ferry_executor *executor = compile_unfused(program, "simnpu,cpu", schedules[_i], list);
        for (size_t at = 0; at < COUNT_OF(ops); at++) {
            ck_assert_str_eq(op_named(executor, "train", ops[at])->device,
                             subset >> at & 1 ? "cpu" : "simnpu");
        }
        for (int step = 0; step < 4; step++) {
            ck_assert_msg(net_step(executor, step) == losses[step], "step %d differs under %s",
                          step, list);
        }
        assert_same_state(executor, cpu);
        ferry_executor_destroy(executor);
    }
    ferry_executor_destroy(cpu);
    ferry_program_destroy(program);
}
END_TEST

static const struct {
    const builtin *model;
    ferry_algorithm algorithm;
    const char *black_list, *options;
    uint64_t internal;
} steps[] = {
    {&divnet_model, FERRY_MOMENTUM, "momentum", "", 35856},
    {&divnet_model, FERRY_ADAM, "adam", "", 35856},
    {&divnet_model, FERRY_ADAM, "", "", 0},
    {&mlp_model, FERRY_MOMENTUM, "momentum", "", 1881168},
    {&mlp_model, FERRY_ADAM, "adam", "simnpu.mode=segment", 1881168},
    {&mlp_model, FERRY_MOMENTUM, "", "", 0},
    {&mlp_model, FERRY_ADAM, "adam", "simnpu.unified=1", 0},
    {&dscnn_model, FERRY_MOMENTUM, "momentum", "simnpu.dense=1", 190048},
    {&llama_model, FERRY_ADAMW, "adamw", "simnpu.mode=segment", 3675136},
    {&llama_model, FERRY_ADAMW, "", "simnpu.mode=segment", 0},
};

enum {
    DIVNET_STEPS = 3 /* the rows above that are quick */
};

START_TEST(a_step_moves_gradients_down_and_parameters_up_and_allocates_nothing) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = net_create(steps[_i].model, steps[_i].algorithm, &hooks.hooks);
    ferry_executor *executor =
        compile_for(program, "simnpu,cpu", steps[_i].options, steps[_i].black_list);
    ferry_program_destroy(program);
    ck_assert_uint_eq(ferry_executor_report(executor, "train")->traffic.internal,
                      steps[_i].internal);
    long allocations = hooks.allocations;
    for (int step = 0; step < 3; step++) {
        net_step(executor, step);
        uint64_t repair = 0;
        ferry_executor_traffic(executor, NULL, &repair);
        ck_assert_uint_eq(internal_bytes(executor), steps[_i].internal);
        ck_assert(step == 0 || repair == 0);
    }
    ASSERT_OK(ferry_wait(executor, &error));
    ck_assert_int_eq(hooks.allocations, allocations);
    ferry_executor_destroy(executor);
    ck_assert_int_eq(hooks.live, 0);
}
END_TEST

START_TEST(llama_is_one_segment_until_an_op_is_barred) {
    ferry_program *program = net_create(&llama_model, FERRY_ADAMW, NULL);
    ferry_executor *whole = compile_for(program, "simnpu,cpu", "simnpu.mode=segment", NULL);
    ck_assert_uint_eq(list_length(ferry_executor_report(whole, "train")->regions), 1);
    ck_assert_ptr_null(ferry_executor_report(whole, "train")->fallbacks[0]);

    /* Each of two blocks turns its queries and keys once on the way forward, and once back. */
    ferry_executor *broken =
        compile_for(program, "simnpu,cpu", "simnpu.mode=segment", "complex_mul,mean");
    const ferry_report *report = ferry_executor_report(broken, "train");
    size_t segments = 0;
    for (const ferry_region_report *const *region = report->regions; *region; region++) {
        segments += strcmp((*region)->device, "simnpu") == 0;
    }
    ck_assert_uint_eq(segments, 5);
    ck_assert_str_eq(report->fallbacks[0]->op, "complex_mul");
    ck_assert_uint_eq(report->fallbacks[0]->node_count, 8);
    ck_assert_uint_eq(report->fallbacks[0]->size, sizeof(float[8][2][8 * 64 * 128]));
    ck_assert_uint_eq(report->fallbacks[0]->regions, 8 + 4);
    ck_assert_str_eq(report->fallbacks[1]->op, "mean");
    ferry_executor_destroy(whole);
    ferry_executor_destroy(broken);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(small_tensors_travel_together) {
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor =
        compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "momentum"));
    const ferry_copy_report *const *copies = ferry_executor_report(executor, "train")->copies;
    /* The feeds, the loss, the gradients and the parameters. */
    size_t count = list_length(copies);
    ck_assert_uint_eq(count ? copies[count - 1]->transfer + 1 : 0, unless_shared(&setups[_i], 4));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(large_parameters_return_in_the_order_of_their_use) {
    ferry_program *program = net_create(&wide_model, FERRY_SGD, NULL);
    ferry_executor *executor =
        compile_for(program, "simnpu", _i ? "simnpu.mode=segment" : "", "sgd");
    char order[128] = "";
    size_t length = 0;
    for (const ferry_copy_report *const *copy = ferry_executor_report(executor, "train")->copies;
         *copy; copy++) {
        if ((*copy)->size == sizeof(float[1024][1024])) {
            length += (size_t)snprintf(order + length, sizeof order - length, "%.3s>%s ",
                                       (*copy)->value, (*copy)->to);
        }
    }
    ck_assert_str_eq(order, "fc1>cpu fc2>cpu fc3>cpu fc1>simnpu fc2>simnpu fc3>simnpu ");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static bool steps_overlap(const ferry_executor *executor) {
    return executor_plan(executor)->entries.items->overlaps;
}

/* The last updates are issued by the next step, or by the read of the state. */
START_TEST(overlapped_steps_give_the_cpus_bits) {
    ferry_program *program = net_create(&wide_model, FERRY_ADAM, NULL);
    ferry_executor *cpu = compile_unfused(program, "cpu", NULL, NULL);
    ferry_executor *executor = compile_unfused(program, "simnpu,cpu", schedules[_i], "adam");
    ck_assert(steps_overlap(executor));
    for (int step = 0; step < 3; step++) {
        ck_assert(net_step(executor, step) == net_step(cpu, step));
        ck_assert_uint_eq(internal_bytes(executor), 25272400);
        if (step != _i % 2) {
            assert_same_state(executor, cpu);
        }
    }
    ferry_executor_destroy(executor);
    ferry_executor_destroy(cpu);
    ferry_program_destroy(program);
}
END_TEST

/* Widths whose matrices have two chunks, three, and no equal aligned ones. */
START_TEST(a_chunked_update_gives_the_cpus_bits) {
    static const struct {
        int64_t width;
        ferry_algorithm algorithm;
        const char *op, *options, *reason;
    } cases[] = {{512, FERRY_SGD, "sgd", "simnpu.mode=segment", "step; in 2 chunks"},
                 {648, FERRY_MOMENTUM, "momentum", "simnpu.schedule=random:2", "step; in 3 chunks"},
                 {515, FERRY_ADAM, "adam", "", "step"}};
    builtin model = wide_model;
    model.sizes = (model_sizes){.classes = 10, .width = cases[_i].width, .blocks = 2};
    model.batch = 4;
    ferry_program *program = net_create(&model, cases[_i].algorithm, NULL);
    ferry_executor *cpu = compile_unfused(program, "cpu", NULL, NULL);
    ferry_executor *executor = compile_unfused(program, "simnpu", cases[_i].options, cases[_i].op);
    for (int step = 0; step < 3; step++) {
        ck_assert(net_step(executor, step) == net_step(cpu, step));
    }
    assert_same_state(executor, cpu);
    const ferry_copy_report *const *copy = ferry_executor_report(executor, "train")->copies;
    while (strcmp((*copy)->value, "fc2.weight") != 0) {
        copy++;
    }
    ck_assert_uint_eq((*copy)->size, sizeof(float) * (size_t)(cases[_i].width * cases[_i].width));
    ck_assert_str_eq(strstr((*copy)->reason, "step"), cases[_i].reason);
    char name[64];
    (void)snprintf(name, sizeof name, "optimizer/fc2.weight/%s", cases[_i].op);
    ck_assert_int_eq(op_named(executor, "train", name)->shape.dims[1], cases[_i].width);
    ferry_executor_destroy(executor);
    ferry_executor_destroy(cpu);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(steps_do_not_overlap_where_memory_is_short) {
    ferry_program *program = net_create(&wide_model, FERRY_ADAM, NULL);
    ferry_memory_limit limit = {"simnpu", 1 << 30};
    ferry_options options =
        FERRY_OPTIONS(.devices = "simnpu", .black_list = "adam", .memory_limits = &limit,
                      .memory_limit_count = 1, .threads = 1, .plan_only = true);
    for (int tight = 0; tight < 2; tight++) {
        ferry_executor *executor = NULL;
        ASSERT_OK(ferry_compile(program, &options, &executor, &error));
        ck_assert(steps_overlap(executor) == !tight);
        limit.size = executor_memory_need(executor, 0) - 1;
        ferry_executor_destroy(executor);
    }
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_full_device_keeps_its_matmuls_and_gives_up_its_optimizer) {
    ferry_program *program = net_create(&mlp_model, FERRY_ADAM, NULL);
    ferry_memory_limit limit = {"simnpu", 3 << 20};
    ferry_options options = FERRY_OPTIONS(.devices = "simnpu", .memory_limits = &limit,
                                          .memory_limit_count = 1, .threads = 1);
    ferry_executor *executor = NULL;
    ASSERT_OK(ferry_compile(program, &options, &executor, &error));
    const ferry_report *report = ferry_executor_report(executor, "train");
    ck_assert(list_length(report->fallbacks) == 1 && strcmp(report->fallbacks[0]->op, "adam") == 0);
    ck_assert_uint_eq(report->traffic.internal, 1881168);
    ferry_executor_destroy(executor);
    limit = (ferry_memory_limit){"cpu", 1 << 20};
    options.devices = "cpu";
    ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_MEMORY,
                 "but may use only 1048576");
    limit.device = "npu";
    ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_ARGUMENT,
                 "a device of the device list");
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, divnet_gives_the_cpus_bits_under_every_subset,
                        is_emulated() ? COUNT_OF(schedules) - 1 : 0, COUNT_OF(schedules));
    tcase_add_loop_test(tests, a_step_moves_gradients_down_and_parameters_up_and_allocates_nothing,
                        0, is_emulated() ? DIVNET_STEPS : COUNT_OF(steps));
    add_setup_test(tests, small_tensors_travel_together);
    if (!is_emulated()) {
        tcase_add_test(tests, llama_is_one_segment_until_an_op_is_barred);
        tcase_add_loop_test(tests, large_parameters_return_in_the_order_of_their_use, 0, 2);
        tcase_add_loop_test(tests, overlapped_steps_give_the_cpus_bits, 0, COUNT_OF(schedules));
        tcase_add_loop_test(tests, a_chunked_update_gives_the_cpus_bits, 0, 3);
        tcase_add_test(tests, steps_do_not_overlap_where_memory_is_short);
        tcase_add_test(tests, a_full_device_keeps_its_matmuls_and_gives_up_its_optimizer);
    }
}
