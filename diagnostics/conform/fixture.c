#include "diagnostics/conform/fixture.h"

#include <string.h>

enum {
    SIZE_WITHOUT_KERNEL = 1 << 16
};

static ferry_status try_row(fixture *fixture, const char *row, variant variant) {
    suite *suite = fixture->suite;
    scene scene;
    TRY(scene_read(&suite->zone, &suite->set, row, suite_float_type(suite), variant, &scene,
                   fixture->error));
    TRY(suite_ask(suite, &scene.whole.region));
    if (!scene_fill(&suite->zone, &scene, &fixture->sample)) {
        return FAIL_MEMORY(fixture->error);
    }
    const ferry_region *region = &fixture->sample.region;
    TRY(harness_prepare(fixture->device, region, &fixture->kernel,
                        &fixture->bindings[region->binding_count].size, fixture->error));
    fixture->has_kernel = true;
    return FERRY_OK;
}

static ferry_status find_kernel(fixture *fixture, const fixture_needs *needs) {
    for (const char *const *row = needs->rows; row && *row; row++) {
        ferry_status status = try_row(fixture, *row, needs->variant);
        if (status != CASE_SKIPPED) {
            return status;
        }
    }
    return needs->kernel ? FAIL(fixture->error, CASE_SKIPPED, "it has no kernel to try this with")
                         : FERRY_OK;
}

static void place(const fixture *fixture, ferry_binding *binding, size_t *end) {
    *binding = (ferry_binding){fixture->block.memory, *end, binding->size, 0};
    *end += align_up(binding->size + fixture->device->info.tail_padding + 1,
                     device_binding_alignment(fixture->device));
}

/* Returns the size of the block. */
static size_t lay_out(fixture *fixture) {
    const ferry_region *region = &fixture->sample.region;
    size_t end = 0;
    for (size_t at = 0; at < FIXTURE_SLOTS; at++) {
        fixture->slots[at].size = fixture->size;
        place(fixture, &fixture->slots[at], &end);
    }
    for (size_t at = 0; fixture->has_kernel && at <= region->binding_count; at++) {
        bool workspace = at == region->binding_count;
        fixture->bindings[at].size =
            workspace ? fixture->bindings[at].size : region->buffers[at].size;
        place(fixture, &fixture->bindings[at], &end);
        fixture->bindings[at].version = workspace ? 0 : harness_version(&fixture->suite->harness);
    }
    return end;
}

/* Each is the kernel's first input, turned by a few more elements. */
static bool make_values(fixture *fixture) {
    zone *zone = &fixture->suite->zone;
    for (size_t at = 0; at < FIXTURE_SLOTS; at++) {
        char *sent = fixture->sent[at] = zone_allocate(zone, fixture->size, 1);
        fixture->got[at] = zone_allocate(zone, fixture->size, 1);
        size_t turn = 8 * at % fixture->size;
        if (sent && fixture->has_kernel) {
            memcpy(sent, (const char *)fixture->sample.values[0] + turn, fixture->size - turn);
            memcpy(sent + fixture->size - turn, fixture->sample.values[0], turn);
        } else if (sent) {
            poison(sent, fixture->size, at);
        }
    }
    return !zone->failed;
}

static ferry_status set_up(fixture *fixture, const fixture_needs *needs) {
    TRY(find_kernel(fixture, needs));
    const ferry_region *region = &fixture->sample.region;
    fixture->size = fixture->has_kernel ? region->buffers[0].size : SIZE_WITHOUT_KERNEL;
    if (!make_values(fixture)) {
        return FAIL_MEMORY(fixture->error);
    }
    size_t size = lay_out(fixture);
    uint64_t capacity = fixture->device->info.capacity;
    if (capacity && size > capacity) {
        return FAIL(fixture->error, CASE_SKIPPED, "it has too little memory");
    }
    TRY(block_open(&fixture->block, fixture->device, needs->shared, &fixture->suite->zone, size,
                   fixture->error));
    (void)lay_out(fixture);
    for (size_t at = 0; at < region->binding_count && !region->buffers[at].written; at++) {
        TRY(block_write(&fixture->block, &fixture->bindings[at], fixture->sample.values[at],
                        fixture->error));
    }
    for (; device_has_events(fixture->device) && fixture->event_count < FIXTURE_QUEUES;
         fixture->event_count++) {
        TRY(DEVICE_CALL(fixture->device, create_event, fixture->error,
                        &fixture->events[fixture->event_count]));
    }
    return FERRY_OK;
}

ferry_status with_fixture(suite *suite, const fixture_needs *needs,
                          ferry_status (*run)(fixture *fixture)) {
    const device *device = suite->device;
    fixture fixture = {suite, device, .error = suite->error};
    ferry_status status = set_up(&fixture, needs);
    status = status == FERRY_OK ? run(&fixture) : status;
    ferry_error later;
    ferry_status resolved = device_synchronize(device, status == FERRY_OK ? suite->error : &later);
    while (fixture.event_count > 0) {
        device->driver->destroy_event(device->handle, fixture.events[--fixture.event_count]);
    }
    if (fixture.has_kernel) {
        device->driver->release(device->handle, fixture.kernel);
    }
    block_close(&fixture.block);
    return status == FERRY_OK ? resolved : status;
}

/* ---- Work ---- */

/* On the heap, so that a driver that keeps the pointer finds empty bindings, and does no harm. */
static ferry_binding *heap_copy(const fixture *fixture, const ferry_binding *bindings,
                                size_t count) {
    return zone_copy(&fixture->suite->zone, bindings, count * sizeof *bindings);
}

static ferry_status clear_after_call(ferry_binding *passed, size_t count, ferry_status status) {
    for (size_t at = 0; at < count; at++) {
        passed[at] = (ferry_binding){.memory = passed[at].memory};
    }
    return status;
}

ferry_status fixture_upload(fixture *fixture, size_t slot, const void *from) {
    fixture->slots[slot].version = harness_version(&fixture->suite->harness);
    ferry_binding *passed = heap_copy(fixture, &fixture->slots[slot], 1);
    return passed
               ? clear_after_call(
                     passed, 1, DEVICE_CALL(fixture->device, upload, fixture->error, passed, from))
               : (ferry_status)FAIL_MEMORY(fixture->error);
}

ferry_status fixture_download(fixture *fixture, void *to, size_t slot) {
    ferry_binding *passed = heap_copy(fixture, &fixture->slots[slot], 1);
    return passed
               ? clear_after_call(
                     passed, 1, DEVICE_CALL(fixture->device, download, fixture->error, to, passed))
               : (ferry_status)FAIL_MEMORY(fixture->error);
}

ferry_status fixture_launch(fixture *fixture, size_t from, size_t to) {
    size_t count = fixture->sample.region.binding_count;
    ferry_binding *passed = heap_copy(fixture, fixture->bindings, count + 1);
    if (!passed) {
        return FAIL_MEMORY(fixture->error);
    }
    fixture->slots[to].version = harness_version(&fixture->suite->harness);
    passed[0] = fixture->slots[from];
    passed[count - 1] = fixture->slots[to];
    passed[count - 1].size = fixture->bindings[count - 1].size;
    return clear_after_call(passed, count + 1,
                            DEVICE_CALL(fixture->device, launch, fixture->error, fixture->kernel,
                                        passed, &passed[count]));
}

ferry_status fixture_order(fixture *fixture, ferry_queue earlier, ferry_queue later) {
    return device_order(fixture->device, fixture->events[earlier], earlier, later, fixture->error);
}

ferry_status fixture_await(fixture *fixture, ferry_queue queue) {
    if (!device_has_events(fixture->device)) {
        return device_synchronize(fixture->device, fixture->error);
    }
    TRY(DEVICE_CALL(fixture->device, record_event, fixture->error, fixture->events[queue], queue));
    return DEVICE_CALL(fixture->device, wait_event, fixture->error, fixture->events[queue]);
}
