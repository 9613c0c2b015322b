/* Placing a whole graph. Most nodes go by priority, and may then be moved by cost. Two kinds follow
 * the nodes that they serve: copies, and whatever derives from step counts and learning rates
 * alone. */
#include "graph/ops/storage.h"
#include "scheduler/cost.h"
#include "scheduler/scheduler.h"

typedef struct placement {
    policy *policy;
    graph *graph;
    node_vector pool; /* placed nodes, in the order of their placing */
    /* For each node. */
    size_t *first, *count; /* of its parts in the pool */
    int32_t *devices;      /* or -1 until it is placed */
    bool *scheduling;
    size_t *decisions; /* its place among the graph's */
    /* For each tensor that the graph had at the start. */
    int32_t *producers;
    device_mask *readers; /* the devices of its readers that are placed */
    int32_t *partners; /* a variable's value before the step for that after it, and the reverse */
    ferry_error *error;
} placement;

typedef enum origin {
    FROM_CONSTANTS,
    FROM_SCHEDULE,
    FROM_DATA
} origin;

static origin source_origin(const graph *graph, const graph_tensor *tensor) {
    if (tensor->variable < 0) {
        return FROM_DATA;
    }
    if ((size_t)tensor->variable >= graph->module->state_count) {
        return FROM_CONSTANTS;
    }
    ferry_state_role role = graph->module->variables.items[tensor->variable].info.role;
    return role == FERRY_ROLE_SCHEDULE ? FROM_SCHEDULE : FROM_DATA;
}

static void find_scheduling_nodes(const placement *pass, origin *origins) {
    const graph *graph = pass->graph;
    for (size_t at = 0; at < graph->tensors.count; at++) {
        origins[at] = source_origin(graph, &graph->tensors.items[at]);
    }
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        origin joint = FROM_CONSTANTS;
        for (size_t at = 0; at < node->input_count; at++) {
            origin input = origins[node->inputs[at].buffer];
            joint = input > joint ? input : joint;
        }
        for (size_t at = 0; at < node->output_count; at++) {
            origins[node->outputs[at].buffer] = joint;
        }
        pass->scheduling[index] = joint == FROM_SCHEDULE;
    }
}

static ferry_status place(placement *pass, size_t index, neighbours nearby) {
    const graph_node *node = &pass->graph->nodes.items[index];
    pass->first[index] = pass->pool.count;
    pass->decisions[index] = pass->graph->decisions.count;
    TRY(policy_place(pass->policy, pass->graph, node, nearby, &pass->pool, pass->error));
    pass->count[index] = pass->pool.count - pass->first[index];
    pass->devices[index] = pass->pool.items[pass->pool.count - 1].device;
    for (size_t at = 0; at < node->input_count; at++) {
        pass->readers[node->inputs[at].buffer] |= device_bit(pass->devices[index]);
    }
    zone_trim(pass->graph->module->zone);
    return FERRY_OK;
}

/* Where the node's result is wanted: in this step or, for state, in the next. */
static int32_t reader_of(const placement *pass, const graph_node *node) {
    device_mask now = 0;
    device_mask next = 0;
    for (size_t at = 0; at < node->output_count; at++) {
        int32_t tensor = node->outputs[at].buffer;
        now |= pass->readers[tensor];
        next |= pass->partners[tensor] < 0 ? 0 : pass->readers[pass->partners[tensor]];
    }
    return first_device(now ? now : next);
}

/* Where the tensor is computed: in this step or, for state, in the last. */
static int32_t home_of(const placement *pass, int32_t tensor) {
    if (pass->producers[tensor] < 0 && pass->partners[tensor] >= 0) {
        tensor = pass->partners[tensor];
    }
    return pass->producers[tensor] < 0 ? -1 : pass->devices[pass->producers[tensor]];
}

/* From the last to the first, so that a chain of followers ends up with its final reader. */
static ferry_status place_followers(placement *pass) {
    for (size_t index = pass->graph->nodes.count; index-- > 0;) {
        const graph_node *node = &pass->graph->nodes.items[index];
        if (pass->devices[index] >= 0) {
            continue;
        }
        neighbours nearby = {reader_of(pass, node), -1, "a schedule stays with its reader"};
        if (!pass->scheduling[index]) {
            int32_t source = node->inputs[0].buffer;
            int32_t reader = nearby.first;
            bool crosses_anyway = reader >= 0 && pass->readers[source] & device_bit(reader);
            nearby = copy_neighbours(pass->graph, node,
                                     crosses_anyway ? reader : home_of(pass, source), reader);
        }
        TRY(place(pass, index, nearby));
    }
    return FERRY_OK;
}

/* ---- By cost ---- */

static int64_t cost_of_parts(const placement *pass, const graph_node *parts, size_t count,
                             int32_t device) {
    int64_t total = 0;
    for (size_t at = 0; at < count; at++) {
        total += cost_of_node(pass->policy->devices, &parts[at], device);
    }
    return total;
}

static int64_t cost_as_placed(const placement *pass, size_t index) {
    return cost_of_parts(pass, &pass->pool.items[pass->first[index]], pass->count[index],
                         pass->devices[index]);
}

/* A node's time where it is, and, if it may be moved, on each other device that would take it. */
static ferry_status time_node(const placement *pass, size_t index, node_vector *parts,
                              int64_t *times) {
    const graph_node *node = &pass->graph->nodes.items[index];
    int32_t own = pass->devices[index];
    for (int32_t device = 0; device < MAX_DEVICES; device++) {
        times[device] = device == own ? cost_as_placed(pass, index) : CANNOT_RUN;
    }
    if (pins_find(&pass->policy->pins, pass->graph, node)) {
        return FERRY_OK;
    }
    for (int32_t device = 0; device < pass->policy->devices->count; device++) {
        parts->count = 0;
        ferry_status status =
            device == own ? FERRY_ERROR_UNSUPPORTED
                          : policy_try(pass->policy, pass->graph, node, device, parts, pass->error);
        if (status != FERRY_ERROR_UNSUPPORTED) {
            TRY(status);
            times[device] = cost_of_parts(pass, parts->items, parts->count, device);
        }
    }
    return FERRY_OK;
}

static ferry_status move(placement *pass, size_t index, int32_t device) {
    graph *graph = pass->graph;
    size_t decision = pass->decisions[index];
    TRY(place(pass, index, (neighbours){device, -1, "the step is estimated to be faster so"}));
    graph->decisions.items[decision] = graph->decisions.items[--graph->decisions.count];
    graph->decisions.items[decision].follows = false;
    return FERRY_OK;
}

static ferry_status move_by_cost(placement *pass, zone *scratch) {
    size_t count = pass->graph->nodes.count;
    node_times *times = ZONE_ARRAY(scratch, node_times, count);
    int32_t *places = zone_copy(scratch, pass->devices, count * sizeof *places);
    if (!times || !places) {
        return FAIL_MEMORY(pass->error);
    }
    node_vector parts = {0};
    for (size_t index = 0; index < count; index++) {
        TRY(time_node(pass, index, &parts, times[index].on));
    }
    TRY(cost_improve(pass->policy->devices, pass->graph, times, places, scratch, pass->error));
    for (size_t index = 0; index < count; index++) {
        if (places[index] != pass->devices[index]) {
            TRY(move(pass, index, places[index]));
        }
    }
    return FERRY_OK;
}

static ferry_status estimate(const placement *pass, zone *scratch) {
    int64_t total = 0;
    if (!cost_of_links(pass->policy->devices, pass->graph, pass->devices, scratch, &total)) {
        return FAIL_MEMORY(pass->error);
    }
    for (size_t index = 0; index < pass->graph->nodes.count; index++) {
        total += cost_as_placed(pass, index);
    }
    pass->graph->estimate = (double)total / 1e9;
    return FERRY_OK;
}

/* ---- The pass ---- */

static ferry_status collect(const placement *pass) {
    graph *graph = pass->graph;
    graph_node *nodes = ZONE_ARRAY(graph->module->zone, graph_node, pass->pool.count);
    if (!nodes) {
        return FAIL_MEMORY(pass->error);
    }
    size_t count = 0;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        for (size_t at = 0; at < pass->count[index]; at++) {
            nodes[count++] = pass->pool.items[pass->first[index] + at];
        }
    }
    graph->nodes = (node_vector){nodes, count, count};
    zone_discard(graph->module->zone, pass->pool.items, pass->pool.capacity * sizeof *nodes);
    return FERRY_OK;
}

ferry_status schedule_place(policy *policy, graph *graph, zone *scratch, ferry_error *error) {
    size_t node_count = graph->nodes.count;
    placement pass = {.policy = policy,
                      .graph = graph,
                      .first = ZONE_ARRAY(scratch, size_t, node_count),
                      .count = ZONE_ARRAY(scratch, size_t, node_count),
                      .devices = zone_indices(scratch, node_count),
                      .decisions = ZONE_ARRAY(scratch, size_t, node_count),
                      .scheduling = ZONE_ARRAY(scratch, bool, node_count),
                      .producers = graph_producers(graph, scratch),
                      .readers = ZONE_ARRAY(scratch, device_mask, graph->tensors.count),
                      .partners = graph_partners(graph, scratch),
                      .error = error};
    origin *origins = ZONE_ARRAY(scratch, origin, graph->tensors.count);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    find_scheduling_nodes(&pass, origins);
    for (size_t index = 0; index < node_count; index++) {
        if (!pass.scheduling[index] && graph->nodes.items[index].op != &op_copy) {
            TRY(place(&pass, index, NO_NEIGHBOURS));
        }
    }
    TRY(place_followers(&pass));
    TRY(policy->by_cost ? move_by_cost(&pass, scratch) : FERRY_OK);
    TRY(estimate(&pass, scratch));
    return collect(&pass);
}
