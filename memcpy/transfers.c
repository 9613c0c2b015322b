/* The actions of a step. A tensor crosses to each memory that wants it once, and leaves as soon as
 * it is made. Only an upload of what another accelerator or an all-reduce made is put off until it
 * is needed, since the host has to wait for that before it can issue it. */
#include "memcpy/passes.h"

#include <stdlib.h>

enum {
    NEARBY_LAUNCHES = 8 /* a streamed constant stays for one that comes within so many */
};

typedef struct transfers {
    const plan *plan;
    entry_plan *entry;
    zone *zone;
    int32_t host;
    device_mask uploads_late;
    /* For each tensor. */
    device_mask *wanted;
    bool *fetched;
    const int32_t *first_readers;
    int32_t *last_streamed; /* the last region that it has been streamed for */
    int32_t *buffers;       /* one for each device, or -1 */
    plan_access *accesses;  /* scratch for one launch */
    uint64_t *results;      /* likewise */
} transfers;

static int32_t *buffer_of(const transfers *pass, int32_t tensor, int32_t memory) {
    return &pass->buffers[(size_t)tensor * (size_t)pass->plan->devices->count + (size_t)memory];
}

/* A failure to allocate leaves its mark in the zone, which is checked before indices are used. */
static int32_t add_buffer(const transfers *pass, plan_buffer buffer) {
    (void)VECTOR_PUSH(pass->zone, &pass->entry->buffers, buffer);
    return (int32_t)pass->entry->buffers.count - 1;
}

static int32_t hold(const transfers *pass, int32_t tensor, int32_t memory, int32_t takes) {
    const plan_tensor *held = &pass->entry->tensors.items[tensor];
    int32_t variable = held->variable >= 0 ? held->variable : held->becomes;
    plan_buffer buffer = {memory, tensor, variable, variable < 0 ? takes : -1, .size = held->size};
    return *buffer_of(pass, tensor, memory) = add_buffer(pass, buffer);
}

static void add_action(const transfers *pass, action_kind kind, int32_t device, int32_t item,
                       const plan_access *accesses, size_t count) {
    plan_action action = {.kind = kind,
                          .device = device,
                          .item = item,
                          .collective =
                              kind == ACTION_LAUNCH && pass->entry->regions.items[item].collective,
                          .accesses = zone_copy(pass->zone, accesses, count * sizeof *accesses),
                          .access_count = count};
    (void)VECTOR_PUSH(pass->zone, &pass->entry->actions, action);
}

static void add_copy(const transfers *pass, int32_t tensor, int32_t from, int32_t to) {
    traffic_kind traffic = TRAFFIC_INTERNAL;
    const plan_tensor *carried = &pass->entry->tensors.items[tensor];
    if (carried->carries_input) {
        traffic = TRAFFIC_FEED;
    } else if (to == pass->host && (pass->fetched[tensor] || carried->carries_output)) {
        traffic = TRAFFIC_FETCH;
    }
    plan_access accesses[] = {{*buffer_of(pass, tensor, from), false},
                              {hold(pass, tensor, to, -1), true}};
    add_action(pass, to == pass->host ? ACTION_DOWNLOAD : ACTION_UPLOAD,
               to == pass->host ? from : to, (int32_t)traffic, accesses, COUNT_OF(accesses));
}

/* Uploads the tensor, which the host has, to those of the memories that lack it. */
static void spread(const transfers *pass, int32_t tensor, device_mask memories) {
    for (int32_t memory = 0; memory < pass->host; memory++) {
        if (memories & device_bit(memory) && *buffer_of(pass, tensor, memory) < 0) {
            add_copy(pass, tensor, pass->host, memory);
        }
    }
}

static void send(const transfers *pass, int32_t tensor, int32_t from) {
    if (from == pass->host) {
        spread(pass, tensor, pass->wanted[tensor]);
    } else if (pass->wanted[tensor] & ~device_bit(from)) {
        add_copy(pass, tensor, from, pass->host);
    }
}

static int compare_keys(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The results of one launch leave in the order in which they are needed. */
static void send_results(const transfers *pass, const plan_region *region, int32_t memory) {
    size_t count = 0;
    for (size_t at = 0; at < region->described.binding_count; at++) {
        int32_t tensor = region->tensors[at];
        if (region->described.buffers[at].written) {
            pass->results[count++] =
                (uint64_t)(uint32_t)pass->first_readers[tensor] << 32 | (uint32_t)tensor;
        }
    }
    qsort(pass->results, count, sizeof *pass->results, compare_keys);
    for (size_t at = 0; at < count; at++) {
        send(pass, (int32_t)(uint32_t)pass->results[at], memory);
    }
}

/* The buffer from which a region reads a streamed constant. A new one is filled here. */
static int32_t stream(const transfers *pass, size_t index, size_t binding) {
    const plan_region *region = &pass->entry->regions.items[index];
    int32_t tensor = region->tensors[binding];
    int32_t memory = memory_of(pass->plan->devices, region->device);
    int32_t *buffer = buffer_of(pass, tensor, memory);
    byte_span span = plan_streamed_span(pass->plan, region, binding);
    plan_buffer part = {pass->host, tensor, -1, -1, 0, span.end - span.first, span.first};
    const plan_buffer *held =
        *buffer < 0 || pass->zone->failed ? NULL : &pass->entry->buffers.items[*buffer];
    if (!held || (int32_t)index - pass->last_streamed[tensor] > NEARBY_LAUNCHES ||
        held->first > span.first || held->first + held->size < span.end) {
        plan_access accesses[2] = {{ *buffer = add_buffer(pass, part), true}};
        add_action(pass, ACTION_READ, pass->host, 0, accesses, 1);
        if (memory != pass->host) {
            part.memory = memory;
            accesses[0].written = false;
            accesses[1] = (plan_access){ *buffer = add_buffer(pass, part), true};
            add_action(pass, ACTION_UPLOAD, memory, TRAFFIC_INTERNAL, accesses, 2);
        }
    }
    pass->last_streamed[tensor] = (int32_t)index;
    return *buffer;
}

/* Uploads the constants of the device's next launch that has any, to overlap with this one. */
static void stream_ahead(const transfers *pass, size_t index) {
    const plan_region *regions = pass->entry->regions.items;
    bool found = false;
    for (size_t next = index + 1; !found && next < pass->entry->regions.count; next++) {
        for (size_t at = 0; at < regions[next].described.binding_count; at++) {
            if (regions[next].device == regions[index].device &&
                plan_home(&regions[next], at) == HOME_STREAMED) {
                (void)stream(pass, next, at);
                found = true;
            }
        }
    }
}

static void add_launch(const transfers *pass, size_t index) {
    plan_access *accesses = pass->accesses;
    const plan_region *region = &pass->entry->regions.items[index];
    const ferry_buffer *bindings = region->described.buffers;
    size_t count = region->described.binding_count;
    int32_t memory = memory_of(pass->plan->devices, region->device);
    bool streams = false;
    for (size_t at = 0; at < count; at++) {
        int32_t tensor = region->tensors[at];
        if (bindings[at].written) {
            int32_t takes = bindings[at].overwrites;
            accesses[at] = (plan_access){
                hold(pass, tensor, memory, takes < 0 ? -1 : accesses[takes].buffer), true};
        } else if (plan_home(region, at) == HOME_STREAMED) {
            accesses[at] = (plan_access){stream(pass, index, at), false};
            streams = true;
        } else if (plan_binds_constant(region, at)) {
            accesses[at] = (plan_access){
                add_buffer(pass, (plan_buffer){memory, -1, -1, -1, .size = 0}), false};
        } else {
            spread(pass, tensor, device_bit(memory));
            accesses[at] = (plan_access){*buffer_of(pass, tensor, memory), false};
        }
    }
    if (streams && memory != pass->host && !(pass->uploads_late & device_bit(memory))) {
        stream_ahead(pass, index);
    }
    plan_buffer workspace = {memory, -1, -1, -1, .size = region->workspace_size};
    accesses[count] = (plan_access){add_buffer(pass, workspace), true};
    add_action(pass, ACTION_LAUNCH, region->device, (int32_t)index, accesses, count + 1);
    /* To send on a collective's result now would be to wait for it. */
    if (!region->collective) {
        send_results(pass, region, memory);
    }
}

static void begin_step(const transfers *pass) {
    const entry_plan *entry = pass->entry;
    for (size_t at = 0; at < entry->residences.count; at++) {
        const plan_residence *residence = &entry->residences.items[at];
        pass->wanted[residence->after] |= residence->holds;
        for (int32_t memory = 0; memory <= pass->host; memory++) {
            if (residence->needs & device_bit(memory)) {
                (void)hold(pass, residence->before, memory, -1);
            }
        }
    }
    for (size_t at = 0; at < entry->outputs.count; at++) {
        pass->fetched[entry->outputs.items[at].operand.buffer] = true;
    }
    for (int32_t input = 0; (size_t)input < entry->inputs.count; input++) {
        if (pass->wanted[input]) {
            plan_access access = {hold(pass, input, pass->host, -1), true};
            add_action(pass, ACTION_FEED, pass->host, input, &access, 1);
            send(pass, input, pass->host);
        }
    }
}

static void end_step(const transfers *pass) {
    const entry_plan *entry = pass->entry;
    for (size_t at = 0; at < entry->residences.count; at++) {
        spread(pass, entry->residences.items[at].after, entry->residences.items[at].holds);
    }
    for (size_t at = 0; at < entry->outputs.count; at++) {
        int32_t tensor = entry->outputs.items[at].operand.buffer;
        plan_access access = {*buffer_of(pass, tensor, pass->host), false};
        add_action(pass, ACTION_FETCH, pass->host, (int32_t)at, &access, 1);
    }
}

ferry_status plan_transfers(plan *plan, entry_plan *entry, device_mask uploads_late, zone *scratch,
                            ferry_error *error) {
    size_t count = entry->tensors.count;
    transfers pass = {.plan = plan,
                      .entry = entry,
                      .zone = &plan->zone,
                      .host = plan->devices->cpu,
                      .uploads_late = uploads_late,
                      .last_streamed = ZONE_ARRAY(scratch, int32_t, count),
                      .wanted = plan_readers(plan, entry, scratch),
                      .fetched = ZONE_ARRAY(scratch, bool, count),
                      .buffers = zone_indices(scratch, count * (size_t)plan->devices->count),
                      .first_readers = plan_first_readers(plan, entry, ~(device_mask)0, scratch),
                      .accesses = ZONE_ARRAY(scratch, plan_access, count + 1),
                      .results = ZONE_ARRAY(scratch, uint64_t, count)};
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    begin_step(&pass);
    for (size_t at = 0; at < entry->regions.count; at++) {
        add_launch(&pass, at);
    }
    end_step(&pass);
    return pass.zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
