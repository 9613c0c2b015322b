/* The commonest depthwise convolution: 3x3 with a stride and padding of 1. See simd_stencil. */
#include "devices/cpu/ops/convolution/methods.h"

#include <string.h>

enum {
    TAPS = STENCIL_SIDE * STENCIL_SIDE,
    ELEMENT_WORK = 4,
    CACHED_RESULTS = 4096 /* that an epilogue finds in the first-level cache */
};

typedef struct stencil_plan {
    conv_pass pass;
    int64_t planes, channels;
    simd_stencil stencil; /* without `planes` and `padded` */
    int64_t margin;       /* of zeros, before and after each padded plane */
    size_t tasks;
    scratch padded, sums;
    const epilogue *epilogue;
} stencil_plan;

static void run_stencil(const cpu_task *task) {
    const stencil_plan *plan = task->plan;
    const float *bias = task_input(task, 2);
    float *padded = task_scratch(task, plan->padded, task->worker);
    float *sums = task_scratch(task, plan->sums, task->index);
    memset(padded, 0, plan->padded.stride);
    memset(sums, 0, plan->sums.stride);
    simd_stencil stencil = plan->stencil;
    stencil.padded = padded + plan->margin;
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    int64_t at_once = epilogue ? divide_up(CACHED_RESULTS, stencil.size) : plan->channels;
    span planes = task_span(task, plan->planes, 1);
    for (int64_t plane = planes.first; plane < planes.end; plane += stencil.planes) {
        int64_t channel = plane % plan->channels;
        int64_t first = plane * stencil.size;
        const float *source = (const float *)task_input(task, 0) + first;
        const float *second = task_input(task, 1);
        stencil.planes = smaller(smaller(planes.end - plane, plan->channels - channel), at_once);
        if (plan->pass == CONV_WEIGHT_GRAD) {
            task->simd->stencil_weight_gradient(&stencil, second + first, source,
                                                sums + channel * TAPS);
        } else {
            stencil.upcoming = upcoming_operand(task, plan->epilogue, first);
            task->simd->stencil_sum(&stencil, source, second + channel * TAPS,
                                    bias ? bias + channel : NULL, plan->pass == CONV_INPUT_GRAD,
                                    (float *)task_output(task, 0) + first);
            epilogue_finish(epilogue, first, stencil.planes * stencil.size);
        }
    }
}

static void run_totals(const cpu_task *task) {
    const stencil_plan *plan = task->plan;
    int64_t count = plan->channels * TAPS;
    memcpy(task_output(task, 0), task_scratch(task, plan->sums, 0), (size_t)count * sizeof(float));
    for (size_t part = 1; part < plan->tasks; part++) {
        task->simd->accumulate(task_output(task, 0), task_scratch(task, plan->sums, part), count);
    }
}

static bool suits(const window_axis *axis) {
    return axis->size == STENCIL_SIDE && axis->stride == 1 && axis->dilation == 1 &&
           axis->before == 1 && axis->after == 1;
}

bool plan_stencil(cpu_planner *planner, const convolution *shape) {
    const geometry *geometry = &shape->geometry;
    if (shape->inputs > 1 || shape->outputs > 1 || geometry->axes[0].padded > 1 ||
        !suits(&geometry->axes[1]) || !suits(&geometry->axes[2])) {
        return false;
    }
    int64_t width = geometry->axes[2].input;
    int64_t size = geometry->input_size;
    int64_t room = divide_up(size, SIMD_MAX_LANES) * SIMD_MAX_LANES;
    /* An element has a neighbour on the right where the next has one on the left. */
    int32_t *has_left = ZONE_ARRAY(planner->zone, int32_t, (size_t)room + 1);
    for (int64_t at = 0; has_left && at <= room; at++) {
        has_left[at] = at % width ? -1 : 0;
    }
    stencil_plan plan = {.pass = shape->pass,
                         .planes = shape->images * shape->groups,
                         .channels = shape->groups,
                         .margin = divide_up(width + 1, SIMD_MAX_LANES) * SIMD_MAX_LANES};
    plan.stencil = (simd_stencil){
        .size = size, .width = width, .has_left = has_left, .padded_stride = room + plan.margin};
    bool weights = shape->pass == CONV_WEIGHT_GRAD;
    double work = (double)(plan.planes * size) * ELEMENT_WORK;
    plan.tasks = (weights ? plan_tasks : plan_slices)(planner, plan.planes, work);
    plan.epilogue = epilogue_take(planner);
    plan.padded = plan_scratch(planner, planner->runtime->threads,
                               plan.margin + 2 * plan.stencil.padded_stride);
    plan.sums = plan_scratch(planner, plan.tasks, weights ? plan.channels * TAPS : 0);
    plan_dispatch(planner, run_stencil, plan.tasks, &plan, sizeof plan);
    if (weights) {
        plan_dispatch(planner, run_totals, 1, &plan, sizeof plan);
    }
    return true;
}
