/* Convolution in which each channel stands alone. The node is as for the planners in ops.h. */
#ifndef FERRY_DEVICES_CPU_OPS_PLANES_H
#define FERRY_DEVICES_CPU_OPS_PLANES_H

#include "devices/cpu/ops/geometry.h"

void plan_depthwise(cpu_planner *planner, const geometry *geometry);
void plan_depthwise_input_grad(cpu_planner *planner, const geometry *geometry);
void plan_depthwise_weight_grad(cpu_planner *planner, const geometry *geometry);

#endif
