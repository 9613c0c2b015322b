/* Finding a device, and later making its context. */
#include "devices/cuda/device.h"

#include "base/signals.h"
#include "base/text.h"
#include "devices/gpu/source.h"

enum {
    ARGUMENT_SIZE = 4096,
    ALLOCATION_ALIGNMENT = 256
};

cuda_enum cuda_enter(const ferry_device *device) {
    return device->api.cuCtxPushCurrent(device->context);
}

cuda_enum cuda_leave(const ferry_device *device, cuda_enum result) {
    cuda_context popped = NULL;
    (void)device->api.cuCtxPopCurrent(&popped);
    return result;
}

ferry_status cuda_check(const ferry_device *device, cuda_enum result, const char *call,
                        ferry_error *error) {
    if (!result) {
        return FERRY_OK;
    }
    const char *name = NULL;
    (void)device->api.cuGetErrorName(result, &name);
    ferry_status status = result == RESULT_OUT_OF_MEMORY ? FERRY_ERROR_MEMORY : FERRY_ERROR_DEVICE;
    return FAIL(error, status, "%s gave %s (%u)", call, name ? name : "an error", result);
}

ferry_status cuda_check_library(cuda_enum result, const char *call, ferry_error *error) {
    return result ? FAIL(error, FERRY_ERROR_DEVICE, "%s gave error %u", call, result) : FERRY_OK;
}

/* For the calls that need no context. */
#define ASK(device, error, name, ...)                                                              \
    cuda_check((device), (device)->api.name(__VA_ARGS__), #name, (error))

/* ---- Choosing ---- */

static ferry_status find_device(ferry_device *device, ferry_error *error) {
    TRY(cuda_load_driver(&device->api, error));
    int count = 0;
    sigset_t signals = signals_block();
    ferry_status status = ASK(device, error, cuInit, 0);
    signals_restore(&signals);
    TRY(status);
    TRY(ASK(device, error, cuDeviceGetCount, &count));
    if (!count) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "the NVIDIA driver finds no GPU");
    }
    int ordinal = device->gpu.ordinal < 0 ? gpu_local_rank() % count : device->gpu.ordinal;
    if (ordinal >= count) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no device %d: the last is %d", ordinal,
                    count - 1);
    }
    return ASK(device, error, cuDeviceGet, &device->handle, ordinal);
}

/* The newest architecture that the loaded NVRTC knows and the device can run, or 0. */
static int nearest_architecture(ferry_device *device, int own) {
    int count = 0, best = 0;
    (void)device->api.nvrtcGetNumSupportedArchs(&count);
    int *known = ZONE_ARRAY(&device->gpu.zone, int, (size_t)count);
    if (known && !device->api.nvrtcGetSupportedArchs(known)) {
        for (int at = 0; at < count; at++) {
            best = known[at] <= own && known[at] > best ? known[at] : best;
        }
    }
    return best;
}

/* A driver runs code from toolkits up to its own major version, and new toolkits drop old GPUs. */
static ferry_status find_compiler(ferry_device *device, int driver, int own, ferry_error *error) {
    int newest = driver / 1000 < NEWEST_CUDA ? driver / 1000 : NEWEST_CUDA;
    for (device->toolkit = newest; device->toolkit >= OLDEST_CUDA; device->toolkit--) {
        if (cuda_load_nvrtc(&device->api, device->toolkit, error) == FERRY_OK) {
            device->architecture = nearest_architecture(device, own);
            device->native = device->architecture == own;
        }
        if (device->architecture) {
            return FERRY_OK;
        }
    }
    error_format(
        error, FERRY_ERROR_UNSUPPORTED,
        "found no NVRTC for sm_%d and a CUDA %d.%d driver; install a CUDA toolkit, 11.2 to "
        "%d, no newer than the driver",
        own, driver / 1000, driver % 1000 / 10, NEWEST_CUDA);
    /* A search for any GPU would otherwise pass this one by in silence. */
    log_message(&device->gpu.hooks, FERRY_LOG_WARNING, "cuda cannot use the GPU: %s",
                error->message);
    return FERRY_ERROR_UNSUPPORTED;
}

/* The shares of the peaks, and the times, are estimates. */
static ferry_status find_rates(ferry_device *device, int architecture, ferry_rates *rates,
                               ferry_error *error) {
    int kilohertz = 0, memory_kilohertz = 0, bits = 0;
    TRY(ASK(device, error, cuDeviceGetAttribute, &kilohertz, DEVICE_CLOCK, device->handle));
    TRY(ASK(device, error, cuDeviceGetAttribute, &memory_kilohertz, DEVICE_MEMORY_CLOCK,
            device->handle));
    TRY(ASK(device, error, cuDeviceGetAttribute, &bits, DEVICE_BUS_WIDTH, device->handle));
    double lanes = architecture == 60 || (architecture >= 70 && architecture <= 80) ? 64 : 128;
    *rates = (ferry_rates){.flops = 0.5 * 2e3 * kilohertz * lanes * (double)device->gpu.core_count,
                           .memory_bandwidth = 0.7 * 2e3 * memory_kilohertz * bits / 8,
                           .launch_seconds = 2e-6,
                           .link_seconds = 1e-5};
    return FERRY_OK;
}

static ferry_status describe(ferry_device *device, ferry_device_info *info, ferry_error *error) {
    int handle = device->handle, major = 0, minor = 0, block = 0, shared = 0, driver = 0;
    phrase name = {""};
    size_t memory = 0;
    TRY(ASK(device, error, cuDriverGetVersion, &driver));
    TRY(ASK(device, error, cuDeviceGetName, name.text, sizeof name.text - 1, handle));
    TRY(ASK(device, error, cuDeviceTotalMem, &memory, handle));
    TRY(ASK(device, error, cuDeviceGetAttribute, &major, DEVICE_MAJOR, handle));
    TRY(ASK(device, error, cuDeviceGetAttribute, &minor, DEVICE_MINOR, handle));
    TRY(ASK(device, error, cuDeviceGetAttribute, &block, DEVICE_LARGEST_BLOCK, handle));
    TRY(ASK(device, error, cuDeviceGetAttribute, &shared, DEVICE_SHARED_MEMORY, handle));
    int processors = 0;
    TRY(ASK(device, error, cuDeviceGetAttribute, &processors, DEVICE_PROCESSORS, handle));
    TRY(find_compiler(device, driver, 10 * major + minor, error));
    device->gpu.core_count = (size_t)processors;
    device->gpu.library_types = (major >= 6 ? FERRY_TYPE_BIT(FERRY_F16) : 0) |
                                (major >= 8 ? FERRY_TYPE_BIT(FERRY_BF16) : 0);
    TRY(find_rates(device, 10 * major + minor, &info->rates, error));
    (void)device->api.nvrtcVersion(&major, &minor);

    zone *zone = &device->gpu.zone;
    device->gpu.driver = "cuda";
    device->gpu.specializes = true;
    device->gpu.limits =
        (gpu_limits){(size_t)block, (size_t)shared, ARGUMENT_SIZE, ALLOCATION_ALIGNMENT, 0};
    device->gpu.identity =
        text_format(zone, "%s\ndriver %d, NVRTC %d.%d, architecture %d, %s", name.text, driver,
                    major, minor, device->architecture, device->native ? "cubin" : "PTX");
    gpu_describe(info);
    info->description = text_format(zone, "%s, through NVRTC %d.%d", name.text, major, minor);
    info->kind = FERRY_KIND_GPU;
    info->buffer_alignment = ALLOCATION_ALIGNMENT;
    info->capacity = device->gpu.capacity = memory;
    return FERRY_OK;
}

ferry_status cuda_choose(ferry_device *device, ferry_device_info *info, ferry_error *error) {
    ferry_status status = find_device(device, error);
    status = status == FERRY_OK ? describe(device, info, error) : status;
    if (device->gpu.zone.failed) {
        return FAIL_MEMORY(error);
    }
    /* A driver that does not answer, as after an upgrade without a reboot, means no device. */
    if (status != FERRY_OK && status != FERRY_ERROR_ARGUMENT) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s", error->message);
    }
    return status;
}

/* ---- The context ---- */

static ferry_status create_context(ferry_device *device, ferry_error *error) {
    cuda_context context = NULL;
    TRY(ASK(device, error, cuDevicePrimaryCtxRetain, &context, device->handle));
    device->context = context;
    /* Non-blocking, so that the user's work on the default stream and ours do not wait for each
     * other. */
    for (int queue = 0; queue < GPU_QUEUE_COUNT; queue++) {
        TRY(CU(device, error, cuStreamCreate, &device->streams[queue], STREAM_NON_BLOCKING));
    }
    for (int branch = 0; branch < BRANCHES; branch++) {
        TRY(CU(device, error, cuStreamCreate, &device->branches[branch], STREAM_NON_BLOCKING));
    }
    TRY(CU(device, error, cuMemAlloc, &device->fault.address, sizeof(int32_t)));
    TRY(CU(device, error, cuMemHostAlloc, &device->fault_copy, sizeof(int32_t), 0));
    TRY(cuda_backend.clear_fault(device, error));
    device->gpu.fault = &device->fault;
    device->gpu.fault_on_host = device->fault_copy;
    *device->gpu.fault_on_host = 0;
    return FERRY_OK;
}

ferry_status cuda_start(ferry_device *device, ferry_error *error) {
    if (device->context) {
        return FERRY_OK;
    }
    sigset_t signals = signals_block();
    ferry_status status = create_context(device, error);
    signals_restore(&signals);
    if (status != FERRY_OK) {
        cuda_stop(device);
    }
    return status;
}

static void destroy_streams(ferry_device *device, cuda_stream *streams, int count) {
    for (int at = 0; at < count; at++) {
        if (streams[at]) {
            (void)IN_CONTEXT(device, cuStreamDestroy, streams[at]);
        }
        streams[at] = NULL;
    }
}

void cuda_stop(ferry_device *device) {
    cuda_stop_dnn(device);
    if (device->epoch) {
        (void)IN_CONTEXT(device, cuEventDestroy, device->epoch);
    }
    if (device->blas_workspaces) {
        (void)IN_CONTEXT(device, cuMemFree, device->blas_workspaces);
    }
    if (device->blas) {
        (void)IN_CONTEXT(device, cublasDestroy, device->blas);
    }
    if (device->fault_copy) {
        (void)IN_CONTEXT(device, cuMemFreeHost, device->fault_copy);
    }
    if (device->fault.address) {
        (void)IN_CONTEXT(device, cuMemFree, device->fault.address);
    }
    destroy_streams(device, device->streams, GPU_QUEUE_COUNT);
    destroy_streams(device, device->branches, BRANCHES);
    if (device->context) {
        (void)device->api.cuDevicePrimaryCtxRelease(device->handle);
    }
    device->blas = NULL;
    device->blas_workspaces = 0;
    device->epoch = NULL;
    device->fault_copy = NULL;
    device->fault.address = 0;
    device->context = NULL;
}
