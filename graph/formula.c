/* A formula as its op's reference kernel, and as its decomposition. */
#include "graph/formula.h"

#include "graph/ops/rules.h"
#include "kernels/reference/dense.h"

enum {
    RUN_LENGTH = 16 /* elements that go through the terms together */
};

/* Runs the term's reference kernel. Numbers are doubles, and conditions are bytes. */
static void run_term(const formula *formula, size_t index, kernel_row *row) {
    static const ferry_operand types[] = {
        {.type = FERRY_BOOL}, {.type = FERRY_F64}, {.type = FERRY_F64}, {.type = FERRY_F64}};
    /* By whether the first operand is a condition, and whether the result is. */
    static const ferry_node nodes[2][2] = {
        {{.inputs = types + 1, .outputs = types + 1}, {.inputs = types + 1, .outputs = types}},
        {{.inputs = types, .outputs = types + 1}}};
    const ferry_formula_term *terms = formula->plain.terms, *term = &terms[index];
    row->node = &nodes[terms[term->operands[0]].condition][term->condition];
    formula->ops[index]->row(row);
}

double formula_apply(const formula *formula, size_t index, const double *values) {
    const ferry_formula_term *terms = formula->plain.terms, *term = &terms[index];
    double number = 0;
    uint8_t holds = values[term->operands[0]] != 0;
    kernel_row row = {.output = term->condition ? (void *)&holds : &number, .count = 1};
    for (size_t at = 0; at < term->operand_count; at++) {
        uint8_t operand = term->operands[at];
        row.inputs[at] = terms[operand].condition ? (const void *)&holds : &values[operand];
    }
    run_term(formula, index, &row);
    return term->condition ? holds : number;
}

void formula_uniforms(const formula *formula, const kernel_call *call, double *values) {
    for (size_t index = 0; index < formula->plain.term_count; index++) {
        const ferry_formula_term *term = &formula->plain.terms[index];
        if (term->uniform) {
            values[index] = index < call->node->input_count ? load(dense_input(call, index), 0)
                            : term->op                      ? formula_apply(formula, index, values)
                                                            : term->number;
        }
    }
}

/* Every input is read before any output is written. */
static void evaluate(const formula *formula, const ferry_node *node, const dense *inputs,
                     const dense *outputs, int64_t count) {
    double values[FERRY_MAX_TERMS][RUN_LENGTH];
    for (int64_t first = 0; first < count; first += RUN_LENGTH) {
        int64_t length = count - first < RUN_LENGTH ? count - first : RUN_LENGTH;
        for (size_t index = 0; index < formula->plain.term_count; index++) {
            const ferry_formula_term *term = &formula->plain.terms[index];
            const uint8_t *of = term->operands;
            if (term->op) {
                run_term(formula, index,
                         &(kernel_row){.inputs = {values[of[0]], values[of[1]], values[of[2]]},
                                       .output = values[index],
                                       .count = length});
            }
            for (int64_t at = 0; !term->op && at < length; at++) {
                values[index][at] = index < node->input_count
                                        ? load(inputs[index], term->uniform ? 0 : first + at)
                                        : term->number;
            }
        }
        for (size_t output = 0; output < node->output_count; output++) {
            for (int64_t at = 0; at < length; at++) {
                store(outputs[output], first + at, values[formula->plain.outputs[output]][at]);
            }
        }
    }
}

void formula_row(const kernel_row *row) {
    dense inputs[MAX_ROW_INPUTS], output = row_output(row);
    for (size_t at = 0; at < row->node->input_count; at++) {
        inputs[at] = row_input(row, at);
    }
    evaluate(row->context, row->node, inputs, &output, row->count);
}

void formula_run(const op_descriptor *op, const kernel_call *call) {
    formula formula;
    (void)formula_read(op, call->node->attributes, &formula);
    if (!formula.plain.update) {
        kernel_run_rows(formula_row, &formula, call);
        return;
    }
    dense inputs[MAX_UPDATE_INPUTS], outputs[MAX_OP_OUTPUTS];
    for (size_t at = 0; at < call->node->input_count; at++) {
        inputs[at] = dense_input(call, at);
    }
    for (size_t at = 0; at < call->node->output_count; at++) {
        outputs[at] = dense_output(call, at);
    }
    evaluate(&formula, call->node, inputs, outputs, dense_count(dense_output(call, 0)));
}

void formula_decompose(const op_descriptor *op, op_call *call) {
    formula formula;
    if (formula_read(op, call->attributes, &formula)) {
        return;
    }
    ferry_value values[FERRY_MAX_TERMS] = {{0}}, like = call->inputs[0];
    for (size_t index = 0; index < formula.plain.term_count; index++) {
        const ferry_formula_term *term = &formula.plain.terms[index];
        const uint8_t *of = term->operands;
        ferry_value operands[] = {values[of[0]], values[of[1]], values[of[2]]};
        if (index < call->input_count) {
            values[index] = ferry_cast(call->inputs[index], ferry_type_of(like));
        } else if (!term->op) {
            values[index] = ferry_scalar(like, term->number);
        } else if (formula.ops[index]->row == reference_erfc) {
            /* Few devices have it, and a formula's tolerance goes by its largest result. */
            values[index] = subtracted_from(1, ferry_erf(operands[0]));
        } else {
            values[index] =
                build_node(NULL, formula.ops[index], operands, term->operand_count, NULL, NULL);
        }
    }
    for (size_t at = 0; at <= op->extra_outputs; at++) {
        call->outputs[at] = values[formula.plain.outputs[at]];
    }
}
