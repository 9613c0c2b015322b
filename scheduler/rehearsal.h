/* A rehearsal goes through the ordered nodes of a step, and follows the bytes that one memory
 * holds. It *drops* a tensor that is needed again by planning to repeat the nodes that made it.
 * A time is the index of a node. */
#ifndef FERRY_SCHEDULER_REHEARSAL_H
#define FERRY_SCHEDULER_REHEARSAL_H

#include "devices/devices.h"
#include "graph/graph.h"

typedef struct tensor_facts {
    size_t size;                /* 0 for a variable's value, which has a slot */
    int32_t producer;           /* or -1 */
    int32_t first_use, end_use; /* among the stage's `uses` */
    int32_t deadline;           /* the time at which it is overwritten, or INT32_MAX */
    bool in_slot, result;
} tensor_facts;

typedef struct node_facts {
    bool here;       /* it works in the memory, a kernel at a time */
    bool repeatable; /* it is here, and gives the same bits each time, with no other effect */
    double seconds;
} node_facts;

/* What all rehearsals of a graph in a memory share. */
typedef struct stage {
    const graph *graph;
    tensor_facts *tensors;
    node_facts *nodes;
    int32_t *uses;    /* the times at which nodes here read each tensor, in order */
    bool repeats_any; /* some node is repeatable */
} stage;

typedef struct rehearsal_terms {
    size_t budget; /* it drops what is cheapest to make again, to stay within this */
    /* A tensor that is idle over this time, and nearly free to make again, is dropped in any case.
     * 0 for none. */
    int32_t fullest;
} rehearsal_terms;

typedef struct rehearsal_result {
    index_vector steps; /* each node in turn, or ~node for a repetition of it */
    size_t peak;        /* SIZE_MAX where it gave up, for all that it had to repeat */
    int32_t fullest;    /* the time of the peak */
    double seconds;     /* of the repetitions */
} rehearsal_result;

/* Each gives false when out of memory. */
bool stage_set(const device_set *devices, const graph *graph, int32_t memory, zone *zone,
               stage *stage);
bool rehearse(const stage *stage, rehearsal_terms terms, zone *zone, rehearsal_result *result);

#endif
