/* The frozen part runs once for each row, and only where that changes nothing. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROWS = 23,
    BATCH = 5,
    EPOCH = 5,
    STEPS = 4 * EPOCH,
    LATER_FULL_STEPS = 3 * (EPOCH - 1),
    WIDTH = 512
};

/* What comes before the frozen layer. */
typedef enum prelude {
    NOTHING,
    TIME_MAJOR,
    SAME_FOR_EACH_ROW,
    LOOKUP_BY_ROW,
    DROPOUT,
    PLACE_IN_BATCH,
    DIAGONAL,
    MEAN_OF_BATCH,
    SIZE_OF_BATCH,
    PRELUDES
} prelude;

static ferry_value begin(prelude kind, ferry_entry *entry, ferry_value x) {
    int64_t rows = ferry_shape_of(x).dims[0];
    ferry_value places = ferry_unsqueeze(ferry_arange(entry, FERRY_I64, rows), 1);
    ferry_value starts = ferry_mul(places, ferry_scalar(places, 2 * WIDTH + (kind == DIAGONAL)));
    switch (kind) {
    case TIME_MAJOR:
        return ferry_tanh(ferry_transpose(x, 0, 1));
    case SAME_FOR_EACH_ROW:
        return ferry_add(x, ferry_embedding(ferry_embedding_table(entry, "body.table", 3, WIDTH, 1),
                                            ferry_full(entry, FERRY_I64, FERRY_SHAPE(rows, 2), 1)));
    case LOOKUP_BY_ROW:
    case DIAGONAL:
        return ferry_add(
            x, ferry_unsqueeze(ferry_gather(ferry_reshape(x, FERRY_SHAPE(-1)), 0, starts), 2));
    case DROPOUT:
        return ferry_dropout(x, "dropout", 0.5);
    case PLACE_IN_BATCH:
        return ferry_add(x, ferry_unsqueeze(ferry_cast(places, FERRY_F32), 2));
    case MEAN_OF_BATCH:
        return ferry_sub(x, ferry_mean(x, FERRY_AXES(0), true));
    case SIZE_OF_BATCH:
        return ferry_div(x, ferry_scalar(x, (double)rows));
    default:
        return x;
    }
}

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    prelude kind = *(const prelude *)context;
    kind = kind == DROPOUT && !training ? NOTHING : kind;
    ferry_value features = ferry_relu(ferry_dense(begin(kind, entry, inputs[0]), "body", 16));
    return ferry_mean(ferry_dense(features, "head", 3), FERRY_AXES(kind != TIME_MAJOR), false);
}

static const ferry_model_input input = {"x", FERRY_F32, {2, {2, WIDTH}}, -1, 1};

typedef struct run {
    prelude kind;
    ferry_training training;
    ferry_options options;
    test_hooks hooks;
    ferry_array *x, *y;
    ferry_trainer *trainer;
    double losses[STEPS];
    int cached_steps; /* of full batches */
} run;

static float numbers[ROWS][2][WIDTH];

static void start(run *run, bool from_file) {
    static int64_t labels[ROWS];
    for (int row = 0; row < ROWS; row++) {
        labels[row] = row % 3;
        for (int at = 0; at < 2 * WIDTH; at++) {
            numbers[row][at % 2][at / 2] = sinf((float)(row * 131 + at * at));
        }
    }
    if (from_file) {
        static char name[] = "a.npy";
        name[0] = (char)(name[0] == 'z' ? 'a' : name[0] + 1); /* other runs may be reading theirs */
        static char file[128 + sizeof numbers];
        (void)snprintf(file, sizeof file, "\x93NUMPY\1%c\x76%c%-117s\n", 0, 0,
                       "{'descr': '<f4', 'fortran_order': False, 'shape': (23, 2, 512)}");
        memcpy(file + 128, numbers, sizeof numbers);
        ASSERT_OK(
            ferry_array_open(scratch_write(name, file, sizeof file), NULL, NULL, &run->x, &error));
    } else {
        ASSERT_OK(ferry_array_wrap("x", FERRY_F32, FERRY_SHAPE(ROWS, 2, WIDTH), numbers, NULL,
                                   &run->x, &error));
    }
    ASSERT_OK(ferry_array_wrap("y", FERRY_I64, FERRY_SHAPE(ROWS), labels, NULL, &run->y, &error));
    ferry_model model = FERRY_MODEL(.name = "probe", .inputs = &input, .input_count = 1,
                                    .apply = apply, .context = &run->kind);
    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, 0.05);
    ferry_training training = run->training;
    training.struct_size = sizeof training;
    training.model = &model;
    training.optimizer = &adam;
    training.freeze = "body.*";
    training.batch = BATCH;
    training.test = training.data = (ferry_dataset){(const ferry_array *const *)&run->x, run->y};
    run->options.struct_size = sizeof run->options;
    run->options.devices = run->options.devices ? run->options.devices : "cpu";
    test_hooks_init(&run->hooks);
    ASSERT_OK(
        ferry_trainer_create(&training, &run->options, &run->hooks.hooks, &run->trainer, &error));
}

static void train_until(run *run, int64_t end) {
    const ferry_progress *progress = ferry_trainer_progress(run->trainer);
    while (progress->steps < end) {
        ASSERT_OK(ferry_trainer_step(run->trainer, &error));
        run->losses[progress->steps - 1] = progress->loss;
        run->cached_steps += strcmp(progress->report->entry, "train:cached") == 0;
    }
}

static void finish(run *run) {
    ferry_trainer_destroy(run->trainer);
    ferry_array_close(run->x);
    ferry_array_close(run->y);
    ck_assert_int_eq(run->hooks.live, 0);
}

static void finish_alike(run *cached, run *plain) {
    train_until(cached, STEPS);
    train_until(plain, STEPS);
    for (int step = 0; step < STEPS; step++) {
        ck_assert_double_eq_tol(cached->losses[step], plain->losses[step], 2e-6);
    }
    double ours = 0, theirs = 0;
    ASSERT_OK(ferry_trainer_evaluate(plain->trainer, &theirs, NULL, &error));
    for (int turn = 0; turn < 3; turn++) {
        ASSERT_OK(ferry_trainer_evaluate(cached->trainer, &ours, NULL, &error));
        ck_assert_double_eq_tol(ours, theirs, 2e-6);
    }
    ck_assert_int_eq(plain->cached_steps, 0);
    finish(cached);
    finish(plain);
}

START_TEST(only_what_depends_on_the_row_alone_is_kept) {
    prelude kind = (prelude)(_i / 2);
    run cached = {kind, .training.no_shuffle = _i % 2};
    run plain = {kind, .training = {.no_shuffle = _i % 2, .no_cache = true}};
    start(&cached, true);
    start(&plain, true);
    finish_alike(&cached, &plain);
    if (kind == SIZE_OF_BATCH) { /* the rows of a short batch are not kept */
        ck_assert_int_ge(cached.cached_steps, 8);
    } else {
        ck_assert_int_eq(cached.cached_steps, kind < DROPOUT ? LATER_FULL_STEPS : 0);
    }
}
END_TEST

START_TEST(a_later_epoch_launches_nothing_of_the_frozen_part) {
    run cached = {.options = {.devices = "simnpu,cpu",
                              .pins = (ferry_pin[]){{"body/*", "simnpu"}, {"*", "cpu"}},
                              .pin_count = 2}};
    run plain = {.training.no_cache = true};
    start(&cached, true);
    start(&plain, true);
    const ferry_progress *progress = ferry_trainer_progress(cached.trainer);
    ck_assert_uint_eq(progress->cached_bytes, sizeof(float[2][16]) + sizeof(uint32_t));
    train_until(&cached, 1);
    ck_assert_uint_eq(progress->traffic.feed, sizeof numbers[0] * BATCH);
    train_until(&cached, EPOCH + 1);
    ck_assert_uint_eq(progress->traffic.feed + progress->traffic.fetch + progress->traffic.internal,
                      0);
    finish_alike(&cached, &plain);
}
END_TEST

START_TEST(batches_in_parts_are_kept_too) {
    prelude kind = _i < 3 ? NOTHING : LOOKUP_BY_ROW;
    run plain = {kind, .training.no_cache = true}, cached = {.kind = kind};
    start(&plain, true);
    const ferry_report *report = ferry_trainer_progress(plain.trainer)->report;
    ferry_memory_limit limit = {"cpu", report->memories[0]->state_size +
                                           report->memories[0]->activation_size -
                                           (uint64_t)(_i % 3 + 1) * sizeof numbers[0]};
    cached.options = FERRY_OPTIONS(.memory_limits = &limit, .memory_limit_count = 1);
    start(&cached, true);
    ck_assert_int_gt(ferry_trainer_progress(cached.trainer)->parts, 1);
    finish_alike(&cached, &plain);
    ck_assert_int_ge(cached.cached_steps, LATER_FULL_STEPS);
}
END_TEST

START_TEST(a_resumed_run_has_the_bits_of_an_unbroken_one) {
    run unbroken = {0}, first = {0}, second = {0};
    const char *path = scratch_path("run");
    start(&unbroken, true);
    train_until(&unbroken, STEPS);
    start(&first, true);
    ASSERT_OK(
        ferry_trainer_run(first.trainer, &FERRY_SCHEDULE(.steps = _i, .checkpoint = path), &error));
    start(&second, true);
    ASSERT_OK(ferry_trainer_resume(second.trainer, path, &error));
    train_until(&second, STEPS);
    ck_assert_mem_eq(second.losses + _i, unbroken.losses + _i,
                     (size_t)(STEPS - _i) * sizeof(double));
    finish(&unbroken);
    finish(&first);
    finish(&second);
}
END_TEST

START_TEST(a_change_to_a_frozen_weight_or_to_the_data_is_seen) {
    run runs[] = {{0}, {.training.no_cache = true}};
    for (run *run = runs; run < runs + 2; run++) {
        run->options.threads = _i ? 1 : 2; /* no thread may be reading the data that changes */
        start(run, _i == 0);
        train_until(run, 2 * EPOCH + 1);
        if (_i == 0) {
            float bias[16] = {1, 2, 3};
            ASSERT_OK(ferry_write_state(ferry_trainer_executor(run->trainer), "body.bias", bias,
                                        sizeof bias, &error));
        }
    }
    numbers[7][1][5] += 100;
    finish_alike(&runs[0], &runs[1]);
    ck_assert_int_ge(runs[0].cached_steps, EPOCH);
}
END_TEST

START_TEST(with_nowhere_to_keep_results_the_run_warns_and_goes_on) {
    run cached = {0}, plain = {.training.no_cache = true}, short_run = {0};
    start(&cached, true);
    start(&plain, true);
    start(&short_run, true);
    setenv("TMPDIR", "/no/such/folder", 1);
    finish_alike(&cached, &plain);
    ck_assert(strstr(cached.hooks.log, "the frozen part runs in every epoch") &&
              !cached.cached_steps);
    /* One epoch has no use for a file. */
    ASSERT_OK(ferry_trainer_run(short_run.trainer, &FERRY_SCHEDULE(.epochs = 1), &error));
    ck_assert_int_eq(short_run.hooks.warnings, 0);
    finish(&short_run);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);

    tcase_add_loop_test(tests, only_what_depends_on_the_row_alone_is_kept, 0, 2 * PRELUDES);
    tcase_add_test(tests, a_later_epoch_launches_nothing_of_the_frozen_part);
    tcase_add_loop_test(tests, batches_in_parts_are_kept_too, 0, 6);
    tcase_add_loop_test(tests, a_resumed_run_has_the_bits_of_an_unbroken_one, 3, 12);
    tcase_add_loop_test(tests, a_change_to_a_frozen_weight_or_to_the_data_is_seen, 0, 2);
    tcase_add_test(tests, with_nowhere_to_keep_results_the_run_warns_and_goes_on);
}
