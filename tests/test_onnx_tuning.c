/* What trains, new heads, modes, and saving. */
#include "base/layout.h"
#include "tests/support/onnx_bench.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#define OPTIONS FERRY_ONNX_OPTIONS
#define DEFAULTS OPTIONS(.train = NULL)
#define ON_CPU FERRY_OPTIONS(.devices = "cpu")

static const char TIED[] = "tuning/tied";
static const char RESNET[] = "families/resnet.script";

static void check_trained(const char *model, ferry_onnx_options options, const char *expected,
                          const char *warning) {
    onnx_bench bench;
    bench_open(&bench, model, options);
    ck_assert_str_eq(bench_trained(&bench), expected);
    ck_assert_int_eq(bench.hooks.warnings, warning != NULL);
    ck_assert_msg(!warning || strstr(bench.hooks.log, warning), "%s", bench.hooks.log);
    bench_close(&bench);
}

START_TEST(options_choose_the_weights_that_train) {
    check_trained(TIED, DEFAULTS, "table val_1 mix_bias ", NULL);
    check_trained(TIED, OPTIONS(.train = " temp*, table,"), "table temperature ", NULL);
    check_trained(TIED, OPTIONS(.freeze = "table"), "val_1 mix_bias ", NULL);
    check_trained(TIED, OPTIONS(.train_from = "embedded"), "val_1 mix_bias ", NULL);
    check_trained(RESNET, OPTIONS(.train = "stem.*"),
                  "stem.0.0.weight stem.0.1.weight stem.0.1.bias ", NULL);
    check_trained(RESNET, OPTIONS(.train_from = "/block/block.1/Relu_output_0", .freeze = "head.*"),
                  "block.2.0.weight block.2.1.weight block.2.1.bias ", NULL);
}
END_TEST

START_TEST(half_a_frozen_layer_is_a_warning) {
    check_trained(TIED, OPTIONS(.freeze = "val_1"), "table mix_bias ",
                  "'val_1' is frozen, but its bias 'mix_bias' still trains");
    check_trained(TIED, OPTIONS(.freeze = "mix*"), "table val_1 ",
                  "'mix_bias' is frozen, but its weight 'val_1' still trains");
    check_trained(TIED, OPTIONS(.classes = 2, .train = "table"), "table ", "stays random");
}
END_TEST

static void check_refused(const char *path, ferry_onnx_options options, const char *words) {
    ferry_onnx *model = NULL;
    ASSERT_FAILS(ferry_onnx_load(path, &options, NULL, &model, &error), FERRY_ERROR_ARGUMENT,
                 words);
    ck_assert_ptr_null(model);
}

START_TEST(options_that_do_not_fit_are_errors) {
    const char *path = "tests/onnx/families/resnet.script.onnx";
    check_refused(path, OPTIONS(.train = "head.*,head.wieght"), "did you mean 'head.weight'");
    check_refused(path, OPTIONS(.freeze = "stem"), "a glob matches whole names");
    check_refused(path, OPTIONS(.train = "*running_mean"), "only batch-norm statistics");
    check_refused(path, OPTIONS(.train_from = "/Add_output_1"), "did you mean '/Add_output_0'");
    check_refused(path, OPTIONS(.train_from = "/Add"), "its tensor is '/Add_output_0'");
    check_refused(path, OPTIONS(.train_from = "y"), "no weight would train after 'y'");
    check_refused(path, OPTIONS(.classes = -1), "classes");
}
END_TEST

static size_t count_ops(const onnx_bench *bench, const char *prefix) {
    size_t count = 0;
    for (const ferry_op_report *const *op = ferry_executor_report(bench->executor, "train")->ops;
         *op; op++) {
        count += strncmp((*op)->op, prefix, strlen(prefix)) == 0;
    }
    return count;
}

START_TEST(a_frozen_backbone_trains_a_head_of_the_users) {
    onnx_bench bench;
    bench_open(&bench, "families/resnet.dynamo", OPTIONS(.freeze = "*", .prefix = "backbone."));
    bench_feed_family(&bench, "resnet");
    ferry_value inputs[2];
    (void)bench_entry(&bench, "train", inputs);
    ferry_value features = ferry_onnx_call(bench.model, inputs[0], "view", FERRY_ONNX_TRAINING);
    ferry_value loss = ferry_cross_entropy(ferry_dense(features, "mine", 3), inputs[1]);
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.1);
    ferry_output(loss, "loss");
    ferry_minimize(loss, &optimizer);
    bench_compile(&bench, ON_CPU);

    const ferry_state_info *state = NULL;
    size_t slots = 0;
    for (size_t i = 0; (state = ferry_executor_state(bench.executor, i)); i++) {
        ck_assert_ptr_null(strstr(state->name, "head"));
        slots += state->role == FERRY_ROLE_SLOT;
    }
    ck_assert_uint_eq(slots, 2);
    ck_assert_uint_eq(count_ops(&bench, "conv"), 4);
    numbers before = bench_state(&bench, "backbone.stem.0.0.weight");
    double first = bench_run(&bench, "train", "loss").items[0];
    ck_assert_double_lt(bench_run(&bench, "train", "loss").items[0], first);
    numbers after = bench_state(&bench, "backbone.stem.0.0.weight");
    ck_assert(numbers_equal(&before, &after));
    bench_close(&bench);
}
END_TEST

/* Tracing in training mode moved the statistics, so take those that PyTorch evaluated with. */
static void restore_statistics(onnx_bench *bench) {
    onnx_bench untouched;
    bench_open(&untouched, "families/resnet.dynamo", DEFAULTS);
    const ferry_onnx_tensor *weight = NULL;
    for (size_t i = 0; (weight = ferry_onnx_weight(untouched.model, i)); i++) {
        size_t size = (size_t)ferry_shape_count(&weight->shape) * sizeof(float);
        ASSERT_OK(ferry_write_state(bench->executor, weight->name, weight->data, size, &error));
    }
    bench_close(&untouched);
}

START_TEST(batch_norm_follows_pytorch_and_evaluation_writes_nothing) {
    onnx_bench bench;
    bench_open(&bench, RESNET, DEFAULTS);
    bench_feed_family(&bench, "resnet");
    bench_add_forward(&bench, "conv", "/stem/stem.0/stem.0.0/Conv_output_0", FERRY_ONNX_TRAINING);
    bench_add_forward(&bench, "test", NULL, FERRY_ONNX_EVALUATION);
    bench_add_training(&bench);
    bench_compile(&bench, ON_CPU);
    restore_statistics(&bench);
    numbers old_mean = bench_state(&bench, "stem.0.1.running_mean");
    numbers old_variance = bench_state(&bench, "stem.0.1.running_var");

    numbers logits = bench_run(&bench, "test", "y");
    numbers labels = family_numbers("resnet", "labels");
    double loss = 0;
    for (size_t row = 0; row < labels.count; row++) {
        const double *z = logits.items + 3 * row;
        loss += (log(exp(z[0]) + exp(z[1]) + exp(z[2])) - z[(int)labels.items[row]]) / 5;
    }
    ck_assert_double_eq_tol(loss, family_numbers("resnet", "losses").items[6], 1e-6);

    numbers conv = bench_run(&bench, "conv", "y"); /* [5, 4, 8, 8] */
    double mean = 0;
    double square = 0;
    for (size_t i = 0; i < conv.count; i++) {
        double weight = i / 64 % 4 == 0 ? 1.0 / (5 * 64) : 0;
        mean += weight * conv.items[i];
        square += weight * conv.items[i] * conv.items[i];
    }
    (void)bench_run(&bench, "train", "loss");
    ck_assert_double_eq_tol(bench_state(&bench, "stem.0.1.running_mean").items[0],
                            0.9 * old_mean.items[0] + 0.1 * mean, 1e-6);
    ck_assert_double_eq_tol(bench_state(&bench, "stem.0.1.running_var").items[0],
                            0.9 * old_variance.items[0] + 0.1 * (square - mean * mean) * 320 / 319,
                            1e-6);
    bench_close(&bench);
}
END_TEST

static void feed_tokens(onnx_bench *bench) {
    bench_feed(bench, FERRY_I64, FERRY_SHAPE(6), (int64_t[]){0, 1, 2, 3, 4, 0});
    bench_feed(bench, FERRY_I64, FERRY_SHAPE(6), (int64_t[]){0, 1, 1, 0, 1, 0});
}

START_TEST(dropout_acts_only_in_training) {
    onnx_bench bench;
    bench_open(&bench, TIED, DEFAULTS);
    feed_tokens(&bench);
    bench_add_forward(&bench, "before", "squashed", FERRY_ONNX_TRAINING);
    bench_add_forward(&bench, "train", "dropped", FERRY_ONNX_TRAINING);
    bench_add_forward(&bench, "test", "dropped", FERRY_ONNX_EVALUATION);
    bench_compile(&bench, ON_CPU);
    numbers whole = bench_run(&bench, "before", "y");
    numbers tested = bench_run(&bench, "test", "y");
    numbers first = bench_run(&bench, "train", "y");
    numbers second = bench_run(&bench, "train", "y");
    ck_assert(numbers_equal(&whole, &tested));
    ck_assert(!numbers_equal(&first, &second));
    for (size_t i = 0; i < whole.count; i++) {
        ck_assert(first.items[i] == 0 || first.items[i] == 2 * whole.items[i]);
    }
    bench_close(&bench);
}
END_TEST

START_TEST(the_logits_behind_a_softmax_are_named) {
    onnx_bench bench;
    bench_open(&bench, TIED, DEFAULTS);
    ck_assert_str_eq(ferry_onnx_logits(bench.model, NULL), "logits");
    ck_assert_ptr_null(ferry_onnx_logits(bench.model, "logits"));
    ck_assert_ptr_null(ferry_onnx_logits(bench.model, "nothing"));
    bench_close(&bench);
}
END_TEST

START_TEST(plans_use_the_names_of_the_models_nodes) {
    onnx_bench bench;
    bench_open(&bench, RESNET, DEFAULTS);
    bench_feed_family(&bench, "resnet");
    bench_add_forward(&bench, "test", "/stem/stem.0/stem.0.0/Conv_output_0", FERRY_ONNX_EVALUATION);
    bench_compile(&bench, ON_CPU);
    ck_assert_str_eq(ferry_executor_report(bench.executor, "test")->ops[0]->name,
                     "stem/stem.0/stem.0.0/Conv/conv");
    bench_close(&bench);
}
END_TEST

static const struct new_head {
    const char *model, *family, *weight;
    int64_t rows, columns, inputs;
} NEW_HEADS[] = {{RESNET, "resnet", "head.weight", 7, 6, 6},
                 {"families/gru.default", "gru", "head.weight", 7, 4, 4},
                 {TIED, NULL, "classes.weight", 3, 7, 3}};

static void feed_head(onnx_bench *bench, const struct new_head *head) {
    if (head->family) {
        bench_feed_family(bench, head->family);
    } else {
        feed_tokens(bench);
    }
}

START_TEST(a_new_head_trains_and_the_saved_model_gives_the_same_outputs) {
    const struct new_head *head = &NEW_HEADS[_i];
    onnx_bench bench;
    bench_open(&bench, head->model, OPTIONS(.classes = 7));
    ck_assert_int_eq(ferry_onnx_output(bench.model, 0)->shape.dims[1], 7);
    feed_head(&bench, head);
    bench_add_training(&bench);
    bench_add_forward(&bench, "test", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&bench, ON_CPU);
    numbers fresh = bench_state(&bench, head->weight);
    ck_assert(shape_equal(&fresh.shape, &FERRY_SHAPE(head->rows, head->columns)));
    double largest = 0;
    for (size_t i = 0; i < fresh.count; i++) {
        largest = fmax(largest, fabs(fresh.items[i]) * sqrt((double)head->inputs));
    }
    ck_assert(largest > 0.7 && largest <= 1);
    numbers untrained = bench_run(&bench, "test", "y");
    for (int step = 0; step < 3; step++) {
        (void)bench_run(&bench, "train", "loss");
    }
    numbers trained = bench_run(&bench, "test", "y");
    ck_assert(!numbers_equal(&trained, &untrained));
    char path[256];
    (void)snprintf(path, sizeof path, BUILD_DIRECTORY "/saved-%d.onnx", (int)getpid());
    ASSERT_OK(ferry_onnx_save(bench.model, bench.executor, path, &error));
    ASSERT_FAILS(ferry_onnx_save(bench.model, bench.executor, "no/such/folder.onnx", &error),
                 FERRY_ERROR_FILE, "no/such/folder.onnx");
    bench_close(&bench);

    /* The saved file must need no evaluation mode, which another runtime lacks. */
    bench_open(&bench, path, DEFAULTS);
    feed_head(&bench, head);
    bench_add_forward(&bench, "test", NULL, FERRY_ONNX_AS_WRITTEN);
    bench_compile(&bench, ON_CPU);
    numbers reloaded = bench_run(&bench, "test", "y");
    ck_assert(numbers_equal(&reloaded, &trained));
    bench_close(&bench);
    ck_assert_int_eq(unlink(path), 0);
}
END_TEST

static void train_on_tied_rows(const char *model, double *losses) {
    onnx_bench bench;
    bench_open(&bench, model, DEFAULTS);
    bench_feed(&bench, FERRY_F32, FERRY_SHAPE(5, 2), (float[]){1, 2, -1, 0, 3, -2, 0, 1, 2, 2});
    bench_feed(&bench, FERRY_I64, FERRY_SHAPE(5), (int64_t[]){0, 2, 1, 1, 0});
    bench_add_training(&bench);
    bench_compile(&bench, ON_CPU);
    for (int step = 0; step < 4; step++) {
        losses[step] = bench_run(&bench, "train", "loss").items[0];
    }
    ck_assert_ptr_null(strstr(bench.hooks.log, "pieces"));
    bench_close(&bench);
}

START_TEST(a_lookup_by_row_number_trains_at_another_batch) {
    double whole[4];
    double rebuilt[4];
    train_on_tied_rows("tuning/open_batch", whole);
    train_on_tied_rows("tuning/tied_batch", rebuilt);
    for (int step = 0; step < 4; step++) {
        ck_assert_double_eq_tol(rebuilt[step], whole[step], 1e-6);
    }
    ck_assert_double_lt(whole[3], whole[0]);
}
END_TEST

START_TEST(a_node_that_is_tied_to_one_row_runs_for_each) {
    onnx_bench bench;
    bench_open(&bench, "tuning/squeezed", DEFAULTS);
    bench_feed(&bench, FERRY_F32, FERRY_SHAPE(3, 2), (float[]){1, 2, 3, 4, 5, 6});
    ferry_value x;
    (void)bench_entry(&bench, "run", &x);
    ferry_output(ferry_onnx_call(bench.model, x, NULL, FERRY_ONNX_EVALUATION), "y");
    bench_compile(&bench, ON_CPU);
    numbers y = bench_run(&bench, "run", "y");
    const double expected[] = {0, 1, 2, 0, 0, 3, 4, 0, 0, 5, 6, 0};
    ck_assert(shape_equal(&y.shape, &FERRY_SHAPE(3, 4)));
    ck_assert_mem_eq(y.items, expected, sizeof expected);
    ck_assert_ptr_nonnull(strstr(bench.hooks.log, "'y/pad' is tied to the exported batch of 1"));
    bench_close(&bench);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, options_choose_the_weights_that_train);
    tcase_add_test(tests, half_a_frozen_layer_is_a_warning);
    tcase_add_test(tests, options_that_do_not_fit_are_errors);
    tcase_add_test(tests, a_frozen_backbone_trains_a_head_of_the_users);
    tcase_add_test(tests, batch_norm_follows_pytorch_and_evaluation_writes_nothing);
    tcase_add_test(tests, dropout_acts_only_in_training);
    tcase_add_test(tests, the_logits_behind_a_softmax_are_named);
    tcase_add_test(tests, plans_use_the_names_of_the_models_nodes);
    tcase_add_loop_test(tests, a_new_head_trains_and_the_saved_model_gives_the_same_outputs, 0,
                        (int)COUNT_OF(NEW_HEADS));
    tcase_add_test(tests, a_node_that_is_tied_to_one_row_runs_for_each);
    tcase_add_test(tests, a_lookup_by_row_number_trains_at_another_batch);
}
