/* What the passes that save memory claim of their nodes: that a repetition computes what its
 * original did, and that the slices of a product leave no class out and take none twice. */
#include "executor/verify.h"

#include <math.h>
#include <string.h>

/* ---- Repetitions ---- */

/* The tensor that first held this one's value. */
static int32_t value_of(const entry_plan *entry, const plan_node *node,
                        const ferry_operand *operand) {
    int32_t tensor = plan_node_tensor(entry, node, operand);
    int32_t repeats = entry->tensors.items[tensor].repeats;
    return repeats ? repeats - 1 : tensor;
}

/* A repetition may also read the last results of its original, as batch norm does its statistics.
 */
static const ferry_operand *original_input(const ferry_node *first, size_t count, size_t at) {
    return at < first->input_count ? &first->inputs[at]
                                   : &first->outputs[first->output_count - (count - at)];
}

static bool same_operands(const entry_plan *entry, const plan_node *node, const plan_node *first,
                          bool outputs) {
    const ferry_node *a = &node->described, *b = &first->described;
    size_t count = outputs ? a->output_count : a->input_count;
    bool same = outputs ? count == b->output_count
                        : count == b->input_count || count == b->input_count + b->output_count - 1;
    for (size_t at = 0; same && at < count; at++) {
        const ferry_operand *x = outputs ? &a->outputs[at] : &a->inputs[at];
        const ferry_operand *y = outputs ? &b->outputs[at] : original_input(b, count, at);
        same = value_of(entry, node, x) == value_of(entry, first, y) && x->type == y->type &&
               x->offset == y->offset && shape_equal(&x->shape, &y->shape) &&
               !memcmp(x->strides, y->strides, (size_t)x->shape.rank * sizeof *x->strides);
    }
    return same;
}

static bool same_attributes(const ferry_node *a, const ferry_node *b) {
    bool same = a->attribute_count == b->attribute_count;
    for (size_t at = 0; same && at < a->attribute_count; at++) {
        const ferry_attribute *x = &a->attributes[at], *y = &b->attributes[at];
        same = x->integer == y->integer && shape_equal(&x->list, &y->list) &&
               (x->real == y->real || (isnan(x->real) && isnan(y->real)));
    }
    return same;
}

static ferry_status check_repetition(const entry_plan *entry, const plan_tensor *tensor,
                                     ferry_error *error) {
    size_t original = (size_t)tensor->repeats - 1;
    int32_t made = original < entry->tensors.count ? entry->tensors.items[original].producer : -1;
    if (made < 0 || tensor->producer <= made || tensor->becomes >= 0) {
        return REJECT(error, "'%s' repeats nothing that an earlier node made", tensor->name);
    }
    const plan_node *node = &entry->nodes.items[tensor->producer],
                    *first = &entry->nodes.items[made];
    if (strcmp(node->described.op, first->described.op) != 0 ||
        plan_node_device(entry, node) != plan_node_device(entry, first) ||
        entry->regions.items[node->region].collective || node->described.custom ||
        !same_attributes(&node->described, &first->described) ||
        !same_operands(entry, node, first, false) || !same_operands(entry, node, first, true)) {
        return REJECT(error, "'%s' is not computed again as it was at first", tensor->name);
    }
    return FERRY_OK;
}

/* ---- Slices ---- */

typedef struct series {
    const plan_node *last;
    int64_t covered;
} series;

/* Where two slices read their weights in place, the second's begin where the first's end. */
static bool follows_on(const entry_plan *entry, const plan_node *last, const plan_node *node) {
    const ferry_operand *before = &last->described.inputs[1], *now = &node->described.inputs[1];
    int32_t axis = node->slice.axis;
    return last->slice.classes == node->slice.classes && last->slice.axis == axis &&
           (value_of(entry, last, before) != value_of(entry, node, now) ||
            now->offset == before->offset + before->shape.dims[axis] * before->strides[axis]);
}

static ferry_status check_slices(const entry_plan *entry, zone *scratch, ferry_error *error) {
    VECTOR(series) all = {0};
    for (size_t index = 0; index < entry->nodes.count; index++) {
        const plan_node *node = &entry->nodes.items[index];
        if (node->slice.series == 0) {
            continue;
        }
        while (all.count < (size_t)node->slice.series) {
            if (!VECTOR_PUSH(scratch, &all, (series){0})) {
                return FAIL_MEMORY(error);
            }
        }
        series *own = &all.items[node->slice.series - 1];
        if (own->last && !follows_on(entry, own->last, node)) {
            return REJECT(error, "%s does not take the classes after those of %s",
                          node->described.name, own->last->described.name);
        }
        own->last = node;
        own->covered += node->described.inputs[1].shape.dims[node->slice.axis];
    }
    for (size_t at = 0; at < all.count; at++) {
        const plan_node *last = all.items[at].last;
        if (last && all.items[at].covered != last->slice.classes) {
            return REJECT(error, "the slices up to %s do not take each class once",
                          last->described.name);
        }
    }
    return FERRY_OK;
}

ferry_status verify_rewrites(const entry_plan *entry, zone *scratch, ferry_error *error) {
    for (size_t at = 0; at < entry->tensors.count; at++) {
        if (entry->tensors.items[at].repeats) {
            TRY(check_repetition(entry, &entry->tensors.items[at], error));
        }
    }
    return check_slices(entry, scratch, error);
}
