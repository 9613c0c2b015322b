/* Each file here has one family of ONNX's ops, and ends with their table. */
#ifndef FERRY_FORMATS_ONNX_OPS_TABLE_H
#define FERRY_FORMATS_ONNX_OPS_TABLE_H

#include "formats/onnx/call.h"

/* Each ends with an op that has no name. */
extern const onnx_op onnx_attention_ops[], onnx_control_ops[], onnx_einsum_ops[],
    onnx_elementwise_ops[], onnx_index_ops[], onnx_loop_ops[], onnx_fused_ops[],
    onnx_fused_attention_ops[], onnx_sampling_ops[], onnx_loss_ops[], onnx_norm_ops[],
    onnx_product_ops[], onnx_recurrent_ops[], onnx_reduce_ops[], onnx_resize_ops[],
    onnx_shape_ops[], onnx_source_ops[], onnx_window_ops[], onnx_quantize_ops[],
    onnx_quantized_ops[];

/* An op of another domain has the domain before its name. */
#define MICROSOFT "com.microsoft."

/* Builds the call by an op, which need not be its node's, from the inputs as they now are. */
void build_op(onnx_call *call, const onnx_op *op);
#define CONV_ATTRIBUTES "auto_pad dilations group kernel_shape pads strides"
/* The window of a convolution or, where `weight` is absent, of a pool. Returns call_ok. */
bool read_sliding_window(onnx_call *call, ferry_value weight, ferry_window *window);
/* Group norm of the first three inputs. Scale and bias have `per_group` numbers for each group. */
void normalise_groups(onnx_call *call, int64_t groups, int64_t per_group);

/* x * factor, with no node for a factor of 1. */
static inline ferry_value times(ferry_value x, double factor) {
    return factor == 1 ? x : scaled(x, factor);
}

/* The type to compute in, where a 16-bit float would lose too much. */
static inline ferry_type wide_type(ferry_type type) {
    return type == FERRY_F16 || type == FERRY_BF16 ? FERRY_F32 : type;
}

static inline ferry_value widened(ferry_value x) {
    return is_given(x) ? ferry_cast(x, wide_type(ferry_type_of(x))) : x;
}

/* `x` may be absent. */
static inline ferry_value cast_like(ferry_value x, ferry_value like) {
    return is_given(x) ? ferry_cast(x, ferry_type_of(like)) : x;
}

static inline ferry_value join(ferry_value first, ferry_value second, int axis) {
    return ferry_concat((ferry_value[]){first, second}, 2, axis);
}

/* [rows, columns] of each element's column less its row, as i64. */
static inline ferry_value diagonals(ferry_entry *entry, int64_t rows, int64_t columns) {
    return ferry_sub(ferry_arange(entry, FERRY_I64, columns),
                     ferry_unsqueeze(ferry_arange(entry, FERRY_I64, rows), 1));
}

#endif
