#include "base/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool shape_checked_size(ferry_type type, const ferry_shape *shape, size_t *size) {
    int64_t bound = (int64_t)ferry_type_size(type);
    if (!bound || shape->rank < 0 || shape->rank > FERRY_MAX_RANK) {
        return false;
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t length = shape->dims[axis];
        if (length < 0 || __builtin_mul_overflow(bound, length ? length : 1, &bound) ||
            bound > MAX_TENSOR_SIZE) {
            return false;
        }
    }
    *size = (size_t)ferry_shape_count(shape) * ferry_type_size(type);
    return true;
}

bool shape_equal(const ferry_shape *a, const ferry_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

int64_t shape_count_after(const ferry_shape *shape, int axis) {
    int64_t count = 1;
    while (++axis < shape->rank) {
        count *= shape->dims[axis];
    }
    return count;
}

ferry_shape shape_without_axis(ferry_shape shape, int axis) {
    for (shape.rank--; axis < shape.rank; axis++) {
        shape.dims[axis] = shape.dims[axis + 1];
    }
    return shape;
}

bool shape_broadcast(const ferry_shape *a, const ferry_shape *b, ferry_shape *result) {
    ferry_shape joint = {.rank = a->rank > b->rank ? a->rank : b->rank};
    for (int back = 1; back <= joint.rank; back++) {
        int64_t first = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t second = back <= b->rank ? b->dims[b->rank - back] : 1;
        if (first != second && first != 1 && second != 1) {
            return false;
        }
        joint.dims[joint.rank - back] = first == 1 ? second : first;
    }
    *result = joint;
    return true;
}

phrase shape_phrase(const ferry_shape *shape) {
    phrase words = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank && axis < FERRY_MAX_RANK; axis++) {
        length += (size_t)snprintf(words.text + length, sizeof words.text - length, "%s%" PRId64,
                                   axis ? ", " : "", shape->dims[axis]);
    }
    words.text[length] = ']';
    return words;
}

ferry_operand operand_dense(ferry_type type, const ferry_shape *shape) {
    ferry_operand operand = {.type = type, .shape.rank = shape->rank};
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        operand.shape.dims[axis] = shape->dims[axis];
        operand.strides[axis] = stride;
        stride *= shape->dims[axis] ? shape->dims[axis] : 1;
    }
    return operand;
}

bool operand_is_dense(const ferry_operand *operand) {
    int64_t stride = 1;
    for (int axis = operand->shape.rank - 1; axis >= 0; axis--) {
        if (operand->shape.dims[axis] != 1 && operand->strides[axis] != stride) {
            return ferry_shape_count(&operand->shape) == 0;
        }
        stride *= operand->shape.dims[axis];
    }
    return true;
}

void operand_normalize(const ferry_operand *operand, ferry_operand *normal) {
    memset(normal, 0, sizeof *normal);
    normal->type = operand->type;
    normal->buffer = operand->buffer;
    normal->shape.rank = operand->shape.rank;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        normal->shape.dims[axis] = operand->shape.dims[axis];
        normal->strides[axis] = operand->strides[axis];
    }
    normal->offset = operand->offset;
    normal->constant = operand->constant;
    normal->quantization = operand->quantization;
}

size_t operand_size(const ferry_operand *operand) {
    return (size_t)ferry_shape_count(&operand->shape) * ferry_type_size(operand->type);
}

byte_span operand_span(const ferry_operand *operand) {
    int64_t ends[2] = {operand->offset, operand->offset + 1};
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t reach = (operand->shape.dims[axis] - 1) * operand->strides[axis];
        ends[reach > 0] += reach;
    }
    size_t element = ferry_type_size(operand->type);
    return (byte_span){(size_t)ends[0] * element, (size_t)ends[1] * element};
}

ferry_operand operand_broadcast(const ferry_operand *operand, const ferry_shape *shape) {
    ferry_operand wide = {operand->type, operand->buffer, *shape, {0}, .offset = operand->offset};
    int added = shape->rank - operand->shape.rank;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        if (operand->shape.dims[axis] == shape->dims[axis + added]) {
            wide.strides[axis + added] = operand->strides[axis];
        }
    }
    return wide;
}

int64_t operand_position(const ferry_operand *operand, int64_t index) {
    int64_t position = 0;
    for (int axis = operand->shape.rank - 1; axis > 0; axis--) {
        position += index % operand->shape.dims[axis] * operand->strides[axis];
        index /= operand->shape.dims[axis];
    }
    return operand->shape.rank ? position + index * operand->strides[0] : 0;
}

void operands_retype(ferry_operand *operands, size_t count, ferry_type from, ferry_type to) {
    for (size_t at = 0; at < count; at++) {
        operands[at].type = operands[at].type == from ? to : operands[at].type;
    }
}

void attributes_retype(ferry_attribute *attributes, size_t count, ferry_type from, ferry_type to) {
    for (size_t at = 0; at < count; at++) {
        if (strcmp(attributes[at].name, "type") == 0 && attributes[at].integer == from) {
            attributes[at].integer = to;
        }
    }
}

/* How many consecutive elements are always adjacent in the buffer. */
static int64_t run_length(const ferry_operand *operand) {
    int64_t run = 1;
    for (int axis = operand->shape.rank - 1; axis >= 0; axis--) {
        if (operand->shape.dims[axis] != 1 && operand->strides[axis] != run) {
            break;
        }
        run *= operand->shape.dims[axis];
    }
    return run;
}

static void copy_runs(const ferry_operand *operand, char *to, const char *from, bool gather) {
    int64_t size = (int64_t)ferry_type_size(operand->type);
    int64_t count = ferry_shape_count(&operand->shape);
    int64_t run = run_length(operand);
    for (int64_t index = 0; index < count; index += run) {
        int64_t position = operand->offset + operand_position(operand, index);
        memcpy(to + (gather ? index : position) * size, from + (gather ? position : index) * size,
               (size_t)(run * size));
    }
}

void operand_gather(const ferry_operand *operand, const void *buffer, void *dense) {
    copy_runs(operand, dense, buffer, true);
}

void operand_scatter(const ferry_operand *operand, void *buffer, const void *dense) {
    copy_runs(operand, buffer, dense, false);
}
