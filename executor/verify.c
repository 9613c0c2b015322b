/* Interpreting a plan. Each piece of memory remembers which tensor it holds, and who has touched
 * it since it was last written. Two steps are run, the second from what the first has left.
 *
 * Late actions run at the end of their own step, as in a drain. Two more rounds then run them among
 * the next step's actions, and prove that this swaps no two that conflict. */
#include "executor/verify.h"

#include "base/runs.h"

#include <string.h>

/* A timeline runs its actions in order. The calling thread is the first, and each queue of each
 * device is one more. */
enum {
    TIMELINES = 1 + DEVICE_QUEUES * MAX_DEVICES
};

/* One issue of an action: the timeline that runs it, and its number among that timeline's, from 1.
 */
typedef struct event {
    int32_t timeline, number;
} event;

typedef struct piece {
    int32_t tensor; /* or -1 */
    size_t start;   /* of the tensor, or where that would be if only a part of it is here */
    int32_t side;   /* the device that shares the host's memory and has the piece, or -1 */
    /* The last rounds in which an action that is not late wrote it, and touched it. */
    uint8_t written_in, touched_in;
    event writer;
    int32_t readers[]; /* for each timeline, its last read since */
} piece;

typedef struct machine {
    const plan *plan;
    const entry_plan *entry;
    size_t timelines;
    run_map *memories; /* of pieces */
    int32_t clocks[TIMELINES]
                  [TIMELINES]; /* how many of each timeline's events precede a timeline's next */
    int32_t *signalled;        /* for each action, what waiting for its last issue tells */
    int32_t *updates;          /* for each new value, its residence, or -1 */
    event now;
    uint8_t round; /* through the list of actions, from 1 */
    int32_t side;  /* that must have the pieces which the action touches */
    size_t index;  /* of the action */
    size_t fetches;
    ferry_error *error;
} machine;

static const char *tensor_name(const machine *machine, int32_t tensor) {
    return tensor < 0 ? "nothing" : machine->entry->tensors.items[tensor].name;
}

static const char *memory_name(const machine *machine, const plan_buffer *bytes) {
    return machine->plan->devices->items[bytes->memory].name;
}

/* A walk over pieces. */
typedef struct cursor {
    run_map *memory;
    run_range left;
} cursor;

static cursor pieces_of(const machine *machine, const plan_buffer *bytes) {
    run_map *memory = &machine->memories[bytes->memory];
    return (cursor){memory, runs_isolate(memory, bytes->offset, bytes->size)};
}

static cursor all_pieces(const machine *machine, int32_t memory) {
    return (cursor){&machine->memories[memory], runs_all(&machine->memories[memory])};
}

/* NULL at the end. */
static piece *next_piece(cursor *cursor) {
    size_t run = cursor->left.first;
    if (run >= cursor->left.end) {
        return NULL;
    }
    cursor->left.first = cursor->memory->next[run];
    return runs_record(cursor->memory, run);
}

/* ---- Contents ---- */

static void put(const machine *machine, const plan_buffer *bytes, int32_t tensor) {
    cursor pieces = pieces_of(machine, bytes);
    for (piece *piece; (piece = next_piece(&pieces));) {
        piece->tensor = tensor;
        piece->start = bytes->offset - bytes->first;
    }
}

/* The tensor that the bytes hold alone, from its byte `first` on, or -1. */
static int32_t part_held(const machine *machine, const plan_buffer *bytes) {
    cursor pieces = pieces_of(machine, bytes);
    const piece *piece = next_piece(&pieces);
    int32_t tensor = piece ? piece->tensor : -1;
    for (; piece; piece = next_piece(&pieces)) {
        bool same = piece->tensor == tensor && piece->start == bytes->offset - bytes->first;
        tensor = same ? tensor : -1;
    }
    return tensor;
}

/* The same, if they hold all of it. */
static int32_t contents(const machine *machine, const plan_buffer *bytes) {
    int32_t tensor = part_held(machine, bytes);
    bool whole =
        tensor >= 0 && !bytes->first && machine->entry->tensors.items[tensor].size == bytes->size;
    return whole ? tensor : -1;
}

static ferry_status expect(const machine *machine, const plan_buffer *bytes, int32_t tensor,
                           const char *when) {
    if (bytes->size && contents(machine, bytes) != tensor) {
        return REJECT(machine->error, "%s, %s should hold '%s', but holds '%s'", when,
                      memory_name(machine, bytes), tensor_name(machine, tensor),
                      tensor_name(machine, contents(machine, bytes)));
    }
    return FERRY_OK;
}

static plan_buffer slot(const machine *machine, int32_t variable, int32_t memory) {
    return (plan_buffer){.memory = memory,
                         .offset = machine->plan->variables.items[variable].offsets[memory],
                         .size = machine->plan->variables.items[variable].info.size};
}

/* ---- Order ---- */

static int32_t timeline_of(const machine *machine, const plan_action *action) {
    const ferry_driver *driver = action_launcher(machine->plan, action)->driver;
    if (!driver->synchronize) {
        return 0;
    }
    int32_t queue = driver->record_event ? (int32_t)action_queue(action) : 0;
    return 1 + DEVICE_QUEUES * action->device + (action->collective ? DEVICE_QUEUES - 1 : queue);
}

static void merge(const machine *machine, int32_t *clock, const int32_t *other) {
    for (size_t timeline = 0; timeline < machine->timelines; timeline++) {
        clock[timeline] = clock[timeline] < other[timeline] ? other[timeline] : clock[timeline];
    }
}

static void issue(machine *machine, const plan_action *action) {
    int32_t timeline = timeline_of(machine, action);
    for (size_t at = 0; at < action->waits.count; at++) {
        int32_t target = action->waits.items[at];
        bool in_queue = action_launcher(machine->plan, &machine->entry->actions.items[target]) ==
                        action_launcher(machine->plan, action);
        merge(machine, machine->clocks[in_queue ? timeline : 0],
              &machine->signalled[(size_t)target * machine->timelines]);
    }
    merge(machine, machine->clocks[timeline], machine->clocks[0]);
    machine->now = (event){timeline, ++machine->clocks[timeline][timeline]};
    memcpy(&machine->signalled[machine->index * machine->timelines], machine->clocks[timeline],
           machine->timelines * sizeof(int32_t));
}

static bool is_now(const machine *machine, event event) {
    return event.timeline == machine->now.timeline && event.number == machine->now.number;
}

/* `in_place` allows a write to bytes that the same launch reads. */
static ferry_status touch(const machine *machine, const plan_buffer *bytes, bool writes,
                          bool in_place) {
    const int32_t *clock = machine->clocks[machine->now.timeline];
    bool late = machine->entry->actions.items[machine->index].late;
    cursor pieces = pieces_of(machine, bytes);
    for (piece *piece; (piece = next_piece(&pieces));) {
        if (!late) {
            piece->touched_in = machine->round;
            piece->written_in = writes ? machine->round : piece->written_in;
        } else if ((writes ? piece->touched_in : piece->written_in) == machine->round) {
            return REJECT(machine->error, "the next step overtakes action %zu", machine->index);
        }
        if (piece->side != machine->side) {
            return REJECT(machine->error, "action %zu touches '%s' while another side has it",
                          machine->index, tensor_name(machine, piece->tensor));
        }
        bool ordered = clock[piece->writer.timeline] >= piece->writer.number;
        bool alone = !is_now(machine, piece->writer);
        for (int32_t timeline = 0; writes && (size_t)timeline < machine->timelines; timeline++) {
            ordered &= clock[timeline] >= piece->readers[timeline];
            alone &= in_place || !is_now(machine, (event){timeline, piece->readers[timeline]});
            piece->readers[timeline] = 0;
        }
        if (!ordered || !alone) {
            return REJECT(machine->error, "action %zu %s '%s' on %s %s", machine->index,
                          writes ? "overwrites" : "reads", tensor_name(machine, piece->tensor),
                          memory_name(machine, bytes),
                          ordered ? "through two buffers" : "without waiting for its last use");
        }
        if (writes) {
            piece->writer = machine->now;
        } else {
            piece->readers[machine->now.timeline] = machine->now.number;
        }
    }
    return FERRY_OK;
}

/* ---- Actions ---- */

static const plan_buffer *bytes_of(const machine *machine, const plan_action *action, size_t at) {
    return &machine->entry->buffers.items[action->accesses[at].buffer];
}

static ferry_status read_tensor(const machine *machine, const plan_buffer *bytes, int32_t tensor) {
    TRY(expect(machine, bytes, tensor, "when it is read"));
    return touch(machine, bytes, false, false);
}

/* Below the arena, only the new value of a variable may be written, and only to its own slot. */
static ferry_status write_tensor(const machine *machine, const plan_buffer *bytes, int32_t tensor,
                                 bool in_place) {
    if (bytes->size && bytes->offset < machine->plan->state_sizes[bytes->memory]) {
        int32_t index = tensor < 0 ? -1 : machine->updates[tensor];
        const plan_residence *residence =
            index < 0 ? NULL : &machine->entry->residences.items[index];
        if (!residence || !(residence->holds & device_bit(bytes->memory)) ||
            slot(machine, residence->variable, bytes->memory).offset + bytes->first !=
                bytes->offset) {
            return REJECT(machine->error, "action %zu writes '%s' over state on %s", machine->index,
                          tensor_name(machine, tensor), memory_name(machine, bytes));
        }
    }
    TRY(touch(machine, bytes, true, in_place));
    put(machine, bytes, tensor);
    /* The pieces now have one tensor, one side, one writer and no readers. */
    cursor written = pieces_of(machine, bytes);
    runs_join(written.memory, written.left);
    return FERRY_OK;
}

/* For a chunk, or the bytes of a constant that streams. */
static ferry_status read_part(const machine *machine, const plan_buffer *bytes, int32_t tensor) {
    if (part_held(machine, bytes) != tensor) {
        return REJECT(machine->error, "action %zu reads a part of '%s' that %s does not hold",
                      machine->index, tensor_name(machine, tensor), memory_name(machine, bytes));
    }
    return touch(machine, bytes, false, false);
}

static ferry_status launch(const machine *machine, const plan_action *action) {
    const plan_region *region = &machine->entry->regions.items[action->item];
    const ferry_buffer *bindings = region->described.buffers;
    size_t count = region->described.binding_count;
    for (size_t at = 0; at < count; at++) {
        if (plan_home(region, at) == HOME_STREAMED ||
            (!bindings[at].written && plan_binds_chunk(machine->entry, region, at))) {
            TRY(read_part(machine, bytes_of(machine, action, at), region->tensors[at]));
        } else if (!bindings[at].written && !plan_binds_constant(region, at)) {
            TRY(read_tensor(machine, bytes_of(machine, action, at), region->tensors[at]));
        }
    }
    for (size_t at = 0; at < count; at++) {
        if (bindings[at].written) {
            TRY(write_tensor(machine, bytes_of(machine, action, at), region->tensors[at],
                             bindings[at].overwrites >= 0));
        }
    }
    return write_tensor(machine, bytes_of(machine, action, count), -1, false);
}

static ferry_status copy(const machine *machine, const plan_action *action) {
    const plan_buffer *from = bytes_of(machine, action, 0);
    const plan_buffer *to = bytes_of(machine, action, 1);
    int32_t tensor = action->chunks ? part_held(machine, from) : contents(machine, from);
    if (tensor < 0 || from->size != to->size || from->first != to->first) {
        return REJECT(machine->error, "action %zu copies bytes on %s that hold no whole %s",
                      machine->index, memory_name(machine, from),
                      action->chunks ? "chunk" : "tensor");
    }
    TRY(touch(machine, from, false, false));
    return write_tensor(machine, to, tensor, false);
}

static ferry_status change_side(machine *machine, const plan_action *action) {
    machine->side = action->kind == ACTION_MAP ? action->device : -1;
    TRY(touch(machine, bytes_of(machine, action, 0), true, false));
    cursor pieces = pieces_of(machine, bytes_of(machine, action, 0));
    for (piece *piece; (piece = next_piece(&pieces));) {
        piece->side = action->kind == ACTION_MAP ? -1 : action->device;
    }
    return FERRY_OK;
}

static ferry_status perform(machine *machine, const plan_action *action) {
    const entry_plan *entry = machine->entry;
    bool shares = machine->plan->devices->items[action->device].info.flags & FERRY_DEVICE_SHARED;
    machine->side = shares ? action->device : -1;
    switch (action->kind) {
    case ACTION_FEED:
        return write_tensor(machine, bytes_of(machine, action, 0),
                            entry->inputs.items[action->item].operand.buffer, false);
    case ACTION_READ:
        return write_tensor(machine, bytes_of(machine, action, 0),
                            bytes_of(machine, action, 0)->tensor, false);
    case ACTION_LAUNCH:
        return launch(machine, action);
    case ACTION_MAP:
    case ACTION_UNMAP:
        return change_side(machine, action);
    case ACTION_FETCH:
        machine->fetches += (size_t)action->item == machine->fetches;
        return read_tensor(machine, bytes_of(machine, action, 0),
                           entry->outputs.items[action->item].operand.buffer);
    default:
        return copy(machine, action);
    }
}

/* ---- Steps ---- */

typedef enum round_kind {
    ROUND_EARLY, /* a first step, which passes over the late actions */
    ROUND_LATE,  /* a drain, which passes over the others */
    ROUND_BOTH   /* it checks only their order */
} round_kind;

static ferry_status run_round(machine *machine, round_kind kind) {
    machine->round++;
    for (machine->index = 0; machine->index < machine->entry->actions.count; machine->index++) {
        const plan_action *action = &machine->entry->actions.items[machine->index];
        issue(machine, action);
        TRY(kind == (action->late ? ROUND_LATE : ROUND_EARLY) ? perform(machine, action)
                                                              : FERRY_OK);
        /* Reads first, and then writes. */
        for (size_t at = 0, count = action->access_count; kind == ROUND_BOTH && at < 2 * count;
             at++) {
            bool writes = at >= count;
            if (action->accesses[at % count].written == writes) {
                TRY(touch(machine, bytes_of(machine, action, at % count), writes, true));
            }
        }
    }
    return FERRY_OK;
}

/* Unmaps what stays so between steps, or maps it again, after which the host must have all. */
static ferry_status switch_mappings(const machine *machine, bool begin) {
    bool agreed = true;
    for (size_t index = 0; index < machine->entry->initial_unmaps.count; index++) {
        const plan_action *unmap = &machine->entry->initial_unmaps.items[index];
        cursor pieces = pieces_of(machine, bytes_of(machine, unmap, 0));
        for (piece *piece; (piece = next_piece(&pieces));) {
            agreed &= piece->side == (begin ? -1 : unmap->device);
            piece->side = begin ? unmap->device : -1;
        }
    }
    cursor hosts = all_pieces(machine, machine->plan->devices->cpu);
    for (const piece *piece; !begin && (piece = next_piece(&hosts));) {
        agreed &= piece->side < 0;
    }
    return agreed ? FERRY_OK
                  : REJECT(machine->error, "a step does not leave unmapped what it finds unmapped");
}

/* A step may count on what it says it needs, and on nothing else. */
static void begin_step(machine *machine) {
    for (int32_t memory = 0; memory < machine->plan->devices->count; memory++) {
        cursor pieces = all_pieces(machine, memory);
        for (piece *piece; (piece = next_piece(&pieces));) {
            piece->tensor = -1;
        }
        for (size_t at = 0; at < machine->entry->residences.count; at++) {
            const plan_residence *residence = &machine->entry->residences.items[at];
            if (residence->needs & device_bit(memory)) {
                put(machine, (plan_buffer[]){slot(machine, residence->variable, memory)},
                    residence->before);
            }
        }
    }
    machine->fetches = 0;
}

static ferry_status end_step(const machine *machine) {
    for (size_t at = 0; at < machine->entry->residences.count; at++) {
        const plan_residence *residence = &machine->entry->residences.items[at];
        for (int32_t memory = 0; memory < machine->plan->devices->count; memory++) {
            if (residence->holds & device_bit(memory)) {
                TRY(expect(machine, (plan_buffer[]){slot(machine, residence->variable, memory)},
                           residence->after, "when the step ends"));
            }
        }
    }
    if (machine->fetches != machine->entry->outputs.count) {
        return REJECT(machine->error, "an output is never fetched");
    }
    return FERRY_OK;
}

/* What the plan says of each variable must agree with its list of updates. */
static ferry_status check_residences(const machine *machine) {
    const entry_plan *entry = machine->entry;
    size_t updated = 0;
    for (size_t at = 0; at < entry->residences.count; at++) {
        const plan_residence *residence = &entry->residences.items[at];
        if (entry->tensors.items[residence->before].variable != residence->variable ||
            residence->needs & ~residence->holds || !residence->holds ||
            residence->holds & ~machine->plan->variables.items[residence->variable].memories ||
            (residence->updater < 0) != (residence->after == residence->before)) {
            return REJECT(machine->error, "the next step would not find '%s' where it needs it",
                          tensor_name(machine, residence->before));
        }
        if (residence->updater >= 0) {
            machine->updates[residence->after] = (int32_t)at;
            updated++;
        }
    }
    for (size_t at = 0; at < entry->updates.count; at++) {
        const plan_update *update = &entry->updates.items[at];
        int32_t index = machine->updates[update->after];
        if (index < 0 || entry->residences.items[index].before != update->before ||
            machine->plan->variables.items[entry->residences.items[index].variable].constant ||
            updated != entry->updates.count) {
            return REJECT(machine->error, "the update of '%s' is lost",
                          tensor_name(machine, update->before));
        }
    }
    return FERRY_OK;
}

static void cut_at(machine *machine, plan_buffer bytes, zone *scratch) {
    runs_cut(&machine->memories[bytes.memory], bytes.offset, scratch);
    runs_cut(&machine->memories[bytes.memory], bytes.offset + bytes.size, scratch);
}

static bool build_memory(machine *machine, int32_t memory, zone *scratch) {
    const entry_plan *entry = machine->entry;
    for (size_t at = 0; at < entry->buffers.count; at++) {
        if (entry->buffers.items[at].memory == memory) {
            cut_at(machine, entry->buffers.items[at], scratch);
        }
    }
    for (size_t at = 0; at < entry->residences.count; at++) {
        cut_at(machine, slot(machine, entry->residences.items[at].variable, memory), scratch);
    }
    size_t size = align_up(sizeof(piece) + machine->timelines * sizeof(int32_t), _Alignof(piece));
    if (!runs_open(&machine->memories[memory], size, scratch)) {
        return false;
    }
    ((piece *)runs_record(&machine->memories[memory], 0))->side = -1;
    return true;
}

static ferry_status verify_entry(const plan *plan, const entry_plan *entry, zone *scratch,
                                 ferry_error *error) {
    TRY(verify_structure(plan, entry, scratch, error));
    TRY(verify_rewrites(entry, scratch, error));
    run_map memories[MAX_DEVICES] = {0};
    machine machine = {.plan = plan,
                       .entry = entry,
                       .memories = memories,
                       .timelines = 1 + DEVICE_QUEUES * (size_t)devices_with_queues(plan->devices),
                       .updates = zone_indices(scratch, entry->tensors.count),
                       .error = error};
    machine.signalled = ZONE_ARRAY(scratch, int32_t, entry->actions.count * machine.timelines);
    for (int32_t memory = 0; memory < plan->devices->count; memory++) {
        if (!build_memory(&machine, memory, scratch)) {
            return FAIL_MEMORY(error);
        }
    }
    TRY(check_residences(&machine));
    for (int step = 0; step < 2; step++) {
        begin_step(&machine);
        TRY(switch_mappings(&machine, true));
        TRY(run_round(&machine, ROUND_EARLY));
        TRY(entry->overlaps ? run_round(&machine, ROUND_LATE) : FERRY_OK);
        TRY(end_step(&machine));
        TRY(switch_mappings(&machine, false));
    }
    for (int step = 0; entry->overlaps && step < 2; step++) {
        TRY(run_round(&machine, ROUND_BOTH));
    }
    return verify_repairs(plan, entry, scratch, error);
}

ferry_status verify_plan(const plan *plan, ferry_error *error) {
    zone scratch = {.hooks = plan->zone.hooks};
    ferry_status status = verify_slots(plan, &scratch, error);
    const char *name = "";
    zone_release(&scratch);
    for (size_t at = 0; at < plan->entries.count && status == FERRY_OK; at++) {
        name = plan->entries.items[at].name;
        status = verify_entry(plan, &plan->entries.items[at], &scratch, error);
        zone_release(&scratch);
    }
    if (status == FERRY_ERROR_INTERNAL) {
        return REJECT(error, "a fault in Ferry: the verifier rejects the plan of '%s': %s", name,
                      error->message);
    }
    return status;
}
