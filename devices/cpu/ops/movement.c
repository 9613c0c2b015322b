/* Ops that move elements and compute nothing. */
#include "devices/cpu/ops/ops.h"

#include "devices/cpu/walk.h"

#include <string.h>

enum {
    LEAST_TRANSPOSE = 4, /* of each side; a thinner one is gathered */
    STRIP = 64,          /* rows of the result that a task turns at a time */
    BYTE_STRIP_SIZE = 8192,
    CHUNK = 512
};

/* ---- copy: other cases than a transpose go through the fused path ---- */

typedef struct transpose_plan {
    ferry_operand from, to; /* the first element of each matrix */
    int64_t rows, columns;  /* of a matrix of the result */
    int64_t from_stride, to_stride;
    int64_t strip;
    const integer_kernels *integer;
} transpose_plan;

static void run_transpose(const cpu_task *task) {
    const transpose_plan *plan = task->plan;
    const void *source = task_data(task, &plan->from);
    void *result = task_output(task, 0);
    int64_t down = divide_up(plan->rows, plan->strip);
    span strips = task_span(task, operand_count(&plan->to) * down, 1);
    for (int64_t strip = strips.first; strip < strips.end; strip++) {
        int64_t row = strip % down * plan->strip;
        int64_t rows = smaller(plan->strip, plan->rows - row);
        int64_t to = operand_position(&plan->to, strip / down) + row * plan->to_stride;
        int64_t from = operand_position(&plan->from, strip / down) + row;
        if (ferry_type_size(plan->to.type) == 1) {
            plan->integer->transpose((uint8_t *)result + to, plan->to_stride,
                                     (const uint8_t *)source + from, plan->from_stride,
                                     plan->columns, rows);
        } else {
            task->simd->transpose((float *)result + to, plan->to_stride,
                                  (const float *)source + from, plan->from_stride, plan->columns,
                                  rows);
        }
    }
}

bool plan_copy(cpu_planner *planner) {
    ferry_operand from = walk_merge_axes(&planner->node->inputs[0]);
    int last = from.shape.rank - 1;
    int axis = last;
    while (axis >= 0 && from.strides[axis] != 1) {
        axis--;
    }
    size_t size = ferry_type_size(from.type);
    if ((size != 1 && size != sizeof(float)) || axis < 0 || axis == last ||
        from.shape.dims[axis] < LEAST_TRANSPOSE ||
        (size != 1 && from.shape.dims[last] < LEAST_TRANSPOSE)) {
        return false;
    }
    ferry_operand to = operand_dense(from.type, &from.shape);
    transpose_plan plan = {from,
                           to,
                           from.shape.dims[axis],
                           from.shape.dims[last],
                           from.strides[last],
                           to.strides[axis],
                           size == 1 ? larger(STRIP, BYTE_STRIP_SIZE / from.shape.dims[last])
                                     : STRIP,
                           planner->runtime->integer};
    plan.from.shape.dims[axis] = plan.from.shape.dims[last] = 1;
    plan.to.shape = plan.from.shape;
    size_t tasks = plan_tasks(planner, operand_count(&plan.to) * divide_up(plan.rows, plan.strip),
                              2 * (double)operand_count(&to));
    plan_dispatch(planner, run_transpose, tasks, &plan, sizeof plan);
    return true;
}

/* ---- write_view, concat and pad ---- */

/* From an input to places in the output. */
typedef struct move_plan {
    ferry_operand from, to;
} move_plan;

static void run_move(const cpu_task *task) {
    const move_plan *plan = task->plan;
    const char *from = task_data(task, &plan->from);
    char *to = task_data(task, &plan->to);
    int64_t size = (int64_t)ferry_type_size(plan->to.type);
    span span = task_span(task, operand_count(&plan->to), HEAP_ALIGNMENT);
    if (operand_is_dense(&plan->to)) {
        if (from != to || !operand_is_dense(&plan->from)) { /* or it is a base, updated in place */
            walk_gather(&plan->from, from, span.first, span.end - span.first,
                        to + span.first * size);
        }
    } else if (operand_is_dense(&plan->from)) {
        walk_scatter(&plan->to, to, span.first, span.end - span.first, from + span.first * size);
    } else {
        for (int64_t first = span.first; first < span.end; first += CHUNK) {
            int64_t chunk[CHUNK];
            int64_t count = smaller(CHUNK, span.end - first);
            walk_gather(&plan->from, from, first, count, chunk);
            walk_scatter(&plan->to, to, first, count, chunk);
        }
    }
}

void plan_move(cpu_planner *planner, const ferry_operand *from, const ferry_operand *to) {
    move_plan plan = {walk_merge_axes(from), walk_merge_axes(to)};
    int64_t count = operand_count(to);
    plan_dispatch(planner, run_move,
                  plan_tasks(planner, divide_up(count, HEAP_ALIGNMENT), (double)count), &plan,
                  sizeof plan);
}

bool plan_write_view(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    ferry_operand place = node->outputs[0];
    place.shape = node->inputs[1].shape;
    place.offset = INTEGER_OF(node, "offset");
    memcpy(place.strides, LIST_OF(node, "strides").dims, sizeof place.strides);
    plan_move(planner, &node->inputs[0], &node->outputs[0]);
    plan_move(planner, &node->inputs[1], &place);
    return true;
}

bool plan_concat(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    int64_t axis = INTEGER_OF(node, "axis");
    ferry_operand place = operand_dense(node->outputs[0].type, &node->outputs[0].shape);
    place.buffer = node->outputs[0].buffer;
    for (size_t input = 0; input < node->input_count; input++) {
        place.shape = node->inputs[input].shape;
        plan_move(planner, &node->inputs[input], &place);
        place.offset += place.shape.dims[axis] * place.strides[axis];
    }
    return true;
}

bool plan_pad(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    ferry_operand place = operand_dense(node->outputs[0].type, &node->outputs[0].shape);
    place.buffer = node->outputs[0].buffer;
    ferry_operand fill = operand_broadcast(&node->inputs[1], &place.shape);
    plan_move(planner, &fill, &place);
    place.shape = node->inputs[0].shape;
    for (int axis = 0; axis < place.shape.rank; axis++) {
        place.offset += LIST_OF(node, "before").dims[axis] * place.strides[axis];
    }
    plan_move(planner, &node->inputs[0], &place);
    return true;
}
