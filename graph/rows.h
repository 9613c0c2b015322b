/* Following the rows of a batch through an entry, by each op's axis rule. A value that they reach
 * with no culprit is proved to be computed row by row. */
#ifndef FERRY_GRAPH_ROWS_H
#define FERRY_GRAPH_ROWS_H

#include "graph/program.h"

enum {
    NO_AXIS = -1 /* of a scalar that stands for the only row */
};

/* Where a value has the rows: on an axis that is the merger of three, [outer, rows, inner]. */
typedef struct row_place {
    int64_t inner; /* 0 where it has none */
    int axis;
    /* One row went through a reshape, after which it fits several axes. Each of them is right. */
    bool guessed;
} row_place;

typedef struct value_rows {
    row_place place;
    const char *culprit; /* the node at which the proof broke off, or NULL */
    bool mixed;          /* that node is known to combine rows */
} value_rows;

typedef enum rows_method {
    ROWS_BY_RULE,
    ROWS_BY_INDEX,     /* its indices go along the rows' axis, and each stays in its own row */
    ROWS_SYNCHRONIZED, /* it takes statistics over all the rows */
    ROWS_ONE_BY_ONE    /* no rule covers it, but it was built for one row, and so can run on each */
} rows_method;

/* How a node deals with the rows that reach it. */
typedef struct node_rows {
    rows_method method;
    /* Where it takes each input to have them, even one that has none but is as long as if it did.
     * NULL where none reach it. */
    row_place *inputs;
} node_rows;

typedef struct row_map {
    ferry_entry *entry;
    zone *zone;
    int64_t rows;
    bool synchronizes; /* a node may take statistics over all the rows */

    size_t node_count, value_count; /* of the entry as it was; proofs add constants to it */
    value_rows *values;
    node_rows *nodes;
    value_cache evaluated;
    int64_t inspected; /* elements of constants */
    VECTOR(ferry_operand) operands;
} row_map;

/* Fills in a map whose first four fields are set. Each input of the entry has the rows on its first
 * axis. False when out of memory. */
bool rows_follow(row_map *map);

static inline const ferry_operand *rows_layout(const row_map *map, int32_t value) {
    return map->entry->values.items[value].layout;
}

/* The element with row-major index i belongs to row i / run % rows. */
int64_t rows_run(const ferry_shape *shape, row_place place);
/* The likeliest place of that run in a shape. It has none if no axis holds all the rows. */
row_place rows_place(const ferry_shape *shape, int64_t run, int64_t rows);
/* A node as rules see it, valid until the next call. It has no operands when out of memory. */
ferry_node rows_describe(row_map *map, const entry_node *node);
/* Where an input must have the rows for the node's first output to have them at `place`. */
row_place rows_source(const row_map *map, const op_descriptor *op, const ferry_node *node,
                      size_t input, row_place place);
/* The buffer that holds a constant value, or NULL where it is too large to look at. */
const void *rows_evaluate(row_map *map, int32_t value);

/* ---- row_indices.c ---- */

/* Whether each of a node's indices, along an axis of this length, stays in its own row. One of the
 * two places may be missing, and is then worked out from the other. `table->axis` is always set. */
bool rows_prove_indices(row_map *map, int32_t indices, row_place *place, int64_t length,
                        row_place *table);

#endif
