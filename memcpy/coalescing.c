/* Small copies are coalesced, since a link charges for each transfer as well as for each byte.
 *
 * A copy waits for later ones of its kind until its result is needed, a large copy goes the same
 * way, or the batch is full. offsets.c then tries to put each batch's buffers side by side. */
#include "memcpy/passes.h"

enum {
    LARGEST_SMALL_COPY = 32 << 10,
    LARGEST_BATCH = 128 << 10,
    /* By traffic, and by whether each end is state, as slots cannot lie beside the arena's bytes.
     */
    BATCH_KINDS = 3 * 2 * 2
};

typedef struct batch {
    size_t size;
    int32_t first, last; /* actions */
    bool closed;
} batch;

typedef struct batching {
    entry_plan *entry;
    batch *batches;                            /* each is named after its first action */
    int32_t *next;                             /* for each action, the next of its batch, or -1 */
    int32_t *fillers;                          /* for each buffer, the batch that fills it, or -1 */
    int32_t open[MAX_DEVICES][2][BATCH_KINDS]; /* 1 + the latest batch of each kind, or 0 */
} batching;

static void add_to_batch(batching *pass, int32_t index) {
    plan_action *copy = &pass->entry->actions.items[index];
    const plan_buffer *from = &pass->entry->buffers.items[copy->accesses[0].buffer];
    const plan_buffer *to = &pass->entry->buffers.items[copy->accesses[1].buffer];
    int32_t *open = pass->open[copy->device][copy->kind == ACTION_UPLOAD];
    if (to->size > LARGEST_SMALL_COPY) {
        for (int kind = 0; kind < BATCH_KINDS; kind++) {
            open[kind] = 0;
        }
        return;
    }
    open += 4 * copy->item + 2 * (from->variable >= 0) + (to->variable >= 0);
    batch *batch = *open ? &pass->batches[*open - 1] : NULL;
    if (batch && !batch->closed && batch->size + to->size <= LARGEST_BATCH) {
        pass->next[batch->last] = index;
    } else {
        *open = index + 1;
        batch = &pass->batches[index];
        batch->first = index;
    }
    batch->last = index;
    batch->size += to->size;
    copy->batch = *open;
    pass->fillers[copy->accesses[1].buffer] = *open - 1;
}

ferry_status plan_batch_copies(entry_plan *entry, device_mask devices, zone *scratch,
                               ferry_error *error) {
    size_t count = entry->actions.count;
    batching pass = {.entry = entry,
                     .batches = ZONE_ARRAY(scratch, batch, count),
                     .next = zone_indices(scratch, count),
                     .fillers = zone_indices(scratch, entry->buffers.count)};
    plan_action *actions = zone_copy(scratch, entry->actions.items, count * sizeof *actions);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (int32_t index = 0; (size_t)index < count; index++) {
        for (size_t at = 0; at < actions[index].access_count; at++) {
            int32_t filler = pass.fillers[actions[index].accesses[at].buffer];
            if (filler >= 0) {
                pass.batches[filler].closed = true;
            }
        }
        if (action_is_transfer(&actions[index]) && devices & device_bit(actions[index].device)) {
            add_to_batch(&pass, index);
            actions[index].batch = entry->actions.items[index].batch;
        }
    }
    /* Each batch leaves where its last copy stood. */
    plan_action *sorted = entry->actions.items;
    for (int32_t index = 0; (size_t)index < count; index++) {
        const batch *batch = actions[index].batch ? &pass.batches[actions[index].batch - 1] : NULL;
        if (!batch) {
            *sorted++ = actions[index];
        }
        for (int32_t at = batch && batch->last == index ? batch->first : -1; at >= 0;
             at = pass.next[at]) {
            *sorted++ = actions[at];
        }
    }
    return FERRY_OK;
}

void plan_coalesce_copies(const plan *plan, entry_plan *entry) {
    for (size_t index = 0; index + 1 < entry->actions.count; index++) {
        plan_action *copy = &entry->actions.items[index];
        copy->joins_next = copy->batch && copy->batch == copy[1].batch;
        for (size_t end = 0; copy->joins_next && end < 2; end++) {
            const plan_buffer *buffer = &entry->buffers.items[copy->accesses[end].buffer];
            const plan_buffer *next = &entry->buffers.items[copy[1].accesses[end].buffer];
            copy->joins_next =
                next->offset == buffer->offset + align_up(buffer->size, plan->alignment);
        }
    }
}
