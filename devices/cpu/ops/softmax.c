/* Softmax, log-softmax and cross entropy, each with its gradient. */
#include "devices/cpu/ops/ops.h"

enum {
    ELEMENT_WORK = 6,
    ROW_WORK = 128,
    STRIP = 16, /* lines along an inner axis that are turned into rows at a time */
    LABEL_BLOCK = 64
};

/* Along the middle axis of [outer, length, inner]. */
typedef struct softmax_plan {
    bool logarithm, gradient;
    int64_t outer, length, inner;
    scratch strips; /* three for each task */
} softmax_plan;

static void apply(const cpu_task *task, const simd_rows *data) {
    const softmax_plan *plan = task->plan;
    (plan->gradient ? task->simd->softmax_gradient : task->simd->softmax)(data, plan->logarithm);
}

static void run_along_rows(const cpu_task *task) {
    const softmax_plan *plan = task->plan;
    span rows = task_span(task, plan->outer, 1);
    int64_t first = rows.first * plan->length;
    apply(task, &(simd_rows){rows.end - rows.first, plan->length,
                             (const float *)task_input(task, plan->gradient) + first,
                             (const float *)task_input(task, 0) + first,
                             (float *)task_output(task, 0) + first});
}

static void run_along_columns(const cpu_task *task) {
    const softmax_plan *plan = task->plan;
    int64_t length = plan->length;
    int64_t inner = plan->inner;
    int64_t across = divide_up(inner, STRIP);
    float *turned[3];
    for (size_t index = 0; index < COUNT_OF(turned); index++) {
        turned[index] = task_scratch(task, plan->strips, 3 * task->index + index);
    }
    span strips = task_span(task, plan->outer * across, 1);
    for (int64_t strip = strips.first; strip < strips.end; strip++) {
        int64_t column = strip % across * STRIP;
        int64_t first = strip / across * length * inner + column;
        int64_t width = smaller(STRIP, inner - column);
        for (size_t input = 0; input <= plan->gradient; input++) {
            task->simd->transpose(turned[input], length,
                                  (const float *)task_input(task, input) + first, inner, length,
                                  width);
        }
        apply(task, &(simd_rows){width, length, turned[plan->gradient], turned[0], turned[2]});
        task->simd->transpose((float *)task_output(task, 0) + first, inner, turned[2], length,
                              width, length);
    }
}

static double rows_work(int64_t rows, int64_t length) {
    return (double)rows * (double)(length * ELEMENT_WORK + ROW_WORK);
}

static bool plan_either(cpu_planner *planner, bool logarithm) {
    const ferry_node *node = planner->node;
    const ferry_shape *shape = &node->outputs[0].shape;
    int64_t axis = INTEGER_OF(node, "axis");
    softmax_plan plan = {.logarithm = logarithm,
                         .gradient = node->input_count == 2,
                         .outer = axes_count(shape, 0, axis),
                         .length = shape->dims[axis],
                         .inner = axes_count(shape, axis + 1, shape->rank)};
    size_t tasks = plan_tasks(planner, plan.outer * divide_up(plan.inner, STRIP),
                              rows_work(plan.outer * plan.inner, plan.length));
    if (plan.inner > 1) {
        plan.strips = plan_scratch(planner, 3 * tasks, smaller(STRIP, plan.inner) * plan.length);
    }
    plan_dispatch(planner, plan.inner > 1 ? run_along_columns : run_along_rows, tasks, &plan,
                  sizeof plan);
    return true;
}

bool plan_softmax(cpu_planner *planner) {
    return plan_either(planner, false);
}

bool plan_log_softmax(cpu_planner *planner) {
    return plan_either(planner, true);
}

/* The gradient's inputs are the loss's, after dy. */
static void run_cross_entropy(const cpu_task *task) {
    size_t gradient = task->node->input_count - 2;
    const ferry_operand *labels = &task->node->inputs[gradient + 1];
    const void *given = task_data(task, labels);
    int64_t classes = length_from_end(&task->node->inputs[gradient], 1);
    span rows = task_span(task, operand_count(labels), 1);
    for (int64_t first = rows.first; first < rows.end; first += LABEL_BLOCK) {
        simd_rows data = {smaller(LABEL_BLOCK, rows.end - first), classes,
                          (const float *)task_input(task, gradient) + first * classes,
                          (const float *)task_input(task, 0) + first,
                          (float *)task_output(task, 0) + first * (gradient ? classes : 1)};
        int64_t clamped[LABEL_BLOCK];
        for (int64_t row = 0; row < data.rows; row++) {
            clamped[row] = task_index(task, labels->type, given, first + row, classes);
        }
        (gradient ? task->simd->cross_entropy_gradient : task->simd->cross_entropy)(&data, clamped);
    }
}

bool plan_cross_entropy(cpu_planner *planner) {
    const ferry_operand *logits = &planner->node->inputs[planner->node->input_count - 2];
    int64_t classes = length_from_end(logits, 1);
    int64_t rows = operand_count(logits) / classes;
    plan_dispatch(planner, run_cross_entropy, plan_tasks(planner, rows, rows_work(rows, classes)),
                  NULL, 0);
    return true;
}
