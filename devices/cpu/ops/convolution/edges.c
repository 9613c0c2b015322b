/* The fast ways to a filter's gradient multiply the padding as zeros, which turns an infinity or a
 * NaN beside it into a NaN in taps that never read it. This last dispatch sums each NaN again,
 * without the padding. It costs one look at each weight where there is none. */
#include "devices/cpu/ops/convolution/methods.h"

#include <math.h>

/* A true NaN ends the sum at once. The next sum starts at the position where this one ended, so
 * that a step which has diverged does not take many times as long as one that has not. */
static float sum_again(const cpu_task *task, int64_t weight, int64_t *position) {
    const convolution *shape = task->plan;
    const geometry *geometry = &shape->geometry;
    int64_t filter = weight / geometry->taps / shape->inputs;
    int64_t channel =
        filter / shape->outputs * shape->inputs + weight / geometry->taps % shape->inputs;
    const float *dy = (const float *)task_input(task, 0) + filter * geometry->output_size;
    const float *x = (const float *)task_input(task, 1) + channel * geometry->input_size;
    int64_t dy_step = shape->groups * shape->outputs * geometry->output_size;
    int64_t x_step = shape->groups * shape->inputs * geometry->input_size;
    double sum = 0;
    for (int64_t left = geometry->output_size; left > 0; left--) {
        int64_t source = tap_source(geometry, *position, weight % geometry->taps);
        for (int64_t image = 0; source >= 0 && image < shape->images; image++) {
            sum += (double)dy[image * dy_step + *position] * x[image * x_step + source];
        }
        if (isnan(sum)) {
            break;
        }
        *position = (*position + 1) % geometry->output_size;
    }
    return (float)sum;
}

static void run_edges(const cpu_task *task) {
    float *weights = task_output(task, 0);
    span part = task_span(task, operand_count(&task->node->outputs[0]), SIMD_MAX_LANES);
    float total = 0;
    simd_rows row = {
        .rows = 1, .length = part.end - part.first, .x = weights + part.first, .result = &total};
    task->simd->reduce_rows(SIMD_SUM, &row, 1);
    for (int64_t at = part.first, position = 0; isnan(total) && at < part.end; at++) {
        weights[at] = isnan(weights[at]) ? sum_again(task, at, &position) : weights[at];
    }
}

void plan_edges(cpu_planner *planner, const convolution *shape) {
    if (shape->geometry.padded_size > shape->geometry.input_size) {
        int64_t count = operand_count(&planner->node->outputs[0]);
        size_t tasks = plan_tasks(planner, divide_up(count, SIMD_MAX_LANES), (double)count);
        plan_dispatch(planner, run_edges, tasks, shape, sizeof *shape);
    }
}
