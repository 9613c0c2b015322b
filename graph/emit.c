/* Appending checked nodes and single-assignment values to an entry. */
#include "base/float_mode.h"
#include "graph/ops/storage.h"
#include "graph/program.h"

#include <string.h>

const char *emit_unique_name(ferry_entry *entry, const char *name) {
    zone *zone = &entry->program->zone;
    int32_t number = map_find_name(&entry->node_names, name);
    const char *unique = name;
    if (number >= 0) {
        do {
            unique = zone_format(zone, "%s_%d", name, (int)++number);
        } while (unique && map_find_name(&entry->node_names, unique) >= 0);
        (void)map_put_name(zone, &entry->node_names, name, number);
    }
    return unique && map_put_name(zone, &entry->node_names, unique, 1) ? unique : NULL;
}

static int32_t add_value(ferry_entry *entry, entry_value value) {
    ferry_operand layout;
    operand_normalize(value.layout, &layout);
    layout.buffer = 0;
    value.layout = program_intern(entry->program, &layout, sizeof layout);
    value.dense = value.overwritten = -1;
    bool added = entry_ok(entry) && VECTOR_PUSH(&entry->program->zone, &entry->values, value);
    return added ? (int32_t)entry->values.count - 1 : -1;
}

int32_t emit_source(ferry_entry *entry, const ferry_operand *layout) {
    return add_value(entry, (entry_value){layout, (int32_t)entry->values.count, .node = -1});
}

/* A dense copy at the start of a buffer, made once for each value. */
static int32_t emit_copy(ferry_entry *entry, int32_t value) {
    if (entry->values.items[value].dense < 0) {
        int32_t copy = emit_node(entry, &op_copy, &value, 1, NULL);
        entry->values.items[value].dense = copy;
    }
    return entry->values.items[value].dense;
}

int32_t emit_dense(ferry_entry *entry, int32_t value) {
    if (!entry_ok(entry)) {
        return -1;
    }
    return operand_is_dense(entry->values.items[value].layout) ? value : emit_copy(entry, value);
}

/* Each attribute gets its name, and zero in all that it does not use, so equal ones compare equal.
 */
static const ferry_attribute *own_attributes(ferry_entry *entry, const op_descriptor *op,
                                             const ferry_attribute *given) {
    size_t count = op_attribute_count(op);
    ferry_attribute own[MAX_OP_ATTRIBUTES];
    memset(own, 0, count * sizeof *own);
    for (size_t at = 0; at < count; at++) {
        static const char *const kinds[] = {"an integer", "a real", "a list of at most 8"};
        ferry_attribute_kind kind = op->attributes[at].kind;
        int32_t length = given && kind == FERRY_ATTRIBUTE_LIST ? given[at].list.rank : 0;
        if (!given || given[at].kind != kind || length < 0 || length > FERRY_MAX_RANK) {
            build_fail(entry, op->name, "the attribute '%s' must be %s", op->attributes[at].name,
                       kinds[kind]);
            return NULL;
        }
        own[at].name = op->attributes[at].name;
        own[at].kind = kind;
        own[at].integer = kind == FERRY_ATTRIBUTE_INTEGER ? given[at].integer : 0;
        own[at].real = kind == FERRY_ATTRIBUTE_REAL ? given[at].real : 0;
        own[at].list.rank = length;
        memcpy(own[at].list.dims, given[at].list.dims, (size_t)length * sizeof(int64_t));
    }
    return program_intern(entry->program, own, count * sizeof *own);
}

static bool check_inputs(ferry_entry *entry, const op_descriptor *op, const int32_t *inputs,
                         size_t count) {
    if (count < op->input_count || count - op->input_count > op->optional_inputs) {
        build_fail(entry, op->name, "it takes %s%zu inputs, not %zu",
                   op->optional_inputs ? "from " : "", op->input_count, count);
    } else if (count && !type_is(entry->values.items[inputs[0]].layout->type, op->types)) {
        build_fail(entry, op->name, "it does not take %s",
                   ferry_type_name(entry->values.items[inputs[0]].layout->type));
    }
    return entry_ok(entry);
}

/* Runs the shape rule, and gives each output dense strides. */
static bool infer(ferry_entry *entry, const entry_node *node, op_inference *inference) {
    entry->operands.count = 0;
    for (size_t at = 0; at < node->input_count; at++) {
        if (!VECTOR_PUSH(&entry->program->zone, &entry->operands,
                         value_operand(&entry->values.items[node->inputs[at]]))) {
            return false;
        }
    }
    ferry_error error;
    *inference = (op_inference){.inputs = entry->operands.items,
                                .input_count = node->input_count,
                                .attributes = node->attributes,
                                .error = &error,
                                .op = node->op};
    if (op_infer(inference) != FERRY_OK) {
        build_fail(entry, node->op->name, "%s", error.message);
    }
    inference->error = NULL;
    for (size_t at = 0; at <= node->op->extra_outputs; at++) {
        ferry_operand *output = &inference->outputs[at];
        size_t size = 0;
        if (!entry_ok(entry) ||
            !entry_check_tensor(entry, node->op->name, output->type, &output->shape, &size)) {
            return false;
        }
        *output = operand_dense(output->type, &output->shape);
    }
    return true;
}

/* Turns `result` from dense into the view's layout, copying the input first if it must. */
static bool lay_out_view(ferry_entry *entry, const entry_node *node, int32_t *input,
                         ferry_operand *result) {
    ferry_operand dense = *result;
    if (!node->op->view(entry->values.items[*input].layout, node->attributes, result)) {
        *input = emit_copy(entry, *input);
        if (*input < 0) {
            return false;
        }
        *result = dense;
        (void)node->op->view(entry->values.items[*input].layout, node->attributes, result);
    }
    /* Axes of length 1 or 0 leave strides free. One form for each layout lets them be compared. */
    for (int axis = 0; axis < result->shape.rank; axis++) {
        if (result->shape.dims[axis] == 1) {
            result->strides[axis] = dense.strides[axis];
        }
    }
    if (ferry_shape_count(&result->shape) == 0) {
        *result = dense;
    }
    result->buffer = entry->values.items[*input].buffer;
    return true;
}

/* Folding uses the reference kernels, so much more work than this would stall a compile. */
static bool is_quick(const entry_node *node, const op_inference *inference) {
    ferry_node described = {.struct_size = sizeof described,
                            .attributes = node->attributes,
                            .inputs = inference->inputs,
                            .input_count = inference->input_count,
                            .outputs = inference->outputs,
                            .output_count = node->op->extra_outputs + 1};
    return node->op->view || op_cost(node->op, &described) <= 0x1p28;
}

int32_t emit_node(ferry_entry *entry, const op_descriptor *op, const int32_t *inputs,
                  size_t input_count, const ferry_attribute *attributes) {
    DEFAULT_FLOAT_MODE();
    if (!entry_ok(entry) || !check_inputs(entry, op, inputs, input_count)) {
        return -1;
    }
    zone *zone = &entry->program->zone;
    const char *given_name = entry->next_name;
    entry->next_name = NULL;
    int32_t *own_inputs = zone_copy(zone, inputs, input_count * sizeof *inputs);
    entry_node node = {.op = op,
                       .provenance = entry->provenance,
                       .precise = entry->precise,
                       .attributes = own_attributes(entry, op, attributes),
                       .inputs = own_inputs,
                       .input_count = input_count};
    bool takes_strides = op->view || op->traits & (OP_ELEMENTWISE | OP_STRIDED);
    bool constant = true, widened = false;
    for (size_t at = 0; at < input_count && entry_ok(entry); at++) {
        constant &= entry->values.items[inputs[at]].constant;
        widened |= entry->values.items[inputs[at]].widened;
        own_inputs[at] = takes_strides ? inputs[at] : emit_dense(entry, inputs[at]);
    }
    op_inference inference;
    if (!entry_ok(entry) || !infer(entry, &node, &inference) ||
        (op->view && !lay_out_view(entry, &node, &own_inputs[0], &inference.outputs[0]))) {
        return -1;
    }
    constant = constant && !(op->traits & OP_COLLECTIVE) && is_quick(&node, &inference);
    widened = (widened || op->traits & OP_WIDENS) && inference.outputs[0].shape.rank > 0;
    node.first_output = (int32_t)entry->values.count;
    for (size_t at = 0; at <= op->extra_outputs; at++) {
        entry_value value = {.layout = &inference.outputs[at],
                             .buffer = op->view ? inference.outputs[at].buffer
                                                : (int32_t)entry->values.count,
                             .node = (int32_t)entry->nodes.count,
                             .constant = constant,
                             .widened = widened};
        (void)add_value(entry, value);
    }
    const char *name = given_name ? NULL : zone_format(zone, "%s%s", entry_scope(entry), op->name);
    node.name = name ? emit_unique_name(entry, name) : given_name;
    return entry_ok(entry) && VECTOR_PUSH(zone, &entry->nodes, node) ? node.first_output : -1;
}
