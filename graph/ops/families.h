/* Each file here defines a family of ops: descriptors, rules and builders side by side, and an
 * array of the descriptors that ends with NULL. The table in families.c lists the arrays. */
#ifndef FERRY_GRAPH_OPS_FAMILIES_H
#define FERRY_GRAPH_OPS_FAMILIES_H

#include "graph/op.h"

typedef struct op_family {
    const char *title; /* in docs/ops.md */
    const op_descriptor *const *ops;
} op_family;

/* Every family in turn, then NULL. */
const op_family *op_family_at(size_t index);

extern const op_descriptor *const view_ops[];
extern const op_descriptor *const storage_ops[];
extern const op_descriptor *const source_ops[];
extern const op_descriptor *const arithmetic_ops[];
extern const op_descriptor *const function_ops[];
extern const op_descriptor *const inverse_ops[];
extern const op_descriptor *const logic_ops[];
extern const op_descriptor *const activation_ops[];
extern const op_descriptor *const hard_swish_ops[];
extern const op_descriptor *const complex_ops[];
extern const op_descriptor *const matmul_ops[];
extern const op_descriptor *const reduction_ops[];
extern const op_descriptor *const ranking_ops[];
extern const op_descriptor *const softmax_ops[];
extern const op_descriptor *const loss_ops[];
extern const op_descriptor *const attention_ops[];
extern const op_descriptor *const conv_ops[];
extern const op_descriptor *const pool_ops[];
extern const op_descriptor *const batch_norm_ops[];
extern const op_descriptor *const row_norm_ops[];
extern const op_descriptor *const indexing_ops[];
extern const op_descriptor *const joining_ops[];
extern const op_descriptor *const quantize_ops[];
extern const op_descriptor *const quantized_ops[];
extern const op_descriptor *const optimizer_ops[]; /* in the order of ferry_algorithm */

extern const op_descriptor op_conv, op_matmul, op_max_pool, op_mean, op_embedding, op_gather;
extern const op_descriptor op_mul, op_clamp, op_relu, op_cast, op_full, op_add, op_log_softmax;
extern const op_descriptor op_dropout, op_dropout_share;
extern const op_descriptor op_leading_matmul, op_slice;

#endif
