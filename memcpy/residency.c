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

ferry_status plan_repairs(plan *plan, entry_plan *entry, ferry_error *error) {
    int32_t host = plan->devices->cpu;
    for (size_t at = 0; at < entry->residences.count; at++) {
        plan_residence *residence = &entry->residences.items[at];
        int32_t target = residence->variable;
        int32_t whole = plan->variables.items[target].whole;
        int32_t source = whole ? whole - 1 : target;
        device_mask slots = plan->variables.items[source].memories;
        /* With one slot, it is always where it is needed. */
        if (!residence->needs || (!whole && !(slots & (slots - 1)))) {
            continue;
        }
        /* What is needed in one accelerator alone is never fetched from there. */
        slots &= whole || residence->needs & (residence->needs - 1) ? slots : ~residence->needs;
        for (device_mask left = slots & ~device_bit(host); left; left &= left - 1) {
            (void)VECTOR_PUSH(&plan->zone, &residence->repairs,
                              (plan_repair){source, source, first_device(left), host});
        }
        if (whole) {
            (void)VECTOR_PUSH(&plan->zone, &residence->repairs,
                              (plan_repair){source, target, host, host});
        }
        for (device_mask left = residence->needs & ~device_bit(host); left; left &= left - 1) {
            (void)VECTOR_PUSH(&plan->zone, &residence->repairs,
                              (plan_repair){target, target, host, first_device(left)});
        }
    }
    return plan->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}
