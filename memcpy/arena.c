/* Largest first, each into the smallest gap among the blocks that are alive with it.
 *
 * In training nearly all activations are alive together, so comparing blocks in pairs would take
 * quadratic time. Instead a segment tree over time keeps the taken bytes as merged extents. */
#include "memcpy/arena.h"

#include <stdlib.h>
#include <string.h>

typedef struct extent {
    size_t start, end;
} extent;

typedef VECTOR(extent) extent_vector;

/* What is taken during a node's span of time. Each list is sorted, and no two extents touch. */
typedef struct period {
    extent_vector throughout; /* by blocks that cover this span, but not its parent's */
    extent_vector sometime;   /* by those, and by blocks that are noted below */
} period;

typedef struct packing {
    period *tree; /* node i has the children 2i and 2i + 1 */
    size_t leaves;
    extent_vector taken;
    zone *zone;
} packing;

static void add_extent(zone *zone, extent_vector *list, extent added) {
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (list->items[middle].end < added.start) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    size_t high = low;
    for (; high < list->count && list->items[high].start <= added.end; high++) {
        added.start = list->items[high].start < added.start ? list->items[high].start : added.start;
        added.end = list->items[high].end > added.end ? list->items[high].end : added.end;
    }
    size_t after = list->count - high;
    if (high == low && !VECTOR_PUSH(zone, list, added)) {
        return;
    }
    memmove(&list->items[low + 1], &list->items[high], after * sizeof added);
    list->items[low] = added;
    list->count = low + 1 + after;
}

/* Visits the nodes that the block's life touches: to mark its bytes, or to gather those taken. */
static void visit(packing *pass, const arena_block *block, bool mark, size_t node, size_t first,
                  size_t length) {
    if (block->last < first || block->first >= first + length) {
        return;
    }
    period *period = &pass->tree[node];
    bool covered = block->first <= first && first + length - 1 <= block->last;
    if (mark) {
        extent bytes = {block->offset, block->offset + block->size};
        add_extent(pass->zone, &period->sometime, bytes);
        if (covered && length > 1) {
            add_extent(pass->zone, &period->throughout, bytes);
        }
    } else {
        const extent_vector *list = covered ? &period->sometime : &period->throughout;
        for (size_t at = 0; at < list->count; at++) {
            (void)VECTOR_PUSH(pass->zone, &pass->taken, list->items[at]);
        }
    }
    if (!covered) {
        visit(pass, block, mark, 2 * node, first, length / 2);
        visit(pass, block, mark, 2 * node + 1, first + length / 2, length / 2);
    }
}

static int compare_extents(const void *a, const void *b) {
    const extent *first = a;
    const extent *second = b;
    return (first->start > second->start) - (first->start < second->start);
}

static size_t best_gap(extent_vector *taken, size_t size) {
    if (taken->count) {
        qsort(taken->items, taken->count, sizeof *taken->items, compare_extents);
    }
    size_t top = 0;
    extent best = {0, SIZE_MAX};
    for (size_t at = 0; at < taken->count; at++) {
        const extent *next = &taken->items[at];
        if (next->start > top && next->start - top >= size &&
            next->start - top < best.end - best.start) {
            best = (extent){top, next->start};
        }
        top = next->end > top ? next->end : top;
    }
    return best.end == SIZE_MAX ? top : best.start;
}

static int compare_blocks(const void *a, const void *b) {
    const arena_block *first = a;
    const arena_block *second = b;
    if (first->size != second->size) {
        return first->size > second->size ? -1 : 1;
    }
    return (first->owner > second->owner) - (first->owner < second->owner);
}

bool arena_pack(arena_block *blocks, size_t count, zone *scratch, size_t *size) {
    packing pass = {.leaves = 1, .zone = scratch};
    for (size_t at = 0; at < count; at++) {
        while (pass.leaves <= blocks[at].last) {
            pass.leaves *= 2;
        }
    }
    pass.tree = ZONE_ARRAY(scratch, period, 2 * pass.leaves);
    if (count) {
        qsort(blocks, count, sizeof *blocks, compare_blocks);
    }
    *size = 0;
    for (size_t at = 0; at < count && pass.tree; at++) {
        arena_block *block = &blocks[at];
        pass.taken.count = 0;
        visit(&pass, block, false, 1, 0, pass.leaves);
        block->offset = best_gap(&pass.taken, block->size);
        if (block->size >= SIZE_MAX - block->offset) {
            *size = SIZE_MAX;
            break;
        }
        visit(&pass, block, true, 1, 0, pass.leaves);
        *size = block->offset + block->size > *size ? block->offset + block->size : *size;
    }
    return !scratch->failed;
}
