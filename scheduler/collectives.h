/* The pass between ordering and regions, for a program that has ranks. */
#ifndef FERRY_SCHEDULER_COLLECTIVES_H
#define FERRY_SCHEDULER_COLLECTIVES_H

#include "scheduler/policy.h"

/* Moves all-reduces to the ranks' device, and reorders the nodes so that they overlap other work.
 */
ferry_status schedule_collectives(const policy *policy, graph *graph, zone *scratch,
                                  ferry_error *error);

#endif
