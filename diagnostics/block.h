/* Reading and writing a device's memory from the host, a finished call at a time. */
#ifndef FERRY_DIAGNOSTICS_BLOCK_H
#define FERRY_DIAGNOSTICS_BLOCK_H

#include "devices/devices.h"

/* Calls a driver's function that ends in a ferry_error, and names it in a failure. */
#define DEVICE_CALL(device, function, error, ...)                                                  \
    ((error)->message[0] = '\0',                                                                   \
     device_result((device), #function,                                                            \
                   (device)->driver->function((device)->handle, __VA_ARGS__, (error)), (error)))

/* Waits until the device has nothing queued. */
ferry_status device_synchronize(const device *device, ferry_error *error);
static inline bool device_has_events(const device *device) {
    return device->driver->create_event != NULL;
}

/* Makes later work of one queue wait for what another holds. Without events it already does. */
ferry_status device_order(const device *device, ferry_event *event, ferry_queue earlier,
                          ferry_queue later, ferry_error *error);
/* What a binding's offset is a multiple of. */
size_t device_binding_alignment(const device *device);

static inline bool device_is_shared(const device *device) {
    return device->info.flags & FERRY_DEVICE_SHARED;
}

/* A device's memory. Between calls, the device owns its bytes. */
typedef struct block {
    const device *device;
    ferry_memory *memory;
    char *shared; /* the bytes, where the device works in the host's memory */
    bool open;
} block;

/* Allocates it, or with `shared` shares bytes of the zone. Close it even after a failure. */
ferry_status block_open(block *block, const device *device, bool shared, zone *zone, size_t size,
                        ferry_error *error);
void block_close(block *block);

/* Neither waits for work that was queued before it, and each leaves nothing queued. */
ferry_status block_read(const block *block, const ferry_binding *from, void *to,
                        ferry_error *error);
ferry_status block_write(const block *block, const ferry_binding *to, const void *from,
                         ferry_error *error);

/* As block_write, but the work may still be in the upload queue. */
ferry_status block_start_write(const block *block, const ferry_binding *to, const void *from,
                               ferry_error *error);

/* `size` bytes of a zone, at a multiple of `alignment`. */
char *zone_aligned(zone *zone, size_t size, size_t alignment);
/* Fills bytes with a pattern that depends on the key and the place, and that is a NaN in every
 * floating-point type. A kernel's stray read then spoils its result, and a stray write shows. */
void poison(void *bytes, size_t size, uint64_t key);
/* The first place at which the two differ, or `size`. */
size_t first_change(const void *first, const void *second, size_t size);

#endif
