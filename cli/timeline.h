/* A few traced steps: their time by op, and their timeline for Perfetto. */
#ifndef FERRY_CLI_TIMELINE_H
#define FERRY_CLI_TIMELINE_H

#include "cli/output.h"

#include <ferry/ferry.h>

/* Start from zero, and release it even after a failure. */
typedef struct timeline {
    int steps;
    json_t *totals; /* for each device, each op's nanoseconds */
    json_t *tracks; /* the number of each queue, by its name */
    json_t *events; /* NULL unless they are to be saved */
    uint64_t origin;
    bool failed;
} timeline;

/* Runs the steps. `path` may be NULL. */
ferry_status timeline_record(timeline *timeline, ferry_trainer *trainer, int steps,
                             const char *path, ferry_error *error);
/* A list of {device, op, us}: the time in one step, the longest first. */
json_t *timeline_by_op(const timeline *timeline);
void timeline_release(timeline *timeline);

#endif
