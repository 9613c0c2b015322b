/* Ops and layers. program.h gives the rules that all builders follow, and
 * docs/ops.md the exact meaning of each op.
 *
 * Operands of one op have one type: nothing is promoted, so use ferry_cast. Integer arithmetic
 * wraps. Only the builders marked "c64" take complex numbers. */
#ifndef FERRY_OPS_H
#define FERRY_OPS_H

#include "program.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Sources and conversions ---- */

FERRY_API ferry_value ferry_full(ferry_entry *entry, ferry_type type, ferry_shape shape,
                                 double number); /* c64 */
/* For integers that a double cannot hold. A u64 is given as the int64_t with the same bits. */
FERRY_API ferry_value ferry_full_integer(ferry_entry *entry, ferry_type type, ferry_shape shape,
                                         int64_t number);
/* 0, 1, ..., count - 1. */
FERRY_API ferry_value ferry_arange(ferry_entry *entry, ferry_type type, int64_t count);
/* Gives `x` itself where it has that type. From c64 it takes the real part. */
FERRY_API ferry_value ferry_cast(ferry_value x, ferry_type type); /* c64 */

/* ---- Elementwise, with NumPy's broadcasting ---- */

FERRY_API ferry_value ferry_add(ferry_value a, ferry_value b); /* c64 */
FERRY_API ferry_value ferry_sub(ferry_value a, ferry_value b); /* c64 */
FERRY_API ferry_value ferry_mul(ferry_value a, ferry_value b); /* c64 */
/* An integer quotient is cut towards zero. An integer divided by 0 gives 0, remainder 0. */
FERRY_API ferry_value ferry_div(ferry_value a, ferry_value b); /* c64 */
/* The remainder with the sign of `b`, as in Python, and with the sign of `a`, as in C. */
FERRY_API ferry_value ferry_mod(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_fmod(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_pow(ferry_value base, ferry_value exponent);
FERRY_API ferry_value ferry_maximum(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_minimum(ferry_value a, ferry_value b);
/* Either bound may be FERRY_NONE. Where they cross, `high` wins. */
FERRY_API ferry_value ferry_clamp(ferry_value x, ferry_value low, ferry_value high);
FERRY_API ferry_value ferry_neg(ferry_value x);  /* c64 */
FERRY_API ferry_value ferry_abs(ferry_value x);  /* c64, which gives f32 */
FERRY_API ferry_value ferry_conj(ferry_value x); /* c64 */
FERRY_API ferry_value ferry_sign(ferry_value x);
FERRY_API ferry_value ferry_floor(ferry_value x);
FERRY_API ferry_value ferry_ceil(ferry_value x);
/* Halves go to the even neighbour. */
FERRY_API ferry_value ferry_round(ferry_value x);
FERRY_API ferry_value ferry_exp(ferry_value x);
FERRY_API ferry_value ferry_expm1(ferry_value x);
FERRY_API ferry_value ferry_log(ferry_value x);
FERRY_API ferry_value ferry_log1p(ferry_value x);
FERRY_API ferry_value ferry_sqrt(ferry_value x);
FERRY_API ferry_value ferry_rsqrt(ferry_value x);
FERRY_API ferry_value ferry_sin(ferry_value x);
FERRY_API ferry_value ferry_cos(ferry_value x);
FERRY_API ferry_value ferry_erf(ferry_value x);
FERRY_API ferry_value ferry_erfc(ferry_value x);
FERRY_API ferry_value ferry_asin(ferry_value x);
FERRY_API ferry_value ferry_acos(ferry_value x);
FERRY_API ferry_value ferry_atan(ferry_value x);
FERRY_API ferry_value ferry_asinh(ferry_value x);
FERRY_API ferry_value ferry_acosh(ferry_value x);
FERRY_API ferry_value ferry_atanh(ferry_value x);

FERRY_API ferry_value ferry_equal(ferry_value a, ferry_value b);
/* Of two bools, this is their exclusive or. */
FERRY_API ferry_value ferry_not_equal(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_less(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_less_equal(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_greater(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_greater_equal(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_is_nan(ferry_value x);
FERRY_API ferry_value ferry_logical_and(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_logical_or(ferry_value a, ferry_value b);
FERRY_API ferry_value ferry_logical_not(ferry_value x);
FERRY_API ferry_value ferry_where(ferry_value condition, ferry_value if_true,
                                  ferry_value if_false); /* c64 */

FERRY_API ferry_value ferry_relu(ferry_value x);
FERRY_API ferry_value ferry_leaky_relu(ferry_value x, double slope);
FERRY_API ferry_value ferry_elu(ferry_value x, double alpha);
FERRY_API ferry_value ferry_sigmoid(ferry_value x);
FERRY_API ferry_value ferry_tanh(ferry_value x);
FERRY_API ferry_value ferry_softplus(ferry_value x);
FERRY_API ferry_value ferry_gelu(ferry_value x);
FERRY_API ferry_value ferry_gelu_tanh(ferry_value x);
FERRY_API ferry_value ferry_silu(ferry_value x);

/* Zeroes each element with this probability and scales up the rest. The mask depends on the
 * program's seed, `name`, the shape and the run alone, so give each use a name of its own. */
FERRY_API ferry_value ferry_dropout(ferry_value x, const char *name, double probability);

/* ---- Products and reductions ---- */

/* NumPy's matmul: leading axes broadcast, and an operand of rank 1 is a vector. */
FERRY_API ferry_value ferry_matmul(ferry_value a, ferry_value b);
/* x @ weight^T + bias, with `weight` [outputs, inputs]. `bias` may be FERRY_NONE. */
FERRY_API ferry_value ferry_linear(ferry_value x, ferry_value weight, ferry_value bias);

/* An empty list of axes, which means all of them. */
#define FERRY_ALL_AXES FERRY_SCALAR

FERRY_API ferry_value ferry_sum(ferry_value x, ferry_axes axes, bool keep_axes);  /* c64 */
FERRY_API ferry_value ferry_mean(ferry_value x, ferry_axes axes, bool keep_axes); /* c64 */
FERRY_API ferry_value ferry_prod(ferry_value x, ferry_axes axes, bool keep_axes);
/* Over no elements, these give the type's least and greatest value. Of bools: any, and all. */
FERRY_API ferry_value ferry_max(ferry_value x, ferry_axes axes, bool keep_axes);
FERRY_API ferry_value ferry_min(ferry_value x, ferry_axes axes, bool keep_axes);
/* The first index of the greatest or the least element, as i64. */
FERRY_API ferry_value ferry_argmax(ferry_value x, int axis, bool keep_axis);
FERRY_API ferry_value ferry_argmin(ferry_value x, int axis, bool keep_axis);
/* The indices of the `count` greatest or least elements, best first, as i64. NaN is above every
 * number, and of equal elements the earlier comes first. ferry_gather_elements gives the values. */
FERRY_API ferry_value ferry_arg_top_k(ferry_value x, int axis, int64_t count, bool greatest);
FERRY_API ferry_value ferry_cumsum(ferry_value x, int axis);
FERRY_API ferry_value ferry_softmax(ferry_value x, int axis);
FERRY_API ferry_value ferry_log_softmax(ferry_value x, int axis);

/* softmax(scale * query @ key^T + mask) @ value, of [..., L, E], [..., S, E] and [..., S, F], whose
 * leading axes broadcast. The usual `scale` is 1 / sqrt(E). `mask` broadcasts to [..., L, S], and
 * is FERRY_NONE, numbers to add, or bools that are true where a query may look. With `causal`,
 * query i also sees only keys 0 to i. A query that sees no key gives zeros.
 * For grouped queries, give [batch, groups, heads, L, E], and keys and values with 1 for `heads`.
 */
FERRY_API ferry_value ferry_attention(ferry_value query, ferry_value key, ferry_value value,
                                      ferry_value mask, double scale, bool causal);

/* ---- Indexing and joining ----
 * Indices are i64 or i32. They may count from the end, but for those of ferry_embedding. */

/* The rows of `table` [rows, width] that `indices` name: [..., width]. */
FERRY_API ferry_value ferry_embedding(ferry_value table, ferry_value indices);
/* NumPy's take: the shape of `indices` replaces `axis`. */
FERRY_API ferry_value ferry_gather(ferry_value x, int axis, ferry_value indices);
/* PyTorch's gather: the result has the shape of `indices`, which has the rank of `x`. */
FERRY_API ferry_value ferry_gather_elements(ferry_value x, int axis, ferry_value indices);

typedef enum ferry_scatter_mode {
    FERRY_SCATTER_REPLACE, /* of several updates to one element, the last wins */
    FERRY_SCATTER_ADD,
    FERRY_SCATTER_MUL, /* this and the next two cannot be trained through */
    FERRY_SCATTER_MAX,
    FERRY_SCATTER_MIN
} ferry_scatter_mode;

/* A copy of `x` with `updates` put where ferry_gather_elements would read them. */
FERRY_API ferry_value ferry_scatter(ferry_value x, int axis, ferry_value indices,
                                    ferry_value updates, ferry_scatter_mode mode);
FERRY_API ferry_value ferry_concat(const ferry_value *parts, size_t count, int axis); /* c64 */

typedef enum ferry_pad_mode {
    FERRY_PAD_CONSTANT,
    FERRY_PAD_REFLECT, /* without repeating the edge */
    FERRY_PAD_EDGE,
    FERRY_PAD_WRAP
} ferry_pad_mode;

/* `before` and `after` hold a count for each axis of `x`; a negative one crops first. `fill`, for
 * FERRY_PAD_CONSTANT, has one element, or is FERRY_NONE for 0. */
FERRY_API ferry_value ferry_pad(ferry_value x, ferry_shape before, ferry_shape after,
                                ferry_pad_mode mode, ferry_value fill);

/* ---- Convolution and pooling ----
 * `x` is [batch, channels, ...], with one to three spatial axes. */

/* Each list has a number for each spatial axis, or one for all, or none for its default:
 * &FERRY_WINDOW(.size = FERRY_SHAPE(3), .padding = FERRY_SHAPE(1)). NULL means all defaults. */
typedef struct ferry_window {
    size_t struct_size;
    ferry_shape size;          /* for pools and ferry_conv_layer; else the weight decides */
    ferry_shape stride;        /* 1, but for a pool its size */
    ferry_shape padding;       /* 0 */
    ferry_shape padding_after; /* as `padding` */
    ferry_shape dilation;      /* 1 */
    int64_t groups;            /* of a convolution; 0 means 1 */
    bool ceil_mode;            /* a pool keeps a last window that overhangs the padding */
    bool count_padding;        /* an average counts the padding as zeros */
} ferry_window;

#define FERRY_WINDOW(...) ((ferry_window){.struct_size = sizeof(ferry_window), __VA_ARGS__})

/* `weight` is [outputs, channels / groups, ...]. `bias` is [outputs], or FERRY_NONE. */
FERRY_API ferry_value ferry_conv(ferry_value x, ferry_value weight, ferry_value bias,
                                 const ferry_window *window);
/* `weight` is [channels, outputs / groups, ...]. Padding crops the result, and negative padding
 * extends it: for PyTorch's output_padding, subtract that from `padding_after`. */
FERRY_API ferry_value ferry_conv_transpose(ferry_value x, ferry_value weight, ferry_value bias,
                                           const ferry_window *window);
FERRY_API ferry_value ferry_max_pool(ferry_value x, const ferry_window *window);
/* Where each result of ferry_max_pool lies in its channel: a row-major i64 index. */
FERRY_API ferry_value ferry_argmax_pool(ferry_value x, const ferry_window *window);
FERRY_API ferry_value ferry_average_pool(ferry_value x, const ferry_window *window);

/* ---- Normalisation ----
 * `scale` and `bias` may be FERRY_NONE. */

/* Normalises each channel of [batch, channels, ...] by the batch's own mean and biased variance,
 * which it stores in `mean` and `variance` unless they are NULL. */
FERRY_API ferry_value ferry_batch_norm(ferry_value x, ferry_value scale, ferry_value bias,
                                       double epsilon, ferry_value *mean, ferry_value *variance);
/* The same with given statistics. It is built of elementwise ops, so that it fuses. */
FERRY_API ferry_value ferry_batch_norm_inference(ferry_value x, ferry_value scale, ferry_value bias,
                                                 double epsilon, ferry_value mean,
                                                 ferry_value variance);
/* These normalise over the axes from `axis` on. `scale` and `bias` broadcast to `x`. */
FERRY_API ferry_value ferry_layer_norm(ferry_value x, int axis, ferry_value scale, ferry_value bias,
                                       double epsilon);
FERRY_API ferry_value ferry_rms_norm(ferry_value x, int axis, ferry_value scale, double epsilon);

/* ---- Losses: each is a mean, of rank 0 ---- */

/* `logits` is [..., classes], and `labels` holds one i64 or i32 for each row. */
FERRY_API ferry_value ferry_cross_entropy(ferry_value logits, ferry_value labels);
/* `target` has the shape of the first operand, but for axes of length 1. */
FERRY_API ferry_value ferry_mse(ferry_value prediction, ferry_value target);
FERRY_API ferry_value ferry_bce(ferry_value logits, ferry_value target);

/* The terms of those means: one for each row of the first, and for each element of the others. */
FERRY_API ferry_value ferry_cross_entropy_each(ferry_value logits, ferry_value labels);
FERRY_API ferry_value ferry_mse_each(ferry_value prediction, ferry_value target);
FERRY_API ferry_value ferry_bce_each(ferry_value logits, ferry_value target);

/* ---- Quantisation ----
 * An integer level stands for (level - zero point) * scale. `scales` has one element, or one for
 * each index of `axis` or, with a `block_size`, the tensor's shape with one for each block along
 * `axis`. Gradients pass through wherever a level was not clamped, and reach no scale. */

/* The levels have the zero points' type, and span `bits` of it, or with 0 all. */
FERRY_API ferry_value ferry_quantize(ferry_value x, ferry_value scales, ferry_value zero_points,
                                     int axis, int64_t block_size, int bits);
/* `zero_points` may be FERRY_NONE. If `packed`, each byte holds two levels of the last axis, the
 * first in its low half. */
FERRY_API ferry_value ferry_dequantize(ferry_value levels, ferry_value scales,
                                       ferry_value zero_points, int axis, int64_t block_size,
                                       bool packed);

/* GGUF's types of block, by GGUF's own numbers. A block holds some levels with their scales. */
typedef enum ferry_block_type {
    FERRY_BLOCK_Q4_0 = 2,
    FERRY_BLOCK_Q4_1 = 3,
    FERRY_BLOCK_Q5_0 = 6,
    FERRY_BLOCK_Q5_1 = 7,
    FERRY_BLOCK_Q8_0 = 8,
    FERRY_BLOCK_Q4_K = 12,
    FERRY_BLOCK_Q5_K = 13,
    FERRY_BLOCK_Q6_K = 14
} ferry_block_type;

/* What one block holds and takes; either may be NULL. False for a type that Ferry lacks. */
FERRY_API bool ferry_block_size(ferry_block_type type, int64_t *elements, int64_t *bytes);
/* The f32 elements of `bytes`, which is u8 with whole blocks along its last axis.
 *
 * Where the result, or some of its rows, is the weight of ferry_linear or ferry_matmul or the table
 * of ferry_embedding, it is never stored: those ops and their gradients read the blocks. The same
 * holds for ferry_cast to f32 of an f16 or bf16 tensor that no entry writes. */
FERRY_API ferry_value ferry_dequantize_blocks(ferry_value bytes, ferry_block_type type);

/* ---- Layers ----
 * Each declares its own parameters, "NAME.weight" and "NAME.bias", with PyTorch's shapes and
 * initial values, and builds its nodes in the scope NAME. */

FERRY_API ferry_value ferry_dense(ferry_value x, const char *name, int64_t outputs);
FERRY_API ferry_value ferry_dense_no_bias(ferry_value x, const char *name, int64_t outputs);
/* Declares that `y` is the result of the dense layer `name` on `x`, however that was built. Gives
 * `y`, with the term of the layer's adapter added if a trainer gives it one. The two builders above
 * call it. */
FERRY_API ferry_value ferry_adapt(ferry_value x, ferry_value y, const char *name);
FERRY_API ferry_value ferry_conv_layer(ferry_value x, const char *name, int64_t outputs,
                                       const ferry_window *window, bool bias);
/* With `training`, it also moves "NAME.running_mean" and "NAME.running_var" a tenth of the way to
 * the batch's mean and unbiased variance. Without, or where neither its weight nor its bias is
 * trainable, it normalises by them. Epsilon is 1e-5. */
FERRY_API ferry_value ferry_batch_norm_layer(ferry_value x, const char *name, bool training);
/* These normalise over the last axis. */
FERRY_API ferry_value ferry_layer_norm_layer(ferry_value x, const char *name, double epsilon);
FERRY_API ferry_value ferry_rms_norm_layer(ferry_value x, const char *name, double epsilon);
/* Declares an f32 table for ferry_embedding, normal with this deviation (PyTorch's is 1). To tie
 * an output layer to it, give it to ferry_linear too. */
FERRY_API ferry_value ferry_embedding_table(ferry_entry *entry, const char *name, int64_t rows,
                                            int64_t width, double deviation);

#ifdef __cplusplus
}
#endif

#endif
