/* Having devices prepare regions, with their constants on offer, and again after a write to one. */
#include "executor/executor.h"

#include <string.h>

typedef struct offer {
    ferry_constants table;
    ferry_executor *executor;
    const entry_plan *entry;
    plan_region *region;
    prepared_region *own;
    zone scratch;
    VECTOR(value_view) views;
    ferry_status status; /* of the first read that failed */
    ferry_error failure;
} offer;

static int32_t variable_at(const entry_plan *entry, const plan_region *region, size_t binding) {
    return entry->tensors.items[region->tensors[binding]].variable;
}

/* NULL when out of memory. */
static constant_use *uses_of(ferry_executor *executor, const plan_region *region,
                             prepared_region *own) {
    own->uses = own->uses
                    ? own->uses
                    : ZONE_ARRAY(&executor->zone, constant_use, region->described.binding_count);
    return own->uses;
}

/* NULL, and the offer has failed, unless the buffer is a constant. */
static constant_use *find_use(offer *offer, int32_t buffer) {
    const plan_region *region = offer->region;
    int32_t variable = (size_t)buffer < region->described.binding_count
                           ? variable_at(offer->entry, region, (size_t)buffer)
                           : -1;
    if (offer->status != FERRY_OK) {
        return NULL;
    }
    if (variable < 0 || !offer->executor->plan->variables.items[variable].constant) {
        offer->status = FAIL(&offer->failure, FERRY_ERROR_DEVICE,
                             "it asked for buffer %d, which is no constant", buffer);
    } else if (!uses_of(offer->executor, region, offer->own)) {
        offer->status = FAIL_MEMORY(&offer->failure);
    }
    return offer->status == FERRY_OK ? &offer->own->uses[buffer] : NULL;
}

static const void *read_constant(const ferry_constants *constants, int32_t buffer) {
    offer *offer = (struct offer *)constants;
    constant_use *use = find_use(offer, buffer);
    if (!use) {
        return NULL;
    }
    int32_t variable = variable_at(offer->entry, offer->region, (size_t)buffer);
    use->read = offer->executor->variables[variable].seen = true;
    if (!VECTOR_PUSH(&offer->scratch, &offer->views, (value_view){0})) {
        offer->status = FAIL_MEMORY(&offer->failure);
        return NULL;
    }
    value_view *view = &offer->views.items[offer->views.count - 1];
    offer->status = value_open(offer->executor, variable, view, &offer->failure);
    offer->views.count -= offer->status != FERRY_OK;
    return offer->status == FERRY_OK ? view->data : NULL;
}

/* A binding can leave the block only while the plan is being made. */
static constant_use *take_out_of_block(offer *offer, int32_t buffer, binding_home home) {
    constant_use *use = find_use(offer, buffer);
    ferry_executor *executor = offer->executor;
    if (plan_binds_stream(offer->region, (size_t)buffer)) {
        return NULL;
    }
    if (use && !executor->started &&
        !plan_set_home(executor->plan, offer->region, (size_t)buffer, home)) {
        offer->status = FAIL_MEMORY(&offer->failure);
    }
    if (offer->status != FERRY_OK || !plan_binds_constant(offer->region, (size_t)buffer)) {
        return NULL;
    }
    constants_drop(executor, use->form);
    *use = (constant_use){.read = use->read};
    return use;
}

static void bake_constant(const ferry_constants *constants, int32_t buffer) {
    constant_use *use = take_out_of_block((offer *)constants, buffer, HOME_BAKED);
    if (use) {
        use->baked = true;
    }
}

static bool pack_constant(const ferry_constants *constants, int32_t buffer,
                          const ferry_packing *packing) {
    offer *offer = (struct offer *)constants;
    constant_use *use = take_out_of_block(offer, buffer, HOME_PACKED);
    if (!use) {
        return false;
    }
    use->form =
        constants_take(offer->executor, variable_at(offer->entry, offer->region, (size_t)buffer),
                       offer->region->device, packing);
    offer->status = use->form ? FERRY_OK : FAIL_MEMORY(&offer->failure);
    return use->form != NULL;
}

static const device *device_of(const ferry_executor *executor, const plan_region *region) {
    return launcher_of(executor->devices, region->device, region->collective);
}

/* Sets `*own_fault` where it was not the device that failed. */
static ferry_status prepare(ferry_executor *executor, size_t entry, size_t index,
                            size_t *workspace_size, bool *own_fault, ferry_error *error) {
    entry_plan *plan = &executor->plan->entries.items[entry];
    offer offer = {{read_constant, bake_constant, pack_constant},
                   executor,
                   plan,
                   &plan->regions.items[index],
                   &executor->entries[entry].regions[index],
                   .scratch.hooks = executor->zone.hooks};
    const device *device = device_of(executor, offer.region);
    error->message[0] = '\0';
    offer.region->described.constants = &offer.table;
    ferry_status status = device->driver->prepare(device->handle, &offer.region->described,
                                                  &offer.own->kernel, workspace_size, error);
    offer.region->described.constants = NULL;
    offer.own->prepared = status == FERRY_OK;
    for (size_t at = 0; at < offer.views.count; at++) {
        offer.status = value_close(executor, &offer.views.items[at], offer.status, &offer.failure);
    }
    zone_release(&offer.scratch);
    *own_fault = offer.status != FERRY_OK;
    return *own_fault ? FAIL(error, offer.status, "%s", offer.failure.message) : status;
}

enum {
    MOST_SHARING_NODES = 16
};

/* The plan holds each list of operands, attributes or buffers once, so their addresses tell. */
typedef struct region_kind {
    uintptr_t words[3 + 4 * MOST_SHARING_NODES];
    size_t size;
} region_kind;

/* The CPU's kernel uses a node's name only to blame it for an index, so regions that take none and
 * differ in their names alone share one. False for any other region. */
static bool find_kind(const ferry_executor *executor, const plan_region *region,
                      region_kind *kind) {
    const ferry_region *described = &region->described;
    uintptr_t *next = kind->words;
    bool shares = region->device == executor->devices->cpu && !region->collective &&
                  described->node_count <= MOST_SHARING_NODES;
    *next++ = (uintptr_t)described->buffers;
    *next++ = described->binding_count;
    *next++ = described->fusion;
    for (size_t index = 0; shares && index < described->node_count; index++) {
        const ferry_node *node = described->nodes[index];
        *next++ = (uintptr_t)node->op;
        *next++ = (uintptr_t)node->attributes;
        *next++ = (uintptr_t)node->inputs;
        *next++ = (uintptr_t)node->outputs;
        shares = !node->custom;
        for (size_t at = 0; at < node->input_count; at++) {
            shares &= node->inputs[at].type != FERRY_I64 && node->inputs[at].type != FERRY_I32;
        }
    }
    kind->size = (size_t)(next - kind->words) * sizeof *next;
    return shares;
}

static bool lend(ferry_executor *executor, const region_kind *kind, lent_kernel lent) {
    zone *zone = &executor->zone;
    const void *key = zone_copy(zone, kind->words, kind->size);
    return key && VECTOR_PUSH(zone, &executor->lent_kernels, lent) &&
           map_put(zone, &executor->region_kinds, key, kind->size,
                   (int32_t)executor->lent_kernels.count - 1);
}

ferry_status executor_prepare(ferry_executor *executor, size_t entry, size_t region, bool *declined,
                              ferry_error *error) {
    plan_region *planned = &executor->plan->entries.items[entry].regions.items[region];
    prepared_region *own = &executor->entries[entry].regions[region];
    region_kind kind;
    bool shares = find_kind(executor, planned, &kind);
    int32_t equal = shares ? map_find(&executor->region_kinds, kind.words, kind.size) : -1;
    *declined = false;
    if (equal >= 0) {
        const lent_kernel *lent = &executor->lent_kernels.items[equal];
        *own = (prepared_region){lent->kernel, .prepared = true, .borrowed = true};
        planned->workspace_size = lent->workspace_size;
        return FERRY_OK;
    }
    bool own_fault = false;
    ferry_status status =
        prepare(executor, entry, region, &planned->workspace_size, &own_fault, error);
    *declined = !own_fault && (status == FERRY_ERROR_UNSUPPORTED || status == FERRY_ERROR_MEMORY);
    TRY(status);
    /* One that has asked for a constant is that constant's alone. */
    return !shares || own->uses ||
                   lend(executor, &kind, (lent_kernel){own->kernel, planned->workspace_size})
               ? FERRY_OK
               : FAIL_MEMORY(error);
}

/* Gives the plain form to each binding in the constants segment that is neither packed nor baked.
 */
static ferry_status take_plain_forms(ferry_executor *executor, const runnable_entry *entry,
                                     size_t index, ferry_error *error) {
    const plan_region *region = &entry->plan->regions.items[index];
    for (size_t at = 0; at < region->described.binding_count; at++) {
        if (!plan_binds_constant(region, at) || plan_binds_stream(region, at)) {
            continue;
        }
        constant_use *uses = uses_of(executor, region, &entry->regions[index]);
        if (uses && !uses[at].baked && !uses[at].form) {
            uses[at].form = constants_take(executor, variable_at(entry->plan, region, at),
                                           region->device, NULL);
        }
        if (!uses || (!uses[at].baked && !uses[at].form)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

ferry_status executor_measure(ferry_executor *executor, ferry_error *error) {
    for (size_t index = 0; index < executor->plan->entries.count; index++) {
        const runnable_entry *entry = &executor->entries[index];
        for (size_t at = 0; at < entry->plan->regions.count; at++) {
            TRY(take_plain_forms(executor, entry, at, error));
        }
    }
    constants_measure(executor);
    return FERRY_OK;
}

static void release_kernel(const ferry_executor *executor, const runnable_entry *entry,
                           size_t index) {
    const device *device = device_of(executor, &entry->plan->regions.items[index]);
    prepared_region *own = &entry->regions[index];
    if (own->prepared && !own->borrowed) {
        device->driver->release(device->handle, own->kernel);
        own->prepared = false;
    }
}

static ferry_status drop_streamed(ferry_executor *executor, size_t entry, size_t index,
                                  ferry_error *error) {
    plan_region *region = &executor->plan->entries.items[entry].regions.items[index];
    constant_use *uses = executor->entries[entry].regions[index].uses;
    bool packed = false;
    for (size_t at = 0; uses && at < region->described.binding_count; at++) {
        if (uses[at].form && plan_binds_stream(region, at)) {
            packed |= uses[at].form->packing.pack != NULL;
            constants_drop(executor, uses[at].form);
            uses[at].form = NULL;
        }
    }
    if (!packed) {
        return FERRY_OK;
    }
    release_kernel(executor, &executor->entries[entry], index);
    return device_result(
        device_of(executor, region), "cannot take a constant that streams",
        prepare(executor, entry, index, &region->workspace_size, &(bool){false}, error), error);
}

ferry_status executor_drop_streamed(ferry_executor *executor, ferry_error *error) {
    for (size_t entry = 0; entry < executor->plan->entries.count; entry++) {
        for (size_t at = 0; at < executor->plan->entries.items[entry].regions.count; at++) {
            TRY(drop_streamed(executor, entry, at, error));
        }
    }
    return FERRY_OK;
}

/* ---- After a write ---- */

static void free_workspace(const ferry_executor *executor, const plan_region *region,
                           ferry_memory *memory) {
    const device *device = &executor->devices->items[region->device];
    if (memory) {
        device->driver->free(device->handle, memory);
    }
}

/* The arena has no room for a workspace that has grown. */
static ferry_status fit_workspace(ferry_executor *executor, const plan_region *region,
                                  prepared_region *own, size_t size, ferry_error *error) {
    if (size > region->workspace_size && size > own->workspace.size) {
        size_t padding = executor->devices->items[region->device].info.tail_padding;
        ferry_memory *memory = NULL;
        TRY(blocks_allocate(executor, region->device, add_sizes(size, padding), &memory, error));
        free_workspace(executor, region, own->workspace.memory);
        own->workspace = (ferry_binding){memory, 0, size, 0};
    }
    return FERRY_OK;
}

static bool is_stale(const ferry_executor *executor, const runnable_entry *entry, size_t index) {
    const plan_region *region = &entry->plan->regions.items[index];
    const prepared_region *own = &entry->regions[index];
    bool stale = !own->prepared;
    for (size_t at = 0; own->uses && at < region->described.binding_count; at++) {
        stale |= own->uses[at].read &&
                 executor->variables[variable_at(entry->plan, region, at)].rewritten;
    }
    return stale;
}

static ferry_status prepare_again(ferry_executor *executor, size_t index, size_t at,
                                  ferry_error *error) {
    const runnable_entry *entry = &executor->entries[index];
    const plan_region *region = &entry->plan->regions.items[at];
    prepared_region *own = &entry->regions[at];
    size_t count = region->described.binding_count;
    /* The old forms stay until the new kernel has taken those that it shares with the old one. */
    constant_use *old = heap_allocate(executor->zone.hooks, count * sizeof *old);
    if (!old) {
        return FAIL_MEMORY(error);
    }
    release_kernel(executor, entry, at);
    memcpy(old, own->uses, count * sizeof *old);
    memset(own->uses, 0, count * sizeof *old);
    size_t size = 0;
    ferry_status status =
        device_result(device_of(executor, region), "cannot take a constant's new value",
                      prepare(executor, index, at, &size, &(bool){false}, error), error);
    status = status == FERRY_OK ? take_plain_forms(executor, entry, at, error) : status;
    status = status == FERRY_OK ? fit_workspace(executor, region, own, size, error) : status;
    if (status != FERRY_OK) {
        release_kernel(executor, entry, at);
    }
    for (size_t binding = 0; binding < count; binding++) {
        constants_drop(executor, old[binding].form);
    }
    heap_free(executor->zone.hooks, old);
    return status;
}

ferry_status kernels_refresh(ferry_executor *executor, ferry_error *error) {
    const plan *plan = executor->plan;
    for (size_t index = 0; index < plan->entries.count; index++) {
        const runnable_entry *entry = &executor->entries[index];
        recordings_discard(entry);
        for (size_t at = 0; at < entry->plan->regions.count; at++) {
            TRY(is_stale(executor, entry, at) ? prepare_again(executor, index, at, error)
                                              : FERRY_OK);
        }
    }
    TRY(constants_complete(executor, error));
    constants_bind(executor);
    for (size_t index = 0; index < plan->entries.count; index++) {
        TRY(recordings_create(executor, &executor->entries[index], error));
    }
    constants_bind(executor); /* a recording has taken the versions away */
    for (size_t at = 0; at < plan->variables.count; at++) {
        executor->variables[at].rewritten = false;
    }
    executor->kernels_are_stale = false;
    return FERRY_OK;
}

void kernels_release(ferry_executor *executor, const runnable_entry *entry) {
    for (size_t index = 0; index < entry->plan->regions.count; index++) {
        const plan_region *region = &entry->plan->regions.items[index];
        const prepared_region *own = &entry->regions[index];
        release_kernel(executor, entry, index);
        free_workspace(executor, region, own->workspace.memory);
        for (size_t at = 0; own->uses && at < region->described.binding_count; at++) {
            constants_drop(executor, own->uses[at].form);
        }
    }
}
