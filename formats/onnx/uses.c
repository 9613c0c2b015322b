/* Which tensors the graph uses as a layer uses its weights. */
#include "formats/onnx/call.h"
#include "formats/onnx/roles.h"

#include <string.h>

#define BIT INPUT_BIT

/* An op from another domain is listed without it. */
static const struct layer {
    const char *ops;
    unsigned weights; /* the inputs that are, as INPUT_BIT */
    tensor_use use;
    unsigned first_states;
} LAYERS[] = {{"Conv ConvTranspose FusedConv NhwcConv", BIT(1) | BIT(2), USE_LAYER, 0},
              {"Gemm FusedGemm MatMul FusedMatMul GemmFastGelu Einsum", BIT(0) | BIT(1) | BIT(2),
               USE_LAYER, 0},
              {"Gather", BIT(0), USE_LAYER, 0},
              {"MultiHeadAttention DynamicQuantizeLSTM", BIT(3), USE_LAYER, 0},
              {"QAttention", BIT(2), USE_LAYER, 0},
              {"PRelu BiasGelu FastGelu BiasAdd BiasSplitGelu", BIT(1), USE_LAYER, 0},
              {"GRU LSTM RNN", BIT(1) | BIT(2) | BIT(3) | BIT(7), USE_LAYER, BIT(5) | BIT(6)},
              {"EmbedLayerNormalization", BIT(2) | BIT(3) | BIT(4) | BIT(5) | BIT(6), USE_LAYER, 0},
              {"BatchNormalization GroupNormalization InstanceNormalization LayerNormalization "
               "GroupNorm SkipGroupNorm RMSNormalization SimplifiedLayerNormalization",
               BIT(1) | BIT(2), USE_NORM, 0},
              {"SkipLayerNormalization SkipSimplifiedLayerNormalization", BIT(2) | BIT(3) | BIT(4),
               USE_NORM, 0}};

/* Microsoft's Attention projects its input, and ONNX's does not. */
static const struct layer PROJECTING_ATTENTION = {"", BIT(1) | BIT(2), USE_LAYER, 0};

static const struct layer *layer_of(const onnx_node *node) {
    for (size_t i = 0; i < COUNT_OF(LAYERS); i++) {
        if (node_is_among(node, LAYERS[i].ops)) {
            return &LAYERS[i];
        }
    }
    return node_is(node, "com.microsoft.Attention") ? &PROJECTING_ATTENTION : NULL;
}

bool node_rearranges(const onnx_node *node, size_t input) {
    if (node_input(node, input) == ABSENT) {
        return false;
    }
    return node_is(node, "Concat") ||
           (input == 0 &&
            node_is_among(node, "Identity Cast CastLike Transpose Reshape Flatten Squeeze "
                                "Unsqueeze Slice Split Expand"));
}

/* What a tensor that varies is the result of, where that shows what is applied to it next. */
typedef enum result_kind {
    RESULT_OTHER,
    RESULT_INSTANCE_NORM,
    RESULT_GROUP_NORM, /* before its scale */
    RESULT_WEIGHTED    /* of a layer, before its bias */
} result_kind;

typedef struct search {
    const ferry_onnx *model;
    tensor_use *uses;
    result_kind *results;
} search;

static bool varies(const search *work, int32_t tensor) {
    return tensor != ABSENT && work->model->tensors.items[tensor].varies;
}

static void note_use(const search *work, int32_t tensor, tensor_use use) {
    if (tensor != ABSENT && !varies(work, tensor) && use > work->uses[tensor]) {
        work->uses[tensor] = use;
    }
}

/* A product of two tensors that both vary, as in attention, is no layer. */
static result_kind visit_layer(const search *work, const onnx_node *node,
                               const struct layer *layer) {
    bool weighted = false;
    for (size_t i = 0; i < node->input_count; i++) {
        if (has_input_bit(layer->weights, i)) {
            note_use(work, node->inputs[i], layer->use);
            weighted |= node->inputs[i] != ABSENT && !varies(work, node->inputs[i]);
        } else if (has_input_bit(layer->first_states, i)) {
            note_use(work, node->inputs[i], USE_FIRST_STATE);
        }
    }
    if (layer->use == USE_NORM) {
        return node_is(node, "InstanceNormalization") ? RESULT_INSTANCE_NORM : RESULT_OTHER;
    }
    /* What is added to an embedding, or to a layer that has its bias, is something else. */
    bool complete = node_is(node, "Gather") || node_input(node, 2) != ABSENT;
    return weighted && !complete ? RESULT_WEIGHTED : RESULT_OTHER;
}

/* Exporters write a dense layer as a product and a sum, and group norm as an instance norm that is
 * then scaled and shifted. */
static result_kind visit(const search *work, const onnx_node *node) {
    const struct layer *layer = layer_of(node);
    if (layer) {
        return visit_layer(work, node, layer);
    }
    if (node_is_among(node, "ConvInteger MatMulInteger MatMulNBits")) {
        return varies(work, node->inputs[1]) ? RESULT_OTHER : RESULT_WEIGHTED;
    }
    if (node_is(node, "Mul") && work->model->tensors.items[node->inputs[1]].part) {
        return work->results[node->inputs[0]];
    }
    if (node_is(node, "Cast") &&
        node_is_among(model_producer(work->model, node->inputs[0]), "ConvInteger MatMulInteger")) {
        return work->results[node->inputs[0]];
    }
    if (node_is(node, "Reshape") || node_is(node, "Identity") || node_is(node, "Transpose") ||
        node_is(node, "Squeeze")) {
        result_kind source = work->results[node->inputs[0]];
        bool regroups = source == RESULT_INSTANCE_NORM && node_is(node, "Reshape");
        return regroups ? RESULT_GROUP_NORM : source;
    }
    bool adds = node_is(node, "Add");
    if (!adds && !node_is(node, "Mul")) {
        return RESULT_OTHER;
    }
    size_t side = varies(work, node->inputs[0]) ? 0 : 1;
    if (work->results[node->inputs[side]] != (adds ? RESULT_WEIGHTED : RESULT_GROUP_NORM)) {
        return RESULT_OTHER;
    }
    note_use(work, node->inputs[1 - side], USE_SHIFT);
    return adds ? RESULT_OTHER : RESULT_WEIGHTED;
}

tensor_use *uses_find(const ferry_onnx *model, zone *zone) {
    search work = {model, ZONE_ARRAY(zone, tensor_use, model->tensors.count),
                   ZONE_ARRAY(zone, result_kind, model->tensors.count)};
    if (!work.uses || !work.results) {
        return NULL;
    }
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        if (node->output_count > 0 && varies(&work, node->outputs[0])) {
            work.results[node->outputs[0]] = visit(&work, node);
        }
    }
    for (size_t index = model->nodes.count; index-- > 0;) {
        const onnx_node *node = &model->nodes.items[index];
        tensor_use use = USE_OTHER;
        for (size_t i = 0; i < node->output_count; i++) {
            int32_t output = node->outputs[i];
            use = output != ABSENT && work.uses[output] > use ? work.uses[output] : use;
        }
        for (size_t i = 0; use != USE_OTHER && i < node->input_count; i++) {
            if (node_rearranges(node, i) ||
                (i == 0 && node_is_among(node, "Gather QuantizeLinear DequantizeLinear"))) {
                note_use(&work, node->inputs[i], use);
            }
        }
    }
    return work.uses;
}
