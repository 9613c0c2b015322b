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

typedef struct ort_provider {
    const char *name; /* as in `ort.provider`; ONNX Runtime's, but for case and its ending */
    /* NULL for the CPU provider, which is always there. */
    OrtStatus *(*append)(const ort_api *api, OrtSessionOptions *options, const char *name,
                         const ort_pairs *pairs);
    const char *memory; /* ONNX Runtime's name for its own memory, or NULL if it uses the host's */
    const char *device_files[3]; /* one of them exists where the kernel has a driver for its NPU */
    ferry_device_kind kind;
    bool wide;      /* computes f64 and i64 in all their bits */
    bool loses_nan; /* some of its kernels were seen to */
} ort_provider;

/* The NPUs in the order of preference, then the others, then an empty one. */
extern const ort_provider ort_providers[];

/* For a name that is not listed, a provider that ONNX Runtime is asked for by that name. */
ort_provider ort_provider_named(const char *name);
bool ort_provider_has_hardware(const ort_provider *provider);

/* Adds the options that keep f32 exact, where the user has not set them, and sets the provider's
 * kind by the device that they choose. False when out of memory. */
bool ort_provider_settle(ort_provider *provider, zone *zone, ort_pairs *pairs);

/* Gives the name under which this build of ONNX Runtime has the provider. */
ferry_status ort_provider_find(const ort_api *api, const ort_provider *provider, zone *zone,
                               const char **full_name, ferry_error *error);

#endif
