/* Ops on quantised tensors, in the form that NPUs' compilers look for: a float op, with a
 * DequantizeLinear before each input and a QuantizeLinear after it, whose parameters are constants.
 */
#include "devices/ort/ops/ops.h"

#include "kernels/quantized.h"

/* ---- Levels and real numbers ---- */

/* The input's elements, or its one element repeated, as a list of `count` or as a scalar. */
static ort_value parameter(const ort_call *call, size_t input, ferry_type type, int64_t count) {
    const ort_value *given = &call->inputs[input];
    if (!given->data) {
        return ort_refuse(call->model, "its scales and zero points must be constants");
    }
    bool single = ferry_shape_count(&given->shape) == 1;
    void *data = zone_allocate(call->model->zone, (size_t)count, ferry_type_size(type));
    for (int64_t at = 0; data && at < count; at++) {
        element_set_real(type, data, at, element_real(given->type, given->data, single ? 0 : at));
    }
    return ort_constant(call->model, type, count == 1 ? NO_AXES : SHAPE_OF(count), data);
}

static ort_form form_of(const ort_call *call, const ferry_operand *operand) {
    const ferry_quantization *form = &operand->quantization;
    if (form->block_size || (form->bits != 8 && form->bits != 32)) {
        ort_value none = ort_refuse(call->model, "it takes whole bytes, and no blocks");
        return (ort_form){none, none, 0};
    }
    int64_t count = ferry_shape_count(&call->inputs[form->scales].shape);
    return (ort_form){parameter(call, form->scales, FERRY_F32, count),
                      parameter(call, form->zero_points, operand->type, count), form->axis};
}

static bool is_same(ort_value a, ort_value b) {
    return !a.data || !b.data ||
           (shape_equal(&a.shape, &b.shape) &&
            memcmp(a.data, b.data, ferry_type_size(a.type)) == 0);
}

/* What `levels`, which are those of this input, stand for. */
static ort_value real_of(const ort_call *call, size_t input, ort_value levels) {
    ort_form form = form_of(call, &call->node->inputs[input]);
    if (levels.form && !(is_same(levels.form->scales, form.scales) &&
                         is_same(levels.form->zero_points, form.zero_points))) {
        return ort_refuse(call->model, "an NPU keeps one scale for a tensor, and this has two");
    }
    return ort_dequantize(call->model, levels, &form);
}

/* Max or Min, since Qualcomm's compiler drops some Clips of quantised tensors. */
static ort_value bound(ort_model *model, const char *op, ort_value levels, int64_t level) {
    if (!levels.form) {
        return ort_refuse(model, "a narrow range needs one scale");
    }
    ort_value limit = ort_dequantize(model, ort_integer(model, levels.type, level), levels.form);
    ort_value real = ort_binary(model, op, ort_dequantize(model, levels, levels.form), limit);
    return ort_quantize(model, real, levels.form);
}

/* The node's result, within its range. */
static ort_value levels_of(const ort_call *call, ort_value real) {
    ort_form form = form_of(call, call->node->outputs);
    ort_value levels = ort_quantize(call->model, real, &form);
    if (!ferry_node_attribute(call->node, "low")) {
        return levels;
    }
    int64_t low = INTEGER_OF(call, "low"), high = INTEGER_OF(call, "high");
    int64_t least = call->type == FERRY_I8 ? INT8_MIN : 0;
    levels = low > least ? bound(call->model, "Max", levels, low) : levels;
    return high < least + UINT8_MAX ? bound(call->model, "Min", levels, high) : levels;
}

static ort_value quantize(const ort_call *call) {
    return levels_of(call, call->inputs[0]);
}

static ort_value dequantize(const ort_call *call) {
    return real_of(call, 0, call->inputs[0]);
}

/* ---- Channels, which ONNX has first ---- */

static ferry_shape channel_order(int rank, bool last) {
    ferry_shape order = {.rank = rank};
    for (int axis = 1; axis < rank; axis++) {
        order.dims[axis] = last ? axis % (rank - 1) + 1 : (axis + rank - 3) % (rank - 1) + 1;
    }
    return order;
}

static ort_value move_channels(ort_model *model, ort_value x, bool last) {
    return ort_transpose(model, x, channel_order(x.shape.rank, last));
}

/* The call as a float op with the channels first would get it. */
static ort_call as_floats(const ort_call *call, const ort_value *inputs) {
    ort_call real = *call;
    ferry_shape order = channel_order(call->shape.rank, false);
    for (int axis = 0; axis < order.rank; axis++) {
        real.shape.dims[axis] = call->shape.dims[order.dims[axis]];
    }
    real.type = FERRY_F32;
    real.inputs = inputs;
    return real;
}

/* ---- Products ---- */

/* The bias is in the units of the sums. */
static ort_value bias_of(const ort_call *call) {
    ort_model *model = call->model;
    ort_value bias = call->inputs[PRODUCT_BIAS];
    if (!call->node->outputs->quantization.bits) {
        return ort_refuse(model, "a provider's sums need not be exact, so they must be quantised");
    }
    const ort_value *x = &call->inputs[PRODUCT_X_SCALE], *w = &call->inputs[PRODUCT_W_SCALES];
    int64_t count = ferry_shape_count(&w->shape);
    float *scales = ZONE_ARRAY(model->zone, float, (size_t)count);
    for (int64_t at = 0; scales && x->data && w->data && at < count; at++) {
        scales[at] = *(const float *)x->data * ((const float *)w->data)[at];
    }
    ferry_shape shape = count == 1 ? NO_AXES : SHAPE_OF(count);
    ort_form form = {
        ort_constant(model, FERRY_F32, shape, scales),
        ort_constant(model, FERRY_I32, shape, ZONE_ARRAY(model->zone, int32_t, (size_t)count)), 0};
    return ort_dequantize(model, bias, &form);
}

static ort_value conv(const ort_call *call) {
    ort_model *model = call->model;
    ort_value x = real_of(call, PRODUCT_X, move_channels(model, call->inputs[PRODUCT_X], false));
    ort_value w = real_of(call, PRODUCT_W, call->inputs[PRODUCT_W]);
    ort_value inputs[] = {x, w, bias_of(call)};
    ort_call real = as_floats(call, inputs);
    return move_channels(model, levels_of(call, ort_convolve(&real, COUNT_OF(inputs))), true);
}

/* The product as a convolution with a window of 1. */
static ort_value pointwise(const ort_call *call, int64_t rows, int64_t depth) {
    ort_model *model = call->model;
    ort_value w = call->inputs[PRODUCT_W], bias = bias_of(call);
    bool transposed = INTEGER_OF(call, "transpose_b");
    int64_t columns = w.shape.dims[!transposed];
    const uint8_t *levels = w.data;
    uint8_t *filters =
        transposed ? NULL : ZONE_ARRAY(model->zone, uint8_t, (size_t)(columns * depth));
    for (int64_t at = 0; filters && at < columns * depth; at++) {
        filters[at] = levels[at % depth * columns + at / depth];
    }
    ort_form form = form_of(call, &call->node->inputs[PRODUCT_W]);
    form.axis = 0;
    w = ort_constant(model, w.type, SHAPE_OF(columns, depth, 1, 1), transposed ? levels : filters);
    w = ort_dequantize(model, w, &form);
    ort_value x = ort_reshape(model, call->inputs[PRODUCT_X], SHAPE_OF(1, 1, rows, depth));
    x = real_of(call, PRODUCT_X, move_channels(model, x, false));
    ort_value y = ORT_NODE(model, "Conv", FERRY_F32, SHAPE_OF(1, columns, 1, rows), x, w, bias);
    return ort_reshape(model, move_channels(model, levels_of(call, y), true), call->shape);
}

/* Only Gemm takes a bias, so the rows of every leading axis are joined. */
static ort_value matmul(const ort_call *call) {
    ort_model *model = call->model;
    ort_value a = call->inputs[PRODUCT_X];
    if (call->inputs[PRODUCT_W].shape.rank != 2) {
        return ort_refuse(model, "its weights must be a matrix");
    }
    int64_t depth = a.shape.dims[a.shape.rank - 1], rows = ferry_shape_count(&a.shape) / depth;
    /* Qualcomm's compiler scrambles such a Gemm where its rows are split into axes again. */
    if (call->type == FERRY_I8 && call->inputs[PRODUCT_W].data &&
        ferry_shape_count(&call->inputs[PRODUCT_W_SCALES].shape) > 1) {
        return pointwise(call, rows, depth);
    }
    a = real_of(call, PRODUCT_X, ort_reshape(model, a, SHAPE_OF(rows, depth)));
    ort_value b = real_of(call, PRODUCT_W, call->inputs[PRODUCT_W]);
    ort_value bias = bias_of(call);
    ort_value y =
        ORT_NODE(model, "Gemm", FERRY_F32, SHAPE_OF(rows, bias.shape.dims[0]), a, b, bias);
    ort_set_integer(model, "transB", INTEGER_OF(call, "transpose_b"));
    return levels_of(call, y);
}

/* ---- Sums and pools ---- */

/* Between convolutions the channels stay first, so that the transpositions cancel. */
static ort_value add(const ort_call *call) {
    ort_model *model = call->model;
    ort_value a = call->inputs[0], b = call->inputs[3];
    bool moved = a.shape.rank > 2 && (a.transposition || b.transposition);
    a = real_of(call, 0, moved ? move_channels(model, a, false) : a);
    b = real_of(call, 3, moved ? move_channels(model, b, false) : b);
    ort_value y = levels_of(call, ort_binary(model, "Add", a, b));
    return moved ? move_channels(model, y, true) : y;
}

static ort_value mean(const ort_call *call) {
    ort_value x = real_of(call, 0, call->inputs[0]);
    ort_value y = ORT_NODE(call->model, "ReduceMean", FERRY_F32, call->shape, x,
                           ort_list(call->model, SHAPE_OF(1)));
    ort_set_integer(call->model, "keepdims", 0);
    return levels_of(call, y);
}

static ort_value max_pool(const ort_call *call) {
    ort_value x = real_of(call, 0, move_channels(call->model, call->inputs[0], false));
    ort_call real = as_floats(call, &x);
    return move_channels(call->model, levels_of(call, ort_greatest(&real, x, real.shape, NULL)),
                         true);
}

const ort_rule ort_quantized_rules[] = {{"quantize", quantize, NULL, RULE_QUANTIZED},
                                        {"dequantize", dequantize, NULL, RULE_QUANTIZED},
                                        {"quantized_conv", conv, NULL, RULE_QUANTIZED},
                                        {"quantized_matmul", matmul, NULL, RULE_QUANTIZED},
                                        {"quantized_add", add, NULL, RULE_QUANTIZED},
                                        {"quantized_mean", mean, NULL, RULE_QUANTIZED},
                                        {"quantized_max_pool", max_pool, NULL, RULE_QUANTIZED},
                                        {0}};
