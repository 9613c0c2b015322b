/* A region as one ONNX model. Every binding that it reads, weights too, is an input. */
#ifndef FERRY_DEVICES_ORT_TRANSLATE_H
#define FERRY_DEVICES_ORT_TRANSLATE_H

#include "devices/ort/model.h"
#include "devices/ort/providers.h"

typedef struct ort_index_check {
    const ferry_node *node;
    int64_t low, end;
    ort_value fault; /* f32 [1]: not 0 where an index is outside [low, end) */
} ort_index_check;

typedef struct ort_translation {
    ort_model model;
    const ort_provider *provider;
    /* For each buffer. A binding's is an input or output of the model, or has no name if the model
     * has no use for it. */
    ort_value *values;
    VECTOR(ort_index_check) checks;
    ort_value faults; /* if there are checks, an output with an element for each */
    /* NULL where there is nothing to compute. */
    const void *bytes;
    size_t size;
} ort_translation;

/* All that it makes is in `zone`. FERRY_ERROR_UNSUPPORTED where ONNX cannot say it. */
ferry_status ort_translate(zone *zone, const ferry_region *region, const ort_provider *provider,
                           ort_translation *translation, ferry_error *error);

/* Whether the node has a rule, and whether that reads the node's integer inputs as indices. */
bool ort_has_rule(const ferry_node *node);
bool ort_is_indexed(const ferry_node *node);

#endif
