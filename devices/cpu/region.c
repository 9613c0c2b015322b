/* Preparing and running a region. */
#include "base/float_mode.h"
#include "devices/cpu/chain/chain.h"
#include "devices/cpu/epilogue.h"
#include "devices/cpu/ops/ops.h"

/* A zone for each of many small kernels would be half empty, so those that are prepared in a row
 * share one. None joins it once one has been released, and it goes with the last. */
typedef struct kernel_zone {
    zone zone;
    cpu_shared shared;
    size_t users;
} kernel_zone;

struct ferry_host_kernel {
    kernel_zone *home;
    const ferry_region *region;
    const cpu_dispatch *dispatches;
    size_t dispatch_count;
    const size_t *offsets; /* this and the next as in stage_list */
    const int32_t *aliases;
    size_t scratch_offset;
    void **buffers; /* filled in at each run */
};

static ferry_status check_ops(const ferry_region *region, ferry_error *error) {
    for (size_t index = 0; index < region->node_count; index++) {
        const ferry_node *node = region->nodes[index];
        const op_descriptor *op = op_of_node(node);
        if (!op || !op_has_kernel(op) || node->version != op->revision + 1) {
            return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                        "node '%s': the CPU has no kernel for version %u of '%s'", node->name,
                        (unsigned)node->version, node->op);
        }
    }
    return FERRY_OK;
}

static void run_reference(const cpu_task *task) {
    const op_descriptor *const *op = task->plan;
    if (!op_run_reference(*op, &(kernel_call){task->node, task->buffers})) {
        atomic_store(task->clamped, true);
    }
}

static void plan_node(cpu_planner *planner) {
    const op_descriptor *op = op_of_node(planner->node);
    if (!plan_custom(planner) && !plan_tuned(planner)) {
        plan_dispatch(planner, run_reference, 1, &op, sizeof op);
    }
}

static ferry_status plan_stage(cpu_planner *planner, const stage *stage, const size_t *offsets,
                               ferry_error *error) {
    const ferry_node *first = stage->nodes.items[0];
    planner->node = stage->leader ? stage->leader : first;
    planner->scratch_size = 0;
    if (stage->leader) {
        epilogue_offer(planner, stage, offsets);
        plan_node(planner);
        const epilogue *left = epilogue_take(planner);
        if (left && left->update) {
            return FAIL(error, FERRY_ERROR_INTERNAL,
                        "the kernel of node '%s' leaves out its update", stage->leader->name);
        }
        plan_fused(planner, left ? left->elementwise : NULL);
    } else if (!(op_of_node(first)->traits & OP_ELEMENTWISE)) {
        plan_node(planner);
    } else if (stage->nodes.count > 1 || offsets[first->outputs[0].buffer] == NOT_STORED ||
               !plan_tuned(planner)) {
        plan_fused(planner, fused_plan_for(planner, stage, offsets));
    }
    return FERRY_OK;
}

/* The list's arrays are in `zone`. Leaves in the planner the scratch that the neediest stage takes.
 */
static ferry_status plan_staged(cpu_planner *planner, zone *zone, struct zone *passing,
                                stage_list *list, ferry_error *error) {
    size_t scratch_size = 0;
    if (!stages_lay_out(zone, passing, planner->region, list)) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < list->stages.count && !planner->zone->failed; index++) {
        TRY(plan_stage(planner, &list->stages.items[index], list->offsets, error));
        scratch_size = planner->scratch_size > scratch_size ? planner->scratch_size : scratch_size;
    }
    planner->scratch_size = scratch_size;
    return stages_check(planner->region, list, passing, error);
}

/* No other thread gets it until it is open again. NULL when out of memory. */
static kernel_zone *join_zone(cpu_runtime *runtime) {
    uv_mutex_lock(&runtime->loading);
    kernel_zone *home = runtime->open_zone;
    runtime->open_zone = NULL;
    home = home ? home : heap_allocate_zeroed(runtime->hooks, 1, sizeof *home);
    if (home) {
        home->zone.hooks = runtime->hooks;
        home->users++;
    }
    uv_mutex_unlock(&runtime->loading);
    return home;
}

static void leave_zone(cpu_runtime *runtime, kernel_zone *home) {
    uv_mutex_lock(&runtime->loading);
    runtime->open_zone = runtime->open_zone == home ? NULL : runtime->open_zone;
    bool last = --home->users == 0;
    uv_mutex_unlock(&runtime->loading);
    if (last) {
        zone_release(&home->zone);
        heap_free(runtime->hooks, home);
    }
}

static void open_zone(cpu_runtime *runtime, kernel_zone *home) {
    uv_mutex_lock(&runtime->loading);
    runtime->open_zone = home;
    uv_mutex_unlock(&runtime->loading);
}

void cpu_end_kernel_group(cpu_runtime *runtime) {
    open_zone(runtime, NULL);
}

ferry_status cpu_prepare(cpu_runtime *runtime, const ferry_region *region,
                         const ferry_constants *constants, ferry_host_kernel **kernel,
                         size_t *workspace_size, ferry_error *error) {
    *kernel = NULL;
    TRY(check_ops(region, error));
    kernel_zone *home = join_zone(runtime);
    if (!home) {
        return FAIL_MEMORY(error);
    }
    zone *zone = &home->zone;
    ferry_host_kernel *made = ZONE_ARRAY(zone, ferry_host_kernel, 1);
    struct zone passing = {.hooks = runtime->hooks};
    /* Where all of its buffers are bound, a kernel keeps nothing about them. */
    bool chained = region->fusion == FERRY_FUSION_CHANNELS;
    bool inner = !chained && region->buffer_count > region->binding_count;
    void **buffers = inner ? ZONE_ARRAY(zone, void *, region->buffer_count) : NULL;
    cpu_planner planner = {.zone = zone,
                           .shared = &home->shared,
                           .runtime = runtime,
                           .region = region,
                           .constants = constants};
    stage_list list = {0};
    ferry_status status =
        chained ? plan_chain(&planner, error)
                : plan_staged(&planner, inner ? zone : &passing, &passing, &list, error);
    status = !made || zone->failed ? (ferry_status)FAIL_MEMORY(error) : status;
    zone_release(&passing);
    if (status != FERRY_OK) {
        leave_zone(runtime, home);
        return status;
    }
    *made = (ferry_host_kernel){home,
                                region,
                                planner.dispatches.items,
                                planner.dispatches.count,
                                inner ? list.offsets : NULL,
                                inner ? list.aliases : NULL,
                                list.size,
                                buffers};
    open_zone(runtime, home);
    *kernel = made;
    *workspace_size = add_sizes(list.size, planner.scratch_size);
    return FERRY_OK;
}

void cpu_release(cpu_runtime *runtime, ferry_host_kernel *kernel) {
    if (kernel) {
        leave_zone(runtime, kernel->home);
    }
}

typedef struct shared_dispatch {
    cpu_function run;
    cpu_task task;
    const thread_pool *pool;
} shared_dispatch;

static void run_shared(void *context, size_t index) {
    const shared_dispatch *dispatch = context;
    cpu_task task = dispatch->task;
    task.index = index;
    task.worker = thread_pool_worker(dispatch->pool);
    dispatch->run(&task);
}

static void bind_buffers(ferry_host_kernel *kernel, void *const *bindings, char *workspace) {
    const ferry_region *region = kernel->region;
    for (size_t buffer = 0; buffer < region->buffer_count; buffer++) {
        if (buffer < region->binding_count) {
            kernel->buffers[buffer] = bindings[buffer];
        } else if (kernel->offsets[buffer] != NOT_STORED) {
            kernel->buffers[buffer] = workspace + kernel->offsets[buffer];
        }
    }
    for (size_t buffer = region->binding_count; buffer < region->buffer_count; buffer++) {
        if (kernel->aliases[buffer] >= 0) {
            kernel->buffers[buffer] = kernel->buffers[kernel->aliases[buffer]];
        }
    }
}

static ferry_status report_clamping(const ferry_node *node, ferry_error *error) {
    const op_descriptor *op = op_of_node(node);
    if (!op->index_range) {
        return FAIL(error, FERRY_ERROR_DATA, "node '%s' (%s): an index is out of range", node->name,
                    node->op);
    }
    op_index_range range = op->index_range(node);
    return FAIL(error, FERRY_ERROR_DATA, "node '%s' (%s): %s out of range; it must be %lld to %lld",
                node->name, node->op, range.noun, (long long)range.low, (long long)range.end - 1);
}

ferry_status cpu_run(cpu_runtime *runtime, ferry_host_kernel *kernel, void *const *buffers,
                     void *workspace, ferry_error *error) {
    char unused;
    char *bytes = workspace ? workspace : &unused;
    if (kernel->buffers) {
        bind_buffers(kernel, buffers, bytes);
    }
    atomic_bool clamped = false;
    const ferry_node *culprit = NULL;
    shared_dispatch shared = {.task = {.buffers = kernel->buffers ? kernel->buffers : buffers,
                                       .scratch = bytes + kernel->scratch_offset,
                                       .simd = runtime->simd,
                                       .clamped = &clamped},
                              .pool = runtime->pool};
    float_mode previous = float_mode_enter();
    for (size_t index = 0; index < kernel->dispatch_count; index++) {
        const cpu_dispatch *dispatch = &kernel->dispatches[index];
        shared.run = dispatch->run;
        shared.task.plan = dispatch->plan;
        shared.task.node = dispatch->node;
        shared.task.count = dispatch->tasks;
        if (dispatch->tasks == 1) {
            dispatch->run(&shared.task);
        } else {
            thread_pool_run(runtime->pool, dispatch->tasks, run_shared, &shared);
        }
        culprit = !culprit && atomic_load(&clamped) ? dispatch->node : culprit;
    }
    float_mode_set(previous);
    return culprit ? report_clamping(culprit, error) : FERRY_OK;
}
