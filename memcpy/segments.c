/* Which constants lie in the constants segment alone, and so have no slot in any block. */
#include "memcpy/passes.h"

static plan_variable *variable_of(const plan *plan, const entry_plan *entry, int32_t tensor) {
    int32_t variable = entry->tensors.items[tensor].variable;
    return variable < 0 ? NULL : &plan->variables.items[variable];
}

/* A kernel that takes a constant as it is needs a slot if it reaches only the host's block, or if
 * there are no bytes to refer to. */
static bool needs_slot(const plan *plan, const plan_region *region, const plan_variable *variable) {
    const plan_variable *origin =
        variable->whole ? &plan->variables.items[variable->whole - 1] : variable;
    return region->collective || memory_of(plan->devices, region->device) != region->device ||
           !origin->initial.data;
}

static void find_slots(const plan *plan, const entry_plan *entry) {
    for (size_t index = 0; index < entry->regions.count; index++) {
        const plan_region *region = &entry->regions.items[index];
        for (size_t at = 0; at < region->described.binding_count; at++) {
            plan_variable *variable = variable_of(plan, entry, region->tensors[at]);
            if (variable && !plan_binds_constant(region, at) &&
                needs_slot(plan, region, variable)) {
                variable->slotless = false;
            }
        }
    }
    for (size_t at = 0; at < entry->outputs.count; at++) {
        plan_variable *variable = variable_of(plan, entry, entry->outputs.items[at].operand.buffer);
        if (variable) {
            variable->slotless = false;
        }
    }
}

static void bind_slotless(plan *plan, const entry_plan *entry) {
    for (size_t index = 0; index < entry->regions.count; index++) {
        plan_region *region = &entry->regions.items[index];
        for (size_t at = 0; at < region->described.binding_count; at++) {
            const plan_variable *variable = variable_of(plan, entry, region->tensors[at]);
            if (variable && variable->slotless && !plan_binds_constant(region, at)) {
                (void)plan_set_home(plan, region, at, HOME_CONSTANTS);
            }
        }
    }
}

ferry_status plan_segments(plan *plan, ferry_error *error) {
    plan_variable *variables = plan->variables.items;
    for (size_t at = 0; at < plan->variables.count; at++) {
        size_t size =
            variables[variables[at].whole ? (size_t)variables[at].whole - 1 : at].info.size;
        variables[at].slotless = variables[at].constant && size >= LEAST_SLOTLESS;
    }
    for (size_t at = 0; at < plan->entries.count; at++) {
        find_slots(plan, &plan->entries.items[at]);
    }
    /* A copy in f16 that has a slot is made from a slot. */
    for (size_t at = 0; at < plan->variables.count; at++) {
        variables[at].slotless &= !variables[at].half || variables[variables[at].half - 1].slotless;
    }
    for (size_t at = 0; at < plan->entries.count; at++) {
        bind_slotless(plan, &plan->entries.items[at]);
    }
    return plan->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}
