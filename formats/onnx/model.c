#include "formats/onnx/model.h"

#include "formats/onnx/loop.h"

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

const Onnx__Tensor *model_stored(const ferry_onnx *model, int32_t tensor) {
    const onnx_node *node = model_producer(model, tensor);
    const Onnx__Attribute *value = node_is(node, "Constant") ? node_attribute(node, "value") : NULL;
    return value              ? value->tensor
           : tensor == ABSENT ? NULL
                              : model->tensors.items[tensor].initializer;
}

static bool reads_values(const onnx_node *node, size_t input) {
    return node->inputs[input] != ABSENT && !has_input_bit(node->op->shape_only, input);
}

static bool has_marked_output(const onnx_node *node, const bool *marks) {
    bool marked = false;
    for (size_t i = 0; i < node->output_count; i++) {
        marked |= node->outputs[i] != ABSENT && marks[node->outputs[i]];
    }
    return marked;
}

static void mark_sources(const ferry_onnx *model, bool *marks, bool values_only, bool costly_too) {
    for (size_t index = model->nodes.count; index-- > 0;) {
        const onnx_node *node = &model->nodes.items[index];
        if (!has_marked_output(node, marks) || (node->op->costly && !costly_too)) {
            continue;
        }
        for (size_t i = 0; i < node->input_count; i++) {
            if (values_only ? reads_values(node, i) : node->inputs[i] != ABSENT) {
                marks[node->inputs[i]] = true;
            }
        }
        if (node->guard != ABSENT) {
            marks[node->guard] = true;
        }
        const onnx_tensor *carried =
            node->op == &onnx_loop_slot ? &model->tensors.items[node->outputs[0]] : NULL;
        if (carried && carried->next != ABSENT && !marks[carried->next]) {
            marks[carried->next] = true;
            index = carried->loop->end_node;
        }
    }
}

void model_mark_sources(const ferry_onnx *model, bool *marks, bool values_only) {
    mark_sources(model, marks, values_only, true);
}

void model_mark_computable_sources(const ferry_onnx *model, bool *marks) {
    mark_sources(model, marks, true, false);
}

/* Returns whether a mark went from the end of the body to its start. */
static bool mark_next_pass(const ferry_onnx *model, const onnx_loop *loop, bool *marks) {
    bool changed = false;
    for (size_t i = 0; i < loop->carried_count; i++) {
        int32_t carried = loop->outputs[i].source;
        if (carried != loop->outputs[i].first && !marks[carried] &&
            marks[model->tensors.items[carried].next]) {
            changed = marks[carried] = true;
        }
    }
    return changed;
}

void model_mark_results(const ferry_onnx *model, bool *marks) {
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        if (node->loop && mark_next_pass(model, node->loop, marks)) {
            index = node->loop->first_node - 1;
            continue;
        }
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

bool model_is_from_pytorch(const ferry_onnx *model) {
    const char *producer = or_empty(model->file->producer);
    return strcmp(producer, "pytorch") == 0 || strcmp(producer, "onnxruntime.transformers") == 0;
}

bool node_is(const onnx_node *node, const char *op) {
    return node && strcmp(node->op->name, op) == 0;
}

bool node_is_among(const onnx_node *node, const char *ops) {
    const char *dot = node ? strrchr(node->op->name, '.') : NULL;
    const char *name = dot ? dot + 1 : node ? node->op->name : "";
    return word_position(ops, name, strlen(name)) >= 0;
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

/* ---- Files ---- */

ferry_status model_add_file(ferry_onnx *model, const char *path, bool one_of_many,
                            ferry_error *error) {
    if (!VECTOR_PUSH(&model->zone, &model->files, NULL)) {
        return FAIL_MEMORY(error);
    }
    mapped_file **file = &model->files.items[model->files.count - 1];
    ferry_status status = file_map(path, one_of_many, &model->hooks, file, error);
    status = status == FERRY_OK ? mapped_file_enter(*file, error) : status;
    if (status != FERRY_OK) {
        mapped_file_release(*file);
        model->files.count--;
    }
    return status;
}

ferry_status model_enter_files(const ferry_onnx *model, ferry_error *error) {
    return mapped_files_enter(&model->files, error);
}

ferry_status model_leave_files(const ferry_onnx *model, ferry_status status, ferry_error *error) {
    for (size_t at = 0; at < model->files.count; at++) {
        mapped_file *file = model->files.items[at];
        mapped_file_forget(file, file->data, file->size);
    }
    return mapped_files_leave(&model->files, status, error);
}
