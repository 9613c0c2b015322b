/* The scheduler's passes, in the order in which they run. Each changes a graph in place, and may
 * leave anything in `scratch`. */
#ifndef FERRY_SCHEDULER_SCHEDULER_H
#define FERRY_SCHEDULER_SCHEDULER_H

#include "scheduler/policy.h"

/* Keeps the nodes that carry a variable from its old value to its new one in f32, since a narrow
 * type's rounding would build up from step to step. */
ferry_status schedule_guard_state(const policy *policy, graph *graph, zone *scratch,
                                  ferry_error *error);

/* The same for variances and other sums of squares, and for what is computed from them. */
ferry_status schedule_guard_statistics(const policy *policy, graph *graph, zone *scratch,
                                       ferry_error *error);

/* Gives each node a device, decomposing it where that keeps it on an earlier one. */
ferry_status schedule_place(policy *policy, graph *graph, zone *scratch, ferry_error *error);

/* Computes a cross entropy over many classes, and its gradients, a slice of them at a time. */
ferry_status schedule_slice_losses(policy *policy, graph *graph, zone *scratch, ferry_error *error);

/* Makes one node of a clamp's gradient on the CPU. It leaves nodes that are no longer used. */
ferry_status schedule_join_clamps(const policy *policy, graph *graph, zone *scratch,
                                  ferry_error *error);

/* Changes nodes to their device's compute type, and inserts the casts between that and f32. */
ferry_status schedule_precision(policy *policy, graph *graph, zone *scratch, ferry_error *error);

/* Inserts `copy` nodes where a device needs a dense operand, and where that lets a small view
 * cross in place of its whole tensor. */
ferry_status schedule_fit_operands(policy *policy, graph *graph, zone *scratch, ferry_error *error);

/* Lets each variable live in one buffer on each device. Afterwards its new value is the whole
 * output of one node, which may write it over the old, and no later node reads the old. */
ferry_status schedule_insert_copies(policy *policy, graph *graph, zone *scratch,
                                    ferry_error *error);

/* Gives each node a group. Nodes share one where they match a pattern of their device. */
ferry_status schedule_fuse(const policy *policy, graph *graph, zone *scratch, ferry_error *error);

/* Sorts the nodes into the order in which they are launched, with each group together. */
ferry_status schedule_order(const policy *policy, graph *graph, zone *scratch, ferry_error *error);

/* Reorders the nodes so that collective ops overlap other work. */
ferry_status schedule_collectives(const policy *policy, graph *graph, zone *scratch,
                                  ferry_error *error);

/* Repeats nodes, so that their results need not be kept: those that are nearly free, and as many
 * more as each memory's budget takes. If it adds any, the last three passes must run again. */
ferry_status schedule_recompute(policy *policy, graph *graph, zone *scratch, ferry_error *error);
/* Adds to a rehearsal's steps. A batch norm that one chain repeats is repeated in the next too,
 * which costs less than to store its result in between. False when out of memory. */
struct stage;
bool repeat_norms_in_chains(const policy *policy, const struct stage *stage, index_vector *steps,
                            zone *zone);
/* The budget under which a plan that needs so many bytes should come within the limit. */
size_t budget_for_limit(const activation_budget *budget, uint64_t need, uint64_t limit);
/* Changes the budget, and says so, if another attempt should do better. Where none meets the limit,
 * the `last_resort` ends at the least need, and any other with no bound. */
bool budget_revise(activation_budget *budget, uint64_t need, uint64_t limit, bool last_resort);

/* Brings together the nodes of each group of FERRY_FUSION_CHANNELS, and gives them that group. If
 * it has `found` any to try, the three passes before schedule_recompute must run again. */
ferry_status schedule_chains(const policy *policy, graph *graph, zone *scratch, bool *found,
                             ferry_error *error);

/* The estimated time of those repetitions among a rehearsal's steps that chains will take in. They
 * spare about as much traffic as they cost. */
double chained_seconds(const policy *policy, const graph *graph, const index_vector *steps);

/* Consecutive nodes that one launch runs. */
typedef struct region {
    int32_t device;
    size_t first_node;
    ferry_region described; /* but for `nodes`, which the plan fills in */
    int32_t *tensors;       /* for each of its buffers */
} region;

typedef VECTOR(region) region_vector;

/* Cuts the nodes into regions, and decides which outputs take their inputs' bytes. The
 * regions are in `scratch`. */
ferry_status schedule_regions(const policy *policy, const graph *graph, zone *scratch,
                              region_vector *regions, ferry_error *error);

#endif
