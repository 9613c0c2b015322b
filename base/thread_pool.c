/* Each thread has a lane of task indices, which it and the others claim one at a time. A call waits
 * for its tasks, never for a thread, so one that the system has set aside delays nobody unless it
 * holds a task. That is what keeps the pool working when there are more threads than cores. */
#include "base/thread_pool.h"

#include "base/float_mode.h"
#include "base/quota.h"
#include "base/thread.h"
#include "base/topology.h"

#include <sched.h>
#include <stdatomic.h>

enum {
    MAX_THREADS = 1024,
    CACHE_LINE = 64,
    SPINS_BETWEEN_CLOCK_READS = 64,
    /* A waiting worker spins for the first, then offers its core, and sleeps after the second. That
     * covers the gaps inside a step, where a wake-up would cost more than many kernels do. */
    SPIN_NANOSECONDS = 50000,
    AWAKE_NANOSECONDS = 500000,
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

    thread_pool *pool;
    uv_thread_t thread;
    cpu_set_t place; /* where the thread is bound; for the caller, what is left free for it */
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

static bool spin_until(bool (*ready)(lane *), lane *lane) {
    /* A busy neighbour keeps an offered core for a whole time slice. Others take over a worker's
     * tasks meanwhile, but nobody can take over from the caller. */
    bool is_worker = lane != lane->pool->lanes;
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
        if (now - start > AWAKE_NANOSECONDS) {
            return false;
        }
        if (crowded || (is_worker && now - start > SPIN_NANOSECONDS)) {
            sched_yield();
        }
    }
}

/* The count rises before the last look, and `wake` reads it after the change that it announces, so
 * one of the two sees the other. */
static void wait_until(bool (*ready)(lane *), lane *lane, sleepers *sleepers) {
    uv_mutex_t *mutex = &lane->pool->mutex;
    while (!spin_until(ready, lane)) {
        uv_mutex_lock(mutex);
        atomic_fetch_add(&sleepers->count, 1);
        if (!ready(lane)) {
            uv_cond_wait(&sleepers->condition, mutex);
        }
        atomic_fetch_sub(&sleepers->count, 1);
        uv_mutex_unlock(mutex);
    }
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

/* Runs the worker's own lane from the front, and then what is left of the others from the back, so
 * that as little data as possible changes cores. */
static void drain(thread_pool *pool, size_t worker) {
    size_t finished = 0;
    for (size_t turn = 0; turn < pool->size; turn++) {
        lane *lane = &pool->lanes[(worker + turn) % pool->size];
        uint64_t range = atomic_load(&lane->range);
        while (holds_tasks(range)) {
            uint64_t rest = turn == 0 ? range + 1 : range - (UINT64_C(1) << 32);
            if (atomic_compare_exchange_weak(&lane->range, &range, rest)) {
                lane->task(lane->context, lane->base + (uint32_t)(turn == 0 ? range : rest >> 32));
                finished++;
                range = atomic_load(&lane->range);
            }
        }
    }
    if (finished && atomic_fetch_sub(&pool->unfinished, finished) == finished) {
        wake(pool, &pool->caller);
    }
}

static void work(void *context) {
    lane *lane = context;
    thread_pool *pool = lane->pool;
    float_mode_enter();
    while (!atomic_load(&pool->stopping)) {
        wait_until(has_news, lane, &pool->workers);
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

static void share(thread_pool *pool, size_t base, uint64_t count, pool_task task, void *context) {
    uint64_t size = pool->size;
    atomic_store_explicit(&pool->unfinished, (size_t)count, memory_order_relaxed);
    for (uint64_t worker = size; worker-- > 0;) {
        lane *lane = &pool->lanes[worker];
        uint64_t first = (count * worker + size - 1) / size;
        uint64_t end = (count * (worker + 1) + size - 1) / size;
        if (first < end) {
            lane->task = task;
            lane->context = context;
            lane->base = base;
            atomic_store(&lane->range, end << 32 | first);
        }
    }
    wake(pool, &pool->workers);
    drain(pool, 0);
    wait_until(all_finished, &pool->lanes[0], &pool->caller);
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
    thread_pool *pool = heap_allocate_zeroed(hooks, 1, sizeof *pool + size * sizeof(lane));
    if (!pool || !create_locks(pool)) {
        heap_free(hooks, pool);
        return FAIL_MEMORY(error);
    }
    pool->hooks = hooks;
    pool->size = size;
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
