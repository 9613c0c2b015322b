/* Placement by cost, against priority and against trying every placement. */
#include "tests/support/nets.h"
#include "tests/support/script.h"

#include <stdio.h>

enum {
    MOST_NODES = 8
};

#define RATES "mock.flops=2e12 mock.in_place=1 queued.flops=3e11 queued.in_place=1"

typedef struct trial {
    ferry_program *program;
    const char *list;
    const char *devices[3];
    int device_count, node_count;
    char black_list[32];
    char names[MOST_NODES][4];
} trial;

/* Products and cheap ops over an input and two variables, one of which the step updates. */
static void build(trial *trial, dice *dice) {
    trial->program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(trial->program, "run");
    int64_t size = INT64_C(48) << roll(dice, 3);
    ferry_shape shape = FERRY_SHAPE(size, size);
    ferry_value values[3 + MOST_NODES] = {
        ferry_state(entry, "fixed", FERRY_F32, shape, FERRY_FILLED(0)),
        ferry_state(entry, "moving", FERRY_F32, shape, FERRY_FILLED(0)),
        ferry_input(entry, "x", FERRY_F32, shape)};
    for (int at = 0; at < trial->node_count; at++) {
        ferry_value (*const builders[])(ferry_value, ferry_value) = {ferry_matmul, ferry_add,
                                                                     ferry_maximum};
        (void)snprintf(trial->names[at], sizeof *trial->names, "n%c", '0' + at);
        ferry_value other = values[roll(dice, at + 3)];
        values[at + 3] =
            ferry_name(builders[roll(dice, 3)](values[at + 2], other), trial->names[at]);
    }
    ferry_output(values[2 + trial->node_count], "y");
    ferry_assign(values[1], values[3 + roll(dice, trial->node_count)]);
    (void)snprintf(trial->black_list, sizeof trial->black_list, "%s",
                   roll(dice, 2) ? "mock:maximum" : "");
}

/* Or -1 where the pins cannot be met. */
static double estimate(const trial *trial, ferry_options options) {
    options.devices = trial->list;
    options.black_list = trial->black_list;
    options.threads = 1;
    ferry_executor *executor = NULL;
    const char *rates = trial->device_count == 3 ? RATES : "mock.flops=2e12 mock.in_place=1";
    ferry_status status = compile_with(trial->program, options, rates, &executor, NULL);
    ck_assert(status == FERRY_OK || status == FERRY_ERROR_PLACEMENT);
    double seconds = executor ? ferry_executor_report(executor, "run")->estimated_seconds : -1;
    ferry_executor_destroy(executor);
    return seconds;
}

static double least_of_all(const trial *trial) {
    int choices[MOST_NODES + 1] = {0};
    double least = 1e9;
    while (!choices[trial->node_count]) {
        ferry_pin pins[MOST_NODES];
        for (int at = 0; at < trial->node_count; at++) {
            pins[at] = (ferry_pin){trial->names[at], trial->devices[choices[at]]};
        }
        double seconds =
            estimate(trial, FERRY_OPTIONS(.pins = pins, .pin_count = (size_t)trial->node_count));
        least = seconds >= 0 && seconds < least ? seconds : least;
        for (int at = 0; ++choices[at] == trial->device_count; at++) {
            choices[at] = 0;
        }
    }
    return least;
}

START_TEST(cost_is_never_worse_than_priority_and_near_the_best) {
    trial trial =
        _i ? (struct trial){.list = "mock,queued",
                            .devices = {"mock", "queued", "cpu"},
                            .device_count = 3,
                            .node_count = 4}
           : (struct trial){
                 .list = "mock", .devices = {"mock", "cpu"}, .device_count = 2, .node_count = 6};
    int gains = 0;
    double widest = 0;
    for (uint64_t seed = 0; seed < 20; seed++) {
        build(&trial, &(dice){.seed = seed});
        double by_cost = estimate(&trial, FERRY_OPTIONS(.placement = FERRY_PLACEMENT_COST));
        double by_priority = estimate(&trial, FERRY_OPTIONS(.placement = FERRY_PLACEMENT_PRIORITY));
        double gap = by_cost / least_of_all(&trial) - 1;
        ck_assert(by_cost > 0 && by_cost <= by_priority && gap >= 0);
        gains += by_cost < by_priority;
        widest = gap > widest ? gap : widest;
        ferry_program_destroy(trial.program);
    }
    printf("With %d devices, cost beats priority on %d of 20 programs, and is at most %.1f%% from "
           "the best.\n",
           trial.device_count, gains, 100 * widest);
    ck_assert_int_ge(gains, 3);
    ck_assert_double_le(widest, _i ? 0.1 : 0);
}
END_TEST

START_TEST(a_cheap_op_joins_its_neighbours_to_save_a_round_trip) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "run");
    ferry_value w = ferry_state(entry, "w", FERRY_F32, FERRY_SHAPE(256, 256), FERRY_FILLED(0.0625));
    ferry_value hidden = ferry_abs(ferry_neg(ferry_relu(ferry_matmul(w, w))));
    ferry_output(ferry_mean(ferry_matmul(hidden, w), FERRY_ALL_AXES, false), "y");
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program,
                           FERRY_OPTIONS(.devices = "mock", .black_list = "relu,abs",
                                         .placement = FERRY_PLACEMENT_COST, .threads = 1),
                           "mock.flops=2e12", &executor, &error));
    ck_assert_str_eq(op_named(executor, "run", "matmul")->device, "mock");
    ck_assert_str_eq(op_named(executor, "run", "neg")->device, "cpu");
    ck_assert_float_eq(run_entry(executor, "run", "y"), 16);
    ck_assert_uint_eq(internal_bytes(executor), sizeof(float[2][256][256]));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* The CPU would do the update sooner, even with the gradient to fetch, but the weight must return.
 */
START_TEST(the_way_back_to_the_next_step_counts) {
    ferry_program *program = net_create(&mlp_model, FERRY_SGD, NULL);
    ferry_executor *executor = NULL;
    ferry_options options = FERRY_OPTIONS(.devices = "mock", .placement = FERRY_PLACEMENT_COST,
                                          PINS({"matmul", "mock"}), .threads = 1);
    ASSERT_OK(compile_with(program, options, "mock.flops=4e10 mock.in_place=1", &executor, &error));
    ck_assert_str_eq(op_named(executor, "train", "optimizer/fc1.weight/sgd")->device, "mock");
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    for (int step = 0; step < 3; step++) {
        ck_assert_float_eq_tol(net_step(executor, step), net_step(cpu, step), 1e-5F);
    }
    ferry_executor_destroy(cpu);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, cost_is_never_worse_than_priority_and_near_the_best, 0, 2);
    tcase_add_test(tests, a_cheap_op_joins_its_neighbours_to_save_a_round_trip);
    tcase_add_test(tests, the_way_back_to_the_next_step_counts);
}
