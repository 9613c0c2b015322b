/* A model's head is the layer that scores its classes. These give a model a fresh one. They edit
 * the file's messages, so a save has the new layer. */
#ifndef FERRY_FORMATS_ONNX_HEAD_H
#define FERRY_FORMATS_ONNX_HEAD_H

#include "formats/onnx/earlier.h"
#include "formats/onnx/edit.h"

/* ---- head_choice.c ---- */

/* Follows the options' `classes`, or else their `labels`. */
ferry_status onnx_fit_head(ferry_onnx *model, const ferry_onnx_options *options,
                           const earlier_run *earlier, ferry_error *error);

/* ---- last_layer.c ---- */

/* The last dense layer or convolution that the first output is computed from. */
typedef struct last_layer {
    const onnx_node *node; /* or NULL */
    size_t weight;         /* which of its inputs */
    bool convolves;
    const onnx_node *bias_reader; /* the layer itself, an Add after it, or NULL */
    size_t bias;
    /* For each tensor. */
    bool *used;   /* the first output is computed from it */
    bool *varies; /* it is computed from an input */
    bool *after;  /* it is computed from the layer's result */

    /* Other weights reach the output too, as those of a residual branch or of a last norm do. */
    bool is_inner;
    bool is_activated; /* as a hidden layer is, and nothing shows that it scores classes */
    bool gives_probabilities;
} last_layer;

ferry_status last_layer_find(ferry_onnx *model, last_layer *layer, ferry_error *error);
/* Whether the node only converts or rearranges its first input. `node` may be NULL. */
bool node_passes_weight(const onnx_node *node);
/* The stored tensor that such nodes make `tensor` from, or ABSENT. */
int32_t stored_origin(const ferry_onnx *model, int32_t tensor);
/* The first output, as far as the file declares it. */
ferry_onnx_tensor first_output(const ferry_onnx *model);

/* ---- float_head.c ---- */

/* Where the layer is quantised, or its result is, makes it and all after it floats. New weights
 * have no data. */
ferry_status head_make_float(ferry_onnx *model, const last_layer *layer, ferry_error *error);

/* ---- head.c ---- */

/* The number of outputs of a layer in floats, or 0 where the file does not show it. A lack of
 * memory shows in the model's zone. */
int64_t head_count_classes(ferry_onnx *model, const last_layer *layer);
ferry_status head_replace(ferry_onnx *model, const last_layer *layer, int64_t classes,
                          ferry_error *error);

/* ---- pooled_head.c ---- */

/* What an added layer is called, before ".weight". */
const char *added_head_name(const ferry_onnx *model);
/* Adds a dense layer after the first output, which is averaged over any positions that it has. */
ferry_status head_add(ferry_onnx *model, const last_layer *layer, int64_t classes,
                      ferry_error *error);

#endif
