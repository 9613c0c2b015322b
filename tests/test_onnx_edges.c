/* Where an exported formula breaks down, or becomes one op, results and gradients are still
 * PyTorch's. */
#include "base/text.h"
#include "tests/support/onnx_bench.h"

#include <math.h>
#include <stdio.h>

enum {
    MAX_EDGE_COUNT = 128
};

static const char *const EXPORTS[] = {"edges/script",  "edges/dynamo",  "edges/default",
                                      "wholes/script", "wholes/dynamo", "wholes/default"};
enum {
    FIRST_WHOLES = 3
};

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

static size_t open_edges(onnx_bench *bench, const char *name) {
    bench_open(bench, name, FERRY_ONNX_OPTIONS(.freeze = "*"));
    size_t count = 0;
    while (ferry_onnx_output(bench->model, count)) {
        count++;
    }
    ck_assert_uint_le(count, MAX_EDGE_COUNT);
    for (size_t edge = 0; edge < count; edge++) {
        add_edge(bench, edge, count);
    }
    return count;
}

START_TEST(results_and_gradients_are_those_of_pytorch) {
    onnx_bench bench;
    size_t count = open_edges(&bench, EXPORTS[_i / 2]);
    bench_compile(&bench, FERRY_OPTIONS(.devices = _i % 2 ? "simnpu,cpu" : "cpu"));
    size_t wrong = 0;
    for (size_t edge = 0; edge < count; edge++) {
        wrong += !agrees(&bench, edge, "y") || !agrees(&bench, edge, "dx");
    }
    ck_assert_msg(wrong == 0, "%s: %zu of %zu differ", EXPORTS[_i / 2], wrong, count);
    bench_close(&bench);
}
END_TEST

/* How many of an entry's nodes have an op that matches the glob, on a device or on any. */
static size_t count_ops(const onnx_bench *bench, const char *entry, const char *glob,
                        const char *device) {
    size_t count = 0;
    for (const ferry_op_report *const *op = ferry_executor_report(bench->executor, entry)->ops; *op;
         op++) {
        count += glob_matches(glob, (*op)->op) && (!device || strcmp((*op)->device, device) == 0);
    }
    return count;
}

START_TEST(loose_ops_become_the_op_that_they_spell) {
    static const char *const wholes[] = {
        "silu", "hard_swish", "gelu", "rms_norm", "layer_norm", "attention", "grouped_attention"};
    onnx_bench bench;
    size_t count = open_edges(&bench, EXPORTS[_i]);
    bench_compile(&bench, FERRY_OPTIONS(.devices = "cpu"));
    for (size_t edge = 0; edge < count; edge++) {
        const char *name = ferry_onnx_output(bench.model, edge)->name;
        for (size_t at = 0; at < COUNT_OF(wholes); at++) {
            size_t wanted = strncmp(name, wholes[at], strlen(wholes[at])) == 0;
            ck_assert_msg(count_ops(&bench, name, wholes[at], NULL) == wanted, "%s: %s %s %s",
                          EXPORTS[_i], name, wanted ? "lacks" : "has", wholes[at]);
        }
        if (glob_matches("*attention*", name) || glob_matches("*_norm*", name)) {
            ck_assert_msg(count_ops(&bench, name, "softmax", NULL) +
                                  count_ops(&bench, name, "mean", NULL) ==
                              0,
                          "%s: %s keeps loose ops", EXPORTS[_i], name);
        }
        ck_assert(!glob_matches("rotary*", name) || count_ops(&bench, name, "concat", NULL) == 0);
    }
    bench_close(&bench);
}
END_TEST

static const struct {
    const char *name, *entry, *op;
    bool forward, backward;
} LOOSE_NAMES[] = {{"sigmoid", "silu.f", "silu", true, true},
                   {"sigmoid_grad", "silu.f", "silu", false, true},
                   {"elementwise_mul", "silu.f", "silu", true, true},
                   {"tanh", "silu.f", "silu", false, false},
                   {"Erf", "gelu.f", "gelu", true, true},
                   {"ReduceMean", "rms_norm.f", "rms_norm", true, true},
                   {"softmax", "attention_eager.f", "attention", true, true},
                   {"matmul_v2", "attention_eager.f", "attention", true, true}};

START_TEST(a_loose_name_bars_or_pins_the_op_that_stands_in) {
    onnx_bench bench;
    (void)open_edges(&bench, "wholes/dynamo");
    const char *name = LOOSE_NAMES[_i / 2].name, *entry = LOOSE_NAMES[_i / 2].entry;
    const char *op = LOOSE_NAMES[_i / 2].op;
    ferry_pin pin = {name, "cpu"};
    bench_compile(&bench, _i % 2
                              ? FERRY_OPTIONS(.devices = "simnpu,cpu", .pins = &pin, .pin_count = 1)
                              : FERRY_OPTIONS(.devices = "simnpu,cpu", .black_list = name));
    ck_assert_uint_eq(count_ops(&bench, entry, op, "cpu"), LOOSE_NAMES[_i / 2].forward);
    ck_assert_uint_eq(count_ops(&bench, entry, zone_format(&bench.zone, "%s_grad", op), "cpu"),
                      LOOSE_NAMES[_i / 2].backward);
    bench_close(&bench);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, loose_ops_become_the_op_that_they_spell, FIRST_WHOLES,
                        (int)COUNT_OF(EXPORTS));
    tcase_add_loop_test(tests, a_loose_name_bars_or_pins_the_op_that_stands_in, 0,
                        2 * (int)COUNT_OF(LOOSE_NAMES));
    tcase_add_loop_test(tests, results_and_gradients_are_those_of_pytorch, 0,
                        2 * (int)COUNT_OF(EXPORTS));
}
