/* A hash table from byte strings to indices, in a zone. Start from zero. */
#ifndef FERRY_BASE_MAP_H
#define FERRY_BASE_MAP_H

#include "base/zone.h"

typedef struct map {
    struct map_slot *slots;
    size_t count, capacity;
} map;

uint64_t hash_bytes(const void *bytes, size_t size);

/* The key's index, or -1. */
int32_t map_find(const map *map, const void *key, size_t size);
/* Adds or replaces. The key is not copied, and must outlive the map. False when out of memory. */
bool map_put(zone *zone, map *map, const void *key, size_t size, int32_t index);
/* Empties it, and frees its table as zone_discard does. */
void map_discard(zone *zone, map *map);

/* The map's one copy of these bytes, made in `copies` if they are new. NULL when out of memory. */
const void *map_intern(zone *zone, map *map, struct zone *copies, const void *bytes, size_t size);
int32_t map_find_name(const map *map, const char *name);
bool map_put_name(zone *zone, map *map, const char *name, int32_t index);

#endif
