/* A new last layer is in floats. The ranges that were measured for the old one's results do not
 * hold for it, so all that follows it is in floats too. */
#include "formats/onnx/head.h"
#include "formats/onnx/ops/table.h"
#include "formats/onnx/quantized.h"

#include <string.h>

typedef struct editing {
    onnx_edit edit;
    ferry_onnx *model;
    zone *zone;
    const last_layer *layer;
    const bool *after; /* the layer's */
    /* For each tensor, the one that now stands for it: itself, unless it was only converted. */
    int32_t *reals;
    ferry_type type; /* of the new weights */
} editing;

static char *name_of(const editing *work, int32_t tensor) {
    return tensor == ABSENT ? "" : (char *)work->model->tensors.items[work->reals[tensor]].name;
}

/* The shape of a stored tensor as it is read, after any conversions. False for any other tensor. */
static bool stored_shape(const ferry_onnx *model, int32_t tensor, ferry_shape *shape,
                         bool *quantized) {
    bool transposed = false;
    for (const onnx_node *node; !model_stored(model, tensor); tensor = node->inputs[0]) {
        node = model_producer(model, tensor);
        if (!node_is_among(node, "DequantizeLinear QuantizeLinear Clip Identity Cast Transpose")) {
            return false;
        }
        const Onnx__Attribute *order = node_attribute(node, "perm");
        transposed ^= node_is(node, "Transpose") &&
                      (!order || (order->n_integers > 0 && order->integers[0] != 0));
        *quantized |= node->op->parts != NULL;
    }
    *shape = onnx_shape_of(model_stored(model, tensor));
    *shape = transposed && shape->rank == 2 ? FERRY_SHAPE(shape->dims[1], shape->dims[0]) : *shape;
    return true;
}

/* ---- Editing ---- */

static char *read_again(const editing *work, int32_t tensor) {
    if (tensor != ABSENT) {
        work->edit.uses[work->reals[tensor]]++;
    }
    return name_of(work, tensor);
}

/* What a weight was called before a quantiser renamed it, so that one glob serves the float file
 * and the quantised one. A weight that another node reads too keeps that name for itself. */
static char *float_name(const editing *work, int32_t tensor, char *otherwise) {
    const ferry_onnx *model = work->model;
    const onnx_tensor *tensors = model->tensors.items;
    int32_t stored = tensor;
    while (stored != ABSENT && tensors[stored].uses == 1 && tensors[stored].producer != ABSENT) {
        stored = node_input(model_producer(model, stored), 0);
    }
    bool own = stored != ABSENT && tensors[stored].uses == 1 && tensors[stored].initializer;
    char *name = own ? zone_string(work->zone, tensors[stored].name) : NULL;
    if (!name) {
        return otherwise;
    }
    char *suffix = strrchr(name, '_');
    if (suffix && suffix != name &&
        word_position("_quantized _Q4 _Q8", suffix, strlen(suffix)) >= 0) {
        *suffix = '\0';
    }
    /* The old weight and its conversions give up their names. */
    int32_t holder = model_tensor(model, name);
    return holder == ABSENT || holder == stored || holder == tensor ? name : otherwise;
}

/* A weight with no data, in place of the tensor `old`. */
static char *add_weight(editing *work, int32_t old, char *name_if_shared, ferry_shape shape) {
    return edit_tensor(&work->edit, float_name(work, old, name_if_shared), work->type, shape, NULL);
}

/* The node becomes a standard op, with those of its attributes that the op has. */
static void become(const editing *work, const onnx_node *node, const char *name,
                   char *const *inputs, size_t count) {
    Onnx__Node *source = node->source;
    const char *known = or_empty(onnx_op_find(name)->attributes);
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != ABSENT) {
            work->edit.uses[node->inputs[i]]--;
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < source->n_attributes; i++) {
        const char *attribute = or_empty(source->attributes[i]->name);
        if (word_position(known, attribute, strlen(attribute)) >= 0) {
            source->attributes[kept++] = source->attributes[i];
        }
    }
    source->n_attributes = kept;
    source->op = (char *)name;
    source->domain = NULL;
    source->inputs = zone_copy(work->zone, inputs, count * sizeof *inputs);
    source->n_inputs = count;
}

/* The name of an input's real value. */
static char *real_input_name(editing *work, const onnx_node *node, size_t input) {
    int32_t tensor = node->inputs[input];
    const onnx_node *source = model_producer(work->model, tensor);
    if (node_part(node, input) != PART_LEVELS || work->after[tensor]) {
        return read_again(work, tensor);
    }
    if (node_part(node, input + 1) != PART_SCALES) {
        return node_is_among(source, "DynamicQuantizeLinear QuantizeLinear")
                   ? read_again(work, source->inputs[0])
                   : NULL;
    }
    const char *parts[] = {read_again(work, tensor), read_again(work, node_input(node, input + 1)),
                           read_again(work, node_input(node, input + 2))};
    return edit_node(&work->edit, "DequantizeLinear",
                     zone_format(work->zone, "%s/real_%zu", name_of(work, node->outputs[0]), input),
                     parts, COUNT_OF(parts));
}

static bool replace_layer(editing *work, const onnx_node *head, ferry_shape shape) {
    const last_layer *layer = work->layer;
    const Onnx__Attribute *transposed = node_attribute(head, "transB");
    ferry_shape classes =
        FERRY_SHAPE(shape.dims[!layer->convolves && (!transposed || !transposed->integer)]);
    int32_t weight = head->inputs[layer->weight];
    int32_t bias = layer->bias_reader == head ? head->inputs[layer->bias] : ABSENT;
    bool biased = bias != ABSENT;
    char *inputs[] = {real_input_name(work, head, 0),
                      add_weight(work, weight, "classes.weight", shape),
                      biased ? add_weight(work, bias, "classes.bias", classes) : NULL};
    if (!inputs[0]) {
        return false;
    }
    if (layer->convolves || node_is_among(head, "Gemm QGemm")) {
        become(work, head, layer->convolves ? "Conv" : "Gemm", inputs, biased ? 3 : 2);
    } else if (biased) {
        inputs[1] =
            edit_node(&work->edit, "MatMul", "classes.product", NAMES(inputs[0], inputs[1]));
        become(work, head, "Add", &inputs[1], 2);
    } else {
        become(work, head, "MatMul", inputs, 2);
    }
    return true;
}

/* The input that a node after the head only converts or scales, or MANY. */
static size_t converted_input(const editing *work, const onnx_node *node) {
    /* PyTorch narrows the range of levels with a Clip. */
    if (node_is_among(node, "QuantizeLinear DequantizeLinear") ||
        (node_is_among(node, "Cast Clip") &&
         node_is_among(model_producer(work->model, node->inputs[0]),
                       "MatMulInteger ConvInteger QuantizeLinear"))) {
        return 0;
    }
    for (size_t side = 0; node_is(node, "Mul") && side < 2; side++) {
        if (part_is_scales(work->model->tensors.items[node->inputs[1 - side]].part)) {
            return side;
        }
    }
    return MANY;
}

/* A quantised vector that is added to the head's result is its bias. */
static char *new_bias(editing *work, const onnx_node *head, const onnx_node *node, size_t input) {
    bool quantized = node_part(node, input) == PART_LEVELS;
    size_t other = node_operand(node, input == 0);
    ferry_shape shape;
    bool is_bias = node_is_among(node, "Add QLinearAdd") && node_input(node, other) != ABSENT &&
                   work->reals[node->inputs[other]] == head->outputs[0] &&
                   stored_shape(work->model, node->inputs[input], &shape, &quantized) &&
                   quantized && shape.rank > 0 && work->edit.initializers.count < 2;
    return is_bias ? add_weight(work, node->inputs[input], "classes.bias", shape) : NULL;
}

static bool make_float(editing *work, const onnx_node *head, const onnx_node *node) {
    size_t converted = converted_input(work, node);
    if (converted != MANY) {
        become(work, node, "Identity", (char *[]){read_again(work, node->inputs[converted])}, 1);
        work->reals[node->outputs[0]] = work->reals[node->inputs[converted]];
        return true;
    }
    const Onnx__Attribute *channels_last = node_attribute(node, "channels_last");
    if (!node_is_among(node, "Add QLinearAdd QLinearAveragePool QLinearConcat "
                             "QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul "
                             "QLinearSigmoid QLinearSoftmax QLinearWhere") ||
        (channels_last && channels_last->integer)) {
        return false;
    }
    char **inputs = ZONE_ARRAY(work->zone, char *, node->input_count);
    size_t count = 0;
    for (size_t input; inputs && (input = node_operand(node, count)) != MANY; count++) {
        if (node->inputs[input] == ABSENT) {
            return false;
        }
        char *bias = new_bias(work, head, node, input);
        inputs[count] = bias ? bias : real_input_name(work, node, input);
    }
    become(work, node, node->op->parts ? node->op->in_floats : "Add", inputs, count);
    return true;
}

/* Outputs that were levels are real numbers now. */
static void retype_outputs(const editing *work) {
    const Onnx__Graph *graph = work->model->file->graph;
    for (size_t i = 0; i < graph->n_outputs; i++) {
        const Onnx__Declaration *output = graph->outputs[i];
        Onnx__TensorType *declared = output->type ? output->type->tensor : NULL;
        ferry_type type;
        if (declared && work->after[model_tensor(work->model, or_empty(output->name))] &&
            onnx_element_type(declared->type, &type) && type_is(type, TYPES_INTEGER) &&
            ferry_type_size(type) <= 2) {
            declared->type = onnx_type_code(work->type);
        }
    }
}

/* ---- The whole edit ---- */

static bool follows_head(const editing *work, const onnx_node *head, const onnx_node *node) {
    return node != head && node->output_count && node->outputs[0] != ABSENT &&
           work->after[node->outputs[0]];
}

/* The new weights have the type of the old ones' scales. */
static ferry_type float_type(const ferry_onnx *model, const onnx_node *head) {
    const onnx_node *weights = model_producer(model, head->inputs[1]);
    const Onnx__Tensor *scales =
        node_is_among(head, "MatMulNBits")           ? model_stored(model, head->inputs[2])
        : node_is_among(weights, "DequantizeLinear") ? model_stored(model, weights->inputs[1])
                                                     : model_stored(model, head->inputs[1]);
    return scales && type_is(onnx_array_of(scales).type, TYPES_FLOAT) ? onnx_array_of(scales).type
                                                                      : FERRY_F32;
}

static bool weight_shape(const ferry_onnx *model, const onnx_node *head, ferry_shape *shape,
                         bool *quantized) {
    const Onnx__Attribute *depth = node_attribute(head, "K"), *columns = node_attribute(head, "N");
    int32_t weight = node_input(head, node_operand(head, 1));
    *quantized = head->op->parts;
    if (depth && columns && weight != ABSENT) {
        *shape = FERRY_SHAPE(depth->integer, columns->integer);
        return shape_checked_size(FERRY_F32, shape, &(size_t){0});
    }
    return weight != ABSENT && stored_shape(model, weight, shape, quantized) && shape->rank >= 2;
}

static ferry_status edit(editing *work, const onnx_node *head, ferry_error *error) {
    const ferry_onnx *model = work->model;
    ferry_shape shape;
    bool quantized = false, anything = false;
    if (!weight_shape(model, head, &shape, &quantized)) {
        return FERRY_OK;
    }
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        anything |= node->op->parts && follows_head(work, head, node);
    }
    if (!quantized && !anything) {
        return FERRY_OK;
    }
    work->type = float_type(model, head);
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        bool changes = node == head ? quantized
                                    : follows_head(work, head, node) &&
                                          (node->op->parts || node_is(node, "Add") ||
                                           converted_input(work, node) != MANY);
        bool done = !changes || (node->source && (node == head ? replace_layer(work, head, shape)
                                                               : make_float(work, head, node)));
        if (!done && !work->zone->failed) {
            return FAIL_UNSUPPORTED(error,
                                    "a new last layer is in floats, but Ferry has no float form "
                                    "for the %s '%s'",
                                    node->op->name, node->name);
        }
    }
    retype_outputs(work);
    return edit_finish(&work->edit, work->model, error);
}

ferry_status head_make_float(ferry_onnx *model, const last_layer *layer, ferry_error *error) {
    zone *zone = &model->zone;
    editing work = {edit_begin(model, zone),
                    model,
                    zone,
                    layer,
                    layer->after,
                    .reals = zone_indices(zone, model->tensors.count)};
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < model->tensors.count; i++) {
        work.reals[i] = (int32_t)i;
    }
    return edit(&work, layer->node, error);
}
