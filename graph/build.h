/* What the builders of ops, their gradient rules and their decompositions are written with. */
#ifndef FERRY_GRAPH_BUILD_H
#define FERRY_GRAPH_BUILD_H

#include "base/layout.h"
#include "graph/op.h"

/* Appends a node and returns its first result. `attributes` has as many as the descriptor lists,
 * and `outputs`, unless NULL, has room for every result. With no inputs, pass the entry; else it
 * may be NULL. Inputs are made dense where the op needs that. */
ferry_value build_node(ferry_entry *entry, const op_descriptor *op, const ferry_value *inputs,
                       size_t input_count, const ferry_attribute *attributes, ferry_value *outputs);

/* build_node for the usual case: BUILD(&op_add, NULL, a, b). */
#define BUILD(op, attributes, ...)                                                                 \
    build_node(NULL, (op), (const ferry_value[]){__VA_ARGS__},                                     \
               sizeof((const ferry_value[]){__VA_ARGS__}) / sizeof(ferry_value), (attributes),     \
               NULL)

/* ATTRIBUTES(INTEGER(axis), REAL(epsilon)). */
#define ATTRIBUTES(...) ((const ferry_attribute[]){__VA_ARGS__})
#define INTEGER(number) ((ferry_attribute){.kind = FERRY_ATTRIBUTE_INTEGER, .integer = (number)})
#define REAL(number) ((ferry_attribute){.kind = FERRY_ATTRIBUTE_REAL, .real = (number)})
#define LIST(shape) ((ferry_attribute){.kind = FERRY_ATTRIBUTE_LIST, .list = (shape)})

/* Whether `value` is a tensor of a program that has no error so far. */
bool build_ok(ferry_value value);
/* Makes an error stick, unless one has. The message is prefixed with the name that a node of `op`
 * would get here. `entry` may be NULL. Returns a value for the builder to return. */
ferry_value build_fail(ferry_entry *entry, const char *op, const char *format, ...) PRINTF_LIKE(3);
/* Brings `*axis` into [0, rank), or fails for `op`. False too where `x` is not usable. */
bool build_axis(ferry_value x, const char *op, int rank, int *axis);

/* Memory that lives as long as the entry. On failure the error sticks, and the result is NULL. */
void *build_allocate(ferry_entry *entry, size_t count, size_t size);
/* "NAME.SUFFIX" likewise, but "" on failure. */
const char *build_name(ferry_entry *entry, const char *name, const char *suffix);
/* Whether a caller's list is there, or empty. If not, the entry fails. */
static inline bool build_list_ok(ferry_entry *entry, const char *op, const void *list,
                                 size_t count) {
    if (count && !list) {
        build_fail(entry, op, "a list has a count but is NULL");
        return false;
    }
    return true;
}

/* The strides that kernels would see, for a builder that turns a transpose into an attribute. */
ferry_operand build_layout(ferry_value value);
/* The shape as a constant vector of i64. A model that is built again for another batch gets that
 * batch's, so compute with this wherever the batch's size counts as a number. */
ferry_value build_shape(ferry_value value);
/* The elements of `value`, dense: through a `copy` node where need be. */
ferry_value build_dense(ferry_value value);
/* Sums over the axes along which `shape` was broadcast to the gradient's. */
ferry_value build_sum_to(ferry_value gradient, ferry_shape shape);

/* An i64 scalar that differs at each run of an entry that uses it: the state "random.step". */
ferry_value build_random_step(ferry_entry *entry);
/* The key of the random stream that belongs to `name` under the program's seed, on this rank. */
uint64_t build_random_key(const ferry_entry *entry, const char *name);

/* Computes a value that depends on constants alone, now. The result is dense, and lives as long as
 * the entry. NULL, with no error, where the value depends on an input or on state, or on
 * a node of more than 2^28 operations. */
const void *build_evaluate(ferry_value value);

#endif
