/* Each thread has a lane of task indices, which it and the others claim one at a time. A call waits
 * for its tasks, never for a thread, so one that the system has set aside delays nobody unless it
 * holds a task. The caller then lends it its own core. */
#include "base/thread_pool.h"

#include "base/float_mode.h"
#include "base/pace.h"
#include "base/quota.h"
#include "base/thread.h"
#include "base/topology.h"

#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum {
    MAX_THREADS = 1024,
    CACHE_LINE = 64,
    SPINS_BETWEEN_CLOCK_READS = 64,
    /* A waiting worker spins for the first, then offers its core, and sleeps after the second. That
     * covers the gaps inside a step, where a wake-up would cost more than many kernels do. */
    SPIN_NANOSECONDS = 50000,
    AWAKE_NANOSECONDS = 500000,
    TIMED_NANOSECONDS = 20000,     /* a shorter call says little about the threads' speeds */
    SETTLING_NANOSECONDS = 1000000 /* between moves, for callers that take turns on two cores */
};

typedef void (*pool_task)(void *context, size_t index);

typedef struct lane {
    /* The next index in the low half, and the end in the high half. Whoever claims an index may
     * read the three fields after it, which cannot change until that task has finished. */
    _Alignas(CACHE_LINE) _Atomic uint64_t range;
    pool_task task;
    void *context;
    size_t base;
    atomic_uint weight;         /* of its pace, in thousandths */
    _Atomic uint64_t task_time; /* of the thread's tasks in this call, once they have finished */
    atomic_bool draining;

    thread_pool *pool;
    uv_thread_t thread;
    cpu_set_t place; /* where the thread is bound; for the caller, what is left free for it */
    /* The caller alone uses these. */
    uint64_t used; /* the thread's processor time at the last look, or 0 */
    bool is_guest; /* it is on the caller's core */
} lane;

typedef struct sleepers {
    atomic_uint count;
    uv_cond_t condition;
} sleepers;

struct thread_pool {
    const ferry_hooks *hooks;
    size_t size, started, cache_size;
    bool crowded; /* more threads than can run at once, so spinning would only delay the others */
    atomic_bool stopping;
    uv_mutex_t mutex;
    sleepers workers, caller;
    _Alignas(CACHE_LINE) atomic_bool busy;
    uint64_t last_move;
    pace *paces;
    bool even; /* their weights */
    _Alignas(CACHE_LINE) atomic_size_t unfinished;
    lane lanes[];
};

/* ---- Waiting ---- */

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || (defined(__arm__) && __ARM_ARCH >= 7)
    __asm__ volatile("yield");
#endif
}

/* A busy neighbour keeps an offered core for a whole time slice. Others take over a worker's tasks
 * meanwhile, but nobody can take over from the caller. */
static bool spin_until(bool (*ready)(lane *), lane *lane, uint64_t nanoseconds) {
    uint64_t start = 0;
    for (;;) {
        bool crowded = lane->pool->crowded;
        for (int spin = crowded ? 1 : SPINS_BETWEEN_CLOCK_READS; spin > 0; spin--) {
            if (ready(lane)) {
                return true;
            }
            relax();
        }
        uint64_t now = uv_hrtime();
        start = start ? start : now;
        if (now - start > nanoseconds) {
            return false;
        }
        if (crowded || now - start > SPIN_NANOSECONDS) {
            sched_yield();
        }
    }
}

/* The count rises before the last look, and `wake` reads it after the change that it announces, so
 * one of the two sees the other. */
static void sleep_unless(bool (*ready)(lane *), lane *lane, sleepers *sleepers) {
    thread_pool *pool = lane->pool;
    uv_mutex_lock(&pool->mutex);
    atomic_fetch_add(&sleepers->count, 1);
    if (!ready(lane)) {
        if (sleepers == &pool->caller) {
            (void)uv_cond_timedwait(&sleepers->condition, &pool->mutex, AWAKE_NANOSECONDS);
        } else {
            uv_cond_wait(&sleepers->condition, &pool->mutex);
        }
    }
    atomic_fetch_sub(&sleepers->count, 1);
    uv_mutex_unlock(&pool->mutex);
}

static void wake(thread_pool *pool, sleepers *sleepers) {
    if (atomic_load(&sleepers->count)) {
        uv_mutex_lock(&pool->mutex);
        uv_mutex_unlock(&pool->mutex);
        uv_cond_broadcast(&sleepers->condition);
    }
}

/* ---- Running ---- */

static bool holds_tasks(uint64_t range) {
    return (uint32_t)range < range >> 32;
}

static bool has_news(lane *lane) {
    return holds_tasks(atomic_load(&lane->range)) || atomic_load(&lane->pool->stopping);
}

static bool all_finished(lane *lane) {
    return atomic_load(&lane->pool->unfinished) == 0;
}

/* A slow thread leaves a task that its owner would end sooner. The caller leaves none. */
static bool should_take(const thread_pool *pool, size_t worker, const lane *from, uint64_t range) {
    uint64_t left = (range >> 32) - (uint32_t)range;
    return holds_tasks(range) && (worker == 0 || left * atomic_load(&pool->lanes[worker].weight) >=
                                                     atomic_load(&from->weight));
}

/* Runs the worker's own lane from the front, and then what is left of the others from the back, so
 * that as little data as possible changes cores. */
static void drain(thread_pool *pool, size_t worker) {
    lane *own = &pool->lanes[worker];
    size_t finished = 0;
    uint64_t start = uv_hrtime();
    atomic_store_explicit(&own->draining, true, memory_order_relaxed);
    for (size_t turn = 0; turn < pool->size; turn++) {
        lane *lane = &pool->lanes[(worker + turn) % pool->size];
        uint64_t range = atomic_load(&lane->range);
        while (should_take(pool, worker, lane, range)) {
            uint64_t rest = turn == 0 ? range + 1 : range - (UINT64_C(1) << 32);
            if (atomic_compare_exchange_weak(&lane->range, &range, rest)) {
                lane->task(lane->context, lane->base + (uint32_t)(turn == 0 ? range : rest >> 32));
                finished++;
                range = atomic_load(&lane->range);
            }
        }
    }
    atomic_store_explicit(&own->draining, false, memory_order_relaxed);
    if (finished) {
        atomic_store_explicit(&own->task_time, (uv_hrtime() - start) / finished,
                              memory_order_relaxed);
        if (atomic_fetch_sub(&pool->unfinished, finished) == finished) {
            wake(pool, &pool->caller);
        }
    }
}

static void work(void *context) {
    lane *lane = context;
    thread_pool *pool = lane->pool;
    float_mode_enter();
    while (!atomic_load(&pool->stopping)) {
        while (!spin_until(has_news, lane, AWAKE_NANOSECONDS)) {
            sleep_unless(has_news, lane, &pool->workers);
        }
        drain(pool, (size_t)(lane - pool->lanes));
    }
}

/* The caller is not ours to bind, and the system can leave it on a worker's core for a long time
 * while another stands idle. That worker then takes the core that was left for the caller. */
static void make_room_for_caller(thread_pool *pool) {
    int core = sched_getcpu();
    cpu_set_t *vacant = &pool->lanes[0].place;
    if (core < 0 || CPU_ISSET((size_t)core, vacant) ||
        uv_hrtime() - pool->last_move < SETTLING_NANOSECONDS) {
        return;
    }
    pool->last_move = uv_hrtime();
    for (lane *lane = pool->lanes + 1; lane < pool->lanes + pool->size; lane++) {
        if (CPU_ISSET((size_t)core, &lane->place) &&
            pthread_setaffinity_np(lane->thread, sizeof *vacant, vacant) == 0) {
            cpu_set_t taken = *vacant;
            *vacant = lane->place;
            lane->place = taken;
            return;
        }
    }
}

/* Whether its clock has stood still since the last look. */
static bool is_set_aside(lane *lane) {
    clockid_t clock;
    struct timespec used;
    if (pthread_getcpuclockid(lane->thread, &clock) != 0 || clock_gettime(clock, &used) != 0) {
        return false;
    }
    uint64_t before = lane->used;
    lane->used = (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
    return lane->used == before;
}

/* A worker that has lost its core would hold everyone up for a time slice. */
static bool lend_core(thread_pool *pool) {
    int core = sched_getcpu();
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET((size_t)(core < 0 ? 0 : core), &here);
    bool any = false;
    for (lane *lane = pool->lanes + 1; core >= 0 && lane < pool->lanes + pool->size; lane++) {
        if (!lane->is_guest && atomic_load(&lane->draining) && CPU_COUNT(&lane->place) &&
            is_set_aside(lane)) {
            lane->is_guest = pthread_setaffinity_np(lane->thread, sizeof here, &here) == 0;
        }
        any |= lane->is_guest;
    }
    return any;
}

static void await_tasks(thread_pool *pool) {
    bool lent = false;
    for (uint64_t waited = 0; !spin_until(all_finished, pool->lanes, lent ? 0 : SPIN_NANOSECONDS);
         waited += SPIN_NANOSECONDS) {
        lent = !pool->crowded && lend_core(pool);
        if (lent) {
            sched_yield();
        } else if (waited >= AWAKE_NANOSECONDS) {
            sleep_unless(all_finished, pool->lanes, &pool->caller);
        }
    }
    for (lane *lane = pool->lanes + 1; lent && lane < pool->lanes + pool->size; lane++) {
        if (lane->is_guest) {
            (void)pthread_setaffinity_np(lane->thread, sizeof lane->place, &lane->place);
            lane->is_guest = false;
        }
    }
}

static void learn_paces(thread_pool *pool) {
    uint64_t own = atomic_load_explicit(&pool->lanes[0].task_time, memory_order_relaxed);
    if (own * pool->paces[0].tasks < TIMED_NANOSECONDS || pool->crowded) {
        return;
    }
    for (size_t worker = 1; worker < pool->size; worker++) {
        pace_observe(&pool->paces[worker],
                     atomic_load_explicit(&pool->lanes[worker].task_time, memory_order_relaxed),
                     own);
    }
    pool->even = paces_weigh(pool->paces, pool->size);
}

static void share(thread_pool *pool, size_t base, uint64_t count, pool_task task, void *context) {
    uint64_t size = pool->size, end = count;
    atomic_store_explicit(&pool->unfinished, (size_t)count, memory_order_relaxed);
    if (!pool->even) {
        paces_share(pool->paces, pool->size, (uint32_t)count);
    }
    for (uint64_t worker = size; worker-- > 0;) {
        lane *lane = &pool->lanes[worker];
        pace *pace = &pool->paces[worker];
        uint64_t first = pool->even ? (count * worker + size - 1) / size : end - pace->tasks;
        pace->tasks = (uint32_t)(end - first);
        atomic_store_explicit(&lane->weight, (unsigned)(1000 * pace->weight), memory_order_relaxed);
        atomic_store_explicit(&lane->task_time, 0, memory_order_relaxed);
        if (first < end) {
            lane->task = task;
            lane->context = context;
            lane->base = base;
            atomic_store(&lane->range, end << 32 | first);
        }
        end = first;
    }
    wake(pool, &pool->workers);
    drain(pool, 0);
    await_tasks(pool);
    learn_paces(pool);
}

void thread_pool_run(thread_pool *pool, size_t count, pool_task task, void *context) {
    if (count < 2 || pool->size < 2 || atomic_exchange(&pool->busy, true)) {
        for (size_t index = 0; index < count; index++) {
            task(context, index);
        }
        return;
    }
    make_room_for_caller(pool);
    for (size_t base = 0; base < count;) {
        size_t part = count - base < INT32_MAX ? count - base : INT32_MAX;
        share(pool, base, part, task, context);
        base += part;
    }
    atomic_store_explicit(&pool->busy, false, memory_order_release);
}

/* ---- Starting and stopping ---- */

static bool create_locks(thread_pool *pool) {
    if (uv_mutex_init(&pool->mutex) != 0) {
        return false;
    }
    if (uv_cond_init(&pool->workers.condition) == 0) {
        if (uv_cond_init(&pool->caller.condition) == 0) {
            return true;
        }
        uv_cond_destroy(&pool->workers.condition);
    }
    uv_mutex_destroy(&pool->mutex);
    return false;
}

/* Binding only helps speed, so a refusal is no error. */
static void bind_lane(thread_pool *pool, topology *machine, size_t worker) {
    lane *lane = &pool->lanes[worker];
    cpu_set_t place = topology_place(machine, pool->size, worker);
    if (topology_is_real(machine) &&
        (worker == 0 || pthread_setaffinity_np(lane->thread, sizeof place, &place) == 0)) {
        lane->place = place;
    }
}

static ferry_status start_workers(thread_pool *pool, topology *machine, ferry_error *error) {
    pool->lanes[0].pool = pool;
    bind_lane(pool, machine, 0);
    for (size_t worker = 1; worker < pool->size; worker++) {
        pool->lanes[worker].pool = pool;
        TRY(thread_start(&pool->lanes[worker].thread, work, &pool->lanes[worker], error));
        pool->started = worker;
        bind_lane(pool, machine, worker);
    }
    return FERRY_OK;
}

static ferry_status create_on(topology *machine, const ferry_hooks *hooks, size_t threads,
                              thread_pool **result, ferry_error *error) {
    size_t quota = quota_of_cores("");
    size_t size =
        threads ? threads : topology_default_threads(machine, tighter(quota, quota_of_threads()));
    thread_pool *pool =
        heap_allocate_zeroed(hooks, 1, sizeof *pool + size * (sizeof(lane) + sizeof(pace)));
    if (!pool || !create_locks(pool)) {
        heap_free(hooks, pool);
        return FAIL_MEMORY(error);
    }
    pool->hooks = hooks;
    pool->size = size;
    pool->paces = (pace *)(pool->lanes + size);
    for (size_t worker = 0; worker < size; worker++) {
        pool->paces[worker].speed = 1;
    }
    pool->even = paces_weigh(pool->paces, size);
    pool->cache_size = topology_cache_size(machine);
    pool->crowded = size > topology_processors(machine, quota);
    ferry_status status = start_workers(pool, machine, error);
    if (status != FERRY_OK) {
        thread_pool_destroy(pool);
        return status;
    }
    *result = pool;
    return FERRY_OK;
}

ferry_status thread_pool_create(const ferry_hooks *hooks, size_t threads, thread_pool **pool,
                                ferry_error *error) {
    *pool = NULL;
    if (threads > MAX_THREADS) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%zu threads are too many; the most is %d",
                    threads, MAX_THREADS);
    }
    topology *machine = NULL;
    TRY(topology_load(&machine, error));
    ferry_status status = create_on(machine, hooks, threads, pool, error);
    topology_release(machine);
    return status;
}

void thread_pool_destroy(thread_pool *pool) {
    if (!pool) {
        return;
    }
    atomic_store(&pool->stopping, true);
    wake(pool, &pool->workers);
    for (size_t worker = 1; worker <= pool->started; worker++) {
        uv_thread_join(&pool->lanes[worker].thread);
    }
    uv_cond_destroy(&pool->caller.condition);
    uv_cond_destroy(&pool->workers.condition);
    uv_mutex_destroy(&pool->mutex);
    heap_free(pool->hooks, pool);
}

size_t thread_pool_size(const thread_pool *pool) {
    return pool->size;
}

size_t thread_pool_worker(const thread_pool *pool) {
    uv_thread_t self = uv_thread_self();
    size_t worker = pool->size - 1;
    while (worker > 0 && !uv_thread_equal(&self, &pool->lanes[worker].thread)) {
        worker--;
    }
    return worker;
}

size_t thread_pool_cache_size(const thread_pool *pool) {
    return pool->cache_size;
}
