/* `faulty`: a simulated device with the whole ABI, into which a test plants one fault. It computes
 * on the host, and runs queued work as late as it may, so each fault shows every time.
 *
 * Options: fault=NAME, op=OP (whose kernel has the fault), mode=fused|segment and shared=1. */
#include <ferry/plugin.h>

#include <float.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    QUEUES = 3,
    MAX_INPUTS = 8,
    SLACK = 64 /* after each block, so that a planted overrun stays in the plugin's own memory */
};

struct ferry_event {
    size_t counts[QUEUES];
};

typedef struct job {
    struct job *next;
    ferry_event after;
    ferry_kernel *kernel; /* or NULL for a copy */
    char *to;
    const char *from;
    size_t size;
    const ferry_binding *lent;
    void *buffers[];
} job;

struct ferry_device {
    const ferry_host *host;
    char fault[32], op[32];
    job *queues[QUEUES];
    ferry_event issued, done, held[QUEUES];
    ferry_error failure;
    ferry_memory *only_block;
    int attachments;
};

struct ferry_kernel {
    ferry_host_kernel *code;
    ferry_region region;
    const ferry_node *planted, *altered_list[1];
    ferry_node altered;
    ferry_operand inputs[MAX_INPUTS];
    size_t workspace_size;
    void *first_result;
};

static bool has(const ferry_device *device, const char *fault) {
    return strcmp(device->fault, fault) == 0;
}

static ferry_status refuse(ferry_error *error, ferry_status status, const char *message) {
    (void)snprintf(error->message, sizeof error->message, "%s", message);
    return status;
}

/* ---- Kernels that go wrong ---- */

static void misbehave(const ferry_device *device) {
    if (has(device, "crash")) {
        (void)raise(SIGABRT);
    }
    if (has(device, "exit")) {
        _exit(3);
    }
    while (has(device, "hang")) {
        pause();
    }
    if (has(device, "chatter")) {
        (void)!write(STDOUT_FILENO, "chatter\n", 8);
    }
}

static float spoil_number(const ferry_device *device, float y, const float *x, size_t length) {
    bool drifts = has(device, "wrong") || (has(device, "long") && length > 65535);
    float noise = has(device, "rounding") && length ? FLT_EPSILON * x[0] : 0;
    if (has(device, "overread")) {
        return y + 0 * x[length];
    }
    if ((has(device, "nan") && isnan(y)) || (has(device, "infinity") && isinf(y))) {
        return 0;
    }
    if (has(device, "large") && fabsf(y) > 1000 && isfinite(y)) {
        return 1000;
    }
    return has(device, "makes_nan") ? NAN : drifts ? 1.01F * y : y + noise;
}

static void spoil(const ferry_device *device, const job *work) {
    const ferry_region *region = &work->kernel->region;
    const ferry_node *node = work->kernel->planted;
    if (node && has(device, "fused")) {
        /* An inner result is out of reach, so the fault shows in the group's last. */
        node = region->node_count > 1 ? region->nodes[region->node_count - 1] : NULL;
    }
    if (!node || node->outputs[0].type != FERRY_F32 ||
        (size_t)node->outputs[0].buffer >= region->binding_count) {
        return;
    }
    float *x = work->buffers[0], *y = work->buffers[node->outputs[0].buffer];
    size_t length = region->buffers[0].size / sizeof(float);
    size_t count = (size_t)ferry_shape_count(&node->outputs[0].shape);
    for (size_t at = 0; at < count; at++) {
        y[at] = has(device, "fused") ? 1.01F * y[at] : spoil_number(device, y[at], x, length);
    }
    if (has(device, "tail") && count % 8) {
        y[count - 1] = 0;
    } else if (has(device, "overrun") && count % 8) {
        y[count] = -x[length];
    } else if (has(device, "underrun")) {
        y[-1] = 0;
    } else if (has(device, "scribble") && length && x != y) {
        x[0] += 1;
    } else if (has(device, "workspace")) {
        work->to[(work->kernel->workspace_size + 63) / 64 * 64] = 0;
    }
}

static void run_launch(ferry_device *device, job *work) {
    ferry_kernel *kernel = work->kernel;
    const ferry_region *region = &kernel->region;
    size_t last = region->binding_count - 1;
    bool planted = kernel->planted && region->binding_count > 0;
    if (planted) {
        misbehave(device);
        kernel->first_result = kernel->first_result ? kernel->first_result : work->buffers[last];
        work->buffers[last] = has(device, "cached") ? kernel->first_result : work->buffers[last];
    }
    if (planted && has(device, "in_place")) {
        memset(work->buffers[last], 0, region->buffers[last].size);
    }
    ferry_error error;
    error.status =
        device->host->run_on_host(device->host, kernel->code, work->buffers, work->to, &error);
    if (error.status != FERRY_OK && device->failure.status == FERRY_OK && !has(device, "silent")) {
        device->failure = error;
    }
    spoil(device, work);
}

/* ---- Queues ---- */

static void catch_up(ferry_device *device, ferry_event until) {
    for (int queue = QUEUES - 1; queue >= 0; queue--) {
        while (device->done.counts[queue] < until.counts[queue]) {
            job *work = device->queues[queue];
            device->queues[queue] = work->next;
            device->done.counts[queue]++;
            catch_up(device, work->after);
            if (work->kernel) {
                run_launch(device, work);
            } else if (work->size) {
                memcpy(work->to, work->from, work->lent ? work->lent->size : work->size);
            }
            free(work);
        }
    }
}

/* A handle is its block's address, and for a shared block one byte on. */
static bool is_shared(const ferry_memory *memory) {
    return (uintptr_t)memory & 1;
}

static char *address(const ferry_binding *binding) {
    return (char *)binding->memory - is_shared(binding->memory) + binding->offset;
}

static ferry_status push(ferry_device *device, ferry_queue queue, job work,
                         const ferry_binding *bindings, ferry_error *error) {
    size_t count = work.kernel ? work.kernel->region.binding_count : 0;
    job *own = malloc(sizeof *own + count * sizeof(void *));
    if (!own) {
        return refuse(error, FERRY_ERROR_MEMORY, "out of memory");
    }
    *own = work;
    own->after = device->held[queue];
    for (size_t at = 0; at < count; at++) {
        own->buffers[at] = address(&bindings[at]);
    }
    if (work.kernel && work.kernel->planted && has(device, "impatient")) {
        run_launch(device, own);
        *own = (job){.after = own->after};
    }
    bool jumps = has(device, work.kernel ? "launch_order" : "copy_order");
    job **link = &device->queues[queue];
    while (*link && !jumps) {
        link = &(*link)->next;
    }
    own->next = *link;
    *link = own;
    device->issued.counts[queue]++;
    return FERRY_OK;
}

static ferry_status report(ferry_device *device, bool clear, ferry_error *error) {
    *error = device->failure;
    device->failure.status = clear ? FERRY_OK : error->status;
    return error->status;
}

static ferry_status synchronize(ferry_device *device, ferry_error *error) {
    catch_up(device, device->issued);
    return report(device, !has(device, "grudge"), error);
}

static ferry_status create_event(ferry_device *device, ferry_event **event, ferry_error *error) {
    *event = device->host->allocate(device->host, sizeof **event);
    return *event ? FERRY_OK : refuse(error, FERRY_ERROR_MEMORY, "out of memory");
}

static void destroy_event(ferry_device *device, ferry_event *event) {
    if (!has(device, "leak")) {
        device->host->free(device->host, event);
    }
}

static ferry_status record_event(ferry_device *device, ferry_event *event, ferry_queue queue,
                                 ferry_error *error) {
    (void)error;
    *event = device->held[queue];
    event->counts[queue] = device->issued.counts[queue];
    return FERRY_OK;
}

static ferry_status wait_event(ferry_device *device, ferry_event *event, ferry_error *error) {
    if (!has(device, "host_wait")) {
        catch_up(device, *event);
    }
    return report(device, has(device, "forgetful"), error);
}

static ferry_status queue_wait_event(ferry_device *device, ferry_queue queue, ferry_event *event,
                                     ferry_error *error) {
    (void)error;
    for (int at = 0; at < QUEUES && !has(device, "queue_wait"); at++) {
        size_t *count = &device->held[queue].counts[at];
        *count = event->counts[at] > *count ? event->counts[at] : *count;
    }
    return FERRY_OK;
}

/* ---- Memory ---- */

static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    bool aliased = has(device, "alias") && size == 4097;
    *memory = aliased && device->only_block ? device->only_block
                                            : device->host->allocate(device->host, size + SLACK);
    device->only_block = aliased ? *memory : device->only_block;
    return *memory ? FERRY_OK
                   : refuse(error, has(device, "full") ? FERRY_ERROR_DEVICE : FERRY_ERROR_MEMORY,
                            "out of memory");
}

static void free_memory(ferry_device *device, ferry_memory *memory) {
    catch_up(device, device->issued);
    if (!is_shared(memory) && memory != device->only_block) {
        device->host->free(device->host, memory);
    }
}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    size_t size = has(device, "short_upload") ? to->size / 8 * 8 : to->size;
    size = has(device, "12_bit_size") ? size % 4096 : size;
    job work = {.to = address(to), .from = from, .size = size};
    work.lent = has(device, "borrow") ? to : NULL;
    return push(device, FERRY_QUEUE_UPLOAD, work, NULL, error);
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    size_t size = from->size + (has(device, "long_download") && from->size == 3);
    return push(device, FERRY_QUEUE_DOWNLOAD, (job){.to = to, .from = address(from), .size = size},
                NULL, error);
}

static ferry_status share(ferry_device *device, void *block, size_t size, ferry_memory **memory,
                          ferry_error *error) {
    (void)device, (void)size, (void)error;
    *memory = (ferry_memory *)((char *)block + 1);
    return FERRY_OK;
}

static ferry_status map(ferry_device *device, const ferry_binding *bytes, ferry_error *error) {
    if (has(device, "lossy_map") && bytes->size == 63) {
        *address(bytes) = 0;
    }
    if (has(device, "early_map")) {
        device->held[FERRY_QUEUE_DOWNLOAD] = (ferry_event){{0}};
    }
    return push(device, FERRY_QUEUE_DOWNLOAD, (job){0}, NULL, error);
}

static ferry_status unmap(ferry_device *device, const ferry_binding *bytes, ferry_error *error) {
    (void)bytes;
    return push(device, FERRY_QUEUE_UPLOAD, (job){0}, NULL, error);
}

/* ---- Kernels ---- */

static bool supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    (void)device, (void)node, (void)why;
    return true;
}

/* Makes the kernel of a single node misread its description. */
static void misread(const ferry_device *device, ferry_kernel *kernel) {
    const ferry_node *node = kernel->region.nodes[0];
    kernel->altered = *node;
    kernel->altered.version = has(device, "any_version") ? 1 : node->version;
    kernel->altered_list[0] = &kernel->altered;
    kernel->region.nodes = kernel->altered_list;
    for (size_t at = 0; kernel->planted && at < node->input_count && at < MAX_INPUTS; at++) {
        ferry_operand *input = &kernel->inputs[at];
        *input = node->inputs[at];
        kernel->altered.inputs = kernel->inputs;
        input->offset = has(device, "offset") && input->offset == 3 ? 0 : input->offset;
        for (int axis = 0; axis < input->shape.rank; axis++) {
            int64_t *stride = &input->strides[axis];
            *stride = has(device, "strides") && *stride == 2 ? 1 : *stride;
            *stride = has(device, "broadcast") && at > 0 && input->shape.rank == 1 ? 0 : *stride;
        }
    }
}

static ferry_status prepare(ferry_device *device, const ferry_region *region, ferry_kernel **made,
                            size_t *workspace_size, ferry_error *error) {
    ferry_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) {
        return refuse(error, FERRY_ERROR_MEMORY, "out of memory");
    }
    kernel->region = *region;
    for (size_t at = 0; at < region->node_count; at++) {
        bool planted = strcmp(region->nodes[at]->op, device->op) == 0;
        kernel->planted = planted ? region->nodes[at] : kernel->planted;
    }
    if (region->node_count == 1) {
        misread(device, kernel);
    }
    ferry_status status = device->host->prepare_on_host(device->host, &kernel->region,
                                                        &kernel->code, workspace_size, error);
    kernel->workspace_size = *workspace_size;
    *made = kernel;
    if (status != FERRY_OK) {
        free(kernel);
    }
    return status;
}

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    if (kernel->planted && has(device, "empty") && bindings[0].size == 0) {
        return refuse(error, FERRY_ERROR_UNSUPPORTED, "the grid has no blocks");
    }
    return push(device, FERRY_QUEUE_COMPUTE, (job){.kernel = kernel, .to = address(workspace)},
                bindings, error);
}

static void release(ferry_device *device, ferry_kernel *kernel) {
    catch_up(device, device->issued);
    device->host->release_on_host(device->host, kernel->code);
    free(kernel);
}

/* ---- The device ---- */

static bool take_option(ferry_device *device, const ferry_device_option *option,
                        ferry_device_info *info) {
    if (strcmp(option->key, "fault") == 0 || strcmp(option->key, "op") == 0) {
        (void)snprintf(*option->key == 'f' ? device->fault : device->op, sizeof device->op, "%s",
                       option->value);
    } else if (strcmp(option->key, "mode") == 0) {
        info->granularity =
            *option->value == 'f' ? FERRY_GRANULARITY_FUSED : FERRY_GRANULARITY_SEGMENT;
    } else if (strcmp(option->key, "shared") == 0) {
        info->flags |= FERRY_DEVICE_SHARED;
    } else {
        return false;
    }
    return true;
}

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t count, ferry_device_info *info, ferry_device **opened,
                                ferry_error *error) {
    ferry_device device = {.host = host};
    info->kind = FERRY_KIND_NPU;
    info->flags = FERRY_DEVICE_SIMULATED | FERRY_DEVICE_IN_PLACE;
    info->computed_types = FERRY_TYPE_BIT(FERRY_F32);
    for (size_t at = 0; at < count; at++) {
        if (!take_option(&device, &options[at], info)) {
            return refuse(error, FERRY_ERROR_ARGUMENT, "there is no such option");
        }
    }
    if (strcmp(device.op, "open") == 0) {
        misbehave(&device);
    }
    *opened = malloc(sizeof device);
    if (!*opened) {
        return refuse(error, FERRY_ERROR_MEMORY, "out of memory");
    }
    **opened = device;
    return FERRY_OK;
}

static void close_device(ferry_device *device) {
    if (strcmp(device->op, "close") == 0) {
        misbehave(device);
    }
    device->host->free(device->host, device->only_block);
    free(device);
}

static ferry_status attach(ferry_device *device, ferry_error *error) {
    return device->attachments++ && has(device, "one_thread")
               ? refuse(error, FERRY_ERROR_DEVICE, "its context belongs to another thread")
               : FERRY_OK;
}

static const ferry_driver driver = {
    .struct_size = sizeof(ferry_driver),
    .name = "faulty",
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
    .map = map,
    .unmap = unmap,
};

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_driver *const drivers[] = {&driver};
    static const ferry_plugin plugin = {.struct_size = sizeof plugin,
                                        .abi_version = FERRY_ABI_VERSION,
                                        .drivers = drivers,
                                        .driver_count = 1};
    return &plugin;
}
