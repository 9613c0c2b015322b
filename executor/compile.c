/* The compiler: the pipeline from a program to a plan, which it gives to a runner. */
#include "executor/compile.h"

#include "base/float_mode.h"
#include "base/resident.h"
#include "devices/ranks/ranks.h"
#include "executor/executor.h"
#include "executor/fitting.h"
#include "executor/process.h"
#include "graph/program.h"
#include "memcpy/passes.h"

/* What an executor owns beside itself. */
typedef struct compiled {
    ferry_hooks hooks;
    shared_owner assets; /* the program's custom ops and initial values */
    shared_owner kept;
    device_set devices;
    plan plan;
} compiled;

typedef struct compiler {
    ferry_program *program;
    bool measuring; /* it stops before it allocates on the host */
    bool consuming; /* it frees the program's graph once no attempt can need it */
    compiled *result;
    bool plan_only;
    bool keeps;            /* it repeats no node to meet the host's limit */
    measurement *measured; /* or NULL */
    policy policy;
    memory_limits limits;
    device_mask failed_builds; /* devices that could not build their kernels */
    ferry_error *error;
    /* These belong to one attempt at a plan. */
    zone scratch;
    ferry_executor *executor;
    bool retry; /* the policy has a new constraint, so the plan is void */
} compiler;

/* Frees what a pass has left behind, and the list of nodes that it began with, if it made another.
 */
static void tidy(graph *graph, node_vector *nodes, zone *scratch) {
    if (nodes->items != graph->nodes.items) {
        zone_discard(graph->module->zone, nodes->items, nodes->capacity * sizeof *nodes->items);
    }
    *nodes = graph->nodes;
    zone_trim(graph->module->zone);
    zone_release(scratch);
}

static ferry_status arrange(const policy *policy, graph *graph, zone *scratch, ferry_error *error) {
    zone_release(scratch);
    TRY(schedule_fuse(policy, graph, scratch, error));
    zone_release(scratch);
    TRY(schedule_order(policy, graph, scratch, error));
    zone_release(scratch);
    TRY(schedule_collectives(policy, graph, scratch, error));
    zone_release(scratch);
    return FERRY_OK;
}

static ferry_status schedule(policy *policy, graph *graph, plan *plan, map *known, zone *scratch,
                             ferry_error *error) {
    node_vector nodes = graph->nodes;
    region_vector regions = {0};
#define PASS(call)                                                                                 \
    TRY(call);                                                                                     \
    tidy(graph, &nodes, scratch)
    PASS(schedule_guard_state(policy, graph, scratch, error));
    PASS(schedule_guard_statistics(policy, graph, scratch, error));
    PASS(schedule_place(policy, graph, scratch, error));
    PASS(schedule_join_clamps(policy, graph, scratch, error));
    PASS(graph_simplify(graph, scratch, error));
    PASS(schedule_slice_losses(policy, graph, scratch, error));
    PASS(schedule_precision(policy, graph, scratch, error));
    PASS(schedule_fit_operands(policy, graph, scratch, error));
    PASS(graph_simplify(graph, scratch, error));
    PASS(schedule_insert_copies(policy, graph, scratch, error));
    TRY(arrange(policy, graph, scratch, error));
    size_t count = graph->nodes.count;
    TRY(schedule_recompute(policy, graph, scratch, error));
    nodes = graph->nodes; /* that pass frees the list that it replaces */
    bool chained = false;
    PASS(schedule_chains(policy, graph, scratch, &chained, error));
    PASS(chained || graph->nodes.count > count ? arrange(policy, graph, scratch, error) : FERRY_OK);
    TRY(schedule_regions(policy, graph, scratch, &regions, error));
    zone_trim(scratch);
    PASS(plan_add_entry(plan, graph, &regions, known, scratch, error));
    PASS(plan_choose_chunks(plan, &plan->entries.items[plan->entries.count - 1], scratch, error));
#undef PASS
    return FERRY_OK;
}

/* Only an accelerator or a limit causes another attempt. */
static bool consumes_early(const compiler *compiler) {
    return compiler->consuming && compiler->result->devices.count == 1 &&
           !compiler->limits.sizes[0];
}

static ferry_status add_entry(compiler *compiler, graph_module *module, ferry_entry *entry,
                              map *known) {
    graph graph;
    TRY(graph_lower(module, entry, compiler->policy.fold, &graph, compiler->error));
    if (consumes_early(compiler)) {
        program_drop_entry(entry);
    }
    return schedule(&compiler->policy, &graph, &compiler->result->plan, known, &compiler->scratch,
                    compiler->error);
}

/* Makes the plan as far as its regions. Nothing after this needs what is in `lasting`. */
static ferry_status make_regions(compiler *compiler, zone *lasting) {
    plan *plan = &compiler->result->plan;
    graph_module module;
    map known = {0};
    TRY(graph_begin_module(compiler->program, lasting, &module, compiler->error));
    for (size_t at = 0; at < compiler->program->entries.count; at++) {
        zone own = {.hooks = lasting->hooks};
        module.zone = &own;
        ferry_status status =
            add_entry(compiler, &module, compiler->program->entries.items[at], &known);
        module.zone = NULL;
        zone_release(&own);
        TRY(status);
    }
    return plan_add_shared(plan, compiler->program, &module, &compiler->policy.black_list,
                           compiler->error);
}

/* An accelerator that declines the region loses its nodes in the next attempt. */
static ferry_status prepare_region(compiler *compiler, size_t entry, size_t index) {
    const plan *plan = &compiler->result->plan;
    const entry_plan *planned = &plan->entries.items[entry];
    const plan_region *region = &planned->regions.items[index];
    const ferry_node *const *nodes = region->described.nodes;
    ferry_error *error = compiler->error;
    bool declined = false;
    ferry_status status = executor_prepare(compiler->executor, entry, index, &declined, error);
    if (region->device == plan->devices->cpu || !declined) {
        return device_result(&plan->devices->items[region->device], nodes[0]->name, status, error);
    }
    error->message[sizeof error->message - 1] = '\0';
    error_format(error, status, "declined it: %s",
                 error->message[0] ? error->message : "it gave no reason");
    for (size_t at = 0; at < region->described.node_count; at++) {
        if (!policy_decline(&compiler->policy, planned->name, nodes[at]->name, region->device,
                            error->message)) {
            return FAIL_MEMORY(error);
        }
    }
    compiler->retry = true;
    return FERRY_OK;
}

static ferry_status prepare(compiler *compiler) {
    plan *plan = &compiler->result->plan;
    /* What a user's allocator gets back may stay resident. */
    bool goes = (compiler->consuming || compiler->measuring) && !compiler->result->hooks.allocate;
    compiler->limits.transient =
        goes && compiler->limits.process ? zone_resident_size(&compiler->program->zone) : 0;
    compiler->executor = executor_create(plan, &compiler->limits);
    if (!compiler->executor) {
        return FAIL_MEMORY(compiler->error);
    }
    for (size_t entry = 0; entry < plan->entries.count; entry++) {
        for (size_t at = 0; at < plan->entries.items[entry].regions.count; at++) {
            TRY(prepare_region(compiler, entry, at));
        }
    }
    return FERRY_OK;
}

/* An accelerator that lacks memory loses some nodes in the next attempt. One that could not build
 * its kernels gets one chance to refuse their nodes. */
static ferry_status allocate(compiler *compiler) {
    const plan *plan = &compiler->result->plan;
    int32_t device = 0;
    ferry_status status = executor_allocate(
        compiler->executor,
        compiler->measuring || compiler->plan_only ? ALLOCATE_ON_HARDWARE : ALLOCATE_ALL, &device,
        compiler->error);
    if (status == FERRY_ERROR_UNSUPPORTED) {
        compiler->retry =
            device != plan->devices->cpu && !(compiler->failed_builds & device_bit(device));
        compiler->failed_builds |= device_bit(device);
    } else if (status == FERRY_ERROR_MEMORY &&
               memory_of(plan->devices, device) != plan->devices->cpu) {
        /* A driver that refuses less than its limit does not say by how much. */
        uint64_t size = executor_memory_need(compiler->executor, device);
        uint64_t limit = compiler->limits.sizes[device];
        compiler->retry = plan_evict(plan, &compiler->policy, device,
                                     limit && size > limit ? size - limit : size / 4);
    }
    return compiler->retry ? FERRY_OK : status;
}

/* Where streaming has left a memory over its limit, the next attempt recomputes more. */
static bool revise_budgets(compiler *compiler) {
    const ferry_executor *executor = compiler->executor;
    int32_t host = executor->devices->cpu;
    bool revised = false;
    for (int32_t memory = 0; !revised && memory < host + !compiler->keeps; memory++) {
        revised =
            budget_revise(&compiler->policy.budgets[memory], executor_memory_need(executor, memory),
                          executor->limits.sizes[memory], memory == host);
    }
    return revised;
}

static ferry_status attempt(compiler *compiler) {
    plan *plan = &compiler->result->plan;
    zone *scratch = &compiler->scratch;
    ferry_error *error = compiler->error;
    zone graphs = {.hooks = scratch->hooks};
    ferry_status status = make_regions(compiler, &graphs);
    zone_release(&graphs);
    TRY(status);
    if (consumes_early(compiler)) {
        zone_release(&compiler->program->zone);
    }
    TRY(prepare(compiler));
    if (compiler->retry) {
        return FERRY_OK;
    }
    TRY(fit_memories(compiler->executor, &compiler->policy, scratch, &compiler->retry, error));
    compiler->retry = compiler->retry || revise_budgets(compiler);
    if (compiler->retry) {
        return FERRY_OK;
    }
    TRY(allocate(compiler));
    if (compiler->retry || compiler->measuring) {
        return FERRY_OK;
    }
    if (compiler->consuming) {
        zone_release(&compiler->program->zone);
    }
    for (size_t at = 0; at < plan->entries.count; at++) {
        entry_plan *entry = &plan->entries.items[at];
        TRY(plan_repairs(plan, entry, error));
        TRY(plan_split_chunks(plan, entry, scratch, error));
        plan_coalesce_copies(plan, entry);
        TRY(plan_mappings(plan, entry, scratch, error));
        TRY(plan_waits(plan, entry, scratch, error));
        zone_trim(&plan->zone);
        zone_release(scratch);
    }
    cpu_end_kernel_group(plan->devices->services.runtime);
    TRY(executor_accept(compiler->executor, error));
    if (compiler->plan_only) {
        return executor_check_host(compiler->executor, error);
    }
    if (compiler->limits.process) {
        resident_trim();
    }
    TRY(executor_start(compiler->executor, error));
    return process_check(compiler->executor, compiler->limits.reserved, error);
}

static ferry_status read_limits(const device_set *devices, const ferry_options *options,
                                memory_limits *limits, ferry_error *error) {
    *limits = (memory_limits){.arena = options->arena, .arena_size = options->arena_size};
    for (int32_t at = 0; at < devices->count; at++) {
        limits->sizes[at] =
            at == devices->cpu ? options->arena_size : devices->items[at].info.capacity;
    }
    for (size_t at = 0; at < options->memory_limit_count; at++) {
        const ferry_memory_limit *given = &options->memory_limits[at];
        if (given->device && given->size && strcmp(given->device, PROCESS_NAME) == 0) {
            continue;
        }
        int32_t index = given->device ? devices_find(devices, given->device) : -1;
        if (index < 0 || !given->size) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "the memory limit of '%s' needs a size, and 'process' or a device of the "
                        "device list",
                        given->device ? given->device : "");
        }
        if (memory_of(devices, index) != index) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "%s works in the host's memory, so set the limit on cpu", given->device);
        }
        uint64_t *limit = &limits->sizes[index];
        *limit = *limit && *limit < given->size ? *limit : given->size;
    }
    limits->host = limits->sizes[devices->cpu];
    limits->process = process_limit_of(options);
    if (limits->process && !resident_size()) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "a limit on the process needs /proc");
    }
    if (limits->process && (!limits->host || limits->process < limits->host)) {
        limits->sizes[devices->cpu] = limits->process;
    }
    return FERRY_OK;
}

/* What the program's owner will allocate: all that it has said, and a buffer for each output. */
static uint64_t reserved_size(const ferry_program *program, const device_set *devices) {
    uint64_t size = program->reserved +
                    program->reserved_per_thread * cpu_runtime_threads(devices->services.runtime);
    for (size_t index = 0; index < program->entries.count; index++) {
        const ferry_entry *entry = program->entries.items[index];
        for (size_t at = 0; at < entry->outputs.count; at++) {
            size += operand_size(entry->values.items[entry->outputs.items[at].value].layout);
        }
    }
    return size;
}

static ferry_status open_devices(const ferry_program *program, const ferry_options *options,
                                 compiled *result, ferry_error *error) {
    ferry_options own = *options;
    if (program->ranks && !own.threads) {
        TRY(ranks_default_threads(program->ranks, &own.threads, error));
    }
    TRY(devices_open_for(&result->devices, &program->ops, &own, &result->hooks, error));
    device_set *devices = &result->devices;
    if (program->ranks) {
        devices->items[devices->cpu].collectives =
            ranks_start_service(program->ranks, options->threads != 1);
    }
    return FERRY_OK;
}

static void take_measurement(const compiler *compiler) {
    int32_t host = compiler->result->devices.cpu;
    const activation_budget *budget = &compiler->policy.budgets[host];
    uint64_t need = executor_memory_need(compiler->executor, host);
    uint64_t limit = compiler->executor->limits.sizes[host];
    *compiler->measured = (measurement){
        need, limit, budget->peak,
        compiler->keeps ? budget_for_limit(budget, need, limit) : budget->size, budget->added_work};
}

static ferry_status compile(compiler *compiler, const ferry_options *given) {
    compiled *result = compiler->result;
    device_set *devices = &result->devices;
    ferry_options options;
    TRY(options_read(given, &options, compiler->error));
    compiler->plan_only = options.plan_only;
    TRY(open_devices(compiler->program, &options, result, compiler->error));
    TRY(read_limits(devices, &options, &compiler->limits, compiler->error));
    compiler->limits.is_trial = compiler->measuring;
    compiler->limits.reserved = reserved_size(compiler->program, devices);
    TRY(policy_read(&compiler->policy, compiler->program, &options, devices, compiler->error));
    if (compiler->program->keeper.copy && !compiler->measuring) {
        TRY(compiler->program->keeper.copy(compiler->program, &result->kept, compiler->error));
    }
    if (compiler->consuming) {
        program_end_building(compiler->program);
    }
    compiler->policy.budgets[devices->cpu] =
        (activation_budget){compiler->program->activation_budget,
                            .close = compiler->program->activation_budget && !compiler->measuring};
    do {
        for (int32_t memory = 0; memory < devices->count; memory++) {
            compiler->policy.budgets[memory].peak = 0;
        }
        ferry_executor_destroy(compiler->executor);
        compiler->executor = NULL;
        compiler->retry = false;
        zone_release(&result->plan.zone);
        result->plan = (plan){.zone.hooks = &result->hooks,
                              .devices = devices,
                              .kept = result->kept.owner,
                              .threads = cpu_runtime_threads(devices->services.runtime)};
        TRY(attempt(compiler));
    } while (compiler->retry);
    if (compiler->measured) {
        take_measurement(compiler);
    }
    return FERRY_OK;
}

static void release(void *context) {
    compiled *result = context;
    ferry_hooks hooks = result->hooks;
    zone_release(&result->plan.zone);
    devices_close(&result->devices);
    if (result->kept.owner) {
        result->kept.release(result->kept.owner);
    }
    result->assets.release(result->assets.owner);
    heap_free(&hooks, result);
}

static ferry_status create(compiler compiler, const ferry_options *options,
                           ferry_executor **executor, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    ferry_program *program = compiler.program;
    *executor = NULL;
    TRY(ferry_program_status(program, error));
    compiled *result = heap_allocate_zeroed(&program->hooks, 1, sizeof *result);
    if (!result) {
        return FAIL_MEMORY(error);
    }
    result->hooks = program->hooks;
    result->assets = program_retain_assets(program);
    ferry_error failure = {.message = ""};
    compiler.result = result;
    compiler.error = &failure;
    compiler.scratch.hooks = &result->hooks;
    ferry_status status = compile(&compiler, options);
    zone_release(&compiler.scratch);
    zone_release(&compiler.policy.zone);
    if (status == FERRY_OK) {
        executor_own(compiler.executor, release, result);
        *executor = compiler.executor;
    } else {
        ferry_executor_destroy(compiler.executor);
        release(result);
    }
    return executor_leave(status, &failure, error);
}

ferry_status ferry_compile(ferry_program *program, const ferry_options *options,
                           ferry_executor **executor, ferry_error *error) {
    TRY(NOT_NULL(executor, error));
    return create((compiler){.program = program}, options, executor, error);
}

ferry_status compile_and_destroy(ferry_program *program, const ferry_options *options,
                                 ferry_executor **executor, ferry_error *error) {
    ferry_status status = create((compiler){program, .consuming = true}, options, executor, error);
    ferry_program_destroy(program);
    return status;
}

ferry_status compile_measure(ferry_program *program, const ferry_options *options, bool recomputes,
                             measurement *measured, ferry_error *error) {
    ferry_executor *executor = NULL;
    compiler compiler = {program, .measuring = true, .keeps = !recomputes, .measured = measured};
    ferry_status status = create(compiler, options, &executor, error);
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
    TRY(create((compiler){program, .measuring = true}, options, &executor, error));
    const plan *plan = executor->plan;
    size_t need = plan->block_sizes[plan->devices->cpu];
    ferry_status status = blocks_check_addressable(plan, plan->devices->cpu, error);
    if (status == FERRY_OK && size) {
        *size = need ? need : plan->alignment; /* an arena is never empty */
    }
    if (status == FERRY_OK && alignment) {
        *alignment = plan->alignment;
    }
    ferry_executor_destroy(executor);
    return status;
}
