#include "devices/cpu/plan.h"

/* Handing a task to a spinning thread, and moving its data between caches, costs about this. */
#define LEAST_TASK_WORK 16384.0

void plan_step(cpu_planner *planner, cpu_function run, size_t tasks, const void *plan,
               size_t size) {
    cpu_step step = {run, size ? zone_copy(planner->zone, plan, size) : NULL, planner->node, tasks};
    (void)VECTOR_PUSH(planner->zone, &planner->steps, step);
}

size_t plan_scratch(cpu_planner *planner, size_t size) {
    size_t offset = planner->scratch_size;
    planner->scratch_size += align_up(size, HEAP_ALIGNMENT);
    return offset;
}

size_t plan_tasks(const cpu_planner *planner, int64_t items, double work) {
    int64_t tasks = smaller(items, (int64_t)planner->runtime->threads);
    if (work < (double)tasks * LEAST_TASK_WORK) {
        tasks = (int64_t)(work / LEAST_TASK_WORK);
    }
    return (size_t)larger(tasks, 1);
}

static void run_reference(const cpu_task *task) {
    const op_descriptor *const *op = task->plan;
    if (!op_run_reference(*op, &(kernel_call){task->node, task->buffers})) {
        atomic_store(task->clamped, true);
    }
}

void plan_reference(cpu_planner *planner, const op_descriptor *op) {
    plan_step(planner, run_reference, 1, &op, sizeof op);
}

void plan_node(cpu_planner *planner, const op_descriptor *op) {
    plan_reference(planner, op);
}
