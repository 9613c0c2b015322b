/* Resampling. Each tap scales a whole run of the elements that follow the axis. Where none do, a
 * few lines are transposed first, so that they make such runs. */
#include "devices/cpu/ops/ops.h"

#include <string.h>

enum {
    TURNED_LINES = 32
};

typedef struct resample_plan {
    bool backward;
    int64_t outer, inner;
    int64_t from_length, to_length; /* of the input and the output, along the axis */
    scratch from, to;               /* transposed lines */
    scratch firsts, sources, weights;
} resample_plan;

/* Sorts the taps by the run that they add to, so that each run is written once. */
static simd_mixture sort_taps(const cpu_task *task) {
    const resample_plan *plan = task->plan;
    const ferry_operand *table = &task->node->inputs[1];
    const void *indices = task_input(task, 1);
    const float *weights = task_input(task, 2);
    int64_t results = table->shape.dims[1], taps = table->shape.dims[0] * results;
    int64_t samples = plan->backward ? plan->to_length : plan->from_length;
    simd_mixture mixture = {plan->to_length, plan->backward ? 0.0F : -0.0F,
                            task_scratch(task, plan->firsts, task->worker),
                            task_scratch(task, plan->sources, task->worker),
                            task_scratch(task, plan->weights, task->worker)};
    int32_t *places = mixture.firsts + 1; /* each ends up where the next run's terms start */
    memset(mixture.firsts, 0, plan->firsts.stride);
    for (int64_t result = 0; result < results; result++) {
        for (int64_t tap = result; tap < taps; tap += results) {
            int64_t sample = task_index(task, table->type, indices, tap, samples);
            places[(plan->backward ? sample : result) + 1]++;
        }
    }
    for (int64_t run = 1; run < mixture.runs; run++) {
        places[run] += places[run - 1];
    }
    for (int64_t result = 0; result < results; result++) {
        for (int64_t tap = result; tap < taps; tap += results) {
            int64_t sample = task_index(task, table->type, indices, tap, samples);
            int32_t place = places[plan->backward ? sample : result]++;
            mixture.sources[place] = (int32_t)(plan->backward ? result : sample);
            mixture.weights[place] = weights ? weights[tap] : 1;
        }
    }
    return mixture;
}

static void run_inner(const cpu_task *task) {
    const resample_plan *plan = task->plan;
    float *to = task_output(task, 0);
    const float *from = task_input(task, 0);
    simd_mixture mixture = sort_taps(task);
    span part = task_span(task, plan->outer, 1);
    for (int64_t at = part.first; at < part.end; at++) {
        task->simd->mix_runs(&mixture, to + at * plan->to_length * plan->inner,
                             from + at * plan->from_length * plan->inner, plan->inner);
    }
}

static void run_last(const cpu_task *task) {
    const resample_plan *plan = task->plan;
    float *to = task_output(task, 0), *turned_to = task_scratch(task, plan->to, task->worker);
    const float *from = task_input(task, 0);
    float *turned_from = task_scratch(task, plan->from, task->worker);
    simd_mixture mixture = sort_taps(task);
    span part = task_span(task, plan->outer, TURNED_LINES);
    for (int64_t at = part.first; at < part.end; at += TURNED_LINES) {
        int64_t lines = smaller(TURNED_LINES, part.end - at);
        task->simd->transpose(turned_from, lines, from + at * plan->from_length, plan->from_length,
                              lines, plan->from_length);
        task->simd->mix_runs(&mixture, turned_to, turned_from, lines);
        task->simd->transpose(to + at * plan->to_length, plan->to_length, turned_to, lines,
                              plan->to_length, lines);
    }
}

static bool plan_either(cpu_planner *planner, bool backward) {
    const ferry_node *node = planner->node;
    const ferry_shape *shape = &node->inputs[0].shape;
    int64_t axis = INTEGER_OF(node, "axis");
    resample_plan plan = {.backward = backward,
                          .outer = axes_count(shape, 0, axis),
                          .inner = axes_count(shape, axis + 1, shape->rank),
                          .from_length = shape->dims[axis],
                          .to_length = node->outputs[0].shape.dims[axis]};
    int64_t taps = operand_count(&node->inputs[1]);
    if (larger(taps, plan.from_length) > INT32_MAX) {
        return false;
    }
    plan.firsts = plan_scratch(planner, planner->runtime->threads, plan.to_length + 2);
    plan.sources = plan_scratch(planner, planner->runtime->threads, taps);
    plan.weights = plan_scratch(planner, planner->runtime->threads, taps);
    double work = 2 * (double)(plan.outer * plan.inner) * (double)taps;
    bool last = plan.inner == 1;
    if (last) {
        int64_t lines = smaller(TURNED_LINES, plan.outer);
        plan.from = plan_scratch(planner, planner->runtime->threads, lines * plan.from_length);
        plan.to = plan_scratch(planner, planner->runtime->threads, lines * plan.to_length);
    }
    plan_dispatch(planner, last ? run_last : run_inner,
                  plan_slices(planner, divide_up(plan.outer, last ? TURNED_LINES : 1), work), &plan,
                  sizeof plan);
    return true;
}

bool plan_resample(cpu_planner *planner) {
    return plan_either(planner, false);
}

bool plan_resample_grad(cpu_planner *planner) {
    return plan_either(planner, true);
}
