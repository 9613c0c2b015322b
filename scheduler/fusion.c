/* Fusion groups. A group is named after its last node, and runs where that node stood.
 *
 * From the last node back, each joins the earliest group that must follow it. Every edge then
 * still leads to the same group or a later one, so groups can form no cycle. */
#include "scheduler/edges.h"
#include "scheduler/scheduler.h"

/* A fused node runs late, which keeps its inputs alive. The bound on them caps that cost, as for a
 * long sum of gradients, and suits devices whose kernels take few arguments. */
enum {
    MOST_GROUP_INPUTS = 24
};

typedef struct fusion {
    const graph *graph;
    const device_set *devices;
    const bool *kept; /* for each tensor: it is an output or the new value of a variable */
    size_t *inputs;   /* for each group, how many operands its nodes read */
} fusion;

static int32_t earliest_reader_group(const graph *graph, const edge_vector *edges) {
    int32_t earliest = INT32_MAX;
    bool reads = false;
    for (size_t at = 0; at < edges->count; at++) {
        int32_t group = graph->nodes.items[edges->items[at].to].group;
        reads = (group >= earliest && reads) || (group <= earliest && !edges->items[at].overwrites);
        earliest = group < earliest ? group : earliest;
    }
    return reads ? earliest : -1;
}

/* Whether tiles of the two nodes can take turns. */
static bool edge_fuses(const fusion *pass, const graph_node *node, const edge *edge, bool smaller) {
    const graph_node *other = &pass->graph->nodes.items[edge->to];
    if (!edge->overwrites) {
        return smaller || graph_reads_in_step(pass->graph, other, edge->input);
    }
    return !smaller && pass->devices->items[node->device].info.flags & FERRY_DEVICE_IN_PLACE &&
           graph_reads_in_step(pass->graph, node, edge->input);
}

static bool can_join(const fusion *pass, const graph_node *node, const edge_vector *edges,
                     int32_t group) {
    const graph_node *last = &pass->graph->nodes.items[group];
    const ferry_shape *shape = &node->outputs[0].shape;
    bool smaller = ferry_shape_count(shape) < ferry_shape_count(&last->outputs[0].shape);
    if (last->device != node->device || !(last->op->traits & OP_ELEMENTWISE) ||
        pass->inputs[group] + node->input_count > MOST_GROUP_INPUTS ||
        (smaller ? pass->kept[node->outputs[0].buffer]
                 : !shape_equal(shape, &last->outputs[0].shape))) {
        return false;
    }
    for (size_t at = 0; at < edges->count; at++) {
        const edge *edge = &edges->items[at];
        bool inside = pass->graph->nodes.items[edge->to].group == group;
        if (inside ? !edge_fuses(pass, node, edge, smaller) : smaller && !edge->overwrites) {
            return false;
        }
    }
    return true;
}

ferry_status schedule_fuse(const policy *policy, graph *graph, zone *scratch, ferry_error *error) {
    const edge_vector *edges = find_edges(graph, scratch);
    fusion pass = {graph, policy->devices, graph_results(graph, scratch),
                   ZONE_ARRAY(scratch, size_t, graph->nodes.count)};
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = graph->nodes.count; index-- > 0;) {
        graph_node *node = &graph->nodes.items[index];
        bool fuses =
            policy->fuse && node->op->traits & OP_ELEMENTWISE &&
            policy->devices->items[node->device].info.granularity == FERRY_GRANULARITY_FUSED;
        int32_t group = fuses ? earliest_reader_group(graph, &edges[index]) : -1;
        bool joins = group >= 0 && can_join(&pass, node, &edges[index], group);
        node->group = joins ? group : (int32_t)index;
        pass.inputs[node->group] += node->input_count;
    }
    return FERRY_OK;
}
