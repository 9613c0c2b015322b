#include "devices/simnpu/widen.h"

#include "base/layout.h"

typedef struct widening {
    const ferry_region *region;
    zone *zone;
    VECTOR(const ferry_node *) nodes;
    VECTOR(ferry_buffer) buffers;
    int32_t *wide; /* for each f16 buffer, the f32 one with the same numbers, or -1 */
} widening;

static int32_t add_wide_buffer(widening *pass, int32_t narrow) {
    ferry_buffer buffer = {2 * pass->region->buffers[narrow].size, true, -1};
    (void)VECTOR_PUSH(pass->zone, &pass->buffers, buffer);
    return (int32_t)pass->buffers.count - 1;
}

static void add_cast(widening *pass, const char *name, int32_t narrow, int32_t wide,
                     ferry_type to) {
    ferry_shape shape = FERRY_SHAPE((int64_t)pass->region->buffers[narrow].size / 2);
    ferry_operand operands[] = {operand_dense(FERRY_F16, &shape), operand_dense(FERRY_F32, &shape)};
    operands[0].buffer = narrow;
    operands[1].buffer = wide;
    ferry_attribute type = {.name = "type", .kind = FERRY_ATTRIBUTE_INTEGER, .integer = to};
    ferry_node cast = {
        .struct_size = sizeof cast,
        .op = "cast",
        .version = 1,
        .name = name,
        .attributes = zone_copy(pass->zone, &type, sizeof type),
        .attribute_count = 1,
        .inputs = zone_copy(pass->zone, &operands[to == FERRY_F16], sizeof *operands),
        .input_count = 1,
        .outputs = zone_copy(pass->zone, &operands[to != FERRY_F16], sizeof *operands),
        .output_count = 1};
    (void)VECTOR_PUSH(pass->zone, &pass->nodes, zone_copy(pass->zone, &cast, sizeof cast));
}

static void add_node(widening *pass, const ferry_node *node) {
    zone *zone = pass->zone;
    ferry_operand *inputs = zone_copy(zone, node->inputs, node->input_count * sizeof *inputs);
    ferry_operand *outputs = zone_copy(zone, node->outputs, node->output_count * sizeof *outputs);
    ferry_attribute *attributes =
        zone_copy(zone, node->attributes, node->attribute_count * sizeof *attributes);
    ferry_node *wide = zone_copy(zone, node, sizeof *node);
    if (zone->failed) {
        return;
    }
    operands_retype(inputs, node->input_count, FERRY_F16, FERRY_F32);
    operands_retype(outputs, node->output_count, FERRY_F16, FERRY_F32);
    attributes_retype(attributes, node->attribute_count, FERRY_F16, FERRY_F32);
    wide->inputs = inputs;
    wide->outputs = outputs;
    wide->attributes = attributes;
    for (size_t at = 0; at < node->input_count; at++) {
        int32_t narrow = inputs[at].buffer;
        if (node->inputs[at].type == FERRY_F16 && pass->wide[narrow] < 0) {
            pass->wide[narrow] = add_wide_buffer(pass, narrow);
            add_cast(pass, node->name, narrow, pass->wide[narrow], FERRY_F32);
        }
        inputs[at].buffer = node->inputs[at].type == FERRY_F16 ? pass->wide[narrow] : narrow;
    }
    (void)VECTOR_PUSH(zone, &pass->nodes, wide);
    for (size_t at = 0; at < node->output_count; at++) {
        if (node->outputs[at].type == FERRY_F16) {
            outputs[at].buffer = add_wide_buffer(pass, node->outputs[at].buffer);
            add_cast(pass, node->name, node->outputs[at].buffer, outputs[at].buffer, FERRY_F16);
        }
    }
}

const ferry_region *region_widen(const ferry_region *region, zone *zone) {
    widening pass = {
        .region = region, .zone = zone, .wide = zone_indices(zone, region->buffer_count)};
    for (size_t at = 0; at < region->buffer_count; at++) {
        (void)VECTOR_PUSH(zone, &pass.buffers, region->buffers[at]);
    }
    for (size_t at = 0; at < region->node_count && !zone->failed; at++) {
        add_node(&pass, region->nodes[at]);
    }
    ferry_region wide = {sizeof wide,        pass.nodes.items,   pass.nodes.count,
                         pass.buffers.items, pass.buffers.count, region->binding_count};
    return zone->failed ? NULL : zone_copy(zone, &wide, sizeof wide);
}
