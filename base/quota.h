/* What the system lets this process use. Throughout, a limit of 0 is none. */
#ifndef FERRY_BASE_QUOTA_H
#define FERRY_BASE_QUOTA_H

#include <stddef.h>

static inline size_t tighter(size_t limit, size_t other) {
    return other && (!limit || other < limit) ? other : limit;
}

/* How many cores' time its control groups allow, rounded up. `root` goes before /proc and /sys, and
 * is "" outside tests. */
size_t quota_of_cores(const char *root);
/* The limit on its data or on its address space, in bytes. */
size_t quota_of_memory(void);
/* How many threads, with the caller's, have stacks that take at most a quarter of that. */
size_t quota_of_threads(void);

#endif
