/* Each elementwise op as an expression in the kernels' language. */
#ifndef FERRY_DEVICES_GPU_EXPRESSIONS_H
#define FERRY_DEVICES_GPU_EXPRESSIONS_H

#include "base/zone.h"

/* Whether the op has one, and whether each op of the formula has. */
bool has_expression(const char *op);
bool has_expressions(const ferry_formula *formula);
/* A type's name in kernels/gpu/dialect.cl, and that of the type that moves its bits. */
const char *kernel_type(ferry_type type);
const char *carrier_type(ferry_type type);
/* The type in which a kernel holds a value: f32 for f16 and bf16, and otherwise its own. */
ferry_type value_type(ferry_type type);

/* As text_format does, each of these gives "" when out of memory. */

/* The value of an element that is stored as `type`, and the reverse. */
const char *load_expression(zone *zone, ferry_type type, const char *stored);
const char *store_expression(zone *zone, ferry_type type, const char *value);

/* The node's result, given each input's element and the element's row-major index. */
const char *node_expression(zone *zone, const ferry_node *node, const char *const *inputs,
                            const char *index);

/* A term of a formula, other than an input, given the names of those before it. */
const char *term_expression(zone *zone, const ferry_formula_term *term, const char *const *terms);

/* These are definitions, as in gpu_code. */

/* T, and COMBINE(a, b), which applies an op that has two inputs and no attributes. */
const char *define_combination(zone *zone, const char *op, ferry_type type);
/* T, and BEATS(challenger, holder) in a search for the greatest, or the least. NaN beats all. */
const char *define_search(zone *zone, ferry_type type, bool greatest);
/* START, the value from which such a search starts. */
const char *define_extreme(zone *zone, ferry_type type, bool greatest);

#endif
