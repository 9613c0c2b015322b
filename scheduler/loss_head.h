/* A loss's head: the nodes that make the logits of a cross entropy, and all that read them or their
 * gradient. A tensor is *wide* if it has an element for each row and class, as those do. */
#ifndef FERRY_SCHEDULER_LOSS_HEAD_H
#define FERRY_SCHEDULER_LOSS_HEAD_H

#include "graph/graph.h"

typedef enum head_role {
    HEAD_OUTSIDE,
    HEAD_FORWARD,  /* a product or an elementwise node, on the way to the logits */
    HEAD_LOSS,     /* the cross entropy, or the `argmax` of its logits */
    HEAD_GRADIENT, /* of the cross entropy */
    HEAD_BACKWARD, /* an elementwise node after that */
    HEAD_INPUT,    /* a product that sums a wide gradient over the classes */
    HEAD_WEIGHT    /* a product or a sum, that sums one over the rows */
} head_role;

typedef struct head_node {
    const graph_node *node;
    head_role role;
} head_node;

typedef struct loss_head {
    int64_t rows, classes;
    VECTOR(head_node) nodes;                    /* in the graph's order */
    const graph_node *loss, *gradient, *argmax; /* the last two may be NULL */
    head_role *roles;                           /* for each node of the graph */
    bool *wide;                                 /* for each tensor */
    /* Booleans, or NULL. No result of the head is used for a row where this is false. */
    const ferry_operand *counted;
    /* The node before which the loss has to be there. All that it is made from comes earlier. */
    size_t due;
} loss_head;

/* False where a wide tensor is needed whole, or when out of memory. */
bool loss_head_find(const graph *graph, size_t loss, zone *scratch, loss_head *head);

#endif
