/* A region as one ONNX model. Each binding that it reads is an input, or else is baked in. */
#ifndef FERRY_DEVICES_ORT_TRANSLATE_H
#define FERRY_DEVICES_ORT_TRANSLATE_H

#include "devices/ort/model.h"

/* What a provider's models must allow for. */
typedef struct ort_dialect {
    bool wide;         /* it computes i64 in all its bits */
    bool bakes_floats; /* it gains by constant float weights, as it needs constant quantised ones */
    map guarded;       /* the names of ops that lose a NaN, which the model puts back */
} ort_dialect;

typedef struct ort_index_check {
    const ferry_node *node;
    int64_t low, end;
    ort_value fault; /* f32 [1]: not 0 where an index is outside [low, end) */
} ort_index_check;

typedef struct ort_translation {
    ort_model model;
    const ort_dialect *dialect;
    /* For each buffer. A binding's is an input or output of the model, or has no name if the model
     * has no use for it. */
    ort_value *values;
    const void **baked; /* for each buffer, its bytes if the model holds them, or NULL */
    VECTOR(ort_index_check) checks;
    ort_value faults; /* if there are checks, an output with an element for each */
    /* NULL where there is nothing to compute. */
    const void *bytes;
    size_t size;
} ort_translation;

/* All that it makes is in `zone`. FERRY_ERROR_UNSUPPORTED where ONNX cannot say it. It only reads
 * `constants`, which may be NULL. */
ferry_status ort_translate(zone *zone, const ferry_region *region, const ferry_constants *constants,
                           const ort_dialect *dialect, ort_translation *translation,
                           ferry_error *error);

/* Whether the binding is an input or an output of the model. */
bool ort_is_port(const ort_translation *translation, size_t binding);

/* Whether the node has a rule, and whether that has any of these traits. */
bool ort_has_rule(const ferry_node *node);
bool ort_rule_has(const ferry_node *node, unsigned traits);

#endif
