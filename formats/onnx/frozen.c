/* What follows for the nodes from which weights train. */
#include "formats/onnx/call.h"
#include "formats/onnx/roles.h"

#include <stdlib.h>
#include <string.h>

/* ---- Batch norm ---- */

typedef struct sources {
    bool *parameter, *trained, *kept,
        *frozen; /* for each tensor: it is computed from such a weight */
} sources;

/* One that has no scale and no bias goes by what the options say of its statistics. */
static bool is_frozen(const onnx_node *node, const sources *from) {
    const int32_t *inputs = node->inputs;
    if (from->frozen[inputs[3]] || from->frozen[inputs[4]]) {
        return true;
    }
    if (from->parameter[inputs[1]] || from->parameter[inputs[2]]) {
        return !from->trained[inputs[1]] && !from->trained[inputs[2]];
    }
    return from->kept[inputs[3]];
}

static bool freeze_batch_norms(ferry_onnx *model, const tensor_role *roles, zone *zone) {
    size_t count = model->tensors.count;
    sources from = {ZONE_ARRAY(zone, bool, count), ZONE_ARRAY(zone, bool, count),
                    ZONE_ARRAY(zone, bool, count), ZONE_ARRAY(zone, bool, count)};
    if (zone->failed) {
        return false;
    }
    for (size_t i = 0; i < model->weights.count; i++) {
        const onnx_port *weight = &model->weights.items[i];
        tensor_role role = roles[weight->tensor];
        from.parameter[weight->tensor] = role != ROLE_FIXED && role != ROLE_STATISTIC;
        from.trained[weight->tensor] = weight->info.trained || weight->info.undecided;
        from.kept[weight->tensor] = !weight->chosen;
        from.frozen[weight->tensor] = weight->subtracted;
    }
    bool *lists[] = {from.parameter, from.trained, from.kept, from.frozen};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        model_mark_results(model, lists[i]);
    }
    for (size_t index = 0; index < model->nodes.count; index++) {
        onnx_node *node = &model->nodes.items[index];
        node->frozen = node_is(node, "BatchNormalization") && is_frozen(node, &from) &&
                       !model->tensors.items[node->inputs[3]].varies;
    }
    return true;
}

/* ---- Embeddings ---- */

/* The third argument of the call is `padding_idx`. */
static int64_t recorded_padding(const char *call) {
    const char *keyword = strstr(call, "padding_idx: ");
    if (keyword) {
        return strtoll(keyword + strlen("padding_idx: "), NULL, 10);
    }
    const char *at = call;
    for (int argument = 0; argument < 2; argument++) {
        at += strcspn(at, ",)");
        if (*at++ != ',') {
            return -1;
        }
    }
    return strtoll(at, NULL, 10);
}

/* PyTorch starts an embedding's padding row at zero, and no other row. */
static int64_t only_zero_row(const ferry_onnx_tensor *table) {
    if (table->shape.rank != 2 || table->shape.dims[1] < 2 || !table->data) {
        return -1;
    }
    int64_t found = -1;
    for (int64_t row = 0, width = table->shape.dims[1]; row < table->shape.dims[0]; row++) {
        int64_t zeros = 0;
        while (zeros < width && element_real(table->type, table->data, row * width + zeros) == 0) {
            zeros++;
        }
        if (zeros == width && found >= 0) {
            return -1;
        }
        found = zeros == width ? row : found;
    }
    return table->shape.dims[0] > 1 ? found : -1;
}

/* `known` has, for each weight, 2 + its row of zeros, or 0 until that has been looked for. */
static int64_t padding_of(const ferry_onnx *model, const onnx_node *node, int64_t *known) {
    const onnx_tensor *table = &model->tensors.items[node->inputs[0]];
    const onnx_port *weight = table->weight == ABSENT ? NULL : &model->weights.items[table->weight];
    const Onnx__Attribute *axis = node_attribute(node, "axis");
    if ((weight && !weight->info.trained && !weight->info.undecided) || (axis && axis->integer)) {
        return -1;
    }
    const char *call = torch_call(node->source);
    if (call) {
        return glob_matches("aten.embedding.*", call) ? recorded_padding(call) : -1;
    }
    if (!weight || weight->added || !model_is_from_pytorch(model) ||
        !glob_matches("*weight", table->name) || !model->tensors.items[node->inputs[1]].varies) {
        return -1;
    }
    if (!known[table->weight] && (known[table->weight] = 2 + only_zero_row(&weight->info)) > 1) {
        log_message(&model->hooks, FERRY_LOG_WARNING,
                    "row %lld of '%s' is zero, as PyTorch makes the row of padding_idx, so lookups "
                    "do not train it; --train '+%s' trains every row",
                    (long long)known[table->weight] - 2, table->name, table->name);
    }
    return known[table->weight] - 2;
}

bool frozen_mark_nodes(ferry_onnx *model, const tensor_role *roles, zone *zone) {
    int64_t *known = ZONE_ARRAY(zone, int64_t, model->weights.count);
    for (size_t index = 0; known && index < model->nodes.count; index++) {
        onnx_node *node = &model->nodes.items[index];
        node->padding_row = node_is(node, "Gather") ? padding_of(model, node, known) : -1;
    }
    return freeze_batch_norms(model, roles, zone);
}
