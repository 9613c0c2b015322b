/* Replacing the last dense layer. The file's messages are edited, so a save has the new layer. */
#include "formats/onnx/model.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    MAX_CLASSES = 1 << 24
};

/* The initializer that an input of a node comes from. */
typedef struct origin {
    const onnx_node *reader;
    size_t input;
    Onnx__Tensor *initializer; /* NULL where there is none */
    bool transposed;
    bool shared; /* another node reads it too */
} origin;

static origin trace(const ferry_onnx *model, const onnx_node *reader, size_t input) {
    origin found = {.reader = reader, .input = input};
    for (int32_t tensor = node_input(reader, input); tensor != ABSENT;) {
        found.initializer = model->tensors.items[tensor].initializer;
        found.shared |= model->tensors.items[tensor].uses > 1;
        const onnx_node *node = model_producer(model, tensor);
        if (node_is(node, "Transpose")) {
            const Onnx__Attribute *order = node_attribute(node, "perm");
            found.transposed ^= !order || (order->n_integers > 0 && order->integers[0] != 0);
        } else if (!node_is(node, "Identity")) {
            break;
        }
        tensor = node->inputs[0];
    }
    return found;
}

static bool find_weight(const ferry_onnx *model, const bool *used, origin *weight) {
    for (size_t index = model->nodes.count; index-- > 0;) {
        const onnx_node *node = &model->nodes.items[index];
        bool dense = node_is(node, "Gemm") || node_is(node, "MatMul") ||
                     node_is(node, "com.microsoft.FusedGemm");
        if (dense && node->output_count == 1 && node->outputs[0] != ABSENT &&
            used[node->outputs[0]]) {
            *weight = trace(model, node, 1);
            return weight->initializer && weight->initializer->n_dims == 2;
        }
    }
    return false;
}

static origin find_bias(const ferry_onnx *model, const onnx_node *product) {
    if (node_input(product, 2) != ABSENT) {
        return trace(model, product, 2);
    }
    for (const onnx_node *node = product; node < model->nodes.items + model->nodes.count; node++) {
        for (size_t side = 0; node_is(node, "Add") && side < 2; side++) {
            if (node->inputs[side] == product->outputs[0]) {
                return trace(model, node, 1 - side);
            }
        }
    }
    return (origin){0};
}

static void set_declared_length(Onnx__Declaration *declaration, size_t from_end, int64_t old_length,
                                int64_t length) {
    const Onnx__TensorType *type = declaration->type ? declaration->type->tensor : NULL;
    if (type && type->shape && type->shape->n_dims >= from_end) {
        Onnx__Dimension *dimension = type->shape->dims[type->shape->n_dims - from_end];
        if (dimension->has_length && dimension->length == old_length) {
            dimension->length = length;
        }
    }
}

/* Gives the reader an initializer of its own, in the layout in which it reads the shared one. */
static ferry_status unshare(ferry_onnx *model, origin *origin, const char *name,
                            ferry_error *error) {
    Onnx__Graph *graph = model->file->graph;
    const Onnx__Tensor *old = origin->initializer;
    if (!origin->reader->source || model_tensor(model, name) != ABSENT) {
        return FAIL_UNSUPPORTED(error, "the last dense layer shares '%s' with another node",
                                or_empty(old->name));
    }
    Onnx__Tensor *own = zone_copy(&model->zone, old, sizeof *old);
    int64_t *dims = ZONE_ARRAY(&model->zone, int64_t, old->n_dims);
    Onnx__Tensor **all = ZONE_ARRAY(&model->zone, Onnx__Tensor *, graph->n_initializers + 1);
    char *own_name = zone_string(&model->zone, name);
    if (model->zone.failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t axis = 0; axis < old->n_dims; axis++) {
        dims[axis] = old->dims[origin->transposed ? old->n_dims - 1 - axis : axis];
    }
    own->dims = dims;
    own->name = origin->reader->source->inputs[origin->input] = own_name;
    memcpy(all, graph->initializers, graph->n_initializers * sizeof *all);
    all[graph->n_initializers++] = own;
    graph->initializers = all;
    origin->initializer = own;
    origin->transposed = false;
    return FERRY_OK;
}

/* `from_end` is 1 or 2: where the reader sees the classes. */
static ferry_status renew(ferry_onnx *model, origin *origin, const char *name_if_shared,
                          size_t from_end, int64_t classes, ferry_error *error) {
    if (origin->shared) {
        TRY(unshare(model, origin, name_if_shared, error));
    }
    Onnx__Tensor *tensor = origin->initializer;
    const Onnx__Graph *graph = model->file->graph;
    size_t owners = 0;
    for (size_t i = 0; i < graph->n_initializers; i++) {
        owners += graph->initializers[i]->raw.data == tensor->raw.data;
    }
    if (owners == 1) {
        zone_discard(&model->zone, tensor->raw.data, tensor->raw.len);
    }
    if (origin->transposed && tensor->n_dims == 2) {
        from_end = 3 - from_end;
    }
    int64_t *length = &tensor->dims[tensor->n_dims - from_end];
    for (size_t i = 0; i < graph->n_inputs + graph->n_inferred; i++) {
        Onnx__Declaration *declaration =
            i < graph->n_inputs ? graph->inputs[i] : graph->inferred[i - graph->n_inputs];
        if (strcmp(or_empty(declaration->name), or_empty(tensor->name)) == 0) {
            set_declared_length(declaration, from_end, *length, classes);
        }
    }
    *length = classes;
    tensor->raw = (ProtobufCBinaryData){0, NULL};
    return FERRY_OK;
}

static void update_outputs(ferry_onnx *model, bool *marks, const onnx_node *product,
                           int64_t old_classes, int64_t classes) {
    Onnx__Graph *graph = model->file->graph;
    memset(marks, 0, model->tensors.count);
    marks[product->outputs[0]] = true;
    model_mark_results(model, marks);
    for (size_t i = 0; i < graph->n_outputs; i++) {
        if (marks[model_tensor(model, or_empty(graph->outputs[i]->name))]) {
            set_declared_length(graph->outputs[i], 1, old_classes, classes);
        }
    }
    /* The inferred shapes no longer hold, but for those of initializers, which carry their marks.
     */
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_inferred; i++) {
        int32_t tensor = model_tensor(model, or_empty(graph->inferred[i]->name));
        if (tensor != ABSENT && model->tensors.items[tensor].initializer) {
            graph->inferred[kept++] = graph->inferred[i];
        }
    }
    graph->n_inferred = kept;
}

static size_t class_axis_of(const origin *weight) {
    const Onnx__Attribute *transposed = node_attribute(weight->reader, "transB");
    return (transposed && transposed->integer != 0) == weight->transposed;
}

/* Marks all that the first output is computed from. NULL when out of memory. */
static bool *mark_used(ferry_onnx *model) {
    bool *marks = ZONE_ARRAY(&model->zone, bool, model->tensors.count);
    if (marks) {
        marks[model_tensor(model, or_empty(model->file->graph->outputs[0]->name))] = true;
        model_mark_sources(model, marks, true);
    }
    return marks;
}

int64_t onnx_count_classes(ferry_onnx *model) {
    const Onnx__Type *type = model->file->graph->outputs[0]->type;
    const Onnx__Shape *shape = type && type->tensor ? type->tensor->shape : NULL;
    if (shape && shape->n_dims == 2 && shape->dims[1]->length > 0) {
        return shape->dims[1]->length;
    }
    const bool *used = mark_used(model);
    origin weight;
    return used && find_weight(model, used, &weight)
               ? weight.initializer->dims[class_axis_of(&weight)]
               : 0;
}

ferry_status onnx_replace_head(ferry_onnx *model, int64_t classes, ferry_error *error) {
    if (classes < 1 || classes > MAX_CLASSES) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "there may be 1 to %d classes, not %" PRId64,
                    MAX_CLASSES, classes);
    }
    bool *marks = mark_used(model);
    if (!marks) {
        return FAIL_MEMORY(error);
    }
    origin weight;
    if (!find_weight(model, marks, &weight)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the model does not end in a dense layer (a Gemm or a MatMul by an "
                    "initializer), so its classes cannot be changed");
    }
    size_t class_axis = class_axis_of(&weight);
    bool classes_first = (class_axis == 1) == weight.transposed;
    int64_t old_classes = weight.initializer->dims[class_axis];
    model->fresh_bound = 1 / sqrt(fmax(1, (double)weight.initializer->dims[1 - class_axis]));
    origin bias = find_bias(model, weight.reader);
    TRY(renew(model, &weight, "classes.weight", classes_first ? 2 : 1, classes, error));
    if (bias.initializer && bias.initializer->n_dims > 0) {
        TRY(renew(model, &bias, "classes.bias", 1, classes, error));
    }
    update_outputs(model, marks, weight.reader, old_classes, classes);
    model->class_names = (text_list){0};
    onnx_set_metadata(model->file, CLASSES_KEY, NULL, &model->zone);
    return model->zone.failed ? (ferry_status)FAIL_MEMORY(error) : onnx_flatten(model, error);
}
