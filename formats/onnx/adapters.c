#include "formats/onnx/adapters.h"

#include "formats/lora/choice.h"
#include "formats/lora/peft.h"
#include "formats/onnx/dense_layers.h"
#include "formats/onnx/head.h"
#include "formats/onnx/quantized.h"

#include <inttypes.h>
#include <string.h>

#define SCALE_NAME "%s.lora_scale/Constant_output_0" /* which marks it as a literal */

enum {
    FIRST_OPSET = 7,          /* in which Add and Mul broadcast */
    FIRST_DROPOUT_OPSET = 12, /* in which Dropout has a training mode */
};

typedef struct adapting {
    ferry_onnx *model;
    onnx_edit edit;
    peft_folder folder;
    void *zeros; /* that all fresh matrices share */
    ferry_error *error;
} adapting;

static char *own_name(adapting *work, const char *layer, const char *part) {
    return edit_name(&work->edit, zone_format(work->edit.zone, "%s.lora/%s", layer, part));
}

static ferry_type matrix_type(const dense_layer *layer) {
    return layer->type == FERRY_F64 ? FERRY_F64 : FERRY_F32;
}

/* ---- The matrices and the scale ---- */

static Onnx__Tensor *stored_named(const ferry_onnx *model, const char *name) {
    int32_t tensor = model_tensor(model, or_empty(name));
    return tensor == ABSENT ? NULL : model->tensors.items[tensor].initializer;
}

static ferry_status fail_clash(const adapting *work, const adapter *adapter) {
    return FAIL(work->error, FERRY_ERROR_ARGUMENT,
                "'%s' already has an adapter of another rank or alpha; give those that it was "
                "trained with, or start from the model that had none",
                adapter->layer);
}

/* A file that Ferry has saved goes on with the matrices that it has, unless a folder gives others.
 */
static ferry_status add_matrix(adapting *work, const adapter *adapter, bool up, ferry_type type,
                               bool exists) {
    ferry_onnx *model = work->model;
    const char *suffix = up ? ADAPTER_UP : ADAPTER_DOWN;
    const char *name = zone_format(&model->zone, "%s%s", adapter->layer, suffix);
    ferry_shape shape = up ? FERRY_SHAPE(adapter->outputs, adapter->rank)
                           : FERRY_SHAPE(adapter->rank, adapter->inputs);
    bool loads = work->folder.file.tensors.count > 0;
    void *data = loads ? zone_allocate(&model->zone, (size_t)ferry_shape_count(&shape),
                                       ferry_type_size(type))
                       : work->zeros;
    if (!name || !data) {
        return FAIL_MEMORY(work->error);
    }
    TRY(loads ? peft_read_matrix(&work->folder, adapter, suffix, type, data, work->error)
              : FERRY_OK);
    Onnx__Tensor *old = stored_named(model, name);
    onnx_array array = old ? onnx_array_of(old) : (onnx_array){.type = FERRY_BOOL};
    if (exists ? array.type != type || !shape_equal(&array.shape, &shape)
               : model_tensor(model, name) != ABSENT) {
        return fail_clash(work, adapter);
    }
    if (!exists) {
        (void)edit_tensor(&work->edit, name, type, shape, data);
    } else if (loads && old) {
        old->raw.data = data;
    }
    int32_t layer = (int32_t)(adapter - model->adapters.layers.items);
    bool is_drawn = !exists && !loads && !up;
    return map_put_name(&model->zone, &model->adapter_matrices, name, is_drawn ? layer + 1 : 0)
               ? FERRY_OK
               : FAIL_MEMORY(work->error);
}

static ferry_status add_tensors(adapting *work, const adapter *adapter, ferry_type type,
                                bool *exists) {
    zone *zone = work->edit.zone;
    const char *name = zone_format(zone, SCALE_NAME, adapter->layer);
    double *scale = ZONE_ARRAY(zone, double, 1);
    if (!name || !scale) {
        return FAIL_MEMORY(work->error);
    }
    element_set_real(type, scale, 0, adapter->scale);
    const Onnx__Tensor *old = stored_named(work->model, name);
    *exists = model_tensor(work->model, name) != ABSENT;
    if (!*exists) {
        (void)edit_tensor(&work->edit, name, type, FERRY_SCALAR, scale);
    } else if (!old || old->raw.len != ferry_type_size(type) ||
               memcmp(old->raw.data, scale, old->raw.len) != 0) {
        return fail_clash(work, adapter);
    }
    TRY(add_matrix(work, adapter, false, type, *exists));
    return add_matrix(work, adapter, true, type, *exists);
}

/* ---- Products that go on after the place where the term belongs ---- */

static const char *input_name(const onnx_node *node, size_t input) {
    return input < node->source->n_inputs ? node->source->inputs[input] : "";
}

static void import_microsoft_ops(ferry_onnx *model) {
    Onnx__Model *file = model->file;
    VECTOR(Onnx__Opset *) opsets = {file->opsets, file->n_opsets, file->n_opsets};
    for (size_t at = 0; at < file->n_opsets; at++) {
        if (strcmp(or_empty(file->opsets[at]->domain), "com.microsoft") == 0) {
            return;
        }
    }
    Onnx__Opset opset = ONNX__OPSET__INIT;
    opset.domain = "com.microsoft";
    opset.version = opset.has_version = 1;
    Onnx__Opset *copy = zone_copy(&model->zone, &opset, sizeof opset);
    if (copy && VECTOR_PUSH(&model->zone, &opsets, copy)) {
        file->opsets = opsets.items;
        file->n_opsets = opsets.count;
    }
}

/* Levels that were rounded before the term is added would swallow it. So the product gives floats,
 * and their sum is rounded. */
static void round_afterwards(adapting *work, const onnx_node *product, const char *sum,
                             const char *result) {
    Onnx__Node *source = product->source;
    size_t scale = node_is(product, "QLinearMatMul") ? 6 : 7;
    (void)edit_node(&work->edit, "QuantizeLinear", result,
                    NAMES(sum, input_name(product, scale), input_name(product, scale + 1)));
    source->n_inputs = scale;
    if (node_is(product, "QLinearMatMul")) {
        char **old = source->inputs;
        char *inputs[] = {old[0], old[3], old[1], old[4], old[2], old[5]};
        memcpy(old, inputs, sizeof inputs);
        source->op = "MatMulIntegerToFloat";
        source->domain = "com.microsoft";
        import_microsoft_ops(work->model);
    }
}

static void activate_afterwards(adapting *work, const onnx_node *product, const char *sum,
                                const char *result) {
    static const char prefix[] = "activation_";
    Onnx__Node *source = product->source;
    ProtobufCBinaryData op = node_attribute(product, "activation")->text;
    (void)edit_node(&work->edit, zone_format(work->edit.zone, "%.*s", (int)op.len, op.data), result,
                    &sum, 1);
    size_t kept = 0;
    for (size_t at = 0, moved = 0; at < source->n_attributes; at++) {
        const char *name = or_empty(source->attributes[at]->name);
        if (!glob_matches("activation*", name)) {
            source->attributes[kept++] = source->attributes[at];
        } else if (glob_matches("activation_*a", name) && moved++ < 3) {
            edit_real(&work->edit, name + strlen(prefix), source->attributes[at]->real);
        }
    }
    source->n_attributes = kept;
    source->op = "Gemm";
    source->domain = NULL;
}

/* ---- The term ---- */

static const char *input_in_floats(adapting *work, const dense_layer *layer) {
    const onnx_node *product = layer->product;
    if (layer->input != ABSENT) {
        return work->model->tensors.items[layer->input].name;
    }
    bool apart = node_is_among(product, "MatMulIntegerToFloat");
    return edit_node(&work->edit, "DequantizeLinear", own_name(work, layer->name, "input"),
                     NAMES(input_name(product, 0), input_name(product, apart ? 2 : 1),
                           input_name(product, apart ? 4 : 2)));
}

static const char *multiply(adapting *work, const char *layer, const char *x, bool up) {
    onnx_edit *edit = &work->edit;
    const char *matrix = zone_format(edit->zone, "%s%s", layer, up ? ADAPTER_UP : ADAPTER_DOWN);
    const char *turned =
        edit_node(edit, "Transpose", own_name(work, layer, up ? "B" : "A"), &matrix, 1);
    edit_integers(edit, "perm", FERRY_SHAPE(1, 0));
    return edit_node(edit, "MatMul", own_name(work, layer, up ? "up" : "down"), NAMES(x, turned));
}

static const char *build_term(adapting *work, const dense_layer *layer) {
    onnx_edit *edit = &work->edit;
    const char *name = layer->name, *x = input_in_floats(work, layer);
    ferry_type type = matrix_type(layer);
    x = type == layer->type ? x : edit_cast(edit, own_name(work, name, "wide"), x, type);
    double dropout = work->model->adapters.dropout;
    if (dropout > 0) {
        const char *output = own_name(work, name, "dropout");
        const char *ratio = edit_number(edit, output, FERRY_F32, dropout);
        x = edit_node(edit, "Dropout", output,
                      NAMES(x, ratio, edit_number(edit, output, FERRY_BOOL, 1)));
    }
    x = multiply(work, name, x, false);
    x = edit_node(edit, "Mul", own_name(work, name, "scaled"),
                  NAMES(x, zone_format(edit->zone, SCALE_NAME, name)));
    /* An optimiser folds the scaling of a layer's result into its product. */
    const Onnx__Attribute *folded = node_attribute(layer->product, "alpha");
    if (folded && folded->real != 1) {
        const char *output = own_name(work, name, "folded");
        x = edit_node(edit, "Mul", output, NAMES(x, edit_number(edit, output, type, folded->real)));
    }
    x = multiply(work, name, x, true);
    return type == layer->type ? x
                               : edit_cast(edit, own_name(work, name, "narrow"), x, layer->type);
}

/* The name of the layer's result goes to the sum, so all that read it get the term too. */
static void add_term(adapting *work, const dense_layer *layer) {
    const onnx_node *product = layer->product;
    const char *term = build_term(work, layer);
    const char *result = layer->last->source->outputs[0];
    const char *own = layer->last->source->outputs[0] = own_name(work, layer->name, "base");
    bool rounds = node_is(product, "QLinearMatMul") ||
                  (node_is_among(product, "QGemm") && node_input(product, 7) != ABSENT);
    bool activates = node_is_among(product, "FusedGemm") && node_attribute(product, "activation");
    const char *sum = rounds || activates ? own_name(work, layer->name, "sum") : result;
    (void)edit_node(&work->edit, "Add", sum, NAMES(own, term));
    if (!work->edit.zone->failed) {
        /* The product may be named after its result. */
        work->edit.nodes.items[work->edit.nodes.count - 1]->name =
            own_name(work, layer->name, "Add");
    }
    if (rounds || activates) {
        (rounds ? round_afterwards : activate_afterwards)(work, product, sum, result);
    }
    if ((rounds || activates) && !work->edit.zone->failed) {
        work->edit.nodes.items[work->edit.nodes.count - 1]->name =
            own_name(work, layer->name, "end");
    }
}

/* ---- The whole edit ---- */

static ferry_status list_layers(ferry_onnx *model, const dense_layers *layers, ferry_error *error) {
    adapter_set *set = &model->adapters;
    last_layer head;
    TRY(last_layer_find(model, &head, error));
    const char *output = NULL;
    for (size_t at = 0; at < layers->found.count; at++) {
        const dense_layer *layer = &layers->found.items[at];
        if (!adapters_list_layer(set, layer->name, layer->inputs, layer->outputs)) {
            return model->zone.failed
                       ? FAIL_MEMORY(error)
                       : FAIL_UNSUPPORTED(error,
                                          "the layer '%s' is used both ways round, so no "
                                          "one adapter fits it",
                                          layer->name);
        }
        output = layer->product == head.node && !head.is_inner ? set->output_layer : output;
    }
    set->output_layer = output;
    if (layers->hidden) {
        log_message(&model->hooks, FERRY_LOG_WARNING,
                    "%zu dense layers can take no adapter, since they are fused or inside another "
                    "graph; the first is the %s '%s'",
                    layers->hidden, layers->first_hidden->op->name, layers->first_hidden->name);
    }
    return FERRY_OK;
}

static ferry_status add_all(adapting *work, const dense_layers *layers, zone *scratch) {
    ferry_onnx *model = work->model;
    const adapter_set *set = &model->adapters;
    int64_t most = 0;
    for (const adapter *at = set->layers.items; at < set->layers.items + set->layers.count; at++) {
        int64_t count = at->rank * (at->inputs > at->outputs ? at->inputs : at->outputs);
        most = count > most ? count : most;
    }
    bool *declared = ZONE_ARRAY(scratch, bool, set->layers.count);
    bool *exists = ZONE_ARRAY(scratch, bool, set->layers.count);
    work->zeros = ZONE_ARRAY(&model->zone, double, (size_t)most);
    if (!declared || !exists || !work->zeros) {
        return FAIL_MEMORY(work->error);
    }
    for (size_t at = 0; at < layers->found.count; at++) {
        const dense_layer *layer = &layers->found.items[at];
        const adapter *adapter = adapters_find(set, layer->name);
        ptrdiff_t index = adapter ? adapter - set->layers.items : 0;
        if (adapter && !declared[index]) {
            TRY(add_tensors(work, adapter, matrix_type(layer), &exists[index]));
            declared[index] = true;
        }
        if (adapter && !exists[index]) {
            add_term(work, layer);
        }
    }
    return edit_finish(&work->edit, model, work->error);
}

static ferry_status adapt(adapting *work, const ferry_lora *given, zone *scratch) {
    ferry_onnx *model = work->model;
    ferry_error *error = work->error;
    ferry_lora options;
    dense_layers layers = {0};
    TRY(lora_read_options(given, &options, error));
    TRY(dense_layers_find(model, scratch, &layers) ? FERRY_OK : FAIL_MEMORY(error));
    TRY(list_layers(model, &layers, error));
    TRY(options.folder ? peft_open(&options, &model->adapters, &work->folder, error)
                       : lora_choose(&model->adapters, &options, error));
    if (work->folder.others.count) {
        return peft_refuse_other(&work->folder, work->folder.others.items[0], error);
    }
    work->edit = edit_begin(model, &model->zone);
    int64_t needed = model->adapters.dropout > 0 ? FIRST_DROPOUT_OPSET : FIRST_OPSET;
    if (work->edit.opset < needed) {
        return FAIL_UNSUPPORTED(
            error, "adapters%s need opset %" PRId64 ", and the model has %" PRId64,
            needed == FIRST_OPSET ? "" : " with 'lora_dropout'", needed, work->edit.opset);
    }
    return add_all(work, &layers, scratch);
}

ferry_status onnx_add_adapters(ferry_onnx *model, const ferry_lora *given, zone *scratch,
                               ferry_error *error) {
    model->adapters.zone = &model->zone;
    adapting work = {model, .error = error};
    ferry_status status = given ? adapt(&work, given, scratch) : FERRY_OK;
    peft_close(&work.folder);
    return status;
}

const adapter_set *onnx_adapters(const ferry_onnx *model) {
    return &model->adapters;
}

const char *onnx_adapter_variable(const ferry_onnx *model, const adapter *adapter, bool up,
                                  zone *scratch) {
    const char *name = zone_format(scratch, "%s%s", adapter->layer, up ? ADAPTER_UP : ADAPTER_DOWN);
    int32_t tensor = name ? model_tensor(model, name) : ABSENT;
    int32_t weight = tensor == ABSENT ? ABSENT : model->tensors.items[tensor].weight;
    return weight == ABSENT ? NULL : model->weights.items[weight].variable;
}
