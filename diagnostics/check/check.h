/* The inside of ferry_check. */
#ifndef FERRY_DIAGNOSTICS_CHECK_CHECK_H
#define FERRY_DIAGNOSTICS_CHECK_CHECK_H

#include "diagnostics/harness.h"
#include "executor/runner.h"

#include <ferry/diagnostics.h>

/* A call of ferry_run, with feeds of its own. */
typedef struct recorded_run {
    zone zone;
    const entry_plan *entry; /* NULL until there is one */
    ferry_feed *feeds;
} recorded_run;

/* A fault of a group, which either of two ops may have. */
typedef struct suspicion {
    ferry_finding findings[2];
} suspicion;

typedef struct checker {
    ferry_executor *executor;
    const device_set *devices;
    const ferry_check_options *options;
    harness harness;
    int64_t step;
    size_t compared;

    zone zone;
    VECTOR(ferry_finding) findings;
    VECTOR(suspicion) suspicions;
    VECTOR(ferry_finding) cleared; /* a device and an op that were right in some group */
    VECTOR(ferry_finding) racy;    /* those that were wrong in a queue with no other kernel */
    bool found_nan, found_queued;
    bool bad_copy;          /* a copy was wrong, and all else is seen through copies */
    ferry_finding infinity; /* this step's first, if `node` is set */

    uint64_t last_seen;   /* step, as the runner numbers them */
    recorded_run runs[2]; /* the last two, the later one second */

    /* For the launch or copy that is being issued. */
    zone scratch;
    sample launched;
} checker;

/* ---- check.c ---- */

/* Counts a finding, and keeps it if it is the first of its kind. Its detail may be in `scratch`. */
ferry_status checker_note(checker *checker, ferry_finding finding, ferry_error *error);
/* The executor's block of a device's memory. */
block checker_block(const checker *checker, const device *device);
ferry_status checker_synchronize(const checker *checker, ferry_error *error);

/* ---- launches.c ---- */

/* Nothing is queued at either. The first keeps the inputs, and the second judges the results. */
ferry_status launch_before(checker *checker, const observed_action *observed, ferry_error *error);
ferry_status launch_after(checker *checker, const observed_action *observed, ferry_error *error);
bool is_racy(const checker *checker, const device *device, const char *op);
/* Turns suspicions into findings. */
ferry_status resolve_suspicions(checker *checker, ferry_error *error);

/* ---- judge.c ---- */

typedef struct judgement {
    bool wrong;
    const ferry_node *node;
    size_t output;
    difference difference;
    double allowed; /* relative, as the difference is in a finding */
} judgement;

/* Computes all that the sample writes with the CPU's kernels, a node at a time. */
ferry_status run_on_cpu(checker *checker, const sample *sample, ferry_error *error);
/* Compares the bound results of two samples of one region and the same inputs. */
ferry_status judge(checker *checker, const sample *got, const sample *expected,
                   judgement *judgement, ferry_error *error);

/* ---- nans.c ---- */

/* Looks at the results of a sample of one node. */
ferry_status look_for_nan(checker *checker, const device *device, const sample *sample,
                          ferry_error *error);

/* ---- queued.c ---- */

/* Repeats the recorded runs with and without waits, and leaves the state as it was. */
ferry_status look_for_queued_faults(checker *checker, ferry_error *error);

#endif
