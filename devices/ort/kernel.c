/* A region as a session, and its launches. */
#include "devices/ort/device.h"

#include <inttypes.h>

typedef struct port {
    ort_value value;
    size_t binding;
    bool output;
    /* ONNX Runtime runs nodes in an order of its own, so a result that takes an input's bytes waits
     * in the workspace until the run is over. */
    bool staged;
    size_t offset;
} port;

struct ferry_kernel {
    zone zone;
    ort_session session; /* none, where every result is empty */
    VECTOR(port) ports;
    ort_index_check *checks;
    size_t check_count;
    ort_value faults;
    float *fault_flags;
};

void ort_release(ferry_device *device, ferry_kernel *kernel) {
    ort_session_close(device, &kernel->session);
    zone_release(&kernel->zone);
    device->host->free(device->host, kernel);
}

static ferry_status compile(ferry_device *device, const ferry_region *region, zone *scratch,
                            ferry_kernel *kernel, size_t *workspace_size, ferry_error *error) {
    ort_translation made;
    TRY(ort_translate(scratch, region, region->constants, &device->dialect, &made, error));
    zone *zone = &kernel->zone;
    for (size_t at = 0; at < region->binding_count; at++) {
        const ferry_buffer *buffer = &region->buffers[at];
        port port = {made.values[at], at, buffer->written,
                     buffer->written && buffer->overwrites >= 0, *workspace_size};
        if (made.baked[at]) {
            region->constants->bake(region->constants, (int32_t)at);
        } else if (ort_is_port(&made, at)) {
            port.value.name = zone_string(zone, port.value.name);
            *workspace_size += port.staged ? align_up(buffer->size, HEAP_ALIGNMENT) : 0;
            (void)VECTOR_PUSH(zone, &kernel->ports, port);
        }
    }
    kernel->check_count = made.checks.count;
    if (kernel->check_count) {
        kernel->checks =
            zone_copy(zone, made.checks.items, made.checks.count * sizeof *kernel->checks);
        kernel->fault_flags = ZONE_ARRAY(zone, float, made.checks.count);
        kernel->faults = made.faults;
        kernel->faults.name = zone_string(zone, made.faults.name);
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    if (!made.bytes) {
        return FERRY_OK;
    }
    TRY(ort_session_obtain(device, (cache_bytes){(void *)made.bytes, made.size}, scratch,
                           &kernel->session, error));
    /* Now its nodes can still fall back, which they cannot in a step. */
    return device->provider.builds_late
               ? ort_rehearse(device, region, &made, &kernel->session, scratch, error)
               : FERRY_OK;
}

ferry_status ort_prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                         size_t *workspace_size, ferry_error *error) {
    ferry_kernel *made = device->host->allocate(device->host, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->zone.hooks = &device->hooks;
    *workspace_size = 0;
    zone scratch = {.hooks = &device->hooks};
    ferry_status status = compile(device, region, &scratch, made, workspace_size, error);
    zone_release(&scratch);
    if (status != FERRY_OK) {
        ort_release(device, made);
        return status;
    }
    *kernel = made;
    return FERRY_OK;
}

static char *address_of(const ferry_binding *binding) {
    return binding->memory->bytes + binding->offset;
}

static ferry_status report_faults(const ferry_kernel *kernel, ferry_error *error) {
    for (size_t at = 0; at < kernel->check_count; at++) {
        const ort_index_check *check = &kernel->checks[at];
        if (kernel->fault_flags[at] != 0) {
            return FAIL(error, FERRY_ERROR_DATA,
                        "%s (%s): an index or label is out of range [%" PRId64 ", %" PRId64 ")",
                        check->node->name, check->node->op, check->low, check->end);
        }
    }
    return FERRY_OK;
}

ferry_status ort_launch(ferry_device *device, ferry_kernel *kernel, const ferry_binding *bindings,
                        const ferry_binding *workspace, ferry_error *error) {
    if (!kernel->session.session) {
        return FERRY_OK;
    }
    /* Anew at each launch: binding is when a provider may take its copy of an input. */
    for (size_t at = 0; at < kernel->ports.count; at++) {
        const port *port = &kernel->ports.items[at];
        char *data = port->staged ? address_of(workspace) + port->offset
                                  : address_of(&bindings[port->binding]);
        TRY(ort_session_bind(device, &kernel->session, &port->value, port->output,
                             ort_tensor_memory(device), data, error));
    }
    if (kernel->check_count) {
        TRY(ort_session_bind(device, &kernel->session, &kernel->faults, true, device->host_memory,
                             kernel->fault_flags, error));
    }
    TRY(ort_session_run(device, &kernel->session, error));
    for (size_t at = 0; at < kernel->ports.count; at++) {
        const port *port = &kernel->ports.items[at];
        if (port->staged) {
            const ferry_binding *binding = &bindings[port->binding];
            TRY(ort_copy(device, address_of(binding), address_of(workspace) + port->offset,
                         binding->size, error));
        }
    }
    return report_faults(kernel, error);
}
