#include "devices/cpu/ops/optimizer.h"

#include "devices/cpu/ops/ops.h"

enum {
    GRAIN = 16,
    GRADIENT = 1 /* among an update's inputs */
};

bool update_is_tuned(const ferry_node *node) {
    return tuned_planner(node) == plan_update;
}

const cpu_formula *update_plan(const cpu_planner *planner, const ferry_node *node) {
    return cpu_formula_shared(planner, node);
}

void update_begin(update_run *run, const cpu_formula *plan, const cpu_task *task,
                  const ferry_node *node) {
    run->plan = plan;
    for (size_t at = 0; at < SIMD_ARRAYS; at++) {
        run->arrays[at] = task_data(task, &node->inputs[0]);
    }
    for (size_t at = GRADIENT + 1; at <= node->output_count; at++) {
        run->arrays[at] = task_data(task, &node->inputs[at]);
    }
    for (size_t at = 0; at < node->output_count; at++) {
        run->arrays[node->input_count + at] = task_data(task, &node->outputs[at]);
    }
    cpu_formula_scalars(plan->source, &(kernel_call){node, task->buffers}, run->scalars);
}

void update_apply(const update_run *run, const float *gradient, int64_t first, int64_t count) {
    float *places[SIMD_PLACES];
    for (size_t at = 0; at < SIMD_ARRAYS; at++) {
        places[at] = run->arrays[at] + first;
    }
    places[GRADIENT] = (float *)gradient;
    run->plan->simd->evaluate(&run->plan->code, run->scalars, places, count);
}

static void run_update(const cpu_task *task) {
    span span = task_span(task, operand_count(&task->node->outputs[0]), GRAIN);
    update_run run;
    update_begin(&run, task->plan, task, task->node);
    update_apply(&run, (const float *)task_input(task, GRADIENT) + span.first, span.first,
                 span.end - span.first);
}

bool plan_update(cpu_planner *planner) {
    const cpu_formula *plan = update_plan(planner, planner->node);
    int64_t count = operand_count(&planner->node->outputs[0]);
    if (plan) {
        plan_dispatch(planner, run_update,
                      plan_slices(planner, divide_up(count, GRAIN), (double)count * plan->work),
                      plan, sizeof *plan);
    }
    return true;
}
