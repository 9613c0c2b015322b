#include "diagnostics/harness.h"

#include <string.h>

enum {
    GUARD_SIZE = 4096
};

typedef struct harness_call {
    ferry_constants constants; /* first, so that its functions find the rest */
    harness *harness;
    const device *device;
    const sample *sample;
    zone zone;
    bool *baked; /* for each binding */
    ferry_kernel *kernel;
    size_t workspace_size;
    block block;
    ferry_event *event;
    bool has_event;
    size_t size;
    ferry_binding *bindings; /* then the workspace */
    char *before, *after;    /* the block's bytes */
    ferry_error *error;
} harness_call;

/* Only `prepare` and `allocate` may decline; from any other call, those statuses are failures. */
static ferry_status as_failure(ferry_status status) {
    return status == FERRY_OK || status == FERRY_ERROR_DATA ? status : FERRY_ERROR_DEVICE;
}

ferry_status harness_prepare(const device *device, const ferry_region *region,
                             ferry_kernel **kernel, size_t *workspace_size, ferry_error *error) {
    *workspace_size = 0;
    ferry_status status = DEVICE_CALL(device, prepare, error, region, kernel, workspace_size);
    if (status == FERRY_ERROR_UNSUPPORTED || status == FERRY_ERROR_MEMORY) {
        return HARNESS_DECLINED;
    }
    return status == FERRY_OK ? FERRY_OK : FERRY_ERROR_DEVICE;
}

/* Places the bindings after `guards` guards, and returns where the last one's guard ends. */
static size_t lay_out(const harness_call *harness_call, size_t guards) {
    const ferry_region *region = &harness_call->sample->region;
    size_t alignment = device_binding_alignment(harness_call->device);
    size_t guard = align_up(GUARD_SIZE + harness_call->device->info.tail_padding, alignment);
    size_t end = guards * guard;
    for (size_t at = 0; at <= region->binding_count; at++) {
        bool workspace = at == region->binding_count;
        size_t size = workspace                 ? harness_call->workspace_size
                      : harness_call->baked[at] ? 0
                                                : region->buffers[at].size;
        harness_call->bindings[at] =
            (ferry_binding){harness_call->block.memory, end, size,
                            workspace ? 0 : harness_version(harness_call->harness)};
        end += align_up(size, alignment) + guard;
    }
    for (size_t at = 0; at < region->binding_count; at++) {
        if (region->buffers[at].overwrites >= 0) {
            harness_call->bindings[at].offset =
                harness_call->bindings[region->buffers[at].overwrites].offset;
        }
    }
    return end;
}

/* Without `real`, the inputs are zeros, which are in range as indices too. */
static ferry_status start_upload(const harness_call *harness_call, size_t guards, bool real) {
    const ferry_region *region = &harness_call->sample->region;
    const ferry_binding *bindings = harness_call->bindings;
    (void)lay_out(harness_call, guards);
    poison(harness_call->before, harness_call->size, 0);
    for (size_t at = 0; at < region->binding_count; at++) {
        char *bytes = harness_call->before + bindings[at].offset;
        if (!region->buffers[at].written && real) {
            memcpy(bytes, harness_call->sample->values[at], bindings[at].size);
        } else if (!region->buffers[at].written) {
            memset(bytes, 0, bindings[at].size);
        }
    }
    ferry_binding all = {harness_call->block.memory, 0, harness_call->size, 0};
    return block_start_write(&harness_call->block, &all, harness_call->before, harness_call->error);
}

static ferry_status start_launch(const harness_call *harness_call) {
    return DEVICE_CALL(harness_call->device, launch, harness_call->error, harness_call->kernel,
                       harness_call->bindings,
                       &harness_call->bindings[harness_call->sample->region.binding_count]);
}

static ferry_status launch(const harness_call *harness_call, size_t guards, bool real) {
    TRY(start_upload(harness_call, guards, real));
    TRY(device_synchronize(harness_call->device, harness_call->error));
    ferry_status status = start_launch(harness_call);
    ferry_error later;
    ferry_status resolved =
        device_synchronize(harness_call->device, status == FERRY_OK ? harness_call->error : &later);
    return status == FERRY_OK ? resolved : status;
}

static ferry_status launch_in_queue(harness_call *harness_call) {
    const device *device = harness_call->device;
    ferry_error *error = harness_call->error;
    if (device_has_events(device)) {
        TRY(DEVICE_CALL(device, create_event, error, &harness_call->event));
        harness_call->has_event = true;
    }
    TRY(start_upload(harness_call, 1, true));
    TRY(device_order(device, harness_call->event, FERRY_QUEUE_UPLOAD, FERRY_QUEUE_COMPUTE, error));
    TRY(start_launch(harness_call));
    return device_order(device, harness_call->event, FERRY_QUEUE_COMPUTE, FERRY_QUEUE_DOWNLOAD,
                        error);
}

/* Reads all but the workspace, whose bytes a device need not give back. */
static ferry_status read_back(const harness_call *harness_call, ferry_error *error) {
    const ferry_binding *workspace =
        &harness_call->bindings[harness_call->sample->region.binding_count];
    size_t end = workspace->offset +
                 align_up(workspace->size, device_binding_alignment(harness_call->device));
    ferry_binding head = {workspace->memory, 0, workspace->offset, 0};
    ferry_binding tail = {workspace->memory, end, harness_call->size - end, 0};
    memcpy(harness_call->after + head.size, harness_call->before + head.size, end - head.size);
    TRY(block_read(&harness_call->block, &head, harness_call->after, error));
    return block_read(&harness_call->block, &tail, harness_call->after + end, error);
}

static ferry_status report_stray_write(const harness_call *harness_call, size_t place) {
    const ferry_region *region = &harness_call->sample->region;
    size_t nearest = 0, least = SIZE_MAX;
    for (size_t at = 0; at <= region->binding_count; at++) {
        size_t start = harness_call->bindings[at].offset,
               end = start + harness_call->bindings[at].size;
        size_t distance = place < start ? start - place : place < end ? 0 : place - end + 1;
        if (distance <= least) {
            nearest = at;
            least = distance;
        }
    }
    const ferry_binding *binding = &harness_call->bindings[nearest];
    const char *noun = nearest == region->binding_count   ? "its workspace"
                       : region->buffers[nearest].written ? "a result"
                                                          : "an input";
    const char *where = least == 0                ? "over"
                        : place < binding->offset ? "before the start of"
                                                  : "past the end of";
    return FAIL(harness_call->error, HARNESS_STRAY_WRITE, "it wrote %s %s: at byte %td of %zu",
                where, noun, (ptrdiff_t)place - (ptrdiff_t)binding->offset, binding->size);
}

static ferry_status take_results(const harness_call *harness_call) {
    const ferry_region *region = &harness_call->sample->region;
    for (size_t at = 0; at < region->binding_count; at++) {
        const ferry_binding *binding = &harness_call->bindings[at];
        if (region->buffers[at].written) {
            memcpy(harness_call->sample->values[at], harness_call->after + binding->offset,
                   binding->size);
            memcpy(harness_call->before + binding->offset, harness_call->after + binding->offset,
                   binding->size);
        }
    }
    size_t place = first_change(harness_call->before, harness_call->after, harness_call->size);
    return place == harness_call->size ? FERRY_OK : report_stray_write(harness_call, place);
}

static ferry_status run_prepared(harness_call *harness_call, harness_manner manner) {
    ferry_error *error = harness_call->error;
    zone *zone = &harness_call->zone;
    harness_call->bindings =
        ZONE_ARRAY(zone, ferry_binding, harness_call->sample->region.binding_count + 1);
    harness_call->size = harness_call->bindings ? lay_out(harness_call, 2) : 0;
    harness_call->before = zone_allocate(zone, harness_call->size, 1);
    harness_call->after = zone_allocate(zone, harness_call->size, 1);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    ferry_status status =
        block_open(&harness_call->block, harness_call->device,
                   device_is_shared(harness_call->device), zone, harness_call->size, error);
    TRY(status == FERRY_ERROR_MEMORY ? HARNESS_DECLINED : as_failure(status));
    TRY(manner == HARNESS_USED ? as_failure(launch(harness_call, 2, false)) : FERRY_OK);
    TRY(manner != HARNESS_FRESH ? as_failure(launch(harness_call, 1, false)) : FERRY_OK);
    status = as_failure(manner == HARNESS_QUEUED ? launch_in_queue(harness_call)
                                                 : launch(harness_call, 1, true));
    if (status == FERRY_ERROR_DEVICE) {
        return status;
    }
    ferry_error later;
    if (read_back(harness_call, &later) != FERRY_OK) {
        return FAIL(error, FERRY_ERROR_DEVICE, "%s", later.message);
    }
    TRY(take_results(harness_call));
    return status;
}

/* ---- Constants ---- */

static const void *read_constant(const ferry_constants *constants, int32_t buffer) {
    return ((const harness_call *)constants)->sample->values[buffer];
}

static void bake_constant(const ferry_constants *constants, int32_t buffer) {
    ((const harness_call *)constants)->baked[buffer] = true;
}

static bool pack_nothing(const ferry_constants *constants, int32_t buffer,
                         const ferry_packing *packing) {
    (void)constants, (void)buffer, (void)packing;
    return false;
}

ferry_status harness_run(harness *harness, const device *device, const sample *sample,
                         harness_manner manner, ferry_error *error) {
    harness_call harness_call = {{read_constant, bake_constant, pack_nothing},
                                 harness,
                                 device,
                                 sample,
                                 {.hooks = harness->hooks},
                                 .error = error};
    ferry_region region = sample->region;
    region.constants = &harness_call.constants;
    harness_call.baked = ZONE_ARRAY(&harness_call.zone, bool, region.buffer_count);
    ferry_status status = harness_call.baked
                              ? harness_prepare(device, &region, &harness_call.kernel,
                                                &harness_call.workspace_size, error)
                              : (ferry_status)FAIL_MEMORY(error);
    if (status != FERRY_OK) {
        zone_release(&harness_call.zone);
        return status;
    }
    region.constants = NULL;
    status = run_prepared(&harness_call, manner);
    block_close(&harness_call.block);
    if (harness_call.has_event) {
        device->driver->destroy_event(device->handle, harness_call.event);
    }
    device->driver->release(device->handle, harness_call.kernel);
    zone_release(&harness_call.zone);
    return status;
}
