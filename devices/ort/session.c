/* ONNX Runtime's environment and sessions, set up to be silent and to sleep when idle. */
#include "devices/ort/device.h"

#include "base/signals.h"

/* Every failure also comes back as a call's result. */
static void discard_message(void *context, OrtLoggingLevel level, const char *category,
                            const char *logger, const char *place, const char *message) {
    (void)context, (void)level, (void)category, (void)logger, (void)place, (void)message;
}

static ferry_status create_environment(ferry_device *device, OrtThreadingOptions *threading,
                                       ferry_error *error) {
    const ort_api *api = &device->api;
    ORT_TRY(api, SetGlobalIntraOpNumThreads(threading, device->threads));
    ORT_TRY(api, SetGlobalInterOpNumThreads(threading, 1));
    ORT_TRY(api, SetGlobalSpinControl(threading, 0));
    ORT_TRY(api, CreateEnvWithCustomLoggerAndGlobalThreadPools(discard_message, NULL,
                                                               ORT_FATAL_MESSAGES, "ferry",
                                                               threading, &device->environment));
    ORT_TRY(api, DisableTelemetryEvents(device->environment));
    ORT_TRY(api, CreateMemoryInfo("Cpu", ORT_DEVICE_ALLOCATOR, 0, ORT_DEFAULT_MEMORY,
                                  &device->host_memory));
    return FERRY_OK;
}

ferry_status ort_start_environment(ferry_device *device, ferry_error *error) {
    OrtThreadingOptions *threading = NULL;
    ORT_TRY(&device->api, CreateThreadingOptions(&threading));
    sigset_t signals = signals_block();
    ferry_status status = create_environment(device, threading, error);
    signals_restore(&signals);
    device->api.ReleaseThreadingOptions(threading);
    return status;
}

ferry_status ort_make_options(ferry_device *device, const char *full_name, ferry_error *error) {
    const ort_api *api = &device->api;
    ORT_TRY(api, CreateSessionOptions(&device->options));
    OrtSessionOptions *options = device->options;
    ORT_TRY(api, SetSessionLogSeverityLevel(options, ORT_FATAL_MESSAGES));
    /* The higher levels put approximations in place of what the model says. */
    ORT_TRY(api, SetSessionGraphOptimizationLevel(options, ORT_BASIC_REWRITES));
    if (device->own_threads) {
        ORT_TRY(api, SetIntraOpNumThreads(options, device->threads));
        ORT_TRY(api, AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
    } else {
        ORT_TRY(api, DisablePerSessionThreads(options));
    }
    if (!device->provider.append) {
        return FERRY_OK;
    }
    ORT_TRY(api, AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
    sigset_t signals = signals_block();
    const OrtEpDevice *plugin = device->provider.plugin_device;
    OrtStatus *result =
        plugin ? api->SessionOptionsAppendExecutionProvider_V2(
                     options, device->environment, &plugin, 1, ORT_UNPACK(&device->pairs))
               : device->provider.append(api, options, full_name, &device->pairs);
    signals_restore(&signals);
    /* Its own words may blame a library for what is the fault of an option. */
    return ort_check(api, result, FERRY_ERROR_UNSUPPORTED, error) == FERRY_OK
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_UNSUPPORTED,
                      "the provider %s lacks its hardware or libraries, or rejects an option: %s",
                      device->provider.name, error->message);
}

static OrtStatus *create_session(const ferry_device *device, const void *bytes, size_t size,
                                 const char *file, OrtSession **session) {
    const ort_api *api = &device->api;
    if (!file) {
        return api->CreateSessionFromArray(device->environment, bytes, size, device->options,
                                           session);
    }
    const char *const entries[][2] = {
        {"ep.context_enable", "1"}, {"ep.context_embed_mode", "1"}, {"ep.context_file_path", file}};
    OrtSessionOptions *options = NULL;
    OrtStatus *result = api->CloneSessionOptions(device->options, &options);
    for (size_t at = 0; !result && at < COUNT_OF(entries); at++) {
        result = api->AddSessionConfigEntry(options, entries[at][0], entries[at][1]);
    }
    result = result
                 ? result
                 : api->CreateSessionFromArray(device->environment, bytes, size, options, session);
    api->ReleaseSessionOptions(options);
    return result;
}

ferry_status ort_session_open(ferry_device *device, const void *bytes, size_t size,
                              const char *file, ort_session *session, ferry_error *error) {
    const ort_api *api = &device->api;
    if (size > INT32_MAX) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "its constants pass ONNX's limit of 2 GiB");
    }
    sigset_t signals = signals_block();
    OrtStatus *result = create_session(device, bytes, size, file, &session->session);
    signals_restore(&signals);
    if (ort_check(api, result, FERRY_ERROR_UNSUPPORTED, error) != FERRY_OK) {
        return strstr(error->message, "fallback to CPU EP has been explicitly disabled")
                   ? FAIL(error, FERRY_ERROR_UNSUPPORTED, "the provider %s does not take it",
                          device->provider.name)
                   : FERRY_ERROR_UNSUPPORTED;
    }
    ORT_TRY(api, CreateIoBinding(session->session, &session->binding));
    return FERRY_OK;
}

ferry_status ort_session_bind(ferry_device *device, const ort_session *session,
                              const ort_value *value, bool output, const OrtMemoryInfo *memory,
                              void *data, ferry_error *error) {
    const ort_api *api = &device->api;
    size_t size = (size_t)ferry_shape_count(&value->shape) * ferry_type_size(value->type);
    OrtValue *tensor = NULL;
    ORT_TRY(api, CreateTensorWithDataAsOrtValue(memory, data, size, value->shape.dims,
                                                (size_t)value->shape.rank,
                                                ort_type_number(value->type), &tensor));
    OrtStatus *result =
        (output ? api->BindOutput : api->BindInput)(session->binding, value->name, tensor);
    api->ReleaseValue(tensor);
    return ort_check(api, result, FERRY_ERROR_DEVICE, error);
}

ferry_status ort_session_run(ferry_device *device, const ort_session *session, ferry_error *error) {
    ORT_TRY(&device->api, SynchronizeBoundInputs(session->binding));
    ORT_TRY(&device->api, RunWithBinding(session->session, NULL, session->binding));
    return FERRY_OK;
}

void ort_session_close(ferry_device *device, ort_session *session) {
    if (session->binding) {
        device->api.ReleaseIoBinding(session->binding);
    }
    if (session->session) {
        device->api.ReleaseSession(session->session);
    }
    *session = (ort_session){0};
}
