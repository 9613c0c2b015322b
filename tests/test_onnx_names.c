/* A name from ONNX or Paddle bars all that an imported node becomes. */
#include "formats/onnx/call.h"
#include "tests/support/nets.h"
#include "tests/support/onnx_bench.h"

#include <ferry/assignment.h>
#include <stdio.h>

static void compile_barring(onnx_bench *bench, const char *list) {
    ferry_executor_destroy(bench->executor);
    bench->executor = NULL;
    bench_compile(bench, FERRY_OPTIONS(.devices = "simnpu,cpu", .black_list = list));
}

static const ferry_report *report_of(const onnx_bench *bench, const char *entry) {
    return ferry_executor_report(bench->executor, entry);
}

/* A plan's nodes are named after the imported node, which is what these tests go by. */
static bool is_part_of(const char *part, const char *node) {
    node += *node == '/';
    return strncmp(part, node, strlen(node)) == 0 && part[strlen(node)] == '/';
}

static const char *const CASES[] = {
    "unary",    "binary",   "shapes",    "indices",         "reductions", "products",
    "windows",  "resizing", "attention", "recurrent",       "control",    "loops",
    "sampling", "fused",    "opset9",    "fused_attention", "quantize",   "quantized"};

static void add_all_outputs(onnx_bench *bench) {
    const ferry_onnx_tensor *input = ferry_onnx_input(bench->model, 0);
    ferry_entry *entry = ferry_entry_create(bench->program, "run");
    ferry_value x = ferry_input(entry, "x", input->type, input->shape);
    ferry_value results[64];
    size_t count = bench->model->outputs.count;
    ck_assert_uint_le(count, COUNT_OF(results));
    ferry_onnx_apply(bench->model, entry, FERRY_ONNX_EVALUATION, &x, 1, NULL, results, count);
    for (size_t i = 0; i < count; i++) {
        ferry_output(results[i], ferry_onnx_output(bench->model, i)->name);
    }
}

START_TEST(the_name_of_each_op_bars_all_that_its_nodes_become) {
    onnx_bench bench;
    char name[64];
    (void)snprintf(name, sizeof name, "cases/%s.2", CASES[_i]);
    bench_open(&bench, name, FERRY_ONNX_OPTIONS(.freeze = "*"));
    add_all_outputs(&bench);
    size_t parts = 0;
    for (size_t index = 0; index < bench.model->nodes.count; index++) {
        const onnx_node *node = &bench.model->nodes.items[index];
        if (!node->source && !node->loop) {
            continue;
        }
        compile_barring(&bench, node->op->name);
        for (const ferry_op_report *const *op = report_of(&bench, "run")->ops; *op; op++) {
            /* A lookup goes before the conversion of its table, which is still another node's. */
            bool moved =
                strstr((*op)->name, "/gather/dequantize") && strcmp(node->op->name, "Gather") == 0;
            if (is_part_of((*op)->name, node->name) && strcmp((*op)->op, "copy") != 0 && !moved) {
                ck_assert_msg(strcmp((*op)->device, "cpu") == 0, "%s leaves %s on %s",
                              node->op->name, (*op)->name, (*op)->device);
                parts++;
            }
        }
    }
    ck_assert_uint_gt(parts, 0);
    bench_close(&bench);
}
END_TEST

START_TEST(each_op_may_be_named_for_a_model_that_lacks_it) {
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    zone zone = {0};
    const char *list = "bilinear_interp_v2_grad";
    for (size_t i = 0; onnx_op_at(i); i++) {
        list = zone_format(&zone, "%s,%s", list, onnx_op_at(i)->name);
    }
    ferry_executor *executor = compile_for(program, "simnpu", NULL, list);
    const ferry_bar_report *first = ferry_executor_report(executor, "train")->bars[0];
    ck_assert_str_eq(first->item, "bilinear_interp_v2_grad");
    ck_assert_uint_eq(first->node_count, 0);
    ck_assert_ptr_null(first->nodes[0]);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    zone_release(&zone);
}
END_TEST

static const struct {
    const char *model, *list, *node;
    bool forward, backward;
} LISTS[] = {{"sensor", "Resize", "/7/Resize", true, true},
             {"sensor", "linear_interp_v2", "/7/Resize", true, true},
             {"sensor", "linear_interp_grad", "/7/Resize", false, true},
             {"sensor", "ELU", "/2/Elu", true, true},
             {"sensor", "simnpu:instance_norm", "/1/InstanceNormalization", true, true},
             {"sensor", "leaky_relu", "/6/LeakyRelu", true, false},
             {"sensor", "LeakyRelu", "/6/LeakyRelu", true, true},
             {"gru", "rnn", "/cell/GRU", true, true}};

START_TEST(a_list_moves_the_node_and_nothing_else_and_says_so) {
    onnx_bench bench;
    char name[64];
    (void)snprintf(name, sizeof name, "families/%s.script", LISTS[_i].model);
    bench_open(&bench, name, FERRY_ONNX_OPTIONS(.train = NULL));
    bench_feed_family(&bench, LISTS[_i].model);
    bench_add_training(&bench);
    compile_barring(&bench, LISTS[_i].list);
    const ferry_report *report = report_of(&bench, "train");
    size_t moved = 0;
    for (const ferry_op_report *const *op = report->ops; *op; op++) {
        const char *part = (*op)->name;
        bool ours = strstr(part, LISTS[_i].node + 1) == part;
        bool barred = ours && (strstr(part, "_grad/") ? LISTS[_i].backward : LISTS[_i].forward);
        bool on_cpu = strcmp((*op)->device, "cpu") == 0;
        /* A copy goes with its neighbours, and gradients from two nodes are summed by neither. */
        bool follows = strcmp((*op)->op, "copy") == 0 || glob_matches("*_grad/add*", part);
        ck_assert_msg(on_cpu == barred || follows, "%s runs on %s", part, (*op)->device);
        moved += barred && !follows;
    }
    ck_assert_uint_gt(moved, 0);
    ck_assert_str_eq(report->bars[0]->item, LISTS[_i].list);
    ck_assert_uint_ge(report->bars[0]->node_count, moved);
    numbers losses = family_numbers(LISTS[_i].model, "losses");
    for (int step = 0; step < 3; step++) {
        ck_assert_double_eq_tol(bench_run(&bench, "train", "loss").items[0] / losses.items[step], 1,
                                2e-5);
    }
    bench_close(&bench);
}
END_TEST

static bool is_on_cpu(const onnx_bench *bench, const char *node) {
    return strcmp(op_named(bench->executor, "run", node)->device, "cpu") == 0;
}

START_TEST(a_file_from_paddle_names_the_op_that_each_node_is_a_part_of) {
    onnx_bench bench;
    bench_open(&bench, "weights/paddle", FERRY_ONNX_OPTIONS(.train = NULL));
    ck_assert_str_eq(bench_trained(&bench), "gain_0.w_0 linear_0.b_0 linear_0.w_0 ");
    add_all_outputs(&bench);
    compile_barring(&bench, "silu,pad3d,set_value,Softplus");
    ck_assert(is_on_cpu(&bench, "Mul.2/silu"));
    ck_assert(is_on_cpu(&bench, "Pad.0/gather") && is_on_cpu(&bench, "ScatterElements.0/scatter"));
    ck_assert(!is_on_cpu(&bench, "Mul.0/mul") && !is_on_cpu(&bench, "MatMul.0/matmul"));
    const ferry_bar_report *const *bars = report_of(&bench, "run")->bars;
    ck_assert_uint_eq(bars[0]->node_count, 1);
    ck_assert_str_eq(bars[0]->nodes[0], "Mul.2/silu");
    ck_assert_uint_eq(bars[3]->node_count, 0);
    bench_close(&bench);
}
END_TEST

/* As a table from before the op `recurrence` is, where the program was built without it. */
START_TEST(a_table_of_unrolled_steps_is_passed_over_but_not_one_of_another_model) {
    const char *table = _i ? "node other/GRU/tanh_2 cpu\n" : "node cell/GRU/tanh_2 cpu\n";
    onnx_bench bench;
    bench_open(&bench, "families/gru.script", FERRY_ONNX_OPTIONS(.train = NULL));
    bench_feed_family(&bench, "gru");
    bench_add_training(&bench);
    ferry_assignment *assignment = NULL;
    ASSERT_OK(ferry_assignment_parse(table, strlen(table), NULL, &assignment, &error));
    ferry_error error;
    ck_assert_int_eq(ferry_compile(bench.program,
                                   &FERRY_OPTIONS(.devices = "cpu", .assignment = assignment),
                                   &bench.executor, &error),
                     _i ? FERRY_ERROR_PLACEMENT : FERRY_OK);
    ferry_assignment_destroy(assignment);
    bench_close(&bench);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(
        tests, a_table_of_unrolled_steps_is_passed_over_but_not_one_of_another_model, 0, 2);
    tcase_add_loop_test(tests, the_name_of_each_op_bars_all_that_its_nodes_become, 0,
                        (int)COUNT_OF(CASES));
    tcase_add_test(tests, each_op_may_be_named_for_a_model_that_lacks_it);
    tcase_add_loop_test(tests, a_list_moves_the_node_and_nothing_else_and_says_so, 0,
                        (int)COUNT_OF(LISTS));
    tcase_add_test(tests, a_file_from_paddle_names_the_op_that_each_node_is_a_part_of);
}
