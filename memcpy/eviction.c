/* Choosing the nodes that leave a device which lacks memory. */
#include "memcpy/passes.h"

#include <stdlib.h>

typedef struct candidate {
    const entry_plan *entry;
    const plan_node *node;
    uint64_t size;    /* of the tensors that it touches */
    int32_t variable; /* one that it reads, which is freed only when all its readers have left */
    size_t position;
} candidate;

typedef VECTOR(candidate) candidate_vector;

static candidate weigh(const entry_plan *entry, const plan_node *node, size_t position) {
    candidate weighed = {entry, node, 0, -1, position};
    for (size_t at = 0; at < node->described.input_count; at++) {
        const plan_tensor *input =
            &entry->tensors.items[plan_node_tensor(entry, node, &node->described.inputs[at])];
        weighed.size += input->size;
        weighed.variable = weighed.variable < 0 ? input->variable : weighed.variable;
    }
    for (size_t at = 0; at < node->described.output_count; at++) {
        weighed.size += operand_size(&node->described.outputs[at]);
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
    if (first->node->is_update != second->node->is_update) {
        return first->node->is_update ? -1 : 1;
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
    bool updates = candidates->items->node->is_update;
    /* A node frees less than it touches. Growing rounds keep the number of attempts small. */
    size_t least = updates ? 0 : 1 + policy->evicted / 2;
    uint64_t freed = 0;
    for (size_t at = 0; at < candidates->count; at++) {
        const candidate *next = &candidates->items[at];
        if ((at && next->node->pinned) ||
            (updates ? !next->node->is_update : at >= least && freed >= excess)) {
            break;
        }
        if (!policy_decline(policy, next->entry->name, next->node->described.name,
                            plan_node_device(next->entry, next->node), "has too little memory")) {
            return false;
        }
        freed += next->size;
        policy->evicted += !updates;
    }
    return true;
}

bool plan_evict(const plan *plan, policy *policy, int32_t device, uint64_t excess) {
    bool grouped = false;
    zone scratch = {.hooks = policy->zone.hooks};
    candidate_vector candidates = {0};
    for (size_t index = 0; index < plan->entries.count; index++) {
        const entry_plan *entry = &plan->entries.items[index];
        for (size_t at = 0; at < entry->nodes.count; at++) {
            const plan_node *node = &entry->nodes.items[at];
            if (plan_node_device(entry, node) == device) {
                candidate weighed = weigh(entry, node, candidates.count);
                (void)VECTOR_PUSH(&scratch, &candidates, weighed);
                grouped |=
                    entry->regions.items[node->region].described.fusion == FERRY_FUSION_UPDATES;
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
