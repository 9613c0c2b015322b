#include "devices/cpu/thread_scratch.h"

#include <string.h>

enum {
    ROOM_FLOATS = 112 << 10 /* for a product's largest usual block, and what goes with it */
};

/* Every caller counts as the first worker, so a room may be taken. */
typedef struct thread_room {
    atomic_bool taken;
    _Alignas(HEAP_ALIGNMENT) float floats[ROOM_FLOATS];
} thread_room;

/* It touches what will be used, so that a limit on the process finds those pages in its measure. */
static thread_room *furnish_rooms(cpu_runtime *runtime, int64_t floats) {
    uv_mutex_lock(&runtime->loading);
    if (!runtime->rooms) {
        runtime->rooms = heap_allocate(runtime->hooks, runtime->threads * sizeof(thread_room));
        for (size_t at = 0; runtime->rooms && at < runtime->threads; at++) {
            atomic_init(&runtime->rooms[at].taken, false);
        }
    }
    thread_room *rooms = runtime->rooms;
    if (rooms && floats > runtime->room_floats) {
        for (size_t at = 0; at < runtime->threads; at++) {
            memset(rooms[at].floats + runtime->room_floats, 0,
                   (size_t)(floats - runtime->room_floats) * sizeof(float));
        }
        runtime->room_floats = floats;
    }
    uv_mutex_unlock(&runtime->loading);
    return rooms;
}

thread_scratch plan_thread_scratch(cpu_planner *planner, int64_t floats) {
    size_t threads = planner->runtime->threads;
    /* Whoever gives an allocator may count on all that is large lying in the arena. */
    const ferry_hooks *hooks = planner->runtime->hooks;
    if (threads == 1 || (hooks && hooks->allocate) || floats > ROOM_FLOATS) {
        return (thread_scratch){NULL, plan_scratch(planner, threads, floats)};
    }
    thread_room *rooms = furnish_rooms(planner->runtime, floats);
    planner->zone->failed |= !rooms;
    return (thread_scratch){rooms, plan_scratch(planner, 1, floats)};
}

float *thread_scratch_take(const cpu_task *task, const thread_scratch *from) {
    if (!from->rooms) {
        return task_scratch(task, from->spare, task->worker);
    }
    thread_room *room = &from->rooms[task->worker];
    return atomic_exchange_explicit(&room->taken, true, memory_order_acquire)
               ? task_scratch(task, from->spare, 0)
               : room->floats;
}

void thread_scratch_give_back(const cpu_task *task, const thread_scratch *from,
                              const float *taken) {
    if (from->rooms && taken == from->rooms[task->worker].floats) {
        atomic_store_explicit(&from->rooms[task->worker].taken, false, memory_order_release);
    }
}
