/* A cross entropy over many classes, in slices, against the same one with its logits whole. */
#include "base/element.h"
#include "executor/runner.h"
#include "executor/verify.h"
#include "tests/support/setups.h"

#include <ferry/train.h>
#include <math.h>
#include <stdlib.h>

enum {
    CLASSES = 4500, /* two slices and a short one */
    FEATURES = 32,
    MANY_ROWS = 240, /* enough for a second sweep */
    MOST_RESULTS = 8
};

enum form {
    COLUMNS = 1 << 0, /* the weights are [features, classes] */
    NARROW = 1 << 1,
    BLOCKS = 1 << 2,
    BIAS = 1 << 3,
    TRAINED = 1 << 4,
    ADAPTED = 1 << 5,
    CAPPED = 1 << 6,
    IGNORES = 1 << 7,
    CHOOSES = 1 << 8,
    NO_GRADIENT = 1 << 9,
    ONE_ROW = 1 << 10,
    COMPUTED_LABELS = 1 << 11,
    WHOLE = 1 << 12, /* the logits are an output */
    TWICE = TRAINED | ADAPTED | CAPPED
};

static int64_t rows_of(unsigned form) {
    return form & ONE_ROW ? 1 : form & TWICE ? MANY_ROWS : 24;
}

static ferry_value variable(ferry_entry *entry, const char *name, ferry_shape shape) {
    return ferry_parameter(entry, name, FERRY_F32, shape, FERRY_NORMAL(0, 0.5));
}

/* Each block of Q8_0 has the scale 1/128. */
static ferry_value block_weights(ferry_entry *entry) {
    static uint8_t bytes[CLASSES][34];
    for (size_t at = 0; at < sizeof bytes; at++) {
        bytes[at / 34][at % 34] =
            at % 34 < 2 ? (uint8_t)(at % 34 * 0x20) : (uint8_t)(at * at % 251);
    }
    return ferry_dequantize_blocks(
        ferry_state(entry, "w", FERRY_U8, FERRY_SHAPE(CLASSES, 34), FERRY_DATA(bytes)),
        FERRY_BLOCK_Q8_0);
}

/* Appends what trains to `sources`. */
static ferry_value logits_of(unsigned form, ferry_value x, ferry_value *sources, size_t *count) {
    ferry_entry *entry = x.entry;
    ferry_shape shape =
        form & COLUMNS ? FERRY_SHAPE(FEATURES, CLASSES) : FERRY_SHAPE(CLASSES, FEATURES);
    ferry_value w =
        form & BLOCKS ? block_weights(entry)
        : form & NARROW
            ? ferry_cast(ferry_state(entry, "w", FERRY_BF16, shape, FERRY_NORMAL(0, 0.5)),
                         FERRY_F32)
            : variable(entry, "w", shape);
    ferry_value logits = form & COLUMNS ? ferry_matmul(x, w) : ferry_linear(x, w, FERRY_NONE);
    if (form & TRAINED) {
        sources[(*count)++] = w;
    }
    if (form & BIAS) {
        sources[*count] = variable(entry, "b", FERRY_SHAPE(CLASSES));
        logits = ferry_add(logits, sources[*count]);
        *count += (form & TRAINED) != 0;
    }
    if (form & ADAPTED) {
        ferry_value down = sources[(*count)++] = variable(entry, "down", FERRY_SHAPE(4, FEATURES));
        ferry_value up = sources[(*count)++] = variable(entry, "up", FERRY_SHAPE(CLASSES, 4));
        logits = ferry_add(logits, ferry_linear(ferry_linear(x, down, FERRY_NONE), up, FERRY_NONE));
    }
    return form & CAPPED ? times(ferry_tanh(times(logits, 0.125)), 8) : logits;
}

static ferry_program *head(unsigned form, const ferry_hooks *hooks) {
    static const char *const names[] = {"dx", "first", "second", "third", "fourth"};
    ferry_program *program = ferry_program_create(1, hooks);
    ferry_entry *entry = ferry_entry_create(program, "step");
    ferry_shape rows = form & ONE_ROW ? FERRY_SHAPE(1, 1) : FERRY_SHAPE(2, rows_of(form) / 2);
    ferry_value sources[COUNT_OF(names)], gradients[COUNT_OF(names)];
    ferry_value x = sources[0] =
        ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(rows.dims[0], rows.dims[1], FEATURES));
    ferry_value labels = ferry_input(entry, "labels", FERRY_I32, rows);
    ferry_value weights = ferry_input(entry, "weights", FERRY_F32, rows);
    size_t count = 1;
    ferry_value logits = logits_of(form, x, sources, &count);
    ferry_value terms = ferry_cross_entropy_each(
        logits, form & COMPUTED_LABELS ? ferry_cast(labels, FERRY_I64) : labels);
    ferry_value counted = ferry_greater(weights, ferry_scalar(weights, 0));
    ferry_value choices = ferry_argmax(logits, -1, false);
    if (form & IGNORES) {
        terms = ferry_where(counted, terms, ferry_scalar(terms, 0));
        choices = ferry_where(counted, choices, ferry_scalar(choices, 0));
    }
    ferry_output(terms, "terms");
    ferry_gradients(ferry_sum(ferry_mul(terms, weights), FERRY_ALL_AXES, false), sources, count,
                    gradients);
    for (size_t at = 0; !(form & NO_GRADIENT) && at < count; at++) {
        ferry_output(gradients[at], names[at]);
    }
    if (form & CHOOSES) {
        ferry_output(ferry_cast(choices, FERRY_F32), "choices");
    }
    if (form & WHOLE) {
        ferry_output(logits, "logits");
    }
    return program;
}

typedef struct trial {
    ferry_executor *executor;
    const ferry_report *report;
    float x[MANY_ROWS][FEATURES], weights[MANY_ROWS];
    int32_t labels[MANY_ROWS];
    ferry_fetch results[MOST_RESULTS];
    size_t rows, count;
} trial;

static trial *begin(unsigned form, const char *devices, const char *options, const char *barred) {
    trial *made = calloc(1, sizeof *made);
    ck_assert_ptr_nonnull(made);
    ferry_program *program = head(form, NULL);
    made->executor = compile_for(program, devices, options, barred);
    made->report = ferry_executor_report(made->executor, "step");
    made->rows = (size_t)rows_of(form);
    ferry_program_destroy(program);
    for (size_t row = 0; row < made->rows; row++) {
        static const int32_t edges[] = {CLASSES - 1, 0, 2047, 2048, 4095, 4096};
        made->labels[row] = row < COUNT_OF(edges) ? edges[row] : (int32_t)(row * 977 % CLASSES);
        made->weights[row] = row > 6 && row % 5 < 2 ? 0 : 1 + (float)(row % 3);
        for (size_t at = 0; at < FEATURES; at++) {
            /* Some rows have logits far beyond what exp takes. */
            made->x[row][at] = sinf((float)(row * 131 + at * at)) * (row % 7 == 3 ? 30.0F : 1.0F);
        }
    }
    for (const ferry_tensor_report *const *output = made->report->outputs; *output; output++) {
        made->results[made->count++] =
            (ferry_fetch){(*output)->name, malloc((*output)->size), (*output)->size};
    }
    return made;
}

static ferry_status try_step(trial *trial, ferry_error *error) {
    ferry_feed feeds[] = {{"x", trial->x, trial->rows * sizeof *trial->x},
                          {"labels", trial->labels, trial->rows * sizeof *trial->labels},
                          {"weights", trial->weights, trial->rows * sizeof *trial->weights}};
    return ferry_run(trial->executor, "step", feeds, COUNT_OF(feeds), trial->results, trial->count,
                     error);
}

static void end(trial *trial) {
    for (size_t at = 0; at < trial->count; at++) {
        free(trial->results[at].data);
    }
    ferry_executor_destroy(trial->executor);
    free(trial);
}

/* Relative to each result's largest element. Both trials end. */
static void assert_alike(trial *got, trial *expected, float tolerance) {
    ASSERT_OK(try_step(got, &error));
    ASSERT_OK(try_step(expected, &error));
    for (size_t index = 0; index < got->count; index++) {
        const float *a = got->results[index].data, *b = expected->results[index].data;
        size_t count = got->results[index].size / sizeof *a;
        float largest = 0;
        for (size_t at = 0; at < count; at++) {
            largest = fmaxf(largest, fabsf(b[at]));
        }
        for (size_t at = 0; at < count; at++) {
            if (!(fabsf(a[at] - b[at]) <= tolerance * largest)) {
                ck_abort_msg("%s[%zu] is %g, not %g", got->results[index].name, at, (double)a[at],
                             (double)b[at]);
            }
        }
    }
    end(got);
    end(expected);
}

/* The nodes of this op on this device that are, or are not, repetitions. */
static size_t count_ops(const trial *trial, const char *op, const char *device, bool recomputed) {
    size_t count = 0;
    for (const ferry_op_report *const *node = trial->report->ops; *node; node++) {
        count += strstr((*node)->op, op) && strcmp((*node)->device, device) == 0 &&
                 (*node)->recomputed == recomputed;
    }
    return count;
}

static const unsigned forms[] = {
    0,
    ONE_ROW | BIAS,
    COLUMNS | BIAS | IGNORES,
    NARROW | IGNORES | COMPUTED_LABELS,
    NARROW | COLUMNS,
    BLOCKS | IGNORES | CHOOSES,
    BLOCKS,
    NO_GRADIENT | CHOOSES | BIAS,
    NO_GRADIENT | CHOOSES | IGNORES | NARROW,
    TRAINED | BIAS,
    TRAINED | BIAS | COLUMNS | IGNORES,
    ADAPTED | NARROW | IGNORES,
    CAPPED | BLOCKS | BIAS,
};

START_TEST(slices_give_the_whole_loss_and_gradients) {
    unsigned form = forms[_i];
    trial *sliced = begin(form, "cpu", NULL, NULL), *whole = begin(form | WHOLE, "cpu", NULL, NULL);
    ck_assert_uint_eq(sliced->report->loss_slices, 3);
    ck_assert_uint_eq(whole->report->loss_slices, 0);
    for (const ferry_op_report *const *node = sliced->report->ops; *node; node++) {
        ck_assert(form & ONE_ROW ||
                  ferry_shape_count(&(*node)->shape) != rows_of(form) * (int64_t)CLASSES);
    }
    ck_assert((count_ops(sliced, "matmul", "cpu", true) > 0) == ((form & TWICE) != 0));
    ck_assert((count_ops(sliced, "leading", "cpu", false) > 0) == ((form & IGNORES) != 0));
    assert_alike(sliced, whole, 2e-5F);
}

START_TEST(a_second_sweep_must_repay_its_time) {
    static const struct {
        int64_t rows, features;
        size_t slices;
    } cases[] = {{128, 8, 0}, {512, 64, 2}, {512, 256, 0}, {2048, 1024, 2}};
    ferry_program *program = ferry_program_create(1, NULL);
    ferry_entry *entry = ferry_entry_create(program, "step");
    ferry_value x =
        ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(cases[_i].rows, cases[_i].features));
    ferry_value labels = ferry_input(entry, "labels", FERRY_I32, FERRY_SHAPE(cases[_i].rows));
    ferry_value w = variable(entry, "w", FERRY_SHAPE(4096, cases[_i].features)), gradient;
    ferry_value loss = ferry_cross_entropy(ferry_linear(x, w, FERRY_NONE), labels);
    ferry_gradients(loss, &w, 1, &gradient);
    ferry_output(loss, "loss");
    ferry_output(gradient, "gradient");
    ferry_executor *executor = NULL;
    ASSERT_OK(ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu", .plan_only = true), &executor,
                            &error));
    ck_assert_uint_eq(ferry_executor_report(executor, "step")->loss_slices, cases[_i].slices);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

/* A product with such a row would make its gradient NaN. */
START_TEST(an_ignored_row_is_never_multiplied) {
    trial *poisoned = begin(IGNORES, "cpu", NULL, NULL), *clean = begin(IGNORES, "cpu", NULL, NULL);
    for (size_t row = 0; row < poisoned->rows; row++) {
        poisoned->weights[row] = clean->weights[row] = _i ? 0 : clean->weights[row];
        poisoned->x[row][0] = poisoned->weights[row] > 0 ? poisoned->x[row][0] : NAN;
    }
    assert_alike(poisoned, clean, 0);
}

START_TEST(a_slice_may_have_no_possible_class) {
    trial *both[] = {begin(BIAS, "cpu", NULL, NULL), begin(BIAS | WHOLE, "cpu", NULL, NULL)};
    static float bias[CLASSES];
    for (size_t at = 0; at < CLASSES; at++) {
        bias[at] = at < 2048 ? -INFINITY : 0;
    }
    for (size_t at = 0; at < COUNT_OF(both); at++) {
        ASSERT_OK(ferry_write_state(both[at]->executor, "b", bias, sizeof bias, &error));
        for (size_t row = 0; row < both[at]->rows; row++) {
            both[at]->labels[row] = 2048 + both[at]->labels[row] / 2;
        }
    }
    assert_alike(both[0], both[1], 2e-5F);
}

START_TEST(a_label_out_of_range_is_refused) {
    trial *trial = begin(_i / 2 ? COMPUTED_LABELS : 0, "cpu", NULL, NULL);
    trial->labels[5] = _i % 2 ? CLASSES : -1;
    ASSERT_FAILS(try_step(trial, &error), FERRY_ERROR_DATA, "0 to 4499");
    end(trial);
}

START_TEST(a_simulated_accelerator_gives_the_cpus_bits) {
    static const char *const options[] = {NULL, "simnpu.mode=segment", "simnpu.mode=fused",
                                          "simnpu.dense=1 simnpu.align=64"};
    unsigned form = _i % 2 ? TRAINED | BIAS | IGNORES : IGNORES | CHOOSES;
    trial *placed = begin(form, "simnpu,cpu", options[_i / 2], NULL);
    ck_assert_uint_eq(placed->report->loss_slices, 3);
    ck_assert_uint_eq(placed->report->traffic.internal, 0);
    assert_alike(placed, begin(form, "cpu", NULL, NULL), 0);
}

START_TEST(the_black_list_keeps_its_meaning) {
    static const struct {
        const char *barred, *products, *exponentials;
        bool sliced;
    } cases[] = {{"matmul", "cpu", "simnpu", true},
                 {"cross_entropy", "simnpu", "cpu", true},
                 {"matmul,cross_entropy", "cpu", "cpu", true},
                 {"cross_entropy_grad", "simnpu", "simnpu", true},
                 {"arg_top_k", "simnpu", "simnpu", true},
                 {"exp", "simnpu", "", false}};
    trial *placed = begin(IGNORES, "simnpu,cpu", NULL, cases[_i].barred);
    ck_assert_uint_eq(placed->report->loss_slices, cases[_i].sliced ? 3 : 0);
    ck_assert_uint_eq(count_ops(placed, "matmul", cases[_i].products, false),
                      cases[_i].sliced ? 6 : 2);
    ck_assert_uint_eq(count_ops(placed, "exp", cases[_i].exponentials, false),
                      cases[_i].sliced ? 6 : 0);
    ck_assert(_i < 4 || !count_ops(placed, cases[_i].barred, "simnpu", false));
    assert_alike(placed, begin(IGNORES, "cpu", NULL, NULL), cases[_i].sliced ? 0 : 2e-5F);
}

START_TEST(a_second_sweep_runs_where_the_gradient_would) {
    trial *placed = begin(TRAINED, "simnpu,cpu", NULL, "cross_entropy_grad");
    ck_assert_uint_eq(count_ops(placed, "scatter", "cpu", false), 3);
    ck_assert_uint_eq(count_ops(placed, "matmul", "cpu", false), 0);
    assert_alike(placed, begin(TRAINED, "cpu", NULL, NULL), 0);
}

static void assert_rejected(const trial *trial) {
    ASSERT_FAILS(verify_plan(executor_plan(trial->executor), &error), FERRY_ERROR_INTERNAL,
                 "class");
}

START_TEST(the_verifier_rejects_a_missing_or_misplaced_slice) {
    trial *trial = begin(NARROW | IGNORES, "cpu", NULL, NULL);
    entry_plan *entry = executor_plan(trial->executor)->entries.items;
    size_t count = 0;
    for (plan_node *node = entry->nodes.items; node < entry->nodes.items + entry->nodes.count;
         node++) {
        const plan_node intact = *node;
        if (!intact.slice.series) {
            continue;
        }
        node->slice.series = 0;
        assert_rejected(trial);
        *node = intact;
        ferry_operand inputs[3];
        node->described.inputs = memcpy(inputs, intact.described.inputs, sizeof inputs);
        inputs[1].offset += inputs[1].offset ? -FEATURES : FEATURES;
        assert_rejected(trial);
        inputs[1] = intact.described.inputs[1];
        inputs[1].shape.dims[0]--;
        assert_rejected(trial);
        *node = intact;
        count++;
    }
    ck_assert_uint_eq(count, 6);
    end(trial);
}

START_TEST(any_allocation_may_fail) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = head(_i ? TRAINED | BIAS | IGNORES : NARROW | CHOOSES, &hooks.hooks);
    ferry_options options = FERRY_OPTIONS(.devices = "cpu", .threads = 1, .plan_only = true);
    ferry_executor *executor = NULL;
    for (hooks.failing_allocation = 1; !executor; hooks.failing_allocation++) {
        hooks.allocations = 0;
        ferry_status status = ferry_compile(program, &options, &executor, NULL);
        ck_assert_int_eq(status, hooks.allocations < hooks.failing_allocation ? FERRY_OK
                                                                              : FERRY_ERROR_MEMORY);
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    ck_assert_int_eq(hooks.live, 0);
}

/* ---- In a trainer ---- */

enum {
    TEST_ROWS = 64
};

/* A row's likeliest class is 70 times its one number. */
static ferry_value nearest(const void *context, ferry_entry *entry, const ferry_value *inputs,
                           bool training) {
    (void)context, (void)training;
    ferry_value places = times(ferry_arange(entry, FERRY_F32, CLASSES), 1.0 / 64);
    ferry_value x = ferry_mul(times(inputs[0], 70.0 / 64), scalar_parameter(entry, "gain", 1));
    ferry_value pair[] = {x, ferry_add(times(x, 0), ferry_scalar(x, 1))};
    ferry_value columns[] = {ferry_unsqueeze(times(places, 2), 1),
                             ferry_unsqueeze(ferry_neg(ferry_mul(places, places)), 1)};
    return ferry_linear(ferry_concat(pair, 2, 1), ferry_concat(columns, 2, 1), FERRY_NONE);
}

START_TEST(an_evaluation_holds_no_logits) {
    float x[TEST_ROWS];
    int64_t y[TEST_ROWS];
    for (int64_t row = 0; row < TEST_ROWS; row++) {
        x[row] = (float)(row % 32);
        y[row] = row % 4 == 0 ? -100 : row % 32 * 70 + (row % 4 == 1);
    }
    ferry_array *inputs = NULL, *labels = NULL;
    ASSERT_OK(ferry_array_wrap("x", FERRY_F32, FERRY_SHAPE(TEST_ROWS), x, NULL, &inputs, &error));
    ASSERT_OK(ferry_array_wrap("y", FERRY_I64, FERRY_SHAPE(TEST_ROWS), y, NULL, &labels, &error));
    ferry_model_input input = {"x", FERRY_F32, FERRY_SHAPE(1), 0, 0};
    ferry_model model = FERRY_MODEL(.inputs = &input, .input_count = 1, .apply = nearest);
    ferry_dataset data = {(const ferry_array *const *)&inputs, labels};
    ferry_training training =
        FERRY_TRAINING(.model = &model, .batch = TEST_ROWS, .data = data, .test = data);
    ferry_trainer *trainer = NULL;
    ASSERT_OK(
        ferry_trainer_create(&training, &FERRY_OPTIONS(.devices = "cpu"), NULL, &trainer, &error));
    const ferry_report *report = ferry_executor_report(ferry_trainer_executor(trainer), "test");
    ck_assert_uint_eq(report->loss_slices, 3);
    ck_assert_str_eq(op_named(ferry_trainer_executor(trainer), "test", "leading_matmul")->device,
                     "cpu");
    double loss = 0, accuracy = 0;
    ASSERT_OK(ferry_trainer_evaluate(trainer, &loss, &accuracy, &error));
    ck_assert_double_eq(accuracy, 2.0 / 3);
    /* The classes have a normal distribution, whose deviation is 64 / sqrt(2). */
    ck_assert_double_eq_tol(loss, log(64 * sqrt(acos(-1))), 0.01);
    ferry_trainer_destroy(trainer);
    ferry_array_close(inputs);
    ferry_array_close(labels);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, slices_give_the_whole_loss_and_gradients, 0, COUNT_OF(forms));
    tcase_add_loop_test(tests, a_second_sweep_must_repay_its_time, 0, 4);
    tcase_add_loop_test(tests, an_ignored_row_is_never_multiplied, 0, 2);
    tcase_add_test(tests, a_slice_may_have_no_possible_class);
    tcase_add_loop_test(tests, a_label_out_of_range_is_refused, 0, 4);
    tcase_add_loop_test(tests, a_simulated_accelerator_gives_the_cpus_bits, 0, 8);
    tcase_add_loop_test(tests, the_black_list_keeps_its_meaning, 0, 6);
    tcase_add_test(tests, a_second_sweep_runs_where_the_gradient_would);
    tcase_add_test(tests, the_verifier_rejects_a_missing_or_misplaced_slice);
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, 2);
    tcase_add_test(tests, an_evaluation_holds_no_logits);
}
