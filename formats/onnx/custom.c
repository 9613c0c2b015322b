#include "formats/onnx/custom.h"

#include "graph/program.h"

#include <string.h>

typedef struct mapped_op {
    onnx_op op; /* first, so that a node's op leads to the rest */
    const op_descriptor *descriptor;
} mapped_op;

/* `attribute` holds its default. */
static void read_attribute(onnx_call *call, ferry_attribute *attribute) {
    if (attribute->kind == FERRY_ATTRIBUTE_INTEGER) {
        attribute->integer = integer_attribute(call, attribute->name, attribute->integer);
    } else if (attribute->kind == FERRY_ATTRIBUTE_REAL) {
        attribute->real = real_attribute(call, attribute->name, attribute->real);
    } else if (node_attribute(call->node, attribute->name)) {
        attribute->list = short_list(call, attribute->name, MANY);
    }
}

static void build_custom(onnx_call *call) {
    const op_descriptor *op = ((const mapped_op *)call->node->op)->descriptor;
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    size_t count = op_attribute_count(op);
    for (size_t at = 0; at < count; at++) {
        attributes[at] = op->custom->attributes[at];
        read_attribute(call, &attributes[at]);
    }
    /* The program may outlive the model. */
    op_table *table = &call->entry->program->ops;
    ferry_error error;
    if (call_ok(call) && op_table_adopt(table, op, &error) != FERRY_OK) {
        call_fail(call, "%s", error.message);
    }
    ferry_apply(call->entry, op->name, call->inputs, op->input_count, attributes, count,
                call->outputs, op->extra_outputs + 1);
}

static const op_descriptor *find(const op_table *table, const char *domain, const char *name) {
    size_t length = strlen(domain);
    for (size_t at = 0; at < table->custom.count; at++) {
        const char *claimed = table->custom.items[at]->custom->onnx_name;
        if (claimed && strncmp(claimed, domain, length) == 0 && claimed[length] == '.' &&
            strcmp(claimed + length + 1, name) == 0) {
            return table->custom.items[at];
        }
    }
    return NULL;
}

const onnx_op *onnx_custom_op(op_table *table, const char *domain, const char *name) {
    const op_descriptor *op = find(table, domain, name);
    op = !op && op_table_search(table) ? find(table, domain, name) : op;
    mapped_op *mapped = op ? ZONE_ARRAY(table->zone, mapped_op, 1) : NULL;
    if (!mapped) {
        return NULL;
    }
    const char *attributes = "";
    for (size_t at = 0; attributes && at < op_attribute_count(op); at++) {
        attributes =
            zone_format(table->zone, "%s%s%s", attributes, at ? " " : "", op->attributes[at].name);
    }
    *mapped = (mapped_op){{.name = op->custom->onnx_name,
                           .least_inputs = op->input_count,
                           .most_inputs = op->input_count,
                           .build = build_custom,
                           .attributes = attributes,
                           .extra_outputs = op->extra_outputs,
                           .costly = true},
                          op};
    return &mapped->op;
}
