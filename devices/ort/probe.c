/* Asking the provider what it takes. It has no list, so it is given a model of each node, while
 * ONNX Runtime may not hand any part of it to its own CPU kernels. The model is run, since a
 * provider may build it only then, and is fed NaNs and infinities, since many kernels lose them. */
#include "devices/ort/device.h"

#include "devices/ort/ops/ops.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* ---- Made-up values ---- */

/* Some hardware has neither NaNs nor infinities, and takes their bits for large numbers. A product
 * with small numbers shows that, and so does a sum with large ones. */
#define SMALL 0x1p-7
#define LARGE 0x1p+3

/* Floats are from 8 to 14 times `unit`, and other numbers are zero, which is a valid index. */
static void make_up(ferry_type type, void *data, size_t size, double unit) {
    size_t element = type_is(type, TYPES_FLOAT | TYPES_BOOL) ? ferry_type_size(type) : 0;
    int64_t count = element ? (int64_t)(size / element) : 0;
    for (int64_t at = 0; at < count; at++) {
        element_set_real(type, data, at,
                         type == FERRY_BOOL ? at % 2 == 0 : (double)(8 + at * 5 % 7) * unit);
    }
}

/* Bytes for each binding, or NULL when out of memory. */
static void **make_up_all(const ferry_region *region, zone *zone) {
    void **data = ZONE_ARRAY(zone, void *, region->buffer_count);
    for (size_t index = 0; data && index < region->node_count; index++) {
        const ferry_node *node = region->nodes[index];
        for (size_t at = 0; at < node->input_count + node->output_count; at++) {
            const ferry_operand *operand =
                at < node->input_count ? &node->inputs[at] : &node->outputs[at - node->input_count];
            const ferry_buffer *buffer = &region->buffers[operand->buffer];
            if ((size_t)operand->buffer < region->binding_count && !data[operand->buffer]) {
                void *bytes = data[operand->buffer] = zone_allocate(zone, buffer->size, 1);
                make_up(operand->type, bytes, bytes && !buffer->written ? buffer->size : 0, SMALL);
            }
        }
    }
    return zone->failed ? NULL : data;
}

static ferry_status run(ferry_device *device, const ferry_region *region,
                        const ort_translation *translation, const ort_session *session,
                        void *const *data, ferry_error *error) {
    ferry_status status = FERRY_OK;
    for (size_t at = 0; at < region->binding_count && status == FERRY_OK; at++) {
        if (ort_is_port(translation, at)) {
            status =
                ort_session_bind(device, session, &translation->values[at],
                                 region->buffers[at].written, device->host_memory, data[at], error);
        }
    }
    status = status == FERRY_OK ? ort_session_run(device, session, error) : status;
    return status == FERRY_OK ? FERRY_OK
                              : FAIL(error, FERRY_ERROR_UNSUPPORTED,
                                     "the provider %s takes it, but cannot run it: %s",
                                     device->provider.name, error->message);
}

ferry_status ort_rehearse(ferry_device *device, const ferry_region *region,
                          const ort_translation *translation, const ort_session *session,
                          zone *scratch, ferry_error *error) {
    void **data = make_up_all(region, scratch);
    return data ? run(device, region, translation, session, data, error)
                : (ferry_status)FAIL_MEMORY(error);
}

/* ---- A node as a region ---- */

/* The elements of a likely buffer for the operand: whole steps of its longest stride. */
static size_t likely_count(const ferry_operand *operand) {
    int64_t end = operand->offset + 1;
    int64_t longest = 1;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t stride = operand->shape.dims[axis] > 1 ? operand->strides[axis] : 0;
        end += stride > 0 ? stride * (operand->shape.dims[axis] - 1) : 0;
        longest = llabs(stride) > longest ? llabs(stride) : longest;
    }
    return (size_t)((end + longest - 1) / longest * longest);
}

/* Each operand gets a buffer of its own, in their order. f16 becomes `half`. */
static const ferry_region *isolate(const ferry_node *node, ferry_type half, zone *zone) {
    size_t count = node->input_count + node->output_count;
    ferry_operand *operands = ZONE_ARRAY(zone, ferry_operand, count);
    ferry_buffer *buffers = ZONE_ARRAY(zone, ferry_buffer, count);
    ferry_attribute *attributes =
        zone_copy(zone, node->attributes, node->attribute_count * sizeof *attributes);
    ferry_node *alone = zone_copy(zone, node, sizeof *node);
    const ferry_node **nodes = zone_copy(zone, (const void *)&alone, sizeof(ferry_node *));
    if (zone->failed) {
        return NULL;
    }
    for (size_t at = 0; at < count; at++) {
        bool written = at >= node->input_count;
        operands[at] = written ? node->outputs[at - node->input_count] : node->inputs[at];
        operands[at].buffer = (int32_t)at;
        operands_retype(&operands[at], 1, FERRY_F16, half);
        buffers[at] = (ferry_buffer){
            likely_count(&operands[at]) * ferry_type_size(operands[at].type), written, -1};
    }
    attributes_retype(attributes, node->attribute_count, FERRY_F16, half);
    alone->attributes = attributes;
    alone->inputs = operands;
    alone->outputs = &operands[node->input_count];
    ferry_region region = {.struct_size = sizeof region,
                           .nodes = nodes,
                           .node_count = 1,
                           .buffers = buffers,
                           .buffer_count = count,
                           .binding_count = count};
    return zone_copy(zone, &region, sizeof region);
}

/* ---- NaNs and infinities ---- */

#define F16_OVERFLOW 65520.0

typedef struct probe {
    ferry_constants constants; /* first, so that `read` finds the rest */
    ferry_device *device;
    zone zone;
    const ferry_region *region;
    void **data;
    ort_translation translation;
    ort_session session;
    /* The same node on the CPU, which is quick only in f32. */
    const ferry_region *twin;
    void **twin_data;
    ferry_host_kernel *kernel;
    void *workspace;
} probe;

typedef struct poisoning {
    double poison, unit; /* of the other numbers */
} poisoning;

static const poisoning poisonings[] = {{NAN, SMALL}, {INFINITY, SMALL}, {-INFINITY, LARGE}};

/* Fills the node's inputs, and spoils some of one: both ends, which a kernel may treat apart. */
static void feed(const ferry_region *region, void *const *data, size_t spoilt, poisoning how) {
    const ferry_node *node = region->nodes[0];
    for (size_t at = 0; at < node->input_count; at++) {
        make_up(node->inputs[at].type, data[at], region->buffers[at].size,
                node->inputs[at].constant ? SMALL : how.unit);
    }
    const ferry_operand *input = &node->inputs[spoilt];
    int64_t count = ferry_shape_count(&input->shape);
    const int64_t places[] = {count - 1, 0, count / 2};
    for (size_t at = 0; at < (count > 3 ? COUNT_OF(places) : 1); at++) {
        element_set_real(input->type, data[spoilt],
                         input->offset + operand_position(input, places[at]), how.poison);
    }
}

/* An op that is not elementwise or a reduction may spread them further than the CPU does, and turn
 * one into the other. A product may also spread them less far, as by skipping its padding. */
static bool keeps_them(const probe *probe) {
    const ferry_node *node = probe->region->nodes[0];
    const ferry_operand *output = node->outputs;
    bool strict = ort_rule_has(node, RULE_BROADCASTS | RULE_REDUCES);
    bool all = true, some = false;
    for (int64_t at = 0, count = ferry_shape_count(&output->shape); at < count; at++) {
        double got = element_real(output->type, probe->data[output->buffer], at);
        double expected = element_real(probe->twin->nodes[0]->outputs->type,
                                       probe->twin_data[output->buffer], at);
        expected *= output->type == FERRY_F16 && fabs(expected) >= F16_OVERFLOW ? INFINITY : 1;
        bool close = isfinite(expected) ? !strict || isfinite(got) : !strict && !isfinite(got);
        all &= got == expected || (isnan(got) && isnan(expected)) ||
               (close && type_is(output->type, TYPES_FLOAT));
        some |= !isfinite(got);
    }
    return all || (some && ort_rule_has(node, RULE_PRODUCT));
}

static ferry_status start_twin(probe *probe, ferry_error *error) {
    const ferry_host *host = probe->device->host;
    probe->twin = isolate(probe->region->nodes[0], FERRY_F32, &probe->zone);
    probe->twin_data = probe->twin ? make_up_all(probe->twin, &probe->zone) : NULL;
    if (!probe->twin_data) {
        return FAIL_MEMORY(error);
    }
    size_t size = 0;
    TRY(host->prepare_on_host(host, probe->twin, &probe->kernel, &size, error));
    probe->workspace = host->allocate(host, size + 1);
    return probe->workspace ? FERRY_OK : FAIL_MEMORY(error);
}

/* One input at a time, since a NaN that is broadcast would hide the loss of another. */
static ferry_status try_inputs(probe *probe, bool *kept, ferry_error *error) {
    const ferry_host *host = probe->device->host;
    const ferry_node *node = probe->region->nodes[0];
    *kept = true;
    for (size_t turn = 0; turn < COUNT_OF(poisonings) * node->input_count && *kept; turn++) {
        size_t at = turn / COUNT_OF(poisonings);
        if (!type_is(node->inputs[at].type, TYPES_FLOAT) || !ort_is_port(&probe->translation, at)) {
            continue;
        }
        TRY(probe->kernel ? FERRY_OK : start_twin(probe, error));
        feed(probe->region, probe->data, at, poisonings[turn % COUNT_OF(poisonings)]);
        feed(probe->twin, probe->twin_data, at, poisonings[turn % COUNT_OF(poisonings)]);
        TRY(run(probe->device, probe->region, &probe->translation, &probe->session, probe->data,
                error));
        TRY(host->run_on_host(host, probe->kernel, probe->twin_data, probe->workspace, error));
        *kept = keeps_them(probe);
    }
    return probe->kernel ? FERRY_OK
                         : run(probe->device, probe->region, &probe->translation, &probe->session,
                               probe->data, error);
}

/* No constant's bytes are known yet, so they are made up too. */
static const void *read_constant(const ferry_constants *constants, int32_t buffer) {
    return ((const probe *)constants)->data[buffer];
}

static ferry_status run_probe(probe *probe, const ferry_node *node, const ort_dialect *dialect,
                              bool *kept, ferry_error *error) {
    probe->region = isolate(node, FERRY_F16, &probe->zone);
    probe->data = probe->region ? make_up_all(probe->region, &probe->zone) : NULL;
    if (!probe->data) {
        return FAIL_MEMORY(error);
    }
    ort_translation *translation = &probe->translation;
    TRY(ort_translate(&probe->zone, probe->region, &probe->constants, dialect, translation, error));
    if (!translation->bytes) {
        *kept = true;
        return FERRY_OK;
    }
    TRY(ort_session_open(probe->device, translation->bytes, translation->size, NULL,
                         &probe->session, error));
    return try_inputs(probe, kept, error);
}

static ferry_status try_node(ferry_device *device, const ferry_node *node, bool guarded, bool *kept,
                             ferry_error *error) {
    probe probe = {.constants.read = read_constant, .device = device, .zone.hooks = &device->hooks};
    ort_dialect dialect = device->dialect;
    dialect.guarded = (map){0};
    ferry_status status = !guarded || map_put_name(&probe.zone, &dialect.guarded, node->op, 0)
                              ? run_probe(&probe, node, &dialect, kept, error)
                              : (ferry_status)FAIL_MEMORY(error);
    if (probe.kernel) {
        device->host->release_on_host(device->host, probe.kernel);
    }
    device->host->free(device->host, probe.workspace);
    ort_session_close(device, &probe.session);
    zone_release(&probe.zone);
    return status;
}

/* ---- Answers ---- */

/* These go to disk. A failure does not, since its cause may pass. */
enum {
    TAKES_IT = 't',
    NEEDS_GUARD = 'g',
    LOSES_NAN = 'n'
};

static ferry_status find_verdict(ferry_device *device, const ferry_node *node, char *verdict,
                                 ferry_error *error) {
    bool kept = false;
    TRY(try_node(device, node, false, &kept, error));
    *verdict = kept ? TAKES_IT : LOSES_NAN;
    if (!kept && ort_rule_has(node, RULE_BROADCASTS | RULE_PRODUCT) &&
        type_is(node->outputs[0].type, TYPES_FLOAT)) {
        TRY(try_node(device, node, true, &kept, error));
        *verdict = kept ? NEEDS_GUARD : LOSES_NAN;
    }
    return FERRY_OK;
}

static ferry_status ask(ferry_device *device, const ferry_node *node, char *key, zone *scratch,
                        ferry_error *error) {
    cache_bytes subject = {key, strlen(key)};
    cache_bytes known = ort_recall(device, "probe", subject, scratch);
    char verdict = 0;
    if (known.size) {
        verdict = *(char *)known.data;
    } else {
        TRY(find_verdict(device, node, &verdict, error));
        ort_keep(device, "probe", subject, (cache_bytes){&verdict, 1}, scratch);
    }
    if (verdict == NEEDS_GUARD) {
        const char *op = zone_string(&device->zone, node->op);
        return op && map_put_name(&device->zone, &device->dialect.guarded, op, 0)
                   ? FERRY_OK
                   : (ferry_status)FAIL_MEMORY(error);
    }
    return verdict == TAKES_IT
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_UNSUPPORTED,
                      "the provider %s loses a NaN or an infinity in it", device->provider.name);
}

/* All of a node that its model depends on, as text. NULL when out of memory. */
static char *key_of(const ferry_node *node, zone *zone) {
    char *key = zone_string(zone, node->op);
    for (size_t at = 0; key && at < node->attribute_count; at++) {
        const ferry_attribute *attribute = &node->attributes[at];
        key = zone_format(zone, "%s %" PRId64 " %a %s", key, attribute->integer, attribute->real,
                          shape_phrase(&attribute->list).text);
    }
    for (size_t at = 0; key && at < node->input_count + node->output_count; at++) {
        const ferry_operand *operand =
            at < node->input_count ? &node->inputs[at] : &node->outputs[at - node->input_count];
        ferry_shape strides = {.rank = operand->shape.rank};
        memcpy(strides.dims, operand->strides, sizeof strides.dims);
        key = zone_format(zone, "%s; %d %d %s %s %" PRId64, key, operand->type, operand->constant,
                          shape_phrase(&operand->shape).text, shape_phrase(&strides).text,
                          operand->offset);
    }
    return key;
}

/* The provider is asked once about nodes of one op, shape and layout. */
static ferry_status answer(ferry_device *device, const ferry_node *node, zone *scratch,
                           ferry_error *why) {
    char *key = key_of(node, scratch);
    if (!key) {
        return FAIL_MEMORY(why);
    }
    int32_t known = map_find_name(&device->answers, key);
    if (known >= 0) {
        const char *refusal = device->refusals.items[known];
        return refusal ? FAIL(why, FERRY_ERROR_UNSUPPORTED, "%s", refusal) : FERRY_OK;
    }
    ferry_status status = ask(device, node, key, scratch, why);
    zone *zone = &device->zone;
    const char *own = zone_string(zone, key);
    const char *refusal = status == FERRY_OK ? NULL : zone_string(zone, why->message);
    (void)(!zone->failed && VECTOR_PUSH(zone, &device->refusals, refusal) &&
           map_put_name(zone, &device->answers, own, (int32_t)device->refusals.count - 1));
    return status;
}

/* Many providers accept i64, and compute it in 32 bits. That does for indices alone. */
static bool needs_wide_integers(const ferry_node *node) {
    bool wide = node->outputs[0].type == FERRY_I64;
    for (size_t at = 0; at < node->input_count && !ort_rule_has(node, RULE_INDEXED); at++) {
        wide |= node->inputs[at].type == FERRY_I64;
    }
    return wide;
}

/* ONNX has no arithmetic on bytes that all providers agree on, so they only hold levels. */
static bool computes_in_bytes(const ferry_node *node) {
    bool bytes = type_is(node->outputs[0].type, ORT_BYTES);
    for (size_t at = 0; at < node->input_count; at++) {
        bytes |= type_is(node->inputs[at].type, ORT_BYTES);
    }
    return bytes && !ort_rule_has(node, RULE_QUANTIZED) && strcmp(node->op, "copy") != 0;
}

bool ort_supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    if (!ort_has_rule(node)) {
        return false;
    }
    if (device->provider.inexact_op && strcmp(device->provider.inexact_op, node->op) == 0) {
        error_format(why, FERRY_OK, "the provider %s only approximates it", device->provider.name);
        return false;
    }
    if (!device->sums_levels &&
        (!strcmp(node->op, "quantized_conv") || !strcmp(node->op, "quantized_matmul"))) {
        error_format(why, FERRY_OK, "the provider %s failed a trial product in int8",
                     device->provider.name);
        return false;
    }
    if (!device->provider.wide && needs_wide_integers(node)) {
        error_format(why, FERRY_OK, "the provider %s may cut i64 to 32 bits",
                     device->provider.name);
        return false;
    }
    if (!device->provider.wide && computes_in_bytes(node)) {
        error_format(why, FERRY_OK, "the provider %s is given bytes only as quantised tensors",
                     device->provider.name);
        return false;
    }
    zone scratch = {.hooks = &device->hooks};
    ferry_status status = answer(device, node, &scratch, why);
    zone_release(&scratch);
    return status == FERRY_OK;
}
