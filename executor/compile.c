/* The pipeline from a program to an executor. */
#include "base/float_mode.h"
#include "devices/ranks/ranks.h"
#include "executor/executor.h"
#include "executor/verify.h"
#include "graph/program.h"
#include "scheduler/collectives.h"

#include <stdlib.h>
#include <string.h>

static ferry_status schedule(policy *policy, graph *graph, region_vector *regions, zone *scratch,
                             ferry_error *error) {
    TRY(schedule_guard_state(policy, graph, scratch, error));
    TRY(schedule_guard_statistics(policy, graph, scratch, error));
    TRY(schedule_place(policy, graph, scratch, error));
    TRY(graph_simplify(graph, scratch, error));
    TRY(schedule_precision(policy, graph, scratch, error));
    TRY(schedule_fit_operands(policy, graph, scratch, error));
    TRY(graph_simplify(graph, scratch, error));
    TRY(schedule_settle_state(policy, graph, scratch, error));
    TRY(schedule_fuse(policy, graph, scratch, error));
    TRY(schedule_order(policy, graph, scratch, error));
    TRY(schedule_collectives(policy, graph, scratch, error));
    return schedule_regions(policy, graph, scratch, regions, error);
}

/* One attempt at a plan. Sets `*retry` where a device declined a region or lacked memory. */
static ferry_status attempt(ferry_executor *executor, zone *scratch, bool *retry,
                            ferry_error *error) {
    graph_module *module = &executor->module;
    plan *plan = &executor->plan;
    TRY(graph_lower(executor->program, executor->policy.fold, &executor->zone, module, error));
    *plan = (struct plan){.module = module,
                          .devices = &executor->devices,
                          .entries = ZONE_ARRAY(&executor->zone, entry_plan, module->graph_count)};
    if (!plan->entries) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < module->graph_count; at++) {
        entry_plan *entry = &plan->entries[at];
        entry->graph = &module->graphs[at];
        TRY(schedule(&executor->policy, &module->graphs[at], &entry->regions, scratch, error));
        zone_release(scratch);
    }
    TRY(executor_prepare(executor, retry, error));
    if (*retry) {
        return FERRY_OK;
    }
    for (size_t at = 0; at < module->graph_count; at++) {
        TRY(plan_residences(plan, &plan->entries[at], scratch, error));
        TRY(plan_transfers(plan, &plan->entries[at], scratch, error));
        TRY(plan_bundles(&plan->entries[at], ~executor->policy.short_of_memory, scratch, error));
    }
    TRY(plan_layout(plan, scratch, error));
    TRY(executor_allocate(executor, retry, error));
    if (executor->measuring) {
        return FERRY_OK;
    }
    for (size_t at = 0; at < module->graph_count && !*retry; at++) {
        plan_join_bundles(plan, &plan->entries[at]);
        TRY(plan_handovers(plan, &plan->entries[at], scratch, error));
        TRY(plan_waits(plan, &plan->entries[at], scratch, error));
    }
    return *retry ? FERRY_OK : verify_plan(plan, error);
}

static ferry_status open_devices(ferry_executor *executor, const ferry_options *options,
                                 ferry_error *error) {
    const ferry_program *program = executor->program;
    ferry_options own = *options;
    if (program->ranks && !own.threads) {
        TRY(ranks_default_threads(program->ranks, &own.threads, error));
    }
    TRY(devices_open_for(&executor->devices, &program->ops, &own, &program->hooks, error));
    return program->ranks
               ? ranks_open_device(program->ranks, &executor->devices, options->threads != 1, error)
               : FERRY_OK;
}

static ferry_status compile(ferry_executor *executor, const ferry_options *given,
                            ferry_error *error) {
    const ferry_hooks *hooks = &executor->program->hooks;
    const char *sync = getenv("FERRY_SYNC");
    executor->synchronous = sync && *sync && strcmp(sync, "0") != 0;
    executor->zone.hooks = hooks;
    executor->next_version = 1;
    ferry_options options;
    TRY(options_read(given, &options, error));
    TRY(open_devices(executor, &options, error));
    TRY(executor_read_limits(executor, &options, error));
    TRY(policy_read(&executor->policy, executor->program, &options, &executor->devices, error));
    for (bool retry = true; retry;) {
        executor_release(executor);
        retry = false;
        zone scratch = {.hooks = hooks};
        ferry_status status = attempt(executor, &scratch, &retry, error);
        zone_release(&scratch);
        TRY(status);
    }
    if (executor->measuring) {
        return FERRY_OK;
    }
    TRY(executor_link(executor, error));
    TRY(executor_report(executor, error));
    return executor_initialize(executor, true, error);
}

static ferry_status create(ferry_program *program, const ferry_options *options, bool measuring,
                           ferry_executor **executor, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    *executor = NULL;
    TRY(ferry_program_status(program, error));
    ferry_executor *made = heap_allocate_zeroed(&program->hooks, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->program = program_retain(program);
    made->measuring = measuring;
    ferry_error failure = {.message = ""};
    ferry_status status = compile(made, options, &failure);
    if (status == FERRY_OK) {
        *executor = made;
    } else {
        ferry_executor_destroy(made);
    }
    return executor_leave(status, &failure, error);
}

ferry_status ferry_compile(ferry_program *program, const ferry_options *options,
                           ferry_executor **executor, ferry_error *error) {
    TRY(NOT_NULL(executor, error));
    return create(program, options, false, executor, error);
}

ferry_status executor_measure(ferry_program *program, const ferry_options *options, uint64_t *need,
                              uint64_t *limit, ferry_error *error) {
    ferry_executor *executor = NULL;
    ferry_status status = create(program, options, true, &executor, error);
    if (executor) {
        *need = executor->plan.block_sizes[executor->devices.cpu];
        *limit = executor->limits[executor->devices.cpu];
    }
    ferry_executor_destroy(executor);
    return status;
}

ferry_status ferry_measure(ferry_program *program, const ferry_options *options, size_t *size,
                           size_t *alignment, ferry_error *error) {
    /* Options that cannot be copied are left for the compile to refuse. */
    ferry_options unbounded;
    if (copy_sized_struct(&unbounded, sizeof unbounded, options)) {
        unbounded.arena = NULL;
        unbounded.arena_size = 0;
        options = &unbounded;
    }
    ferry_executor *executor = NULL;
    TRY(create(program, options, true, &executor, error));
    const plan *plan = &executor->plan;
    size_t need = plan->block_sizes[executor->devices.cpu];
    ferry_status status = executor_check_addressable(executor, executor->devices.cpu, error);
    if (status == FERRY_OK && size) {
        *size = need ? need : plan->alignment; /* an arena is never empty */
    }
    if (status == FERRY_OK && alignment) {
        *alignment = plan->alignment;
    }
    ferry_executor_destroy(executor);
    return status;
}

void ferry_executor_destroy(ferry_executor *executor) {
    if (!executor) {
        return;
    }
    DEFAULT_FLOAT_MODE();
    ferry_error ignored = {.message = ""};
    (void)devices_attach(&executor->devices, &ignored);
    (void)executor_drain(executor, &ignored);
    executor_release(executor);
    zone_release(&executor->policy.zone);
    devices_close(&executor->devices);
    ferry_program *program = executor->program;
    heap_free(&program->hooks, executor);
    ferry_program_destroy(program);
}
