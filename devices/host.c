#include "devices/host.h"

#include "graph/formula.h"

static const host_services *services(const ferry_host *host) {
    return (const host_services *)host;
}

static void *allocate(const ferry_host *host, size_t size) {
    return heap_allocate_zeroed(services(host)->hooks, size, 1);
}

static void release_memory(const ferry_host *host, void *memory) {
    heap_free(services(host)->hooks, memory);
}

static void write_log(const ferry_host *host, ferry_log_level level, const char *message) {
    log_message(services(host)->hooks, level, "%s", message);
}

static void parallel_for(const ferry_host *host, size_t count,
                         void (*task)(void *context, size_t index), void *context) {
    cpu_parallel_for(services(host)->runtime, count, task, context);
}

static ferry_status prepare(const ferry_host *host, const ferry_region *region,
                            ferry_host_kernel **kernel, size_t *workspace_size,
                            ferry_error *error) {
    return cpu_prepare(services(host)->runtime, region, NULL, kernel, workspace_size, error);
}

static ferry_status run(const ferry_host *host, ferry_host_kernel *kernel, void *const *buffers,
                        void *workspace, ferry_error *error) {
    return cpu_run(services(host)->runtime, kernel, buffers, workspace, error);
}

static void release_kernel(const ferry_host *host, ferry_host_kernel *kernel) {
    cpu_release(services(host)->runtime, kernel);
}

static const char *op_name(const ferry_host *host, size_t index) {
    const op_descriptor *op = NULL;
    for (size_t at = 0; (op = op_table_at(services(host)->ops, at)); at++) {
        if (!op->view && index-- == 0) {
            return op->name;
        }
    }
    return NULL;
}

static bool formula_of(const ferry_host *host, const ferry_node *node, ferry_formula *plain) {
    (void)host;
    const op_descriptor *op = op_of_node(node);
    formula read;
    if (!op || !op->formula || formula_read(op, node->attributes, &read)) {
        return false;
    }
    *plain = read.plain;
    return true;
}

ferry_status host_start(host_services *host, const ferry_hooks *hooks, const op_table *ops,
                        size_t threads, ferry_error *error) {
    *host = (host_services){.table = {.struct_size = sizeof(ferry_host),
                                      .allocate = allocate,
                                      .free = release_memory,
                                      .log = write_log,
                                      .parallel_for = parallel_for,
                                      .prepare_on_host = prepare,
                                      .run_on_host = run,
                                      .release_on_host = release_kernel,
                                      .op_name = op_name,
                                      .formula_of = formula_of},
                            .hooks = hooks,
                            .ops = ops};
    TRY(cpu_runtime_create(hooks, threads, &host->runtime, error));
    host->table.thread_count = cpu_runtime_threads(host->runtime);
    return FERRY_OK;
}

void host_stop(host_services *host) {
    cpu_runtime_destroy(host->runtime);
    host->runtime = NULL;
}
