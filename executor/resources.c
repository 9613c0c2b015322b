/* Getting a plan's kernels, memory and events from the devices, and giving them back. */
#include "devices/ranks/ranks.h"
#include "executor/executor.h"

#include <inttypes.h>
#include <limits.h>

/* ---- Kernels ---- */

static ferry_status prepare_region(ferry_executor *executor, const graph *graph, region *region,
                                   bool *retry, ferry_error *error) {
    const device *device = &executor->devices.items[region->device];
    const graph_node *nodes = &graph->nodes.items[region->first_node];
    error->message[0] = '\0';
    ferry_status status = device->driver->prepare(device->handle, &region->described,
                                                  &region->kernel, &region->workspace_size, error);
    region->prepared = status == FERRY_OK;
    if (region->device == executor->devices.cpu ||
        (status != FERRY_ERROR_UNSUPPORTED && status != FERRY_ERROR_MEMORY)) {
        return device_result(device, nodes->name, status, error);
    }
    error->message[sizeof error->message - 1] = '\0';
    error_format(error, status, "declined it: %s",
                 error->message[0] ? error->message : "it gave no reason");
    for (size_t at = 0; at < region->described.node_count; at++) {
        if (!policy_decline(&executor->policy, graph, &nodes[at], error->message)) {
            return FAIL_MEMORY(error);
        }
    }
    *retry = true;
    return FERRY_OK;
}

ferry_status executor_prepare(ferry_executor *executor, bool *retry, ferry_error *error) {
    for (size_t index = 0; index < executor->module.graph_count; index++) {
        const entry_plan *entry = &executor->plan.entries[index];
        for (size_t at = 0; at < entry->regions.count; at++) {
            TRY(prepare_region(executor, entry->graph, &entry->regions.items[at], retry, error));
        }
    }
    return FERRY_OK;
}

/* ---- Memory ---- */

ferry_status executor_read_limits(ferry_executor *executor, const ferry_options *options,
                                  ferry_error *error) {
    const device_set *devices = &executor->devices;
    for (int32_t at = 0; at < devices->count; at++) {
        executor->limits[at] = devices->items[at].info.capacity;
    }
    executor->arena = options->arena;
    executor->arena_size = options->arena_size;
    executor->limits[devices->cpu] = options->arena_size;
    for (size_t at = 0; at < options->memory_limit_count; at++) {
        const ferry_memory_limit *given = &options->memory_limits[at];
        int32_t index = given->device ? devices_find(devices, given->device) : -1;
        if (index < 0 || !given->size) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "the memory limit of '%s' needs a size, and a device of the device list",
                        given->device ? given->device : "");
        }
        if (memory_of(devices, index) != index) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "%s works in the host's memory, so set the limit on cpu", given->device);
        }
        uint64_t *limit = &executor->limits[index];
        *limit = *limit && *limit < given->size ? *limit : given->size;
    }
    return FERRY_OK;
}

static ferry_status check_arena(const ferry_executor *executor, ferry_error *error) {
    const plan *plan = &executor->plan;
    size_t size = plan->block_sizes[executor->devices.cpu];
    if ((uintptr_t)executor->arena % plan->alignment) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the arena at %p is not aligned to %zu bytes",
                    executor->arena, plan->alignment);
    }
    if (size > executor->arena_size) {
        return FAIL(error, FERRY_ERROR_MEMORY,
                    "the arena has %zu bytes, but the program needs %zu, %zu of them for state",
                    executor->arena_size, size, plan->state_sizes[executor->devices.cpu]);
    }
    return FERRY_OK;
}

/* The layout's sums stop at SIZE_MAX, which tensors that each fit can reach in 32 bits. */
ferry_status executor_check_addressable(const ferry_executor *executor, int32_t index,
                                        ferry_error *error) {
    if (executor->plan.block_sizes[index] > PTRDIFF_MAX) {
        return FAIL(error, FERRY_ERROR_MEMORY,
                    "%s needs more than the %td bytes that a %zu-bit program can address at once",
                    executor->devices.items[index].name, PTRDIFF_MAX, sizeof(void *) * CHAR_BIT);
    }
    return FERRY_OK;
}

/* The first device that works in the host's memory may know where it does so best. */
static ferry_status allocate_through_device(ferry_executor *executor, size_t size,
                                            ferry_error *error) {
    int32_t host = executor->devices.cpu;
    for (const device *device = executor->devices.items; device < executor->devices.items + host;
         device++) {
        if (size && device->memory == host && device->driver->allocate_host) {
            void *block = NULL;
            ferry_status status = device->driver->allocate_host(
                device->handle, size, executor->plan.alignment, &block, error);
            executor->blocks[host] = status == FERRY_OK ? block : NULL;
            executor->host_allocator = status == FERRY_OK ? device : NULL;
            return status == FERRY_ERROR_UNSUPPORTED
                       ? FERRY_OK
                       : device_result(device, "cannot allocate host memory", status, error);
        }
    }
    return FERRY_OK;
}

static ferry_status allocate_block(ferry_executor *executor, int32_t index, ferry_error *error) {
    const device *device = &executor->devices.items[index];
    size_t size = executor->plan.block_sizes[index];
    uint64_t limit = executor->limits[index];
    bool host = index == executor->devices.cpu;
    TRY(executor_check_addressable(executor, index, error));
    TRY(host && executor->arena ? check_arena(executor, error) : FERRY_OK);
    if (limit && size > limit) {
        return FAIL(error, FERRY_ERROR_MEMORY,
                    "%s needs %zu bytes, %zu of them for state, but may use only %" PRIu64,
                    device->name, size, executor->plan.state_sizes[index], limit);
    }
    if (host && executor->arena) {
        executor->blocks[index] = executor->arena;
        return FERRY_OK;
    }
    error->message[0] = '\0';
    TRY(host ? allocate_through_device(executor, size, error) : FERRY_OK);
    if (host && executor->host_allocator) {
        return FERRY_OK;
    }
    /* The host always has a block, so that an empty tensor has an address. */
    size_t alignment = executor->plan.alignment;
    ferry_memory **block = host ? &executor->host_allocation : &executor->blocks[index];
    error->message[0] = '\0';
    if (size || host) {
        ferry_status status =
            device->driver->allocate(device->handle, size + (host ? alignment : 0), block, error);
        if (status != FERRY_OK) {
            ferry_error action;
            error_format(&action, status, "cannot allocate %zu bytes", size);
            return device_result(device, action.message, status, error);
        }
        executor->allocated |= device_bit(index);
    }
    if (host) {
        executor->blocks[index] =
            (ferry_memory *)(host_bytes(*block) + (-(uintptr_t)*block & (alignment - 1)));
    }
    return FERRY_OK;
}

/* Shows the host's block to a device that will work in it, or copy to and from it. */
static ferry_status announce_host_block(ferry_executor *executor, int32_t index,
                                        ferry_error *error) {
    const device *device = &executor->devices.items[index];
    char *bytes = host_bytes(executor->blocks[executor->devices.cpu]);
    size_t size = executor->plan.block_sizes[executor->devices.cpu];
    if (size && device->memory != index) {
        TRY(device_result(
            device, "cannot share host memory",
            device->driver->share(device->handle, bytes, size, &executor->blocks[index], error),
            error));
        executor->allocated |= device_bit(index);
    } else if (size && device->driver->lock_pages && executor->allocated & device_bit(index)) {
        TRY(device_result(device, "cannot lock host pages",
                          device->driver->lock_pages(device->handle, bytes, size, error), error));
        executor->pinned |= device_bit(index);
    }
    return FERRY_OK;
}

/* A device that could not build its kernels gets one chance to refuse their nodes. */
static bool may_place_again(ferry_executor *executor, int32_t index, ferry_status status) {
    bool again =
        status == FERRY_ERROR_UNSUPPORTED && !(executor->failed_builds & device_bit(index));
    executor->failed_builds |= again ? device_bit(index) : 0;
    return again;
}

ferry_status executor_allocate(ferry_executor *executor, bool *retry, ferry_error *error) {
    int32_t host = executor->devices.cpu;
    for (int32_t index = 0; index <= host; index++) {
        if (index == host && executor->measuring) {
            return FERRY_OK;
        }
        ferry_status status = allocate_block(executor, index, error);
        /* A driver that refuses less than its limit does not say by how much. */
        uint64_t size = executor->plan.block_sizes[index];
        uint64_t limit = executor->limits[index];
        uint64_t excess = limit && size > limit ? size - limit : size / 4;
        if (may_place_again(executor, index, status) ||
            (status == FERRY_ERROR_MEMORY && index != host &&
             policy_evict(&executor->policy, &executor->module, index, excess))) {
            *retry = true;
            return FERRY_OK;
        }
        TRY(status);
    }
    for (int32_t index = 0; index < host; index++) {
        ferry_status status = announce_host_block(executor, index, error);
        if (may_place_again(executor, index, status)) {
            *retry = true;
            return FERRY_OK;
        }
        TRY(status);
    }
    return FERRY_OK;
}

/* ---- Instructions ---- */

static bool link_action(ferry_executor *executor, runnable_entry *entry, size_t index) {
    const plan_action *action = &entry->plan->actions.items[index];
    instruction *instruction = &entry->instructions[index];
    instruction->action = action;
    instruction->device = &executor->devices.items[action->device];
    instruction->bindings = ZONE_ARRAY(&executor->zone, ferry_binding, action->access_count);
    for (size_t at = 0; instruction->bindings && at < action->access_count; at++) {
        const plan_buffer *buffer = &entry->plan->buffers.items[action->accesses[at].buffer];
        int32_t holder = action_is_transfer(action) ? buffer->memory
                                                    : side_of(&executor->devices, action->device);
        instruction->bindings[at] =
            (ferry_binding){executor->blocks[holder], buffer->offset, buffer->size, 0};
        instruction->writes_state |= action->accesses[at].written && buffer->variable >= 0;
    }
    if (action->kind == ACTION_LAUNCH && action->device == ranks_device(&executor->devices)) {
        entry->collective = true;
        ranks_name_entry(entry->plan->regions.items[action->item].kernel, entry->plan->graph->name);
    }
    entry->updates_in_queue |=
        action_is_handover(action) || (instruction->writes_state && action->kind == ACTION_LAUNCH &&
                                       action_is_queued(&executor->plan, action));
    return instruction->bindings != NULL;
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
    entry->instructions = ZONE_ARRAY(zone, instruction, plan->actions.count);
    entry->feeds = ZONE_ARRAY(zone, const ferry_feed *, plan->graph->inputs.count);
    entry->fetches = ZONE_ARRAY(zone, const ferry_fetch *, plan->graph->outputs.count);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    entry->instruction_count = plan->actions.count;
    for (size_t at = 0; at < plan->actions.count; at++) {
        if (!link_action(executor, entry, at)) {
            return FAIL_MEMORY(error);
        }
    }
    TRY(create_events(entry, error));
    TRY(recordings_create(executor, entry, error));
    return loans_link(executor, entry) ? FERRY_OK : FAIL_MEMORY(error);
}

ferry_status executor_link(ferry_executor *executor, ferry_error *error) {
    const graph_module *module = &executor->module;
    zone *zone = &executor->zone;
    executor->entries = ZONE_ARRAY(zone, runnable_entry, module->graph_count);
    executor->variables = ZONE_ARRAY(zone, variable_status, module->variables.count);
    for (size_t at = 0; at < module->state_count; at++) {
        (void)map_put_name(zone, &executor->variable_names, module->variables.items[at].info.name,
                           (int32_t)at);
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    error->message[0] = '\0';
    for (size_t at = 0; at < module->graph_count; at++) {
        executor->entries[at].plan = &executor->plan.entries[at];
        TRY(link_entry(executor, &executor->entries[at], error));
    }
    return loans_announce(executor, error);
}

/* ---- Release ---- */

static void release_entry(const ferry_executor *executor, size_t index) {
    const runnable_entry *entry = executor->entries ? &executor->entries[index] : NULL;
    for (size_t at = 0; entry && at < entry->instruction_count; at++) {
        const instruction *instruction = &entry->instructions[at];
        if (instruction->has_event) {
            instruction->device->driver->destroy_event(instruction->device->handle,
                                                       instruction->event);
        }
        if (instruction->recorded) {
            instruction->device->driver->discard(instruction->device->handle,
                                                 instruction->recording);
        }
    }
    const region_vector *regions = &executor->plan.entries[index].regions;
    for (size_t at = 0; at < regions->count; at++) {
        const device *device = &executor->devices.items[regions->items[at].device];
        if (regions->items[at].prepared) {
            device->driver->release(device->handle, regions->items[at].kernel);
        }
    }
}

void executor_release(ferry_executor *executor) {
    for (size_t at = 0; executor->plan.entries && at < executor->module.graph_count; at++) {
        release_entry(executor, at);
    }
    for (int32_t index = 0; index < executor->devices.count; index++) {
        const device *device = &executor->devices.items[index];
        if (executor->pinned & device_bit(index)) {
            device->driver->unlock_pages(device->handle,
                                         host_bytes(executor->blocks[executor->devices.cpu]));
        }
        if (executor->allocated & device_bit(index)) {
            device->driver->free(device->handle, index == executor->devices.cpu
                                                     ? executor->host_allocation
                                                     : executor->blocks[index]);
        }
        if (index == executor->devices.cpu && executor->host_allocator) {
            executor->host_allocator->driver->free_host(executor->host_allocator->handle,
                                                        executor->blocks[index]);
            executor->host_allocator = NULL;
        }
        executor->blocks[index] = NULL;
    }
    zone_release(&executor->zone);
    executor->plan = (plan){0};
    executor->entries = NULL;
    executor->allocated = executor->pinned = 0;
}
