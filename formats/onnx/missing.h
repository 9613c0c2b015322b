/* Which nodes Ferry can import, and one error that lists all that it cannot. */
#ifndef FERRY_FORMATS_ONNX_MISSING_H
#define FERRY_FORMATS_ONNX_MISSING_H

#include "formats/onnx/model.h"

/* Start from {zone, custom}. */
typedef struct missing_ops {
    zone *zone;
    op_table *custom;
    map index;
    VECTOR(struct missing_op {
        const char *words;
        size_t count;
    })
    list;
} missing_ops;

bool is_standard_domain(const char *domain);
/* The op for a node that has its opset and attributes. NULL if there is none, which is noted. */
const struct onnx_op *missing_find_op(missing_ops *missing, const Onnx__Node *source,
                                      const onnx_node *node);
/* Fails if anything was noted. */
ferry_status missing_report(const missing_ops *missing, ferry_error *error);

#endif
