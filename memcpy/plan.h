/* A plan: every launch and copy of each entry, the bytes that each touches, and what it waits for.
 *
 * Each device has one block of memory. Variables have their slots at its start, and all entries
 * share the arena after them. A memory is named by its device's index; the CPU's is the host's. */
#ifndef FERRY_MEMCPY_PLAN_H
#define FERRY_MEMCPY_PLAN_H

#include "scheduler/scheduler.h"

/* Where a variable is when a step begins and when it ends. */
typedef struct plan_residence {
    int32_t variable;
    int32_t before, after; /* tensors; the same one if the entry does not update it */
    int32_t updater;       /* or -1 */
    device_mask needs;     /* must hold it when the step begins */
    device_mask holds;     /* hold it when the step ends; it includes `needs` */
} plan_residence;

/* A tensor's bytes in one memory, or a workspace. */
typedef struct plan_buffer {
    int32_t memory;
    int32_t tensor;   /* -1 for a workspace */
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
} plan_action;

typedef struct entry_plan {
    const graph *graph;
    region_vector regions;
    VECTOR(plan_residence) residences;
    VECTOR(plan_buffer) buffers;
    VECTOR(plan_action) actions; /* in the order in which the host issues them */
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

static inline ferry_queue action_queue(const plan_action *action) {
    if (action->kind == ACTION_UPLOAD) {
        return FERRY_QUEUE_UPLOAD;
    }
    return action->kind == ACTION_DOWNLOAD ? FERRY_QUEUE_DOWNLOAD : FERRY_QUEUE_COMPUTE;
}

/* ---- The passes, in the order in which they run. Each may leave anything in `scratch`. ---- */

/* Decides where each variable stays between steps of the entry. */
ferry_status plan_residences(const plan *plan, entry_plan *entry, zone *scratch,
                             ferry_error *error);
/* Lists the entry's actions, with a copy wherever a tensor is wanted in another memory. */
ferry_status plan_transfers(const plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);
/* Gives every slot and buffer of every entry its offset. */
ferry_status plan_layout(plan *plan, zone *scratch, ferry_error *error);
/* Orders each pair of actions that touch the same bytes, unless both only read them. */
ferry_status plan_waits(const plan *plan, entry_plan *entry, zone *scratch, ferry_error *error);

#endif
