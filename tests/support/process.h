/* What this process holds, from /proc. */
#ifndef FERRY_TESTS_SUPPORT_PROCESS_H
#define FERRY_TESTS_SUPPORT_PROCESS_H

#include <stddef.h>

enum {
    MOST_LISTED = 256
};

typedef struct number_list {
    size_t count;
    long items[MOST_LISTED];
} number_list;

/* Its threads' numbers. One that has been joined may stay listed for a moment. */
number_list process_threads(void);
size_t process_open_files(void);
/* Waits until there are at most so many threads: for ever, if one has been left behind. */
void process_await_threads(size_t count);
/* Nanoseconds for which a thread has run. */
long long process_time_used(long thread);
/* Bytes that it has in memory, and that no file backs. */
long long process_resident_size(void);

#endif
