#include "devices/cpu/ops/stored.h"

#include "devices/cpu/ops/ops.h"

typedef struct conversion {
    bool to_output; /* else to `room` */
    scratch room;
} conversion;

static void run_widening(const cpu_task *task) {
    const conversion *plan = task->plan;
    stored_floats from = task_stored(task, 0);
    const ferry_operand *counted = plan->to_output ? task->node->outputs : task->node->inputs;
    float *to = plan->to_output ? task_output(task, 0) : task_scratch(task, plan->room, 0);
    span part = task_span(task, operand_count(counted), STORED_GROUP);
    task->simd->widen(&from, part.first, part.end - part.first, to + part.first);
}

static void run_narrowing(const cpu_task *task) {
    const conversion *plan = task->plan;
    const ferry_operand *y = task->node->outputs;
    span part = task_span(task, operand_count(y), STORED_GROUP);
    task->simd->narrow(y->type, (const float *)task_scratch(task, plan->room, 0) + part.first,
                       part.end - part.first, (uint16_t *)task_output(task, 0) + part.first);
}

static void plan_conversion(cpu_planner *planner, cpu_function run, int64_t count,
                            conversion plan) {
    size_t tasks = plan_tasks(planner, divide_up(count, STORED_GROUP), (double)count);
    plan_dispatch(planner, run, tasks, &plan, sizeof plan);
}

bool plan_dequantize_blocks(cpu_planner *planner) {
    plan_conversion(planner, run_widening, operand_count(planner->node->outputs),
                    (conversion){.to_output = true});
    return true;
}

scratch plan_widened_input(cpu_planner *planner) {
    int64_t count = operand_count(planner->node->inputs);
    scratch room = plan_scratch(planner, 1, count);
    plan_conversion(planner, run_widening, count, (conversion){false, room});
    return room;
}

void plan_narrowed_output(cpu_planner *planner, scratch room) {
    plan_conversion(planner, run_narrowing, operand_count(planner->node->outputs),
                    (conversion){true, room});
}
