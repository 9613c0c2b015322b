/* The functions of ONNX Runtime that the plugin calls: each one's slot in the table that the
 * library hands out, its result, its name and its parameters. Slots never move between releases,
 * so the plugin builds without ONNX Runtime. tests/ort/header.sh checks this list against its
 * header.
 */
#ifndef FERRY_DEVICES_ORT_FUNCTIONS_H
#define FERRY_DEVICES_ORT_FUNCTIONS_H

/* Keys, values and their number. */
#define ORT_PAIRS const char *const *, const char *const *, size_t

#define ORT_FUNCTIONS(X)                                                                           \
    X(2, const char *, GetErrorMessage, (const OrtStatus *))                                       \
    X(93, void, ReleaseStatus, (OrtStatus *))                                                      \
    X(121, OrtStatus *, CreateThreadingOptions, (OrtThreadingOptions **))                          \
    X(147, OrtStatus *, SetGlobalIntraOpNumThreads, (OrtThreadingOptions *, int))                  \
    X(148, OrtStatus *, SetGlobalInterOpNumThreads, (OrtThreadingOptions *, int))                  \
    X(149, OrtStatus *, SetGlobalSpinControl, (OrtThreadingOptions *, int))                        \
    X(122, void, ReleaseThreadingOptions, (OrtThreadingOptions *))                                 \
    X(151, OrtStatus *, CreateEnvWithCustomLoggerAndGlobalThreadPools,                             \
      (OrtLoggingFunction, void *, OrtLoggingLevel, const char *, const OrtThreadingOptions *,     \
       OrtEnv **))                                                                                 \
    X(6, OrtStatus *, DisableTelemetryEvents, (const OrtEnv *))                                    \
    X(92, void, ReleaseEnv, (OrtEnv *))                                                            \
    X(125, OrtStatus *, GetAvailableProviders, (char ***, int *))                                  \
    X(126, OrtStatus *, ReleaseAvailableProviders, (char **, int))                                 \
    X(10, OrtStatus *, CreateSessionOptions, (OrtSessionOptions **))                               \
    X(12, OrtStatus *, CloneSessionOptions, (const OrtSessionOptions *, OrtSessionOptions **))     \
    X(120, OrtStatus *, DisablePerSessionThreads, (OrtSessionOptions *))                           \
    X(24, OrtStatus *, SetIntraOpNumThreads, (OrtSessionOptions *, int))                           \
    X(22, OrtStatus *, SetSessionLogSeverityLevel, (OrtSessionOptions *, int))                     \
    X(23, OrtStatus *, SetSessionGraphOptimizationLevel,                                           \
      (OrtSessionOptions *, GraphOptimizationLevel))                                               \
    X(130, OrtStatus *, AddSessionConfigEntry, (OrtSessionOptions *, const char *, const char *))  \
    X(100, void, ReleaseSessionOptions, (OrtSessionOptions *))                                     \
    X(216, OrtStatus *, SessionOptionsAppendExecutionProvider,                                     \
      (OrtSessionOptions *, const char *, ORT_PAIRS))                                              \
    X(275, OrtStatus *, SessionOptionsAppendExecutionProvider_OpenVINO_V2,                         \
      (OrtSessionOptions *, ORT_PAIRS))                                                            \
    X(276, OrtStatus *, SessionOptionsAppendExecutionProvider_VitisAI,                             \
      (OrtSessionOptions *, ORT_PAIRS))                                                            \
    X(205, OrtStatus *, CreateCUDAProviderOptions, (OrtCUDAProviderOptionsV2 **))                  \
    X(206, OrtStatus *, UpdateCUDAProviderOptions, (OrtCUDAProviderOptionsV2 *, ORT_PAIRS))        \
    X(204, OrtStatus *, SessionOptionsAppendExecutionProvider_CUDA_V2,                             \
      (OrtSessionOptions *, const OrtCUDAProviderOptionsV2 *))                                     \
    X(208, void, ReleaseCUDAProviderOptions, (OrtCUDAProviderOptionsV2 *))                         \
    X(221, OrtStatus *, CreateCANNProviderOptions, (OrtCANNProviderOptions **))                    \
    X(222, OrtStatus *, UpdateCANNProviderOptions, (OrtCANNProviderOptions *, ORT_PAIRS))          \
    X(220, OrtStatus *, SessionOptionsAppendExecutionProvider_CANN,                                \
      (OrtSessionOptions *, const OrtCANNProviderOptions *))                                       \
    X(224, void, ReleaseCANNProviderOptions, (OrtCANNProviderOptions *))                           \
    X(8, OrtStatus *, CreateSessionFromArray,                                                      \
      (const OrtEnv *, const void *, size_t, const OrtSessionOptions *, OrtSession **))            \
    X(95, void, ReleaseSession, (OrtSession *))                                                    \
    X(68, OrtStatus *, CreateMemoryInfo,                                                           \
      (const char *, OrtAllocatorType, int, OrtMemType, OrtMemoryInfo **))                         \
    X(94, void, ReleaseMemoryInfo, (OrtMemoryInfo *))                                              \
    X(131, OrtStatus *, CreateAllocator,                                                           \
      (const OrtSession *, const OrtMemoryInfo *, OrtAllocator **))                                \
    X(75, OrtStatus *, AllocatorAlloc, (OrtAllocator *, size_t, void **))                          \
    X(76, OrtStatus *, AllocatorFree, (OrtAllocator *, void *))                                    \
    X(132, void, ReleaseAllocator, (OrtAllocator *))                                               \
    X(49, OrtStatus *, CreateTensorWithDataAsOrtValue,                                             \
      (const OrtMemoryInfo *, void *, size_t, const int64_t *, size_t, ONNXTensorElementDataType,  \
       OrtValue **))                                                                               \
    X(96, void, ReleaseValue, (OrtValue *))                                                        \
    X(134, OrtStatus *, CreateIoBinding, (OrtSession *, OrtIoBinding **))                          \
    X(136, OrtStatus *, BindInput, (OrtIoBinding *, const char *, const OrtValue *))               \
    X(137, OrtStatus *, BindOutput, (OrtIoBinding *, const char *, const OrtValue *))              \
    X(202, OrtStatus *, SynchronizeBoundInputs, (OrtIoBinding *))                                  \
    X(133, OrtStatus *, RunWithBinding,                                                            \
      (OrtSession *, const OrtRunOptions *, const OrtIoBinding *))                                 \
    X(135, void, ReleaseIoBinding, (OrtIoBinding *))

/* For providers that are plugins, from release 1.23. */
#define ORT_PLUGIN_FUNCTIONS(X)                                                                    \
    X(301, OrtStatus *, RegisterExecutionProviderLibrary, (OrtEnv *, const char *, const char *))  \
    X(303, OrtStatus *, GetEpDevices, (const OrtEnv *, const OrtEpDevice *const **, size_t *))     \
    X(312, const char *, EpDevice_EpName, (const OrtEpDevice *))                                   \
    X(314, const OrtKeyValuePairs *, EpDevice_EpMetadata, (const OrtEpDevice *))                   \
    X(297, const char *, GetKeyValue, (const OrtKeyValuePairs *, const char *))                    \
    X(316, const OrtHardwareDevice *, EpDevice_Device, (const OrtEpDevice *))                      \
    X(307, OrtHardwareDeviceType, HardwareDevice_Type, (const OrtHardwareDevice *))                \
    X(304, OrtStatus *, SessionOptionsAppendExecutionProvider_V2,                                  \
      (OrtSessionOptions *, OrtEnv *, const OrtEpDevice *const *, size_t, ORT_PAIRS))

#endif
