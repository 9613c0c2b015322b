/* Providers that are plugins of ONNX Runtime: libraries that it loads, and that list their devices.
 */
#include "devices/ort/device.h"

#include "base/signals.h"

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

const char *ort_name_in_file(zone *zone, const char *file) {
    const char *name = after(after(after(basename(file), "lib"), "onnxruntime_"), "providers_");
    const char *ending = strstr(name, "_plugin.");
    return zone_format(zone, "%.*s", (int)(ending ? (size_t)(ending - name) : strcspn(name, ".")),
                       name);
}

static const char *folder_of(zone *zone, const char *path) {
    return zone_format(zone, "%.*s", (int)(strrchr(path, '/') - path), path);
}

static const char *escape_glob(zone *zone, const char *text) {
    char *escaped = text ? ZONE_ARRAY(zone, char, 2 * strlen(text) + 1) : NULL;
    for (char *at = escaped; at && *text; *at++ = *text++) {
        if (strchr("*?[\\", *text)) {
            *at++ = '\\';
        }
    }
    return escaped;
}

const char *ort_runtime_beside(zone *zone, const char *file) {
    /* As in a folder of libraries, and as pip lays out the two wheels. */
    static const char *const places[] = {"", "/../onnxruntime/capi"};
    char path[PATH_MAX];
    const char *folder = realpath(file, path) ? escape_glob(zone, folder_of(zone, path)) : NULL;
    const char *runtime = NULL;
    for (size_t at = 0; folder && !runtime && at < COUNT_OF(places); at++) {
        const char *pattern = zone_format(zone, "%s%s/libonnxruntime.so.1*", folder, places[at]);
        glob_t found;
        if (pattern && glob(pattern, 0, NULL, &found) == 0) {
            runtime = zone_string(zone, found.gl_pathv[0]);
            globfree(&found);
        }
    }
    return runtime;
}

/* Those of a library's devices that were not there `before` are known to be its own. Otherwise, as
 * when another executor has loaded it, its path says so or, in old releases, its name. */
static ferry_status choose_device(ferry_device *device, const char *path, size_t before,
                                  ferry_error *error) {
    const ort_api *api = &device->api;
    ort_provider *provider = &device->provider;
    const OrtEpDevice *const *all = NULL;
    size_t count = 0;
    ORT_TRY(api, GetEpDevices(device->environment, &all, &count));
    for (size_t at = 0; at < count; at++) {
        const char *source = api->GetKeyValue(api->EpDevice_EpMetadata(all[at]), "library_path");
        bool own =
            at >= before || (source ? strcmp(source, path) == 0
                                    : ort_provider_is(provider, api->EpDevice_EpName(all[at])));
        ferry_device_kind kind = api->HardwareDevice_Type(api->EpDevice_Device(all[at]));
        if (own && kind <= FERRY_KIND_NPU && (!provider->plugin_device || kind > provider->kind)) {
            provider->plugin_device = all[at];
            provider->kind = kind;
        }
    }
    return FERRY_OK;
}

ferry_status ort_load_provider(ferry_device *device, const char *file, const char **full_name,
                               ferry_error *error) {
    const ort_api *api = &device->api;
    ort_provider *provider = &device->provider;
    char path[PATH_MAX];
    if (!realpath(file, path)) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "no provider library: %s: %s", file,
                    strerror(errno));
    }
    if (!api->RegisterExecutionProviderLibrary) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                    "ONNX Runtime is %s, and a provider library needs 1.23 or later", api->version);
    }
    /* Qualcomm's takes the name under which it is loaded, and ONNX Runtime knows it by this one. */
    char *name = zone_format(&device->zone, "%sExecutionProvider", provider->name);
    provider->folder = folder_of(&device->zone, path);
    provider->memory = NULL; /* a plugin names its own, and copies to it by itself */
    if (device->zone.failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; provider->name[at]; at++) {
        name[at] = (char)toupper((unsigned char)name[at]);
    }
    const OrtEpDevice *const *all = NULL;
    size_t before = 0;
    ORT_TRY(api, GetEpDevices(device->environment, &all, &before));
    TRY(choose_device(device, path, before, error));
    if (!provider->plugin_device) {
        /* It stays until the process's last user of ONNX Runtime lets go. */
        sigset_t signals = signals_block();
        OrtStatus *result = api->RegisterExecutionProviderLibrary(device->environment, name, path);
        signals_restore(&signals);
        if (ort_check(api, result, FERRY_ERROR_UNSUPPORTED, error) != FERRY_OK) {
            return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                        "ONNX Runtime cannot load %s as a provider: %s", file, error->message);
        }
        TRY(choose_device(device, path, before, error));
    }
    if (!provider->plugin_device) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "the provider in %s finds no device to run on",
                    file);
    }
    *full_name = api->EpDevice_EpName(provider->plugin_device);
    return FERRY_OK;
}
