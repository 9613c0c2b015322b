/* How each of Ferry's ops is said in ONNX. Ferry decomposes the ops that have no rule. */
#ifndef FERRY_DEVICES_ORT_OPS_OPS_H
#define FERRY_DEVICES_ORT_OPS_OPS_H

#include "base/attributes.h"
#include "base/element.h"
#include "devices/ort/translate.h"
#include "devices/ort/views.h"

typedef struct ort_call {
    ort_translation *translation;
    ort_model *model;
    const ferry_node *node;
    const ferry_attribute *attributes;
    const ort_value *inputs;
    const char *onnx; /* the rule's */
    /* The result's. */
    ferry_type type;
    ferry_shape shape;
} ort_call;

enum {
    /* Axes of stride 0 come at length 1, and the result is repeated as far as it needs. */
    RULE_BROADCASTS = 1 << 0,
    RULE_FLOATS = 1 << 1,      /* ONNX leaves some of its integer results open, or traps on them */
    RULE_TAKES_EMPTY = 1 << 2, /* an empty input comes with no name */
    RULE_INDEXED = 1 << 3,     /* its integer inputs are indices */
    RULE_REDUCES = 1 << 4,     /* it reads each element once */
    RULE_PRODUCT = 1 << 5,     /* it sums products, and its later inputs may be weights */
    RULE_QUANTIZED = 1 << 6    /* its constant inputs must be in the model */
};

typedef struct ort_rule {
    const char *op;
    /* Its result is cast and reshaped to the node's. It is not called for an empty one. */
    ort_value (*build)(const ort_call *call);
    const char *onnx;
    unsigned traits;
} ort_rule;

/* Each ends with an empty rule. */
extern const ort_rule ort_elementwise_rules[], ort_reduction_rules[], ort_window_rules[],
    ort_indexing_rules[], ort_quantized_rules[];

/* ScatterElements. With no `reduction`, no element may be named twice. */
ort_value ort_scatter(ort_model *model, ort_value base, ort_value indices, ort_value updates,
                      int64_t axis, const char *reduction);
ort_value ort_zeros(ort_model *model, ferry_type type, ferry_shape shape);
/* Conv, of the call's first `count` inputs. */
ort_value ort_convolve(const ort_call *call, size_t count);
/* MaxPool. With `places`, also where in all of x each greatest element lies. */
ort_value ort_greatest(const ort_call *call, ort_value x, ferry_shape shape, ort_value *places);

#endif
