/* The part of the compiler's pipeline that decides which bytes lie where. */
#ifndef FERRY_EXECUTOR_FITTING_H
#define FERRY_EXECUTOR_FITTING_H

#include "executor/runner.h"
#include "scheduler/policy.h"

/* Takes the executor's plan from prepared regions to actions with offsets. Where a memory would be
 * over its limit, as many constants stream as that needs, or else all that can. Sets `*retry` where
 * the policy has a new constraint, so that the plan is void. */
ferry_status fit_memories(ferry_executor *executor, policy *policy, zone *scratch, bool *retry,
                          ferry_error *error);

#endif
