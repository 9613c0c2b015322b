#include "formats/onnx/missing.h"

#include "formats/onnx/custom.h"
#include "graph/program.h"

#include <stdio.h>
#include <string.h>

#define BLOCKED_DOMAIN "com.microsoft.nchwc"
#define BLOCKED_ADVICE                                                                             \
    "ONNX Runtime laid the weights out for one processor, in blocks whose size the file does not " \
    "hold. Use the model from before that, or save it at the level ORT_ENABLE_EXTENDED"

bool is_standard_domain(const char *domain) {
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

/* ---- The error ---- */

typedef VECTOR(struct tally {
    const char *words;
    size_t count;
}) tallies;

static tallies count_needed(const onnx_walk *walk) {
    tallies list = {0};
    map places = {0};
    for (size_t index = 0; index < walk->model->nodes.count; index++) {
        const onnx_node *node = &walk->model->nodes.items[index];
        bool needed = false;
        for (size_t i = 0; op_is_missing(node->op) && i < node->output_count; i++) {
            needed |= node->outputs[i] != ABSENT && walk->needed[node->outputs[i]];
        }
        int32_t place = needed ? map_find_name(&places, node->op->name) : -1;
        if (place >= 0 && list.items) {
            list.items[place].count++;
        } else if (needed && VECTOR_PUSH(walk->zone, &list, (struct tally){node->op->name, 1})) {
            (void)map_put_name(walk->zone, &places, node->op->name, (int32_t)list.count - 1);
        }
    }
    return list;
}

static void refuse(onnx_call *call) {
    tallies list = count_needed(call->walk);
    const char *remark = call->walk->model->ops.problem;
    /* This leaves room in the message for the remark. */
    char text[760] = "";
    const size_t reserve = sizeof " and 500000 more";
    size_t length = 0;
    for (size_t i = 0; i < list.count; i++) {
        const struct tally *op = &list.items[i];
        remark = strstr(op->words, BLOCKED_DOMAIN) ? BLOCKED_ADVICE : remark;
        size_t added = (size_t)snprintf(text + length, sizeof text - length, "%s%s (%zu)",
                                        i ? ", " : "", op->words, op->count);
        if (length + added + reserve > sizeof text) {
            (void)snprintf(text + length, reserve, " and %d more", (int)(list.count - i));
            break;
        }
        length += added;
    }
    if (call_ok(call)) {
        error_format(&call->entry->program->error, FERRY_ERROR_UNSUPPORTED,
                     "Ferry lacks these ops: %s%s%s", text, remark ? "; " : "", or_empty(remark));
    }
}

/* ---- Stand-ins ---- */

bool op_is_missing(const onnx_op *op) {
    return op->build == refuse;
}

PRINTF_LIKE(2) static const onnx_op *stand_in(missing_ops *missing, const char *format, ...) {
    char words[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    int32_t index = map_find_name(&missing->index, words);
    if (index >= 0) {
        return missing->stand_ins.items[index];
    }
    onnx_op op = {zone_string(missing->zone, words), .build = refuse, .takes_any_values = true,
                  .costly = true};
    const onnx_op *kept = op.name ? zone_copy(missing->zone, &op, sizeof op) : NULL;
    index = (int32_t)missing->stand_ins.count;
    bool listed = kept && VECTOR_PUSH(missing->zone, &missing->stand_ins, kept) &&
                  map_put_name(missing->zone, &missing->index, op.name, index);
    return listed ? kept : NULL;
}

const onnx_op *missing_type(missing_ops *missing, int type) {
    return stand_in(missing, "a tensor of ONNX's type %d", type);
}

/* A custom op comes before Ferry's own op of another domain, whose name begins with the domain. */
static const onnx_op *find_in_domain(missing_ops *missing, const char *domain, const char *name) {
    const onnx_op *custom = onnx_custom_op(missing->custom, domain, name);
    char whole[64];
    bool fits = (size_t)snprintf(whole, sizeof whole, "%s.%s", domain, name) < sizeof whole;
    return custom || !fits ? custom : onnx_op_find(whole);
}

const onnx_op *missing_find_op(missing_ops *missing, const Onnx__Node *source,
                               const onnx_node *node) {
    const char *name = or_empty(source->op);
    bool standard = is_standard_domain(source->domain);
    const onnx_op *op =
        standard ? onnx_op_find(name) : find_in_domain(missing, source->domain, name);
    if (missing->zone->failed) {
        return NULL;
    }
    if (!op) {
        return standard ? stand_in(missing, "%s", name)
                        : stand_in(missing, "%s.%s", source->domain, name);
    }
    if (node->opset < op->since) {
        return stand_in(missing, "%s before opset %d", name, op->since);
    }
    for (size_t i = 0; i < node->attribute_count; i++) {
        const char *attribute = node->attribute_names[i];
        const Onnx__Tensor *tensor = node->attributes[i]->tensor;
        if (word_position(or_empty(op->attributes), attribute, strlen(attribute)) < 0) {
            return stand_in(missing, "%s with '%s'", name, attribute);
        }
        if (tensor && !onnx_element_type(tensor->type, &(ferry_type){FERRY_F32})) {
            return missing_type(missing, tensor->type);
        }
    }
    return op;
}
