/* Building small graphs on constants, and checking what the reference kernels make of them. */
#ifndef FERRY_TESTS_SUPPORT_VALUES_H
#define FERRY_TESTS_SUPPORT_VALUES_H

#include "diagnostics/cases.h"
#include "graph/program.h"
#include "tests/support/test.h"

/* The one entry of a new program. */
ferry_entry *scratch_begin(void);
/* Destroys the program, which must have no error, or one whose message holds `words`. */
void scratch_end(ferry_entry *entry);
void scratch_end_failed(ferry_entry *entry, const char *words);

#define NUMBERS(...)                                                                               \
    (const double[]){__VA_ARGS__}, sizeof((const double[]){__VA_ARGS__}) / sizeof(double)

/* constant_of(entry, FERRY_I32, FERRY_SHAPE(2), NUMBERS(4, 5)). c64 takes pairs. */
ferry_value constant_of(ferry_entry *entry, ferry_type type, ferry_shape shape,
                        const double *numbers, size_t count);
/* A constant with elements in [-1, 1), which differ from those of the entry's other constants. */
ferry_value random_constant(ferry_entry *entry, ferry_type type, ferry_shape shape);
/* Stores a constant for each input of a case. */
void case_constants(ferry_entry *entry, const op_case *example, ferry_value *inputs);

/* The elements of a value that depends on constants alone. */
const void *elements_of(ferry_value value);
/* op_case_deviation, for values that must have one type and shape. */
double deviation_between(ferry_value got, ferry_value expected);
/* How many nodes of an op the entry has. */
size_t nodes_of(const ferry_entry *entry, const char *op);

/* ASSERT_ELEMENTS(value, FERRY_SHAPE(2), 4, 5), to within f32's rounding. */
#define ASSERT_ELEMENTS(value, shape, ...)                                                         \
    ck_assert_double_le(deviation_from((value), (shape), NUMBERS(__VA_ARGS__)), 1e-6)
double deviation_from(ferry_value value, ferry_shape shape, const double *numbers, size_t count);

/* Stores its results, and returns how many there are. */
typedef size_t (*graph_function)(const void *context, const ferry_value *inputs,
                                 ferry_value *outputs);

/* Compares the gradient for each f64 or c64 input with central differences, along random
 * directions, for a random weighting of all the results. Returns the greatest relative error. */
double gradient_error(graph_function function, const void *context, const ferry_value *inputs,
                      size_t count);

#endif
