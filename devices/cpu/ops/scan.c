/* Ops that go along one axis in order. Lines that lie side by side advance together, so that memory
 * is read in runs. */
#include "devices/cpu/ops/ops.h"

#include <math.h>

enum {
    MOST_LINES = 256,
    ELEMENT_WORK = 4
};

/* Up to MOST_LINES adjacent lines, whose elements are `stride` apart. */
typedef struct lines {
    const float *x;
    int64_t count, length, stride;
    int64_t number, offset; /* of the first among all lines, and of its first element */
} lines;

typedef struct scan_plan {
    void (*scan)(const cpu_task *task, const lines *lines);
    int64_t outer, length, inner;
} scan_plan;

static void run_scan(const cpu_task *task) {
    const scan_plan *plan = task->plan;
    span numbers = task_span(task, plan->outer * plan->inner, 1);
    lines lines = {.length = plan->length, .stride = plan->inner, .number = numbers.first};
    for (; lines.number < numbers.end; lines.number += lines.count) {
        int64_t column = lines.number % plan->inner;
        lines.count =
            smaller(smaller(numbers.end - lines.number, plan->inner - column), MOST_LINES);
        lines.offset = (lines.number - column) * plan->length + column;
        lines.x = (const float *)task_input(task, 0) + lines.offset;
        plan->scan(task, &lines);
    }
}

static bool plan_scan(cpu_planner *planner, void (*scan)(const cpu_task *, const lines *)) {
    const ferry_operand *x = &planner->node->inputs[0];
    int64_t axis = INTEGER_OF(planner->node, "axis");
    if (x->type != FERRY_F32) {
        return false;
    }
    scan_plan plan = {scan, axes_count(&x->shape, 0, axis), x->shape.dims[axis],
                      axes_count(&x->shape, axis + 1, x->shape.rank)};
    size_t tasks =
        plan_tasks(planner, plan.outer * plan.inner, (double)operand_count(x) * ELEMENT_WORK);
    plan_dispatch(planner, run_scan, tasks, &plan, sizeof plan);
    return true;
}

/* ---- argmax and argmin ---- */

static int64_t search_row(const cpu_task *task, const lines *row, simd_reduction kind) {
    float extreme = 0;
    task->simd->reduce_rows(kind, &(simd_rows){1, row->length, row->x, NULL, &extreme}, 1);
    int64_t at = 0;
    while (at + 1 < row->length && islessgreater(row->x[at], extreme)) {
        at++;
    }
    while (at + 1 < row->length && isnan(extreme) && !isnan(row->x[at])) {
        at++;
    }
    return at;
}

static void search(const cpu_task *task, const lines *lines, simd_reduction kind) {
    int64_t *found = (int64_t *)task_output(task, 0) + lines->number;
    if (lines->stride == 1) {
        *found = search_row(task, lines, kind);
        return;
    }
    float extremes[MOST_LINES];
    int64_t count = lines->count;
    task->simd->reduce_columns(
        kind, &(simd_rows){lines->length, lines->stride, lines->x, NULL, extremes}, count, 1);
    for (int64_t at = lines->length - 1; at >= 0; at--) {
        const float *x = lines->x + at * lines->stride;
        for (int64_t line = 0; line < count; line++) {
            int64_t hit = -(int64_t)((x[line] == extremes[line]) | (isnan(x[line]) != 0));
            found[line] = (at & hit) | (found[line] & ~hit);
        }
    }
}

static void search_greatest(const cpu_task *task, const lines *lines) {
    search(task, lines, SIMD_MAX);
}

static void search_least(const cpu_task *task, const lines *lines) {
    search(task, lines, SIMD_MIN);
}

bool plan_argmax(cpu_planner *planner) {
    return plan_scan(planner, search_greatest);
}

bool plan_argmin(cpu_planner *planner) {
    return plan_scan(planner, search_least);
}

/* ---- cumsum, which sums in double so that a long line does not drift ---- */

static void add_up(const cpu_task *task, const lines *lines) {
    float *y = (float *)task_output(task, 0) + lines->offset;
    if (lines->stride == 1) {
        double sum = 0;
        for (int64_t at = 0; at < lines->length; at++) {
            sum += lines->x[at];
            y[at] = (float)sum;
        }
        return;
    }
    double sums[MOST_LINES] = {0};
    for (int64_t at = 0; at < lines->length * lines->stride; at += lines->stride) {
        for (int64_t line = 0; line < lines->count; line++) {
            sums[line] += lines->x[at + line];
            y[at + line] = (float)sums[line];
        }
    }
}

bool plan_cumsum(cpu_planner *planner) {
    return plan_scan(planner, add_up);
}
