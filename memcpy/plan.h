/* A plan is what the compiler gives: for each entry, its regions, its buffers, and a list of the
 * launches and copies that touch them, with what each waits for. It is plain data, and points into
 * no graph. The verifier, the runner and the reports read nothing else.
 *
 * A memory has three segments. State and the arena make up one block: variables have their slots at
 * its start, and all entries share the arena after them. The constants segment comes after it, or
 * lies elsewhere, and no step writes there. A memory is named by its device's index. The CPU's is
 * the host's, in which a device that shares it works too.
 *
 * A constant that streams is in no segment. It stays in its file, or wherever its value lies, and a
 * step reads it into the arena for the launches that need it. */
#ifndef FERRY_MEMCPY_PLAN_H
#define FERRY_MEMCPY_PLAN_H

#include "base/layout.h"
#include "base/mapped_file.h"
#include "devices/devices.h"
#include "graph/slice.h"

/* ---- What is computed ---- */

/* A variable of the program's, or a constant that has no name there. */
typedef struct plan_variable {
    ferry_state_info info;
    ferry_initializer initializer;
    stored_elements initial; /* its first value, if the initialiser does not make it */
    bool constant;           /* no entry writes it */
    bool slotless;           /* it lies in constants segments alone */
    int32_t half, whole;     /* 1 + its copy in f16, and 1 + what it is that copy of; or 0 */
    bool imported;           /* from a model's file */
    device_mask memories;    /* in which it has a slot */
    device_mask streams;     /* into which it streams, or its copy in f16 does */
    size_t offsets[MAX_DEVICES];
} plan_variable;

/* A run of bytes that is given its value once in a step. */
typedef struct plan_tensor {
    const char *name;
    size_t size;
    int32_t producer;                   /* a node, or -1 */
    int32_t variable;                   /* whose value it is when the step begins, or -1 */
    int32_t becomes;                    /* the variable whose new value it is, or -1 */
    int32_t repeats;                    /* 1 + the tensor whose value it holds again, or 0 */
    bool carries_input, carries_output; /* or a part of one, or one in f16 */
} plan_tensor;

typedef struct plan_node {
    ferry_node described;        /* its operands name its region's buffers */
    const char *reason;          /* for its device */
    const char *decomposed_from; /* the op that it is a part of, or NULL */
    int32_t region;
    /* An elementwise node may write over any input. For another, each output has 1 + the input that
     * it may write over, or 0. */
    uint8_t overwrites[MAX_OP_OUTPUTS];
    bool elementwise : 1;
    bool pinned : 1;
    bool is_update : 1;      /* of an optimizer, or a part of one */
    bool kept_off_first : 1; /* it would have run on the first device, if it could or might */
    bool looks_up : 1;       /* it gives those rows of its first input that the second names */
    bool looks_from_end : 1; /* at a negative index */
    bool repeated : 1;       /* it computes again what an earlier node did */
    node_slice slice;
} plan_node;

/* Where a launch finds a binding. All but the first are for constants. */
typedef enum binding_home {
    HOME_BLOCK,
    HOME_CONSTANTS, /* that segment */
    HOME_PACKED,    /* that segment, in a form of the kernel's own */
    HOME_BAKED,     /* the kernel itself */
    HOME_STREAMED,  /* the arena, where the step has put the bytes that the launch reads */
    HOME_LOOKED_UP  /* a table, whose rows the runner reads in place of the kernel */
} binding_home;

/* Consecutive nodes that one launch runs. */
typedef struct plan_region {
    int32_t device;
    int32_t first_node;
    ferry_region described;
    const int32_t *tensors; /* for each of its buffers */
    size_t workspace_size;  /* as its device asked, when it prepared the region */
    bool collective;        /* its device's collective service runs it */
    /* 0, or how many launches run it. It then describes one equal chunk of an update. */
    uint8_t chunks;
    uint8_t *homes; /* NULL, or the binding_home of each binding */
} plan_region;

/* An input or an output. The operand's `buffer` is a tensor. */
typedef struct plan_port {
    const char *name;
    ferry_operand operand;
} plan_port;

/* Fed values that a node takes as indices, and so must lie in [low, end). */
typedef struct plan_check {
    ferry_operand operand;
    int64_t low, end;
    const char *noun;
} plan_check;

/* The tensors that hold a variable before and after a step that writes it. */
typedef struct plan_update {
    int32_t before, after;
} plan_update;

/* Where a node was put, before it was decomposed or merged: what a pin would have to say. */
typedef struct plan_decision {
    const char *name, *op;
    int32_t device;
    bool inserted, decomposed;
    bool implied; /* the other decisions settle it, so it needs no pin */
} plan_decision;

/* An item of the black list kept a node, or a part that the node needed, off a device. */
typedef struct plan_bar {
    size_t item;
    const char *node;
} plan_bar;

/* ---- Where and when ---- */

/* A copy from one slot of a variable to another, between steps. Where the source is another
 * variable, it is a conversion in the host's memory. */
typedef struct plan_repair {
    int32_t source, target; /* variables */
    int32_t from, to;       /* memories */
} plan_repair;

/* It is made only if it has the newest value to give to a slot that lacks it. The masks are the
 * memories that hold each variable's newest value. */
static inline bool repair_applies(const plan_repair *repair, device_mask source,
                                  device_mask target) {
    return source & device_bit(repair->from) && !(target & device_bit(repair->to));
}

/* Where a variable is when a step begins and when it ends. */
typedef struct plan_residence {
    int32_t variable;
    int32_t before, after; /* tensors; the same one if the entry does not update it */
    int32_t updater;       /* a device, or -1 */
    device_mask needs;     /* must hold it when the step begins */
    device_mask holds;     /* hold it when the step ends; it includes `needs` */
    /* Tried in order where another entry, or a write, has left some of `needs` without it. */
    VECTOR(plan_repair) repairs;
} plan_residence;

/* A tensor's bytes in one memory, or a workspace. */
typedef struct plan_buffer {
    int32_t memory;
    int32_t tensor;   /* -1 for a workspace, a constant outside the block, or bytes being mapped */
    int32_t variable; /* in whose slot it lies, or -1 for the arena */
    int32_t takes;    /* an earlier buffer in the arena whose bytes it takes, or -1 */
    size_t offset, size;
    size_t first; /* the byte of its tensor that it begins with; 0 but for a chunk, or a part of a
                     constant */
} plan_buffer;

typedef struct plan_access {
    int32_t buffer;
    bool written;
} plan_access;

typedef enum action_kind {
    ACTION_FEED,     /* writes its buffer from the caller's */
    ACTION_READ,     /* writes its buffer from the file of a constant that streams */
    ACTION_LAUNCH,   /* accesses its region's bindings, then its workspace */
    ACTION_UPLOAD,   /* reads its first buffer, and writes its second */
    ACTION_DOWNLOAD, /* likewise */
    ACTION_MAP,      /* takes its bytes back from a device that shares the host's memory */
    ACTION_UNMAP,    /* gives them to it */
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
    int32_t item;    /* the index of its input, region or output; for a copy, its traffic_kind */
    bool collective; /* the launch of such a region */
    /* It belongs to the step before the one that issues it. If no step follows, a drain does so. */
    bool late;
    uint8_t chunks; /* 0, or of how many actions it is one, each on a chunk of the same tensors */
    plan_access *accesses;
    size_t access_count;
    /* Actions that must finish first. One that comes later in the list is the last step's. */
    index_vector waits;
    int32_t batch;   /* of small copies that could be coalesced, or 0 */
    bool joins_next; /* in one transfer, which its first copy's waits precede */
} plan_action;

typedef VECTOR(plan_action) action_vector;

typedef struct entry_plan {
    const char *name;
    VECTOR(plan_tensor) tensors; /* input i is tensor i */
    VECTOR(plan_node) nodes;     /* in the order in which they run */
    VECTOR(plan_region) regions;
    VECTOR(plan_port) inputs;
    VECTOR(plan_port) outputs;
    VECTOR(plan_check) checks;
    VECTOR(plan_update) updates;
    VECTOR(plan_decision) decisions;
    VECTOR(plan_bar) bars;
    double estimate; /* of a steady step's seconds */

    VECTOR(plan_residence) residences;
    VECTOR(plan_buffer) buffers;
    action_vector actions;        /* in the order in which they are issued */
    action_vector initial_unmaps; /* of the bytes that stay with a device between steps */
    bool overlaps;                /* some of its actions are late */
} entry_plan;

typedef struct plan {
    zone zone; /* holds all of it, but for initial values that the program's assets hold */
    device_set *devices;
    size_t threads;   /* of the CPU */
    const void *kept; /* by the program's graph_keeper, or NULL */
    uint64_t seed;
    VECTOR(plan_variable) variables; /* the state, then the constants */
    size_t state_count;
    VECTOR(entry_plan) entries;
    VECTOR(const char *) black_list; /* its items, as they were written */
    size_t alignment; /* of every offset, the same in all memories so that copies can be joined */
    size_t constant_sizes[MAX_DEVICES];
    size_t state_sizes[MAX_DEVICES];
    size_t block_sizes[MAX_DEVICES]; /* SIZE_MAX where it is too large to count */
} plan;

/* What the action is issued to. */
static inline const device *action_launcher(const plan *plan, const plan_action *action) {
    return launcher_of(plan->devices, action->device, action->collective);
}

/* Whether an action is only queued when it is issued. Any other has finished by then. */
static inline bool action_is_queued(const plan *plan, const plan_action *action) {
    return action_launcher(plan, action)->driver->synchronize != NULL;
}

static inline bool action_is_transfer(const plan_action *action) {
    return action->kind == ACTION_UPLOAD || action->kind == ACTION_DOWNLOAD;
}

static inline bool action_is_mapping(const plan_action *action) {
    return action->kind == ACTION_MAP || action->kind == ACTION_UNMAP;
}

/* Who must own the host's bytes that an action touches: a device that shares them, or the CPU. */
static inline int32_t action_side(const plan *plan, const plan_action *action) {
    int32_t side = action->device;
    return memory_of(plan->devices, side) == side ? plan->devices->cpu : side;
}

static inline ferry_queue action_queue(const plan_action *action) {
    if (action->kind == ACTION_UPLOAD || action->kind == ACTION_UNMAP) {
        return FERRY_QUEUE_UPLOAD;
    }
    return action->kind == ACTION_LAUNCH ? FERRY_QUEUE_COMPUTE : FERRY_QUEUE_DOWNLOAD;
}

/* A device has its ferry_queues, and one more for collectives. */
enum {
    DEVICE_QUEUES = FERRY_QUEUE_DOWNLOAD + 2
};

/* Of a buffer that holds a tensor. */
static inline const char *plan_buffer_name(const plan *plan, const entry_plan *entry,
                                           const plan_buffer *buffer) {
    return buffer->variable >= 0 ? plan->variables.items[buffer->variable].info.name
                                 : entry->tensors.items[buffer->tensor].name;
}

static inline int32_t plan_node_device(const entry_plan *entry, const plan_node *node) {
    return entry->regions.items[node->region].device;
}

/* The tensor that one of the node's operands lies in. */
static inline int32_t plan_node_tensor(const entry_plan *entry, const plan_node *node,
                                       const ferry_operand *operand) {
    return entry->regions.items[node->region].tensors[operand->buffer];
}

static inline binding_home plan_home(const plan_region *region, size_t buffer) {
    return region->homes && buffer < region->described.binding_count ? region->homes[buffer]
                                                                     : HOME_BLOCK;
}

/* The buffer of such a binding is empty, unless it is HOME_STREAMED. */
static inline bool plan_binds_constant(const plan_region *region, size_t buffer) {
    return plan_home(region, buffer) != HOME_BLOCK;
}

static inline bool plan_binds_stream(const plan_region *region, size_t buffer) {
    return plan_home(region, buffer) >= HOME_STREAMED;
}

/* Whether a launch takes only a chunk of this binding's tensor. */
static inline bool plan_binds_chunk(const entry_plan *entry, const plan_region *region,
                                    size_t buffer) {
    return region->chunks && region->described.buffers[buffer].size * region->chunks ==
                                 entry->tensors.items[region->tensors[buffer]].size;
}

/* Whether the region is an optimizer's op alone, which works element by element. */
static inline bool plan_is_one_update(const plan_region *region, const plan_node *first) {
    return region->described.node_count == 1 && first->is_update && !first->decomposed_from &&
           !first->described.custom;
}

/* The variable itself, or the one that it is a copy in f16 of. */
static inline int32_t plan_origin(const plan *plan, int32_t variable) {
    int32_t whole = plan->variables.items[variable].whole;
    return whole ? whole - 1 : variable;
}

/* ---- plan.c ---- */

/* Takes a binding out of the block. False when out of memory. */
bool plan_set_home(plan *plan, plan_region *region, size_t binding, binding_home home);
/* Whether the region only looks up rows of this binding, its first, on the CPU, and each row lies
 * in one piece. */
bool plan_may_look_up(const plan *plan, const entry_plan *entry, const plan_region *region,
                      size_t binding);
/* NULL if there is none of that name. `error` may be NULL. */
const entry_plan *plan_find_entry(const plan *plan, const char *name, ferry_error *error);
/* For each tensor, the first node that reads it in one of these memories, or -1. */
int32_t *plan_first_readers(const plan *plan, const entry_plan *entry, device_mask memories,
                            zone *zone);
/* For each tensor, the blocks in which it is read in a step. The outputs are read in the host's. */
device_mask *plan_readers(const plan *plan, const entry_plan *entry, zone *zone);
/* The bytes that are copied before a step of the entry `to`, for what one of `from` has updated. */
uint64_t plan_switch_cost(const plan *plan, const char *from, const char *to);

#endif
