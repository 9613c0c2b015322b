/* The kernels that a device has been asked for, and building them.
 *
 * A compiler's start-up costs several times what one small kernel does. So `prepare` only asks for
 * kernels, and all that are new are built as one program when memory is allocated, which Ferry
 * does once it has prepared every region. */
#ifndef FERRY_DEVICES_GPU_LIBRARY_H
#define FERRY_DEVICES_GPU_LIBRARY_H

#include "base/map.h"
#include "devices/gpu/backend.h"

struct gpu_runtime;

#define CUSTOM_KERNEL_NAME "ferry_custom"

typedef struct gpu_unit {
    const char *name;
    const char *text; /* defines the kernel NAME */
    gpu_function *function;
    size_t group_size;
} gpu_unit;

/* Start from zero. */
typedef struct gpu_library {
    VECTOR(gpu_unit) units;
    size_t built; /* the units from here on wait for a build */
    map texts;
    VECTOR(gpu_unit) custom; /* each is a whole program, with a group size of its own */
    size_t custom_built;
    VECTOR(gpu_program *) programs;
} gpu_library;

/* The index of the unit with this text, which is copied if it is new; -1 when out of memory. `name`
 * is a literal, for profilers and compilers' messages. */
int32_t gpu_library_add(struct gpu_runtime *gpu, const char *name, const char *text);
/* The same for a custom op's program, which defines the kernel CUSTOM_KERNEL_NAME. */
int32_t gpu_library_add_custom(struct gpu_runtime *gpu, const char *op, const char *text,
                               size_t group_size);
/* Does nothing where no unit waits. The plugin has started its context. Where Ferry's own kernels
 * cannot be built, it gives FERRY_ERROR_UNSUPPORTED once, and the device supports no more nodes. */
ferry_status gpu_library_build(struct gpu_runtime *gpu, ferry_error *error);
void gpu_library_unload(struct gpu_runtime *gpu);

/* For a backend's `compile`: a FERRY_ERROR_DEVICE that quotes the log, which may be NULL, from its
 * first error on. It changes the log. */
ferry_status gpu_build_failure(const char *what, char *log, ferry_error *error);

#endif
