/* What the cases about order work with: a kernel, slots of memory and events, with no waits but
 * those that a case asks for. */
#ifndef FERRY_DIAGNOSTICS_CONFORM_LAB_H
#define FERRY_DIAGNOSTICS_CONFORM_LAB_H

#include "diagnostics/conform/scene.h"
#include "diagnostics/conform/suite.h"

enum {
    LAB_SLOTS = 18,
    LAB_QUEUES = 3
};

typedef struct lab {
    suite *suite;
    const device *device;
    ferry_error *error;
    bool has_kernel;
    sample sample; /* the kernel's, with one result */
    ferry_kernel *kernel;
    block block;
    size_t size; /* of a slot: that of the kernel's first input */
    ferry_binding slots[LAB_SLOTS];
    ferry_binding bindings[MAX_CASE_INPUTS + 2]; /* with inputs in place; the workspace is last */
    ferry_event *events[LAB_QUEUES];
    size_t event_count;
    char *sent[LAB_SLOTS], *got[LAB_SLOTS]; /* as large as a slot; no two sent are alike */
} lab;

typedef struct lab_plan {
    const char *const *rows; /* until NULL; the kernel is the first that the device takes */
    variant variant;
    bool needs_kernel;
    bool shared;
} lab_plan;

/* Sets up a lab, runs the case in it, and takes it down. */
ferry_status with_lab(suite *suite, const lab_plan *plan, ferry_status (*run)(lab *lab));

/* Each spoils the structs that it passed once the call has returned, as the ABI allows. */
ferry_status lab_upload(lab *lab, size_t slot, const void *from);
ferry_status lab_download(lab *lab, void *to, size_t slot);
/* With one slot as the kernel's first input, and another as its result. */
ferry_status lab_launch(lab *lab, size_t from, size_t to);

/* Makes later work of one queue wait for what another holds. Without events it already does. */
ferry_status lab_order(lab *lab, ferry_queue earlier, ferry_queue later);
/* Blocks until what the queue holds is done, by an event if there are any. */
ferry_status lab_await(lab *lab, ferry_queue queue);

#endif
