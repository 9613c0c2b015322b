/* A limit on the resident size of the whole process. What the process holds is measured, and what
 * it has still to take is worked out from the plan. */
#ifndef FERRY_EXECUTOR_PROCESS_H
#define FERRY_EXECUTOR_PROCESS_H

#include "executor/runner.h"

/* The name that stands for a device's in a ferry_memory_limit. */
#define PROCESS_NAME "process"

/* The least that the options give, or 0. */
uint64_t process_limit_of(const ferry_options *options);

/* Makes the process's limit the host's if it is the tighter, once the plan has been measured. The
 * host's need then includes all else in the process. */
void process_apply_limit(ferry_executor *executor);
/* Fails if a started executor's process has been over its limit, or would be with `more` bytes. */
ferry_status process_check(ferry_executor *executor, uint64_t more, ferry_error *error);
/* "the process needs at least N bytes (NM)": a limit that `need` and the peak so far will keep to.
 */
phrase process_need_phrase(uint64_t need);

/* Between steps the arena holds nothing, so a save may have its pages. The first needs the queues
 * drained, and the second comes before a step. Neither does anything without a limit. */
void process_lend_arena(ferry_executor *executor);
void process_reclaim_arena(ferry_executor *executor);

#endif
