/* Residency across steps.
 *
 * A step is the body of a loop, so the readers of a variable's new value include the next step's
 * readers of its old one. Planning one step alone misses those, and loses the update. Since each
 * variable is written once in a step, going round the back edge once reaches the fixed point. */
#include "memcpy/passes.h"

ferry_status plan_residences(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error) {
    const device_mask *readers = plan_readers(plan, entry, scratch);
    int32_t *afters = zone_indices(scratch, entry->tensors.count);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < entry->updates.count; at++) {
        afters[entry->updates.items[at].before] = entry->updates.items[at].after;
    }
    for (int32_t before = 0; (size_t)before < entry->tensors.count; before++) {
        plan_residence residence = {.variable = entry->tensors.items[before].variable,
                                    .before = before,
                                    .after = before,
                                    .updater = -1,
                                    .needs = readers[before],
                                    .holds = readers[before]};
        if (residence.variable < 0) {
            continue;
        }
        int32_t producer = afters[before] < 0 ? -1 : entry->tensors.items[afters[before]].producer;
        if (producer >= 0) {
            residence.after = afters[before];
            residence.updater = plan_node_device(entry, &entry->nodes.items[producer]);
            residence.holds |=
                device_bit(memory_of(plan->devices, residence.updater)) | readers[residence.after];
            residence.holds = with_host_between(residence.holds, plan->devices);
        }
        if (residence.holds && !VECTOR_PUSH(&plan->zone, &entry->residences, residence)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}
