#include "devices/ort/providers.h"

#include <strings.h>
#include <unistd.h>

#define NAME_ENDING "ExecutionProvider"
#define UNPACK(pairs) (pairs)->keys.items, (pairs)->values.items, (pairs)->keys.count

bool ort_pairs_add(zone *zone, ort_pairs *pairs, const char *key, const char *value) {
    return VECTOR_PUSH(zone, &pairs->keys, zone_string(zone, key)) &&
           VECTOR_PUSH(zone, &pairs->values, zone_string(zone, value)) && !zone->failed;
}

const char *ort_pairs_find(const ort_pairs *pairs, const char *key) {
    for (size_t at = pairs->keys.count; at-- > 0;) {
        if (strcmp(pairs->keys.items[at], key) == 0) {
            return pairs->values.items[at];
        }
    }
    return NULL;
}

/* ---- Adding a provider to a session's options ---- */

static OrtStatus *append_by_name(const ort_api *api, OrtSessionOptions *options, const char *name,
                                 const ort_pairs *pairs) {
    return api->SessionOptionsAppendExecutionProvider(options, name, UNPACK(pairs));
}

/* Older releases know it by its short name alone. */
static OrtStatus *append_qnn(const ort_api *api, OrtSessionOptions *options, const char *name,
                             const ort_pairs *pairs) {
    (void)name;
    return append_by_name(api, options, "QNN", pairs);
}

static OrtStatus *append_openvino(const ort_api *api, OrtSessionOptions *options, const char *name,
                                  const ort_pairs *pairs) {
    (void)name;
    return api->SessionOptionsAppendExecutionProvider_OpenVINO_V2(options, UNPACK(pairs));
}

static OrtStatus *append_vitisai(const ort_api *api, OrtSessionOptions *options, const char *name,
                                 const ort_pairs *pairs) {
    (void)name;
    return api->SessionOptionsAppendExecutionProvider_VitisAI(options, UNPACK(pairs));
}

static OrtStatus *append_cann(const ort_api *api, OrtSessionOptions *options, const char *name,
                              const ort_pairs *pairs) {
    (void)name;
    OrtCANNProviderOptions *own = NULL;
    OrtStatus *result = api->CreateCANNProviderOptions(&own);
    if (!result) {
        result = api->UpdateCANNProviderOptions(own, UNPACK(pairs));
        result = result ? result : api->SessionOptionsAppendExecutionProvider_CANN(options, own);
        api->ReleaseCANNProviderOptions(own);
    }
    return result;
}

static OrtStatus *append_cuda(const ort_api *api, OrtSessionOptions *options, const char *name,
                              const ort_pairs *pairs) {
    (void)name;
    OrtCUDAProviderOptionsV2 *own = NULL;
    OrtStatus *result = api->CreateCUDAProviderOptions(&own);
    if (!result) {
        result = api->UpdateCUDAProviderOptions(own, UNPACK(pairs));
        result = result ? result : api->SessionOptionsAppendExecutionProvider_CUDA_V2(options, own);
        api->ReleaseCUDAProviderOptions(own);
    }
    return result;
}

/* ---- The providers ---- */

const ort_provider ort_providers[] = {
    {"cann", append_cann, "Cann", .kind = FERRY_KIND_NPU, .device_files = {"/dev/davinci_manager"}},
    {"qnn", append_qnn, .kind = FERRY_KIND_NPU,
     .device_files = {"/dev/fastrpc-cdsp", "/dev/adsprpc-smd"}},
    {"openvino", append_openvino, .kind = FERRY_KIND_NPU, .device_files = {"/dev/accel"},
     .loses_nan = true},
    {"vitisai", append_vitisai, .kind = FERRY_KIND_NPU, .device_files = {"/dev/accel", "/dev/dpu"}},
    {"cuda", append_cuda, "Cuda", .kind = FERRY_KIND_GPU, .wide = true},
    {"cpu", .kind = FERRY_KIND_CPU, .wide = true},
    {0}};

ort_provider ort_provider_named(const char *name) {
    for (const ort_provider *provider = ort_providers; provider->name; provider++) {
        if (strcasecmp(provider->name, name) == 0) {
            return *provider;
        }
    }
    return (ort_provider){.name = name, .kind = FERRY_KIND_CPU, .append = append_by_name};
}

bool ort_provider_has_hardware(const ort_provider *provider) {
    for (const char *const *file = provider->device_files; *file; file++) {
        if (access(*file, F_OK) == 0) {
            return true;
        }
    }
    return false;
}

static bool suggest(zone *zone, ort_pairs *pairs, const char *key, const char *value) {
    return ort_pairs_find(pairs, key) || ort_pairs_add(zone, pairs, key, value);
}

static ferry_device_kind kind_named_in(const char *device, const char *npu) {
    return strcasestr(device, npu)     ? FERRY_KIND_NPU
           : strcasestr(device, "gpu") ? FERRY_KIND_GPU
                                       : FERRY_KIND_CPU;
}

static bool settle_openvino(ort_provider *provider, zone *zone, ort_pairs *pairs) {
    const char *device = ort_pairs_find(pairs, "device_type");
    provider->kind = device ? kind_named_in(device, "npu") : FERRY_KIND_NPU;
    return suggest(zone, pairs, "device_type", "NPU") &&
           (provider->kind == FERRY_KIND_NPU || suggest(zone, pairs, "precision", "FP32"));
}

static bool settle_qnn(ort_provider *provider, zone *zone, ort_pairs *pairs) {
    const char *path = ort_pairs_find(pairs, "backend_path");
    const char *backend = path ? basename(path) : ort_pairs_find(pairs, "backend_type");
    provider->kind = backend ? kind_named_in(backend, "htp") : FERRY_KIND_NPU;
    return (backend || suggest(zone, pairs, "backend_path", "libQnnHtp.so")) &&
           suggest(zone, pairs, "enable_htp_fp16_precision", "0") &&
           suggest(zone, pairs, "offload_graph_io_quantization", "0");
}

bool ort_provider_settle(ort_provider *provider, zone *zone, ort_pairs *pairs) {
    if (provider->append == append_openvino) {
        return settle_openvino(provider, zone, pairs);
    }
    if (provider->append == append_qnn) {
        return settle_qnn(provider, zone, pairs);
    }
    if (provider->append == append_cann) {
        /* It would otherwise leave a file for each model in the working folder. */
        return suggest(zone, pairs, "precision_mode", "must_keep_origin_dtype") &&
               suggest(zone, pairs, "dump_om_model", "0");
    }
    return provider->append != append_cuda || suggest(zone, pairs, "use_tf32", "0");
}

ferry_status ort_provider_find(const ort_api *api, const ort_provider *provider, zone *zone,
                               const char **full_name, ferry_error *error) {
    char **names = NULL;
    int count = 0;
    ORT_TRY(api, GetAvailableProviders(&names, &count));
    *full_name = NULL;
    error_format(error, FERRY_ERROR_UNSUPPORTED,
                 "this build of ONNX Runtime %s lacks the provider '%s'; it has", api->version,
                 provider->name);
    for (int at = 0; at < count; at++) {
        const char *ending = strstr(names[at], NAME_ENDING);
        size_t length = ending ? (size_t)(ending - names[at]) : strlen(names[at]);
        if (length == strlen(provider->name) && !strncasecmp(names[at], provider->name, length)) {
            *full_name = zone_string(zone, names[at]);
        }
        error_format(error, FERRY_ERROR_UNSUPPORTED, "%s%s %.*s", error->message, at ? "," : "",
                     (int)length, names[at]);
    }
    ORT_TRY(api, ReleaseAvailableProviders(names, count));
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    return *full_name ? FERRY_OK : FERRY_ERROR_UNSUPPORTED;
}
