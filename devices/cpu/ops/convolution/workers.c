/* What the methods do alike to share a node among threads. */
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/thread_scratch.h"

typedef struct room_plan {
    cpu_function run;
    const void *plan;
    thread_scratch rooms;
} room_plan;

typedef struct task_with_room {
    cpu_task task;
    float *room;
} task_with_room;

own_array add_own_array(int64_t *room, int64_t floats) {
    own_array array = {*room};
    *room += divide_up(floats, SIMD_MAX_LANES) * SIMD_MAX_LANES;
    return array;
}

static void run_with_room(const cpu_task *task) {
    const room_plan *plan = task->plan;
    task_with_room inner = {*task, thread_scratch_take(task, &plan->rooms)};
    inner.task.plan = plan->plan;
    plan->run(&inner.task);
    thread_scratch_give_back(task, &plan->rooms, inner.room);
}

void plan_with_room(cpu_planner *planner, cpu_function run, size_t tasks, const void *plan,
                    size_t size, int64_t room) {
    room_plan outer = {run, zone_copy(planner->zone, plan, size),
                       plan_thread_scratch(planner, room)};
    plan_dispatch(planner, run_with_room, tasks, &outer, sizeof outer);
}

void *task_own(const cpu_task *task, own_array array) {
    return ((const task_with_room *)task)->room + array.first;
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
