#include "devices/ort/translate.h"

#include "devices/ort/ops/ops.h"

#include "kernels/quantized.h"

#include <math.h>

static const ort_rule *find_rule(const ferry_node *node) {
    const ort_rule *const families[] = {ort_elementwise_rules, ort_reduction_rules,
                                        ort_window_rules, ort_indexing_rules, ort_quantized_rules};
    for (size_t at = 0; at < COUNT_OF(families) && !node->custom && node->version == 1; at++) {
        for (const ort_rule *rule = families[at]; rule->op; rule++) {
            if (strcmp(rule->op, node->op) == 0) {
                return rule;
            }
        }
    }
    return NULL;
}

bool ort_has_rule(const ferry_node *node) {
    return find_rule(node) != NULL;
}

bool ort_rule_has(const ferry_node *node, unsigned traits) {
    const ort_rule *rule = find_rule(node);
    return rule && rule->traits & traits;
}

bool ort_is_port(const ort_translation *translation, size_t binding) {
    return translation->values[binding].name && !translation->baked[binding];
}

/* Many providers take no tensor of rank 0, so rules see a scalar as a vector of one element. */
static ferry_operand with_an_axis(const ferry_operand *operand) {
    ferry_operand lifted = *operand;
    if (lifted.shape.rank == 0) {
        lifted.shape = SHAPE_OF(1);
        lifted.strides[0] = 1;
    }
    return lifted;
}

/* A provider that cuts i64 to 32 bits could bring a bad index into range, so it is given each as
 * two words. One that the low word does not hold becomes the greatest i32. */
static ort_value join_words(ort_model *model, ort_value words) {
    const int64_t low_at = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    ferry_shape column = SHAPE_OF(words.shape.dims[0], 1);
    ort_value low = ort_slice(model, words, column, (int64_t[]){0, low_at}, NULL);
    ort_value high = ort_slice(model, words, column, (int64_t[]){0, 1 - low_at}, NULL);
    /* With the cast after the comparisons, OpenVINO gives wrong indices. */
    low = ort_cast(model, ort_flatten(model, low), FERRY_I64);
    high = ort_cast(model, ort_flatten(model, high), FERRY_I64);
    ort_value zero = ort_integer(model, FERRY_I64, 0);
    ort_value sign = ort_where(model, ort_compare(model, "Less", low, zero),
                               ort_integer(model, FERRY_I64, -1), zero);
    return ort_where(model, ort_compare(model, "Equal", high, sign), low,
                     ort_integer(model, FERRY_I64, INT32_MAX));
}

/* The quantised operand that first reads these bytes, or a copy of them; or NULL. */
static const ferry_operand *first_reader(const ferry_region *region, int32_t buffer,
                                         const ferry_node **reader) {
    int32_t copy = buffer;
    for (size_t index = 0; index < region->node_count; index++) {
        const ferry_node *node = *reader = region->nodes[index];
        for (const ferry_operand *input = node->inputs; input < node->inputs + node->input_count;
             input++) {
            if ((input->buffer == buffer || input->buffer == copy) && input->quantization.bits) {
                return input;
            }
        }
        copy = strcmp(node->op, "copy") == 0 && node->inputs->buffer == copy ? node->outputs->buffer
                                                                             : copy;
    }
    return NULL;
}

static double baked_number(const ort_translation *translation, const ferry_operand *operand) {
    const void *bytes = translation->baked[operand->buffer];
    return bytes ? element_real(operand->type, bytes, operand->offset) : 0;
}

/* An NPU's compiler moves no bytes that lack a scale. Where nothing reads them, any will do. */
static const ort_form *form_of_input(ort_translation *translation, const ferry_region *region,
                                     const ferry_operand *bytes) {
    const ferry_node *node = NULL;
    const ferry_operand *levels = first_reader(region, bytes->buffer, &node);
    if (levels && levels->quantization.axis >= 0) {
        return NULL;
    }
    ort_model *model = &translation->model;
    double scale = levels ? baked_number(translation, scales_of(node, levels)) : 1;
    double zero = levels ? baked_number(translation, zero_points_of(node, levels)) : 0;
    ort_form form = {ort_scalar(model, FERRY_F32, scale), ort_scalar(model, bytes->type, zero), 0};
    return zone_copy(model->zone, &form, sizeof form);
}

static ort_value read_operand(ort_translation *translation, const ferry_region *region,
                              const ort_rule *rule, const ferry_operand *operand) {
    ort_model *model = &translation->model;
    if (ferry_shape_count(&operand->shape) == 0) {
        return rule->traits & RULE_TAKES_EMPTY ? (ort_value){0}
                                               : ort_refuse(model, "an input is empty");
    }
    const char *baked = translation->baked[operand->buffer];
    if (baked && rule->traits & RULE_QUANTIZED && operand_is_dense(operand)) {
        return ort_constant(model, operand->type, operand->shape,
                            baked + (size_t)operand->offset * ferry_type_size(operand->type));
    }
    ort_value *buffer = &translation->values[operand->buffer];
    bool in_words = operand->type == FERRY_I64 && !translation->dialect->wide;
    ferry_type type = in_words ? FERRY_I32 : operand->type;
    if (!buffer->name) {
        size_t size = region->buffers[operand->buffer].size;
        size_t element = ferry_type_size(operand->type);
        bool whole = size == operand_size(operand) && operand_is_dense(operand);
        ferry_shape flat = SHAPE_OF(element ? (int64_t)(size / element) : 0);
        ferry_shape shape = whole ? operand->shape : flat;
        shape = in_words ? SHAPE_OF(flat.dims[0], 2) : shape;
        *buffer = baked ? ort_constant(model, type, shape, baked) : ort_input(model, type, shape);
        if (!baked && element == 1 && type != FERRY_BOOL && !translation->dialect->wide) {
            buffer->form = form_of_input(translation, region, operand);
        }
    }
    if (buffer->type != type) {
        return ort_refuse(model, "a tensor is read as two types");
    }
    ort_value view = ort_view(model, in_words ? join_words(model, *buffer) : *buffer, operand);
    return rule->traits & RULE_BROADCASTS ? view : ort_expand(model, view, operand->shape);
}

static bool is_finite(const ort_value *constant) {
    bool finite = true;
    for (int64_t at = ferry_shape_count(&constant->shape); finite && at-- > 0;) {
        finite = isfinite(element_real(constant->type, constant->data, at));
    }
    return finite;
}

/* Puts an input's NaNs back in their places. A product has no such places, so all of it becomes NaN
 * where its input is not finite. */
static ort_value guard(ort_model *model, const ort_rule *rule, ort_value input, ort_value result) {
    if (input.type != result.type || (input.data && is_finite(&input)) ||
        !type_is(input.type, TYPES_FLOAT)) {
        return result;
    }
    if (!(rule->traits & RULE_PRODUCT)) {
        return ort_where(model, ort_is_nan(model, input), input, result);
    }
    ort_value finite = ort_compare(model, "Less", ort_unary(model, "Abs", input),
                                   ort_real(model, input.type, INFINITY));
    ort_value marks = ort_flatten(model, ort_cast(model, finite, input.type));
    ort_value least = ort_reduce(model, "ReduceMin", marks, SHAPE_OF(0));
    ort_value sound = ort_compare(model, "Greater", least, ort_real(model, input.type, 0));
    return ort_where(model, sound, result, ort_real(model, input.type, NAN));
}

static void translate_node(ort_translation *translation, const ferry_region *region,
                           const ferry_node *node) {
    ort_model *model = &translation->model;
    const ort_rule *rule = find_rule(node);
    if (!rule) {
        (void)ort_refuse(model, "the op is not known");
        return;
    }
    ferry_operand output = with_an_axis(&node->outputs[0]);
    if (ferry_shape_count(&output.shape) == 0) {
        return;
    }
    if (rule->traits & RULE_FLOATS && !type_is(output.type, TYPES_FLOAT)) {
        (void)ort_refuse(model, "it is taken for floats alone");
    }
    ort_value *inputs = ZONE_ARRAY(model->zone, ort_value, node->input_count);
    for (size_t at = 0; inputs && at < node->input_count; at++) {
        ferry_operand input = with_an_axis(&node->inputs[at]);
        inputs[at] = read_operand(translation, region, rule, &input);
    }
    if (model->refusal || model->zone->failed) {
        return;
    }
    ort_call call = {translation, model,      node,        node->attributes,
                     inputs,      rule->onnx, output.type, output.shape};
    ort_value result = ort_cast(model, rule->build(&call), output.type);
    bool guarded = map_find_name(&translation->dialect->guarded, node->op) >= 0;
    for (size_t at = 0; guarded && at < node->input_count; at++) {
        result = guard(model, rule, inputs[at], result);
    }
    translation->values[output.buffer] = ort_expand(model, result, output.shape);
}

static void gather_faults(ort_translation *translation) {
    ort_model *model = &translation->model;
    size_t count = translation->checks.count;
    ort_value *faults = ZONE_ARRAY(model->zone, ort_value, count);
    for (size_t at = 0; faults && at < count; at++) {
        faults[at] = translation->checks.items[at].fault;
    }
    ort_value all = ort_node(model, "Concat", FERRY_F32, SHAPE_OF((int64_t)count), faults, count);
    ort_set_integer(model, "axis", 0);
    translation->faults = ort_output(model, all);
}

/* Float weights are baked only so far that the model stays well within ONNX's limit of 2 GiB. */
static ferry_status read_constants(ort_translation *translation, const ferry_region *region,
                                   const ferry_constants *constants, ferry_error *error) {
    size_t room = translation->dialect->bakes_floats ? (size_t)1 << 30 : 0;
    for (size_t index = 0; index < region->node_count; index++) {
        const ferry_node *node = region->nodes[index];
        bool needed = ort_rule_has(node, RULE_QUANTIZED),
             product = ort_rule_has(node, RULE_PRODUCT);
        for (size_t at = 0; at < node->input_count; at++) {
            int32_t buffer = node->inputs[at].buffer;
            size_t size = region->buffers[buffer].size;
            if (!node->inputs[at].constant || !size || translation->baked[buffer] ||
                !(needed || (product && at > 0 && size <= room))) {
                continue;
            }
            room -= size < room ? size : room;
            translation->baked[buffer] = constants->read(constants, buffer);
            if (!translation->baked[buffer]) {
                return FAIL(error, FERRY_ERROR_DEVICE, "a constant cannot be read");
            }
        }
    }
    return FERRY_OK;
}

ferry_status ort_translate(zone *zone, const ferry_region *region, const ferry_constants *constants,
                           const ort_dialect *dialect, ort_translation *translation,
                           ferry_error *error) {
    *translation = (ort_translation){.model.zone = zone,
                                     .dialect = dialect,
                                     .values = ZONE_ARRAY(zone, ort_value, region->buffer_count),
                                     .baked = ZONE_ARRAY(zone, const void *, region->buffer_count)};
    TRY(constants && !zone->failed ? read_constants(translation, region, constants, error)
                                   : FERRY_OK);
    ort_model *model = &translation->model;
    for (size_t at = 0; at < region->node_count && !zone->failed; at++) {
        translate_node(translation, region, region->nodes[at]);
        if (model->refusal) {
            return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s", model->refusal);
        }
    }
    for (size_t at = 0; at < region->binding_count && !zone->failed; at++) {
        if (region->buffers[at].written && translation->values[at].name) {
            translation->values[at] =
                ort_output(model, ort_own_value(model, translation->values[at]));
        }
    }
    if (translation->checks.count) {
        gather_faults(translation);
    }
    if (model->outputs.count) {
        translation->bytes = ort_serialize(model, &translation->size);
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
