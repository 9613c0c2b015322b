/* The op that the ranks run together. It has no kernel, so it is never folded, and no device in
 * the list is offered it. */
#ifndef FERRY_GRAPH_OPS_COLLECTIVES_H
#define FERRY_GRAPH_OPS_COLLECTIVES_H

#include "graph/op.h"

extern const op_descriptor op_all_reduce;

/* Its attributes. */
enum {
    ALL_REDUCE_KEY,      /* of its name, so that no two are taken for one */
    ALL_REDUCE_SETTINGS, /* a hash of what the ranks must agree on */
    ALL_REDUCE_WEIGHT
};

/* As ferry_all_reduce, but gradients flow through it. The ranks also compare the settings of
 * `optimizer`, which may be NULL. */
ferry_value build_all_reduce(ferry_value x, const char *name, const ferry_optimizer *optimizer);
/* Applies the op's `across_ranks` to a node that has just been built, if there are other ranks. */
void build_across_ranks(const op_descriptor *op, op_call *call);

#endif
