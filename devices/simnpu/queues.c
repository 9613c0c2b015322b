#include "devices/simnpu/queues.h"

#include "base/random.h"
#include "base/thread.h"

#include <string.h>

static void merge(progress *into, const progress *other) {
    for (int queue = 0; queue < QUEUE_COUNT; queue++) {
        into->counts[queue] =
            other->counts[queue] > into->counts[queue] ? other->counts[queue] : into->counts[queue];
    }
}

static bool covers(const progress *whole, const progress *part) {
    bool covered = true;
    for (int queue = 0; queue < QUEUE_COUNT; queue++) {
        covered &= whole->counts[queue] >= part->counts[queue];
    }
    return covered;
}

static command *command_at(queues *queues, int queue, uint64_t number) {
    return &queues->rings[queue][(number - 1) % QUEUE_LENGTH];
}

/* When commands that are done finish. One whose place in the ring is reused already has. */
static uint64_t finish_time(queues *queues, const progress *commands) {
    uint64_t time = 0;
    for (int queue = 0; queue < QUEUE_COUNT; queue++) {
        uint64_t number = commands->counts[queue];
        if (number && queues->issued.counts[queue] - number < QUEUE_LENGTH) {
            uint64_t finished = command_at(queues, queue, number)->finished;
            time = finished > time ? finished : time;
        }
    }
    return time;
}

/* ---- The thread ---- */

/* The link takes wall time but no CPU: the bytes move at once, and the copy finishes later. */
static void run_copy(queues *queues, command *copy) {
    const settings *settings = queues->settings;
    uint64_t start = finish_time(queues, &copy->after);
    uint64_t begun = settings->schedule == SCHEDULE_EAGER ? copy->issued : uv_hrtime();
    double seconds = settings->bandwidth ? (double)copy->size / (double)settings->bandwidth : 0;
    copy->finished =
        (start > begun ? start : begun) + settings->latency_us * 1000 + (uint64_t)(seconds * 1e9);
    uv_mutex_unlock(&queues->lock);
    memcpy(copy->to, copy->from, copy->size);
    uv_mutex_lock(&queues->lock);
}

static void run_launch(queues *queues, command *launch) {
    ferry_error error;
    uv_mutex_unlock(&queues->lock);
    ferry_status status = launch->run(launch, &error);
    uint64_t now = uv_hrtime();
    uv_mutex_lock(&queues->lock);
    launch->finished = now;
    if (status != FERRY_OK && queues->failure.status == FERRY_OK) {
        error_format(&queues->failure, status, "%s", error.message);
    }
}

/* A queue whose next command may run now, or -1. Then `*delay` is how long until one may, or 0. */
static int choose_queue(queues *queues, uint64_t turn, uint64_t *delay) {
    bool random = queues->settings->schedule == SCHEDULE_RANDOM;
    /* Copies come first, so that none waits behind a launch that it could overlap. */
    uint64_t first =
        random ? random_bits(~queues->settings->seed, turn) % QUEUE_COUNT : FERRY_QUEUE_UPLOAD;
    *delay = 0;
    for (uint64_t offset = 0; offset < QUEUE_COUNT; offset++) {
        int queue = (int)((first + offset) % QUEUE_COUNT);
        if (queues->done.counts[queue] >= queues->wanted.counts[queue]) {
            continue;
        }
        const command *next = command_at(queues, queue, queues->done.counts[queue] + 1);
        if (!covers(&queues->done, &next->after)) {
            continue;
        }
        uint64_t ready = next->run ? finish_time(queues, &next->after) : 0;
        uint64_t now = ready ? uv_hrtime() : 0;
        if (ready <= now) {
            return queue;
        }
        *delay = ready - now;
    }
    return -1;
}

static void work(void *context) {
    queues *queues = context;
    uv_mutex_lock(&queues->lock);
    for (uint64_t turn = 0; !queues->stopping; turn++) {
        uint64_t delay = 0;
        int queue = choose_queue(queues, turn, &delay);
        if (queue >= 0) {
            command *next = command_at(queues, queue, queues->done.counts[queue] + 1);
            (next->run ? run_launch : run_copy)(queues, next);
            queues->done.counts[queue]++;
            if (queues->awaited && covers(&queues->done, queues->awaited)) {
                uv_cond_signal(&queues->advance);
            }
        } else if (delay) {
            (void)uv_cond_timedwait(&queues->work, &queues->lock, delay);
        } else {
            uv_cond_wait(&queues->work, &queues->lock);
        }
    }
    uv_mutex_unlock(&queues->lock);
}

static void destroy_locks(queues *queues, int count) {
    if (count > 2) {
        uv_cond_destroy(&queues->advance);
    }
    if (count > 1) {
        uv_cond_destroy(&queues->work);
    }
    if (count > 0) {
        uv_mutex_destroy(&queues->lock);
    }
}

ferry_status queues_start(queues *queues, const settings *settings, ferry_error *error) {
    queues->settings = settings;
    int made = uv_mutex_init(&queues->lock) == 0;
    made += made == 1 && uv_cond_init(&queues->work) == 0;
    made += made == 2 && uv_cond_init(&queues->advance) == 0;
    ferry_status status = FERRY_ERROR_MEMORY;
    if (made == 3) {
        status = thread_start(&queues->thread, work, queues, error);
    } else {
        error_format(error, status, "cannot make a lock");
    }
    destroy_locks(queues, status == FERRY_OK ? 0 : made);
    return status;
}

void queues_stop(queues *queues) {
    uv_mutex_lock(&queues->lock);
    queues->stopping = true;
    uv_cond_signal(&queues->work);
    uv_mutex_unlock(&queues->lock);
    (void)uv_thread_join(&queues->thread);
    destroy_locks(queues, 3);
}

/* ---- The caller's side ---- */

static void demand(queues *queues, const progress *until) {
    if (!covers(&queues->wanted, until)) {
        merge(&queues->wanted, until);
        uv_cond_signal(&queues->work);
    }
}

static void block(queues *queues, const progress *until) {
    demand(queues, until);
    queues->awaited = until;
    while (!covers(&queues->done, until)) {
        uv_cond_wait(&queues->advance, &queues->lock);
    }
    queues->awaited = NULL;
    uint64_t finished = finish_time(queues, until);
    for (uint64_t now = uv_hrtime(); now < finished; now = uv_hrtime()) {
        (void)uv_cond_timedwait(&queues->advance, &queues->lock, finished - now);
    }
}

void queues_catch_up(queues *queues, ferry_queue queue, uint64_t count) {
    uv_mutex_lock(&queues->lock);
    if (count && queues->issued.counts[queue] - count < QUEUE_LENGTH) {
        progress until = command_at(queues, (int)queue, count)->after;
        until.counts[queue] = count;
        block(queues, &until);
    }
    uv_mutex_unlock(&queues->lock);
}

uint64_t queues_time(queues *queues, const progress *commands) {
    uv_mutex_lock(&queues->lock);
    uint64_t time = finish_time(queues, commands);
    uv_mutex_unlock(&queues->lock);
    return time;
}

progress queues_before_next(const queues *queues, ferry_queue queue) {
    progress before = queues->orders[queue];
    merge(&before, &queues->known);
    return before;
}

void queues_push(queues *queues, ferry_queue queue, command command) {
    uint64_t number = queues->issued.counts[queue] + 1;
    /* Room is made for half a ring at once. For one command at a time, a long step would pass
     * between the two threads at each. */
    if (number > QUEUE_LENGTH && (number - 1) % (QUEUE_LENGTH / 2) == 0) {
        queues_catch_up(queues, queue, number - 1 - QUEUE_LENGTH / 2);
    }
    command.after = queues_before_next(queues, queue);
    command.issued = uv_hrtime();
    queues->orders[queue] = command.after;
    queues->orders[queue].counts[queue] = number;
    const settings *settings = queues->settings;
    uv_mutex_lock(&queues->lock);
    *command_at(queues, (int)queue, number) = command;
    queues->issued.counts[queue] = number;
    if (settings->schedule == SCHEDULE_EAGER ||
        (settings->schedule == SCHEDULE_RANDOM &&
         random_bits(settings->seed, queues->draws++) % 3 == 0)) {
        demand(queues, &queues->orders[queue]);
    }
    uv_mutex_unlock(&queues->lock);
}

void queues_hold_back(queues *queues, ferry_queue queue, const progress *until) {
    merge(&queues->orders[queue], until);
}

ferry_status queues_wait(queues *queues, const progress *until, bool clear, ferry_error *error) {
    uv_mutex_lock(&queues->lock);
    block(queues, until);
    ferry_status status = queues->failure.status;
    if (status != FERRY_OK) {
        *error = queues->failure;
        queues->failure.status = clear ? FERRY_OK : status;
    }
    uv_mutex_unlock(&queues->lock);
    merge(&queues->known, until);
    return status;
}
