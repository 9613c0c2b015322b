/* Layer norm and RMS norm, along the last axis. */
#include "devices/cpu/ops/ops.h"

#include <string.h>

enum {
    FORWARD_WORK = 3,
    BACKWARD_WORK = 6,
    ROW_WORK = 128
};

typedef struct norm_plan {
    bool centred;
    int64_t rows, length;
    size_t parts;
    scratch scale_sums, bias_sums; /* one of each for each part of the rows */
} norm_plan;

static simd_norm share_of(const cpu_task *task, size_t x) {
    const norm_plan *plan = task->plan;
    span rows = task_span(task, plan->rows, 1);
    int64_t first = rows.first * plan->length;
    return (simd_norm){
        .data = {rows.end - rows.first, plan->length, (const float *)task_input(task, x) + first,
                 (const float *)task_input(task, 0) + first, (float *)task_output(task, 0) + first},
        .centred = plan->centred,
        .epsilon = (float)task->node->attributes[0].real,
        .scale = task_input(task, x + 1)};
}

static void run_forward(const cpu_task *task) {
    simd_norm norm = share_of(task, 0);
    norm.bias = task_input(task, 2);
    task->simd->norm(&norm);
}

static void run_backward(const cpu_task *task) {
    const norm_plan *plan = task->plan;
    size_t size = (size_t)plan->length * sizeof(float);
    simd_norm norm = share_of(task, 1);
    norm.scale_gradient = memset(task_scratch(task, plan->scale_sums, task->index), 0, size);
    if (plan->centred) {
        norm.bias_gradient = memset(task_scratch(task, plan->bias_sums, task->index), 0, size);
    }
    task->simd->norm_gradient(&norm);
}

static void run_totals(const cpu_task *task) {
    const norm_plan *plan = task->plan;
    for (size_t output = 1; output < task->node->output_count; output++) {
        scratch sums = output == 1 ? plan->scale_sums : plan->bias_sums;
        simd_rows data = {(int64_t)plan->parts, (int64_t)(sums.stride / sizeof(float)),
                          task_scratch(task, sums, 0), NULL, task_output(task, output)};
        task->simd->reduce_columns(SIMD_SUM, &data, plan->length, 1);
    }
}

static bool plan_norm(cpu_planner *planner, bool centred, bool backward) {
    const ferry_operand *x = &planner->node->inputs[0];
    norm_plan plan = {.centred = centred, .length = length_from_end(x, 1)};
    plan.rows = operand_count(x) / plan.length;
    int64_t row_work = plan.length * (backward ? BACKWARD_WORK : FORWARD_WORK) + ROW_WORK;
    plan.parts = plan_tasks(planner, plan.rows, (double)plan.rows * (double)row_work);
    if (!backward) {
        plan_step(planner, run_forward, plan.parts, &plan, sizeof plan);
        return true;
    }
    plan.scale_sums = plan_scratch(planner, plan.parts, plan.length);
    plan.bias_sums = plan_scratch(planner, centred ? plan.parts : 0, plan.length);
    plan_step(planner, run_backward, plan.parts, &plan, sizeof plan);
    plan_step(planner, run_totals, 1, &plan, sizeof plan);
    return true;
}

bool plan_layer_norm(cpu_planner *planner) {
    return plan_norm(planner, true, false);
}

bool plan_layer_norm_grad(cpu_planner *planner) {
    return plan_norm(planner, true, true);
}

bool plan_rms_norm(cpu_planner *planner) {
    return plan_norm(planner, false, false);
}

bool plan_rms_norm_grad(cpu_planner *planner) {
    return plan_norm(planner, false, true);
}
