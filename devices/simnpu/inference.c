#include "devices/simnpu/inference.h"

#include "base/error.h"

static bool refuse(ferry_error *why, const char *reason) {
    error_format(why, FERRY_OK, "%s", reason);
    return false;
}

bool inference_supports(const ferry_node *node, ferry_error *why) {
    if (strcmp(node->op, "copy") == 0 && ferry_type_size(node->outputs->type) == 1) {
        return true;
    }
    if (node->outputs->quantization.bits != 8 || node->inputs->quantization.bits != 8) {
        return refuse(why, "it computes only from int8 to int8");
    }
    /* Only a sum has a second operand that is not a weight. */
    bool sum = strcmp(node->op, "quantized_add") == 0;
    for (size_t at = 1; at < node->input_count; at++) {
        if (!node->inputs[at].constant && !(sum && node->inputs[at].quantization.bits)) {
            return refuse(why, "its weights and scales must be constants");
        }
    }
    return true;
}

ferry_status inference_bake(const ferry_region *region, zone *zone, void ***baked,
                            ferry_error *error) {
    const ferry_constants *constants = region->constants;
    void **copies = *baked = ZONE_ARRAY(zone, void *, region->binding_count);
    for (size_t index = 0; copies && index < region->node_count; index++) {
        const ferry_node *node = region->nodes[index];
        for (const ferry_operand *input = node->inputs; input < node->inputs + node->input_count;
             input++) {
            if (!input->constant || copies[input->buffer]) {
                continue;
            }
            const void *bytes = constants ? constants->read(constants, input->buffer) : NULL;
            if (!bytes) {
                return FAIL(error, FERRY_ERROR_UNSUPPORTED, "it cannot read its weights");
            }
            copies[input->buffer] = zone_copy(zone, bytes, region->buffers[input->buffer].size);
            constants->bake(constants, input->buffer);
        }
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
