/* The services that Ferry gives to devices. */
#ifndef FERRY_DEVICES_HOST_H
#define FERRY_DEVICES_HOST_H

#include "devices/cpu/cpu.h"
#include "graph/custom.h"

typedef struct host_services {
    ferry_host table; /* first, so that a service finds the rest from the pointer it is given */
    const ferry_hooks *hooks;
    const op_table *ops;
    cpu_runtime *runtime;
} host_services;

/* The hooks and the ops must outlive the services, which must not move. Stop them even after a
 * failure. */
ferry_status host_start(host_services *host, const ferry_hooks *hooks, const op_table *ops,
                        size_t threads, ferry_error *error);
void host_stop(host_services *host);

/* The `cpu` device. Its memory is the host's: a handle is the address of the bytes. */
extern const ferry_driver cpu_driver;

static inline char *host_bytes(ferry_memory *memory) {
    return (char *)memory;
}

#endif
