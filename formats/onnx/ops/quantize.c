/* Conversions to and from levels, and the products that work on levels as they are stored. */
#include "formats/onnx/ops/quantize.h"

#include "formats/onnx/quantized.h"

static ferry_value zero_of_type(onnx_call *call, ferry_type type) {
    return ferry_constant(call->entry, type, FERRY_SCALAR, &(int64_t){0});
}

ferry_value zero_points_or_zero(onnx_call *call, ferry_value zero_points, ferry_value levels) {
    return is_given(zero_points) ? zero_points : zero_of_type(call, ferry_type_of(levels));
}

static int64_t read_block_size(onnx_call *call, int64_t fallback, int64_t least) {
    int64_t size = integer_attribute(call, "block_size", fallback);
    if (size < least || size > UINT16_MAX) {
        call_fail(call, "its block size is %" PRId64 ", and not from %" PRId64 " to %d", size,
                  least, UINT16_MAX);
    }
    return call_ok(call) ? size : least;
}

/* With one scale, the axis need not exist. */
static int scales_axis(onnx_call *call, int64_t block_size) {
    return block_size || element_count(call->inputs[1]) != 1 ? axis_attribute(call, 1) : 0;
}

static void check_same_width(onnx_call *call, size_t zero_points) {
    call_require(call,
                 !is_given(call->inputs[zero_points]) ||
                     call_source(call, 0)->nibbles == call_source(call, zero_points)->nibbles ||
                     !model_stored(call->walk->model, call->node->inputs[0]),
                 "its zero points and its levels differ in their number of bits");
}

/* ---- Conversions ---- */

static void quantize(onnx_call *call) {
    int64_t code = integer_attribute(call, "output_dtype", 0);
    ferry_type type = FERRY_U8;
    bool nibbles = !onnx_element_type(code, &type) && onnx_stored_type(code, &type);
    type = code && !nibbles ? type_attribute(call, "output_dtype", type) : type;
    ferry_value x = call->inputs[0], zero_points = call->inputs[2];
    if (is_given(zero_points)) {
        call_require(call,
                     !code || (type == ferry_type_of(zero_points) &&
                               nibbles == call_source(call, 2)->nibbles),
                     "its zero points do not have the type of 'output_dtype'");
        nibbles = call_source(call, 2)->nibbles;
    }
    int64_t block_size = read_block_size(call, 0, 0);
    call->outputs[0] = ferry_quantize(
        ferry_type_of(x) == FERRY_I32 ? ferry_cast(x, FERRY_F32) : x, call->inputs[1],
        is_given(zero_points) ? zero_points : zero_of_type(call, type),
        scales_axis(call, block_size), block_size, nibbles ? 4 : 0);
}

static void dequantize(onnx_call *call) {
    ferry_value *inputs = call->inputs;
    int64_t block_size = read_block_size(call, 0, 0);
    check_same_width(call, 2);
    ferry_value y =
        ferry_dequantize(inputs[0], inputs[1], zero_points_or_zero(call, inputs[2], inputs[0]),
                         scales_axis(call, block_size), block_size, call_source(call, 0)->packed);
    call->outputs[0] = integer_attribute(call, "output_dtype", 0)
                           ? ferry_cast(y, type_attribute(call, "output_dtype", FERRY_F32))
                           : y;
}

static void dynamic_quantize(onnx_call *call) {
    build_node(NULL, &op_dynamic_quantize, (ferry_value[]){widened(call->inputs[0])}, 1, NULL,
               call->outputs);
}

/* ---- Sums of integers ---- */

/* Input `index` and its zero points, which come two later, as a tensor whose scales are 1. */
static void take_unscaled(onnx_call *call, size_t index, ferry_value *parts) {
    ferry_value zero_points = zero_points_or_zero(call, call->inputs[index + 2], parts[0]);
    int64_t count = element_count(zero_points);
    parts[2] = ferry_reshape(zero_points, FERRY_SHAPE(count));
    parts[1] = ferry_full(call->entry, FERRY_F32, FERRY_SHAPE(count), 1);
}

static ferry_value integer_product(onnx_call *call, const op_descriptor *op, ferry_value x,
                                   int64_t channels, const ferry_attribute *attributes) {
    ferry_value inputs[PRODUCT_Y_SCALE] = {[PRODUCT_X] = x, [PRODUCT_W] = call->inputs[1]};
    take_unscaled(call, 0, &inputs[PRODUCT_X]);
    take_unscaled(call, 1, &inputs[PRODUCT_W]);
    const int32_t *zeros = call_check_shape(call, &FERRY_SHAPE(channels, 1 << 16))
                               ? CALL_ARRAY(call, int32_t, channels)
                               : NULL;
    if (!call_ok(call)) {
        return FERRY_NONE;
    }
    inputs[PRODUCT_BIAS] = ferry_constant(call->entry, FERRY_I32, FERRY_SHAPE(channels), zeros);
    return build_node(NULL, op, inputs, COUNT_OF(inputs), attributes, NULL);
}

static void conv_integer(onnx_call *call) {
    ferry_window window;
    if (read_sliding_window(call, call->inputs[1], &window)) {
        ferry_value y = integer_product(
            call, &op_quantized_conv, move_channels(call->inputs[0], true),
            length_of(call->inputs[1], 0),
            ATTRIBUTES(LIST(window.stride), LIST(window.padding), LIST(window.padding_after),
                       LIST(window.dilation), INTEGER(window.groups), INTEGER(0), INTEGER(0),
                       INTEGER(true)));
        call->outputs[0] = move_channels(y, false);
    }
}

static ferry_value less_zero_points(onnx_call *call, size_t index) {
    ferry_value levels = call->inputs[index];
    ferry_value zero_points = zero_points_or_zero(call, call->inputs[index + 2], levels);
    call_require(call,
                 type_is(ferry_type_of(levels), TYPES_BYTE) &&
                     ferry_type_of(zero_points) == ferry_type_of(levels),
                 "each operand and its zero points must be both i8 or both u8");
    bool by_row = index == 0 && rank_of(zero_points) == 1 && rank_of(levels) > 1;
    zero_points = by_row ? ferry_unsqueeze(zero_points, 1) : zero_points;
    return ferry_sub(ferry_cast(levels, FERRY_I32), ferry_cast(zero_points, FERRY_I32));
}

static void matmul_integer(onnx_call *call) {
    ferry_value *inputs = call->inputs, a = inputs[0];
    ferry_shape shape = ferry_shape_of(a);
    if (shape.rank < 2 || rank_of(inputs[1]) < 2 || element_count(inputs[2]) > 1 ||
        (element_count(inputs[3]) > 1 && element_count(inputs[3]) != length_of(inputs[1], -1))) {
        call->outputs[0] = ferry_matmul(less_zero_points(call, 0), less_zero_points(call, 1));
        return;
    }
    bool one_matrix = rank_of(inputs[1]) == 2;
    if (one_matrix) {
        a = ferry_reshape(a, FERRY_SHAPE(span_of(&shape, 0, shape.rank - 1), length_of(a, -1)));
    }
    int64_t columns = length_of(inputs[1], -1);
    ferry_value y = integer_product(call, &op_quantized_matmul, a, columns,
                                    ATTRIBUTES(INTEGER(0), INTEGER(0), INTEGER(0), INTEGER(true)));
    call->outputs[0] = one_matrix ? ferry_reshape(y, shape_with(shape, -1, columns)) : y;
}

/* ---- Weights in blocks ---- */

static bool read_bits(onnx_call *call) {
    int64_t bits = integer_attribute(call, "bits", 4);
    if (bits != 4 && bits != 8) {
        call_fail(call, "Ferry takes weights of 4 or 8 bits, not %" PRId64, bits);
    }
    return bits == 4;
}

/* Zero points of 4 bits, of which each row starts a new byte, as `shape` with one to a byte. */
static ferry_value unpack_rows(onnx_call *call, size_t input, ferry_shape shape) {
    int64_t length = shape.dims[shape.rank - 1], bytes = (length + 1) / 2;
    int64_t rows = span_of(&shape, 0, shape.rank - 1);
    if (ferry_type_of(call->inputs[input]) != FERRY_U8 ||
        element_count(call->inputs[input]) != rows * bytes) {
        return call_fail(call, "its zero points must be %" PRId64 " bytes, for blocks of shape %s",
                         rows * bytes, shape_phrase(&shape).text);
    }
    const uint8_t *packed = constant_input(call, input);
    uint8_t *unpacked = packed ? CALL_ARRAY(call, uint8_t, rows * length) : NULL;
    for (int64_t row = 0; unpacked && length && row < rows; row++) {
        unpack_nibbles(packed + row * bytes, false, length, unpacked + row * length);
    }
    return call_ok(call) ? ferry_constant(call->entry, FERRY_U8, shape, unpacked) : FERRY_NONE;
}

static ferry_value middle_level(onnx_call *call, bool nibbles) {
    return ferry_constant(call->entry, FERRY_U8, FERRY_SCALAR, &(uint8_t){nibbles ? 8 : 128});
}

static ferry_value one_for_each_block(onnx_call *call, size_t input, const char *noun,
                                      const ferry_shape *blocks) {
    if (element_count(call->inputs[input]) != ferry_shape_count(blocks)) {
        return call_fail(call, "it has %" PRId64 " %s, but its block size gives blocks of shape %s",
                         element_count(call->inputs[input]), noun, shape_phrase(blocks).text);
    }
    return ferry_reshape(call->inputs[input], *blocks);
}

static void matmul_n_bits(onnx_call *call) {
    enum {
        A,
        LEVELS,
        SCALES,
        ZERO_POINTS,
        GROUPS,
        BIAS
    };
    ferry_value *inputs = call->inputs;
    bool nibbles = read_bits(call);
    int64_t size = read_block_size(call, 0, 16), depth = integer_attribute(call, "K", 0);
    int64_t columns = integer_attribute(call, "N", 0);
    call_require(call, (size & (size - 1)) == 0, "its block size is not a power of two");
    call_require(call, !is_given(inputs[GROUPS]), "Ferry lacks 'g_idx'");
    if (!call_require(call, depth > 0 && depth == length_of(inputs[A], -1) && columns > 0,
                      "'K' must be the length of its input's rows, and 'N' above 0") ||
        !call_check_shape(call, &FERRY_SHAPE(columns, depth + size))) {
        return;
    }
    ferry_shape blocks = FERRY_SHAPE(columns, (depth + size - 1) / size);
    int64_t padded = blocks.dims[1] * size, bytes = nibbles ? padded / 2 : padded;
    if (ferry_type_of(inputs[LEVELS]) != FERRY_U8 ||
        element_count(inputs[LEVELS]) != columns * bytes) {
        call_fail(call, "with a block size of %" PRId64 ", its weights must be %" PRId64 " bytes",
                  size, columns * bytes);
        return;
    }
    ferry_value scales = widened(one_for_each_block(call, SCALES, "scales", &blocks));
    ferry_value zero_points = inputs[ZERO_POINTS], offsets = FERRY_NONE;
    if (!is_given(zero_points)) {
        zero_points = middle_level(call, nibbles);
    } else if (type_is(ferry_type_of(zero_points), TYPES_FLOAT)) {
        offsets = widened(one_for_each_block(call, ZERO_POINTS, "zero points", &blocks));
        zero_points = zero_of_type(call, FERRY_U8);
    } else {
        zero_points = nibbles ? unpack_rows(call, ZERO_POINTS, blocks)
                              : one_for_each_block(call, ZERO_POINTS, "zero points", &blocks);
    }
    ferry_value weights =
        ferry_dequantize(ferry_reshape(inputs[LEVELS], FERRY_SHAPE(columns, bytes)), scales,
                         zero_points, 1, size, nibbles);
    ferry_shape shape = ferry_shape_of(inputs[A]), none = {.rank = shape.rank};
    ferry_value a = widened(inputs[A]);
    a = padded == depth ? a
                        : ferry_pad(a, none, shape_with(none, -1, padded - depth),
                                    FERRY_PAD_CONSTANT, FERRY_NONE);
    ferry_value y = ferry_linear(a, weights, widened(inputs[BIAS]));
    /* A zero point between levels takes the same from each weight of its block. */
    if (is_given(offsets)) {
        ferry_value grouped = ferry_reshape(a, FERRY_SHAPE(-1, blocks.dims[1], size));
        ferry_value sums = ferry_reshape(ferry_sum(grouped, FERRY_AXES(2), false),
                                         shape_with(shape, -1, blocks.dims[1]));
        y = ferry_sub(y, ferry_linear(sums, ferry_mul(offsets, scales), FERRY_NONE));
    }
    call->outputs[0] = cast_like(y, inputs[A]);
}

/* Only the slices that are looked up are dequantised. */
static void gather_blocks(onnx_call *call) {
    ferry_value *inputs = call->inputs, zero_points = inputs[3];
    int rank = rank_of(inputs[0]);
    int axis = checked_axis(call, integer_attribute(call, "gather_axis", 0), rank);
    int blocked = checked_axis(call, integer_attribute(call, "quantize_axis", 1), rank);
    int64_t size = read_block_size(call, 128, 16);
    bool typed = call_source(call, 0)->nibbles;
    bool packed = typed ? call_source(call, 0)->packed : read_bits(call);
    if (!call_require(call, axis < blocked && rank_of(inputs[2]) == rank,
                      "Ferry gathers only along an axis before that of the blocks")) {
        return;
    }
    check_same_width(call, 3);
    if (!is_given(zero_points)) {
        zero_points =
            typed ? zero_points_or_zero(call, zero_points, inputs[0]) : middle_level(call, packed);
    } else {
        zero_points =
            packed && !typed ? unpack_rows(call, 3, ferry_shape_of(inputs[2])) : zero_points;
        zero_points = ferry_gather(zero_points, axis, inputs[1]);
    }
    call_require(call, length_of(inputs[2], axis) == length_of(inputs[0], axis),
                 "its scales do not fit its levels");
    call->outputs[0] = ferry_dequantize(ferry_gather(inputs[0], axis, inputs[1]),
                                        ferry_gather(inputs[2], axis, inputs[1]), zero_points,
                                        blocked + rank_of(inputs[1]) - 1, size, packed);
}

#define QUANTIZE(name)                                                                             \
    { name, 2, 3, quantize, "axis block_size output_dtype precision saturate", .parts = ".rz" }
#define DEQUANTIZE(name)                                                                           \
    {                                                                                              \
        name, 2, 3, dequantize, "axis block_size output_dtype", .parts = "qsz",                    \
                                                                .takes_nibbles = true              \
    }

const onnx_op onnx_quantize_ops[] = {
    {"ConvInteger", 2, 4, conv_integer, CONV_ATTRIBUTES, .parts = "qqzz", .costly = true},
    DEQUANTIZE("DequantizeLinear"),
    {"DynamicQuantizeLinear", 1, 1, dynamic_quantize, .parts = ".", .extra_outputs = 2},
    {"MatMulInteger", 2, 4, matmul_integer, .parts = "qqzz", .costly = true},
    QUANTIZE("QuantizeLinear"),
    DEQUANTIZE(MICROSOFT "DequantizeLinear"),
    {MICROSOFT "GatherBlockQuantized", 3, 4, gather_blocks,
     "bits block_size gather_axis quantize_axis", .parts = "q.bz", .takes_nibbles = true},
    {MICROSOFT "MatMulNBits", 3, 6, matmul_n_bits, "K N accuracy_level bits block_size",
     .parts = ".qbz", .costly = true},
    QUANTIZE(MICROSOFT "QuantizeLinear"),
    {0}};
