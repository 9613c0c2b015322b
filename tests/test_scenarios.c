/* Faults that users of other executors have reported, each cut down to a small case, and each run
 * under every setup. */
#include "tests/support/gpu_checks.h"
#include "tests/support/setups.h"

#include <math.h>

#define CLOSE 1e-6F

static ferry_program *program;
static ferry_entry *train;
static ferry_executor *executor;

static void begin(void) {
    program = ferry_program_create(0, NULL);
    train = ferry_entry_create(program, "train");
    executor = NULL;
}

static void end(void) {
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

/* The loss w^2 / 2 from w = 1, with an entry "eval" that gives 10 w. */
static void build_bowl(ferry_algorithm algorithm) {
    ferry_value w = scalar_parameter(train, "w", 1);
    ferry_value loss = times(ferry_mul(w, w), 0.5);
    ferry_output(loss, "loss");
    ferry_optimizer optimizer = ferry_optimizer_defaults(algorithm, 0.1);
    ferry_minimize(loss, &optimizer);
    ferry_output(times(scalar_parameter(ferry_entry_create(program, "eval"), "w", 1), 10), "y");
}

static const float momentum_path[] = {1, 0.9F, 0.72F, 0.486F};

START_TEST(a_barred_optimizer_updates_what_the_device_reads) {
    build_bowl(FERRY_MOMENTUM);
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "momentum"));
    ck_assert_str_eq(op_named(executor, "train", "momentum")->device, "cpu");
    for (int step = 0; step < 3; step++) {
        float w = momentum_path[step];
        ck_assert_float_eq_tol(run_entry(executor, "train", "loss"), w * w / 2, CLOSE);
        ck_assert_uint_eq(internal_bytes(executor), unless_shared(&setups[_i], 8));
    }
    ck_assert_float_eq_tol(read_f32(executor, "w"), 0.486F, CLOSE);
}
END_TEST

START_TEST(moments_stay_with_a_barred_adam) {
    static const char *const names[] = {"a", "b", "c"};
    ferry_value product = FERRY_NONE;
    for (int at = 0; at < 3; at++) {
        ferry_value w =
            ferry_parameter(train, names[at], FERRY_F32, FERRY_SHAPE(5), FERRY_UNIFORM(1, 2));
        product = at ? ferry_mul(product, w) : w;
    }
    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, 0.1);
    ferry_minimize(ferry_sum(product, FERRY_ALL_AXES, false), &adam);
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "adam"));
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    for (int step = 0; step < 4; step++) {
        run_entry(executor, "train", NULL);
        run_entry(cpu, "train", NULL);
        ck_assert_uint_eq(internal_bytes(executor),
                          unless_shared(&setups[_i], sizeof(float[2][3][5])));
    }
    assert_state_within(executor, cpu, _i == setup_count ? CLOSE : 0);
    ferry_executor_destroy(cpu);
    const ferry_report *report = ferry_executor_report(executor, "train");
    for (const ferry_residence_report *const *at = report->residences; *at; at++) {
        ck_assert((*at)->state->role == FERRY_ROLE_PARAMETER || strcmp((*at)->devices, "cpu") == 0);
    }
}
END_TEST

START_TEST(evaluating_and_reading_between_steps_change_nothing) {
    build_bowl(FERRY_MOMENTUM);
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "momentum"));
    for (int step = 1; step <= 3; step++) {
        run_entry(executor, "train", NULL);
        float velocity = read_f32(executor, "optimizer.velocity.w");
        ck_assert_float_eq_tol(run_entry(executor, "eval", "y"), 10 * momentum_path[step], 1e-5F);
        ck_assert_float_eq_tol(read_f32(executor, "w"), momentum_path[step], CLOSE);
        ck_assert_float_eq(read_f32(executor, "optimizer.velocity.w"), velocity);
    }
}
END_TEST

START_TEST(a_written_variable_reaches_the_next_step) {
    build_bowl(FERRY_SGD);
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "sgd"));
    for (int round = 0; round < 3; round++) {
        run_entry(executor, "train", NULL);
        write_f32(executor, "w", 5);
        ck_assert_float_eq(run_entry(executor, "train", "loss"), 12.5F);
        ck_assert_float_eq_tol(read_f32(executor, "w"), 4.5F, CLOSE);
    }
}
END_TEST

START_TEST(the_device_sees_a_write_through_a_view_on_the_cpu) {
    ferry_value state = ferry_state(train, "s", FERRY_F32, FERRY_SHAPE(4), FERRY_FILLED(0));
    ferry_scope_begin(train, "host");
    ferry_add_(ferry_slice(state, 0, 1, 3, 1), ferry_scalar(state, 1));
    ferry_scope_end(train);
    ferry_output(ferry_abs(state), "seen");
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(PINS({"host/add", "cpu"})));
    ck_assert_str_eq(op_named(executor, "train", "abs")->device, setups[_i].first);
    for (int step = 1; step <= 3; step++) {
        float seen[4];
        ASSERT_OK(ferry_run(executor, "train", NULL, 0, &(ferry_fetch){"seen", seen, sizeof seen},
                            1, &error));
        ASSERT_FLOATS(seen, 0, (float)step, (float)step, 0);
        /* The view goes down and comes back; the rest of the state stays. */
        ck_assert_uint_eq(internal_bytes(executor),
                          unless_shared(&setups[_i], sizeof(float[2][2])));
    }
}
END_TEST

START_TEST(a_strided_update_leaves_other_elements_alone) {
    const float start[] = {1, 2, 3, 4, 5, 6};
    ferry_value state = ferry_state(train, "s", FERRY_F32, FERRY_SHAPE(2, 3), FERRY_DATA(start));
    ferry_value columns = ferry_slice(ferry_transpose(state, 0, 1), 0, 0, 3, 2);
    ferry_add_(columns, ferry_constant(train, FERRY_F32, FERRY_SHAPE(2), (float[]){10, 100}));
    const char *const lists[] = {"", "add", "write_view", "add,write_view,copy"};
    for (size_t at = 0; at < COUNT_OF(lists); at++) {
        ferry_executor_destroy(executor);
        executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = lists[at]));
        for (int step = 0; step < 3; step++) {
            run_entry(executor, "train", NULL);
        }
        float after[6];
        ASSERT_OK(ferry_read_state(executor, "s", after, sizeof after, &error));
        ASSERT_FLOATS(after, 31, 2, 33, 304, 5, 306);
    }
}
END_TEST

START_TEST(a_feed_buffer_may_be_reused_at_once) {
    ferry_value sum = ferry_state(train, "sum", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
    ferry_add_(sum, ferry_input(train, "x", FERRY_F32, FERRY_SCALAR));
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.strict = true));
    const float sums[] = {1, 3, 6};
    for (int steps = 1; steps <= 3; steps++) {
        ASSERT_OK(ferry_reset(executor, &error));
        float x = 0;
        for (int step = 1; step <= steps; step++) {
            x = (float)step;
            ASSERT_OK(
                ferry_run(executor, "train", &(ferry_feed){"x", &x, sizeof x}, 1, NULL, 0, &error));
            x = -100;
        }
        ck_assert_float_eq(read_f32(executor, "sum"), sums[steps - 1]);
    }
}
END_TEST

START_TEST(the_host_does_not_overwrite_a_queued_upload) {
    ferry_value x = ferry_input(train, "x", FERRY_F32, FERRY_SHAPE(64));
    ferry_value seen = ferry_state(train, "seen", FERRY_F32, FERRY_SHAPE(64), FERRY_FILLED(0));
    ferry_assign(seen, ferry_abs(ferry_name(times(x, 7), "host_7")));
    ferry_value nine = ferry_name(times(ferry_name(ferry_neg(x), "host_neg"), -9), "host_9");
    ferry_output(ferry_name(ferry_max(nine, FERRY_ALL_AXES, false), "host_max"), "y");
    executor =
        compile_on(program, &setups[_i], FERRY_OPTIONS(PINS({"host_*", "cpu"}), .no_fusion = true));
    float numbers[64];
    for (int step = 0; step < 3; step++) {
        float y = 0;
        for (int at = 0; at < 64; at++) {
            numbers[at] = 1;
        }
        ASSERT_OK(ferry_run(executor, "train", &(ferry_feed){"x", numbers, sizeof numbers}, 1,
                            &(ferry_fetch){"y", &y, sizeof y}, 1, &error));
        ck_assert_float_eq(y, 9);
        ASSERT_OK(ferry_read_state(executor, "seen", numbers, sizeof numbers, &error));
        ck_assert(numbers[0] == 7 && numbers[63] == 7);
    }
}
END_TEST

START_TEST(gradients_from_two_devices_add_up) {
    ferry_value w = scalar_parameter(train, "w", 1);
    ferry_value two = ferry_state(train, "two", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(2));
    ferry_value three = ferry_state(train, "three", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(3));
    ferry_value loss =
        ferry_add(ferry_name(ferry_mul(w, two), "left"), ferry_name(ferry_mul(w, three), "right"));
    ferry_value gradient;
    ferry_gradients(loss, &w, 1, &gradient);
    ferry_output(gradient, "gradient");
    const setup *setup = &setups[_i];
    executor = compile_on(
        program, setup,
        FERRY_OPTIONS(PINS({"left_grad/mul", setup->first}, {"right_grad/mul", setup->second})));
    ck_assert_str_eq(op_named(executor, "train", "right_grad/mul")->device, setup->second);
    for (int step = 0; step < 3; step++) {
        ck_assert_float_eq(run_entry(executor, "train", "gradient"), 5);
    }
}
END_TEST

START_TEST(a_parameter_used_on_two_devices_stays_one) {
    ferry_value w = scalar_parameter(train, "w", 2);
    ferry_value loss =
        ferry_mul(ferry_name(ferry_abs(w), "left"), ferry_name(ferry_abs(w), "right"));
    ferry_value gradient;
    ferry_gradients(loss, &w, 1, &gradient);
    ferry_output(gradient, "gradient");
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    ferry_apply_gradients(&w, &gradient, 1, &sgd);
    const setup *setup = &setups[_i];
    executor = compile_on(program, setup,
                          FERRY_OPTIONS(PINS({"left*", setup->first}, {"right*", setup->second})));
    ck_assert_str_eq(op_named(executor, "train", "right")->device, setup->second);
    const float path[] = {2, 1.6F, 1.28F};
    for (int step = 0; step < 3; step++) {
        ck_assert_float_eq_tol(run_entry(executor, "train", "gradient"), 2 * path[step], CLOSE);
    }
    ck_assert_float_eq_tol(read_f32(executor, "w"), 1.024F, CLOSE);
}
END_TEST

START_TEST(running_statistics_move_barred_or_not) {
    ferry_value x = ferry_input(train, "x", FERRY_F32, FERRY_SHAPE(2, 1));
    ferry_output(ferry_batch_norm_layer(x, "norm", true), "y");
    x = ferry_input(ferry_entry_create(program, "eval"), "x", FERRY_F32, FERRY_SHAPE(2, 1));
    ferry_output(ferry_batch_norm_layer(x, "norm", false), "y");
    float y[2];
    const ferry_feed feed = {"x", (float[]){1, 3}, sizeof y};
    const ferry_fetch fetch = {"y", y, sizeof y};
    const float means[] = {0.2F, 0.38F, 0.542F};
    const float variances[] = {1.1F, 1.19F, 1.271F};
    const char *const lists[] = {"", "batch_norm", "add"};
    for (size_t at = 0; at < COUNT_OF(lists); at++) {
        ferry_executor_destroy(executor);
        executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = lists[at]));
        if (strcmp(lists[at], "batch_norm") == 0) {
            ck_assert_str_eq(op_named(executor, "train", "batch_norm")->device, "cpu");
        }
        for (int step = 0; step < 3; step++) {
            ASSERT_OK(ferry_run(executor, "train", &feed, 1, &fetch, 1, &error));
            ck_assert_float_eq_tol(y[1], 1 / sqrtf(1 + 1e-5F), CLOSE);
            ASSERT_OK(ferry_run(executor, "eval", &feed, 1, &fetch, 1, &error));
            ck_assert_float_eq_tol(y[1], (3 - means[step]) / sqrtf(variances[step] + 1e-5F), CLOSE);
            ck_assert_float_eq_tol(read_f32(executor, "norm.running_mean"), means[step], CLOSE);
            ck_assert_float_eq_tol(read_f32(executor, "norm.running_var"), variances[step], CLOSE);
        }
    }
}
END_TEST

START_TEST(dropout_draws_the_same_new_mask_on_either_side) {
    ferry_value ones = ferry_state(train, "ones", FERRY_F32, FERRY_SHAPE(64), FERRY_FILLED(1));
    ferry_output(ferry_dropout(ones, "drop", 0.5), "y");
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = NULL));
    ferry_executor *barred =
        compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "dropout"));
    ck_assert_str_eq(op_named(barred, "train", "dropout")->device, "cpu");
    float masks[4][64] = {{0}};
    for (int step = 1; step <= 3; step++) {
        float other[64];
        ASSERT_OK(ferry_run(executor, "train", NULL, 0,
                            &(ferry_fetch){"y", masks[step], sizeof other}, 1, &error));
        ASSERT_OK(ferry_run(barred, "train", NULL, 0, &(ferry_fetch){"y", other, sizeof other}, 1,
                            &error));
        ck_assert_mem_eq(masks[step], other, sizeof other);
        ck_assert_mem_ne(masks[step], masks[step - 1], sizeof other);
        ck_assert_uint_eq(internal_bytes(barred), 0);
    }
    ferry_executor_destroy(barred);
}
END_TEST

/* simnpu fails to prepare any region that has an f64 or c64 operand. */
START_TEST(wide_and_complex_sections_give_the_cpus_result) {
    ferry_value z =
        ferry_state(train, "z", FERRY_F32, FERRY_SHAPE(2), FERRY_DATA(((float[]){1, 2})));
    ferry_value number = ferry_view_as_complex(z);
    ferry_mul_(number, number);
    ferry_value wide = ferry_cast(ferry_neg(z), FERRY_F64);
    wide = ferry_sub(ferry_add(wide, ferry_scalar(wide, 1e12)), ferry_scalar(wide, 1e12));
    ferry_output(ferry_sum(ferry_cast(wide, FERRY_F32), FERRY_ALL_AXES, false), "y");
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = NULL));
    /* The powers of 1 + 2i: -3 + 4i, -7 - 24i, -527 + 336i. */
    const float sums[] = {-1, 31, 191};
    for (int step = 0; step < 3; step++) {
        ck_assert_float_eq(run_entry(executor, "train", "y"), sums[step]);
    }
}
END_TEST

START_TEST(a_new_learning_rate_needs_no_new_plan) {
    build_bowl(FERRY_SGD);
    const char *const lists[] = {"", "sgd"};
    for (size_t at = 0; at < COUNT_OF(lists); at++) {
        ferry_executor_destroy(executor);
        executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = lists[at]));
        const float rates[] = {0.5F, 0.25F, 0};
        const float path[] = {0.5F, 0.375F, 0.375F};
        for (int step = 0; step < 3; step++) {
            write_f32(executor, "optimizer.learning_rate", rates[step]);
            run_entry(executor, "train", NULL);
            ck_assert_float_eq(read_f32(executor, "w"), path[step]);
        }
    }
}
END_TEST

START_TEST(a_schedule_in_the_graph_stays_with_its_optimizer) {
    build_bowl(FERRY_SGD);
    ferry_value rate =
        ferry_state(train, "optimizer.learning_rate", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
    ferry_assign(rate, ferry_name(times(rate, 2), "double"));
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "sgd", .strict = true));
    ck_assert_str_eq(op_named(executor, "train", "double")->device, "cpu");
    for (int step = 0; step < 3; step++) {
        run_entry(executor, "train", NULL);
        ck_assert_uint_eq(internal_bytes(executor), unless_shared(&setups[_i], 8));
    }
    ck_assert_float_eq_tol(read_f32(executor, "w"), 0.9F * 0.8F * 0.6F, CLOSE);
}
END_TEST

START_TEST(a_short_last_batch_is_not_padded) {
    ferry_entry *entries[] = {train, ferry_entry_create(program, "last")};
    for (int at = 0; at < 2; at++) {
        ferry_value rows = ferry_input(entries[at], "rows", FERRY_F32, FERRY_SHAPE(at ? 2 : 4));
        ferry_output(ferry_mean(rows, FERRY_ALL_AXES, false), "loss");
    }
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = NULL));
    const float rows[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
    const float means[] = {2.5F, 6.5F, 9.5F};
    for (size_t step = 0; step < 6; step++) {
        size_t batch = step % 3;
        float loss = 0;
        ASSERT_OK(ferry_run(executor, batch < 2 ? "train" : "last",
                            &(ferry_feed){"rows", &rows[4 * batch], batch < 2 ? 16 : 8}, 1,
                            &(ferry_fetch){"loss", &loss, sizeof loss}, 1, &error));
        ck_assert_float_eq(loss, means[batch]);
    }
}
END_TEST

START_TEST(a_barred_embedding_table_never_crosses) {
    ferry_value table = ferry_embedding_table(train, "table", 5000, 8, 1);
    ferry_value first = ferry_embedding(table, ferry_input(train, "a", FERRY_I64, FERRY_SHAPE(2)));
    ferry_value second = ferry_embedding(table, ferry_input(train, "b", FERRY_I64, FERRY_SHAPE(2)));
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    ferry_minimize(ferry_sum(ferry_mul(first, second), FERRY_ALL_AXES, false), &sgd);
    executor = compile_on(program, &setups[_i],
                          FERRY_OPTIONS(.black_list = "lookup_table_v2,lookup_table_v2_grad,sgd"));
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    for (int64_t step = 0; step < 3; step++) {
        ferry_feed feeds[] = {{"a", (int64_t[]){step, 4999}, 16}, {"b", (int64_t[]){7, step}, 16}};
        ASSERT_OK(ferry_run(executor, "train", feeds, 2, NULL, 0, &error));
        ASSERT_OK(ferry_run(cpu, "train", feeds, 2, NULL, 0, &error));
        uint64_t repair = 0;
        ferry_executor_traffic(executor, NULL, &repair);
        ck_assert_uint_eq(internal_bytes(executor),
                          unless_shared(&setups[_i], sizeof(float[4][2][8])));
        ck_assert_uint_lt(repair, 100);
    }
    const ferry_memory_report *memory = ferry_executor_report(executor, "train")->memories[0];
    ck_assert_uint_lt(memory->state_size, 1000);
    if (!setup_shares(&setups[_i], 0)) {
        ck_assert_uint_lt(memory->activation_size, 40000);
    }
    assert_state_within(executor, cpu, _i == setup_count ? CLOSE : 0);
    ferry_executor_destroy(cpu);
}
END_TEST

START_TEST(a_frozen_backbone_crosses_once) {
    ferry_value x = ferry_state(train, "x", FERRY_F32, FERRY_SHAPE(4, 16), FERRY_UNIFORM(-1, 1));
    ferry_value y = ferry_dense(ferry_relu(ferry_dense(x, "backbone", 64)), "head", 1);
    ck_assert_uint_eq(ferry_set_trainable(program, "backbone.*", false), 2);
    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, 0.1);
    ferry_minimize(ferry_mean(ferry_mul(y, y), FERRY_ALL_AXES, false), &adam);
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "adam"));
    for (int step = 0; step < 3; step++) {
        run_entry(executor, "train", NULL);
        uint64_t repair = 0;
        ferry_executor_traffic(executor, NULL, &repair);
        ck_assert_uint_eq(internal_bytes(executor),
                          unless_shared(&setups[_i], sizeof(float[2][65])));
        ck_assert_uint_eq(repair, step ? 0 : unless_shared(&setups[_i], sizeof(float[65])));
    }
    const ferry_report *report = ferry_executor_report(executor, "train");
    for (const ferry_op_report *const *op = report->ops; *op; op++) {
        ck_assert(!strstr((*op)->name, "backbone") || !strstr((*op)->name, "_grad"));
        ck_assert_str_ne((*op)->op, "relu_grad");
    }
    for (size_t at = 0; ferry_executor_state(executor, at); at++) {
        const ferry_state_info *info = ferry_executor_state(executor, at);
        ck_assert(!strstr(info->name, "backbone") ||
                  (info->role == FERRY_ROLE_PARAMETER && !info->trained));
    }
}
END_TEST

START_TEST(two_variables_swap_across_devices) {
    ferry_value a = ferry_state(train, "a", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(1));
    ferry_value b = ferry_state(train, "b", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(2));
    ferry_output(ferry_sub(ferry_name(times(a, 10), "left"), ferry_name(ferry_abs(b), "right")),
                 "y");
    ferry_value old_a = ferry_clone(a);
    ferry_assign(a, b);
    ferry_assign(b, old_a);
    const setup *setup = &setups[_i];
    const char *const places[] = {setup->first, setup->second, "cpu"};
    for (size_t at = 0; at < COUNT_OF(places); at++) {
        ferry_executor_destroy(executor);
        executor = compile_on(program, setup, FERRY_OPTIONS(PINS({"right", places[at]})));
        for (int step = 0; step < 5; step++) {
            ck_assert_float_eq(run_entry(executor, "train", "y"), step % 2 ? 19 : 8);
        }
        ck_assert(read_f32(executor, "a") == 2 && read_f32(executor, "b") == 1);
    }
}
END_TEST

START_TEST(entries_with_nothing_to_compute_run) {
    ferry_output(ferry_input(train, "x", FERRY_F32, FERRY_SCALAR), "input");
    ferry_entry *other = ferry_entry_create(program, "other");
    ferry_value count = ferry_state(other, "count", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
    ferry_output(ferry_scalar(count, 7), "constant");
    ferry_output(count, "before");
    ferry_output(ferry_add_(count, ferry_scalar(count, 1)), "after");
    ferry_output(ferry_state(other, "fixed", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(3)), "fixed");
    ferry_entry_create(program, "empty");
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = NULL));
    for (int step = 0; step < 3; step++) {
        float x = (float)step;
        float got[5];
        ASSERT_OK(ferry_run(executor, "train", &(ferry_feed){"x", &x, 4}, 1,
                            &(ferry_fetch){"input", got, 4}, 1, &error));
        ferry_fetch fetches[] = {{"constant", &got[1], 4},
                                 {"before", &got[2], 4},
                                 {"after", &got[3], 4},
                                 {"fixed", &got[4], 4}};
        ASSERT_OK(ferry_run(executor, "other", NULL, 0, fetches, 4, &error));
        ASSERT_FLOATS(got, x, 7, x, x + 1, 3);
        run_entry(executor, "empty", NULL);
    }
}
END_TEST

void add_tests(TCase *tests) {
    int count = setup_count + opencl_can_run();
    tcase_add_checked_fixture(tests, begin, end);
    tcase_add_loop_test(tests, a_barred_optimizer_updates_what_the_device_reads, 0, count);
    tcase_add_loop_test(tests, moments_stay_with_a_barred_adam, 0, count);
    tcase_add_loop_test(tests, evaluating_and_reading_between_steps_change_nothing, 0, count);
    tcase_add_loop_test(tests, a_written_variable_reaches_the_next_step, 0, count);
    tcase_add_loop_test(tests, the_device_sees_a_write_through_a_view_on_the_cpu, 0, count);
    tcase_add_loop_test(tests, a_strided_update_leaves_other_elements_alone, 0, count);
    tcase_add_loop_test(tests, a_feed_buffer_may_be_reused_at_once, 0, count);
    tcase_add_loop_test(tests, the_host_does_not_overwrite_a_queued_upload, 0, count);
    tcase_add_loop_test(tests, gradients_from_two_devices_add_up, 0, count);
    tcase_add_loop_test(tests, a_parameter_used_on_two_devices_stays_one, 0, count);
    tcase_add_loop_test(tests, running_statistics_move_barred_or_not, 0, count);
    tcase_add_loop_test(tests, dropout_draws_the_same_new_mask_on_either_side, 0, count);
    tcase_add_loop_test(tests, wide_and_complex_sections_give_the_cpus_result, 0, count);
    tcase_add_loop_test(tests, a_new_learning_rate_needs_no_new_plan, 0, count);
    tcase_add_loop_test(tests, a_schedule_in_the_graph_stays_with_its_optimizer, 0, count);
    tcase_add_loop_test(tests, a_short_last_batch_is_not_padded, 0, count);
    tcase_add_loop_test(tests, a_barred_embedding_table_never_crosses, 0, count);
    tcase_add_loop_test(tests, a_frozen_backbone_crosses_once, 0, count);
    tcase_add_loop_test(tests, two_variables_swap_across_devices, 0, count);
    tcase_add_loop_test(tests, entries_with_nothing_to_compute_run, 0, count);
}
