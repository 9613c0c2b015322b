/* Running a sample on a device, in memory of its own, with guard bytes around each binding. */
#ifndef FERRY_DIAGNOSTICS_RIG_H
#define FERRY_DIAGNOSTICS_RIG_H

#include "diagnostics/block.h"
#include "diagnostics/sample.h"

/* Start from {hooks}, and keep it for as long as the devices are open. */
typedef struct rig {
    const ferry_hooks *hooks;
    uint64_t versions; /* given out so far */
} rig;

/* A version for a binding, which neither an executor nor this rig has used. */
static inline uint64_t rig_version(rig *rig) {
    return UINT64_MAX - rig->versions++;
}

/* Two statuses that mean nothing from a driver, so that none of its failures passes for them. */
#define RIG_DECLINED FERRY_ERROR_PLACEMENT /* or the device has too little memory */
#define RIG_STRAY_WRITE FERRY_ERROR_STATE  /* to an input, or outside all bindings */

typedef enum rig_manner {
    RIG_FRESH,
    RIG_USED,  /* after launches on other values, elsewhere and then in the same place */
    RIG_QUEUED /* between an upload and a download, with no wait by the host */
} rig_manner;

/* Prepares and launches the region, and stores its results in the sample. Gives one of the two
 * above, FERRY_ERROR_DATA where the device reports a bad index, FERRY_ERROR_MEMORY for the host's,
 * and FERRY_ERROR_DEVICE for any other failure. */
ferry_status rig_run(rig *rig, const device *device, const sample *sample, rig_manner manner,
                     ferry_error *error);

/* As the driver's `prepare`, with the statuses above. */
ferry_status rig_prepare(const device *device, const ferry_region *region, ferry_kernel **kernel,
                         size_t *workspace_size, ferry_error *error);

#endif
