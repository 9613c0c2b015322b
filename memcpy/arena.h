/* Packing blocks of known lifetime into few bytes. */
#ifndef FERRY_MEMCPY_ARENA_H
#define FERRY_MEMCPY_ARENA_H

#include "base/zone.h"

typedef struct arena_block {
    size_t first, last; /* the times at which it is alive, both included */
    size_t size;
    int32_t owner; /* the caller's */
    size_t offset;
} arena_block;

static inline size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

/* Sets the offsets, and may reorder the blocks. Each offset is a sum of sizes, so it is aligned as
 * they are. `*size` is SIZE_MAX where it is too large to count. False when out of memory. */
bool arena_pack(arena_block *blocks, size_t count, zone *scratch, size_t *size);

#endif
