/* Every row of the case table, through its op's gradient rule and decomposition. */
#include "tests/support/values.h"

#include <math.h>

static void load_case(int index, ferry_type float_type, op_case *example) {
    ASSERT_OK(op_case_parse(op_case_row((size_t)index), float_type, example, &error));
}

static size_t apply_case(const void *context, const ferry_value *inputs, ferry_value *outputs) {
    const ferry_node *node = &((const op_case *)context)->node;
    ferry_apply(inputs[0].entry, node->op, inputs, node->input_count, node->attributes,
                node->attribute_count, outputs, node->output_count);
    return node->output_count;
}

/* Those of convolution are left out: they have gradients of their own. */
static bool is_backward_op(const op_descriptor *op) {
    const char *last_word = strrchr(op->name, '_');
    return last_word && strcmp(last_word, "_grad") == 0 && strncmp(op->name, "conv", 4) != 0;
}

static bool has_type(const ferry_operand *operands, size_t count, uint32_t types) {
    bool found = false;
    for (size_t index = 0; index < count; index++) {
        found |= type_is(operands[index].type, types);
    }
    return found;
}

/* An op without a gradient rule is checked too: it must be flat. */
static bool suits_differences(const op_case *example) {
    uint32_t precise = FERRY_TYPE_BIT(FERRY_F64) | TYPES_COMPLEX;
    return example->smooth && !example->op->quantization && !(example->op->traits & OP_UPDATE) &&
           !is_backward_op(example->op) &&
           has_type(example->inputs, example->node.input_count, precise) &&
           !has_type(example->outputs, 1, TYPES_FLOAT & ~precise);
}

/* The ops that take any type decompose only their complex nodes. */
static bool is_decomposable(const op_case *example) {
    return op_decomposes(example->op) &&
           (!example->op->quantization || type_is(example->inputs[1].type, TYPES_NARROW)) &&
           (example->op->types != TYPES_ALL || example->inputs[0].type == FERRY_C64);
}

START_TEST(gradient_matches_finite_differences) {
    op_case example;
    load_case(_i, FERRY_F64, &example);
    ferry_entry *entry = scratch_begin();
    ferry_value inputs[MAX_CASE_INPUTS];
    case_constants(entry, &example, inputs);
    double error = gradient_error(apply_case, &example, inputs, example.node.input_count);
    ck_assert_msg(error <= (example.inputs[0].type == FERRY_C64 ? 1e-3 : 1e-7), "%s: off by %g",
                  example.node.name, error);
    scratch_end(entry);
}

/* The decomposition must get somewhere: to other ops, and away from complex numbers. */
static void check_parts(const ferry_entry *entry, size_t first, const op_case *whole) {
    for (size_t index = first; index < entry->nodes.count; index++) {
        const entry_node *node = &entry->nodes.items[index];
        ck_assert(node->op != whole->op || whole->inputs[0].type == FERRY_C64);
        for (size_t at = 0; !node->op->view && at <= node->input_count; at++) {
            int32_t value = at < node->input_count ? node->inputs[at] : node->first_output;
            ck_assert_int_ne(entry->values.items[value].layout->type, FERRY_C64);
        }
    }
}

static void check_decomposition(int index, ferry_type type) {
    op_case example;
    load_case(index, type, &example);
    ferry_entry *entry = scratch_begin();
    ferry_value inputs[MAX_CASE_INPUTS], expected[MAX_OP_OUTPUTS];
    case_constants(entry, &example, inputs);
    size_t count = apply_case(&example, inputs, expected), first = entry->nodes.count;
    op_call call = {entry, inputs, example.node.input_count, example.attributes, {FERRY_NONE}};
    op_decompose(example.op, &call);
    check_parts(entry, first, &example);
    double tolerance = example.op->tolerance * (type == FERRY_F64 ? 1e-7 : 1);
    for (size_t output = 0; output < count; output++) {
        double deviation = deviation_between(call.outputs[output], expected[output]);
        ck_assert_msg(deviation <= tolerance, "%s, in %s: output %zu is off by %g",
                      example.node.name, ferry_type_name(type), output, deviation);
    }
    scratch_end(entry);
}

START_TEST(decomposition_equals_op) {
    check_decomposition(_i, FERRY_F32);
    check_decomposition(_i, FERRY_F64);
}

static size_t rows_of(const op_descriptor *op, bool (*suits)(const op_case *example)) {
    size_t count = 0;
    for (size_t index = 0; index < op_case_count(); index++) {
        op_case example;
        ferry_error error;
        if (op_case_parse(op_case_row(index), FERRY_F64, &example, &error) != FERRY_OK) {
            ck_abort_msg("%s: %s", op_case_row(index), error.message);
        }
        count += example.op == op && (!suits || suits(&example));
    }
    return count;
}

START_TEST(every_kernel_and_rule_has_a_row) {
    for (size_t index = 0; op_at(index); index++) {
        const op_descriptor *op = op_at(index);
        ck_assert_msg(op->view || rows_of(op, NULL), "%s has no row", op->name);
        ck_assert_msg(op->view || !op->gradient || op->quantization || is_backward_op(op) ||
                          rows_of(op, suits_differences),
                      "%s has no row that suits finite differences", op->name);
        ck_assert_msg(!op_decomposes(op) || rows_of(op, is_decomposable),
                      "%s has no row that decomposes", op->name);
    }
}

static bool is_imported(const char *name, size_t length) {
    bool found = false;
    for (size_t at = 0; imported_op_at(at); at++) {
        const char *known = imported_op_at(at)->name;
        known = strchr(known, '.') ? strrchr(known, '.') + 1 : known;
        found |= strncmp(known, name, length) == 0 && !known[length];
    }
    return found;
}

START_TEST(descriptors_are_consistent) {
    for (size_t index = 0; op_at(index); index++) {
        const op_descriptor *op = op_at(index);
        bool elementwise = op->traits & OP_ELEMENTWISE;
        ck_assert_ptr_eq(op_find(op->name), op);
        ck_assert_msg((op->formula || op->summary) && op->infer, "%s", op->name);
        ck_assert_msg(!!op->view + !!op->formula + !!op->row + !!op->reference == 1, "%s",
                      op->name);
        ck_assert_msg((elementwise || op->traits & OP_UPDATE) == (op->row || op->formula), "%s",
                      op->name);
        ck_assert_msg(!elementwise || op->input_count <= MAX_ROW_INPUTS, "%s", op->name);
        ck_assert_msg(!is_backward_op(op) || op->gradient, "%s would have a second derivative of 0",
                      op->name);
        for (const char *name = op->onnx; name && *name; name += strspn(name, " ")) {
            size_t length = strcspn(name, " ");
            ck_assert_msg(is_imported(name, length), "%s: ONNX has no %s", op->name, name);
            name += length;
        }
        const char *paddle = op->paddle ? op->paddle : "";
        ck_assert_uint_eq(strspn(paddle, "abcdefghijklmnopqrstuvwxyz0123456789_ "), strlen(paddle));
    }
}

START_TEST(differences_notice_a_wrong_gradient) {
    op_case example;
    ASSERT_OK(op_case_parse("stop_gradient [5]", FERRY_F64, &example, &error));
    ferry_entry *entry = scratch_begin();
    ferry_value input;
    case_constants(entry, &example, &input);
    ck_assert_double_gt(gradient_error(apply_case, &example, &input, 1), 1e-2);
    scratch_end(entry);
}

static void add_rows(TCase *tests, const TTest *test, bool (*suits)(const op_case *example)) {
    for (int index = 0; index < (int)op_case_count(); index++) {
        op_case example;
        if (op_case_parse(op_case_row((size_t)index), FERRY_F64, &example, NULL) == FERRY_OK &&
            suits(&example)) {
            tcase_add_loop_test(tests, test, index, index + 1);
        }
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_kernel_and_rule_has_a_row);
    tcase_add_test(tests, descriptors_are_consistent);
    tcase_add_test(tests, differences_notice_a_wrong_gradient);
    add_rows(tests, gradient_matches_finite_differences, suits_differences);
    add_rows(tests, decomposition_equals_op, is_decomposable);
}
