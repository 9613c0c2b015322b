#include "graph/graph.h"

#include "graph/ops/storage.h"

#include <math.h>

int32_t graph_add_tensor(graph *graph, const char *name, size_t size) {
    graph_tensor tensor = {.name = name, .size = size, .variable = -1, .becomes = -1};
    bool added = name && VECTOR_PUSH(graph->module->zone, &graph->tensors, tensor);
    return added ? (int32_t)graph->tensors.count - 1 : -1;
}

int32_t graph_variable_tensor(graph *graph, int32_t variable) {
    index_vector *known = &graph->tensor_of_variable;
    while (known->count <= (size_t)variable) {
        if (!VECTOR_PUSH(graph->module->zone, known, -1)) {
            return -1;
        }
    }
    if (known->items[variable] < 0) {
        const ferry_state_info *info = &graph->module->variables.items[variable].info;
        int32_t tensor = graph_add_tensor(graph, info->name, info->size);
        if (tensor < 0) {
            return -1;
        }
        graph->tensors.items[tensor].variable = variable;
        known->items[variable] = tensor;
    }
    return known->items[variable];
}

int32_t graph_constant_tensor(graph *graph, const char *name, const void *data, size_t size,
                              bool lasting) {
    graph_module *module = graph->module;
    int32_t index = map_find(&module->constants, data, size);
    if (index < 0) {
        index = (int32_t)module->variables.count;
        data = lasting ? data : zone_copy(module->lasting, data, size);
        graph_variable constant = {.info = {.name = zone_string(module->lasting, name),
                                            .type = FERRY_U8,
                                            .shape = FERRY_SHAPE((int64_t)size),
                                            .size = size},
                                   .initializer = FERRY_DATA(data),
                                   .constant = true};
        if (module->lasting->failed ||
            !VECTOR_PUSH(module->lasting, &module->variables, constant) ||
            !map_put(module->lasting, &module->constants, data, size, index)) {
            module->zone->failed = true;
            return -1;
        }
    }
    return graph_variable_tensor(graph, index);
}

int32_t graph_narrowed_tensor(graph *graph, int32_t variable, ferry_type type) {
    graph_module *module = graph->module;
    if (!module->variables.items[variable].half) {
        const ferry_state_info *whole = &module->variables.items[variable].info;
        graph_variable copy = {
            .info = {.name = whole->name,
                     .type = type,
                     .size = whole->size / sizeof(float) * ferry_type_size(type)},
            .whole = 1 + variable,
            .constant = module->variables.items[variable].constant};
        if (!VECTOR_PUSH(module->lasting, &module->variables, copy)) {
            module->zone->failed = true;
            return -1;
        }
        module->variables.items[variable].half = (int32_t)module->variables.count;
    }
    return graph_variable_tensor(graph, module->variables.items[variable].half - 1);
}

bool graph_make_copy(graph *graph, const char *name, const ferry_operand *source,
                     graph_node *copy) {
    ferry_operand *operands = ZONE_ARRAY(graph->module->zone, ferry_operand, 2);
    int32_t tensor = graph_add_tensor(graph, name, operand_size(source));
    if (!operands || tensor < 0) {
        return false;
    }
    operands[0] = *source;
    operands[1] = operand_dense(source->type, &source->shape);
    operands[1].buffer = tensor;
    *copy = (graph_node){.op = &op_copy,
                         .name = name,
                         .inputs = &operands[0],
                         .input_count = 1,
                         .outputs = &operands[1],
                         .output_count = 1,
                         .inserted = true};
    return true;
}

int32_t *graph_producers(const graph *graph, zone *zone) {
    int32_t *producers = zone_indices(zone, graph->tensors.count);
    for (size_t index = 0; producers && index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->output_count; at++) {
            producers[node->outputs[at].buffer] = (int32_t)index;
        }
    }
    return producers;
}

int32_t *graph_first_readers_in(const graph *graph, const int32_t *places, size_t count,
                                zone *zone) {
    int32_t *readers = zone_indices(zone, graph->tensors.count * count);
    for (size_t index = graph->nodes.count; readers && index-- > 0;) {
        const graph_node *node = &graph->nodes.items[index];
        size_t place = places ? (size_t)places[node->device] : 0;
        for (size_t at = 0; at < node->input_count; at++) {
            readers[(size_t)node->inputs[at].buffer * count + place] = (int32_t)index;
        }
    }
    return readers;
}

int32_t *graph_first_readers(const graph *graph, zone *zone) {
    return graph_first_readers_in(graph, NULL, 1, zone);
}

int32_t *graph_partners(const graph *graph, zone *zone) {
    int32_t *partners = zone_indices(zone, graph->tensors.count);
    for (size_t at = 0; partners && at < graph->updates.count; at++) {
        const graph_update *update = &graph->updates.items[at];
        const graph_tensor *after = &graph->tensors.items[update->after.buffer];
        if (after->variable < 0 && !after->fed) {
            partners[update->before] = update->after.buffer;
            partners[update->after.buffer] = update->before;
        }
    }
    return partners;
}

bool *graph_results(const graph *graph, zone *zone) {
    bool *results = ZONE_ARRAY(zone, bool, graph->tensors.count);
    for (size_t at = 0; results && at < graph->outputs.count; at++) {
        results[graph->outputs.items[at].operand.buffer] = true;
    }
    for (size_t at = 0; results && at < graph->updates.count; at++) {
        results[graph->updates.items[at].after.buffer] = true;
    }
    return results;
}

operand_key graph_operand_key(const ferry_operand *operand) {
    operand_key key = {{operand->buffer, operand->type, operand->offset, operand->shape.rank}};
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        key.words[4 + 2 * axis] = operand->shape.dims[axis];
        key.words[5 + 2 * axis] = operand->strides[axis];
    }
    return key;
}

double graph_literal(const graph *graph, const ferry_operand *operand) {
    int32_t index = graph->tensors.items[operand->buffer].variable;
    if (index < 0 || (size_t)index < graph->module->state_count ||
        ferry_shape_count(&operand->shape) != 1) {
        return NAN;
    }
    const void *data = graph->module->variables.items[index].initializer.data;
    return data ? element_real(operand->type, data, operand->offset) : NAN;
}

bool graph_is_whole(const graph *graph, const ferry_operand *operand) {
    return operand->offset == 0 && operand_is_dense(operand) &&
           operand_size(operand) == graph->tensors.items[operand->buffer].size;
}

bool graph_reads_same_index(const graph *graph, const graph_node *node, size_t input) {
    return node->op->traits & OP_ELEMENTWISE && graph_is_whole(graph, &node->inputs[input]) &&
           shape_equal(&node->inputs[input].shape, &node->outputs[0].shape);
}

bool graph_can_overwrite(const graph *graph, const graph_node *node, size_t output,
                         int32_t tensor) {
    bool safe = graph->tensors.items[tensor].size == operand_size(&node->outputs[output]);
    for (size_t at = 0; safe && at < node->input_count; at++) {
        safe = node->inputs[at].buffer != tensor || graph_reads_same_index(graph, node, at) ||
               (node->op->overwrites[output] == at + 1 && graph_is_whole(graph, &node->inputs[at]));
    }
    return safe;
}

ferry_node graph_describe(const graph_node *node, ferry_operand *inputs, ferry_operand *outputs) {
    op_mark_quantized(node->op, node->attributes, inputs, node->input_count, outputs);
    return op_describe(node->op, node->name, node->attributes, inputs, node->input_count, outputs);
}
