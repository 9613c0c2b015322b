/* Computing values that depend on constants alone. */
#include "graph/program.h"

static const void *known_buffer(const ferry_entry *entry, const value_cache *cache,
                                int32_t buffer) {
    const void *data = entry->values.items[buffer].data;
    return data ? data : cache->items[buffer];
}

/* Runs a node whose inputs are known. */
static ferry_status run_node(const ferry_entry *entry, const entry_node *node, zone *zone,
                             value_cache *cache, ferry_error *error) {
    size_t count = node->input_count + 1 + node->op->extra_outputs;
    ferry_operand *operands = ZONE_ARRAY(zone, ferry_operand, count);
    void **buffers = ZONE_ARRAY(zone, void *, count);
    for (size_t at = 0; at < count && !zone->failed; at++) {
        bool input = at < node->input_count;
        int32_t value =
            input ? node->inputs[at] : node->first_output + (int32_t)(at - node->input_count);
        operands[at] = value_operand(&entry->values.items[value]);
        buffers[at] = input ? (void *)known_buffer(entry, cache, operands[at].buffer)
                            : zone_allocate(zone, operand_size(&operands[at]), 1);
        operands[at].buffer = (int32_t)at;
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    op_mark_quantized(node->op, node->attributes, operands, node->input_count,
                      operands + node->input_count);
    ferry_node call = op_describe(node->op, node->name, node->attributes, operands,
                                  node->input_count, operands + node->input_count);
    if (!op_run_reference(node->op, &(kernel_call){&call, buffers})) {
        return FAIL(error, FERRY_ERROR_PROGRAM,
                    "%s in entry '%s': a constant index is out of range", node->name, entry->name);
    }
    for (size_t at = 0; at < call.output_count; at++) {
        cache->items[(size_t)node->first_output + at] = buffers[node->input_count + at];
    }
    return FERRY_OK;
}

ferry_status evaluate_buffer(const ferry_entry *entry, int32_t value, zone *zone,
                             value_cache *cache, const void **buffer, ferry_error *error) {
    while (cache->count < entry->values.count) {
        if (!VECTOR_PUSH(zone, cache, NULL)) {
            return FAIL_MEMORY(error);
        }
    }
    int32_t wanted = entry->values.items[value].buffer;
    /* A stack of its own, since a model file can make the chain as long as it likes. */
    index_vector stack = {0};
    if (!VECTOR_PUSH(zone, &stack, wanted)) {
        return FAIL_MEMORY(error);
    }
    while (stack.count) {
        int32_t top = stack.items[stack.count - 1];
        if (known_buffer(entry, cache, top)) {
            stack.count--;
            continue;
        }
        const entry_node *node = &entry->nodes.items[entry->values.items[top].node];
        size_t depth = stack.count;
        for (size_t at = 0; at < node->input_count; at++) {
            int32_t input = entry->values.items[node->inputs[at]].buffer;
            if (!known_buffer(entry, cache, input) && !VECTOR_PUSH(zone, &stack, input)) {
                return FAIL_MEMORY(error);
            }
        }
        if (stack.count == depth) {
            TRY(run_node(entry, node, zone, cache, error));
        }
    }
    *buffer = known_buffer(entry, cache, wanted);
    return FERRY_OK;
}

const void *build_evaluate(ferry_value value) {
    ferry_entry *entry = value.entry;
    int32_t current = handle_value(value);
    if (current < 0 || !entry->values.items[current].constant) {
        return NULL;
    }
    current = emit_dense(entry, current);
    const void *buffer = NULL;
    if (current < 0 || evaluate_buffer(entry, current, &entry->program->zone, &entry->evaluated,
                                       &buffer, &entry->program->error) != FERRY_OK) {
        return NULL;
    }
    const ferry_operand *layout = entry->values.items[current].layout;
    return (const char *)buffer + layout->offset * (int64_t)ferry_type_size(layout->type);
}
