/* The reference kernels and shape rules, on the rows of the case table. Each buffer has its exact
 * size, so that a sanitizer sees any access past it. */
#include "base/layout.h"
#include "diagnostics/cases.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct case_run {
    op_case example;
    void *buffers[MAX_CASE_INPUTS + MAX_OP_OUTPUTS];
} case_run;

static void *buffer_for(const ferry_operand *operand) {
    size_t size = operand_size(operand);
    void *buffer = malloc(size ? size : 1);
    if (!buffer) {
        abort();
    }
    return memset(buffer, 0x55, size);
}

static void run_allocate(case_run *run) {
    const ferry_node *node = &run->example.node;
    memset(run->buffers, 0, sizeof run->buffers);
    for (size_t at = 0; at < node->input_count + node->output_count; at++) {
        bool input = at < node->input_count;
        run->buffers[at] =
            buffer_for(input ? &node->inputs[at] : &node->outputs[at - node->input_count]);
        if (input) {
            op_case_fill(&run->example, at, run->buffers[at]);
        }
    }
}

static void run_begin(case_run *run, const char *row, ferry_type float_type) {
    ASSERT_OK(op_case_parse(row, float_type, &run->example, &error));
    run_allocate(run);
}

static bool run_kernel(const case_run *run) {
    return op_run_reference(run->example.op, &(kernel_call){&run->example.node, run->buffers});
}

static const void *result_of(const case_run *run, size_t output) {
    return run->buffers[run->example.outputs[output].buffer];
}

static void run_end(case_run *run) {
    for (size_t index = 0; index < COUNT_OF(run->buffers); index++) {
        free(run->buffers[index]);
    }
}

/* The relative error of storing one number. For f64, that of the fixture's digits. */
static double precision_of(ferry_type type) {
    return type == FERRY_F64 ? 1e-9 : type == FERRY_F16 ? 1e-3 : type == FERRY_BF16 ? 8e-3 : 2e-7;
}

/* ---- Against PyTorch and NumPy. The script beside the fixture gives its format. ---- */

static void check_recorded(const case_run *run, size_t output, char *line) {
    const ferry_operand *operand = &run->example.outputs[output];
    const char *row = run->example.node.name;
    char *next = strchr(line, ']');
    ck_assert_msg(
        next && strncmp(line, shape_phrase(&operand->shape).text, (size_t)(++next - line)) == 0,
        "%s: the shape is %s", row, shape_phrase(&operand->shape).text);
    ferry_type type = operand->type == FERRY_C64 ? FERRY_F32 : operand->type;
    int64_t count = ferry_shape_count(&operand->shape) * (type == operand->type ? 1 : 2);
    int64_t samples = run->example.smooth && count > 12 ? 12 : count;
    for (int64_t sample = 0; sample < samples; sample++) {
        int64_t at = samples == count ? sample : sample * 7919 % count;
        const char *word = next;
        bool same;
        if (type_is(type, TYPES_FLOAT)) {
            double got = element_real(type, result_of(run, output), at);
            double expected = strtod(word, &next);
            same = got == expected || (isnan(got) && isnan(expected)) ||
                   (isfinite(expected) &&
                    fabs(got - expected) <= precision_of(type) * (fabs(expected) + 1e-3));
        } else {
            same = (uint64_t)element_integer(type, result_of(run, output), at) ==
                   strtoull(word, &next, 10);
        }
        if (!same || next == word) {
            ck_abort_msg("%s: element %d of output %zu is %.12g, not%.*s", row, (int)at, output,
                         element_real(type, result_of(run, output), at), (int)(next - word), word);
        }
    }
    ck_assert_str_eq(next, "\n");
}

START_TEST(values_match_pytorch_and_numpy) {
    FILE *file = fopen("tests/fixtures/op_values.txt", "r");
    ck_assert_ptr_nonnull(file);
    char row[256], line[4096];
    size_t rows = 0;
    for (; fgets(row, sizeof row, file); rows++) {
        case_run run;
        row[strcspn(row, "\n")] = '\0';
        run_begin(&run, row, FERRY_F64);
        ck_assert(run_kernel(&run));
        for (size_t output = 0; output < run.example.node.output_count; output++) {
            ck_assert_ptr_nonnull(fgets(line, sizeof line, file));
            check_recorded(&run, output, line + 1);
        }
        run_end(&run);
    }
    ck_assert_uint_gt(rows, 300);
    ck_assert_int_eq(fclose(file), 0);
}

/* ---- Properties of every kernel ---- */

/* Gives `narrow` the f64 kernel's results for its inputs, rounded to its own types. */
static void compute_widely(case_run *narrow) {
    const ferry_node *node = &narrow->example.node;
    case_run wide;
    run_begin(&wide, node->name, FERRY_F64);
    for (size_t input = 0; input < node->input_count; input++) {
        elements_convert(wide.example.inputs[input].type, wide.buffers[input],
                         node->inputs[input].type, narrow->buffers[input],
                         ferry_shape_count(&node->inputs[input].shape));
    }
    ck_assert(run_kernel(&wide));
    for (size_t output = 0; output < node->output_count; output++) {
        const ferry_operand *operand = &node->outputs[output];
        elements_convert(operand->type, narrow->buffers[operand->buffer],
                         wide.example.outputs[output].type, result_of(&wide, output),
                         ferry_shape_count(&operand->shape));
    }
    run_end(&wide);
}

START_TEST(every_float_type_follows_f64) {
    static const ferry_type types[] = {FERRY_F32, FERRY_F16, FERRY_BF16};
    ferry_type type = types[_i];
    for (size_t index = 0; index < op_case_count(); index++) {
        case_run run, expected;
        if (op_case_parse(op_case_row(index), type, &run.example, NULL) != FERRY_OK) {
            ck_assert(type != FERRY_F32 && run.example.op->traits & OP_UPDATE);
            continue;
        }
        run_allocate(&run);
        run_begin(&expected, op_case_row(index), type);
        ck_assert(run_kernel(&run));
        compute_widely(&expected);
        for (size_t output = 0; output < run.example.node.output_count; output++) {
            double deviation =
                op_case_deviation(&run.example.outputs[output], result_of(&run, output),
                                  result_of(&expected, output));
            ck_assert_msg(deviation <= 4 * precision_of(type), "%s, in %s: off by %g",
                          op_case_row(index), ferry_type_name(type), deviation);
        }
        run_end(&run);
        run_end(&expected);
    }
}

/* Gives each output that may take input `first`, or its declared input, that input's buffer. */
static bool share_buffers(op_case *example, size_t first) {
    bool shared = false;
    for (size_t output = 0; output < example->node.output_count; output++) {
        size_t input =
            example->op->traits & OP_ELEMENTWISE ? first + 1 : example->op->overwrites[output];
        if (input > 0 &&
            shape_equal(&example->inputs[input - 1].shape, &example->outputs[output].shape) &&
            ferry_type_size(example->inputs[input - 1].type) ==
                ferry_type_size(example->outputs[output].type)) {
            example->outputs[output].buffer = (int32_t)input - 1;
            shared = true;
        }
    }
    return shared;
}

static void check_in_place(const case_run *apart, size_t input) {
    case_run run;
    run_begin(&run, apart->example.node.name, FERRY_F32);
    if (share_buffers(&run.example, input)) {
        ck_assert(run_kernel(&run));
        for (size_t output = 0; output < run.example.node.output_count; output++) {
            ck_assert_msg(memcmp(result_of(&run, output), result_of(apart, output),
                                 operand_size(&run.example.outputs[output])) == 0,
                          "%s differs in place", run.example.node.name);
        }
    }
    run_end(&run);
}

START_TEST(kernels_may_overwrite_what_they_declare) {
    for (size_t index = 0; index < op_case_count(); index++) {
        case_run apart;
        run_begin(&apart, op_case_row(index), FERRY_F32);
        ck_assert(run_kernel(&apart));
        for (size_t input = 0;
             input <
             (apart.example.op->traits & OP_ELEMENTWISE ? apart.example.node.input_count : 1);
             input++) {
            check_in_place(&apart, input);
        }
        run_end(&apart);
    }
}

START_TEST(indices_are_checked_against_the_declared_range) {
    size_t checked = 0;
    for (size_t index = 0; index < op_case_count(); index++) {
        case_run run;
        run_begin(&run, op_case_row(index), FERRY_F32);
        const op_descriptor *op = run.example.op;
        op_index_range range =
            op->index_range ? op->index_range(&run.example.node) : (op_index_range){0};
        const ferry_operand *indices = &run.example.inputs[range.input];
        int64_t limit = indices->type == FERRY_I64 ? INT64_MAX : INT32_MAX;
        int64_t tries[] = {range.low, range.end - 1, range.low - 1, range.end, limit, -limit - 1};
        for (size_t at = 0; op->index_range && operand_size(indices) && at < COUNT_OF(tries);
             at++) {
            element_set_integer(indices->type, run.buffers[range.input], 0, tries[at]);
            ck_assert_msg(run_kernel(&run) == (at < 2), "%s: try %zu", op_case_row(index), at);
            checked++;
        }
        run_end(&run);
    }
    ck_assert_uint_gt(checked, 100);
}

/* ---- Malformed nodes ---- */

typedef struct verdicts {
    size_t refused, run;
} verdicts;

static bool all_small(const ferry_operand *operands, size_t count) {
    bool small = true;
    for (size_t index = 0; index < count; index++) {
        small &= operand_size(&operands[index]) < 16384;
    }
    return small;
}

/* A row is refused with a message, or else its kernel keeps within its buffers. */
static void try_row(const char *row, verdicts *tally) {
    case_run run;
    ferry_error error = {FERRY_OK, ""};
    if (op_case_parse(row, FERRY_F32, &run.example, &error) != FERRY_OK) {
        tally->refused++;
        if (!error.message[0]) {
            ck_abort_msg("%s is refused with no message", row);
        }
        return;
    }
    const ferry_node *node = &run.example.node;
    double cost = op_cost(run.example.op, node);
    if (!(cost >= 0 && isfinite(cost))) {
        ck_abort_msg("%s costs %g", row, cost);
    }
    if (cost < 1e4 && all_small(node->inputs, node->input_count) &&
        all_small(node->outputs, node->output_count)) {
        run_allocate(&run);
        (void)run_kernel(&run);
        run_end(&run);
        tally->run++;
    }
}

static void try_replacing(const char *row, size_t start, size_t length, const char *const *words,
                          verdicts *tally) {
    for (; *words; words++) {
        char changed[256];
        (void)snprintf(changed, sizeof changed, "%.*s%s%s", (int)start, row, *words,
                       row + start + length);
        try_row(changed, tally);
    }
}

/* Replaces each number and each list of a row in turn. */
START_TEST(malformed_nodes_are_refused) {
    static const char *const numbers[] = {"-1",
                                          "0",
                                          "1",
                                          "2",
                                          "9",
                                          "4194304",
                                          "4294967296",
                                          "9223372036854775807",
                                          "-9223372036854775808",
                                          "nan",
                                          NULL};
    static const char *const lists[] = {"[]",     "[0]",           "[1]",
                                        "[2,2]",  "[1,1,1]",       "[1,1,1,1,1,1,1,1]",
                                        "i64[2]", "[134217728,0]", NULL};
    verdicts tally = {0};
    for (size_t index = 0; index < op_case_count(); index++) {
        const char *row = op_case_row(index);
        for (size_t at = strcspn(row, " "); row[at]; at++) {
            size_t digits = strspn(row + at, "0123456789.e-");
            if (row[at] == '(') {
                at += strcspn(row + at, ")");
            } else if (row[at] == '[') {
                try_replacing(row, at, strcspn(row + at, "]") + 1, lists, &tally);
            } else if (digits && strchr(" [,", row[at - 1])) {
                try_replacing(row, at, digits, numbers, &tally);
            }
        }
    }
    ck_assert_uint_gt(tally.refused, 10000);
    ck_assert_uint_gt(tally.run, 3000);
}

static const char *const refusals[][2] = {
    {"add [2,3] [4]", "the shapes [2, 3] and [4] do not broadcast"},
    {"add [2] i32[2]", "the types f32 and i32 differ"},
    {"full : f32 [2,-1] 0 0", "the shape [2, -1] is negative or too large"},
    {"full : 99 [2] 0 0", "99 is not a type"},
    {"arange : bool 2", "cannot give bool"},
    {"dropout [2] i64[] : 0 1.5", "probability must be at most 1, not 1.5"},
    {"matmul [2,3] [2,3] : 0 0", "cannot multiply [2, 3] by [2, 3]"},
    {"matmul [2,4,3] [3,4,3] : 0 1", "cannot multiply [2, 4, 3] by [3, 4, 3] transposed"},
    {"sum [2,3] : [1,0] 0", "[1, 0] are not ascending axes of shape [2, 3]"},
    {"argmax [2,0] : 1 0", "has no element to choose"},
    {"softmax [2,3] : 2", "shape [2, 3] has no axis 2"},
    {"cross_entropy [4,3] i64[5]", "the labels must have shape [4], not [5]"},
    {"cross_entropy [4,3] [4]", "the labels must be i64 or i32, not f32"},
    {"conv [1,4,5] [2,3,3] : [1] [0] [0] [1] 1", "a weight of shape [2, 3, 3] does not fit"},
    {"conv [1,2,5] [2,2,3] : [1] [0] [0] [3] 1", "a window that spans 7 does not fit axis 2"},
    {"conv [1,2,5] [2,2,3] : [0] [0] [0] [1] 1", "the strides must be from 1 to"},
    {"conv_input_grad [1,2,4] [2,2,3] : [1] [0] [0] [1] 1 [5]", "must have shape [1, 2, 3]"},
    {"max_pool [4,4] : [] [] [] [] [] 0", "1 to 3 spatial axes"},
    {"batch_norm [4,3] [3] [4] : 1e-5", "the bias must have shape [3], not [4]"},
    {"layer_norm [4,3] [3] [3] : -1", "epsilon must be at least 0"},
    {"attention [2,4] [3,4] [3,5] [2,2] : 1 0", "a mask of shape [2, 2] does not broadcast"},
    {"gather [0,3] i64[1] : 0", "cannot index an axis of length 0"},
    {"scatter [3] i64[2] [2] : 0 5", "5 is not a ferry_scatter_mode"},
    {"concat [2,3] [3,3] : 1", "cannot join the shapes [2, 3] and [3, 3] along axis 1"},
    {"adam [2] [2] [2] [2] [] i64[] : 1 0.9 1e-8 0", "beta1 must be below 1, not 1"},
};

START_TEST(refusal_names_the_cause) {
    op_case example;
    ASSERT_FAILS(op_case_parse(refusals[_i][0], FERRY_F32, &example, &error), FERRY_ERROR_PROGRAM,
                 refusals[_i][1]);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, values_match_pytorch_and_numpy);
    tcase_add_loop_test(tests, every_float_type_follows_f64, 0, 3);
    tcase_add_test(tests, kernels_may_overwrite_what_they_declare);
    tcase_add_test(tests, indices_are_checked_against_the_declared_range);
    tcase_add_test(tests, malformed_nodes_are_refused);
    tcase_add_loop_test(tests, refusal_names_the_cause, 0, (int)COUNT_OF(refusals));
}
