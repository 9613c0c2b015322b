/* Ops and layers. Part of ferry.h; program.h gives the rules that all builders follow.
 *
 * Operands of one op have one type: nothing is promoted, so use ferry_cast. */
#ifndef FERRY_OPS_H
#define FERRY_OPS_H

#include "program.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Sources and conversions ---- */

FERRY_API ferry_value ferry_full(ferry_entry *entry, ferry_type type, ferry_shape shape,
                                 double number);
/* 0, 1, ..., count - 1. */
FERRY_API ferry_value ferry_arange(ferry_entry *entry, ferry_type type, int64_t count);
FERRY_API ferry_value ferry_cast(ferry_value x, ferry_type type);

/* ---- Elementwise, with NumPy's broadcasting ---- */

FERRY_API ferry_value ferry_add(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_sub(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_mul(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_div(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_pow(ferry_value base, ferry_value exponent);
FERRY_API ferry_value ferry_maximum(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_minimum(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_neg(ferry_value x);
FERRY_API ferry_value ferry_abs(ferry_value x);
FERRY_API ferry_value ferry_exp(ferry_value x);
FERRY_API ferry_value ferry_log(ferry_value x);
FERRY_API ferry_value ferry_sqrt(ferry_value x);
FERRY_API ferry_value ferry_sin(ferry_value x);
FERRY_API ferry_value ferry_cos(ferry_value x);
FERRY_API ferry_value ferry_erf(ferry_value x);

FERRY_API ferry_value ferry_equal(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_not_equal(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_less(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_less_equal(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_greater(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_greater_equal(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_where(ferry_value condition, ferry_value if_true, ferry_value if_false);

FERRY_API ferry_value ferry_relu(ferry_value x);
FERRY_API ferry_value ferry_leaky_relu(ferry_value x, double slope);
FERRY_API ferry_value ferry_sigmoid(ferry_value x);
FERRY_API ferry_value ferry_tanh(ferry_value x);
FERRY_API ferry_value ferry_gelu(ferry_value x);
FERRY_API ferry_value ferry_silu(ferry_value x);

/* ---- Products and reductions ---- */

/* NumPy's matmul: leading axes broadcast, and an operand of rank 1 is a vector. */
FERRY_API ferry_value ferry_matmul(ferry_value a, ferry_value b);

/* An empty list of axes, which means all of them. */
#define FERRY_ALL_AXES FERRY_SCALAR

FERRY_API ferry_value ferry_sum(ferry_value x, ferry_axes axes, bool keep_axes);
FERRY_API ferry_value ferry_mean(ferry_value x, ferry_axes axes, bool keep_axes);
FERRY_API ferry_value ferry_max(ferry_value x, ferry_axes axes, bool keep_axes);
FERRY_API ferry_value ferry_min(ferry_value x, ferry_axes axes, bool keep_axes);
/* The first index of the greatest element, as i64. */
FERRY_API ferry_value ferry_argmax(ferry_value x, int axis, bool keep_axis);
FERRY_API ferry_value ferry_softmax(ferry_value x, int axis);
FERRY_API ferry_value ferry_log_softmax(ferry_value x, int axis);

/* ---- Losses: each is a mean, of rank 0 ---- */

/* `logits` is [..., classes], and `labels` holds one i64 or i32 for each row. */
FERRY_API ferry_value ferry_cross_entropy(ferry_value logits, ferry_value labels);
FERRY_API ferry_value ferry_mse(ferry_value prediction, ferry_value target);
FERRY_API ferry_value ferry_bce(ferry_value logits, ferry_value target);

/* ---- Layers: each declares its own parameters, and initialises them as PyTorch does ---- */

/* x @ weight^T + bias, with "NAME.weight" [outputs, inputs] and "NAME.bias" [outputs]. */
FERRY_API ferry_value ferry_dense(ferry_value x, const char *name, int64_t outputs);

#ifdef __cplusplus
}
#endif

#endif
