/* For the small build, in which every tensor crosses whole. */
#include "memcpy/passes.h"

ferry_status plan_choose_chunks(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error) {
    (void)plan, (void)entry, (void)scratch, (void)error;
    return FERRY_OK;
}

ferry_status plan_split_chunks(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error) {
    (void)plan, (void)entry, (void)scratch, (void)error;
    return FERRY_OK;
}
