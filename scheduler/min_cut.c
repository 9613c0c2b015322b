#include "scheduler/min_cut.h"

/* Edges come in pairs, so that edge i ^ 1 is the reverse of edge i. */
typedef struct network_edge {
    int32_t to;
    int32_t next; /* from the same vertex, or -1 */
    int64_t room;
} network_edge;

typedef struct search {
    network_edge *edges;
    size_t count;
    /* For each vertex. */
    int32_t *first, *untried; /* edges */
    int32_t *distances;       /* to the sink, over edges with room, or -1 */
    int32_t *list;            /* a queue of vertices, or a path of edges */
} search;

void network_connect(network *network, int32_t from, int32_t to, int64_t cost) {
    (void)VECTOR_PUSH(network->zone, &network->edges, (network_edge){to, -1, cost});
    (void)VECTOR_PUSH(network->zone, &network->edges, (network_edge){from, -1, 0});
}

/* Whether the source still reaches the sink. */
static bool measure(const search *search) {
    for (size_t vertex = 0; vertex < search->count; vertex++) {
        search->distances[vertex] = -1;
        search->untried[vertex] = search->first[vertex];
    }
    search->distances[NETWORK_SINK] = 0;
    search->list[0] = NETWORK_SINK;
    for (size_t done = 0, found = 1; done < found; done++) {
        int32_t vertex = search->list[done];
        for (int32_t edge = search->first[vertex]; edge >= 0; edge = search->edges[edge].next) {
            int32_t other = search->edges[edge].to;
            if (search->edges[edge ^ 1].room && search->distances[other] < 0) {
                search->distances[other] = search->distances[vertex] + 1;
                search->list[found++] = other;
            }
        }
    }
    return search->distances[NETWORK_SOURCE] >= 0;
}

static void fill_path(const search *search, size_t length) {
    int64_t flow = INT64_MAX;
    for (size_t at = 0; at < length; at++) {
        flow = search->edges[search->list[at]].room < flow ? search->edges[search->list[at]].room
                                                           : flow;
    }
    for (size_t at = 0; at < length; at++) {
        search->edges[search->list[at]].room -= flow;
        search->edges[search->list[at] ^ 1].room += flow;
    }
}

static void fill_shortest_paths(const search *search) {
    size_t length = 0;
    while (search->untried[NETWORK_SOURCE] >= 0) {
        int32_t vertex = length ? search->edges[search->list[length - 1]].to : NETWORK_SOURCE;
        int32_t edge = search->untried[vertex];
        if (vertex == NETWORK_SINK) {
            fill_path(search, length);
            length = 0;
        } else if (edge < 0) {
            search->distances[vertex] = -1;
            length--;
        } else if (search->edges[edge].room &&
                   search->distances[search->edges[edge].to] == search->distances[vertex] - 1) {
            search->list[length++] = edge;
        } else {
            search->untried[vertex] = search->edges[edge].next;
        }
    }
}

bool *network_cut(network *network) {
    zone *zone = network->zone;
    size_t count = (size_t)network->vertex_count;
    search search = {network->edges.items,      count,
                     zone_indices(zone, count), zone_indices(zone, count),
                     zone_indices(zone, count), zone_indices(zone, count)};
    bool *with_sink = ZONE_ARRAY(zone, bool, count);
    if (zone->failed) {
        return NULL;
    }
    for (int32_t edge = 0; (size_t)edge < network->edges.count; edge++) {
        int32_t from = search.edges[edge ^ 1].to;
        search.edges[edge].next = search.first[from];
        search.first[from] = edge;
    }
    while (measure(&search)) {
        fill_shortest_paths(&search);
    }
    for (size_t vertex = 0; vertex < count; vertex++) {
        with_sink[vertex] = search.distances[vertex] >= 0;
    }
    return with_sink;
}
