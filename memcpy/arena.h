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

/* Where in a memory the arena starts, and the size of that memory's allocations, or 0 if it is one.
 */
typedef struct arena_bounds {
    size_t start;
    uint64_t allocation;
} arena_bounds;

/* The first offset from `offset` on at which the bytes lie in one allocation, if any holds them. */
size_t arena_fit(arena_bounds bounds, size_t offset, size_t size);

/* Sets the offsets, and may reorder the blocks. Each offset is aligned as the sizes and the bounds
 * are. `*size` is SIZE_MAX where it is too large to count. False when out of memory. */
bool arena_pack(arena_block *blocks, size_t count, arena_bounds bounds, zone *scratch,
                size_t *size);

#endif
