#include "base/resident.h"

#include <ferry/executor.h>

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void resident_trim(void) {
#ifdef __GLIBC__
    /* This is the usual threshold, which would otherwise rise with each large block that is freed.
     */
    (void)mallopt(M_MMAP_THRESHOLD, 128 << 10);
    (void)malloc_trim(0);
#endif
}

static uint64_t read_status(const char *key) {
    char text[4096];
    int file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return 0;
    }
    ssize_t size = read(file, text, sizeof text - 1);
    (void)close(file);
    text[size > 0 ? size : 0] = '\0';
    const char *line = strstr(text, key);
    return line ? strtoull(line + strlen(key), NULL, 10) * 1024 : 0;
}

uint64_t resident_size(void) {
    return read_status("\nVmRSS:");
}

/* getrusage would not do: its figure starts from that of the parent process. */
uint64_t ferry_peak_memory(void) {
    return read_status("\nVmHWM:");
}

/* Of the whole pages among these bytes. */
static size_t resident_among(void *bytes, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), found = 0;
    unsigned char flags[256];
    for (size_t done = -(uintptr_t)bytes & (page - 1); done + page <= size;) {
        size_t count = (size - done) / page < sizeof flags ? (size - done) / page : sizeof flags;
        bool known = mincore((char *)bytes + done, count * page, flags) == 0;
        for (size_t at = 0; known && at < count; at++) {
            found += flags[at] & 1 ? page : 0;
        }
        done += count * page;
    }
    return found;
}

uint64_t zone_resident_size(const zone *zone) {
    return zone_sum(zone, resident_among);
}

void resident_discard(void *bytes, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t before = -(uintptr_t)bytes & (page - 1);
    if (size > before) {
        (void)madvise((char *)bytes + before, (size - before) & ~(page - 1), MADV_DONTNEED);
    }
}
