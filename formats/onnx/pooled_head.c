/* Adding a head to an encoder: the mean of its features over their positions, and a dense layer. */
#include "formats/onnx/head.h"
#include "formats/onnx/ops/table.h"
#include "formats/onnx/quantized.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define FAIL_HEAD(error, format, ...)                                                              \
    FAIL((error), FERRY_ERROR_ARGUMENT,                                                            \
         "the model has no last layer to replace, and none can be added, because " format,         \
         __VA_ARGS__)

const char *added_head_name(const ferry_onnx *model) {
    bool taken = model_tensor(model, "classifier.weight") != ABSENT ||
                 model_tensor(model, "classifier.bias") != ABSENT;
    return taken ? "classes" : "classifier";
}

/* ---- Where the features are ---- */

typedef struct features {
    ferry_onnx_tensor tensor;
    int axis;
    int64_t width;
} features;

/* The length of the last scale or bias before the output, or else the last layer's outputs. */
static int64_t stored_width(ferry_onnx *model, const last_layer *layer) {
    for (size_t index = model->nodes.count; index-- > 0;) {
        const onnx_node *node = &model->nodes.items[index];
        int32_t result = node->output_count ? node->outputs[0] : ABSENT;
        if (node == layer->node) {
            return head_count_classes(model, layer);
        }
        for (size_t i = 0; result != ABSENT && layer->used[result] && i < node->input_count; i++) {
            const Onnx__Tensor *stored = model_stored(model, stored_origin(model, node->inputs[i]));
            if (stored && layer->varies[result] && node_part(node, i) == PART_OTHER &&
                node_is_among(node, "Add Mul LayerNormalization RMSNormalization "
                                    "SimplifiedLayerNormalization SkipLayerNormalization "
                                    "SkipSimplifiedLayerNormalization BatchNormalization") &&
                stored->n_dims == 1 && stored->dims[0] > 1) {
                return stored->dims[0];
            }
        }
    }
    return 0;
}

/* A convolution leaves its channels on axis 1, and a dense layer last. Transposes may move them. */
static int follow_channels(const ferry_onnx *model, const last_layer *layer, int rank) {
    int axis = layer->node && layer->convolves ? 1 : rank - 1;
    for (size_t index = 0; layer->node && index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        const Onnx__Attribute *order = node_attribute(node, "perm");
        if (node_is(node, "Transpose") && order && order->n_integers == (size_t)rank &&
            node->output_count && node->outputs[0] != ABSENT && layer->after[node->outputs[0]] &&
            layer->used[node->outputs[0]]) {
            int moved = 0;
            while (moved < rank - 1 && order->integers[moved] != axis) {
                moved++;
            }
            axis = moved;
        }
    }
    return axis;
}

static ferry_status find_features(ferry_onnx *model, const last_layer *layer, features *found,
                                  ferry_error *error) {
    ferry_onnx_tensor output = first_output(model);
    const int64_t *dims = output.shape.dims;
    int last = output.shape.rank - 1;
    if (layer->gives_probabilities) {
        return FAIL_HEAD(error, "its output '%s' holds probabilities, and not features",
                         output.name);
    }
    if (last < 1 || !type_is(output.type, TYPES_FLOAT)) {
        return FAIL_HEAD(error, "the file does not declare its output '%s' as rows of real numbers",
                         output.name);
    }
    int64_t width = stored_width(model, layer);
    TRY(model->zone.failed ? FAIL_MEMORY(error) : FERRY_OK);
    bool first_fits = width && dims[1] == width, last_fits = width && dims[last] == width;
    int axis = last == 1                 ? 1
               : first_fits != last_fits ? (first_fits ? 1 : last)
                                         : follow_channels(model, layer, last + 1);
    *found = (features){output, axis, dims[axis] < 0 ? width : dims[axis]};
    if (axis == 0 || found->width < 1 || found->width > MAX_FILE_SIZE) {
        return FAIL_HEAD(error, "the file does not show how many features its output '%s' has",
                         output.name);
    }
    return FERRY_OK;
}

/* `mask->name` stays NULL for a model that has none. Masks mark the tokens in some libraries and
 * the padding in others, so only a name that settles it will do. */
static ferry_status find_mask(const ferry_onnx *model, ferry_onnx_tensor *mask,
                              ferry_error *error) {
    const Onnx__Graph *graph = model->file->graph;
    const char *doubtful = NULL;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        ferry_onnx_tensor input = {.name = or_empty(graph->inputs[i]->name)};
        phrase name;
        (void)snprintf(name.text, sizeof name.text, "%s", input.name);
        text_lower(name.text);
        if (!strstr(name.text, "mask") ||
            model->tensors.items[model_tensor(model, input.name)].initializer) {
            continue;
        }
        TRY(onnx_describe_port(graph->inputs[i], "input", &input, error));
        bool marks_tokens = strstr(name.text, "attention_mask") ||
                            strstr(name.text, "input_mask") ||
                            (strcmp(name.text, "mask") == 0 && input.type != FERRY_BOOL);
        if (!marks_tokens || (input.shape.rank != 2 && input.shape.rank >= 0)) {
            doubtful = input.name;
        } else if (!mask->name || strcmp(input.name, "attention_mask") == 0) {
            *mask = input;
        }
    }
    return mask->name || !doubtful
               ? FERRY_OK
               : FAIL_HEAD(error,
                           "its input '%s' may mark the tokens or the padding; export it with an "
                           "'attention_mask' of [batch, length] that is 1 at each token",
                           doubtful);
}

/* ---- The new nodes ---- */

static char *name_in_pool(onnx_edit *edit, const char *part) {
    return edit_name(edit, zone_format(edit->zone, "pool/%s", part));
}

static const char *reduce(onnx_edit *edit, const char *op, const char *output, const char *input,
                          ferry_axes axes) {
    output = edit_node_on_axes(edit, op, output, input, axes);
    edit_integer(edit, "keepdims", 0);
    return output;
}

/* A row with no token gives zeros. */
static const char *masked_mean(onnx_edit *edit, const char *x, int axis, const char *mask,
                               ferry_type type) {
    ferry_axes positions = FERRY_AXES(3 - axis);
    const char *shares = edit_cast(edit, name_in_pool(edit, "mask"), mask, type);
    shares = edit_node_on_axes(edit, "Unsqueeze", name_in_pool(edit, "shares"), shares,
                               FERRY_AXES(axis));
    const char *kept = edit_node(edit, "Mul", name_in_pool(edit, "kept"), NAMES(x, shares));
    const char *sum = reduce(edit, "ReduceSum", name_in_pool(edit, "sum"), kept, positions);
    const char *count = reduce(edit, "ReduceSum", name_in_pool(edit, "count"), shares, positions);
    const char *least = edit_number(edit, "pool", type, 1e-9);
    count = edit_node(edit, "Max", name_in_pool(edit, "divisor"), NAMES(count, least));
    return edit_node(edit, "Div", edit_name(edit, "pooled"), NAMES(sum, count));
}

static const char *pool(onnx_edit *edit, const features *features, const char *mask,
                        ferry_type type) {
    const char *x = features->tensor.name;
    x = type == features->tensor.type ? x : edit_cast(edit, name_in_pool(edit, "wide"), x, type);
    if (mask) {
        return masked_mean(edit, x, features->axis, mask, type);
    }
    ferry_axes positions = {0};
    for (int axis = 1; axis < features->tensor.shape.rank; axis++) {
        positions.dims[positions.rank] = axis;
        positions.rank += axis != features->axis;
    }
    return positions.rank ? reduce(edit, "ReduceMean", edit_name(edit, "pooled"), x, positions) : x;
}

static void put_first(onnx_edit *edit, Onnx__Graph *graph, const ferry_onnx_tensor *output) {
    Onnx__Declaration **outputs = ZONE_ARRAY(edit->zone, Onnx__Declaration *, graph->n_outputs + 1);
    if (outputs) {
        outputs[0] = edit_declaration(edit, output);
        memcpy(outputs + 1, graph->outputs, graph->n_outputs++ * sizeof *outputs);
        graph->outputs = outputs;
    }
}

ferry_status head_add(ferry_onnx *model, const last_layer *layer, int64_t classes,
                      ferry_error *error) {
    features found;
    ferry_onnx_tensor mask = {0};
    TRY(find_features(model, layer, &found, error));
    const ferry_onnx_tensor *source = &found.tensor;
    TRY(source->shape.rank == 3 ? find_mask(model, &mask, error) : FERRY_OK);
    ferry_type type = wide_type(source->type);
    if (!shape_checked_size(type, &FERRY_SHAPE(classes, found.width), &(size_t){0})) {
        return FAIL_HEAD(error, "its output '%s' is too wide", source->name);
    }
    onnx_edit edit = edit_begin(model, &model->zone);
    const char *name = added_head_name(model);
    const char *pooled = pool(&edit, &found, mask.name, type);
    const char *weight =
        edit_tensor(&edit, edit_name(&edit, zone_format(edit.zone, "%s.weight", name)), type,
                    FERRY_SHAPE(classes, found.width), NULL);
    const char *bias = edit_tensor(&edit, edit_name(&edit, zone_format(edit.zone, "%s.bias", name)),
                                   type, FERRY_SHAPE(classes), NULL);
    ferry_onnx_tensor logits = {
        edit_node(&edit, "Gemm", edit_name(&edit, "logits"), NAMES(pooled, weight, bias)), type,
        FERRY_SHAPE(source->shape.dims[0], classes), .symbols = {source->symbols[0]}};
    edit_integer(&edit, "transB", 1);
    put_first(&edit, model->file->graph, &logits);
    model->fresh_bound = 1 / sqrt((double)found.width);
    TRY(edit_finish(&edit, model, error));
    log_message(&model->hooks, FERRY_LOG_INFO,
                "the model has no head, so it gets the layer '%s' for %" PRId64
                " classes, on %s'%s'%s%s%s",
                name, classes, source->shape.rank > 2 ? "the mean of " : "", source->name,
                mask.name ? " under '" : "", or_empty(mask.name), mask.name ? "'" : "");
    return FERRY_OK;
}
