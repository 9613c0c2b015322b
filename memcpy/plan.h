/* A plan: every launch and copy of each entry, the bytes that each touches, and what it waits for.
 *
 * Each device has one block of memory. Variables have their slots at its start, and all entries
 * share the arena after them. A memory is named by its device's index. The CPU's is the host's,
 * in which a device that shares it works too. */
#ifndef FERRY_MEMCPY_PLAN_H
#define FERRY_MEMCPY_PLAN_H

#include "scheduler/scheduler.h"

/* Where a variable is when a step begins and when it ends. */
typedef struct plan_residence {
    int32_t variable;
    int32_t before, after; /* tensors; the same one if the entry does not update it */
    int32_t updater;       /* a device, or -1 */
    device_mask needs;     /* must hold it when the step begins */
    device_mask holds;     /* hold it when the step ends; it includes `needs` */
} plan_residence;

/* A tensor's bytes in one memory, or a workspace. */
typedef struct plan_buffer {
    int32_t memory;
    int32_t tensor;   /* -1 for a workspace, or for bytes that are handed over */
    int32_t variable; /* in whose slot it lies, or -1 for the arena */
    int32_t takes;    /* an earlier buffer in the arena whose bytes it takes, or -1 */
    size_t offset, size;
} plan_buffer;

typedef struct plan_access {
    int32_t buffer;
    bool written;
} plan_access;

typedef enum action_kind {
    ACTION_FEED,     /* writes its buffer from the caller's */
    ACTION_LAUNCH,   /* accesses its region's bindings, then its workspace */
    ACTION_UPLOAD,   /* reads its first buffer, and writes its second */
    ACTION_DOWNLOAD, /* likewise */
    ACTION_MAP,      /* takes its bytes back from a device that shares the host's memory */
    ACTION_UNMAP,    /* hands them to it */
    ACTION_FETCH     /* reads its buffer into the caller's */
} action_kind;

typedef enum traffic_kind {
    TRAFFIC_FEED,
    TRAFFIC_FETCH,
    TRAFFIC_INTERNAL
} traffic_kind;

typedef struct plan_action {
    action_kind kind;
    int32_t device;
    int32_t item; /* the index of its input, region or output; for a copy, its traffic_kind */
    plan_access *accesses;
    size_t access_count;
    /* Actions that must finish first. One that comes later in the list is the last step's. */
    index_vector waits;
    int32_t bundle;       /* of small copies that would travel together, or 0 */
    bool rides_with_next; /* in one transfer, which its first copy's waits precede */
} plan_action;

typedef VECTOR(plan_action) action_vector;

typedef struct entry_plan {
    const graph *graph;
    region_vector regions;
    VECTOR(plan_residence) residences;
    VECTOR(plan_buffer) buffers;
    action_vector actions; /* in the order in which the host issues them */
    action_vector loans;   /* unmaps of the bytes that stay with a device between steps */
} entry_plan;

typedef struct plan_slots {
    device_mask memories;
    size_t offsets[MAX_DEVICES];
} plan_slots;

typedef struct plan {
    const graph_module *module;
    const device_set *devices;
    entry_plan *entries; /* one for each graph */
    plan_slots *slots;   /* for each variable */
    size_t alignment;    /* of every offset, the same in all memories so that bundles match */
    size_t state_sizes[MAX_DEVICES];
    size_t block_sizes[MAX_DEVICES]; /* SIZE_MAX where it is too large to count */
} plan;

/* Whether an action is only queued when it is issued. Any other has finished by then. */
static inline bool action_is_queued(const plan *plan, const plan_action *action) {
    return plan->devices->items[action->device].driver->synchronize != NULL;
}

static inline bool action_is_transfer(const plan_action *action) {
    return action->kind == ACTION_UPLOAD || action->kind == ACTION_DOWNLOAD;
}

static inline bool action_is_handover(const plan_action *action) {
    return action->kind == ACTION_MAP || action->kind == ACTION_UNMAP;
}

/* Who must own the host's bytes that an action touches: a device that shares them, or the CPU. */
static inline int32_t action_side(const plan *plan, const plan_action *action) {
    int32_t side = side_of(plan->devices, action->device);
    return memory_of(plan->devices, side) == side ? plan->devices->cpu : side;
}

static inline ferry_queue action_queue(const plan_action *action) {
    if (action->kind == ACTION_UPLOAD || action->kind == ACTION_UNMAP) {
        return FERRY_QUEUE_UPLOAD;
    }
    return action->kind == ACTION_LAUNCH ? FERRY_QUEUE_COMPUTE : FERRY_QUEUE_DOWNLOAD;
}

/* Of a buffer that holds a tensor. */
static inline const char *plan_buffer_name(const entry_plan *entry, const plan_buffer *buffer) {
    return buffer->variable >= 0 ? entry->graph->module->variables.items[buffer->variable].info.name
                                 : entry->graph->tensors.items[buffer->tensor].name;
}

/* ---- The passes, in the order in which they run. Each may leave anything in `scratch`. ---- */

/* Decides where each variable stays between steps of the entry. */
ferry_status plan_residences(const plan *plan, entry_plan *entry, zone *scratch,
                             ferry_error *error);
/* Lists the entry's actions, with a copy wherever a tensor is wanted in another memory. */
ferry_status plan_transfers(const plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
/* Gathers the small copies of these devices into bundles. That keeps their bytes alive longer. */
ferry_status plan_bundles(entry_plan *entry, device_mask devices, zone *scratch,
                          ferry_error *error);
/* Gives every slot and buffer of every entry its offset. */
ferry_status plan_layout(plan *plan, zone *scratch, ferry_error *error);
/* Makes one transfer of the copies of a bundle that lie side by side at both ends. */
void plan_join_bundles(const plan *plan, entry_plan *entry);
/* Inserts a map or an unmap wherever bytes of a shared memory change sides. */
ferry_status plan_handovers(const plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
/* Orders each pair of actions that touch the same bytes, unless both only read them. */
ferry_status plan_waits(const plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);

#endif
