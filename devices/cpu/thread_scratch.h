/* Scratch that stays with each thread from one node to the next. A workspace lies where other
 * values lay a moment ago, so its lines must first come from memory or from another core's cache.
 */
#ifndef FERRY_DEVICES_CPU_THREAD_SCRATCH_H
#define FERRY_DEVICES_CPU_THREAD_SCRATCH_H

#include "devices/cpu/plan.h"

typedef struct thread_scratch {
    struct thread_room *rooms; /* the runtime's; or NULL, and `spare` has a part for each thread */
    scratch spare;
} thread_scratch;

/* Reserves one aligned array for each thread, which holds nothing from one task to the next. */
thread_scratch plan_thread_scratch(cpu_planner *planner, int64_t floats);
/* A task takes at most one at a time, and gives it back before it ends. */
float *thread_scratch_take(const cpu_task *task, const thread_scratch *from);
void thread_scratch_give_back(const cpu_task *task, const thread_scratch *from, const float *taken);

#endif
