/* A variable's value as the host reads it. That of a slotless constant is its source: the bytes of
 * a file or of the program, its initialiser, or a copy that a write has left. */
#include "base/element.h"
#include "executor/executor.h"

#include <string.h>

static const plan_variable *declared_of(const ferry_executor *executor, int32_t variable) {
    return &executor->plan->variables.items[variable];
}

static size_t count_of(const ferry_state_info *info) {
    return (size_t)ferry_shape_count(&info->shape);
}

/* Whether the slots hold the value, and not the source. */
static bool is_in_slots(const ferry_executor *executor, int32_t variable) {
    return executor->started && (size_t)variable < executor->plan->state_count &&
           !declared_of(executor, variable)->slotless;
}

/* A fault maps more of a file than it needs, so a limit on the process rules the mapping out. */
bool value_is_addressable(const ferry_executor *executor, int32_t variable) {
    const stored_elements *source = &executor->variables[variable].source;
    ferry_type type = declared_of(executor, variable)->info.type;
    return source->data && source->type == type &&
           !((uintptr_t)source->data & (ferry_type_size(type) - 1)) &&
           !(executor->limits.process && stored_on_disk(source));
}

ferry_status value_convert(const ferry_executor *executor, int32_t variable,
                           const stored_elements *value, void *to, ferry_error *error) {
    const plan_variable *declared = declared_of(executor, variable);
    if (value->data) {
        return stored_read(value, count_of(&declared->info), declared->info.type, to, error);
    }
    initial_value_fill(executor->plan, declared, to);
    return FERRY_OK;
}

ferry_status executor_read_value(ferry_executor *executor, int32_t variable, void *to,
                                 ferry_error *error) {
    const plan_variable *declared = declared_of(executor, variable);
    if (declared->whole) {
        value_view whole;
        TRY(value_open(executor, declared->whole - 1, &whole, error));
        elements_convert(declared->info.type, to, FERRY_F32, whole.data,
                         (int64_t)(whole.size / sizeof(float)));
        return value_close(executor, &whole, FERRY_OK, error);
    }
    return is_in_slots(executor, variable)
               ? executor_read_slot(executor, variable, to, error)
               : value_convert(executor, variable, &executor->variables[variable].source, to,
                               error);
}

ferry_status value_open(ferry_executor *executor, int32_t variable, value_view *view,
                        ferry_error *error) {
    const stored_elements *source = &executor->variables[variable].source;
    *view = (value_view){.size = declared_of(executor, variable)->info.size};
    if (!is_in_slots(executor, variable) && value_is_addressable(executor, variable)) {
        view->data = source->data;
        view->file = stored_in_file(source) ? source->file : NULL;
        return mapped_file_enter(view->file, error);
    }
    view->data = view->copy = heap_allocate(executor->zone.hooks, view->size);
    ferry_status status = view->copy ? executor_read_value(executor, variable, view->copy, error)
                                     : (ferry_status)FAIL_MEMORY(error);
    return status == FERRY_OK ? FERRY_OK : value_close(executor, view, status, error);
}

ferry_status value_close(const ferry_executor *executor, const value_view *view,
                         ferry_status status, ferry_error *error) {
    heap_free(executor->zone.hooks, view->copy);
    mapped_file_forget(view->file, view->data, view->size);
    return mapped_file_leave(view->file, status, error);
}

/* ---- Sources ---- */

static void set_source(variable_status *status, stored_elements source) {
    (void)mapped_file_retain(source.file);
    mapped_file_release(status->source.file);
    status->source = source;
}

static ferry_status copy_source(ferry_executor *executor, int32_t variable,
                                const stored_elements *value, ferry_error *error) {
    variable_status *status = &executor->variables[variable];
    const ferry_state_info *info = &declared_of(executor, variable)->info;
    if (!status->copy) {
        TRY(blocks_allocate(executor, executor->devices->cpu, info->size, &status->copy, error));
    }
    TRY(value_convert(executor, variable, value, host_bytes(status->copy), error));
    set_source(status, (stored_elements){host_bytes(status->copy), info->type, NULL});
    return FERRY_OK;
}

ferry_status value_make_addressable(ferry_executor *executor, int32_t variable,
                                    ferry_error *error) {
    return value_is_addressable(executor, variable)
               ? FERRY_OK
               : copy_source(executor, variable, &executor->variables[variable].source, error);
}

ferry_status value_replace(ferry_executor *executor, int32_t variable, const stored_elements *value,
                           ferry_error *error) {
    if (value->file || value == &declared_of(executor, variable)->initial) {
        value_refer(executor, variable, *value);
        return FERRY_OK;
    }
    return copy_source(executor, variable, value, error);
}

void value_refer(ferry_executor *executor, int32_t variable, stored_elements source) {
    variable_status *status = &executor->variables[variable];
    set_source(status, source);
    if (source.file && executor->limits.process) {
        source.file->stays_out = true;
    }
    if (status->copy) {
        const device *cpu = &executor->devices->items[executor->devices->cpu];
        cpu->driver->free(cpu->handle, status->copy);
        status->copy = NULL;
    }
}

bool value_is_initial(const ferry_executor *executor, int32_t variable,
                      const stored_elements *value) {
    const plan_variable *declared = declared_of(executor, variable);
    const stored_elements *initial = &declared->initial;
    bool equal = false;
    return initial->data && initial->type == value->type &&
           stored_compare(initial, value,
                          count_of(&declared->info) * ferry_type_size(initial->type), &equal,
                          NULL) == FERRY_OK &&
           equal;
}

/* ---- For saving ---- */

const stored_elements *executor_state_in_file(const ferry_executor *executor, size_t index) {
    const variable_status *status = &executor->variables[index];
    const plan_variable *declared = &executor->plan->variables.items[index];
    return declared->slotless && !executor->damaged_count && stored_in_file(&status->source) &&
                   status->source.type == declared->info.type
               ? &status->source
               : NULL;
}

bool executor_may_copy_state(const ferry_executor *executor) {
    return !executor->limits.process;
}

bool executor_state_is_initial(const ferry_executor *executor, size_t index) {
    return executor->variables[index].initial;
}

uint64_t *executor_initial_checksum(ferry_executor *executor, size_t index) {
    return &executor->variables[index].initial_checksum;
}

/* ---- Leases that last from step to step ---- */

static void watch(ferry_executor *executor, mapped_file *file) {
    file_list *watched = &executor->watched_files;
    size_t count = watched->count;
    if (file && file_list_add(&executor->watch_zone, watched, file) && watched->count > count) {
        if (mapped_file_enter(file, NULL) == FERRY_OK) {
            (void)mapped_file_retain(file);
        } else {
            watched->count--;
        }
    }
}

void executor_watch_files(ferry_executor *executor, bool watches) {
    file_list *watched = &executor->watched_files;
    for (size_t at = 0; at < watched->count; at++) {
        (void)mapped_file_leave(watched->items[at], FERRY_OK, NULL);
        mapped_file_release(watched->items[at]);
    }
    *watched = (file_list){0};
    zone_release(&executor->watch_zone);
    executor->watch_zone.hooks = executor->zone.hooks;
    for (size_t at = 0; watches && at < executor->plan->state_count; at++) {
        watch(executor, executor->plan->variables.items[at].initial.file);
        watch(executor, executor->variables[at].source.file);
    }
}
