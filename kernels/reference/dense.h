/* Dense arrays of any type, as the reference kernels read and write them. */
#ifndef FERRY_KERNELS_REFERENCE_DENSE_H
#define FERRY_KERNELS_REFERENCE_DENSE_H

#include "base/element.h"
#include "base/layout.h"
#include "kernels/reference/reference.h"

#include <math.h>
#include <string.h>

typedef struct dense {
    ferry_type type;
    void *data;
    const ferry_shape *shape; /* of the whole operand, also for a row */
} dense;

static inline dense dense_input(const kernel_call *call, size_t index) {
    const ferry_operand *operand = &call->node->inputs[index];
    return (dense){operand->type, kernel_data(call, operand), &operand->shape};
}

static inline dense dense_output(const kernel_call *call, size_t index) {
    const ferry_operand *operand = &call->node->outputs[index];
    return (dense){operand->type, kernel_data(call, operand), &operand->shape};
}

static inline dense row_input(const kernel_row *row, size_t index) {
    const ferry_operand *operand = &row->node->inputs[index];
    return (dense){operand->type, (void *)row->inputs[index], &operand->shape};
}

static inline dense row_output(const kernel_row *row) {
    return (dense){row->node->outputs[0].type, row->output, &row->node->outputs[0].shape};
}

static inline int64_t dense_count(dense array) {
    return ferry_shape_count(array.shape);
}

static inline bool dense_is_float(dense array) {
    return type_is(array.type, TYPES_FLOAT);
}

static inline double load(dense array, int64_t index) {
    return array.type == FERRY_F32   ? ((const float *)array.data)[index]
           : array.type == FERRY_F64 ? ((const double *)array.data)[index]
                                     : element_real(array.type, array.data, index);
}

static inline void store(dense array, int64_t index, double number) {
    if (array.type == FERRY_F32) {
        ((float *)array.data)[index] = (float)number;
    } else if (array.type == FERRY_F64) {
        ((double *)array.data)[index] = number;
    } else {
        element_set_real(array.type, array.data, index, number);
    }
}

/* For a sum whose terms arrive out of order. With no memory to spare, each term is rounded in. */
static inline void store_add(dense array, int64_t index, double number) {
    store(array, index, load(array, index) + number);
}

static inline int64_t load_integer(dense array, int64_t index) {
    return element_integer(array.type, array.data, index);
}

static inline void store_integer(dense array, int64_t index, int64_t number) {
    element_set_integer(array.type, array.data, index, number);
}

/* Moves `count` elements bit for bit. The arrays have one type, and may overlap. */
static inline void dense_copy(dense to, int64_t to_index, dense from, int64_t from_index,
                              int64_t count) {
    int64_t size = (int64_t)ferry_type_size(to.type);
    if (count > 0) {
        memmove((char *)to.data + to_index * size, (const char *)from.data + from_index * size,
                (size_t)(count * size));
    }
}

static inline void dense_clear(dense array) {
    if (dense_count(array) > 0) {
        memset(array.data, 0, (size_t)dense_count(array) * ferry_type_size(array.type));
    }
}

/* A kernel that needs a sum for each column keeps those of one block of columns on its stack. */
enum {
    BLOCK_LENGTH = 256
};

static inline int64_t block_length(int64_t columns, int64_t first) {
    return columns - first < BLOCK_LENGTH ? columns - first : BLOCK_LENGTH;
}

/* The product of the axes from `first` up to `end`. */
static inline int64_t axes_count(const ferry_shape *shape, int64_t first, int64_t end) {
    int64_t count = 1;
    for (int64_t axis = first; axis < end; axis++) {
        count *= shape->dims[axis];
    }
    return count;
}

/* A dense array as `count` lines along one axis, whose elements are `step` apart. */
typedef struct lines {
    int64_t count, length, step;
} lines;

static inline lines lines_along(const ferry_shape *shape, int64_t axis) {
    int64_t step = axes_count(shape, axis + 1, shape->rank);
    return (lines){axes_count(shape, 0, axis) * step, shape->dims[axis], step};
}

/* The index of element `at` of a line. */
static inline int64_t line_index(lines all, int64_t line, int64_t at) {
    return (line / all.step * all.length + at) * all.step + line % all.step;
}

/* Brings `*index` into [0, length), and returns whether it was there. */
static inline bool index_clamp(int64_t *index, int64_t length) {
    int64_t given = *index;
    *index = given < 0 ? 0 : given >= length ? length - 1 : given;
    return *index == given;
}

#endif
