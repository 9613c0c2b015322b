/* Finding each node's op. One that Ferry lacks gets a stand-in, which is an error only where it is
 * built, and then lists all that are missing for the tensors that were asked for. */
#ifndef FERRY_FORMATS_ONNX_MISSING_H
#define FERRY_FORMATS_ONNX_MISSING_H

#include "formats/onnx/model.h"

/* Start from {zone, custom}. */
typedef struct missing_ops {
    zone *zone;
    op_table *custom;
    map index;
    VECTOR(const struct onnx_op *) stand_ins;
} missing_ops;

bool is_standard_domain(const char *domain);
/* The op for a node that has its opset and attributes. This and the next give NULL only when out
 * of memory. */
const struct onnx_op *missing_find_op(missing_ops *missing, const Onnx__Node *source,
                                      const onnx_node *node);
/* The stand-in that makes a tensor of an element type that Ferry lacks. */
const struct onnx_op *missing_type(missing_ops *missing, int type);
bool op_is_missing(const struct onnx_op *op);

#endif
