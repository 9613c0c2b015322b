/* The op cases: one table of small nodes that drives every check of a kernel, a gradient rule or a
 * decomposition. A row is a line of text:
 *
 *     OP INPUT... : ATTRIBUTE...          "cross_entropy [5,7] i64[5](0,7)"
 *
 * An input is a shape, with a type before it unless it has the case's floating-point type. After
 * it may come its values, which are otherwise in [-2, 2), or for integers in [-9, 10):
 *
 *     (LOW,HIGH)   uniform in [LOW, HIGH)
 *     (ties)       whole numbers from -2 to 2, so that many are equal or 0
 *     (edges)      11 values in turn: NaN, infinities, zeros and so on, or an integer's limits
 *     (mask)       as usual, but two in five are -infinity
 *
 * The attributes are in the descriptor's order. A type's name stands for its number. */
#ifndef FERRY_DIAGNOSTICS_CASES_H
#define FERRY_DIAGNOSTICS_CASES_H

#include "graph/custom.h"

enum {
    MAX_CASE_INPUTS = 9
};

typedef enum case_pattern {
    CASE_UNIFORM,
    CASE_TIES,
    CASE_EDGES,
    CASE_MASK
} case_pattern;

typedef struct case_values {
    case_pattern pattern;
    double low, high;
} case_values;

/* `node` points into the case, so a case cannot be copied. Its operands are dense; input i is
 * buffer i, and the outputs' buffers follow. Its name is the row. */
typedef struct op_case {
    const op_descriptor *op;
    ferry_node node;
    bool smooth; /* no input has ties or edges, so finite differences mean something */
    case_values values[MAX_CASE_INPUTS];
    ferry_operand inputs[MAX_CASE_INPUTS];
    ferry_operand outputs[MAX_OP_OUTPUTS];
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
} op_case;

size_t op_case_count(void);
/* `index` is below op_case_count. */
const char *op_case_row(size_t index);

/* Reads a row, which must outlive the case, and applies the op's shape rule. */
ferry_status op_case_parse(const char *row, ferry_type float_type, op_case *example,
                           ferry_error *error);
/* The same, where the row may be of one of the table's custom ops. */
ferry_status op_case_parse_among(const op_table *ops, const char *row, ferry_type float_type,
                                 op_case *example, ferry_error *error);
/* Applies the shape rule again, after a change to the inputs. */
ferry_status op_case_infer(op_case *example, ferry_error *error);
/* Writes the elements of one input. They depend on the row alone. */
void op_case_fill(const op_case *example, size_t input, void *data);

/* The greatest difference between two dense results, relative to the largest finite magnitude in
 * `expected`: what a descriptor's tolerance bounds. It is infinite where integers differ at all, or
 * where only one of the two has some NaN or infinity. */
double op_case_deviation(const ferry_operand *output, const void *got, const void *expected);

#endif
