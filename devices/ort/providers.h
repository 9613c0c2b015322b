/* What differs between execution providers. */
#ifndef FERRY_DEVICES_ORT_PROVIDERS_H
#define FERRY_DEVICES_ORT_PROVIDERS_H

#include "base/zone.h"
#include "devices/ort/api.h"

/* A provider's own options. */
typedef struct ort_pairs {
    VECTOR(const char *) keys, values;
} ort_pairs;

bool ort_pairs_add(zone *zone, ort_pairs *pairs, const char *key, const char *value);
const char *ort_pairs_find(const ort_pairs *pairs, const char *key);

#define ORT_UNPACK(pairs) (pairs)->keys.items, (pairs)->values.items, (pairs)->keys.count

typedef struct ort_provider ort_provider;
struct ort_provider {
    const char *name; /* as in `ort.provider`; ONNX Runtime's, but for case and its ending */
    /* NULL for the CPU provider, which is always there. */
    OrtStatus *(*append)(const ort_api *api, OrtSessionOptions *options, const char *name,
                         const ort_pairs *pairs);
    /* Adds Ferry's defaults to the options, and sets `kind` and `emulated` by the device that they
     * choose. False when out of memory. It may be NULL. */
    bool (*configure)(ort_provider *provider, const ort_api *api, zone *zone, ort_pairs *pairs);
    const char *memory; /* ONNX Runtime's name for its own memory, or NULL if it uses the host's */
    const char *device_files[3]; /* one of them exists where the kernel has a driver for its NPU */
    const char *inexact_op;      /* one that `ferry conform` found outside its tolerance */
    ferry_device_kind kind;
    bool wide;        /* computes f64 and i64 in all their bits */
    bool emulated;    /* its vendor's software stands in for the hardware */
    bool builds_late; /* it accepts any graph, and builds it at the first run */
    /* For a provider that is a plugin of ONNX Runtime; otherwise NULL. */
    const char *folder;
    const OrtEpDevice *plugin_device;
};

/* The NPUs in the order of preference, then the others, then an empty one. */
extern const ort_provider ort_providers[];

/* For a name that is not listed, a provider that ONNX Runtime is asked for by that name. */
ort_provider ort_provider_named(const char *name);
bool ort_provider_has_hardware(const ort_provider *provider);

/* Whether ONNX Runtime's name, such as QNNExecutionProvider, is this provider's. */
bool ort_provider_is(const ort_provider *provider, const char *full_name);

/* Gives the name under which this build of ONNX Runtime has the provider. */
ferry_status ort_provider_find(const ort_api *api, const ort_provider *provider, zone *zone,
                               const char **full_name, ferry_error *error);

#endif
