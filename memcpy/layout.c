/* Offsets: a slot for each variable in each memory that ever holds it, then the shared arena. */
#include "memcpy/arena.h"
#include "memcpy/plan.h"
#include "memcpy/readers.h"

static size_t add_sizes(size_t a, size_t b) {
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static size_t aligned_size(const device *device, size_t size) {
    size_t alignment = HEAP_ALIGNMENT;
    alignment =
        device->info.buffer_alignment > alignment ? device->info.buffer_alignment : alignment;
    alignment =
        device->info.operand_alignment > alignment ? device->info.operand_alignment : alignment;
    return add_sizes(size, alignment - 1) & ~(alignment - 1);
}

static void lay_out_slots(plan *plan) {
    const graph_module *module = plan->module;
    for (size_t index = 0; index < module->graph_count; index++) {
        const entry_plan *entry = &plan->entries[index];
        for (size_t at = 0; at < entry->residences.count; at++) {
            const plan_residence *residence = &entry->residences.items[at];
            plan->slots[residence->variable].memories |= residence->holds;
        }
    }
    for (size_t variable = 0; variable < module->variables.count; variable++) {
        plan_slots *slots = &plan->slots[variable];
        slots->memories = with_host_between(slots->memories, plan->devices);
        if (!slots->memories && variable < module->state_count) {
            slots->memories = device_bit(plan->devices->cpu);
        }
        for (int32_t memory = 0; memory < plan->devices->count; memory++) {
            if (slots->memories & device_bit(memory)) {
                size_t size = module->variables.items[variable].info.size;
                slots->offsets[memory] = plan->state_sizes[memory];
                plan->state_sizes[memory] = add_sizes(
                    plan->state_sizes[memory], aligned_size(&plan->devices->items[memory], size));
            }
        }
    }
}

/* For each buffer, the actions between which it is alive. One that takes another's bytes has no
 * life of its own, but lengthens that of the first in its chain, which `owner` names. */
static arena_block *find_lives(const entry_plan *entry, zone *scratch) {
    arena_block *lives = ZONE_ARRAY(scratch, arena_block, entry->buffers.count);
    int32_t *sources = zone_indices(scratch, entry->buffers.count);
    if (!lives || !sources) {
        return NULL;
    }
    for (size_t at = 0; at < entry->buffers.count; at++) {
        int32_t takes = entry->buffers.items[at].takes;
        lives[at] =
            (arena_block){.first = SIZE_MAX, .owner = takes < 0 ? (int32_t)at : lives[takes].owner};
    }
    for (size_t time = 0; time < entry->actions.count; time++) {
        const plan_action *action = &entry->actions.items[time];
        for (size_t at = 0; at < action->access_count; at++) {
            int32_t buffer = action->accesses[at].buffer;
            arena_block *life = &lives[lives[buffer].owner];
            life->first = time < life->first ? time : life->first;
            life->last = time;
            /* A copy's source lives until its result is first read. To reuse it any sooner would
             * make work wait for a copy that it could have overlapped. */
            if (sources[buffer] >= 0) {
                lives[lives[sources[buffer]].owner].last = time;
                sources[buffer] = -1;
            }
        }
        if (action->kind == ACTION_UPLOAD || action->kind == ACTION_DOWNLOAD) {
            sources[action->accesses[1].buffer] = action->accesses[0].buffer;
        }
    }
    return lives;
}

static bool lay_out_arena(plan *plan, const entry_plan *entry, int32_t memory,
                          const arena_block *lives, zone *scratch) {
    plan_buffer *buffers = entry->buffers.items;
    VECTOR(arena_block) blocks = {0};
    for (size_t at = 0; at < entry->buffers.count; at++) {
        if (buffers[at].memory == memory && buffers[at].variable < 0 && buffers[at].takes < 0 &&
            buffers[at].size) {
            arena_block block = lives[at];
            block.size = aligned_size(&plan->devices->items[memory], buffers[at].size);
            (void)VECTOR_PUSH(scratch, &blocks, block);
        }
    }
    size_t size = 0;
    if (!arena_pack(blocks.items, blocks.count, scratch, &size)) {
        return false;
    }
    for (size_t at = 0; at < blocks.count; at++) {
        buffers[blocks.items[at].owner].offset =
            plan->state_sizes[memory] + blocks.items[at].offset;
    }
    size = add_sizes(plan->state_sizes[memory], size);
    plan->block_sizes[memory] = size > plan->block_sizes[memory] ? size : plan->block_sizes[memory];
    return true;
}

static bool lay_out_entry(plan *plan, const entry_plan *entry, zone *scratch) {
    const arena_block *lives = find_lives(entry, scratch);
    for (int32_t memory = 0; memory < plan->devices->count; memory++) {
        if (!lives || !lay_out_arena(plan, entry, memory, lives, scratch)) {
            return false;
        }
    }
    for (size_t at = 0; at < entry->buffers.count; at++) {
        plan_buffer *buffer = &entry->buffers.items[at];
        buffer->offset = buffer->variable >= 0
                             ? plan->slots[buffer->variable].offsets[buffer->memory]
                             : entry->buffers.items[lives[at].owner].offset;
    }
    return true;
}

ferry_status plan_layout(plan *plan, zone *scratch, ferry_error *error) {
    plan->slots = ZONE_ARRAY(plan->module->zone, plan_slots, plan->module->variables.count);
    if (!plan->slots) {
        return FAIL_MEMORY(error);
    }
    lay_out_slots(plan);
    for (int32_t memory = 0; memory < plan->devices->count; memory++) {
        plan->block_sizes[memory] = plan->state_sizes[memory];
    }
    for (size_t at = 0; at < plan->module->graph_count; at++) {
        if (!lay_out_entry(plan, &plan->entries[at], scratch)) {
            return FAIL_MEMORY(error);
        }
    }
    for (int32_t memory = 0; memory < plan->devices->count; memory++) {
        if (plan->block_sizes[memory]) {
            plan->block_sizes[memory] = add_sizes(plan->block_sizes[memory],
                                                  plan->devices->items[memory].info.tail_padding);
        }
    }
    return FERRY_OK;
}
