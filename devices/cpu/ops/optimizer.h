/* An optimizer's update, a range of elements at a time. */
#ifndef FERRY_DEVICES_CPU_OPS_OPTIMIZER_H
#define FERRY_DEVICES_CPU_OPS_OPTIMIZER_H

#include "devices/cpu/plan.h"

typedef struct update_run {
    void (*kernel)(const simd_update *update);
    simd_update whole; /* without its gradient */
} update_run;

/* Whether the node is an update that the calls below can do. */
bool update_is_tuned(const ferry_node *node);
update_run update_begin(const cpu_task *task, const ferry_node *node);
/* `gradient` holds the gradients of these elements alone. */
void update_apply(const update_run *run, const float *gradient, int64_t first, int64_t count);

#endif
