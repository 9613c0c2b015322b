/* What comes before and after a call to an open device. The runner needs no more of this folder. */
#include "devices/devices.h"

#include <unistd.h>

ferry_status devices_attach(device_set *set, ferry_error *error) {
    long thread = 0;
    for (int32_t at = 0; at < set->cpu; at++) {
        const device *device = &set->items[at];
        if (!device->driver->attach) {
            continue;
        }
        /* The kernel's number, since a new thread often gets the pthread_t of one that ended. */
        thread = thread ? thread : gettid();
        if (thread == set->thread) {
            break;
        }
        set->thread = 0;
        TRY(device_result(device, "attach", device->driver->attach(device->handle, error), error));
    }
    set->thread = thread;
    return FERRY_OK;
}

ferry_status device_result(const device *device, const char *action, ferry_status status,
                           ferry_error *error) {
    if (status != FERRY_OK) {
        error->message[sizeof error->message - 1] = '\0';
        error_format(error, status, "%s: %s: %s", device->name, action,
                     error->message[0] ? error->message : "it gave no reason");
    }
    return status;
}
