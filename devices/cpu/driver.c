/* The CPU behind the same interface as every other device. */
#include "devices/host.h"
#include "graph/custom.h"

#include <string.h>
#include <sys/mman.h>

struct ferry_device {
    host_services host;
};

struct ferry_kernel {
    ferry_host_kernel *code;
    size_t binding_count;
    void *buffers[];
};

/* Any op may lead an epilogue; epilogue.h says how its planner gains by that. */
static const ferry_pattern patterns[] = {
    {FERRY_FUSION_EPILOGUE, 0, "matmul"},
    {FERRY_FUSION_EPILOGUE, 0, "conv"},
    {FERRY_FUSION_EPILOGUE, 0, "conv_input_grad"},
    {FERRY_FUSION_EPILOGUE, 0, "batch_norm"},
    {FERRY_FUSION_EPILOGUE, FERRY_TYPE_BIT(FERRY_F32), "quantized_conv"},
    {FERRY_FUSION_EPILOGUE, FERRY_TYPE_BIT(FERRY_F32), "quantized_matmul"},
    {FERRY_FUSION_EPILOGUE, 0, "dequantized_matmul"},
    {FERRY_FUSION_GRADIENT_UPDATE, FERRY_TYPE_BIT(FERRY_F32), "matmul"},
    {FERRY_FUSION_GRADIENT_UPDATE, FERRY_TYPE_BIT(FERRY_F32), "embedding_grad"},
    {FERRY_FUSION_GRADIENT_UPDATE, FERRY_TYPE_BIT(FERRY_F32), "gather_grad"},
};

static ferry_status cpu_open(const ferry_host *host, const ferry_device_option *options,
                             size_t option_count, ferry_device_info *info, ferry_device **device,
                             ferry_error *error) {
    if (option_count) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no option '%s'", options[0].key);
    }
    /* The services are all the state that this device has. */
    *device = (ferry_device *)host;
    info->description = cpu_runtime_description((*device)->host.runtime);
    info->kind = FERRY_KIND_CPU;
    info->granularity = FERRY_GRANULARITY_FUSED;
    info->patterns = patterns;
    info->pattern_count = COUNT_OF(patterns);
    info->flags = FERRY_DEVICE_QUANTIZED | FERRY_DEVICE_IN_PLACE;
    return FERRY_OK;
}

static void cpu_close(ferry_device *device) {
    (void)device;
}

/* Every step touches the whole block. With huge pages, the first takes far fewer faults, and the
 * others fewer misses of the TLB. Only pages that lie wholly within it are asked for, so it takes
 * no more memory. The system is free to refuse. */
static void ask_for_huge_pages(char *block, size_t size) {
    const size_t page = 2 << 20;
    size_t before = -(uintptr_t)block & (page - 1);
    if (size >= before + page) {
        (void)madvise(block + before, (size - before) & ~(page - 1), MADV_HUGEPAGE);
    }
}

static ferry_status cpu_allocate(ferry_device *device, size_t size, ferry_memory **memory,
                                 ferry_error *error) {
    const ferry_hooks *hooks = device->host.hooks;
    *memory = heap_allocate(hooks, size);
    /* What a user's allocator gives is the user's to tune. */
    if (*memory && !(hooks && hooks->allocate)) {
        ask_for_huge_pages(host_bytes(*memory), size);
    }
    return *memory ? FERRY_OK : FAIL_MEMORY(error);
}

static void cpu_free(ferry_device *device, ferry_memory *memory) {
    heap_free(device->host.hooks, memory);
}

static ferry_status cpu_upload(ferry_device *device, const ferry_binding *to, const void *from,
                               ferry_error *error) {
    (void)device, (void)error;
    memcpy(host_bytes(to->memory) + to->offset, from, to->size);
    return FERRY_OK;
}

static ferry_status cpu_download(ferry_device *device, void *to, const ferry_binding *from,
                                 ferry_error *error) {
    (void)device, (void)error;
    memcpy(to, host_bytes(from->memory) + from->offset, from->size);
    return FERRY_OK;
}

static bool cpu_supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    (void)device, (void)why;
    const op_descriptor *op = op_of_node(node);
    return op && op_has_kernel(op);
}

static ferry_status cpu_prepare_kernel(ferry_device *device, const ferry_region *region,
                                       ferry_kernel **kernel, size_t *workspace_size,
                                       ferry_error *error) {
    ferry_kernel *made =
        heap_allocate(device->host.hooks, sizeof *made + region->binding_count * sizeof(void *));
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->binding_count = region->binding_count;
    ferry_status status = cpu_prepare(device->host.runtime, region, region->constants, &made->code,
                                      workspace_size, error);
    if (status != FERRY_OK) {
        heap_free(device->host.hooks, made);
        return status;
    }
    *kernel = made;
    return FERRY_OK;
}

static ferry_status cpu_launch(ferry_device *device, ferry_kernel *kernel,
                               const ferry_binding *bindings, const ferry_binding *workspace,
                               ferry_error *error) {
    for (size_t at = 0; at < kernel->binding_count; at++) {
        kernel->buffers[at] = host_bytes(bindings[at].memory) + bindings[at].offset;
    }
    return cpu_run(device->host.runtime, kernel->code, kernel->buffers,
                   host_bytes(workspace->memory) + workspace->offset, error);
}

static void cpu_release_kernel(ferry_device *device, ferry_kernel *kernel) {
    cpu_release(device->host.runtime, kernel->code);
    heap_free(device->host.hooks, kernel);
}

const ferry_driver cpu_driver = {
    .struct_size = sizeof(ferry_driver),
    .name = "cpu",
    .open = cpu_open,
    .close = cpu_close,
    .allocate = cpu_allocate,
    .free = cpu_free,
    .upload = cpu_upload,
    .download = cpu_download,
    .supports = cpu_supports,
    .prepare = cpu_prepare_kernel,
    .launch = cpu_launch,
    .release = cpu_release_kernel,
};
