/* Between real numbers and levels. Gradients pass straight through the rounding. */
#include "graph/ops/quantize.h"

level_range range_of_levels(ferry_type type, int bits) {
    int64_t count = INT64_C(1) << (bits ? (size_t)bits : 8 * ferry_type_size(type));
    return type_is(type, TYPES_SIGNED) ? (level_range){-count / 2, count / 2 - 1}
                                       : (level_range){0, count - 1};
}

/* ---- Shape rules ---- */

static ferry_status check_scales(op_inference *inference, size_t scales, const ferry_shape *shape,
                                 int64_t axis, int64_t block_size) {
    const ferry_shape *given = &inference->inputs[scales].shape;
    if (axis < -1 || axis >= shape->rank) {
        return INFERENCE_FAIL(inference, "shape %s has no axis %" PRId64 " for scales",
                              shape_phrase(shape).text, axis);
    }
    if (block_size < 0 || block_size > UINT16_MAX || (block_size && axis < 0)) {
        return INFERENCE_FAIL(inference, "cannot have a block size of %" PRId64 "%s", block_size,
                              axis < 0 ? " with one scale" : "");
    }
    if (axis < 0) {
        return ferry_shape_count(given) == 1
                   ? FERRY_OK
                   : INFERENCE_FAIL(inference, "needs one scale, not %s", shape_phrase(given).text);
    }
    int64_t length = shape->dims[axis];
    ferry_shape wanted = block_size
                             ? shape_with(*shape, (int)axis, (length + block_size - 1) / block_size)
                             : FERRY_SHAPE(length);
    if (shape_equal(given, &wanted)) {
        return FERRY_OK;
    }
    return INFERENCE_FAIL(inference,
                          "with a block size of %" PRId64 " along axis %" PRId64
                          " of shape %s, the scales must have shape %s, not %s",
                          block_size, axis, shape_phrase(shape).text, shape_phrase(&wanted).text,
                          shape_phrase(given).text);
}

ferry_status check_parameters(op_inference *inference, size_t scales, ferry_type type,
                              const ferry_shape *shape, int64_t axis, int64_t block_size) {
    TRY(check_type(inference, scales, "scales", TYPES_FLOAT));
    TRY(check_scales(inference, scales, shape, axis, block_size));
    TRY(check_type(inference, scales + 1, "zero points", FERRY_TYPE_BIT(type)));
    return ferry_shape_count(&inference->inputs[scales + 1].shape) == 1
               ? FERRY_OK
               : check_shape(inference, scales + 1, "zero points",
                             &inference->inputs[scales].shape);
}

ferry_status check_form(op_inference *inference, size_t index, uint32_t types, ferry_shape *shape) {
    TRY(check_type(inference, index, "levels", types));
    ferry_operand levels = inference->inputs[index];
    int64_t bits = INTEGER_OF(inference, "bits"), whole = 8 * (int64_t)ferry_type_size(levels.type);
    if (bits != whole && (bits != 4 || whole != 8 || levels.shape.rank == 0)) {
        return INFERENCE_FAIL(inference, "%s %s cannot hold levels of %" PRId64 " bits",
                              ferry_type_name(levels.type), shape_phrase(&levels.shape).text, bits);
    }
    levels.quantization.bits = (uint8_t)bits;
    *shape = unpacked_shape(&levels);
    return check_parameters(inference, index + 1, levels.type, shape, INTEGER_OF(inference, "axis"),
                            INTEGER_OF(inference, "block_size"));
}

ferry_status check_range(op_inference *inference, ferry_type type) {
    level_range all = range_of_levels(type, 0);
    int64_t low = INTEGER_OF(inference, "low"), high = INTEGER_OF(inference, "high");
    return all.low <= low && low <= high && high <= all.high
               ? FERRY_OK
               : INFERENCE_FAIL(inference, "%" PRId64 " to %" PRId64 " is not a range of %s", low,
                                high, ferry_type_name(type));
}

static ferry_quantization form_with(const ferry_node *node, size_t index, size_t bits) {
    return (ferry_quantization){(uint8_t)bits, (uint8_t)(index + 1), (uint8_t)(index + 2),
                                (int8_t)INTEGER_OF(node, "axis"),
                                (uint16_t)INTEGER_OF(node, "block_size")};
}

ferry_quantization form_of(const ferry_node *node, size_t index) {
    return form_with(node, index, (size_t)INTEGER_OF(node, "bits"));
}

/* ---- What quantize and dequantize share ---- */

/* Blocks, and pairs of levels in a byte, may lie across a cut. */
static int conversion_axes(const op_axis *query) {
    const ferry_node *node = query->node;
    int64_t axis = INTEGER_OF(node, "axis");
    bool blocks = INTEGER_OF(node, "block_size");
    bool single = query->input && ferry_shape_count(shape_before(query)) == 1;
    int last = node->outputs->shape.rank - 1;
    bool pairs = !shape_equal(&node->inputs->shape, &node->outputs->shape);
    if (single || (blocks && query->axis == axis) ||
        (pairs && (query->input && !blocks ? axis : query->axis) == last)) {
        return AXIS_MOVED;
    }
    return axis_becomes(query, query->input && !blocks ? (int)axis : query->axis);
}

/* The node's scales or zero points, in f32, so that they broadcast to its result. */
static ferry_value spread(const op_call *call, size_t input) {
    ferry_value parameters = ferry_cast(call->inputs[input], FERRY_F32), y = call->outputs[0];
    int axis = (int)INTEGER_OF(call, "axis");
    int64_t block_size = INTEGER_OF(call, "block_size");
    if (count_of(parameters, 0, rank_of(parameters)) == 1) {
        return ferry_reshape(parameters, FERRY_SCALAR);
    }
    if (block_size) {
        ferry_value indices = ferry_arange(call->entry, FERRY_I64, length_of(y, axis));
        return ferry_gather(parameters, axis,
                            ferry_div(indices, ferry_scalar(indices, (double)block_size)));
    }
    for (int later = axis + 1; later < rank_of(y); later++) {
        parameters = ferry_unsqueeze(parameters, 1);
    }
    return parameters;
}

/* ---- quantize ---- */

static ferry_status infer_quantize(op_inference *inference) {
    const ferry_shape *shape = &inference->inputs[0].shape;
    ferry_type type = inference->inputs[2].type;
    TRY(check_type(inference, 2, "zero points", TYPES_LEVEL));
    TRY(check_parameters(inference, 1, type, shape, INTEGER_OF(inference, "axis"),
                         INTEGER_OF(inference, "block_size")));
    inference->outputs[0] = (ferry_operand){.type = type, .shape = *shape};
    return check_range(inference, type);
}

static ferry_quantization quantize_forms(const ferry_node *node, size_t operand) {
    return operand == node->input_count
               ? form_with(node, 0, 8 * ferry_type_size(node->inputs[2].type))
               : (ferry_quantization){0};
}

static void quantize_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    ferry_value x = call->inputs[0], scales = spread(call, 1);
    ferry_value levels =
        ferry_add(ferry_round(ferry_div(ferry_cast(x, FERRY_F32), scales)), spread(call, 2));
    ferry_value low = ferry_scalar(levels, (double)INTEGER_OF(call, "low"));
    ferry_value high = ferry_scalar(levels, (double)INTEGER_OF(call, "high"));
    ferry_value within =
        ferry_logical_and(ferry_less_equal(low, levels), ferry_less_equal(levels, high));
    gradient->input_gradients[0] = ferry_cast(
        only_where(within, ferry_div(gradient->output_gradients[0], scales)), ferry_type_of(x));
}

const op_descriptor op_quantize = {
    .name = "quantize",
    .onnx = "QuantizeLinear",
    .paddle = "quantize_linear",
    .summary = "(x, scales, zero_points) -> the levels round(x / scale) + zero_point, in the zero "
               "points' type, and clamped to `low` and `high`. Ties round to even, and NaN gives "
               "`low`. With an `axis` of -1 there is one scale. Otherwise there is one for each "
               "index of that axis or, with a `block_size`, for each block of so many elements "
               "along it. There is one zero point, or one for each scale.",
    .input_count = 3,
    .attributes = {AN_INTEGER("axis"), AN_INTEGER("block_size"), RANGE_ATTRIBUTES},
    .types = TYPES_FLOAT,
    .infer = infer_quantize,
    .quantization = quantize_forms,
    .axes = conversion_axes,
    .gradient = quantize_gradient,
    .reference = reference_quantize,
};

/* ---- dequantize ---- */

static ferry_status infer_dequantize(op_inference *inference) {
    inference->outputs[0].type = inference->inputs[1].type;
    return check_form(inference, 0, TYPES_LEVEL, &inference->outputs[0].shape);
}

static ferry_quantization dequantize_forms(const ferry_node *node, size_t operand) {
    return operand == 0 ? form_of(node, 0) : (ferry_quantization){0};
}

static void dequantize_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = ferry_mul(ferry_cast(gradient->output_gradients[0], FERRY_F32),
                                             spread(&gradient->forward, 1));
}

const op_descriptor op_dequantize = {
    .name = "dequantize",
    .onnx = "DequantizeLinear",
    .paddle = "dequantize_linear weight_dequantize",
    .summary = "(levels, scales, zero_points) -> (level - zero_point) * scale, in the scales' "
               "type, with scales as in `quantize`. `bits` is the width of the levels' type, or 4: "
               "each byte then holds two elements of the last axis, the first in its low half.",
    .input_count = 3,
    .attributes = {FORM_ATTRIBUTES},
    .types = TYPES_LEVEL,
    .traits = OP_WIDENS,
    .infer = infer_dequantize,
    .quantization = dequantize_forms,
    .axes = conversion_axes,
    .gradient = dequantize_gradient,
    .reference = reference_dequantize,
};

/* ---- dynamic_quantize ---- */

static ferry_status infer_dynamic_quantize(op_inference *inference) {
    inference->outputs[0] = (ferry_operand){.type = FERRY_U8, .shape = inference->inputs[0].shape};
    inference->outputs[1].type = FERRY_F32;
    inference->outputs[2].type = FERRY_U8;
    return FERRY_OK;
}

/* Its results become a quantised operand only in the node that reads all three. */
static ferry_quantization no_forms(const ferry_node *node, size_t operand) {
    (void)node, (void)operand;
    return (ferry_quantization){0};
}

static int axes_combined(const op_axis *query) {
    (void)query;
    return AXIS_COMBINED;
}

/* The range holds every element, and is a measurement that no gradient passes through. */
static void dynamic_quantize_gradient(op_gradient *gradient) {
    if (gradient->output_gradients[0].id) {
        gradient->input_gradients[0] =
            ferry_div(gradient->output_gradients[0], gradient->forward.outputs[1]);
    }
}

const op_descriptor op_dynamic_quantize = {
    .name = "dynamic_quantize",
    .onnx = "DynamicQuantizeLinear",
    .summary = "(x) -> u8 levels, and the one scale and zero point with which they span 0 and all "
               "of x but NaN. Where x is all 0, the scale is 1.",
    .input_count = 1,
    .extra_outputs = 2,
    .types = FERRY_TYPE_BIT(FERRY_F32),
    .infer = infer_dynamic_quantize,
    .quantization = no_forms,
    .axes = axes_combined,
    .gradient = dynamic_quantize_gradient,
    .reference = reference_dynamic_quantize,
};

/* ---- Builders ---- */

/* Makes `*axis` what the ops take. */
static bool find_axis(const char *op, ferry_value x, ferry_value scales, int64_t block_size,
                      int *axis) {
    if (!block_size && count_of(scales, 0, rank_of(scales)) == 1) {
        *axis = -1;
        return true;
    }
    return build_axis(x, op, rank_of(x), axis);
}

ferry_value ferry_quantize(ferry_value x, ferry_value scales, ferry_value zero_points, int axis,
                           int64_t block_size, int bits) {
    const char *op = op_quantize.name;
    if (!OPERANDS_OK(op, x, scales, zero_points) || !find_axis(op, x, scales, block_size, &axis)) {
        return FERRY_NONE;
    }
    ferry_type type = ferry_type_of(zero_points);
    if (!type_is(type, TYPES_LEVEL) || bits < 0 || (size_t)bits > 8 * ferry_type_size(type)) {
        return build_fail(x.entry, op, "%s zero points cannot give levels%s", ferry_type_name(type),
                          bits ? " of so many bits" : "");
    }
    level_range range = range_of_levels(type, bits);
    return BUILD(
        &op_quantize,
        ATTRIBUTES(INTEGER(axis), INTEGER(block_size), INTEGER(range.low), INTEGER(range.high)), x,
        scales, zero_points);
}

ferry_value ferry_dequantize(ferry_value levels, ferry_value scales, ferry_value zero_points,
                             int axis, int64_t block_size, bool packed) {
    const char *op = op_dequantize.name;
    if (!OPERANDS_OK(op, levels, scales) || !find_axis(op, levels, scales, block_size, &axis)) {
        return FERRY_NONE;
    }
    ferry_type type = ferry_type_of(levels);
    return BUILD(&op_dequantize,
                 ATTRIBUTES(INTEGER(axis), INTEGER(block_size),
                            INTEGER(packed ? 4 : 8 * (int64_t)ferry_type_size(type))),
                 levels, scales,
                 zero_points.id ? zero_points : ferry_full(levels.entry, type, FERRY_SCALAR, 0));
}

const op_descriptor *const quantize_ops[] = {
    &op_quantize, &op_dequantize, &op_dequantize_blocks, &op_dynamic_quantize, NULL,
};
