/* Axis rules against the reference kernels: whatever they prove, a split must compute. */
#include "graph/rebatch.h"
#include "tests/support/values.h"

#include <ferry/ops.h>
#include <stdio.h>

/* Views have no rows in the case table, and few of its axes can be cut in several ways. */
static const char *const MORE_CASES[] = {"identity [4,3]",
                                         "stop_gradient [4,3]",
                                         "reshape [4,6] : [2,12]",
                                         "reshape [2,3,4] : [6,4]",
                                         "reshape [6,4] : [4,6]",
                                         "permute [2,3,4] : [2,0,1]",
                                         "slice [12,2] : 0 4 8 1",
                                         "slice [12,2] : 0 3 4 1",
                                         "slice [4,2] : 0 3 4 -1",
                                         "slice [8,2] : 0 0 4 2",
                                         "broadcast [4,1] : [2,4,4]",
                                         "view_as_complex f32[4,2]",
                                         "view_as_real c64[4,2]",
                                         "read_view [2,4,6] : 25 [6,2] [4,3]",
                                         "read_view [2,4,6] : 24 [6,-24,1] [4,2,6]",
                                         "read_view [3,4,6] : 3 [6,1] [4,6]",
                                         "write_view [2,4,6] [4,2,3] : 1 [6,24,2]",
                                         "write_view [3,4,6] [4,6] : 3 [6,1]",
                                         "concat [4,2] [8,2] : 0",
                                         "concat [4,2] [3,2] : 0",
                                         "pad [4,4] [] : [0,1] [0,3]",
                                         "add [4,4] [4]",
                                         "matmul [4,4] [4,4] : 1 1",
                                         "matmul [4,4,4] [4,4,4] : 0 0",
                                         "attention [4,4,4] [4,4,4] [4,4,4] [4,4] : 0.5 1",
                                         "attention [4,4,4] [4,4,4] [4,4,4] [4,1,4] : 0.5 0",
                                         "layer_norm [4,4] [4] [4] : 0.001",
                                         "gather [4,4] i64[4](0,4) : 0",
                                         "gather_elements [4,4] i64[2,4](0,4) : 1",
                                         "gather_elements [4,4] i64[4,4](0,4) : 0",
                                         "scatter [4,4] i64[2,4](0,4) [2,4] : 1 0",
                                         "scatter [4,4] i64[4,4](0,4) [4,4] : 0 1",
                                         "dropout [4,6,2] i64[](0,99) : 5 0.5"};

/* What no axis can pass through, since it sums over the batch. */
static const char SUMS_OVER_ROWS[] = " conv_weight_grad layer_norm_grad rms_norm_grad "
                                     "embedding_grad gather_grad resample_grad dynamic_quantize ";

static const char *case_row(size_t index) {
    return index < op_case_count() ? op_case_row(index) : MORE_CASES[index - op_case_count()];
}

/* `x`, which is [outer, rows, run] in row-major order, as [rows, outer, run]. */
static ferry_value rows_first(ferry_value x, int64_t rows, int64_t run) {
    return ferry_transpose(ferry_reshape(x, FERRY_SHAPE(-1, rows, run)), 0, 1);
}

static ferry_value rows_back(ferry_value x, ferry_shape shape) {
    return ferry_reshape(ferry_transpose(x, 0, 1), shape);
}

static void apply_case(ferry_entry *entry, const op_case *example, const ferry_value *inputs,
                       ferry_value *outputs) {
    const ferry_node *node = &example->node;
    ferry_apply(entry, node->op, inputs, node->input_count, node->attributes, node->attribute_count,
                outputs, node->output_count);
}

static void assert_same(const op_case *example, ferry_value got, ferry_value expected) {
    ck_assert_msg(deviation_between(got, expected) <= 1e-12, "%s is not what it proves",
                  example->node.name);
}

/* Gives the rows to one input and the others as they are, and builds the node for all rows but the
 * first. Returns whether that was proved right. */
static bool try_share(const op_case *example, size_t input, int64_t rows, int64_t run) {
    ferry_entry *entry = scratch_begin();
    zone zone = {0};
    ferry_value given[MAX_CASE_INPUTS], traced[MAX_CASE_INPUTS];
    ferry_value whole[MAX_OP_OUTPUTS], results[MAX_OP_OUTPUTS];
    int64_t runs[MAX_OP_OUTPUTS];
    case_constants(entry, example, given);
    apply_case(entry, example, given, whole);
    rebatch share = {
        entry,           &zone, rows, rows - 1, ferry_full(entry, FERRY_I64, FERRY_SCALAR, 1),
        .in_parts = true};
    rebatch_begin(&share);
    case_constants(share.trace, example, traced);
    ferry_value own = ferry_slice(rows_first(given[input], rows, run), 0, 1, rows, 1);
    traced[input] = rows_back(rebatch_input_of(&share, own, true), example->inputs[input].shape);
    apply_case(share.trace, example, traced, results);
    bool proved = rebatch_finish(&share, results, runs, example->node.output_count, NULL);
    for (size_t at = 0; proved && at < example->node.output_count; at++) {
        if (runs[at] && ferry_shape_count(&example->outputs[at].shape)) {
            assert_same(example, rows_first(results[at], rows - 1, runs[at]),
                        ferry_slice(rows_first(whole[at], rows, runs[at]), 0, 1, rows, 1));
        }
    }
    zone_release(&zone);
    scratch_end(entry);
    return proved;
}

/* Every way in which 2 to 4 rows can lie along an axis, and the whole axis as the rows. */
static int try_shares(const op_case *example, size_t input) {
    const ferry_operand *x = &example->inputs[input];
    int proved = 0;
    for (int axis = 0; ferry_shape_count(&x->shape) && axis < x->shape.rank; axis++) {
        int64_t length = x->shape.dims[axis];
        for (int64_t rows = 2; rows <= length;
             rows = rows < 4 || rows == length ? rows + 1 : length) {
            for (int64_t inner = 1; inner <= 4; inner++) {
                if (length % (rows * inner) == 0) {
                    proved += try_share(example, input, rows, inner * x->strides[axis]);
                }
            }
        }
    }
    return proved;
}

/* The case is taken as a model exported at a batch of 1, whose one row is an input. */
static void try_single_rows(const op_case *example, size_t input) {
    ferry_entry *entry = scratch_begin();
    zone zone = {0};
    ferry_shape shape = example->inputs[input].shape;
    ferry_value given[MAX_CASE_INPUTS], traced[MAX_CASE_INPUTS], rows[2];
    ferry_value each[2][MAX_OP_OUTPUTS], results[MAX_OP_OUTPUTS];
    int64_t runs[MAX_OP_OUTPUTS];
    case_constants(entry, example, given);
    rows[0] = ferry_reshape(given[input], FERRY_SHAPE(1, -1));
    rows[1] = ferry_slice(rows[0], 1, -1, INT64_MIN / 2, -1);
    for (int row = 0; row < 2; row++) {
        given[input] = ferry_reshape(rows[row], shape);
        apply_case(entry, example, given, each[row]);
    }
    rebatch both = {entry, &zone, 1, .rows = 2};
    rebatch_begin(&both);
    case_constants(both.trace, example, traced);
    traced[input] = ferry_reshape(rebatch_input_of(&both, ferry_concat(rows, 2, 0), true), shape);
    apply_case(both.trace, example, traced, results);
    bool proved = rebatch_finish(&both, results, runs, example->node.output_count, NULL);
    for (size_t at = 0; proved && at < example->node.output_count; at++) {
        for (int row = 0; ferry_shape_count(&example->outputs[at].shape) && row < 2; row++) {
            assert_same(example,
                        ferry_slice(rows_first(results[at], 2, runs[at]), 0, row, row + 1, 1),
                        rows_first(each[row][at], 1, runs[at]));
        }
    }
    zone_release(&zone);
    scratch_end(entry);
}

START_TEST(a_split_computes_what_the_rule_proves) {
    const op_descriptor *op = op_at((size_t)_i);
    int proved = 0;
    for (size_t index = 0; index < op_case_count() + COUNT_OF(MORE_CASES); index++) {
        op_case example;
        ASSERT_OK(op_case_parse(case_row(index), FERRY_F64, &example, &error));
        for (size_t input = 0; example.op == op && input < example.node.input_count; input++) {
            proved += try_shares(&example, input);
            /* Dropout and batch norm are meant to see the new batch as a whole. */
            if (ferry_shape_count(&example.inputs[input].shape) && !op->across_ranks &&
                strcmp(op->name, "dropout") != 0 && example.inputs[input].type != FERRY_C64) {
                try_single_rows(&example, input);
            }
        }
    }
    char word[80];
    (void)snprintf(word, sizeof word, " %s ", op->name);
    ck_assert_msg((proved == 0) == !!strstr(SUMS_OVER_ROWS, word), "%s: %d splits were proved",
                  op->name, proved);
}

/* ---- Models ---- */

enum {
    TRACED = 3,
    WIDTH = 4
};

typedef ferry_value (*model)(ferry_value x);

static int64_t rows_of(ferry_value x) {
    return ferry_shape_of(x).dims[0];
}

static ferry_value row_numbers(ferry_value x) {
    return ferry_arange(x.entry, FERRY_I64, rows_of(x));
}

static ferry_value times(ferry_value x, double number) {
    return ferry_mul(x, ferry_scalar(x, number));
}

static ferry_value flat(ferry_value x) {
    return ferry_reshape(x, FERRY_SHAPE(-1));
}

static ferry_value best_of_each_row(ferry_value x) {
    return ferry_gather(flat(x), 0,
                        ferry_add(times(row_numbers(x), WIDTH), ferry_argmax(x, 1, false)));
}

static ferry_value best_of_next_row(ferry_value x) {
    ferry_value next = ferry_add(row_numbers(x), ferry_scalar(row_numbers(x), 1));
    next = ferry_mod(next, ferry_scalar(next, (double)rows_of(x)));
    return ferry_gather(flat(x), 0, ferry_add(times(next, WIDTH), ferry_argmax(x, 1, false)));
}

/* An index of -1 would read the row before. */
static ferry_value before_best(ferry_value x) {
    ferry_value best = ferry_argmax(x, 1, false);
    best = ferry_sub(best, ferry_scalar(best, 1));
    return ferry_gather(flat(x), 0, ferry_add(times(row_numbers(x), WIDTH), best));
}

static ferry_value first_column_assigned(ferry_value x) {
    ferry_value zeros = ferry_full(x.entry, FERRY_F32, FERRY_SHAPE(rows_of(x) * WIDTH), 0);
    return ferry_scatter(zeros, 0, times(row_numbers(x), WIDTH), ferry_sum(x, FERRY_AXES(1), false),
                         FERRY_SCATTER_REPLACE);
}

static ferry_value divided_by_batch(ferry_value x) {
    return ferry_div(x, ferry_cast(ferry_slice(build_shape(x), 0, 0, 1, 1), FERRY_F32));
}

static ferry_value numbered(ferry_value x) {
    return ferry_add(x, ferry_unsqueeze(ferry_cast(row_numbers(x), FERRY_F32), 1));
}

static ferry_value siamese(ferry_value x) {
    ferry_value both = ferry_tanh(ferry_concat((ferry_value[]){x, times(x, 2)}, 2, 0));
    return ferry_sub(ferry_slice(both, 0, 0, rows_of(x), 1),
                     ferry_slice(both, 0, rows_of(x), 2 * rows_of(x), 1));
}

static ferry_value with_first_state(ferry_value x) {
    ferry_value ones = ferry_full(x.entry, FERRY_F32, FERRY_SHAPE(WIDTH, WIDTH), 1);
    return ferry_add(x, ferry_matmul(ferry_full(x.entry, FERRY_F32, ferry_shape_of(x), 2), ones));
}

static ferry_value pairwise(ferry_value x) {
    ferry_value differences = ferry_sub(ferry_unsqueeze(x, 1), ferry_unsqueeze(x, 0));
    return ferry_sum(ferry_abs(differences), FERRY_AXES(1), false);
}

static ferry_value centred_after_reshape(ferry_value x) {
    x = ferry_reshape(x, FERRY_SHAPE(rows_of(x), 1, WIDTH));
    return ferry_sub(x, ferry_mean(x, FERRY_AXES(0), true));
}

static ferry_value shifted(ferry_value x) {
    ferry_value parts[] = {ferry_slice(x, 0, 1, rows_of(x), 1), ferry_slice(x, 0, 0, 1, 1)};
    return ferry_concat(parts, 2, 0);
}

static ferry_value less_first_row(ferry_value x) {
    return ferry_sub(x, ferry_slice(x, 0, 0, 1, 1));
}

static const struct {
    model model;
    const char *as_share, *as_larger, *from_one; /* the reason for a refusal, or NULL */
} MODELS[] = {{best_of_each_row, NULL, NULL, NULL},
              {first_column_assigned, NULL, NULL, NULL},
              {divided_by_batch, NULL, NULL, NULL},
              {siamese, NULL, NULL, NULL},
              {with_first_state, NULL, NULL, NULL},
              {pairwise, "'sub' mixes", "'sub' mixes", "'sub' mixes"},
              {centred_after_reshape, "'mean' mixes", "'mean' mixes", "'mean' mixes"},
              {less_first_row, "may mix", "may mix", "'slice' mixes"},
              {shifted, "may mix", "may mix", "'slice' mixes"},
              /* At a batch of 1 these leave no trace of what they would do with more. */
              {numbered, NULL, "'add' treats each of the rows", ""},
              {best_of_next_row, "'gather' may mix", "'gather' may mix", ""},
              {before_best, "'gather' may mix", "'gather' may mix", ""}};

/* With `first` of -1, the rows are a whole batch of another size. */
static void check_model(model model, int64_t traced, int64_t rows, int64_t first,
                        const char *refusal) {
    ferry_entry *entry = scratch_begin();
    zone zone = {0};
    int64_t all = first < 0 ? rows : traced, start = first < 0 ? 0 : first;
    ferry_value x = random_constant(entry, FERRY_F32, FERRY_SHAPE(all, WIDTH));
    rebatch rebuilt = {entry, &zone, traced, .rows = rows};
    if (first >= 0) {
        rebuilt.first_row = ferry_full(entry, FERRY_I64, FERRY_SCALAR, (double)first);
    }
    rebatch_begin(&rebuilt);
    ferry_value got =
        model(rebatch_input_of(&rebuilt, ferry_slice(x, 0, start, start + rows, 1), true));
    ferry_error reason = {0};
    ck_assert_msg(rebatch_finish(&rebuilt, &got, NULL, 1, &reason) == !refusal, "from %d rows: %s",
                  (int)traced, reason.message);
    if (refusal) {
        ck_assert_msg(strstr(reason.message, refusal), "%s", reason.message);
    } else {
        ferry_value whole = ferry_reshape(model(x), FERRY_SHAPE(all, -1));
        ck_assert_double_eq(deviation_between(ferry_reshape(got, FERRY_SHAPE(rows, -1)),
                                              ferry_slice(whole, 0, start, start + rows, 1)),
                            0);
        ck_assert_ptr_null(rebuilt.one_by_one);
    }
    zone_release(&zone);
    scratch_end(entry);
}

START_TEST(a_model_gives_the_whole_batchs_result_or_is_refused) {
    check_model(MODELS[_i].model, TRACED, 2, 1, MODELS[_i].as_share);
    check_model(MODELS[_i].model, TRACED, 1, 2, MODELS[_i].as_share);
    check_model(MODELS[_i].model, TRACED, 7, -1, MODELS[_i].as_larger);
    check_model(MODELS[_i].model, TRACED, 2, -1, MODELS[_i].as_share);
    if (!MODELS[_i].from_one || *MODELS[_i].from_one) {
        check_model(MODELS[_i].model, 1, 5, -1, MODELS[_i].from_one);
    }
}

static ferry_value diagonal(ferry_value x) {
    return ferry_gather(flat(x), 0, times(row_numbers(x), WIDTH + 1));
}

START_TEST(a_share_keeps_indices_that_differ_from_row_to_row) {
    check_model(diagonal, TRACED, 2, 1, NULL);
}

void add_tests(TCase *tests) {
    for (int index = 0; op_at((size_t)index); index++) {
        /* A source has no input to take rows from, and a share is never split again. */
        const op_descriptor *op = op_at((size_t)index);
        if (op->input_count &&
            (!op->variant_of || op->quantization || (op->decompose && op->axes))) {
            tcase_add_loop_test(tests, a_split_computes_what_the_rule_proves, index, index + 1);
        }
    }
    tcase_add_loop_test(tests, a_model_gives_the_whole_batchs_result_or_is_refused, 0,
                        (int)COUNT_OF(MODELS));
    tcase_add_test(tests, a_share_keeps_indices_that_differ_from_row_to_row);
}
