/* Runs hand-made regions straight on a GPU plugin's driver, and compares what they write with the
 * reference kernels. All are prepared before any runs, so that the plugin builds one program. */
#ifndef FERRY_TESTS_SUPPORT_GPU_RIG_H
#define FERRY_TESTS_SUPPORT_GPU_RIG_H

#include "devices/devices.h"
#include "tests/support/test.h"
#include "tests/support/trial.h"

typedef struct gpu_rig {
    test_hooks hooks;
    zone zone;
    device_set set;
    const device *device;
    /* Bytes on each side of every buffer that must not change. With none, each allocation is exact,
     * for a simulator that checks bounds. */
    ferry_type float_type; /* of the cases that are added from now on */
    size_t guard;
    bool compile_only;
    VECTOR(struct gpu_job *) jobs;
} gpu_rig;

/* `options` has spaces between, and may be NULL. The rig must not move. */
ferry_status rig_try_open(gpu_rig *rig, const char *device, const char *options,
                          ferry_error *error);
void rig_open(gpu_rig *rig, const char *device, const char *options);
/* Also asserts that the plugin has freed all that it allocated. */
void rig_close(gpu_rig *rig);

/* Whether the devices run this op, or the op that starts this row, as its decomposition. */
bool gpu_decomposes(const char *op);
/* Its nodes make one region if it has inner buffers or is `fused`, and otherwise one each. */
trial *rig_add(gpu_rig *rig, const char *name, bool fused);
/* Adds a row in the notation of diagnostics/cases.h. Gives NULL, and adds nothing, if the device
 * refuses the row's types. */
trial *rig_add_case(gpu_rig *rig, const char *row);
/* Runs and checks all that was added, and forgets it. */
void rig_run(gpu_rig *rig);
/* The same for one job that has an index out of range: the results must still be the references',
 * and the failure, which holds `words`, must last until the queues are drained and no longer. */
void rig_run_faulty(gpu_rig *rig, const char *words);

#endif
