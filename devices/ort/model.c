#include "devices/ort/model.h"

#include "base/element.h"
#include "onnx/schema.pb-c.h"

#include <stdlib.h>

enum {
    IR_VERSION = 8,
    OPSET = 18,
    MOST_ATTRIBUTES = 6,
    /* ONNX's kinds of attribute. */
    KIND_INTEGER = 2,
    KIND_TEXT = 3,
    KIND_INTEGERS = 7
};

int ort_type_number(ferry_type type) {
    static const int numbers[] = {
        [FERRY_F32] = 1, [FERRY_F64] = 11, [FERRY_F16] = 10, [FERRY_BF16] = 16, [FERRY_I64] = 7,
        [FERRY_I32] = 6, [FERRY_I16] = 5,  [FERRY_I8] = 3,   [FERRY_U64] = 13,  [FERRY_U32] = 12,
        [FERRY_U16] = 4, [FERRY_U8] = 2,   [FERRY_BOOL] = 9, [FERRY_C64] = 14};
    return numbers[type];
}

static ort_value new_value(ort_model *model, ferry_type type, ferry_shape shape, bool computed) {
    return (ort_value){zone_format(model->zone, "v%zu", model->name_count++), type, shape,
                       .computed = computed};
}

ort_value ort_refuse(ort_model *model, const char *reason) {
    model->refusal = model->refusal ? model->refusal : reason;
    return (ort_value){.name = ""};
}

/* ---- Inputs and outputs ---- */

typedef struct declaration {
    Onnx__Declaration whole;
    Onnx__Type type;
    Onnx__TensorType tensor;
    Onnx__Shape shape;
    Onnx__Dimension dims[FERRY_MAX_RANK];
    Onnx__Dimension *dim_list[FERRY_MAX_RANK];
} declaration;

static Onnx__Declaration *declare(ort_model *model, ort_value value) {
    declaration *made = ZONE_ARRAY(model->zone, declaration, 1);
    if (!made) {
        return NULL;
    }
    onnx__declaration__init(&made->whole);
    onnx__type__init(&made->type);
    onnx__tensor_type__init(&made->tensor);
    onnx__shape__init(&made->shape);
    for (int axis = 0; axis < value.shape.rank; axis++) {
        Onnx__Dimension *dim = made->dim_list[axis] = &made->dims[axis];
        onnx__dimension__init(dim);
        dim->length = value.shape.dims[axis];
        dim->has_length = dim->length >= 0;
    }
    made->shape.dims = made->dim_list;
    made->shape.n_dims = (size_t)value.shape.rank;
    made->tensor.has_type = true;
    made->tensor.type = ort_type_number(value.type);
    made->tensor.shape = &made->shape;
    made->type.tensor = &made->tensor;
    made->whole.name = (char *)value.name;
    made->whole.type = &made->type;
    return &made->whole;
}

ort_value ort_input(ort_model *model, ferry_type type, ferry_shape shape) {
    ort_value value = new_value(model, type, shape, false);
    (void)VECTOR_PUSH(model->zone, &model->inputs, declare(model, value));
    return value;
}

ort_value ort_output(ort_model *model, ort_value value) {
    if (!value.computed || (value.name && map_find_name(&model->output_names, value.name) >= 0)) {
        value = ORT_NODE(model, "Identity", value.type, value.shape, value);
    }
    (void)(value.name && map_put_name(model->zone, &model->output_names, value.name, 0));
    (void)VECTOR_PUSH(model->zone, &model->outputs, declare(model, value));
    return value;
}

static size_t number_of(const char *name) {
    return strtoul(name + 1, NULL, 10);
}

static void prune(ort_model *model) {
    bool *needed = ZONE_ARRAY(model->zone, bool, model->name_count);
    if (model->zone->failed) {
        return;
    }
    for (size_t at = 0; at < model->outputs.count; at++) {
        needed[number_of(model->outputs.items[at]->name)] = true;
    }
    size_t first = model->nodes.count;
    for (size_t index = first; index-- > 0;) {
        Onnx__Node *node = model->nodes.items[index];
        if (needed[number_of(node->outputs[0])] ||
            needed[number_of(node->outputs[node->n_outputs - 1])]) {
            model->nodes.items[--first] = node;
            for (size_t at = 0; at < node->n_inputs; at++) {
                needed[number_of(node->inputs[at])] = true;
            }
        }
    }
    model->nodes.items += first;
    model->nodes.capacity = model->nodes.count -= first;
    size_t count = 0;
    for (size_t at = 0; at < model->constants.count; at++) {
        if (needed[number_of(model->constants.items[at]->name)]) {
            model->constants.items[count++] = model->constants.items[at];
        }
    }
    model->constants.count = count;
}

const void *ort_serialize(ort_model *model, size_t *size) {
    prune(model);
    if (model->zone->failed) {
        return NULL;
    }
    Onnx__Graph graph = ONNX__GRAPH__INIT;
    graph.name = "segment";
    graph.nodes = model->nodes.items;
    graph.n_nodes = model->nodes.count;
    graph.initializers = model->constants.items;
    graph.n_initializers = model->constants.count;
    graph.inputs = model->inputs.items;
    graph.n_inputs = model->inputs.count;
    graph.outputs = model->outputs.items;
    graph.n_outputs = model->outputs.count;
    Onnx__Opset opset = ONNX__OPSET__INIT;
    opset.domain = "";
    opset.has_version = true;
    opset.version = OPSET;
    Onnx__Opset *opsets[] = {&opset};
    Onnx__Model whole = ONNX__MODEL__INIT;
    whole.has_ir_version = true;
    whole.ir_version = IR_VERSION;
    whole.producer = "ferry";
    whole.graph = &graph;
    whole.opsets = opsets;
    whole.n_opsets = 1;
    *size = onnx__model__get_packed_size(&whole);
    uint8_t *bytes = ZONE_ARRAY(model->zone, uint8_t, *size);
    if (bytes) {
        onnx__model__pack(&whole, bytes);
    }
    return bytes;
}

/* ---- Constants ---- */

ort_value ort_constant(ort_model *model, ferry_type type, ferry_shape shape, const void *data) {
    ort_value value = new_value(model, type, shape, false);
    value.data = data;
    Onnx__Tensor *tensor = ZONE_ARRAY(model->zone, Onnx__Tensor, 1);
    if (tensor) {
        onnx__tensor__init(tensor);
        tensor->name = (char *)value.name;
        tensor->dims = zone_copy(model->zone, shape.dims, sizeof shape.dims);
        tensor->n_dims = (size_t)shape.rank;
        tensor->has_type = tensor->has_raw = true;
        tensor->type = ort_type_number(type);
        tensor->raw = (ProtobufCBinaryData){
            (size_t)ferry_shape_count(&shape) * ferry_type_size(type), (uint8_t *)data};
        (void)VECTOR_PUSH(model->zone, &model->constants, tensor);
    }
    return value;
}

static ort_value one_real(ort_model *model, ferry_type type, ferry_shape shape, double number) {
    void *data = zone_allocate(model->zone, 1, ferry_type_size(type));
    if (data) {
        element_set_real(type, data, 0, number);
    }
    return ort_constant(model, type, shape, data);
}

ort_value ort_real(ort_model *model, ferry_type type, double number) {
    return one_real(model, type, SHAPE_OF(1), number);
}

ort_value ort_scalar(ort_model *model, ferry_type type, double number) {
    return one_real(model, type, NO_AXES, number);
}

ort_value ort_integer(ort_model *model, ferry_type type, int64_t number) {
    void *data = zone_allocate(model->zone, 1, ferry_type_size(type));
    if (data) {
        element_set_integer(type, data, 0, number);
    }
    return ort_constant(model, type, SHAPE_OF(1), data);
}

ort_value ort_list(ort_model *model, ferry_shape list) {
    return ort_constant(model, FERRY_I64, SHAPE_OF(list.rank),
                        zone_copy(model->zone, list.dims, sizeof list.dims));
}

ort_value ort_sequence(ort_model *model, ferry_type type, int64_t count, int64_t first,
                       int64_t step) {
    void *data = zone_allocate(model->zone, (size_t)count, ferry_type_size(type));
    for (int64_t at = 0; data && at < count; at++) {
        element_set_integer(type, data, at, first + at * step);
    }
    return ort_constant(model, type, SHAPE_OF(count), data);
}

/* ---- Nodes ---- */

ort_value ort_node(ort_model *model, const char *op, ferry_type type, ferry_shape shape,
                   const ort_value *inputs, size_t count) {
    ort_value value = new_value(model, type, shape, true);
    Onnx__Node *node = ZONE_ARRAY(model->zone, Onnx__Node, 1);
    char **names = ZONE_ARRAY(model->zone, char *, count + 2);
    Onnx__Attribute **attributes = ZONE_ARRAY(model->zone, Onnx__Attribute *, MOST_ATTRIBUTES);
    if (model->zone->failed) {
        return value;
    }
    for (size_t at = 0; at < count; at++) {
        names[at] = (char *)inputs[at].name;
    }
    onnx__node__init(node);
    node->op = (char *)op;
    node->name = names[count] = (char *)value.name;
    node->inputs = names;
    node->n_inputs = count;
    node->outputs = &names[count];
    node->n_outputs = 1;
    node->attributes = attributes;
    (void)VECTOR_PUSH(model->zone, &model->nodes, node);
    return value;
}

static Onnx__Node *latest_node(const ort_model *model) {
    return model->zone->failed ? NULL : model->nodes.items[model->nodes.count - 1];
}

ort_value ort_second_output(ort_model *model, ferry_type type, ferry_shape shape) {
    ort_value value = new_value(model, type, shape, true);
    Onnx__Node *node = latest_node(model);
    if (node) {
        node->outputs[1] = (char *)value.name;
        node->n_outputs = 2;
    }
    return value;
}

static Onnx__Attribute *add_attribute(ort_model *model, const char *name, int kind) {
    Onnx__Attribute *attribute = ZONE_ARRAY(model->zone, Onnx__Attribute, 1);
    Onnx__Node *node = latest_node(model);
    if (!node) {
        return NULL;
    }
    onnx__attribute__init(attribute);
    attribute->name = (char *)name;
    attribute->has_kind = true;
    attribute->kind = kind;
    node->attributes[node->n_attributes++] = attribute;
    return attribute;
}

void ort_set_integer(ort_model *model, const char *name, int64_t number) {
    Onnx__Attribute *attribute = add_attribute(model, name, KIND_INTEGER);
    if (attribute) {
        attribute->has_integer = true;
        attribute->integer = number;
    }
}

void ort_set_integers(ort_model *model, const char *name, const int64_t *numbers, int count) {
    Onnx__Attribute *attribute = add_attribute(model, name, KIND_INTEGERS);
    if (attribute) {
        attribute->integers = zone_copy(model->zone, numbers, (size_t)count * sizeof *numbers);
        attribute->n_integers = (size_t)count;
    }
}

void ort_set_text(ort_model *model, const char *name, const char *text) {
    Onnx__Attribute *attribute = add_attribute(model, name, KIND_TEXT);
    if (attribute) {
        attribute->has_text = true;
        attribute->text = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    }
}
