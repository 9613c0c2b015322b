/* The `ort` plugin: its options, and the choice of a provider. */
#include "devices/ort/device.h"

#include "base/element.h"

#include <stdlib.h>

enum {
    MOST_THREADS = 1024,
    CACHE_CAPACITY = 1 << 30
};

typedef struct settings {
    const char *library, *provider, *provider_library;
    bool own_memory, cache;
} settings;

/* ---- Options ---- */

static ferry_status read_option(ferry_device *device, settings *settings,
                                const ferry_device_option *option, ferry_error *error) {
    const char *key = option->key;
    const char *value = option->value;
    const char **text = strcmp(key, "library") == 0            ? &settings->library
                        : strcmp(key, "provider") == 0         ? &settings->provider
                        : strcmp(key, "provider_library") == 0 ? &settings->provider_library
                                                               : NULL;
    if (text) {
        *text = value;
        return *value ? FERRY_OK : FAIL(error, FERRY_ERROR_ARGUMENT, "%s is empty", key);
    }
    if (strcmp(key, "memory") == 0) {
        settings->own_memory = strcmp(value, "own") == 0;
        return settings->own_memory || strcmp(value, "auto") == 0
                   ? FERRY_OK
                   : FAIL(error, FERRY_ERROR_ARGUMENT, "memory is auto or own, not '%s'", value);
    }
    if (strcmp(key, "cache") == 0) {
        settings->cache = strcmp(value, "1") == 0;
        return settings->cache || strcmp(value, "0") == 0
                   ? FERRY_OK
                   : FAIL(error, FERRY_ERROR_ARGUMENT, "cache is 0 or 1, not '%s'", value);
    }
    if (strcmp(key, "threads") == 0) {
        char *end = NULL;
        long count = strtol(value, &end, 10);
        if (*end || count < 1 || count > MOST_THREADS) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "threads is a number from 1 to %d, not '%s'",
                        MOST_THREADS, value);
        }
        device->threads = (int)count;
        return FERRY_OK;
    }
    return ort_pairs_add(&device->zone, &device->pairs, key, value) ? FERRY_OK : FAIL_MEMORY(error);
}

static ferry_status read_options(ferry_device *device, settings *settings,
                                 const ferry_device_option *options, size_t count,
                                 ferry_error *error) {
    device->threads = (int)device->host->thread_count;
    for (size_t at = 0; at < count; at++) {
        TRY(read_option(device, settings, &options[at], error));
    }
    const char *file = settings->provider_library;
    if (file) {
        settings->provider =
            settings->provider ? settings->provider : ort_name_in_file(&device->zone, file);
        settings->library =
            settings->library ? settings->library : ort_runtime_beside(&device->zone, file);
    }
    if (device->zone.failed) {
        return FAIL_MEMORY(error);
    }
    if (file && !ort_provider_named(settings->provider).append) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the provider cpu is built in, so it has no provider_library");
    }
    if (device->pairs.keys.count &&
        !(settings->provider && ort_provider_named(settings->provider).append)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "there is no option '%s': there are library, provider, provider_library, "
                    "threads, memory and cache, and "
                    "those of a vendor's provider once `provider` names it",
                    device->pairs.keys.items[0]);
    }
    return FERRY_OK;
}

/* ---- Providers ---- */

static void stop_provider(ferry_device *device) {
    ort_leave_own_memory(device);
    if (device->options) {
        device->api.ReleaseSessionOptions(device->options);
    }
    device->options = NULL;
}

static ferry_status describe(ferry_device *device, const char *full_name, ort_arithmetic arithmetic,
                             ferry_device_info *info, ferry_error *error) {
    static const char *const remarks[] = {[ORT_F32] = "",
                                          [ORT_F16] = ", which computes in f16 at best",
                                          [ORT_INT8] = ", which computes in int8 alone"};
    const ort_provider *provider = &device->provider;
    info->description =
        zone_format(&device->zone, "ONNX Runtime %s, %s%s%s", device->api.version, full_name,
                    provider->emulated ? " on its maker's emulator" : "", remarks[arithmetic]);
    info->kind = provider->kind;
    info->granularity = FERRY_GRANULARITY_SEGMENT;
    info->flags = FERRY_DEVICE_QUANTIZED | FERRY_DEVICE_IN_PLACE |
                  (device->own_memory ? 0 : FERRY_DEVICE_SHARED) |
                  (provider->emulated ? FERRY_DEVICE_SIMULATED | FERRY_DEVICE_EMULATED : 0);
    info->computed_types = FERRY_TYPE_BIT(arithmetic == ORT_F32 ? FERRY_F32 : FERRY_F16);
    info->stored_types =
        (arithmetic == ORT_INT8 ? 0 : info->computed_types) | ORT_BYTES | TYPES_INDEX | TYPES_BOOL;
    if (arithmetic == ORT_F32 && provider->wide) {
        info->computed_types |= FERRY_TYPE_BIT(FERRY_F64);
        info->stored_types |= info->computed_types | TYPES_INTEGER;
    }
    return info->description ? FERRY_OK : FAIL_MEMORY(error);
}

static ferry_status start_provider(ferry_device *device, const settings *settings, const char *name,
                                   ferry_device_info *info, ferry_error *error) {
    name = zone_string(&device->zone, name);
    if (!name) {
        return FAIL_MEMORY(error);
    }
    ort_provider *provider = &device->provider;
    *provider = ort_provider_named(name);
    const char *full_name = NULL;
    TRY(settings->provider_library
            ? ort_load_provider(device, settings->provider_library, &full_name, error)
            : ort_provider_find(&device->api, provider, &device->zone, &full_name, error));
    if (provider->configure &&
        !provider->configure(provider, &device->api, &device->zone, &device->pairs)) {
        return FAIL_MEMORY(error);
    }
    /* The CPU provider compiles nothing. */
    device->dialect = (ort_dialect){provider->wide, .bakes_floats = provider->append != NULL};
    bool keeps = settings->cache && provider->append;
    device->cache =
        (disk_cache){keeps ? cache_folder(&device->zone, "graphs") : NULL, CACHE_CAPACITY};
    ort_arithmetic arithmetic = ORT_F32;
    TRY(ort_make_options(device, full_name, error));
    ferry_status status = ort_try_provider(device, &arithmetic, error);
    /* A process has one environment, and the program may have made it before, with no pool. */
    if (status != FERRY_OK && strstr(error->message, "CreateEnvWithGlobalThreadPools")) {
        stop_provider(device);
        device->own_threads = true;
        TRY(ort_make_options(device, full_name, error));
        status = ort_try_provider(device, &arithmetic, error);
    }
    TRY(status);
    if (provider->memory || settings->own_memory) {
        TRY(ort_use_own_memory(device, provider->memory ? provider->memory : "Cpu", error));
    }
    return describe(device, full_name, arithmetic, info, error);
}

/* The first NPU that works, or else the CPU. */
static ferry_status start_best_provider(ferry_device *device, const settings *settings,
                                        ferry_device_info *info, ferry_error *error) {
    for (const ort_provider *provider = ort_providers; provider->name; provider++) {
        if (!ort_provider_has_hardware(provider)) {
            continue;
        }
        if (start_provider(device, settings, provider->name, info, error) == FERRY_OK) {
            return FERRY_OK;
        }
        log_message(&device->hooks, FERRY_LOG_INFO, "ort: passing over %s: %s", provider->name,
                    error->message);
        stop_provider(device);
        device->pairs = (ort_pairs){0};
    }
    return start_provider(device, settings, "cpu", info, error);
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

static void log_on_host(void *context, ferry_log_level level, const char *message) {
    const ferry_host *host = ((ferry_device *)context)->host;
    host->log(host, level, message);
}

static void close_device(ferry_device *device) {
    stop_provider(device);
    if (device->host_memory) {
        device->api.ReleaseMemoryInfo(device->host_memory);
    }
    if (device->environment) {
        device->api.ReleaseEnv(device->environment);
    }
    zone_release(&device->zone);
    device->host->free(device->host, device);
}

static ferry_status start(ferry_device *device, const ferry_device_option *options, size_t count,
                          ferry_device_info *info, ferry_error *error) {
    settings settings = {.cache = true};
    TRY(read_options(device, &settings, options, count, error));
    TRY(ort_load(settings.library, &device->api, error));
    TRY(ort_start_environment(device, error));
    return settings.provider ? start_provider(device, &settings, settings.provider, info, error)
                             : start_best_provider(device, &settings, info, error);
}

static ferry_status open_device(const ferry_host *host, const ferry_device_option *options,
                                size_t option_count, ferry_device_info *info, ferry_device **opened,
                                ferry_error *error) {
    ferry_device *device = host->allocate(host, sizeof *device);
    if (!device) {
        return FAIL_MEMORY(error);
    }
    device->host = host;
    device->hooks = FERRY_HOOKS(.context = device, .allocate = allocate_on_host,
                                .free = free_on_host, .log = log_on_host);
    device->zone.hooks = &device->hooks;
    ferry_status status = start(device, options, option_count, info, error);
    if (status == FERRY_OK) {
        *opened = device;
        return FERRY_OK;
    }
    close_device(device);
    /* A broken runtime counts as an absent one, so that it fails no run that did not name it. */
    error->status = status == FERRY_ERROR_DEVICE ? FERRY_ERROR_UNSUPPORTED : status;
    return error->status;
}

/* Launches have finished when they return, so the bytes need no handing over. */
static ferry_status map_or_unmap(ferry_device *device, const ferry_binding *bytes,
                                 ferry_error *error) {
    (void)device, (void)bytes, (void)error;
    return FERRY_OK;
}

/* Looks for the hardware, which costs far less than loading ONNX Runtime. */
static bool may_be(ferry_device_kind kind) {
    bool found = kind == FERRY_KIND_CPU;
    for (const ort_provider *provider = ort_providers; provider->name; provider++) {
        found |= provider->kind == kind && ort_provider_has_hardware(provider);
    }
    return found;
}

const ferry_plugin *ferry_plugin_entry(void) {
    static const ferry_driver driver = {.struct_size = sizeof driver,
                                        .name = "ort",
                                        .open = open_device,
                                        .close = close_device,
                                        .allocate = ort_allocate,
                                        .free = ort_free,
                                        .upload = ort_upload,
                                        .download = ort_download,
                                        .supports = ort_supports,
                                        .prepare = ort_prepare,
                                        .launch = ort_launch,
                                        .release = ort_release,
                                        .share = ort_share,
                                        .map = map_or_unmap,
                                        .unmap = map_or_unmap,
                                        .may_be = may_be};
    static const ferry_driver *const drivers[] = {&driver};
    static const ferry_plugin plugin = {.struct_size = sizeof plugin,
                                        .abi_version = FERRY_ABI_VERSION,
                                        .drivers = drivers,
                                        .driver_count = 1};
    return &plugin;
}
