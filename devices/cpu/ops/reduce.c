/* A reduction is a series of passes, each over one run of adjacent axes, from the last. Where the
 * cuts fall depends on the shape alone, so the bits do not depend on the thread count. */
#include "devices/cpu/ops/reduce.h"

#include "devices/cpu/ops/ops.h"

enum {
    ROW_WORK = 32, /* of the sum across a vector's lanes that ends each row */
    COLUMN_GRAIN = 16,
    /* Wide rows are cut into short pieces, so that each thread sums the rows that it made. */
    WIDE_ROW = 64,
    WIDE_PIECE = 128
};

/* [outer, length, inner] to [outer, pieces, inner]. */
typedef struct reduce_pass {
    simd_reduction kind;
    int64_t outer, length, inner, piece, pieces;
    float divisor;
    bool first, last; /* otherwise it reads `from` and writes `to` */
    scratch from, to;
} reduce_pass;

static void reduce_piece(const cpu_task *task, const float *x, float *result, int64_t index,
                         span columns) {
    const reduce_pass *pass = task->plan;
    int64_t first = index % pass->pieces * pass->piece;
    int64_t length = smaller(pass->piece, pass->length - first);
    x += (index / pass->pieces * pass->length + first) * pass->inner + columns.first;
    result += index * pass->inner + columns.first;
    if (pass->inner == 1) {
        task->simd->reduce_rows(pass->kind, &(simd_rows){1, length, x, NULL, result},
                                pass->divisor);
    } else {
        task->simd->reduce_columns(pass->kind, &(simd_rows){length, pass->inner, x, NULL, result},
                                   columns.end - columns.first, pass->divisor);
    }
}

static void run_pass(const cpu_task *task) {
    const reduce_pass *pass = task->plan;
    const float *x = pass->first ? task_input(task, 0) : task_scratch(task, pass->from, 0);
    float *result = pass->last ? task_output(task, 0) : task_scratch(task, pass->to, 0);
    if (pass->inner == 1 && pass->pieces == 1) {
        span rows = task_span(task, pass->outer, 1);
        simd_rows data = {rows.end - rows.first, pass->length, x + rows.first * pass->length, NULL,
                          result + rows.first};
        task->simd->reduce_rows(pass->kind, &data, pass->divisor);
        return;
    }
    int64_t inner = pass->inner;
    span results =
        task_span(task, pass->outer * pass->pieces * inner, inner > 1 ? COLUMN_GRAIN : 1);
    for (int64_t index = results.first / inner; index * inner < results.end; index++) {
        span columns = {larger(results.first - index * inner, 0),
                        smaller(results.end - index * inner, inner)};
        reduce_piece(task, x, result, index, columns);
    }
}

/* Adds the passes of one run of axes. `pass` carries on from the run before. */
static void add_passes(cpu_planner *planner, reduce_pass *pass, bool final, float divisor) {
    do {
        bool wide = pass->first && pass->outer == 1 && pass->inner >= WIDE_ROW &&
                    pass->length >= (int64_t)4 * WIDE_PIECE;
        pass->piece = wide ? WIDE_PIECE : REDUCED_PIECE;
        pass->pieces = divide_up(pass->length, pass->piece);
        pass->last = final && pass->pieces == 1;
        pass->divisor = pass->last ? divisor : 1;
        int64_t results = pass->outer * pass->pieces * pass->inner;
        pass->to = plan_scratch(planner, pass->last ? 0 : 1, results);
        double work = (double)(pass->outer * pass->length * pass->inner) +
                      (pass->inner == 1 ? (double)results * ROW_WORK : 0);
        int64_t items = pass->inner > 1 ? divide_up(results, COLUMN_GRAIN) : results;
        plan_dispatch(planner, run_pass, plan_slices(planner, items, work), pass, sizeof *pass);
        pass->first = false;
        pass->from = pass->to;
        pass->length = pass->pieces;
    } while (pass->length > 1);
}

static bool plan_reduction(cpu_planner *planner, simd_reduction kind, bool average) {
    const ferry_node *node = planner->node;
    const ferry_shape *shape = &node->inputs[0].shape;
    const ferry_shape *axes = &LIST_OF(node, "axes");
    bool reduced[FERRY_MAX_RANK] = {false};
    for (int index = 0; index < axes->rank; index++) {
        reduced[axes->dims[index]] = true;
    }
    int64_t terms = operand_count(&node->inputs[0]) / operand_count(&node->outputs[0]);
    reduce_pass pass = {.kind = kind, .inner = 1, .first = true};
    int axis = shape->rank - 1;
    int64_t left = terms;
    do {
        for (; axis >= 0 && (!reduced[axis] || shape->dims[axis] == 1); axis--) {
            pass.inner *= shape->dims[axis];
        }
        for (pass.length = 1; axis >= 0 && (reduced[axis] || shape->dims[axis] == 1); axis--) {
            pass.length *= shape->dims[axis];
        }
        pass.outer = axes_count(shape, 0, axis + 1);
        left /= pass.length;
        add_passes(planner, &pass, left == 1, average ? (float)terms : 1);
    } while (left > 1);
    return true;
}

bool plan_sum(cpu_planner *planner) {
    return plan_reduction(planner, SIMD_SUM, false);
}

bool plan_mean(cpu_planner *planner) {
    return plan_reduction(planner, SIMD_SUM, true);
}

bool plan_max(cpu_planner *planner) {
    return plan_reduction(planner, SIMD_MAX, false);
}

bool plan_min(cpu_planner *planner) {
    return plan_reduction(planner, SIMD_MIN, false);
}
