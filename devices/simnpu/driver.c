/* simnpu, a simulated NPU that is strict on purpose. Whatever would be a rare race on hardware is
 * an error here, at the call that causes it. */
#include "base/element.h"
#include "base/layout.h"
#include "devices/simnpu/code.h"
#include "devices/simnpu/inference.h"
#include "devices/simnpu/shadow.h"
#include "devices/simnpu/widen.h"

#include <inttypes.h>
#include <string.h>

enum {
    POISON = 0xff, /* a NaN in every floating-point type */
    LAUNCHES_IN_FLIGHT = 2
};

struct ferry_device {
    const ferry_host *host;
    ferry_hooks hooks;
    zone zone;
    settings settings;
    queues queues;
    uv_thread_t thread; /* the attached one */
    uint64_t calls;
    ferry_memory *memories;
    uint64_t used;
    size_t binding_count; /* of all kernels, which bounds the ranges that a step touches */
    uint64_t remainders;  /* a bit for each that a binding's size leaves when it is aligned */
};

struct ferry_memory {
    ferry_memory *next;
    char *bytes;
    char *shared; /* the host's block that it stands for, or NULL */
    size_t size;
    shadow shadow;
};

/* The arguments of a queued launch. */
typedef struct arguments {
    const code *code;
    void **buffers;
    char *workspace;
    uint64_t number; /* in the compute queue */
} arguments;

struct ferry_kernel {
    code code;
    zone zone;
    void **baked; /* for each binding, the kernel's own copy or NULL; or NULL for all */
    arguments launches[LAUNCHES_IN_FLIGHT];
    size_t turn;
    void *buffers[];
};

struct ferry_event {
    progress finished;
};

/* Begins each call that can fail. */
static ferry_status begin(ferry_device *device, const char *call, ferry_error *error) {
    uv_thread_t self = uv_thread_self();
    if (!uv_thread_equal(&self, &device->thread)) {
        return FAIL(error, FERRY_ERROR_DEVICE, "%s was called from a thread that is not attached",
                    call);
    }
    if (++device->calls == device->settings.failing_call) {
        return FAIL(error, FERRY_ERROR_DEVICE, "a simulated failure of call %" PRIu64 ", %s",
                    device->calls, call);
    }
    return FERRY_OK;
}

/* ---- The device ---- */

static void *allocate_on_host(void *context, size_t size, size_t alignment) {
    (void)alignment;
    const ferry_host *host = ((ferry_device *)context)->host;
    return host->allocate(host, size);
}

static void free_on_host(void *context, void *memory) {
    const ferry_host *host = ((ferry_device *)context)->host;
    host->free(host, memory);
}

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t option_count, ferry_device_info *info, ferry_device **opened,
                                ferry_error *error) {
    ferry_device *device = host->allocate(host, sizeof *device);
    if (!device) {
        return FAIL_MEMORY(error);
    }
    device->host = host;
    device->hooks =
        FERRY_HOOKS(.context = device, .allocate = allocate_on_host, .free = free_on_host);
    device->zone.hooks = &device->hooks;
    const settings *settings = &device->settings;
    ferry_status status =
        settings_read(&device->settings, host, &device->zone, options, option_count, error);
    status = status == FERRY_OK ? queues_start(&device->queues, settings, error) : status;
    if (status != FERRY_OK) {
        zone_release(&device->zone);
        host->free(host, device);
        return status;
    }
    info->description = "a simulated NPU, for testing placement and synchronisation";
    info->kind = FERRY_KIND_NPU;
    static const ferry_pattern patterns[] = {{FERRY_FUSION_EPILOGUE, 0, "matmul"},
                                             {FERRY_FUSION_EPILOGUE, 0, "conv"},
                                             {FERRY_FUSION_GRADIENT_UPDATE, 0, "matmul"}};
    info->granularity = settings->granularity;
    info->patterns = patterns;
    info->pattern_count = COUNT_OF(patterns);
    info->flags = FERRY_DEVICE_SIMULATED | FERRY_DEVICE_IN_PLACE |
                  (settings->types & TYPES_NARROW ? 0 : FERRY_DEVICE_QUANTIZED) |
                  (settings->dense ? FERRY_DEVICE_DENSE : 0) |
                  (settings->unified ? FERRY_DEVICE_SHARED : 0);
    info->computed_types = settings->types;
    info->stored_types =
        settings->inference ? INFERENCE_TYPES : info->computed_types | TYPES_INTEGER | TYPES_BOOL;
    info->buffer_alignment = HEAP_ALIGNMENT;
    info->operand_alignment = (size_t)settings->alignment;
    info->capacity = settings->unified ? 0 : settings->memory;
    /* Even on a free link, each copy is handed to the other thread and back. */
    info->rates = (ferry_rates){.launch_seconds = 1e-6,
                                .link_bandwidth = (double)settings->bandwidth,
                                .link_seconds = 1e-5 + 1e-6 * (double)settings->latency_us};
    *opened = device;
    return FERRY_OK;
}

static void close_device(ferry_device *device) {
    queues_stop(&device->queues);
    zone_release(&device->zone);
    device->host->free(device->host, device);
}

static ferry_status attach(ferry_device *device, ferry_error *error) {
    device->thread = uv_thread_self();
    return begin(device, "attach", error);
}

static void finish_all(ferry_device *device) {
    for (int queue = 0; queue < QUEUE_COUNT; queue++) {
        queues_catch_up(&device->queues, (ferry_queue)queue, device->queues.issued.counts[queue]);
    }
}

/* ---- Memory ---- */

static void destroy_memory(const ferry_host *host, ferry_memory *memory) {
    shadow_destroy(&memory->shadow);
    host->free(host, memory->bytes);
    host->free(host, memory);
}

static ferry_status add_memory(ferry_device *device, size_t size, void *shared,
                               ferry_memory **allocated, ferry_error *error) {
    const ferry_host *host = device->host;
    ferry_memory *memory = host->allocate(host, sizeof *memory);
    if (!memory) {
        return FAIL_MEMORY(error);
    }
    *memory = (ferry_memory){device->memories, host->allocate(host, size), shared, size,
                             .shadow.count = 0};
    /* A span starts where a binding starts or ends, or where the padding after it ends. */
    size_t cuts = 3 * (device->binding_count + 1);
    size_t places =
        (size / HEAP_ALIGNMENT + 1) * (size_t)__builtin_popcountll(device->remainders | 1);
    if (!memory->bytes || !shadow_create(&memory->shadow, &device->hooks,
                                         cuts < places ? cuts : places, shared != NULL)) {
        destroy_memory(host, memory);
        return FAIL_MEMORY(error);
    }
    memset(memory->bytes, POISON, size);
    device->used += size;
    *allocated = device->memories = memory;
    return FERRY_OK;
}

static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    TRY(begin(device, "allocate", error));
    uint64_t capacity = device->settings.memory;
    if (capacity && device->used + size > capacity) {
        return FAIL(error, FERRY_ERROR_MEMORY, "%" PRIu64 " of its %" PRIu64 " bytes are in use",
                    device->used, capacity);
    }
    return add_memory(device, size, NULL, memory, error);
}

/* The link in the device's list that leads to the handle, or else the last, which is NULL. */
static ferry_memory **find_memory(ferry_device *device, const ferry_memory *memory) {
    ferry_memory **link = &device->memories;
    while (*link && *link != memory) {
        link = &(*link)->next;
    }
    return link;
}

static void free_memory(ferry_device *device, ferry_memory *memory) {
    ferry_memory **link = find_memory(device, memory);
    if (*link) {
        finish_all(device);
        *link = memory->next;
        device->used -= memory->size;
        destroy_memory(device->host, memory);
    }
}

static ferry_status check(ferry_device *device, const ferry_binding *bytes, touch_kind kind,
                          ferry_queue queue, ferry_error *error) {
    ferry_memory *memory = *find_memory(device, bytes->memory);
    if (!memory) {
        return FAIL(error, FERRY_ERROR_DEVICE,
                    "it was given a host pointer, or another device's memory");
    }
    if (bytes->offset > memory->size || bytes->size > memory->size - bytes->offset ||
        bytes->offset % HEAP_ALIGNMENT != 0) {
        return FAIL(error, FERRY_ERROR_DEVICE,
                    "%zu bytes at offset %zu are misaligned, or not within a block of %zu",
                    bytes->size, bytes->offset, memory->size);
    }
    progress before = queues_before_next(&device->queues, queue);
    return bytes->size ? shadow_check(&memory->shadow, bytes, kind, &before, error) : FERRY_OK;
}

/* Gives the address of bytes that have passed the check. */
static char *touch(const ferry_device *device, const ferry_binding *bytes, touch_kind kind,
                   ferry_queue queue) {
    if (bytes->size) {
        shadow_note(&bytes->memory->shadow, bytes, kind, queue,
                    device->queues.issued.counts[queue] + 1);
    }
    return bytes->memory->bytes + bytes->offset;
}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    TRY(begin(device, "upload", error));
    TRY(check(device, to, TOUCH_WRITE, FERRY_QUEUE_UPLOAD, error));
    char *bytes = touch(device, to, TOUCH_WRITE, FERRY_QUEUE_UPLOAD);
    queues_push(&device->queues, FERRY_QUEUE_UPLOAD,
                (command){.to = bytes, .from = from, .size = to->size});
    return FERRY_OK;
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    TRY(begin(device, "download", error));
    TRY(check(device, from, TOUCH_READ, FERRY_QUEUE_DOWNLOAD, error));
    const char *bytes = touch(device, from, TOUCH_READ, FERRY_QUEUE_DOWNLOAD);
    queues_push(&device->queues, FERRY_QUEUE_DOWNLOAD,
                (command){.to = to, .from = bytes, .size = from->size});
    return FERRY_OK;
}

/* ---- Shared memory ----
 * So that an access by the wrong side shows, the bytes really move at each map and unmap, though
 * not over the link. While simnpu has them, the host's are poisoned, and must stay so. */

static ferry_status share(ferry_device *device, void *block, size_t size, ferry_memory **memory,
                          ferry_error *error) {
    TRY(begin(device, "share", error));
    return add_memory(device, size, block, memory, error);
}

static ferry_status run_unmap(const command *command, ferry_error *error) {
    (void)error;
    memcpy(command->to, command->from, command->size);
    memset((void *)command->from, POISON, command->size);
    return FERRY_OK;
}

static ferry_status run_map(const command *command, ferry_error *error) {
    const unsigned char *left = command->to;
    bool intact = left[0] == POISON && memcmp(left, left + 1, command->size - 1) == 0;
    memcpy(command->to, command->from, command->size);
    return intact ? FERRY_OK
                  : FAIL(error, FERRY_ERROR_DEVICE, "the host wrote bytes that it had not mapped");
}

static ferry_status map_or_unmap(ferry_device *device, const ferry_binding *bytes, touch_kind kind,
                                 ferry_error *error) {
    ferry_queue queue = kind == TOUCH_MAP ? FERRY_QUEUE_DOWNLOAD : FERRY_QUEUE_UPLOAD;
    TRY(begin(device, kind == TOUCH_MAP ? "map" : "unmap", error));
    TRY(check(device, bytes, kind, queue, error));
    if (!bytes->memory->shared) {
        return FAIL(error, FERRY_ERROR_DEVICE, "only shared memory can be mapped");
    }
    char *own = touch(device, bytes, kind, queue);
    char *hosts = bytes->memory->shared + bytes->offset;
    if (bytes->size) {
        queues_push(
            &device->queues, queue,
            kind == TOUCH_MAP
                ? (command){.run = run_map, .to = hosts, .from = own, .size = bytes->size}
                : (command){.run = run_unmap, .to = own, .from = hosts, .size = bytes->size});
    }
    return FERRY_OK;
}

static ferry_status map_bytes(ferry_device *device, const ferry_binding *bytes,
                              ferry_error *error) {
    return map_or_unmap(device, bytes, TOUCH_MAP, error);
}

static ferry_status unmap_bytes(ferry_device *device, const ferry_binding *bytes,
                                ferry_error *error) {
    return map_or_unmap(device, bytes, TOUCH_UNMAP, error);
}

/* ---- Kernels ---- */

static bool supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    ferry_tiling tiling;
    return (!device->settings.some_ops || names_match(&device->settings.ops, node->op)) &&
           (!device->settings.inference || inference_supports(node, why)) &&
           (!node->custom || code_tile(node, &tiling, why));
}

/* Ferry must never ask for what the device has said that it cannot do. */
static ferry_status check_node(ferry_device *device, const ferry_node *node, ferry_error *error) {
    const settings *settings = &device->settings;
    bool valid = supports(device, node, error);
    for (size_t at = 0; at < node->input_count + node->output_count; at++) {
        const ferry_operand *operand =
            at < node->input_count ? &node->inputs[at] : &node->outputs[at - node->input_count];
        uint64_t start = (uint64_t)operand->offset * ferry_type_size(operand->type);
        valid &= type_is(operand->type, settings->types | TYPES_INTEGER | TYPES_BOOL);
        valid &= strcmp(node->op, "copy") == 0 ||
                 ((!settings->dense || operand_is_dense(operand)) &&
                  (!settings->alignment || start % settings->alignment == 0));
    }
    return valid ? FERRY_OK
                 : FAIL(error, FERRY_ERROR_DEVICE, "it cannot take the op or the operands of %s",
                        node->name);
}

static void destroy_kernel(const ferry_host *host, ferry_kernel *kernel) {
    code_release(&kernel->code);
    zone_release(&kernel->zone);
    host->free(host, kernel);
}

static ferry_status prepare(ferry_device *device, const ferry_region *region, ferry_kernel **made,
                            size_t *workspace_size, ferry_error *error) {
    TRY(begin(device, "prepare", error));
    if (device->settings.granularity == FERRY_GRANULARITY_NODE && region->node_count != 1) {
        return FAIL(error, FERRY_ERROR_DEVICE, "it takes one node at a time");
    }
    for (size_t at = 0; at < region->node_count; at++) {
        TRY(check_node(device, region->nodes[at], error));
    }
    region = device->settings.types & TYPES_NARROW ? region_widen(region, &device->zone) : region;
    if (!region) {
        return FAIL_MEMORY(error);
    }
    const ferry_host *host = device->host;
    ferry_kernel *kernel = host->allocate(
        host, sizeof *kernel + LAUNCHES_IN_FLIGHT * region->buffer_count * sizeof(void *));
    if (!kernel) {
        return FAIL_MEMORY(error);
    }
    ferry_status status =
        code_prepare(&kernel->code, host, &device->settings, region, &device->zone, error);
    kernel->zone.hooks = &device->hooks;
    if (status == FERRY_OK && device->settings.inference) {
        status = inference_bake(region, &kernel->zone, &kernel->baked, error);
    }
    if (status != FERRY_OK) {
        destroy_kernel(host, kernel);
        return status;
    }
    for (size_t at = 0; at < LAUNCHES_IN_FLIGHT; at++) {
        kernel->launches[at] = (arguments){.code = &kernel->code,
                                           .buffers = &kernel->buffers[at * region->buffer_count]};
    }
    device->binding_count += region->binding_count + 1;
    for (size_t at = 0; at <= region->binding_count; at++) {
        size_t size =
            at < region->binding_count ? region->buffers[at].size : kernel->code.workspace_size;
        device->remainders |= UINT64_C(1) << size % HEAP_ALIGNMENT;
    }
    *workspace_size = kernel->code.workspace_size;
    *made = kernel;
    return FERRY_OK;
}

static void release(ferry_device *device, ferry_kernel *kernel) {
    finish_all(device);
    device->binding_count -= kernel->code.region->binding_count + 1;
    destroy_kernel(device->host, kernel);
}

static ferry_status run(const command *command, ferry_error *error) {
    const arguments *arguments = command->to;
    return code_run(arguments->code, arguments->buffers, arguments->workspace, error);
}

static void *baked_copy(const ferry_kernel *kernel, size_t binding) {
    return kernel->baked ? kernel->baked[binding] : NULL;
}

static ferry_status check_launch(ferry_device *device, const ferry_kernel *kernel,
                                 const ferry_binding *bindings, const ferry_binding *workspace,
                                 ferry_error *error) {
    const ferry_region *region = kernel->code.region;
    bool sized = workspace->size >= kernel->code.workspace_size;
    for (size_t at = 0; at < region->binding_count; at++) {
        if (baked_copy(kernel, at)) {
            sized &= bindings[at].size == 0;
            continue;
        }
        sized &= bindings[at].size == region->buffers[at].size;
        TRY(check(device, &bindings[at], region->buffers[at].written ? TOUCH_WRITE : TOUCH_READ,
                  FERRY_QUEUE_COMPUTE, error));
    }
    TRY(check(device, workspace, TOUCH_SCRATCH, FERRY_QUEUE_COMPUTE, error));
    return sized
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_DEVICE, "a binding is not of the size that was prepared");
}

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    TRY(begin(device, "launch", error));
    TRY(check_launch(device, kernel, bindings, workspace, error));
    const ferry_region *region = kernel->code.region;
    arguments *arguments = &kernel->launches[kernel->turn++ % LAUNCHES_IN_FLIGHT];
    queues_catch_up(&device->queues, FERRY_QUEUE_COMPUTE, arguments->number);
    for (size_t at = 0; at < region->binding_count; at++) {
        arguments->buffers[at] = baked_copy(kernel, at)
                                     ? baked_copy(kernel, at)
                                     : touch(device, &bindings[at],
                                             region->buffers[at].written ? TOUCH_WRITE : TOUCH_READ,
                                             FERRY_QUEUE_COMPUTE);
    }
    arguments->workspace = touch(device, workspace, TOUCH_SCRATCH, FERRY_QUEUE_COMPUTE);
    queues_push(&device->queues, FERRY_QUEUE_COMPUTE, (command){.run = run, .to = arguments});
    arguments->number = device->queues.issued.counts[FERRY_QUEUE_COMPUTE];
    return FERRY_OK;
}

/* ---- Order ---- */

static ferry_status synchronize(ferry_device *device, ferry_error *error) {
    progress all = device->queues.issued;
    TRY(queues_wait(&device->queues, &all, true, error));
    return begin(device, "synchronize", error);
}

static ferry_status create_event(ferry_device *device, ferry_event **event, ferry_error *error) {
    TRY(begin(device, "create_event", error));
    *event = device->host->allocate(device->host, sizeof **event);
    return *event ? FERRY_OK : FAIL_MEMORY(error);
}

static void destroy_event(ferry_device *device, ferry_event *event) {
    device->host->free(device->host, event);
}

static ferry_status record_event(ferry_device *device, ferry_event *event, ferry_queue queue,
                                 ferry_error *error) {
    TRY(begin(device, "record_event", error));
    event->finished = queues_before_next(&device->queues, queue);
    return FERRY_OK;
}

static ferry_status wait_event(ferry_device *device, ferry_event *event, ferry_error *error) {
    TRY(begin(device, "wait_event", error));
    return queues_wait(&device->queues, &event->finished, false, error);
}

static ferry_status queue_wait_event(ferry_device *device, ferry_queue queue, ferry_event *event,
                                     ferry_error *error) {
    TRY(begin(device, "queue_wait_event", error));
    queues_hold_back(&device->queues, queue, &event->finished);
    return FERRY_OK;
}

static ferry_status time_event(ferry_device *device, ferry_event *event, uint64_t *time,
                               ferry_error *error) {
    TRY(begin(device, "time_event", error));
    *time = queues_time(&device->queues, &event->finished);
    return FERRY_OK;
}

static const ferry_driver driver = {
    .struct_size = sizeof(ferry_driver),
    .name = "simnpu",
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .upload = upload,
    .download = download,
    .supports = supports,
    .prepare = prepare,
    .launch = launch,
    .release = release,
    .attach = attach,
    .synchronize = synchronize,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .wait_event = wait_event,
    .queue_wait_event = queue_wait_event,
    .share = share,
    .map = map_bytes,
    .unmap = unmap_bytes,
    .time_event = time_event,
};

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_driver *const drivers[] = {&driver};
    static const ferry_plugin plugin = {sizeof plugin, FERRY_ABI_VERSION, drivers, 1, NULL, 0};
    return &plugin;
}
