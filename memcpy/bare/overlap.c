/* For the small build, in which each step issues all of its own actions. */
#include "memcpy/passes.h"

bool plan_overlap_steps(const plan *plan, entry_plan *entry, zone *scratch) {
    (void)plan, (void)entry, (void)scratch;
    return false;
}
