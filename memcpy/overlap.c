/* Software pipelining of steps. A step that ends with updates on the host, and with the uploads of
 * their results, would keep the next feed and the next launches behind the last of them. So those
 * actions become late: each moves on into the next step, up to the first action there that
 * conflicts with it. Every action still reads what it would have read. */
#include "memcpy/passes.h"

#include <string.h>

enum {
    LEAST_LATE_BYTES = 1 << 20 /* to hide less is not worth the memory */
};

static const plan_buffer *owner_of(const entry_plan *entry, plan_access access) {
    const plan_buffer *buffer = &entry->buffers.items[access.buffer];
    while (buffer->takes >= 0) {
        buffer = &entry->buffers.items[buffer->takes];
    }
    return buffer;
}

static bool conflict(const entry_plan *entry, const plan_action *one, const plan_action *other) {
    for (size_t left = 0; left < one->access_count; left++) {
        const plan_buffer *a = owner_of(entry, one->accesses[left]);
        for (size_t right = 0; right < other->access_count; right++) {
            const plan_buffer *b = owner_of(entry, other->accesses[right]);
            if ((one->accesses[left].written || other->accesses[right].written) &&
                (a == b ||
                 (a->variable >= 0 && a->variable == b->variable && a->memory == b->memory))) {
                return true;
            }
        }
    }
    return false;
}

/* Where those of the list's actions end that must come before this one. It splits no batch. */
static size_t needed_by(const entry_plan *entry, const plan_action *action, const plan_action *list,
                        size_t first, size_t count) {
    size_t end = count;
    while (end > first && !conflict(entry, action, &list[end - 1])) {
        end--;
    }
    while (end > first && end < count && list[end].batch &&
           list[end].batch == list[end - 1].batch) {
        end++;
    }
    return end;
}

static bool is_host_launch(const plan *plan, const plan_action *action) {
    return action->kind == ACTION_LAUNCH && action->device == plan->devices->cpu;
}

/* An optimizer's update refuses no data, and here it reads no file. */
static bool may_be_late(const plan *plan, const entry_plan *entry, const plan_action *action) {
    if (!is_host_launch(plan, action)) {
        return action->kind == ACTION_UPLOAD;
    }
    const plan_region *region = &entry->regions.items[action->item];
    bool may = !region->homes;
    for (size_t at = 0; at < region->described.node_count; at++) {
        may &= entry->nodes.items[(size_t)region->first_node + at].is_update;
    }
    return may;
}

/* The first of the actions before `end` that are to be late. What the fetches or a device's first
 * launch need stays in its own step. */
static size_t first_late(const plan *plan, const entry_plan *entry, size_t end) {
    const plan_action *actions = entry->actions.items;
    size_t first = end;
    while (first && may_be_late(plan, entry, &actions[first - 1])) {
        first--;
    }
    bool launched = false;
    for (size_t at = 0, head = first; at < entry->actions.count; at++) {
        const plan_action *action = &actions[at];
        /* Neither an exchange nor a mapping may be left half done. */
        if (action->collective || memory_of(plan->devices, action->device) != action->device) {
            return end;
        }
        if (at >= end || (at < head && !launched && !is_host_launch(plan, action))) {
            first = needed_by(entry, action, actions, first, end);
            launched |= action->kind == ACTION_LAUNCH;
        }
    }
    size_t bytes = 0;
    for (size_t at = first; at < end; at++) {
        if (actions[at].kind == ACTION_UPLOAD) {
            bytes = add_sizes(bytes, entry->buffers.items[actions[at].accesses->buffer].size);
        }
    }
    return bytes >= LEAST_LATE_BYTES ? first : end;
}

bool plan_overlap_steps(const plan *plan, entry_plan *entry, zone *scratch) {
    size_t count = entry->actions.count;
    size_t end = count - entry->outputs.count;
    size_t first = first_late(plan, entry, end);
    size_t late = end - first;
    if (!late) {
        return false;
    }
    plan_action *sorted = entry->actions.items;
    const plan_action *actions = zone_copy(scratch, sorted, count * sizeof *sorted);
    plan_action *held = ZONE_ARRAY(scratch, plan_action, count);
    if (!actions || !held) {
        return false;
    }
    size_t taken = 0;
    size_t total = 0;
    for (; total < late; total++) {
        held[total] = actions[first + total];
        held[total].late = true;
    }
    for (size_t at = 0; at < count; at++) {
        if (at >= first && at < end) {
            continue;
        }
        /* The host's own work, such as counting the step, holds up no device while it waits. */
        if (taken < late && is_host_launch(plan, &actions[at])) {
            held[total++] = actions[at];
            continue;
        }
        size_t due = needed_by(entry, &actions[at], held, taken, total);
        for (due = due < late ? due : total; taken < due; taken++) {
            *sorted++ = held[taken];
        }
        *sorted++ = actions[at];
    }
    memcpy(sorted, &held[taken], (total - taken) * sizeof *sorted);
    return true;
}
