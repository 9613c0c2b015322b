/* Residency across steps.
 *
 * A step is the body of a loop, so the readers of a variable's new value include the next step's
 * readers of its old one. Planning one step alone misses those, and loses the update. Since each
 * variable is written once in a step, going round the back edge once reaches the fixed point. */
#include "memcpy/plan.h"
#include "memcpy/readers.h"

ferry_status plan_residences(const plan *plan, entry_plan *entry, zone *scratch,
                             ferry_error *error) {
    const graph *graph = entry->graph;
    const device_mask *readers = find_readers(graph, plan->devices, scratch);
    const int32_t *producers = graph_producers(graph, scratch);
    const int32_t *partners = graph_partners(graph, scratch);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (int32_t before = 0; (size_t)before < graph->tensors.count; before++) {
        plan_residence residence = {.variable = graph->tensors.items[before].variable,
                                    .before = before,
                                    .after = partners[before] < 0 ? before : partners[before],
                                    .updater = -1,
                                    .needs = readers[before],
                                    .holds = readers[before]};
        if (residence.variable < 0) {
            continue;
        }
        if (residence.after != before) {
            residence.updater = graph->nodes.items[producers[residence.after]].device;
            residence.holds |=
                device_bit(memory_of(plan->devices, residence.updater)) | readers[residence.after];
            residence.holds = with_host_between(residence.holds, plan->devices);
        }
        if (residence.holds && !VECTOR_PUSH(plan->module->zone, &entry->residences, residence)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}
