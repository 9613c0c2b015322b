/* The inside of the runner. Only this folder includes it; runner.h is for all others. */
#ifndef FERRY_EXECUTOR_EXECUTOR_H
#define FERRY_EXECUTOR_EXECUTOR_H

#include "base/map.h"
#include "executor/runner.h"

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
typedef struct mapping {
    const device *device;
    bool to_host;
    ferry_binding bytes;
} mapping;

typedef struct constant_allocation constant_allocation;

/* A constant as kernels of one device are bound to it. */
typedef struct constant_form {
    int32_t variable, device;
    ferry_packing packing; /* with no function for the plain form */
    ferry_binding binding;
    constant_allocation *allocation; /* NULL where the CPU reads the value in place */
    size_t users;
    struct constant_form *next; /* of the variable's */
} constant_form;

/* What a kernel does with one of its bindings. */
typedef struct constant_use {
    constant_form *form;
    bool read, baked; /* while it was prepared */
} constant_use;

typedef struct prepared_region {
    ferry_kernel *kernel;
    bool prepared;
    bool borrowed;           /* the kernel is that of an equal region */
    constant_use *uses;      /* NULL, or one for each binding */
    ferry_binding workspace; /* of its own, if it needed a larger one when it was prepared again */
} prepared_region;

typedef struct lent_kernel {
    ferry_kernel *kernel;
    size_t workspace_size;
} lent_kernel;

typedef struct runnable_entry {
    const entry_plan *plan;
    prepared_region *regions;
    instruction *instructions;
    size_t instruction_count;
    VECTOR(mapping) mappings; /* the initial unmaps, those of a step, then the first ones undone */
    const collective_service *collectives; /* where all ranks run it together; else NULL */
    bool updates_in_queue; /* a device updates state after the call that issues it has returned */
    /* The caller's buffers during a run, for each input and output. */
    const ferry_feed **feeds;
    const ferry_fetch **fetches;
    ferry_report report;
} runnable_entry;

typedef struct variable_status {
    device_mask current; /* the memories that hold its newest value */
    uint64_t version;
    bool damaged;
    bool initial;           /* it is a constant, and has its first value */
    bool seen, rewritten;   /* by a kernel that was being prepared; and since then */
    stored_elements source; /* its value, unless that is in slots; it retains the file */
    ferry_memory *copy;     /* the CPU's memory that the source lies in, or NULL */
    constant_form *forms;
    uint64_t initial_checksum;
} variable_status;

struct ferry_executor {
    plan *plan;
    device_set *devices; /* the plan's */
    void (*release)(void *context);
    void *context;
    memory_limits limits;
    bool synchronous; /* FERRY_SYNC */
    step_observer observer;
    const ferry_metadata *notes;

    zone zone;
    ferry_memory *blocks[MAX_DEVICES];
    ferry_memory *host_allocation; /* holds the host's block, which may be more aligned */
    const device *host_allocator;  /* a device that gave the host's block instead, or NULL */
    device_mask allocated, pinned;
    runnable_entry *entries;
    variable_status *variables;
    map variable_names;
    map region_kinds; /* to an index into the next */
    VECTOR(lent_kernel) lent_kernels;

    file_list read_files;    /* in which steps read constants */
    file_list watched_files; /* entered and retained */
    zone watch_zone;

    bool started; /* it has state */
    bool arena_is_lent;
    bool kernels_are_stale, bindings_are_stale;
    size_t damaged_count;
    uint64_t next_version;
    const runnable_entry *steady; /* its last step left all that its next one needs */
    const runnable_entry *queued; /* its work may still be in the queues */
    bool completed_steps; /* that work includes whole steps, not only the one being issued */
    /* The first version of the step whose late actions have not been issued, or 0. */
    uint64_t unfinished;
    size_t mappings_done; /* of the queued entry's */
    atomic_bool cancelled;
    ferry_traffic traffic;
    uint64_t repair_traffic;
};

/* ---- blocks.c ---- */

/* The sums of a plan's sizes stop at SIZE_MAX, which tensors that each fit can reach in 32 bits. */
ferry_status blocks_check_addressable(const plan *plan, int32_t index, ferry_error *error);
/* The driver's `allocate`, with the size in the message of a failure. */
ferry_status blocks_allocate(const ferry_executor *executor, int32_t index, size_t size,
                             ferry_memory **memory, ferry_error *error);
void blocks_release(ferry_executor *executor);

/* ---- run.c ---- */

/* Issues the late actions that the last step has left, if any. After a failure nothing is queued.
 */
ferry_status executor_finish_step(ferry_executor *executor, ferry_error *error);

/* ---- kernels.c ---- */

/* Prepares again the kernels that have read what has been written since. Nothing may be queued. */
ferry_status kernels_refresh(ferry_executor *executor, ferry_error *error);
void kernels_release(ferry_executor *executor, const runnable_entry *entry);

/* ---- constants.c. Nothing may be queued. ---- */

/* Adds a user to a form, which may be new and empty. NULL when out of memory. `packing` is NULL for
 * the plain form. */
constant_form *constants_take(ferry_executor *executor, int32_t variable, int32_t device,
                              const ferry_packing *packing);
void constants_drop(ferry_executor *executor, constant_form *form);
/* Notes the size of each constants segment in the plan. */
void constants_measure(ferry_executor *executor);
/* The part of the host's that is in memory before the executor starts. */
size_t constants_resident_size(const ferry_executor *executor);
/* Gets memory for the device's forms that lack it. */
ferry_status constants_allocate(ferry_executor *executor, int32_t index, ferry_error *error);
/* Makes the variable's forms again, from its new value. */
ferry_status constants_note_write(ferry_executor *executor, int32_t variable, ferry_error *error);
/* Allocates and fills the forms that are new. */
ferry_status constants_complete(ferry_executor *executor, ferry_error *error);
/* Points the instructions at the forms. It allocates nothing. */
void constants_bind(ferry_executor *executor);

/* ---- values.c ---- */

typedef struct value_view {
    const void *data; /* aligned for its type */
    size_t size;
    void *copy;
    mapped_file *file;
} value_view;

/* A variable's present value, or its first one until the executor has started. Close it only after
 * a success. Closing passes on `status`, unless the value has changed under the reader. */
ferry_status value_open(ferry_executor *executor, int32_t variable, value_view *view,
                        ferry_error *error);
ferry_status value_close(const ferry_executor *executor, const value_view *view,
                         ferry_status status, ferry_error *error);
/* Writes `value` in the variable's type or, if it has no data, what the initialiser makes. */
ferry_status value_convert(const ferry_executor *executor, int32_t variable,
                           const stored_elements *value, void *to, ferry_error *error);
bool value_is_initial(const ferry_executor *executor, int32_t variable,
                      const stored_elements *value);
/* Makes this the source, which must outlast the executor unless it is in a file. */
void value_refer(ferry_executor *executor, int32_t variable, stored_elements source);
/* The same for any value. It copies one that would not last. */
ferry_status value_replace(ferry_executor *executor, int32_t variable, const stored_elements *value,
                           ferry_error *error);
/* Whether the source can be read where it lies. */
bool value_is_addressable(const ferry_executor *executor, int32_t variable);
/* Makes the source an aligned array of the variable's type, by a copy if need be. */
ferry_status value_make_addressable(ferry_executor *executor, int32_t variable, ferry_error *error);

/* ---- streams.c. The files have been entered. ---- */

/* How far a step has told the system of its reads. It starts as zero. */
typedef struct read_ahead {
    size_t next; /* an action */
    size_t size; /* of the reads before that which are still to come */
} read_ahead;

ferry_status streams_read(const ferry_executor *executor, const entry_plan *entry,
                          const instruction *read, read_ahead *ahead, ferry_error *error);
/* Does the work of a launch whose table is HOME_LOOKED_UP. */
ferry_status streams_look_up(const ferry_executor *executor, const entry_plan *entry,
                             const instruction *launch, ferry_error *error);

/* ---- recordings.c ---- */

/* Has devices record each run of launches that no wait or event interrupts. */
ferry_status recordings_create(ferry_executor *executor, runnable_entry *entry, ferry_error *error);
void recordings_discard(const runnable_entry *entry);

/* ---- state.c ---- */

/* Waits for one device. Sets `*lost_work` if that fails. */
ferry_status executor_synchronize(const device *device, bool *lost_work, ferry_error *error);
/* Waits for all queued work, and notes what a failure of it has damaged. */
ferry_status executor_drain(ferry_executor *executor, ferry_error *error);
/* Copies what is missing from the memories that the entry needs. Nothing may be queued. */
ferry_status executor_repair(ferry_executor *executor, const entry_plan *entry, ferry_error *error);
/* Notes that a variable has a new value, which these memories hold. */
void executor_note_write(ferry_executor *executor, int32_t variable, device_mask memories,
                         uint64_t version);
/* Downloads to `to`, or else uploads from `from`, and waits. `name` is for a message. */
ferry_status executor_copy(const ferry_executor *executor, int32_t index, const char *name,
                           const ferry_binding *bytes, void *to, const void *from,
                           ferry_error *error);
/* Copies a variable out of its slots. Nothing may be queued. */
ferry_status executor_read_slot(ferry_executor *executor, int32_t variable, void *data,
                                ferry_error *error);
/* Cleans up after a step that failed with `error`, and adds to it what became of the state. */
ferry_status executor_recover(ferry_executor *executor, bool wrote_state, bool lost_work,
                              ferry_error *error);
ferry_status executor_check_whole(const ferry_executor *executor, ferry_error *error);
ferry_status executor_initialize(ferry_executor *executor, bool constants_too, ferry_error *error);
/* Begins a public call. */
ferry_status executor_enter(ferry_executor *executor, ferry_error *failure);

/* ---- initial_values.c ---- */

/* Fills `data` with a value that is constant or random, on the CPU's threads. */
void initial_value_fill(const plan *plan, const plan_variable *variable, void *data);

/* ---- mappings.c ---- */

bool mappings_link(ferry_executor *executor, runnable_entry *entry);
/* Shows every entry's ranges to the devices that want to know them in advance. */
ferry_status mappings_announce(const ferry_executor *executor, ferry_error *error);
/* Issues the queued entry's next map or unmap. */
ferry_status mappings_issue_next(ferry_executor *executor, ferry_error *error);
/* Issues those before `end`, and waits for them. Nothing else may be queued. */
ferry_status mappings_complete(ferry_executor *executor, size_t end, bool *lost_work,
                               ferry_error *error);

/* ---- feeds.c ---- */

/* Matches the caller's buffers to the entry's inputs and outputs, and checks them. */
ferry_status executor_bind(const runnable_entry *entry, const ferry_feed *feeds, size_t feed_count,
                           const ferry_fetch *fetches, size_t fetch_count, ferry_error *error);

/* ---- report.c ---- */

/* False when out of memory. */
bool report_entry(const plan *plan, const entry_plan *entry, zone *zone, ferry_report *report);

static inline uint64_t *traffic_counter(ferry_traffic *traffic, const plan_action *copy) {
    if (copy->item == TRAFFIC_FEED) {
        return &traffic->feed;
    }
    return copy->item == TRAFFIC_FETCH ? &traffic->fetch : &traffic->internal;
}

#endif
