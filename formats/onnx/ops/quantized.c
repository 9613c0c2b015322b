/* Ops that stand for a float op between DequantizeLinear and QuantizeLinear, and are built so. The
 * compiler then finds the same integer ops in both forms of a model. */
#include "formats/onnx/quantized.h"
#include "formats/onnx/ops/quantize.h"

/* A call of the float op, with the real values of the quantised op's inputs. */
typedef struct real_call {
    onnx_call *outer;
    onnx_call call;
    onnx_node node;
    ferry_value scales[2]; /* of the first two quantised inputs */
    ferry_type type;       /* of the first one's levels */
} real_call;

/* Takes the next input of a part, after `*next`, that does not belong to the result. */
static ferry_value next_part(const onnx_call *call, char part, size_t *next) {
    for (; *next < call->node->input_count; ++*next) {
        bool of_result = *next && node_part(call->node, *next - 1) == PART_RESULT_SCALES;
        if (node_part(call->node, *next) == part && !of_result) {
            return call->inputs[(*next)++];
        }
    }
    return FERRY_NONE;
}

/* Scales of a higher rank broadcast to the levels. */
static ferry_value real_of(onnx_call *call, ferry_value levels, ferry_value scales,
                           ferry_value zero_points, int axis) {
    if (!call_require(call, is_given(scales), "a quantised input has no scale")) {
        return FERRY_NONE;
    }
    zero_points = zero_points_or_zero(call, zero_points, levels);
    if (rank_of(scales) <= 1 || element_count(scales) == 1) {
        return ferry_dequantize(levels, scales, zero_points, axis, 0, false);
    }
    ferry_shape shape = ferry_shape_of(levels), groups = ferry_shape_of(scales);
    ferry_shape zeros = ferry_shape_of(zero_points);
    call_require(call,
                 broadcasts_to(&groups, &shape) && broadcasts_to(&zeros, &groups) &&
                     ferry_type_of(zero_points) == ferry_type_of(levels),
                 "its scales and zero points do not fit its levels");
    return ferry_mul(ferry_sub(cast_like(levels, scales), cast_like(zero_points, scales)), scales);
}

/* A vector of scales lies along `first_axis` of the first quantised input, and `axis` of others. */
static bool begin_real(real_call *real, onnx_call *call, int first_axis, int axis) {
    size_t count = call->node->input_count, scales = 0, zero_points = 0, found = 0;
    *real = (real_call){call, *call, *call->node, .type = FERRY_U8};
    real->call.node = &real->node;
    real->call.inputs = CALL_ARRAY(call, ferry_value, FIXED_OPERANDS + count);
    real->node.inputs = CALL_ARRAY(call, int32_t, count);
    real->node.op = onnx_op_find(call->node->op->in_floats);
    real->node.input_count = 0;
    for (size_t i = 0; i < count && call_ok(call); i++) {
        char part = node_part(call->node, i);
        ferry_value value = call->inputs[i];
        if (part == PART_LEVELS) {
            ferry_value scale = widened(next_part(call, PART_SCALES, &scales));
            ferry_value zero = next_part(call, PART_ZERO_POINTS, &zero_points);
            real->type = found ? real->type : ferry_type_of(value);
            real->scales[found > 0] = found < 2 ? scale : real->scales[1];
            value = is_given(value) ? real_of(call, value, scale, zero, found ? axis : first_axis)
                                    : value;
            found++;
        }
        if (part == PART_LEVELS || part == PART_OTHER) {
            real->node.inputs[real->node.input_count] = call->node->inputs[i];
            real->call.inputs[real->node.input_count++] = value;
        }
    }
    return call_ok(call);
}

static void quantize_result(const real_call *real) {
    onnx_call *call = real->outer;
    for (size_t i = 0; i < call->node->input_count; i++) {
        if (node_part(call->node, i) != PART_RESULT_SCALES || !is_given(call->inputs[i])) {
            continue;
        }
        ferry_value zero_point = call->inputs[i + 1];
        call_require(call, element_count(call->inputs[i]) == 1, "its result needs one scale");
        call->outputs[0] =
            ferry_quantize(call->outputs[0], widened(call->inputs[i]),
                           is_given(zero_point) ? zero_point
                                                : ferry_constant(call->entry, real->type,
                                                                 FERRY_SCALAR, &(int64_t){0}),
                           0, 0, 0);
    }
}

static void end_real(real_call *real) {
    build_op(&real->call, real->node.op);
    quantize_result(real);
}

/* The bias of a product is in the units of its sums. */
static void dequantize_bias(real_call *real, double factor) {
    ferry_value *bias = &real->call.inputs[2];
    if (is_given(*bias) &&
        call_require(real->outer, ferry_type_of(*bias) == FERRY_I32, "its bias must be i32")) {
        ferry_value scales = times(ferry_mul(real->scales[0], real->scales[1]), factor);
        *bias = real_of(real->outer, *bias, scales, FERRY_NONE, -1);
    }
}

/* ---- The ops ---- */

static void plain(onnx_call *call) {
    real_call real;
    if (begin_real(&real, call, -2, -1)) {
        end_real(&real);
    }
}

static void conv(onnx_call *call) {
    real_call real;
    call_require(call, element_count(call->inputs[1]) == 1, "its input needs one scale");
    if (begin_real(&real, call, 0, 0)) {
        dequantize_bias(&real, 1);
        end_real(&real);
    }
}

static void gemm(onnx_call *call) {
    real_call real;
    call_require(call, element_count(call->inputs[1]) == 1, "its input needs one scale");
    if (begin_real(&real, call, 0, !flag_attribute(call, "transB", false))) {
        dequantize_bias(&real, real_attribute(call, "alpha", 1));
        end_real(&real);
    }
}

static void pool(onnx_call *call) {
    real_call real;
    bool last = flag_attribute(call, "channels_last", false);
    if (begin_real(&real, call, 0, 0)) {
        real.call.inputs[0] =
            last ? move_channels(real.call.inputs[0], false) : real.call.inputs[0];
        build_op(&real.call, real.node.op);
        call->outputs[0] = last ? move_channels(call->outputs[0], true) : call->outputs[0];
        quantize_result(&real);
    }
}

static void softmax(onnx_call *call) {
    real_call real;
    if (begin_real(&real, call, 0, 0)) {
        real.node.opset = integer_attribute(call, "opset", real.node.opset);
        end_real(&real);
    }
}

static void matmul_and_bias(onnx_call *call) {
    real_call real;
    if (!begin_real(&real, call, -1, -1)) {
        return;
    }
    ferry_value *inputs = real.call.inputs;
    if (node_part(call->node, 0) == PART_OTHER) {
        ferry_value parts[3];
        build_node(NULL, &op_dynamic_quantize, inputs, 1, NULL, parts);
        inputs[0] = ferry_dequantize(parts[0], parts[1], parts[2], 0, 0, false);
    }
    ferry_value y = ferry_matmul(inputs[0], inputs[1]);
    call->outputs[0] = is_given(inputs[2]) ? ferry_add(y, inputs[2]) : y;
}

/* Its weights are [directions, inputs, gates], with scales for each direction or each gate. Its
 * activations stay in floats, where ONNX Runtime quantises them anew at each step. */
static void lstm(onnx_call *call) {
    for (size_t i = 0; i < call->node->input_count; i++) {
        bool by_gate =
            node_part(call->node, i) != PART_OTHER && i > 2 && rank_of(call->inputs[i]) == 2;
        call->inputs[i] = by_gate ? ferry_unsqueeze(call->inputs[i], 1) : call->inputs[i];
    }
    real_call real;
    if (begin_real(&real, call, 0, 0)) {
        real.call.inputs[1] = ferry_transpose(real.call.inputs[1], 1, 2);
        real.call.inputs[2] = ferry_transpose(real.call.inputs[2], 1, 2);
        end_real(&real);
    }
}

#define QLINEAR(name, most, build, attributes, letters)                                            \
    {                                                                                              \
        MICROSOFT "QLinear" name, 2, (most), (build), (attributes),                                \
            .parts = (letters), .in_floats = (name), .costly = true                                \
    }
#define UNARY(name, build, attributes) QLINEAR(name, 5, build, attributes, "qszrz")
#define BINARY(name) QLINEAR(name, 8, plain, NULL, "qszqszrz")

const onnx_op onnx_quantized_ops[] = {
    {"QLinearConv", 8, 9, conv, CONV_ATTRIBUTES, .parts = "qszqszrz", .in_floats = "Conv",
     .costly = true},
    {"QLinearMatMul", 8, 8, plain, .parts = "qszqszrz", .in_floats = "MatMul", .costly = true},
    {MICROSOFT "DynamicQuantizeLSTM", 3, 12, lstm,
     "activations activation_alpha activation_beta clip direction hidden_size input_forget",
     .extra_outputs = 2, .parts = ".qq.....szsz", .in_floats = "LSTM", .costly = true},
    {MICROSOFT "DynamicQuantizeMatMul", 3, 5, matmul_and_bias, .parts = ".qsz",
     .in_floats = "MatMul", .costly = true},
    {MICROSOFT "MatMulIntegerToFloat", 4, 7, matmul_and_bias, .parts = "qqsszz",
     .in_floats = "MatMul", .costly = true},
    {MICROSOFT "QAttention", 5, 9, plain,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     .extra_outputs = 1, .parts = "qq.ss.zz", .in_floats = MICROSOFT "Attention", .costly = true},
    {MICROSOFT "QEmbedLayerNormalization", 1, 18, plain, "epsilon mask_index_type",
     .extra_outputs = 1, .parts = "..qqqqq.ssssszzzzz",
     .in_floats = MICROSOFT "EmbedLayerNormalization", .costly = true},
    {MICROSOFT "QGemm", 6, 9, gemm, "alpha transA transB", .parts = "qszqsz.rz",
     .in_floats = "Gemm", .costly = true},
    BINARY("Add"),
    UNARY("AveragePool", pool,
          "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"),
    {MICROSOFT "QLinearConcat", 5, MANY, plain, "axis", .parts = "rzqsz", .in_floats = "Concat",
     .costly = true},
    UNARY("GlobalAveragePool", pool, "channels_last"),
    UNARY("LeakyRelu", plain, "alpha"),
    BINARY("Mul"),
    UNARY("Sigmoid", plain, NULL),
    UNARY("Softmax", softmax, "axis opset"),
    {MICROSOFT "QLinearWhere", 9, 9, plain, .parts = ".qszqszrz", .in_floats = "Where",
     .costly = true},
    {0}};
