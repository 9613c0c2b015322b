/* The `opencl` plugin: its context, pinned memory, queues and events. */
#include "devices/opencl/memory.h"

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
        opencl_destroy_block(device, device->gpu.fault);
    }
    for (int queue = 0; queue < GPU_QUEUE_COUNT; queue++) {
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
        device->queues[queue] = device->cl.CreateCommandQueue(device->context, device->id,
                                                              CL_QUEUE_PROFILING_ENABLE, &result);
        TRY(opencl_check(result, "clCreateCommandQueue", error));
    }
    TRY(opencl_create_block(device, 0, NULL, sizeof(int32_t), &device->gpu.fault, error));
    TRY(opencl_backend.clear_fault(device, error));
    TRY(pin_block(device, NULL, sizeof(int32_t), &device->fault_copy, error));
    device->gpu.fault_on_host = device->fault_copy.bytes;
    *device->gpu.fault_on_host = 0;
    return FERRY_OK;
}

ferry_status opencl_start(ferry_device *device, ferry_error *error) {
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
    ferry_status status =
        gpu_read_options(&device->gpu, options, option_count, (const gpu_option[]){{0}}, error);
    status = status == FERRY_OK ? opencl_choose(device, info, error) : status;
    if (status != FERRY_OK) {
        gpu_destroy(&device->gpu);
        return status;
    }
    *opened = device;
    return FERRY_OK;
}

/* ---- Locked pages ---- */

/* Copies work without it, so a driver's refusal is no failure. */
static ferry_status lock_pages(ferry_device *device, void *bytes, size_t size, ferry_error *error) {
    TRY(opencl_start(device, error));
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
    TRY(opencl_start(device, error));
    return gpu_launch_kernel(device, kernel, bindings, workspace, error);
}

ferry_status opencl_finish(ferry_device *device, ferry_error *error) {
    ferry_status status = FERRY_OK;
    for (int queue = 0; queue < GPU_QUEUE_COUNT; queue++) {
        cl_int result = device->cl.Finish(device->queues[queue]);
        status = status == FERRY_OK ? opencl_check(result, "clFinish", error) : status;
    }
    return status;
}

static ferry_status synchronize(ferry_device *device, ferry_error *error) {
    if (!device->context) {
        return FERRY_OK;
    }
    ferry_error later;
    ferry_status status = gpu_post_fault(&device->gpu, error);
    ferry_status finished = opencl_finish(device, status == FERRY_OK ? error : &later);
    status = status == FERRY_OK ? finished : status;
    return status == FERRY_OK ? gpu_report_fault(&device->gpu, true, error) : status;
}

static ferry_status create_event(ferry_device *device, ferry_event **event, ferry_error *error) {
    TRY(opencl_start(device, error));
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
    .allocate = opencl_allocate,
    .free = opencl_free,
    .upload = opencl_upload,
    .download = opencl_download,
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
    .share = opencl_share,
    .map = opencl_map,
    .unmap = opencl_unmap,
    .may_be = may_be,
    .time_event = time_event,
    .allocate_host = opencl_allocate_host,
    .free_host = opencl_free_host,
    .announce_ranges = opencl_announce_ranges,
};

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_driver *const drivers[] = {&driver};
    static const ferry_plugin plugin = {.struct_size = sizeof plugin,
                                        .abi_version = FERRY_ABI_VERSION,
                                        .drivers = drivers,
                                        .driver_count = 1};
    return &plugin;
}
