/* Ops that compute on quantised tensors. graph/integer/ puts them in place of float ops. */
#include "graph/ops/quantize.h"
#include "graph/ops/window.h"

#define TYPES_F32 FERRY_TYPE_BIT(FERRY_F32)

/* ---- What they share ---- */

/* Input `scale` and the next belong to a tensor of bytes, for all of it or along `axis`. */
static ferry_status check_bytes(op_inference *inference, size_t scale, const ferry_operand *tensor,
                                int axis) {
    TRY(check_type(inference, scale, "scales", TYPES_F32));
    TRY(check_type(inference, scale + 1, "zero points", TYPES_BYTE));
    bool single = ferry_shape_count(&inference->inputs[scale].shape) == 1;
    return check_parameters(inference, scale, tensor->type, &tensor->shape, single ? -1 : axis, 0);
}

static ferry_status check_input(op_inference *inference, size_t index, int axis) {
    return check_bytes(inference, index + 1, &inference->inputs[index], axis);
}

/* For a result whose scale and zero point are the last two inputs. */
static ferry_status infer_requantized(op_inference *inference, const ferry_shape *shape) {
    size_t scale = inference->input_count - 2;
    ferry_operand *y = &inference->outputs[0];
    *y = (ferry_operand){.type = inference->inputs[scale + 1].type, .shape = *shape};
    TRY(check_bytes(inference, scale, y, -1));
    return check_range(inference, y->type);
}

static ferry_quantization bytes_form(const ferry_node *node, size_t scale, int axis) {
    bool single = ferry_shape_count(&node->inputs[scale].shape) == 1;
    return (ferry_quantization){8, (uint8_t)scale, (uint8_t)(scale + 1),
                                (int8_t)(single ? -1 : axis), 0};
}

/* For an op whose inputs are quantised tensors, and then the result's scale and zero point. */
static ferry_quantization requantizing_forms(const ferry_node *node, size_t operand) {
    size_t scale = node->input_count - 2;
    return operand == node->input_count          ? bytes_form(node, scale, -1)
           : operand < scale && operand % 3 == 0 ? bytes_form(node, operand + 1, -1)
                                                 : (ferry_quantization){0};
}

static void no_gradient(op_gradient *gradient) {
    build_fail(gradient->forward.entry, gradient->op->name,
               "it has no gradient: build it from dequantize, a float op and quantize");
}

static int batch_axis(const op_axis *query) {
    return query->input == 0 ? axes_of_windows(query) : AXIS_MOVED;
}

/* ---- Products ---- */

/* `axis` is the weight's that becomes the result's last. */
static ferry_status infer_product(op_inference *inference, int axis, const ferry_shape *shape) {
    bool sums = INTEGER_OF(inference, "sums"), real = inference->input_count == PRODUCT_Y_SCALE;
    if (!real && (sums || inference->input_count != PRODUCT_INPUTS)) {
        return INFERENCE_FAIL(inference, "it takes 7 inputs or, without `sums`, 9");
    }
    TRY(check_input(inference, PRODUCT_X, -1));
    TRY(check_input(inference, PRODUCT_W, axis));
    TRY(check_type(inference, PRODUCT_BIAS, "bias",
                   FERRY_TYPE_BIT(FERRY_I32) | (real && !sums ? TYPES_F32 : 0)));
    TRY(check_shape(inference, PRODUCT_BIAS, "bias", &FERRY_SHAPE(shape->dims[shape->rank - 1])));
    inference->outputs[0] = (ferry_operand){.type = sums ? FERRY_I32 : FERRY_F32, .shape = *shape};
    return real ? FERRY_OK : infer_requantized(inference, shape);
}

static ferry_quantization product_forms(const ferry_node *node, size_t operand, int axis) {
    if (operand == PRODUCT_X || operand == PRODUCT_W) {
        return bytes_form(node, operand + 1, axis);
    }
    return operand == PRODUCT_INPUTS ? bytes_form(node, PRODUCT_Y_SCALE, -1)
                                     : (ferry_quantization){0};
}

/* Input `index` less its zero points, in f32. */
static ferry_value centred(const op_call *call, size_t index, int axis) {
    ferry_value zero_points = call->inputs[index + 2];
    ferry_value ones = ferry_full(call->entry, FERRY_F32, ferry_shape_of(zero_points), 1);
    return ferry_dequantize(call->inputs[index], ones, zero_points, axis, 0, false);
}

static ferry_status infer_quantized_conv(op_inference *inference) {
    TRY(check_spatial(inference, &inference->inputs[PRODUCT_X].shape));
    ferry_operand plain[] = {{.shape = channels_first(inference->inputs[PRODUCT_X].shape)},
                             {.shape = inference->inputs[PRODUCT_W].shape}};
    op_inference conv = {.inputs = plain,
                         .input_count = 2,
                         .attributes = inference->attributes,
                         .error = inference->error,
                         .op = &op_conv};
    TRY(op_infer(&conv));
    ferry_shape y = channels_last(conv.outputs[0].shape);
    return infer_product(inference, 0, &y);
}

static ferry_quantization conv_forms(const ferry_node *node, size_t operand) {
    return product_forms(node, operand, 0);
}

static void quantized_conv_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    if (!INTEGER_OF(call, "sums")) {
        no_gradient(gradient);
        return;
    }
    ferry_value inputs[] = {move_channels(centred(call, PRODUCT_X, 0), false),
                            centred(call, PRODUCT_W, 0)};
    ferry_value found[2] = {{0}};
    op_conv.gradient(
        &(op_gradient){.forward = {call->entry, inputs, 2, call->attributes, {{0}}},
                       .output_gradients = {move_channels(gradient->output_gradients[0], false)},
                       .wanted = (bool[]){true, true},
                       .input_gradients = found,
                       .op = &op_conv});
    gradient->input_gradients[PRODUCT_X] = move_channels(found[0], true);
    gradient->input_gradients[PRODUCT_W] = found[1];
}

static double quantized_conv_cost(const ferry_node *node) {
    return 2 * (double)ferry_shape_count(&node->outputs[0].shape) *
           (double)shape_count_after(&node->inputs[PRODUCT_W].shape, 0);
}

const op_descriptor op_quantized_conv = {
    .name = "quantized_conv",
    .onnx = "QLinearConv ConvInteger",
    .summary =
        "(x [N, ..., C], its scale and zero point, w, its scales and zero points, bias [M], "
        "optional scale and zero point of y) -> y [N, ..., M]: `conv`, with the channels last. "
        "x and w are i8 or u8, and w may have a scale for each filter. The sum of (x - its zero "
        "point) * (w - its zero point), with an i32 bias, is exact in i32; with `sums`, that is "
        "y. Each later step is rounded to f32. With s = x's scale * w's, y is sum * s, plus an "
        "f32 bias. Or, given its scale, y is round(sum * (s / its scale)) + its zero point, "
        "clamped as in `quantize`.",
    .input_count = PRODUCT_Y_SCALE,
    .optional_inputs = 2,
    .attributes = {WINDOW_ATTRIBUTES, AN_INTEGER("groups"), RANGE_ATTRIBUTES, A_FLAG("sums")},
    .types = TYPES_BYTE,
    .infer = infer_quantized_conv,
    .quantization = conv_forms,
    .axes = batch_axis,
    .gradient = quantized_conv_gradient,
    .variant_of = &op_conv,
    .reference = reference_quantized_conv,
    .cost = quantized_conv_cost,
};

static ferry_status multiplied_shape(op_inference *inference, const ferry_shape *b,
                                     ferry_shape *y) {
    ferry_operand plain[] = {{.shape = inference->inputs[0].shape}, {.shape = *b}};
    ferry_attribute transposes[2];
    op_name_attributes(&op_matmul,
                       ATTRIBUTES(INTEGER(0), INTEGER(INTEGER_OF(inference, "transpose_b"))),
                       transposes);
    op_inference matmul = {.inputs = plain,
                           .input_count = 2,
                           .attributes = transposes,
                           .error = inference->error,
                           .op = &op_matmul};
    TRY(op_infer(&matmul));
    *y = matmul.outputs[0].shape;
    return FERRY_OK;
}

static ferry_status infer_quantized_matmul(op_inference *inference) {
    const ferry_shape *b = &inference->inputs[PRODUCT_W].shape;
    ferry_shape y;
    TRY(multiplied_shape(inference, b, &y));
    return infer_product(inference, b->rank - 1 - (int)INTEGER_OF(inference, "transpose_b"), &y);
}

static ferry_quantization matmul_forms(const ferry_node *node, size_t operand) {
    int last = node->inputs[PRODUCT_W].shape.rank - 1;
    return product_forms(node, operand, last - (int)INTEGER_OF(node, "transpose_b"));
}

static int quantized_matmul_axes(const op_axis *query) {
    int rank = shape_before(query)->rank;
    if (query->input == 0) {
        return query->axis == rank - 1 ? AXIS_COMBINED : axes_aligned(query);
    }
    return query->input == PRODUCT_W && query->axis < rank - 2 ? axes_aligned(query) : AXIS_MOVED;
}

static void quantized_matmul_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    if (!INTEGER_OF(call, "sums")) {
        no_gradient(gradient);
        return;
    }
    bool transposed = INTEGER_OF(call, "transpose_b");
    ferry_value dy = gradient->output_gradients[0], a = centred(call, PRODUCT_X, 0);
    ferry_value b = centred(call, PRODUCT_W, transposed ? -2 : -1);
    gradient->input_gradients[PRODUCT_X] =
        build_sum_to(matrix_product(dy, false, b, !transposed), ferry_shape_of(a));
    if (gradient->wanted[PRODUCT_W]) {
        gradient->input_gradients[PRODUCT_W] =
            build_sum_to(matrix_product(transposed ? dy : a, true, transposed ? a : dy, false),
                         ferry_shape_of(b));
    }
}

static double product_cost(const ferry_node *node) {
    const ferry_shape *a = &node->inputs[0].shape;
    return 2 * (double)ferry_shape_count(&node->outputs[0].shape) * (double)a->dims[a->rank - 1];
}

const op_descriptor op_quantized_matmul = {
    .name = "quantized_matmul",
    .onnx = "QLinearMatMul MatMulInteger QGemm",
    .paddle = "llm_int8_linear",
    .summary = "(a, its scale and zero point, b, its scales and zero points, bias [N], optional "
               "scale and zero point of y) -> `matmul`, computed as `quantized_conv` is. b may "
               "have a scale for each of the result's columns.",
    .input_count = PRODUCT_Y_SCALE,
    .optional_inputs = 2,
    .attributes = {A_FLAG("transpose_b"), RANGE_ATTRIBUTES, A_FLAG("sums")},
    .types = TYPES_BYTE,
    .infer = infer_quantized_matmul,
    .quantization = matmul_forms,
    .axes = quantized_matmul_axes,
    .gradient = quantized_matmul_gradient,
    .variant_of = &op_matmul,
    .reference = reference_quantized_matmul,
    .cost = product_cost,
};

/* Sets the weights' shape in elements. */
static ferry_status check_weights(op_inference *inference, ferry_shape *w) {
    bool levels = inference->input_count == 4, blocks = INTEGER_OF(inference, "blocks");
    bool form = INTEGER_OF(inference, "axis") || INTEGER_OF(inference, "block_size") ||
                INTEGER_OF(inference, "bits");
    if (inference->input_count == 3 || (levels ? blocks : form)) {
        return INFERENCE_FAIL(inference, "it takes 4 inputs and no `blocks`, or 2 inputs and no "
                                         "`axis`, `block_size` or `bits`");
    }
    if (levels) {
        TRY(check_form(inference, 1, TYPES_BYTE, w));
        return check_type(inference, 2, "scales", TYPES_F32);
    }
    *w = inference->inputs[1].shape;
    return blocks ? check_blocks(inference, 1, w)
                  : check_type(inference, 1, "weights", TYPES_NARROW);
}

static ferry_status infer_dequantized_matmul(op_inference *inference) {
    ferry_shape w, y;
    TRY(check_weights(inference, &w));
    TRY(multiplied_shape(inference, &w, &y));
    if (y.rank != 2) {
        return INFERENCE_FAIL(inference, "both operands must have rank 2");
    }
    return infer_output(inference, 0, &y);
}

static ferry_quantization dequantized_matmul_forms(const ferry_node *node, size_t operand) {
    return operand == 1 && node->input_count == 4 ? form_of(node, 1) : (ferry_quantization){0};
}

/* Quantised weights stay with a device that can keep them so. */
static void decompose_dequantized_matmul(op_call *call) {
    if (type_is(ferry_type_of(call->inputs[1]), TYPES_NARROW)) {
        call->outputs[0] = matrix_product(
            call->inputs[0], false, ferry_cast(call->inputs[1], ferry_type_of(call->inputs[0])),
            INTEGER_OF(call, "transpose_b"));
    }
}

const op_descriptor op_dequantized_matmul = {
    .name = "dequantized_matmul",
    .onnx = "MatMulNBits",
    .paddle = "weight_only_linear",
    .summary = "(a [M, K], w, optional scales and zero points) -> the `matmul` of a and w's real "
               "values, in a's type. With scales, w is as in `dequantize`; with `blocks`, as in "
               "`dequantize_blocks`; with neither, it is f16 or bf16.",
    .input_count = 2,
    .optional_inputs = 2,
    .attributes = {FORM_ATTRIBUTES, A_FLAG("transpose_b"), AN_INTEGER("blocks")},
    .types = TYPES_F32 | TYPES_NARROW,
    .infer = infer_dequantized_matmul,
    .quantization = dequantized_matmul_forms,
    .axes = batch_axis,
    .gradient = no_gradient,
    .decompose = decompose_dequantized_matmul,
    .variant_of = &op_matmul,
    .reference = reference_dequantized_matmul,
    .cost = product_cost,
    .tolerance = TOLERANCE_SUM,
};

/* ---- Sums and pools ---- */

static ferry_status infer_quantized_add(op_inference *inference) {
    TRY(check_input(inference, 0, -1));
    TRY(check_input(inference, 3, -1));
    TRY(check_shape(inference, 3, "second operand", &inference->inputs[0].shape));
    return infer_requantized(inference, &inference->inputs[0].shape);
}

static int quantized_add_axes(const op_axis *query) {
    return query->input == 0 || query->input == 3 ? query->axis : AXIS_MOVED;
}

const op_descriptor op_quantized_add = {
    .name = "quantized_add",
    .onnx = "QLinearAdd",
    .summary = "(a, b and y's parameters: a and b, of one shape, are each followed by their own) "
               "-> round(A + B) + y's zero point, clamped as in `quantize`. A is (a - its zero "
               "point) * (its scale / y's), and B likewise. Each step is rounded to f32.",
    .input_count = 8,
    .attributes = {RANGE_ATTRIBUTES},
    .types = TYPES_BYTE,
    .infer = infer_quantized_add,
    .quantization = requantizing_forms,
    .axes = quantized_add_axes,
    .gradient = no_gradient,
    .variant_of = &op_add,
    .reference = reference_quantized_add,
};

static ferry_status infer_quantized_mean(op_inference *inference) {
    const ferry_shape *x = &inference->inputs[0].shape;
    if (x->rank != 3) {
        return INFERENCE_FAIL(inference, "needs [batch, positions, channels], not shape %s",
                              shape_phrase(x).text);
    }
    TRY(check_input(inference, 0, -1));
    return infer_requantized(inference, &FERRY_SHAPE(x->dims[0], x->dims[2]));
}

const op_descriptor op_quantized_mean = {
    .name = "quantized_mean",
    .onnx = "QLinearGlobalAveragePool",
    .summary = "(x [N, P, C], its scale and zero point, y's) -> y [N, C]: round(sum * (x's scale / "
               "(y's * P))) + y's zero point, clamped as in `quantize`. The sum, over P, of x less "
               "its zero point is exact in i32, and each later step is rounded to f32.",
    .input_count = 5,
    .attributes = {RANGE_ATTRIBUTES},
    .types = TYPES_BYTE,
    .infer = infer_quantized_mean,
    .quantization = requantizing_forms,
    .axes = batch_axis,
    .gradient = no_gradient,
    .variant_of = &op_mean,
    .reference = reference_quantized_mean,
};

static ferry_status infer_quantized_max_pool(op_inference *inference) {
    TRY(check_input(inference, 0, -1));
    TRY(check_spatial(inference, &inference->inputs[0].shape));
    ferry_shape x = channels_first(inference->inputs[0].shape), y;
    ferry_shape size = LIST_OF(inference, "size");
    TRY(infer_window(inference, &x, &size, INTEGER_OF(inference, "ceil_mode"), &y));
    y = channels_last(y);
    return infer_output(inference, 0, &y);
}

static ferry_quantization max_pool_forms(const ferry_node *node, size_t operand) {
    return operand % 3 == 0 ? bytes_form(node, 1, -1) : (ferry_quantization){0};
}

static double quantized_max_pool_cost(const ferry_node *node) {
    return op_max_pool.cost(node);
}

const op_descriptor op_quantized_max_pool = {
    .name = "quantized_max_pool",
    .summary = "(x [N, ..., C], its scale and zero point) -> `max_pool`, with the channels last. "
               "The result has x's scale and zero point.",
    .input_count = 3,
    .attributes = {WINDOW_ATTRIBUTES, A_LIST("size"), A_FLAG("ceil_mode")},
    .types = TYPES_BYTE,
    .infer = infer_quantized_max_pool,
    .quantization = max_pool_forms,
    .axes = batch_axis,
    .gradient = no_gradient,
    .variant_of = &op_max_pool,
    .reference = reference_quantized_max_pool,
    .cost = quantized_max_pool_cost,
};

ferry_value move_channels(ferry_value x, bool last) {
    ferry_axes order = {.rank = rank_of(x)};
    for (int axis = 0; axis < order.rank; axis++) {
        order.dims[axis] = axis;
    }
    return order.rank < 2 ? x
                          : ferry_permute(x, last ? channels_last(order) : channels_first(order));
}

const op_descriptor *const quantized_ops[] = {
    &op_quantized_conv,
    &op_quantized_matmul,
    &op_dequantized_matmul,
    &op_quantized_add,
    &op_quantized_mean,
    &op_quantized_max_pool,
    NULL,
};
