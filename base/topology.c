#include "base/topology.h"

#include "base/quota.h"

#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <string.h>

static int keep_to_affinity(topology *machine) {
    if (!hwloc_topology_is_thissystem(machine)) {
        return 0;
    }
    hwloc_cpuset_t affinity = hwloc_bitmap_alloc();
    if (!affinity) {
        return -1;
    }
    int result = 0;
    if (hwloc_get_cpubind(machine, affinity, HWLOC_CPUBIND_THREAD) == 0 &&
        hwloc_bitmap_intersects(affinity, hwloc_topology_get_topology_cpuset(machine))) {
        result = hwloc_topology_restrict(machine, affinity, 0);
    }
    hwloc_bitmap_free(affinity);
    return result;
}

ferry_status topology_load(topology **machine, ferry_error *error) {
    if (hwloc_topology_init(machine) != 0) {
        return FAIL_MEMORY(error);
    }
    /* Otherwise hwloc visits every core with the caller's thread. */
    hwloc_topology_set_flags(*machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(*machine) != 0 || keep_to_affinity(*machine) != 0) {
        int cause = errno;
        hwloc_topology_destroy(*machine);
        *machine = NULL;
        return FAIL(error, FERRY_ERROR_DEVICE, "cannot list the processor's cores: %s",
                    strerror(cause));
    }
    return FERRY_OK;
}

void topology_release(topology *machine) {
    hwloc_topology_destroy(machine);
}

bool topology_is_real(topology *machine) {
    return hwloc_topology_is_thissystem(machine);
}

static size_t count_cores(topology *machine) {
    return hwloc_get_nbobjs_by_depth(machine,
                                     hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE));
}

static hwloc_cpuset_t processors_of(topology *machine, size_t core) {
    int depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE);
    return hwloc_get_obj_by_depth(machine, depth, (unsigned)core)->cpuset;
}

/* hwloc ranks kinds from the slowest. */
static size_t fastest_core(topology *machine) {
    int best = hwloc_cpukinds_get_nr(machine, 0) - 1;
    for (size_t core = 0; core < count_cores(machine); core++) {
        if (hwloc_cpukinds_get_by_cpuset(machine, processors_of(machine, core), 0) == best) {
            return core;
        }
    }
    return 0;
}

size_t topology_default_threads(topology *machine, size_t quota) {
    return tighter(count_cores(machine), quota);
}

size_t topology_processors(topology *machine, size_t quota) {
    return tighter((size_t)hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PU), quota);
}

cpu_set_t topology_place(topology *machine, size_t threads, size_t worker) {
    cpu_set_t place;
    hwloc_const_cpuset_t processors =
        threads == count_cores(machine)
            ? processors_of(machine, (fastest_core(machine) + worker) % threads)
            : hwloc_topology_get_topology_cpuset(machine);
    hwloc_cpuset_to_glibc_sched_affinity(machine, processors, &place, sizeof place);
    return place;
}

size_t topology_cache_size(topology *machine) {
    size_t size = 0;
    for (hwloc_obj_t cache = NULL;
         (cache = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_L2CACHE, cache));) {
        int sharers =
            hwloc_get_nbobjs_inside_cpuset_by_type(machine, cache->cpuset, HWLOC_OBJ_CORE);
        size = tighter(size, (size_t)cache->attr->cache.size / (size_t)(sharers > 0 ? sharers : 1));
    }
    return size ? size : GUESSED_CACHE_SIZE;
}
