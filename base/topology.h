/* Which cores Ferry may use, and where its threads belong. */
#ifndef FERRY_BASE_TOPOLOGY_H
#define FERRY_BASE_TOPOLOGY_H

#include "base/error.h"

#include <sched.h>

#define GUESSED_CACHE_SIZE ((size_t)256 << 10)

/* Left incomplete, so that base/bare/topology.c can do without hwloc. */
typedef struct hwloc_topology topology;

/* The machine, cut down to the calling thread's affinity, which is left as it is. */
ferry_status topology_load(topology **machine, ferry_error *error);
void topology_release(topology *machine);
/* False for one that hwloc was told to make up, to whose cores no thread should be bound. */
bool topology_is_real(topology *machine);

/* One for each core, of whatever kind. A `quota` of 0 is none. */
size_t topology_default_threads(topology *machine, size_t quota);

/* How many threads can run at once. */
size_t topology_processors(topology *machine, size_t quota);

/* Where thread `worker` of `threads` may run. The caller is thread 0, and is never bound.
 *
 * A pool with a thread for each core has each on its own, so that its slice of the weights stays in
 * that core's cache, and leaves one of the fastest for the caller. A smaller pool shares the
 * machine with other pools, which would all pick the same cores, so its threads roam. So do a
 * larger one's. */
cpu_set_t topology_place(topology *machine, size_t threads, size_t worker);

/* Bytes in the smallest second-level cache of a core, or a cautious guess. */
size_t topology_cache_size(topology *machine);

#endif
