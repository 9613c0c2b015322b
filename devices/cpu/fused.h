/* Elementwise nodes, alone or fused. */
#ifndef FERRY_DEVICES_CPU_FUSED_H
#define FERRY_DEVICES_CPU_FUSED_H

#include "devices/cpu/plan.h"
#include "devices/cpu/stage_layout.h"

enum {
    FUSED_SLOT_BYTES = 32768, /* for all slots together */
    MAX_FUSED_SLOTS = MAX_STAGE_NODES * (MAX_ROW_INPUTS + 1)
};

typedef struct fused_plan fused_plan;

/* For the stage's nodes, without its leader. `offsets` is as in stage_list. NULL when out of
 * memory. */
const fused_plan *fused_plan_for(cpu_planner *planner, const stage *stage, const size_t *offsets);
/* Adds one dispatch that runs all of the plan's elements. Accepts NULL. */
void plan_fused(cpu_planner *planner, const fused_plan *plan);

/* One task's tiles. */
typedef struct fused_run {
    _Alignas(HEAP_ALIGNMENT) char slots[FUSED_SLOT_BYTES];
    span held[MAX_FUSED_SLOTS]; /* what each slot of a repeating operand holds, within its period */
    const fused_plan *plan;
    const cpu_task *task;
} fused_run;

void fused_begin(fused_run *run, const fused_plan *plan, const cpu_task *task);
void fused_apply(fused_run *run, int64_t first, int64_t count);

#endif
