#include "graph/integer/rewriting.h"

/* ---- Looking back ---- */

const graph_node *producer_of(const rewriting *pass, const ferry_operand *operand,
                              const op_descriptor *op) {
    bool known = !rewriting_failed(pass) && (size_t)operand->buffer < pass->tensors.count;
    int32_t index = known ? pass->tensors.items[operand->buffer].producer : -1;
    return index >= 0 && pass->nodes.items[index]->op == op ? pass->nodes.items[index] : NULL;
}

const graph_node *sole_producer_of(const rewriting *pass, const ferry_operand *operand,
                                   const op_descriptor *op) {
    const graph_node *node = producer_of(pass, operand, op);
    return node && pass->tensors.items[operand->buffer].reads <= 1 &&
                   graph_is_whole(pass->graph, operand)
               ? node
               : NULL;
}

double literal_at(const rewriting *pass, const ferry_operand *operand, int64_t index) {
    const graph_module *module = pass->graph->module;
    int32_t variable =
        rewriting_failed(pass) ? -1 : pass->graph->tensors.items[operand->buffer].variable;
    if (variable < 0 || (size_t)variable < module->state_count || count_in(operand) == 0) {
        return NAN;
    }
    index = count_in(operand) == 1 ? 0 : index;
    return element_real(operand->type, module->variables.items[variable].initializer.data,
                        operand->offset + operand_position(operand, index));
}

bool is_filled_with(const rewriting *pass, const ferry_operand *operand, double number) {
    bool filled = true;
    for (int64_t at = 0; filled && at < count_in(operand); at++) {
        filled = literal_at(pass, operand, at) == number;
    }
    return filled;
}

bool are_same(const ferry_operand *a, const ferry_operand *b) {
    return a->buffer == b->buffer && a->offset == b->offset && a->type == b->type &&
           count_in(a) == count_in(b) && operand_is_dense(a) && operand_is_dense(b);
}

bool find_levels(const rewriting *pass, const ferry_operand *real, int axis, quantized *found) {
    const graph_node *node = producer_of(pass, real, &op_dequantize);
    if (!node || real->type != FERRY_F32 || INTEGER_OF(node, "bits") != 8) {
        return false;
    }
    *found = (quantized){{node->inputs[0], node->inputs[1], node->inputs[2]}};
    ferry_operand *levels = &found->parts[0];
    if (count_in(&node->inputs[1]) == 1) {
        levels->shape = real->shape;
        levels->offset += real->offset;
        memcpy(levels->strides, real->strides, sizeof levels->strides);
        return true;
    }
    return INTEGER_OF(node, "axis") == axis && !INTEGER_OF(node, "block_size") &&
           shape_equal(&real->shape, &levels->shape) && graph_is_whole(pass->graph, real);
}

/* ---- Emitting ---- */

graph_node *emit_unchanged(rewriting *pass, const graph_node *node) {
    while (!rewriting_failed(pass) && pass->tensors.count < pass->graph->tensors.count) {
        (void)VECTOR_PUSH(pass->scratch, &pass->tensors, (tensor_state){-1, 0, -1});
    }
    graph_node *own = zone_copy(pass->scratch, node, sizeof *node);
    if (rewriting_failed(pass) || !VECTOR_PUSH(pass->scratch, &pass->nodes, own)) {
        return &pass->lost;
    }
    for (size_t at = 0; at < node->output_count; at++) {
        pass->tensors.items[node->outputs[at].buffer].producer = (int32_t)pass->nodes.count - 1;
    }
    return own;
}

graph_node *emit_like(rewriting *pass, const graph_node *like, const op_descriptor *op,
                      ferry_operand output, const ferry_operand *inputs, size_t count) {
    size_t attribute_count = op_attribute_count(op);
    ferry_attribute *attributes = ZONE_ARRAY(pass->zone, ferry_attribute, attribute_count);
    attributes = attributes ? attributes : pass->lost_attributes;
    ferry_node source = graph_describe(like, like->inputs, like->outputs);
    for (size_t at = 0; at < attribute_count; at++) {
        const ferry_attribute *given = ferry_node_attribute(&source, op->attributes[at].name);
        attributes[at] = given ? *given
                               : (ferry_attribute){.name = op->attributes[at].name,
                                                   .kind = op->attributes[at].kind};
    }
    graph_node node = *like;
    node.op = op;
    node.attributes = attributes;
    node.inputs = zone_copy(pass->zone, inputs, count * sizeof *inputs);
    node.input_count = count;
    node.outputs = zone_copy(pass->zone, &output, sizeof output);
    pass->lost = node;
    pass->lost.outputs = memcpy(pass->lost_operands, &output, sizeof output);
    pass->lost.inputs = memcpy(&pass->lost_operands[1], inputs, count * sizeof *inputs);
    return emit_unchanged(pass, &node);
}

void add_suffix(const rewriting *pass, graph_node *node, const char *suffix) {
    node->inserted = true;
    node->name = zone_format(pass->zone, "%s/%s", node->name, suffix);
}

ferry_operand new_tensor_for(const rewriting *pass, const graph_node *node, ferry_type type,
                             ferry_shape shape) {
    ferry_operand operand = operand_dense(type, &shape);
    operand.buffer = graph_add_tensor(pass->graph, node->name, operand_size(&operand));
    return operand;
}

ferry_operand operand_reshaped(const ferry_operand *whole, ferry_shape shape) {
    ferry_operand operand = *whole;
    operand.shape = shape;
    memcpy(operand.strides, operand_dense(whole->type, &shape).strides, sizeof operand.strides);
    return operand;
}

ferry_operand zero_bias(const rewriting *pass, int64_t count) {
    ferry_operand bias = operand_dense(FERRY_I32, &FERRY_SHAPE(count));
    const void *zeros = ZONE_ARRAY(pass->scratch, int32_t, (size_t)count);
    bias.buffer =
        zeros ? graph_constant_tensor(pass->graph, "zeros", zeros, operand_size(&bias), false) : -1;
    bias.constant = true;
    return bias;
}

/* ---- Channels last ---- */

static ferry_operand with_channels(ferry_operand operand, bool last) {
    ferry_shape strides = {.rank = operand.shape.rank};
    memcpy(strides.dims, operand.strides, sizeof strides.dims);
    strides = last ? channels_last(strides) : channels_first(strides);
    memcpy(operand.strides, strides.dims, sizeof strides.dims);
    operand.shape = last ? channels_last(operand.shape) : channels_first(operand.shape);
    return operand;
}

bool find_channels_last(const rewriting *pass, const ferry_operand *x, ferry_operand *last) {
    const graph_node *copy = producer_of(pass, x, &op_copy);
    if (!copy || x->shape.rank < 3 || !shape_equal(&x->shape, &copy->outputs->shape) ||
        !graph_is_whole(pass->graph, x)) {
        return false;
    }
    *last = with_channels(copy->inputs[0], true);
    return operand_is_dense(last);
}

ferry_operand to_channels_last(rewriting *pass, const graph_node *reader, const char *suffix,
                               const ferry_operand *x) {
    ferry_operand view = with_channels(*x, true), last = view;
    if (operand_is_dense(&view) || find_channels_last(pass, x, &last)) {
        return operand_reshaped(&last, last.shape);
    }
    last = new_tensor_for(pass, reader, x->type, view.shape);
    add_suffix(pass, EMIT(pass, reader, &op_copy, last, view), suffix);
    return last;
}

ferry_operand channels_last_result(const rewriting *pass, const graph_node *node,
                                   const ferry_operand *y) {
    ferry_operand view = with_channels(*y, true);
    return operand_is_dense(&view) ? operand_reshaped(y, view.shape)
                                   : new_tensor_for(pass, node, y->type, view.shape);
}

void to_channels_first(rewriting *pass, const graph_node *node, const ferry_operand *y) {
    if (node->outputs->buffer != y->buffer) {
        add_suffix(pass, EMIT(pass, node, &op_copy, *y, with_channels(*node->outputs, false)),
                   "channels_first");
    }
}

/* ---- The whole graph ---- */

static void count_reads(rewriting *pass) {
    const graph *graph = pass->graph;
    const bool *results = graph_results(graph, pass->scratch);
    for (size_t at = 0; results && at < graph->tensors.count; at++) {
        (void)VECTOR_PUSH(pass->scratch, &pass->tensors, (tensor_state){-1, results[at], -1});
    }
    for (size_t index = 0; !rewriting_failed(pass) && index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; pass->tensors.items && at < node->input_count; at++) {
            pass->tensors.items[node->inputs[at].buffer].reads++;
        }
    }
}

/* Moves each `dequantize` to just before its first reader. Files list those of all their weights
 * first, and a gradient may be the only reader, so the floats would otherwise be held for long. */
static bool widen_late(graph *graph, zone *scratch) {
    size_t count = graph->nodes.count, placed = 0;
    const graph_node *nodes = zone_copy(scratch, graph->nodes.items, count * sizeof *nodes);
    int32_t *waiting = zone_indices(scratch, graph->tensors.count);
    const bool *results = graph_results(graph, scratch);
    for (size_t index = 0; !scratch->failed && index < count; index++) {
        const graph_node *node = &nodes[index];
        for (size_t at = 0; at < node->input_count; at++) {
            int32_t *source = &waiting[node->inputs[at].buffer];
            if (*source >= 0) {
                graph->nodes.items[placed++] = nodes[*source];
                *source = -1;
            }
        }
        if (node->op->traits & OP_WIDENS && !results[node->outputs->buffer]) {
            waiting[node->outputs->buffer] = (int32_t)index;
        } else {
            graph->nodes.items[placed++] = *node;
        }
    }
    return !scratch->failed;
}

ferry_status rewrite_graph(graph *graph, zone *scratch,
                           void (*visit)(rewriting *pass, const graph_node *node),
                           ferry_error *error) {
    rewriting pass = {.graph = graph, .zone = graph->module->zone, .scratch = scratch};
    count_reads(&pass);
    for (size_t index = 0; !rewriting_failed(&pass) && index < graph->nodes.count; index++) {
        visit(&pass, &graph->nodes.items[index]);
    }
    graph->nodes.count = 0;
    for (size_t index = 0; !rewriting_failed(&pass) && index < pass.nodes.count; index++) {
        (void)VECTOR_PUSH(pass.zone, &graph->nodes, *pass.nodes.items[index]);
    }
    return !rewriting_failed(&pass) && graph_drop_unused(graph, scratch) &&
                   widen_late(graph, scratch)
               ? FERRY_OK
               : FAIL_MEMORY(error);
}
