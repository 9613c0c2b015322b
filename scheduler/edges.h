/* Which nodes must come after which, once copies of old values are inserted. */
#ifndef FERRY_SCHEDULER_EDGES_H
#define FERRY_SCHEDULER_EDGES_H

#include "graph/graph.h"

typedef struct edge {
    int32_t to;
    /* Either `to` reads the node's result, as its input of this index, or it overwrites the
     * variable that the node reads, as the node's input of this index. */
    bool overwrites;
    size_t input;
} edge;

typedef VECTOR(edge) edge_vector;

/* For each node, the edges that leave it. NULL when out of memory. */
edge_vector *find_edges(const graph *graph, zone *zone);

#endif
