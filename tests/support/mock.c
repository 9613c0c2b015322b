#include "tests/support/mock.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct job {
    struct job *next;
    ferry_host_kernel *kernel; /* or NULL for a copy */
    void *to;
    const void *from;
    size_t size;
    void **buffers;
} job;

struct ferry_device {
    const ferry_host *host;
    bool queued;
    char declined[32];
    job *first, **last;
};

struct ferry_kernel {
    ferry_host_kernel *code;
    size_t binding_count;
};

static ferry_status open_mock(const ferry_host *host, const ferry_device_option *options,
                              size_t count, ferry_device_info *info, ferry_device **opened,
                              ferry_error *error) {
    ferry_device *device = *opened = calloc(1, sizeof *device);
    if (!device) {
        return FAIL_MEMORY(error);
    }
    device->host = host;
    device->last = &device->first;
    info->kind = FERRY_KIND_NPU;
    info->flags = FERRY_DEVICE_SIMULATED;
    info->buffer_alignment = 128;
    info->tail_padding = 16;
    for (size_t at = 0; at < count; at++) {
        if (strcmp(options[at].key, "in_place") == 0) {
            info->flags |= FERRY_DEVICE_IN_PLACE;
        } else if (strcmp(options[at].key, "segment") == 0) {
            info->granularity = FERRY_GRANULARITY_SEGMENT;
        } else if (strcmp(options[at].key, "flops") == 0) {
            info->rates.flops = strtod(options[at].value, NULL);
            info->rates.memory_bandwidth = info->rates.flops / 4;
        } else if (strcmp(options[at].key, "npu") == 0) {
            info->flags &= ~(uint32_t)FERRY_DEVICE_SIMULATED;
        } else {
            (void)snprintf(device->declined, sizeof device->declined, "%s", options[at].value);
        }
    }
    return FERRY_OK;
}

static ferry_status open_queued(const ferry_host *host, const ferry_device_option *options,
                                size_t count, ferry_device_info *info, ferry_device **opened,
                                ferry_error *error) {
    TRY(open_mock(host, options, count, info, opened, error));
    (*opened)->queued = true;
    return FERRY_OK;
}

static void close_mock(ferry_device *device) {
    free(device);
}

static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    *memory = device->host->allocate(device->host, size);
    return *memory ? FERRY_OK : FAIL_MEMORY(error);
}

static void free_memory(ferry_device *device, ferry_memory *memory) {
    device->host->free(device->host, memory);
}

static ferry_status synchronize(ferry_device *device, ferry_error *error) {
    ferry_status status = FERRY_OK;
    while (device->first) {
        job *next = device->first;
        device->first = next->next;
        if (!next->kernel) {
            memcpy(next->to, next->from, next->size);
        } else if (status == FERRY_OK) {
            status = device->host->run_on_host(device->host, next->kernel, next->buffers, next->to,
                                               error);
        }
        free(next);
    }
    device->last = &device->first;
    return status;
}

static char *address(const ferry_binding *binding) {
    return (char *)binding->memory + binding->offset;
}

static ferry_status submit(ferry_device *device, job work, const ferry_binding *bindings,
                           size_t count, ferry_error *error) {
    job *own = malloc(sizeof *own + count * sizeof(void *));
    if (!own) {
        return FAIL_MEMORY(error);
    }
    *own = work;
    own->buffers = (void **)(own + 1);
    for (size_t at = 0; at < count; at++) {
        own->buffers[at] = address(&bindings[at]);
    }
    *device->last = own;
    device->last = &own->next;
    return device->queued ? FERRY_OK : synchronize(device, error);
}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    return submit(device, (job){.to = address(to), .from = from, .size = to->size}, NULL, 0, error);
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    return submit(device, (job){.to = to, .from = address(from), .size = from->size}, NULL, 0,
                  error);
}

static bool supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    (void)device, (void)node, (void)why;
    return true;
}

static ferry_status prepare(ferry_device *device, const ferry_region *region, ferry_kernel **made,
                            size_t *workspace_size, ferry_error *error) {
    for (size_t at = 0; at < region->node_count; at++) {
        if (strcmp(region->nodes[at]->op, device->declined) == 0) {
            return FAIL(error, FERRY_ERROR_UNSUPPORTED, "its compiler gave up");
        }
    }
    ferry_kernel kernel = {.binding_count = region->binding_count};
    TRY(device->host->prepare_on_host(device->host, region, &kernel.code, workspace_size, error));
    *made = malloc(sizeof kernel);
    if (!*made) {
        return FAIL_MEMORY(error);
    }
    **made = kernel;
    return FERRY_OK;
}

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    return submit(device, (job){.kernel = kernel->code, .to = address(workspace)}, bindings,
                  kernel->binding_count, error);
}

static void release(ferry_device *device, ferry_kernel *kernel) {
    device->host->release_on_host(device->host, kernel->code);
    free(kernel);
}

#define COMMON_FUNCTIONS                                                                           \
    .struct_size = sizeof(ferry_driver), .close = close_mock, .allocate = allocate,                \
    .free = free_memory, .upload = upload, .download = download, .supports = supports,             \
    .prepare = prepare, .launch = launch, .release = release

const ferry_driver *const mock_drivers[2] = {
    &(ferry_driver){COMMON_FUNCTIONS, .name = "mock", .open = open_mock},
    &(ferry_driver){COMMON_FUNCTIONS, .name = "queued", .open = open_queued,
                    .synchronize = synchronize},
};
