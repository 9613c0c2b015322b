/* The contract: how a device refuses and fails. */
#include "diagnostics/conform/fixture.h"

/* `what` has just given `status`. */
static ferry_status expect_failure(const suite *suite, const char *what, ferry_status status,
                                   ferry_status expected, const char *expected_name) {
    if (status == expected) {
        return FERRY_OK;
    }
    return CASE_FAIL(suite, "%s must give %s, but %s%s", what, expected_name,
                     status == FERRY_OK ? "it succeeded" : "it gave another status: ",
                     status == FERRY_OK ? "" : suite->error->message);
}

#define EXPECT_FAILURE(suite, what, call, expected)                                                \
    expect_failure((suite), (what), (call), (expected), #expected)

static ferry_status expect_message(const suite *suite, const char *what) {
    return suite->error->message[0] ? FERRY_OK : CASE_FAIL(suite, "%s left no message", what);
}

static ferry_status unknown_option(suite *suite) {
    const ferry_driver *driver = suite->device->driver;
    ferry_device_info info = {.struct_size = sizeof info};
    ferry_device *second = NULL;
    ferry_status status =
        driver->open(&suite->set.services.table, &(ferry_device_option){"no_such_option", "1"}, 1,
                     &info, &second, suite->error);
    if (status == FERRY_OK) {
        driver->close(second);
    }
    TRY(EXPECT_FAILURE(suite, "an unknown option", status, FERRY_ERROR_ARGUMENT));
    return expect_message(suite, "an unknown option");
}

static ferry_status too_much_memory(suite *suite) {
    const device *device = suite->device;
    ferry_memory *memory = NULL;
    ferry_status status = device->driver->allocate(
        device->handle, (size_t)PTRDIFF_MAX / 4096 * 4095, &memory, suite->error);
    if (status == FERRY_OK) {
        device->driver->free(device->handle, memory);
    }
    const char *what = "allocating more than any machine has";
    TRY(EXPECT_FAILURE(suite, what, status, FERRY_ERROR_MEMORY));
    return expect_message(suite, what);
}

/* ---- Nodes that it cannot know ---- */

static ferry_status prepare_unknown(const fixture *fixture, const ferry_node *node,
                                    const char *what) {
    const device *device = fixture->device;
    ferry_region region = fixture->sample.region;
    region.nodes = &node;
    if (!device->driver->supports(device->handle, node, fixture->error)) {
        return FERRY_OK;
    }
    ferry_kernel *kernel = NULL;
    size_t size = 0;
    ferry_status status = DEVICE_CALL(device, prepare, fixture->error, &region, &kernel, &size);
    if (status == FERRY_OK) {
        device->driver->release(device->handle, kernel);
    }
    return EXPECT_FAILURE(fixture->suite, what, status, FERRY_ERROR_UNSUPPORTED);
}

static ferry_status run_unknown_ops(fixture *fixture) {
    ferry_node node = *fixture->sample.region.nodes[0];
    node.version += 1000;
    TRY(prepare_unknown(fixture, &node, "preparing a later version of an op"));
    node = *fixture->sample.region.nodes[0];
    node.op = "no_such_op";
    return prepare_unknown(fixture, &node, "preparing an unknown op");
}

static ferry_status unknown_ops(suite *suite) {
    static const char *const rows[] = {"add [4] [4]",
                                       "matmul [4,4] [4,4] : 0 0",
                                       "relu [4]",
                                       "copy [4]",
                                       "conv [1,1,4] [1,1,1] : [1] [0] [0] [1] 1",
                                       NULL};
    return with_fixture(suite, &(fixture_needs){rows, VARIANT_PLAIN, true, false}, run_unknown_ops);
}

/* ---- A failure of queued work ---- */

static ferry_status run_queued_failure(fixture *fixture) {
    suite *suite = fixture->suite;
    TRY(block_write(&fixture->block, &fixture->slots[0], fixture->sent[0], fixture->error));
    ferry_status status = fixture_launch(fixture, 0, 1);
    if (status == FERRY_OK) {
        for (int round = 0; device_has_events(fixture->device) && round < 2; round++) {
            TRY(EXPECT_FAILURE(suite, "each wait_event after a bad index",
                               fixture_await(fixture, FERRY_QUEUE_COMPUTE), FERRY_ERROR_DATA));
        }
        status = device_synchronize(fixture->device, fixture->error);
    }
    TRY(EXPECT_FAILURE(suite, "launch or synchronize, after a bad index,", status,
                       FERRY_ERROR_DATA));
    status = fixture_await(fixture, FERRY_QUEUE_COMPUTE);
    status = status == FERRY_OK ? device_synchronize(fixture->device, fixture->error) : status;
    if (status != FERRY_OK) {
        return CASE_FAIL(suite, "a failure outlasts its report: %s", fixture->error->message);
    }
    TRY(block_read(&fixture->block, &fixture->slots[0], fixture->got[0], fixture->error));
    return suite_expect(suite, fixture->got[0], fixture->sent[0], fixture->size,
                        "a download after a failure");
}

static ferry_status queued_failure(suite *suite) {
    static const char *const rows[] = {
        "embedding [8,8] i32[4](0,8)",     "embedding [8,8] i64[4](0,8)",
        "cross_entropy [8,8] i32[8](0,8)", "cross_entropy [8,8] i64[8](0,8)",
        "gather [8,8] i64[4](0,8) : 0",    NULL};
    return with_fixture(suite, &(fixture_needs){rows, VARIANT_BAD_INDEX, true, false},
                        run_queued_failure);
}

const contract_case failure_cases[] = {{"failures", "an unknown option", unknown_option, NULL},
                                       {"failures", "too much memory", too_much_memory, NULL},
                                       {"failures", "an unknown op or version", unknown_ops, NULL},
                                       {"failures", "queued work", queued_failure, NULL},
                                       {0}};
