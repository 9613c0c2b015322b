/* An op that stands in for loose nodes loses nothing that could be asked of them. */
#include "tests/support/onnx_bench.h"
#include "tests/support/setups.h"

#include <ferry/ferry.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define SOFTMAX "layer/self_attn/Softmax/softmax"
#define PRODUCT "layer/self_attn/MatMul_1/matmul"
#define SIGMOID "expand/expand.3/Sigmoid/sigmoid"

static void train_with(onnx_bench *bench, const char *family, const char *table,
                       const char *black_list, bool expected) {
    char name[64];
    (void)snprintf(name, sizeof name, "families/%s.script", family);
    bool transformer = strcmp(family, "transformer") == 0;
    bench_open(bench, name, FERRY_ONNX_OPTIONS(.train = transformer ? "+summary,+position" : NULL));
    bench_feed_family(bench, family);
    ferry_assignment *assignment = NULL;
    ASSERT_OK(ferry_assignment_parse(table, strlen(table), NULL, &assignment, &error));
    ferry_options options =
        FERRY_OPTIONS(.devices = "simnpu,cpu", .assignment = assignment, .black_list = black_list);
    if (expected) {
        ASSERT_OK(ferry_onnx_expect_pins(bench->program, &options, &error));
    }
    bench_add_training(bench);
    bench_compile(bench, options);
    ferry_assignment_destroy(assignment);
    numbers losses = family_numbers(family, "losses");
    for (int step = 0; step < 2; step++) {
        ck_assert_double_eq_tol(bench_run(bench, "train", "loss").items[0] / losses.items[step], 1,
                                2e-5);
    }
}

/* Whether the op, or all the parts of its decomposition, are on the CPU. There must be some.
 * The second of the GRU's layers is left out. */
static bool is_on_cpu(const onnx_bench *bench, const char *name) {
    size_t count = 0, on_cpu = 0;
    for (const ferry_op_report *const *op = ferry_executor_report(bench->executor, "train")->ops;
         *op; op++) {
        const char *whole = (*op)->decomposed_from ? (*op)->decomposed_from : (*op)->op;
        if ((strcmp(whole, name) == 0 || strcmp((*op)->name, name) == 0) &&
            !strstr((*op)->name, "/GRU_1/")) {
            count++;
            on_cpu += strcmp((*op)->device, "cpu") == 0;
        }
    }
    ck_assert_msg(count > 0 && on_cpu % count == 0, "%zu of %zu are on the CPU", on_cpu, count);
    return on_cpu > 0;
}

static const struct {
    const char *family, *op, *table, *black_list;
    bool forward, backward, warns;
} PASSED[] = {{"transformer", "attention", "node " SOFTMAX " cpu", .forward = true},
              {"transformer", "attention", SOFTMAX "_grad/softmax_grad cpu", .backward = true},
              {"transformer", "attention", "*/Softmax/* cpu\n* simnpu", NULL, true, true, true},
              {"transformer", "attention", "layer/* simnpu\n*/Softmax/* cpu", .warns = true},
              {"transformer", "attention", "entry train\n" PRODUCT " simnpu\n" SOFTMAX " cpu",
               .forward = true, .warns = true},
              {"transformer", "attention", "matmul simnpu\nsoftmax cpu", NULL, true, true, true},
              {"transformer", "attention", "matmul simnpu", "softmax", true, true, false},
              {"mobilenet", "silu", SIGMOID " cpu", .forward = true},
              {"sensor", "resample", "7/Resize/gather_2 cpu", .forward = true},
              {"gru", "recurrence", "cell/GRU/tanh_2 cpu", .forward = true},
              {"gru", "recurrence", "node cell/GRU/tanh_2_grad/tanh_grad cpu", .backward = true},
              {"gru", "recurrence", "cell/GRU/matmul cpu", .forward = false},
              {"gru", "recurrence", "elementwise_mul cpu", .forward = true, .backward = true}};

START_TEST(a_pin_on_a_loose_node_passes_to_its_op) {
    onnx_bench bench;
    train_with(&bench, PASSED[_i].family, PASSED[_i].table, PASSED[_i].black_list, false);
    ck_assert_int_eq(is_on_cpu(&bench, PASSED[_i].op), PASSED[_i].forward);
    ck_assert_int_eq(is_on_cpu(&bench, zone_format(&bench.zone, "%s_grad", PASSED[_i].op)),
                     PASSED[_i].backward);
    ck_assert_msg((strstr(bench.hooks.log, "pin") != NULL) == PASSED[_i].warns, "%s",
                  bench.hooks.log);
    bench_close(&bench);
}
END_TEST

static const struct {
    const char *family, *table, *black_list, *on_cpu, *elsewhere;
} EXPECTED[] = {{"transformer", "node " SOFTMAX " cpu", NULL, SOFTMAX, PRODUCT},
                {"transformer", SOFTMAX "_grad/softmax_grad cpu", NULL, "softmax_grad", SOFTMAX},
                {"transformer", "*/softmax_grad/* cpu", NULL, "softmax_grad", SOFTMAX},
                {"transformer", "matmul simnpu\nsoftmax cpu", NULL, SOFTMAX, PRODUCT},
                {"transformer", "matmul_v2 simnpu", "softmax", SOFTMAX, PRODUCT},
                {"transformer", "attention cpu\nmatmul simnpu", NULL, "attention", "matmul"},
                {"gru", "op sigmoid cpu", NULL, "sigmoid", "cell/GRU/tanh"}};

START_TEST(a_program_that_expects_a_pin_keeps_its_node) {
    onnx_bench bench;
    train_with(&bench, EXPECTED[_i].family, EXPECTED[_i].table, EXPECTED[_i].black_list, true);
    ck_assert(is_on_cpu(&bench, EXPECTED[_i].on_cpu));
    ck_assert(!is_on_cpu(&bench, EXPECTED[_i].elsewhere));
    bench_close(&bench);
}
END_TEST

/* As a map of what a transformer attends to is made. */
START_TEST(a_tensor_inside_attention_has_its_gradient) {
    onnx_bench bench;
    bench_open(&bench, "tuning/attention", FERRY_ONNX_OPTIONS(.train = NULL));
    bench_feed(&bench, FERRY_F32, FERRY_SHAPE(1, 2, 2), (float[]){1, 2, 3, 4});
    ferry_value x[2], results[2], gradient;
    ferry_entry *entry = bench_entry(&bench, "run", x);
    ferry_onnx_apply(bench.model, entry, FERRY_ONNX_EVALUATION, x, 1,
                     (const char *[]){"y", "weights"}, results, 2);
    ferry_gradients(ferry_sum(results[0], FERRY_ALL_AXES, false), &results[1], 1, &gradient);
    ferry_output(gradient, "gradient");
    bench_compile(&bench, FERRY_OPTIONS(.devices = "cpu"));
    numbers found = bench_run(&bench, "run", "gradient");
    numbers wanted = numbers_of(FERRY_F32, found.shape, (float[]){3, 7, 3, 7});
    ck_assert(found.count == 4 && numbers_equal(&found, &wanted));
    bench_close(&bench);
}
END_TEST

START_TEST(a_buffer_is_no_constant_of_a_formula) {
    onnx_bench bench;
    bench_open(&bench, "tuning/buffers", FERRY_ONNX_OPTIONS(.train = NULL));
    bench_feed(&bench, FERRY_F32, FERRY_SHAPE(1), (float[]){1});
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&bench, FERRY_OPTIONS(.devices = "cpu"));
    ASSERT_OK(ferry_write_state(bench.executor, "beta", &(float){3}, sizeof(float), &error));
    ck_assert_double_eq_tol(bench_run(&bench, "run", "y").items[0], 1 / (1 + exp(-3)), 1e-6);
    bench_close(&bench);
}
END_TEST

START_TEST(a_layer_too_long_to_unroll_runs_on_the_cpu) {
    onnx_bench bench;
    bench_open(&bench, "tuning/long_sequence", FERRY_ONNX_OPTIONS(.freeze = "*"));
    bench_feed(&bench, FERRY_F32, FERRY_SHAPE(1), (float[]){1});
    bench_add_forward(&bench, "run", NULL, FERRY_ONNX_EVALUATION);
    bench_compile(&bench, FERRY_OPTIONS(.devices = "simnpu,cpu"));
    ck_assert_double_eq(bench_run(&bench, "run", "y").items[0], 60000);
    bench_close(&bench);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_pin_on_a_loose_node_passes_to_its_op, 0, (int)COUNT_OF(PASSED));
    tcase_add_loop_test(tests, a_program_that_expects_a_pin_keeps_its_node, 0,
                        (int)COUNT_OF(EXPECTED));
    tcase_add_test(tests, a_tensor_inside_attention_has_its_gradient);
    tcase_add_test(tests, a_buffer_is_no_constant_of_a_formula);
    tcase_add_test(tests, a_layer_too_long_to_unroll_runs_on_the_cpu);
}
