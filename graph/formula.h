/* A formula defines an elementwise op or an optimizer once, for every device:
 *
 *     "(p, g, v, rate) -> v' = momentum * v + g; p - rate * v', v'"
 *
 * It names the inputs, then any values that it needs on the way, and ends with the outputs. A later
 * name hides an earlier one. Expressions are C's, with + - * /, the comparisons and ?:. They may
 * use the op's attributes, `pi`, and as a function any op on floats that has a `row` kernel and no
 * attribute.
 *
 * Whatever depends on attributes alone is worked out in double when the formula is read, so an
 * attribute may also choose between two expressions at no cost. */
#ifndef FERRY_GRAPH_FORMULA_H
#define FERRY_GRAPH_FORMULA_H

#include "graph/op.h"

typedef struct formula {
    ferry_formula plain;                       /* as devices see it */
    const op_descriptor *ops[FERRY_MAX_TERMS]; /* each term's, or NULL */
} formula;

/* ---- formula_read.c ---- */

/* The op's formula, for these attributes. Gives NULL, or the text at which it is malformed, which
 * the tests rule out for every op. */
const char *formula_read(const op_descriptor *op, const ferry_attribute *attributes, formula *read);

/* ---- formula.c ---- */

/* Applies one term's op to doubles. A condition is 0 or 1. */
double formula_apply(const formula *formula, size_t index, const double *values);
/* Sets values[term] for each uniform term of a node. */
void formula_uniforms(const formula *formula, const kernel_call *call, double *values);
/* The reference kernel: for a row whose `context` is the formula, and for a whole node. */
void formula_row(const kernel_row *row);
void formula_run(const op_descriptor *op, const kernel_call *call);
/* Builds a node for each term. */
void formula_decompose(const op_descriptor *op, op_call *call);

#endif
