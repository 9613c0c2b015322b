/* A limit on the host's memory splits batches, and changes no result beyond rounding. */
#include "base/layout.h"
#include "models/models.h"
#include "tests/support/test.h"

#include <ferry/train.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROWS = 52, /* two batches and a short one */
    BATCH = 19,
    WIDTH = 256,
    CLASSES = 3
};

typedef ferry_value (*layer)(ferry_value x);

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)entry, (void)training;
    ferry_value x = ferry_name(ferry_tanh(ferry_dense(inputs[0], "body", WIDTH)), "hidden");
    return ferry_dense((*(const layer *)context)(x), "head", CLASSES);
}

typedef struct rig {
    float x[ROWS];
    int64_t y[ROWS];
    ferry_array *inputs, *labels;
    layer middle;
    ferry_model_input input;
    ferry_model model;
    ferry_optimizer optimizer;
    ferry_training training;
    ferry_options options;
    test_hooks hooks;
} rig;

static void set_up(rig *rig, layer middle) {
    *rig = (struct rig){.middle = middle,
                        .input = {"x", FERRY_F32, FERRY_SHAPE(1), 0, 0},
                        .model = FERRY_MODEL(.inputs = &rig->input, .input_count = 1,
                                             .apply = apply, .context = &rig->middle),
                        .optimizer = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.01),
                        .options = FERRY_OPTIONS(.devices = "cpu", .threads = 1)};
    for (int row = 0; row < ROWS; row++) {
        rig->x[row] = sinf((float)row);
        rig->y[row] = (int64_t)(1.5F * rig->x[row] + 1.5F);
    }
    ASSERT_OK(
        ferry_array_wrap("x", FERRY_F32, FERRY_SHAPE(ROWS), rig->x, NULL, &rig->inputs, &error));
    ASSERT_OK(
        ferry_array_wrap("y", FERRY_I64, FERRY_SHAPE(ROWS), rig->y, NULL, &rig->labels, &error));
    ferry_dataset data = {(const ferry_array *const *)&rig->inputs, rig->labels};
    rig->training = FERRY_TRAINING(.model = &rig->model, .optimizer = &rig->optimizer,
                                   .batch = BATCH, .data = data, .test = data);
    test_hooks_init(&rig->hooks);
}

static void tear_down(rig *rig, ferry_trainer *first, ferry_trainer *second) {
    ferry_trainer_destroy(first);
    ferry_trainer_destroy(second);
    ferry_array_close(rig->inputs);
    ferry_array_close(rig->labels);
    ck_assert_int_eq(rig->hooks.live, 0);
}

/* A budget of 0 is none. */
static ferry_status create(rig *rig, uint64_t budget, ferry_trainer **trainer, ferry_error *error) {
    ferry_options options = rig->options;
    options.memory_limits = &(ferry_memory_limit){"cpu", budget};
    options.memory_limit_count = budget > 0;
    return ferry_trainer_create(&rig->training, &options, &rig->hooks.hooks, trainer, error);
}

static uint64_t host_memory(const ferry_trainer *trainer) {
    const ferry_memory_report *const *memory = ferry_trainer_progress(trainer)->report->memories;
    while (memory[1]) {
        memory++;
    }
    return (*memory)->state_size + (*memory)->activation_size;
}

static ferry_trainer *within(rig *rig, uint64_t budget) {
    ferry_trainer *trainer = NULL;
    ASSERT_OK(create(rig, budget, &trainer, &error));
    if (budget) {
        ck_assert_uint_le(host_memory(trainer), budget);
        ck_assert_int_gt(ferry_trainer_progress(trainer)->parts, 1);
    }
    return trainer;
}

static uint64_t stated_need(rig *rig, const char *words) {
    static const char opening[] = "cpu needs at least ";
    ferry_trainer *trainer = NULL;
    ferry_error error;
    ck_assert_int_eq(create(rig, 1, &trainer, &error), FERRY_ERROR_MEMORY);
    ck_assert_msg(strstr(error.message, words), "%s", error.message);
    return strtoull(error.message + strlen(opening), NULL, 10);
}

static uint64_t least_need(rig *rig) {
    return stated_need(rig, "with one row at a time");
}

static void assert_close(const float *got, const float *expected, size_t size) {
    for (size_t at = 0; at < size / sizeof *got; at++) {
        if (!(fabsf(got[at] - expected[at]) <= 1e-5F * (1 + fabsf(expected[at])))) {
            ck_abort_msg("element %zu is %g, not %g", at, (double)got[at], (double)expected[at]);
        }
    }
}

static void assert_same_steps(ferry_trainer *split, ferry_trainer *whole, int steps,
                              size_t fetches) {
    const ferry_progress *got = ferry_trainer_progress(split);
    const ferry_progress *expected = ferry_trainer_progress(whole);
    for (int step = 0; step < steps; step++) {
        ASSERT_OK(ferry_trainer_step(split, &error));
        ASSERT_OK(ferry_trainer_step(whole, &error));
        ck_assert_double_eq_tol(got->loss, expected->loss, 1e-5 * expected->loss);
        ck_assert_int_eq(got->rows, expected->rows);
        for (size_t at = 0; at < fetches; at++) {
            ck_assert_uint_eq(got->fetches[at].size, expected->fetches[at].size);
            ck_assert(shape_equal(&got->fetched[at].shape, &expected->fetched[at].shape));
            assert_close(got->fetches[at].data, expected->fetches[at].data, got->fetches[at].size);
        }
    }
}

static void assert_same_state(ferry_trainer *split, ferry_trainer *whole) {
    float got[CLASSES * WIDTH];
    float expected[CLASSES * WIDTH];
    const ferry_state_info *state = NULL;
    for (size_t at = 0; (state = ferry_executor_state(ferry_trainer_executor(whole), at)); at++) {
        ASSERT_OK(
            ferry_read_state(ferry_trainer_executor(split), state->name, got, state->size, &error));
        ASSERT_OK(ferry_read_state(ferry_trainer_executor(whole), state->name, expected,
                                   state->size, &error));
        assert_close(got, expected, state->size);
    }
}

/* Keeps the rows apart, but not on the first axis. */
static ferry_value sideways(ferry_value x) {
    x = ferry_name(ferry_softmax(ferry_transpose(x, 0, 1), 0), "sideways");
    ferry_mul_(ferry_slice(x, 0, 0, 7, 1), ferry_scalar(x, 2));
    return ferry_transpose(x, 0, 1);
}

START_TEST(parts_give_the_whole_batchs_results) {
    static const char *const fetches[] = {
        "logits", "sideways", "loss", "x", "head.weight", "logits", "optimizer.learning_rate"};
    rig rig;
    set_up(&rig, sideways);
    rig.training.fetches = fetches;
    rig.training.fetch_count = COUNT_OF(fetches);
    rig.optimizer.learning_rate = 0.5;
    rig.optimizer.clip_norm = _i & 1 ? 0.01 : 0;
    rig.optimizer.loss_scale = _i & 2 ? 1024 : 0;
    ferry_trainer *whole = within(&rig, 0);
    uint64_t least = least_need(&rig);
    ferry_trainer *split =
        within(&rig, least + (host_memory(whole) - least) * (uint64_t)(_i / 4) / 4);
    assert_same_steps(split, whole, 7, COUNT_OF(fetches));
    assert_same_state(split, whole);
    double losses[2];
    double accuracies[2];
    ASSERT_OK(ferry_trainer_evaluate(split, &losses[0], &accuracies[0], &error));
    ASSERT_OK(ferry_trainer_evaluate(whole, &losses[1], &accuracies[1], &error));
    ck_assert_double_eq_tol(losses[0], losses[1], 1e-5);
    ck_assert_double_eq(accuracies[0], accuracies[1]);
    tear_down(&rig, split, whole);
}

START_TEST(llama_keeps_to_24_mib_at_a_batch_of_64) {
    rig rig;
    set_up(&rig, NULL);
    sized_model llama;
    builtin_size(&llama_model, llama_model.sizes, &llama);
    rig.training = FERRY_TRAINING(.model = &llama.model, .batch = 64);
    ferry_trainer *whole = within(&rig, 0);
    ferry_trainer *split = within(&rig, 24 << 20);
    assert_same_steps(split, whole, 2, 0);
    tear_down(&rig, split, whole);
}

static const char *const imported[] = {"families/transformer.dynamo", "families/transformer.single",
                                       "families/lstm.script",        "families/gru.default",
                                       "families/mobilenet.default",  "tuning/open_batch",
                                       "tuning/mask_by_row"};

START_TEST(imported_models_are_split_too) {
    rig rig;
    set_up(&rig, NULL);
    char path[96];
    (void)snprintf(path, sizeof path, "tests/onnx/%s.onnx", imported[_i]);
    ferry_onnx *model = NULL;
    const char *train = strstr(path, "transformer") ? "+summary,+position" : NULL;
    ASSERT_OK(ferry_onnx_load(path, &FERRY_ONNX_OPTIONS(.train = train), &rig.hooks.hooks, &model,
                              &error));
    rig.training =
        FERRY_TRAINING(.onnx = model, .loss = FERRY_LOSS_MSE, .optimizer = &rig.optimizer,
                       .batch = 13, .fetches = (const char *[]){"logits"}, .fetch_count = 1);
    ferry_trainer *whole = within(&rig, 0);
    ferry_trainer *split = within(&rig, (least_need(&rig) + host_memory(whole)) / 2);
    /* The trainers share the model's weights, and still have them for a reset. */
    ferry_onnx_destroy(model);
    ASSERT_OK(ferry_reset(ferry_trainer_executor(split), &error));
    assert_same_steps(split, whole, 3, 1);
    tear_down(&rig, split, whole);
}

START_TEST(the_least_need_is_exact_and_parts_are_as_few_as_fit) {
    rig rig;
    set_up(&rig, ferry_clone);
    ferry_trainer *trainer = NULL;
    ASSERT_FAILS(create(&rig, least_need(&rig) - 1, &trainer, &error), FERRY_ERROR_MEMORY,
                 "at least");
    ferry_trainer *whole = within(&rig, 0);
    ASSERT_OK(create(&rig, host_memory(whole), &trainer, &error));
    ck_assert_ptr_null(ferry_trainer_progress(trainer)->part_report);
    ferry_trainer_destroy(trainer);
    trainer = within(&rig, host_memory(whole) - 1);
    ck_assert_int_eq(ferry_trainer_progress(trainer)->parts, 2);
    ck_assert_int_eq(ferry_trainer_progress(trainer)->part_rows, 10);
    tear_down(&rig, trainer, whole);
}

static ferry_value batch_norm(ferry_value x) {
    return ferry_batch_norm_layer(x, "norm", true);
}

static ferry_value centred(ferry_value x) {
    return ferry_sub(x, ferry_mean(x, FERRY_AXES(0), true));
}

static ferry_value compared(ferry_value x) {
    return ferry_matmul(ferry_matmul(x, ferry_transpose(x, 0, 1)), x);
}

static ferry_value reversed(ferry_value x) {
    return ferry_slice(x, 0, -1, INT64_MIN / 2, -1);
}

static ferry_value numbered_rows(ferry_value x) {
    return ferry_add(
        x, ferry_unsqueeze(ferry_arange(x.entry, FERRY_F32, ferry_shape_of(x).dims[0]), 1));
}

static ferry_value counting(ferry_value x) {
    ferry_value count = ferry_state(x.entry, "count", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
    return ferry_add(x, ferry_add_(count, ferry_scalar(count, 1)));
}

static ferry_value remembering(ferry_value x) {
    ferry_shape shape = FERRY_SHAPE(BATCH, WIDTH);
    if (ferry_shape_of(x).dims[0] == BATCH) {
        ferry_assign(ferry_state(x.entry, "last", FERRY_F32, shape, FERRY_FILLED(0)), x);
    }
    return x;
}

START_TEST(what_cannot_be_split_is_refused_with_its_need) {
    static const struct {
        layer middle;
        const char *fetch, *reason;
    } cases[] = {{batch_norm, "loss", "node 'norm/batch_norm' mixes rows"},
                 {centred, "loss", "node 'mean' mixes rows"},
                 {compared, "loss", "node 'matmul' mixes rows"},
                 {reversed, "loss", "node 'slice' may mix rows"},
                 {remembering, "loss", "the model writes 'last' for all its rows"},
                 {ferry_clone, "optimizer/head.bias/momentum", "cannot be put together"}};
    rig rig;
    set_up(&rig, cases[_i].middle);
    rig.training.fetches = &cases[_i].fetch;
    rig.training.fetch_count = 1;
    ferry_trainer *whole = within(&rig, 0);
    ferry_trainer *split = NULL;
    uint64_t need = stated_need(&rig, cases[_i].reason);
    ASSERT_FAILS(create(&rig, need - 1, &split, &error), FERRY_ERROR_MEMORY, cases[_i].reason);
    ASSERT_OK(create(&rig, need, &split, &error));
    ck_assert_uint_eq(host_memory(split), need);
    ck_assert_uint_le(need, host_memory(whole));
    ck_assert_ptr_null(ferry_trainer_progress(split)->part_report);
    tear_down(&rig, split, whole);
}

static ferry_value dropped(ferry_value x) {
    return ferry_dropout(x, "drop", 0.5);
}

static ferry_value dropped_sideways(ferry_value x) {
    return ferry_transpose(dropped(ferry_transpose(x, 0, 1)), 0, 1);
}

static ferry_value divided_by_batch(ferry_value x) {
    return ferry_div(x, ferry_scalar(x, (double)ferry_shape_of(x).dims[0]));
}

/* Each of these knows something of the whole batch: its size, a row's place in it, or the step. */
START_TEST(a_part_sees_what_the_whole_batch_would) {
    static const layer middles[] = {dropped, dropped_sideways, divided_by_batch, numbered_rows,
                                    counting};
    rig rig;
    set_up(&rig, middles[_i / 2]);
    rig.optimizer.learning_rate = 1e-4;
    rig.training.fetches = (const char *[]){"logits"};
    rig.training.fetch_count = 1;
    ferry_trainer *whole = within(&rig, 0);
    uint64_t budget = _i % 2 ? least_need(&rig) : (least_need(&rig) + host_memory(whole)) / 2;
    ferry_trainer *split = within(&rig, budget);
    assert_same_steps(split, whole, 4, 1);
    double losses[2];
    ASSERT_OK(ferry_trainer_evaluate(split, &losses[0], NULL, &error));
    ASSERT_OK(ferry_trainer_evaluate(whole, &losses[1], NULL, &error));
    ck_assert_double_eq_tol(losses[0], losses[1], 1e-5 * losses[1]);
    tear_down(&rig, split, whole);
}

START_TEST(barring_dropout_bars_it_in_a_part_too) {
    rig rig;
    set_up(&rig, dropped);
    ferry_trainer *whole = within(&rig, 0);
    rig.options.devices = "simnpu,cpu";
    rig.options.black_list = "tanh,dropout";
    ferry_trainer *split = within(&rig, least_need(&rig));
    const ferry_op_report *const *op = ferry_trainer_progress(split)->part_report->ops;
    while (strcmp((*op)->name, "dropout") != 0) {
        op++;
    }
    ck_assert_str_eq((*op)->op, "dropout_share");
    ck_assert_str_eq((*op)->device, "cpu");
    assert_same_steps(split, whole, 3, 0);
    tear_down(&rig, split, whole);
}

START_TEST(a_checkpoint_resumes_under_another_budget) {
    const char *path =
        _i ? BUILD_DIRECTORY "/whole.safetensors" : BUILD_DIRECTORY "/split.safetensors";
    rig rig;
    set_up(&rig, dropped);
    ferry_trainer *both[] = {within(&rig, least_need(&rig)), within(&rig, 0)};
    ASSERT_OK(ferry_trainer_run(both[_i], &FERRY_SCHEDULE(.steps = 2, .checkpoint = path), &error));
    ASSERT_OK(ferry_trainer_resume(both[!_i], path, &error));
    ck_assert_int_eq(remove(path), 0);
    assert_same_steps(both[0], both[1], 2, 0);
    assert_same_state(both[0], both[1]);
    tear_down(&rig, both[0], both[1]);
}

START_TEST(a_failed_step_leaves_no_gradients_behind) {
    rig rig;
    set_up(&rig, ferry_clone);
    rig.training.no_shuffle = true;
    ferry_trainer *whole = within(&rig, 0);
    ferry_trainer *split = within(&rig, least_need(&rig));
    int64_t label = rig.y[BATCH - 1];
    rig.y[BATCH - 1] = CLASSES;
    ASSERT_FAILS(ferry_trainer_step(split, &error), FERRY_ERROR_DATA, "out of range");
    rig.y[BATCH - 1] = label;
    assert_same_steps(split, whole, 2, 0);
    assert_same_state(split, whole);
    tear_down(&rig, split, whole);
}

START_TEST(an_overflow_skips_the_whole_batch) {
    rig rig;
    set_up(&rig, ferry_clone);
    rig.optimizer.loss_scale = 1024;
    ferry_trainer *both[] = {within(&rig, least_need(&rig)), within(&rig, 0)};
    for (int at = 0; at < 2; at++) {
        ASSERT_OK(ferry_write_state(ferry_trainer_executor(both[at]), "optimizer.loss_scale",
                                    &(float){INFINITY}, sizeof(float), &error));
    }
    assert_same_steps(both[0], both[1], 3, 0);
    assert_same_state(both[0], both[1]);
    tear_down(&rig, both[0], both[1]);
}

START_TEST(traffic_is_that_of_all_parts) {
    static const char *const barred[] = {"tanh", "tanh,momentum", "tanh,add"};
    rig rig;
    set_up(&rig, ferry_clone);
    ferry_trainer *whole = within(&rig, 0);
    rig.options.devices = "simnpu,cpu";
    rig.options.black_list = barred[_i];
    ferry_trainer *split = within(&rig, least_need(&rig));
    ferry_traffic planned = ferry_trainer_progress(split)->traffic;
    assert_same_steps(split, whole, 2, 0);
    ck_assert_uint_eq(planned.feed, BATCH * (sizeof *rig.x + sizeof *rig.y));
    ck_assert_mem_eq(&ferry_trainer_progress(split)->traffic, &planned, sizeof planned);
    assert_same_steps(split, whole, 3, 0);
    assert_same_state(split, whole);
    tear_down(&rig, split, whole);
}

/* The parts read a copy of the weights in f16, which crosses again after each update. */
START_TEST(traffic_covers_the_change_of_entry) {
    rig rig;
    set_up(&rig, ferry_clone);
    rig.optimizer.loss_scale = 1024;
    rig.training.batch = ROWS;
    rig.options = FERRY_OPTIONS(.devices = "simnpu,cpu", .black_list = "tanh",
                                .precision = FERRY_PRECISION_F16,
                                .device_options = (const char *[]){"simnpu.type=f16"},
                                .device_option_count = 1);
    ferry_trainer *split = within(&rig, least_need(&rig));
    const ferry_progress *progress = ferry_trainer_progress(split);
    ferry_traffic planned = progress->traffic;
    ASSERT_OK(ferry_trainer_run(split, &FERRY_SCHEDULE(.steps = 2), &error));
    ck_assert_mem_eq(&progress->traffic, &planned, sizeof planned);
    ck_assert_uint_gt(planned.internal, progress->report->traffic.internal +
                                            (uint64_t)(progress->parts - 1) *
                                                progress->part_report->traffic.internal);
    tear_down(&rig, split, NULL);
}

START_TEST(any_allocation_may_fail) {
    rig rig;
    set_up(&rig, ferry_clone);
    rig.training.test = (ferry_dataset){0};
    uint64_t budget = least_need(&rig);
    rig.hooks.allocations = 0;
    ferry_trainer *split = within(&rig, budget);
    long count = rig.hooks.allocations;
    /* The search compiles several times, which makes too many allocations to try them all. */
    for (long failing = 1; failing <= count; failing += 1 + count / 100) {
        rig.hooks.allocations = 0;
        rig.hooks.failing_allocation = failing;
        ferry_trainer *trainer = NULL;
        ASSERT_FAILS(create(&rig, budget, &trainer, &error), FERRY_ERROR_MEMORY, "memory");
    }
    tear_down(&rig, split, NULL);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, parts_give_the_whole_batchs_results, 0, 16);
    tcase_add_test(tests, llama_keeps_to_24_mib_at_a_batch_of_64);
    tcase_add_loop_test(tests, imported_models_are_split_too, 0, (int)COUNT_OF(imported));
    tcase_add_test(tests, the_least_need_is_exact_and_parts_are_as_few_as_fit);
    tcase_add_loop_test(tests, what_cannot_be_split_is_refused_with_its_need, 0, 6);
    tcase_add_loop_test(tests, a_part_sees_what_the_whole_batch_would, 0, 10);
    tcase_add_test(tests, barring_dropout_bars_it_in_a_part_too);
    tcase_add_loop_test(tests, a_checkpoint_resumes_under_another_budget, 0, 2);
    tcase_add_test(tests, a_failed_step_leaves_no_gradients_behind);
    tcase_add_test(tests, an_overflow_skips_the_whole_batch);
    tcase_add_loop_test(tests, traffic_is_that_of_all_parts, 0, 3);
    tcase_add_test(tests, traffic_covers_the_change_of_entry);
    tcase_add_test(tests, any_allocation_may_fail);
}
