#include "formats/onnx/ops/table.h"

#include <string.h>

static const onnx_op *const FAMILIES[] = {
    onnx_source_ops,    onnx_elementwise_ops, onnx_shape_ops,
    onnx_product_ops,   onnx_index_ops,       onnx_reduce_ops,
    onnx_window_ops,    onnx_norm_ops,        onnx_control_ops,
    onnx_attention_ops, onnx_recurrent_ops,   onnx_resize_ops,
    onnx_einsum_ops,    onnx_loss_ops,        onnx_loop_ops,
    onnx_sampling_ops,  onnx_fused_ops,       onnx_fused_attention_ops,
    onnx_quantize_ops,  onnx_quantized_ops};

const onnx_op *onnx_op_find(const char *name) {
    for (size_t family = 0; family < COUNT_OF(FAMILIES); family++) {
        for (const onnx_op *op = FAMILIES[family]; op->name; op++) {
            if (strcmp(op->name, name) == 0) {
                return op;
            }
        }
    }
    return NULL;
}

const onnx_op *onnx_op_at(size_t index) {
    for (size_t family = 0; family < COUNT_OF(FAMILIES); family++) {
        for (const onnx_op *op = FAMILIES[family]; op->name; op++) {
            if (index-- == 0) {
                return op;
            }
        }
    }
    return NULL;
}

void build_op(onnx_call *call, const onnx_op *op) {
    if (op->build) {
        op->build(call);
    } else if (op->unary) {
        call->outputs[0] = op->unary(call->inputs[0]);
    } else {
        /* Max, Min and Sum take any number of inputs. */
        call->outputs[0] = call->inputs[0];
        for (size_t i = 1; i < call->node->input_count; i++) {
            call->outputs[0] = op->binary(call->outputs[0], call->inputs[i]);
        }
    }
}
