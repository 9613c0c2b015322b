/* Running a sample on a device, in memory of its own, with guard bytes around each binding. */
#ifndef FERRY_DIAGNOSTICS_HARNESS_H
#define FERRY_DIAGNOSTICS_HARNESS_H

#include "diagnostics/block.h"
#include "diagnostics/sample.h"

/* Start from {hooks}, and keep it for as long as the devices are open. */
typedef struct harness {
    const ferry_hooks *hooks;
    uint64_t versions; /* given out so far */
} harness;

/* A version for a binding, which neither an executor nor this harness has used. */
static inline uint64_t harness_version(harness *harness) {
    return UINT64_MAX - harness->versions++;
}

/* Two statuses that mean nothing from a driver, so that none of its failures passes for them. */
#define HARNESS_DECLINED FERRY_ERROR_PLACEMENT /* or the device has too little memory */
#define HARNESS_STRAY_WRITE FERRY_ERROR_STATE  /* to an input, or outside all bindings */

typedef enum harness_manner {
    HARNESS_FRESH,
    HARNESS_USED,  /* after launches on other values, elsewhere and then in the same place */
    HARNESS_QUEUED /* between an upload and a download, with no wait by the host */
} harness_manner;

/* Prepares and launches the region, and stores its results in the sample. Gives one of the two
 * above, FERRY_ERROR_DATA where the device reports a bad index, FERRY_ERROR_MEMORY for the host's,
 * and FERRY_ERROR_DEVICE for any other failure. */
ferry_status harness_run(harness *harness, const device *device, const sample *sample,
                         harness_manner manner, ferry_error *error);

/* As the driver's `prepare`, with the statuses above. */
ferry_status harness_prepare(const device *device, const ferry_region *region,
                             ferry_kernel **kernel, size_t *workspace_size, ferry_error *error);

#endif
