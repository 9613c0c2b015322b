#include "scheduler/edges.h"

edge_vector *find_edges(const graph *graph, zone *zone) {
    edge_vector *edges = ZONE_ARRAY(zone, edge_vector, graph->nodes.count);
    const int32_t *producers = graph_producers(graph, zone);
    const int32_t *partners = graph_partners(graph, zone);
    for (int32_t index = 0; (size_t)index < graph->nodes.count && !zone->failed; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count; at++) {
            int32_t tensor = node->inputs[at].buffer;
            if (producers[tensor] >= 0) {
                (void)VECTOR_PUSH(zone, &edges[producers[tensor]], (edge){index, false, at});
            } else if (partners[tensor] >= 0 && producers[partners[tensor]] != index) {
                (void)VECTOR_PUSH(zone, &edges[index],
                                  (edge){producers[partners[tensor]], true, at});
            }
        }
    }
    return zone->failed ? NULL : edges;
}
