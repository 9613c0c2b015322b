/* Built programs on disk, one file for each. An entry holds its whole key and a checksum, so a
 * damaged entry, or one whose name collides, is a miss. Processes may share the folder. */
#ifndef FERRY_DEVICES_GPU_CACHE_H
#define FERRY_DEVICES_GPU_CACHE_H

#include "devices/gpu/backend.h"

enum {
    CACHE_CAPACITY = 256 << 20
};

/* ferry/kernels in the user's cache folder, or NULL where there is none. */
const char *gpu_cache_folder(zone *zone);
/* Empty on a miss. */
gpu_bytes gpu_cache_read(const char *folder, const char *key, zone *zone);
/* Then removes the entries that were used longest ago, until the rest fit in `capacity` bytes. */
ferry_status gpu_cache_write(const char *folder, const char *key, gpu_bytes binary, size_t capacity,
                             zone *zone, ferry_error *error);

#endif
