/* Fusion groups, from the patterns that each device runs. A group is named after its last node, and
 * runs where that node stood, unless it moves up to its leader.
 *
 * From the last node back, each joins the earliest group that must follow it. Every edge then
 * still leads to the same group or a later one, so groups can form no cycle. */
#include "scheduler/edges.h"
#include "scheduler/scheduler.h"

/* A fused node runs late, which keeps its inputs alive. The bound on them caps that cost, as for a
 * long sum of gradients, and suits devices whose kernels take few arguments. */
enum {
    MOST_GROUP_INPUTS = 24,
    GRADIENT_INPUT = 1,     /* of an update */
    FARTHEST_FOLLOWER = 64, /* in nodes, of a group that moves up to its leader */
    /* A group of updates keeps all of its gradients alive, so it holds at most so many bytes of
     * them. A launch costs little beside that much work. */
    MOST_GROUPED_GRADIENTS = 16 << 20
};

typedef struct fusion {
    const graph *graph;
    const device_set *devices;
    const bool *kept; /* for each tensor: it is an output or the new value of a variable */
    size_t *inputs;   /* for each group, how many operands its nodes read */
    bool *led;        /* it has a leader */
    bool *awaits;     /* it must follow another group that has been formed */
    device_mask short_of_memory;
    /* For each device, the group that updates now join, and the bytes of its gradients, or 0. */
    int32_t update_groups[MAX_DEVICES];
    size_t gradient_sizes[MAX_DEVICES];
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

/* A node that takes pairs of reals as complex numbers has other indices than theirs. */
static bool takes_in_step(const graph *graph, const graph_node *node, const edge *edge) {
    const graph_node *reader = &graph->nodes.items[edge->to];
    return graph_reads_same_index(graph, reader, edge->input) &&
           reader->inputs[edge->input].type == node->outputs[0].type;
}

/* Whether tiles of the two nodes can take turns. */
static bool edge_fuses(const fusion *pass, const graph_node *node, const edge *edge, bool smaller) {
    const graph_node *other = &pass->graph->nodes.items[edge->to];
    if (!(other->op->traits & OP_ELEMENTWISE)) {
        return false;
    }
    if (!edge->overwrites) {
        return smaller || takes_in_step(pass->graph, node, edge);
    }
    return !smaller && pass->devices->items[node->device].info.flags & FERRY_DEVICE_IN_PLACE &&
           graph_reads_same_index(pass->graph, node, edge->input);
}

static bool can_join(const fusion *pass, const graph_node *node, const edge_vector *edges,
                     int32_t group) {
    const graph_node *last = &pass->graph->nodes.items[group];
    const ferry_shape *shape = &node->outputs[0].shape;
    bool smaller = ferry_shape_count(shape) < ferry_shape_count(&last->outputs[0].shape);
    if (last->device != node->device || last->fusion == FERRY_FUSION_CHANNELS ||
        !(last->op->traits & OP_ELEMENTWISE) ||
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

static bool runs_pattern(const fusion *pass, const graph_node *node, ferry_fusion pattern) {
    return device_fuses(&pass->devices->items[node->device], pattern, node->op,
                        node->outputs->type);
}

/* Whether all that the group takes from the node is its first output, element by element. */
static bool can_lead(const fusion *pass, const graph_node *node, const edge_vector *edges,
                     int32_t group, ferry_fusion pattern) {
    const graph_node *nodes = pass->graph->nodes.items;
    const ferry_operand *result = &node->outputs[0];
    bool updates = pattern == FERRY_FUSION_GRADIENT_UPDATE;
    if (nodes[group].device != node->device || pass->led[group] ||
        nodes[group].fusion == FERRY_FUSION_CHANNELS ||
        !(updates ? edges->count == 1 && edges->items->input == GRADIENT_INPUT &&
                        !pass->kept[result->buffer] && !nodes[group].fusion
                  : nodes[group].op->traits & OP_ELEMENTWISE) ||
        ferry_shape_count(&result->shape) != ferry_shape_count(&nodes[group].outputs[0].shape) ||
        !runs_pattern(pass, node, pattern)) {
        return false;
    }
    for (const edge *edge = edges->items; edge < edges->items + edges->count; edge++) {
        const graph_node *other = &nodes[edge->to];
        if (other->group == group &&
            (edge->overwrites || other->inputs[edge->input].buffer != result->buffer ||
             !(updates || takes_in_step(pass->graph, node, edge)))) {
            return false;
        }
    }
    return true;
}

/* The earliest group to read the node's first output, or -1. */
static int32_t first_result_group(const graph *graph, const graph_node *node,
                                  const edge_vector *edges) {
    int32_t earliest = -1;
    for (const edge *edge = edges->items; edge < edges->items + edges->count; edge++) {
        const graph_node *other = &graph->nodes.items[edge->to];
        if (!edge->overwrites && other->inputs[edge->input].buffer == node->outputs[0].buffer &&
            (earliest < 0 || other->group < earliest)) {
            earliest = other->group;
        }
    }
    return earliest;
}

/* Where others must follow the leader sooner than its group does, as batch norm's statistics do,
 * the group moves up to it and takes its name. That is safe if it waits for nothing in between. */
static void lead_group(fusion *pass, int32_t index, const edge_vector *edges) {
    graph_node *nodes = pass->graph->nodes.items;
    int32_t group = first_result_group(pass->graph, &nodes[index], edges);
    ferry_fusion pattern = group >= 0 && nodes[group].op->traits & OP_UPDATE
                               ? FERRY_FUSION_GRADIENT_UPDATE
                               : FERRY_FUSION_EPILOGUE;
    if (group < 0 || !can_lead(pass, &nodes[index], edges, group, pattern)) {
        return;
    }
    if (group == earliest_reader_group(pass->graph, edges)) {
        nodes[index].group = group;
        nodes[index].fusion = pattern;
        pass->led[group] = true;
    } else if (!pass->awaits[group] && group - index <= FARTHEST_FOLLOWER &&
               pattern == FERRY_FUSION_EPILOGUE) {
        nodes[index].fusion = pattern;
        for (graph_node *node = &nodes[index]; node <= &nodes[group]; node++) {
            node->group = node->group == group ? index : node->group;
        }
    }
}

/* For an update that nothing has to follow, and that can therefore wait for any later one. */
static void group_update(fusion *pass, graph_node *node) {
    size_t size = operand_size(node->outputs), *held = &pass->gradient_sizes[node->device];
    bool kept = true; /* in a group, a result that nothing keeps would have no binding */
    for (size_t at = 0; at < node->output_count; at++) {
        kept &= pass->kept[node->outputs[at].buffer];
    }
    if (!kept || size > MOST_GROUPED_GRADIENTS ||
        pass->short_of_memory & device_bit(node->device)) {
        return;
    }
    if (!*held || *held + size > MOST_GROUPED_GRADIENTS) {
        pass->update_groups[node->device] = node->group;
        *held = 0;
    }
    node->group = pass->update_groups[node->device];
    node->fusion = FERRY_FUSION_UPDATES;
    *held += size;
}

static void choose_group(fusion *pass, int32_t index, const edge_vector *edges) {
    graph_node *node = &pass->graph->nodes.items[index];
    if (node->op->traits & OP_UPDATE) {
        if (!edges->count && runs_pattern(pass, node, FERRY_FUSION_UPDATES)) {
            group_update(pass, node);
        }
    } else if (!(node->op->traits & OP_ELEMENTWISE)) {
        lead_group(pass, index, edges);
    } else if (runs_pattern(pass, node, FERRY_FUSION_ELEMENTWISE)) {
        int32_t group = earliest_reader_group(pass->graph, edges);
        node->group =
            group >= 0 && !node->stored && can_join(pass, node, edges, group) ? group : index;
        node->fusion = FERRY_FUSION_ELEMENTWISE;
    }
}

ferry_status schedule_fuse(const policy *policy, graph *graph, zone *scratch, ferry_error *error) {
    size_t count = graph->nodes.count;
    const edge_vector *edges = find_edges(graph, scratch);
    fusion pass = {.graph = graph,
                   .devices = policy->devices,
                   .kept = graph_results(graph, scratch),
                   .inputs = ZONE_ARRAY(scratch, size_t, count),
                   .led = ZONE_ARRAY(scratch, bool, count),
                   .awaits = ZONE_ARRAY(scratch, bool, count),
                   .short_of_memory = policy->short_of_memory};
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (int32_t device = 0; device < policy->devices->count; device++) {
        pass.short_of_memory |= policy->budgets[device].size ? device_bit(device) : 0;
    }
    for (size_t index = count; index-- > 0;) {
        graph_node *node = &graph->nodes.items[index];
        bool chained = node->fusion == FERRY_FUSION_CHANNELS; /* it has its group already */
        node->group = chained ? node->group : (int32_t)index;
        if (policy->fuse && !chained) {
            choose_group(&pass, (int32_t)index, &edges[index]);
        }
        pass.inputs[node->group] += node->input_count;
        for (size_t at = 0; at < edges[index].count; at++) {
            int32_t other = graph->nodes.items[edges[index].items[at].to].group;
            pass.awaits[other] |= other != node->group;
        }
    }
    return FERRY_OK;
}
