#include "devices/ranks/queue.h"

#include "base/thread.h"

#include <sched.h>
#include <time.h>

/* In nanoseconds. */
enum {
    LONGEST_SPIN = 2000000, /* of a caller that waits; then it sleeps between its calls */
    SHORTEST_SLEEP = 50000,
    LONGEST_SLEEP = 1000000
};

static void lock(exchange_queue *queue) {
    if (queue->threaded) {
        uv_mutex_lock(&queue->lock);
    }
}

static void unlock(exchange_queue *queue) {
    if (queue->threaded) {
        uv_mutex_unlock(&queue->lock);
    }
}

/* Ends all the jobs that it can, but none after `goal`, which may be NULL. */
static void advance(exchange_queue *queue, const job *goal) {
    while (queue->first && (!goal || goal->queued)) {
        job *job = queue->first;
        if (job->exchange.label && !protocol_advance(&queue->protocol, &job->exchange)) {
            return;
        }
        queue->first = job->next;
        job->queued = false;
        job->end_time = uv_hrtime();
    }
}

/* A rank that is far behind, as in a long compile, costs the others little of their cores. */
static void back_off(uint64_t waited) {
    uint64_t length = SHORTEST_SLEEP + waited / 256;
    (void)nanosleep(&(struct timespec){0, (long)(length < LONGEST_SLEEP ? length : LONGEST_SLEEP)},
                    NULL);
}

/* It may share a core with the backward pass, so it never spins. */
static void work(void *context) {
    exchange_queue *queue = context;
    uv_mutex_lock(&queue->lock);
    while (!queue->stopping) {
        advance(queue, NULL);
        if (queue->first) {
            uv_mutex_unlock(&queue->lock);
            back_off(0);
            uv_mutex_lock(&queue->lock);
        } else {
            uv_cond_wait(&queue->wanted, &queue->lock);
        }
    }
    uv_mutex_unlock(&queue->lock);
}

void queue_start_thread(exchange_queue *queue) {
    if (queue->threaded || !queue->protocol.place.any_thread || uv_mutex_init(&queue->lock) != 0) {
        return;
    }
    if (uv_cond_init(&queue->wanted) == 0) {
        if (thread_start(&queue->thread, work, queue, NULL) == FERRY_OK) {
            queue->threaded = true;
            return;
        }
        uv_cond_destroy(&queue->wanted);
    }
    uv_mutex_destroy(&queue->lock);
}

void queue_stop_thread(exchange_queue *queue) {
    if (!queue->threaded) {
        return;
    }
    uv_mutex_lock(&queue->lock);
    queue->stopping = true;
    uv_cond_signal(&queue->wanted);
    uv_mutex_unlock(&queue->lock);
    uv_thread_join(&queue->thread);
    uv_cond_destroy(&queue->wanted);
    uv_mutex_destroy(&queue->lock);
    queue->threaded = queue->stopping = false;
}

void queue_add(exchange_queue *queue, job *job) {
    lock(queue);
    bool was_idle = !queue->first;
    job->next = NULL;
    job->queued = true;
    *(was_idle ? &queue->first : &queue->last->next) = job;
    queue->last = job;
    if (was_idle && !job->exchange.label) {
        advance(queue, job);
    }
    unlock(queue);
    /* The caller waits for any other kind at once. */
    if (queue->threaded && was_idle && job->exchange.kind == EXCHANGE_SUM) {
        uv_cond_signal(&queue->wanted);
    }
}

void queue_poll(exchange_queue *queue) {
    if (!queue->threaded) {
        advance(queue, NULL);
    }
}

ferry_status queue_wait(exchange_queue *queue, const job *job, ferry_error *error) {
    lock(queue);
    advance(queue, job);
    for (uint64_t start = 0; job ? job->queued : queue->first != NULL; advance(queue, job)) {
        uint64_t now = uv_hrtime();
        start = start ? start : now;
        if (now - start < LONGEST_SPIN) {
            (void)sched_yield();
        } else {
            back_off(now - start);
        }
    }
    const ferry_error *outcome = &queue->protocol.outcome;
    ferry_status status = outcome->status;
    if (status != FERRY_OK) {
        error_format(error, status, "%s", outcome->message);
    }
    unlock(queue);
    return status;
}
