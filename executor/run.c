/* One step. Nothing here allocates, unless a write has made a kernel stale. */
#include "base/float_mode.h"
#include "executor/executor.h"
#include "executor/process.h"

#include <string.h>

typedef struct step {
    ferry_executor *executor;
    const runnable_entry *entry;
    uint64_t first_version; /* a tensor's version is this plus its index */
    uint64_t late_version;  /* the same for the last step, if it has left late actions; or 0 */
    bool finishing;         /* there are only those to issue */
    bool wrote_state;
    bool lost_work; /* a failure has been reported that draining will not report again */
    read_ahead ahead;
    ferry_error *error;
} step;

static char *address(const ferry_binding *binding) {
    return host_bytes(binding->memory) + binding->offset;
}

static ferry_status wait_for(step *step, const instruction *waiter, const instruction *awaited) {
    const device *device = awaited->device;
    if (!awaited->has_event) {
        return executor_synchronize(device, &step->lost_work, step->error);
    }
    ferry_status status =
        device == waiter->device
            ? device->driver->queue_wait_event(device->handle, action_queue(waiter->action),
                                               awaited->event, step->error)
            : device->driver->wait_event(device->handle, awaited->event, step->error);
    return device_result(device, "queued work failed", status, step->error);
}

static void stamp_versions(const step *step, const instruction *instruction) {
    const entry_plan *plan = step->entry->plan;
    uint64_t first = instruction->action->late ? step->late_version : step->first_version;
    for (size_t at = 0; at < instruction->action->access_count; at++) {
        int32_t tensor = plan->buffers.items[instruction->action->accesses[at].buffer].tensor;
        if (tensor >= 0) {
            int32_t variable = plan->tensors.items[tensor].variable;
            instruction->bindings[at].version = variable >= 0
                                                    ? step->executor->variables[variable].version
                                                    : first + (uint64_t)tensor;
        }
    }
}

static ferry_status launch(const step *step, const instruction *instruction) {
    const device *device = instruction->device;
    const plan_region *region = &step->entry->plan->regions.items[instruction->action->item];
    const ferry_binding *bindings = instruction->bindings;
    if (plan_home(region, 0) == HOME_LOOKED_UP) {
        return streams_look_up(step->executor, step->entry->plan, instruction, step->error);
    }
    ferry_status status = device->driver->launch(
        device->handle, step->entry->regions[instruction->action->item].kernel, bindings,
        &bindings[region->described.binding_count], step->error);
    /* An index out of range is the data's fault, and the message names its node. */
    return status == FERRY_ERROR_DATA && step->error->message[0]
               ? FAIL(step->error, status, "%s", step->error->message)
               : device_result(device, region->described.nodes[0]->name, status, step->error);
}

static ferry_status replay(const step *step, const instruction *first) {
    const device *device = first->device;
    return device_result(device, "replay",
                         device->driver->replay(device->handle, first->recording, step->error),
                         step->error);
}

/* The last copy of a transfer issues it, from the start of the first. */
static ferry_status copy(const step *step, const instruction *last) {
    if (last->action->joins_next) {
        return FERRY_OK;
    }
    const instruction *first = last;
    while (first > step->entry->instructions && first[-1].action->joins_next) {
        first--;
    }
    ferry_binding from = first->bindings[0];
    ferry_binding to = first->bindings[1];
    if (first != last) {
        from.size = to.size = last->bindings[1].offset + last->bindings[1].size - to.offset;
        from.version = to.version = 0;
    }
    const device *device = last->device;
    if (last->action->kind == ACTION_UPLOAD) {
        return device_result(
            device, "upload",
            device->driver->upload(device->handle, &to, address(&from), step->error), step->error);
    }
    return device_result(device, "download",
                         device->driver->download(device->handle, address(&to), &from, step->error),
                         step->error);
}

static ferry_status show(step *step, const instruction *instruction, bool issued) {
    const step_observer *observer = &step->executor->observer;
    if (!observer->see) {
        return FERRY_OK;
    }
    observed_action observed = {step->entry->plan,
                                instruction->action,
                                instruction->device,
                                instruction->bindings,
                                step->entry->feeds,
                                step->first_version,
                                issued};
    ferry_status status = observer->see(observer->context, &observed, step->error);
    step->lost_work |= status != FERRY_OK;
    return status;
}

static ferry_status perform(step *step, const instruction *instruction) {
    const plan_action *action = instruction->action;
    if (action->kind == ACTION_FEED) {
        const ferry_feed *feed = step->entry->feeds[action->item];
        memcpy(address(instruction->bindings), feed->data, feed->size);
        return FERRY_OK;
    }
    if (action->kind == ACTION_FETCH) {
        const ferry_fetch *fetch = step->entry->fetches[action->item];
        if (fetch) {
            operand_gather(&step->entry->plan->outputs.items[action->item].operand,
                           address(instruction->bindings), fetch->data);
        }
        return FERRY_OK;
    }
    if (action->kind == ACTION_READ) {
        return streams_read(step->executor, step->entry->plan, instruction, &step->ahead,
                            step->error);
    }
    if (action_is_mapping(action)) {
        return mappings_issue_next(step->executor, step->error);
    }
    /* The CPU keeps no copies of its operands, so it has no use for their versions. */
    if (action->device != step->executor->devices->cpu) {
        stamp_versions(step, instruction);
    }
    TRY(show(step, instruction, false));
    TRY(action->kind == ACTION_LAUNCH ? launch(step, instruction) : copy(step, instruction));
    return show(step, instruction, true);
}

/* Issues `count` instructions: one, or a recorded run. One whose step is not there keeps its waits
 * and its event, since the order of others may rest on them. */
static ferry_status issue(step *step, size_t index, size_t count) {
    ferry_executor *executor = step->executor;
    const instruction *instruction = &step->entry->instructions[index];
    const index_vector *waits = &instruction->action->waits;
    for (size_t at = 0; at < waits->count; at++) {
        if ((size_t)waits->items[at] < index || executor->completed_steps) {
            TRY(wait_for(step, instruction, &step->entry->instructions[waits->items[at]]));
        }
    }
    const plan_action *action = instruction->action;
    if (action_is_transfer(action) && !step->finishing) {
        *traffic_counter(&executor->traffic, action) += instruction->bindings[1].size;
    }
    if (action->late ? step->late_version != 0 : !step->finishing) {
        for (size_t at = 0; at < count; at++) {
            step->wrote_state |= instruction[at].writes_state;
        }
        TRY(count > 1 ? replay(step, instruction) : perform(step, instruction));
    }
    instruction += count - 1;
    const device *device = instruction->device;
    if (instruction->has_event) {
        TRY(device_result(device, "cannot record an event",
                          device->driver->record_event(device->handle, instruction->event,
                                                       action_queue(instruction->action),
                                                       step->error),
                          step->error));
    }
    return executor->synchronous ? executor_synchronize(device, &step->lost_work, step->error)
                                 : FERRY_OK;
}

static ferry_status take_cancellation(ferry_executor *executor, ferry_error *error) {
    if (atomic_load_explicit(&executor->cancelled, memory_order_relaxed)) {
        atomic_store(&executor->cancelled, false);
        return FAIL(error, FERRY_ERROR_CANCELLED, "the step was cancelled");
    }
    return FERRY_OK;
}

static ferry_status issue_all(step *step) {
    const collective_service *collectives = step->entry->collectives;
    size_t initial = step->entry->plan->initial_unmaps.count;
    TRY(mappings_complete(step->executor, initial, &step->lost_work, step->error));
    step->executor->mappings_done = initial;
    bool one_by_one = step->executor->synchronous || step->executor->observer.see;
    for (size_t index = 0, count = 0; index < step->entry->instruction_count; index += count) {
        if (!step->wrote_state) {
            TRY(take_cancellation(step->executor, step->error));
        }
        size_t recorded = step->entry->instructions[index].recorded;
        count = recorded && !one_by_one ? recorded : 1;
        TRY(issue(step, index, count));
        if (collectives) {
            collectives->poll(collectives->queue.handle);
        }
    }
    /* No exchange outlasts its step, so the caller may use MPI between steps. */
    return collectives ? executor_synchronize(&collectives->queue, &step->lost_work, step->error)
                       : FERRY_OK;
}

static void commit(const step *step) {
    const entry_plan *plan = step->entry->plan;
    for (size_t at = 0; at < plan->residences.count; at++) {
        const plan_residence *residence = &plan->residences.items[at];
        if (residence->updater >= 0) {
            executor_note_write(step->executor, residence->variable, residence->holds,
                                step->first_version + (uint64_t)residence->after);
        }
    }
    step->executor->steady = step->entry;
    step->executor->completed_steps = true;
    step->executor->unfinished = plan->overlaps ? step->first_version : 0;
}

/* The other ranks go on with a step that failed here, however early, so this rank's next step would
 * meet their present one. An entry that was not found may have been meant for a collective one. */
static void fail_ranks(const ferry_executor *executor, const runnable_entry *entry,
                       const ferry_error *failure) {
    for (int32_t at = 0; at < executor->devices->count; at++) {
        const collective_service *service = executor->devices->items[at].collectives;
        if (service && (!entry || entry->collectives == service)) {
            service->fail(service->queue.handle, failure);
        }
    }
}

/* Until its late actions have run, the last step has left the state half updated. */
static step begin(ferry_executor *executor, const runnable_entry *entry, uint64_t first_version,
                  ferry_error *error) {
    uint64_t late = executor->unfinished;
    executor->unfinished = 0;
    return (step){executor, entry, first_version, late, .wrote_state = late != 0, .error = error};
}

ferry_status executor_finish_step(ferry_executor *executor, ferry_error *error) {
    if (!executor->unfinished) {
        return FERRY_OK;
    }
    STEP_FLOAT_MODE();
    step step = begin(executor, executor->queued, executor->unfinished, error);
    step.finishing = true;
    return issue_all(&step) == FERRY_OK ? FERRY_OK
                                        : executor_recover(executor, true, step.lost_work, error);
}

static ferry_status run_step(ferry_executor *executor, const runnable_entry *entry,
                             ferry_error *error) {
    executor->traffic = (ferry_traffic){0};
    executor->repair_traffic = 0;
    TRY(take_cancellation(executor, error));
    if (executor->steady != entry) {
        /* Entries share the arena, and no wait orders one against another. */
        TRY(executor_drain(executor, error));
        TRY(executor->kernels_are_stale ? kernels_refresh(executor, error) : FERRY_OK);
        if (executor->bindings_are_stale) {
            constants_bind(executor);
        }
        TRY(executor_repair(executor, entry->plan, error));
    }
    process_reclaim_arena(executor);
    /* A writer may be waiting for one of these. */
    if (mapped_files_enter(&executor->watched_files, NULL) == FERRY_OK) {
        (void)mapped_files_leave(&executor->watched_files, FERRY_OK, NULL);
    }
    TRY(mapped_files_enter(&executor->read_files, error));
    step step = begin(executor, entry, executor->next_version, error);
    executor->next_version += entry->plan->tensors.count;
    executor->mappings_done = executor->queued ? executor->mappings_done : 0;
    executor->queued = entry;
    if (mapped_files_leave(&executor->read_files, issue_all(&step), error) != FERRY_OK) {
        /* Now, so that no exchange is under way in the recovery. */
        fail_ranks(executor, entry, error);
        return executor_recover(executor, step.wrote_state, step.lost_work, error);
    }
    commit(&step);
    const step_observer *observer = &executor->observer;
    return executor->synchronous || (observer->see && !observer->allows_overlap)
               ? executor_finish_step(executor, error)
               : FERRY_OK;
}

static const runnable_entry *find_entry(const ferry_executor *executor, const char *name,
                                        ferry_error *error) {
    const entry_plan *found = plan_find_entry(executor->plan, name, error);
    return found ? &executor->entries[found - executor->plan->entries.items] : NULL;
}

static ferry_status run(ferry_executor *executor, const char *name, const ferry_feed *feeds,
                        size_t feed_count, const ferry_fetch *fetches, size_t fetch_count,
                        ferry_error *error) {
    TRY(executor_enter(executor, error));
    const runnable_entry *entry = find_entry(executor, name, error);
    if (!entry) {
        return FERRY_ERROR_ARGUMENT;
    }
    TRY(executor_check_whole(executor, error));
    TRY(executor_bind(entry, feeds, feed_count, fetches, fetch_count, error));
    return run_step(executor, entry, error);
}

ferry_status ferry_run(ferry_executor *executor, const char *entry, const ferry_feed *feeds,
                       size_t feed_count, const ferry_fetch *fetches, size_t fetch_count,
                       ferry_error *error) {
    STEP_FLOAT_MODE();
    ferry_error failure;
    ferry_status status = run(executor, entry, feeds, feed_count, fetches, fetch_count, &failure);
    if (status != FERRY_OK && executor) {
        failure.status = status;
        fail_ranks(executor, find_entry(executor, entry, NULL), &failure);
    }
    return executor_leave(status, &failure, error);
}

void executor_observe(ferry_executor *executor, step_observer observer) {
    executor->observer = observer;
}

void ferry_cancel(ferry_executor *executor) {
    if (executor) {
        atomic_store(&executor->cancelled, true);
    }
}

void ferry_executor_traffic(const ferry_executor *executor, ferry_traffic *step, uint64_t *repair) {
    if (step) {
        *step = executor ? executor->traffic : (ferry_traffic){0};
    }
    if (repair) {
        *repair = executor ? executor->repair_traffic : 0;
    }
}

const ferry_report *ferry_executor_report(const ferry_executor *executor, const char *entry) {
    const runnable_entry *found = executor ? find_entry(executor, entry, NULL) : NULL;
    return found ? &found->report : NULL;
}
