/* The `ort` device: what its files share. */
#ifndef FERRY_DEVICES_ORT_DEVICE_H
#define FERRY_DEVICES_ORT_DEVICE_H

#include "devices/ort/providers.h"
#include "devices/ort/translate.h"
#include "devices/shared/cache.h"

#define ORT_BYTES (FERRY_TYPE_BIT(FERRY_I8) | FERRY_TYPE_BIT(FERRY_U8))

/* A compiled model, and the values that are bound to it. */
typedef struct ort_session {
    OrtSession *session;
    OrtIoBinding *binding;
} ort_session;

struct ferry_device {
    const ferry_host *host;
    ferry_hooks hooks;
    zone zone;
    ort_api api;
    OrtEnv *environment;
    int threads;
    bool own_threads; /* each session has a pool, since the process's environment has none */

    ort_provider provider;
    ort_pairs pairs;
    OrtSessionOptions *options;

    OrtMemoryInfo *host_memory;
    /* Where tensors are kept in the provider's memory; otherwise NULL. */
    OrtMemoryInfo *own_memory;
    OrtAllocator *allocator;
    ort_session copier;
    const char *copier_input, *copier_output;

    bool sums_levels; /* it got the trial product of quantised tensors right */
    ort_dialect dialect;
    /* What the probes found, by their models' outlines: an index into `refusals`. */
    map answers;
    VECTOR(const char *) refusals; /* NULL for a node that it takes */

    disk_cache cache;
    bool told_of_cache;   /* that it cannot be written */
    const char *identity; /* all that a compiled model depends on, but for the model itself */
};

struct ferry_memory {
    char *bytes;
    bool borrowed;
};

/* ---- session.c ---- */

ferry_status ort_start_environment(ferry_device *device, ferry_error *error);
/* Makes `device->options` for the provider, which may reject its own. */
ferry_status ort_make_options(ferry_device *device, const char *full_name, ferry_error *error);
/* FERRY_ERROR_UNSUPPORTED unless the provider takes the whole model. With a `file`, a provider that
 * compiles graphs writes there a model that holds the compiled one. */
ferry_status ort_session_open(ferry_device *device, const void *bytes, size_t size,
                              const char *file, ort_session *session, ferry_error *error);
/* The session sees `data`, which lies in `memory`, until the name is bound again. */
ferry_status ort_session_bind(ferry_device *device, const ort_session *session,
                              const ort_value *value, bool output, const OrtMemoryInfo *memory,
                              void *data, ferry_error *error);
ferry_status ort_session_run(ferry_device *device, const ort_session *session, ferry_error *error);
void ort_session_close(ferry_device *device, ort_session *session);

/* ---- provider_library.c: providers that are plugins of ONNX Runtime ---- */

/* The provider's name, as its file's name gives it. NULL when out of memory. */
const char *ort_name_in_file(zone *zone, const char *file);
/* The ONNX Runtime that was installed with the provider, or NULL. */
const char *ort_runtime_beside(zone *zone, const char *file);
/* Makes `device->provider` the one in this file, on the best hardware that it has. */
ferry_status ort_load_provider(ferry_device *device, const char *file, const char **full_name,
                               ferry_error *error);

/* ---- compiled.c: what is kept on disk ---- */

/* Call it while a session is open, and so all of the vendor's libraries are loaded. */
ferry_status ort_find_identity(ferry_device *device, ferry_error *error);
/* What was kept about these bytes, under a word for its kind. Empty on a miss. */
cache_bytes ort_recall(ferry_device *device, const char *kind, cache_bytes subject, zone *zone);
void ort_keep(ferry_device *device, const char *kind, cache_bytes subject, cache_bytes kept,
              zone *zone);
/* As ort_session_open, but the provider compiles only what it has never compiled. */
ferry_status ort_session_obtain(ferry_device *device, cache_bytes model, zone *scratch,
                                ort_session *session, ferry_error *error);

/* ---- memory.c ---- */

/* From now on, tensors lie in the memory that ONNX Runtime knows by this name. */
ferry_status ort_use_own_memory(ferry_device *device, const char *name, ferry_error *error);
void ort_leave_own_memory(ferry_device *device);
const OrtMemoryInfo *ort_tensor_memory(const ferry_device *device);
/* Within the memory that tensors lie in. */
ferry_status ort_copy(ferry_device *device, void *to, void *from, size_t size, ferry_error *error);

ferry_status ort_allocate(ferry_device *device, size_t size, ferry_memory **memory,
                          ferry_error *error);
ferry_status ort_share(ferry_device *device, void *block, size_t size, ferry_memory **memory,
                       ferry_error *error);
void ort_free(ferry_device *device, ferry_memory *memory);
ferry_status ort_upload(ferry_device *device, const ferry_binding *to, const void *from,
                        ferry_error *error);
ferry_status ort_download(ferry_device *device, void *to, const ferry_binding *from,
                          ferry_error *error);

/* ---- probe.c ---- */

bool ort_supports(ferry_device *device, const ferry_node *node, ferry_error *why);
/* Runs a region's model once, on made-up values. A failure is FERRY_ERROR_UNSUPPORTED. */
ferry_status ort_rehearse(ferry_device *device, const ferry_region *region,
                          const ort_translation *translation, const ort_session *session,
                          zone *scratch, ferry_error *error);

/* ---- trial.c ---- */

/* The best that a provider computes in. */
typedef enum ort_arithmetic {
    ORT_F32,
    ORT_F16,
    ORT_INT8
} ort_arithmetic;

/* Runs small products, to learn that the provider works, and in what. */
ferry_status ort_try_provider(ferry_device *device, ort_arithmetic *arithmetic, ferry_error *error);

/* ---- kernel.c ---- */

ferry_status ort_prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                         size_t *workspace_size, ferry_error *error);
ferry_status ort_launch(ferry_device *device, ferry_kernel *kernel, const ferry_binding *bindings,
                        const ferry_binding *workspace, ferry_error *error);
void ort_release(ferry_device *device, ferry_kernel *kernel);

#endif
