/* Recomputation: a value that is needed long after it was made is dropped, and the nodes that made
 * it run again just before that need. They run on the same device, from the same values, and so
 * give the same bits. Rehearsals choose the values. */
#include "scheduler/rehearsal.h"
#include "scheduler/scheduler.h"

enum {
    SMALL_PEAK = 32 << 20,
    LARGE_PEAK = 256 << 20,
    PRECISION_DIVISOR = 64, /* a budget is found to within so small a part of it */
    SPARE_DIVISOR = 16,     /* a larger part that goes unused is worth another attempt */
    LEAST_BUDGET = 1,
    MOST_MISSES = 4
};

/* The shares of a step's time that thinning may add: in any case, and to halve a large peak. */
#define UNNOTICED_WORK 0.025
#define HALVING_WORK 0.2

typedef struct choice {
    zone zone;
    rehearsal_result result;
} choice;

static void keep_either(choice *best, choice *tried, bool better) {
    zone_release(better ? &best->zone : &tried->zone);
    *best = better ? *tried : *best;
}

/* Takes the place of `*best` if it meets its budget, which `*met` says. False when out of memory.
 */
static bool try_terms(const stage *stage, rehearsal_terms terms, choice *best, bool *met) {
    choice tried = {.zone.hooks = best->zone.hooks};
    bool done = rehearse(stage, terms, &tried.zone, &tried.result);
    *met = done && tried.result.peak <= terms.budget && tried.result.peak < SIZE_MAX;
    keep_either(best, &tried, *met);
    return done;
}

/* Thinning drops the values that are nearly free, whatever the budget. In a step that does little
 * arithmetic, even those add up. */
static bool thinning_pays(const policy *policy, const stage *stage, const rehearsal_result *plain,
                          const rehearsal_result *thinned) {
    double seconds = thinned->seconds - chained_seconds(policy, stage->graph, &thinned->steps);
    bool halves = plain->peak >= LARGE_PEAK && thinned->peak <= plain->peak / 2;
    return thinned->peak < plain->peak &&
           seconds <= (halves ? HALVING_WORK : UNNOTICED_WORK) * stage->graph->estimate;
}

/* Sets `terms` to thin, and takes the place of `*best`, if that pays. */
static bool try_thinning(const policy *policy, const stage *stage, rehearsal_terms *terms,
                         choice *best) {
    choice tried = {.zone.hooks = best->zone.hooks};
    rehearsal_terms thin = {SIZE_MAX, best->result.fullest};
    bool done = rehearse(stage, thin, &tried.zone, &tried.result);
    bool pays = done && thinning_pays(policy, stage, &best->result, &tried.result);
    keep_either(best, &tried, pays);
    *terms = pays ? thin : *terms;
    return done;
}

/* Where the budget cannot be met, the result is the least that can, whatever the budget was. */
static bool choose(const policy *policy, const stage *stage, size_t budget, bool thins,
                   choice *best) {
    rehearsal_terms terms = {SIZE_MAX, 0};
    bool met = false;
    bool done = try_terms(stage, terms, best, &met);
    if (done && thins && best->result.peak >= SMALL_PEAK) {
        done = try_thinning(policy, stage, &terms, best);
    }
    if (!done || !budget || best->result.peak <= budget) {
        return done;
    }
    terms.budget = budget;
    done = try_terms(stage, terms, best, &met);
    bool searches = !met;
    for (size_t missed = 0;
         done && searches && best->result.peak > missed + 1 + missed / PRECISION_DIVISOR;) {
        terms.budget = missed + (best->result.peak - missed) / 2;
        done = try_terms(stage, terms, best, &met);
        missed = met ? missed : terms.budget;
    }
    return done;
}

/* `holders` has, for each tensor, the one that holds its value from now on. */
static void repeat(graph *graph, graph_node *node, int32_t *holders) {
    zone *zone = graph->module->zone;
    node->outputs = zone_copy(zone, node->outputs, node->output_count * sizeof *node->outputs);
    node->repeated = true;
    node->slice = (node_slice){0};
    node->cause = PLACED_NEARBY;
    node->reason = "computed again, to save memory";
    for (size_t at = 0; !zone->failed && at < node->output_count; at++) {
        int32_t first = node->outputs[at].buffer;
        int32_t added = graph_add_tensor(graph, graph->tensors.items[first].name,
                                         graph->tensors.items[first].size);
        if (added >= 0) {
            graph->tensors.items[added].repeats = 1 + first;
            holders[first] = node->outputs[at].buffer = added;
        }
    }
}

static bool follow_steps(graph *graph, const stage *stage, const index_vector *steps,
                         zone *scratch) {
    zone *zone = graph->module->zone;
    size_t count = graph->tensors.count;
    int32_t *holders = zone_indices(scratch, count);
    graph_node *nodes = ZONE_ARRAY(zone, graph_node, steps->count);
    for (size_t at = 0; holders && at < count; at++) {
        holders[at] = (int32_t)at;
    }
    for (size_t index = 0; holders && !zone->failed && index < steps->count; index++) {
        int32_t step = steps->items[index], source = step < 0 ? ~step : step;
        graph_node *node = &nodes[index];
        *node = graph->nodes.items[source];
        node->fusion = FERRY_FUSION_NONE;
        bool moves = false;
        for (size_t at = 0; stage->nodes[source].here && at < node->input_count; at++) {
            moves |= holders[node->inputs[at].buffer] != node->inputs[at].buffer;
        }
        if (moves || step < 0) {
            node->inputs = zone_copy(zone, node->inputs, node->input_count * sizeof *node->inputs);
        }
        for (size_t at = 0; moves && node->inputs && at < node->input_count; at++) {
            node->inputs[at].buffer = holders[node->inputs[at].buffer];
        }
        if (step < 0) {
            repeat(graph, node, holders);
        }
    }
    graph->nodes = (node_vector){nodes, steps->count, steps->count};
    return holders && !zone->failed;
}

static bool recompute_in(policy *policy, graph *graph, int32_t memory, zone *scratch) {
    activation_budget *budget = &policy->budgets[memory];
    choice best = {.zone.hooks = scratch->hooks};
    stage stage;
    bool done = stage_set(policy->devices, graph, memory, scratch, &stage) &&
                choose(policy, &stage, budget->size, memory == policy->devices->cpu, &best);
    if (done && stage.repeats_any && best.result.peak > budget->peak) {
        budget->peak = best.result.peak;
        budget->added_work = best.result.seconds / graph->estimate;
    }
    if (done && best.result.steps.count > graph->nodes.count) {
        node_vector before = graph->nodes;
        graph->estimate += best.result.seconds;
        done = repeat_norms_in_chains(policy, &stage, &best.result.steps, &best.zone) &&
               follow_steps(graph, &stage, &best.result.steps, scratch);
        VECTOR_DISCARD(graph->module->zone, &before);
    }
    zone_release(&best.zone);
    return done;
}

ferry_status schedule_recompute(policy *policy, graph *graph, zone *scratch, ferry_error *error) {
    for (int32_t memory = 0; memory < policy->devices->count; memory++) {
        if (memory_of(policy->devices, memory) == memory &&
            !recompute_in(policy, graph, memory, scratch)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

/* ---- From one attempt to the next ---- */

/* A plan takes more than a rehearsal counts: state, workspaces and gaps. This takes that surplus to
 * stay as it is, and leaves a margin that grows with each miss. */
size_t budget_for_limit(const activation_budget *budget, uint64_t need, uint64_t limit) {
    uint64_t surplus = need > budget->peak ? need - budget->peak : 0;
    uint64_t size = limit > surplus ? limit - surplus : 0;
    size = size < SIZE_MAX ? size : SIZE_MAX - 1;
    size -= size / PRECISION_DIVISOR << budget->misses;
    return size > LEAST_BUDGET && budget->misses < MOST_MISSES ? (size_t)size : LEAST_BUDGET;
}

bool budget_revise(activation_budget *budget, uint64_t need, uint64_t limit, bool last_resort) {
    size_t before = budget->size, next = budget_for_limit(budget, need, limit);
    if (!limit || !budget->peak || budget->settled) {
        return false;
    }
    if (need <= limit) {
        bool loosens =
            before && !budget->close && next > budget->peak + budget->peak / SPARE_DIVISOR;
        budget->size = loosens ? next : before;
        budget->close = true;
        return loosens;
    }
    if (before == LEAST_BUDGET) {
        budget->settled = true;
        bool in_vain = !last_resort || (budget->plain_need && budget->plain_need <= need);
        budget->size = in_vain ? 0 : before;
        return in_vain;
    }
    budget->plain_need = before ? budget->plain_need : need;
    budget->size = before && budget->peak > before ? LEAST_BUDGET : next;
    budget->misses += before != 0;
    return true;
}
