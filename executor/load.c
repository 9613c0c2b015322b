/* Loading a plan: its kernels, instructions and events, and giving them back. */
#include "base/float_mode.h"
#include "executor/executor.h"
#include "executor/verify.h"

#include <stdlib.h>

ferry_executor *executor_create(plan *plan, const memory_limits *limits) {
    ferry_executor *executor = heap_allocate_zeroed(plan->zone.hooks, 1, sizeof *executor);
    if (!executor) {
        return NULL;
    }
    const char *sync = getenv("FERRY_SYNC");
    executor->synchronous = sync && *sync && strcmp(sync, "0") != 0;
    executor->plan = plan;
    executor->devices = plan->devices;
    executor->limits = *limits;
    executor->next_version = 1;
    zone *zone = &executor->zone;
    zone->hooks = plan->zone.hooks;
    executor->entries = ZONE_ARRAY(zone, runnable_entry, plan->entries.count);
    for (size_t at = 0; executor->entries && at < plan->entries.count; at++) {
        runnable_entry *entry = &executor->entries[at];
        entry->plan = &plan->entries.items[at];
        entry->regions = ZONE_ARRAY(zone, prepared_region, entry->plan->regions.count);
    }
    if (zone->failed) {
        zone_release(zone);
        heap_free(plan->zone.hooks, executor);
        return NULL;
    }
    return executor;
}

void executor_own(ferry_executor *executor, void (*release)(void *context), void *context) {
    executor->release = release;
    executor->context = context;
}

const plan *executor_plan(const ferry_executor *executor) {
    return executor->plan;
}

ferry_status executor_prepare(ferry_executor *executor, size_t entry, size_t region,
                              ferry_error *error) {
    plan_region *planned = &executor->plan->entries.items[entry].regions.items[region];
    prepared_region *own = &executor->entries[entry].regions[region];
    const device *device = launcher_of(executor->devices, planned->device, planned->collective);
    error->message[0] = '\0';
    TRY(device->driver->prepare(device->handle, &planned->described, &own->kernel,
                                &planned->workspace_size, error));
    own->prepared = true;
    return FERRY_OK;
}

/* ---- Instructions ---- */

static void link_action(const ferry_executor *executor, runnable_entry *entry, size_t index,
                        ferry_binding *bindings) {
    const plan_action *action = &entry->plan->actions.items[index];
    instruction *instruction = &entry->instructions[index];
    instruction->action = action;
    instruction->device = action_launcher(executor->plan, action);
    instruction->bindings = bindings;
    for (size_t at = 0; at < action->access_count; at++) {
        const plan_buffer *buffer = &entry->plan->buffers.items[action->accesses[at].buffer];
        int32_t holder = action_is_transfer(action) ? buffer->memory : action->device;
        instruction->bindings[at] =
            (ferry_binding){executor->blocks[holder], buffer->offset, buffer->size, 0};
        instruction->writes_state |= action->accesses[at].written && buffer->variable >= 0;
    }
    if (action->collective) {
        entry->collectives = executor->devices->items[action->device].collectives;
    }
    entry->updates_in_queue |=
        action_is_mapping(action) || (instruction->writes_state && action->kind == ACTION_LAUNCH &&
                                      action_is_queued(executor->plan, action));
}

static ferry_status create_events(const runnable_entry *entry, ferry_error *error) {
    for (size_t index = 0; index < entry->instruction_count; index++) {
        const index_vector *waits = &entry->instructions[index].action->waits;
        for (size_t at = 0; at < waits->count; at++) {
            instruction *awaited = &entry->instructions[waits->items[at]];
            const device *device = awaited->device;
            if (!awaited->has_event && device->driver->create_event) {
                TRY(device_result(
                    device, "cannot create an event",
                    device->driver->create_event(device->handle, &awaited->event, error), error));
                awaited->has_event = true;
            }
        }
    }
    return FERRY_OK;
}

static ferry_status link_entry(ferry_executor *executor, runnable_entry *entry,
                               ferry_error *error) {
    zone *zone = &executor->zone;
    const entry_plan *plan = entry->plan;
    size_t accesses = 0;
    for (size_t at = 0; at < plan->actions.count; at++) {
        accesses += plan->actions.items[at].access_count;
    }
    ferry_binding *bindings = ZONE_ARRAY(zone, ferry_binding, accesses);
    entry->instructions = ZONE_ARRAY(zone, instruction, plan->actions.count);
    entry->feeds = ZONE_ARRAY(zone, const ferry_feed *, plan->inputs.count);
    entry->fetches = ZONE_ARRAY(zone, const ferry_fetch *, plan->outputs.count);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    entry->instruction_count = plan->actions.count;
    for (size_t at = 0; at < plan->actions.count; at++) {
        link_action(executor, entry, at, bindings);
        bindings += plan->actions.items[at].access_count;
    }
    TRY(create_events(entry, error));
    TRY(recordings_create(executor, entry, error));
    return mappings_link(executor, entry) &&
                   report_entry(executor->plan, plan, zone, &entry->report)
               ? FERRY_OK
               : FAIL_MEMORY(error);
}

ferry_status executor_start(ferry_executor *executor, ferry_error *error) {
    const plan *plan = executor->plan;
    zone *zone = &executor->zone;
    TRY(verify_plan(plan, error));
    executor->variables = ZONE_ARRAY(zone, variable_status, plan->variables.count);
    for (size_t at = 0; at < plan->state_count; at++) {
        (void)map_put_name(zone, &executor->variable_names, plan->variables.items[at].info.name,
                           (int32_t)at);
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    error->message[0] = '\0';
    for (size_t at = 0; at < plan->entries.count; at++) {
        TRY(link_entry(executor, &executor->entries[at], error));
    }
    TRY(mappings_announce(executor, error));
    return executor_initialize(executor, true, error);
}

/* ---- Release ---- */

static void release_entry(const ferry_executor *executor, const runnable_entry *entry) {
    for (size_t at = 0; at < entry->instruction_count; at++) {
        const instruction *instruction = &entry->instructions[at];
        const device *device = instruction->device;
        if (instruction->has_event) {
            device->driver->destroy_event(device->handle, instruction->event);
        }
        if (instruction->recorded) {
            device->driver->discard(device->handle, instruction->recording);
        }
    }
    for (size_t at = 0; at < entry->plan->regions.count; at++) {
        const plan_region *region = &entry->plan->regions.items[at];
        const device *device = launcher_of(executor->devices, region->device, region->collective);
        if (entry->regions[at].prepared) {
            device->driver->release(device->handle, entry->regions[at].kernel);
        }
    }
}

void ferry_executor_destroy(ferry_executor *executor) {
    if (!executor) {
        return;
    }
    DEFAULT_FLOAT_MODE();
    ferry_error ignored = {.message = ""};
    (void)devices_attach(executor->devices, &ignored);
    (void)executor_drain(executor, &ignored);
    for (size_t at = 0; at < executor->plan->entries.count; at++) {
        release_entry(executor, &executor->entries[at]);
    }
    blocks_release(executor);
    void (*release)(void *context) = executor->release;
    void *context = executor->context;
    zone_release(&executor->zone);
    heap_free(executor->zone.hooks, executor);
    if (release) {
        release(context);
    }
}
