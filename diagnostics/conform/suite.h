/* The cases of `conform`, as the process that has the device open sees them. */
#ifndef FERRY_DIAGNOSTICS_CONFORM_SUITE_H
#define FERRY_DIAGNOSTICS_CONFORM_SUITE_H

#include "diagnostics/harness.h"

#include <ferry/diagnostics.h>

#include <stdatomic.h>

/* What a suite says as it goes. It has no pointers, so that it can cross a pipe. */
typedef struct notice {
    enum {
        NOTICE_BEGUN,
        NOTICE_ENDED,
        NOTICE_FINISHED /* the suite has, and `outcome` says how */
    } kind;
    size_t number; /* the case's place among all, selected or not */
    char subject[128], name[512];
    bool is_op, is_last, simulated, emulated;
    ferry_error outcome; /* CASE_SKIPPED, or else OK for a pass */
} notice;

#define CASE_SKIPPED HARNESS_DECLINED
/* `return CASE_FAIL(suite, "...")` in a case. */
#define CASE_FAIL(suite, ...) FAIL((suite)->error, FERRY_ERROR_DEVICE, __VA_ARGS__)

typedef struct suite {
    /* The caller sets these. */
    const ferry_conform_options *asked;
    const ferry_options *options;
    const ferry_hooks *user_hooks;
    size_t first; /* cases before it are passed over */
    void (*tell)(void *context, const notice *notice);
    void *context;

    ferry_hooks hooks; /* the user's, counting */
    atomic_long live_allocations;
    device_set set;
    const device *device;
    harness harness;
    zone zone;          /* for one case */
    ferry_error *error; /* for one case */
    size_t count;
    notice notice;
} suite;

/* Opens the device, runs the cases, and closes it. */
ferry_status suite_run(suite *suite, ferry_error *error);

/* Counts a case, and says whether to run it. If so, suite_end must follow. */
bool suite_begin(suite *suite, const char *subject, bool is_op, const char *name);
/* Also releases the suite's zone. */
void suite_end(suite *suite, ferry_status status);

/* Gives CASE_SKIPPED unless Ferry would give each node of the region to the device. */
ferry_status suite_ask(const suite *suite, const ferry_region *region);
/* The first of f32, f16, bf16 and f64 that the device computes in. */
ferry_type suite_float_type(const suite *suite);

/* ---- The groups of cases, in the order in which they run ---- */

typedef struct contract_case {
    const char *subject, *name;
    ferry_status (*run)(suite *suite);
    bool (*applies)(const device *device); /* NULL for always */
} contract_case;

/* Fails, with `what` in the message, unless the bytes are equal. */
ferry_status suite_expect(const suite *suite, const void *got, const void *expected, size_t size,
                          const char *what);

/* Each ends with a case that has no name. */
extern const contract_case memory_cases[], order_cases[], failure_cases[];
/* The one of them in which uploads, launches and downloads wait for each other. */
ferry_status run_pipeline_case(suite *suite);
/* Fails only for lack of the host's memory. */
ferry_status run_op_cases(suite *suite, ferry_error *error);

/* ---- isolation.c ---- */

/* Runs the suite in a child, and after each failure goes on in a new one. */
ferry_status suite_run_isolated(suite *suite, ferry_error *error);

#endif
