/* Getting the block of each memory from its device, and giving it back. */
#include "executor/executor.h"
#include "executor/process.h"

#include <inttypes.h>
#include <limits.h>

static ferry_status check_arena(const ferry_executor *executor, ferry_error *error) {
    const plan *plan = executor->plan;
    size_t size = plan->block_sizes[executor->devices->cpu];
    if ((uintptr_t)executor->limits.arena % plan->alignment) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the arena at %p is not aligned to %zu bytes",
                    executor->limits.arena, plan->alignment);
    }
    if (size > executor->limits.arena_size) {
        return FAIL(error, FERRY_ERROR_MEMORY,
                    "the arena has %zu bytes, but the program needs %zu, %zu of them for state",
                    executor->limits.arena_size, size, plan->state_sizes[executor->devices->cpu]);
    }
    return FERRY_OK;
}

ferry_status blocks_check_addressable(const plan *plan, int32_t index, ferry_error *error) {
    if (plan->block_sizes[index] > PTRDIFF_MAX) {
        return FAIL(error, FERRY_ERROR_MEMORY,
                    "%s needs more than the %td bytes that a %zu-bit program can address at once",
                    plan->devices->items[index].name, PTRDIFF_MAX, sizeof(void *) * CHAR_BIT);
    }
    return FERRY_OK;
}

/* The first device that works in the host's memory may know where it does so best. */
static ferry_status allocate_through_device(ferry_executor *executor, size_t size,
                                            ferry_error *error) {
    int32_t host = executor->devices->cpu;
    for (const device *device = executor->devices->items; device < executor->devices->items + host;
         device++) {
        if (size && device->memory == host && device->driver->allocate_host) {
            void *block = NULL;
            ferry_status status = device->driver->allocate_host(
                device->handle, size, executor->plan->alignment, &block, error);
            executor->blocks[host] = status == FERRY_OK ? block : NULL;
            executor->host_allocator = status == FERRY_OK ? device : NULL;
            return status == FERRY_ERROR_UNSUPPORTED
                       ? FERRY_OK
                       : device_result(device, "cannot allocate host memory", status, error);
        }
    }
    return FERRY_OK;
}

/* The caller's arena holds the block alone, and is then the only limit on the host. */
size_t executor_memory_need(const ferry_executor *executor, int32_t memory) {
    const plan *plan = executor->plan;
    uint64_t beside = memory == executor->devices->cpu ? executor->limits.beside : 0;
    bool in_arena = memory == executor->devices->cpu && executor->limits.arena && !beside;
    return add_sizes(
        add_sizes(plan->block_sizes[memory], beside < SIZE_MAX ? (size_t)beside : SIZE_MAX),
        in_arena ? 0 : plan->constant_sizes[memory]);
}

static ferry_status check_limit(const ferry_executor *executor, int32_t index, ferry_error *error) {
    const plan *plan = executor->plan;
    size_t size = executor_memory_need(executor, index);
    uint64_t limit = executor->limits.sizes[index];
    TRY(blocks_check_addressable(plan, index, error));
    TRY(index == executor->devices->cpu && executor->limits.arena ? check_arena(executor, error)
                                                                  : FERRY_OK);
    if (limit && size > limit && index == executor->devices->cpu && executor->limits.beside) {
        return FAIL(error, FERRY_ERROR_MEMORY, "%s, but may use only %" PRIu64,
                    process_need_phrase(size).text, limit);
    }
    if (limit && size > limit) {
        return FAIL(error, FERRY_ERROR_MEMORY,
                    "%s needs %zu bytes, %zu of them for state, but may use only %" PRIu64,
                    executor->devices->items[index].name, size,
                    size - (plan->block_sizes[index] - plan->state_sizes[index]), limit);
    }
    return FERRY_OK;
}

ferry_status executor_check_host(const ferry_executor *executor, ferry_error *error) {
    return check_limit(executor, executor->devices->cpu, error);
}

ferry_status blocks_allocate(const ferry_executor *executor, int32_t index, size_t size,
                             ferry_memory **memory, ferry_error *error) {
    const device *device = &executor->devices->items[index];
    error->message[0] = '\0';
    ferry_status status = device->driver->allocate(device->handle, size, memory, error);
    if (status != FERRY_OK) {
        ferry_error action;
        error_format(&action, status, "cannot allocate %zu bytes", size);
        *memory = NULL;
        return device_result(device, action.message, status, error);
    }
    return FERRY_OK;
}

static ferry_status allocate_block(ferry_executor *executor, int32_t index, ferry_error *error) {
    bool host = index == executor->devices->cpu;
    size_t size = host ? executor->plan->block_sizes[index] : executor_memory_need(executor, index);
    if (host && executor->limits.arena) {
        executor->blocks[index] = executor->limits.arena;
        return FERRY_OK;
    }
    error->message[0] = '\0';
    TRY(host ? allocate_through_device(executor, size, error) : FERRY_OK);
    if (host && executor->host_allocator) {
        return FERRY_OK;
    }
    /* The host always has a block, so that an empty tensor has an address. */
    size_t alignment = executor->plan->alignment;
    ferry_memory **block = host ? &executor->host_allocation : &executor->blocks[index];
    if (size || host) {
        TRY(blocks_allocate(executor, index, size + (host ? alignment : 0), block, error));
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
    const device *device = &executor->devices->items[index];
    char *bytes = host_bytes(executor->blocks[executor->devices->cpu]);
    size_t size = executor->plan->block_sizes[executor->devices->cpu];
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

ferry_status executor_allocate(ferry_executor *executor, allocation_extent extent, int32_t *refuser,
                               ferry_error *error) {
    int32_t host = executor->devices->cpu;
    bool host_too = extent == ALLOCATE_ALL;
    *refuser = host;
    TRY(executor_measure(executor, error));
    for (*refuser = 0; *refuser < host + host_too; ++*refuser) {
        uint32_t flags = executor->devices->items[*refuser].info.flags;
        TRY(check_limit(executor, *refuser, error));
        if (host_too || !(flags & (FERRY_DEVICE_SIMULATED | FERRY_DEVICE_SHARED))) {
            TRY(allocate_block(executor, *refuser, error));
            TRY(constants_allocate(executor, *refuser, error));
        }
    }
    for (*refuser = 0; host_too && *refuser < host; ++*refuser) {
        TRY(announce_host_block(executor, *refuser, error));
    }
    return FERRY_OK;
}

ferry_memory *executor_block(const ferry_executor *executor, int32_t device) {
    return executor->blocks[device];
}

void blocks_release(ferry_executor *executor) {
    for (int32_t index = 0; index < executor->devices->count; index++) {
        const device *device = &executor->devices->items[index];
        if (executor->pinned & device_bit(index)) {
            device->driver->unlock_pages(device->handle,
                                         host_bytes(executor->blocks[executor->devices->cpu]));
        }
        if (executor->allocated & device_bit(index)) {
            device->driver->free(device->handle, index == executor->devices->cpu
                                                     ? executor->host_allocation
                                                     : executor->blocks[index]);
        }
        if (index == executor->devices->cpu && executor->host_allocator) {
            executor->host_allocator->driver->free_host(executor->host_allocator->handle,
                                                        executor->blocks[index]);
        }
    }
}
