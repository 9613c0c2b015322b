/* A model's dense layers, in any of the forms that exporters and quantisers give them. */
#ifndef FERRY_FORMATS_ONNX_DENSE_LAYERS_H
#define FERRY_FORMATS_ONNX_DENSE_LAYERS_H

#include "formats/onnx/model.h"

/* One use of a layer. Those that read the same weight have the same name. */
typedef struct dense_layer {
    const char *name; /* of the module that was exported, as far as the file shows it */
    const onnx_node *product;
    /* The node whose result is the layer's: the product, or what scales it or adds its bias. */
    const onnx_node *last;
    /* The layer's input in floats; or ABSENT, where the file has only the product's levels. */
    int32_t input;
    int64_t inputs, outputs;
    ferry_type type; /* of its real numbers */
} dense_layer;

typedef struct dense_layers {
    VECTOR(dense_layer) found; /* in the order of the nodes */
    /* Those that are a part of a fused op, a function or a subgraph, and the first such node. */
    size_t hidden;
    const onnx_node *first_hidden;
} dense_layers;

/* Those that an output depends on. False when out of memory. */
bool dense_layers_find(const ferry_onnx *model, zone *zone, dense_layers *layers);

#endif
