/* For the small build, whose scheduler forms no chains. */
#include "devices/cpu/chain/chain.h"

ferry_status plan_chain(cpu_planner *planner, ferry_error *error) {
    return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                "node '%s': this build runs no region channel by channel",
                planner->region->nodes[0]->name);
}
