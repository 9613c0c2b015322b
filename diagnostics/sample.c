#include "diagnostics/sample.h"

#include "base/float_mode.h"

#include <math.h>

static bool give_bytes(zone *zone, const ferry_region *region, void *const *inputs, sample *made) {
    *made = (sample){*region, ZONE_ARRAY(zone, void *, region->buffer_count)};
    for (size_t at = 0; made->values && at < region->buffer_count; at++) {
        made->values[at] = inputs && !region->buffers[at].written
                               ? inputs[at]
                               : zone_allocate(zone, region->buffers[at].size, 1);
    }
    return !zone->failed;
}

bool sample_create(zone *zone, const ferry_region *region, sample *made) {
    return give_bytes(zone, region, NULL, made);
}

bool sample_fork(zone *zone, const sample *from, sample *made) {
    return give_bytes(zone, &from->region, from->values, made);
}

/* ---- Excerpts ---- */

/* What a buffer is to an excerpt, in the order in which a region numbers them. */
typedef enum role {
    ROLE_NONE,
    ROLE_READ,
    ROLE_RESULT,
    ROLE_INNER
} role;

static void find_roles(const ferry_region *whole, size_t first, size_t end, role *roles) {
    for (size_t index = first; index < whole->node_count; index++) {
        const ferry_node *node = whole->nodes[index];
        for (size_t at = 0; at < node->input_count; at++) {
            role *input = &roles[node->inputs[at].buffer];
            if (*input == (index < end ? ROLE_NONE : ROLE_INNER)) {
                *input = index < end ? ROLE_READ : ROLE_RESULT;
            }
        }
        for (size_t at = 0; index < end && at < node->output_count; at++) {
            int32_t buffer = node->outputs[at].buffer;
            bool bound = index + 1 == end || (size_t)buffer < whole->binding_count;
            roles[buffer] = bound ? ROLE_RESULT : ROLE_INNER;
        }
    }
}

static const ferry_operand *renumber(zone *zone, const int32_t *numbers,
                                     const ferry_operand *operands, size_t count) {
    ferry_operand *own = zone_copy(zone, operands, count * sizeof *own);
    for (size_t at = 0; own && at < count; at++) {
        own[at].buffer = numbers[own[at].buffer];
    }
    return own;
}

bool sample_excerpt(zone *zone, const sample *whole, size_t first, size_t end, bool in_place,
                    sample *made) {
    size_t count = whole->region.buffer_count;
    role *roles = ZONE_ARRAY(zone, role, count);
    int32_t *numbers = zone_indices(zone, count);
    ferry_buffer *buffers = ZONE_ARRAY(zone, ferry_buffer, count);
    const ferry_node **nodes = ZONE_ARRAY(zone, const ferry_node *, end - first);
    *made = (sample){{sizeof(ferry_region), nodes, end - first, .buffers = buffers},
                     ZONE_ARRAY(zone, void *, count)};
    if (zone->failed) {
        return false;
    }
    find_roles(&whole->region, first, end, roles);
    ferry_region *region = &made->region;
    bool leaderless = first > 0 && whole->region.fusion == FERRY_FUSION_EPILOGUE;
    region->fusion = end - first == 1 ? FERRY_FUSION_NONE
                     : leaderless     ? FERRY_FUSION_ELEMENTWISE
                                      : whole->region.fusion;
    for (role role = ROLE_READ; role <= ROLE_INNER; role++) {
        region->binding_count = region->buffer_count;
        for (size_t at = 0; at < count; at++) {
            const ferry_buffer *old = &whole->region.buffers[at];
            if (roles[at] == role) {
                int32_t taken = in_place && old->overwrites >= 0 ? numbers[old->overwrites] : -1;
                buffers[region->buffer_count] = (ferry_buffer){old->size, role != ROLE_READ, taken};
                made->values[region->buffer_count] = whole->values[at];
                numbers[at] = (int32_t)region->buffer_count++;
            }
        }
    }
    for (size_t index = first; index < end; index++) {
        ferry_node node = *whole->region.nodes[index];
        node.inputs = renumber(zone, numbers, node.inputs, node.input_count);
        node.outputs = renumber(zone, numbers, node.outputs, node.output_count);
        nodes[index - first] = zone_copy(zone, &node, sizeof node);
    }
    return !zone->failed;
}

/* ---- Results ---- */

bool sample_run_reference(const sample *sample) {
    bool in_range = true;
    float_mode previous = float_mode_enter();
    for (size_t index = 0; index < sample->region.node_count; index++) {
        const ferry_node *node = sample->region.nodes[index];
        in_range &= op_run_reference(op_of_node(node), &(kernel_call){node, sample->values});
    }
    float_mode_set(previous);
    return in_range;
}

/* Copies of the operands in which narrow ones are f32, each with new bytes among `values`. */
static ferry_operand *widen(zone *zone, const sample *narrow, const ferry_operand *operands,
                            size_t count, void **values) {
    ferry_operand *wide = zone_copy(zone, operands, count * sizeof *wide);
    for (size_t at = 0; wide && at < count; at++) {
        int32_t buffer = wide[at].buffer;
        size_t length = elements_in(narrow->region.buffers[buffer].size, wide[at].type);
        if (type_is(wide[at].type, TYPES_NARROW) &&
            (values[buffer] = ZONE_ARRAY(zone, float, length))) {
            elements_convert(FERRY_F32, values[buffer], wide[at].type, narrow->values[buffer],
                             (int64_t)length);
            wide[at].type = FERRY_F32;
        }
    }
    return wide;
}

bool sample_run_widened(zone *zone, const sample *alone) {
    const ferry_node *narrow = alone->region.nodes[0];
    ferry_node node = *narrow;
    sample wide = {alone->region,
                   zone_copy(zone, alone->values, alone->region.buffer_count * sizeof(void *))};
    wide.region.nodes = &(const ferry_node *){&node};
    if (wide.values && !node.custom && op_sums(op_of_node(&node))) {
        node.inputs = widen(zone, alone, node.inputs, node.input_count, wide.values);
        node.outputs = widen(zone, alone, node.outputs, node.output_count, wide.values);
    }
    if (!wide.values || zone->failed) {
        return false;
    }
    (void)sample_run_reference(&wide);
    for (size_t at = 0; at < node.output_count; at++) {
        const ferry_operand *output = &narrow->outputs[at];
        if (node.outputs[at].type != output->type) {
            elements_convert(output->type, alone->values[output->buffer], FERRY_F32,
                             wide.values[output->buffer], ferry_shape_count(&output->shape));
        }
    }
    return true;
}

double region_tolerance(const ferry_region *region, const ferry_operand *result) {
    double tolerance = 0;
    for (size_t index = 0; index < region->node_count; index++) {
        tolerance = fmax(tolerance, op_of_node(region->nodes[index])->tolerance);
    }
    /* NPUs scale their sums in fixed point, each in its own way, which can give the next level. */
    if (result->quantization.bits) {
        return 1 / (ldexp(1, result->quantization.bits) - 1);
    }
    /* Fused code need not round between nodes. And a descriptor speaks of f32: in a narrower type,
     * the least difference before rounding can be a whole unit after it. */
    bool rounds = region->node_count > 1 || (type_is(result->type, TYPES_NARROW) && tolerance > 0);
    return tolerance + (rounds ? (double)region->node_count * type_epsilon(result->type) : 0);
}

bool next_result(const ferry_region *region, result_cursor *cursor) {
    for (; cursor->next_node < region->node_count; cursor->next_node++, cursor->next_output = 0) {
        cursor->node = region->nodes[cursor->next_node];
        while (cursor->next_output < cursor->node->output_count) {
            cursor->output = cursor->next_output++;
            cursor->operand = &cursor->node->outputs[cursor->output];
            if ((size_t)cursor->operand->buffer < region->binding_count) {
                return true;
            }
        }
    }
    return false;
}
