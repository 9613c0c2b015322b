#include "formats/onnx/edit.h"

#include "formats/onnx/missing.h"

#include <string.h>

int32_t onnx_type_code(ferry_type type) {
    enum {
        LAST_CODE = 16
    };
    ferry_type found = type;
    int32_t code = LAST_CODE;
    while (code > 0 && !(onnx_element_type(code, &found) && found == type)) {
        code--;
    }
    return code;
}

int64_t onnx_opset(const ferry_onnx *model) {
    int64_t version = 0;
    for (size_t i = 0; i < model->file->n_opsets; i++) {
        const Onnx__Opset *opset = model->file->opsets[i];
        version = is_standard_domain(opset->domain) ? opset->version : version;
    }
    return version;
}

onnx_edit edit_begin(const ferry_onnx *model, zone *zone) {
    onnx_edit edit = {model, zone, onnx_opset(model),
                      .uses = zone_indices(zone, model->tensors.count)};
    for (size_t i = 0; edit.uses && i < model->tensors.count; i++) {
        edit.uses[i] = model->tensors.items[i].uses;
    }
    return edit;
}

static bool is_taken(const onnx_edit *edit, const char *name) {
    int32_t tensor = model_tensor(edit->model, name);
    return (tensor != ABSENT && (!edit->kept || edit->kept[tensor])) ||
           map_find_name(&edit->names, name) >= 0;
}

char *edit_name(onnx_edit *edit, const char *wanted) {
    wanted = or_empty(wanted);
    char *name = zone_string(edit->zone, wanted);
    int32_t number = map_find_name(&edit->names, wanted);
    for (number = number < 1 ? 1 : number; name && is_taken(edit, name);) {
        name = zone_format(edit->zone, "%s_%d", wanted, (int)++number);
    }
    const char *key = number > 1 ? zone_string(edit->zone, wanted) : name;
    bool kept = name && key && map_put_name(edit->zone, &edit->names, name, 1) &&
                map_put_name(edit->zone, &edit->names, key, number);
    return kept ? name : "";
}

/* ---- Initializers ---- */

char *edit_tensor(onnx_edit *edit, const char *name, ferry_type type, ferry_shape shape,
                  const void *data) {
    Onnx__Tensor tensor = ONNX__TENSOR__INIT;
    tensor.name = (char *)name;
    tensor.has_type = tensor.has_raw = true;
    tensor.type = onnx_type_code(type);
    tensor.n_dims = (size_t)shape.rank;
    tensor.dims = zone_copy(edit->zone, shape.dims, sizeof shape.dims);
    tensor.raw.data = (uint8_t *)data;
    tensor.raw.len = data ? (size_t)ferry_shape_count(&shape) * ferry_type_size(type) : 0;
    (void)VECTOR_PUSH(edit->zone, &edit->initializers,
                      zone_copy(edit->zone, &tensor, sizeof tensor));
    return tensor.name;
}

/* The name is one that marks a literal, so that no later run takes it for a weight. */
static char *add_literal(onnx_edit *edit, const char *owner, ferry_type type, ferry_shape shape,
                         ferry_type given, const void *numbers) {
    int64_t count = ferry_shape_count(&shape);
    void *data = zone_allocate(edit->zone, (size_t)count, ferry_type_size(type));
    if (data) {
        elements_convert(type, data, given, numbers, count);
    }
    const char *name = zone_format(edit->zone, "%s/Constant_%zu_output_0", or_empty(owner),
                                   edit->initializers.count);
    return edit_tensor(edit, edit_name(edit, name), type, shape, data);
}

char *edit_list(onnx_edit *edit, const char *owner, ferry_type type, ferry_shape list) {
    return add_literal(edit, owner, type, FERRY_SHAPE(list.rank), FERRY_I64, list.dims);
}

char *edit_number(onnx_edit *edit, const char *owner, ferry_type type, double number) {
    return add_literal(edit, owner, type, FERRY_SCALAR, FERRY_F64, &number);
}

/* ---- Nodes ---- */

char *edit_node(onnx_edit *edit, const char *op, const char *output, const char *const *inputs,
                size_t count) {
    Onnx__Node node = ONNX__NODE__INIT;
    node.op = (char *)op;
    node.name = (char *)output;
    node.inputs = zone_copy(edit->zone, inputs, count * sizeof *inputs);
    node.n_inputs = count;
    node.outputs = zone_copy(edit->zone, &output, sizeof output);
    node.n_outputs = 1;
    node.attributes = ZONE_ARRAY(edit->zone, Onnx__Attribute *, MAX_OP_ATTRIBUTES);
    (void)VECTOR_PUSH(edit->zone, &edit->nodes, zone_copy(edit->zone, &node, sizeof node));
    return node.name;
}

static void add_attribute(onnx_edit *edit, const char *name, enum attribute_kind kind,
                          Onnx__Attribute *attribute) {
    attribute->name = (char *)name;
    attribute->has_kind = true;
    attribute->kind = kind;
    Onnx__Attribute *copy = zone_copy(edit->zone, attribute, sizeof *attribute);
    if (!edit->zone->failed) {
        Onnx__Node *node = edit->nodes.items[edit->nodes.count - 1];
        node->attributes[node->n_attributes++] = copy;
    }
}

void edit_integer(onnx_edit *edit, const char *name, int64_t integer) {
    Onnx__Attribute attribute = ONNX__ATTRIBUTE__INIT;
    attribute.has_integer = true;
    attribute.integer = integer;
    add_attribute(edit, name, KIND_INTEGER, &attribute);
}

void edit_real(onnx_edit *edit, const char *name, double real) {
    Onnx__Attribute attribute = ONNX__ATTRIBUTE__INIT;
    attribute.has_real = true;
    attribute.real = (float)real;
    add_attribute(edit, name, KIND_REAL, &attribute);
}

void edit_integers(onnx_edit *edit, const char *name, ferry_shape list) {
    Onnx__Attribute attribute = ONNX__ATTRIBUTE__INIT;
    attribute.integers = zone_copy(edit->zone, list.dims, sizeof list.dims);
    attribute.n_integers = (size_t)list.rank;
    add_attribute(edit, name, KIND_INTEGERS, &attribute);
}

char *edit_node_on_axes(onnx_edit *edit, const char *op, const char *output, const char *input,
                        ferry_axes axes) {
    bool changed_late = glob_matches("Reduce*", op) && strcmp(op, "ReduceSum") != 0;
    if (edit->opset >= (changed_late ? 18 : 13)) {
        const char *list = edit_list(edit, output, FERRY_I64, axes);
        return edit_node(edit, op, output, NAMES(input, list));
    }
    char *result = edit_node(edit, op, output, &input, 1);
    edit_integers(edit, "axes", axes);
    return result;
}

char *edit_cast(onnx_edit *edit, const char *output, const char *input, ferry_type type) {
    char *result = edit_node(edit, "Cast", output, &input, 1);
    edit_integer(edit, "to", onnx_type_code(type));
    return result;
}

Onnx__Declaration *edit_declaration(onnx_edit *edit, const ferry_onnx_tensor *tensor) {
    Onnx__Shape shape = ONNX__SHAPE__INIT;
    shape.n_dims = (size_t)tensor->shape.rank;
    shape.dims = ZONE_ARRAY(edit->zone, Onnx__Dimension *, shape.n_dims);
    for (size_t axis = 0; shape.dims && axis < shape.n_dims; axis++) {
        Onnx__Dimension dimension = ONNX__DIMENSION__INIT;
        dimension.has_length = tensor->shape.dims[axis] >= 0;
        dimension.length = tensor->shape.dims[axis];
        dimension.symbol = dimension.has_length ? NULL : (char *)tensor->symbols[axis];
        shape.dims[axis] = zone_copy(edit->zone, &dimension, sizeof dimension);
    }
    Onnx__TensorType elements = ONNX__TENSOR_TYPE__INIT;
    elements.has_type = true;
    elements.type = onnx_type_code(tensor->type);
    elements.shape = zone_copy(edit->zone, &shape, sizeof shape);
    Onnx__Type type = ONNX__TYPE__INIT;
    type.tensor = zone_copy(edit->zone, &elements, sizeof elements);
    Onnx__Declaration declaration = ONNX__DECLARATION__INIT;
    declaration.name = (char *)tensor->name;
    declaration.type = zone_copy(edit->zone, &type, sizeof type);
    return zone_copy(edit->zone, &declaration, sizeof declaration);
}

/* ---- Into the graph ---- */

void edit_append(onnx_edit *edit, Onnx__Model *file) {
    Onnx__Graph *graph = file->graph;
    Onnx__Node **nodes = ZONE_ARRAY(edit->zone, Onnx__Node *, graph->n_nodes + edit->nodes.count);
    Onnx__Tensor **tensors =
        ZONE_ARRAY(edit->zone, Onnx__Tensor *, graph->n_initializers + edit->initializers.count);
    if (edit->zone->failed) {
        return;
    }
    for (size_t i = 0; i < graph->n_nodes + edit->nodes.count; i++) {
        nodes[i] = i < graph->n_nodes ? graph->nodes[i] : edit->nodes.items[i - graph->n_nodes];
    }
    for (size_t i = 0; i < graph->n_initializers + edit->initializers.count; i++) {
        tensors[i] = i < graph->n_initializers
                         ? graph->initializers[i]
                         : edit->initializers.items[i - graph->n_initializers];
    }
    graph->nodes = nodes;
    graph->n_nodes += edit->nodes.count;
    graph->initializers = tensors;
    graph->n_initializers += edit->initializers.count;
    /* Before version 4, each initializer had to be an input too. */
    file->ir_version += file->ir_version == 3 && edit->initializers.count;
}

static bool is_abandoned(const onnx_edit *edit, int32_t tensor) {
    return tensor != ABSENT && edit->uses[tensor] == 0 &&
           edit->model->tensors.items[tensor].uses > 0;
}

static void drop_abandoned_nodes(onnx_edit *edit, Onnx__Graph *graph) {
    size_t first = graph->n_nodes;
    for (size_t index = graph->n_nodes; index-- > 0;) {
        Onnx__Node *node = graph->nodes[index];
        bool abandoned = false, used = false;
        for (size_t i = 0; i < node->n_outputs; i++) {
            int32_t output = model_tensor(edit->model, node->outputs[i]);
            abandoned |= is_abandoned(edit, output);
            used |= output != ABSENT && edit->uses[output] > 0;
        }
        for (size_t i = 0; abandoned && !used && i < node->n_inputs; i++) {
            int32_t input = model_tensor(edit->model, node->inputs[i]);
            edit->uses[input == ABSENT ? 0 : input] -= input != ABSENT;
        }
        if (!abandoned || used) {
            graph->nodes[--first] = node;
        }
    }
    graph->nodes += first;
    graph->n_nodes -= first;
}

/* Old files list each initializer among the inputs too. */
static void drop_abandoned_initializers(const onnx_edit *edit, Onnx__Graph *graph) {
    const ferry_onnx *model = edit->model;
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        int32_t input = model_tensor(model, or_empty(graph->inputs[i]->name));
        if (!is_abandoned(edit, input) || !model->tensors.items[input].initializer) {
            graph->inputs[kept++] = graph->inputs[i];
        }
    }
    graph->n_inputs = kept;
    kept = 0;
    for (size_t i = 0; i < graph->n_initializers; i++) {
        if (!is_abandoned(edit, model_tensor(model, or_empty(graph->initializers[i]->name)))) {
            graph->initializers[kept++] = graph->initializers[i];
        }
    }
    graph->n_initializers = kept;
    kept = 0;
    for (size_t i = 0; i < graph->n_inferred; i++) {
        if (!is_abandoned(edit, model_tensor(model, or_empty(graph->inferred[i]->name)))) {
            graph->inferred[kept++] = graph->inferred[i];
        }
    }
    graph->n_inferred = kept;
}

ferry_status edit_finish(onnx_edit *edit, ferry_onnx *model, ferry_error *error) {
    if (!edit->zone->failed) {
        drop_abandoned_nodes(edit, model->file->graph);
        drop_abandoned_initializers(edit, model->file->graph);
        edit_append(edit, model->file);
    }
    TRY(edit->zone->failed ? FAIL_MEMORY(error) : FERRY_OK);
    TRY(onnx_sort(model, error));
    return onnx_flatten(model, error);
}
