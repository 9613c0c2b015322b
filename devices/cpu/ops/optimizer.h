/* An optimizer's update, a range of elements at a time. */
#ifndef FERRY_DEVICES_CPU_OPS_OPTIMIZER_H
#define FERRY_DEVICES_CPU_OPS_OPTIMIZER_H

#include "devices/cpu/formula.h"

/* Whether the node is an update that the calls below can do. */
bool update_is_tuned(const ferry_node *node);
/* NULL when out of memory. */
const cpu_formula *update_plan(const cpu_planner *planner, const ferry_node *node);

typedef struct update_run {
    const cpu_formula *plan;
    float *arrays[SIMD_ARRAYS]; /* whole; the parameter stands in for any that is not a tensor */
    float scalars[FERRY_MAX_TERMS];
} update_run;

void update_begin(update_run *run, const cpu_formula *plan, const cpu_task *task,
                  const ferry_node *node);
/* `gradient` holds the gradients of these elements alone. */
void update_apply(const update_run *run, const float *gradient, int64_t first, int64_t count);

#endif
