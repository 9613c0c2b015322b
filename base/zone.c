#include "base/zone.h"

#include <stdio.h>
#include <string.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define ZONE_SANITIZED
#endif
#endif

/* Under AddressSanitizer each allocation is a block of its own, so that overruns are seen. */
#if defined(__SANITIZE_ADDRESS__) || defined(ZONE_SANITIZED)
#define BLOCK_SIZE ((size_t)0)
#else
#define BLOCK_SIZE ((size_t)32768)
#endif

enum {
    ALIGNMENT = 16,
    FIRST_BLOCK_SIZE = 496, /* 512 with its header */
    LEAST_EARLY_FREE = 1024
};

struct zone_block {
    struct zone_block *previous;
    size_t size;
    _Alignas(ALIGNMENT) char bytes[];
};

static void free_blocks(const ferry_hooks *hooks, struct zone_block *block) {
    while (block) {
        struct zone_block *previous = block->previous;
        heap_free(hooks, block);
        block = previous;
    }
}

void zone_release(zone *zone) {
    struct zone old = *zone; /* it may lie in one of its own blocks */
    *zone = (struct zone){.hooks = old.hooks};
    free_blocks(old.hooks, old.outgrown);
    free_blocks(old.hooks, old.blocks);
}

void zone_trim(zone *zone) {
    free_blocks(zone->hooks, zone->outgrown);
    zone->outgrown = NULL;
}

void zone_adopt(zone *zone, struct zone *other) {
    struct zone_block **link = &other->blocks;
    while (*link) {
        link = &(*link)->previous;
    }
    *link = zone->blocks;
    zone->blocks = other->blocks;
    zone->failed |= other->failed;
    other->blocks = NULL;
    zone_release(other);
}

uint64_t zone_sum(const zone *zone, size_t (*measure)(void *bytes, size_t size)) {
    uint64_t size = 0;
    for (struct zone_block *block = zone->blocks; block; block = block->previous) {
        size += measure(block->bytes, block->size);
    }
    return size;
}

static bool takes_own_block(size_t size) {
    return size + 1 > BLOCK_SIZE / 4;
}

/* Takes a large allocation's block out of the list. NULL for any other memory. */
static struct zone_block *detach(zone *zone, const void *memory, size_t size) {
    bool large = takes_own_block(size) && size >= LEAST_EARLY_FREE;
    for (struct zone_block **link = &zone->blocks; large && *link; link = &(*link)->previous) {
        struct zone_block *block = *link;
        if (block->bytes == memory) {
            *link = block->previous;
            return block;
        }
    }
    return NULL;
}

void zone_discard(zone *zone, const void *memory, size_t size) {
    heap_free(zone->hooks, detach(zone, memory, size));
}

static char *add_block(zone *zone, size_t size) {
    struct zone_block *block = heap_allocate(zone->hooks, sizeof *block + size);
    if (!block) {
        zone->failed = true;
        return NULL;
    }
    block->previous = zone->blocks;
    zone->blocks = block;
    block->size = size;
    return block->bytes;
}

static void *take(zone *zone, size_t size) {
    if (size > PTRDIFF_MAX) {
        zone->failed = true;
        return NULL;
    }
    if (takes_own_block(size)) {
        return add_block(zone, size);
    }
    size_t rounded = size ? (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
    if (rounded > zone->left) {
        /* Each kernel has a zone, and needs little of it, so blocks start small and grow by half.
         */
        size_t block_size =
            zone->shared_size ? zone->shared_size / 2 / ALIGNMENT * ALIGNMENT : FIRST_BLOCK_SIZE;
        block_size = block_size > BLOCK_SIZE ? BLOCK_SIZE : block_size;
        if (rounded >= block_size) {
            zone->shared_size += rounded / 2;
            return add_block(zone, rounded);
        }
        char *bytes = add_block(zone, block_size);
        if (!bytes) {
            return NULL;
        }
        zone->next = bytes;
        zone->left = block_size;
        zone->shared_size += block_size;
    }
    zone->next += rounded;
    zone->left -= rounded;
    return zone->next - rounded;
}

void *zone_allocate(zone *zone, size_t count, size_t size) {
    size_t total = 0;
    void *memory = take(zone, __builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total);
    return memory ? memset(memory, 0, total) : NULL;
}

void *zone_copy(zone *zone, const void *data, size_t size) {
    void *memory = take(zone, size);
    return memory && size ? memcpy(memory, data, size) : memory;
}

char *zone_string(zone *zone, const char *text) {
    return zone_copy(zone, text, strlen(text) + 1);
}

char *zone_format(zone *zone, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = take(zone, length < 0 ? SIZE_MAX : (size_t)length + 1);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

int32_t *zone_indices(zone *zone, size_t count) {
    int32_t *indices = ZONE_ARRAY(zone, int32_t, count);
    return indices ? memset(indices, 0xff, count * sizeof *indices) : NULL;
}

bool zone_grow(zone *zone, void *items, size_t *capacity, size_t item_size) {
    size_t grown = *capacity ? *capacity * 2 : item_size > ALIGNMENT ? 1 : 4;
    size_t size = 0;
    /* Indices into vectors are int32_t throughout. */
    bool too_large = grown > INT32_MAX || __builtin_mul_overflow(grown, item_size, &size);
    void *moved = take(zone, too_large ? SIZE_MAX : size);
    if (!moved) {
        return false;
    }
    void *old = NULL;
    memcpy(&old, items, sizeof old);
    if (*capacity) {
        memcpy(moved, old, *capacity * item_size);
    }
    struct zone_block *outgrown = detach(zone, old, *capacity * item_size);
    if (outgrown) {
        outgrown->previous = zone->outgrown;
        zone->outgrown = outgrown;
    }
    memcpy(items, &moved, sizeof moved);
    *capacity = grown;
    return true;
}
