/* The text of kernels/gpu, and writing more of it. */
#ifndef FERRY_DEVICES_GPU_SOURCE_H
#define FERRY_DEVICES_GPU_SOURCE_H

#include "base/zone.h"

/* What every program starts with, in order, then NULL. */
extern const char *const gpu_helper_sources[];

extern const char gpu_attention_source[], gpu_batch_norm_source[], gpu_indexing_source[],
    gpu_norms_source[], gpu_optimizers_source[], gpu_pools_source[], gpu_product_source[],
    gpu_reduce_source[], gpu_softmax_source[], gpu_weights_source[];

/* A growing string. Start from {.zone = zone}. Once the zone has failed, its letters mean nothing.
 */
typedef struct gpu_text {
    zone *zone;
    char *letters;
    size_t length, capacity;
} gpu_text;

void text_add(gpu_text *text, const char *format, ...) PRINTF_LIKE(2);
/* Each gives "" when out of memory, so that the result can go straight into more text. */
const char *text_of(const gpu_text *text);
const char *text_format(zone *zone, const char *format, ...) PRINTF_LIKE(2);

#endif
