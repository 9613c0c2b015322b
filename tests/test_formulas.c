/* Reading formulas, and compiling them for the CPU. The ops' own formulas also go through all that
 * the case table is used for. */
#include "devices/cpu/formula.h"
#include "graph/ops/families.h"
#include "tests/support/test.h"

#include <math.h>

enum {
    LENGTH = 128 + 16 + 3 /* whole blocks, whole vectors and a part of one, in every set */
};

static const ferry_attribute three = {"gain", FERRY_ATTRIBUTE_REAL, .real = 3};

/* An update of a parameter and one slot, which may take the places of their inputs. */
static op_descriptor update_with(const char *text) {
    return (op_descriptor){.formula = text,
                           .input_count = 4,
                           .extra_outputs = 1,
                           .attributes = {{"gain", .kind = FERRY_ATTRIBUTE_REAL}},
                           .traits = OP_UPDATE,
                           .overwrites = {1, 3}};
}

#define INPUTS "(p, g, v, rate) -> "

START_TEST(every_op_has_a_formula_that_reads) {
    for (size_t index = 0; op_at(index); index++) {
        const op_descriptor *op = op_at(index);
        for (int value = 0; op->formula && value < 2; value++) {
            ferry_attribute attributes[MAX_OP_ATTRIBUTES];
            for (size_t at = 0; at < MAX_OP_ATTRIBUTES; at++) {
                attributes[at] = (ferry_attribute){.integer = value, .real = 0.5 * value};
            }
            op_name_attributes(op, attributes, attributes);
            formula read;
            const char *fault = formula_read(op, attributes, &read);
            ck_assert_msg(!fault, "%s, at '%s'", op->name, fault);
        }
    }
}

static const struct {
    const char *text, *fault;
} malformed[] = {
    {"(p, g, v) -> p + g, v + g", ") -> p + g, v + g"},
    {INPUTS "p + loss, v + g", ", v + g"},
    {INPUTS "p + (g, v + g", ", v + g"},
    {INPUTS "matmul(p, g), v + g", ", v + g"},
    {INPUTS "less(p, g), v + g", ", v + g"},
    {INPUTS "exp(p, g), v + g", ", v + g"},
    {INPUTS "p * (g < v), v + g", ", v + g"},
    {INPUTS "p ? g : v, v + g", ", v + g"},
    {INPUTS "p + g; v + g", "+ g; v + g"},
    {INPUTS "p + g", ""},
    {INPUTS "p + g, v", ""},
    {INPUTS "p + g, p + g", ""},
    {INPUTS "p + g, rate * 2", ""},
    {INPUTS "p + g, v < g", ""},
};

START_TEST(a_malformed_formula_says_where) {
    op_descriptor op = update_with(malformed[_i].text);
    formula read;
    ck_assert_pstr_eq(formula_read(&op, &three, &read), malformed[_i].fault);
}

START_TEST(attributes_are_folded_and_equal_terms_shared) {
    op_descriptor op =
        update_with(INPUTS "d = gain > 2 ? g * (gain - 0.25) : exp(g); p - d, v + g * 2.75");
    formula read;
    ck_assert_ptr_null(formula_read(&op, &three, &read));
    const ferry_formula_term *terms = read.plain.terms;
    ck_assert_uint_eq(read.plain.term_count, 8);
    ck_assert(terms[3].uniform && !terms[2].uniform && terms[4].number == 2.75);
    ck_assert_str_eq(terms[5].op, "mul");
    ck_assert(terms[read.plain.outputs[0]].operands[1] == 5 &&
              terms[read.plain.outputs[1]].operands[1] == 5);
}

/* Each formula, and the same in C. Between them they have every opcode, outputs that must wait for
 * a later reader of their inputs, and calls of tuned and of reference kernels. */
#define FORMULAS(X)                                                                                \
    X(p - rate * g, g * v + p)                                                                     \
    X(v + g, p - g)                                                                                \
    X(1 - (p + g) * v, (v - 1) * gain + rate)                                                      \
    X(g / (gain + p) - v * p, g * v + (gain + v) / gain)                                           \
    X(p < g ? -v : rate, v >= 0 ? gain : sqrt(gain - v))                                           \
    X(p == p ? g : v, rate > 1 ? p : v - (p + g))                                                  \
    X(pow(gain, p) * sin(g), tanh(v + exp(rate)) - pow(g + gain, rate))

#define TEXT(first, second) INPUTS #first ", " #second,
#define IN_C(first, second) {(first), (second)},

static const char *const texts[] = {FORMULAS(TEXT)};

static double in_c(int which, size_t output, double p, double g, double v) {
    const double rate = 0.25, gain = 3;
    const double results[][2] = {FORMULAS(IN_C)}; /* NOLINT(misc-redundant-expression) */
    return results[which][output];
}

static float start_of(size_t input, int at) {
    return sinf((float)at * (float)(input + 1) + (float)input);
}

/* With no `simd`, it runs the reference kernel. */
static void check_in_place(int which, const simd_kernels *simd) {
    op_descriptor op = update_with(texts[which]);
    float data[4][LENGTH] = {[3] = {0.25F}};
    ferry_operand operands[6];
    for (size_t at = 0; at < COUNT_OF(operands); at++) {
        operands[at] = operand_dense(FERRY_F32, at == 3 ? &FERRY_SCALAR : &FERRY_SHAPE(LENGTH));
        operands[at].buffer = (int32_t)(at < 4 ? at : op.overwrites[at - 4] - 1U);
        for (int element = 0; at < 3 && element < LENGTH; element++) {
            data[at][element] = start_of(at, element);
        }
    }
    ferry_node node = op_describe(&op, "", &three, operands, 4, operands + 4);
    kernel_call call = {&node, (void *[]){data[0], data[1], data[2], data[3]}};
    if (simd) {
        zone zone = {0};
        const cpu_formula *plan = cpu_formula_for(&zone, simd, &op, &node);
        float scalars[FERRY_MAX_TERMS];
        cpu_formula_scalars(plan->source, &call, scalars);
        float *places[SIMD_PLACES];
        for (size_t at = 0; at < SIMD_ARRAYS; at++) {
            places[at] = data[at < COUNT_OF(operands) ? operands[at].buffer : 0];
        }
        simd->evaluate(&plan->code, scalars, places, LENGTH);
        zone_release(&zone);
    } else {
        ck_assert(op_run_reference(&op, &call));
    }
    for (int at = 0; at < 2 * LENGTH; at++) {
        size_t output = (size_t)at % 2;
        double expected =
            in_c(which, output, start_of(0, at / 2), start_of(1, at / 2), start_of(2, at / 2));
        ck_assert_msg(fabs(data[2 * output][at / 2] - expected) < 1e-6,
                      "%s on %s: output %zu at %d", op.formula, simd ? simd->name : "reference",
                      output, at / 2);
    }
}

START_TEST(kernels_give_what_c_does_in_place) {
    check_in_place(_i, NULL);
    for (size_t set = 0; simd_at(set); set++) {
        check_in_place(_i, simd_at(set));
    }
}

/* Only their speed depends on it. */
START_TEST(the_most_used_optimizers_are_precompiled) {
    const op_descriptor *op = optimizer_ops[_i / 2];
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    for (size_t at = 0; at < MAX_OP_ATTRIBUTES; at++) {
        attributes[at] = (ferry_attribute){.real = op->attributes[at].usual};
    }
    op_name_attributes(op, attributes, attributes);
    attribute_named(attributes, "weight_decay")->real = _i % 2 ? 0.1 : 0;
    zone zone = {0};
    ferry_node node = {.attributes = attributes};
    ck_assert_uint_gt(cpu_formula_for(&zone, simd_at(0), op, &node)->code.precompiled, 0);
    zone_release(&zone);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_op_has_a_formula_that_reads);
    tcase_add_loop_test(tests, a_malformed_formula_says_where, 0, COUNT_OF(malformed));
    tcase_add_test(tests, attributes_are_folded_and_equal_terms_shared);
    tcase_add_loop_test(tests, kernels_give_what_c_does_in_place, 0, COUNT_OF(texts));
    tcase_add_loop_test(tests, the_most_used_optimizers_are_precompiled, 0, 2 * (FERRY_ADAMW + 1));
}
