#include "devices/ort/providers.h"

#include <strings.h>
#include <unistd.h>

#define NAME_ENDING "ExecutionProvider"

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
    return api->SessionOptionsAppendExecutionProvider(options, name, ORT_UNPACK(pairs));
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
    return api->SessionOptionsAppendExecutionProvider_OpenVINO_V2(options, ORT_UNPACK(pairs));
}

static OrtStatus *append_vitisai(const ort_api *api, OrtSessionOptions *options, const char *name,
                                 const ort_pairs *pairs) {
    (void)name;
    return api->SessionOptionsAppendExecutionProvider_VitisAI(options, ORT_UNPACK(pairs));
}

static OrtStatus *append_cann(const ort_api *api, OrtSessionOptions *options, const char *name,
                              const ort_pairs *pairs) {
    (void)name;
    OrtCANNProviderOptions *own = NULL;
    OrtStatus *result = api->CreateCANNProviderOptions(&own);
    if (!result) {
        result = api->UpdateCANNProviderOptions(own, ORT_UNPACK(pairs));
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
        result = api->UpdateCUDAProviderOptions(own, ORT_UNPACK(pairs));
        result = result ? result : api->SessionOptionsAppendExecutionProvider_CUDA_V2(options, own);
        api->ReleaseCUDAProviderOptions(own);
    }
    return result;
}

/* ---- Ferry's defaults, which keep f32 exact where a provider can ---- */

static bool suggest(zone *zone, ort_pairs *pairs, const char *key, const char *value) {
    return ort_pairs_find(pairs, key) || ort_pairs_add(zone, pairs, key, value);
}

static ferry_device_kind kind_named_in(const char *device, const char *npu) {
    return strcasestr(device, npu)     ? FERRY_KIND_NPU
           : strcasestr(device, "gpu") ? FERRY_KIND_GPU
                                       : FERRY_KIND_CPU;
}

static bool configure_openvino(ort_provider *provider, const ort_api *api, zone *zone,
                               ort_pairs *pairs) {
    (void)api;
    if (provider->plugin_device) {
        return true; /* ONNX Runtime has chosen its device */
    }
    const char *device = ort_pairs_find(pairs, "device_type");
    provider->kind = device ? kind_named_in(device, "npu") : FERRY_KIND_NPU;
    return suggest(zone, pairs, "device_type", "NPU") &&
           (provider->kind == FERRY_KIND_NPU || suggest(zone, pairs, "precision", "FP32"));
}

#if defined(__aarch64__) || defined(__arm__)
#define MAY_HAVE_HEXAGON true
#else
#define MAY_HAVE_HEXAGON false
#endif
/* The Snapdragon 8 Gen 3. Left to itself, the emulator stands for a chip that has no floats. */
#define EMULATED_SOC "57"

static bool configure_qnn(ort_provider *provider, const ort_api *api, zone *zone,
                          ort_pairs *pairs) {
    (void)api;
    const char *path = ort_pairs_find(pairs, "backend_path");
    const char *backend = path ? basename(path) : ort_pairs_find(pairs, "backend_type");
    provider->kind = backend ? kind_named_in(backend, "htp") : FERRY_KIND_NPU;
    provider->emulated = provider->kind == FERRY_KIND_NPU && !MAY_HAVE_HEXAGON;
    const char *beside =
        zone_format(zone, "%s/libQnnHtp.so", provider->folder ? provider->folder : "");
    return beside &&
           (backend ||
            suggest(zone, pairs, "backend_path",
                    provider->folder && access(beside, F_OK) == 0 ? beside : basename(beside))) &&
           (!provider->emulated || suggest(zone, pairs, "soc_model", EMULATED_SOC)) &&
           suggest(zone, pairs, "enable_htp_fp16_precision", "0") &&
           suggest(zone, pairs, "offload_graph_io_quantization", "0");
}

/* CANN rejects every option that its release does not know. */
static bool cann_knows(const ort_api *api, const char *key, const char *value) {
    OrtCANNProviderOptions *own = NULL;
    OrtStatus *result = api->CreateCANNProviderOptions(&own);
    if (!result) {
        result = api->UpdateCANNProviderOptions(own, &key, &value, 1);
        api->ReleaseCANNProviderOptions(own);
    }
    ferry_error ignored;
    return ort_check(api, result, FERRY_ERROR_ARGUMENT, &ignored) == FERRY_OK;
}

/* Without `enable_cann_subgraph` it claims ops that it lacks; releases from before that option act
 * as with it. With `dump_om_model`, it leaves a file for each model in the working folder. */
static bool configure_cann(ort_provider *provider, const ort_api *api, zone *zone,
                           ort_pairs *pairs) {
    return suggest(zone, pairs, "precision_mode", "must_keep_origin_dtype") &&
           suggest(zone, pairs, "dump_om_model", "0") &&
           (provider->plugin_device || !cann_knows(api, "enable_cann_subgraph", "1") ||
            suggest(zone, pairs, "enable_cann_subgraph", "1"));
}

static bool configure_cuda(ort_provider *provider, const ort_api *api, zone *zone,
                           ort_pairs *pairs) {
    (void)provider, (void)api;
    return suggest(zone, pairs, "use_tf32", "0");
}

/* ---- The providers ---- */

const ort_provider ort_providers[] = {
    {"cann", append_cann, configure_cann, "Cann", .kind = FERRY_KIND_NPU,
     .device_files = {"/dev/davinci_manager"}, .builds_late = true},
    {"qnn", append_qnn, configure_qnn, .kind = FERRY_KIND_NPU,
     .device_files = {"/dev/fastrpc-cdsp", "/dev/adsprpc-smd"}, .inexact_op = "sigmoid"},
    {"openvino", append_openvino, configure_openvino, .kind = FERRY_KIND_NPU,
     .device_files = {"/dev/accel"}},
    {"vitisai", append_vitisai, .kind = FERRY_KIND_NPU, .device_files = {"/dev/accel", "/dev/dpu"}},
    {"cuda", append_cuda, configure_cuda, "Cuda", .kind = FERRY_KIND_GPU, .wide = true},
    {"cpu", .kind = FERRY_KIND_CPU, .wide = true},
    {0}};

ort_provider ort_provider_named(const char *name) {
    for (const ort_provider *provider = ort_providers; provider->name; provider++) {
        if (strcasecmp(provider->name, name) == 0) {
            return *provider;
        }
    }
    return (ort_provider){
        .name = name, .kind = FERRY_KIND_CPU, .append = append_by_name, .builds_late = true};
}

bool ort_provider_has_hardware(const ort_provider *provider) {
    for (const char *const *file = provider->device_files; *file; file++) {
        if (access(*file, F_OK) == 0) {
            return true;
        }
    }
    return false;
}

static size_t short_length(const char *full_name) {
    const char *ending = strstr(full_name, NAME_ENDING);
    return ending ? (size_t)(ending - full_name) : strlen(full_name);
}

bool ort_provider_is(const ort_provider *provider, const char *full_name) {
    size_t length = short_length(full_name);
    return length == strlen(provider->name) && !strncasecmp(full_name, provider->name, length);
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
        if (ort_provider_is(provider, names[at])) {
            *full_name = zone_string(zone, names[at]);
        }
        error_format(error, FERRY_ERROR_UNSUPPORTED, "%s%s %.*s", error->message, at ? "," : "",
                     (int)short_length(names[at]), names[at]);
    }
    ORT_TRY(api, ReleaseAvailableProviders(names, count));
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    return *full_name ? FERRY_OK : FERRY_ERROR_UNSUPPORTED;
}
