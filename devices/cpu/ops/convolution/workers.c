/* What the methods do alike to share a node among threads. */
#include "devices/cpu/ops/convolution/methods.h"

void plan_own_arrays(cpu_planner *planner, const own_array *arrays, size_t count) {
    size_t start = planner->scratch_size;
    for (size_t at = 0; at < count; at++) {
        *arrays[at].room = plan_scratch(planner, 1, arrays[at].floats);
    }
    size_t stride = planner->scratch_size - start;
    for (size_t at = 0; at < count; at++) {
        arrays[at].room->stride = stride;
    }
    planner->scratch_size = add_sizes(start, multiply_size(stride, planner->runtime->threads));
}

typedef struct totals_plan {
    scratch later;
    size_t parts;
} totals_plan;

static void run_totals(const cpu_task *task) {
    const totals_plan *plan = task->plan;
    span own = task_span(task, operand_count(task->node->outputs), SIMD_MAX_LANES);
    for (size_t part = 1; part < plan->parts; part++) {
        task->simd->accumulate(part_of_sums(task, plan->later, 0) + own.first,
                               part_of_sums(task, plan->later, part) + own.first, length_of(own));
    }
}

void plan_totals(cpu_planner *planner, scratch later, size_t parts) {
    int64_t count = operand_count(planner->node->outputs);
    if (parts > 1) {
        size_t tasks =
            plan_tasks(planner, divide_up(count, SIMD_MAX_LANES), (double)count * (double)parts);
        plan_dispatch(planner, run_totals, tasks, &(totals_plan){later, parts},
                      sizeof(totals_plan));
    }
}
