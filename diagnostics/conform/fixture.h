/* What the cases about order work with: a kernel, slots of memory and events, with no waits but
 * those that a case asks for. */
#ifndef FERRY_DIAGNOSTICS_CONFORM_FIXTURE_H
#define FERRY_DIAGNOSTICS_CONFORM_FIXTURE_H

#include "diagnostics/conform/scene.h"
#include "diagnostics/conform/suite.h"

enum {
    FIXTURE_SLOTS = 18,
    FIXTURE_QUEUES = 3
};

typedef struct fixture {
    suite *suite;
    const device *device;
    ferry_error *error;
    bool has_kernel;
    sample sample; /* the kernel's, with one result */
    ferry_kernel *kernel;
    block block;
    size_t size; /* of a slot: that of the kernel's first input */
    ferry_binding slots[FIXTURE_SLOTS];
    ferry_binding bindings[MAX_CASE_INPUTS + 2]; /* with inputs in place; the workspace is last */
    ferry_event *events[FIXTURE_QUEUES];
    size_t event_count;
    char *sent[FIXTURE_SLOTS], *got[FIXTURE_SLOTS]; /* as large as a slot; no two sent are alike */
} fixture;

typedef struct fixture_needs {
    const char *const *rows; /* until NULL; the kernel is the first that the device takes */
    variant variant;
    bool kernel;
    bool shared;
} fixture_needs;

/* Sets up a fixture, runs the case in it, and takes it down. */
ferry_status with_fixture(suite *suite, const fixture_needs *needs,
                          ferry_status (*run)(fixture *fixture));

/* Each spoils the structs that it passed once the call has returned, as the ABI allows. */
ferry_status fixture_upload(fixture *fixture, size_t slot, const void *from);
ferry_status fixture_download(fixture *fixture, void *to, size_t slot);
/* With one slot as the kernel's first input, and another as its result. */
ferry_status fixture_launch(fixture *fixture, size_t from, size_t to);

/* Makes later work of one queue wait for what another holds. Without events it already does. */
ferry_status fixture_order(fixture *fixture, ferry_queue earlier, ferry_queue later);
/* Blocks until what the queue holds is done, by an event if there are any. */
ferry_status fixture_await(fixture *fixture, ferry_queue queue);

#endif
