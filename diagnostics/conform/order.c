/* The contract: the order of queued work, and events. What a kernel gives in a queue is compared
 * with what it gives when waited for, so a kernel that is merely wrong fails none of these. */
#include "diagnostics/conform/fixture.h"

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

static const fixture_needs copies_alone = {0};
static const fixture_needs any_kernel = {chain_rows, VARIANT_PLAIN, false, false};
static const fixture_needs one_kernel = {chain_rows, VARIANT_PLAIN, true, false};
static const fixture_needs shared_kernel = {chain_rows, VARIANT_PLAIN, true, true};

static ferry_status expect(const fixture *fixture, const void *got, const void *expected,
                           const char *what) {
    return suite_expect(fixture->suite, got, expected, fixture->size, what);
}

/* What the kernel makes of `input` when each call is waited for. It uses the first two slots. */
static ferry_status run_slowly(fixture *fixture, const void *input, void *result) {
    fixture->slots[0].version = harness_version(&fixture->suite->harness);
    TRY(block_write(&fixture->block, &fixture->slots[0], input, fixture->error));
    TRY(fixture->has_kernel ? fixture_launch(fixture, 0, 1) : FERRY_OK);
    TRY(device_synchronize(fixture->device, fixture->error));
    return block_read(&fixture->block, &fixture->slots[fixture->has_kernel], result,
                      fixture->error);
}

/* ---- Queues ---- */

static ferry_status run_copies_in_order(fixture *fixture) {
    for (size_t at = 0; at < FIXTURE_SLOTS; at++) {
        TRY(fixture_upload(fixture, at, fixture->sent[at]));
        TRY(fixture_upload(fixture, 0, fixture->sent[at]));
    }
    TRY(device_synchronize(fixture->device, fixture->error));
    TRY(fixture_download(fixture, fixture->got[0], 0));
    for (size_t at = 0; at < FIXTURE_SLOTS - 1; at++) {
        TRY(fixture_download(fixture, fixture->got[1], at));
    }
    TRY(device_synchronize(fixture->device, fixture->error));
    TRY(expect(fixture, fixture->got[0], fixture->sent[FIXTURE_SLOTS - 1],
               "many uploads to one place"));
    return expect(fixture, fixture->got[1], fixture->sent[FIXTURE_SLOTS - 2],
                  "many downloads to one place");
}

static ferry_status copies_in_order(suite *suite) {
    return with_fixture(suite, &copies_alone, run_copies_in_order);
}

static ferry_status run_launches_in_order(fixture *fixture) {
    for (size_t at = 0; at < FIXTURE_SLOTS; at++) {
        TRY(fixture_upload(fixture, at, fixture->sent[at]));
    }
    TRY(device_synchronize(fixture->device, fixture->error));
    for (size_t at = 1; at < FIXTURE_SLOTS; at++) {
        TRY(fixture_launch(fixture, at - 1, at));
    }
    TRY(device_synchronize(fixture->device, fixture->error));
    TRY(block_read(&fixture->block, &fixture->slots[FIXTURE_SLOTS - 1], fixture->got[0],
                   fixture->error));
    for (size_t at = 1; at < FIXTURE_SLOTS; at++) {
        TRY(run_slowly(fixture, fixture->sent[0], fixture->sent[0]));
    }
    return expect(fixture, fixture->got[0], fixture->sent[0], "a chain of launches of one kernel");
}

static ferry_status launches_in_order(suite *suite) {
    return with_fixture(suite, &one_kernel, run_launches_in_order);
}

/* Steps that use the same two slots and the same events, while the host never waits. */
static ferry_status issue_pipeline(fixture *fixture) {
    ferry_queue reader = fixture->has_kernel ? FERRY_QUEUE_COMPUTE : FERRY_QUEUE_DOWNLOAD;
    for (size_t at = 0; at < FIXTURE_SLOTS; at++) {
        TRY(fixture_upload(fixture, 0, fixture->sent[at]));
        TRY(fixture_order(fixture, FERRY_QUEUE_UPLOAD, reader));
        if (fixture->has_kernel) {
            TRY(fixture_launch(fixture, 0, 1));
            TRY(fixture_order(fixture, FERRY_QUEUE_COMPUTE, FERRY_QUEUE_DOWNLOAD));
        }
        TRY(fixture_download(fixture, fixture->got[at], fixture->has_kernel));
        TRY(fixture_order(fixture, reader, FERRY_QUEUE_UPLOAD));
        TRY(fixture_order(fixture, FERRY_QUEUE_DOWNLOAD, FERRY_QUEUE_COMPUTE));
    }
    return device_synchronize(fixture->device, fixture->error);
}

static ferry_status expect_each(fixture *fixture, const char *what) {
    for (size_t at = 0; at < FIXTURE_SLOTS; at++) {
        TRY(run_slowly(fixture, fixture->sent[at], fixture->sent[at]));
        TRY(expect(fixture, fixture->got[at], fixture->sent[at], what));
    }
    return FERRY_OK;
}

static ferry_status run_pipeline(fixture *fixture) {
    TRY(issue_pipeline(fixture));
    return expect_each(fixture, "a step that only the device orders against the others");
}

ferry_status run_pipeline_case(suite *suite) {
    return with_fixture(suite, &any_kernel, run_pipeline);
}

static bool lacks_events(const device *device) {
    return !device_has_events(device);
}

/* ---- Events ---- */

static ferry_status run_host_waits(fixture *fixture) {
    char *staged = zone_allocate(&fixture->suite->zone, fixture->size, 1);
    if (!staged) {
        return FAIL_MEMORY(fixture->error);
    }
    TRY(fixture_await(fixture, FERRY_QUEUE_COMPUTE));
    for (size_t at = 0; at < FIXTURE_SLOTS; at++) {
        memcpy(staged, fixture->sent[at], fixture->size);
        TRY(fixture_upload(fixture, 0, staged));
        TRY(fixture_await(fixture, FERRY_QUEUE_UPLOAD));
        memset(staged, 0, fixture->size);
        TRY(fixture->has_kernel ? fixture_launch(fixture, 0, 1) : FERRY_OK);
        TRY(fixture_await(fixture, FERRY_QUEUE_COMPUTE));
        TRY(fixture_download(fixture, staged, fixture->has_kernel));
        TRY(fixture_await(fixture, FERRY_QUEUE_DOWNLOAD));
        memcpy(fixture->got[at], staged, fixture->size);
    }
    TRY(device_synchronize(fixture->device, fixture->error));
    return expect_each(fixture, "a step in which the host waits for each event");
}

static ferry_status host_waits(suite *suite) {
    return with_fixture(suite, &any_kernel, run_host_waits);
}

/* ---- Shared memory ---- */

static ferry_status run_mappings(fixture *fixture) {
    const ferry_binding *input = &fixture->slots[0], *result = &fixture->slots[1];
    TRY(DEVICE_CALL(fixture->device, map, fixture->error, input));
    TRY(fixture_await(fixture, FERRY_QUEUE_DOWNLOAD));
    for (size_t at = 0; at < FIXTURE_SLOTS; at++) {
        memcpy(fixture->block.shared + input->offset, fixture->sent[at], fixture->size);
        fixture->slots[0].version = harness_version(&fixture->suite->harness);
        TRY(DEVICE_CALL(fixture->device, unmap, fixture->error, input));
        TRY(fixture_order(fixture, FERRY_QUEUE_UPLOAD, FERRY_QUEUE_COMPUTE));
        TRY(fixture_launch(fixture, 0, 1));
        TRY(fixture_order(fixture, FERRY_QUEUE_COMPUTE, FERRY_QUEUE_DOWNLOAD));
        TRY(DEVICE_CALL(fixture->device, map, fixture->error, input));
        TRY(DEVICE_CALL(fixture->device, map, fixture->error, result));
        TRY(fixture_await(fixture, FERRY_QUEUE_DOWNLOAD));
        memcpy(fixture->got[at], fixture->block.shared + result->offset, fixture->size);
        TRY(DEVICE_CALL(fixture->device, unmap, fixture->error, result));
    }
    TRY(DEVICE_CALL(fixture->device, unmap, fixture->error, input));
    TRY(device_synchronize(fixture->device, fixture->error));
    return expect_each(fixture, "a step between an unmap and a map");
}

static ferry_status mappings(suite *suite) {
    return with_fixture(suite, &shared_kernel, run_mappings);
}

const contract_case order_cases[] = {
    {"queues", "copies run in order", copies_in_order, NULL},
    {"queues", "launches run in order", launches_in_order, NULL},
    {"queues", "copies and launches run in order", run_pipeline_case, lacks_events},
    {"events", "queues wait for each other", run_pipeline_case, device_has_events},
    {"events", "the host waits", host_waits, device_has_events},
    {"sharing", "map and unmap are queued as copies", mappings, device_is_shared},
    {0}};
