/* The op that an imported Resize becomes, once for each axis. */
#ifndef FERRY_GRAPH_OPS_RESAMPLE_H
#define FERRY_GRAPH_OPS_RESAMPLE_H

#include "graph/op.h"
#include "kernels/reference/resample.h"

extern const op_descriptor op_resample;
extern const op_descriptor *const resample_ops[];

#endif
