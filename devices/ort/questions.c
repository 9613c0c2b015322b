/* Asking the provider what it takes. It has no list, so it is given models to compile, while ONNX
 * Runtime may not hand any part of them to its own CPU kernels. */
#include "devices/ort/device.h"

#include "base/element.h"
#include "devices/ort/algebra.h"

#include <math.h>
#include <stdlib.h>

/* ---- One node ---- */

/* The bytes of a likely buffer for the operand: whole steps of its longest stride. */
static size_t likely_size(const ferry_operand *operand) {
    int64_t end = operand->offset + 1;
    int64_t longest = 1;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t stride = operand->shape.dims[axis] > 1 ? operand->strides[axis] : 0;
        end += stride > 0 ? stride * (operand->shape.dims[axis] - 1) : 0;
        longest = llabs(stride) > longest ? llabs(stride) : longest;
    }
    return (size_t)((end + longest - 1) / longest * longest) * ferry_type_size(operand->type);
}

static ferry_status translate_alone(const ferry_device *device, zone *zone, const ferry_node *node,
                                    ort_translation *translation, ferry_error *error) {
    size_t count = node->input_count + node->output_count;
    ferry_operand *operands = ZONE_ARRAY(zone, ferry_operand, count);
    ferry_buffer *buffers = ZONE_ARRAY(zone, ferry_buffer, count);
    ferry_node *alone = zone_copy(zone, node, sizeof *node);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < count; at++) {
        bool written = at >= node->input_count;
        operands[at] = written ? node->outputs[at - node->input_count] : node->inputs[at];
        operands[at].buffer = (int32_t)at;
        buffers[at] = (ferry_buffer){likely_size(&operands[at]), written, -1};
    }
    alone->inputs = operands;
    alone->outputs = &operands[node->input_count];
    const ferry_node *nodes[] = {alone};
    ferry_region region = {sizeof region, nodes, 1, buffers, count, count};
    return ort_translate(zone, &region, &device->provider, translation, error);
}

/* Nodes of one op, shape and layout have one model, so the provider is asked once about them. */
static ferry_status ask(ferry_device *device, const ort_translation *translation,
                        ferry_error *why) {
    int32_t known = map_find(&device->answers, translation->bytes, translation->size);
    if (known >= 0) {
        const char *refusal = device->refusals.items[known];
        return refusal ? FAIL(why, FERRY_ERROR_UNSUPPORTED, "%s", refusal) : FERRY_OK;
    }
    ort_session session = {0};
    ferry_status status =
        ort_session_open(device, translation->bytes, translation->size, &session, why);
    ort_session_close(device, &session);
    zone *zone = &device->zone;
    const void *key = zone_copy(zone, translation->bytes, translation->size);
    const char *refusal = status == FERRY_OK ? NULL : zone_string(zone, why->message);
    (void)(!zone->failed && VECTOR_PUSH(zone, &device->refusals, refusal) &&
           map_put(zone, &device->answers, key, translation->size,
                   (int32_t)device->refusals.count - 1));
    return status;
}

/* Many providers accept i64, and compute it in 32 bits. That does for indices alone. */
static bool needs_wide_integers(const ferry_node *node) {
    bool wide = node->outputs[0].type == FERRY_I64;
    for (size_t at = 0; at < node->input_count && !ort_is_indexed(node); at++) {
        wide |= node->inputs[at].type == FERRY_I64;
    }
    return wide;
}

bool ort_supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    if (!ort_has_rule(node)) {
        return false;
    }
    if (!device->provider.wide && needs_wide_integers(node)) {
        error_format(why, FERRY_OK, "the provider %s may cut i64 to 32 bits",
                     device->provider.name);
        return false;
    }
    zone scratch = {.hooks = &device->hooks};
    ort_translation translation;
    ferry_status status = translate_alone(device, &scratch, node, &translation, why);
    if (status == FERRY_OK && translation.bytes) {
        status = ask(device, &translation, why);
    }
    zone_release(&scratch);
    return status == FERRY_OK;
}

/* ---- The provider as a whole ---- */

enum {
    SIDE = 32
};

/* f32 holds it; f16, bf16 and tf32 round it to 1. */
#define NEARLY_ONE (1 + 0x1p-13F)

static ferry_status run_product(ferry_device *device, zone *zone, ort_session *session,
                                bool *keeps_f32, ferry_error *error) {
    ort_model model = {.zone = zone};
    ort_value values[3];
    values[0] = ort_input(&model, FERRY_F32, SHAPE_OF(SIDE, SIDE));
    values[1] = ort_input(&model, FERRY_F32, SHAPE_OF(SIDE, SIDE));
    values[2] = ort_output(&model, ort_binary(&model, "MatMul", values[0], values[1]));
    const size_t count = (size_t)SIDE * SIDE;
    float *numbers = ZONE_ARRAY(zone, float, 3 * count);
    size_t size = 0;
    const void *bytes = ort_serialize(&model, &size);
    if (!bytes) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < 2 * count; at++) {
        numbers[at] = at < count ? NEARLY_ONE : 1;
    }
    TRY(ort_session_open(device, bytes, size, session, error));
    for (size_t at = 0; at < COUNT_OF(values); at++) {
        TRY(ort_session_bind(device, session, &values[at], at == 2, device->host_memory,
                             &numbers[at * count], error));
    }
    TRY(ort_session_run(device, session, error));
    *keeps_f32 = fabsf(numbers[2 * count] / SIDE - NEARLY_ONE) < 0x1p-16F;
    return FERRY_OK;
}

ferry_status ort_try_provider(ferry_device *device, bool *keeps_f32, ferry_error *error) {
    zone scratch = {.hooks = &device->hooks};
    ort_session session = {0};
    ferry_status status = run_product(device, &scratch, &session, keeps_f32, error);
    ort_session_close(device, &session);
    zone_release(&scratch);
    return status;
}
