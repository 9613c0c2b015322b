/* Choosing the nodes that leave a device which lacks memory. */
#include "scheduler/policy.h"

#include <stdlib.h>

typedef struct candidate {
    const graph *graph;
    const graph_node *node;
    uint64_t size;    /* of the tensors that it touches */
    int32_t variable; /* one that it reads, which is freed only when all its readers have left */
    size_t position;
} candidate;

typedef VECTOR(candidate) candidate_vector;

static candidate weigh(const graph *graph, const graph_node *node, size_t position) {
    candidate weighed = {graph, node, 0, -1, position};
    for (size_t at = 0; at < node->input_count; at++) {
        const graph_tensor *input = &graph->tensors.items[node->inputs[at].buffer];
        weighed.size += input->size;
        weighed.variable = weighed.variable < 0 ? input->variable : weighed.variable;
    }
    for (size_t at = 0; at < node->output_count; at++) {
        weighed.size += operand_size(&node->outputs[at]);
    }
    return weighed;
}

/* Updates, then the largest, then the last layers'. Pinned nodes come last: evicting one fails the
 * next attempt, with an error that names its pin. */
static int compare_candidates(const void *a, const void *b) {
    const candidate *first = a;
    const candidate *second = b;
    if (first->node->pinned != second->node->pinned) {
        return first->node->pinned ? 1 : -1;
    }
    if (graph_is_update(first->node) != graph_is_update(second->node)) {
        return graph_is_update(first->node) ? -1 : 1;
    }
    if (first->size != second->size) {
        return first->size > second->size ? -1 : 1;
    }
    if (first->variable != second->variable) {
        return first->variable > second->variable ? -1 : 1;
    }
    return (first->position < second->position) - (first->position > second->position);
}

static bool evict(policy *policy, const candidate_vector *candidates, uint64_t excess) {
    qsort(candidates->items, candidates->count, sizeof *candidates->items, compare_candidates);
    bool updates = graph_is_update(candidates->items->node);
    /* A node frees less than it touches. Growing rounds keep the number of attempts small. */
    size_t least = updates ? 0 : 1 + policy->evicted / 2;
    uint64_t freed = 0;
    for (size_t at = 0; at < candidates->count; at++) {
        const candidate *next = &candidates->items[at];
        if ((at && next->node->pinned) ||
            (updates ? !graph_is_update(next->node) : at >= least && freed >= excess)) {
            break;
        }
        if (!policy_decline(policy, next->graph, next->node, "has too little memory")) {
            return false;
        }
        freed += next->size;
        policy->evicted += !updates;
    }
    return true;
}

bool policy_evict(policy *policy, const graph_module *module, int32_t device, uint64_t excess) {
    bool grouped = false;
    zone scratch = {.hooks = policy->zone.hooks};
    candidate_vector candidates = {0};
    for (const graph *graph = module->graphs; graph < module->graphs + module->graph_count;
         graph++) {
        for (size_t at = 0; at < graph->nodes.count; at++) {
            const graph_node *node = &graph->nodes.items[at];
            if (node->device == device) {
                candidate weighed = weigh(graph, node, candidates.count);
                (void)VECTOR_PUSH(&scratch, &candidates, weighed);
                grouped |= node->fusion == FERRY_FUSION_UPDATES;
            }
        }
    }
    /* Updates that run apart free their gradients sooner, which may be enough. */
    bool moved =
        grouped || (candidates.count && !scratch.failed && evict(policy, &candidates, excess));
    policy->short_of_memory |= device_bit(device);
    zone_release(&scratch);
    return moved;
}
