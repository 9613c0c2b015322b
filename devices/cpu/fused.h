/* Elementwise nodes, alone or fused. */
#ifndef FERRY_DEVICES_CPU_FUSED_H
#define FERRY_DEVICES_CPU_FUSED_H

#include "devices/cpu/plan.h"
#include "devices/cpu/stages.h"

/* Adds one step that runs the whole stage. `offsets` is as in stage_list. */
void plan_fused(cpu_planner *planner, const stage *stage, const size_t *offsets);

#endif
