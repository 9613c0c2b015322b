/* Arithmetic on single elements that several reference kernels share. An integer of any type
 * travels as an int64_t, and wraps to its own width when it is stored. */
#ifndef FERRY_KERNELS_REFERENCE_SCALARS_H
#define FERRY_KERNELS_REFERENCE_SCALARS_H

#include "kernels/reference/dense.h"

/* One operation, for floats and for integers. The latter is NULL for an op that takes none. */
typedef double (*real_operation)(double a, double b);
typedef int64_t (*integer_operation)(ferry_type type, int64_t a, int64_t b);

static inline bool integer_less(ferry_type type, int64_t a, int64_t b) {
    return type == FERRY_U64 ? (uint64_t)a < (uint64_t)b : a < b;
}

static inline int64_t integer_add(ferry_type type, int64_t a, int64_t b) {
    (void)type;
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static inline int64_t integer_sub(ferry_type type, int64_t a, int64_t b) {
    (void)type;
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

static inline int64_t integer_mul(ferry_type type, int64_t a, int64_t b) {
    (void)type;
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

static inline int64_t integer_maximum(ferry_type type, int64_t a, int64_t b) {
    return integer_less(type, a, b) ? b : a;
}

static inline int64_t integer_minimum(ferry_type type, int64_t a, int64_t b) {
    return integer_less(type, b, a) ? b : a;
}

static inline double real_add(double a, double b) {
    return a + b;
}

static inline double real_mul(double a, double b) {
    return a * b;
}

/* Unlike fmax and fmin, these let a NaN through. */
static inline double real_maximum(double a, double b) {
    return a < b || isnan(b) ? b : a;
}

static inline double real_minimum(double a, double b) {
    return b < a || isnan(b) ? b : a;
}

/* Stores -infinity or infinity, or the nearest that the type has. */
static inline void store_extreme(dense array, int64_t index, bool greatest) {
    store(array, index, greatest ? INFINITY : array.type == FERRY_BOOL ? 0 : -INFINITY);
}

/* Whether one element comes before another in a search for the greatest, or for the least. A NaN
 * beats every number. */
static inline bool element_beats(dense array, int64_t challenger, int64_t holder, bool greatest) {
    int64_t low = greatest ? holder : challenger;
    int64_t high = greatest ? challenger : holder;
    if (!dense_is_float(array)) {
        return integer_less(array.type, load_integer(array, low), load_integer(array, high));
    }
    return load(array, low) < load(array, high) ||
           (isnan(load(array, challenger)) && !isnan(load(array, holder)));
}

/* y[at] = a[a_at] OPERATION b[b_at]. */
static inline void combine(dense y, int64_t at, dense a, int64_t a_at, dense b, int64_t b_at,
                           real_operation real, integer_operation integer) {
    if (integer && !dense_is_float(a)) {
        store_integer(y, at, integer(a.type, load_integer(a, a_at), load_integer(b, b_at)));
    } else {
        store(y, at, real(load(a, a_at), load(b, b_at)));
    }
}

static inline void map_binary(const kernel_row *row, real_operation real,
                              integer_operation integer) {
    dense a = row_input(row, 0), b = row_input(row, 1), y = row_output(row);
    for (int64_t at = 0; at < row->count; at++) {
        combine(y, at, a, at, b, at, real, integer);
    }
}

static inline void map_unary(const kernel_row *row, double (*real)(double x),
                             int64_t (*integer)(ferry_type type, int64_t x)) {
    dense x = row_input(row, 0), y = row_output(row);
    for (int64_t at = 0; at < row->count; at++) {
        if (integer && !dense_is_float(x)) {
            store_integer(y, at, integer(x.type, load_integer(x, at)));
        } else {
            store(y, at, real(load(x, at)));
        }
    }
}

#endif
