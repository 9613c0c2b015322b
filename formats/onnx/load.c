/* Loading a model, and describing it. */
#include "base/float_mode.h"
#include "formats/onnx/adapters.h"
#include "formats/onnx/call.h"
#include "formats/onnx/earlier.h"
#include "formats/onnx/head.h"
#include "formats/onnx/quantized.h"

#include <stdatomic.h>
#include <string.h>

ferry_status onnx_describe_port(const Onnx__Declaration *declaration, const char *role,
                                ferry_onnx_tensor *info, ferry_error *error) {
    const Onnx__TensorType *type = declaration->type ? declaration->type->tensor : NULL;
    if (!type) {
        return FAIL_UNSUPPORTED(error, "%s '%s' is not declared as a tensor", role, info->name);
    }
    if (!onnx_element_type(type->type, &info->type)) {
        return FAIL_UNSUPPORTED(error, "%s '%s' has ONNX's type %d, which Ferry lacks", role,
                                info->name, type->type);
    }
    if (type->shape && type->shape->n_dims > FERRY_MAX_RANK) {
        return FAIL_UNSUPPORTED(error, "%s '%s' has rank %zu; the most is %d", role, info->name,
                                type->shape->n_dims, FERRY_MAX_RANK);
    }
    info->shape.rank = type->shape ? (int32_t)type->shape->n_dims : -1;
    ferry_shape least = info->shape;
    for (int32_t axis = 0; axis < info->shape.rank; axis++) {
        const Onnx__Dimension *dimension = type->shape->dims[axis];
        bool open = !dimension->has_length || dimension->length < 0;
        const char *symbol = or_empty(dimension->symbol);
        info->shape.dims[axis] = open ? -1 : dimension->length;
        info->symbols[axis] = open && *symbol && strcmp(symbol, "?") != 0 ? symbol : NULL;
        least.dims[axis] = open ? 1 : dimension->length;
    }
    size_t size = 0;
    if (type->shape && !shape_checked_size(info->type, &least, &size)) {
        return FAIL_MODEL(error, "%s '%s' is too large: %s", role, info->name,
                          shape_phrase(&info->shape).text);
    }
    return FERRY_OK;
}

static ferry_status list_ports(ferry_onnx *model, Onnx__Declaration **declarations, size_t count,
                               port_list *ports, ferry_error *error) {
    bool inputs = ports == &model->inputs;
    for (size_t i = 0; i < count; i++) {
        onnx_port port = {.info.name = or_empty(declarations[i]->name)};
        port.tensor = model_tensor(model, port.info.name);
        const onnx_tensor *tensor = &model->tensors.items[port.tensor];
        if (inputs && tensor->initializer) {
            continue;
        }
        port.info.decides_shape = inputs && tensor->decides_shape;
        ferry_status status =
            onnx_describe_port(declarations[i], inputs ? "input" : "output", &port.info, error);
        if (status == FERRY_ERROR_UNSUPPORTED && !inputs) {
            /* Such as a list of labels. It is an error only for a caller who asks for it. */
            port.info = (ferry_onnx_tensor){port.info.name, FERRY_F32, .shape.rank = -1};
        } else {
            TRY(status);
        }
        if (!VECTOR_PUSH(&model->zone, ports, port)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

/* Marks what the importer may have to compute from, leaving out the decisions in `skipped`. */
static void mark_deciding(const ferry_onnx *model, const bool *skipped, bool *marks) {
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        for (size_t i = 0; i < node->input_count; i++) {
            int32_t input = node->inputs[i];
            if (input != ABSENT && has_input_bit(node->op->deciding, i) &&
                !(skipped && skipped[input])) {
                marks[input] = true;
            }
        }
    }
    model_mark_computable_sources(model, marks);
}

static ferry_status classify_tensors(ferry_onnx *model, ferry_error *error) {
    bool *deciding = ZONE_ARRAY(&model->zone, bool, model->tensors.count);
    bool *without_data = ZONE_ARRAY(&model->zone, bool, model->tensors.count);
    bool *varying = ZONE_ARRAY(&model->zone, bool, model->tensors.count);
    if (!deciding || !without_data || !varying) {
        return FAIL_MEMORY(error);
    }
    onnx_tensor *tensors = model->tensors.items;
    for (size_t i = 0; i < model->tensors.count; i++) {
        varying[i] = tensors[i].producer == ABSENT && !tensors[i].initializer;
    }
    model_mark_results(model, varying);
    mark_deciding(model, NULL, deciding);
    mark_deciding(model, varying, without_data);
    for (size_t i = 0; i < model->tensors.count; i++) {
        /* A branch on data, which the loss may never use, must not turn weights into constants. */
        bool may_be_weight = tensors[i].initializer && tensors[i].initializer->n_dims > 0;
        tensors[i].decides_shape = may_be_weight ? without_data[i] : deciding[i];
        tensors[i].varies = varying[i];
    }
    return FERRY_OK;
}

static ferry_status run_steps(ferry_onnx *model, const char *path,
                              const ferry_onnx_options *options, const earlier_run *earlier,
                              ferry_error *error) {
    TRY(op_table_add_all(&model->ops, options->custom_ops, options->custom_op_count,
                         options->plugins, options->plugin_count, error));
    TRY(onnx_sort(model, error));
    TRY(onnx_flatten(model, error));
    TRY(onnx_read_tensors(model, path, error));
    TRY(onnx_restore_weights(model, options, earlier, error));
    TRY(onnx_read_metadata(model, error));
    TRY(onnx_fit_head(model, options, earlier, error));
    TRY(onnx_add_adapters(model, options->lora, earlier->zone, error));
    TRY(onnx_find_quantized(model, error));
    TRY(onnx_add_real_logits(model, error));
    TRY(classify_tensors(model, error));
    const Onnx__Graph *graph = model->file->graph;
    TRY(list_ports(model, graph->inputs, graph->n_inputs, &model->inputs, error));
    TRY(list_ports(model, graph->outputs, graph->n_outputs, &model->outputs, error));
    TRY(onnx_choose_weights(model, options, earlier, error));
    return marks_find_wholes(model, earlier->zone) ? FERRY_OK : FAIL_MEMORY(error);
}

static ferry_status prepare(ferry_onnx *model, const char *path, const ferry_onnx_options *options,
                            ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    zone scratch = {.hooks = &model->hooks};
    earlier_run earlier;
    ferry_status status = earlier_open(&scratch, options, &earlier, error);
    if (status == FERRY_OK) {
        status = run_steps(model, path, options, &earlier, error);
    }
    source_close(&earlier.source);
    zone_release(&scratch);
    return status;
}

static ferry_status create(const ferry_onnx_options *given, const ferry_hooks *given_hooks,
                           ferry_onnx_options *options, ferry_onnx **model, ferry_error *error) {
    ferry_hooks hooks;
    TRY(hooks_read(given_hooks, &hooks, error));
    if (!copy_sized_struct(options, sizeof *options, given)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the options must come from FERRY_ONNX_OPTIONS, as this release has it");
    }
    *model = heap_allocate_zeroed(&hooks, 1, sizeof **model);
    if (!*model) {
        return FAIL_MEMORY(error);
    }
    (*model)->hooks = hooks;
    (*model)->references = 1;
    (*model)->ops.zone = &(*model)->zone;
    (*model)->zone.hooks = &(*model)->hooks;
    return FERRY_OK;
}

static ferry_status destroy_on_failure(ferry_status status, ferry_onnx **model) {
    if (status != FERRY_OK) {
        ferry_onnx_destroy(*model);
        *model = NULL;
    }
    return status;
}

static ferry_status load_file(ferry_onnx *model, const char *path,
                              const ferry_onnx_options *options, ferry_error *error) {
    TRY(model_add_file(model, path, false, error));
    mapped_file *file = model->files.items[0];
    ferry_status status = onnx_decode(model, file, file->data, file->size, error);
    if (status == FERRY_OK) {
        status = prepare(model, path, options, error);
    }
    if (status != FERRY_OK && error) {
        error_format(error, status, "%s: %s", path, error->message);
    }
    zone_trim(&model->zone);
    return model_leave_files(model, status, error);
}

ferry_status ferry_onnx_load(const char *path, const ferry_onnx_options *options,
                             const ferry_hooks *hooks, ferry_onnx **model, ferry_error *error) {
    TRY(NOT_NULL(model, error));
    *model = NULL;
    if (!path) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the model's path is NULL");
    }
    ferry_onnx_options own;
    TRY(create(options, hooks, &own, model, error));
    return destroy_on_failure(load_file(*model, path, &own, error), model);
}

ferry_status ferry_onnx_parse(const void *bytes, size_t size, const ferry_onnx_options *options,
                              const ferry_hooks *hooks, ferry_onnx **model, ferry_error *error) {
    TRY(NOT_NULL(model, error));
    *model = NULL;
    TRY(LIST_NOT_NULL(bytes, size, error));
    ferry_onnx_options own;
    TRY(create(options, hooks, &own, model, error));
    TRY(destroy_on_failure(onnx_decode(*model, NULL, bytes, size, error), model));
    return destroy_on_failure(prepare(*model, NULL, &own, error), model);
}

void ferry_onnx_destroy(ferry_onnx *model) {
    if (!model || --model->references > 0) {
        return;
    }
    for (size_t i = 0; i < model->files.count; i++) {
        mapped_file_release(model->files.items[i]);
    }
    for (size_t i = 0; i < model->weights.count; i++) {
        heap_free(&model->hooks, model->weights.items[i].aligned);
    }
    op_table_close(&model->ops);
    zone_release(&model->zone);
    ferry_hooks hooks = model->hooks;
    heap_free(&hooks, model);
}

static const ferry_onnx_tensor *port_at(const port_list *ports, size_t index) {
    return index < ports->count ? &ports->items[index].info : NULL;
}

const ferry_onnx_tensor *ferry_onnx_input(const ferry_onnx *model, size_t index) {
    return model ? port_at(&model->inputs, index) : NULL;
}

const ferry_onnx_tensor *ferry_onnx_output(const ferry_onnx *model, size_t index) {
    return model ? port_at(&model->outputs, index) : NULL;
}

/* The caller may read the data as its type, so it is copied if the file has it misaligned. Where
 * that fails, the caller gets the file's. */
static const ferry_onnx_tensor *aligned_weight(const ferry_onnx *model, onnx_port *weight) {
    const ferry_onnx_tensor *info = &weight->info;
    if (weight->aligned || !((uintptr_t)info->data & (ferry_type_size(info->type) - 1))) {
        return weight->aligned ? weight->aligned : info;
    }
    const Onnx__Tensor *tensor = model->tensors.items[weight->tensor].initializer;
    stored_elements stored = {info->data, info->type, onnx_file_of(tensor)};
    size_t head = align_up(sizeof *info, HEAP_ALIGNMENT);
    ferry_onnx_tensor *copy = heap_allocate(&model->hooks, head + tensor->raw.len);
    ferry_onnx_tensor *none = NULL;
    if (copy) {
        *copy = *info;
        copy->data = (char *)copy + head;
    }
    if (!copy ||
        stored_read(&stored, (size_t)ferry_shape_count(&info->shape), info->type,
                    (char *)copy + head, NULL) != FERRY_OK ||
        !atomic_compare_exchange_strong(&weight->aligned, &none, copy)) {
        heap_free(&model->hooks, copy);
    }
    return weight->aligned ? weight->aligned : info;
}

const ferry_onnx_tensor *ferry_onnx_weight(const ferry_onnx *model, size_t index) {
    return model && index < model->weights.count
               ? aligned_weight(model, &model->weights.items[index])
               : NULL;
}

const char *ferry_onnx_data_file(const ferry_onnx *model, size_t index) {
    return model && model->files.count && index < model->files.count - 1
               ? model->files.items[index + 1]->path
               : NULL;
}

ferry_status ferry_onnx_find(const ferry_onnx *model, const char *tensor, ferry_error *error) {
    TRY(NOT_NULL(model, error));
    if (!tensor || model_tensor(model, tensor) != ABSENT) {
        return FERRY_OK;
    }
    suggestion nearest = {.word = tensor};
    const Onnx__Graph *graph = model->file->graph;
    for (size_t index = 0; index < graph->n_nodes; index++) {
        const Onnx__Node *node = graph->nodes[index];
        if (node->n_outputs > 0 && strcmp(or_empty(node->name), tensor) == 0) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "'%s' is a node; its tensor is '%s'", tensor,
                        node->outputs[0]);
        }
        for (size_t i = 0; i < node->n_outputs; i++) {
            suggestion_offer(&nearest, node->outputs[i]);
        }
    }
    return FAIL(error, FERRY_ERROR_ARGUMENT, "the model has no tensor '%s'%s", tensor,
                suggestion_phrase(&nearest).text);
}

const char *ferry_onnx_logits(const ferry_onnx *model, const char *tensor) {
    static const char keepers[] =
        "Identity Cast Reshape Flatten Squeeze Unsqueeze QuantizeLinear DequantizeLinear";
    if (!model) {
        return NULL;
    }
    int32_t index = tensor ? model_tensor(model, tensor) : model->outputs.items[0].tensor;
    const onnx_node *node = model_producer(model, index);
    while (node_is_among(node, keepers)) {
        node = model_producer(model, node->inputs[0]);
    }
    if (node_is_among(node, "QLinearSoftmax QLinearSigmoid")) {
        return onnx_real_logits(model, node);
    }
    if (!node || (!node_is(node, "Softmax") && !node_is(node, "Sigmoid"))) {
        return NULL;
    }
    return model->tensors.items[node->inputs[0]].name;
}
