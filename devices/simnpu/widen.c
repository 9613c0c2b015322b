#include "devices/simnpu/widen.h"

#include "base/element.h"
#include "base/layout.h"

#include <string.h>

typedef struct widening {
    zone *zone;
    VECTOR(const ferry_node *) nodes;
    VECTOR(ferry_buffer) buffers;
} widening;

/* A dense f32 operand of the same shape, in a new buffer. */
static ferry_operand add_wide_operand(widening *pass, const ferry_operand *narrow) {
    ferry_operand wide = operand_dense(FERRY_F32, &narrow->shape);
    wide.buffer = (int32_t)pass->buffers.count;
    ferry_buffer buffer = {.size = operand_size(&wide), .written = true, .overwrites = -1};
    (void)VECTOR_PUSH(pass->zone, &pass->buffers, buffer);
    return wide;
}

static void add_cast(widening *pass, const char *name, const ferry_operand *from,
                     const ferry_operand *to) {
    ferry_attribute type = {.name = "type", .kind = FERRY_ATTRIBUTE_INTEGER, .integer = to->type};
    ferry_node cast = {.struct_size = sizeof cast,
                       .op = "cast",
                       .version = 1,
                       .name = name,
                       .attributes = zone_copy(pass->zone, &type, sizeof type),
                       .attribute_count = 1,
                       .inputs = from,
                       .input_count = 1,
                       .outputs = to,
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
    if (type_is(outputs->type, TYPES_NARROW)) {
        attributes_retype(attributes, node->attribute_count, outputs->type, FERRY_F32);
    }
    wide->inputs = inputs;
    wide->outputs = outputs;
    wide->attributes = attributes;
    /* This op reads its weights as they are stored. */
    size_t count = strcmp(node->op, "dequantized_matmul") == 0 ? 1 : node->input_count;
    for (size_t at = 0; at < count; at++) {
        if (type_is(inputs[at].type, TYPES_NARROW)) {
            inputs[at] = add_wide_operand(pass, &inputs[at]);
            add_cast(pass, node->name, &node->inputs[at], &inputs[at]);
        }
    }
    (void)VECTOR_PUSH(zone, &pass->nodes, wide);
    for (size_t at = 0; at < node->output_count; at++) {
        if (type_is(outputs[at].type, TYPES_NARROW)) {
            outputs[at] = add_wide_operand(pass, &outputs[at]);
            add_cast(pass, node->name, &outputs[at], &node->outputs[at]);
        }
    }
}

const ferry_region *region_widen(const ferry_region *region, zone *zone) {
    widening pass = {.zone = zone};
    for (size_t at = 0; at < region->buffer_count; at++) {
        (void)VECTOR_PUSH(zone, &pass.buffers, region->buffers[at]);
    }
    for (size_t at = 0; at < region->node_count && !zone->failed; at++) {
        add_node(&pass, region->nodes[at]);
    }
    ferry_region wide = *region;
    wide.nodes = pass.nodes.items;
    wide.node_count = pass.nodes.count;
    wide.buffers = pass.buffers.items;
    wide.buffer_count = pass.buffers.count;
    /* A leader no longer comes first. */
    wide.fusion = wide.fusion == FERRY_FUSION_ELEMENTWISE ? wide.fusion : FERRY_FUSION_NONE;
    return zone->failed ? NULL : zone_copy(zone, &wide, sizeof wide);
}
