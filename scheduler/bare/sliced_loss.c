/* For the small build, in which every loss stays whole. */
#include "scheduler/scheduler.h"

ferry_status schedule_slice_losses(policy *policy, graph *graph, zone *scratch,
                                   ferry_error *error) {
    (void)policy, (void)graph, (void)scratch, (void)error;
    return FERRY_OK;
}
