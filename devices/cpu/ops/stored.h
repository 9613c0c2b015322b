/* Operands that are stored in fewer than 32 bits, for kernels that compute in f32. */
#ifndef FERRY_DEVICES_CPU_OPS_STORED_H
#define FERRY_DEVICES_CPU_OPS_STORED_H

#include "devices/cpu/plan.h"
#include "kernels/stored.h"

static inline stored_floats task_stored(const cpu_task *task, size_t input) {
    return stored_input(&(kernel_call){task->node, task->buffers}, input);
}

/* Each adds a dispatch. The first widens the node's first input, which is f16 or bf16, into the
 * room that it returns. The second rounds the floats in `room` to the node's first output. */
scratch plan_widened_input(cpu_planner *planner);
void plan_narrowed_output(cpu_planner *planner, scratch room);

#endif
