/* Where a node came from, which black lists and pins may name it by. */
#ifndef FERRY_GRAPH_PROVENANCE_H
#define FERRY_GRAPH_PROVENANCE_H

#include "graph/imported.h"
#include "graph/op.h"

typedef struct provenance {
    const op_descriptor *gradient_of; /* the op whose gradient rule made it, or NULL */
    const imported_op *imported;      /* the node that it is a part of, or a gradient of; or NULL */
    bool backward;
    bool update; /* the rule of a user's optimizer made it, and `imported` has that one's name */
} provenance;

#endif
