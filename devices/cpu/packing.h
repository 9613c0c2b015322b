/* Inputs that a kernel reads in a layout of its own. */
#ifndef FERRY_DEVICES_CPU_PACKING_H
#define FERRY_DEVICES_CPU_PACKING_H

#include "devices/cpu/plan.h"

typedef struct packed_input {
    int32_t buffer; /* that is bound in packed form, or -1 if it is packed into `room` */
    scratch room;
} packed_input;

/* The start of the buffer of the node's input, until planning ends; NULL unless it is a constant
 * whose bytes are on offer. Reading a large one makes a compile slow, and `ferry plan` too. */
const void *plan_constant(const cpu_planner *planner, size_t input);
/* Has the input packed once, in place of the original, which the node then cannot read. False
 * unless it is a constant that no other operand of the region reads. */
bool plan_pack_once(const cpu_planner *planner, size_t input, const ferry_packing *packing);
/* plan_pack_once, or else a dispatch that packs the input at every run. */
packed_input plan_pack(cpu_planner *planner, size_t input, const ferry_packing *packing);

static inline const void *task_packed(const cpu_task *task, packed_input packed) {
    return packed.buffer >= 0 ? task->buffers[packed.buffer] : task_scratch(task, packed.room, 0);
}

#endif
