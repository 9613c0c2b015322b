#include "devices/cpu/plan.h"

enum {
    MOST_SLICES = 8,
    SLICE_TASKS = 4 /* the least work of a slice, in that of a task */
};

void plan_dispatch(cpu_planner *planner, cpu_function run, size_t tasks, const void *plan,
                   size_t size) {
    cpu_dispatch dispatch = {run, size ? zone_copy(planner->zone, plan, size) : NULL, planner->node,
                             tasks};
    (void)VECTOR_PUSH(planner->zone, &planner->dispatches, dispatch);
}

const void *plan_share(const cpu_planner *planner, const void *bytes, size_t size) {
    return map_intern(planner->zone, &planner->shared->copies, planner->zone, bytes, size);
}

scratch plan_scratch(cpu_planner *planner, size_t parts, int64_t floats) {
    scratch room = {planner->scratch_size,
                    align_up(multiply_size(sizeof(float), (uint64_t)floats), HEAP_ALIGNMENT)};
    planner->scratch_size = add_sizes(room.offset, multiply_size(room.stride, parts));
    return room;
}

size_t plan_tasks(const cpu_planner *planner, int64_t items, double work) {
    double least = planner->runtime->least_task_work;
    int64_t tasks = smaller(items, (int64_t)planner->runtime->threads);
    if (work < (double)tasks * least) {
        tasks = (int64_t)(work / least);
    }
    return (size_t)larger(tasks, 1);
}

size_t plan_slices(const cpu_planner *planner, int64_t items, double work) {
    size_t tasks = plan_tasks(planner, items, work);
    double affordable = work / ((double)tasks * SLICE_TASKS * planner->runtime->least_task_work);
    int64_t slices = tasks == 1 || affordable < 1 ? 1
                     : affordable < MOST_SLICES   ? (int64_t)affordable
                                                  : MOST_SLICES;
    return tasks * (size_t)larger(1, smaller(slices, items / (int64_t)tasks));
}
