/* Each block goes into the smallest gap among those that are alive with it. Taking the largest
 * first nearly always comes close to the bytes that are alive together. Where not, other orders are
 * tried.
 *
 * In training nearly all activations are alive together, so comparing blocks in pairs would take
 * quadratic time. Instead a segment tree over time keeps the taken bytes as merged extents. */
#include "memcpy/arena.h"

#include "base/layout.h"

#include <stdlib.h>
#include <string.h>

enum {
    SLACK_DIVISOR = 50, /* a packing within so small a part of the live bytes is good enough */
    TRIALS_OF_ORDER = 4,
    MOST_PLACINGS = 1 << 16 /* in all trials together, which bounds the time for a huge graph */
};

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

size_t arena_fit(arena_bounds bounds, size_t offset, size_t size) {
    if (size > bounds.allocation || !size) {
        return offset;
    }
    uint64_t left = bounds.allocation - ((uint64_t)bounds.start + offset) % bounds.allocation;
    return size <= left ? offset : add_sizes(offset, (size_t)left);
}

static size_t best_gap(extent_vector *taken, arena_bounds bounds, size_t size) {
    if (taken->count) {
        qsort(taken->items, taken->count, sizeof *taken->items, compare_extents);
    }
    size_t top = 0;
    extent best = {0, SIZE_MAX};
    for (size_t at = 0; at < taken->count; at++) {
        const extent *next = &taken->items[at];
        size_t start = arena_fit(bounds, top, size);
        if (next->start > start && next->start - start >= size &&
            next->start - start < best.end - best.start) {
            best = (extent){start, next->start};
        }
        top = next->end > top ? next->end : top;
    }
    return best.end == SIZE_MAX ? arena_fit(bounds, top, size) : best.start;
}

typedef struct candidate {
    arena_block block;
    size_t crowd; /* the most bytes that are alive at any time of its life */
} candidate;

/* Places the blocks in their present order. */
static bool place_all(candidate *order, size_t count, size_t leaves, arena_bounds bounds,
                      const ferry_hooks *hooks, size_t *size) {
    zone zone = {.hooks = hooks};
    packing pass = {.tree = ZONE_ARRAY(&zone, period, 2 * leaves), .zone = &zone};
    *size = 0;
    for (size_t at = 0; at < count && pass.tree; at++) {
        arena_block *block = &order[at].block;
        pass.taken.count = 0;
        visit(&pass, block, false, 1, 0, leaves);
        block->offset = best_gap(&pass.taken, bounds, block->size);
        if (block->size >= SIZE_MAX - block->offset) {
            *size = SIZE_MAX;
            break;
        }
        visit(&pass, block, true, 1, 0, leaves);
        *size = larger(*size, block->offset + block->size);
    }
    bool placed = !zone.failed;
    zone_release(&zone);
    return placed;
}

/* ---- Orders ---- */

/* `tree` is zeroed, and has 2 * leaves + 1 items. Gives the largest crowd, which no packing beats.
 */
static size_t find_crowds(candidate *order, size_t count, size_t leaves, size_t *tree) {
    for (size_t at = 0; at < count; at++) {
        tree[leaves + order[at].block.first] += order[at].block.size;
        tree[leaves + order[at].block.last + 1] -= order[at].block.size;
    }
    for (size_t node = leaves + 1; node < 2 * leaves; node++) {
        tree[node] += tree[node - 1];
    }
    for (size_t node = leaves - 1; node > 0; node--) {
        tree[node] = larger(tree[2 * node], tree[2 * node + 1]);
    }
    for (candidate *next = order; next < order + count; next++) {
        for (size_t low = leaves + next->block.first, end = leaves + next->block.last + 1;
             low < end; low /= 2, end /= 2) {
            next->crowd = low % 2 ? larger(next->crowd, tree[low++]) : next->crowd;
            next->crowd = end % 2 ? larger(next->crowd, tree[--end]) : next->crowd;
        }
    }
    return tree[1];
}

static int larger_first(size_t a, size_t b) {
    return (a < b) - (a > b);
}

static int by_size(const void *a, const void *b) {
    const arena_block *first = &((const candidate *)a)->block;
    const arena_block *second = &((const candidate *)b)->block;
    int order = larger_first(first->size, second->size);
    return order ? order : (first->owner > second->owner) - (first->owner < second->owner);
}

/* The blocks of the fullest time come first, and so leave no gap between them. */
static int by_crowd_and_size(const void *a, const void *b) {
    int order = larger_first(((const candidate *)a)->crowd, ((const candidate *)b)->crowd);
    return order ? order : by_size(a, b);
}

/* With the longest lives lowest, the bytes that the others free lie together. */
static int by_crowd_and_life(const void *a, const void *b) {
    const candidate *first = a;
    const candidate *second = b;
    int order = larger_first(first->block.last - first->block.first,
                             second->block.last - second->block.first);
    return order && first->crowd == second->crowd ? order : by_crowd_and_size(a, b);
}

/* Moves those that end above the ceiling to the front, and otherwise keeps the order. */
static void promote(candidate *order, size_t count, size_t ceiling, candidate *spare) {
    size_t high = 0;
    size_t low = 0;
    for (size_t at = 0; at < count; at++) {
        bool above = order[at].block.offset + order[at].block.size > ceiling;
        *(above ? &order[high++] : &spare[low++]) = order[at];
    }
    memcpy(&order[high], spare, low * sizeof *spare);
}

bool arena_pack(arena_block *blocks, size_t count, arena_bounds bounds, zone *scratch,
                size_t *size) {
    static int (*const orders[])(const void *, const void *) = {by_size, by_crowd_and_life,
                                                                by_crowd_and_size};
    candidate *order = ZONE_ARRAY(scratch, candidate, 2 * count);
    size_t leaves = 1;
    for (size_t at = 0; at < count && order; at++) {
        order[at].block = blocks[at];
        while (leaves <= blocks[at].last) {
            leaves *= 2;
        }
    }
    size_t *tree = ZONE_ARRAY(scratch, size_t, 2 * leaves + 1);
    if (scratch->failed) {
        return false;
    }
    size_t least = find_crowds(order, count, leaves, tree);
    size_t enough = least + least / SLACK_DIVISOR;
    *size = SIZE_MAX;
    for (size_t trial = 0; trial < COUNT_OF(orders) * TRIALS_OF_ORDER; trial++) {
        if (trial % TRIALS_OF_ORDER == 0) {
            qsort(order, count, sizeof *order, orders[trial / TRIALS_OF_ORDER]);
        } else {
            promote(order, count, enough, order + count);
        }
        size_t reached = 0;
        if (!place_all(order, count, leaves, bounds, scratch->hooks, &reached)) {
            return false;
        }
        for (size_t at = 0; at < count && reached < *size; at++) {
            blocks[at] = order[at].block;
        }
        *size = reached < *size ? reached : *size;
        if (*size <= enough || reached == SIZE_MAX || (trial + 1) * count > MOST_PLACINGS) {
            break;
        }
    }
    return true;
}
