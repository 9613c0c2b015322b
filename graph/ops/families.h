/* Each file here defines a family of ops: descriptors, rules and builders side by side, and an
 * array of the descriptors that ends with NULL. The table in families.c lists the arrays. */
#ifndef FERRY_GRAPH_OPS_FAMILIES_H
#define FERRY_GRAPH_OPS_FAMILIES_H

#include "graph/op.h"

extern const op_descriptor *const view_ops[];
extern const op_descriptor *const storage_ops[];

#endif
