/* What the quantised ops share. Each takes a quantised tensor as three inputs in a row: its levels,
 * which are the stored integers, its scales and its zero points. */
#ifndef FERRY_GRAPH_OPS_QUANTIZE_H
#define FERRY_GRAPH_OPS_QUANTIZE_H

#include "graph/ops/rules.h"
#include "kernels/quantized.h"
#include "kernels/reference/quantized.h"

#define TYPES_BYTE (FERRY_TYPE_BIT(FERRY_I8) | FERRY_TYPE_BIT(FERRY_U8))
#define TYPES_LEVEL                                                                                \
    (TYPES_BYTE | FERRY_TYPE_BIT(FERRY_I16) | FERRY_TYPE_BIT(FERRY_U16) | FERRY_TYPE_BIT(FERRY_I32))

#define RANGE_ATTRIBUTES AN_INTEGER("low"), AN_INTEGER("high")
#define FORM_ATTRIBUTES AN_INTEGER("axis"), AN_INTEGER("block_size"), AN_INTEGER("bits")

typedef struct level_range {
    int64_t low, high;
} level_range;

/* What so many bits of a type of TYPES_LEVEL hold; with 0, all of its bits. */
level_range range_of_levels(ferry_type type, int bits);

/* ---- Shape rules ---- */

/* Input `index`, of one of `types`, and the next two are a tensor in the form that the attributes
 * give. Sets its shape in elements. */
ferry_status check_form(op_inference *inference, size_t index, uint32_t types, ferry_shape *shape);
/* Input `scales` and the next one fit a tensor of this shape and type, in this form. */
ferry_status check_parameters(op_inference *inference, size_t scales, ferry_type type,
                              const ferry_shape *shape, int64_t axis, int64_t block_size);
/* Input `index` holds blocks of the type that the attribute "blocks" gives. Sets its shape in
 * elements. */
ferry_status check_blocks(op_inference *inference, size_t index, ferry_shape *shape);
/* The attributes "low" and "high" are levels of the type. */
ferry_status check_range(op_inference *inference, ferry_type type);

/* The quantisation of input `index`, which check_form has passed. */
ferry_quantization form_of(const ferry_node *node, size_t index);

/* A view of [N, C, ...] as [N, ..., C], or with `last` false the other way. */
ferry_value move_channels(ferry_value x, bool last);

extern const op_descriptor op_quantize, op_dequantize, op_dequantize_blocks, op_dynamic_quantize;
extern const op_descriptor op_quantized_conv, op_quantized_matmul, op_dequantized_matmul;
extern const op_descriptor op_quantized_add, op_quantized_mean, op_quantized_max_pool;

#endif
