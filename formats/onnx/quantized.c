#include "formats/onnx/quantized.h"

#include "formats/onnx/ops/table.h"
#include "formats/onnx/roles.h"

#include <string.h>

enum {
    MOST_LITERAL_SCALES = 1 << 16
};

char node_part(const onnx_node *node, size_t input) {
    const char *parts = or_empty(node->op->parts);
    size_t length = strlen(parts);
    if (input >= length && length && node->op->most_inputs == MANY) {
        input = length - 3 + (input - length) % 3;
    }
    if (input >= length) {
        return PART_OTHER;
    }
    const Onnx__Attribute *blocks = node_attribute(node, "block_size");
    if (parts[input] == PART_SCALES && blocks && blocks->integer) {
        return PART_BLOCK_SCALES;
    }
    return parts[input];
}

void unpack_nibbles(const uint8_t *bytes, bool is_signed, int64_t count, uint8_t *unpacked) {
    for (int64_t at = 0; at < count; at++) {
        int nibble = bytes[at / 2] >> (at % 2 * 4) & 15;
        unpacked[at] = (uint8_t)(is_signed ? (nibble ^ 8) - 8 : nibble);
    }
}

bool quantized_is_weight(const onnx_tensor *tensor) {
    onnx_array array = onnx_array_of(tensor->initializer);
    if (tensor->part == PART_LEVELS) {
        ferry_shape shape = onnx_shape_of(tensor->initializer);
        return ferry_type_size(array.type) <= 2 && type_is(array.type, TYPES_INTEGER) &&
               shape.rank > 0 &&
               !(array.nibbles && (tensor->unpacked || shape.dims[shape.rank - 1] % 2));
    }
    return part_is_scales(tensor->part) && ferry_shape_count(&array.shape) > MOST_LITERAL_SCALES;
}

/* ---- Parts ---- */

static void set_part(onnx_tensor *tensor, char part) {
    if (part != PART_OTHER && tensor->part != PART_RESULT_SCALES) {
        tensor->part = part;
    }
}

static void mark_inputs(ferry_onnx *model, const onnx_node *node) {
    onnx_tensor *tensors = model->tensors.items;
    for (size_t i = 0; i < node->input_count; i++) {
        onnx_tensor *input = node->inputs[i] == ABSENT ? NULL : &tensors[node->inputs[i]];
        if (input) {
            set_part(input, node_part(node, i));
            input->unpacked |= i > 0 || !node->op->takes_nibbles;
        }
    }
}

/* The sums of an integer product are scaled by a product of its two operands' scales. */
static void mark_product_of_scales(ferry_onnx *model, const onnx_node *node) {
    for (size_t side = 0; side < 2; side++) {
        const onnx_node *cast = model_producer(model, node->inputs[side]);
        const onnx_node *sums =
            node_is(cast, "Cast") ? model_producer(model, cast->inputs[0]) : NULL;
        const onnx_node *product = model_producer(model, node->inputs[1 - side]);
        if ((!node_is(sums, "MatMulInteger") && !node_is(sums, "ConvInteger")) ||
            !node_is(product, "Mul")) {
            continue;
        }
        set_part(&model->tensors.items[product->outputs[0]], PART_SCALES);
        set_part(&model->tensors.items[product->inputs[0]], PART_SCALES);
        set_part(&model->tensors.items[product->inputs[1]], PART_SCALES);
    }
}

/* What is rearranged or looked up before it is dequantised has the same part. */
static void mark_source(ferry_onnx *model, const onnx_node *node) {
    onnx_tensor *tensors = model->tensors.items;
    int32_t output = node->output_count ? node->outputs[0] : ABSENT;
    if (output != ABSENT && tensors[output].part &&
        (node_rearranges(node, 0) || node_is(node, "Gather"))) {
        set_part(&tensors[node->inputs[0]], tensors[output].part);
    }
}

/* ---- Scales ---- */

/* Symmetric quantisers give a channel or a block of weights a scale of either sign, or of zero. */
static ferry_status check_scales(const onnx_tensor *tensor, const Onnx__Tensor *stored,
                                 ferry_error *error) {
    onnx_array array = onnx_array_of(stored);
    if (!type_is(array.type, TYPES_FLOAT)) {
        return FAIL_MODEL(error, "the scale '%s' is %s, and not a floating-point number",
                          tensor->name, ferry_type_name(array.type));
    }
    int64_t count = ferry_shape_count(&array.shape);
    size_t size = ferry_type_size(array.type);
    bool positive =
        tensor->part == PART_RESULT_SCALES || (tensor->part == PART_SCALES && count == 1);
    for (int64_t at = 0; at < count; at++) {
        double aligned = 0;
        memcpy(&aligned, (const char *)array.data + (size_t)at * size, size);
        double scale = element_real(array.type, &aligned, 0);
        if (!isfinite(scale) || (positive && scale <= 0)) {
            return FAIL_MODEL(error, "the scale '%s' holds %g, but must be finite%s", tensor->name,
                              scale, positive ? " and above 0" : "");
        }
    }
    mapped_file_forget(onnx_file_of(stored), array.data, stored->raw.len);
    return FERRY_OK;
}

ferry_status onnx_find_quantized(ferry_onnx *model, ferry_error *error) {
    for (size_t index = model->nodes.count; index-- > 0;) {
        const onnx_node *node = &model->nodes.items[index];
        mark_inputs(model, node);
        mark_source(model, node);
        if (node_is(node, "Mul")) {
            mark_product_of_scales(model, node);
        }
    }
    for (size_t i = 0; i < model->tensors.count; i++) {
        const onnx_tensor *tensor = &model->tensors.items[i];
        const Onnx__Tensor *stored =
            part_is_scales(tensor->part) ? model_stored(model, (int32_t)i) : NULL;
        TRY(stored && stored->raw.data ? check_scales(tensor, stored, error) : FERRY_OK);
    }
    return FERRY_OK;
}

/* ---- Logits ---- */

const char *onnx_real_logits(const ferry_onnx *model, const onnx_node *node) {
    for (size_t index = model->nodes.count; index-- > 0;) {
        const onnx_node *added = &model->nodes.items[index];
        if (added != node && added->inputs == node->inputs) {
            return added->name;
        }
    }
    return NULL;
}

ferry_status onnx_add_real_logits(ferry_onnx *model, ferry_error *error) {
    zone *zone = &model->zone;
    for (size_t index = 0, count = model->nodes.count; index < count && !zone->failed; index++) {
        onnx_node node = model->nodes.items[index];
        if (!node.source || !node_is_among(&node, "QLinearSigmoid QLinearSoftmax")) {
            continue;
        }
        const char *name = zone_format(zone, "%s/real", model->tensors.items[node.inputs[0]].name);
        while (name && model_tensor(model, name) != ABSENT) {
            name = zone_format(zone, "%s_", name);
        }
        int32_t output = (int32_t)model->tensors.count;
        onnx_tensor tensor = {name, (int32_t)model->nodes.count, .weight = ABSENT, .next = ABSENT};
        node.op = onnx_op_find("DequantizeLinear");
        node.name = name;
        node.source = NULL;
        node.input_count = node.input_count < 3 ? node.input_count : 3;
        node.attribute_count = 0;
        node.outputs = zone_copy(zone, &output, sizeof output);
        (void)(!zone->failed && VECTOR_PUSH(zone, &model->tensors, tensor) &&
               VECTOR_PUSH(zone, &model->nodes, node) &&
               map_put_name(zone, &model->names, name, output + 1));
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* ---- Saturation in other runtimes ---- */

/* Two products of 255 and a level of up to 64 fit in 16 bits. */
static bool find_wide_level(void *found, const void *piece, size_t offset, size_t size) {
    (void)offset;
    const int8_t *levels = piece;
    for (size_t at = 0; at < size; at++) {
        if (levels[at] > 64 || levels[at] < -64) {
            *(bool *)found = true;
            return false;
        }
    }
    return true;
}

ferry_status onnx_may_saturate(const ferry_onnx *model, bool *may, ferry_error *error) {
    bool activations = false;
    for (size_t i = 0; i < model->nodes.count; i++) {
        activations |= node_is_among(&model->nodes.items[i],
                                     "QuantizeLinear DynamicQuantizeLinear DynamicQuantizeMatMul");
    }
    *may = false;
    for (size_t i = 0; activations && !*may && i < model->tensors.count; i++) {
        const Onnx__Tensor *stored = model->tensors.items[i].initializer;
        if (stored && model->tensors.items[i].part == PART_LEVELS && stored->n_dims > 1 &&
            onnx_array_of(stored).type == FERRY_I8 && !onnx_array_of(stored).nibbles) {
            TRY(mapped_file_scan(onnx_file_of(stored), stored->raw.data, stored->raw.len,
                                 find_wide_level, may, error));
        }
    }
    return FERRY_OK;
}
