/* Finding a model's last layer, and telling a head from a layer that makes features. */
#include "formats/onnx/head.h"
#include "formats/onnx/quantized.h"

#include <string.h>

static const char PRODUCTS[] = "Gemm MatMul FusedGemm QGemm QLinearMatMul MatMulInteger "
                               "MatMulNBits DynamicQuantizeMatMul MatMulIntegerToFloat";
static const char CONVOLUTIONS[] = "Conv FusedConv QLinearConv ConvInteger";
/* What hidden layers end in, and the parts that exporters take those apart into. */
static const char ACTIVATIONS[] =
    "Relu LeakyRelu QLinearLeakyRelu Elu Selu Celu Gelu FastGelu QuickGelu Erf Tanh Clip HardSwish "
    "HardSigmoid Mish Swish Softplus LpNormalization ReduceL2 Sqrt";

bool node_passes_weight(const onnx_node *node) {
    return node_is_among(node, "Identity Cast Transpose Reshape Squeeze Unsqueeze Flatten "
                               "DequantizeLinear QuantizeLinear Clip");
}

int32_t stored_origin(const ferry_onnx *model, int32_t tensor) {
    while (node_passes_weight(model_producer(model, tensor))) {
        tensor = model_producer(model, tensor)->inputs[0];
    }
    return model_stored(model, tensor) ? tensor : ABSENT;
}

ferry_onnx_tensor first_output(const ferry_onnx *model) {
    const Onnx__Declaration *declaration = model->file->graph->outputs[0];
    ferry_onnx_tensor output = {or_empty(declaration->name), FERRY_F32, .shape.rank = -1};
    ferry_onnx_tensor described = output;
    return onnx_describe_port(declaration, "output", &described, NULL) == FERRY_OK ? described
                                                                                   : output;
}

static bool is_computed(const onnx_node *node, const bool *marks) {
    bool marked = false;
    for (size_t i = 0; i < node->output_count; i++) {
        marked |= node->outputs[i] != ABSENT && marks[node->outputs[i]];
    }
    return marked;
}

static void find_node(const ferry_onnx *model, last_layer *layer) {
    for (size_t index = model->nodes.count; !layer->node && index-- > 0;) {
        const onnx_node *node = &model->nodes.items[index];
        layer->convolves = node_is_among(node, CONVOLUTIONS);
        if ((layer->convolves || node_is_among(node, PRODUCTS)) && node->output_count == 1 &&
            is_computed(node, layer->used)) {
            layer->weight = node_operand(node, 1);
            int32_t weight = node_input(node, layer->weight);
            layer->node = weight != ABSENT && !layer->varies[weight] ? node : NULL;
        }
    }
}

/* Marks what is computed from stored numbers that could be a layer's. */
static void mark_weighted(const ferry_onnx *model, bool *marks) {
    for (size_t i = 0; i < model->tensors.count; i++) {
        const Onnx__Tensor *stored = model_stored(model, (int32_t)i);
        ferry_type type = FERRY_BOOL;
        if (stored && onnx_stored_type(stored->type, &type)) {
            ferry_shape shape = onnx_shape_of(stored);
            marks[i] = ferry_shape_count(&shape) > 1 &&
                       (type_is(type, TYPES_FLOAT) || model->tensors.items[i].part == PART_LEVELS);
        }
    }
    model_mark_results(model, marks);
}

/* Whether the node computes with the input's values, rather than with its shape or its scale. */
static bool takes_operand(const ferry_onnx *model, const onnx_node *node, size_t input) {
    char part = node_part(node, input);
    return node->inputs[input] != ABSENT && (part == PART_OTHER || part == PART_LEVELS) &&
           !part_is_scales(model->tensors.items[node->inputs[input]].part) &&
           !has_input_bit(node->op->shape_only | node->op->deciding, input);
}

static bool is_activation(const ferry_onnx *model, const last_layer *layer, const onnx_node *node) {
    if (node_is_among(node, "Mul QLinearMul")) {
        int32_t other = node_input(node, node_operand(node, 1));
        return other != ABSENT && layer->after[node->inputs[0]] && layer->after[other];
    }
    /* PyTorch narrows the range of levels with a Clip. */
    return node_is_among(node, ACTIVATIONS) &&
           !node_is(model_producer(model, node->inputs[0]), "QuantizeLinear");
}

static void look_at_follower(const ferry_onnx *model, const bool *weighted, const onnx_node *node,
                             last_layer *layer) {
    layer->is_activated |= is_activation(model, layer, node);
    /* A quantiser folds a ReLU into the range of a convolution's levels. */
    layer->is_activated |= layer->convolves && node->op->parts;
    for (size_t i = 0; i < node->input_count; i++) {
        int32_t input = node->inputs[i];
        if (!takes_operand(model, node, i) || layer->after[input]) {
            continue;
        }
        const Onnx__Tensor *stored = model_stored(model, stored_origin(model, input));
        if (!layer->bias_reader && node_is_among(node, "Add QLinearAdd") && stored &&
            stored->n_dims > 0) {
            layer->bias_reader = node;
            layer->bias = i;
        } else {
            layer->is_inner |= weighted[input];
        }
    }
}

static void look_at_layer(last_layer *layer) {
    const onnx_node *node = layer->node;
    const Onnx__Attribute *groups = node_attribute(node, "group");
    const Onnx__Attribute *fused = node_attribute(node, "activation");
    layer->is_inner = groups && groups->integer > 1;
    layer->is_activated = (fused && word_position(ACTIVATIONS, (const char *)fused->text.data,
                                                  fused->text.len) >= 0) ||
                          node_is(node, "QLinearConv");
    for (size_t i = layer->weight + 1; i < node->input_count; i++) {
        layer->is_inner |= node->inputs[i] != ABSENT && node_part(node, i) == PART_OTHER &&
                           layer->varies[node->inputs[i]];
    }
    layer->bias = node_operand(node, node_is_among(node, "MatMulNBits") ? 3 : 2);
    layer->bias_reader = node_input(node, layer->bias) == ABSENT ? NULL : node;
}

/* SqueezeNet's head ends in a ReLU, just as an encoder's last convolution does. */
static bool shows_classes(const ferry_onnx *model, const last_layer *layer) {
    enum {
        IMAGENET_CLASSES = 1000 /* TensorFlow's models have one more, for the background */
    };
    int32_t weight = stored_origin(model, layer->node->inputs[layer->weight]);
    const Onnx__Tensor *stored = model_stored(model, weight);
    if (model->class_names.count || layer->gives_probabilities) {
        return true;
    }
    return stored && layer->convolves &&
           (glob_matches("*classifier*", model->tensors.items[weight].name) ||
            (stored->n_dims > 0 &&
             (stored->dims[0] == IMAGENET_CLASSES || stored->dims[0] == IMAGENET_CLASSES + 1)));
}

static bool ends_in_softmax(const ferry_onnx *model, int32_t output) {
    const onnx_node *node = model_producer(model, output);
    while (node_passes_weight(node)) {
        node = model_producer(model, node->inputs[0]);
    }
    return node_is_among(node, "Softmax LogSoftmax QLinearSoftmax");
}

ferry_status last_layer_find(ferry_onnx *model, last_layer *layer, ferry_error *error) {
    size_t count = model->tensors.count;
    int32_t output = model_tensor(model, first_output(model).name);
    *layer = (last_layer){.used = ZONE_ARRAY(&model->zone, bool, count),
                          .varies = ZONE_ARRAY(&model->zone, bool, count),
                          .after = ZONE_ARRAY(&model->zone, bool, count),
                          .gives_probabilities = ends_in_softmax(model, output)};
    bool *weighted = ZONE_ARRAY(&model->zone, bool, count);
    if (model->zone.failed) {
        return FAIL_MEMORY(error);
    }
    TRY(onnx_find_quantized(model, error));
    for (size_t i = 0; i < count; i++) {
        const onnx_tensor *tensor = &model->tensors.items[i];
        layer->varies[i] = tensor->producer == ABSENT && !tensor->initializer;
    }
    model_mark_results(model, layer->varies);
    layer->used[output] = true;
    model_mark_sources(model, layer->used, true);
    find_node(model, layer);
    if (!layer->node) {
        return FERRY_OK;
    }
    layer->after[layer->node->outputs[0]] = true;
    model_mark_results(model, layer->after);
    mark_weighted(model, weighted);
    look_at_layer(layer);
    for (const onnx_node *node = layer->node + 1; node < model->nodes.items + model->nodes.count;
         node++) {
        if (is_computed(node, layer->after) && is_computed(node, layer->used)) {
            look_at_follower(model, weighted, node, layer);
        }
    }
    layer->is_activated &= !shows_classes(model, layer);
    return FERRY_OK;
}
