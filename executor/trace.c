/* The timeline of steps. Queued work is timed by an event on each side of it, which are read only
 * much later, so that tracing leaves the overlap as it was. */
#include "executor/executor.h"

#include <ferry/trace.h>

#include <stdio.h>
#include <uv.h>

enum {
    SPANS_IN_FLIGHT = 512
};

typedef struct pending_span {
    ferry_span span;
    phrase op;
    const device *device; /* whose events time it, or NULL */
    ferry_event *events[2];
    int event_count;
} pending_span;

struct ferry_tracer {
    ferry_executor *executor;
    void (*visit)(void *context, const ferry_span *span);
    void *context;
    size_t begun, visited;
    pending_span spans[SPANS_IN_FLIGHT];
};

static void drop_events(pending_span *pending) {
    while (pending->device && pending->event_count) {
        pending->device->driver->destroy_event(pending->device->handle,
                                               pending->events[--pending->event_count]);
    }
}

static ferry_status read_times(pending_span *pending, ferry_error *error) {
    const device *device = pending->device;
    uint64_t times[2] = {0};
    for (int at = 0; at < pending->event_count; at++) {
        TRY(device->driver->wait_event(device->handle, pending->events[at], error));
        TRY(device->driver->time_event(device->handle, pending->events[at], &times[at], error));
    }
    pending->span.start = times[0] > pending->span.start ? times[0] : pending->span.start;
    pending->span.end = times[1] > pending->span.start ? times[1] : pending->span.start;
    return FERRY_OK;
}

static ferry_status visit_oldest(ferry_tracer *tracer, ferry_error *error) {
    pending_span *pending = &tracer->spans[tracer->visited++ % SPANS_IN_FLIGHT];
    ferry_status status = pending->device ? read_times(pending, error) : FERRY_OK;
    drop_events(pending);
    if (status == FERRY_OK) {
        tracer->visit(tracer->context, &pending->span);
    }
    return device_result(pending->device, "cannot time its work", status, error);
}

/* It waits for the newest of them first, so that the host blocks once, and not for each. */
static ferry_status visit_older_half(ferry_tracer *tracer, ferry_error *error) {
    size_t end = tracer->visited + SPANS_IN_FLIGHT / 2;
    const pending_span *newest = &tracer->spans[(end - 1) % SPANS_IN_FLIGHT];
    const device *device = newest->device;
    if (device) {
        TRY(device_result(device, "cannot time its work",
                          device->driver->wait_event(device->handle, newest->events[1], error),
                          error));
    }
    while (tracer->visited < end) {
        TRY(visit_oldest(tracer, error));
    }
    return FERRY_OK;
}

static phrase name_ops(const ferry_region *region, bool segment) {
    phrase words = {"segment"};
    size_t length = 0;
    for (size_t at = 0; at < region->node_count && length < sizeof words.text &&
                        (!segment || region->node_count == 1);
         at++) {
        length += (size_t)snprintf(words.text + length, sizeof words.text - length, "%s%s",
                                   at ? "+" : "", region->nodes[at]->op);
    }
    return words;
}

static void describe(pending_span *pending, const plan *plan, const observed_action *observed) {
    const entry_plan *entry = observed->entry;
    const plan_action *action = observed->action;
    pending->span.device = observed->device->name;
    pending->span.queue = action_queue(action);
    if (action->kind == ACTION_LAUNCH) {
        const ferry_region *region = &entry->regions.items[action->item].described;
        pending->op =
            name_ops(region, observed->device->info.granularity == FERRY_GRANULARITY_SEGMENT);
        pending->span.name = region->nodes[0]->name;
        pending->span.op = pending->op.text;
        return;
    }
    while (action > entry->actions.items && action[-1].joins_next) {
        pending->span.size += entry->buffers.items[action->accesses[1].buffer].size;
        action--;
    }
    const plan_buffer *first = &entry->buffers.items[action->accesses[1].buffer];
    pending->span.size += first->size;
    pending->span.name = plan_buffer_name(plan, entry, first);
    pending->span.op = action->kind == ACTION_UPLOAD ? "upload" : "download";
}

static ferry_status mark(pending_span *pending, ferry_error *error) {
    const device *device = pending->device;
    ferry_event **event = &pending->events[pending->event_count];
    const ferry_driver *driver = device->driver;
    ferry_status status =
        (driver->create_timed_event ? driver->create_timed_event
                                    : driver->create_event)(device->handle, event, error);
    TRY(device_result(device, "cannot create an event", status, error));
    pending->event_count++;
    return device_result(
        device, "cannot record an event",
        device->driver->record_event(device->handle, *event, pending->span.queue, error), error);
}

static ferry_status see(void *context, const observed_action *observed, ferry_error *error) {
    ferry_tracer *tracer = context;
    bool issued = observed->issued;
    const device *device = observed->device;
    if (observed->action->joins_next) {
        return FERRY_OK;
    }
    if (tracer->begun - tracer->visited == SPANS_IN_FLIGHT) {
        TRY(visit_older_half(tracer, error));
    }
    pending_span *pending = &tracer->spans[tracer->begun % SPANS_IN_FLIGHT];
    if (!issued) {
        drop_events(pending); /* of a span whose action failed */
        bool timed = device->driver->time_event && device->driver->create_event;
        *pending = (pending_span){.span.awaited = !timed && device->driver->synchronize,
                                  .device = timed ? device : NULL};
        describe(pending, tracer->executor->plan, observed);
    }
    bool lost_work = false;
    TRY(pending->device ? mark(pending, error) : executor_synchronize(device, &lost_work, error));
    *(issued ? &pending->span.end : &pending->span.start) = uv_hrtime();
    tracer->begun += issued;
    return FERRY_OK;
}

ferry_status ferry_trace_begin(ferry_executor *executor,
                               void (*visit)(void *context, const ferry_span *span), void *context,
                               ferry_tracer **tracer, ferry_error *error) {
    if (tracer) {
        *tracer = NULL;
    }
    if (!executor || !visit || !tracer || executor->observer.see) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "a trace needs a visitor, and an executor that nothing else is watching");
    }
    *tracer = heap_allocate_zeroed(executor->zone.hooks, 1, sizeof **tracer);
    if (!*tracer) {
        return FAIL_MEMORY(error);
    }
    (*tracer)->executor = executor;
    (*tracer)->visit = visit;
    (*tracer)->context = context;
    executor->observer = (step_observer){see, *tracer, true};
    return FERRY_OK;
}

ferry_status ferry_trace_end(ferry_tracer *tracer, ferry_error *error) {
    if (!tracer) {
        return FERRY_OK;
    }
    ferry_error failure = {.message = ""};
    ferry_status status = ferry_wait(tracer->executor, &failure);
    while (status == FERRY_OK && tracer->visited < tracer->begun) {
        status = visit_oldest(tracer, &failure);
    }
    for (size_t at = 0; at < SPANS_IN_FLIGHT; at++) {
        drop_events(&tracer->spans[at]);
    }
    tracer->executor->observer = (step_observer){0};
    heap_free(tracer->executor->zone.hooks, tracer);
    return executor_leave(status, &failure, error);
}
