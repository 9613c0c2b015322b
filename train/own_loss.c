#include "train/own_loss.h"

#include "graph/ops/rules.h"

#include <string.h>

static bool is_op(const entry_node *node, const char *name) {
    return !node->op->custom && strcmp(node->op->name, name) == 0;
}

static bool is_linear(const entry_node *node, const bool *has_rows) {
    if (is_op(node, "mul") || is_op(node, "div")) {
        return !has_rows[node->inputs[1]] || (is_op(node, "mul") && !has_rows[node->inputs[0]]);
    }
    return is_op(node, "add") || is_op(node, "sub") || is_op(node, "neg") ||
           is_op(node, "reshape") || is_op(node, "identity") || is_op(node, "cast");
}

static bool reduces(const entry_node *node) {
    return is_op(node, "mean") || is_op(node, "sum");
}

static bool is_real_number(const ferry_entry *trace, int32_t value) {
    const ferry_operand *layout = trace->values.items[value].layout;
    return ferry_shape_count(&layout->shape) == 1 && type_is(layout->type, TYPES_FLOAT);
}

/* A reduction of one number leaves it as it is, so it does not count as one over the rows. */
static bool reduces_rows(const ferry_entry *trace, const entry_node *node) {
    return reduces(node) && !is_real_number(trace, node->inputs[0]);
}

own_loss own_loss_take_apart(const rebatch *share, ferry_value loss) {
    const ferry_entry *trace = share->trace;
    size_t count = trace->values.count;
    own_loss parts = {handle_value(loss), ZONE_ARRAY(share->zone, bool, count),
                      .is_linear = ZONE_ARRAY(share->zone, bool, count)};
    bool *needed = ZONE_ARRAY(share->zone, bool, count);
    if (parts.value < 0 || share->zone->failed) {
        return parts;
    }
    for (size_t at = 0; at < share->inputs.count; at++) {
        parts.has_rows[share->inputs.items[at].traced] = true;
    }
    for (size_t value = 0; value < count; value++) {
        int32_t index = trace->values.items[value].node;
        for (size_t at = 0; index >= 0 && at < trace->nodes.items[index].input_count; at++) {
            parts.has_rows[value] |= parts.has_rows[trace->nodes.items[index].inputs[at]];
        }
    }
    needed[parts.value] = true;
    for (int32_t value = parts.value; value >= 0; value--) {
        int32_t index = trace->values.items[value].node;
        const entry_node *node = index < 0 ? NULL : &trace->nodes.items[index];
        parts.is_linear[value] = needed[value] && node && parts.has_rows[value] &&
                                 is_real_number(trace, value) &&
                                 (reduces(node) || is_linear(node, parts.has_rows));
        for (size_t at = 0; parts.is_linear[value] && at < node->input_count; at++) {
            needed[node->inputs[at]] = true;
        }
        (void)(needed[value] && !parts.is_linear[value] &&
               VECTOR_PUSH(share->zone, &parts.roots, value));
    }
    return parts;
}

bool own_loss_is_by_row(const own_loss *loss, const rebatch *share, const int64_t *runs) {
    bool proved = true;
    for (size_t at = 0; at < loss->roots.count; at++) {
        int32_t root = loss->roots.items[at];
        const ferry_shape *shape = &share->trace->values.items[root].layout->shape;
        proved &= !loss->has_rows[root] || (runs[at] > 0 && ferry_shape_count(shape) > 1);
    }
    return proved;
}

ferry_value own_loss_rebuild(const own_loss *loss, const rebatch *share, const ferry_value *roots) {
    const ferry_entry *trace = share->trace;
    ferry_value *own = build_allocate(share->entry, (size_t)loss->value + 1, sizeof *own);
    if (!own) {
        return FERRY_NONE;
    }
    for (size_t at = 0; at < loss->roots.count; at++) {
        own[loss->roots.items[at]] = roots[at];
    }
    for (int32_t value = 0; value <= loss->value; value++) {
        if (!loss->is_linear[value]) {
            continue;
        }
        const entry_node *node = &trace->nodes.items[trace->values.items[value].node];
        ferry_value inputs[] = {own[node->inputs[0]], own[node->inputs[node->input_count - 1]]};
        own[value] = build_node(NULL, node->op, inputs, node->input_count, node->attributes, NULL);
        if (is_op(node, "sum") && reduces_rows(trace, node)) {
            own[value] = scaled(own[value], (double)share->traced_rows / (double)share->rows);
        }
    }
    return own[loss->value];
}
