/* Letting a custom op's gradient rule, which links nothing of Ferry's, reach the builders. */
#include "graph/program.h"

#include <ferry/ops.h>

typedef struct backward_call {
    ferry_backward table; /* first, so that a builder finds the entry from it */
    ferry_entry *entry;
} backward_call;

static ferry_entry *entry_of(const ferry_backward *backward) {
    return ((const backward_call *)backward)->entry;
}

static ferry_term apply(const ferry_backward *backward, const char *op, const ferry_term *inputs,
                        size_t input_count, const ferry_attribute *attributes,
                        size_t attribute_count) {
    ferry_entry *entry = entry_of(backward);
    ferry_value *values = build_allocate(entry, input_count, sizeof *values);
    if (!values) {
        return 0;
    }
    for (size_t at = 0; at < input_count; at++) {
        values[at] = (ferry_value){entry, inputs[at]};
    }
    /* A node's results get their handles in a row, which gives the promised numbers. */
    ferry_value result;
    ferry_apply(entry, op, values, input_count, attributes, attribute_count, &result, 1);
    return result.id;
}

static ferry_term scalar(const ferry_backward *backward, ferry_term like, double number) {
    return ferry_scalar((ferry_value){entry_of(backward), like}, number).id;
}

void custom_gradient(op_gradient *gradient) {
    const op_call *forward = &gradient->forward;
    const ferry_custom_op *op = gradient->op->custom;
    ferry_entry *entry = forward->entry;
    if (!op->gradient) {
        /* Passing nothing back would quietly stop all that comes before it from training. */
        build_fail(entry, op->name,
                   "the op has no gradient; give it one, or put its result through stop_gradient");
        return;
    }
    ferry_operand inputs[FERRY_MAX_CUSTOM_INPUTS], outputs[MAX_OP_OUTPUTS];
    ferry_term input_terms[FERRY_MAX_CUSTOM_INPUTS], results[FERRY_MAX_CUSTOM_INPUTS] = {0};
    ferry_term output_terms[MAX_OP_OUTPUTS], output_gradients[MAX_OP_OUTPUTS];
    for (size_t at = 0; at < op->input_count; at++) {
        inputs[at] = build_layout(forward->inputs[at]);
        input_terms[at] = forward->inputs[at].id;
    }
    for (size_t at = 0; at < op->output_count; at++) {
        ferry_value given = gradient->output_gradients[at];
        outputs[at] = build_layout(forward->outputs[at]);
        output_terms[at] = forward->outputs[at].id;
        output_gradients[at] =
            given.id ? given.id : ferry_full(entry, outputs[at].type, outputs[at].shape, 0).id;
    }
    ferry_node node =
        op_describe(gradient->op, op->name, forward->attributes, inputs, op->input_count, outputs);
    backward_call call = {{sizeof call.table, &node, input_terms, output_terms, output_gradients,
                           results, apply, scalar},
                          entry};
    op->gradient(&call.table);
    for (size_t at = 0; at < op->input_count; at++) {
        gradient->input_gradients[at] = (ferry_value){entry, results[at]};
        if (results[at] && !build_ok(gradient->input_gradients[at])) {
            build_fail(entry, op->name, "its gradient rule gives '%s' a number that is no term",
                       op->inputs[at].name);
        }
    }
}
