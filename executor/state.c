/* State between steps: where each variable is current, access by name, and what failures damage. */
#include "base/element.h"
#include "base/float_mode.h"
#include "executor/executor.h"
#include "executor/process.h"

#include <string.h>

ferry_status executor_enter(ferry_executor *executor, ferry_error *failure) {
    failure->message[0] = '\0';
    if (!executor) {
        return FAIL(failure, FERRY_ERROR_ARGUMENT, "the executor is NULL");
    }
    if (!executor->started) {
        return FAIL(failure, FERRY_ERROR_ARGUMENT,
                    "the executor was compiled with `plan_only`, so it has no state");
    }
    return devices_attach(executor->devices, failure);
}

/* ---- Failures ---- */

static void set_damaged(ferry_executor *executor, int32_t variable, bool damaged) {
    executor->damaged_count += (size_t)damaged - (size_t)executor->variables[variable].damaged;
    executor->variables[variable].damaged = damaged;
    executor->variables[variable].initial = false;
}

void executor_mark_damaged(ferry_executor *executor, const ferry_state_info *state) {
    set_damaged(executor, map_find_name(&executor->variable_names, state->name), true);
}

uint64_t executor_state_version(const ferry_executor *executor, const bool *variables) {
    uint64_t sum = 0;
    for (size_t at = 0; at < executor->plan->state_count; at++) {
        sum += variables[at] ? executor->variables[at].version : 0;
    }
    return sum;
}

ferry_status executor_check_whole(const ferry_executor *executor, ferry_error *error) {
    for (size_t at = 0; executor->damaged_count && at < executor->plan->state_count; at++) {
        if (executor->variables[at].damaged) {
            return FAIL(error, FERRY_ERROR_STATE,
                        "a failure left '%s' and %zu more of the state half updated; load the "
                        "state or reset it",
                        executor->plan->variables.items[at].info.name, executor->damaged_count - 1);
        }
    }
    return FERRY_OK;
}

ferry_status executor_synchronize(const device *device, bool *lost_work, ferry_error *error) {
    const ferry_driver *driver = device->driver;
    ferry_status status =
        driver->synchronize ? driver->synchronize(device->handle, error) : FERRY_OK;
    *lost_work |= status != FERRY_OK;
    return device_result(device, "queued work failed", status, error);
}

/* Waits for every device, maps what is unmapped, and gives the first failure. */
static ferry_status quiesce(ferry_executor *executor, bool *lost_work, ferry_error *error) {
    ferry_status first = FERRY_OK;
    for (int32_t at = 0; at <= executor->devices->cpu; at++) {
        ferry_error failure;
        failure.message[0] = '\0';
        ferry_status status =
            at < executor->devices->cpu
                ? executor_synchronize(&executor->devices->items[at], lost_work, &failure)
                : mappings_complete(executor, executor->queued->mappings.count, lost_work,
                                    &failure);
        if (status != FERRY_OK && first == FERRY_OK) {
            first = status;
            *error = failure;
        }
    }
    return first;
}

/* If bytes are still unmapped, the next call tries again to map them. */
static void end_queue(ferry_executor *executor) {
    if (executor->mappings_done == executor->queued->mappings.count) {
        executor->queued = NULL;
        executor->completed_steps = false;
    }
}

/* Judges the variables that the queued entry updates, once nothing is running. Where some queued
 * work was lost, only what was updated outside any queue can be trusted, and only where it was. */
static void assess(ferry_executor *executor, bool wrote_state, bool lost_work, ferry_error *error) {
    const runnable_entry *entry = executor->queued;
    bool damaged =
        wrote_state || (lost_work && executor->completed_steps && entry->updates_in_queue);
    for (size_t at = 0; at < entry->plan->residences.count; at++) {
        const plan_residence *residence = &entry->plan->residences.items[at];
        if (residence->updater >= 0 && damaged) {
            set_damaged(executor, residence->variable, true);
        } else if (residence->updater >= 0 && lost_work && executor->completed_steps) {
            executor->variables[residence->variable].current =
                device_bit(memory_of(executor->devices, residence->updater));
        }
    }
    if (damaged) {
        error_format(error, error->status, "%s; the state is half updated, so load it or reset it",
                     error->message);
    }
    executor->steady = NULL;
}

ferry_status executor_drain(ferry_executor *executor, ferry_error *error) {
    TRY(executor_finish_step(executor, error));
    if (!executor->queued) {
        return FERRY_OK;
    }
    bool lost_work = false;
    ferry_status status = quiesce(executor, &lost_work, error);
    if (status != FERRY_OK) {
        assess(executor, false, lost_work, error);
    }
    end_queue(executor);
    return status;
}

ferry_status executor_recover(ferry_executor *executor, bool wrote_state, bool lost_work,
                              ferry_error *error) {
    ferry_error later;
    if (quiesce(executor, &lost_work, &later) != FERRY_OK &&
        error->status == FERRY_ERROR_CANCELLED) {
        *error = later;
    }
    assess(executor, wrote_state, lost_work, error);
    end_queue(executor);
    return error->status;
}

/* ---- Moving one variable, while nothing is queued ---- */

static ferry_binding slot_of(const ferry_executor *executor, int32_t variable, int32_t memory) {
    return (ferry_binding){
        executor->blocks[memory], executor->plan->variables.items[variable].offsets[memory],
        executor->plan->variables.items[variable].info.size, executor->variables[variable].version};
}

static bool has_host_slot(const ferry_executor *executor, int32_t variable) {
    return executor->plan->variables.items[variable].memories & device_bit(executor->devices->cpu);
}

static void *host_slot(const ferry_executor *executor, int32_t variable) {
    ferry_binding slot = slot_of(executor, variable, executor->devices->cpu);
    return host_bytes(slot.memory) + slot.offset;
}

ferry_status executor_copy(const ferry_executor *executor, int32_t index, const char *name,
                           const ferry_binding *bytes, void *to, const void *from,
                           ferry_error *error) {
    const device *device = &executor->devices->items[index];
    if (!bytes->size) {
        return FERRY_OK;
    }
    ferry_status status = to ? device->driver->download(device->handle, to, bytes, error)
                             : device->driver->upload(device->handle, bytes, from, error);
    if (status == FERRY_OK && device->driver->synchronize) {
        status = device->driver->synchronize(device->handle, error);
    }
    if (status == FERRY_OK) {
        return FERRY_OK;
    }
    ferry_error action;
    error_format(&action, status, "cannot %s '%s'", to ? "download" : "upload", name);
    return device_result(device, action.message, status, error);
}

static ferry_status transfer(const ferry_executor *executor, int32_t variable, int32_t memory,
                             void *to, const void *from, ferry_error *error) {
    ferry_binding slot = slot_of(executor, variable, memory);
    return executor_copy(executor, memory, executor->plan->variables.items[variable].info.name,
                         &slot, to, from, error);
}

ferry_status executor_read_slot(ferry_executor *executor, int32_t variable, void *data,
                                ferry_error *error) {
    device_mask *current = &executor->variables[variable].current;
    device_mask host = device_bit(executor->devices->cpu);
    if (!has_host_slot(executor, variable)) {
        return transfer(executor, variable, first_device(*current), data, NULL, error);
    }
    if (!(*current & host)) {
        TRY(transfer(executor, variable, first_device(*current), host_slot(executor, variable),
                     NULL, error));
        *current |= host;
    }
    if (data != host_slot(executor, variable)) {
        memcpy(data, host_slot(executor, variable),
               executor->plan->variables.items[variable].info.size);
    }
    return FERRY_OK;
}

void executor_note_write(ferry_executor *executor, int32_t variable, device_mask memories,
                         uint64_t version) {
    int32_t half = executor->plan->variables.items[variable].half;
    executor->variables[variable].current = memories;
    executor->variables[variable].version = version;
    if (half) {
        executor->variables[half - 1].current = 0;
    }
}

/* `data` may be the variable's own slot on the host. */
static ferry_status store(ferry_executor *executor, int32_t variable, const void *data,
                          ferry_error *error) {
    const plan_variable *declared = &executor->plan->variables.items[variable];
    int32_t host = executor->devices->cpu;
    int32_t memory = has_host_slot(executor, variable) ? host : __builtin_ctz(declared->memories);
    executor_note_write(executor, variable, device_bit(memory), executor->next_version++);
    return memory != host || data != host_slot(executor, variable)
               ? transfer(executor, variable, memory, NULL, data, error)
               : FERRY_OK;
}

static ferry_status make_repair(ferry_executor *executor, const plan_repair *repair,
                                ferry_error *error) {
    const ferry_state_info *target = &executor->plan->variables.items[repair->target].info;
    void *bytes = host_slot(executor, repair->target);
    if (repair->source != repair->target) {
        elements_convert(
            target->type, bytes, FERRY_F32, host_slot(executor, repair->source),
            ferry_shape_count(&executor->plan->variables.items[repair->source].info.shape));
        return store(executor, repair->target, bytes, error);
    }
    bool down = repair->to == executor->devices->cpu;
    TRY(transfer(executor, repair->target, down ? repair->from : repair->to, down ? bytes : NULL,
                 bytes, error));
    executor->variables[repair->target].current |= device_bit(repair->to);
    executor->repair_traffic += target->size;
    return FERRY_OK;
}

ferry_status executor_repair(ferry_executor *executor, const entry_plan *entry,
                             ferry_error *error) {
    const variable_status *variables = executor->variables;
    for (size_t index = 0; index < entry->residences.count; index++) {
        const plan_residence *residence = &entry->residences.items[index];
        bool stale = residence->needs & ~variables[residence->variable].current;
        for (size_t at = 0; stale && at < residence->repairs.count; at++) {
            const plan_repair *repair = &residence->repairs.items[at];
            if (repair_applies(repair, variables[repair->source].current,
                               variables[repair->target].current)) {
                TRY(make_repair(executor, repair, error));
            }
        }
    }
    return FERRY_OK;
}

/* ---- Giving a variable a value ---- */

static ferry_status fill_slot(ferry_executor *executor, int32_t variable,
                              const stored_elements *value, ferry_error *error) {
    const ferry_state_info *info = &executor->plan->variables.items[variable].info;
    if (value->data && !value->file && value->type == info->type) {
        return store(executor, variable, value->data, error);
    }
    bool in_place = has_host_slot(executor, variable);
    void *data =
        in_place ? host_slot(executor, variable) : heap_allocate(executor->zone.hooks, info->size);
    if (!data) {
        return FAIL_MEMORY(error);
    }
    ferry_status status = value_convert(executor, variable, value, data, error);
    status = status == FERRY_OK ? store(executor, variable, data, error) : status;
    heap_free(executor->zone.hooks, in_place ? NULL : data);
    return status;
}

/* NULL stands for its first value. A constant that is given the same again goes on sharing it. */
static ferry_status assign(ferry_executor *executor, int32_t variable, const stored_elements *value,
                           ferry_error *error) {
    const plan_variable *declared = &executor->plan->variables.items[variable];
    variable_status *status = &executor->variables[variable];
    bool initial = !value || (declared->constant && value_is_initial(executor, variable, value));
    if (initial && status->initial) {
        return FERRY_OK;
    }
    value = initial ? &declared->initial : value;
    executor->steady = NULL;
    set_damaged(executor, variable, true);
    if (declared->slotless) {
        status->version = executor->next_version++;
        TRY(value_replace(executor, variable, value, error));
    } else if (declared->memories) {
        TRY(fill_slot(executor, variable, value, error));
    }
    TRY(constants_note_write(executor, variable, error));
    set_damaged(executor, variable, false);
    status->initial = initial && declared->constant;
    return FERRY_OK;
}

ferry_status executor_initialize(ferry_executor *executor, bool constants_too, ferry_error *error) {
    const plan *plan = executor->plan;
    error->message[0] = '\0';
    /* A reset that fails part way must not pass for a whole state. */
    for (int32_t at = 0; (size_t)at < plan->state_count; at++) {
        if (!executor->variables[at].initial) {
            set_damaged(executor, at, true);
        }
    }
    size_t count = constants_too ? plan->variables.count : plan->state_count;
    for (int32_t at = 0; (size_t)at < count; at++) {
        TRY(plan->variables.items[at].whole ? FERRY_OK : assign(executor, at, NULL, error));
    }
    return FERRY_OK;
}

/* ---- The public calls ---- */

static ferry_status find_variable(const ferry_executor *executor, const char *name,
                                  const void *data, size_t size, int32_t *variable,
                                  ferry_error *error) {
    const plan *plan = executor->plan;
    name = name ? name : "";
    *variable = map_find_name(&executor->variable_names, name);
    if (*variable < 0) {
        suggestion nearest = {.word = name};
        for (size_t at = 0; at < plan->state_count; at++) {
            suggestion_offer(&nearest, plan->variables.items[at].info.name);
        }
        return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no state variable '%s'%s", name,
                    suggestion_phrase(&nearest).text);
    }
    const ferry_state_info *info = &plan->variables.items[*variable].info;
    TRY(LIST_NOT_NULL(data, size, error));
    if (size != info->size) {
        return FAIL(error, FERRY_ERROR_DATA, "'%s' is %s %s, which takes %zu bytes, not %zu", name,
                    ferry_type_name(info->type), shape_phrase(&info->shape).text, info->size, size);
    }
    return FERRY_OK;
}

static ferry_status read_state(ferry_executor *executor, const char *name, void *data, size_t size,
                               ferry_error *error) {
    int32_t variable = -1;
    TRY(executor_enter(executor, error));
    TRY(find_variable(executor, name, data, size, &variable, error));
    TRY(executor_drain(executor, error));
    TRY(executor_check_whole(executor, error));
    DEFAULT_FLOAT_MODE();
    return size ? executor_read_value(executor, variable, data, error) : FERRY_OK;
}

ferry_status ferry_read_state(ferry_executor *executor, const char *name, void *data, size_t size,
                              ferry_error *error) {
    ferry_error failure;
    return executor_leave(read_state(executor, name, data, size, &failure), &failure, error);
}

ferry_status executor_view_state(ferry_executor *executor, const ferry_state_info *state,
                                 zone *zone, const void **data, ferry_error *error) {
    int32_t variable = map_find_name(&executor->variable_names, state->name);
    const variable_status *status = &executor->variables[variable];
    if (status->copy && !executor->damaged_count) {
        *data = host_bytes(status->copy);
        return FERRY_OK;
    }
    void *bytes = executor->started && has_host_slot(executor, variable)
                      ? host_slot(executor, variable)
                      : zone_allocate(zone, state->size, 1);
    if (!bytes) {
        return FAIL_MEMORY(error);
    }
    *data = bytes;
    TRY(ferry_read_state(executor, state->name, bytes, state->size, error));
    process_lend_arena(executor);
    return FERRY_OK;
}

static ferry_status write_state(ferry_executor *executor, const char *name, const void *data,
                                size_t size, ferry_error *error) {
    int32_t variable = -1;
    TRY(executor_enter(executor, error));
    TRY(find_variable(executor, name, data, size, &variable, error));
    TRY(executor_drain(executor, error));
    ferry_type type = executor->plan->variables.items[variable].info.type;
    return assign(executor, variable, &(stored_elements){size ? data : "", type, NULL}, error);
}

ferry_status executor_load_state(ferry_executor *executor, const ferry_state_info *state,
                                 const stored_elements *value, ferry_error *error) {
    if (!executor->started) {
        return FERRY_OK;
    }
    TRY(executor_enter(executor, error));
    TRY(executor_drain(executor, error));
    process_lend_arena(executor);
    return assign(executor, map_find_name(&executor->variable_names, state->name), value, error);
}

ferry_status ferry_write_state(ferry_executor *executor, const char *name, const void *data,
                               size_t size, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    ferry_error failure;
    return executor_leave(write_state(executor, name, data, size, &failure), &failure, error);
}

ferry_status ferry_wait(ferry_executor *executor, ferry_error *error) {
    ferry_error failure;
    ferry_status status = executor_enter(executor, &failure);
    return executor_leave(status == FERRY_OK ? executor_drain(executor, &failure) : status,
                          &failure, error);
}

ferry_status ferry_reset(ferry_executor *executor, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    ferry_error failure;
    ferry_status status = executor_enter(executor, &failure);
    if (status == FERRY_OK) {
        /* Whatever queued work failed to write is about to be replaced. */
        status = executor_drain(executor, &failure);
        status = executor->queued ? status : executor_initialize(executor, false, &failure);
    }
    return executor_leave(status, &failure, error);
}

const ferry_state_info *ferry_executor_state(const ferry_executor *executor, size_t index) {
    return executor && index < executor->plan->state_count
               ? &executor->plan->variables.items[index].info
               : NULL;
}
