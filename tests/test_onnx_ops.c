/* Every imported op gives ONNX Runtime's results, at a batch that is not the exported one. */
#include "formats/onnx/call.h"
#include "tests/support/onnx_bench.h"

#include <math.h>
#include <stdio.h>

enum {
    MAX_OUTPUTS = 64
};

static const char *const CASES[] = {
    "unary",         "binary",   "shapes",    "indices",         "reductions", "products",
    "windows",       "resizing", "attention", "recurrent",       "control",    "loops",
    "unsorted",      "sampling", "fused",     "fused_attention", "stand_ins",  "opset9",
    "by_row_number", "stacking", "quantize",  "quantized"};

static void open_case(onnx_bench *bench, const char *name, int batch) {
    char path[64];
    (void)snprintf(path, sizeof path, "cases/%s.%d", name, batch);
    bench_open(bench, path, FERRY_ONNX_OPTIONS(.train = NULL));
}

static void check_output(onnx_bench *bench, size_t index) {
    const char *name = ferry_onnx_output(bench->model, index)->name;
    const ferry_onnx_tensor *wanted =
        bench_stored(bench, zone_format(&bench->zone, "expected.%zu", index));
    numbers expected = numbers_of(wanted->type, wanted->shape, wanted->data);
    numbers found = bench_run(bench, "run", name);
    ck_assert_msg(shape_equal(&found.shape, &expected.shape), "'%s' is %s, not %s", name,
                  shape_phrase(&found.shape).text, shape_phrase(&expected.shape).text);
    size_t at = 0;
    while (at < found.count &&
           fabs(found.items[at] - expected.items[at]) <= 2e-6 + 1e-5 * fabs(expected.items[at])) {
        at++;
    }
    ck_assert_msg(at == found.count, "'%s'[%zu] is %.9g, not %.9g", name, at, found.items[at],
                  expected.items[at]);
}

START_TEST(outputs_are_those_of_onnx_runtime) {
    const char *name = CASES[_i / 2];
    onnx_bench bench;
    open_case(&bench, name, 1 + _i % 2);
    const ferry_onnx_tensor *sample = bench_stored(&bench, "sample");
    bench_feed(&bench, sample->type, sample->shape, sample->data);
    ferry_value x;
    ferry_entry *entry = bench_entry(&bench, "run", &x);
    size_t count = bench.model->outputs.count;
    ferry_value results[MAX_OUTPUTS];
    ferry_onnx_apply(bench.model, entry, FERRY_ONNX_EVALUATION, &x, 1, NULL, results, count);
    for (size_t i = 0; i < count; i++) {
        ferry_output(results[i], ferry_onnx_output(bench.model, i)->name);
    }
    bench_compile(&bench, FERRY_OPTIONS(.threads = 1));
    for (size_t i = 0; i < count; i++) {
        ck_assert_int_eq(ferry_type_of(results[i]), ferry_onnx_output(bench.model, i)->type);
        check_output(&bench, i);
    }
    ck_assert_msg(!strstr(bench.hooks.log, "pieces"), "%s: %s", name, bench.hooks.log);
    bench_close(&bench);
}
END_TEST

/* The other outputs need an unknown op, strings, and a branch on the weight and the data. */
START_TEST(what_the_loss_never_uses_is_no_obstacle) {
    onnx_bench bench;
    bench_open(&bench, "tuning/unused_parts", FERRY_ONNX_OPTIONS(.train = "scale_weight"));
    bench_feed(&bench, FERRY_F32, FERRY_SHAPE(1, 3), (float[]){1, 2, 3});
    bench_feed(&bench, FERRY_I64, FERRY_SHAPE(1), (int64_t[]){1});
    bench_add_training(&bench);
    bench_compile(&bench, FERRY_OPTIONS(.threads = 1));
    double first = bench_run(&bench, "train", "loss").items[0];
    ck_assert_double_lt(bench_run(&bench, "train", "loss").items[0], first);
    ferry_value inputs[2];
    (void)bench_entry(&bench, "labels", inputs);
    (void)ferry_onnx_call(bench.model, inputs[0], "label", FERRY_ONNX_EVALUATION);
    ASSERT_FAILS(ferry_program_status(bench.program, &error), FERRY_ERROR_UNSUPPORTED,
                 "lacks these ops: a tensor of ONNX's type 8 (1)");
    bench_close(&bench);
}
END_TEST

START_TEST(every_op_is_in_a_case) {
    zone zone = {0};
    map seen = {0};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        onnx_bench bench;
        open_case(&bench, CASES[i], 1);
        for (size_t node = 0; node < bench.model->nodes.count; node++) {
            ck_assert(map_put_name(&zone, &seen, bench.model->nodes.items[node].op->name, 0));
        }
        bench_close(&bench);
    }
    for (size_t i = 0; onnx_op_at(i); i++) {
        const char *name = onnx_op_at(i)->name;
        ck_assert_msg(map_find_name(&seen, name) == 0, "no case has %s", name);
    }
    zone_release(&zone);
}
END_TEST

START_TEST(every_op_is_in_the_manual) {
    mapped_file *file;
    ASSERT_OK(file_map(_i ? "docs/quantised.md" : "docs/onnx.md", false, NULL, &file, &error));
    for (size_t i = 0; onnx_op_at(i); i++) {
        if (!onnx_op_at(i)->parts != !_i) {
            continue;
        }
        const char *last_dot = strrchr(onnx_op_at(i)->name, '.');
        char word[64];
        int length =
            snprintf(word, sizeof word, "`%s`", last_dot ? last_dot + 1 : onnx_op_at(i)->name);
        ck_assert_msg(memmem(file->data, file->size, word, (size_t)length), "%s is not listed",
                      word);
    }
    mapped_file_release(file);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, outputs_are_those_of_onnx_runtime, 0, 2 * (int)COUNT_OF(CASES));
    tcase_add_test(tests, what_the_loss_never_uses_is_no_obstacle);
    tcase_add_test(tests, every_op_is_in_a_case);
    tcase_add_loop_test(tests, every_op_is_in_the_manual, 0, 2);
}
