/* Nodes that compute only the slice that is read give its values and gradients, for less work. */
#include "graph/narrowing.h"
#include "tests/support/onnx_bench.h"
#include "tests/support/values.h"
#include "train/fetches.h"

#include <ferry/ops.h>
#include <string.h>

enum {
    BATCH = 2,
    TOKENS = 8,
    WIDTH = 4
};

/* The shape of the result of the node that has this name now. */
static ferry_shape shape_of_node(const ferry_entry *entry, const char *name) {
    for (size_t at = 0; at < entry->nodes.count; at++) {
        if (strcmp(entry->nodes.items[at].name, name) == 0) {
            return entry->values.items[entry->nodes.items[at].first_output].layout->shape;
        }
    }
    ck_abort_msg("there is no node '%s'", name);
}

static int64_t size_of_node(const ferry_entry *entry, const char *name) {
    ferry_shape shape = shape_of_node(entry, name);
    return ferry_shape_count(&shape);
}

/* One index from the middle of an axis, or of each half of it. */
static bool try_slice(const op_case *example, int axis, int64_t halves) {
    ferry_entry *entry = scratch_begin();
    ferry_value inputs[MAX_CASE_INPUTS], outputs[MAX_OP_OUTPUTS];
    const ferry_node *node = &example->node;
    case_constants(entry, example, inputs);
    ferry_apply(entry, node->op, inputs, node->input_count, node->attributes, node->attribute_count,
                outputs, node->output_count);
    const ferry_operand *result = &example->outputs[0];
    int64_t rows = result->shape.dims[axis] / halves;
    ferry_value rowwise = ferry_reshape(outputs[0], FERRY_SHAPE(-1, rows, result->strides[axis]));
    ferry_value whole = ferry_slice(rowwise, 1, rows / 2, rows / 2 + 1, 1), narrow = whole;
    narrow_results(entry, 0, &narrow, 1);
    ck_assert_msg(deviation_between(narrow, whole) <= 1e-12, "%s, axis %d", node->name, axis);
    scratch_end(entry);
    return narrow.id != whole.id;
}

START_TEST(a_slice_of_any_op_keeps_its_values) {
    int narrowed = 0;
    for (size_t index = 0; index < op_case_count(); index++) {
        op_case example;
        ASSERT_OK(op_case_parse(op_case_row(index), FERRY_F64, &example, &error));
        const ferry_shape *shape = &example.outputs[0].shape;
        int64_t count = ferry_shape_count(shape);
        for (int axis = 0; count && count < 2000 && axis < shape->rank; axis++) {
            narrowed += shape->dims[axis] >= 4 && try_slice(&example, axis, 1);
            narrowed += shape->dims[axis] % 8 == 0 && try_slice(&example, axis, 2);
        }
    }
    ck_assert_int_gt(narrowed, 100);
}
END_TEST

static ferry_value heads_of(ferry_value x) {
    return ferry_transpose(ferry_reshape(x, FERRY_SHAPE(BATCH, TOKENS, 2, -1)), 1, 2);
}

/* x is [BATCH * TOKENS, WIDTH], and the result [BATCH, TOKENS, WIDTH]. */
static ferry_value block(ferry_value x, ferry_value weight, bool causal) {
    ferry_value mask = random_constant(x.entry, FERRY_F64, FERRY_SHAPE(BATCH, 1, TOKENS, TOKENS));
    ferry_value seen = ferry_attention(heads_of(ferry_matmul(x, weight)), heads_of(ferry_tanh(x)),
                                       heads_of(x), mask, 0.5, causal);
    seen = ferry_add(x, ferry_reshape(ferry_transpose(seen, 1, 2), ferry_shape_of(x)));
    seen = BUILD(op_find("dropout"), ATTRIBUTES(INTEGER(5), REAL(0.25)), seen,
                 ferry_full(x.entry, FERRY_I64, FERRY_SCALAR, 3));
    seen = ferry_layer_norm(ferry_matmul(seen, weight), 1, FERRY_NONE, FERRY_NONE, 1e-3);
    return ferry_reshape(seen, FERRY_SHAPE(BATCH, TOKENS, WIDTH));
}

static ferry_value token(ferry_value x, int64_t index) {
    return ferry_sigmoid(ferry_slice(x, 1, index, index + 1, 1));
}

static const struct {
    bool causal;
    int64_t second; /* token that is read too */
    int64_t queries, products;
} BLOCKS[] = {{false, 5, 1, 1}, {true, 5, TOKENS, 1}, {false, 2, TOKENS, TOKENS}};

START_TEST(a_block_computes_the_token_that_is_read) {
    ferry_entry *entry = scratch_begin();
    ferry_value sources[] = {
        random_constant(entry, FERRY_F64, FERRY_SHAPE((int64_t)BATCH * TOKENS, WIDTH)),
        random_constant(entry, FERRY_F64, FERRY_SHAPE(WIDTH, WIDTH))};
    ferry_value all = block(sources[0], sources[1], BLOCKS[_i].causal);
    ferry_value losses[2], gradients[2][2];
    losses[0] = losses[1] = ferry_sum(ferry_mul(token(all, 5), token(all, BLOCKS[_i].second)),
                                      FERRY_AXES(0, 1, 2), false);
    narrow_results(entry, 0, &losses[1], 1);
    ck_assert_int_eq(size_of_node(entry, "matmul"), BLOCKS[_i].queries * BATCH * WIDTH);
    ck_assert_int_eq(size_of_node(entry, "attention"), BLOCKS[_i].queries * BATCH * WIDTH);
    ck_assert_int_eq(size_of_node(entry, "matmul_2"), BLOCKS[_i].products * BATCH * WIDTH);
    ck_assert_int_eq(size_of_node(entry, "tanh"), (int64_t)TOKENS * BATCH * WIDTH);
    for (int form = 0; form < 2; form++) {
        ferry_gradients(losses[form], sources, 2, gradients[form]);
    }
    ck_assert_double_le(deviation_between(losses[1], losses[0]), 1e-12);
    ck_assert_double_le(deviation_between(gradients[1][0], gradients[0][0]), 1e-12);
    ck_assert_double_le(deviation_between(gradients[1][1], gradients[0][1]), 1e-12);
    scratch_end(entry);
}
END_TEST

/* The caller may still take a gradient with respect to what it built itself. */
START_TEST(earlier_nodes_stay_whole) {
    ferry_entry *entry = scratch_begin();
    ferry_value own = ferry_tanh(random_constant(entry, FERRY_F64, FERRY_SHAPE(BATCH, TOKENS)));
    size_t first_node = entry->nodes.count;
    ferry_value result = token(ferry_exp(own), 1);
    narrow_results(entry, first_node, &result, 1);
    ck_assert_int_eq(size_of_node(entry, "exp"), BATCH);
    ck_assert_int_eq(size_of_node(entry, "tanh"), (int64_t)BATCH * TOKENS);
    scratch_end(entry);
}
END_TEST

START_TEST(state_is_written_from_the_narrow_nodes) {
    ferry_entry *entry = scratch_begin();
    ferry_value last = ferry_state(entry, "last", FERRY_F32, FERRY_SHAPE(1, 1), FERRY_FILLED(0));
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(1, 4));
    ferry_assign(last, ferry_slice(ferry_neg(ferry_relu(x)), 1, 2, 3, 1));
    narrow_results(entry, 0, NULL, 0);
    ck_assert_int_eq(size_of_node(entry, "neg"), 1);
    ferry_executor *executor = NULL;
    float kept = 0;
    ASSERT_OK(ferry_compile(entry->program, &FERRY_OPTIONS(.devices = "cpu"), &executor, &error));
    ferry_feed feed = {"x", (float[]){1, 2, 3, 4}, 4 * sizeof(float)};
    ASSERT_OK(ferry_run(executor, entry->name, &feed, 1, NULL, 0, &error));
    ASSERT_OK(ferry_read_state(executor, "last", &kept, sizeof kept, &error));
    ck_assert_float_eq(kept, -3);
    ferry_executor_destroy(executor);
    scratch_end(entry);
}
END_TEST

/* test_onnx_families.c holds this model's losses to PyTorch's. */
START_TEST(an_imported_classifier_is_narrowed) {
    onnx_bench bench;
    bench_open(&bench, "families/transformer.script",
               FERRY_ONNX_OPTIONS(.train = "+position,+summary"));
    bench_feed_family(&bench, "transformer");
    bench_add_training(&bench);
    const ferry_entry *entry = bench.program->entries.items[0];
    size_t products = 0;
    for (size_t at = 0; at < entry->nodes.count; at++) {
        const char *name = entry->nodes.items[at].name;
        products += strstr(name, "linear") && strstr(name, "matmul" WHOLE_SUFFIX);
    }
    ck_assert_uint_eq(products, 2);
    /* Of the five rows of six tokens, a fetch still gives every one. */
    suggestion search = {.word = "layer/linear1/MatMul/matmul"};
    ck_assert_int_eq(shape_of_node(entry, search.word).dims[0], 5);
    ck_assert_int_eq(entry->values.items[fetch_find(entry, &search)].layout->shape.dims[0], 30);
    bench_close(&bench);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_slice_of_any_op_keeps_its_values);
    tcase_add_loop_test(tests, a_block_computes_the_token_that_is_read, 0, (int)COUNT_OF(BLOCKS));
    tcase_add_test(tests, earlier_nodes_stay_whole);
    tcase_add_test(tests, state_is_written_from_the_narrow_nodes);
    tcase_add_test(tests, an_imported_classifier_is_narrowed);
}
