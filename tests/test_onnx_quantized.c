/* Models from ONNX Runtime's quantiser: their results, gradients, plans, new heads and saves. */
#include "formats/onnx/model.h"
#include "tests/support/mock.h"
#include "tests/support/onnx_bench.h"
#include "tests/support/scratch.h"

#include <ferry/ferry.h>
#include <math.h>

#define CONV_OPS                                                                                   \
    "quantize quantized_conv quantized_max_pool quantized_conv quantized_add quantized_mean "      \
    "quantized_matmul dequantize "
#define DENSE_LAYER "quantize quantized_matmul quantized_add dequantize "
#define CONV_HEAD "fc_weight fc_bias "
#define DENSE_HEAD "last_weight last_bias "

static const struct quantized_model {
    const char *name;
    const char *ops;     /* those of its forward pass that are not elementwise, in order */
    const char *trained; /* with a new head */
} MODELS[] = {{"conv.qdq", CONV_OPS, CONV_HEAD},
              {"conv.qop", CONV_OPS, CONV_HEAD},
              {"conv.dynamic",
               "dynamic_quantize quantized_conv max_pool dynamic_quantize quantized_conv mean "
               "dynamic_quantize quantized_matmul ",
               "stem_bias depth_bias fc_bias fc_weight "},
              {"dense.qdq", DENSE_LAYER DENSE_LAYER "softmax quantize dequantize ", DENSE_HEAD},
              {"dense.qop", DENSE_LAYER DENSE_LAYER "softmax quantize dequantize ", DENSE_HEAD},
              {"dense.dynamic",
               "dynamic_quantize quantized_matmul dynamic_quantize quantized_matmul softmax ",
               "first_bias last_bias last_weight "},
              {"dense.fake",
               "quantize quantize quantized_matmul quantize dequantize quantize dequantized_matmul "
               "quantize dequantize ",
               "1.weight 1.bias 3.weight 3.bias "},
              {"dense.nbits", "dequantized_matmul dequantized_matmul softmax ",
               "first_bias last_bias last_weight "}};

static void open_model(onnx_bench *bench, const char *name, ferry_onnx_options options) {
    zone zone = {0};
    bench_open(bench, zone_format(&zone, "quantized/%s", name), options);
    zone_release(&zone);
    const ferry_onnx_tensor *sample = bench_stored(bench, "sample");
    bench_feed(bench, sample->type, sample->shape, sample->data);
}

static void assert_is_stored(onnx_bench *bench, const numbers *found, const char *name) {
    const ferry_onnx_tensor *stored = bench_stored(bench, name);
    numbers expected = numbers_of(stored->type, stored->shape, stored->data);
    ck_assert_uint_eq(found->count, expected.count);
    double largest = 0;
    for (size_t at = 0; at < found->count; at++) {
        largest = fmax(largest, fabs(expected.items[at]));
    }
    ck_assert_double_gt(largest, 0);
    for (size_t at = 0; at < found->count; at++) {
        ck_assert_msg(fabs(found->items[at] - expected.items[at]) <= 1e-5 * largest,
                      "%s[%zu] is %.9g, not %.9g", name, at, found->items[at], expected.items[at]);
    }
}

static const char *heavy_ops(onnx_bench *bench, const char *entry) {
    const char *names = "";
    for (const ferry_op_report *const *op = ferry_executor_report(bench->executor, entry)->ops; *op;
         op++) {
        bool light = op_find((*op)->op)->traits & OP_ELEMENTWISE;
        names = light ? names : zone_format(&bench->zone, "%s%s ", names, (*op)->op);
    }
    return names;
}

START_TEST(integer_ops_give_onnx_runtimes_result) {
    const struct quantized_model *model = &MODELS[_i / 2];
    onnx_bench bench;
    open_model(&bench, model->name, FERRY_ONNX_OPTIONS(.train = NULL));
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&bench, FERRY_OPTIONS(.no_folding = _i % 2));
    numbers y = bench_run(&bench, "run", "y");
    assert_is_stored(&bench, &y, "expected");
    ck_assert_str_eq(heavy_ops(&bench, "run"), model->ops);
    bench_close(&bench);
}

static void add_gradient(onnx_bench *bench) {
    ferry_value x, dx;
    ferry_entry *entry = bench_entry(bench, "gradient", &x);
    ferry_value y = ferry_onnx_call(bench->model, x, NULL, FERRY_ONNX_TRAINING);
    y = ferry_reshape(y, FERRY_SHAPE(-1));
    ferry_value weights = ferry_cos(ferry_arange(entry, FERRY_F32, ferry_shape_of(y).dims[0]));
    ferry_gradients(ferry_sum(ferry_mul(y, weights), FERRY_ALL_AXES, false), &x, 1, &dx);
    ferry_output(dx, "dx");
}

START_TEST(gradients_are_those_of_fake_quantisation) {
    onnx_bench bench;
    open_model(&bench, MODELS[_i / 2].name, FERRY_ONNX_OPTIONS(.train = NULL));
    add_gradient(&bench);
    bench_compile(&bench, FERRY_OPTIONS(.devices = _i % 2 ? "simnpu,cpu" : "cpu"));
    numbers dx = bench_run(&bench, "gradient", "dx");
    assert_is_stored(&bench, &dx, "gradient");
    bench_close(&bench);
}

START_TEST(a_file_with_one_row_measures_each_rows_range) {
    onnx_bench bench;
    open_model(&bench, "dense.dynamic", FERRY_ONNX_OPTIONS(.train = NULL));
    bench.model->inputs.items[0].info.shape.dims[0] = 1;
    bench.model->inputs.items[0].info.symbols[0] = NULL;
    bench_add_forward(&bench, "all", NULL, FERRY_ONNX_EVALUATION);
    ferry_value x;
    bench_entry(&bench, "third", &x);
    x = ferry_slice(x, 0, 2, 3, 1);
    ferry_output(ferry_onnx_call(bench.model, x, NULL, FERRY_ONNX_EVALUATION), "y");
    bench_compile(&bench, FERRY_OPTIONS(.threads = 1));
    numbers all = bench_run(&bench, "all", "y"), third = bench_run(&bench, "third", "y");
    ck_assert_uint_eq(all.count, 4 * third.count);
    ck_assert_mem_eq(all.items + 2 * third.count, third.items, third.count * sizeof *all.items);
    bench_close(&bench);
}

/* ---- A new head ---- */

static size_t count_levels(const ferry_onnx *model, const ferry_onnx *original) {
    size_t count = 0;
    for (size_t i = 0; ferry_onnx_weight(model, i); i++) {
        const ferry_onnx_tensor *weight = ferry_onnx_weight(model, i);
        if (type_is(weight->type, TYPES_INTEGER)) {
            const Onnx__Tensor *was = model_stored(original, model_tensor(original, weight->name));
            ck_assert_mem_eq(weight->data, was->raw.data, was->raw.len);
            ck_assert(!weight->trained &&
                      model->tensors.items[model_tensor(model, weight->name)].uses);
            count++;
        }
    }
    return count;
}

START_TEST(a_float_head_trains_and_is_saved_with_the_levels) {
    onnx_bench bench, saved, original;
    open_model(&original, MODELS[_i].name, FERRY_ONNX_OPTIONS(.train = NULL));
    open_model(&bench, MODELS[_i].name, FERRY_ONNX_OPTIONS(.classes = 5));
    ck_assert_str_eq(bench_trained(&bench), MODELS[_i].trained);
    bench_feed(&bench, FERRY_I64, FERRY_SHAPE(4), (int64_t[]){4, 0, 3, 4});
    bench_add_training(&bench);
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&bench, FERRY_OPTIONS(.threads = 1));
    double first = bench_run(&bench, "train", "loss").items[0], last = first;
    for (int step = 0; step < 10; step++) {
        last = bench_run(&bench, "train", "loss").items[0];
    }
    ck_assert_double_lt(last, first - 0.02);
    numbers y = bench_run(&bench, "run", "y");
    ck_assert(shape_equal(&y.shape, &FERRY_SHAPE(4, 5)));
    const char *path = scratch_path("tuned.onnx");
    ASSERT_OK(ferry_onnx_save(bench.model, bench.executor, path, &error));

    bench_open(&saved, path, FERRY_ONNX_OPTIONS(.train = NULL));
    bench_feed(&saved, FERRY_F32, bench.inputs[0].shape, bench.inputs[0].feed.data);
    bench_add_forward(&saved, "run", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&saved, FERRY_OPTIONS(.threads = 1));
    numbers again = bench_run(&saved, "run", "y");
    ck_assert(numbers_equal(&y, &again));
    ck_assert_str_eq(bench_trained(&saved), MODELS[_i].trained);
    size_t kept = count_levels(saved.model, original.model);
    size_t all = count_levels(original.model, original.model);
    ck_assert(strstr(MODELS[_i].name, "fake") ? all == 0 : kept > 0 && kept < all);
    bench_close(&saved);
    bench_close(&bench);
    bench_close(&original);
}

/* The file was quantised with reduce_range, so its levels are within 64. */
START_TEST(saving_full_range_weights_warns_of_saturation) {
    onnx_bench bench;
    open_model(&bench, "conv.qdq", FERRY_ONNX_OPTIONS(.classes = 5));
    const ferry_onnx *model = bench.model;
    model_stored(model, model_tensor(model, "stem_weight_quantized"))->raw.data[3] =
        (uint8_t)(64 + _i);
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&bench, FERRY_OPTIONS(.threads = 1));
    ASSERT_OK(ferry_onnx_save(model, bench.executor, scratch_path("tuned.onnx"), &error));
    ck_assert_int_eq(strstr(bench.hooks.log, "x64quantprecision") != NULL, _i);
    bench_close(&bench);
}

START_TEST(quantised_weights_cannot_be_made_to_train) {
    ferry_onnx *model = NULL;
    ASSERT_FAILS(ferry_onnx_load("tests/onnx/quantized/conv.qdq.onnx",
                                 &FERRY_ONNX_OPTIONS(.train = "fc_*"), NULL, &model, &error),
                 FERRY_ERROR_ARGUMENT, "'fc_*' matches only quantised weights");
    onnx_bench bench;
    open_model(&bench, "conv.qdq", FERRY_ONNX_OPTIONS(.train = NULL));
    bench_feed(&bench, FERRY_I64, FERRY_SHAPE(4), (int64_t[]){0, 1, 2, 0});
    bench_add_training(&bench);
    ASSERT_FAILS(ferry_program_status(bench.program, &error), FERRY_ERROR_PROGRAM, "--classes");
    bench_close(&bench);
}

START_TEST(a_last_softmax_is_seen_behind_its_conversions) {
    onnx_bench bench;
    open_model(&bench, "dense.qdq", FERRY_ONNX_OPTIONS(.train = NULL));
    ck_assert_str_eq(ferry_onnx_logits(bench.model, NULL), "logits_DequantizeLinear_Output");
    bench_close(&bench);
}

START_TEST(a_quantised_softmax_has_real_logits) {
    onnx_bench bench;
    open_model(&bench, "dense.qop", FERRY_ONNX_OPTIONS(.train = NULL));
    const char *name = ferry_onnx_logits(bench.model, NULL);
    ck_assert_str_eq(name, "logits_quantized/real");
    bench_add_forward(&bench, "logits", name, FERRY_ONNX_EVALUATION);
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&bench, FERRY_OPTIONS(.threads = 1));
    numbers logits = bench_run(&bench, "logits", "y"), y = bench_run(&bench, "run", "y");
    size_t classes = (size_t)y.shape.dims[1];
    double total = 0;
    for (size_t at = 0; at < classes; at++) {
        total += exp(logits.items[at]);
    }
    for (size_t at = 0; at < classes; at++) {
        ck_assert_double_eq_tol(exp(logits.items[at]) / total, y.items[at], 1.0 / 256);
    }
    float scores[] = {0.25F, 0.75F};
    ck_assert_double_eq(ferry_onnx_classify(bench.model, FERRY_F32, scores, 2).probability, 0.75);
    bench_close(&bench);
}

/* ---- Placement ---- */

/* The mock says that it supports every node, as a plugin that knows no quantisation may. */
START_TEST(a_device_that_does_not_ask_is_offered_no_quantised_node) {
    onnx_bench bench;
    open_model(&bench, "conv.qdq", FERRY_ONNX_OPTIONS(.train = NULL));
    add_gradient(&bench);
    bench_compile(&bench,
                  FERRY_OPTIONS(.devices = "mock,cpu", .drivers = mock_drivers, .driver_count = 1));
    size_t on_mock = 0;
    for (const ferry_op_report *const *op = ferry_executor_report(bench.executor, "gradient")->ops;
         *op; op++) {
        bool quantized = op_find((*op)->op)->quantization;
        ck_assert(!quantized || strcmp((*op)->device, "cpu") == 0);
        ck_assert(!quantized || strstr((*op)->reason, "mock has no quantised tensors"));
        on_mock += strcmp((*op)->device, "mock") == 0;
    }
    ck_assert_uint_gt(on_mock, 0);
    numbers dx = bench_run(&bench, "gradient", "dx");
    assert_is_stored(&bench, &dx, "gradient");
    bench_close(&bench);
}

static const struct barring {
    const char *model, *name, *op;
} BARRINGS[] = {{"conv.qdq", "Conv", "quantized_conv"},
                {"conv.qdq", "depthwise_conv2d", "quantized_conv"},
                {"conv.qdq", "elementwise_add", "quantized_add"},
                {"conv.qdq", "GlobalAveragePool", "quantized_mean"},
                {"conv.qdq", "quantize_linear", "quantize"},
                {"conv.qdq", "DequantizeLinear", "dequantize"},
                {"conv.qop", "QLinearConv", "quantized_conv"},
                {"conv.qop", "conv2d", "quantized_conv"},
                {"conv.qop", "pool2d", "quantized_mean"},
                {"conv.qop", "MaxPool", "quantized_max_pool"},
                {"conv.qop", "QGemm", "quantized_matmul"},
                {"dense.dynamic", "MatMulInteger", "quantized_matmul"},
                {"dense.dynamic", "matmul_v2", "quantized_matmul"},
                {"dense.dynamic", "DynamicQuantizeLinear", "dynamic_quantize"},
                {"dense.nbits", "MatMulNBits", "dequantized_matmul"},
                {"dense.nbits", "weight_only_linear", "dequantized_matmul"}};

START_TEST(names_from_onnx_and_paddle_bar_the_integer_ops) {
    const struct barring *barring = &BARRINGS[_i];
    onnx_bench bench;
    open_model(&bench, barring->model, FERRY_ONNX_OPTIONS(.train = NULL));
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&bench, FERRY_OPTIONS(.devices = "simnpu,cpu", .black_list = barring->name));
    size_t barred = 0;
    for (const ferry_op_report *const *op = ferry_executor_report(bench.executor, "run")->ops; *op;
         op++) {
        bool named = strcmp((*op)->op, barring->op) == 0;
        ck_assert_msg(!named || strstr((*op)->reason, "barred"), "%s: %s", (*op)->name,
                      (*op)->reason);
        barred += named;
    }
    ck_assert_uint_gt(barred, 0);
    bench_close(&bench);
}

START_TEST(a_plans_names_can_be_pinned) {
    onnx_bench bench;
    open_model(&bench, MODELS[_i].name, FERRY_ONNX_OPTIONS(.train = NULL));
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    ferry_pin pin = {strstr(MODELS[_i].ops, "quantized_conv") ? "quantized_conv" : "matmul", "cpu"};
    bench_compile(&bench, FERRY_OPTIONS(.devices = "simnpu,cpu", .pins = &pin, .pin_count = 1));
    const char *path = scratch_path("table.txt");
    ferry_assignment *table = NULL;
    ASSERT_OK(ferry_assignment_save(bench.executor, path, &error));
    ASSERT_OK(ferry_assignment_load(path, NULL, &table, &error));
    ferry_executor_destroy(bench.executor);
    bench_compile(&bench, FERRY_OPTIONS(.devices = "simnpu,cpu", .assignment = table));
    ck_assert_msg(!strstr(bench.hooks.log, "ignored"), "%s", bench.hooks.log);
    ferry_assignment_destroy(table);
    bench_close(&bench);
}

START_TEST(each_allocation_of_a_compile_may_fail) {
    onnx_bench bench;
    open_model(&bench, _i ? "dense.dynamic" : "conv.qop", FERRY_ONNX_OPTIONS(.train = NULL));
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    ferry_options options = FERRY_OPTIONS(.devices = "cpu", .threads = 1);
    for (long failing = 1; !bench.executor; failing++) {
        bench.hooks.failing_allocation = bench.hooks.allocations + failing;
        ferry_status status = ferry_compile(bench.program, &options, &bench.executor, NULL);
        ck_assert(status == FERRY_OK || status == FERRY_ERROR_MEMORY);
    }
    bench.hooks.failing_allocation = 0;
    numbers y = bench_run(&bench, "run", "y");
    assert_is_stored(&bench, &y, "expected");
    bench_close(&bench);
}

void add_tests(TCase *tests) {
    int count = (int)COUNT_OF(MODELS);
    scratch_use(tests);
    tcase_add_loop_test(tests, integer_ops_give_onnx_runtimes_result, 0, 2 * count);
    tcase_add_loop_test(tests, gradients_are_those_of_fake_quantisation, 0, 2 * count);
    tcase_add_test(tests, a_file_with_one_row_measures_each_rows_range);
    tcase_add_loop_test(tests, a_float_head_trains_and_is_saved_with_the_levels, 0, count);
    tcase_add_loop_test(tests, saving_full_range_weights_warns_of_saturation, 0, 2);
    tcase_add_test(tests, quantised_weights_cannot_be_made_to_train);
    tcase_add_test(tests, a_last_softmax_is_seen_behind_its_conversions);
    tcase_add_test(tests, a_quantised_softmax_has_real_logits);
    tcase_add_test(tests, a_device_that_does_not_ask_is_offered_no_quantised_node);
    tcase_add_loop_test(tests, names_from_onnx_and_paddle_bar_the_integer_ops, 0,
                        (int)COUNT_OF(BARRINGS));
    tcase_add_loop_test(tests, a_plans_names_can_be_pinned, 0, count);
    tcase_add_loop_test(tests, each_allocation_of_a_compile_may_fail, 0, 2);
}
