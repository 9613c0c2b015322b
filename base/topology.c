#include "base/topology.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUESSED_CACHE_SIZE ((size_t)256 << 10)

static int keep_to_affinity(hwloc_topology_t machine) {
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

ferry_status topology_load(hwloc_topology_t *machine, ferry_error *error) {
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

/* ---- Control groups: hwloc knows their sets of cores, but not their shares of time ---- */

/* Reads up to two numbers. Each is 0 where it is absent or a word, such as "max". */
static void read_numbers(const char *folder, const char *name, long long numbers[2]) {
    char path[PATH_MAX + 32];
    char line[64];
    numbers[0] = numbers[1] = 0;
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) {
        return;
    }
    if (fgets(line, sizeof line, file)) {
        char *rest = NULL;
        numbers[0] = strtoll(line, &rest, 10);
        numbers[1] = strtoll(rest, NULL, 10);
    }
    (void)fclose(file);
}

static size_t folder_quota(const char *folder) {
    long long share[2];
    read_numbers(folder, "cpu.max", share);
    if (share[0] <= 0) {
        long long period[2];
        read_numbers(folder, "cpu.cfs_quota_us", share);
        read_numbers(folder, "cpu.cfs_period_us", period);
        share[1] = period[0];
    }
    return share[0] > 0 && share[1] > 0 ? (size_t)((share[0] - 1) / share[1] + 1) : 0;
}

static size_t tighter(size_t limit, size_t other) {
    return other && (!limit || other < limit) ? other : limit;
}

/* A group is limited by all of its ancestors too. */
static size_t group_quota(const char *root, const char *mount, const char *group) {
    char folder[PATH_MAX];
    size_t top = strlen(root) + strlen(mount);
    if (snprintf(folder, sizeof folder, "%s%s%s/", root, mount, group) >= (int)sizeof folder) {
        return 0;
    }
    size_t quota = 0;
    for (char *slash = strrchr(folder, '/'); slash && slash >= folder + top;
         slash = strrchr(folder, '/')) {
        *slash = '\0';
        quota = tighter(quota, folder_quota(folder));
    }
    return quota;
}

static bool lists_cpu(char *controllers) {
    char *rest = NULL;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        if (strcmp(name, "cpu") == 0) {
            return true;
        }
    }
    return false;
}

size_t topology_quota(const char *root) {
    char line[PATH_MAX];
    (void)snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file) {
        return 0;
    }
    size_t quota = 0;
    while (fgets(line, sizeof line, file)) { /* NUMBER:CONTROLLERS:GROUP */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) {
            continue;
        }
        *group++ = '\0';
        if (!*controllers) {
            quota = tighter(quota, group_quota(root, "/sys/fs/cgroup", group));
        } else if (lists_cpu(controllers)) {
            quota = tighter(quota, group_quota(root, "/sys/fs/cgroup/cpu", group));
        }
    }
    (void)fclose(file);
    return quota;
}

/* ---- Cores ---- */

/* hwloc ranks kinds from the slowest. An even split of work would wait for those cores. */
static bool is_fast(hwloc_topology_t machine, hwloc_obj_t core) {
    int rank = -1;
    if (hwloc_cpukinds_get_nr(machine, 0) < 2 ||
        hwloc_cpukinds_get_info(machine, 0, NULL, &rank, NULL, NULL, 0) != 0 || rank < 0) {
        return true;
    }
    return hwloc_cpukinds_get_by_cpuset(machine, core->cpuset, 0) != 0;
}

/* The fast core after `core`, or the first one for NULL. */
static hwloc_obj_t next_fast_core(hwloc_topology_t machine, hwloc_obj_t core) {
    int depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE);
    do {
        core = hwloc_get_next_obj_by_depth(machine, depth, core);
    } while (core && !is_fast(machine, core));
    return core;
}

static size_t count_fast_cores(hwloc_topology_t machine) {
    size_t count = 0;
    for (hwloc_obj_t core = NULL; (core = next_fast_core(machine, core));) {
        count++;
    }
    return count;
}

size_t topology_default_threads(hwloc_topology_t machine, size_t quota) {
    size_t cores = count_fast_cores(machine);
    return tighter(cores ? cores : 1, quota);
}

size_t topology_processors(hwloc_topology_t machine, size_t quota) {
    return tighter((size_t)hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PU), quota);
}

bool topology_place(hwloc_topology_t machine, size_t threads, size_t worker, hwloc_cpuset_t place) {
    size_t cores = count_fast_cores(machine);
    if (threads > cores) {
        return hwloc_bitmap_copy(place, hwloc_topology_get_topology_cpuset(machine)) == 0;
    }
    hwloc_bitmap_zero(place);
    size_t index = 0;
    for (hwloc_obj_t core = NULL; (core = next_fast_core(machine, core)); index++) {
        if ((threads < cores || index == worker) &&
            hwloc_bitmap_or(place, place, core->cpuset) != 0) {
            return false;
        }
    }
    return true;
}

size_t topology_cache_size(hwloc_topology_t machine) {
    size_t size = 0;
    for (hwloc_obj_t cache = NULL;
         (cache = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_L2CACHE, cache));) {
        int sharers =
            hwloc_get_nbobjs_inside_cpuset_by_type(machine, cache->cpuset, HWLOC_OBJ_CORE);
        size = tighter(size, (size_t)cache->attr->cache.size / (size_t)(sharers > 0 ? sharers : 1));
    }
    return size ? size : GUESSED_CACHE_SIZE;
}
