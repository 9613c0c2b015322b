/* Offsets: a slot for each variable in each memory that ever holds it, then the shared arena. */
#include "memcpy/arena.h"
#include "memcpy/passes.h"

static size_t aligned_size(const plan *plan, size_t size) {
    return align_up(size, plan->alignment);
}

/* The smallest allocations of the devices that work in the memory. The others' are multiples. */
static arena_bounds bounds_of(const plan *plan, int32_t memory, size_t start) {
    arena_bounds bounds = {start, 0};
    for (int32_t at = 0; at < plan->devices->count; at++) {
        uint64_t own = plan->devices->items[at].info.largest_allocation;
        if (memory_of(plan->devices, at) == memory && own &&
            (!bounds.allocation || own < bounds.allocation)) {
            bounds.allocation = own;
        }
    }
    return bounds;
}

/* ---- Slots ---- */

static void place_slot(plan *plan, int32_t variable, bool *done) {
    if (variable < 0 || done[variable] || plan->variables.items[variable].slotless) {
        return;
    }
    done[variable] = true;
    plan_variable *own = &plan->variables.items[variable];
    /* The host keeps state that no entry uses, and converts what has a copy in f16. */
    if (own->half || own->whole || (!own->memories && (size_t)variable < plan->state_count)) {
        own->memories |= device_bit(plan->devices->cpu);
    }
    own->memories = with_host_between(own->memories, plan->devices);
    size_t size = aligned_size(plan, own->info.size);
    for (int32_t memory = 0; memory < plan->devices->count; memory++) {
        if (own->memories & device_bit(memory)) {
            own->offsets[memory] =
                arena_fit(bounds_of(plan, memory, 0), plan->state_sizes[memory], size);
            plan->state_sizes[memory] = add_sizes(own->offsets[memory], size);
        }
    }
}

/* Variables that travel together come first, in the order in which they travel. */
static void place_slots(plan *plan, bool *done) {
    const entry_plan *end = plan->entries.items + plan->entries.count;
    for (const entry_plan *entry = plan->entries.items; entry < end; entry++) {
        for (size_t at = 0; at < entry->residences.count; at++) {
            const plan_residence *residence = &entry->residences.items[at];
            plan->variables.items[residence->variable].memories |= residence->holds;
        }
    }
    for (const entry_plan *entry = plan->entries.items; entry < end; entry++) {
        for (size_t at = 0; at < entry->actions.count; at++) {
            const plan_action *action = &entry->actions.items[at];
            if (action->batch) {
                place_slot(plan, entry->buffers.items[action->accesses[0].buffer].variable, done);
            }
        }
    }
    for (int32_t variable = 0; (size_t)variable < plan->variables.count; variable++) {
        place_slot(plan, variable, done);
    }
}

/* ---- The arena ---- */

/* A buffer's place. One that takes another's bytes, or lies beside it in a batch, has no block of
 * its own, but is part of its leader's. */
typedef struct place {
    int32_t leader;
    size_t shift; /* from the leader's start */
    bool joined;
    bool late, wraps;  /* a late action has touched it; and it lives on from one step to the next */
    device_mask sides; /* that touch the block */
    arena_block block;
} place;

static void find_lives(const plan *plan, const entry_plan *entry, place *places, int32_t *sources) {
    for (int32_t at = 0; (size_t)at < entry->buffers.count; at++) {
        const plan_buffer *buffer = &entry->buffers.items[at];
        places[at].leader = buffer->takes < 0 ? at : places[buffer->takes].leader;
        places[at].block = (arena_block){SIZE_MAX, 0, aligned_size(plan, buffer->size), at, 0};
    }
    for (size_t time = 0; time < entry->actions.count; time++) {
        const plan_action *action = &entry->actions.items[time];
        for (size_t at = 0; at < action->access_count; at++) {
            int32_t buffer = action->accesses[at].buffer;
            place *leader = &places[places[buffer].leader];
            leader->block.first = time < leader->block.first ? time : leader->block.first;
            leader->block.last = time;
            leader->wraps |= leader->late && !action->late;
            leader->late |= action->late;
            leader->sides |= device_bit(action_side(plan, action));
            /* A copy's source lives until its result is first read. To reuse it any sooner would
             * make work wait for a copy that it could have overlapped. So does an all-reduce's. */
            if (sources[buffer] >= 0) {
                places[places[sources[buffer]].leader].block.last = time;
                sources[buffer] = -1;
            }
        }
        if (action_is_transfer(action) || action->collective) {
            sources[action->accesses[1].buffer] = action->accesses[0].buffer;
            places[places[action->accesses[0].buffer].leader].wraps |=
                places[places[action->accesses[1].buffer].leader].wraps;
        }
        /* The next batch then need not wait for the end of this step. */
        if (entry->overlaps && action->kind == ACTION_UPLOAD && action->item == TRAFFIC_FEED) {
            places[places[action->accesses[1].buffer].leader].wraps = true;
        }
    }
    for (place *place = places; place < places + entry->buffers.count; place++) {
        if (place->wraps) {
            place->block.first = 0;
            place->block.last = entry->actions.count - 1;
        }
    }
}

/* Joins the blocks at one end of each batch. A block stays with the first batch that takes it. */
static void join_ends(const entry_plan *entry, size_t end, place *places) {
    place *leader = NULL;
    for (size_t at = 0; at < entry->actions.count; at++) {
        const plan_action *copy = &entry->actions.items[at];
        leader = at && copy->batch == copy[-1].batch ? leader : NULL;
        place *next = copy->batch ? &places[places[copy->accesses[end].buffer].leader] : NULL;
        if (!next || next->joined || entry->buffers.items[next->block.owner].variable >= 0) {
            leader = NULL;
        } else if (!leader) {
            leader = next;
        } else {
            next->leader = leader->leader;
            next->shift = leader->block.size;
            next->joined = leader->joined = true;
            leader->sides |= next->sides;
            leader->block.size += next->block.size;
            leader->block.first =
                next->block.first < leader->block.first ? next->block.first : leader->block.first;
            leader->block.last = larger(leader->block.last, next->block.last);
        }
    }
}

static bool leads_in(const entry_plan *entry, const place *place, int32_t memory) {
    const plan_buffer *buffer = &entry->buffers.items[place->block.owner];
    return buffer->memory == memory && buffer->variable < 0 && buffer->size &&
           place->leader == place->block.owner;
}

/* Packs the blocks that the same sides touch, from `*top` up. Reuse between sides of a shared
 * memory would cost a handover each time. */
static bool pack(const plan *plan, const entry_plan *entry, int32_t memory, device_mask sides,
                 place *places, zone *scratch, size_t *top) {
    VECTOR(arena_block) blocks = {0};
    for (place *place = places; place < places + entry->buffers.count; place++) {
        if (leads_in(entry, place, memory) && place->sides == sides) {
            (void)VECTOR_PUSH(scratch, &blocks, place->block);
            place->sides = 0;
        }
    }
    zone_trim(scratch);
    size_t size = 0;
    if (!arena_pack(blocks.items, blocks.count, bounds_of(plan, memory, *top), scratch, &size)) {
        return false;
    }
    for (size_t at = 0; at < blocks.count; at++) {
        places[blocks.items[at].owner].block.offset = *top + blocks.items[at].offset;
    }
    *top = add_sizes(*top, size);
    return true;
}

static bool place_entry(plan *plan, const entry_plan *entry, zone *scratch) {
    size_t count = entry->buffers.count;
    place *places = ZONE_ARRAY(scratch, place, count);
    int32_t *sources = zone_indices(scratch, count);
    if (!places || !sources) {
        return false;
    }
    find_lives(plan, entry, places, sources);
    join_ends(entry, 0, places);
    join_ends(entry, 1, places);
    for (int32_t memory = 0; memory < plan->devices->count; memory++) {
        size_t top = plan->state_sizes[memory];
        for (const place *place = places; place < places + count; place++) {
            if (leads_in(entry, place, memory) && place->sides &&
                !pack(plan, entry, memory, place->sides, places, scratch, &top)) {
                return false;
            }
        }
        plan->block_sizes[memory] = larger(plan->block_sizes[memory], top);
    }
    for (size_t at = 0; at < count; at++) {
        plan_buffer *buffer = &entry->buffers.items[at];
        const place *own =
            entry->buffers.items[at].takes < 0 ? &places[at] : &places[places[at].leader];
        buffer->offset = buffer->variable >= 0
                             ? plan->variables.items[buffer->variable].offsets[buffer->memory]
                             : places[own->leader].block.offset + own->shift;
    }
    return true;
}

size_t plan_alignment(const device_set *devices) {
    size_t alignment = HEAP_ALIGNMENT;
    for (int32_t at = 0; at < devices->count; at++) {
        const ferry_device_info *info = &devices->items[at].info;
        alignment = larger(alignment, larger(info->buffer_alignment, info->operand_alignment));
    }
    return alignment;
}

ferry_status plan_offsets(plan *plan, zone *scratch, ferry_error *error) {
    const device_set *devices = plan->devices;
    size_t paddings[MAX_DEVICES] = {0};
    plan->alignment = plan_alignment(devices);
    for (const device *device = devices->items; device < devices->items + devices->count;
         device++) {
        paddings[device->memory] = larger(paddings[device->memory], device->info.tail_padding);
    }
    bool *done = ZONE_ARRAY(scratch, bool, plan->variables.count);
    if (!done) {
        return FAIL_MEMORY(error);
    }
    place_slots(plan, done);
    for (size_t at = 0; at < plan->entries.count; at++) {
        if (!place_entry(plan, &plan->entries.items[at], scratch)) {
            return FAIL_MEMORY(error);
        }
    }
    for (int32_t memory = 0; memory < devices->count; memory++) {
        size_t size = larger(plan->block_sizes[memory], plan->state_sizes[memory]);
        plan->block_sizes[memory] =
            size ? add_sizes(size, aligned_size(plan, paddings[memory])) : 0;
    }
    return FERRY_OK;
}
