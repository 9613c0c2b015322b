/* The runner, as the rest of Ferry sees it. A ferry_executor runs one plan, and knows no graph and
 * no compiler. Functions here need a ferry_error, unless they say otherwise. */
#ifndef FERRY_EXECUTOR_RUNNER_H
#define FERRY_EXECUTOR_RUNNER_H

#include "memcpy/plan.h"

#include <ferry/checkpoint.h>

/* ---- Loading a plan, in this order. The compiler finishes the plan between these calls, from what
 * the devices answer. ferry_executor_destroy may come at any point. ---- */

typedef struct memory_limits {
    uint64_t sizes[MAX_DEVICES]; /* or 0 */
    void *arena;                 /* the caller's memory for the host's block, or NULL */
    size_t arena_size;
    /* The rest is for a limit on the whole process; see process.h. */
    uint64_t process, host; /* as they were given, or 0 */
    uint64_t reserved;      /* what the caller will allocate */
    uint64_t transient;     /* what will be freed before the executor starts */
    bool uses_blas;         /* which allocates for itself */
    bool is_trial;          /* the plan will be made again, to be run */
    uint64_t beside;        /* what the host's need includes beside its segments, or 0 */
} memory_limits;

/* The plan has its regions. It and its devices must outlive the executor. NULL when out of memory.
 */
ferry_executor *executor_create(plan *plan, const memory_limits *limits);
/* Has a region's device make its kernel, and notes in the region the workspace that it asks for.
 * After a failure, the error holds the driver's own words, and `*declined` says whether another
 * device may take the region. */
ferry_status executor_prepare(ferry_executor *executor, size_t entry, size_t region, bool *declined,
                              ferry_error *error);

/* Gives up the forms of constants that now stream. A kernel that had one packed is prepared again,
 * and may ask for another workspace. */
ferry_status executor_drop_streamed(ferry_executor *executor, ferry_error *error);
/* Notes the size of each constants segment, once the plan has its offsets. */
ferry_status executor_measure(ferry_executor *executor, ferry_error *error);

typedef enum allocation_extent {
    ALLOCATE_ALL,
    ALLOCATE_ON_HARDWARE /* only where a real accelerator might refuse what is within its limit */
} allocation_extent;

/* Gets each memory's segments. `*refuser` is the device that failed. */
ferry_status executor_allocate(ferry_executor *executor, allocation_extent extent, int32_t *refuser,
                               ferry_error *error);
/* The bytes that count against a memory's limit, once the plan has been measured. */
size_t executor_memory_need(const ferry_executor *executor, int32_t memory);
/* Fails if the host's memory would be over its limit. */
ferry_status executor_check_host(const ferry_executor *executor, ferry_error *error);
/* Verifies the plan, and makes its reports. */
ferry_status executor_accept(ferry_executor *executor, ferry_error *error);
/* Makes its instructions, and initialises the state. Without this, it only reports. */
ferry_status executor_start(ferry_executor *executor, ferry_error *error);
/* Makes ferry_executor_destroy end by calling `release`, which may free the plan. */
void executor_own(ferry_executor *executor, void (*release)(void *context), void *context);

const plan *executor_plan(const ferry_executor *executor);

/* What a model that is saved from this executor should record, until one with no key; or NULL. A
 * NULL value removes its key. The notes are not copied. */
void executor_set_notes(ferry_executor *executor, const ferry_metadata *notes);
const ferry_metadata *executor_notes(const ferry_executor *executor);

static inline const ferry_hooks *executor_hooks(const ferry_executor *executor) {
    return executor_plan(executor)->zone.hooks;
}

/* An executor with one thread starts no other, and neither does what works for it. */
static inline bool executor_may_start_threads(const ferry_executor *executor) {
    return executor_plan(executor)->threads > 1;
}

/* ---- State ---- */

/* Under a limit on the whole process, there is no room for a second copy of it. */
bool executor_may_copy_state(const ferry_executor *executor);
/* ferry_read_state without the copy, where the host holds the variable; otherwise it copies into
 * the zone. The bytes are valid until the next run or write. `error` may be NULL. */
ferry_status executor_view_state(ferry_executor *executor, const ferry_state_info *state,
                                 zone *zone, const void **data, ferry_error *error);
/* Grows whenever a variable that has its flag set, and that no entry updates, is written or reset.
 */
uint64_t executor_state_version(const ferry_executor *executor, const bool *variables);
/* Copies a constant, or the present value of other state, while nothing is queued. */
ferry_status executor_read_value(ferry_executor *executor, int32_t variable, void *to,
                                 ferry_error *error);
/* ferry_write_state from elements of any type, or with NULL of the first value. A constant goes on
 * referring to a value that is in a file. An executor that only reports ignores the call. */
ferry_status executor_load_state(ferry_executor *executor, const ferry_state_info *state,
                                 const stored_elements *value, ferry_error *error);
/* Where a variable's value lies, if it is in a file and of the variable's type; else NULL. */
const stored_elements *executor_state_in_file(const ferry_executor *executor, size_t index);
/* Whether it is a constant that has its first value. */
bool executor_state_is_initial(const ferry_executor *executor, size_t index);
/* A place for the caller to keep a checksum of that first value. It starts as 0. */
uint64_t *executor_initial_checksum(ferry_executor *executor, size_t index);
/* Keeps the variables' files entered between steps too, for a caller that runs step after step. */
void executor_watch_files(ferry_executor *executor, bool watches);
/* Refuses runs and reads until this variable has been written or reset. */
void executor_mark_damaged(ferry_executor *executor, const ferry_state_info *state);

/* ---- Watching steps ---- */

/* A launch or a copy of a step that is being issued. */
typedef struct observed_action {
    const entry_plan *entry;
    const plan_action *action;
    const device *device;
    const ferry_binding *bindings;  /* for each access; those of earlier actions lie before them */
    const ferry_feed *const *feeds; /* for each input */
    uint64_t step;                  /* tells one step from the next */
    bool issued;                    /* it is shown once just before, and once just after */
} observed_action;

/* It may call the devices, and a failure of its own fails the step. */
typedef struct step_observer {
    ferry_status (*see)(void *context, const observed_action *observed, ferry_error *error);
    void *context;
    bool allows_overlap; /* otherwise each step issues its own late actions before it returns */
} step_observer;

/* An observer whose `see` is NULL ends the watching. */
void executor_observe(ferry_executor *executor, step_observer observer);
/* The block that the device works in. */
ferry_memory *executor_block(const ferry_executor *executor, int32_t device);

/* Ends a public call: passes a failure on to the caller, whose `error` may be NULL. */
static inline ferry_status executor_leave(ferry_status status, const ferry_error *failure,
                                          ferry_error *error) {
    return status == FERRY_OK ? FERRY_OK : FAIL(error, status, "%s", failure->message);
}

#endif
