/* The planners of the ops that have tuned kernels. */
#ifndef FERRY_DEVICES_CPU_OPS_OPS_H
#define FERRY_DEVICES_CPU_OPS_OPS_H

#include "devices/cpu/plan.h"

/* Adds the dispatches of planner->node, or returns false to leave it to its reference kernel. */
bool plan_tuned(cpu_planner *planner);
/* The same for a custom op that has a kernel for `cpu`. */
bool plan_custom(cpu_planner *planner);

/* Each is as plan_tuned, for a node that has no empty operand and whose first output has one of the
 * types that ops.c lists. */
typedef bool op_planner(cpu_planner *planner);

/* The one that plan_tuned would call for the node, or NULL. */
op_planner *tuned_planner(const ferry_node *node);

op_planner plan_matmul, plan_leading_matmul;
op_planner plan_sum, plan_mean, plan_max, plan_min;
op_planner plan_softmax, plan_log_softmax, plan_cross_entropy;
op_planner plan_update;
op_planner plan_conv, plan_conv_input_grad, plan_conv_weight_grad;
op_planner plan_max_pool, plan_max_pool_grad, plan_average_pool, plan_average_pool_grad;
op_planner plan_batch_norm, plan_batch_norm_grad;
op_planner plan_layer_norm, plan_layer_norm_grad, plan_rms_norm, plan_rms_norm_grad;
op_planner plan_attention, plan_attention_grad;
op_planner plan_copy, plan_write_view, plan_concat, plan_pad;
op_planner plan_embedding, plan_embedding_grad, plan_gather, plan_gather_grad;
op_planner plan_gather_elements, plan_scatter;
op_planner plan_resample, plan_resample_grad, plan_recurrence, plan_recurrence_grad;
op_planner plan_argmax, plan_argmin, plan_cumsum;
op_planner plan_quantize, plan_dequantize, plan_dequantize_blocks, plan_dynamic_quantize;
op_planner plan_quantized_conv, plan_quantized_depthwise, plan_quantized_matmul;
op_planner plan_quantized_add, plan_quantized_mean, plan_quantized_max_pool;
op_planner plan_dequantized_matmul;

/* Adds a dispatch that copies an input's elements to as many places in an output. */
void plan_move(cpu_planner *planner, const ferry_operand *from, const ferry_operand *to);

#endif
