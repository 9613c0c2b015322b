/* Which initializers become variables, and which of those train. */
#include "formats/onnx/call.h"
#include "formats/onnx/earlier.h"
#include "formats/onnx/named.h"
#include "formats/onnx/quantized.h"

#include <string.h>

#define FAIL_OPTION(error, ...) FAIL((error), FERRY_ERROR_ARGUMENT, __VA_ARGS__)

typedef struct selection {
    ferry_onnx *model;
    zone *zone;
    ferry_error *error;
    tensor_role *roles; /* for each tensor */
} selection;

static bool *tensor_marks(selection *work) {
    return ZONE_ARRAY(work->zone, bool, work->model->tensors.count);
}

static ferry_status list_weights(selection *work, const char *prefix) {
    ferry_onnx *model = work->model;
    for (size_t i = 0; i < model->tensors.count; i++) {
        onnx_tensor *tensor = &model->tensors.items[i];
        if (!tensor->initializer || tensor->in_branch ||
            (tensor->decides_shape && tensor->initializer->raw.data)) {
            continue;
        }
        onnx_array array = onnx_array_of(tensor->initializer);
        if (tensor->part ? !quantized_is_weight(tensor) : !type_is(array.type, TYPES_FLOAT)) {
            continue;
        }
        onnx_port weight = {.info = {tensor->name, array.type, array.shape, .data = array.data},
                            .tensor = (int32_t)i,
                            .variable =
                                zone_format(&model->zone, "%s%s", or_empty(prefix), tensor->name)};
        tensor->weight = (int32_t)model->weights.count;
        if (!weight.variable || !VECTOR_PUSH(&model->zone, &model->weights, weight)) {
            return FAIL_MEMORY(work->error);
        }
    }
    return FERRY_OK;
}

/* ---- The options ---- */

static bool has_adapters(const selection *work) {
    return work->model->adapter_matrices.count > 0;
}

/* A new last layer has no data. */
static void freeze_all_but_adapters(selection *work) {
    for (size_t i = 0; has_adapters(work) && i < work->model->weights.count; i++) {
        const onnx_port *weight = &work->model->weights.items[i];
        tensor_role *role = &work->roles[weight->tensor];
        if (map_find_name(&work->model->adapter_matrices, weight->info.name) >= 0) {
            *role = ROLE_WEIGHT;
        } else if (weight->info.data && (*role == ROLE_WEIGHT || *role == ROLE_UNDECIDED)) {
            *role = *role == ROLE_WEIGHT ? ROLE_FROZEN_WEIGHT : ROLE_FIXED;
        }
    }
}

static void choose_by_default(selection *work) {
    for (size_t i = 0; i < work->model->weights.count; i++) {
        onnx_port *weight = &work->model->weights.items[i];
        tensor_role role = work->roles[weight->tensor];
        weight->chosen = role == ROLE_WEIGHT || (role == ROLE_STATISTIC && !has_adapters(work));
        weight->info.undecided = role == ROLE_UNDECIDED;
    }
}

static bool is_parameter(tensor_role role) {
    return role == ROLE_WEIGHT || role == ROLE_FROZEN_WEIGHT;
}

/* A glob that matches parameters chooses layers, and says nothing of their other tensors. */
static bool chooses_layers(const selection *work, const char *glob) {
    for (size_t i = 0; i < work->model->weights.count; i++) {
        const onnx_port *weight = &work->model->weights.items[i];
        if (is_parameter(work->roles[weight->tensor]) && glob_matches(glob, weight->info.name)) {
            return true;
        }
    }
    return false;
}

static void choose_weight(onnx_port *weight, tensor_role role, const char *item, bool of_layers) {
    bool everything = strcmp(item, "*") == 0;
    weight->added |= *item == '+';
    weight->named |= !strchr(item, '*');
    if (role == ROLE_UNDECIDED) {
        weight->chosen |= !of_layers || everything || *item == '+';
        weight->info.undecided = !weight->chosen;
    } else {
        weight->chosen |= role != ROLE_FIXED || (!of_layers && !everything);
    }
}

static ferry_status apply_glob(selection *work, const char *item, bool trained) {
    const port_list *weights = &work->model->weights;
    const char *glob = item + (trained && *item == '+');
    bool of_layers = chooses_layers(work, glob);
    suggestion nearest = {.word = glob};
    size_t matches = 0;
    size_t statistics = 0, quantized = 0;
    for (size_t i = 0; i < weights->count; i++) {
        onnx_port *weight = &weights->items[i];
        tensor_role role = work->roles[weight->tensor];
        if (!glob_matches(glob, weight->info.name)) {
            suggestion_offer(&nearest, weight->info.name);
            continue;
        }
        if (trained && role == ROLE_QUANTIZED) {
            quantized++;
            continue;
        }
        if (trained) {
            choose_weight(weight, role, item, of_layers);
        } else {
            weight->subtracted |= weight->chosen;
            weight->chosen = weight->info.undecided = false;
        }
        *(trained && role == ROLE_STATISTIC ? &statistics : &matches) += 1;
    }
    if (matches > 0 || (!trained && strcmp(glob, "*") == 0)) {
        return FERRY_OK;
    }
    if (quantized > 0) {
        return FAIL_OPTION(work->error,
                           "'%s' matches only quantised weights, which are frozen; --classes puts "
                           "a layer that trains in place of the last one",
                           glob);
    }
    if (statistics > 0) {
        return FAIL_OPTION(work->error,
                           "'%s' matches only batch-norm statistics, which never train", glob);
    }
    if (*nearest.best || weights->count == 0) {
        return FAIL_OPTION(work->error, "'%s' matches no weight%s", glob,
                           suggestion_phrase(&nearest).text);
    }
    return FAIL_OPTION(work->error,
                       "'%s' matches no weight; a glob matches whole names, such as '%s'", glob,
                       weights->items[0].info.name);
}

static ferry_status apply_globs(selection *work, const char *list, bool trained) {
    text_list globs = {0};
    if (!text_split(work->zone, list, ',', &globs)) {
        return FAIL_MEMORY(work->error);
    }
    bool adds = true;
    for (size_t i = 0; i < globs.count; i++) {
        adds &= globs.items[i][0] == '+';
    }
    if (trained && (adds || has_adapters(work))) {
        choose_by_default(work);
    }
    for (size_t i = 0; i < globs.count; i++) {
        TRY(apply_glob(work, globs.items[i], trained));
    }
    return FERRY_OK;
}

/* A weight is after the tensor if it goes into a node that depends on the tensor, and not into the
 * tensor too. */
static ferry_status keep_part_after(selection *work, const char *name) {
    const ferry_onnx *model = work->model;
    TRY(ferry_onnx_find(model, name, work->error));
    bool *before = tensor_marks(work);
    bool *after = tensor_marks(work);
    bool *feeding = tensor_marks(work);
    if (work->zone->failed) {
        return FAIL_MEMORY(work->error);
    }
    int32_t cut = model_tensor(model, name);
    before[cut] = after[cut] = true;
    model_mark_sources(model, before, true);
    model_mark_results(model, after);
    for (size_t index = 0; index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        bool depends = false;
        for (size_t i = 0; i < node->output_count; i++) {
            depends |= node->outputs[i] != ABSENT && after[node->outputs[i]];
        }
        for (size_t i = 0; depends && i < node->input_count; i++) {
            if (node->inputs[i] != ABSENT && !model->tensors.items[node->inputs[i]].varies) {
                feeding[node->inputs[i]] = true;
            }
        }
    }
    model_mark_sources(model, feeding, true);
    bool any = false;
    for (size_t i = 0; i < model->weights.count; i++) {
        onnx_port *weight = &model->weights.items[i];
        bool is_after = feeding[weight->tensor] && !before[weight->tensor];
        weight->chosen &= is_after;
        weight->info.undecided &= is_after;
        any |= weight->info.undecided ||
               (weight->chosen && work->roles[weight->tensor] != ROLE_STATISTIC);
    }
    return any ? FERRY_OK : FAIL_OPTION(work->error, "no weight would train after '%s'", name);
}

/* ---- Warnings ---- */

/* For each tensor, the weight that it is, or is a rearrangement of; else ABSENT. */
static int32_t *trace_weights(selection *work) {
    const ferry_onnx *model = work->model;
    int32_t *origins = zone_indices(work->zone, model->tensors.count);
    for (size_t i = 0; origins && i < model->tensors.count; i++) {
        const onnx_node *node = model_producer(model, (int32_t)i);
        bool moves = node && node_rearranges(node, 0);
        origins[i] = moves ? origins[node->inputs[0]] : model->tensors.items[i].weight;
    }
    return origins;
}

/* The tensors that a layer takes as its weight and its bias, if the node is or ends one. */
static bool find_pair(const ferry_onnx *model, const onnx_node *node, int32_t pair[2]) {
    static const char layers[] = "Gemm Conv ConvTranspose BatchNormalization LayerNormalization "
                                 "InstanceNormalization GroupNormalization";
    pair[0] = node_input(node, 1);
    pair[1] = ABSENT;
    if (word_position(layers, node->op->name, strlen(node->op->name)) >= 0) {
        pair[1] = node_input(node, 2);
    } else if (node_is(node, "RNN") || node_is(node, "GRU") || node_is(node, "LSTM")) {
        pair[1] = node_input(node, 3);
    }
    for (size_t side = 0; node_is(node, "Add") && side < 2; side++) {
        const onnx_node *product = model_producer(model, node->inputs[side]);
        if (node_is(product, "MatMul")) {
            pair[0] = product->inputs[1];
            pair[1] = node->inputs[1 - side];
        }
    }
    return pair[1] != ABSENT;
}

/* Exporters rename the weights that they transpose, so a glob for a layer often misses one. */
static ferry_status warn_of_split_layers(selection *work) {
    const ferry_onnx *model = work->model;
    const int32_t *origins = trace_weights(work);
    if (!origins) {
        return FAIL_MEMORY(work->error);
    }
    const char *first[2] = {NULL, NULL};
    bool weight_frozen = false;
    size_t count = 0;
    for (size_t index = 0; index < model->nodes.count; index++) {
        int32_t pair[2];
        if (!find_pair(model, &model->nodes.items[index], pair) || origins[pair[0]] == ABSENT ||
            origins[pair[1]] == ABSENT) {
            continue;
        }
        const ferry_onnx_tensor *weight = &model->weights.items[origins[pair[0]]].info;
        const ferry_onnx_tensor *bias = &model->weights.items[origins[pair[1]]].info;
        bool split = weight->trained ? model->weights.items[origins[pair[1]]].subtracted
                                     : bias->trained && !weight->undecided;
        if (split && count++ == 0) {
            first[0] = weight->name;
            first[1] = bias->name;
            weight_frozen = !weight->trained;
        }
    }
    if (count > 0) {
        log_message(&model->hooks, FERRY_LOG_WARNING,
                    "'%s' is frozen, but its %s '%s' still trains (%zu such %s)",
                    first[!weight_frozen], weight_frozen ? "bias" : "weight", first[weight_frozen],
                    count, count == 1 ? "layer" : "layers");
    }
    return FERRY_OK;
}

static void warn_of_frozen_head(const ferry_onnx *model) {
    for (size_t i = 0; i < model->weights.count; i++) {
        const ferry_onnx_tensor *weight = &model->weights.items[i].info;
        if (!weight->data && !weight->trained) {
            log_message(&model->hooks, FERRY_LOG_WARNING,
                        "'%s' is in the new last layer, but does not train, so it stays random",
                        weight->name);
        }
    }
}

/* An exponent that does not train is left a constant, so that a square can become a product. */
static ferry_status drop_exponents(selection *work) {
    ferry_onnx *model = work->model;
    bool *exponents = tensor_marks(work);
    if (!exponents) {
        return FAIL_MEMORY(work->error);
    }
    for (size_t i = 0; i < model->nodes.count; i++) {
        if (node_is(&model->nodes.items[i], "Pow")) {
            exponents[model->nodes.items[i].inputs[1]] = true;
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < model->weights.count; i++) {
        onnx_port weight = model->weights.items[i];
        bool fixed = exponents[weight.tensor] && !weight.info.trained && !weight.info.undecided &&
                     !weight.info.shape.rank;
        model->tensors.items[weight.tensor].weight = fixed ? ABSENT : (int32_t)kept;
        model->weights.items[kept] = weight;
        kept += !fixed;
    }
    model->weights.count = kept;
    return FERRY_OK;
}

static void conclude(selection *work) {
    ferry_onnx *model = work->model;
    bool any_trains = false;
    for (size_t i = 0; i < model->weights.count; i++) {
        onnx_port *weight = &model->weights.items[i];
        weight->is_statistic = work->roles[weight->tensor] == ROLE_STATISTIC;
        weight->info.trained = weight->chosen && !weight->is_statistic;
        any_trains |= weight->info.trained || weight->info.undecided;
        model->widened |= weight->info.type == FERRY_F16 || weight->info.type == FERRY_BF16;
    }
    model->widened &= any_trains;
}

static ferry_status choose(selection *work, const ferry_onnx_options *options,
                           const earlier_run *earlier) {
    TRY(list_weights(work, options->prefix));
    work->roles = roles_find(work->model, work->zone);
    if (!work->roles) {
        return FAIL_MEMORY(work->error);
    }
    for (size_t i = 0; i < work->model->weights.count; i++) {
        onnx_port *weight = &work->model->weights.items[i];
        /* PyTorch's buffers are in its weights' files, and its programs write to them. */
        bool buffer = model_is_from_pytorch(work->model) && !name_is_made_up(weight->info.name) &&
                      !name_is_of_literal(weight->info.name);
        weight->is_fixed = work->roles[weight->tensor] == ROLE_FIXED && !buffer;
    }
    freeze_all_but_adapters(work);
    TRY(earlier_settle(earlier, work->model, work->roles, work->error));
    TRY(apply_globs(work, options->train, true));
    if (options->train_from) {
        TRY(keep_part_after(work, options->train_from));
    }
    TRY(apply_globs(work, options->freeze, false));
    conclude(work);
    warn_of_frozen_head(work->model);
    TRY(warn_of_split_layers(work));
    if (!frozen_mark_nodes(work->model, work->roles, work->zone)) {
        return FAIL_MEMORY(work->error);
    }
    return drop_exponents(work);
}

ferry_status onnx_choose_weights(ferry_onnx *model, const ferry_onnx_options *options,
                                 const earlier_run *earlier, ferry_error *error) {
    selection work = {.model = model, .zone = earlier->zone, .error = error};
    return choose(&work, options, earlier);
}

const char *onnx_next_named_variable(const ferry_onnx *model, size_t *index) {
    while (model && *index < model->weights.count) {
        const onnx_port *weight = &model->weights.items[(*index)++];
        if (weight->named && weight->info.trained) {
            return weight->variable;
        }
    }
    return NULL;
}
