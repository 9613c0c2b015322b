/* How fast each of a pool's threads gets through its tasks, and so how many each should have. It is
 * measured, since what a machine says of its cores tells little about a kernel's speed on them. */
#ifndef FERRY_BASE_PACE_H
#define FERRY_BASE_PACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct pace {
    float speed;    /* as a multiple of the first thread's; start from 1 */
    float weight;   /* its share of the work follows this; 1 for all that are about the fastest */
    uint32_t tasks; /* its share */
} pace;

/* Takes one small step towards what a call has shown, so that one slow task changes little. Each
 * time is that of a task, or 0 where the thread ran none. */
void pace_observe(pace *pace, uint64_t own_time, uint64_t first_threads_time);
/* Sets the weights from the speeds, and returns whether they are all 1. */
bool paces_weigh(pace *paces, size_t count);
/* Shares out equal tasks so that the last one ends as soon as it can. */
void paces_share(pace *paces, size_t count, uint32_t tasks);

#endif
