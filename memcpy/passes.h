/* The passes that make a plan, in the order in which they run. Only the first two read a graph.
 * Each may leave anything in `scratch`. */
#ifndef FERRY_MEMCPY_PASSES_H
#define FERRY_MEMCPY_PASSES_H

#include "memcpy/plan.h"
#include "scheduler/scheduler.h"

/* Adds an entry that computes what the scheduled graph does. */
ferry_status plan_add_entry(plan *plan, const graph *graph, const region_vector *regions,
                            zone *scratch, ferry_error *error);
/* Adds what all entries share, once they are all there. */
ferry_status plan_add_shared(plan *plan, const ferry_program *program, const graph_module *module,
                             const black_list *black_list, ferry_error *error);
/* Decides which constants need no slot, once the devices have said which they pack or bake. */
ferry_status plan_segments(plan *plan, ferry_error *error);
/* Decides where each variable stays between steps of the entry. */
ferry_status plan_residences(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
/* Lists the entry's actions, with a copy wherever a tensor is wanted in another memory. */
ferry_status plan_transfers(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
/* Gathers the small copies of these devices into batches. That keeps their bytes alive longer. */
ferry_status plan_batch_copies(entry_plan *entry, device_mask devices, zone *scratch,
                               ferry_error *error);
/* Gives every slot and buffer of every entry its offset. */
ferry_status plan_offsets(plan *plan, zone *scratch, ferry_error *error);
/* Has the next attempt move work off a device that lacks about `excess` bytes: first its updates,
 * whose slots are dead weight in the rest of the step, then its largest nodes. False if nothing can
 * move. */
bool plan_evict(const plan *plan, policy *policy, int32_t device, uint64_t excess);
/* Lists the copies that bring each variable to where the entry needs it, from any of its slots. */
ferry_status plan_repairs(plan *plan, entry_plan *entry, ferry_error *error);
/* Makes one transfer of the copies of a batch that lie side by side at both ends. */
void plan_coalesce_copies(const plan *plan, entry_plan *entry);
/* Inserts a map or an unmap wherever bytes of a shared memory change sides. */
ferry_status plan_mappings(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
/* Orders each pair of actions that touch the same bytes, unless both only read them. */
ferry_status plan_waits(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);

/* Every copy has the host at one end, so what lies in two memories passes through the host's. */
static inline device_mask with_host_between(device_mask memories, const device_set *devices) {
    return memories & (memories - 1) ? memories | device_bit(devices->cpu) : memories;
}

#endif
