/* Where an exported formula breaks down, results and gradients are still PyTorch's. */
#include "tests/support/onnx_bench.h"

#include <math.h>
#include <stdio.h>

enum {
    MAX_EDGE_COUNT = 128
};

static const char *const EXPORTS[] = {"edges/script", "edges/dynamo", "edges/default"};

static const char *part_name(onnx_bench *bench, size_t edge, const char *part) {
    return zone_format(&bench->zone, "%s.%s", ferry_onnx_output(bench->model, edge)->name, part);
}

/* An entry of its own, whose point is state so that nothing is computed ahead of the run. */
static void add_edge(onnx_bench *bench, size_t edge, size_t count) {
    const char *name = ferry_onnx_output(bench->model, edge)->name;
    const ferry_onnx_tensor *point = bench_stored(bench, part_name(bench, edge, "at"));
    ferry_entry *entry = ferry_entry_create(bench->program, name);
    ferry_value inputs[MAX_EDGE_COUNT] = {0}, y, dx;
    inputs[edge] =
        ferry_parameter(entry, point->name, point->type, point->shape, FERRY_DATA(point->data));
    ferry_onnx_apply(bench->model, entry, FERRY_ONNX_TRAINING, inputs, count, &name, &y, 1);
    ferry_shape shape = ferry_shape_of(y);
    ferry_value weights = ferry_cos(ferry_arange(entry, FERRY_F32, ferry_shape_count(&shape)));
    ferry_value loss =
        ferry_sum(ferry_mul(y, ferry_reshape(weights, shape)), FERRY_ALL_AXES, false);
    ferry_gradients(loss, &inputs[edge], 1, &dx);
    ferry_output(y, "y");
    ferry_output(dx, "dx");
}

/* Prints the first element that differs. */
static bool agrees(onnx_bench *bench, size_t edge, const char *part) {
    const ferry_onnx_tensor *wanted = bench_stored(bench, part_name(bench, edge, part));
    numbers expected = numbers_of(wanted->type, wanted->shape, wanted->data);
    numbers found = bench_run(bench, ferry_onnx_output(bench->model, edge)->name, part);
    ck_assert_uint_eq(found.count, expected.count);
    for (size_t at = 0; at < found.count; at++) {
        if (!(fabs(found.items[at] - expected.items[at]) <=
              1e-5 + 1e-5 * fabs(expected.items[at]))) {
            (void)fprintf(stderr, "%s[%zu] is %.9g, not %.9g\n", wanted->name, at, found.items[at],
                          expected.items[at]);
            return false;
        }
    }
    return true;
}

START_TEST(results_and_gradients_are_those_of_pytorch) {
    onnx_bench bench;
    bench_open(&bench, EXPORTS[_i / 2], FERRY_ONNX_OPTIONS(.freeze = "*"));
    size_t count = 0;
    while (ferry_onnx_output(bench.model, count)) {
        count++;
    }
    ck_assert_uint_le(count, MAX_EDGE_COUNT);
    for (size_t edge = 0; edge < count; edge++) {
        add_edge(&bench, edge, count);
    }
    bench_compile(&bench, FERRY_OPTIONS(.devices = _i % 2 ? "simnpu,cpu" : "cpu"));
    size_t wrong = 0;
    for (size_t edge = 0; edge < count; edge++) {
        wrong += !agrees(&bench, edge, "y") || !agrees(&bench, edge, "dx");
    }
    ck_assert_msg(wrong == 0, "%s: %zu of %zu differ", EXPORTS[_i / 2], wrong, count);
    bench_close(&bench);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, results_and_gradients_are_those_of_pytorch, 0,
                        2 * (int)COUNT_OF(EXPORTS));
}
