#include "executor/process.h"

#include "base/resident.h"
#include "executor/executor.h"
#include "memcpy/arena.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define MEBIBYTE (UINT64_C(1) << 20)

enum {
    STARTING_CODE =
        1 << 20,          /* the pages of code that the rest of a compile is the first to touch */
    LATER_CODE = 3 << 19, /* and those that steps and saves are */
    THREAD_SIZE = 192 << 10, /* the stack that a thread comes to use, and its small allocations */
    OPENBLAS_SIZE = 2 << 20, /* the panels that it packs, in each thread */
    SAVING_ROOM = 5 << 20,   /* to save or load state; a small file is read whole */
    /* Two measures of the same work differ by less than this, so each stage leaves it for the next:
     * the need that a message states, a trial's, the compile's, and the check at its end. */
    NOISE = 512 << 10
};

uint64_t process_limit_of(const ferry_options *options) {
    uint64_t least = 0;
    for (size_t at = 0; options->memory_limits && at < options->memory_limit_count; at++) {
        const ferry_memory_limit *given = &options->memory_limits[at];
        if (given->device && strcmp(given->device, PROCESS_NAME) == 0 &&
            (!least || given->size < least)) {
            least = given->size;
        }
    }
    return least;
}

phrase process_need_phrase(uint64_t need) {
    uint64_t peak = ferry_peak_memory() + 2 * (uint64_t)NOISE;
    uint64_t least = need > peak ? need : peak;
    least = least / MEBIBYTE + least / MEBIBYTE / 128 + 2;
    phrase words;
    (void)snprintf(words.text, sizeof words.text,
                   "the process needs at least %" PRIu64 " bytes (%" PRIu64 "M)",
                   least > UINT64_MAX / MEBIBYTE ? UINT64_MAX : least * MEBIBYTE, least);
    return words;
}

/* ---- The arena between steps ---- */

static size_t arena_size(const plan *plan) {
    return plan->block_sizes[plan->devices->cpu] - plan->state_sizes[plan->devices->cpu];
}

static char *arena_start(const ferry_executor *executor) {
    int32_t host = executor->devices->cpu;
    return host_bytes(executor->blocks[host]) + executor->plan->state_sizes[host];
}

/* Not if its pages are the caller's, or known to a device. */
static bool may_lend_arena(const ferry_executor *executor) {
    bool may = !executor->limits.arena && !executor->zone.hooks->allocate;
    for (int32_t at = 0; at < executor->devices->cpu; at++) {
        const device *device = &executor->devices->items[at];
        may &= device->memory == at && !device->driver->lock_pages;
    }
    return may;
}

void process_lend_arena(ferry_executor *executor) {
    if (executor->limits.process && !executor->arena_is_lent && may_lend_arena(executor)) {
        resident_discard(arena_start(executor), arena_size(executor->plan));
        executor->arena_is_lent = true;
    }
}

void process_reclaim_arena(ferry_executor *executor) {
    if (executor->arena_is_lent) {
        resident_trim();
        executor->arena_is_lent = false;
    }
}

/* ---- What is still to come ---- */

/* What is taken only for a moment, between steps: a save copies the state that the host lacks, and
 * a constant passes through on its way to being packed or uploaded. */
static uint64_t passing_size(const ferry_executor *executor) {
    const plan *plan = executor->plan;
    uint64_t elsewhere = 0;
    size_t largest = 0;
    for (size_t at = 0; at < plan->variables.count; at++) {
        const plan_variable *variable = &plan->variables.items[at];
        bool on_host = !variable->memories || variable->memories & device_bit(plan->devices->cpu);
        elsewhere += on_host ? 0 : variable->info.size;
        for (const constant_form *form = executor->variables[at].forms; form; form = form->next) {
            if (form->device != plan->devices->cpu || form->packing.pack || variable->whole) {
                size_t whole = plan->variables.items[plan_origin(plan, (int32_t)at)].info.size;
                largest = larger(largest, add_sizes(whole, form->packing.size));
            }
        }
    }
    uint64_t size = SAVING_ROOM + elsewhere > largest ? SAVING_ROOM + elsewhere : largest;
    uint64_t lent = may_lend_arena(executor) ? arena_size(plan) : 0;
    return size > lent ? size - lent : 0;
}

/* Once the executor has started. */
static uint64_t later_size(const ferry_executor *executor) {
    const plan *plan = executor->plan;
    uint64_t each = THREAD_SIZE;
    each += executor->limits.uses_blas ? OPENBLAS_SIZE : 0;
    return LATER_CODE + (plan->threads + 1) * each + passing_size(executor);
}

/* The instructions and the reports, the page that each copy of a constant may waste, and the
 * memory of simulated devices. */
static uint64_t starting_size(const ferry_executor *executor) {
    const plan *plan = executor->plan;
    const size_t listed = 4 * sizeof(void *); /* a report's place in its list, and its padding */
    uint64_t size = STARTING_CODE, page = (uint64_t)sysconf(_SC_PAGESIZE);
    for (size_t at = 0; at < plan->variables.count; at++) {
        size += executor->variables[at].forms ? page : 0;
    }
    for (size_t index = 0; index < plan->entries.count; index++) {
        const entry_plan *entry = &plan->entries.items[index];
        size += entry->nodes.count * (sizeof(ferry_op_report) + listed) +
                entry->regions.count * (sizeof(ferry_region_report) + listed) +
                plan->state_count * (sizeof(ferry_residence_report) + listed);
        for (size_t at = 0; at < entry->actions.count; at++) {
            const plan_action *action = &entry->actions.items[at];
            size += sizeof(instruction) + action->access_count * sizeof(ferry_binding) +
                    (action_is_transfer(action) ? 4 * sizeof(ferry_copy_report) : 0);
        }
    }
    for (int32_t at = 0; at < plan->devices->cpu; at++) {
        bool simulated = plan->devices->items[at].info.flags & FERRY_DEVICE_SIMULATED;
        size += simulated ? executor_memory_need(executor, at) : 0;
    }
    return size;
}

void process_apply_limit(ferry_executor *executor) {
    memory_limits *limits = &executor->limits;
    int32_t host = executor->devices->cpu;
    if (!limits->process) {
        return;
    }
    resident_trim();
    uint64_t beside = resident_size() + limits->reserved + starting_size(executor) +
                      later_size(executor) + (limits->is_trial ? 2 : 1) * (uint64_t)NOISE;
    uint64_t surplus = limits->transient + constants_resident_size(executor);
    beside = beside > surplus ? beside - surplus : 1;
    bool tighter =
        !limits->host || limits->process < beside || limits->process - beside < limits->host;
    limits->sizes[host] = tighter ? limits->process : limits->host;
    limits->beside = tighter ? beside : 0;
}

ferry_status process_check(ferry_executor *executor, uint64_t more, ferry_error *error) {
    uint64_t limit = executor->limits.process;
    if (!limit || !executor->started) {
        return FERRY_OK;
    }
    TRY(executor_drain(executor, error));
    /* Either way it is then known how much of the arena the measure includes. */
    process_lend_arena(executor);
    if (!executor->arena_is_lent) {
        memset(arena_start(executor), 0, arena_size(executor->plan));
    }
    resident_trim();
    uint64_t need = resident_size() + more + later_size(executor) +
                    (executor->arena_is_lent ? arena_size(executor->plan) : 0);
    if (need > limit || ferry_peak_memory() > limit) {
        return FAIL(error, FERRY_ERROR_MEMORY, "%s, but may use only %" PRIu64,
                    process_need_phrase(need + 2 * (uint64_t)NOISE).text, limit);
    }
    return FERRY_OK;
}
