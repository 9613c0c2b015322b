/* The kinds of node in imported models, so that a name from another framework reaches all that
 * such a node becomes. */
#ifndef FERRY_GRAPH_IMPORTED_H
#define FERRY_GRAPH_IMPORTED_H

#include <ferry/program.h>

typedef struct imported_op {
    const char *name;    /* as ONNX spells it */
    const char *paddle;  /* Paddle's ops that are exported as it, with spaces between */
    const char *part_of; /* likewise the larger ops that the node is a part of, or NULL */
    /* Likewise every name of the loose ops that one of Ferry's stands in for, or NULL. */
    const char *absorbed;
} imported_op;

/* A node that the importer built in place of a loose one, by their names. */
typedef struct stand_in_link {
    const char *entry, *loose, *whole;
    bool built; /* or else `loose` is for all its repeats, none of which was ever built */
} stand_in_link;

/* Every op that Ferry imports in turn, then NULL. One black list serves many models, so these
 * names are known where no model is imported, and in a build that has no importer. */
const imported_op *imported_op_at(size_t index);

/* The entry's nodes come from a node of this op until the next call, or from none if it is NULL. */
void imported_op_begin(ferry_entry *entry, const char *name, const char *part_of);
/* From now on they also stand in for ops of these names. */
void imported_op_absorb(ferry_entry *entry, const char *names);

#endif
