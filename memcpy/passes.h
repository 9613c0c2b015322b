/* The passes that make a plan, in the order in which they run. Only the first two read a graph.
 * Each may leave anything in `scratch`. */
#ifndef FERRY_MEMCPY_PASSES_H
#define FERRY_MEMCPY_PASSES_H

#include "memcpy/plan.h"
#include "scheduler/scheduler.h"

enum {
    LEAST_SLOTLESS = 4096 /* a smaller constant is better off beside the state, aligned */
};

/* Adds an entry that computes what the scheduled graph does. `known` starts empty, and gathers, in
 * the module's lasting zone, the texts and lists that the plan has. */
ferry_status plan_add_entry(plan *plan, const graph *graph, const region_vector *regions,
                            map *known, zone *scratch, ferry_error *error);
/* Adds what all entries share, once they are all there. */
ferry_status plan_add_shared(plan *plan, const ferry_program *program, const graph_module *module,
                             const black_list *black_list, ferry_error *error);
/* Has each large update whose tensors cross a link describe one chunk of them. */
ferry_status plan_choose_chunks(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
/* Has enough constants stream into a memory to free about `excess` bytes, or all that can. On the
 * host, those are the ones in files. On an accelerator, they are those for which that is faster
 * than to fall back. `*available` is the size of all that could have been chosen. */
ferry_status plan_streams(plan *plan, const policy *policy, int32_t memory, uint64_t excess,
                          uint64_t *available, zone *scratch, ferry_error *error);
/* The bytes of a streamed constant that its buffer holds. Only the CPU takes less than all. */
byte_span plan_streamed_span(const plan *plan, const plan_region *region, size_t binding);
/* Decides which constants need no slot, once the devices have said which they pack or bake. */
ferry_status plan_segments(plan *plan, ferry_error *error);
/* Decides where each variable stays between steps of the entry. */
ferry_status plan_residences(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
/* Lists the entry's actions, with a copy wherever a tensor is wanted in another memory. Streamed
 * constants are uploaded one launch ahead, but for the devices in `uploads_late`. */
ferry_status plan_transfers(plan *plan, entry_plan *entry, device_mask uploads_late, zone *scratch,
                            ferry_error *error);
/* Gathers the small copies of these devices into batches. That keeps their bytes alive longer. */
ferry_status plan_batch_copies(entry_plan *entry, device_mask devices, zone *scratch,
                               ferry_error *error);
/* Makes the updates and uploads that end a step late, and says whether there were enough for that.
 * It too keeps bytes alive longer. A failure to allocate is left in `scratch`. */
bool plan_overlap_steps(const plan *plan, entry_plan *entry, zone *scratch);
/* What `plan_offsets` aligns every offset to. */
size_t plan_alignment(const device_set *devices);
/* Gives every slot and buffer of every entry its offset. */
ferry_status plan_offsets(plan *plan, zone *scratch, ferry_error *error);
/* Has the next attempt move work off a device that lacks about `excess` bytes: first its updates,
 * whose slots are dead weight in the rest of the step, then its largest nodes. False if nothing can
 * move. */
bool plan_evict(const plan *plan, policy *policy, int32_t device, uint64_t excess);
/* Lists the copies that bring each variable to where the entry needs it, from any of its slots. */
ferry_status plan_repairs(plan *plan, entry_plan *entry, ferry_error *error);
/* Makes an action for each chunk of such an update, and of the copies of its tensors. */
ferry_status plan_split_chunks(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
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
