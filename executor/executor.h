/* An executor from the inside. Functions here need a ferry_error: only the public ones take NULL.
 */
#ifndef FERRY_EXECUTOR_EXECUTOR_H
#define FERRY_EXECUTOR_EXECUTOR_H

#include "memcpy/plan.h"

#include <ferry/report.h>

#include <stdatomic.h>

/* An action, with all that a step would otherwise look up. */
typedef struct instruction {
    const plan_action *action;
    const device *device;
    ferry_binding *bindings; /* for each access */
    ferry_event *event;
    bool has_event; /* another action waits for this one, and the device has events */
    bool writes_state;
    /* The device has recorded this launch and those after it, so many in all, or 0. */
    size_t recorded;
    ferry_recording *recording;
} instruction;

/* A map or an unmap. */
typedef struct handover {
    const device *device;
    bool to_host;
    ferry_binding bytes;
} handover;

typedef struct runnable_entry {
    const entry_plan *plan;
    instruction *instructions;
    size_t instruction_count;
    VECTOR(handover) handovers; /* the loans, those of a step, then the loans' return */
    bool collective;            /* all ranks run it together */
    bool updates_in_queue; /* a device updates state after the call that issues it has returned */
    /* The caller's buffers during a run, for each input and output. */
    const ferry_feed **feeds;
    const ferry_fetch **fetches;
    ferry_report report;
} runnable_entry;

typedef struct variable_status {
    device_mask current; /* the memories that hold its newest value */
    uint64_t version;
    uint64_t converted; /* for a copy in f16, the version that it was made from */
    bool damaged;
} variable_status;

/* Lets diagnostics watch steps. It may call the devices, and a failure of its own fails the step.
 * Each launch and copy is shown once just before it is issued, and once just after. */
typedef struct step_observer {
    ferry_status (*see)(void *context, const runnable_entry *entry, const instruction *instruction,
                        bool issued, ferry_error *error);
    void *context;
} step_observer;

struct ferry_executor {
    ferry_program *program; /* kept for its names, hooks and initial values */
    device_set devices;
    policy policy;
    bool synchronous;             /* FERRY_SYNC */
    uint64_t limits[MAX_DEVICES]; /* on each memory, or 0 */
    void *arena;                  /* the caller's memory for the host's block, or NULL */
    size_t arena_size;
    bool measuring;            /* the compile stops before it allocates on the host */
    device_mask failed_builds; /* devices that could not build their kernels */
    step_observer observer;

    /* All of these belong to one attempt at a plan. */
    zone zone;
    graph_module module;
    plan plan;
    ferry_memory *blocks[MAX_DEVICES];
    ferry_memory *host_allocation; /* holds the host's block, which may be more aligned */
    const device *host_allocator;  /* a device that gave the host's block instead, or NULL */
    device_mask allocated, pinned;
    runnable_entry *entries;
    variable_status *variables;
    map variable_names;

    size_t damaged_count;
    uint64_t next_version;
    const runnable_entry *steady; /* its last step left all that its next one needs */
    const runnable_entry *queued; /* its work may still be in the queues */
    bool completed_steps;  /* that work includes whole steps, not only the one being issued */
    size_t handovers_done; /* of the queued entry's */
    atomic_bool cancelled;
    ferry_traffic traffic;
    uint64_t repair_traffic;
};

/* An executor with one thread starts no other, and neither does what works for it. */
static inline bool executor_may_start_threads(const ferry_executor *executor) {
    return cpu_runtime_threads(executor->devices.host.runtime) > 1;
}

/* ---- compile.c ---- */

/* The bytes that ferry_compile would take on the host, and the most that it may, or 0. */
ferry_status executor_measure(ferry_program *program, const ferry_options *options, uint64_t *need,
                              uint64_t *limit, ferry_error *error);

/* ---- resources.c: what a plan needs from its devices ---- */

ferry_status executor_read_limits(ferry_executor *executor, const ferry_options *options,
                                  ferry_error *error);
/* Each sets `*retry` where it gave the policy a new constraint, so that the plan is void. */
ferry_status executor_prepare(ferry_executor *executor, bool *retry, ferry_error *error);
ferry_status executor_allocate(ferry_executor *executor, bool *retry, ferry_error *error);
ferry_status executor_check_addressable(const ferry_executor *executor, int32_t index,
                                        ferry_error *error);
/* Turns the plan's actions into instructions. */
ferry_status executor_link(ferry_executor *executor, ferry_error *error);
/* Frees the plan, and all that it holds on the devices. */
void executor_release(ferry_executor *executor);

/* ---- recordings.c ---- */

/* Has devices record each run of launches that no wait or event interrupts. */
ferry_status recordings_create(ferry_executor *executor, runnable_entry *entry, ferry_error *error);

/* ---- state.c ---- */

/* Waits for one device. Sets `*lost_work` if that fails. */
ferry_status executor_synchronize(const device *device, bool *lost_work, ferry_error *error);
/* Waits for all queued work, and notes what a failure of it has damaged. */
ferry_status executor_drain(ferry_executor *executor, ferry_error *error);
/* Copies what is missing from the memories that the entry needs. Nothing may be queued. */
ferry_status executor_repair(ferry_executor *executor, const entry_plan *entry, ferry_error *error);
/* The bytes that it copies for the entry `to`, because of what a run of `from` has updated. */
uint64_t executor_switch_cost(const ferry_executor *executor, const char *from, const char *to);
/* Cleans up after a step that failed with `error`, and adds to it what became of the state. */
ferry_status executor_recover(ferry_executor *executor, bool wrote_state, bool lost_work,
                              ferry_error *error);
/* Refuses runs and reads until this variable has been written or reset. */
void executor_distrust(ferry_executor *executor, const ferry_state_info *state);
ferry_status executor_check_whole(const ferry_executor *executor, ferry_error *error);
ferry_status executor_initialize(ferry_executor *executor, bool constants_too, ferry_error *error);

/* ferry_read_state without the copy, where the host holds the variable; otherwise it copies into
 * the zone. The bytes are valid until the next run or write. `error` may be NULL. */
ferry_status executor_view_state(ferry_executor *executor, const ferry_state_info *state,
                                 zone *zone, const void **data, ferry_error *error);

/* Begins a public call. */
ferry_status executor_enter(ferry_executor *executor, ferry_error *failure);
/* Ends one: hands a failure to the caller, whose `error` may be NULL. */
static inline ferry_status executor_leave(ferry_status status, const ferry_error *failure,
                                          ferry_error *error) {
    return status == FERRY_OK ? FERRY_OK : FAIL(error, status, "%s", failure->message);
}

/* ---- run.c ---- */

/* NULL if there is none of that name. `error` may be NULL. */
const runnable_entry *executor_find_entry(const ferry_executor *executor, const char *name,
                                          ferry_error *error);

/* ---- loans.c ---- */

bool loans_link(ferry_executor *executor, runnable_entry *entry);
/* Shows every entry's handovers to the devices that want to know them in advance. */
ferry_status loans_announce(const ferry_executor *executor, ferry_error *error);
/* Issues the queued entry's next handover. */
ferry_status loans_issue_next(ferry_executor *executor, ferry_error *error);
/* Issues those before `end`, and waits for them. Nothing else may be queued. */
ferry_status loans_complete(ferry_executor *executor, size_t end, bool *lost_work,
                            ferry_error *error);

/* ---- feeds.c ---- */

/* Matches the caller's buffers to the entry's inputs and outputs, and checks them. */
ferry_status executor_bind(const runnable_entry *entry, const ferry_feed *feeds, size_t feed_count,
                           const ferry_fetch *fetches, size_t fetch_count, ferry_error *error);

/* ---- report.c ---- */

ferry_status executor_report(ferry_executor *executor, ferry_error *error);

static inline uint64_t *traffic_counter(ferry_traffic *traffic, const plan_action *copy) {
    if (copy->item == TRAFFIC_FEED) {
        return &traffic->feed;
    }
    return copy->item == TRAFFIC_FETCH ? &traffic->fetch : &traffic->internal;
}

#endif
