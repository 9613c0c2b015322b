/* Which cores Ferry may use, and where its threads belong. */
#ifndef FERRY_BASE_TOPOLOGY_H
#define FERRY_BASE_TOPOLOGY_H

#include "base/error.h"

#include <hwloc.h>

/* The machine, cut down to the calling thread's affinity, which is left as it is. Release it with
 * hwloc_topology_destroy. */
ferry_status topology_load(hwloc_topology_t *machine, ferry_error *error);

/* How many cores' time the process's control groups allow, rounded up, or 0 for no limit. `root`
 * goes before /proc and /sys, and is "" outside tests. */
size_t topology_quota(const char *root);

/* One for each core, without the slowest kind where there are several, and within the quota. */
size_t topology_default_threads(hwloc_topology_t machine, size_t quota);

/* How many threads can run at once. */
size_t topology_processors(hwloc_topology_t machine, size_t quota);

/* Where thread `worker` of `threads` may run. The caller is thread 0, and is never bound.
 *
 * A pool with a thread for each fast core has each on its own core, so that its slice of the
 * weights stays in that core's cache. A smaller pool shares the machine with other processes, which
 * would all pick the same cores, so its threads roam over the fast ones. A larger one roams over
 * all. False when out of memory. */
bool topology_place(hwloc_topology_t machine, size_t threads, size_t worker, hwloc_cpuset_t place);

/* Bytes in the smallest second-level cache of a core, or a cautious guess. */
size_t topology_cache_size(hwloc_topology_t machine);

#endif
