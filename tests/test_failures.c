/* What a failure leaves behind: a clear error, no leak, and no state silently half updated. */
#include "tests/support/life.h"
#include "tests/support/scratch.h"

#include <pthread.h>
#include <stdio.h>

enum {
    STEPS = 3
};

/* Two parameters that a step moves alike, so that half a step would show. */
static ferry_program *create_pair(const ferry_hooks *hooks) {
    ferry_program *program = ferry_program_create(0, hooks);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value parts[] = {scalar_parameter(train, "a", 0), scalar_parameter(train, "b", 0)};
    ferry_value x = ferry_input(train, "x", FERRY_F32, FERRY_SHAPE(2));
    ferry_value loss = ferry_sum(ferry_mul(ferry_add(parts[0], parts[1]), ferry_softmax(x, 0)),
                                 FERRY_ALL_AXES, false);
    ferry_output(loss, "loss");
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 1);
    ferry_minimize(loss, &sgd);
    return program;
}

static ferry_status step(ferry_executor *executor, ferry_error *error) {
    float loss = 0;
    return ferry_run(executor, "train", &(ferry_feed){"x", (float[]){3, 3}, 8}, 1,
                     &(ferry_fetch){"loss", &loss, sizeof loss}, 1, error);
}

static ferry_status read_pair(ferry_executor *executor, float pair[2], ferry_error *error) {
    ferry_status status = ferry_read_state(executor, "a", &pair[0], sizeof *pair, error);
    return status == FERRY_OK ? ferry_read_state(executor, "b", &pair[1], sizeof *pair, error)
                              : status;
}

static const char *const black_lists[] = {"", "sgd", "sgd,softmax"};

START_TEST(each_allocation_may_fail) {
    long failing = 1;
    for (bool reached = true; reached; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_program *program = create_pair(&hooks.hooks);
        ferry_executor *executor = NULL;
        ferry_error failure = {FERRY_OK, ""};
        ferry_options options =
            FERRY_OPTIONS(.devices = "simnpu,cpu", .black_list = black_lists[_i],
                          PINS({"mul", "simnpu"}), .threads = 1);
        /* The device lacks softmax, so that its decomposition is built too. */
        ferry_status status = compile_with(
            program, options, "simnpu.ops=add,sub,mul,div,exp,max,sum,sgd", &executor, &failure);
        if (status == FERRY_OK) {
            float pair[2];
            ASSERT_OK(step(executor, &error));
            ASSERT_OK(read_pair(executor, pair, &error));
            ck_assert(pair[0] == -1 && pair[1] == -1);
        } else {
            ck_assert_msg(!executor && strstr(failure.message, "memory"), "%s", failure.message);
        }
        ferry_executor_destroy(executor);
        ferry_program_destroy(program);
        ck_assert_int_eq(hooks.live, 0);
        reached = hooks.allocations >= failing;
    }
    ck_assert_int_gt(failing, 20);
}
END_TEST

/* Runs until a call fails, and checks that the state is whole or is said not to be. */
static bool survives(ferry_executor *executor, int *damaged) {
    ferry_error failure = {FERRY_OK, ""};
    float pair[2] = {0};
    int done = 0;
    while (done < STEPS && step(executor, &failure) == FERRY_OK) {
        done++;
    }
    if (done == STEPS && read_pair(executor, pair, &failure) == FERRY_OK) {
        ck_assert(pair[0] == -STEPS && pair[1] == -STEPS);
        return true;
    }
    ck_assert_msg(failure.status == FERRY_ERROR_DEVICE &&
                      strstr(failure.message, "simulated failure"),
                  "%s", failure.message);
    if (strstr(failure.message, "half updated")) {
        ASSERT_FAILS(step(executor, &error), FERRY_ERROR_STATE, "load the state or reset it");
        ASSERT_FAILS(read_pair(executor, pair, &error), FERRY_ERROR_STATE, "half updated");
        done = ++*damaged % 2 ? 0 : 7;
        if (done) {
            write_f32(executor, "a", -7);
            ASSERT_FAILS(step(executor, &error), FERRY_ERROR_STATE, "'b'");
            write_f32(executor, "b", -7);
        } else {
            ASSERT_OK(ferry_reset(executor, &error));
        }
    }
    ASSERT_OK(step(executor, &error));
    ASSERT_OK(read_pair(executor, pair, &error));
    ck_assert(pair[0] == (float)-(done + 1) && pair[1] == pair[0]);
    return false;
}

START_TEST(each_driver_call_may_fail) {
    static const char *const modes[] = {"schedule=lazy", "schedule=eager", "schedule=random:9",
                                        "mode=segment", "unified=1"};
    int damaged = 0;
    int failing = 1;
    for (bool survived = false; !survived; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        ferry_program *program = create_pair(&hooks.hooks);
        char options[64];
        (void)snprintf(options, sizeof options, "simnpu.%s simnpu.fail=%d", modes[_i / 3], failing);
        ferry_executor *executor = NULL;
        ferry_error failure = {FERRY_OK, ""};
        if (compile_with(
                program,
                FERRY_OPTIONS(.devices = "simnpu", .black_list = black_lists[_i % 3], .threads = 1),
                options, &executor, &failure) == FERRY_OK) {
            survived = survives(executor, &damaged);
        } else {
            ck_assert_msg(strstr(failure.message, "simulated failure"), "%s", failure.message);
        }
        ferry_executor_destroy(executor);
        ferry_program_destroy(program);
        ck_assert_int_eq(hooks.live, 0);
    }
    ck_assert(failing > 20 && damaged >= 2);
}
END_TEST

/* ---- The same through a whole life: import, compile, run, save and load ---- */

enum {
    MOST_STAGES = 16
};

typedef struct remains {
    uint32_t state, files;
} remains;

static life begin_life(const ferry_hooks *hooks, const char *black_list, const char *options) {
    /* Named, so that each of many compiles does not load every other plugin. */
    static const char *const simnpu = BUILD_DIRECTORY "/ferry-plugins/simnpu.so";
    life life = {.hooks = hooks,
                 .options = FERRY_OPTIONS(.devices = "simnpu", .black_list = black_list,
                                          .threads = 2, .plugins = &simnpu, .plugin_count = 1),
                 .device_options = options,
                 .checkpoint = scratch_path("checkpoint"),
                 .exported = scratch_path("exported")};
    (void)remove(life.checkpoint);
    (void)remove(life.exported);
    return life;
}

static remains remains_of(const life *life) {
    remains now = {.files = life_file_digest(life)};
    ASSERT_OK(life_digest(life, &now.state, &error));
    return now;
}

/* Stores what there is before each stage, and after the last, when nothing fails. */
static void live_undisturbed(const char *black_list, remains expected[MOST_STAGES]) {
    life life = begin_life(NULL, black_list, NULL);
    ck_assert_uint_lt(life_stage_count, MOST_STAGES);
    for (size_t stage = 0; stage <= life_stage_count; stage++) {
        expected[stage] = remains_of(&life);
        if (stage < life_stage_count) {
            ASSERT_OK(life_stages[stage].run(&life, &error));
        }
    }
    life_end(&life);
}

static void assert_remains(const life *life, remains expected, const char *stage) {
    remains now = remains_of(life);
    ck_assert_msg(now.state == expected.state, "%s left the wrong state", stage);
    ck_assert_msg(now.files == expected.files, "%s left the wrong files", stage);
}

/* protobuf-c allocates through the hooks too. */
START_TEST(each_allocation_of_a_life_may_fail_and_changes_nothing) {
    remains expected[MOST_STAGES];
    live_undisturbed("momentum", expected);
    test_hooks hooks;
    test_hooks_init(&hooks);
    life life = begin_life(&hooks.hooks, "momentum", NULL);
    for (size_t stage = 0; stage < life_stage_count; stage++) {
        const char *name = life_stages[stage].name;
        long live = hooks.live;
        for (long failing = 1;; failing++) {
            ferry_error failure = {FERRY_OK, ""};
            hooks.failing_allocation = hooks.allocations + failing;
            ferry_status status = life_stages[stage].run(&life, &failure);
            bool reached = hooks.allocations >= hooks.failing_allocation;
            hooks.failing_allocation = 0;
            if (reached && status == FERRY_OK && strcmp(name, "compile") == 0) {
                /* It was simnpu that lacked the memory, so work has moved to the CPU. */
                assert_remains(&life, expected[stage + 1], name);
                ferry_executor_destroy(life.executor);
                life.executor = NULL;
                continue;
            }
            ck_assert_msg(status == (reached ? FERRY_ERROR_MEMORY : FERRY_OK) &&
                              (!reached || strstr(failure.message, "memory")),
                          "allocation %ld of %s: status %d, %s", failing, name, (int)status,
                          failure.message);
            assert_remains(&life, expected[stage + !reached], name);
            if (!reached) {
                break;
            }
            ck_assert_msg(hooks.live == live, "allocation %ld of %s leaks", failing, name);
        }
    }
    life_end(&life);
    ck_assert(hooks.live == 0 && scratch_count() == 2);
}
END_TEST

/* After a failure in a stage, the state is as before it, or as after it, or cannot be used. */
static bool is_whole_or_refused(life *life, const remains *around, const ferry_error *failure) {
    uint32_t state = 0;
    ck_assert_msg(strstr(failure->message, "simulated failure"), "%s", failure->message);
    ck_assert_uint_eq(life_file_digest(life), around[0].files);
    if (life_digest(life, &state, NULL) == FERRY_OK) {
        return state == around[0].state || state == around[1].state;
    }
    ASSERT_FAILS(ferry_save(life->executor, life->checkpoint, NULL, &error), FERRY_ERROR_STATE,
                 "half updated");
    return true;
}

START_TEST(each_driver_call_of_a_life_may_fail) {
    const char *black_list = _i % 2 ? "momentum" : "";
    remains expected[MOST_STAGES];
    live_undisturbed(black_list, expected);
    int failures[MOST_STAGES] = {0};
    for (int failing = 1; !failures[life_stage_count]; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        char options[96];
        (void)snprintf(options, sizeof options,
                       "simnpu.mode=segment simnpu.unified=%d simnpu.fail=%d", _i / 2, failing);
        life life = begin_life(&hooks.hooks, black_list, options);
        ferry_error failure = {FERRY_OK, ""};
        size_t stage = 0;
        while (stage < life_stage_count && life_stages[stage].run(&life, &failure) == FERRY_OK) {
            stage++;
        }
        failures[stage]++;
        ck_assert_msg(stage == life_stage_count ||
                          is_whole_or_refused(&life, &expected[stage], &failure),
                      "%s left a mixed state: %s", life_stages[stage].name, failure.message);
        life_end(&life);
        ck_assert_int_eq(hooks.live, 0);
    }
    for (size_t stage = 2; _i == 0 && stage < life_stage_count; stage++) {
        ck_assert_msg(failures[stage], "no call failed in %s", life_stages[stage].name);
    }
}
END_TEST

/* ---- Bad data, and other threads ---- */

START_TEST(bad_feeds_are_refused_before_any_state_is_written) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value count = ferry_state(train, "count", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
    ferry_value logits =
        ferry_broadcast(ferry_add_(count, ferry_scalar(count, 1)), FERRY_SHAPE(2, 3));
    ferry_value labels = ferry_input(train, "labels", FERRY_I32, FERRY_SHAPE(4));
    ferry_value mean = ferry_cross_entropy(logits, ferry_slice(labels, 0, 1, 4, 2));
    /* In odd setups only its gradient reads the labels. */
    ferry_value gradient;
    ferry_gradients(mean, &count, 1, &gradient);
    ferry_output(_i % 2 ? gradient : mean, "loss");
    ferry_input(train, "flag", FERRY_BOOL, FERRY_SCALAR);
    ferry_executor *executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.threads = 1));

    int32_t numbers[] = {99, 0, -1, 2};
    unsigned char flag = 1;
    ferry_feed feeds[] = {
        {"labels", numbers, sizeof numbers}, {"flag", &flag, 1}, {"flag", &flag, 1}};
    float loss = 0;
    ASSERT_OK(ferry_run(executor, "train", feeds, 2, NULL, 0, &error));
    ASSERT_FAILS(ferry_run(executor, "trian", feeds, 2, NULL, 0, &error), FERRY_ERROR_ARGUMENT,
                 "did you mean 'train'");
    ASSERT_FAILS(ferry_run(executor, "train", feeds, 1, NULL, 0, &error), FERRY_ERROR_ARGUMENT,
                 "'flag' of 'train' is not fed");
    ASSERT_FAILS(ferry_run(executor, "train", feeds, 3, NULL, 0, &error), FERRY_ERROR_ARGUMENT,
                 "fed twice");
    ASSERT_FAILS(ferry_run(executor, "train", feeds, 2, &(ferry_fetch){"los", &loss, 4}, 1, &error),
                 FERRY_ERROR_ARGUMENT, "did you mean 'loss'");
    ASSERT_FAILS(
        ferry_run(executor, "train", feeds, 2, &(ferry_fetch){"loss", &loss, 2}, 1, &error),
        FERRY_ERROR_DATA, "takes 4 bytes, not 2");
    flag = 2;
    ASSERT_FAILS(ferry_run(executor, "train", feeds, 2, NULL, 0, &error), FERRY_ERROR_DATA,
                 "the bool 2");
    flag = 0;
    numbers[3] = 3;
    ASSERT_FAILS(ferry_run(executor, "train", feeds, 2, NULL, 0, &error), FERRY_ERROR_DATA,
                 "the label 3 at position 3 of 'labels'");
    feeds[0].size = 12;
    ASSERT_FAILS(ferry_run(executor, "train", feeds, 2, NULL, 0, &error), FERRY_ERROR_DATA,
                 "takes 16 bytes, not 12");
    ASSERT_FAILS(ferry_write_state(executor, "cuont", &loss, 4, &error), FERRY_ERROR_ARGUMENT,
                 "did you mean 'count'");
    ASSERT_FAILS(ferry_write_state(executor, "count", &loss, 3, &error), FERRY_ERROR_DATA, "not 3");
    ck_assert_float_eq(read_f32(executor, "count"), 1);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_computed_index_out_of_range_fails_the_step) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "look");
    ferry_value index = ferry_abs(ferry_input(entry, "index", FERRY_I64, FERRY_SCALAR));
    ferry_output(ferry_name(ferry_gather(ferry_arange(entry, FERRY_F32, 4), 0, index), "lookup"),
                 "y");
    ferry_executor *executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.threads = 1));
    int64_t number = 4;
    float y = 0;
    ferry_feed feed = {"index", &number, sizeof number};
    ASSERT_FAILS(ferry_run(executor, "look", &feed, 1, &(ferry_fetch){"y", &y, 4}, 1, &error),
                 FERRY_ERROR_DATA, "lookup");
    number = -3;
    ASSERT_OK(ferry_run(executor, "look", &feed, 1, &(ferry_fetch){"y", &y, 4}, 1, &error));
    ck_assert_float_eq(y, 3);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static void *cancel(void *executor) {
    ferry_cancel(executor);
    return NULL;
}

START_TEST(cancelling_from_another_thread_leaves_whole_steps) {
    ferry_program *program = create_pair(NULL);
    ferry_executor *executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "sgd"));
    int done = 0;
    for (int round = 0; round < 10; round++) {
        pthread_t thread;
        ck_assert_int_eq(pthread_create(&thread, NULL, cancel, executor), 0);
        ferry_error failure;
        while (step(executor, &failure) == FERRY_OK) {
            done++;
        }
        ck_assert_int_eq(pthread_join(thread, NULL), 0);
        ck_assert_int_eq(failure.status, FERRY_ERROR_CANCELLED);
        ck_assert(read_f32(executor, "a") == (float)-done &&
                  read_f32(executor, "b") == (float)-done);
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static void *step_once(void *executor) {
    return step(executor, NULL) == FERRY_OK ? executor : NULL;
}

/* simnpu refuses any call from a thread that it was not attached to. */
START_TEST(an_executor_may_move_between_threads) {
    ferry_program *program = create_pair(NULL);
    ferry_executor *executor = compile_for(program, "simnpu,simnpu2", NULL, "simnpu:sgd");
    for (int round = 0; round < STEPS; round++) {
        pthread_t thread;
        void *result = NULL;
        ck_assert_int_eq(pthread_create(&thread, NULL, step_once, executor), 0);
        ck_assert_int_eq(pthread_join(thread, &result), 0);
        ck_assert_ptr_nonnull(result);
        ck_assert_float_eq(read_f32(executor, "a"), (float)-(round + 1));
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, COUNT_OF(black_lists));
    tcase_add_loop_test(tests, each_driver_call_may_fail, 0, 5 * COUNT_OF(black_lists));
    tcase_add_test(tests, each_allocation_of_a_life_may_fail_and_changes_nothing);
    tcase_add_loop_test(tests, each_driver_call_of_a_life_may_fail, 0, 4);
    add_setup_test(tests, bad_feeds_are_refused_before_any_state_is_written);
    add_setup_test(tests, a_computed_index_out_of_range_fails_the_step);
    add_setup_test(tests, cancelling_from_another_thread_leaves_whole_steps);
    tcase_add_test(tests, an_executor_may_move_between_threads);
}
