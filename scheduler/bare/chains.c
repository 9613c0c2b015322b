/* For the small build, which has no chains. */
#include "scheduler/scheduler.h"

ferry_status schedule_chains(const policy *policy, graph *graph, zone *scratch, bool *found,
                             ferry_error *error) {
    (void)policy, (void)graph, (void)scratch, (void)error;
    *found = false;
    return FERRY_OK;
}

double chained_seconds(const policy *policy, const graph *graph, const index_vector *steps) {
    (void)policy, (void)graph, (void)steps;
    return 0;
}

bool repeat_norms_in_chains(const policy *policy, const struct stage *stage, index_vector *steps,
                            zone *zone) {
    (void)policy, (void)stage, (void)steps, (void)zone;
    return true;
}
