#include "formats/onnx/model.h"

#include "formats/onnx/call.h"

#include <string.h>

int32_t model_tensor(const ferry_onnx *model, const char *name) {
    /* Maps of names hold the tensor plus 1, since a function's parameter may be bound to ABSENT. */
    int32_t found = map_find_name(&model->names, name);
    return found > 0 ? found - 1 : ABSENT;
}

const onnx_node *model_producer(const ferry_onnx *model, int32_t tensor) {
    int32_t producer = tensor == ABSENT ? ABSENT : model->tensors.items[tensor].producer;
    return producer == ABSENT ? NULL : &model->nodes.items[producer];
}

static bool reads_values(const onnx_node *node, size_t input) {
    return node->inputs[input] != ABSENT && !has_input_bit(node->op->shape_only, input);
}

void model_mark_sources(const ferry_onnx *model, bool *marks, bool values_only) {
    for (size_t index = model->nodes.count; index-- > 0;) {
        const onnx_node *node = &model->nodes.items[index];
        bool marked = false;
        for (size_t i = 0; i < node->output_count; i++) {
            marked |= node->outputs[i] != ABSENT && marks[node->outputs[i]];
        }
        for (size_t i = 0; marked && i < node->input_count; i++) {
            if (values_only ? reads_values(node, i) : node->inputs[i] != ABSENT) {
                marks[node->inputs[i]] = true;
            }
        }
        if (marked && node->guard != ABSENT) {
            marks[node->guard] = true;
        }
    }
}

void model_mark_results(const ferry_onnx *model, bool *marks) {
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        bool marked = false;
        for (size_t i = 0; i < node->input_count; i++) {
            marked |= reads_values(node, i) && marks[node->inputs[i]];
        }
        for (size_t i = 0; marked && i < node->output_count; i++) {
            if (node->outputs[i] != ABSENT) {
                marks[node->outputs[i]] = true;
            }
        }
    }
}

bool node_is(const onnx_node *node, const char *op) {
    return node && strcmp(node->op->name, op) == 0;
}

int32_t node_input(const onnx_node *node, size_t index) {
    return index < node->input_count ? node->inputs[index] : ABSENT;
}

const Onnx__Attribute *node_attribute(const onnx_node *node, const char *name) {
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (strcmp(node->attribute_names[i], name) == 0) {
            return node->attributes[i];
        }
    }
    return NULL;
}

bool node_uses_batch_statistics(const onnx_node *node) {
    if (!node_is(node, "BatchNormalization")) {
        return false;
    }
    /* Before there was an attribute, asking for the statistics meant training. */
    const Onnx__Attribute *mode = node_attribute(node, "training_mode");
    return node->opset < 14 ? node->output_count > 1 : mode && mode->integer != 0;
}
