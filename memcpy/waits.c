/* Waits, from the bytes that actions read and write.
 *
 * The host and each queue run their own actions in order; call each a lane. A vector clock says
 * how far every lane is known to have got when an action starts. An action waits only for a
 * conflict that its clock does not already cover. Two steps are played, so that the second finds
 * the conflicts across the boundary. Time counts the actions of both, from 1. */
#include "base/runs.h"
#include "memcpy/passes.h"

#include <string.h>

enum {
    MAX_LANES = 1 + DEVICE_QUEUES * MAX_DEVICES
};

/* The times at which some bytes were last used. A write comes after all earlier uses, and so stands
 * for them. */
typedef struct history {
    int32_t write, write_lane;
    int32_t reads[]; /* since, for each lane */
} history;

typedef struct waiting {
    plan *plan;
    entry_plan *entry;
    size_t lanes;
    int32_t *clocks;                           /* for each time, once its action has finished */
    int32_t lane_clocks[MAX_LANES][MAX_LANES]; /* what each lane's next action comes after */
    run_map memories[MAX_DEVICES];
} waiting;

static size_t lane_of(const plan *plan, const plan_action *action) {
    if (!action_is_queued(plan, action)) {
        return 0;
    }
    size_t queue = action_launcher(plan, action)->driver->create_event ? action_queue(action) : 0;
    return 1 + DEVICE_QUEUES * (size_t)action->device +
           (action->collective ? DEVICE_QUEUES - 1 : queue);
}

static void merge(const waiting *pass, int32_t *clock, const int32_t *other) {
    for (size_t lane = 0; lane < pass->lanes; lane++) {
        clock[lane] = other[lane] > clock[lane] ? other[lane] : clock[lane];
    }
}

static plan_action *action_at(const waiting *pass, int32_t time) {
    return &pass->entry->actions.items[(size_t)(time - 1) % pass->entry->actions.count];
}

static int32_t transfer_end(const waiting *pass, int32_t time) {
    while (action_at(pass, time)->joins_next) {
        time++;
    }
    return time;
}

/* A queue can wait for another of its own device. In every other case the host has to. */
static void apply_wait(waiting *pass, const plan_action *action, int32_t target) {
    size_t lane = lane_of(pass->plan, action);
    const int32_t *finished = &pass->clocks[(size_t)target * pass->lanes];
    if (action_launcher(pass->plan, action_at(pass, target)) !=
        action_launcher(pass->plan, action)) {
        merge(pass, pass->lane_clocks[0], finished);
    }
    merge(pass, pass->lane_clocks[lane], finished);
}

/* Records the action's accesses, and gives the last conflicting time on each lane. */
static void touch(waiting *pass, int32_t time, int32_t *conflicts) {
    const plan_action *action = action_at(pass, time);
    size_t lane = lane_of(pass->plan, action);
    for (size_t at = 0; at < action->access_count; at++) {
        const plan_buffer *buffer = &pass->entry->buffers.items[action->accesses[at].buffer];
        run_map *memory = &pass->memories[buffer->memory];
        run_range range = runs_isolate(memory, buffer->offset, buffer->size);
        for (size_t run = range.first; run < range.end; run = memory->next[run]) {
            history *past = runs_record(memory, run);
            if (past->write > conflicts[past->write_lane]) {
                conflicts[past->write_lane] = past->write;
            }
            if (action->accesses[at].written) {
                merge(pass, conflicts, past->reads);
                memset(past->reads, 0, pass->lanes * sizeof *past->reads);
                *past = (history){time, (int32_t)lane};
            } else {
                past->reads[lane] = time;
            }
        }
        if (action->accesses[at].written) {
            runs_join(memory, range);
        }
    }
    conflicts[lane] = 0;
}

/* The latest conflict that the clock does not cover, which is the likeliest to imply the rest. */
static int32_t latest_uncovered(const waiting *pass, const int32_t *conflicts,
                                const int32_t *clock) {
    int32_t latest = 0;
    for (size_t lane = 0; lane < pass->lanes; lane++) {
        latest =
            conflicts[lane] > clock[lane] && conflicts[lane] > latest ? conflicts[lane] : latest;
    }
    return latest;
}

static void play(waiting *pass, int32_t time) {
    int32_t count = (int32_t)pass->entry->actions.count;
    plan_action *action = action_at(pass, time);
    size_t lane = lane_of(pass->plan, action);
    int32_t *clock = pass->lane_clocks[lane];
    for (size_t at = 0; at < action->waits.count; at++) {
        apply_wait(pass, action, count + action->waits.items[at] + 1);
    }
    merge(pass, clock, pass->lane_clocks[0]);
    /* A transfer of several copies starts with the first, and is waited for by way of the last. */
    int32_t conflicts[MAX_LANES] = {0};
    if (action == pass->entry->actions.items || !action[-1].joins_next) {
        for (int32_t copy = time, last = transfer_end(pass, time); copy <= last; copy++) {
            touch(pass, copy, conflicts);
        }
    }
    for (int32_t target = latest_uncovered(pass, conflicts, clock); target;
         target = latest_uncovered(pass, conflicts, clock)) {
        target = transfer_end(pass, target);
        (void)VECTOR_PUSH(&pass->plan->zone, &action->waits, (target - 1) % count);
        apply_wait(pass, action, target);
    }
    clock[lane] = time;
    memcpy(&pass->clocks[(size_t)time * pass->lanes], clock, pass->lanes * sizeof *clock);
}

static void cut_memories(waiting *pass, zone *scratch) {
    for (size_t at = 0; at < pass->entry->buffers.count; at++) {
        const plan_buffer *buffer = &pass->entry->buffers.items[at];
        runs_cut(&pass->memories[buffer->memory], buffer->offset, scratch);
    }
    for (int32_t memory = 0; memory < pass->plan->devices->count; memory++) {
        (void)runs_open(&pass->memories[memory], sizeof(history) + pass->lanes * sizeof(int32_t),
                        scratch);
    }
}

ferry_status plan_waits(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error) {
    if (!devices_with_queues(plan->devices)) {
        return FERRY_OK;
    }
    size_t times = 2 * entry->actions.count;
    waiting pass = {.plan = plan,
                    .entry = entry,
                    .lanes = 1 + DEVICE_QUEUES * (size_t)devices_with_queues(plan->devices)};
    pass.clocks = ZONE_ARRAY(scratch, int32_t, (times + 1) * pass.lanes);
    cut_memories(&pass, scratch);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t time = 1; time <= times; time++) {
        play(&pass, (int32_t)time);
    }
    return plan->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}
