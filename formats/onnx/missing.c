#include "formats/onnx/missing.h"

#include "formats/onnx/custom.h"

#include <stdio.h>
#include <string.h>

bool is_standard_domain(const char *domain) {
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

PRINTF_LIKE(2) static const onnx_op *note(missing_ops *missing, const char *format, ...) {
    char words[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    int32_t index = map_find_name(&missing->index, words);
    if (index >= 0) {
        missing->list.items[index].count++;
        return NULL;
    }
    const char *kept = zone_string(missing->zone, words);
    if (kept && VECTOR_PUSH(missing->zone, &missing->list, (struct missing_op){kept, 1})) {
        (void)map_put_name(missing->zone, &missing->index, kept, (int32_t)missing->list.count - 1);
    }
    return NULL;
}

const onnx_op *missing_find_op(missing_ops *missing, const Onnx__Node *source,
                               const onnx_node *node) {
    const char *name = or_empty(source->op);
    bool standard = is_standard_domain(source->domain);
    const onnx_op *op =
        standard ? onnx_op_find(name) : onnx_custom_op(missing->custom, source->domain, name);
    if (!op) {
        return standard ? note(missing, "%s", name) : note(missing, "%s.%s", source->domain, name);
    }
    if (node->opset < op->since) {
        return note(missing, "%s before opset %d", name, op->since);
    }
    for (size_t i = 0; i < node->attribute_count; i++) {
        const char *attribute = node->attribute_names[i];
        if (word_position(or_empty(op->attributes), attribute, strlen(attribute)) < 0) {
            return note(missing, "%s with '%s'", name, attribute);
        }
    }
    return op;
}

ferry_status missing_report(const missing_ops *missing, ferry_error *error) {
    if (missing->zone->failed) {
        return FAIL_MEMORY(error);
    }
    if (missing->list.count == 0) {
        return FERRY_OK;
    }
    /* This leaves room in the message for the path. */
    char text[880];
    const size_t reserve = sizeof " and 500000 more";
    size_t length = 0;
    for (size_t i = 0; i < missing->list.count; i++) {
        const struct missing_op *op = &missing->list.items[i];
        size_t added = (size_t)snprintf(text + length, sizeof text - length, "%s%s (%zu)",
                                        i ? ", " : "", op->words, op->count);
        if (length + added + reserve > sizeof text) {
            (void)snprintf(text + length, reserve, " and %d more", (int)(missing->list.count - i));
            break;
        }
        length += added;
    }
    const char *problem = missing->custom->problem;
    return FAIL_UNSUPPORTED(error, "Ferry lacks these ops: %s%s%s", text, problem ? "; " : "",
                            or_empty(problem));
}
