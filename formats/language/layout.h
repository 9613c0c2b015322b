/* What the files of a language model say of it, in the same form for either kind of file. */
#ifndef FERRY_FORMATS_LANGUAGE_LAYOUT_H
#define FERRY_FORMATS_LANGUAGE_LAYOUT_H

#include <ferry/language.h>
#include <ferry/tensors.h>

typedef struct language_layer {
    const char *name;          /* of its module in `transformers` */
    const char *weight, *bias; /* the names of its tensors; the second may be NULL */
} language_layer;

typedef enum block_part {
    PART_ATTENTION_NORM,
    PART_QUERY,
    PART_KEY,
    PART_VALUE,
    PART_ATTENTION_OUTPUT,
    PART_FEED_FORWARD_NORM,
    PART_GATE,
    PART_UP,
    PART_DOWN,
    PART_COUNT
} block_part;

typedef struct language_block {
    const char *name, *attention_name, *feed_forward_name;
    language_layer parts[PART_COUNT];
} language_block;

typedef struct language_layout {
    ferry_language_info info;
    ferry_tensors *tensors;
    const char *config; /* the path of config.json, or NULL */
    language_layer embedding, norm, output;
    const language_block *blocks;
    double epsilon;
    /* The rotary embedding turns each pair in a head by its frequency times the position, and
     * multiplies it by the gain. A pair is one element from each half of the head, but where the
     * query's and key's weights are `interleaved`, they give its two elements side by side. */
    const float *frequencies;
    double rotary_gain;
    bool interleaved;
    int64_t padding_id; /* whose row gets no gradient from the embedding; or -1 */
} language_layout;

#endif
