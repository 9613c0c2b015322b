/* Resampling. Each tap scales a whole run of the elements that follow the axis. Where none do, a
 * few lines are transposed first, so that they make such runs. */
#include "devices/cpu/ops/ops.h"

#include <string.h>

enum {
    LANES = 4,
    TURNED_LINES = 32
};

typedef float floats __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

typedef struct resample_plan {
    bool backward;
    int64_t outer, inner;
    int64_t from_length, to_length; /* of the input and the output, along the axis */
    scratch from, to;               /* transposed lines */
} resample_plan;

static inline void scale_run(float *to, const float *from, float weight, int64_t count, bool add) {
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        floats term = *(const floats *)(from + at) * weight;
        if (add) {
            term += *(floats *)(to + at);
        }
        *(floats *)(to + at) = term;
    }
    for (; at < count; at++) {
        to[at] = add ? to[at] + from[at] * weight : from[at] * weight;
    }
}

/* From [from_length, width] to [to_length, width]. */
static void resample_runs(const cpu_task *task, float *to, const float *from, int64_t width) {
    const resample_plan *plan = task->plan;
    const ferry_operand *table = &task->node->inputs[1];
    const void *indices = task_input(task, 1);
    const float *weights = task_input(task, 2);
    int64_t results = table->shape.dims[1], taps = table->shape.dims[0] * results;
    int64_t samples = plan->backward ? plan->to_length : plan->from_length;
    if (plan->backward) {
        memset(to, 0, (size_t)(samples * width) * sizeof *to);
    }
    for (int64_t result = 0; result < results; result++) {
        for (int64_t tap = result; tap < taps; tap += results) {
            int64_t sample = task_index(task, table->type, indices, tap, samples);
            float weight = weights ? weights[tap] : 1;
            if (plan->backward) {
                scale_run(to + sample * width, from + result * width, weight, width, true);
            } else if (tap == result) {
                scale_run(to + result * width, from + sample * width, weight, width, false);
            } else {
                scale_run(to + result * width, from + sample * width, weight, width, true);
            }
        }
    }
}

static void run_inner(const cpu_task *task) {
    const resample_plan *plan = task->plan;
    float *to = task_output(task, 0);
    const float *from = task_input(task, 0);
    span part = task_span(task, plan->outer, 1);
    for (int64_t at = part.first; at < part.end; at++) {
        resample_runs(task, to + at * plan->to_length * plan->inner,
                      from + at * plan->from_length * plan->inner, plan->inner);
    }
}

static void run_last(const cpu_task *task) {
    const resample_plan *plan = task->plan;
    float *to = task_output(task, 0), *turned_to = task_scratch(task, plan->to, task->worker);
    const float *from = task_input(task, 0);
    float *turned_from = task_scratch(task, plan->from, task->worker);
    span part = task_span(task, plan->outer, TURNED_LINES);
    for (int64_t at = part.first; at < part.end; at += TURNED_LINES) {
        int64_t lines = smaller(TURNED_LINES, part.end - at);
        task->simd->transpose(turned_from, lines, from + at * plan->from_length, plan->from_length,
                              lines, plan->from_length);
        resample_runs(task, turned_to, turned_from, lines);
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
    double work = 2 * (double)(plan.outer * plan.inner) * (double)operand_count(&node->inputs[1]);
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
