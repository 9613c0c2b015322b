#include "devices/cpu/runtime.h"

#include "base/float_mode.h"

#include <stdio.h>

ferry_status cpu_runtime_create(const ferry_hooks *hooks, size_t threads, cpu_runtime **runtime,
                                ferry_error *error) {
    *runtime = NULL;
    cpu_runtime *made = heap_allocate_zeroed(hooks, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = hooks;
    ferry_status status = thread_pool_create(hooks, threads, &made->pool, error);
    if (status != FERRY_OK) {
        cpu_runtime_destroy(made);
        return status;
    }
    made->threads = thread_pool_size(made->pool);
    (void)snprintf(made->description, sizeof made->description, "%zu thread%s", made->threads,
                   made->threads == 1 ? "" : "s");
    *runtime = made;
    return FERRY_OK;
}

void cpu_runtime_destroy(cpu_runtime *runtime) {
    if (runtime) {
        thread_pool_destroy(runtime->pool);
        heap_free(runtime->hooks, runtime);
    }
}

size_t cpu_runtime_threads(const cpu_runtime *runtime) {
    return runtime->threads;
}

const char *cpu_runtime_description(const cpu_runtime *runtime) {
    return runtime->description;
}

typedef struct plain_task {
    void (*run)(void *context, size_t index);
    void *context;
} plain_task;

static void run_plain_task(void *context, size_t index, size_t worker) {
    (void)worker;
    const plain_task *task = context;
    task->run(task->context, index);
}

void cpu_parallel_for(cpu_runtime *runtime, size_t count, void (*task)(void *context, size_t index),
                      void *context) {
    float_mode previous = float_mode_enter();
    thread_pool_run(runtime->pool, count, run_plain_task, &(plain_task){task, context});
    float_mode_set(previous);
}
