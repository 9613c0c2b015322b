#include "graph/op.h"

#include "graph/formula.h"
#include "graph/ops/axes.h"

#include <inttypes.h>
#include <math.h>

size_t op_attribute_count(const op_descriptor *op) {
    size_t count = 0;
    while (count < MAX_OP_ATTRIBUTES && op->attributes[count].name) {
        count++;
    }
    return count;
}

void op_name_attributes(const op_descriptor *op, const ferry_attribute *given,
                        ferry_attribute *named) {
    for (size_t at = 0; at < op_attribute_count(op); at++) {
        named[at] = given[at];
        named[at].name = op->attributes[at].name;
        named[at].kind = op->attributes[at].kind;
    }
}

/* What a real must be, if it is outside its range. */
static const char *unmet_bound(op_range range, double number) {
    return range >= RANGE_FINITE && !isfinite(number)  ? "finite"
           : range >= RANGE_NOT_NEGATIVE && number < 0 ? "at least 0"
           : range == RANGE_UP_TO_ONE && number > 1    ? "at most 1"
           : range == RANGE_BELOW_ONE && number >= 1   ? "below 1"
                                                       : NULL;
}

ferry_status op_infer(op_inference *inference) {
    const op_descriptor *op = inference->op;
    for (size_t at = 0; at < op_attribute_count(op); at++) {
        const ferry_attribute *given = &inference->attributes[at];
        op_range range = op->attributes[at].range;
        if (range == RANGE_FLAG && given->integer != 0 && given->integer != 1) {
            return INFERENCE_FAIL(inference, "%s must be 0 or 1, not %" PRId64, given->name,
                                  given->integer);
        }
        const char *bound = unmet_bound(range, given->real);
        if (bound) {
            return INFERENCE_FAIL(inference, "%s must be %s, not %g", given->name, bound,
                                  given->real);
        }
    }
    return op->infer(inference);
}

ferry_node op_describe(const op_descriptor *op, const char *name, const ferry_attribute *attributes,
                       const ferry_operand *inputs, size_t input_count,
                       const ferry_operand *outputs) {
    return (ferry_node){.struct_size = sizeof(ferry_node),
                        .op = op->name,
                        .version = op->revision + 1,
                        .name = name,
                        .attributes = attributes,
                        .attribute_count = op_attribute_count(op),
                        .inputs = inputs,
                        .input_count = input_count,
                        .outputs = outputs,
                        .output_count = op->extra_outputs + 1,
                        .custom = op->custom};
}

void op_mark_quantized(const op_descriptor *op, const ferry_attribute *attributes,
                       ferry_operand *inputs, size_t input_count, ferry_operand *outputs) {
    ferry_node node = op_describe(op, "", attributes, inputs, input_count, outputs);
    for (size_t at = 0; inputs && outputs && at < input_count + node.output_count; at++) {
        (at < input_count ? &inputs[at] : &outputs[at - input_count])->quantization =
            op->quantization ? op->quantization(&node, at) : (ferry_quantization){0};
    }
}

int op_follow_axis(const op_descriptor *op, const op_axis *query) {
    if (op->axes) {
        return op->axes(query);
    }
    return op->traits & OP_ELEMENTWISE ? axes_aligned(query) : AXIS_MOVED;
}

static double largest_count(const ferry_operand *operands, size_t count) {
    double largest = 0;
    for (size_t index = 0; index < count; index++) {
        largest = fmax(largest, (double)ferry_shape_count(&operands[index].shape));
    }
    return largest;
}

double op_cost(const op_descriptor *op, const ferry_node *node) {
    if (op->cost) {
        return op->cost(node);
    }
    return fmax(largest_count(node->inputs, node->input_count),
                largest_count(node->outputs, node->output_count));
}

void op_decompose(const op_descriptor *op, op_call *call) {
    if (op->decompose) {
        op->decompose(call);
    } else {
        formula_decompose(op, call);
    }
}

bool op_run_reference(const op_descriptor *op, const kernel_call *call) {
    /* An empty tensor's other axes may be too long to loop over. */
    if (largest_count(call->node->outputs, call->node->output_count) == 0) {
        return true;
    }
    if (op->reference) {
        return op->reference(call);
    }
    if (op->formula) {
        formula_run(op, call);
    } else {
        kernel_run_rows(op->row, NULL, call);
    }
    return true;
}
