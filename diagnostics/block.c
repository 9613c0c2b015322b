#include "diagnostics/block.h"

#include "base/layout.h"
#include "base/random.h"

#include <string.h>

ferry_status device_synchronize(const device *device, ferry_error *error) {
    if (!device->driver->synchronize) {
        return FERRY_OK;
    }
    error->message[0] = '\0';
    return device_result(device, "synchronize", device->driver->synchronize(device->handle, error),
                         error);
}

ferry_status device_order(const device *device, ferry_event *event, ferry_queue earlier,
                          ferry_queue later, ferry_error *error) {
    if (!device_has_events(device)) {
        return FERRY_OK;
    }
    TRY(DEVICE_CALL(device, record_event, error, event, earlier));
    return DEVICE_CALL(device, queue_wait_event, error, later, event);
}

size_t device_binding_alignment(const device *device) {
    const ferry_device_info *info = &device->info;
    size_t alignment = info->buffer_alignment > info->operand_alignment ? info->buffer_alignment
                                                                        : info->operand_alignment;
    return alignment > HEAP_ALIGNMENT ? alignment : HEAP_ALIGNMENT;
}

ferry_status block_open(block *block, const device *device, bool shared, zone *zone, size_t size,
                        ferry_error *error) {
    *block = (struct block){.device = device};
    if (!shared) {
        TRY(DEVICE_CALL(device, allocate, error, size, &block->memory));
        block->open = true;
        return FERRY_OK;
    }
    block->shared = zone_aligned(zone, size, device_binding_alignment(device));
    if (!block->shared) {
        return FAIL_MEMORY(error);
    }
    TRY(DEVICE_CALL(device, share, error, block->shared, size, &block->memory));
    block->open = true;
    TRY(DEVICE_CALL(device, unmap, error, &(ferry_binding){block->memory, 0, size, 0}));
    return device_synchronize(device, error);
}

void block_close(block *block) {
    if (block->open) {
        ferry_error ignored;
        (void)device_synchronize(block->device, &ignored);
        block->device->driver->free(block->device->handle, block->memory);
        block->open = false;
    }
}

static ferry_status copy_mapped(const device *device, const ferry_binding *bytes, void *to,
                                const void *from, ferry_error *error) {
    TRY(DEVICE_CALL(device, map, error, bytes));
    TRY(device_synchronize(device, error));
    memcpy(to, from, bytes->size);
    return DEVICE_CALL(device, unmap, error, bytes);
}

ferry_status block_read(const block *block, const ferry_binding *from, void *to,
                        ferry_error *error) {
    if (!from->size) {
        return FERRY_OK;
    }
    TRY(block->shared ? copy_mapped(block->device, from, to, block->shared + from->offset, error)
                      : DEVICE_CALL(block->device, download, error, to, from));
    return device_synchronize(block->device, error);
}

ferry_status block_start_write(const block *block, const ferry_binding *to, const void *from,
                               ferry_error *error) {
    if (!to->size) {
        return FERRY_OK;
    }
    return block->shared ? copy_mapped(block->device, to, block->shared + to->offset, from, error)
                         : DEVICE_CALL(block->device, upload, error, to, from);
}

ferry_status block_write(const block *block, const ferry_binding *to, const void *from,
                         ferry_error *error) {
    TRY(block_start_write(block, to, from, error));
    return device_synchronize(block->device, error);
}

char *zone_aligned(zone *zone, size_t size, size_t alignment) {
    char *bytes = zone_allocate(zone, size + alignment, 1);
    return bytes ? bytes + (-(uintptr_t)bytes & (alignment - 1)) : NULL;
}

void poison(void *bytes, size_t size, uint64_t key) {
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = random_bits(key, at) | UINT64_C(0x7ff07ff07ff07ff0);
        memcpy((char *)bytes + at, &word, size - at < sizeof word ? size - at : sizeof word);
    }
}

size_t first_change(const void *first, const void *second, size_t size) {
    size_t at = memcmp(first, second, size) == 0 ? size : 0;
    while (at < size && ((const char *)first)[at] == ((const char *)second)[at]) {
        at++;
    }
    return at;
}
