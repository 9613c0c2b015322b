/* Mapping and unmapping the host's memory, for devices that share it.
 *
 * While nothing is queued, the host has every byte. A run of steps begins by unmapping what stays
 * with a device between steps, and draining maps it again. An entry lists these and those of a step
 * in one sequence, so that after a failure the rest of the sequence still maps it all. */
#include "executor/executor.h"

static mapping describe(const ferry_executor *executor, const entry_plan *entry,
                        const plan_action *action, bool to_host) {
    const plan_buffer *bytes = &entry->buffers.items[action->accesses[0].buffer];
    return (mapping){&executor->devices->items[action->device],
                     to_host,
                     {executor->blocks[action->device], bytes->offset, bytes->size, 0}};
}

bool mappings_link(ferry_executor *executor, runnable_entry *entry) {
    zone *zone = &executor->zone;
    const entry_plan *plan = entry->plan;
    for (size_t at = 0; at < plan->initial_unmaps.count; at++) {
        (void)VECTOR_PUSH(zone, &entry->mappings,
                          describe(executor, plan, &plan->initial_unmaps.items[at], false));
    }
    for (size_t at = 0; at < plan->actions.count; at++) {
        const plan_action *action = &plan->actions.items[at];
        if (action_is_mapping(action)) {
            (void)VECTOR_PUSH(zone, &entry->mappings,
                              describe(executor, plan, action, action->kind == ACTION_MAP));
        }
    }
    for (size_t at = 0; at < plan->initial_unmaps.count; at++) {
        (void)VECTOR_PUSH(zone, &entry->mappings,
                          describe(executor, plan, &plan->initial_unmaps.items[at], true));
    }
    return !zone->failed;
}

static ferry_status announce_to(const ferry_executor *executor, const device *device, zone *scratch,
                                ferry_error *error) {
    VECTOR(ferry_binding) ranges = {0};
    for (size_t index = 0; index < executor->plan->entries.count; index++) {
        const runnable_entry *entry = &executor->entries[index];
        for (size_t at = 0; at < entry->mappings.count; at++) {
            const mapping *next = &entry->mappings.items[at];
            if (next->device == device && !VECTOR_PUSH(scratch, &ranges, next->bytes)) {
                return FAIL_MEMORY(error);
            }
        }
    }
    ferry_status status =
        ranges.count
            ? device->driver->announce_ranges(device->handle, ranges.items, ranges.count, error)
            : FERRY_OK;
    return device_result(device, "cannot divide shared memory", status, error);
}

ferry_status mappings_announce(const ferry_executor *executor, ferry_error *error) {
    zone scratch = {.hooks = executor->zone.hooks};
    ferry_status status = FERRY_OK;
    for (int32_t at = 0; at < executor->devices->cpu && status == FERRY_OK; at++) {
        const device *device = &executor->devices->items[at];
        if (device->driver->announce_ranges) {
            status = announce_to(executor, device, &scratch, error);
        }
    }
    zone_release(&scratch);
    return status;
}

ferry_status mappings_issue_next(ferry_executor *executor, ferry_error *error) {
    const mapping *next = &executor->queued->mappings.items[executor->mappings_done];
    const ferry_driver *driver = next->device->driver;
    TRY(device_result(
        next->device, next->to_host ? "map" : "unmap",
        (next->to_host ? driver->map : driver->unmap)(next->device->handle, &next->bytes, error),
        error));
    executor->mappings_done++;
    return FERRY_OK;
}

ferry_status mappings_complete(ferry_executor *executor, size_t end, bool *lost_work,
                               ferry_error *error) {
    while (executor->mappings_done < end) {
        const mapping *next = &executor->queued->mappings.items[executor->mappings_done];
        TRY(mappings_issue_next(executor, error));
        if (executor->mappings_done == end || next[1].device != next->device ||
            next[1].to_host != next->to_host) {
            TRY(executor_synchronize(next->device, lost_work, error));
        }
    }
    return FERRY_OK;
}
