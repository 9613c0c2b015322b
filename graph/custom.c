/* From a custom op's definition to its descriptor. */
#include "graph/custom.h"

#include "base/layout.h"
#include "graph/ops/axes.h"
#include "kernels/custom.h"

#include <string.h>

_Static_assert(FERRY_MAX_CUSTOM_OUTPUTS == MAX_OP_OUTPUTS &&
                   FERRY_MAX_CUSTOM_ATTRIBUTES == MAX_OP_ATTRIBUTES,
               "a descriptor must hold every definition");

enum {
    LONGEST_NAME = 63
};

typedef struct custom_op {
    ferry_custom_op definition; /* first, so that a node's `custom` leads to the rest */
    op_descriptor descriptor;
    const char *file;
} custom_op;

const char *custom_file(const op_descriptor *op) {
    return ((const custom_op *)op->custom)->file;
}

const op_descriptor *op_of_node(const ferry_node *node) {
    return node->custom ? &((const custom_op *)node->custom)->descriptor : op_find(node->op);
}

/* ---- What every such descriptor calls ---- */

static ferry_status check_inputs(const ferry_custom_op *op, op_inference *inference) {
    const ferry_operand *first = inference->inputs;
    for (size_t at = 0; at < op->input_count; at++) {
        const ferry_operand *input = &inference->inputs[at];
        if (!type_is(input->type, op->inputs[at].types)) {
            return INFERENCE_FAIL(inference, "its input '%s' does not take %s", op->inputs[at].name,
                                  ferry_type_name(input->type));
        }
        if (!op->infer &&
            (input->type != first->type || !shape_equal(&input->shape, &first->shape))) {
            return INFERENCE_FAIL(inference, "'%s' is %s %s, so '%s' must be too, but is %s %s",
                                  op->inputs[0].name, ferry_type_name(first->type),
                                  shape_phrase(&first->shape).text, op->inputs[at].name,
                                  ferry_type_name(input->type), shape_phrase(&input->shape).text);
        }
    }
    return FERRY_OK;
}

static ferry_status infer(op_inference *inference) {
    const ferry_custom_op *op = inference->op->custom;
    TRY(check_inputs(op, inference));
    for (size_t at = 0; op->input_count && at < op->output_count; at++) {
        inference->outputs[at].type = inference->inputs[0].type;
        inference->outputs[at].shape = inference->inputs[0].shape;
    }
    ferry_node node = op_describe(inference->op, op->name, inference->attributes, inference->inputs,
                                  inference->input_count, inference->outputs);
    ferry_error why = {.message = ""};
    if (op->infer && op->infer(&node, inference->outputs, &why) != FERRY_OK) {
        why.message[sizeof why.message - 1] = '\0';
        return INFERENCE_FAIL(inference, "%s",
                              why.message[0] ? why.message : "it refuses these inputs");
    }
    return FERRY_OK;
}

static bool run_twin(const kernel_call *call) {
    return kernel_run_custom(call->node->custom->compute, call, NULL, 0, NULL);
}

/* ---- Checking a definition ---- */

static bool is_name(const char *name) {
    size_t length = name ? strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_") : 0;
    return length && length <= LONGEST_NAME && !name[length];
}

/* 1 + the input of this name, or 0. */
static uint8_t input_number(const ferry_custom_op *op, const char *name) {
    for (size_t at = 0; name && at < op->input_count; at++) {
        if (strcmp(op->inputs[at].name, name) == 0) {
            return (uint8_t)(at + 1);
        }
    }
    return 0;
}

static const char *operand_fault(const ferry_custom_op *op) {
    if (op->input_count > FERRY_MAX_CUSTOM_INPUTS || (op->input_count && !op->inputs) ||
        op->output_count < 1 || op->output_count > FERRY_MAX_CUSTOM_OUTPUTS || !op->outputs) {
        return "a list of up to 16 inputs, and one of 1 to 4 outputs";
    }
    for (size_t at = 0; at < op->input_count; at++) {
        if (!op->inputs[at].name || !op->inputs[at].types ||
            input_number(op, op->inputs[at].name) != at + 1) {
            return "a name of its own and some types for each input";
        }
    }
    uint32_t taken = 0;
    for (size_t at = 0; at < op->output_count; at++) {
        uint32_t bit = UINT32_C(1) << input_number(op, op->outputs[at].overwrites);
        if (!op->outputs[at].name) {
            return "a name for each output";
        }
        if (op->outputs[at].overwrites && (bit == 1 || taken & bit)) {
            return "each `overwrites` to name an input, and no two the same";
        }
        taken |= bit;
    }
    return op->input_count || op->infer ? NULL : "`infer`, since it has no inputs";
}

static const char *attribute_fault(const ferry_custom_op *op) {
    if (op->attribute_count > FERRY_MAX_CUSTOM_ATTRIBUTES ||
        (op->attribute_count && !op->attributes)) {
        return "a list of up to 8 attributes";
    }
    for (size_t at = 0; at < op->attribute_count; at++) {
        const ferry_attribute *attribute = &op->attributes[at];
        if (!attribute->name || (unsigned)attribute->kind > FERRY_ATTRIBUTE_LIST) {
            return "a name and a kind for each attribute";
        }
    }
    return NULL;
}

static const char *code_fault(const ferry_custom_op *op) {
    if (!op->compute) {
        return "`compute`, its CPU twin";
    }
    for (size_t at = 0; at < op->kernel_count; at++) {
        const ferry_custom_kernel *kernel = op->kernels ? op->kernels[at] : NULL;
        if (!kernel || kernel->struct_size != sizeof *kernel || !kernel->device || !kernel->tile ||
            (!kernel->run && !kernel->code)) {
            return "`struct_size`, `device`, `tile`, and `run` or `code` in each kernel";
        }
    }
    for (size_t at = 0; at < op->case_count; at++) {
        if (!op->cases || !op->cases[at]) {
            return "as many cases as `case_count` says";
        }
    }
    return op->tolerance >= 0 ? NULL : "a tolerance of 0 or more";
}

static const char *definition_fault(const ferry_custom_op *op) {
    if (!is_name(op->name)) {
        return "a name of up to 63 lower-case letters, digits and _";
    }
    if (op->onnx_name && !strchr(op->onnx_name, '.')) {
        return "an `onnx_name` of the form DOMAIN.OP";
    }
    if (op->row_input_count > op->input_count) {
        return "a `row_input_count` of at most its `input_count`";
    }
    const char *fault = operand_fault(op);
    fault = fault ? fault : attribute_fault(op);
    return fault ? fault : code_fault(op);
}

/* ---- The descriptor ---- */

static int custom_axes(const op_axis *query) {
    bool has_rows = query->axis == 0 && query->input < query->node->custom->row_input_count;
    /* A row is an index of the first axis, so an input of another length leaves no promise. */
    for (size_t at = 0; has_rows && at < query->node->custom->row_input_count; at++) {
        const ferry_shape *shape = &query->node->inputs[at].shape;
        has_rows = shape->rank > 0 && shape->dims[0] == shape_before(query)->dims[0];
    }
    return has_rows ? axis_becomes(query, 0) : AXIS_MOVED;
}

static void fill_descriptor(custom_op *made) {
    const ferry_custom_op *op = &made->definition;
    const char *onnx = op->onnx_name ? strrchr(op->onnx_name, '.') + 1 : NULL;
    made->descriptor = (op_descriptor){.name = op->name,
                                       .onnx = onnx,
                                       .summary = "A custom op.",
                                       .input_count = op->input_count,
                                       .extra_outputs = op->output_count - 1,
                                       .types = op->input_count ? op->inputs[0].types : 0,
                                       .infer = infer,
                                       .gradient = custom_gradient,
                                       .axes = custom_axes,
                                       .reference = run_twin,
                                       .tolerance = op->tolerance,
                                       .custom = op};
    for (size_t at = 0; at < op->attribute_count; at++) {
        made->descriptor.attributes[at] =
            (op_attribute){.name = op->attributes[at].name, .kind = op->attributes[at].kind};
    }
    for (size_t at = 0; at < op->output_count; at++) {
        made->descriptor.overwrites[at] = input_number(op, op->outputs[at].overwrites);
    }
}

ferry_status custom_describe(zone *zone, const ferry_custom_op *definition, const char *file,
                             const op_descriptor **op, ferry_error *error) {
    custom_op *made = ZONE_ARRAY(zone, custom_op, 1);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    const char *fault = copy_sized_struct(&made->definition, sizeof made->definition, definition)
                            ? definition_fault(&made->definition)
                            : "this release's `struct_size`";
    if (fault) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the custom op '%s' needs %s",
                    made->definition.name ? made->definition.name : "", fault);
    }
    made->file = file ? zone_string(zone, file) : NULL;
    fill_descriptor(made);
    *op = &made->descriptor;
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
