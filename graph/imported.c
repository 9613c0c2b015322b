#include "graph/imported.h"

#include "graph/program.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A name that differs from ONNX's only in its letter case is not repeated. */
static const imported_op OPS[] = {
    {"Abs", .paddle = ""},
    {"Acos", .paddle = ""},
    {"Acosh", .paddle = ""},
    {"Add", .paddle = "elementwise_add grad_add"},
    {"AffineGrid", .paddle = "affine_grid"},
    {"And", .paddle = "logical_and bitwise_and"},
    {"ArgMax", .paddle = "arg_max"},
    {"ArgMin", .paddle = "arg_min"},
    {"Asin", .paddle = ""},
    {"Asinh", .paddle = ""},
    {"Atan", .paddle = "atan2"},
    {"Atanh", .paddle = ""},
    {"Attention",
     .paddle =
         "flash_attn fused_attention memory_efficient_attention scaled_dot_product_attention"},
    {"AveragePool", .paddle = "pool2d pool3d avg_pool avg_pool1d avg_pool2d avg_pool3d"},
    {"BatchNormalization", .paddle = "batch_norm sync_batch_norm"},
    {"Cast", .paddle = ""},
    {"CastLike", .paddle = "cast"},
    {"Ceil", .paddle = ""},
    {"Celu", .paddle = ""},
    {"Clip", .paddle = "relu6 hardtanh brelu"},
    {"Col2Im", .paddle = "fold"},
    {"Concat", .paddle = "stack roll"},
    {"ConcatFromSequence", .paddle = "concat stack array_to_tensor"},
    {"Constant", .paddle = "assign_value"},
    {"ConstantOfShape", .paddle = "fill_constant full full_like fill_any_like"},
    {"Conv", .paddle = "conv1d conv2d conv3d depthwise_conv2d"},
    {"ConvInteger", .paddle = "conv1d conv2d conv3d depthwise_conv2d"},
    {"ConvTranspose",
     .paddle = "conv_transpose conv2d_transpose conv3d_transpose depthwise_conv2d_transpose"},
    {"Cos", .paddle = ""},
    {"Cosh", .paddle = ""},
    {"CumSum", .paddle = ""},
    {"DepthToSpace", .paddle = "pixel_shuffle"},
    {"DequantizeLinear", .paddle = "dequantize_linear"},
    {"Div", .paddle = "divide elementwise_div"},
    {"Dropout", .paddle = "dropout_nd"},
    {"DynamicQuantizeLinear", .paddle = "quantize_linear"},
    {"Einsum", .paddle = ""},
    {"Elu", .paddle = ""},
    {"Equal", .paddle = ""},
    {"Erf", .paddle = ""},
    {"Erfc", .paddle = ""},
    {"Exp", .paddle = ""},
    {"Expand", .paddle = "expand_v2 expand_as expand_as_v2 broadcast_to meshgrid"},
    {"EyeLike", .paddle = "eye"},
    {"Flatten", .paddle = "flatten2 flatten_contiguous_range"},
    {"Floor", .paddle = "floor_divide elementwise_floordiv"},
    {"GRU", .paddle = "rnn"},
    {"Gather", .paddle = "embedding lookup_table lookup_table_v2 index_select unfold"},
    {"GatherElements", .paddle = "take_along_axis index_sample"},
    {"GatherND", .paddle = "gather_nd"},
    {"Gelu", .paddle = ""},
    {"Gemm", .paddle = "matmul matmul_v2 addmm fc linear"},
    {"GlobalAveragePool", .paddle = "pool2d pool3d"},
    {"GlobalMaxPool", .paddle = "pool2d pool3d max_pool2d_with_index max_pool3d_with_index"},
    {"Greater", .paddle = "greater_than"},
    {"GreaterOrEqual", .paddle = "greater_equal"},
    {"GridSample", .paddle = "grid_sample grid_sampler"},
    {"GroupNormalization", .paddle = "group_norm"},
    {"HardSigmoid", .paddle = "hard_sigmoid"},
    {"HardSwish", .paddle = "hard_swish"},
    {"Hardmax", .paddle = ""},
    {"Identity", .paddle = "assign share_data"},
    {"If", .paddle = "conditional_block"},
    {"InstanceNormalization", .paddle = "instance_norm group_norm"},
    {"IsInf", .paddle = "isinf_v2"},
    {"IsNaN", .paddle = "isnan_v2"},
    {"LSTM", .paddle = "rnn cudnn_lstm"},
    {"LayerNormalization", .paddle = "layer_norm"},
    {"LeakyRelu", .paddle = "leaky_relu"},
    {"Less", .paddle = "less_than"},
    {"LessOrEqual", .paddle = "less_equal"},
    {"Log", .paddle = "log2 log10"},
    {"LogSoftmax", .paddle = "log_softmax"},
    {"Loop", .paddle = "while"},
    {"LpNormalization", .paddle = "norm p_norm"},
    {"MatMul", .paddle = "matmul_v2 bmm mv"},
    {"MatMulInteger", .paddle = "matmul matmul_v2"},
    {"Max", .paddle = "maximum elementwise_max"},
    {"MaxPool", .paddle = "pool2d pool3d max_pool1d max_pool2d max_pool3d max_pool2d_with_index "
                          "max_pool3d_with_index"},
    {"Mean", .paddle = ""},
    {"Min", .paddle = "minimum elementwise_min"},
    {"Mish", .paddle = ""},
    {"Mod", .paddle = "remainder elementwise_mod"},
    {"Mul", .paddle = "multiply elementwise_mul scale"},
    {"Neg", .paddle = ""},
    {"NegativeLogLikelihoodLoss", .paddle = "nll_loss"},
    {"Not", .paddle = "logical_not bitwise_not"},
    {"OneHot", .paddle = "one_hot one_hot_v2"},
    {"Or", .paddle = "logical_or bitwise_or"},
    {"PRelu", .paddle = ""},
    {"Pad", .paddle = "pad2d pad3d"},
    {"Pow", .paddle = "elementwise_pow square"},
    {"QLinearConv", .paddle = "conv1d conv2d conv3d depthwise_conv2d"},
    {"QLinearMatMul", .paddle = "matmul matmul_v2"},
    {"QuantizeLinear", .paddle = "quantize_linear"},
    {"RMSNormalization", .paddle = "rms_norm"},
    {"RNN", .paddle = ""},
    {"Range", .paddle = "arange"},
    {"Reciprocal", .paddle = ""},
    {"ReduceL1", .paddle = "p_norm l1_norm"},
    {"ReduceL2", .paddle = "p_norm frobenius_norm"},
    {"ReduceLogSum", .paddle = ""},
    {"ReduceLogSumExp", .paddle = "logsumexp"},
    {"ReduceMax", .paddle = "reduce_max max amax reduce_amax any reduce_any"},
    {"ReduceMean", .paddle = "reduce_mean mean mean_all"},
    {"ReduceMin", .paddle = "reduce_min min amin reduce_amin all reduce_all"},
    {"ReduceProd", .paddle = "reduce_prod prod"},
    {"ReduceSum", .paddle = "reduce_sum sum"},
    {"ReduceSumSquare", .paddle = "squared_l2_norm"},
    {"Relu", .paddle = ""},
    {"Reshape", .paddle = "reshape2"},
    {"Resize", .paddle = "interpolate nearest_interp nearest_interp_v2 linear_interp "
                         "linear_interp_v2 bilinear_interp bilinear_interp_v2 trilinear_interp "
                         "trilinear_interp_v2 bicubic_interp bicubic_interp_v2"},
    {"RotaryEmbedding", .paddle = "fused_rotary_position_embedding"},
    {"Round", .paddle = ""},
    {"Scan", .paddle = ""},
    {"Scatter", .paddle = "put_along_axis"},
    {"ScatterElements", .paddle = "set_value set_value_with_tensor put_along_axis index_add"},
    {"ScatterND", .paddle = "set_value set_value_with_tensor index_put scatter scatter_nd_add"},
    {"Selu", .paddle = ""},
    {"SequenceAt", .paddle = ""},
    {"SequenceConstruct", .paddle = ""},
    {"SequenceEmpty", .paddle = "create_array"},
    {"SequenceInsert", .paddle = "array_write"},
    {"SequenceLength", .paddle = ""},
    {"Shape", .paddle = "shape64"},
    {"Shrink", .paddle = "softshrink hardshrink hard_shrink"},
    {"Sigmoid", .paddle = ""},
    {"Sign", .paddle = ""},
    {"SimplifiedLayerNormalization", .paddle = "rms_norm"},
    {"Sin", .paddle = ""},
    {"Sinh", .paddle = ""},
    {"Size", .paddle = "numel"},
    {"Slice", .paddle = "strided_slice flip"},
    {"Softmax", .paddle = ""},
    {"SoftmaxCrossEntropyLoss", .paddle = "softmax_with_cross_entropy cross_entropy_with_softmax"},
    {"Softplus", .paddle = ""},
    {"Softsign", .paddle = ""},
    {"SpaceToDepth", .paddle = "pixel_unshuffle"},
    {"Split", .paddle = "split_with_num unbind unstack"},
    {"SplitToSequence", .paddle = "split split_with_num unbind unstack"},
    {"Sqrt", .paddle = ""},
    {"Squeeze", .paddle = "squeeze2"},
    {"Sub", .paddle = "subtract elementwise_sub"},
    {"Sum", .paddle = "add_n"},
    {"Swish", .paddle = "silu"},
    {"Tan", .paddle = ""},
    {"Tanh", .paddle = ""},
    {"ThresholdedRelu", .paddle = "thresholded_relu"},
    {"Tile", .paddle = "repeat_interleave"},
    {"TopK", .paddle = "top_k top_k_v2 argsort"},
    {"Transpose", .paddle = "transpose2"},
    {"Trilu", .paddle = "tril triu tril_triu"},
    {"Unsqueeze", .paddle = "unsqueeze2"},
    {"Upsample",
     .paddle = "interpolate nearest_interp nearest_interp_v2 bilinear_interp bilinear_interp_v2"},
    {"Where", .paddle = "masked_fill"},
    {"Xor", .paddle = "logical_xor bitwise_xor"},
    {"com.microsoft.Attention", .paddle = "fused_attention"},
    {"com.microsoft.BiasAdd", .paddle = ""},
    {"com.microsoft.BiasGelu", .paddle = "gelu"},
    {"com.microsoft.BiasSplitGelu", .paddle = ""},
    {"com.microsoft.DequantizeLinear", .paddle = "dequantize_linear"},
    {"com.microsoft.DynamicQuantizeLSTM", .paddle = "rnn"},
    {"com.microsoft.DynamicQuantizeMatMul", .paddle = "matmul matmul_v2"},
    {"com.microsoft.EmbedLayerNormalization", .paddle = "fused_embedding_eltwise_layernorm"},
    {"com.microsoft.FastGelu", .paddle = "gelu"},
    {"com.microsoft.FusedConv", .paddle = "conv2d depthwise_conv2d"},
    {"com.microsoft.FusedGemm", .paddle = "fc fused_gemm_epilogue"},
    {"com.microsoft.FusedMatMul", .paddle = "matmul matmul_v2"},
    {"com.microsoft.GatherBlockQuantized", .paddle = "embedding lookup_table lookup_table_v2"},
    {"com.microsoft.Gelu", .paddle = ""},
    {"com.microsoft.GemmFastGelu", .paddle = ""},
    {"com.microsoft.GroupNorm", .paddle = "group_norm"},
    {"com.microsoft.MatMulIntegerToFloat", .paddle = "matmul matmul_v2"},
    {"com.microsoft.MatMulNBits", .paddle = "matmul matmul_v2 weight_only_linear"},
    {"com.microsoft.MultiHeadAttention", .paddle = "flash_attn"},
    {"com.microsoft.NhwcConv", .paddle = "conv2d depthwise_conv2d"},
    {"com.microsoft.QAttention", .paddle = "fused_attention"},
    {"com.microsoft.QEmbedLayerNormalization", .paddle = ""},
    {"com.microsoft.QGemm", .paddle = "matmul matmul_v2"},
    {"com.microsoft.QLinearAdd", .paddle = "elementwise_add"},
    {"com.microsoft.QLinearAveragePool", .paddle = "pool2d pool3d"},
    {"com.microsoft.QLinearConcat", .paddle = ""},
    {"com.microsoft.QLinearGlobalAveragePool", .paddle = "pool2d pool3d"},
    {"com.microsoft.QLinearLeakyRelu", .paddle = "leaky_relu"},
    {"com.microsoft.QLinearMul", .paddle = "elementwise_mul multiply"},
    {"com.microsoft.QLinearSigmoid", .paddle = ""},
    {"com.microsoft.QLinearSoftmax", .paddle = ""},
    {"com.microsoft.QLinearWhere", .paddle = ""},
    {"com.microsoft.QuantizeLinear", .paddle = "quantize_linear"},
    {"com.microsoft.QuickGelu", .paddle = ""},
    {"com.microsoft.RotaryEmbedding", .paddle = "fused_rotary_position_embedding"},
    {"com.microsoft.SkipGroupNorm", .paddle = "group_norm"},
    {"com.microsoft.SkipLayerNormalization", .paddle = "layer_norm skip_layernorm"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", .paddle = "rms_norm"},
};

const imported_op *imported_op_at(size_t index) {
    return index < COUNT_OF(OPS) ? &OPS[index] : NULL;
}

static const char *paddle_names(const char *name) {
    for (size_t at = 0; at < COUNT_OF(OPS); at++) {
        if (strcmp(OPS[at].name, name) == 0) {
            return OPS[at].paddle;
        }
    }
    return "";
}

/* Each kind is in the program once, so that nodes can be compared by a pointer. */
static const imported_op *intern(ferry_program *program, const char *name, const char *part_of,
                                 const char *absorbed) {
    char key[272];
    (void)snprintf(key, sizeof key, "%.160s %.80s %" PRIx64, name, part_of,
                   (uint64_t)hash_bytes(absorbed, strlen(absorbed)));
    int32_t known = map_find_name(&program->imported_names, key);
    if (known >= 0) {
        return program->imported.items[known];
    }
    zone *zone = &program->zone;
    imported_op made = {zone_string(zone, name), paddle_names(name), zone_string(zone, part_of),
                        zone_string(zone, absorbed)};
    const imported_op *op = zone_copy(zone, &made, sizeof made);
    const char *kept = zone_string(zone, key);
    bool added =
        !zone->failed && VECTOR_PUSH(zone, &program->imported, op) &&
        map_put_name(zone, &program->imported_names, kept, (int32_t)program->imported.count - 1);
    return added ? op : NULL;
}

void imported_op_begin(ferry_entry *entry, const char *name, const char *part_of) {
    if (entry_ok(entry)) {
        entry->provenance.imported =
            name ? intern(entry->program, name, part_of ? part_of : "", "") : NULL;
    }
}

void imported_op_absorb(ferry_entry *entry, const char *names) {
    const imported_op *op = entry->provenance.imported;
    if (op && entry_ok(entry)) {
        entry->provenance.imported = intern(entry->program, op->name, op->part_of, names);
    }
}
