/* 1x1 filters on planes of one element, as in squeeze and excitation: each pass is a dense layer's
 * product of the operands as they lie. */
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/ops/matmul.h"

typedef struct point_plan {
    gemm whole; /* without its pointers */
    product_grid grid;
    const epilogue *epilogue;
} point_plan;

static void run_points(const cpu_task *task) {
    const point_plan *plan = task->plan;
    gemm part = plan->whole;
    size_t across = plan->grid.column_parts;
    span rows = span_part(part.rows, 1, task->index / across, plan->grid.row_parts);
    span columns = span_part(part.columns, task->simd->lanes, task->index % across, across);
    rectangle finished = {rows.first * part.columns + columns.first, length_of(rows),
                          length_of(columns), part.columns};
    const float *bias = task_input(task, 2);
    part.rows = finished.rows;
    part.columns = finished.columns;
    part.a = (const float *)task_input(task, 0) + rows.first * part.a_rows.stride;
    part.b = (const float *)task_input(task, 1) + columns.first * part.b_column_stride;
    part.c = (float *)task_output(task, 0) + finished.first;
    part.column_bias = bias ? bias + columns.first : NULL;
    task->simd->multiply(&part);
    epilogue_run room;
    epilogue_finish_rows(epilogue_begin(&room, plan->epilogue, task), &finished, NULL,
                         finished.stride);
}

bool plan_points(cpu_planner *planner, const convolution *shape) {
    if (shape->groups > 1 || shape->geometry.padded_size > 1 || shape->geometry.output_size > 1) {
        return false;
    }
    bool forward = shape->pass == CONV_FORWARD, weights = shape->pass == CONV_WEIGHT_GRAD;
    int64_t first = forward ? shape->inputs : shape->outputs; /* channels of the first input */
    int64_t columns = forward ? shape->outputs : shape->inputs;
    gemm whole = {.rows = weights ? first : shape->images,
                  .columns = columns,
                  .depth = weights ? shape->images : first,
                  .a_rows.stride = weights ? 1 : first,
                  .a_depths.stride = weights ? first : 1,
                  .b_depths.stride = forward ? 1 : columns,
                  .b_column_stride = forward ? first : 1,
                  .c_row_stride = columns};
    double work = (double)(first * columns) * ((double)shape->images * MULTIPLICATION_WORK + 1);
    size_t tasks = plan_tasks(planner, INT64_MAX, work);
    point_plan plan = {whole, product_grid_for(planner->runtime->simd, whole.rows, columns, tasks),
                       epilogue_take(planner)};
    plan_dispatch(planner, run_points, plan.grid.row_parts * plan.grid.column_parts, &plan,
                  sizeof plan);
    return true;
}
