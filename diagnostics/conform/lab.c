#include "diagnostics/conform/lab.h"

#include <string.h>

enum {
    SIZE_WITHOUT_KERNEL = 1 << 16
};

static ferry_status try_row(lab *lab, const char *row, variant variant) {
    suite *suite = lab->suite;
    scene scene;
    TRY(scene_read(&suite->zone, &suite->set, row, suite_float_type(suite), variant, &scene,
                   lab->error));
    TRY(suite_ask(suite, &scene.whole.region));
    if (!scene_fill(&suite->zone, &scene, &lab->sample)) {
        return FAIL_MEMORY(lab->error);
    }
    const ferry_region *region = &lab->sample.region;
    TRY(rig_prepare(lab->device, region, &lab->kernel, &lab->bindings[region->binding_count].size,
                    lab->error));
    lab->has_kernel = true;
    return FERRY_OK;
}

static ferry_status find_kernel(lab *lab, const lab_plan *plan) {
    for (const char *const *row = plan->rows; row && *row; row++) {
        ferry_status status = try_row(lab, *row, plan->variant);
        if (status != CASE_SKIPPED) {
            return status;
        }
    }
    return plan->needs_kernel ? FAIL(lab->error, CASE_SKIPPED, "it has no kernel to try this with")
                              : FERRY_OK;
}

static void place(const lab *lab, ferry_binding *binding, size_t *end) {
    *binding = (ferry_binding){lab->block.memory, *end, binding->size, 0};
    *end += align_up(binding->size + lab->device->info.tail_padding + 1,
                     device_binding_alignment(lab->device));
}

/* Returns the size of the block. */
static size_t lay_out(lab *lab) {
    const ferry_region *region = &lab->sample.region;
    size_t end = 0;
    for (size_t at = 0; at < LAB_SLOTS; at++) {
        lab->slots[at].size = lab->size;
        place(lab, &lab->slots[at], &end);
    }
    for (size_t at = 0; lab->has_kernel && at <= region->binding_count; at++) {
        bool workspace = at == region->binding_count;
        lab->bindings[at].size = workspace ? lab->bindings[at].size : region->buffers[at].size;
        place(lab, &lab->bindings[at], &end);
        lab->bindings[at].version = workspace ? 0 : rig_version(&lab->suite->rig);
    }
    return end;
}

/* Each is the kernel's first input, turned by a few more elements. */
static bool make_values(lab *lab) {
    zone *zone = &lab->suite->zone;
    for (size_t at = 0; at < LAB_SLOTS; at++) {
        char *sent = lab->sent[at] = zone_allocate(zone, lab->size, 1);
        lab->got[at] = zone_allocate(zone, lab->size, 1);
        size_t turn = 8 * at % lab->size;
        if (sent && lab->has_kernel) {
            memcpy(sent, (const char *)lab->sample.values[0] + turn, lab->size - turn);
            memcpy(sent + lab->size - turn, lab->sample.values[0], turn);
        } else if (sent) {
            poison(sent, lab->size, at);
        }
    }
    return !zone->failed;
}

static ferry_status set_up(lab *lab, const lab_plan *plan) {
    TRY(find_kernel(lab, plan));
    const ferry_region *region = &lab->sample.region;
    lab->size = lab->has_kernel ? region->buffers[0].size : SIZE_WITHOUT_KERNEL;
    if (!make_values(lab)) {
        return FAIL_MEMORY(lab->error);
    }
    size_t size = lay_out(lab);
    uint64_t capacity = lab->device->info.capacity;
    if (capacity && size > capacity) {
        return FAIL(lab->error, CASE_SKIPPED, "it has too little memory");
    }
    TRY(block_open(&lab->block, lab->device, plan->shared, &lab->suite->zone, size, lab->error));
    (void)lay_out(lab);
    for (size_t at = 0; at < region->binding_count && !region->buffers[at].written; at++) {
        TRY(block_write(&lab->block, &lab->bindings[at], lab->sample.values[at], lab->error));
    }
    for (; device_has_events(lab->device) && lab->event_count < LAB_QUEUES; lab->event_count++) {
        TRY(DEVICE_CALL(lab->device, create_event, lab->error, &lab->events[lab->event_count]));
    }
    return FERRY_OK;
}

ferry_status with_lab(suite *suite, const lab_plan *plan, ferry_status (*run)(lab *lab)) {
    const device *device = suite->device;
    lab lab = {suite, device, .error = suite->error};
    ferry_status status = set_up(&lab, plan);
    status = status == FERRY_OK ? run(&lab) : status;
    ferry_error later;
    ferry_status settled = device_settle(device, status == FERRY_OK ? suite->error : &later);
    while (lab.event_count > 0) {
        device->driver->destroy_event(device->handle, lab.events[--lab.event_count]);
    }
    if (lab.has_kernel) {
        device->driver->release(device->handle, lab.kernel);
    }
    block_close(&lab.block);
    return status == FERRY_OK ? settled : status;
}

/* ---- Work ---- */

/* On the heap, so that a driver that keeps the pointer finds empty bindings, and does no harm. */
static ferry_binding *lend(const lab *lab, const ferry_binding *bindings, size_t count) {
    return zone_copy(&lab->suite->zone, bindings, count * sizeof *bindings);
}

static ferry_status take_back(ferry_binding *lent, size_t count, ferry_status status) {
    for (size_t at = 0; at < count; at++) {
        lent[at] = (ferry_binding){.memory = lent[at].memory};
    }
    return status;
}

ferry_status lab_upload(lab *lab, size_t slot, const void *from) {
    lab->slots[slot].version = rig_version(&lab->suite->rig);
    ferry_binding *lent = lend(lab, &lab->slots[slot], 1);
    return lent ? take_back(lent, 1, DEVICE_CALL(lab->device, upload, lab->error, lent, from))
                : (ferry_status)FAIL_MEMORY(lab->error);
}

ferry_status lab_download(lab *lab, void *to, size_t slot) {
    ferry_binding *lent = lend(lab, &lab->slots[slot], 1);
    return lent ? take_back(lent, 1, DEVICE_CALL(lab->device, download, lab->error, to, lent))
                : (ferry_status)FAIL_MEMORY(lab->error);
}

ferry_status lab_launch(lab *lab, size_t from, size_t to) {
    size_t count = lab->sample.region.binding_count;
    ferry_binding *lent = lend(lab, lab->bindings, count + 1);
    if (!lent) {
        return FAIL_MEMORY(lab->error);
    }
    lab->slots[to].version = rig_version(&lab->suite->rig);
    lent[0] = lab->slots[from];
    lent[count - 1] = lab->slots[to];
    lent[count - 1].size = lab->bindings[count - 1].size;
    return take_back(lent, count + 1,
                     DEVICE_CALL(lab->device, launch, lab->error, lab->kernel, lent, &lent[count]));
}

ferry_status lab_order(lab *lab, ferry_queue earlier, ferry_queue later) {
    return device_order(lab->device, lab->events[earlier], earlier, later, lab->error);
}

ferry_status lab_await(lab *lab, ferry_queue queue) {
    if (!device_has_events(lab->device)) {
        return device_settle(lab->device, lab->error);
    }
    TRY(DEVICE_CALL(lab->device, record_event, lab->error, lab->events[queue], queue));
    return DEVICE_CALL(lab->device, wait_event, lab->error, lab->events[queue]);
}
