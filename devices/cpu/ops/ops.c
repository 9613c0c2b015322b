#include "devices/cpu/ops/ops.h"

#include "graph/ops/quantize.h"

#include <string.h>

#define TYPES_F32 FERRY_TYPE_BIT(FERRY_F32)

typedef struct tuned_op {
    const char *name;
    uint32_t types;
    op_planner *plan;
} tuned_op;

static const tuned_op tuned_ops[] = {
    {"matmul", TYPES_FLOAT, plan_matmul},
    {"leading_matmul", TYPES_F32, plan_leading_matmul},
    {"sum", TYPES_F32, plan_sum},
    {"mean", TYPES_F32, plan_mean},
    {"max", TYPES_F32, plan_max},
    {"min", TYPES_F32, plan_min},
    {"softmax", TYPES_F32, plan_softmax},
    {"softmax_grad", TYPES_F32, plan_softmax},
    {"log_softmax", TYPES_F32, plan_log_softmax},
    {"log_softmax_grad", TYPES_F32, plan_log_softmax},
    {"cross_entropy", TYPES_F32, plan_cross_entropy},
    {"cross_entropy_grad", TYPES_F32, plan_cross_entropy},
    {"conv", TYPES_F32, plan_conv},
    {"conv_input_grad", TYPES_F32, plan_conv_input_grad},
    {"conv_weight_grad", TYPES_F32, plan_conv_weight_grad},
    {"max_pool", TYPES_F32, plan_max_pool},
    {"max_pool_grad", TYPES_F32, plan_max_pool_grad},
    {"average_pool", TYPES_F32, plan_average_pool},
    {"average_pool_grad", TYPES_F32, plan_average_pool_grad},
    {"batch_norm", TYPES_F32, plan_batch_norm},
    {"batch_norm_grad", TYPES_F32, plan_batch_norm_grad},
    {"layer_norm", TYPES_F32, plan_layer_norm},
    {"layer_norm_grad", TYPES_F32, plan_layer_norm_grad},
    {"rms_norm", TYPES_F32, plan_rms_norm},
    {"rms_norm_grad", TYPES_F32, plan_rms_norm_grad},
    {"attention", TYPES_F32, plan_attention},
    {"attention_grad", TYPES_F32, plan_attention_grad},
    {"grouped_attention", TYPES_F32, plan_attention},
    {"grouped_attention_grad", TYPES_F32, plan_attention_grad},
    {"copy", TYPES_ALL, plan_copy},
    {"write_view", TYPES_ALL, plan_write_view},
    {"concat", TYPES_ALL, plan_concat},
    {"embedding", TYPES_ALL, plan_embedding},
    {"embedding_grad", TYPES_F32, plan_embedding_grad},
    {"pad", TYPES_ALL, plan_pad},
    {"gather", TYPES_ALL, plan_gather},
    {"gather_grad", TYPES_F32, plan_gather_grad},
    {"gather_elements", TYPES_ALL, plan_gather_elements},
    {"scatter", TYPES_ALL, plan_scatter},
    {"argmax", TYPES_ALL, plan_argmax},
    {"argmin", TYPES_ALL, plan_argmin},
    {"cumsum", TYPES_F32, plan_cumsum},
#ifndef FERRY_WITHOUT_IMPORTER
    {"resample", TYPES_F32, plan_resample},
    {"resample_grad", TYPES_F32, plan_resample_grad},
    {"recurrence", TYPES_F32, plan_recurrence},
    {"recurrence_grad", TYPES_F32, plan_recurrence_grad},
#endif
    {"quantize", TYPES_BYTE, plan_quantize},
    {"dequantize", TYPES_F32, plan_dequantize},
    {"dequantize_blocks", TYPES_F32, plan_dequantize_blocks},
    {"dynamic_quantize", TYPES_BYTE, plan_dynamic_quantize},
    {"quantized_conv", TYPES_ALL, plan_quantized_conv},
    {"quantized_matmul", TYPES_ALL, plan_quantized_matmul},
    {"dequantized_matmul", TYPES_F32, plan_dequantized_matmul},
    {"quantized_add", TYPES_BYTE, plan_quantized_add},
    {"quantized_mean", TYPES_BYTE, plan_quantized_mean},
    {"quantized_max_pool", TYPES_BYTE, plan_quantized_max_pool},
};

static bool any_is_empty(const ferry_operand *operands, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (operand_count(&operands[index]) == 0) {
            return true;
        }
    }
    return false;
}

op_planner *tuned_planner(const ferry_node *node) {
    if (node->custom || any_is_empty(node->inputs, node->input_count) ||
        any_is_empty(node->outputs, node->output_count)) {
        return NULL;
    }
    if (op_of_node(node)->traits & OP_UPDATE) {
        return node->outputs[0].type == FERRY_F32 ? plan_update : NULL;
    }
    for (const tuned_op *op = tuned_ops; op < tuned_ops + COUNT_OF(tuned_ops); op++) {
        if (strcmp(op->name, node->op) == 0) {
            return type_is(node->outputs[0].type, op->types) ? op->plan : NULL;
        }
    }
    return NULL;
}

bool plan_tuned(cpu_planner *planner) {
    op_planner *plan = tuned_planner(planner->node);
    return plan && plan(planner);
}
