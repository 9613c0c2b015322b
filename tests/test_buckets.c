/* Padded rows run at a few shorter lengths, and only where that changes nothing. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>

enum {
    ROWS = 43,
    BATCH = 4,
    EPOCH = 11,
    STEPS = 2 * EPOCH,
    LENGTH = 48,
    WORDS = 11,
    WIDTH = 8,
    CLASSES = 3
};

typedef enum variant {
    POOLED,
    DROPOUT,
    TAGGER,        /* a class for each position */
    CLASSES_FIRST, /* the same, with the classes on axis 1 */
    OWN_LOSS,
    /* The rest depend on the padding. */
    UNMASKED_MEAN,
    UNMASKED_MAXIMUM,
    UNMASKED_ATTENTION,
    HIDDEN_BY_ZEROS,
    FAINT_BRANCH, /* too faint to show in the result */
    WEAK_MASK,
    SCALED_BY_LENGTH,
    STATISTICS,
    COUNTED_PADDING,
    VARIANTS
} variant;

static bool tags(variant kind) {
    return kind == TAGGER || kind == CLASSES_FIRST || kind == COUNTED_PADDING;
}

static ferry_value encode(variant kind, ferry_entry *entry, const ferry_value *inputs,
                          ferry_value mask, bool drops) {
    ferry_value x =
        ferry_embedding(ferry_embedding_table(entry, "body.words", WORDS, WIDTH, 1), inputs[0]);
    ferry_value scores =
        ferry_matmul(ferry_dense(x, "body.query", WIDTH), ferry_transpose(x, 1, 2));
    ferry_value barred = ferry_mul(ferry_sub(mask, ferry_scalar(mask, 1)),
                                   ferry_scalar(mask, kind == WEAK_MASK ? 25 : 1e4));
    scores = kind == UNMASKED_ATTENTION ? scores : ferry_add(scores, ferry_transpose(barred, 1, 2));
    ferry_value weights = ferry_dropout(ferry_softmax(scores, -1), "weights", drops ? 0.3 : 0);
    x = ferry_dropout(ferry_add(x, ferry_matmul(weights, x)), "hidden", drops ? 0.3 : 0);
    if (kind == STATISTICS) {
        ferry_assign(ferry_state(entry, "mean", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0)),
                     ferry_mean(x, FERRY_ALL_AXES, false));
    }
    return ferry_tanh(ferry_dense(ferry_dense(x, "body.wide", 256), "body.narrow", WIDTH));
}

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    variant kind = *(const variant *)context;
    ferry_value mask = ferry_unsqueeze(ferry_cast(inputs[1], FERRY_F32), 2);
    ferry_value x = encode(kind, entry, inputs, mask, kind == DROPOUT && training);
    if (tags(kind)) {
        x = ferry_dense(x, "head", CLASSES);
        return kind == CLASSES_FIRST ? ferry_transpose(x, 1, 2) : x;
    }
    ferry_value sum = ferry_sum(ferry_mul(x, mask), FERRY_AXES(1), false);
    ferry_value pooled = ferry_div(sum, ferry_sum(mask, FERRY_AXES(1), false));
    ferry_value mean = ferry_mean(x, FERRY_AXES(1), false);
    if (kind == HIDDEN_BY_ZEROS) {
        ferry_value gate = ferry_parameter(entry, "gate", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
        pooled = ferry_add(pooled, ferry_mul(gate, mean));
    }
    if (kind == FAINT_BRANCH) {
        ferry_value gate =
            ferry_parameter(entry, "gate", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(-40));
        pooled = ferry_add(pooled, ferry_mul(ferry_sigmoid(gate), mean));
    }
    pooled = kind == UNMASKED_MEAN      ? mean
             : kind == UNMASKED_MAXIMUM ? ferry_max(x, FERRY_AXES(1), false)
             : kind == SCALED_BY_LENGTH
                 ? ferry_div(sum, ferry_scalar(sum, (double)ferry_shape_of(x).dims[1]))
                 : pooled;
    ferry_value logits = ferry_dense(pooled, "head", CLASSES);
    return kind == OWN_LOSS ? ferry_mean(ferry_mul(logits, logits), FERRY_ALL_AXES, false) : logits;
}

typedef struct run {
    variant kind;
    bool ragged, promises, fixed, all_short, has_empty_row;
    ferry_training training;
    ferry_options options;
    test_hooks hooks;
    ferry_array *arrays[3];
    ferry_trainer *trainer;
    double losses[STEPS], test[2];
    int64_t positions; /* of the first epoch */
    int shorter_steps, cached_steps;
} run;

static int64_t length_of(const run *run, int64_t row) {
    if (run->has_empty_row && row == 2) {
        return 0;
    }
    return row % 13 == 5 && !run->all_short ? 40 - row % 3 : 1 + row * 7 % (row % 4 ? 8 : 21);
}

static void make_array(run *run, int which, int64_t padding) {
    /* Dense and ragged runs may live side by side. */
    static int64_t storage[2][3][ROWS * LENGTH];
    int64_t *data = storage[run->ragged][which], offsets[ROWS + 1] = {0};
    bool per_position = which < 2 || tags(run->kind);
    for (int64_t row = 0; row < ROWS; row++) {
        int64_t own = length_of(run, row), stored = !per_position ? 1 : run->ragged ? own : LENGTH;
        for (int64_t at = 0; at < stored; at++) {
            int64_t values[] = {2 + (row + at * at) % (WORDS - 2), 1, (row + at) % CLASSES};
            data[offsets[row] + at] = at < own ? values[which] : padding;
        }
        offsets[row + 1] = offsets[row] + stored;
    }
    ferry_array **array = &run->arrays[which];
    if (per_position && run->ragged) {
        ASSERT_OK(ferry_array_wrap_ragged("rows", FERRY_I64,
                                          FERRY_SHAPE(ROWS, run->fixed ? -1 : LENGTH), data,
                                          offsets, (double)padding, NULL, array, &error));
        return;
    }
    static int files;
    char name[32];
    (void)snprintf(name, sizeof name, "%d.npy", files++);
    const char *path = scratch_path(name);
    ASSERT_OK(ferry_write_npy(path, FERRY_I64,
                              per_position ? FERRY_SHAPE(ROWS, LENGTH) : FERRY_SHAPE(ROWS), data,
                              &error));
    ASSERT_OK(ferry_array_open(path, NULL, NULL, array, &error));
}

static ferry_status create(run *run, ferry_error *error) {
    ferry_shape row = FERRY_SHAPE(run->fixed ? LENGTH : -1);
    ferry_model_input inputs[] = {{"tokens", FERRY_I64, row, 0, 0}, {"mask", FERRY_I64, row, 0, 0}};
    ferry_model model =
        FERRY_MODEL(.name = "encoder", .inputs = inputs, .input_count = 2, .apply = apply,
                    .context = &run->kind, .ignores_padding = run->promises);
    ferry_optimizer momentum = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.05);
    ferry_training training = run->training;
    training.struct_size = sizeof training;
    training.model = &model;
    training.optimizer = &momentum;
    training.batch = BATCH;
    training.class_axis = run->kind == CLASSES_FIRST ? 1 : 0;
    training.loss = run->kind == OWN_LOSS ? FERRY_LOSS_MODEL : FERRY_LOSS_CROSS_ENTROPY;
    training.test = training.data = (ferry_dataset){(const ferry_array *const *)run->arrays,
                                                    run->kind == OWN_LOSS ? NULL : run->arrays[2]};
    run->options.struct_size = sizeof run->options;
    run->options.devices = run->options.devices ? run->options.devices : "cpu";
    run->options.threads = 1;
    return ferry_trainer_create(&training, &run->options, &run->hooks.hooks, &run->trainer, error);
}

static void prepare(run *run) {
    make_array(run, 0, 1);
    make_array(run, 1, 0);
    make_array(run, 2, run->kind == COUNTED_PADDING ? 0 : -100);
    test_hooks_init(&run->hooks);
}

static void start(run *run) {
    prepare(run);
    ASSERT_OK(create(run, &error));
}

static void train_until(run *run, int64_t end) {
    const ferry_progress *progress = ferry_trainer_progress(run->trainer);
    while (progress->steps < end) {
        ASSERT_OK(ferry_trainer_step(run->trainer, &error));
        const char *entry = progress->report->entry;
        run->losses[progress->steps - 1] = progress->loss;
        run->positions += progress->steps <= EPOCH ? progress->positions : 0;
        run->shorter_steps += strpbrk(entry, "0123456789") != NULL;
        run->cached_steps += strcmp(entry, "train:cached") == 0;
    }
}

static void finish(run *run) {
    ferry_trainer_destroy(run->trainer);
    for (size_t at = 0; at < COUNT_OF(run->arrays); at++) {
        ferry_array_close(run->arrays[at]);
    }
    ck_assert_int_eq(run->hooks.live, 0);
}

static int64_t longest_length(const run *run) {
    const ferry_report *report =
        ferry_executor_report(ferry_trainer_executor(run->trainer), "train");
    return report->inputs[0]->shape.dims[1];
}

/* Against the dense rows with all their padding, in whole batches on the CPU. */
static void expect_padded_results(run *trimmed) {
    run padded = {trimmed->kind, .all_short = trimmed->all_short,
                  .has_empty_row = trimmed->has_empty_row, .training = trimmed->training};
    padded.training.no_buckets = true;
    start(&padded);
    ck_assert_int_eq(longest_length(&padded), LENGTH);
    run *both[] = {trimmed, &padded};
    for (size_t at = 0; at < COUNT_OF(both); at++) {
        run *one = both[at];
        train_until(one, STEPS);
        ASSERT_OK((one->training.validation > 0 ? ferry_trainer_validate : ferry_trainer_evaluate)(
            one->trainer, &one->test[0], &one->test[1], &error));
    }
    for (int step = 0; step < STEPS; step++) {
        ck_assert_double_eq_tol(trimmed->losses[step], padded.losses[step], 2e-5);
    }
    ck_assert_double_eq_tol(trimmed->test[0], padded.test[0], 2e-5);
    ck_assert(trimmed->kind == OWN_LOSS || trimmed->test[1] == padded.test[1]);
    ck_assert_int_eq(padded.shorter_steps, 0);
    finish(&padded);
}

static int64_t all_positions(const run *run) {
    int64_t sum = 0;
    for (int64_t row = 0; row < ROWS; row++) {
        sum += length_of(run, row);
    }
    return sum;
}

START_TEST(rows_are_trimmed_only_for_a_model_that_ignores_their_padding) {
    run run = {(variant)(_i / 2), .ragged = _i % 2};
    start(&run);
    expect_padded_results(&run);
    if (run.kind < UNMASKED_MEAN) {
        ck_assert_msg(run.shorter_steps >= STEPS / 2, "%s", run.hooks.log);
        ck_assert_int_eq(longest_length(&run), 40);
        ck_assert_int_eq(run.positions, all_positions(&run));
    } else {
        ck_assert(run.shorter_steps == 0 && longest_length(&run) == LENGTH);
        ck_assert(run.kind == COUNTED_PADDING || strstr(run.hooks.log, "depends on the padding"));
    }
    finish(&run);
}
END_TEST

START_TEST(a_promise_is_taken_for_ragged_rows_and_checked_for_dense_ones) {
    run run = {UNMASKED_MEAN, .ragged = _i, .promises = true};
    start(&run);
    ck_assert_int_eq(longest_length(&run), run.ragged ? 40 : LENGTH);
    finish(&run);
}
END_TEST

START_TEST(a_promising_model_keeps_its_dropout) {
    run run = {DROPOUT, .ragged = true, .promises = true};
    start(&run);
    expect_padded_results(&run);
    ck_assert_int_gt(run.shorter_steps, 0);
    finish(&run);
}
END_TEST

START_TEST(an_empty_row_keeps_all_its_padding) {
    run run = {TAGGER, .ragged = _i, .has_empty_row = true};
    start(&run);
    expect_padded_results(&run);
    ck_assert(longest_length(&run) == LENGTH && run.shorter_steps > 0);
    finish(&run);
}
END_TEST

START_TEST(short_rows_get_no_entry_of_the_padded_length) {
    run run = {POOLED, .all_short = true, .training.validation = 0.3, .options.devices = "simnpu"};
    start(&run);
    expect_padded_results(&run);
    ck_assert_int_le(longest_length(&run), 24);
    finish(&run);
}
END_TEST

START_TEST(ragged_rows_are_padded_for_a_model_of_a_fixed_length) {
    run run = {_i ? TAGGER : UNMASKED_MEAN, .ragged = true, .fixed = true};
    start(&run);
    expect_padded_results(&run);
    ck_assert_int_eq(longest_length(&run), LENGTH);
    finish(&run);
}
END_TEST

START_TEST(each_part_of_a_batch_has_its_own_bucket) {
    static const variant kinds[] = {DROPOUT, TAGGER};
    run whole = {kinds[_i], .ragged = true}, run = whole;
    start(&whole);
    const ferry_memory_report *memory = ferry_trainer_progress(whole.trainer)->report->memories[0];
    ferry_memory_limit limit = {"cpu", memory->state_size * 2 + memory->activation_size * 6 / 10};
    finish(&whole);
    run.options = FERRY_OPTIONS(.memory_limits = &limit, .memory_limit_count = 1);
    start(&run);
    ck_assert_int_gt(ferry_trainer_progress(run.trainer)->parts, 1);
    expect_padded_results(&run);
    ck_assert_int_gt(run.shorter_steps, STEPS / 2);
    ck_assert_int_eq(run.positions, all_positions(&run));
    finish(&run);
}
END_TEST

START_TEST(a_frozen_encoder_is_trimmed_and_cached) {
    run run = {_i % 2 ? TAGGER : POOLED, .ragged = _i / 2, .training.freeze = "body.*"};
    start(&run);
    expect_padded_results(&run);
    ck_assert_int_ge(run.cached_steps, EPOCH - 1);
    ck_assert_int_eq(run.positions, all_positions(&run));
    /* A tagger's features have positions, so they are kept at one length. */
    ferry_executor *executor = ferry_trainer_executor(run.trainer);
    int frozen_entries = 0;
    for (int length = 8; length < LENGTH; length += 8) {
        char name[32];
        (void)snprintf(name, sizeof name, "train_%d:frozen", length);
        frozen_entries += ferry_executor_report(executor, name) != NULL;
    }
    ck_assert_int_eq(frozen_entries > 0, run.kind == POOLED);
    finish(&run);
}
END_TEST

START_TEST(a_resumed_run_has_the_bits_of_an_unbroken_one) {
    run unbroken = {_i % 2 ? POOLED : DROPOUT, .training.freeze = _i % 2 ? "body.*" : NULL};
    run first = unbroken, second = unbroken;
    int64_t stop = _i < 2 ? 5 : EPOCH + 2;
    const char *path = scratch_path("run.safetensors");
    start(&unbroken);
    start(&first);
    start(&second);
    train_until(&unbroken, STEPS);
    ASSERT_OK(ferry_trainer_run(first.trainer, &FERRY_SCHEDULE(.steps = stop, .checkpoint = path),
                                &error));
    ASSERT_OK(ferry_trainer_resume(second.trainer, path, &error));
    train_until(&second, STEPS);
    ck_assert_mem_eq(second.losses + stop, unbroken.losses + stop,
                     (size_t)(STEPS - stop) * sizeof(double));
    finish(&unbroken);
    finish(&first);
    finish(&second);
}
END_TEST

START_TEST(a_fetched_tensor_keeps_its_padding) {
    run run = {TAGGER, .training = {.fetches = (const char *[]){"logits"}, .fetch_count = 1}};
    start(&run);
    train_until(&run, 2);
    ck_assert_int_eq(ferry_trainer_progress(run.trainer)->fetched->shape.dims[1], LENGTH);
    ck_assert_ptr_nonnull(strstr(run.hooks.log, "is fetched"));
    finish(&run);
}
END_TEST

START_TEST(a_lack_of_memory_is_never_taken_for_a_failed_check) {
    run run = {_i ? POOLED : DROPOUT, .training.freeze = _i ? "body.*" : NULL};
    start(&run);
    long count = run.hooks.allocations;
    for (long failing = 1; failing <= count; failing += 1 + count / 24) {
        ferry_trainer_destroy(run.trainer);
        test_hooks_init(&run.hooks);
        run.hooks.failing_allocation = failing;
        ferry_error error;
        ferry_status status = create(&run, &error);
        ck_assert_msg(status == FERRY_ERROR_MEMORY
                          ? run.hooks.live == 0
                          : status == FERRY_OK && longest_length(&run) == 40,
                      "allocation %ld: %s", failing, status ? error.message : run.hooks.log);
    }
    finish(&run);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);

    tcase_add_loop_test(tests, rows_are_trimmed_only_for_a_model_that_ignores_their_padding, 0,
                        2 * VARIANTS);
    tcase_add_loop_test(tests, a_promise_is_taken_for_ragged_rows_and_checked_for_dense_ones, 0, 2);
    tcase_add_test(tests, a_promising_model_keeps_its_dropout);
    tcase_add_loop_test(tests, an_empty_row_keeps_all_its_padding, 0, 2);
    tcase_add_test(tests, short_rows_get_no_entry_of_the_padded_length);
    tcase_add_loop_test(tests, ragged_rows_are_padded_for_a_model_of_a_fixed_length, 0, 2);
    tcase_add_loop_test(tests, each_part_of_a_batch_has_its_own_bucket, 0, 2);
    tcase_add_loop_test(tests, a_frozen_encoder_is_trimmed_and_cached, 0, 4);
    tcase_add_loop_test(tests, a_resumed_run_has_the_bits_of_an_unbroken_one, 0, 4);
    tcase_add_test(tests, a_fetched_tensor_keeps_its_padding);
    tcase_add_loop_test(tests, a_lack_of_memory_is_never_taken_for_a_failed_check, 0, 2);
}
