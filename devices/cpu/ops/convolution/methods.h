/* The ways to convolve. choice.c picks one by the kind of shape. */
#ifndef FERRY_DEVICES_CPU_OPS_CONVOLUTION_METHODS_H
#define FERRY_DEVICES_CPU_OPS_CONVOLUTION_METHODS_H

#include "devices/cpu/epilogue.h"
#include "devices/cpu/ops/geometry.h"

/* The node's result. Its inputs are (x, w, optional bias), (dy, w) and (dy, x). */
typedef enum conv_pass {
    CONV_FORWARD,
    CONV_INPUT_GRAD,
    CONV_WEIGHT_GRAD
} conv_pass;

/* In the terms of the forward pass, whichever the node is. */
typedef struct convolution {
    conv_pass pass;
    geometry geometry;
    int64_t images, groups;
    int64_t inputs, outputs; /* channels in a group */
} convolution;

/* False for another op, and where geometry_of refuses. */
bool convolution_of(const ferry_node *node, convolution *shape);

/* Adds the node's dispatches, or returns false where the shape does not suit it. */
typedef bool conv_method(cpu_planner *planner, const convolution *shape);

conv_method plan_winograd, plan_points, plan_as_products, plan_stencil, plan_depthwise,
    plan_borders, plan_in_bands, plan_sweep, plan_weight_sums;

/* Adds what must follow the weights' gradient, by any method that multiplies the padding. */
void plan_edges(cpu_planner *planner, const convolution *shape);

/* A weights' gradient may be summed in parts: the first in the output, and the others in `later`.
 */
static inline float *part_of_sums(const cpu_task *task, scratch later, size_t part) {
    return part ? task_scratch(task, later, part - 1) : task_output(task, 0);
}

/* Adds what joins those parts. */
void plan_totals(cpu_planner *planner, scratch later, size_t parts);

/* An array that each thread has for itself, in its thread_scratch. */
typedef struct own_array {
    int64_t first;
} own_array;

/* Appends one to a thread's room, which has `*room` floats so far. */
own_array add_own_array(int64_t *room, int64_t floats);
/* plan_dispatch, for tasks that have such a room and may call the function after it. */
void plan_with_room(cpu_planner *planner, cpu_function run, size_t tasks, const void *plan,
                    size_t size, int64_t room);
void *task_own(const cpu_task *task, own_array array);

static inline int64_t length_of(span span) {
    return span.end - span.first;
}

/* Moves final results from a canvas to the output, from element `first` on. */
static inline void store_planes(const cpu_task *task, epilogue_run *epilogue,
                                const simd_planes *planes, int64_t first) {
    task->simd->collect(planes, (float *)task_output(task, 0) + first);
    epilogue_finish_rows(epilogue,
                         &(rectangle){first, planes->planes, planes->count, planes->stride}, NULL,
                         planes->stride);
}

/* An operand that the epilogue will read from afar, from element `first` on. Without one, the
 * output serves, which costs nothing to fetch twice. */
static inline const float *upcoming_operand(const cpu_task *task, const epilogue *epilogue,
                                            int64_t first) {
    bool distant = epilogue && epilogue->distant_count;
    return (const float *)(distant ? task_data(task, epilogue->distant[0]) : task_output(task, 0)) +
           first;
}

#endif
