/* The machine for a build without hwloc: each processor that the caller may use counts as a core,
 * all are alike, and threads roam over them. */
#include "base/topology.h"

#include "base/quota.h"

static cpu_set_t affinity(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        CPU_ZERO(&allowed);
    }
    return allowed;
}

ferry_status topology_load(topology **machine, ferry_error *error) {
    (void)error;
    *machine = NULL;
    return FERRY_OK;
}

void topology_release(topology *machine) {
    (void)machine;
}

bool topology_is_real(topology *machine) {
    (void)machine;
    return true;
}

size_t topology_processors(topology *machine, size_t quota) {
    (void)machine;
    cpu_set_t allowed = affinity();
    return tighter(CPU_COUNT(&allowed) ? (size_t)CPU_COUNT(&allowed) : 1, quota);
}

size_t topology_default_threads(topology *machine, size_t quota) {
    return topology_processors(machine, quota);
}

cpu_set_t topology_place(topology *machine, size_t threads, size_t worker) {
    (void)machine, (void)threads, (void)worker;
    return affinity();
}

size_t topology_cache_size(topology *machine) {
    (void)machine;
    return GUESSED_CACHE_SIZE;
}
