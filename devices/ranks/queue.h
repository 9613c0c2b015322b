/* Exchanges that run in order while the caller does other work.
 *
 * MPI moves data only while it is being called. Whoever waits for a job makes those calls. Until
 * then a thread of the queue's own does, if it has one, or else whoever calls queue_poll. */
#ifndef FERRY_DEVICES_RANKS_QUEUE_H
#define FERRY_DEVICES_RANKS_QUEUE_H

#include "devices/ranks/protocol.h"

#include <uv.h>

/* Start from zero. Its owner keeps it in place until it has waited for it. */
typedef struct job {
    exchange exchange; /* with no label, the job only marks a place in the queue */
    struct job *next;
    bool queued;
    uint64_t end_time;
} job;

/* Start from zero, but for the protocol. */
typedef struct exchange_queue {
    protocol protocol;
    job *first, *last;

    bool threaded; /* the rest is set up, and the lock guards all the above */
    bool stopping;
    uv_thread_t thread;
    uv_mutex_t lock;
    uv_cond_t wanted;
} exchange_queue;

/* Does nothing where there is one already, MPI does not allow it, or none can be had. */
void queue_start_thread(exchange_queue *queue);
void queue_stop_thread(exchange_queue *queue);

void queue_add(exchange_queue *queue, job *job);
/* Gives the queue a turn, unless it has a thread for that. */
void queue_poll(exchange_queue *queue);
/* Waits for a job or, with NULL, for all, and gives the protocol's outcome. */
ferry_status queue_wait(exchange_queue *queue, const job *job, ferry_error *error);

#endif
