#include "diagnostics/rig.h"

#include <string.h>

enum {
    GUARD_SIZE = 4096
};

typedef struct mounting {
    ferry_constants constants; /* first, so that its functions find the rest */
    rig *rig;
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
} mounting;

/* Only `prepare` and `allocate` may decline; from any other call, those statuses are failures. */
static ferry_status as_failure(ferry_status status) {
    return status == FERRY_OK || status == FERRY_ERROR_DATA ? status : FERRY_ERROR_DEVICE;
}

ferry_status rig_prepare(const device *device, const ferry_region *region, ferry_kernel **kernel,
                         size_t *workspace_size, ferry_error *error) {
    *workspace_size = 0;
    ferry_status status = DEVICE_CALL(device, prepare, error, region, kernel, workspace_size);
    if (status == FERRY_ERROR_UNSUPPORTED || status == FERRY_ERROR_MEMORY) {
        return RIG_DECLINED;
    }
    return status == FERRY_OK ? FERRY_OK : FERRY_ERROR_DEVICE;
}

/* Places the bindings after `guards` guards, and returns where the last one's guard ends. */
static size_t lay_out(const mounting *mounting, size_t guards) {
    const ferry_region *region = &mounting->sample->region;
    size_t alignment = device_binding_alignment(mounting->device);
    size_t guard = align_up(GUARD_SIZE + mounting->device->info.tail_padding, alignment);
    size_t end = guards * guard;
    for (size_t at = 0; at <= region->binding_count; at++) {
        bool workspace = at == region->binding_count;
        size_t size = workspace             ? mounting->workspace_size
                      : mounting->baked[at] ? 0
                                            : region->buffers[at].size;
        mounting->bindings[at] = (ferry_binding){mounting->block.memory, end, size,
                                                 workspace ? 0 : rig_version(mounting->rig)};
        end += align_up(size, alignment) + guard;
    }
    for (size_t at = 0; at < region->binding_count; at++) {
        if (region->buffers[at].overwrites >= 0) {
            mounting->bindings[at].offset =
                mounting->bindings[region->buffers[at].overwrites].offset;
        }
    }
    return end;
}

/* Without `real`, the inputs are zeros, which are in range as indices too. */
static ferry_status start_upload(const mounting *mounting, size_t guards, bool real) {
    const ferry_region *region = &mounting->sample->region;
    const ferry_binding *bindings = mounting->bindings;
    (void)lay_out(mounting, guards);
    poison(mounting->before, mounting->size, 0);
    for (size_t at = 0; at < region->binding_count; at++) {
        char *bytes = mounting->before + bindings[at].offset;
        if (!region->buffers[at].written && real) {
            memcpy(bytes, mounting->sample->values[at], bindings[at].size);
        } else if (!region->buffers[at].written) {
            memset(bytes, 0, bindings[at].size);
        }
    }
    ferry_binding all = {mounting->block.memory, 0, mounting->size, 0};
    return block_start_write(&mounting->block, &all, mounting->before, mounting->error);
}

static ferry_status start_launch(const mounting *mounting) {
    return DEVICE_CALL(mounting->device, launch, mounting->error, mounting->kernel,
                       mounting->bindings,
                       &mounting->bindings[mounting->sample->region.binding_count]);
}

static ferry_status launch(const mounting *mounting, size_t guards, bool real) {
    TRY(start_upload(mounting, guards, real));
    TRY(device_settle(mounting->device, mounting->error));
    ferry_status status = start_launch(mounting);
    ferry_error later;
    ferry_status settled =
        device_settle(mounting->device, status == FERRY_OK ? mounting->error : &later);
    return status == FERRY_OK ? settled : status;
}

static ferry_status launch_in_queue(mounting *mounting) {
    const device *device = mounting->device;
    ferry_error *error = mounting->error;
    if (device_has_events(device)) {
        TRY(DEVICE_CALL(device, create_event, error, &mounting->event));
        mounting->has_event = true;
    }
    TRY(start_upload(mounting, 1, true));
    TRY(device_order(device, mounting->event, FERRY_QUEUE_UPLOAD, FERRY_QUEUE_COMPUTE, error));
    TRY(start_launch(mounting));
    return device_order(device, mounting->event, FERRY_QUEUE_COMPUTE, FERRY_QUEUE_DOWNLOAD, error);
}

/* Reads all but the workspace, whose bytes a device need not give back. */
static ferry_status read_back(const mounting *mounting, ferry_error *error) {
    const ferry_binding *workspace = &mounting->bindings[mounting->sample->region.binding_count];
    size_t end =
        workspace->offset + align_up(workspace->size, device_binding_alignment(mounting->device));
    ferry_binding head = {workspace->memory, 0, workspace->offset, 0};
    ferry_binding tail = {workspace->memory, end, mounting->size - end, 0};
    memcpy(mounting->after + head.size, mounting->before + head.size, end - head.size);
    TRY(block_read(&mounting->block, &head, mounting->after, error));
    return block_read(&mounting->block, &tail, mounting->after + end, error);
}

static ferry_status report_stray_write(const mounting *mounting, size_t place) {
    const ferry_region *region = &mounting->sample->region;
    size_t nearest = 0, least = SIZE_MAX;
    for (size_t at = 0; at <= region->binding_count; at++) {
        size_t start = mounting->bindings[at].offset, end = start + mounting->bindings[at].size;
        size_t distance = place < start ? start - place : place < end ? 0 : place - end + 1;
        if (distance <= least) {
            nearest = at;
            least = distance;
        }
    }
    const ferry_binding *binding = &mounting->bindings[nearest];
    const char *noun = nearest == region->binding_count   ? "its workspace"
                       : region->buffers[nearest].written ? "a result"
                                                          : "an input";
    const char *where = least == 0                ? "over"
                        : place < binding->offset ? "before the start of"
                                                  : "past the end of";
    return FAIL(mounting->error, RIG_STRAY_WRITE, "it wrote %s %s: at byte %td of %zu", where, noun,
                (ptrdiff_t)place - (ptrdiff_t)binding->offset, binding->size);
}

static ferry_status take_results(const mounting *mounting) {
    const ferry_region *region = &mounting->sample->region;
    for (size_t at = 0; at < region->binding_count; at++) {
        const ferry_binding *binding = &mounting->bindings[at];
        if (region->buffers[at].written) {
            memcpy(mounting->sample->values[at], mounting->after + binding->offset, binding->size);
            memcpy(mounting->before + binding->offset, mounting->after + binding->offset,
                   binding->size);
        }
    }
    size_t place = first_change(mounting->before, mounting->after, mounting->size);
    return place == mounting->size ? FERRY_OK : report_stray_write(mounting, place);
}

static ferry_status run_prepared(mounting *mounting, rig_manner manner) {
    ferry_error *error = mounting->error;
    zone *zone = &mounting->zone;
    mounting->bindings =
        ZONE_ARRAY(zone, ferry_binding, mounting->sample->region.binding_count + 1);
    mounting->size = mounting->bindings ? lay_out(mounting, 2) : 0;
    mounting->before = zone_allocate(zone, mounting->size, 1);
    mounting->after = zone_allocate(zone, mounting->size, 1);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    ferry_status status =
        block_open(&mounting->block, mounting->device, device_is_shared(mounting->device), zone,
                   mounting->size, error);
    TRY(status == FERRY_ERROR_MEMORY ? RIG_DECLINED : as_failure(status));
    TRY(manner == RIG_USED ? as_failure(launch(mounting, 2, false)) : FERRY_OK);
    TRY(manner != RIG_FRESH ? as_failure(launch(mounting, 1, false)) : FERRY_OK);
    status =
        as_failure(manner == RIG_QUEUED ? launch_in_queue(mounting) : launch(mounting, 1, true));
    if (status == FERRY_ERROR_DEVICE) {
        return status;
    }
    ferry_error later;
    if (read_back(mounting, &later) != FERRY_OK) {
        return FAIL(error, FERRY_ERROR_DEVICE, "%s", later.message);
    }
    TRY(take_results(mounting));
    return status;
}

/* ---- Constants ---- */

static const void *read_constant(const ferry_constants *constants, int32_t buffer) {
    return ((const mounting *)constants)->sample->values[buffer];
}

static void bake_constant(const ferry_constants *constants, int32_t buffer) {
    ((const mounting *)constants)->baked[buffer] = true;
}

static bool pack_nothing(const ferry_constants *constants, int32_t buffer,
                         const ferry_packing *packing) {
    (void)constants, (void)buffer, (void)packing;
    return false;
}

ferry_status rig_run(rig *rig, const device *device, const sample *sample, rig_manner manner,
                     ferry_error *error) {
    mounting mounting = {{read_constant, bake_constant, pack_nothing},
                         rig,
                         device,
                         sample,
                         {.hooks = rig->hooks},
                         .error = error};
    ferry_region region = sample->region;
    region.constants = &mounting.constants;
    mounting.baked = ZONE_ARRAY(&mounting.zone, bool, region.buffer_count);
    ferry_status status = mounting.baked ? rig_prepare(device, &region, &mounting.kernel,
                                                       &mounting.workspace_size, error)
                                         : (ferry_status)FAIL_MEMORY(error);
    if (status != FERRY_OK) {
        zone_release(&mounting.zone);
        return status;
    }
    region.constants = NULL;
    status = run_prepared(&mounting, manner);
    block_close(&mounting.block);
    if (mounting.has_event) {
        device->driver->destroy_event(device->handle, mounting.event);
    }
    device->driver->release(device->handle, mounting.kernel);
    zone_release(&mounting.zone);
    return status;
}
