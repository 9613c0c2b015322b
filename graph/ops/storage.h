/* The ops of views.c and storage.c that the graph's own code builds with. */
#ifndef FERRY_GRAPH_OPS_STORAGE_H
#define FERRY_GRAPH_OPS_STORAGE_H

#include "graph/op.h"

extern const op_descriptor op_copy, op_view_as_complex;

/* `base`, with the elements that `place` names over a dense base replaced by `source`. */
ferry_value build_write_view(ferry_value base, const ferry_operand *place, ferry_value source);

#endif
