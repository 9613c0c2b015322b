/* The commonest max pools, which halve a plane's width and perhaps its height, without a canvas. */
#include "devices/cpu/ops/geometry.h"

#include <string.h>

typedef struct halving_plan {
    bool backward, tall;
    bool wide;                     /* the windows are three by three, and overlap */
    int64_t planes, height, width; /* of x */
} halving_plan;

static void run_halving(const cpu_task *task) {
    const halving_plan *plan = task->plan;
    int64_t width = plan->width, size = plan->height * width;
    int64_t rows = plan->tall ? plan->height / 2 : plan->height;
    bool spare_row = plan->tall && plan->height % 2;
    span planes = task_span(task, plan->planes, 1);
    int64_t at_once = spare_row || plan->wide ? 1 : planes.end - planes.first;
    for (int64_t plane = planes.first; plane < planes.end; plane += at_once) {
        int64_t pooled = plane * rows * (width / 2);
        simd_rows data = {at_once * rows, width,
                          (const float *)task_input(task, plan->backward) + plane * size,
                          plan->backward ? (const float *)task_input(task, 0) + pooled : NULL,
                          (float *)task_output(task, 0) + (plan->backward ? plane * size : pooled)};
        if (plan->wide) {
            task->simd->halve_by_wide_max(&data);
        } else {
            task->simd->halve_by_max(&data, plan->tall);
        }
        if (plan->backward && spare_row) {
            memset(data.result + size - width, 0, (size_t)width * sizeof(float));
        }
    }
}

static bool divides_by(const window_axis *axis, int64_t size) {
    return axis->size == size && axis->stride == size && axis->dilation == 1 && axis->before == 0 &&
           axis->output == axis->input / size;
}

static bool halves_widely(const window_axis *axis) {
    return axis->size == 3 && axis->stride == 2 && axis->dilation == 1 && axis->before == 1 &&
           axis->input == 2 * axis->output;
}

bool plan_halving(cpu_planner *planner, const geometry *geometry, bool backward) {
    const window_axis *axes = geometry->axes;
    bool wide = halves_widely(&axes[1]) && halves_widely(&axes[2]);
    bool tall = wide || divides_by(&axes[1], 2);
    if (!divides_by(&axes[0], 1) || !(tall || divides_by(&axes[1], 1)) ||
        !(wide || divides_by(&axes[2], 2)) || axes[2].output < planner->runtime->simd->lanes) {
        return false;
    }
    int64_t count = operand_count(&planner->node->inputs[backward]);
    halving_plan plan = {backward,      tall,         wide, count / (axes[1].input * axes[2].input),
                         axes[1].input, axes[2].input};
    plan_dispatch(planner, run_halving,
                  plan_tasks(planner, plan.planes, (double)count * (backward ? 2 : 1)), &plan,
                  sizeof plan);
    return true;
}
