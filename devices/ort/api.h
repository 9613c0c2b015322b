/* ONNX Runtime's C API, as a table that is filled at run time. */
#ifndef FERRY_DEVICES_ORT_API_H
#define FERRY_DEVICES_ORT_API_H

#include "base/error.h"
#include "devices/ort/functions.h"

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtCANNProviderOptions OrtCANNProviderOptions;
typedef struct OrtCUDAProviderOptionsV2 OrtCUDAProviderOptionsV2;
typedef struct OrtEnv OrtEnv;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtHardwareDevice OrtHardwareDevice;
typedef struct OrtIoBinding OrtIoBinding;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtThreadingOptions OrtThreadingOptions;
typedef struct OrtValue OrtValue;

/* Its enumerations, and the values of theirs that the plugin passes. */
typedef int GraphOptimizationLevel, ONNXTensorElementDataType, OrtAllocatorType, OrtLoggingLevel,
    OrtMemType;
typedef unsigned OrtHardwareDeviceType; /* numbered as ferry_device_kind is */
enum {
    ORT_DEVICE_ALLOCATOR = 0,
    ORT_DEFAULT_MEMORY = 0,
    ORT_BASIC_REWRITES = 1,
    ORT_FATAL_MESSAGES = 4
};

typedef void (*OrtLoggingFunction)(void *, OrtLoggingLevel, const char *, const char *,
                                   const char *, const char *);

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration's parts take none */
#define ORT_MEMBER(slot, result, name, parameters) result(*name) parameters;

typedef struct ort_api {
    const char *version;
    ORT_FUNCTIONS(ORT_MEMBER)
    ORT_PLUGIN_FUNCTIONS(ORT_MEMBER) /* NULL in a release that is too old for them */
} ort_api;

/* With no `file`, the system's library. A failure is FERRY_ERROR_UNSUPPORTED. */
ferry_status ort_load(const char *file, ort_api *api, ferry_error *error);

/* Consumes a call's result. A failure becomes `status`, with ONNX Runtime's words on one line. */
ferry_status ort_check(const ort_api *api, OrtStatus *result, ferry_status status,
                       ferry_error *error);

/* Returns FERRY_ERROR_DEVICE from the caller, whose `error` it uses, when the call fails. */
#define ORT_TRY(api, call) TRY(ort_check((api), (api)->call, FERRY_ERROR_DEVICE, error))

#endif
