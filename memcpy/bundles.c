/* Small copies travel together, since a link charges for each transfer as well as for each byte.
 *
 * A copy waits for later ones of its kind until its result is needed, a large copy goes the same
 * way, or the bundle is full. The layout then tries to put each bundle's buffers side by side. */
#include "memcpy/plan.h"

enum {
    LARGEST_PASSENGER = 32 << 10,
    LARGEST_BUNDLE = 128 << 10,
    /* By traffic, and by whether each end is state, as slots cannot lie beside the arena's bytes.
     */
    BUNDLE_KINDS = 3 * 2 * 2
};

typedef struct bundle {
    size_t size;
    int32_t first, last; /* actions */
    bool closed;
} bundle;

typedef struct bundling {
    entry_plan *entry;
    bundle *bundles;   /* each is named after its first action */
    int32_t *next;     /* for each action, the next of its bundle, or -1 */
    int32_t *carriers; /* for each buffer, the bundle that fills it, or -1 */
    int32_t open[MAX_DEVICES][2][BUNDLE_KINDS]; /* 1 + the latest bundle of each kind, or 0 */
} bundling;

static void board(bundling *pass, int32_t index) {
    plan_action *copy = &pass->entry->actions.items[index];
    const plan_buffer *from = &pass->entry->buffers.items[copy->accesses[0].buffer];
    const plan_buffer *to = &pass->entry->buffers.items[copy->accesses[1].buffer];
    int32_t *open = pass->open[copy->device][copy->kind == ACTION_UPLOAD];
    if (to->size > LARGEST_PASSENGER) {
        for (int kind = 0; kind < BUNDLE_KINDS; kind++) {
            open[kind] = 0;
        }
        return;
    }
    open += 4 * copy->item + 2 * (from->variable >= 0) + (to->variable >= 0);
    bundle *bundle = *open ? &pass->bundles[*open - 1] : NULL;
    if (bundle && !bundle->closed && bundle->size + to->size <= LARGEST_BUNDLE) {
        pass->next[bundle->last] = index;
    } else {
        *open = index + 1;
        bundle = &pass->bundles[index];
        bundle->first = index;
    }
    bundle->last = index;
    bundle->size += to->size;
    copy->bundle = *open;
    pass->carriers[copy->accesses[1].buffer] = *open - 1;
}

ferry_status plan_bundles(entry_plan *entry, device_mask devices, zone *scratch,
                          ferry_error *error) {
    size_t count = entry->actions.count;
    bundling pass = {.entry = entry,
                     .bundles = ZONE_ARRAY(scratch, bundle, count),
                     .next = zone_indices(scratch, count),
                     .carriers = zone_indices(scratch, entry->buffers.count)};
    plan_action *actions = zone_copy(scratch, entry->actions.items, count * sizeof *actions);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (int32_t index = 0; (size_t)index < count; index++) {
        for (size_t at = 0; at < actions[index].access_count; at++) {
            int32_t carrier = pass.carriers[actions[index].accesses[at].buffer];
            if (carrier >= 0) {
                pass.bundles[carrier].closed = true;
            }
        }
        if (action_is_transfer(&actions[index]) && devices & device_bit(actions[index].device)) {
            board(&pass, index);
            actions[index].bundle = entry->actions.items[index].bundle;
        }
    }
    /* Each bundle leaves where its last copy stood. */
    plan_action *sorted = entry->actions.items;
    for (int32_t index = 0; (size_t)index < count; index++) {
        const bundle *bundle =
            actions[index].bundle ? &pass.bundles[actions[index].bundle - 1] : NULL;
        if (!bundle) {
            *sorted++ = actions[index];
        }
        for (int32_t at = bundle && bundle->last == index ? bundle->first : -1; at >= 0;
             at = pass.next[at]) {
            *sorted++ = actions[at];
        }
    }
    return FERRY_OK;
}

void plan_join_bundles(const plan *plan, entry_plan *entry) {
    for (size_t index = 0; index + 1 < entry->actions.count; index++) {
        plan_action *copy = &entry->actions.items[index];
        copy->rides_with_next = copy->bundle && copy->bundle == copy[1].bundle;
        for (size_t end = 0; copy->rides_with_next && end < 2; end++) {
            const plan_buffer *buffer = &entry->buffers.items[copy->accesses[end].buffer];
            const plan_buffer *next = &entry->buffers.items[copy[1].accesses[end].buffer];
            copy->rides_with_next =
                next->offset == buffer->offset + align_up(buffer->size, plan->alignment);
        }
    }
}
