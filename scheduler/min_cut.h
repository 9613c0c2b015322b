/* The cheapest set of edges that parts a source from a sink, by Dinic's algorithm. */
#ifndef FERRY_SCHEDULER_MIN_CUT_H
#define FERRY_SCHEDULER_MIN_CUT_H

#include "base/zone.h"

#define UNCUTTABLE (INT64_MAX / 4)

enum {
    NETWORK_SOURCE,
    NETWORK_SINK
};

/* Start from {.zone = zone, .vertex_count = 2}, and count up for each further vertex. */
typedef struct network {
    zone *zone;
    int32_t vertex_count;
    VECTOR(struct network_edge) edges;
} network;

/* A failure to allocate leaves its mark in the zone. */
void network_connect(network *network, int32_t from, int32_t to, int64_t cost);
/* For each vertex, whether it stays with the sink; as few as possible do. NULL when out of memory.
 */
bool *network_cut(network *network);

#endif
