/* Axis rules and bounds rules that several ops share. graph/op.h says what each kind promises. */
#ifndef FERRY_GRAPH_OPS_AXES_H
#define FERRY_GRAPH_OPS_AXES_H

#include "graph/op.h"

static inline const ferry_shape *shape_before(const op_axis *query) {
    return &query->node->inputs[query->input].shape;
}

static inline const ferry_shape *shape_after(const op_axis *query) {
    return &query->node->outputs[query->output].shape;
}

/* `axis` of the output, provided that it is as long as the input's. */
int axis_becomes(const op_axis *query, int axis);

/* The operands line up at their last axes, as in broadcasting. */
int axes_aligned(const op_axis *query);
/* They line up at their first axes, and the first input's last axis is combined. */
int axes_but_last(const op_axis *query);
/* The op works along the axis that its first attribute names, which the result may lack. */
int axes_but_named(const op_axis *query);
/* Operands are [batch, channels, ...], and only the batch's axis is left alone. */
int axes_of_windows(const op_axis *query);
/* For an op whose result depends on where an element lies in an input. */
int axes_moved(const op_axis *query);

/* For an op whose attribute "shape" is that of its result. */
void resize_shape(op_resizing *resizing);

/* For an op whose result never falls when an input rises, as one that only moves elements. */
op_bounds bounds_of_rising(const op_bounding *bounding);
/* For an op that changes no integer. */
op_bounds bounds_unchanged(const op_bounding *bounding);

#endif
