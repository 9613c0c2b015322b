/* What each variant does to a row's shapes, layouts and values. */
#include "diagnostics/conform/scene.h"

#include "graph/ops/storage.h"

#include <math.h>
#include <string.h>

enum {
    LONG_COUNT = 70001, /* elements: more than 16 bits can count */
    ODD_OFFSET = 3
};

const char *variant_name(variant variant) {
    static const char *const names[VARIANT_COUNT] = {[VARIANT_PLAIN] = "",
                                                     [VARIANT_EMPTY] = "empty",
                                                     [VARIANT_LONG] = "long",
                                                     [VARIANT_OFFSET] = "offset",
                                                     [VARIANT_STRIDED] = "strided",
                                                     [VARIANT_REVERSED] = "reversed",
                                                     [VARIANT_REPEATED] = "repeated",
                                                     [VARIANT_IN_PLACE] = "in place",
                                                     [VARIANT_IN_PLACE_LAST] = "in place, last",
                                                     [VARIANT_LARGE] = "large",
                                                     [VARIANT_NAN] = "nan",
                                                     [VARIANT_INFINITY] = "infinity",
                                                     [VARIANT_BAD_INDEX] = "bad index",
                                                     [VARIANT_CONSTANTS] = "constants",
                                                     [VARIANT_USED] = "third launch",
                                                     [VARIANT_QUEUED] = "queued"};
    return names[variant];
}

bool vary_shapes(variant variant, op_case *row) {
    bool repeats = variant == VARIANT_REPEATED && row->op->traits & OP_ELEMENTWISE;
    if (variant != VARIANT_EMPTY && variant != VARIANT_LONG && !repeats) {
        return false;
    }
    ferry_shape old = row->inputs[0].shape;
    int64_t count = ferry_shape_count(&old);
    /* A new axis could change what an index counts along, and so its range. */
    if (row->node.input_count == 0 || row->op->index_range || count == 0 ||
        old.rank == FERRY_MAX_RANK) {
        return false;
    }
    ferry_shape shape = {old.rank + 1,
                         {variant == VARIANT_LONG ? LONG_COUNT / count + 1
                          : repeats               ? 3
                                                  : 0}};
    op_case before = *row;
    memcpy(&shape.dims[1], old.dims, (size_t)old.rank * sizeof *old.dims);
    for (size_t at = 0; at < row->node.input_count; at++) {
        if (shape_equal(&row->inputs[at].shape, &old)) {
            row->inputs[at] = operand_dense(row->inputs[at].type, &shape);
        }
    }
    if (op_case_infer(row, NULL) != FERRY_OK) {
        *row = before; /* the new axis does not broadcast with another input */
        return false;
    }
    return !repeats;
}

/* ---- Layouts ---- */

static void set_strides(variant variant, ferry_operand *input) {
    int64_t column_major = 2;
    for (int axis = 0; axis < input->shape.rank; axis++) {
        int64_t length = input->shape.dims[axis];
        if (variant == VARIANT_STRIDED) {
            input->strides[axis] = column_major;
            column_major = column_major * length + 1;
        } else if (variant == VARIANT_REVERSED) {
            input->strides[axis] *= -1;
        } else if (axis == 0 && input->shape.rank > 1) {
            input->strides[axis] = 0;
        }
    }
}

bool vary_layout(variant variant, const ferry_device_info *info, const op_case *row,
                 ferry_operand *input, size_t *size) {
    bool is_copy = row->op == &op_copy;
    bool strided = is_copy || (row->op->traits & (OP_ELEMENTWISE | OP_STRIDED) &&
                               !(info->flags & FERRY_DEVICE_DENSE));
    int64_t count = ferry_shape_count(&input->shape);
    *size = operand_size(input);
    if (variant < VARIANT_OFFSET || variant > VARIANT_REPEATED || count == 0 ||
        (variant != VARIANT_OFFSET && (!strided || count == 1))) {
        return false;
    }
    if (variant != VARIANT_OFFSET) {
        set_strides(variant, input);
    }
    size_t element = ferry_type_size(input->type);
    size_t unit = is_copy || info->operand_alignment < element
                      ? 1
                      : elements_in(info->operand_alignment, input->type);
    int64_t last = operand_position(input, count - 1);
    input->offset = (int64_t)(align_up(last < 0 ? (size_t)-last : 0, unit) + ODD_OFFSET * unit);
    *size = (size_t)(input->offset + (last < 0 ? 0 : last) + 1) * element;
    return true;
}

/* ---- Values ---- */

static bool spoil_index(const op_case *row, size_t input, void *data) {
    const ferry_operand *operand = &row->inputs[input];
    int64_t count = ferry_shape_count(&operand->shape);
    if (!row->op->index_range || count == 0 || ferry_shape_count(&row->outputs[0].shape) == 0) {
        return false;
    }
    op_index_range range = row->op->index_range(&row->node);
    if (range.input == input && data) {
        element_set_integer(operand->type, data, 0, range.low - 1);
        element_set_integer(operand->type, data, count - 1, range.end);
    }
    return range.input == input;
}

bool vary_values(variant variant, const op_case *row, size_t input, void *data) {
    if (variant == VARIANT_BAD_INDEX) {
        return spoil_index(row, input, data);
    }
    ferry_type type = row->inputs[input].type;
    int64_t count = ferry_shape_count(&row->inputs[input].shape);
    const case_values *values = &row->values[input];
    /* Only an input that may be any number takes others than its row says. */
    bool open = type_is(type, TYPES_FLOAT) && count > 2 && values->pattern == CASE_UNIFORM &&
                values->low == -values->high && values->high > 0 &&
                (input == 0 || row->op->traits & OP_ELEMENTWISE);
    if (!open || variant < VARIANT_LARGE || variant > VARIANT_INFINITY) {
        return false;
    }
    double scale = (type == FERRY_F16 ? 200 : 20000) / values->high;
    for (int64_t at = 0; data && variant == VARIANT_LARGE && at < count; at++) {
        element_set_real(type, data, at, scale * element_real(type, data, at));
    }
    if (data && variant != VARIANT_LARGE) {
        bool nan = variant == VARIANT_NAN;
        element_set_real(type, data, (count / 3 + (int64_t)input) % count, nan ? NAN : INFINITY);
        element_set_real(type, data, count - 1 - (int64_t)input % count, nan ? NAN : -INFINITY);
    }
    return true;
}
