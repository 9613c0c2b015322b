/* Finding a device, without making a context. */
#include "devices/opencl/device.h"

#include "base/signals.h"
#include "base/text.h"
#include "devices/gpu/source.h"

#include <glob.h>
#include <string.h>

enum {
    MOST_PLATFORMS = 16,
    MOST_DEVICES = 64,
    LEAST_ALIGNMENT = 128
};

bool opencl_may_have_gpu(void) {
    /* DRM, NVIDIA and Tegra, ROCm, Mali, Adreno, Vivante, PowerVR, and WSL. */
    static const char *const files[] = {"/dev/dri/*",   "/dev/nvidia*", "/dev/nvhost*",
                                        "/dev/kfd",     "/dev/mali*",   "/dev/kgsl*",
                                        "/dev/galcore", "/dev/pvr*",    "/dev/dxg"};
    bool found = false;
    for (size_t at = 0; at < COUNT_OF(files) && !found; at++) {
        glob_t matches = {0};
        found = glob(files[at], GLOB_NOSORT, NULL, &matches) != GLOB_NOMATCH;
        globfree(&matches);
    }
    return found;
}

/* A fact that the driver withholds reads as 0 or "". Sizes of 4 and 8 bytes both occur. */
static uint64_t number_of(const ferry_device *device, cl_device_id id, cl_device_info fact) {
    union {
        uint32_t narrow;
        uint64_t wide;
    } value = {.wide = 0};
    size_t size = 0;
    if (device->cl.GetDeviceInfo(id, fact, sizeof value, &value, &size) != CL_SUCCESS) {
        return 0;
    }
    return size == sizeof value.narrow ? value.narrow : value.wide;
}

static phrase words_of(const ferry_device *device, cl_device_id id, cl_device_info fact) {
    phrase words = {""};
    (void)device->cl.GetDeviceInfo(id, fact, sizeof words.text - 1, words.text, NULL);
    return words;
}

static phrase platform_words(const ferry_device *device, cl_platform_info fact) {
    phrase words = {""};
    (void)device->cl.GetPlatformInfo(device->platform, fact, sizeof words.text - 1, words.text,
                                     NULL);
    return words;
}

static bool has_extension(ferry_device *device, cl_device_id id, const char *name) {
    size_t size = 0;
    (void)device->cl.GetDeviceInfo(id, CL_DEVICE_EXTENSIONS, 0, NULL, &size);
    char *list = zone_allocate(&device->gpu.zone, size + 1, 1);
    return list &&
           device->cl.GetDeviceInfo(id, CL_DEVICE_EXTENSIONS, size, list, NULL) == CL_SUCCESS &&
           strstr(list, name);
}

/* Why the kernels cannot run there, or NULL. */
static const char *shortcoming(ferry_device *device, cl_device_id id) {
    phrase version = words_of(device, id, CL_DEVICE_VERSION);
    if (glob_matches("OpenCL 1.0*", version.text) || glob_matches("OpenCL 1.1*", version.text)) {
        return "is older than OpenCL 1.2";
    }
    if (!number_of(device, id, CL_DEVICE_AVAILABLE)) {
        return "is not available";
    }
    if (!number_of(device, id, CL_DEVICE_COMPILER_AVAILABLE)) {
        return "has no compiler";
    }
    bool embedded = glob_matches("EMBEDDED*", words_of(device, id, CL_DEVICE_PROFILE).text);
    return embedded && !has_extension(device, id, "cles_khr_int64") ? "has no 64-bit integers"
                                                                    : NULL;
}

/* A simulator may claim every type at once. */
static bool is_gpu(const ferry_device *device, cl_device_id id) {
    uint64_t type = number_of(device, id, CL_DEVICE_TYPE);
    return (type & CL_DEVICE_TYPE_GPU) && !(type & CL_DEVICE_TYPE_CPU);
}

/* A GPU with memory of its own comes first, then any GPU, then any device that will do. */
static int merit(ferry_device *device, cl_device_id id) {
    if (shortcoming(device, id)) {
        return 0;
    }
    return !is_gpu(device, id) ? 1 : number_of(device, id, CL_DEVICE_HOST_UNIFIED_MEMORY) ? 2 : 3;
}

static size_t list_devices(const ferry_device *device, cl_device_id *ids) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    if (device->cl.GetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) {
        return 0;
    }
    cl_uint count = 0;
    for (cl_uint at = 0; at < platform_count && at < MOST_PLATFORMS && count < MOST_DEVICES; at++) {
        cl_uint more = 0;
        if (device->cl.GetDeviceIDs(platforms[at], CL_DEVICE_TYPE_ALL, MOST_DEVICES - count,
                                    ids + count, &more) == CL_SUCCESS) {
            count += more;
        }
    }
    return count < MOST_DEVICES ? count : MOST_DEVICES;
}

/* The ranks on one machine take the best devices in turn. */
static cl_device_id best_device(ferry_device *device, const cl_device_id *ids, size_t count) {
    cl_device_id best[MOST_DEVICES] = {ids[0]};
    size_t equals = 1;
    for (size_t at = 1; at < count; at++) {
        int lead = merit(device, ids[at]) - merit(device, best[0]);
        equals = lead > 0 ? 0 : equals;
        if (lead >= 0) {
            best[equals++] = ids[at];
        }
    }
    return best[(size_t)gpu_local_rank() % equals];
}

static ferry_status pick(ferry_device *device, const cl_device_id *ids, size_t count,
                         ferry_error *error) {
    if (!count) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "no OpenCL driver offers a device");
    }
    if (device->gpu.ordinal >= (int)count) {
        gpu_text names = {.zone = &device->gpu.zone};
        for (size_t at = 0; at < count; at++) {
            text_add(&names, "%s%zu is %s", at ? ", " : "", at,
                     words_of(device, ids[at], CL_DEVICE_NAME).text);
        }
        return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no device %d: %s", device->gpu.ordinal,
                    text_of(&names));
    }
    device->id =
        device->gpu.ordinal < 0 ? best_device(device, ids, count) : ids[device->gpu.ordinal];
    const char *fault = shortcoming(device, device->id);
    if (fault) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s %s",
                    words_of(device, device->id, CL_DEVICE_NAME).text, fault);
    }
    (void)device->cl.GetDeviceInfo(device->id, CL_DEVICE_PLATFORM, sizeof device->platform,
                                   &device->platform, NULL);
    return FERRY_OK;
}

static gpu_limits limits_of(const ferry_device *device) {
    cl_device_id id = device->id;
    size_t group = (size_t)number_of(device, id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    size_t sides[16] = {group};
    (void)device->cl.GetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sides, sides, NULL);
    size_t alignment = (size_t)number_of(device, id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
    uint64_t largest = SIZE_MAX / 2 + 1;
    while (largest > number_of(device, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE)) {
        largest /= 2;
    }
    return (gpu_limits){sides[0] < group ? sides[0] : group,
                        (size_t)number_of(device, id, CL_DEVICE_LOCAL_MEM_SIZE),
                        (size_t)number_of(device, id, CL_DEVICE_MAX_PARAMETER_SIZE),
                        alignment > LEAST_ALIGNMENT ? alignment : LEAST_ALIGNMENT, largest};
}

/* A quarter of the peak, or 0 where the lanes of a compute unit are not known. OpenCL tells nothing
 * of the memory's speed, or the link's. */
static double sustained_flops(const ferry_device *device) {
    /* By PCI's numbers: NVIDIA, AMD, Intel and Arm. */
    static const uint64_t vendors[][2] = {{0x10de, 128}, {0x1002, 64}, {0x8086, 8}, {0x13b5, 16}};
    cl_device_id id = device->id;
    uint64_t lanes =
        is_gpu(device, id) ? 0 : number_of(device, id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
    for (size_t at = 0; at < COUNT_OF(vendors) && !lanes; at++) {
        lanes = number_of(device, id, CL_DEVICE_VENDOR_ID) == vendors[at][0] ? vendors[at][1] : 0;
    }
    double megahertz = (double)number_of(device, id, CL_DEVICE_MAX_CLOCK_FREQUENCY);
    return 0.25 * 2e6 * megahertz * (double)lanes * (double)device->gpu.core_count;
}

static void describe(ferry_device *device, ferry_device_info *info) {
    cl_device_id id = device->id;
    zone *zone = &device->gpu.zone;
    bool exact =
        number_of(device, id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    /* Some compilers print their warnings, so there are to be none. */
    device->build_options =
        exact ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
    device->gpu.limits = limits_of(device);
    device->gpu.driver = "opencl";
    device->gpu.core_count = (size_t)number_of(device, device->id, CL_DEVICE_MAX_COMPUTE_UNITS);
    gpu_describe(info);
    info->description =
        text_format(zone, "%s, through %s", words_of(device, id, CL_DEVICE_NAME).text,
                    platform_words(device, CL_PLATFORM_NAME).text);
    device->gpu.identity =
        text_format(zone, "%s\n%s\n%s\n%s\n%s", info->description,
                    platform_words(device, CL_PLATFORM_VERSION).text,
                    words_of(device, id, CL_DEVICE_VERSION).text,
                    words_of(device, id, CL_DRIVER_VERSION).text, device->build_options);
    /* PoCL has a disk cache of its own, and to give a binary it compiles every kernel again. */
    if (device->gpu.cache < 0 && glob_matches("*Portable Computing Language", info->description)) {
        device->gpu.cache = false;
    }
    info->kind = is_gpu(device, id) ? FERRY_KIND_GPU : FERRY_KIND_CPU;
    device->gpu.specializes = info->kind == FERRY_KIND_GPU;
    if (number_of(device, id, CL_DEVICE_HOST_UNIFIED_MEMORY)) {
        info->flags |= FERRY_DEVICE_SHARED;
    }
    info->buffer_alignment = device->gpu.limits.alignment;
    info->largest_allocation = device->gpu.limits.largest_buffer;
    info->capacity = device->gpu.capacity = number_of(device, id, CL_DEVICE_GLOBAL_MEM_SIZE);
    info->rates.flops = sustained_flops(device);
}

ferry_status opencl_choose(ferry_device *device, ferry_device_info *info, ferry_error *error) {
    cl_device_id ids[MOST_DEVICES];
    sigset_t signals = signals_block();
    ferry_status status = opencl_load(&device->cl, error);
    size_t count = status == FERRY_OK ? list_devices(device, ids) : 0;
    signals_restore(&signals);
    TRY(status);
    TRY(pick(device, ids, count, error));
    describe(device, info);
    return device->gpu.zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}
