/* A model that finds the ends of its rows by itself compares their tokens with that of padding. */
#include "formats/onnx/head.h"
#include "formats/onnx/metadata.h"

#include "base/element.h"

#include <string.h>

static bool is_input(const ferry_onnx *model, int32_t tensor, const char *input) {
    while (node_passes_weight(model_producer(model, tensor))) {
        tensor = model_producer(model, tensor)->inputs[0];
    }
    return tensor != ABSENT && strcmp(model->tensors.items[tensor].name, input) == 0;
}

/* 0 unless the tensor is one stored number. */
static double stored_number(const ferry_onnx *model, int32_t tensor) {
    const Onnx__Tensor *stored = model_stored(model, stored_origin(model, tensor));
    if (!stored || !stored->raw.len || !onnx_element_type(stored->type, &(ferry_type){0})) {
        return 0;
    }
    onnx_array array = onnx_array_of(stored);
    double aligned = 0;
    if (ferry_shape_count(&array.shape) != 1 || !type_is(array.type, TYPES_INTEGER)) {
        return 0;
    }
    memcpy(&aligned, array.data, ferry_type_size(array.type));
    return element_real(array.type, &aligned, 0);
}

double onnx_sought_token(const ferry_onnx *model, const char *input) {
    double token = 0;
    for (size_t index = 0; model && index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        for (size_t at = 0; token == 0 && at < 2 && node_is(node, "Equal"); at++) {
            token = is_input(model, node->inputs[at], input)
                        ? stored_number(model, node->inputs[1 - at])
                        : 0;
        }
    }
    return token;
}
