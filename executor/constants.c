/* The constants segment of each memory: the forms of constants that kernels are bound to. It is
 * written only while nothing is queued, so no step waits for it or copies any of it.
 *
 * The CPU reads a plain constant where its value lies. All other forms on one device share an
 * allocation, and those that a later `prepare` asks for get another. On an accelerator the first is
 * the block's own, made longer, since a simple driver has only one to give. */
#include "executor/executor.h"
#include "memcpy/arena.h"

#include <string.h>

struct constant_allocation {
    ferry_memory *memory; /* NULL for the block's */
    size_t users;
};

static const plan_variable *declared_of(const ferry_executor *executor, const constant_form *form) {
    return &executor->plan->variables.items[form->variable];
}

static bool is_read_in_place(const ferry_executor *executor, const constant_form *form) {
    const plan_variable *declared = declared_of(executor, form);
    return form->device == executor->devices->cpu && !form->packing.pack && declared->slotless &&
           !declared->whole;
}

/* The form after `form`, or the first after NULL. */
static constant_form *next_form(const ferry_executor *executor, const constant_form *form) {
    constant_form *next = form ? form->next : NULL;
    for (size_t at = form ? (size_t)form->variable + 1 : 0;
         !next && at < executor->plan->variables.count; at++) {
        next = executor->variables[at].forms;
    }
    return next;
}

/* ---- Forms ---- */

static bool packs_alike(const ferry_packing *a, const ferry_packing *b) {
    return a->pack == b->pack && a->size == b->size && a->layout_size == b->layout_size &&
           (!a->layout_size || memcmp(a->layout, b->layout, a->layout_size) == 0);
}

constant_form *constants_take(ferry_executor *executor, int32_t variable, int32_t device,
                              const ferry_packing *packing) {
    ferry_packing plain = {.size = executor->plan->variables.items[variable].info.size};
    packing = packing ? packing : &plain;
    constant_form **link = &executor->variables[variable].forms;
    while (*link && ((*link)->device != device || !packs_alike(&(*link)->packing, packing))) {
        link = &(*link)->next;
    }
    if (!*link) {
        size_t head = align_up(sizeof **link, HEAP_ALIGNMENT);
        constant_form *form =
            heap_allocate(executor->zone.hooks, add_sizes(head, packing->layout_size));
        if (!form) {
            return NULL;
        }
        *form = (constant_form){variable, device, *packing, .binding.size = packing->size};
        form->packing.layout = (char *)form + head;
        if (packing->layout_size) {
            memcpy((char *)form + head, packing->layout, packing->layout_size);
        }
        *link = form;
    }
    (*link)->users++;
    return *link;
}

void constants_drop(ferry_executor *executor, constant_form *form) {
    if (!form || --form->users) {
        return;
    }
    constant_form **link = &executor->variables[form->variable].forms;
    while (*link != form) {
        link = &(*link)->next;
    }
    *link = form->next;
    if (form->allocation && --form->allocation->users == 0) {
        const device *device = &executor->devices->items[form->device];
        if (form->allocation->memory) {
            device->driver->free(device->handle, form->allocation->memory);
        }
        heap_free(executor->zone.hooks, form->allocation);
    }
    heap_free(executor->zone.hooks, form);
}

/* ---- Memory ---- */

static bool lacks_memory(const ferry_executor *executor, const constant_form *form,
                         int32_t device) {
    return form->device == device && !form->allocation && !is_read_in_place(executor, form);
}

static bool follows_block(const ferry_executor *executor, int32_t device) {
    return !executor->started && device != executor->devices->cpu &&
           memory_of(executor->devices, device) == device;
}

/* Gives an offset to each of the device's forms that lacks memory, and returns their joint size. */
static size_t lay_out(const ferry_executor *executor, int32_t device) {
    const ferry_device_info *info = &executor->devices->items[device].info;
    size_t alignment = executor->plan->alignment;
    size_t start = follows_block(executor, device) ? executor->plan->block_sizes[device] : 0;
    size_t end = start;
    for (constant_form *form = NULL; (form = next_form(executor, form));) {
        if (lacks_memory(executor, form, device)) {
            size_t size = align_up(form->packing.size ? form->packing.size : 1, alignment);
            form->binding.offset =
                arena_fit((arena_bounds){0, info->largest_allocation}, end, size);
            end = add_sizes(form->binding.offset, size);
        }
    }
    return end > start ? add_sizes(end - start, align_up(info->tail_padding, alignment)) : 0;
}

void constants_measure(ferry_executor *executor) {
    size_t *sizes =
        memset(executor->plan->constant_sizes, 0, sizeof executor->plan->constant_sizes);
    /* What an initialiser makes has no file to stream from, so the host keeps it. */
    for (size_t at = 0; at < executor->plan->variables.count; at++) {
        const plan_variable *declared = &executor->plan->variables.items[at];
        size_t *host = &sizes[executor->devices->cpu];
        *host = add_sizes(*host,
                          declared->streams && !declared->initial.data ? declared->info.size : 0);
    }
    for (int32_t device = 0; device < executor->devices->count; device++) {
        int32_t memory = memory_of(executor->devices, device);
        sizes[memory] = add_sizes(sizes[memory], lay_out(executor, device));
    }
    for (const constant_form *form = NULL; (form = next_form(executor, form));) {
        if (is_read_in_place(executor, form)) {
            sizes[form->device] = add_sizes(sizes[form->device], form->packing.size);
        }
    }
}

size_t constants_resident_size(const ferry_executor *executor) {
    size_t size = 0;
    for (const constant_form *form = NULL; (form = next_form(executor, form));) {
        if (is_read_in_place(executor, form) && value_is_addressable(executor, form->variable)) {
            size += form->packing.size;
        }
    }
    return size;
}

ferry_status constants_allocate(ferry_executor *executor, int32_t index, ferry_error *error) {
    size_t size = lay_out(executor, index);
    if (!size) {
        return FERRY_OK;
    }
    constant_allocation *made = heap_allocate_zeroed(executor->zone.hooks, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    ferry_status status = follows_block(executor, index)
                              ? FERRY_OK
                              : blocks_allocate(executor, index, size, &made->memory, error);
    for (constant_form *form = NULL; status == FERRY_OK && (form = next_form(executor, form));) {
        if (lacks_memory(executor, form, index)) {
            form->allocation = made;
            form->binding.memory = made->memory ? made->memory : executor->blocks[index];
            made->users++;
        }
    }
    heap_free(executor->zone.hooks, made->users ? NULL : made);
    return status;
}

/* ---- Contents ---- */

static ferry_status put(ferry_executor *executor, const constant_form *form, const void *value,
                        ferry_error *error) {
    const ferry_packing *packing = &form->packing;
    const char *name = declared_of(executor, form)->info.name;
    if (!packing->pack) {
        return executor_copy(executor, form->device, name, &form->binding, NULL, value, error);
    }
    if (form->device == executor->devices->cpu) {
        packing->pack(packing->layout, value,
                      host_bytes(form->binding.memory) + form->binding.offset);
        return FERRY_OK;
    }
    void *packed = heap_allocate(executor->zone.hooks, packing->size);
    if (!packed) {
        return FAIL_MEMORY(error);
    }
    packing->pack(packing->layout, value, packed);
    ferry_status status =
        executor_copy(executor, form->device, name, &form->binding, NULL, packed, error);
    heap_free(executor->zone.hooks, packed);
    return status;
}

/* A form's version is 0 until it holds its variable's value. */
static ferry_status fill(ferry_executor *executor, constant_form *form, ferry_error *error) {
    form->binding.version = executor->next_version++;
    executor->bindings_are_stale = true;
    ferry_status status = FERRY_OK;
    value_view view;
    if (is_read_in_place(executor, form)) {
        status = value_make_addressable(executor, form->variable, error);
        form->binding.memory = (ferry_memory *)executor->variables[form->variable].source.data;
    } else if ((status = value_open(executor, form->variable, &view, error)) == FERRY_OK) {
        status = value_close(executor, &view, put(executor, form, view.data, error), error);
    }
    form->binding.version = status == FERRY_OK ? form->binding.version : 0;
    return status;
}

ferry_status constants_note_write(ferry_executor *executor, int32_t variable, ferry_error *error) {
    variable_status *status = &executor->variables[variable];
    status->rewritten = status->seen;
    executor->kernels_are_stale |= status->seen;
    if (executor->plan->variables.items[variable].streams) {
        executor->bindings_are_stale = true;
        TRY(status->source.data ? FERRY_OK : value_make_addressable(executor, variable, error));
    }
    for (constant_form *form = status->forms; form; form = form->next) {
        TRY(form->allocation || is_read_in_place(executor, form) ? fill(executor, form, error)
                                                                 : FERRY_OK);
    }
    int32_t half = executor->plan->variables.items[variable].half;
    return half ? constants_note_write(executor, half - 1, error) : FERRY_OK;
}

ferry_status constants_complete(ferry_executor *executor, ferry_error *error) {
    for (int32_t device = 0; device < executor->devices->count; device++) {
        TRY(constants_allocate(executor, device, error));
    }
    for (constant_form *form = NULL; (form = next_form(executor, form));) {
        TRY(form->binding.version ? FERRY_OK : fill(executor, form, error));
    }
    return FERRY_OK;
}

/* ---- Bindings ---- */

static void bind_launch(const runnable_entry *entry, const instruction *launch) {
    const prepared_region *region = &entry->regions[launch->action->item];
    size_t count = launch->action->access_count - 1;
    for (size_t at = 0; region->uses && at < count; at++) {
        const constant_use *use = &region->uses[at];
        if (use->form) {
            launch->bindings[at] = use->form->binding;
        } else if (use->baked) {
            launch->bindings[at] = (ferry_binding){launch->bindings[count].memory, 0, 0, 0};
        }
    }
    if (region->workspace.memory) {
        launch->bindings[count] = region->workspace;
    }
}

void constants_bind(ferry_executor *executor) {
    for (size_t index = 0; index < executor->plan->entries.count; index++) {
        const runnable_entry *entry = &executor->entries[index];
        for (size_t at = 0; at < entry->instruction_count; at++) {
            if (entry->instructions[at].action->kind == ACTION_LAUNCH) {
                bind_launch(entry, &entry->instructions[at]);
            }
        }
    }
    executor->read_files.count = 0;
    for (const constant_form *form = NULL; (form = next_form(executor, form));) {
        const stored_elements *source = &executor->variables[form->variable].source;
        if (is_read_in_place(executor, form) && stored_in_file(source)) {
            (void)file_list_add(&executor->zone, &executor->read_files, source->file);
        }
    }
    for (size_t at = 0; at < executor->plan->variables.count; at++) {
        const stored_elements *source = &executor->variables[at].source;
        if (executor->plan->variables.items[at].streams && stored_in_file(source)) {
            source->file->stays_out = true;
            (void)file_list_add(&executor->zone, &executor->read_files, source->file);
        }
    }
    executor->bindings_are_stale = false;
}
