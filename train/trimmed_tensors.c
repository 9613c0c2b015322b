/* Where the elements of a trimmed model's tensors lie in the padded model's. */
#include "train/padding.h"

#include "graph/ops/families.h"

#include <string.h>

bool trimmed_find_axes(trimmed_tensor *tensor, const ferry_shape *padded) {
    bool fits = tensor->shape.rank == padded->rank;
    tensor->axes = 0;
    for (int axis = 0; fits && axis < padded->rank; axis++) {
        int64_t own = tensor->shape.dims[axis];
        if (own != padded->dims[axis]) {
            tensor->axes |= 1 << axis;
            fits = own % tensor->length == 0 &&
                   own / tensor->length * tensor->padded_length == padded->dims[axis];
        }
    }
    return fits;
}

int64_t trimmed_padded_index(const trimmed_tensor *tensor, int64_t index) {
    int64_t padded = 0, stride = 1;
    for (int axis = tensor->shape.rank; axis-- > 0;) {
        int64_t count = tensor->shape.dims[axis], place = index % count;
        index /= count;
        if (tensor->axes >> axis & 1) {
            place = place / tensor->length * tensor->padded_length + place % tensor->length;
            count = count / tensor->length * tensor->padded_length;
        }
        padded += place * stride;
        stride *= count;
    }
    return padded;
}

/* ---- Dropout, whose numbers go by an element's index ---- */

/* The first from `*next` on, which then comes after it; or NULL. */
static entry_node *next_dropout(const ferry_entry *entry, size_t *next) {
    while (*next < entry->nodes.count) {
        entry_node *node = &entry->nodes.items[(*next)++];
        if (node->op == &op_dropout) {
            return node;
        }
    }
    return NULL;
}

static ferry_shape result_shape(const ferry_entry *entry, const entry_node *node) {
    return entry->values.items[node->first_output].layout->shape;
}

bool trimmed_find_dropouts(padding *padding, const ferry_entry *padded, const ferry_entry *trimmed,
                           int64_t length, zone *zone, bool *merged) {
    padding->dropout_axes.count = 0;
    for (size_t in_padded = 0, in_trimmed = 0;;) {
        const entry_node *whole = next_dropout(padded, &in_padded);
        const entry_node *node = next_dropout(trimmed, &in_trimmed);
        if (!whole || !node) {
            return !whole && !node;
        }
        ferry_shape shape = result_shape(padded, whole);
        trimmed_tensor tensor = {result_shape(trimmed, node), 0, length, padding->length};
        if (!trimmed_find_axes(&tensor, &shape) ||
            !VECTOR_PUSH(zone, &padding->dropout_axes, tensor.axes)) {
            return false;
        }
        for (int axis = 0; axis < shape.rank; axis++) {
            *merged |= tensor.axes >> axis & 1 && tensor.shape.dims[axis] != length;
        }
    }
}

/* What to add to each index. It is the same along the last run of positions, and after that. */
static ferry_value make_offsets(ferry_entry *entry, const trimmed_tensor *tensor) {
    ferry_shape shape = tensor->shape;
    int last = shape.rank - 1;
    while (!(tensor->axes >> last & 1)) {
        shape.dims[last--] = 1;
    }
    shape.dims[last] = shape.dims[last] == tensor->length ? 1 : shape.dims[last];
    int64_t count = ferry_shape_count(&shape), run = ferry_shape_count(&tensor->shape) / count;
    zone scratch = {.hooks = &entry->program->hooks};
    int64_t *offsets = ZONE_ARRAY(&scratch, int64_t, (size_t)count);
    for (int64_t at = 0; offsets && at < count; at++) {
        offsets[at] = trimmed_padded_index(tensor, at * run) - at * run;
    }
    ferry_value made = offsets ? ferry_constant(entry, FERRY_I64, shape, offsets) : FERRY_NONE;
    if (!offsets) {
        (void)build_allocate(entry, SIZE_MAX, SIZE_MAX); /* fails as out of memory */
    }
    zone_release(&scratch);
    return made;
}

void trimmed_keep_dropouts(const padding *padding, ferry_entry *entry, int64_t length) {
    size_t next = 0;
    for (size_t at = 0; entry_ok(entry) && at < padding->dropout_axes.count; at++) {
        entry_node *node = next_dropout(entry, &next);
        if (!node) {
            build_fail(entry, "model", "it has fewer dropouts for some lengths than for others");
            return;
        }
        trimmed_tensor tensor = {result_shape(entry, node), padding->dropout_axes.items[at], length,
                                 padding->length};
        if (!tensor.axes || length == padding->length || !ferry_shape_count(&tensor.shape)) {
            continue;
        }
        int32_t inputs[] = {node->inputs[0], node->inputs[1],
                            handle_value(make_offsets(entry, &tensor))};
        ferry_attribute *attributes = build_allocate(entry, MAX_OP_ATTRIBUTES, sizeof *attributes);
        int32_t *kept = build_allocate(entry, COUNT_OF(inputs), sizeof *kept);
        if (entry_ok(entry)) {
            op_name_attributes(
                &op_dropout_share,
                ATTRIBUTES(node->attributes[0], node->attributes[1], INTEGER(1), INTEGER(0)),
                attributes);
            node->op = &op_dropout_share;
            node->attributes = attributes;
            node->inputs = memcpy(kept, inputs, sizeof inputs);
            node->input_count = COUNT_OF(inputs);
        }
    }
}
