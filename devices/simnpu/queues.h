/* The three queues of simnpu, and the thread that works through them.
 *
 * Order is tracked with vector clocks, which depend on the calls made and not on timing. A missing
 * wait is therefore reported under every schedule, and on every run. */
#ifndef FERRY_DEVICES_SIMNPU_QUEUES_H
#define FERRY_DEVICES_SIMNPU_QUEUES_H

#include "devices/simnpu/settings.h"

#include <uv.h>

enum {
    QUEUE_COUNT = 3,
    QUEUE_LENGTH = 2048
};

/* How many commands of each queue have finished. */
typedef struct progress {
    uint64_t counts[QUEUE_COUNT];
} progress;

typedef struct command command;
struct command {
    /* A launch, a map or an unmap calls `run`. A copy has none, and crosses the link. */
    ferry_status (*run)(const command *command, ferry_error *error);
    void *to;
    const void *from;
    size_t size;
    /* The queues fill these in. Times are in nanoseconds. */
    progress after;
    uint64_t issued, finished;
};

typedef struct queues {
    const settings *settings;
    progress issued;
    progress known;               /* to the host, by its waits */
    progress orders[QUEUE_COUNT]; /* what each queue's next command comes after, besides that */
    uint64_t draws;

    uv_thread_t thread;
    uv_mutex_t lock; /* guards all below, and writes to `issued` */
    uv_cond_t work, advance;
    command rings[QUEUE_COUNT][QUEUE_LENGTH];
    progress wanted; /* the thread gets this far, and no further */
    progress done; /* a copy is done once its bytes have moved, but its `finished` may lie ahead */
    const progress *awaited; /* by the caller, or NULL */
    bool stopping;
    ferry_error failure;
} queues;

/* `queues` is zeroed. Stop them only if they started. */
ferry_status queues_start(queues *queues, const settings *settings, ferry_error *error);
void queues_stop(queues *queues);

/* What has finished when the next command of this queue starts. */
progress queues_before_next(const queues *queues, ferry_queue queue);
void queues_push(queues *queues, ferry_queue queue, command command);
void queues_hold_back(queues *queues, ferry_queue queue, const progress *until);
/* Blocks, and gives the failure of queued work, if any. `clear` forgets that failure. */
ferry_status queues_wait(queues *queues, const progress *until, bool clear, ferry_error *error);
/* When commands that have been waited for finished, or 0 if that was long ago. */
uint64_t queues_time(queues *queues, const progress *commands);
/* Blocks for simnpu's own reasons, which orders nothing for its user. */
void queues_catch_up(queues *queues, ferry_queue queue, uint64_t count);

#endif
