#include "executor/verify.h"

#include <stdlib.h>

typedef struct slot {
    size_t start;
    const ferry_state_info *info;
} slot;

static int compare_slots(const void *a, const void *b) {
    return (((const slot *)a)->start > ((const slot *)b)->start) -
           (((const slot *)a)->start < ((const slot *)b)->start);
}

ferry_status verify_slots(const plan *plan, zone *scratch, ferry_error *error) {
    slot *slots = ZONE_ARRAY(scratch, slot, plan->variables.count);
    for (int32_t memory = 0; slots && memory < plan->devices->count; memory++) {
        size_t count = 0;
        for (size_t at = 0; at < plan->variables.count; at++) {
            const ferry_state_info *info = &plan->variables.items[at].info;
            if (info->size && plan->variables.items[at].memories & device_bit(memory)) {
                slots[count++] = (slot){plan->variables.items[at].offsets[memory], info};
            }
        }
        qsort(slots, count, sizeof *slots, compare_slots);
        for (size_t at = 0; at < count; at++) {
            size_t end = at + 1 < count ? slots[at + 1].start : plan->state_sizes[memory];
            if (slots[at].start + slots[at].info->size > end || slots[at].start % plan->alignment) {
                return REJECT(error, "the slot of '%s' on %s overlaps other bytes",
                              slots[at].info->name, plan->devices->items[memory].name);
            }
        }
    }
    return slots ? FERRY_OK : FAIL_MEMORY(error);
}

static bool stays_within(const ferry_operand *operand, size_t first, size_t size) {
    int64_t low = operand->offset;
    int64_t high = operand->offset;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t span = (operand->shape.dims[axis] - 1) * operand->strides[axis];
        *(span < 0 ? &low : &high) += span;
    }
    return operand_size(operand) == 0 ||
           (low >= 0 && (size_t)low * ferry_type_size(operand->type) >= first &&
            (size_t)(high + 1) * ferry_type_size(operand->type) - first <= size);
}

typedef enum buffer_state {
    BUFFER_EMPTY,
    BUFFER_FILLED,
    BUFFER_OVERWRITTEN
} buffer_state;

static ferry_status check_overwrite(const plan_region *region, const plan_node *node, size_t output,
                                    ferry_error *error) {
    const ferry_node *given = &node->described;
    const ferry_operand *result = &given->outputs[output];
    int32_t taken = region->described.buffers[result->buffer].overwrites;
    bool chained = region->described.fusion == FERRY_FUSION_CHANNELS && output == 0;
    for (size_t at = 0; at < given->input_count; at++) {
        const ferry_operand *input = &given->inputs[at];
        bool allowed = node->elementwise || chained ? shape_equal(&input->shape, &result->shape)
                                                    : node->overwrites[output] == at + 1;
        if (input->buffer == taken && !(allowed && input->offset == 0 && operand_is_dense(input) &&
                                        operand_size(input) == operand_size(result))) {
            return REJECT(error, "%s overwrites its input %zu while it still needs it", given->name,
                          at);
        }
    }
    return FERRY_OK;
}

static ferry_status check_node(const plan_region *region, const plan_node *node,
                               buffer_state *states, ferry_error *error) {
    const ferry_node *given = &node->described;
    const ferry_buffer *buffers = region->described.buffers;
    for (size_t at = 0; at < given->input_count; at++) {
        int32_t buffer = given->inputs[at].buffer;
        if ((size_t)buffer >= region->described.buffer_count || states[buffer] != BUFFER_FILLED ||
            !stays_within(&given->inputs[at], 0, buffers[buffer].size)) {
            return REJECT(error, "input %zu of %s is not there when it runs", at, given->name);
        }
    }
    for (size_t at = 0; at < given->output_count; at++) {
        int32_t buffer = given->outputs[at].buffer;
        if ((size_t)buffer >= region->described.buffer_count || states[buffer] != BUFFER_EMPTY ||
            operand_size(&given->outputs[at]) != buffers[buffer].size) {
            return REJECT(error, "output %zu of %s has no buffer of its own", at, given->name);
        }
        TRY(check_overwrite(region, node, at, error));
        states[buffer] = BUFFER_FILLED;
        if (buffers[buffer].overwrites >= 0) {
            states[buffers[buffer].overwrites] = BUFFER_OVERWRITTEN;
        }
    }
    return FERRY_OK;
}

/* Only an update may run in chunks. Each operand is then a scalar, or all of a chunk. */
static bool chunks_agree(const entry_plan *entry, const plan_region *region) {
    const ferry_node *node = region->described.nodes[0];
    bool agree = plan_is_one_update(region, &entry->nodes.items[region->first_node]);
    for (size_t at = 0; at < node->input_count + node->output_count; at++) {
        const ferry_operand *operand =
            at < node->input_count ? &node->inputs[at] : &node->outputs[at - node->input_count];
        agree &= plan_binds_chunk(entry, region, (size_t)operand->buffer)
                     ? operand_is_dense(operand) &&
                           shape_equal(&operand->shape, &node->outputs->shape) &&
                           operand_size(operand) == region->described.buffers[operand->buffer].size
                     : ferry_shape_count(&operand->shape) == 1;
    }
    return agree;
}

static ferry_status check_region(const entry_plan *entry, const plan_region *region,
                                 buffer_state *states, ferry_error *error) {
    const ferry_region *described = &region->described;
    const plan_node *nodes = &entry->nodes.items[region->first_node];
    for (size_t at = 0; at < described->buffer_count; at++) {
        bool given = at < described->binding_count && !described->buffers[at].written;
        states[at] = given ? BUFFER_FILLED : BUFFER_EMPTY;
    }
    for (size_t at = 0; at < described->node_count; at++) {
        TRY(check_node(region, &nodes[at], states, error));
    }
    for (size_t at = 0; at < described->buffer_count; at++) {
        const plan_tensor *tensor = &entry->tensors.items[region->tensors[at]];
        bool whole = plan_binds_chunk(entry, region, at)
                         ? chunks_agree(entry, region)
                         : described->buffers[at].size == tensor->size;
        if (states[at] == BUFFER_EMPTY || !whole) {
            return REJECT(error, "the region of %s does not compute '%s'", nodes->described.name,
                          tensor->name);
        }
    }
    return FERRY_OK;
}

/* Only such a variable's source is its value, and only its file is guarded during a step. */
static bool may_stream(const plan *plan, const entry_plan *entry, int32_t tensor) {
    int32_t variable = tensor < 0 ? -1 : entry->tensors.items[tensor].variable;
    const plan_variable *origin =
        variable < 0 ? NULL : &plan->variables.items[plan_origin(plan, variable)];
    return origin && origin->constant && origin->slotless && origin->streams;
}

static bool stream_agrees(const plan *plan, const entry_plan *entry, const plan_region *region,
                          size_t binding, const plan_buffer *buffer) {
    if (!may_stream(plan, entry, region->tensors[binding])) {
        return false;
    }
    if (plan_home(region, binding) == HOME_LOOKED_UP) {
        return plan_may_look_up(plan, entry, region, binding);
    }
    bool agrees = region->device == plan->devices->cpu ||
                  (!buffer->first && buffer->size == region->described.buffers[binding].size);
    for (size_t index = 0; index < region->described.node_count; index++) {
        const ferry_node *node = region->described.nodes[index];
        for (size_t at = 0; at < node->input_count; at++) {
            agrees &= (size_t)node->inputs[at].buffer != binding ||
                      stays_within(&node->inputs[at], buffer->first, buffer->size);
        }
    }
    return agrees;
}

static bool read_agrees(const plan *plan, const entry_plan *entry, const plan_action *action) {
    const plan_buffer *buffer = &entry->buffers.items[action->accesses->buffer];
    if (action->device != plan->devices->cpu || !may_stream(plan, entry, buffer->tensor)) {
        return false;
    }
    const plan_tensor *tensor = &entry->tensors.items[buffer->tensor];
    return buffer->first % HEAP_ALIGNMENT == 0 && buffer->first <= tensor->size &&
           buffer->size <= tensor->size - buffer->first &&
           !(buffer->size &
             (ferry_type_size(plan->variables.items[tensor->variable].info.type) - 1));
}

/* Two bindings of a launch may share bytes only if both are read, or as the region declares. */
static bool bindings_agree(const plan *plan, const entry_plan *entry, const plan_action *action) {
    const plan_region *region = &entry->regions.items[action->item];
    size_t count = region->described.binding_count;
    /* A launch takes the same chunk of all its tensors. */
    const plan_buffer *chunk = NULL;
    bool agree =
        action->access_count == count + 1 && action->device == region->device &&
        action->chunks == region->chunks && action->collective == region->collective &&
        action->accesses[count].written &&
        entry->buffers.items[action->accesses[count].buffer].size >= region->workspace_size;
    for (size_t at = 0; agree && at < count; at++) {
        const ferry_buffer *binding = &region->described.buffers[at];
        const plan_buffer *buffer = &entry->buffers.items[action->accesses[at].buffer];
        int32_t variable = entry->tensors.items[region->tensors[at]].variable;
        bool chunked = plan_binds_chunk(entry, region, at);
        chunk = chunked && !chunk ? buffer : chunk;
        agree = action->accesses[at].written == binding->written &&
                (plan_binds_constant(region, at)
                     ? !chunked && variable >= 0 && plan->variables.items[variable].constant
                     : buffer->size == binding->size &&
                           buffer->first == (chunked ? chunk->first : 0)) &&
                (!plan_binds_stream(region, at) || stream_agrees(plan, entry, region, at, buffer));
        if (agree && binding->overwrites >= 0) {
            const plan_buffer *taken =
                &entry->buffers.items[action->accesses[binding->overwrites].buffer];
            agree = taken->offset == buffer->offset && taken->size == buffer->size;
        }
    }
    return agree;
}

/* A transfer of several copies also moves what lies between them, which must be padding alone. It
 * starts after the waits of its first copy, and nothing can wait for a part of it. */
static bool transfers_agree(const plan *plan, const entry_plan *entry, size_t index) {
    const plan_action *action = &entry->actions.items[index];
    bool agree = true;
    for (size_t at = 0; at < action->waits.count; at++) {
        agree &= !entry->actions.items[action->waits.items[at]].joins_next;
    }
    if (!action->joins_next) {
        return agree;
    }
    agree &= index + 1 < entry->actions.count && action_is_transfer(action) &&
             action[1].kind == action->kind && action[1].device == action->device &&
             action[1].late == action->late;
    for (size_t end = 0; agree && end < 2; end++) {
        const plan_buffer *buffer = &entry->buffers.items[action->accesses[end].buffer];
        size_t next = entry->buffers.items[action[1].accesses[end].buffer].offset;
        agree = next >= buffer->offset + buffer->size &&
                next - buffer->offset - buffer->size < plan->alignment;
    }
    return agree;
}

static ferry_status check_action(const plan *plan, const entry_plan *entry, size_t index,
                                 ferry_error *error) {
    const plan_action *action = &entry->actions.items[index];
    if (action->kind == ACTION_LAUNCH && !bindings_agree(plan, entry, action)) {
        return REJECT(error, "action %zu does not bind what its region declares", index);
    }
    if (action->kind == ACTION_READ && !read_agrees(plan, entry, action)) {
        return REJECT(error, "action %zu reads what is no part of a constant that streams", index);
    }
    bool updates = action->kind == ACTION_LAUNCH && action->device == plan->devices->cpu;
    if (action->late && !(entry->overlaps && (updates || action->kind == ACTION_UPLOAD))) {
        return REJECT(error, "action %zu cannot be left to the next step", index);
    }
    if (!transfers_agree(plan, entry, index)) {
        return REJECT(error, "action %zu breaks a transfer of several copies", index);
    }
    for (size_t at = 0; at < action->access_count; at++) {
        const plan_buffer *buffer = &entry->buffers.items[action->accesses[at].buffer];
        bool on_host = (action->kind == ACTION_UPLOAD && at == 0) ||
                       (action->kind == ACTION_DOWNLOAD && at == 1);
        int32_t memory = on_host ? plan->devices->cpu : memory_of(plan->devices, action->device);
        const ferry_device_info *info =
            &plan->devices->items[on_host ? memory : action->device].info;
        if (buffer->memory != memory || buffer->offset % plan->alignment != 0 ||
            info->buffer_alignment > plan->alignment ||
            (buffer->size &&
             buffer->offset + buffer->size + info->tail_padding > plan->block_sizes[memory])) {
            return REJECT(error, "buffer %zu of action %zu is misaligned, or not in %s's memory",
                          at, index, plan->devices->items[memory].name);
        }
    }
    return FERRY_OK;
}

ferry_status verify_structure(const plan *plan, const entry_plan *entry, zone *scratch,
                              ferry_error *error) {
    buffer_state *states = ZONE_ARRAY(scratch, buffer_state, entry->tensors.count);
    if (!states) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < entry->regions.count; at++) {
        TRY(check_region(entry, &entry->regions.items[at], states, error));
    }
    for (size_t at = 0; at < entry->actions.count; at++) {
        TRY(check_action(plan, entry, at, error));
    }
    return FERRY_OK;
}
