/* Following the rows of a batch through an entry, to tell whether its parts can run apart. */
#ifndef FERRY_TRAIN_ROWS_H
#define FERRY_TRAIN_ROWS_H

#include "graph/program.h"

typedef struct row_place {
    /* The element with row-major index i belongs to row i / run % rows. 0 where none has a row. */
    int64_t run;
    const char *culprit; /* the node at which the rows were lost, or NULL */
    bool mixed;          /* that node is known to combine them */
    /* Without rows: it comes from a fill or a broadcast, and from a count as long as the batch. */
    bool repeated, counted;
} row_place;

/* A place for each value of an entry whose inputs have `rows`, two or more, on their first axis.
 * NULL when out of memory. */
row_place *rows_follow(const ferry_entry *entry, int64_t rows, zone *zone);
/* The axis that holds all the rows, or -1. */
int rows_axis(const ferry_shape *shape, int64_t run, int64_t rows);

#endif
