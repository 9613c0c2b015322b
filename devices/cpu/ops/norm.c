/* Layer norm and RMS norm, along the last axis. */
#include "devices/cpu/ops/ops.h"

#include <string.h>

enum {
    FORWARD_WORK = 3,
    BACKWARD_WORK = 6,
    ROW_WORK = 128,
    STAGE_ROWS = 64 /* summed apart before they join the rest, so that the error grows slowly */
};

typedef struct norm_plan {
    bool centred;
    int64_t rows, length;
    size_t parts;
    scratch sums, stages; /* for each part of the rows: the scale's gradient, then the bias's */
} norm_plan;

static simd_norm norm_of(const cpu_task *task, size_t x, span rows) {
    const norm_plan *plan = task->plan;
    int64_t first = rows.first * plan->length;
    return (simd_norm){
        .data = {rows.end - rows.first, plan->length, (const float *)task_input(task, x) + first,
                 (const float *)task_input(task, 0) + first, (float *)task_output(task, 0) + first},
        .centred = plan->centred,
        .epsilon = (float)REAL_OF(task->node, "epsilon"),
        .scale = task_input(task, x + 1)};
}

static void run_forward(const cpu_task *task) {
    const norm_plan *plan = task->plan;
    simd_norm norm = norm_of(task, 0, task_span(task, plan->rows, 1));
    norm.bias = task_input(task, 2);
    task->simd->norm(&norm);
}

static void run_backward(const cpu_task *task) {
    const norm_plan *plan = task->plan;
    float *sums = memset(task_scratch(task, plan->sums, task->index), 0, plan->sums.stride);
    span rows = task_span(task, plan->rows, 1);
    for (int64_t row = rows.first; row < rows.end; row += STAGE_ROWS) {
        float *stage =
            memset(task_scratch(task, plan->stages, task->index), 0, plan->stages.stride);
        simd_norm norm = norm_of(task, 1, (span){row, smaller(row + STAGE_ROWS, rows.end)});
        norm.scale_gradient = stage;
        norm.bias_gradient = plan->centred ? stage + plan->length : NULL;
        task->simd->norm_gradient(&norm);
        task->simd->accumulate(sums, stage, (1 + plan->centred) * plan->length);
    }
}

static void run_totals(const cpu_task *task) {
    const norm_plan *plan = task->plan;
    for (size_t output = 1; output < task->node->output_count; output++) {
        const float *sums = task_scratch(task, plan->sums, 0);
        simd_rows data = {(int64_t)plan->parts, (int64_t)(plan->sums.stride / sizeof(float)),
                          output == 1 ? sums : sums + plan->length, NULL,
                          task_output(task, output)};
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
        plan_dispatch(planner, run_forward, plan.parts, &plan, sizeof plan);
        return true;
    }
    plan.sums = plan_scratch(planner, plan.parts, (1 + centred) * plan.length);
    plan.stages = plan_scratch(planner, plan.parts, (1 + centred) * plan.length);
    plan_dispatch(planner, run_backward, plan.parts, &plan, sizeof plan);
    plan_dispatch(planner, run_totals, 1, &plan, sizeof plan);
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
