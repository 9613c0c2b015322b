/* The mock libcuda: its device, memory and kernels. */
#include "tests/gpu/mock_driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

mock_cuda_state mock_cuda = {.device_count = 1,
                             .driver_version = 1000 * NEWEST_CUDA,
                             .architecture = 80,
                             .processors = 1,
                             .largest_block = 1024,
                             .largest_function = 1024,
                             .shared_memory = 48 << 10,
                             .memory = (size_t)1 << 30,
                             .folder = BUILD_DIRECTORY "/mock-cuda"};

enum {
    MOST_RANGES = 1024
};

void *mock_create(size_t size) {
    mock_cuda.live++;
    return calloc(1, size);
}

cuda_enum mock_destroy(void *object) {
    REQUIRE(mock_cuda.pushed == 1 && object)
    mock_cuda.live--;
    free(object);
    return 0;
}

/* ---- The device and its context ---- */

static int retained;

cuda_enum cuInit(unsigned flags) {
    COUNT()
    return flags ? INVALID : 0;
}

/* The real NVRTC asks any driver that it finds for tables of private functions, each of which
 * starts with its size. */
FERRY_API cuda_enum cuGetExportTable(const void **table, const void *name);
cuda_enum cuGetExportTable(const void **table, const void *name) {
    static const size_t empty[1];
    *table = empty;
    return name ? 0 : INVALID;
}

cuda_enum cuDriverGetVersion(int *version) {
    *version = mock_cuda.driver_version;
    return 0;
}

cuda_enum cuGetErrorName(cuda_enum result, const char **name) {
    *name = result == UNKNOWN ? "CUDA_ERROR_UNKNOWN" : NULL;
    return *name ? 0 : INVALID;
}

cuda_enum cuDeviceGetCount(int *count) {
    COUNT()
    *count = mock_cuda.device_count;
    return 0;
}

cuda_enum cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal < mock_cuda.device_count ? 0 : INVALID;
}

cuda_enum cuDeviceGetName(char *name, int size, int device) {
    (void)snprintf(name, (size_t)size, "mock GPU %d", device);
    return 0;
}

cuda_enum cuDeviceGetAttribute(int *value, cuda_enum attribute, int device) {
    COUNT()
    *value = attribute == DEVICE_MAJOR           ? mock_cuda.architecture / 10
             : attribute == DEVICE_MINOR         ? mock_cuda.architecture % 10
             : attribute == DEVICE_LARGEST_BLOCK ? mock_cuda.largest_block
             : attribute == DEVICE_SHARED_MEMORY ? mock_cuda.shared_memory
             : attribute == DEVICE_PROCESSORS    ? mock_cuda.processors
                                                 : 1;
    return device < mock_cuda.device_count ? 0 : INVALID;
}

cuda_enum cuDeviceTotalMem_v2(size_t *size, int device) {
    *size = mock_cuda.memory;
    return device < mock_cuda.device_count ? 0 : INVALID;
}

cuda_enum cuDevicePrimaryCtxRetain(cuda_context *context, int device) {
    COUNT()
    REQUIRE(device < mock_cuda.device_count)
    *context = (cuda_context)&retained;
    retained++;
    mock_cuda.live++;
    return 0;
}

cuda_enum cuDevicePrimaryCtxRelease_v2(int device) {
    REQUIRE(retained && device < mock_cuda.device_count)
    retained--;
    mock_cuda.live--;
    return 0;
}

cuda_enum cuCtxPushCurrent_v2(cuda_context context) {
    REQUIRE(retained && context == (cuda_context)&retained)
    mock_cuda.pushed++;
    return 0;
}

cuda_enum cuCtxPopCurrent_v2(cuda_context *context) {
    *context = (cuda_context)&retained;
    mock_cuda.pushed--;
    return 0;
}

/* ---- Memory ---- */

typedef struct range {
    char *start;
    size_t size;
    bool on_device; /* or else pinned */
} range;

static range ranges[MOST_RANGES];

/* The range that holds these bytes, or NULL. */
static range *holder(uintptr_t start, size_t size, bool on_device) {
    for (range *at = ranges; at < ranges + MOST_RANGES; at++) {
        if (at->start && at->on_device == on_device && start >= (uintptr_t)at->start &&
            start + size <= (uintptr_t)at->start + at->size) {
            return at;
        }
    }
    return NULL;
}

char *mock_device_bytes(cuda_pointer address, size_t size) {
    const range *block = holder(address, size, true);
    return block ? block->start + (address - (uintptr_t)block->start) : NULL;
}

static void add_range(void *start, size_t size, bool on_device) {
    range *at = ranges;
    while (at->start) {
        at++;
    }
    *at = (range){start, size, on_device};
}

static char *remove_range(uintptr_t start, bool on_device) {
    range *found = holder(start, 1, on_device);
    char *bytes = found && (uintptr_t)found->start == start ? found->start : NULL;
    if (bytes) {
        found->start = NULL;
    }
    return bytes;
}

cuda_enum cuMemAlloc_v2(cuda_pointer *address, size_t size) {
    BEGIN()
    REQUIRE(size)
    /* As on a real card, not all of the total is free. */
    if (size > mock_cuda.memory / 2) {
        return RESULT_OUT_OF_MEMORY;
    }
    char *bytes = memset(mock_create(size), 0xff, size);
    add_range(bytes, size, true);
    *address = (uintptr_t)bytes;
    return 0;
}

cuda_enum cuMemFree_v2(cuda_pointer address) {
    return mock_destroy(remove_range(address, true));
}

cuda_enum cuMemHostAlloc(void **bytes, size_t size, unsigned flags) {
    BEGIN()
    REQUIRE(!flags)
    *bytes = memset(mock_create(size), 0xff, size);
    return 0;
}

cuda_enum cuMemFreeHost(void *bytes) {
    return mock_destroy(bytes);
}

cuda_enum cuMemHostRegister_v2(void *bytes, size_t size, unsigned flags) {
    REQUIRE(mock_cuda.pushed == 1 && flags == REGISTER_PORTABLE)
    REQUIRE(!holder((uintptr_t)bytes, 1, false))
    add_range(bytes, size, false);
    mock_cuda.live++;
    return 0;
}

cuda_enum cuMemHostUnregister(void *bytes) {
    mock_cuda.live--;
    return mock_cuda.pushed == 1 && remove_range((uintptr_t)bytes, false) ? 0 : INVALID;
}

cuda_enum cuMemcpyHtoDAsync_v2(cuda_pointer to, const void *from, size_t size, cuda_stream stream) {
    BEGIN()
    char *bytes = mock_device_bytes(to, size);
    REQUIRE(stream && bytes)
    mock_cuda.pinned_copies += holder((uintptr_t)from, size, false) != NULL;
    memcpy(bytes, from, size);
    return 0;
}

cuda_enum cuMemcpyDtoHAsync_v2(void *to, cuda_pointer from, size_t size, cuda_stream stream) {
    BEGIN()
    const char *bytes = mock_device_bytes(from, size);
    REQUIRE(stream && bytes)
    mock_cuda.pinned_copies += holder((uintptr_t)to, size, false) != NULL;
    memcpy(to, bytes, size);
    return 0;
}

cuda_enum cuMemsetD32Async(cuda_pointer to, unsigned value, size_t count, cuda_stream stream) {
    BEGIN()
    char *bytes = mock_device_bytes(to, count * sizeof value);
    REQUIRE(stream && bytes)
    for (size_t at = 0; at < count; at++) {
        memcpy(bytes + at * sizeof value, &value, sizeof value);
    }
    return 0;
}

/* ---- Kernels ---- */

struct CUmod_st {
    void *library; /* NULL for the real NVRTC's output */
};

typedef struct kernel_call {
    const mock_kernel *kernel;
    unsigned blocks, threads;
    uint64_t words[4096 / sizeof(uint64_t)]; /* one for each argument but the last, then that */
} kernel_call;

static void *open_image(const mock_image *image) {
    static int opened;
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/module-%d-%d.so", mock_cuda.folder, getpid(), opened++);
    FILE *file = fopen(path, "wb");
    if (file) {
        (void)fwrite(image + 1, image->size, 1, file);
        (void)fclose(file);
    }
    void *library = dlopen(path, RTLD_NOW);
    (void)unlink(path);
    return library;
}

cuda_enum cuModuleLoadData(cuda_module *module, const void *image) {
    BEGIN()
    memcpy(mock_cuda.image_start, image, sizeof mock_cuda.image_start);
    bool mocked = memcmp(image, MOCK_MAGIC, sizeof MOCK_MAGIC) == 0;
    void *library = mocked ? open_image(image) : NULL;
    REQUIRE(library || !mocked)
    *module = mock_create(sizeof **module);
    (*module)->library = library;
    return 0;
}

cuda_enum cuModuleUnload(cuda_module module) {
    if (module->library) {
        dlclose(module->library);
    }
    return mock_destroy(module);
}

cuda_enum cuModuleGetFunction(cuda_function *function, cuda_module module, const char *name) {
    BEGIN()
    char launcher[128];
    (void)snprintf(launcher, sizeof launcher, "kernel_%s", name);
    *function = module->library ? dlsym(module->library, launcher) : NULL;
    return *function || !module->library ? 0 : INVALID;
}

cuda_enum cuFuncGetAttribute(int *value, cuda_enum attribute, cuda_function function) {
    BEGIN()
    (void)function;
    *value = mock_cuda.largest_function;
    return attribute == FUNCTION_LARGEST_BLOCK ? 0 : INVALID;
}

static cuda_enum run_kernel(const void *data) {
    const kernel_call *call = data;
    const void *arguments[sizeof call->words / sizeof *call->words];
    for (size_t at = 0; at < call->kernel->argument_count; at++) {
        arguments[at] = &call->words[at];
    }
    mock_cuda.kernels++;
    if (mock_cuda.only_counts) {
        return 0;
    }
    return call->kernel->launch(call->blocks, call->threads, (void **)arguments) ? INVALID : 0;
}

cuda_enum cuLaunchKernel(cuda_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                         unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_size,
                         cuda_stream stream, void **arguments, void **extra) {
    BEGIN()
    REQUIRE(function && stream && !extra && !shared_size)
    REQUIRE(grid_x && grid_y == 1 && grid_z == 1 && block_x && block_y == 1 && block_z == 1)
    REQUIRE((int)block_x <= mock_cuda.largest_block && (int)block_x <= mock_cuda.largest_function)
    mock_cuda.last_block = block_x;
    mock_cuda.last_grid = grid_x;
    kernel_call call = {(const mock_kernel *)function, grid_x, block_x, {0}};
    size_t last = call.kernel->argument_count - 1;
    REQUIRE(last * sizeof *call.words + call.kernel->last_size <= sizeof call.words)
    for (size_t at = 0; at <= last; at++) {
        memcpy(&call.words[at], arguments[at],
               at < last ? sizeof *call.words : call.kernel->last_size);
    }
    return mock_enqueue(stream, run_kernel, &call, sizeof call);
}
