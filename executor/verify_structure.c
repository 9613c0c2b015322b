#include "executor/verify.h"

ferry_status verify_slots(const plan *plan, ferry_error *error) {
    for (int32_t memory = 0; memory < plan->devices->count; memory++) {
        size_t end = 0;
        for (size_t at = 0; at < plan->module->variables.count; at++) {
            const ferry_state_info *info = &plan->module->variables.items[at].info;
            if (!(plan->slots[at].memories & device_bit(memory))) {
                continue;
            }
            size_t start = plan->slots[at].offsets[memory];
            if (start < end || start + info->size > plan->state_sizes[memory]) {
                return REJECT(error, "the slot of '%s' on %s overlaps other bytes", info->name,
                              plan->devices->items[memory].name);
            }
            end = start + info->size;
        }
    }
    return FERRY_OK;
}

static bool same_operands(const region *region, const ferry_operand *given,
                          const ferry_operand *meant, size_t count) {
    bool same = true;
    for (size_t at = 0; same && at < count; at++) {
        same = (size_t)given[at].buffer < region->described.buffer_count &&
               region->tensors[given[at].buffer] == meant[at].buffer &&
               given[at].type == meant[at].type && given[at].offset == meant[at].offset &&
               shape_equal(&given[at].shape, &meant[at].shape);
        for (int axis = 0; same && axis < given[at].shape.rank; axis++) {
            same = given[at].strides[axis] == meant[at].strides[axis];
        }
    }
    return same;
}

static bool stays_within(const ferry_operand *operand, size_t size) {
    int64_t low = operand->offset;
    int64_t high = operand->offset;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t span = (operand->shape.dims[axis] - 1) * operand->strides[axis];
        *(span < 0 ? &low : &high) += span;
    }
    return operand_size(operand) == 0 ||
           (low >= 0 && (size_t)(high + 1) * ferry_type_size(operand->type) <= size);
}

typedef enum buffer_state {
    BUFFER_EMPTY,
    BUFFER_FILLED,
    BUFFER_OVERWRITTEN
} buffer_state;

static ferry_status check_overwrite(const region *region, const graph_node *node,
                                    const ferry_node *given, size_t output, ferry_error *error) {
    const ferry_operand *result = &given->outputs[output];
    int32_t taken = region->described.buffers[result->buffer].overwrites;
    for (size_t at = 0; at < given->input_count; at++) {
        const ferry_operand *input = &given->inputs[at];
        bool allowed = node->op->traits & OP_ELEMENTWISE
                           ? shape_equal(&input->shape, &result->shape)
                           : node->op->overwrites[output] == at + 1;
        if (input->buffer == taken && !(allowed && input->offset == 0 && operand_is_dense(input) &&
                                        operand_size(input) == operand_size(result))) {
            return REJECT(error, "%s overwrites its input %zu while it still needs it", node->name,
                          at);
        }
    }
    return FERRY_OK;
}

static ferry_status check_node(const region *region, const graph_node *node,
                               const ferry_node *given, buffer_state *states, ferry_error *error) {
    const ferry_buffer *buffers = region->described.buffers;
    if (node->device != region->device || given->op != node->op->name ||
        given->attributes != node->attributes || given->input_count != node->input_count ||
        given->output_count != node->output_count ||
        !same_operands(region, given->inputs, node->inputs, node->input_count) ||
        !same_operands(region, given->outputs, node->outputs, node->output_count)) {
        return REJECT(error, "the region of %s does not describe it", node->name);
    }
    for (size_t at = 0; at < given->input_count; at++) {
        int32_t buffer = given->inputs[at].buffer;
        if (states[buffer] != BUFFER_FILLED ||
            !stays_within(&given->inputs[at], buffers[buffer].size)) {
            return REJECT(error, "input %zu of %s is not there when it runs", at, node->name);
        }
    }
    for (size_t at = 0; at < given->output_count; at++) {
        int32_t buffer = given->outputs[at].buffer;
        if (states[buffer] != BUFFER_EMPTY ||
            operand_size(&given->outputs[at]) != buffers[buffer].size) {
            return REJECT(error, "output %zu of %s has no buffer of its own", at, node->name);
        }
        TRY(check_overwrite(region, node, given, at, error));
        states[buffer] = BUFFER_FILLED;
        if (buffers[buffer].overwrites >= 0) {
            states[buffers[buffer].overwrites] = BUFFER_OVERWRITTEN;
        }
    }
    return FERRY_OK;
}

static ferry_status check_region(const entry_plan *entry, const region *region,
                                 buffer_state *states, ferry_error *error) {
    const ferry_region *described = &region->described;
    const graph_node *nodes = &entry->graph->nodes.items[region->first_node];
    for (size_t at = 0; at < described->buffer_count; at++) {
        bool given = at < described->binding_count && !described->buffers[at].written;
        states[at] = given ? BUFFER_FILLED : BUFFER_EMPTY;
    }
    for (size_t at = 0; at < described->node_count; at++) {
        TRY(check_node(region, &nodes[at], described->nodes[at], states, error));
    }
    for (size_t at = 0; at < described->buffer_count; at++) {
        const graph_tensor *tensor = &entry->graph->tensors.items[region->tensors[at]];
        if (states[at] == BUFFER_EMPTY || described->buffers[at].size != tensor->size) {
            return REJECT(error, "the region of %s does not compute '%s'", nodes->name,
                          tensor->name);
        }
    }
    return FERRY_OK;
}

/* Two bindings of a launch may share bytes only if both are read, or as the region declares. */
static bool bindings_agree(const entry_plan *entry, const plan_action *action) {
    const region *region = &entry->regions.items[action->item];
    size_t count = region->described.binding_count;
    bool agree =
        action->access_count == count + 1 && action->device == region->device &&
        action->accesses[count].written &&
        entry->buffers.items[action->accesses[count].buffer].size >= region->workspace_size;
    for (size_t at = 0; agree && at < count; at++) {
        const ferry_buffer *binding = &region->described.buffers[at];
        const plan_buffer *buffer = &entry->buffers.items[action->accesses[at].buffer];
        agree = buffer->size == binding->size && action->accesses[at].written == binding->written;
        if (agree && binding->overwrites >= 0) {
            const plan_buffer *taken =
                &entry->buffers.items[action->accesses[binding->overwrites].buffer];
            agree = taken->offset == buffer->offset && taken->size == buffer->size;
        }
    }
    return agree;
}

static ferry_status check_action(const plan *plan, const entry_plan *entry, size_t index,
                                 ferry_error *error) {
    const plan_action *action = &entry->actions.items[index];
    if (action->kind == ACTION_LAUNCH && !bindings_agree(entry, action)) {
        return REJECT(error, "action %zu does not bind what its region declares", index);
    }
    for (size_t at = 0; at < action->access_count; at++) {
        const plan_buffer *buffer = &entry->buffers.items[action->accesses[at].buffer];
        bool on_host = (action->kind == ACTION_UPLOAD && at == 0) ||
                       (action->kind == ACTION_DOWNLOAD && at == 1);
        int32_t memory = on_host ? plan->devices->cpu : action->device;
        const ferry_device_info *info = &plan->devices->items[memory].info;
        size_t alignment = info->buffer_alignment ? info->buffer_alignment : 1;
        if (buffer->memory != memory || buffer->offset % alignment != 0 ||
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
    buffer_state *states = ZONE_ARRAY(scratch, buffer_state, entry->graph->tensors.count);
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
