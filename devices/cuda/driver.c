/* The `cuda` plugin: its memory, streams and events. */
#include "devices/cuda/device.h"

enum {
    LONGEST_EPOCH = 1000000000 /* nanoseconds */
};

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t option_count, ferry_device_info *info, ferry_device **opened,
                                ferry_error *error) {
    ferry_device *device = gpu_create(host, &cuda_backend, sizeof *device);
    if (!device) {
        return FAIL_MEMORY(error);
    }
    device->branch = -1;
    const gpu_option own[] = {{"tf32", {"0", "1"}, &device->tf32}, {0}};
    ferry_status status = gpu_read_options(&device->gpu, options, option_count, own, error);
    status = status == FERRY_OK ? cuda_choose(device, info, error) : status;
    if (status != FERRY_OK) {
        gpu_destroy(&device->gpu);
        return status;
    }
    *opened = device;
    return FERRY_OK;
}

static void close_device(ferry_device *device) {
    gpu_library_unload(&device->gpu);
    cuda_stop(device);
    gpu_destroy(&device->gpu);
}

/* ---- Memory ---- */

/* Kernels are built first, since their code takes some of the device's memory. */
static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **allocated,
                             ferry_error *error) {
    TRY(cuda_start(device, error));
    TRY(gpu_library_build(&device->gpu, error));
    ferry_memory *memory = heap_allocate(&device->gpu.hooks, sizeof *memory);
    if (!memory) {
        return FAIL_MEMORY(error);
    }
    ferry_status status = CU(device, error, cuMemAlloc, &memory->address, size);
    if (status != FERRY_OK) {
        heap_free(&device->gpu.hooks, memory);
        return status;
    }
    *allocated = memory;
    return FERRY_OK;
}

static void free_memory(ferry_device *device, ferry_memory *memory) {
    (void)IN_CONTEXT(device, cuMemFree, memory->address);
    heap_free(&device->gpu.hooks, memory);
}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    return to->size ? CU(device, error, cuMemcpyHtoDAsync, to->memory->address + to->offset, from,
                         to->size, device->streams[FERRY_QUEUE_UPLOAD])
                    : FERRY_OK;
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    return from->size
               ? CU(device, error, cuMemcpyDtoHAsync, to, from->memory->address + from->offset,
                    from->size, device->streams[FERRY_QUEUE_DOWNLOAD])
               : FERRY_OK;
}

/* Copies work without it, and a second device finds the block pinned already, so a driver's refusal
 * is no failure. */
static ferry_status lock_pages(ferry_device *device, void *block, size_t size, ferry_error *error) {
    TRY(cuda_start(device, error));
    if (!VECTOR_PUSH(&device->gpu.zone, &device->pinned, block)) {
        return FAIL_MEMORY(error);
    }
    ferry_error why;
    if (CU(device, &why, cuMemHostRegister, block, size, REGISTER_PORTABLE) != FERRY_OK) {
        log_message(&device->gpu.hooks, FERRY_LOG_INFO, "cannot lock host pages: %s", why.message);
        device->pinned.count--;
    }
    return FERRY_OK;
}

static void unlock_pages(ferry_device *device, void *block) {
    for (size_t at = 0; at < device->pinned.count; at++) {
        if (device->pinned.items[at] == block) {
            (void)IN_CONTEXT(device, cuMemHostUnregister, block);
            device->pinned.items[at] = device->pinned.items[--device->pinned.count];
            return;
        }
    }
}

/* ---- Order ---- */

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    TRY(cuda_start(device, error));
    return gpu_launch_kernel(device, kernel, bindings, workspace, error);
}

static ferry_status synchronize(ferry_device *device, ferry_error *error) {
    if (!device->context) {
        return FERRY_OK;
    }
    ferry_status status = gpu_post_fault(&device->gpu, error);
    for (int queue = 0; queue < GPU_QUEUE_COUNT; queue++) {
        cuda_enum result = IN_CONTEXT(device, cuStreamSynchronize, device->streams[queue]);
        status =
            status == FERRY_OK ? cuda_check(device, result, "cuStreamSynchronize", error) : status;
    }
    return status == FERRY_OK ? gpu_report_fault(&device->gpu, true, error) : status;
}

static ferry_status create_event(ferry_device *device, ferry_event **made, ferry_error *error) {
    TRY(cuda_start(device, error));
    return CU(device, error, cuEventCreate, (cuda_event *)made, EVENT_WITHOUT_TIMING);
}

static ferry_status create_timed_event(ferry_device *device, ferry_event **made,
                                       ferry_error *error) {
    TRY(cuda_start(device, error));
    return CU(device, error, cuEventCreate, (cuda_event *)made, EVENT_WITH_TIMING);
}

/* CUDA gives only the time between two events, as a float. So the epoch is one whose time the host
 * knows, on a stream that is idle, and it is renewed before that float grows coarse. */
static ferry_status time_event(ferry_device *device, ferry_event *event, uint64_t *time,
                               ferry_error *error) {
    if (!device->epoch) {
        TRY(CU(device, error, cuEventCreate, &device->epoch, EVENT_WITH_TIMING));
    }
    if (!device->epoch_time || gpu_host_time() - device->epoch_time > LONGEST_EPOCH) {
        TRY(CU(device, error, cuEventRecord, device->epoch, device->branches[0]));
        TRY(CU(device, error, cuEventSynchronize, device->epoch));
        device->epoch_time = gpu_host_time();
    }
    float milliseconds = 0;
    TRY(CU(device, error, cuEventElapsedTime, &milliseconds, (cuda_event)event, device->epoch));
    *time = device->epoch_time - (uint64_t)(int64_t)(1e6 * milliseconds);
    return FERRY_OK;
}

static void destroy_event(ferry_device *device, ferry_event *event) {
    (void)IN_CONTEXT(device, cuEventDestroy, (cuda_event)event);
}

static ferry_status record_event(ferry_device *device, ferry_event *event, ferry_queue queue,
                                 ferry_error *error) {
    if (queue == FERRY_QUEUE_COMPUTE) {
        TRY(gpu_post_fault(&device->gpu, error));
    }
    return CU(device, error, cuEventRecord, (cuda_event)event, device->streams[queue]);
}

static ferry_status wait_event(ferry_device *device, ferry_event *event, ferry_error *error) {
    TRY(CU(device, error, cuEventSynchronize, (cuda_event)event));
    return gpu_report_fault(&device->gpu, false, error);
}

static ferry_status queue_wait_event(ferry_device *device, ferry_queue queue, ferry_event *event,
                                     ferry_error *error) {
    return CU(device, error, cuStreamWaitEvent, device->streams[queue], (cuda_event)event, 0);
}

static bool may_be(ferry_device_kind kind) {
    return kind == FERRY_KIND_GPU;
}

static const ferry_driver driver = {
    .struct_size = sizeof(ferry_driver),
    .name = "cuda",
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
    .may_be = may_be,
    .time_event = time_event,
    .create_timed_event = create_timed_event,
    .record = cuda_record,
    .replay = cuda_replay,
    .discard = cuda_discard,
};

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_driver *const drivers[] = {&driver};
    static const ferry_plugin plugin = {.struct_size = sizeof plugin,
                                        .abi_version = FERRY_ABI_VERSION,
                                        .drivers = drivers,
                                        .driver_count = 1};
    return &plugin;
}
