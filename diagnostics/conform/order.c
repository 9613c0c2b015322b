/* The contract: the order of queued work, and events. What a kernel gives in a queue is compared
 * with what it gives when waited for, so a kernel that is merely wrong fails none of these. */
#include "diagnostics/conform/lab.h"

#include <string.h>

/* Kernels whose result has the shape of their first input. */
static const char *const chain_rows[] = {"add [16384] [16384]",
                                         "sub [16384] [16384]",
                                         "mul [16384] [16384](0.5,1.5)",
                                         "matmul [128,128] [128,128](-0.15,0.15) : 0 0",
                                         "neg [16384]",
                                         "copy [16384]",
                                         "relu [16384]",
                                         "tanh [16384]",
                                         "softmax [128,128] : 1",
                                         "conv [1,4,4096] [4,4,1] : [1] [0] [0] [1] 1",
                                         NULL};

static const lab_plan copies_alone = {0};
static const lab_plan any_kernel = {chain_rows, VARIANT_PLAIN, false, false};
static const lab_plan one_kernel = {chain_rows, VARIANT_PLAIN, true, false};
static const lab_plan shared_kernel = {chain_rows, VARIANT_PLAIN, true, true};

static ferry_status expect(const lab *lab, const void *got, const void *expected,
                           const char *what) {
    return suite_expect(lab->suite, got, expected, lab->size, what);
}

/* What the kernel makes of `input` when each call is waited for. It uses the first two slots. */
static ferry_status run_slowly(lab *lab, const void *input, void *result) {
    lab->slots[0].version = rig_version(&lab->suite->rig);
    TRY(block_write(&lab->block, &lab->slots[0], input, lab->error));
    TRY(lab->has_kernel ? lab_launch(lab, 0, 1) : FERRY_OK);
    TRY(device_settle(lab->device, lab->error));
    return block_read(&lab->block, &lab->slots[lab->has_kernel], result, lab->error);
}

/* ---- Queues ---- */

static ferry_status run_copies_in_order(lab *lab) {
    for (size_t at = 0; at < LAB_SLOTS; at++) {
        TRY(lab_upload(lab, at, lab->sent[at]));
        TRY(lab_upload(lab, 0, lab->sent[at]));
    }
    TRY(device_settle(lab->device, lab->error));
    TRY(lab_download(lab, lab->got[0], 0));
    for (size_t at = 0; at < LAB_SLOTS - 1; at++) {
        TRY(lab_download(lab, lab->got[1], at));
    }
    TRY(device_settle(lab->device, lab->error));
    TRY(expect(lab, lab->got[0], lab->sent[LAB_SLOTS - 1], "many uploads to one place"));
    return expect(lab, lab->got[1], lab->sent[LAB_SLOTS - 2], "many downloads to one place");
}

static ferry_status copies_in_order(suite *suite) {
    return with_lab(suite, &copies_alone, run_copies_in_order);
}

static ferry_status run_launches_in_order(lab *lab) {
    for (size_t at = 0; at < LAB_SLOTS; at++) {
        TRY(lab_upload(lab, at, lab->sent[at]));
    }
    TRY(device_settle(lab->device, lab->error));
    for (size_t at = 1; at < LAB_SLOTS; at++) {
        TRY(lab_launch(lab, at - 1, at));
    }
    TRY(device_settle(lab->device, lab->error));
    TRY(block_read(&lab->block, &lab->slots[LAB_SLOTS - 1], lab->got[0], lab->error));
    for (size_t at = 1; at < LAB_SLOTS; at++) {
        TRY(run_slowly(lab, lab->sent[0], lab->sent[0]));
    }
    return expect(lab, lab->got[0], lab->sent[0], "a chain of launches of one kernel");
}

static ferry_status launches_in_order(suite *suite) {
    return with_lab(suite, &one_kernel, run_launches_in_order);
}

/* Steps that use the same two slots and the same events, while the host never waits. */
static ferry_status issue_pipeline(lab *lab) {
    ferry_queue reader = lab->has_kernel ? FERRY_QUEUE_COMPUTE : FERRY_QUEUE_DOWNLOAD;
    for (size_t at = 0; at < LAB_SLOTS; at++) {
        TRY(lab_upload(lab, 0, lab->sent[at]));
        TRY(lab_order(lab, FERRY_QUEUE_UPLOAD, reader));
        if (lab->has_kernel) {
            TRY(lab_launch(lab, 0, 1));
            TRY(lab_order(lab, FERRY_QUEUE_COMPUTE, FERRY_QUEUE_DOWNLOAD));
        }
        TRY(lab_download(lab, lab->got[at], lab->has_kernel));
        TRY(lab_order(lab, reader, FERRY_QUEUE_UPLOAD));
        TRY(lab_order(lab, FERRY_QUEUE_DOWNLOAD, FERRY_QUEUE_COMPUTE));
    }
    return device_settle(lab->device, lab->error);
}

static ferry_status expect_each(lab *lab, const char *what) {
    for (size_t at = 0; at < LAB_SLOTS; at++) {
        TRY(run_slowly(lab, lab->sent[at], lab->sent[at]));
        TRY(expect(lab, lab->got[at], lab->sent[at], what));
    }
    return FERRY_OK;
}

static ferry_status run_pipeline(lab *lab) {
    TRY(issue_pipeline(lab));
    return expect_each(lab, "a step that only the device orders against the others");
}

ferry_status run_pipeline_case(suite *suite) {
    return with_lab(suite, &any_kernel, run_pipeline);
}

static bool lacks_events(const device *device) {
    return !device_has_events(device);
}

/* ---- Events ---- */

static ferry_status run_host_waits(lab *lab) {
    char *staged = zone_allocate(&lab->suite->zone, lab->size, 1);
    if (!staged) {
        return FAIL_MEMORY(lab->error);
    }
    TRY(lab_await(lab, FERRY_QUEUE_COMPUTE));
    for (size_t at = 0; at < LAB_SLOTS; at++) {
        memcpy(staged, lab->sent[at], lab->size);
        TRY(lab_upload(lab, 0, staged));
        TRY(lab_await(lab, FERRY_QUEUE_UPLOAD));
        memset(staged, 0, lab->size);
        TRY(lab->has_kernel ? lab_launch(lab, 0, 1) : FERRY_OK);
        TRY(lab_await(lab, FERRY_QUEUE_COMPUTE));
        TRY(lab_download(lab, staged, lab->has_kernel));
        TRY(lab_await(lab, FERRY_QUEUE_DOWNLOAD));
        memcpy(lab->got[at], staged, lab->size);
    }
    TRY(device_settle(lab->device, lab->error));
    return expect_each(lab, "a step in which the host waits for each event");
}

static ferry_status host_waits(suite *suite) {
    return with_lab(suite, &any_kernel, run_host_waits);
}

/* ---- Shared memory ---- */

static ferry_status run_handovers(lab *lab) {
    const ferry_binding *input = &lab->slots[0], *result = &lab->slots[1];
    TRY(DEVICE_CALL(lab->device, map, lab->error, input));
    TRY(lab_await(lab, FERRY_QUEUE_DOWNLOAD));
    for (size_t at = 0; at < LAB_SLOTS; at++) {
        memcpy(lab->block.shared + input->offset, lab->sent[at], lab->size);
        lab->slots[0].version = rig_version(&lab->suite->rig);
        TRY(DEVICE_CALL(lab->device, unmap, lab->error, input));
        TRY(lab_order(lab, FERRY_QUEUE_UPLOAD, FERRY_QUEUE_COMPUTE));
        TRY(lab_launch(lab, 0, 1));
        TRY(lab_order(lab, FERRY_QUEUE_COMPUTE, FERRY_QUEUE_DOWNLOAD));
        TRY(DEVICE_CALL(lab->device, map, lab->error, input));
        TRY(DEVICE_CALL(lab->device, map, lab->error, result));
        TRY(lab_await(lab, FERRY_QUEUE_DOWNLOAD));
        memcpy(lab->got[at], lab->block.shared + result->offset, lab->size);
        TRY(DEVICE_CALL(lab->device, unmap, lab->error, result));
    }
    TRY(DEVICE_CALL(lab->device, unmap, lab->error, input));
    TRY(device_settle(lab->device, lab->error));
    return expect_each(lab, "a step between an unmap and a map");
}

static ferry_status handovers(suite *suite) {
    return with_lab(suite, &shared_kernel, run_handovers);
}

const contract_case order_cases[] = {
    {"queues", "copies run in order", copies_in_order, NULL},
    {"queues", "launches run in order", launches_in_order, NULL},
    {"queues", "copies and launches run in order", run_pipeline_case, lacks_events},
    {"events", "queues wait for each other", run_pipeline_case, device_has_events},
    {"events", "the host waits", host_waits, device_has_events},
    {"sharing", "map and unmap are queued as copies", handovers, device_is_shared},
    {0}};
