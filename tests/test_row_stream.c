/* A trainer that takes its rows from a callback, and an optimizer that is built from ops. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <math.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    BATCH = 16,
    STEPS = 8,
    ROWS = BATCH * STEPS
};

static ferry_value net(const void *context, ferry_entry *entry, const ferry_value *inputs,
                       bool training) {
    (void)context, (void)training;
    ferry_value logits = ferry_dense(ferry_tanh(ferry_dense(inputs[0], "hidden", 64)), "out", 3);
    ferry_value parameters[2];
    ck_assert_uint_eq(ferry_parameters(entry, parameters, COUNT_OF(parameters)), 4);
    ck_assert_str_eq(ferry_state_of(parameters[1])->name, "hidden.bias");
    return logits;
}

/* PyTorch's SGD with momentum, which Ferry also has built in. */
static void heavy_ball(const ferry_update *update) {
    ferry_value p = update->parameter, velocity = ferry_slot(update, "speed", p);
    ferry_value decay = ferry_mul(p, ferry_scalar(p, update->weight_decay));
    ferry_add_(ferry_mul_(velocity, ferry_scalar(p, 0.9)), ferry_add(update->gradient, decay));
    ferry_sub_(p, ferry_mul(velocity, update->learning_rate));
}

typedef struct rig {
    float x[ROWS][2];
    int64_t y[ROWS];
    int64_t available, fatal,
        calls; /* it has no more rows from the first, and dies at the second */
    ferry_model_input input;
    ferry_model model;
    ferry_optimizer optimizer;
    ferry_training training;
    ferry_options options;
    ferry_trainer *trainer;
} rig;

static bool give_row(void *context, const ferry_row *row) {
    rig *rig = context;
    if (row->number == rig->fatal) {
        (void)raise(SIGKILL);
    }
    if (row->number >= rig->available) {
        return false;
    }
    rig->calls++;
    memcpy(row->inputs[0], rig->x[row->number], sizeof *rig->x);
    *(int64_t *)row->labels = rig->y[row->number];
    return true;
}

static void set_up(rig *rig) {
    *rig =
        (struct rig){.available = ROWS,
                     .fatal = -1,
                     .input = {.name = "x", .type = FERRY_F32, .shape = FERRY_SHAPE(2)},
                     .model = FERRY_MODEL(.inputs = &rig->input, .input_count = 1, .apply = net),
                     .optimizer = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.1),
                     .training = FERRY_TRAINING(.model = &rig->model, .optimizer = &rig->optimizer,
                                                .batch = BATCH, .next_row = give_row,
                                                .row_context = rig, .inference_rows = 1),
                     .options = FERRY_OPTIONS(.devices = "cpu", .threads = 2)};
    for (int row = 0; row < ROWS; row++) {
        rig->x[row][0] = sinf((float)row), rig->x[row][1] = cosf((float)(row * row));
        rig->y[row] = row % 7 == 3 ? -100 : (rig->x[row][0] > 0) + (rig->x[row][1] > 0);
    }
    rig->optimizer.weight_decay = 0.05;
    rig->optimizer.clip_norm = 1;
    rig->optimizer.schedule = FERRY_RATE_COSINE;
    rig->optimizer.warmup_steps = 1;
    rig->optimizer.total_steps = STEPS;
    rig->optimizer.learning_rates[0] = (ferry_group){"out.*", 0.2};
}

static void use_own_rule(rig *rig) {
    rig->optimizer.name = "heavy_ball";
    rig->optimizer.rule = heavy_ball;
}

static const ferry_progress *create(rig *rig) {
    ferry_trainer_destroy(rig->trainer);
    ASSERT_OK(ferry_trainer_create(&rig->training, &rig->options, NULL, &rig->trainer, &error));
    return ferry_trainer_progress(rig->trainer);
}

/* The losses of the built-in optimizer, on the same rows as arrays. */
static void train_on_arrays(const rig *like, double *losses) {
    rig rig;
    set_up(&rig);
    ferry_array *x = NULL, *y = NULL;
    ASSERT_OK(ferry_array_wrap("x", FERRY_F32, FERRY_SHAPE(ROWS, 2), like->x, NULL, &x, &error));
    ASSERT_OK(ferry_array_wrap("y", FERRY_I64, FERRY_SHAPE(ROWS), like->y, NULL, &y, &error));
    rig.training = like->training;
    rig.training.optimizer = &rig.optimizer;
    rig.training.next_row = NULL;
    rig.training.no_shuffle = true;
    rig.training.data = (ferry_dataset){(const ferry_array *const *)&x, y};
    const ferry_progress *progress = create(&rig);
    for (int step = 0; step < STEPS; step++) {
        ASSERT_OK(ferry_trainer_step(rig.trainer, &error));
        losses[step] = progress->loss;
    }
    ferry_trainer_destroy(rig.trainer);
    ferry_array_close(x);
    ferry_array_close(y);
}

/* The mean loss of a step's rows, from the entry that infers. */
static double inferred_loss(const rig *rig, int step) {
    double sum = 0, mass = 0;
    for (int row = step * BATCH; row < (step + 1) * BATCH; row++) {
        float y[3];
        ASSERT_OK(ferry_run(ferry_trainer_executor(rig->trainer), "infer",
                            &(ferry_feed){"x", rig->x[row], sizeof *rig->x}, 1,
                            &(ferry_fetch){"logits", y, sizeof y}, 1, &error));
        if (rig->y[row] >= 0) {
            double weight = rig->training.class_weights[rig->y[row]];
            sum += weight * (logf(expf(y[0]) + expf(y[1]) + expf(y[2])) - y[rig->y[row]]);
            mass += weight;
        }
    }
    return sum / mass;
}

START_TEST(a_stream_and_a_rule_train_as_arrays_and_the_algorithm_do) {
    rig rig;
    set_up(&rig);
    use_own_rule(&rig);
    rig.training.class_weights = (double[]){1, 0.25, 3};
    rig.training.class_weight_count = 3;
    rig.options.devices = _i == 1 || _i == 2 ? "simnpu,cpu" : "cpu";
    rig.options.black_list = _i == 2 ? "heavy_ball" : NULL;
    const ferry_progress *progress = create(&rig);
    ferry_memory_limit limit = {"cpu", 20000};
    for (; _i == 3 && progress->parts == 1; limit.size -= 1000) {
        rig.options.memory_limits = &limit;
        rig.options.memory_limit_count = 1;
        progress = create(&rig);
    }
    double expected[STEPS];
    train_on_arrays(&rig, expected);
    for (int step = 0; step < STEPS; step++) {
        ck_assert_double_eq_tol(inferred_loss(&rig, step), expected[step], 1e-5);
        ASSERT_OK(ferry_trainer_step(rig.trainer, &error));
        ck_assert_double_eq_tol(progress->loss, expected[step], 1e-5);
    }
    ck_assert_int_eq(rig.calls, ROWS);
    ferry_trainer_destroy(rig.trainer);
}
END_TEST

START_TEST(a_black_list_bars_a_rule_by_its_name) {
    rig rig;
    set_up(&rig);
    use_own_rule(&rig);
    rig.options.devices = "simnpu,cpu";
    rig.options.black_list = _i ? "heavy_ball" : NULL;
    rig.optimizer.clip_norm = 0;
    int updates = 0, products = 0;
    for (const ferry_op_report *const *node = create(&rig)->report->ops; *node; node++) {
        bool is_update = strstr((*node)->name, "heavy_ball/hidden.") != NULL;
        bool is_product = strcmp((*node)->op, "matmul") == 0;
        if (is_update || is_product) {
            ck_assert_str_eq((*node)->device, _i && is_update ? "cpu" : "simnpu");
        }
        updates += is_update;
        products += is_product;
    }
    ck_assert(updates && products);
    int slots = 0;
    const ferry_state_info *state = NULL;
    for (size_t at = 0; (state = ferry_executor_state(ferry_trainer_executor(rig.trainer), at));
         at++) {
        slots += state->role == FERRY_ROLE_SLOT && strstr(state->name, "heavy_ball.speed.");
    }
    ck_assert_int_eq(slots, 4);
    ferry_trainer_destroy(rig.trainer);
}
END_TEST

static ferry_status run(const rig *rig, const char *path, ferry_error *error) {
    return ferry_trainer_run(
        rig->trainer, &FERRY_SCHEDULE(.epochs = 1, .checkpoint = path, .checkpoint_every = 2),
        error);
}

START_TEST(a_stream_survives_a_kill) {
    rig rig;
    set_up(&rig);
    use_own_rule(&rig);
    const char *whole = scratch_path("whole"), *broken = scratch_path("broken");
    pid_t child = fork();
    if (child == 0) {
        rig.fatal = 5 * BATCH + 3;
        create(&rig);
        _exit((int)run(&rig, broken, NULL));
    }
    int status = 0;
    ck_assert(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    create(&rig);
    ASSERT_OK(run(&rig, whole, &error));
    const ferry_progress *progress = create(&rig);
    ASSERT_OK(ferry_trainer_resume(rig.trainer, broken, &error));
    ck_assert(progress->steps == 2 || progress->steps == 4);
    ASSERT_OK(run(&rig, broken, &error));
    ck_assert_int_eq(progress->steps, STEPS);
    ck_assert(file_holds(broken, read_contents(whole)));
    ferry_trainer_destroy(rig.trainer);
}
END_TEST

START_TEST(a_pause_or_a_bad_row_loses_nothing) {
    rig rig;
    set_up(&rig);
    const char *whole = scratch_path("whole"), *broken = scratch_path("broken");
    create(&rig);
    ASSERT_OK(run(&rig, whole, &error));
    const ferry_progress *progress = create(&rig);
    rig.calls = 0;
    rig.available = 5;
    ASSERT_FAILS(ferry_trainer_step(rig.trainer, &error), FERRY_ERROR_CANCELLED, "whole batch");
    rig.available = ROWS;
    float x = rig.x[20][1];
    int64_t y = rig.y[50];
    rig.x[20][1] = NAN;
    rig.y[50] = 3;
    ASSERT_FAILS(run(&rig, broken, &error), FERRY_ERROR_DATA,
                 "row 20 of the stream has nan in 'x'");
    ck_assert(progress->steps == 1 && access(broken, F_OK) == 0);
    rig.x[20][1] = x;
    ASSERT_FAILS(run(&rig, broken, &error), FERRY_ERROR_DATA, "3 in 'labels', which is out of");
    rig.y[50] = y;
    ASSERT_OK(run(&rig, broken, &error));
    ck_assert_int_eq(rig.calls, ROWS + 2);
    ck_assert(file_holds(broken, read_contents(whole)));
    ferry_trainer_destroy(rig.trainer);
}
END_TEST

START_TEST(a_stream_refuses_what_needs_all_the_rows) {
    rig rig;
    set_up(&rig);
    rig.training.validation = _i == 0 ? 0.2 : 0;
    rig.training.balance_classes = _i == 1;
    rig.training.pixels = _i == 2 ? "x" : NULL;
    ASSERT_FAILS(ferry_trainer_create(&rig.training, &rig.options, NULL, &rig.trainer, &error),
                 FERRY_ERROR_ARGUMENT, "a trainer with `next_row` has no");
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, a_stream_and_a_rule_train_as_arrays_and_the_algorithm_do, 0, 4);
    tcase_add_loop_test(tests, a_black_list_bars_a_rule_by_its_name, 0, 2);
    tcase_add_test(tests, a_stream_survives_a_kill);
    tcase_add_test(tests, a_pause_or_a_bad_row_loses_nothing);
    tcase_add_loop_test(tests, a_stream_refuses_what_needs_all_the_rows, 0, 3);
}
