/* The reference kernels: what each op means, written to be checked by eye. They take every type
 * that their op does, and compute reals in double. Each result is rounded once, but for those that
 * store_add builds up. The descriptors in graph/ops/ give each one's inputs and attributes. */
#ifndef FERRY_KERNELS_REFERENCE_REFERENCE_H
#define FERRY_KERNELS_REFERENCE_REFERENCE_H

#include "kernels/kernel.h"

/* sources.c */
void reference_full(const kernel_row *row);
void reference_arange(const kernel_row *row);
void reference_cast(const kernel_row *row);
void reference_dropout(const kernel_row *row);

/* arithmetic.c */
void reference_add(const kernel_row *row);
void reference_sub(const kernel_row *row);
void reference_mul(const kernel_row *row);
void reference_div(const kernel_row *row);
void reference_mod(const kernel_row *row);
void reference_fmod(const kernel_row *row);
void reference_pow(const kernel_row *row);
void reference_maximum(const kernel_row *row);
void reference_minimum(const kernel_row *row);
void reference_clamp(const kernel_row *row);
void reference_complex_mul(const kernel_row *row);

/* functions.c */
void reference_neg(const kernel_row *row);
void reference_abs(const kernel_row *row);
void reference_sign(const kernel_row *row);
void reference_floor(const kernel_row *row);
void reference_ceil(const kernel_row *row);
void reference_round(const kernel_row *row);
void reference_exp(const kernel_row *row);
void reference_expm1(const kernel_row *row);
void reference_log(const kernel_row *row);
void reference_log1p(const kernel_row *row);
void reference_sqrt(const kernel_row *row);
void reference_rsqrt(const kernel_row *row);
void reference_sin(const kernel_row *row);
void reference_cos(const kernel_row *row);
void reference_erf(const kernel_row *row);
void reference_erfc(const kernel_row *row);
void reference_asin(const kernel_row *row);
void reference_acos(const kernel_row *row);
void reference_atan(const kernel_row *row);
void reference_asinh(const kernel_row *row);
void reference_acosh(const kernel_row *row);
void reference_atanh(const kernel_row *row);
void reference_tanh(const kernel_row *row);
void reference_sigmoid(const kernel_row *row);
void reference_relu(const kernel_row *row);

/* logic.c */
void reference_equal(const kernel_row *row);
void reference_not_equal(const kernel_row *row);
void reference_less(const kernel_row *row);
void reference_less_equal(const kernel_row *row);
void reference_logical_and(const kernel_row *row);
void reference_logical_or(const kernel_row *row);
void reference_logical_not(const kernel_row *row);
void reference_where(const kernel_row *row);

/* matmul.c */
bool reference_matmul(const kernel_call *call);

/* reductions.c */
bool reference_sum(const kernel_call *call);
bool reference_mean(const kernel_call *call);
bool reference_prod(const kernel_call *call);
bool reference_max(const kernel_call *call);
bool reference_min(const kernel_call *call);
bool reference_argmax(const kernel_call *call);
bool reference_argmin(const kernel_call *call);
bool reference_cumsum(const kernel_call *call);
bool reference_arg_top_k(const kernel_call *call);

/* softmax.c */
bool reference_softmax(const kernel_call *call);
bool reference_softmax_grad(const kernel_call *call);
bool reference_log_softmax(const kernel_call *call);
bool reference_log_softmax_grad(const kernel_call *call);
bool reference_cross_entropy(const kernel_call *call);
bool reference_cross_entropy_grad(const kernel_call *call);

/* attention.c */
bool reference_attention(const kernel_call *call);
bool reference_attention_grad(const kernel_call *call);

/* conv.c */
bool reference_conv(const kernel_call *call);
bool reference_conv_input_grad(const kernel_call *call);
bool reference_conv_weight_grad(const kernel_call *call);

/* pools.c */
bool reference_max_pool(const kernel_call *call);
bool reference_argmax_pool(const kernel_call *call);
bool reference_max_pool_grad(const kernel_call *call);
bool reference_average_pool(const kernel_call *call);
bool reference_average_pool_grad(const kernel_call *call);

/* norms.c */
bool reference_batch_norm(const kernel_call *call);
bool reference_batch_norm_grad(const kernel_call *call);
bool reference_layer_norm(const kernel_call *call);
bool reference_layer_norm_grad(const kernel_call *call);
bool reference_rms_norm(const kernel_call *call);
bool reference_rms_norm_grad(const kernel_call *call);

/* indexing.c */
bool reference_embedding(const kernel_call *call);
bool reference_embedding_grad(const kernel_call *call);
bool reference_gather(const kernel_call *call);
bool reference_gather_grad(const kernel_call *call);
bool reference_gather_elements(const kernel_call *call);
bool reference_scatter(const kernel_call *call);

/* joining.c */
bool reference_concat(const kernel_call *call);
bool reference_pad(const kernel_call *call);

#endif
