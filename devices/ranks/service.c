/* The host's collective service: one queue with events, which runs all-reduces. */
#include "devices/ranks/ranks.h"

#include "base/layout.h"
#include "base/quota.h"
#include "base/topology.h"
#include "graph/ops/collectives.h"

#include <inttypes.h>

/* The service's handle is its ranks. */
static ferry_ranks *ranks_of(ferry_device *device) {
    return (ferry_ranks *)device;
}

static ferry_status wait_for(ferry_device *device, const job *job, ferry_error *error) {
    return queue_wait(&ranks_of(device)->queue, job, error);
}

static void free_job(ferry_device *device, job *job) {
    (void)wait_for(device, job, NULL);
    heap_free(&ranks_of(device)->hooks, job);
}

/* ---- Kernels ---- */

struct ferry_kernel {
    job job;
    int32_t input, output; /* bindings */
    size_t start;          /* of the input, in its binding */
    ferry_error label;
};

static ferry_status prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                            size_t *workspace_size, ferry_error *error) {
    const ferry_node *node = region->nodes[0];
    const ferry_operand *result = &node->outputs[0];
    ferry_kernel *made = heap_allocate_zeroed(&ranks_of(device)->hooks, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    error_format(&made->label, FERRY_OK,
                 "'%.500s', %s %s, with seed and optimizer %016" PRIx64 ", in the entry '%s'",
                 node->name, ferry_type_name(result->type), shape_phrase(&result->shape).text,
                 (uint64_t)node->attributes[ALL_REDUCE_SETTINGS].integer, region->entry);
    made->job.exchange =
        (exchange){EXCHANGE_SUM, made->label.message, .size = operand_size(result),
                   .type = result->type, .weight = node->attributes[ALL_REDUCE_WEIGHT].real};
    made->input = node->inputs[0].buffer;
    made->output = result->buffer;
    made->start = (size_t)node->inputs[0].offset * ferry_type_size(result->type);
    *kernel = made;
    *workspace_size = 0;
    return FERRY_OK;
}

static char *address(const ferry_binding *binding) {
    return host_bytes(binding->memory) + binding->offset;
}

/* A step waits for all its exchanges, so the job is free. */
static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    (void)workspace, (void)error;
    kernel->job.exchange.input = address(&bindings[kernel->input]) + kernel->start;
    kernel->job.exchange.data = address(&bindings[kernel->output]);
    queue_add(&ranks_of(device)->queue, &kernel->job);
    return FERRY_OK;
}

static void release(ferry_device *device, ferry_kernel *kernel) {
    free_job(device, &kernel->job);
}

static ferry_status synchronize(ferry_device *device, ferry_error *error) {
    return wait_for(device, NULL, error);
}

/* ---- Events ---- */

struct ferry_event {
    job job;
};

static ferry_status create_event(ferry_device *device, ferry_event **event, ferry_error *error) {
    *event = heap_allocate_zeroed(&ranks_of(device)->hooks, 1, sizeof **event);
    return *event ? FERRY_OK : FAIL_MEMORY(error);
}

static void destroy_event(ferry_device *device, ferry_event *event) {
    free_job(device, &event->job);
}

static ferry_status record_event(ferry_device *device, ferry_event *event, ferry_queue queue,
                                 ferry_error *error) {
    (void)queue, (void)error;
    queue_add(&ranks_of(device)->queue, &event->job);
    return FERRY_OK;
}

static ferry_status wait_event(ferry_device *device, ferry_event *event, ferry_error *error) {
    return wait_for(device, &event->job, error);
}

static ferry_status time_event(ferry_device *device, ferry_event *event, uint64_t *time,
                               ferry_error *error) {
    (void)device, (void)error;
    *time = event->job.end_time;
    return FERRY_OK;
}

/* ---- The service ---- */

static void poll_queue(ferry_device *device) {
    queue_poll(&ranks_of(device)->queue);
}

static void fail(ferry_device *device, const ferry_error *failure) {
    ranks_fail(ranks_of(device), failure);
}

static const ferry_driver ranks_driver = {.struct_size = sizeof(ferry_driver),
                                          .name = "mpi",
                                          .prepare = prepare,
                                          .launch = launch,
                                          .release = release,
                                          .synchronize = synchronize,
                                          .create_event = create_event,
                                          .destroy_event = destroy_event,
                                          .record_event = record_event,
                                          .wait_event = wait_event,
                                          .time_event = time_event};

const collective_service *ranks_start_service(ferry_ranks *ranks, bool threaded) {
    ranks->service = (collective_service){
        {.name = ranks_driver.name, .driver = &ranks_driver, .handle = (ferry_device *)ranks},
        poll_queue,
        fail};
    if (threaded && ferry_ranks_count(ranks) > 1) {
        queue_start_thread(&ranks->queue);
    }
    return &ranks->service;
}

ferry_status ranks_default_threads(const ferry_ranks *ranks, size_t *threads, ferry_error *error) {
    size_t sharers = (size_t)ranks->queue.protocol.place.core_sharers;
    if (sharers == 1) {
        return FERRY_OK;
    }
    topology *machine = NULL;
    TRY(topology_load(&machine, error));
    size_t share = topology_default_threads(machine, quota_of_cores("")) / sharers;
    topology_release(machine);
    *threads = tighter(share ? share : 1, quota_of_threads());
    return FERRY_OK;
}
