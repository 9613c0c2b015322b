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
    executor->variables = ZONE_ARRAY(zone, variable_status, plan->variables.count);
    if (zone->failed) {
        zone_release(zone);
        heap_free(plan->zone.hooks, executor);
        return NULL;
    }
    for (int32_t at = 0; (size_t)at < plan->variables.count; at++) {
        value_refer(executor, at, plan->variables.items[at].initial);
    }
    return executor;
}

void executor_own(ferry_executor *executor, void (*release)(void *context), void *context) {
    executor->release = release;
    executor->context = context;
}

void executor_set_notes(ferry_executor *executor, const ferry_metadata *notes) {
    executor->notes = notes;
}

const ferry_metadata *executor_notes(const ferry_executor *executor) {
    return executor->notes;
}

const plan *executor_plan(const ferry_executor *executor) {
    return executor->plan;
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
        /* The CPU's kernel is shown where the whole constant would begin, were it all there. */
        if (buffer->first && action->kind == ACTION_LAUNCH && !action->chunks) {
            uintptr_t start = (uintptr_t)executor->blocks[holder] + buffer->offset - buffer->first;
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the block */
            instruction->bindings[at] = (ferry_binding){(ferry_memory *)start, .size = 0};
        }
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
    return mappings_link(executor, entry) ? FERRY_OK : FAIL_MEMORY(error);
}

ferry_status executor_accept(ferry_executor *executor, ferry_error *error) {
    const plan *plan = executor->plan;
    zone *zone = &executor->zone;
    TRY(verify_plan(plan, error));
    for (size_t at = 0; at < plan->state_count; at++) {
        (void)map_put_name(zone, &executor->variable_names, plan->variables.items[at].info.name,
                           (int32_t)at);
    }
    bool whole = !zone->failed;
    for (size_t at = 0; whole && at < plan->entries.count; at++) {
        runnable_entry *entry = &executor->entries[at];
        whole = report_entry(plan, entry->plan, zone, &entry->report);
    }
    return whole ? FERRY_OK : FAIL_MEMORY(error);
}

ferry_status executor_start(ferry_executor *executor, ferry_error *error) {
    const plan *plan = executor->plan;
    VECTOR_CREATE(&executor->zone, &executor->read_files, plan->variables.count);
    executor->read_files.count = 0;
    error->message[0] = '\0';
    for (size_t at = 0; at < plan->entries.count; at++) {
        TRY(link_entry(executor, &executor->entries[at], error));
    }
    TRY(executor->zone.failed ? (ferry_status)FAIL_MEMORY(error)
                              : mappings_announce(executor, error));
    executor->started = true;
    TRY(executor_initialize(executor, true, error));
    /* The kernels were prepared with these very values. */
    for (size_t at = 0; at < plan->variables.count; at++) {
        executor->variables[at].rewritten = false;
    }
    return kernels_refresh(executor, error);
}

/* ---- Release ---- */

static void release_entry(ferry_executor *executor, const runnable_entry *entry) {
    for (size_t at = 0; at < entry->instruction_count; at++) {
        const instruction *instruction = &entry->instructions[at];
        const device *device = instruction->device;
        if (instruction->has_event) {
            device->driver->destroy_event(device->handle, instruction->event);
        }
    }
    recordings_discard(entry);
    kernels_release(executor, entry);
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
    executor_watch_files(executor, false);
    for (int32_t at = 0; (size_t)at < executor->plan->variables.count; at++) {
        value_refer(executor, at, (stored_elements){0});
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
