/* A large parameter that the host updates makes its round trip in chunks. The first chunks are then
 * on their way back while the last of the gradient still comes down, so both directions of the link
 * work at once. An update works element by element, so one kernel serves every chunk. */
#include "memcpy/passes.h"

enum {
    LEAST_CHUNK = 512 << 10, /* bytes; for less, a copy's fixed cost would show */
    MOST_CHUNKS = 8,
    GRADIENT = 1 /* among an update's inputs */
};

/* ---- Before the regions are prepared ---- */

static bool is_scalar(const ferry_operand *operand) {
    return ferry_shape_count(&operand->shape) == 1;
}

static bool fills_its_buffer(const plan_region *region, const ferry_operand *operand, size_t size) {
    return !operand->constant && !operand->offset && operand_is_dense(operand) &&
           operand_size(operand) == size && region->described.buffers[operand->buffer].size == size;
}

static bool may_be_chunked(const plan_region *region, const plan_node *node) {
    const ferry_node *update = &node->described;
    size_t size = operand_size(update->outputs);
    bool may = plan_is_one_update(region, node);
    for (size_t at = 0; may && at < update->input_count; at++) {
        const ferry_operand *input = &update->inputs[at];
        may = is_scalar(input) ? region->described.buffers[input->buffer].size != size
                               : fills_its_buffer(region, input, size);
    }
    return may;
}

/* The gradient comes straight from a device that copies both ways while it computes, and the
 * parameter returns there. */
static bool makes_round_trip(const plan *plan, const entry_plan *entry, const plan_node *node,
                             const device_mask *readers) {
    const ferry_operand *inputs = node->described.inputs;
    int32_t maker = entry->tensors.items[plan_node_tensor(entry, node, &inputs[GRADIENT])].producer;
    int32_t far =
        maker < 0 ? plan->devices->cpu : plan_node_device(entry, &entry->nodes.items[maker]);
    return memory_of(plan->devices, far) != plan->devices->cpu &&
           plan->devices->items[far].driver->create_event &&
           readers[plan_node_tensor(entry, node, inputs)] & device_bit(far);
}

/* Chunks are equal, and each is aligned. */
static size_t count_chunks(const plan *plan, size_t size) {
    size_t count = size / LEAST_CHUNK < MOST_CHUNKS ? size / LEAST_CHUNK : MOST_CHUNKS;
    while (count > 1 && size % (count * plan_alignment(plan->devices))) {
        count--;
    }
    return count;
}

/* Other nodes share the list, so this makes another. */
static const ferry_operand *shorten(zone *zone, const ferry_operand *operands, size_t count,
                                    size_t chunks) {
    ferry_operand *own = zone_copy(zone, operands, count * sizeof *own);
    for (size_t at = 0; own && at < count; at++) {
        if (!is_scalar(&own[at])) {
            own[at] = operand_dense(
                own[at].type, &FERRY_SHAPE(ferry_shape_count(&own[at].shape) / (int64_t)chunks));
            own[at].buffer = operands[at].buffer;
        }
    }
    return own;
}

static void describe_one_chunk(zone *zone, plan_region *region, ferry_node *update, size_t chunks) {
    size_t size = operand_size(update->outputs), count = region->described.buffer_count;
    ferry_buffer *buffers = zone_copy(zone, region->described.buffers, count * sizeof *buffers);
    for (size_t at = 0; buffers && at < count; at++) {
        buffers[at].size /= buffers[at].size == size ? chunks : 1;
    }
    region->described.buffers = buffers;
    region->chunks = (uint8_t)chunks;
    update->inputs = shorten(zone, update->inputs, update->input_count, chunks);
    update->outputs = shorten(zone, update->outputs, update->output_count, chunks);
}

ferry_status plan_choose_chunks(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error) {
    const device_mask *readers = plan->devices->cpu ? plan_readers(plan, entry, scratch) : NULL;
    for (size_t at = 0; readers && at < entry->regions.count && !plan->zone.failed; at++) {
        plan_region *region = &entry->regions.items[at];
        plan_node *node = &entry->nodes.items[region->first_node];
        if (region->device != plan->devices->cpu || !may_be_chunked(region, node) ||
            !makes_round_trip(plan, entry, node, readers)) {
            continue;
        }
        const ferry_operand *parameter = node->described.inputs;
        int32_t variable = entry->tensors.items[plan_node_tensor(entry, node, parameter)].variable;
        size_t chunks = count_chunks(plan, operand_size(parameter));
        if (variable >= 0 && chunks > 1) {
            describe_one_chunk(&plan->zone, region, &node->described, chunks);
        }
    }
    return scratch->failed || plan->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* ---- Once the buffers have their offsets ---- */

/* The action on one chunk of each buffer that holds a tensor of `size` bytes. */
static plan_action chunk_of(zone *zone, entry_plan *entry, plan_action action, size_t size,
                            uint8_t chunks, size_t chunk) {
    action.chunks = chunks;
    action.accesses =
        zone_copy(zone, action.accesses, action.access_count * sizeof *action.accesses);
    for (size_t at = 0; action.accesses && at < action.access_count; at++) {
        plan_buffer part = entry->buffers.items[action.accesses[at].buffer];
        if (part.tensor >= 0 && part.size == size) {
            part.size /= chunks;
            part.first = chunk * part.size;
            part.offset += part.first;
            action.accesses[at].buffer = (int32_t)entry->buffers.count;
            (void)VECTOR_PUSH(zone, &entry->buffers, part);
        }
    }
    return action;
}

/* For each tensor, the chunks in which an update reads or writes it, or 0. */
static uint8_t *find_chunked_tensors(const entry_plan *entry, zone *scratch) {
    uint8_t *chunks = NULL;
    for (size_t index = 0; index < entry->regions.count; index++) {
        const plan_region *region = &entry->regions.items[index];
        for (size_t at = 0; region->chunks && at < region->described.binding_count; at++) {
            chunks = chunks ? chunks : ZONE_ARRAY(scratch, uint8_t, entry->tensors.count);
            if (chunks && plan_binds_chunk(entry, region, at)) {
                chunks[region->tensors[at]] = region->chunks;
            }
        }
    }
    return chunks;
}

/* The tensor that decides whether the action is chunked, or -1. */
static int32_t subject_of(const entry_plan *entry, const plan_action *action) {
    if (action_is_transfer(action)) {
        return entry->buffers.items[action->accesses->buffer].tensor;
    }
    const plan_region *region =
        action->kind == ACTION_LAUNCH ? &entry->regions.items[action->item] : NULL;
    return region && region->chunks ? region->tensors[region->described.nodes[0]->outputs->buffer]
                                    : -1;
}

ferry_status plan_split_chunks(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error) {
    const uint8_t *chunks = find_chunked_tensors(entry, scratch);
    if (!chunks) {
        return scratch->failed ? FAIL_MEMORY(error) : FERRY_OK;
    }
    zone *zone = &plan->zone;
    const plan_action *first = entry->actions.items, *last = first + entry->actions.count;
    entry->actions = (action_vector){0};
    for (const plan_action *end = first; first < last && !zone->failed; first = end) {
        int32_t tensor = subject_of(entry, end++);
        if (tensor < 0 || !chunks[tensor]) {
            (void)VECTOR_PUSH(zone, &entry->actions, *first);
            continue;
        }
        /* An update takes turns with the uploads of its result. */
        while (first->kind == ACTION_LAUNCH && end < last && end->kind == ACTION_UPLOAD &&
               end->late == first->late && subject_of(entry, end) == tensor) {
            end++;
        }
        for (size_t chunk = 0; chunk < chunks[tensor]; chunk++) {
            for (const plan_action *action = first; action < end; action++) {
                plan_action part = chunk_of(zone, entry, *action, entry->tensors.items[tensor].size,
                                            chunks[tensor], chunk);
                (void)VECTOR_PUSH(zone, &entry->actions, part);
            }
        }
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
