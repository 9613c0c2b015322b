/* Chains: groups of FERRY_FUSION_CHANNELS around the CPU's batch norms.
 *
 * From a node that can be in one, this looks a little way down the ordered step for others with the
 * same images and channels. A node that cannot join is put off until after the chain if it depends
 * on it, and so is all that depends on such a node. Every edge thus still leads forward. */
#include "devices/cpu/cpu.h"
#include "scheduler/cost.h"
#include "scheduler/edges.h"
#include "scheduler/rehearsal.h"
#include "scheduler/scheduler.h"

#include <string.h>

enum {
    NEARBY = 8, /* nodes */
    WINDOW = 64 /* nodes, each with a bit of a word */
};

typedef uint64_t node_set;

/* The nodes from one place in the step on. */
typedef struct window {
    int32_t *nodes;
    int count;
    node_set before[WINDOW];   /* those that each must follow */
    node_set sources[WINDOW];  /* those of them whose results it can take within a chain */
    node_set barriers[WINDOW]; /* and the others */
} window;

typedef struct chaining {
    graph *graph;
    const edge_vector *edges;
    const chain_role *roles;
    int32_t *order;  /* the node at each place */
    int32_t *places; /* and the reverse */
} chaining;

static node_set only(int place) {
    return (node_set)1 << place;
}

/* Whether the reader takes a result just as it was made. */
static bool passes_whole(const graph *graph, const graph_node *node, const edge *edge) {
    const graph_node *reader = &graph->nodes.items[edge->to];
    const ferry_operand *input = &reader->inputs[edge->input];
    if (edge->overwrites) {
        return false;
    }
    const ferry_operand *output = node->outputs;
    while (output->buffer != input->buffer) {
        output++;
    }
    return graph_is_whole(graph, input) && shape_equal(&input->shape, &output->shape) &&
           (!(reader->op->traits & OP_ELEMENTWISE) ||
            shape_equal(&input->shape, &reader->outputs->shape));
}

static void open_window(const chaining *pass, size_t first, window *window) {
    size_t left = pass->graph->nodes.count - first;
    *window = (struct window){pass->order + first, .count = left < WINDOW ? (int)left : WINDOW};
    for (int place = 0; place < window->count; place++) {
        int32_t index = window->nodes[place];
        const edge_vector *edges = &pass->edges[index];
        for (size_t at = 0; at < edges->count; at++) {
            size_t to = (size_t)pass->places[edges->items[at].to] - first;
            if (to < (size_t)window->count) {
                bool whole =
                    passes_whole(pass->graph, &pass->graph->nodes.items[index], &edges->items[at]);
                (whole ? window->sources : window->barriers)[to] |= only(place);
                window->before[to] |= only(place) | window->before[place];
            }
        }
    }
}

/* The nodes that edges join to the first, among those that could run together with it. */
static node_set find_members(const chaining *pass, const window *window) {
    chain_role first = pass->roles[window->nodes[0]];
    node_set able = 1, put_off = 0, members = 1;
    for (int place = 1; place < window->count; place++) {
        chain_role role = pass->roles[window->nodes[place]];
        if (role.images == first.images && role.channels == first.channels &&
            !(window->before[place] & put_off) && !(window->barriers[place] & able) &&
            __builtin_popcountll(able) < MAX_CHAIN_NODES) {
            able |= only(place);
        } else if (window->before[place] & able) {
            put_off |= only(place);
        }
    }
    for (node_set known = 0; known != members;) {
        known = members;
        for (int place = 0; place < window->count; place++) {
            node_set linked =
                able & only(place) ? (window->sources[place] & able) | only(place) : 0;
            members |= linked & members ? linked : 0;
        }
    }
    return members;
}

/* Makes a chain of the node at `first`, if it can, and gives the place after it. */
static size_t try_chain(chaining *pass, size_t first) {
    window window;
    open_window(pass, first, &window);
    node_set members = find_members(pass, &window), needed = 0;
    bool normalises = false;
    for (int place = 0; place < window.count; place++) {
        if (members & only(place)) {
            needed |= window.before[place] & ~members;
            normalises |= pass->roles[window.nodes[place]].normalises;
        }
    }
    if (!normalises || members == 1) {
        return first + 1;
    }
    const node_set parts[] = {needed, members, ~(needed | members)};
    int32_t sorted[WINDOW];
    int count = 0;
    for (size_t part = 0; part < COUNT_OF(parts); part++) {
        for (int place = 0; place < window.count; place++) {
            if (parts[part] & only(place)) {
                sorted[count++] = window.nodes[place];
            }
        }
    }
    size_t end = first + (size_t)__builtin_popcountll(needed | members);
    for (int place = 0; place < count; place++) {
        graph_node *node = &pass->graph->nodes.items[sorted[place]];
        size_t now = first + (size_t)place;
        pass->order[now] = sorted[place];
        pass->places[sorted[place]] = (int32_t)now;
        if (place >= __builtin_popcountll(needed) && now < end) {
            node->fusion = FERRY_FUSION_CHANNELS;
            node->group = (int32_t)end - 1;
        }
    }
    return end;
}

static chain_role role_of(const policy *policy, const graph *graph, const graph_node *node) {
    bool plain = node->device == policy->devices->cpu && !(node->op->traits & OP_COLLECTIVE);
    for (size_t at = 0; at < node->output_count; at++) {
        plain &= graph->tensors.items[node->outputs[at].buffer].becomes < 0;
    }
    if (!plain) {
        return (chain_role){0};
    }
    ferry_node described = graph_describe(node, node->inputs, node->outputs);
    return cpu_chain_role(policy->devices->services.runtime, &described);
}

/* Threads share a chain by channels, and the convolutions around it by images, so values cross
 * between their caches. That pays in networks of depthwise convolutions, and makes no difference in
 * others. A chain also moves nodes and holds all its operands at once, which no budget has counted.
 */
static bool may_chain(const policy *policy, const graph *graph) {
    bool allowed = policy->fuse && !policy->budgets[policy->devices->cpu].size;
    bool normalises = false, convolves = false;
    for (size_t at = 0; allowed && !(normalises && convolves) && at < graph->nodes.count; at++) {
        const graph_node *node = &graph->nodes.items[at];
        bool may_be_either = !(node->op->traits & OP_ELEMENTWISE) && node->outputs->shape.rank > 2;
        chain_role role = may_be_either ? role_of(policy, graph, node) : (chain_role){0};
        normalises |= role.normalises;
        convolves |= role.convolves;
    }
    return normalises && convolves;
}

double chained_seconds(const policy *policy, const graph *graph, const index_vector *steps) {
    double seconds = 0;
    for (size_t at = 0, count = may_chain(policy, graph) ? steps->count : 0; at < count; at++) {
        const graph_node *node =
            steps->items[at] < 0 ? &graph->nodes.items[~steps->items[at]] : NULL;
        if (node && role_of(policy, graph, node).channels) {
            seconds += (double)cost_of_node(policy->devices, node, node->device) / 1e9;
        }
    }
    return seconds;
}

static bool is_norm(const graph_node *node) {
    return strcmp(node->op->name, "batch_norm") == 0;
}

/* Whether the norm can run again at that time, from a first input that is soon read anyway. */
static bool is_at_hand(const stage *stage, const graph_node *norm, int32_t time) {
    bool soon = false, current = true;
    const tensor_facts *x = &stage->tensors[norm->inputs->buffer];
    for (int32_t use = x->first_use; use < x->end_use; use++) {
        soon |= stage->uses[use] > time && stage->uses[use] <= time + NEARBY;
    }
    for (size_t at = 0; at < norm->input_count; at++) {
        current &= stage->tensors[norm->inputs[at].buffer].deadline >= time;
    }
    return soon && current;
}

bool repeat_norms_in_chains(const policy *policy, const stage *stage, index_vector *steps,
                            zone *zone) {
    const graph *graph = stage->graph;
    if (!may_chain(policy, graph)) {
        return true;
    }
    int32_t *latest = zone_indices(zone, graph->nodes.count); /* the time of each repetition */
    index_vector all = {0};
    for (size_t index = 0, now = 0; !zone->failed && index < steps->count; index++) {
        int32_t step = steps->items[index];
        const graph_node *node = &graph->nodes.items[step < 0 ? ~step : step];
        for (size_t at = 0; step >= 0 && at < node->input_count; at++) {
            int32_t source = stage->tensors[node->inputs[at].buffer].producer;
            if (source < 0 || latest[source] < 0 || step - latest[source] <= NEARBY) {
                continue;
            }
            const graph_node *norm = &graph->nodes.items[source];
            if (is_norm(norm) && norm->outputs->buffer == node->inputs[at].buffer &&
                role_of(policy, graph, node).channels && is_at_hand(stage, norm, step)) {
                (void)VECTOR_PUSH(zone, &all, ~source);
                latest[source] = step;
            }
        }
        if (step < 0) {
            latest[~step] = (int32_t)now;
        }
        now += step >= 0;
        (void)VECTOR_PUSH(zone, &all, step);
    }
    *steps = all;
    return !zone->failed;
}

/* 1 + the tensor that the node makes again, or 0. */
static int32_t original_of(const graph *graph, const graph_node *node) {
    return graph->tensors.items[node->outputs->buffer].repeats;
}

/* A rehearsal may repeat a node twice in quick succession, to drop its result in between. In a
 * chain that takes no memory, so the first repetition serves for both. False when out of memory. */
static bool merge_repetitions(const policy *policy, graph *graph, zone *scratch) {
    int32_t *holders = zone_indices(scratch, graph->tensors.count);
    graph_node *nodes = graph->nodes.items;
    for (size_t index = 0; holders && index < graph->nodes.count; index++) {
        graph_node *node = &nodes[index];
        for (ferry_operand *input = node->inputs; input < node->inputs + node->input_count;
             input++) {
            input->buffer = holders[input->buffer] < 0 ? input->buffer : holders[input->buffer];
        }
        size_t earlier = index > NEARBY ? index - NEARBY : 0;
        while (earlier < index && original_of(graph, &nodes[earlier]) != original_of(graph, node)) {
            earlier++;
        }
        if (node->repeated && earlier < index && role_of(policy, graph, node).channels) {
            for (size_t at = 0; at < node->output_count; at++) {
                holders[node->outputs[at].buffer] = nodes[earlier].outputs[at].buffer;
                graph->tensors.items[node->outputs[at].buffer].repeats = 0;
            }
        }
    }
    return holders && graph_drop_unused(graph, scratch);
}

/* A batch norm that a chain repeats gets its first mean and variance as two more inputs, which can
 * save it a pass. They change no result. False when out of memory. */
static bool remind_norms(const chaining *pass, zone *scratch) {
    graph *graph = pass->graph;
    const int32_t *producers = graph_producers(graph, scratch);
    for (size_t index = 0; producers && index < graph->nodes.count; index++) {
        graph_node *node = &graph->nodes.items[index];
        if (!node->repeated || node->fusion != FERRY_FUSION_CHANNELS || !is_norm(node)) {
            continue;
        }
        int32_t source = producers[original_of(graph, node) - 1];
        if (source < 0 || !pass->roles[source].normalises ||
            pass->places[source] > pass->places[index]) {
            continue;
        }
        const graph_node *first = &graph->nodes.items[source];
        if (first->fusion == FERRY_FUSION_CHANNELS && first->group == node->group) {
            continue;
        }
        const ferry_operand inputs[] = {node->inputs[0], node->inputs[1], node->inputs[2],
                                        first->outputs[1], first->outputs[2]};
        node->inputs = zone_copy(graph->module->zone, inputs, sizeof inputs);
        node->input_count = COUNT_OF(inputs);
    }
    return producers && !graph->module->zone->failed;
}

ferry_status schedule_chains(const policy *policy, graph *graph, zone *scratch, bool *found,
                             ferry_error *error) {
    *found = may_chain(policy, graph);
    if (!*found) {
        return FERRY_OK;
    }
    if (!merge_repetitions(policy, graph, scratch)) {
        return FAIL_MEMORY(error);
    }
    size_t count = graph->nodes.count;
    chain_role *roles = ZONE_ARRAY(scratch, chain_role, count);
    chaining pass = {graph, find_edges(graph, scratch), roles, zone_indices(scratch, count),
                     zone_indices(scratch, count)};
    graph_node *nodes = ZONE_ARRAY(scratch, graph_node, count);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (int32_t at = 0; (size_t)at < count; at++) {
        roles[at] = role_of(policy, graph, &graph->nodes.items[at]);
        pass.order[at] = pass.places[at] = at;
        graph->nodes.items[at].fusion = FERRY_FUSION_NONE;
    }
    for (size_t first = 0; first < count;) {
        first = roles[pass.order[first]].channels ? try_chain(&pass, first) : first + 1;
    }
    if (!remind_norms(&pass, scratch)) {
        return FAIL_MEMORY(error);
    }
    memcpy(nodes, graph->nodes.items, count * sizeof *nodes);
    for (size_t at = 0; at < count; at++) {
        graph->nodes.items[at] = nodes[pass.order[at]];
    }
    return FERRY_OK;
}
