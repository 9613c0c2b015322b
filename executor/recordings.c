/* Runs of launches that a device records once, and replays in each step with one call. */
#include "executor/executor.h"

/* Only a run's first launch may wait, and only its last may be waited for. */
static size_t run_length(const runnable_entry *entry, size_t first) {
    const instruction *start = &entry->instructions[first];
    size_t length = 1;
    if (start->action->kind != ACTION_LAUNCH || !start->device->driver->record) {
        return length;
    }
    for (; first + length < entry->instruction_count; length++) {
        const instruction *next = start + length;
        if (next[-1].has_event || next->device != start->device ||
            next->action->kind != ACTION_LAUNCH || next->action->waits.count) {
            break;
        }
    }
    return length;
}

static ferry_status record_run(const runnable_entry *entry, instruction *first, size_t length,
                               zone *scratch, ferry_error *error) {
    ferry_recorded_launch *launches = ZONE_ARRAY(scratch, ferry_recorded_launch, length);
    if (!launches) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < length; at++) {
        const plan_action *action = first[at].action;
        for (size_t binding = 0; binding < action->access_count; binding++) {
            first[at].bindings[binding].version = 0;
        }
        launches[at] =
            (ferry_recorded_launch){entry->regions[action->item].kernel, first[at].bindings,
                                    &first[at].bindings[action->access_count - 1]};
    }
    const device *device = first->device;
    error->message[0] = '\0';
    ferry_status status =
        device->driver->record(device->handle, launches, length, &first->recording, error);
    first->recorded = status == FERRY_OK ? length : 0;
    return status == FERRY_ERROR_UNSUPPORTED
               ? FERRY_OK
               : device_result(device, "cannot record launches", status, error);
}

ferry_status recordings_create(ferry_executor *executor, runnable_entry *entry,
                               ferry_error *error) {
    zone scratch = {.hooks = executor->zone.hooks};
    ferry_status status = FERRY_OK;
    for (size_t first = 0, length = 0; status == FERRY_OK && first < entry->instruction_count;
         first += length) {
        length = run_length(entry, first);
        if (length > 1) {
            status = record_run(entry, &entry->instructions[first], length, &scratch, error);
        }
    }
    zone_release(&scratch);
    return status;
}

void recordings_discard(const runnable_entry *entry) {
    for (size_t at = 0; at < entry->instruction_count; at++) {
        instruction *first = &entry->instructions[at];
        if (first->recorded) {
            first->device->driver->discard(first->device->handle, first->recording);
            first->recorded = 0;
        }
    }
}
