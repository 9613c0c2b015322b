/* Shapes, strides and checked sizes. */
#ifndef FERRY_BASE_LAYOUT_H
#define FERRY_BASE_LAYOUT_H

#include "base/text.h"

/* The largest tensor, in bytes. It leaves room to add sizes and offsets without overflow. */
#define MAX_TENSOR_SIZE ((int64_t)(SIZE_MAX > UINT32_MAX ? INT64_C(1) << 40 : INT64_C(1) << 30))

/* False for an unknown type, a bad rank, a negative dimension, or a tensor that would be too large
 * were its empty axes of length 1. */
bool shape_checked_size(ferry_type type, const ferry_shape *shape, size_t *size);
bool shape_equal(const ferry_shape *a, const ferry_shape *b);
int64_t shape_count_after(const ferry_shape *shape, int axis);
ferry_shape shape_without_axis(ferry_shape shape, int axis);
/* NumPy's rule. False where the two do not broadcast. `result` may be `a` or `b`. */
bool shape_broadcast(const ferry_shape *a, const ferry_shape *b, ferry_shape *result);
/* "[64, 784]". */
phrase shape_phrase(const ferry_shape *shape);

/* These stop at SIZE_MAX, which no memory has. In 32 bits, a few large tensors reach it. */
static inline size_t add_sizes(size_t a, size_t b) {
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static inline size_t multiply_size(size_t size, uint64_t count) {
    return __builtin_mul_overflow(size, count, &size) ? SIZE_MAX : size;
}

/* `alignment` is a power of two. A size near SIZE_MAX stays near it. */
static inline size_t align_up(size_t size, size_t alignment) {
    return add_sizes(size, alignment - 1) & ~(alignment - 1);
}

/* Row-major, at the start of buffer 0. The shape has passed shape_checked_size. */
ferry_operand operand_dense(ferry_type type, const ferry_shape *shape);
/* Whether the elements are adjacent and in row-major order, at any offset. */
bool operand_is_dense(const ferry_operand *operand);
/* Copies it with zeros in all that it does not use, so that equal operands have equal bytes. */
void operand_normalize(const ferry_operand *operand, ferry_operand *normal);
/* The bytes that a dense copy takes. */
size_t operand_size(const ferry_operand *operand);
typedef struct byte_span {
    size_t first, end;
} byte_span;

/* From the first byte of its buffer that it touches to the last. It has elements. */
byte_span operand_span(const ferry_operand *operand);
/* The operand seen with a shape that it broadcasts to: repeated axes get stride 0. */
ferry_operand operand_broadcast(const ferry_operand *operand, const ferry_shape *shape);
/* How many elements past the first one the element with this row-major index lies. */
int64_t operand_position(const ferry_operand *operand, int64_t index);

/* Replace one type with another: in operands, and in the attribute "type" of ops that have one. */
void operands_retype(ferry_operand *operands, size_t count, ferry_type from, ferry_type to);
void attributes_retype(ferry_attribute *attributes, size_t count, ferry_type from, ferry_type to);

/* Copy between an operand, whose buffer starts at `buffer`, and a dense array. */
void operand_gather(const ferry_operand *operand, const void *buffer, void *dense);
void operand_scatter(const ferry_operand *operand, void *buffer, const void *dense);

#endif
