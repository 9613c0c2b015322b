/* The `opencl` plugin: its context, memory, queues and events. */
#include "devices/opencl/device.h"

#include "base/signals.h"

struct ferry_event {
    cl_event last; /* NULL until it is first recorded */
    uint64_t recorded_at;
};

/* ---- Pinned memory ---- */

/* With no `bytes`, the driver allocates them. */
static ferry_status pin_block(ferry_device *device, void *bytes, size_t size, pinned_block *block,
                              ferry_error *error) {
    cl_int result = CL_SUCCESS;
    block->buffer = device->cl.CreateBuffer(
        device->context, bytes ? CL_MEM_USE_HOST_PTR : CL_MEM_ALLOC_HOST_PTR, size, bytes, &result);
    TRY(opencl_check(result, "clCreateBuffer", error));
    block->bytes =
        device->cl.EnqueueMapBuffer(device->queues[FERRY_QUEUE_COMPUTE], block->buffer, CL_TRUE,
                                    CL_MAP_READ | CL_MAP_WRITE, 0, size, 0, NULL, NULL, &result);
    return opencl_check(result, "clEnqueueMapBuffer", error);
}

static void unpin_block(ferry_device *device, pinned_block *block) {
    cl_command_queue queue = device->queues[FERRY_QUEUE_COMPUTE];
    if (block->bytes) {
        (void)device->cl.EnqueueUnmapMemObject(queue, block->buffer, block->bytes, 0, NULL, NULL);
        (void)device->cl.Finish(queue);
    }
    if (block->buffer) {
        (void)device->cl.ReleaseMemObject(block->buffer);
    }
    *block = (pinned_block){0};
}

/* ---- The context ---- */

static void stop(ferry_device *device) {
    unpin_block(device, &device->fault_copy);
    if (device->gpu.fault) {
        (void)device->cl.ReleaseMemObject((cl_mem)device->gpu.fault);
    }
    for (int queue = device->separate_queues ? GPU_QUEUE_COUNT : 1; queue-- > 0;) {
        if (device->queues[queue]) {
            (void)device->cl.ReleaseCommandQueue(device->queues[queue]);
        }
        device->queues[queue] = NULL;
    }
    if (device->context) {
        (void)device->cl.ReleaseContext(device->context);
    }
    device->context = NULL;
    device->gpu.fault = NULL;
    device->gpu.fault_on_host = NULL;
}

static ferry_status create_context(ferry_device *device, ferry_error *error) {
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)device->platform, 0};
    cl_int result = CL_SUCCESS;
    device->context = device->cl.CreateContext(properties, 1, &device->id, NULL, NULL, &result);
    TRY(opencl_check(result, "clCreateContext", error));
    for (int queue = 0; queue < GPU_QUEUE_COUNT; queue++) {
        device->queues[queue] =
            queue && !device->separate_queues
                ? device->queues[0]
                : device->cl.CreateCommandQueue(device->context, device->id,
                                                CL_QUEUE_PROFILING_ENABLE, &result);
        TRY(opencl_check(result, "clCreateCommandQueue", error));
    }
    int32_t zero = 0;
    device->gpu.fault = (ferry_memory *)device->cl.CreateBuffer(
        device->context, CL_MEM_COPY_HOST_PTR, sizeof zero, &zero, &result);
    TRY(opencl_check(result, "clCreateBuffer", error));
    TRY(pin_block(device, NULL, sizeof zero, &device->fault_copy, error));
    device->gpu.fault_on_host = device->fault_copy.bytes;
    *device->gpu.fault_on_host = 0;
    return FERRY_OK;
}

static ferry_status start(ferry_device *device, ferry_error *error) {
    if (device->context) {
        return FERRY_OK;
    }
    sigset_t signals = signals_block();
    ferry_status status = create_context(device, error);
    signals_restore(&signals);
    if (status != FERRY_OK) {
        stop(device);
    }
    return status;
}

static void close_device(ferry_device *device) {
    gpu_library_unload(&device->gpu);
    /* CLBlast's programs would otherwise keep the context alive. */
    if (device->gpu.blas_started) {
        (void)device->blast.ClearCache();
    }
    stop(device);
    gpu_destroy(&device->gpu);
}

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t option_count, ferry_device_info *info, ferry_device **opened,
                                ferry_error *error) {
    ferry_device *device = gpu_create(host, &opencl_backend, sizeof *device);
    if (!device) {
        return FAIL_MEMORY(error);
    }
    device->unified = device->separate_queues = true;
    const gpu_option own[] = {{"unified", {"0", "1"}, &device->unified},
                              {"queues", {"1", "3"}, &device->separate_queues},
                              {0}};
    ferry_status status = gpu_read_options(&device->gpu, options, option_count, own, error);
    status = status == FERRY_OK ? opencl_choose(device, info, error) : status;
    if (status != FERRY_OK) {
        gpu_destroy(&device->gpu);
        return status;
    }
    *opened = device;
    return FERRY_OK;
}

/* ---- Memory ---- */

static ferry_status check_allocation(cl_int result, ferry_error *error) {
    ferry_status status = opencl_check(result, "making the buffer", error);
    bool full = result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_RESOURCES ||
                result == CL_OUT_OF_HOST_MEMORY || result == CL_INVALID_BUFFER_SIZE;
    if (full) {
        return FAIL(error, FERRY_ERROR_MEMORY, "%s", error->message);
    }
    return status;
}

/* Over `block`, or with none in the device's own memory. */
static ferry_status share(ferry_device *device, void *block, size_t size, ferry_memory **memory,
                          ferry_error *error) {
    TRY(start(device, error));
    cl_int result = CL_SUCCESS;
    cl_mem buffer = device->cl.CreateBuffer(device->context,
                                            CL_MEM_READ_WRITE | (block ? CL_MEM_USE_HOST_PTR : 0),
                                            size, block, &result);
    TRY(check_allocation(result, error));
    /* Many drivers find the memory only at a buffer's first use, too late to move work away. */
    if (!block) {
        result = device->cl.EnqueueWriteBuffer(device->queues[FERRY_QUEUE_COMPUTE], buffer, CL_TRUE,
                                               0, 1, "", 0, NULL, NULL);
    }
    ferry_status status = check_allocation(result, error);
    status = status == FERRY_OK ? gpu_library_build(&device->gpu, error) : status;
    if (status != FERRY_OK) {
        (void)device->cl.ReleaseMemObject(buffer);
        return status;
    }
    *memory = (ferry_memory *)buffer;
    return FERRY_OK;
}

static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    return share(device, NULL, size, memory, error);
}

static void finish_quietly(ferry_device *device) {
    for (int queue = 0; queue < GPU_QUEUE_COUNT; queue++) {
        (void)device->cl.Finish(device->queues[queue]);
    }
}

/* The host may free a shared block next, so nothing may still be using it. */
static void free_memory(ferry_device *device, ferry_memory *memory) {
    finish_quietly(device);
    (void)device->cl.ReleaseMemObject((cl_mem)memory);
}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    return to->size ? CL(device, error, EnqueueWriteBuffer, device->queues[FERRY_QUEUE_UPLOAD],
                         (cl_mem)to->memory, CL_FALSE, to->offset, to->size, from, 0, NULL, NULL)
                    : FERRY_OK;
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    return from->size
               ? CL(device, error, EnqueueReadBuffer, device->queues[FERRY_QUEUE_DOWNLOAD],
                    (cl_mem)from->memory, CL_FALSE, from->offset, from->size, to, 0, NULL, NULL)
               : FERRY_OK;
}

/* OpenCL unmaps only the very range that it mapped, and Ferry's ranges split and merge. So each
 * handover is a map and an unmap together: a map for reading brings the host's view up to date, and
 * the unmap after one for overwriting does the same for the device's. */
static ferry_status hand_over(ferry_device *device, const ferry_binding *bytes, ferry_queue queue,
                              cl_map_flags purpose, ferry_error *error) {
    if (!bytes->size) {
        return FERRY_OK;
    }
    cl_mem buffer = (cl_mem)bytes->memory;
    cl_int result = CL_SUCCESS;
    void *mapped = device->cl.EnqueueMapBuffer(device->queues[queue], buffer, CL_FALSE, purpose,
                                               bytes->offset, bytes->size, 0, NULL, NULL, &result);
    TRY(opencl_check(result, "clEnqueueMapBuffer", error));
    return CL(device, error, EnqueueUnmapMemObject, device->queues[queue], buffer, mapped, 0, NULL,
              NULL);
}

static ferry_status map_bytes(ferry_device *device, const ferry_binding *bytes,
                              ferry_error *error) {
    return hand_over(device, bytes, FERRY_QUEUE_DOWNLOAD, CL_MAP_READ, error);
}

static ferry_status unmap_bytes(ferry_device *device, const ferry_binding *bytes,
                                ferry_error *error) {
    return hand_over(device, bytes, FERRY_QUEUE_UPLOAD, CL_MAP_WRITE_INVALIDATE_REGION, error);
}

/* Copies work without it, so a driver's refusal is no failure. */
static ferry_status lock_pages(ferry_device *device, void *bytes, size_t size, ferry_error *error) {
    TRY(start(device, error));
    pinned_block *block = heap_allocate_zeroed(&device->gpu.hooks, 1, sizeof *block);
    if (!block) {
        return FAIL_MEMORY(error);
    }
    ferry_error why;
    if (pin_block(device, bytes, size, block, &why) != FERRY_OK) {
        log_message(&device->gpu.hooks, FERRY_LOG_INFO, "copies will not be from pinned memory: %s",
                    why.message);
        unpin_block(device, block);
        heap_free(&device->gpu.hooks, block);
        return FERRY_OK;
    }
    block->next = device->pinned;
    device->pinned = block;
    return FERRY_OK;
}

static void unlock_pages(ferry_device *device, void *bytes) {
    for (pinned_block **link = &device->pinned; *link; link = &(*link)->next) {
        pinned_block *block = *link;
        if (block->bytes == bytes) {
            *link = block->next;
            unpin_block(device, block);
            heap_free(&device->gpu.hooks, block);
            return;
        }
    }
}

/* ---- Order ---- */

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    TRY(start(device, error));
    return gpu_launch_kernel(device, kernel, bindings, workspace, error);
}

static ferry_status synchronize(ferry_device *device, ferry_error *error) {
    if (!device->context) {
        return FERRY_OK;
    }
    ferry_status status = gpu_post_fault(&device->gpu, error);
    for (int queue = 0; queue < GPU_QUEUE_COUNT; queue++) {
        cl_int result = device->cl.Finish(device->queues[queue]);
        status = status == FERRY_OK ? opencl_check(result, "clFinish", error) : status;
    }
    return status == FERRY_OK ? gpu_report_fault(&device->gpu, true, error) : status;
}

static ferry_status create_event(ferry_device *device, ferry_event **event, ferry_error *error) {
    TRY(start(device, error));
    *event = heap_allocate_zeroed(&device->gpu.hooks, 1, sizeof **event);
    return *event ? FERRY_OK : FAIL_MEMORY(error);
}

static void forget_record(ferry_device *device, ferry_event *event) {
    if (event->last) {
        (void)device->cl.ReleaseEvent(event->last);
    }
    event->last = NULL;
}

static void destroy_event(ferry_device *device, ferry_event *event) {
    forget_record(device, event);
    heap_free(&device->gpu.hooks, event);
}

static ferry_status record_event(ferry_device *device, ferry_event *event, ferry_queue queue,
                                 ferry_error *error) {
    if (queue == FERRY_QUEUE_COMPUTE) {
        TRY(gpu_post_fault(&device->gpu, error));
    }
    forget_record(device, event);
    event->recorded_at = gpu_host_time();
    TRY(CL(device, error, EnqueueMarkerWithWaitList, device->queues[queue], 0, NULL, &event->last));
    /* Another queue may wait only for what has been flushed. */
    return CL(device, error, Flush, device->queues[queue]);
}

static ferry_status wait_event(ferry_device *device, ferry_event *event, ferry_error *error) {
    if (event->last) {
        TRY(CL(device, error, WaitForEvents, 1, &event->last));
    }
    return gpu_report_fault(&device->gpu, false, error);
}

static ferry_status queue_wait_event(ferry_device *device, ferry_queue queue, ferry_event *event,
                                     ferry_error *error) {
    return event->last ? CL(device, error, EnqueueBarrierWithWaitList, device->queues[queue], 1,
                            &event->last, NULL)
                       : FERRY_OK;
}

/* The device's clock is its own, but the marker was queued at a known time of the host's. */
static ferry_status time_event(ferry_device *device, ferry_event *event, uint64_t *time,
                               ferry_error *error) {
    (void)error;
    cl_ulong queued = 0, ended = 0;
    bool known = event->last &&
                 device->cl.GetEventProfilingInfo(event->last, CL_PROFILING_COMMAND_QUEUED,
                                                  sizeof queued, &queued, NULL) == CL_SUCCESS &&
                 device->cl.GetEventProfilingInfo(event->last, CL_PROFILING_COMMAND_END,
                                                  sizeof ended, &ended, NULL) == CL_SUCCESS;
    *time = known && queued && ended >= queued ? event->recorded_at + (ended - queued) : 0;
    return FERRY_OK;
}

/* Loading a runtime that can offer only the CPU, as PoCL does, costs some 60 MB. */
static bool may_be(ferry_device_kind kind) {
    return kind == FERRY_KIND_CPU || (kind == FERRY_KIND_GPU && opencl_may_have_gpu());
}

static const ferry_driver driver = {
    .struct_size = sizeof(ferry_driver),
    .name = "opencl",
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .upload = upload,
    .download = download,
    .supports = gpu_supports,
    .prepare = gpu_prepare,
    .launch = launch,
    .release = gpu_release,
    .synchronize = synchronize,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .wait_event = wait_event,
    .queue_wait_event = queue_wait_event,
    .lock_pages = lock_pages,
    .unlock_pages = unlock_pages,
    .share = share,
    .map = map_bytes,
    .unmap = unmap_bytes,
    .may_be = may_be,
    .time_event = time_event,
};

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_driver *const drivers[] = {&driver};
    static const ferry_plugin plugin = {.struct_size = sizeof plugin,
                                        .abi_version = FERRY_ABI_VERSION,
                                        .drivers = drivers,
                                        .driver_count = 1};
    return &plugin;
}
