/* What flatten.c shares with subgraphs.c, which inlines the graphs inside If, Loop and Scan. */
#ifndef FERRY_FORMATS_ONNX_FLATTEN_H
#define FERRY_FORMATS_ONNX_FLATTEN_H

#include "formats/onnx/call.h"
#include "formats/onnx/missing.h"

/* The main graph, a subgraph or one call of a function. */
typedef struct scope {
    map names;                  /* to the tensor plus 1 */
    const struct scope *parent; /* a subgraph sees the names around it */
    const char *prefix;         /* for the names of its nodes and tensors; NULL in the main graph */
    const onnx_node *caller;    /* with `function`, gives the attributes that nodes refer to */
    const Onnx__Function *function;
    int64_t opset;
    int32_t guard;
    int depth;
} scope;

typedef struct flattening {
    ferry_onnx *model;
    zone *zone;
    ferry_error *error;
    map functions;
    missing_ops missing;
    size_t node_count, edge_count; /* calls too, so that empty functions cannot multiply freely */
} flattening;

/* Counts towards the limits on a graph's size. */
ferry_status flatten_charge(flattening *work, size_t nodes, size_t edges);
/* A new tensor that no scope can look up. */
ferry_status flatten_tensor(flattening *work, const char *name, int32_t *tensor);
ferry_status flatten_append(flattening *work, const onnx_node *node);

ferry_status scope_bind(flattening *work, scope *scope, const char *name, int32_t tensor);
/* A new tensor of this name. */
ferry_status scope_define(flattening *work, scope *scope, const char *name, int32_t *tensor);
/* The tensor that a graph or a function gives as an output. */
ferry_status scope_result(flattening *work, const scope *scope, const char *name, int32_t *tensor);
ferry_status scope_add_initializers(flattening *work, scope *scope, const Onnx__Graph *graph);
ferry_status scope_add_nodes(flattening *work, scope *scope, Onnx__Node **nodes, size_t count);

/* Adds the branches of an If, and turns `node` into the one that merges their results. */
ferry_status inline_branches(flattening *work, const scope *scope, onnx_node *node);
/* Adds all that a Loop or a Scan becomes, and defines its outputs. */
ferry_status inline_loop(flattening *work, scope *scope, const Onnx__Node *source,
                         const onnx_node *node);

#endif
