#include "graph/ops/axes.h"

#include "graph/build.h"

int axis_becomes(const op_axis *query, int axis) {
    const ferry_shape *after = shape_after(query);
    bool kept = axis >= 0 && axis < after->rank &&
                after->dims[axis] == shape_before(query)->dims[query->axis];
    return kept ? axis : AXIS_MOVED;
}

int axes_aligned(const op_axis *query) {
    return axis_becomes(query, query->axis + shape_after(query)->rank - shape_before(query)->rank);
}

int axes_but_last(const op_axis *query) {
    bool last = query->input == 0 && query->axis == shape_before(query)->rank - 1;
    return last ? AXIS_COMBINED : axis_becomes(query, query->axis);
}

int axes_but_named(const op_axis *query) {
    int64_t named = INTEGER_OF(query->node, "axis");
    if (query->axis == named) {
        return AXIS_COMBINED;
    }
    return query->axis < named ? query->axis : axes_aligned(query);
}

int axes_of_windows(const op_axis *query) {
    return query->axis == 0 ? 0 : AXIS_COMBINED;
}

int axes_moved(const op_axis *query) {
    (void)query;
    return AXIS_MOVED;
}

void resize_shape(op_resizing *resizing) {
    LIST_OF(resizing, "shape") = resizing->shape;
}

op_bounds bounds_of_rising(const op_bounding *bounding) {
    const ferry_node *node = bounding->node;
    return (op_bounds){
        build_node(NULL, bounding->op, bounding->lows, node->input_count, node->attributes, NULL),
        build_node(NULL, bounding->op, bounding->highs, node->input_count, node->attributes, NULL)};
}

op_bounds bounds_unchanged(const op_bounding *bounding) {
    return (op_bounds){bounding->lows[0], bounding->highs[0]};
}
