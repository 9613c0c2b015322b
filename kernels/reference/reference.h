/* The reference kernels: what each op means, written to be checked by eye. They take every type
 * that their op does, and compute reals in double. Each result is rounded once, but for those that
 * store_add builds up. The descriptors in graph/ops/ give each one's inputs and attributes. */
#ifndef FERRY_KERNELS_REFERENCE_REFERENCE_H
#define FERRY_KERNELS_REFERENCE_REFERENCE_H

#include "kernels/kernel.h"

typedef void row_function(const kernel_row *row);
typedef bool node_function(const kernel_call *call);

/* sources.c */
row_function reference_full, reference_arange, reference_cast, reference_dropout;

/* arithmetic.c */
row_function reference_add, reference_sub, reference_mul, reference_div, reference_mod,
    reference_fmod, reference_pow, reference_maximum, reference_minimum, reference_clamp,
    reference_complex_mul;

/* functions.c */
row_function reference_neg, reference_abs, reference_sign, reference_floor, reference_ceil,
    reference_round, reference_exp, reference_expm1, reference_log, reference_log1p, reference_sqrt,
    reference_rsqrt, reference_sin, reference_cos, reference_erf, reference_erfc, reference_asin,
    reference_acos, reference_atan, reference_asinh, reference_acosh, reference_atanh,
    reference_tanh, reference_sigmoid, reference_relu;

/* logic.c */
row_function reference_equal, reference_not_equal, reference_less, reference_less_equal,
    reference_logical_and, reference_logical_or, reference_logical_not, reference_where;

/* matmul.c */
node_function reference_matmul, reference_leading_matmul;

/* reductions.c */
node_function reference_sum, reference_mean, reference_prod, reference_max, reference_min,
    reference_argmax, reference_argmin, reference_cumsum, reference_arg_top_k;

/* softmax.c */
node_function reference_softmax, reference_softmax_grad, reference_log_softmax,
    reference_log_softmax_grad, reference_cross_entropy, reference_cross_entropy_grad;

/* attention.c */
node_function reference_attention, reference_attention_grad;

/* conv.c */
node_function reference_conv, reference_conv_input_grad, reference_conv_weight_grad;

/* pools.c */
node_function reference_max_pool, reference_argmax_pool, reference_max_pool_grad,
    reference_average_pool, reference_average_pool_grad;

/* norms.c */
node_function reference_batch_norm, reference_batch_norm_grad, reference_layer_norm,
    reference_layer_norm_grad, reference_rms_norm, reference_rms_norm_grad;

/* indexing.c */
node_function reference_embedding, reference_embedding_grad, reference_gather,
    reference_gather_grad, reference_gather_elements, reference_scatter;

/* joining.c */
node_function reference_concat, reference_pad;

#endif
