#include "base/map.h"

#include "base/random.h"

#include <string.h>

struct map_slot {
    const void *key; /* NULL where empty */
    size_t size;
    uint32_t hash;
    int32_t index;
};

/* FNV-1a, then mixed. Random streams are keyed with it, so it must never change. */
uint64_t hash_bytes(const void *bytes, size_t size) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t at = 0; at < size; at++) {
        hash = (hash ^ ((const unsigned char *)bytes)[at]) * UINT64_C(0x100000001b3);
    }
    return random_mix(hash);
}

/* For the table alone, so it may take a word at a time. */
static uint64_t hash_words(uint64_t hash, const char *bytes, size_t size) {
    for (uint64_t word = 0; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = (hash ^ hash >> 29 ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    }
    return random_mix(hash ^ hash_bytes(bytes, size));
}

/* A long key, such as a constant tensor, is hashed by its two ends. */
static uint32_t hash_key(const void *key, size_t size) {
    const size_t end = 1024;
    if (size <= 2 * end) {
        return (uint32_t)hash_words(size, key, size);
    }
    return (uint32_t)hash_words(hash_words(size, key, end), (const char *)key + size - end, end);
}

static struct map_slot *probe(const map *map, const void *key, size_t size, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct map_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->key || (slot->hash == hash && slot->size == size &&
                           (slot->key == key || memcmp(slot->key, key, size) == 0))) {
            return slot;
        }
    }
}

int32_t map_find(const map *map, const void *key, size_t size) {
    if (!map->count) {
        return -1;
    }
    const struct map_slot *slot = probe(map, key, size, hash_key(key, size));
    return slot->key ? slot->index : -1;
}

void map_discard(zone *zone, map *map) {
    zone_discard(zone, map->slots, map->capacity * sizeof *map->slots);
    *map = (struct map){0};
}

static bool grow(zone *zone, map *table) {
    map grown = {.count = table->count, .capacity = table->capacity ? table->capacity * 2 : 16};
    grown.slots = ZONE_ARRAY(zone, struct map_slot, grown.capacity);
    if (!grown.slots) {
        return false;
    }
    for (size_t at = 0; at < table->capacity; at++) {
        const struct map_slot *slot = &table->slots[at];
        if (slot->key) {
            *probe(&grown, slot->key, slot->size, slot->hash) = *slot;
        }
    }
    map_discard(zone, table);
    *table = grown;
    return true;
}

bool map_put(zone *zone, map *map, const void *key, size_t size, int32_t index) {
    if (2 * map->count >= map->capacity && !grow(zone, map)) {
        return false;
    }
    uint32_t hash = hash_key(key, size);
    struct map_slot *slot = probe(map, key, size, hash);
    map->count += !slot->key;
    *slot = (struct map_slot){key, size, hash, index};
    return true;
}

const void *map_intern(zone *zone, map *map, struct zone *copies, const void *bytes, size_t size) {
    const void *own = map->count ? probe(map, bytes, size, hash_key(bytes, size))->key : NULL;
    if (own) {
        return own;
    }
    own = zone_copy(copies, bytes, size);
    return own && map_put(zone, map, own, size, 0) ? own : NULL;
}

int32_t map_find_name(const map *map, const char *name) {
    return map_find(map, name, strlen(name));
}

bool map_put_name(zone *zone, map *map, const char *name, int32_t index) {
    return map_put(zone, map, name, strlen(name), index);
}
