/* Single elements of any type, read and written as double or int64_t. */
#ifndef FERRY_BASE_ELEMENT_H
#define FERRY_BASE_ELEMENT_H

#include <ferry/program.h>

/* Masks of FERRY_TYPE_BIT. */
#define TYPES_FLOAT                                                                                \
    (FERRY_TYPE_BIT(FERRY_F32) | FERRY_TYPE_BIT(FERRY_F64) | FERRY_TYPE_BIT(FERRY_F16) |           \
     FERRY_TYPE_BIT(FERRY_BF16))
#define TYPES_NARROW (FERRY_TYPE_BIT(FERRY_F16) | FERRY_TYPE_BIT(FERRY_BF16))
#define TYPES_INDEX (FERRY_TYPE_BIT(FERRY_I64) | FERRY_TYPE_BIT(FERRY_I32))
#define TYPES_SIGNED (TYPES_INDEX | FERRY_TYPE_BIT(FERRY_I16) | FERRY_TYPE_BIT(FERRY_I8))
#define TYPES_UNSIGNED                                                                             \
    (FERRY_TYPE_BIT(FERRY_U64) | FERRY_TYPE_BIT(FERRY_U32) | FERRY_TYPE_BIT(FERRY_U16) |           \
     FERRY_TYPE_BIT(FERRY_U8))
#define TYPES_INTEGER (TYPES_SIGNED | TYPES_UNSIGNED)
#define TYPES_NUMBER (TYPES_FLOAT | TYPES_INTEGER)
#define TYPES_BOOL FERRY_TYPE_BIT(FERRY_BOOL)
#define TYPES_COMPLEX FERRY_TYPE_BIT(FERRY_C64)
#define TYPES_REAL (TYPES_NUMBER | TYPES_BOOL)
#define TYPES_ALL (TYPES_REAL | TYPES_COMPLEX)

static inline bool type_is(ferry_type type, uint32_t mask) {
    return (FERRY_TYPE_BIT(type) & mask) != 0;
}

/* A finite number beyond the range of a narrow type becomes that type's nearest finite one. */
double type_clamp(ferry_type narrow, double number);

/* What is written is aligned for its type, what is read need not be, and `index` counts elements.
 *
 * A store rounds to the nearest float. A real stored as an integer is cut towards zero and
 * saturates, with 0 for NaN; an integer stored in a narrower one wraps; anything but zero is true.
 * u64 travels as the int64_t with the same bits. c64 reads as its real part, and is written with
 * an imaginary part of 0. */
double element_real(ferry_type type, const void *data, int64_t index);
int64_t element_integer(ferry_type type, const void *data, int64_t index);
void element_set_real(ferry_type type, void *data, int64_t index, double number);
void element_set_integer(ferry_type type, void *data, int64_t index, int64_t number);

/* Converts `count` dense elements by those rules, with no rounding between integer types. */
void elements_convert(ferry_type to_type, void *to, ferry_type from_type, const void *from,
                      int64_t count);

#endif
