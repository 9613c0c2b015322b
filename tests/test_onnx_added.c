/* Layers that a program builds on an imported model are in the file that it saves.
 *
 * Where SAVED_MODELS names a folder, the files stay there, for other runtimes to check. */
#include "base/layout.h"
#include "tests/support/onnx_bench.h"

#include <ferry/train.h>

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ROWS = 4,
    LENGTH = 5
};

#define ON_CPU FERRY_OPTIONS(.devices = "cpu", .threads = 1)
#define DEFAULTS FERRY_ONNX_OPTIONS(.train = NULL)

/* ---- Heads on maps [rows, 4, 4, 4], or on states [rows, length, 4] and their mask ---- */

typedef ferry_value head_builder(ferry_value x, ferry_value mask, bool training);

static ferry_value flat(ferry_value x) {
    return ferry_reshape(x, FERRY_SHAPE(ferry_shape_of(x).dims[0], -1));
}

static ferry_value perceptron(ferry_value x, ferry_value mask, bool training) {
    (void)mask;
    x = ferry_layer_norm_layer(ferry_gelu(ferry_dense(flat(x), "first", 6)), "norm", 1e-5);
    x = ferry_silu(ferry_leaky_relu(training ? ferry_dropout(x, "drop", 0.5) : x, 0.1));
    return ferry_dense(ferry_rms_norm_layer(x, "rms", 1e-5), "last", 3);
}

static ferry_value convolutional(ferry_value x, ferry_value mask, bool training) {
    (void)mask;
    const ferry_window window =
        FERRY_WINDOW(.size = FERRY_SHAPE(3), .padding = FERRY_SHAPE(1), .groups = 2);
    x = ferry_batch_norm_layer(ferry_conv_layer(x, "conv", 6, &window, true), "norm", training);
    x = ferry_max_pool(ferry_relu(x), &FERRY_WINDOW(.size = FERRY_SHAPE(2)));
    x = ferry_average_pool(x, &FERRY_WINDOW(.size = FERRY_SHAPE(2), .padding = FERRY_SHAPE(1)));
    x = ferry_log_softmax(ferry_slice(x, 1, 5, -7, -2), 1);
    return ferry_max(x, FERRY_AXES(2, 3), false);
}

static ferry_value masked_mean(ferry_value x, ferry_value mask, bool training) {
    (void)training;
    ferry_value shares = ferry_unsqueeze(ferry_cast(mask, FERRY_F32), 2);
    x = ferry_mul(ferry_tanh(ferry_dense(x, "token", 4)), shares);
    x = ferry_div(ferry_sum(x, FERRY_AXES(1), false), ferry_sum(shares, FERRY_AXES(1), false));
    return ferry_dense(x, "down", 3); /* a name that the model has too */
}

static ferry_value attentive(ferry_value x, ferry_value mask, bool training) {
    (void)training;
    ferry_value visible = ferry_unsqueeze(ferry_cast(mask, FERRY_BOOL), 1);
    ferry_value mixed = ferry_attention(ferry_dense(x, "ask", 4), x, x, visible, 0.5, true);
    ferry_value ends[] = {ferry_slice(mixed, 1, 0, 1, 1), ferry_slice(mixed, 1, -1, LENGTH, 1)};
    return ferry_dense(flat(ferry_concat(ends, 2, 2)), "last", 3);
}

static ferry_value across_rows(ferry_value x, ferry_value mask, bool training) {
    (void)mask, (void)training;
    x = flat(x);
    return ferry_dense(ferry_sub(x, ferry_mean(x, FERRY_AXES(0), true)), "last", 3);
}

static const struct head {
    const char *name, *model, *tensor;
    head_builder *build;
    int64_t batch, length; /* that the saved file declares */
    bool infers;           /* the program has an entry for inference */
} HEADS[] = {{"perceptron", "heads/maps", NULL, perceptron, -1, 2, false},
             {"inner", "heads/squeezed", "/Tanh_output_0", perceptron, -1, 2, true},
             {"fixed", "heads/squeezed.newer", "tanh", perceptron, 2, 2, true},
             {"convolutional", "heads/maps", NULL, convolutional, -1, 2, true},
             {"across_rows", "heads/maps", NULL, across_rows, ROWS, 2, true},
             {"mean", "heads/encoder", NULL, masked_mean, -1, -1, false},
             {"old_opset", "heads/encoder", NULL, perceptron, -1, LENGTH, true},
             {"attentive", "heads/encoder.newer", NULL, attentive, -1, LENGTH, true}};

/* ---- A program around one ---- */

typedef struct rig {
    onnx_bench bench;
    const struct head *head;
    size_t input_count;
    float images[ROWS * 32];
    int64_t ids[ROWS * LENGTH], mask[ROWS * LENGTH], labels[ROWS];
    const char *path;
} rig;

static void rig_open(rig *rig, const struct head *head, const char *model) {
    *rig = (struct rig){.head = head};
    bench_open(&rig->bench, model, FERRY_ONNX_OPTIONS(.prefix = "base."));
    rig->input_count = ferry_onnx_input(rig->bench.model, 1) ? 2 : 1;
    for (int i = 0; i < ROWS * 32; i++) {
        rig->images[i] = sinf((float)(i * i));
        rig->ids[i % (ROWS * LENGTH)] = i * i % 9;
        rig->mask[i % (ROWS * LENGTH)] = i % LENGTH <= i / LENGTH % ROWS + 1;
        rig->labels[i % ROWS] = i % 3;
    }
    const char *kept = getenv("SAVED_MODELS");
    rig->path = zone_format(&rig->bench.zone, "%s/%s-%d.onnx", kept ? kept : BUILD_DIRECTORY,
                            head->name, (int)getpid());
}

static ferry_entry *add_entry(rig *rig, const char *name, int64_t rows, ferry_value *inputs) {
    ferry_entry *entry = ferry_entry_create(rig->bench.program, name);
    bool text = rig->input_count == 2;
    inputs[0] = text ? ferry_input(entry, "x", FERRY_I64, FERRY_SHAPE(rows, LENGTH))
                     : ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(rows, 2, 4, 4));
    inputs[1] =
        text ? ferry_input(entry, "mask", FERRY_I64, FERRY_SHAPE(rows, LENGTH)) : FERRY_NONE;
    return entry;
}

static ferry_value apply_head(const void *context, ferry_entry *entry, const ferry_value *inputs,
                              bool training) {
    const rig *rig = context;
    ferry_value features;
    ferry_onnx_apply(rig->bench.model, entry,
                     training ? FERRY_ONNX_TRAINING : FERRY_ONNX_EVALUATION, inputs,
                     rig->input_count, &rig->head->tensor, &features, 1);
    return rig->head->build(features, inputs[rig->input_count - 1], training);
}

static void minimize(ferry_value logits) {
    ferry_value labels = ferry_input(logits.entry, "labels", FERRY_I64, FERRY_SHAPE(ROWS));
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    ferry_minimize(ferry_cross_entropy(logits, labels), &optimizer);
}

/* `scores` is NULL for a step of training. */
static void run(rig *rig, ferry_executor *executor, const char *entry, int64_t rows,
                float *scores) {
    size_t count = 0, tokens = (size_t)rows * LENGTH * sizeof(int64_t);
    ferry_feed feeds[3];
    if (rig->input_count == 2) {
        feeds[count++] = (ferry_feed){"x", rig->ids, tokens};
        feeds[count++] = (ferry_feed){"mask", rig->mask, tokens};
    } else {
        feeds[count++] = (ferry_feed){"x", rig->images, (size_t)rows * 32 * sizeof(float)};
    }
    feeds[count] = (ferry_feed){"labels", rig->labels, sizeof rig->labels};
    ferry_fetch fetch = {"logits", scores, (size_t)rows * 3 * sizeof *scores};
    ASSERT_OK(ferry_run(executor, entry, feeds, count + !scores, &fetch, scores != NULL, &error));
}

/* The saved file, with nothing added, gives the scores for fewer rows if its batch is open. */
static void check_saved(const rig *trained, const float *expected) {
    const struct head *head = trained->head;
    rig saved;
    rig_open(&saved, head, trained->path);
    const ferry_shape *declared = &ferry_onnx_input(saved.bench.model, 0)->shape;
    ck_assert_int_eq(declared->dims[0], head->batch);
    ck_assert_int_eq(declared->dims[1], head->length);
    ck_assert_str_eq(ferry_onnx_output(saved.bench.model, 0)->name, "logits");
    int64_t rows = head->batch < 0 ? ROWS - 1 : head->batch;
    ferry_value inputs[2], logits;
    ferry_onnx_apply(saved.bench.model, add_entry(&saved, "run", rows, inputs),
                     FERRY_ONNX_AS_WRITTEN, inputs, saved.input_count, NULL, &logits, 1);
    ferry_output(logits, "logits");
    bench_compile(&saved.bench, ON_CPU);
    float scores[ROWS * 3];
    run(&saved, saved.bench.executor, "run", rows, scores);
    for (int64_t i = 0; i < rows * 3; i++) {
        ck_assert_double_eq_tol(scores[i], expected[i], 2e-5);
    }
    bench_close(&saved.bench);
    ck_assert(getenv("SAVED_MODELS") || unlink(trained->path) == 0);
}

/* The scores come from a second program, since the first may have no entry that gives them. */
static void infer_with_weights_of(rig *trained, ferry_executor *executor, float *scores) {
    rig other;
    rig_open(&other, trained->head, trained->head->model);
    ferry_value inputs[2];
    ferry_entry *entry = add_entry(&other, "infer", ROWS, inputs);
    ferry_output(apply_head(&other, entry, inputs, false), "logits");
    bench_compile(&other.bench, ON_CPU);
    const ferry_state_info *state = NULL;
    for (size_t i = 0; (state = ferry_executor_state(other.bench.executor, i)); i++) {
        void *data = zone_allocate(&other.bench.zone, state->size, 1);
        ASSERT_OK(ferry_read_state(executor, state->name, data, state->size, &error));
        ASSERT_OK(ferry_write_state(other.bench.executor, state->name, data, state->size, &error));
    }
    run(&other, other.bench.executor, "infer", ROWS, scores);
    bench_close(&other.bench);
}

START_TEST(a_saved_head_gives_the_scores_that_it_was_trained_to) {
    rig rig;
    rig_open(&rig, &HEADS[_i], HEADS[_i].model);
    ferry_value inputs[2];
    if (rig.head->infers) {
        int64_t rows = rig.head->batch == ROWS ? ROWS : 1;
        ferry_output(apply_head(&rig, add_entry(&rig, "infer", rows, inputs), inputs, false),
                     "logits");
    }
    minimize(apply_head(&rig, add_entry(&rig, "train", ROWS, inputs), inputs, true));
    bench_compile(&rig.bench, ON_CPU);
    for (int step = 0; step < 3; step++) {
        run(&rig, rig.bench.executor, "train", ROWS, NULL);
    }
    float scores[ROWS * 3];
    infer_with_weights_of(&rig, rig.bench.executor, scores);
    ASSERT_OK(ferry_onnx_save(rig.bench.model, rig.bench.executor, rig.path, &error));
    check_saved(&rig, scores);
    bench_close(&rig.bench);
}
END_TEST

START_TEST(a_trainers_head_is_saved_for_inference_with_its_preparation) {
    struct head head = {"trainer", "heads/maps", NULL, convolutional, -1, .length = 2};
    rig rig;
    rig_open(&rig, &head, head.model);
    ferry_array *images = NULL, *labels = NULL;
    ASSERT_OK(ferry_array_wrap("images", FERRY_F32, FERRY_SHAPE(ROWS, 2, 4, 4), rig.images, NULL,
                               &images, &error));
    ASSERT_OK(ferry_array_wrap("labels", FERRY_I64, FERRY_SHAPE(ROWS), rig.labels, NULL, &labels,
                               &error));
    ferry_model_input input = {"picture", FERRY_F32, .shape = FERRY_SHAPE(2, 4, 4)};
    ferry_model model =
        FERRY_MODEL(.inputs = &input, .input_count = 1, .apply = apply_head, .context = &rig);
    ferry_training training =
        FERRY_TRAINING(.model = &model, .batch = ROWS, .mean = &(double){0.25}, .mean_count = 1,
                       .data = {(const ferry_array *[]){images}, labels});
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(&training, &ON_CPU, NULL, &trainer, &error));
    ASSERT_OK(ferry_trainer_run(trainer, &FERRY_SCHEDULE(.steps = 3), &error));
    float scores[ROWS * 3];
    infer_with_weights_of(&rig, ferry_trainer_executor(trainer), scores);
    ASSERT_OK(ferry_onnx_save(rig.bench.model, ferry_trainer_executor(trainer), rig.path, &error));

    onnx_bench saved;
    bench_open(&saved, rig.path, DEFAULTS);
    ferry_array *prepared = NULL;
    float row[32];
    ASSERT_OK(ferry_array_prepare(&FERRY_TRAINING(.onnx = saved.model), 0, images, 0, 1, NULL,
                                  &prepared, &error));
    ASSERT_OK(ferry_array_read(prepared, FERRY_F32, row, sizeof row, &error));
    ck_assert_float_eq(row[1], rig.images[1] - 0.25F);
    ferry_array_close(prepared);
    bench_close(&saved);

    check_saved(&rig, scores);
    ferry_trainer_destroy(trainer);
    ferry_array_close(images);
    ferry_array_close(labels);
    bench_close(&rig.bench);
}
END_TEST

START_TEST(each_allocation_of_the_compile_and_the_save_may_fail) {
    rig rig;
    ferry_value inputs[2];
    rig_open(&rig, &HEADS[COUNT_OF(HEADS) - 1], "heads/encoder");
    ferry_output(apply_head(&rig, add_entry(&rig, "infer", 2, inputs), inputs, false), "logits");
    test_hooks *hooks = &rig.bench.hooks;
    ferry_status status = FERRY_ERROR_MEMORY;
    for (long failing = 1; status == FERRY_ERROR_MEMORY; failing++) {
        ferry_executor *executor = NULL;
        hooks->failing_allocation = hooks->allocations + failing;
        status = ferry_compile(rig.bench.program, &ON_CPU, &executor, NULL);
        status = status == FERRY_OK ? ferry_onnx_save(rig.bench.model, executor, rig.path, NULL)
                                    : status;
        ferry_executor_destroy(executor);
    }
    ck_assert_int_eq(status, FERRY_OK);
    ck_assert_int_eq(unlink(rig.path), 0);
    bench_close(&rig.bench);
}
END_TEST

/* ---- What a file cannot hold ---- */

static void check_refused(rig *rig, ferry_status status, const char *words) {
    bench_compile(&rig->bench, ON_CPU);
    ASSERT_FAILS(ferry_onnx_save(rig->bench.model, rig->bench.executor, rig->path, &error), status,
                 words);
    ck_assert_int_ne(access(rig->path, F_OK), 0);
    ASSERT_OK(ferry_onnx_save_part(rig->bench.model, rig->bench.executor, rig->path, &error));
    ck_assert_int_eq(unlink(rig->path), 0);
    bench_close(&rig->bench);
}

START_TEST(nothing_that_trains_is_left_out_in_silence) {
    rig rig;
    ferry_value inputs[2];
    rig_open(&rig, &(struct head){"refused", .build = convolutional}, "heads/maps");
    minimize(apply_head(&rig, add_entry(&rig, "train", ROWS, inputs), inputs, true));
    check_refused(&rig, FERRY_ERROR_UNSUPPORTED, "add an entry for inference");

    rig_open(&rig, &HEADS[0], "heads/maps");
    ferry_entry *entry = add_entry(&rig, "train", ROWS, inputs);
    inputs[0] = ferry_dense(inputs[0], "before", 4);
    minimize(apply_head(&rig, entry, inputs, true));
    check_refused(&rig, FERRY_ERROR_ARGUMENT, "would lack 'before.weight'");

    rig_open(&rig, &HEADS[0], "heads/maps");
    entry = add_entry(&rig, "train", ROWS, inputs);
    ferry_value first = apply_head(&rig, entry, inputs, false);
    inputs[0] = ferry_neg(inputs[0]);
    minimize(ferry_add(first, apply_head(&rig, entry, inputs, false)));
    check_refused(&rig, FERRY_ERROR_UNSUPPORTED, "this one on other inputs");

    rig_open(&rig, &HEADS[0], "heads/maps");
    first = apply_head(&rig, add_entry(&rig, "train", ROWS, inputs), inputs, true);
    minimize(ferry_fmod(first, ferry_scalar(first, 2)));
    check_refused(&rig, FERRY_ERROR_UNSUPPORTED, "cannot write the op 'fmod'");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_saved_head_gives_the_scores_that_it_was_trained_to, 0,
                        (int)COUNT_OF(HEADS));
    tcase_add_test(tests, a_trainers_head_is_saved_for_inference_with_its_preparation);
    tcase_add_test(tests, each_allocation_of_the_compile_and_the_save_may_fail);
    tcase_add_test(tests, nothing_that_trains_is_left_out_in_silence);
}
