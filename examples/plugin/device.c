/* acme: the smallest device that trains. Host memory stands in for the chip's, so it is simulated.
 * Put your runtime's calls where this has allocate, free and memcpy. It compiles as C and C++. */
#include "kernels.h"

#include <stdio.h>
#include <string.h>

struct ferry_device {
    const ferry_host *host;
};

static ferry_status fail(ferry_error *error, ferry_status status, const char *message) {
    (void)snprintf(error->message, sizeof error->message, "%s", message);
    return error->status = status;
}

/* ---- Stage 1: memory and copies ---- */

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t option_count, ferry_device_info *info, ferry_device **device,
                                ferry_error *error) {
    (void)options;
    if (option_count) {
        return fail(error, FERRY_ERROR_ARGUMENT, "it takes no options");
    }
    *device = (ferry_device *)host->allocate(host, sizeof **device);
    if (!*device) {
        return fail(error, FERRY_ERROR_MEMORY, "out of host memory");
    }
    (*device)->host = host;
    info->description = "an example to start a device from";
    info->kind = FERRY_KIND_NPU;
    /* Drop the first for real hardware, so that `npu` in a device list finds it. */
    info->flags = FERRY_DEVICE_SIMULATED | FERRY_DEVICE_IN_PLACE;
    return FERRY_OK;
}

static void close_device(ferry_device *device) {
    device->host->free(device->host, device);
}

static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    *memory = (ferry_memory *)device->host->allocate(device->host, size);
    return *memory ? FERRY_OK : fail(error, FERRY_ERROR_MEMORY, "out of memory");
}

static void free_memory(ferry_device *device, ferry_memory *memory) {
    device->host->free(device->host, memory);
}

static char *address(const ferry_binding *binding) {
    return (char *)binding->memory + binding->offset;
}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    (void)device, (void)error;
    memcpy(address(to), from, to->size);
    return FERRY_OK;
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    (void)device, (void)error;
    memcpy(to, address(from), from->size);
    return FERRY_OK;
}

/* ---- Stage 2: kernels, one node at a time ---- */

#if STAGE >= 2

struct ferry_kernel {
    const ferry_node *node;
    const acme_kernel *code;
};

static bool supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    (void)device;
    return find_kernel(node, why) != NULL;
}

static ferry_status prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                            size_t *workspace_size, ferry_error *error) {
    const acme_kernel *code = find_kernel(region->nodes[0], error);
    if (!code) {
        return fail(error, FERRY_ERROR_UNSUPPORTED, "it has no kernel for this node");
    }
    *kernel = (ferry_kernel *)device->host->allocate(device->host, sizeof **kernel);
    if (!*kernel) {
        return fail(error, FERRY_ERROR_MEMORY, "out of host memory");
    }
    (*kernel)->node = region->nodes[0];
    (*kernel)->code = code;
    *workspace_size = 0;
    return FERRY_OK;
}

static void *first_element(const ferry_binding *bindings, const ferry_operand *operand) {
    return address(&bindings[operand->buffer]) +
           operand->offset * (int64_t)ferry_type_size(operand->type);
}

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    (void)device, (void)workspace;
    const ferry_node *node = kernel->node;
    arguments call = {node, {NULL}, (float *)first_element(bindings, &node->outputs[0])};
    for (size_t at = 0; at < node->input_count; at++) {
        call.inputs[at] = first_element(bindings, &node->inputs[at]);
    }
    return kernel->code->run(&call) ? FERRY_OK
                                    : fail(error, FERRY_ERROR_DATA, "a label is out of range");
}

static void release(ferry_device *device, ferry_kernel *kernel) {
    device->host->free(device->host, kernel);
}

#endif

/* ---- The plugin ---- */

static const ferry_driver driver = {
    .struct_size = sizeof(ferry_driver),
    .name = "acme",
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .upload = upload,
    .download = download,
#if STAGE >= 2
    .supports = supports,
    .prepare = prepare,
    .launch = launch,
    .release = release,
#endif
};

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_driver *const drivers[] = {&driver};
    static const ferry_plugin plugin = {.struct_size = sizeof(ferry_plugin),
                                        .abi_version = FERRY_ABI_VERSION,
                                        .drivers = drivers,
                                        .driver_count = 1};
    return &plugin;
}
