/* What the rules that put integer ops in place of float ops are written with. */
#ifndef FERRY_GRAPH_INTEGER_REWRITING_H
#define FERRY_GRAPH_INTEGER_REWRITING_H

#include "base/attributes.h"
#include "graph/graph.h"
#include "graph/ops/quantize.h"
#include "graph/ops/storage.h"

typedef struct tensor_state {
    int32_t producer; /* among the emitted nodes, or -1 */
    int32_t reads;    /* in the graph as it was */
    int32_t same_as;  /* an earlier tensor with the same bytes, or -1 */
} tensor_state;

typedef struct rewriting {
    graph *graph;
    zone *zone, *scratch;
    VECTOR(tensor_state) tensors;
    VECTOR(graph_node *) nodes;
    graph_node lost; /* stands in for a node once memory has run out */
    ferry_operand lost_operands[PRODUCT_INPUTS + 1];
    ferry_attribute lost_attributes[MAX_OP_ATTRIBUTES];
} rewriting;

/* Levels, scales and zero points, as ops take them. */
typedef struct quantized {
    ferry_operand parts[3];
} quantized;

#define PARTS(tensor) (tensor).parts[0], (tensor).parts[1], (tensor).parts[2]

/* Has `visit` emit what stands for each node in turn, and then drops what is no longer read. */
ferry_status rewrite_graph(graph *graph, zone *scratch,
                           void (*visit)(rewriting *pass, const graph_node *node),
                           ferry_error *error);

/* ---- Looking back ---- */

static inline bool rewriting_failed(const rewriting *pass) {
    return pass->zone->failed || pass->scratch->failed;
}

static inline int64_t count_in(const ferry_operand *operand) {
    return ferry_shape_count(&operand->shape);
}

const graph_node *producer_of(const rewriting *pass, const ferry_operand *operand,
                              const op_descriptor *op);
/* The same, if the operand is all of its result, and nothing else reads that. */
const graph_node *sole_producer_of(const rewriting *pass, const ferry_operand *operand,
                                   const op_descriptor *op);
/* An element of a literal. NaN for anything else, even a frozen variable, which may be written. */
double literal_at(const rewriting *pass, const ferry_operand *operand, int64_t index);
bool is_filled_with(const rewriting *pass, const ferry_operand *operand, double number);
bool are_same(const ferry_operand *a, const ferry_operand *b);
/* Finds the bytes that an f32 operand was dequantised from. They have one scale or, unless `axis`
 * is -1, one for each index of that axis. */
bool find_levels(const rewriting *pass, const ferry_operand *real, int axis, quantized *found);

/* ---- Emitting ---- */

graph_node *emit_unchanged(rewriting *pass, const graph_node *node);
/* A node with the name and provenance of `like`, and those of its attributes that `op` has. */
graph_node *emit_like(rewriting *pass, const graph_node *like, const op_descriptor *op,
                      ferry_operand output, const ferry_operand *inputs, size_t count);
#define EMIT(pass, like, op, output, ...)                                                          \
    emit_like((pass), (like), (op), (output), (const ferry_operand[]){__VA_ARGS__},                \
              sizeof((const ferry_operand[]){__VA_ARGS__}) / sizeof(ferry_operand))
/* For a node that stands for none of the program's. */
void add_suffix(const rewriting *pass, graph_node *node, const char *suffix);
ferry_operand new_tensor_for(const rewriting *pass, const graph_node *node, ferry_type type,
                             ferry_shape shape);
/* All of the tensor that `whole` fills, with another shape. */
ferry_operand operand_reshaped(const ferry_operand *whole, ferry_shape shape);
ferry_operand zero_bias(const rewriting *pass, int64_t count);

/* ---- weights.c ---- */

/* Whether the node makes f32 of blocks, or of a constant of 16 bits. */
bool widens_weights(const graph_node *node);
/* Rules for a `matmul`, and for an `embedding` or a `gather`, of what such a node made. */
bool rewrite_stored_product(rewriting *pass, const graph_node *node);
bool rewrite_stored_lookup(rewriting *pass, const graph_node *node);

/* ---- Channels last ---- */

/* Finds the elements of `x` where they already lie with the channels last. */
bool find_channels_last(const rewriting *pass, const ferry_operand *x, ferry_operand *last);
ferry_operand to_channels_last(rewriting *pass, const graph_node *reader, const char *suffix,
                               const ferry_operand *x);
/* Where a node puts what is to become `y`, with the channels last. */
ferry_operand channels_last_result(const rewriting *pass, const graph_node *node,
                                   const ferry_operand *y);
/* Makes `y` of that result. The copy is dropped if all readers take the channels last too. */
void to_channels_first(rewriting *pass, const graph_node *node, const ferry_operand *y);

#endif
