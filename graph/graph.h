/* The form that the compiler's passes work on: kernels alone, in single-assignment form.
 *
 * Views are gone. Each operand is an offset and strides over a tensor, which is only a run of
 * bytes, and an operand's `buffer` is the index of its tensor. */
#ifndef FERRY_GRAPH_GRAPH_H
#define FERRY_GRAPH_GRAPH_H

#include "base/layout.h"
#include "base/map.h"
#include "graph/provenance.h"
#include "graph/slice.h"

/* A variable of the program's, or a constant that has no name there. */
typedef struct graph_variable {
    ferry_state_info info;
    ferry_initializer initializer;
    /* 1 + the variable that is its copy in a narrow type, and 1 + the one that it is the copy of;
     * or 0. The executor refreshes a copy before an entry that reads it. */
    int32_t half, whole;
    bool constant; /* no entry writes it, and it is no optimizer's, which its caller may write */
} graph_variable;

typedef struct graph_tensor {
    const char *name;
    size_t size;
    int32_t variable; /* whose value it is when the step begins, or -1 */
    int32_t becomes;  /* the variable whose bytes it is computed into, or -1 */
    int32_t repeats;  /* 1 + the tensor whose value it is made to hold again, or 0 */
    bool fed;
    bool replaced; /* it is a variable's old value, and the step makes a new one */

    bool carries_input,
        carries_output; /* or a part of one, or one in a narrow type, across a link */
} graph_tensor;

/* Why a node is on its device. */
typedef enum placement_cause {
    PLACED_FIRST,      /* it is the first in the list */
    PLACED_NEARBY,     /* with the nodes that it serves */
    PLACED_AS_ASKED,   /* by a pin or the black list */
    PLACED_BY_FALLBACK /* a device before it could not run the node */
} placement_cause;

typedef struct graph_node {
    const op_descriptor *op;
    provenance provenance;
    const op_descriptor *decomposed_from; /* the op that it is a part of, or NULL */
    const char *name;
    const ferry_attribute *attributes;
    ferry_operand *inputs;
    size_t input_count;
    ferry_operand *outputs;
    size_t output_count;
    bool inserted; /* a copy that the scheduler made */
    bool precise;  /* it stays in f32, whatever its device computes in */
    bool repeated; /* it computes again what an earlier node did, to save memory */
    bool stored;   /* its result is made at once, and not as a part of a later group */
    /* The scheduler's decisions, packed since a graph may have a million nodes. */
    bool pinned;
    placement_cause cause : 8;
    ferry_fusion fusion : 8; /* of its group, if it comes first in it */
    int32_t device;
    int32_t group; /* nodes of one group are fused */
    node_slice slice;
    const char *reason;
} graph_node;

typedef VECTOR(graph_node) node_vector;

/* Where a node was put, before it was decomposed or merged: what a pin would have to say. */
typedef struct graph_decision {
    const char *name;
    const op_descriptor *op;
    int32_t device;
    bool inserted, decomposed;
    bool follows; /* it went where the nodes that it serves would have it */
} graph_decision;

/* An item of the black list kept a node, or a part that the node needed, off a device. */
typedef struct graph_bar {
    size_t item;
    const char *node;
} graph_bar;

typedef struct graph_port {
    const char *name;
    ferry_operand operand;
} graph_port;

typedef struct graph_update {
    int32_t variable;
    int32_t before; /* the tensor that holds it when the step begins */
    ferry_operand after;
} graph_update;

/* Fed values that some node takes as indices. */
typedef struct graph_check {
    ferry_operand operand;
    op_index_range range;
} graph_check;

typedef struct graph_module graph_module;

/* One entry. */
typedef struct graph {
    graph_module *module;
    const char *name;
    VECTOR(graph_tensor) tensors; /* input i is tensor i */
    node_vector nodes;            /* each after those that it reads from */
    VECTOR(graph_port) inputs;
    VECTOR(graph_port) outputs;
    VECTOR(graph_update) updates;
    VECTOR(graph_check) checks;
    VECTOR(graph_decision) decisions;
    VECTOR(graph_bar) bars;
    index_vector tensor_of_variable;
    bool types_are_final; /* no node will be narrowed from now on */
    double estimate;      /* of a steady step's seconds */
} graph;

/* What all entries of a program share. It borrows names and data from the program. */
struct graph_module {
    zone *zone;    /* of the one graph that there is at a time */
    zone *lasting; /* of all else here */
    uint64_t seed;
    VECTOR(graph_variable) variables; /* the state, then the constants */
    size_t state_count;
    map constants;
};

/* ---- graph.c. Each function that gives an index gives -1 when out of memory. ---- */

int32_t graph_add_tensor(graph *graph, const char *name, size_t size);
/* The tensor that holds a variable when the step begins. */
int32_t graph_variable_tensor(graph *graph, int32_t variable);
/* The same for the constant with these bytes. They are copied unless they outlive the module. */
int32_t graph_constant_tensor(graph *graph, const char *name, const void *data, size_t size,
                              bool lasting);
/* The same for the copy of an f32 variable in a narrower type, which is one for all entries. */
int32_t graph_narrowed_tensor(graph *graph, int32_t variable, ferry_type type);
/* A `copy` of `source` into a new tensor, not yet placed. False when out of memory. */
bool graph_make_copy(graph *graph, const char *name, const ferry_operand *source, graph_node *copy);
/* For each tensor, the node that computes it, or -1. */
int32_t *graph_producers(const graph *graph, zone *zone);
/* Likewise the first node that reads it. */
int32_t *graph_first_readers(const graph *graph, zone *zone);
/* The same for each of `count` places, at [tensor * count + place]. `places` has each device's. */
int32_t *graph_first_readers_in(const graph *graph, const int32_t *places, size_t count,
                                zone *zone);
/* For the tensor that an updated variable begins the step in, the one that it ends in, and the
 * reverse; -1 for all others. */
int32_t *graph_partners(const graph *graph, zone *zone);
/* For each tensor, whether an output or the new value of a variable lies in it. */
bool *graph_results(const graph *graph, zone *zone);

static inline bool graph_is_constant(const graph *graph, int32_t tensor) {
    int32_t variable = graph->tensors.items[tensor].variable;
    return variable >= 0 && graph->module->variables.items[variable].constant;
}

/* Whether the node is an optimizer's update, or a part of one. */
static inline bool graph_is_update(const graph_node *node) {
    return node->provenance.update ||
           (node->decomposed_from ? node->decomposed_from : node->op)->traits & OP_UPDATE;
}

/* Whether the node leads a group, which works on each part of its result while that is at hand. */
static inline bool graph_is_leader(const graph_node *node) {
    return node->fusion == FERRY_FUSION_EPILOGUE || node->fusion == FERRY_FUSION_GRADIENT_UPDATE;
}

/* All that tells one operand from another, as words with no padding, to be a map's key. */
#define OPERAND_KEY_WORDS(rank) (4 + 2 * (rank)) /* any after these are 0 */
typedef struct operand_key {
    int64_t words[OPERAND_KEY_WORDS(FERRY_MAX_RANK)];
} operand_key;

operand_key graph_operand_key(const ferry_operand *operand);

/* The one number of a literal. NaN for anything else, even a frozen variable, which may be written.
 */
double graph_literal(const graph *graph, const ferry_operand *operand);
/* Whether the operand is all of its tensor, in order. */
bool graph_is_whole(const graph *graph, const ferry_operand *operand);
/* Whether an elementwise node's input is all of its tensor, read at the index being written. */
bool graph_reads_same_index(const graph *graph, const graph_node *node, size_t input);
/* Whether the node still gives the right result if `output` takes the bytes of `tensor`. */
bool graph_can_overwrite(const graph *graph, const graph_node *node, size_t output, int32_t tensor);
/* The node as a device sees it, with the given operands. It sets their quantisation, so a pass that
 * moves an operand from one node to another need not. */
ferry_node graph_describe(const graph_node *node, ferry_operand *inputs, ferry_operand *outputs);

/* ---- lower.c ---- */

/* Starts a module, in `lasting`, with the program's variables. */
ferry_status graph_begin_module(const ferry_program *program, zone *lasting, graph_module *module,
                                ferry_error *error);
/* Makes the entry's graph in the module's zone, without dead code. With `fold`, what depends on
 * constants alone is computed now. */
ferry_status graph_lower(graph_module *module, const ferry_entry *entry, bool fold, graph *graph,
                         ferry_error *error);
/* Appends the nodes of `node`'s decomposition, which write its own output tensors. Gives
 * FERRY_ERROR_UNSUPPORTED where the op has none for this case. */
ferry_status graph_decompose(graph *graph, const graph_node *node, bool fold, node_vector *parts,
                             ferry_error *error);

/* ---- integer/ ---- */

/* Puts ops on quantised tensors in place of float ops whose operands are dequantised. */
ferry_status graph_use_integers(graph *graph, zone *scratch, ferry_error *error);

/* ---- simplify.c ---- */

/* False when out of memory. */
bool graph_drop_unused(graph *graph, zone *scratch);
/* Merges nodes that compute the same thing on the same device, and drops those that are unused. */
ferry_status graph_simplify(graph *graph, zone *scratch, ferry_error *error);

#endif
