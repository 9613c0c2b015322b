/* The order of launches.
 *
 * The host issues work in this order and blocks when it needs a result, so devices that take a
 * kernel at a time come first: their queues then stay full while the CPU works. A device that
 * compiles graphs comes last, and then takes all that it can. Each of its segments so starts as
 * late and grows as large as the edges allow, which gives one such device the fewest. */
#include "scheduler/edges.h"
#include "scheduler/scheduler.h"

/* A binary heap of groups, least priority value first. */
typedef struct ready_queue {
    int32_t *groups;
    size_t count;
} ready_queue;

typedef struct ordering {
    const graph *graph;
    const device_set *devices;
    const edge_vector *edges;
    int32_t *next_member; /* for each node, the next of its group, or -1 */
    /* For each group. */
    int32_t *first_member;
    size_t *blockers;
    int32_t *repetitions; /* a group of repeated nodes that is to wait for it, or -1 */
    int64_t *priorities;
    ready_queue ready[MAX_DEVICES];
    int64_t turn;   /* counts launches: one for each group, or for a whole segment */
    int32_t *needs; /* for each update's group, the first node to read the variable */

    bool opening; /* only the CPU has run anything so far */
} ordering;

static bool is_scalar(const graph_node *node) {
    return node->output_count == 1 && ferry_shape_count(&node->outputs[0].shape) == 1;
}

static size_t bytes_read(const graph_node *node) {
    size_t read = 0;
    for (size_t at = 0; at < node->input_count; at++) {
        read = add_sizes(read, operand_size(&node->inputs[at]));
    }
    return read;
}

/* The update in another memory that the node's result is for, or NULL. It must be larger than what
 * the node reads, so that putting the node off takes no memory. */
static const graph_node *far_update(const ordering *pass, int32_t index) {
    const graph_node *node = &pass->graph->nodes.items[index];
    const edge_vector *edges = &pass->edges[index];
    if (edges->count != 1 || edges->items->overwrites ||
        bytes_read(node) > operand_size(node->outputs)) {
        return NULL;
    }
    const graph_node *reader = &pass->graph->nodes.items[edges->items->to];
    bool far = memory_of(pass->devices, reader->device) != memory_of(pass->devices, node->device);
    return far && graph_is_update(reader) ? reader : NULL;
}

/* Least first: scalars, which cost nothing and may hold up updates; updates, which free their
 * gradients, as those are made; the rest, as they were built; and last the large gradients that
 * cross a link. Those come in the order of the forward pass, not its reverse, so that the
 * weights return in the order in which the next step reads them. */
static int64_t priority_of(const ordering *pass, int32_t group) {
    const graph_node *last = &pass->graph->nodes.items[group];
    if (graph_is_update(last)) {
        return INT64_MIN / 2 + (pass->turn << 31) + pass->needs[group];
    }
    if (is_scalar(last)) {
        return INT64_MIN + group;
    }
    const graph_node *update = far_update(pass, group);
    if (update) {
        return ((int64_t)pass->needs[update->group] + 1) << 31 | group;
    }
    /* A weight's gradient may lead a group that stands after the whole backward pass, as one that
     * clips it does. To wait for that place would keep all that the leader reads. */
    int32_t first = pass->first_member[group];
    const graph_node *leader = &pass->graph->nodes.items[first];
    return graph_is_leader(leader) && bytes_read(leader) > operand_size(leader->outputs) ? first
                                                                                         : group;
}

static void make_ready(ordering *pass, int32_t group) {
    ready_queue *queue = &pass->ready[pass->graph->nodes.items[group].device];
    pass->priorities[group] = priority_of(pass, group);
    size_t at = queue->count++;
    for (; at && pass->priorities[queue->groups[(at - 1) / 2]] > pass->priorities[group];
         at = (at - 1) / 2) {
        queue->groups[at] = queue->groups[(at - 1) / 2];
    }
    queue->groups[at] = group;
}

static int32_t take_ready(ordering *pass, int32_t device) {
    ready_queue *queue = &pass->ready[device];
    int32_t taken = queue->groups[0];
    int32_t moved = queue->groups[--queue->count];
    size_t at = 0;
    for (size_t child = 1; child < queue->count; at = child, child = 2 * at + 1) {
        child += child + 1 < queue->count && pass->priorities[queue->groups[child + 1]] <
                                                 pass->priorities[queue->groups[child]];
        if (pass->priorities[moved] < pass->priorities[queue->groups[child]]) {
            break;
        }
        queue->groups[at] = queue->groups[child];
    }
    queue->groups[at] = moved;
    return taken;
}

static bool takes_segments(const ordering *pass, int32_t device) {
    return pass->devices->items[device].info.granularity == FERRY_GRANULARITY_SEGMENT;
}

/* -1 once nothing is ready. */
static int32_t next_device(const ordering *pass, int32_t current) {
    if (current >= 0 && takes_segments(pass, current) && pass->ready[current].count) {
        return current;
    }
    /* Step counts and schedules come before the device's work, which they cannot hold up. */
    int32_t cpu = pass->devices->cpu;
    if (pass->opening && pass->ready[cpu].count &&
        is_scalar(&pass->graph->nodes.items[pass->ready[cpu].groups[0]])) {
        return cpu;
    }
    for (int round = 0; round < 2; round++) {
        for (int32_t device = 0; device < pass->devices->count; device++) {
            if (pass->ready[device].count && (round || !takes_segments(pass, device))) {
                return device;
            }
        }
    }
    return -1;
}

static void link_groups(ordering *pass) {
    const graph_node *nodes = pass->graph->nodes.items;
    for (size_t index = pass->graph->nodes.count; index-- > 0;) {
        int32_t group = nodes[index].group;
        /* A group's leader stays its first. */
        int32_t *link = &pass->first_member[group];
        link = *link >= 0 && graph_is_leader(&nodes[*link]) ? &pass->next_member[*link] : link;
        pass->next_member[index] = *link;
        *link = (int32_t)index;
        for (size_t at = 0; at < pass->edges[index].count; at++) {
            int32_t other = nodes[pass->edges[index].items[at].to].group;
            pass->blockers[other] += other != group;
            pass->needs[other] =
                pass->edges[index].items[at].overwrites ? (int32_t)index : pass->needs[other];
        }
    }
    for (int32_t index = 0, before = -1; (size_t)index < pass->graph->nodes.count; index++) {
        if (nodes[index].group != index) {
            continue;
        }
        /* A repetition could run far sooner than it is needed, and would then save nothing. */
        if (nodes[index].repeated && before >= 0) {
            pass->repetitions[before] = index;
            pass->blockers[index]++;
        }
        if (!pass->blockers[index]) {
            make_ready(pass, index);
        }
        before = index;
    }
}

static void release_followers(ordering *pass, int32_t node) {
    const graph_node *nodes = pass->graph->nodes.items;
    for (size_t at = 0; at < pass->edges[node].count; at++) {
        int32_t other = nodes[pass->edges[node].items[at].to].group;
        if (other != nodes[node].group && --pass->blockers[other] == 0) {
            make_ready(pass, other);
        }
    }
}

ferry_status schedule_order(const policy *policy, graph *graph, zone *scratch, ferry_error *error) {
    size_t count = graph->nodes.count;
    ordering pass = {.graph = graph,
                     .devices = policy->devices,
                     .edges = find_edges(graph, scratch),
                     .next_member = zone_indices(scratch, count),
                     .first_member = zone_indices(scratch, count),
                     .blockers = ZONE_ARRAY(scratch, size_t, count),
                     .repetitions = zone_indices(scratch, count),
                     .priorities = ZONE_ARRAY(scratch, int64_t, count),
                     .needs = ZONE_ARRAY(scratch, int32_t, count),

                     .opening = true};
    for (int32_t device = 0; device < policy->devices->count; device++) {
        pass.ready[device].groups = zone_indices(scratch, count);
    }
    graph_node *sorted = ZONE_ARRAY(scratch, graph_node, count);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    link_groups(&pass);
    size_t done = 0;
    for (int32_t last = -1, device = next_device(&pass, last); device >= 0;
         last = device, device = next_device(&pass, last)) {
        pass.turn += device != last || !takes_segments(&pass, device);
        pass.opening &= device == policy->devices->cpu;
        int32_t group = take_ready(&pass, device);
        for (int32_t node = pass.first_member[group]; node >= 0; node = pass.next_member[node]) {
            sorted[done++] = graph->nodes.items[node];
            release_followers(&pass, node);
        }
        if (pass.repetitions[group] >= 0 && --pass.blockers[pass.repetitions[group]] == 0) {
            make_ready(&pass, pass.repetitions[group]);
        }
    }
    if (done != count) {
        return FAIL(error, FERRY_ERROR_INTERNAL, "the nodes of '%s' form a cycle", graph->name);
    }
    for (size_t at = 0; at < count; at++) {
        graph->nodes.items[at] = sorted[at];
    }
    return FERRY_OK;
}
