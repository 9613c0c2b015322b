/* What a device has compiled, on disk, one file for each. An entry holds its whole key and a
 * checksum, so a damaged entry, or one whose name collides, is a miss. Processes may share a
 * folder.
 */
#ifndef FERRY_DEVICES_SHARED_CACHE_H
#define FERRY_DEVICES_SHARED_CACHE_H

#include "base/zone.h"

typedef struct cache_bytes {
    void *data;
    size_t size;
} cache_bytes;

typedef struct disk_cache {
    const char *folder; /* NULL where nothing is kept */
    size_t capacity;    /* in bytes, keys included */
} disk_cache;

/* ferry/NAME in the user's cache folder, or NULL where there is none. */
const char *cache_folder(zone *zone, const char *name);
/* Empty on a miss. */
cache_bytes cache_read(const disk_cache *cache, cache_bytes key, zone *zone);
/* Then removes the entries that were used longest ago, until the rest fit. */
ferry_status cache_write(const disk_cache *cache, cache_bytes key, cache_bytes binary, zone *zone,
                         ferry_error *error);

/* For a compiler that can only write a file: a path in the folder at which there is none, or NULL.
 */
const char *cache_draft_path(const disk_cache *cache, zone *zone);
/* Reads that file and removes it. Empty if it was not written. */
cache_bytes cache_take_draft(const char *path, zone *zone);

#endif
