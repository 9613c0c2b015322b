/* A plugin as its maker wrote it for release 1.0: the device `frozen`, which runs regions
 * with the host's kernels, and the op `cube`, which has a kernel for `cpu`. */
#include <ferry/plugin.h>

struct ferry_device {
    const ferry_host *host;
};

struct ferry_kernel {
    ferry_host_kernel *code;
    size_t binding_count;
    void *buffers[];
};

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t option_count, ferry_device_info *info, ferry_device **device,
                                ferry_error *error) {
    (void)options, (void)option_count, (void)error;
    *device = host->allocate(host, sizeof **device);
    if (!*device) {
        return FERRY_ERROR_MEMORY;
    }
    (*device)->host = host;
    info->kind = FERRY_KIND_NPU;
    info->granularity = FERRY_GRANULARITY_SEGMENT;
    info->flags = FERRY_DEVICE_SIMULATED | FERRY_DEVICE_IN_PLACE;
    return FERRY_OK;
}

static void close_device(ferry_device *device) {
    device->host->free(device->host, device);
}

static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    (void)error;
    *memory = device->host->allocate(device->host, size);
    return *memory ? FERRY_OK : FERRY_ERROR_MEMORY;
}

static void free_memory(ferry_device *device, ferry_memory *memory) {
    device->host->free(device->host, memory);
}

static char *address(const ferry_binding *binding) {
    return binding->memory ? (char *)binding->memory + binding->offset : NULL;
}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    (void)device, (void)error;
    memcpy((char *)to->memory + to->offset, from, to->size);
    return FERRY_OK;
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    (void)device, (void)error;
    memcpy(to, (char *)from->memory + from->offset, from->size);
    return FERRY_OK;
}

static bool supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    (void)device, (void)why;
    return !node->custom;
}

static ferry_status prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                            size_t *workspace_size, ferry_error *error) {
    const ferry_host *host = device->host;
    *kernel = host->allocate(host, sizeof **kernel + region->binding_count * sizeof(void *));
    if (!*kernel) {
        return FERRY_ERROR_MEMORY;
    }
    (*kernel)->binding_count = region->binding_count;
    return host->prepare_on_host(host, region, &(*kernel)->code, workspace_size, error);
}

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    for (size_t at = 0; at < kernel->binding_count; at++) {
        kernel->buffers[at] = address(&bindings[at]);
    }
    return device->host->run_on_host(device->host, kernel->code, kernel->buffers,
                                     address(workspace), error);
}

static void release(ferry_device *device, ferry_kernel *kernel) {
    device->host->release_on_host(device->host, kernel->code);
    device->host->free(device->host, kernel);
}

static const ferry_driver driver = {.struct_size = sizeof driver,
                                    .name = "frozen",
                                    .open = open_device,
                                    .close = close_device,
                                    .allocate = allocate,
                                    .free = free_memory,
                                    .upload = upload,
                                    .download = download,
                                    .supports = supports,
                                    .prepare = prepare,
                                    .launch = launch,
                                    .release = release};

/* ---- The op ---- */

static void cube(const ferry_custom_call *call, size_t first, size_t count) {
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    for (size_t at = first; at < first + count; at++) {
        y[at] = x[at] * x[at] * x[at];
    }
}

static bool compute(const ferry_custom_call *call) {
    cube(call, 0, (size_t)ferry_shape_count(&call->node->inputs[0].shape));
    return true;
}

/* A block for each row. */
static ferry_status tile(const ferry_node *node, ferry_tiling *tiling, ferry_error *why) {
    (void)why;
    const ferry_shape *shape = &node->inputs[0].shape;
    tiling->block_count = (size_t)shape->dims[0];
    tiling->data[0] = (uint64_t)(ferry_shape_count(shape) / shape->dims[0]);
    return FERRY_OK;
}

static bool run_block(const ferry_custom_call *call) {
    size_t length = (size_t)call->tiling->data[0];
    cube(call, call->block * length, length);
    return true;
}

static ferry_term times(const ferry_backward *backward, ferry_term a, ferry_term b) {
    return backward->apply(backward, "mul", (ferry_term[]){a, b}, 2, NULL, 0);
}

static void gradient(const ferry_backward *backward) {
    ferry_term x = backward->inputs[0];
    ferry_term slope = times(backward, backward->scalar(backward, x, 3), times(backward, x, x));
    backward->input_gradients[0] = times(backward, slope, backward->output_gradients[0]);
}

static const ferry_custom_kernel on_cpu = {
    .struct_size = sizeof on_cpu, .device = "cpu", .tile = tile, .run = run_block};

static const ferry_custom_op op = {.struct_size = sizeof op,
                                   .name = "cube",
                                   .inputs =
                                       &(const ferry_custom_input){"x", FERRY_TYPE_BIT(FERRY_F32)},
                                   .input_count = 1,
                                   .outputs = &(const ferry_custom_output){"y", NULL},
                                   .output_count = 1,
                                   .compute = compute,
                                   .gradient = gradient,
                                   .kernels = (const ferry_custom_kernel *const[]){&on_cpu},
                                   .kernel_count = 1};

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_driver *const drivers[] = {&driver};
    static const ferry_custom_op *const ops[] = {&op};
    static const ferry_plugin plugin = {sizeof plugin, FERRY_ABI_VERSION, drivers, 1, ops, 1};
    return &plugin;
}
