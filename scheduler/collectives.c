/* The order of all-reduces, which run in a queue of their own.
 *
 * Each starts as soon as its input is made, and whatever needs its result goes behind all the work
 * that does not, so the exchange overlaps the rest of the backward pass. They stay in the order in
 * which they were built. That is the same on every rank, whatever its placement, so no rank waits
 * for one that another has put off.
 *
 * Groups are sorted by phase, which counts the all-reduces that they have to wait for one after
 * another, and then by position. */
#include "scheduler/edges.h"
#include "scheduler/scheduler.h"

#include <stdlib.h>

typedef struct moment {
    int32_t phase, position;
} moment;

typedef struct turn {
    moment moment;
    int32_t follower; /* 0 for a group that keeps its position; else 1 + the group */
    int32_t node;
} turn;

typedef struct overlap {
    const graph *graph;
    int32_t cpu;
    const edge_vector *edges;
    int32_t *pauses; /* for each node, the position after which the host can next stop to wait */
    /* For each group. */
    int32_t *firsts; /* its first node */
    moment *ready;
    moment last_collective;
    int32_t phase; /* of the last group of the backward pass */
    turn *turns;   /* for each node */
} overlap;

static int compare_moments(moment a, moment b) {
    return a.phase != b.phase ? a.phase - b.phase : a.position - b.position;
}

static moment later(moment a, moment b) {
    return compare_moments(a, b) > 0 ? a : b;
}

static int compare_turns(const void *left, const void *right) {
    const turn *a = left;
    const turn *b = right;
    int order = compare_moments(a->moment, b->moment);
    return order                        ? order
           : a->follower != b->follower ? a->follower - b->follower
                                        : a->node - b->node;
}

static bool is_collective(const graph_node *node) {
    return node->op->traits & OP_COLLECTIVE;
}

/* To wait for a gradient within an accelerator's run of nodes would starve its queue, or cut its
 * segment in two. */
static void find_places(const overlap *pass) {
    const graph_node *nodes = pass->graph->nodes.items;
    int32_t count = (int32_t)pass->graph->nodes.count;
    for (int32_t at = count; at-- > 0;) {
        bool goes_on = at + 1 < count &&
                       (nodes[at + 1].group == nodes[at].group ||
                        (nodes[at].device != pass->cpu && nodes[at + 1].device != pass->cpu));
        pass->pauses[at] = goes_on ? pass->pauses[at + 1] : at;
        pass->firsts[nodes[at].group] = at;
        pass->ready[at] = (moment){0, -1};
    }
}

/* The CPU's last touch to a gradient, such as a cast or a sum with earlier parts, hurries too. */
static bool is_urgent(const overlap *pass, int32_t last) {
    const graph_node *nodes = pass->graph->nodes.items;
    const edge_vector *edges = &pass->edges[last];
    return is_collective(&nodes[last]) || (nodes[last].device == pass->cpu && edges->count == 1 &&
                                           is_collective(&nodes[edges->items->to]));
}

static void give_turns(overlap *pass, int32_t group) {
    const graph_node *nodes = pass->graph->nodes.items;
    int32_t first = pass->firsts[group];
    int32_t last = first;
    while ((size_t)last + 1 < pass->graph->nodes.count && nodes[last + 1].group == group) {
        last++;
    }
    if (nodes[last].repeated) { /* which must not run ahead of the work around it */
        pass->ready[group] = later(pass->ready[group], (moment){pass->phase, -1});
    }
    bool urgent = is_urgent(pass, last);
    moment start = urgent ? pass->ready[group] : (moment){pass->ready[group].phase, first};
    moment end = urgent ? start : (moment){start.phase, pass->pauses[last]};
    if (is_collective(&nodes[last])) {
        start = pass->last_collective = later(start, pass->last_collective);
        end = (moment){start.phase + 1, -1};
    }
    pass->phase = urgent || !nodes[last].provenance.backward ? pass->phase : start.phase;
    for (int32_t node = first; node <= last; node++) {
        pass->turns[node] = (turn){start, urgent ? 1 + group : 0, node};
        for (size_t at = 0; at < pass->edges[node].count; at++) {
            moment *ready = &pass->ready[nodes[pass->edges[node].items[at].to].group];
            *ready = later(*ready, end);
        }
    }
}

/* The download of a loss is a fetch, even if the ranks then take its mean. */
static void mark_outputs(graph *graph, const graph_node *node) {
    for (size_t at = 0; at < graph->outputs.count; at++) {
        graph->tensors.items[node->inputs->buffer].carries_output |=
            graph->outputs.items[at].operand.buffer == node->outputs->buffer;
    }
}

ferry_status schedule_collectives(const policy *policy, graph *graph, zone *scratch,
                                  ferry_error *error) {
    size_t count = graph->nodes.count;
    bool needed = false;
    for (size_t at = 0; at < count; at++) {
        needed |= is_collective(&graph->nodes.items[at]);
    }
    if (!needed) {
        return FERRY_OK;
    }
    /* Groups are numbered in an order that all edges follow, and fewer than the nodes. */
    overlap pass = {.graph = graph,
                    .cpu = policy->devices->cpu,
                    .edges = find_edges(graph, scratch),
                    .pauses = zone_indices(scratch, count),
                    .firsts = zone_indices(scratch, count),
                    .ready = ZONE_ARRAY(scratch, moment, count),
                    .last_collective = {0, -1},
                    .turns = ZONE_ARRAY(scratch, turn, count)};
    const graph_node *before = zone_copy(scratch, graph->nodes.items, count * sizeof *before);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    find_places(&pass);
    for (int32_t group = 0; (size_t)group < count; group++) {
        if (pass.firsts[group] >= 0) {
            give_turns(&pass, group);
        }
    }
    qsort(pass.turns, count, sizeof *pass.turns, compare_turns);
    for (size_t at = 0; at < count; at++) {
        graph_node *node = &graph->nodes.items[at];
        *node = before[pass.turns[at].node];
        if (is_collective(node)) {
            mark_outputs(graph, node);
        }
    }
    return FERRY_OK;
}
