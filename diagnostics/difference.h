/* How far one result is from another. */
#ifndef FERRY_DIAGNOSTICS_DIFFERENCE_H
#define FERRY_DIAGNOSTICS_DIFFERENCE_H

#include "base/layout.h"

typedef struct difference {
    /* The greatest of any element. It is infinite where integers differ at all, or where only one
     * of the two has some NaN or infinity. Whether denormals are flushed makes no difference. */
    double absolute;
    double magnitude; /* the largest finite one that was expected */
    ferry_type type;  /* of the parts, for a complex result */
    int64_t index;    /* of that element */
    double got, expected;
} difference;

/* Both are dense, with the operand's type and shape. */
difference difference_measure(const ferry_operand *result, const void *got, const void *expected);

/* What a descriptor's tolerance bounds. */
static inline double difference_relative(const difference *difference) {
    return difference->absolute == 0 ? 0 : difference->absolute / difference->magnitude;
}

/* "element 5 is 1.01, not 1". */
phrase difference_phrase(const difference *difference);

/* The type of a complex number's parts, and any other type itself. */
static inline ferry_type type_of_parts(ferry_type type) {
    return type == FERRY_C64 ? FERRY_F32 : type;
}

/* How many whole elements of the type lie in so many bytes. */
static inline size_t elements_in(size_t size, ferry_type type) {
    size_t element = ferry_type_size(type);
    return element ? size / element : 0;
}

/* The gap between 1 and the next number of the type, or of f32 if that is wider; 0 for integers. */
double type_epsilon(ferry_type type);

#endif
