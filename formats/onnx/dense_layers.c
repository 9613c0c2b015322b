#include "formats/onnx/dense_layers.h"

#include "formats/onnx/head.h"
#include "formats/onnx/quantized.h"

#include <string.h>

typedef struct search {
    const ferry_onnx *model;
    zone *zone;
    file_marks marks;
    /* For each tensor. */
    bool *varies;
    int32_t *readers;   /* the last node that reads it */
    int32_t *owners;    /* the first layer found whose bias it is */
    const char **names; /* of the layer whose weight it is */
    map taken;          /* those names */
} search;

static int64_t integer_of(const onnx_node *node, const char *name) {
    const Onnx__Attribute *attribute = node_attribute(node, name);
    return attribute ? attribute->integer : 0;
}

/* The one node of the main graph that reads all of a node's result, or NULL. */
static const onnx_node *only_reader(const search *search, const onnx_node *node) {
    int32_t output = node && node->output_count == 1 ? node->outputs[0] : ABSENT;
    if (output == ABSENT || search->model->tensors.items[output].uses != 1 ||
        search->readers[output] == ABSENT) {
        return NULL;
    }
    const onnx_node *reader = &search->model->nodes.items[search->readers[output]];
    return reader->source && reader->output_count == 1 && reader->outputs[0] != ABSENT ? reader
                                                                                       : NULL;
}

/* ---- The weight ---- */

/* The initializer that the product's weight is a conversion of, or ABSENT. Sets its sizes. */
static int32_t find_weight(const ferry_onnx *model, dense_layer *layer) {
    const onnx_node *product = layer->product;
    bool transposed = integer_of(product, "transB");
    int32_t tensor = node_input(product, node_is_among(product, "QLinearMatMul QGemm") ? 3 : 1);
    for (const onnx_node *node; (node = model_producer(model, tensor)); tensor = node->inputs[0]) {
        if (!node_is_among(node, "DequantizeLinear QuantizeLinear Clip Identity Cast Transpose")) {
            return ABSENT;
        }
        const Onnx__Attribute *order = node_attribute(node, "perm");
        transposed ^= node_is(node, "Transpose") &&
                      (!order || (order->n_integers > 0 && order->integers[0] != 0));
    }
    const Onnx__Tensor *stored = tensor == ABSENT ? NULL : model->tensors.items[tensor].initializer;
    if (stored && node_is_among(product, "MatMulNBits")) {
        layer->inputs = integer_of(product, "K");
        layer->outputs = integer_of(product, "N");
    } else if (stored && stored->n_dims == 2) {
        layer->inputs = stored->dims[transposed];
        layer->outputs = stored->dims[!transposed];
    }
    /* Each weight takes at least 4 bits of the file, unless it is a new head's. */
    size_t count = 0;
    return stored && layer->inputs > 0 && layer->outputs > 0 &&
                   shape_checked_size(FERRY_U8, &FERRY_SHAPE(layer->inputs, layer->outputs),
                                      &count) &&
                   (!stored->raw.data || count / 2 <= stored->raw.len)
               ? tensor
               : ABSENT;
}

static ferry_type type_of(const ferry_onnx *model, int32_t tensor) {
    const onnx_node *node = model_producer(model, tensor);
    while (node_is_among(node, "Identity Transpose DequantizeLinear")) {
        tensor = node->inputs[node_is_among(node, "DequantizeLinear")];
        node = model_producer(model, tensor);
    }
    ferry_type type = FERRY_BOOL;
    if (node_is(node, "Cast")) {
        (void)onnx_element_type(integer_of(node, "to"), &type);
    } else if (model_stored(model, tensor)) {
        type = onnx_array_of(model_stored(model, tensor)).type;
    }
    return type;
}

/* ---- The input and the result ---- */

static bool find_ends(const search *search, dense_layer *layer) {
    const ferry_onnx *model = search->model;
    const onnx_node *product = layer->last = layer->product;
    const onnx_node *source = model_producer(model, product->inputs[0]);
    bool takes_levels = node_part(product, 0) == PART_LEVELS;
    layer->input = !takes_levels                              ? product->inputs[0]
                   : node_is(source, "DynamicQuantizeLinear") ? source->inputs[0]
                                                              : ABSENT;
    layer->type = node_is_among(product, "MatMulNBits") ? type_of(model, product->inputs[2])
                  : product->op->parts                  ? FERRY_F32
                                                        : type_of(model, product->inputs[1]);
    if (node_is(product, "MatMulInteger")) {
        const onnx_node *cast = only_reader(search, product);
        layer->last = node_is(cast, "Cast") ? only_reader(search, cast) : NULL;
        return layer->last && node_is(layer->last, "Mul") && layer->input != ABSENT;
    }
    return type_is(layer->type, TYPES_FLOAT) && !integer_of(product, "transA") &&
           !integer_of(product, "transBatchA");
}

/* Moves `last` over the addition of a bias. Returns the bias's initializer, or ABSENT. */
static int32_t take_bias(const search *search, dense_layer *layer) {
    const ferry_onnx *model = search->model;
    const onnx_node *sum = only_reader(search, layer->last);
    if (node_is_among(layer->product, "Gemm FusedGemm") || !sum || !node_is(sum, "Add")) {
        return ABSENT;
    }
    int32_t bias = sum->inputs[sum->inputs[0] == layer->last->outputs[0]];
    const Onnx__Tensor *stored = model->tensors.items[bias].initializer;
    if (!stored || stored->n_dims != 1) {
        return ABSENT;
    }
    layer->last = sum;
    return bias;
}

/* ---- The name ---- */

/* What comes before `ending` in a name such as "fc.weight" or "fc.weight_quantized"; or NULL. */
static const char *stem_of(zone *zone, const char *name, const char *ending) {
    const char *found = name ? strstr(name, ending) : NULL;
    const char *rest = found ? found + strlen(ending) : NULL;
    return rest && found > name && (!*rest || strchr("_.", *rest))
               ? zone_format(zone, "%.*s", (int)(found - name), name)
               : NULL;
}

/* PyTorch's older exporter writes "/body/body.0/fc/MatMul" for the module "body.0.fc". */
static const char *module_of(zone *zone, const onnx_node *node) {
    text_list parts = {0};
    const char *path = NULL;
    (void)text_split(zone, node->name ? strchr(node->name, '/') : NULL, '/', &parts);
    /* An optimiser puts the name of a fusion after that of the op. */
    for (size_t at = 0; at + 1 < parts.count && !glob_matches("MatMul*", parts.items[at]) &&
                        !glob_matches("Gemm*", parts.items[at]);
         at++) {
        size_t length = strlen(parts.items[at]);
        if (strncmp(parts.items[at + 1], parts.items[at], length) != 0 ||
            parts.items[at + 1][length] != '.') {
            path = zone_format(zone, "%s%s%s", or_empty(path), path ? "." : "", parts.items[at]);
        }
    }
    return path;
}

/* Exporters rename a weight that they transpose, so the first evidence that there is decides. */
static const char *choose_name(search *search, const dense_layer *layer, int32_t weight,
                               int32_t bias) {
    zone *zone = search->zone;
    const onnx_tensor *tensors = search->model->tensors.items;
    const char *call = torch_call(layer->product->source);
    const torch_state *state = torch_next_state(&search->marks, &call);
    const char *candidates[] = {stem_of(zone, tensors[weight].name, ".weight"),
                                stem_of(zone, bias == ABSENT ? NULL : tensors[bias].name, ".bias"),
                                stem_of(zone, state ? state->name : NULL, ".weight"),
                                module_of(zone, layer->product), tensors[weight].name};
    const char *name = NULL;
    for (size_t at = 0; !name && at < COUNT_OF(candidates); at++) {
        name = candidates[at] && map_find_name(&search->taken, candidates[at]) < 0 ? candidates[at]
                                                                                   : NULL;
    }
    name = name ? name : zone_format(zone, "%s_%d", tensors[weight].name, (int)weight);
    return name && map_put_name(zone, &search->taken, name, 0) ? name : NULL;
}

/* Of two that have one bias. A quantiser may leave a later call with a weight of its own. */
static bool is_later_call(const dense_layer *first, const dense_layer *later) {
    return first->inputs == later->inputs && first->outputs == later->outputs &&
           strchr(or_empty(first->product->source->name), '/') &&
           nodes_share_module(first->product->source, later->product->source);
}

/* ---- The search ---- */

static void consider(search *search, const onnx_node *node, dense_layers *layers) {
    const onnx_tensor *tensors = search->model->tensors.items;
    dense_layer layer = {.product = node};
    bool is_product =
        node_is_among(node, "Gemm MatMul FusedGemm FusedMatMul QGemm QLinearMatMul MatMulInteger "
                            "MatMulNBits DynamicQuantizeMatMul MatMulIntegerToFloat");
    int32_t weight = is_product ? find_weight(search->model, &layer) : ABSENT;
    if (weight == ABSENT
            ? !node_is_among(node, "Attention QAttention") ||
                  !model_stored(search->model, node_input(node, 1))
            : !search->varies[node->inputs[0]] || strstr(tensors[weight].name, ".lora_")) {
        return;
    }
    if (weight == ABSENT || !node->source || !find_ends(search, &layer)) {
        layers->first_hidden = layers->hidden++ ? layers->first_hidden : node;
        return;
    }
    int32_t bias = take_bias(search, &layer);
    int32_t owner = bias == ABSENT ? ABSENT : search->owners[bias];
    if (!search->names[weight]) {
        search->names[weight] =
            owner != ABSENT && is_later_call(&layers->found.items[owner], &layer)
                ? layers->found.items[owner].name
                : choose_name(search, &layer, weight, bias);
    }
    layer.name = search->names[weight];
    if (VECTOR_PUSH(search->zone, &layers->found, layer) && bias != ABSENT && owner == ABSENT) {
        search->owners[bias] = (int32_t)layers->found.count - 1;
    }
}

bool dense_layers_find(const ferry_onnx *model, zone *zone, dense_layers *layers) {
    size_t count = model->tensors.count;
    const Onnx__Graph *graph = model->file->graph;
    search search = {model,
                     zone,
                     .varies = ZONE_ARRAY(zone, bool, count),
                     .readers = zone_indices(zone, count),
                     .owners = zone_indices(zone, count),
                     .names = ZONE_ARRAY(zone, const char *, count)};
    bool *used = ZONE_ARRAY(zone, bool, count);
    if (!marks_read(zone, graph, &search.marks)) {
        return false;
    }
    for (size_t at = 0; at < count; at++) {
        const onnx_tensor *tensor = &model->tensors.items[at];
        search.varies[at] = tensor->producer == ABSENT && !tensor->initializer;
    }
    model_mark_results(model, search.varies);
    for (size_t at = 0; at < graph->n_outputs; at++) {
        used[model_tensor(model, or_empty(graph->outputs[at]->name))] = true;
    }
    model_mark_sources(model, used, true);
    const onnx_node *nodes = model->nodes.items;
    for (size_t index = 0; index < model->nodes.count; index++) {
        for (size_t at = 0; at < nodes[index].input_count; at++) {
            if (nodes[index].inputs[at] != ABSENT) {
                search.readers[nodes[index].inputs[at]] = (int32_t)index;
            }
        }
    }
    for (const onnx_node *node = nodes; node < nodes + model->nodes.count; node++) {
        if (node->output_count && node->outputs[0] != ABSENT && used[node->outputs[0]]) {
            consider(&search, node, layers);
        }
    }
    return !zone->failed;
}
