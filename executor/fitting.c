#include "executor/fitting.h"

#include "executor/executor.h"
#include "executor/process.h"
#include "memcpy/passes.h"

#include <string.h>

enum {
    SEGMENTS_IN_MEMORY = 8 /* a segment's streamed constants take about so small a part of it */
};

typedef struct fitting {
    ferry_executor *executor;
    plan *plan;
    policy *policy;
    zone *scratch;
    zone layout;                /* holds the actions and buffers, until they are final */
    device_mask uploads_late;   /* these have no room for the next launch's constants too */
    bool may_overlap, overlaps; /* one step with the next; the second, in this layout */
    unsigned round;
    bool changed, retry;
    ferry_error *error;
} fitting;

static void forget_layout(fitting *pass) {
    plan *plan = pass->plan;
    zone_release(&pass->layout);
    for (entry_plan *entry = plan->entries.items; entry < plan->entries.items + plan->entries.count;
         entry++) {
        memset(&entry->residences, 0, sizeof entry->residences);
        memset(&entry->buffers, 0, sizeof entry->buffers);
        memset(&entry->actions, 0, sizeof entry->actions);
    }
    for (size_t at = 0; at < plan->variables.count; at++) {
        plan->variables.items[at].memories = 0;
    }
    memset(plan->state_sizes, 0, sizeof plan->state_sizes);
    memset(plan->block_sizes, 0, sizeof plan->block_sizes);
}

static ferry_status run_passes(fitting *pass) {
    plan *plan = pass->plan;
    pass->overlaps = false;
    for (size_t at = 0; at < plan->entries.count; at++) {
        entry_plan *entry = &plan->entries.items[at];
        TRY(plan_residences(plan, entry, pass->scratch, pass->error));
        TRY(plan_transfers(plan, entry, pass->uploads_late, pass->scratch, pass->error));
        TRY(plan_batch_copies(entry, ~pass->policy->short_of_memory, pass->scratch, pass->error));
        entry->overlaps = pass->may_overlap && plan_overlap_steps(plan, entry, pass->scratch);
        pass->overlaps |= entry->overlaps;
        if (pass->scratch->failed) {
            return FAIL_MEMORY(pass->error);
        }
        zone_trim(&plan->zone);
        zone_release(pass->scratch);
    }
    return plan_offsets(plan, pass->scratch, pass->error);
}

static ferry_status lay_out(fitting *pass) {
    plan *plan = pass->plan;
    forget_layout(pass);
    TRY(executor_drop_streamed(pass->executor, pass->error));
    TRY(plan_segments(plan, pass->error));
    zone lasting = plan->zone;
    plan->zone = pass->layout;
    ferry_status status = run_passes(pass);
    pass->layout = plan->zone;
    plan->zone = lasting;
    zone_release(pass->scratch);
    TRY(status);
    TRY(executor_measure(pass->executor, pass->error));
    pass->executor->limits.uses_blas = cpu_runtime_uses_blas(plan->devices->services.runtime);
    process_apply_limit(pass->executor);
    return FERRY_OK;
}

static ferry_status stream(const fitting *pass, int32_t memory, uint64_t excess,
                           uint64_t *available) {
    return plan_streams(pass->plan, pass->policy, memory, excess, available, pass->scratch,
                        pass->error);
}

static bool streams_into(const plan *plan, int32_t memory) {
    bool found = false;
    for (size_t at = 0; at < plan->variables.count; at++) {
        found |= (plan->variables.items[at].streams & device_bit(memory)) != 0;
    }
    return found;
}

/* The caller's arena holds no constants, so there streaming would only add to the need. */
static uint64_t limit_with_constants(const fitting *pass, int32_t memory) {
    const memory_limits *limits = &pass->executor->limits;
    return memory == pass->plan->devices->cpu && limits->arena && !limits->beside
               ? 0
               : limits->sizes[memory];
}

static ferry_status relieve(fitting *pass, int32_t memory) {
    const plan *plan = pass->plan;
    uint64_t limit = limit_with_constants(pass, memory);
    uint64_t need = executor_memory_need(pass->executor, memory);
    uint64_t available = 0;
    if (!limit || need <= limit) {
        return FERRY_OK;
    }
    /* A segment has all its constants at once, so it must first be cut. */
    uint64_t *share = &pass->policy->segment_constants[memory];
    if (plan->devices->items[memory].info.granularity == FERRY_GRANULARITY_SEGMENT && !*share) {
        TRY(stream(pass, memory, 0, &available));
        *share = available ? limit / SEGMENTS_IN_MEMORY + 1 : 0;
        pass->retry |= available > 0;
        return FERRY_OK;
    }
    /* Growing steps keep the number of rounds small. */
    uint64_t excess = multiply_size((size_t)(need - limit), UINT64_C(1) << pass->round / 2);
    TRY(stream(pass, memory, excess, &available));
    pass->changed |= available > 0;
    if (available || memory == plan->devices->cpu || !streams_into(plan, memory)) {
        return FERRY_OK;
    }
    /* The last resorts: no upload ahead of its launch, and then a segment for each constant. */
    if (!(pass->uploads_late & device_bit(memory))) {
        pass->uploads_late |= device_bit(memory);
        pass->changed = true;
    } else if (*share > 1) {
        *share = 1;
        pass->retry = true;
    }
    return FERRY_OK;
}

static bool all_fit(const fitting *pass) {
    bool fits = true;
    for (int32_t memory = 0; memory < pass->plan->devices->count; memory++) {
        uint64_t limit = pass->executor->limits.sizes[memory];
        fits &= !limit || executor_memory_need(pass->executor, memory) <= limit;
    }
    return fits;
}

static ferry_status fit(fitting *pass) {
    int32_t host = pass->plan->devices->cpu;
    /* Of weights that are twice the limit, too few could stay to be worth a second layout. */
    uint64_t limit = limit_with_constants(pass, host);
    uint64_t available = 0;
    TRY(limit ? stream(pass, host, 0, &available) : FERRY_OK);
    TRY(available / 2 > limit ? stream(pass, host, UINT64_MAX, &available) : FERRY_OK);
    pass->may_overlap = !pass->policy->short_of_memory;
    do {
        TRY(lay_out(pass));
        /* Overlapped steps are the first thing to give up for memory. */
        if (pass->overlaps && !all_fit(pass)) {
            pass->may_overlap = false;
            TRY(lay_out(pass));
        }
        pass->changed = false;
        for (int32_t memory = 0; memory <= host; memory++) {
            TRY(relieve(pass, memory));
        }
        pass->round += pass->round < 100;
    } while (pass->changed && !pass->retry);
    return FERRY_OK;
}

ferry_status fit_memories(ferry_executor *executor, policy *policy, zone *scratch, bool *retry,
                          ferry_error *error) {
    plan *plan = executor->plan;
    fitting pass = {executor, plan, policy, scratch, {.hooks = plan->zone.hooks}, .error = error};
    ferry_status status = fit(&pass);
    zone_adopt(&plan->zone, &pass.layout);
    zone_release(scratch);
    *retry = pass.retry;
    return status;
}
