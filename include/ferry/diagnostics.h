/* Finding a device's faults: all that `ferry conform` and `ferry check` use. docs/diagnostics.md
 * says what each tests. */
#ifndef FERRY_DIAGNOSTICS_H
#define FERRY_DIAGNOSTICS_H

#include "executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- A device against the ABI's contract and the reference kernels ---- */

typedef enum ferry_verdict {
    FERRY_VERDICT_PASSED,
    FERRY_VERDICT_FAILED,
    FERRY_VERDICT_SKIPPED /* the device does not claim it, or declines it */
} ferry_verdict;

/* Valid during its visit. */
typedef struct ferry_case_result {
    const char *name;    /* selects this case alone */
    const char *subject; /* an op, or else a part of the contract, such as "events" */
    bool is_op;
    bool simulated; /* the device is */
    ferry_verdict verdict;
    const char *message; /* why it failed or was skipped */
    bool emulated;       /* the device is simulated, by its vendor's emulator */
} ferry_case_result;

/* Zero is the default for every field, but `device` and `visit` are needed. */
typedef struct ferry_conform_options {
    size_t struct_size;
    const char *device;
    const char *const *cases; /* globs over the cases' names and subjects; else all cases */
    size_t case_count;
    /* Load and test the device in forked children, so that a crash or a hang is only that case's
     * failure. The caller must have no other threads, and the hooks are called in the children. */
    bool isolate;
    double timeout; /* seconds after which an isolated case counts as hung; else 60 */
    void (*visit)(void *context, const ferry_case_result *result);
    void *context;
} ferry_conform_options;

#define FERRY_CONFORM_OPTIONS(...)                                                                 \
    ((ferry_conform_options){.struct_size = sizeof(ferry_conform_options), __VA_ARGS__})

/* Visits each case's result. A case that fails is no failure of the call; a device that does not
 * open is, and so are globs that match nothing. `options` gives the device its options, and says
 * where to find it and custom ops. It and `hooks` may be NULL. */
FERRY_API ferry_status ferry_conform(const ferry_conform_options *conform,
                                     const ferry_options *options, const ferry_hooks *hooks,
                                     ferry_error *error);

/* ---- A program's real steps against the CPU ---- */

typedef enum ferry_fault {
    FERRY_FAULT_KERNEL, /* a kernel is wrong by itself */
    FERRY_FAULT_FUSED,  /* right alone, but wrong in a launch with other nodes */
    FERRY_FAULT_QUEUED, /* right when waited for, but wrong when left in the queue */
    FERRY_FAULT_COPY,   /* a copy changed its bytes, which ends the check */
    FERRY_FAULT_NAN     /* the first NaN; or the first infinity of a step that fails without one */
} ferry_fault;

/* The first fault of its kind for an op and a device. Valid during its visit. */
typedef struct ferry_finding {
    ferry_fault fault;
    /* Except for a NaN, barring this op avoids the fault. Both are NULL where no op is to blame. */
    const char *op, *node;
    const char *device;
    int64_t step; /* from 1 */
    /* The greatest difference, and what was allowed, relative to the result's largest magnitude. */
    double error, tolerance;
    size_t count; /* how often it showed */
    const char *detail;
} ferry_finding;

/* Zero is the default for every field, but `step` and `visit` are needed. */
typedef struct ferry_check_options {
    size_t struct_size;
    int64_t steps;           /* else 3 */
    const double *tolerance; /* in place of each op's own */
    /* Takes the next step, by calling ferry_run on the executor, or ferry_trainer_step. */
    ferry_status (*step)(void *context, ferry_error *error);
    void (*visit)(void *context, const ferry_finding *finding);
    void *context;
} ferry_check_options;

#define FERRY_CHECK_OPTIONS(...)                                                                   \
    ((ferry_check_options){.struct_size = sizeof(ferry_check_options), __VA_ARGS__})

/* Takes the steps, and then visits each finding, even if a step failed. A finding is no failure of
 * the call. Wrong results are replaced by the CPU's as the steps go, so the state ends as after
 * right steps. `compared` may be NULL, and gets the number of results of nodes on accelerators that
 * were compared. */
FERRY_API ferry_status ferry_check(ferry_executor *executor, const ferry_check_options *options,
                                   size_t *compared, ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
