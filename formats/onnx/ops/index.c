/* Ops that read or write at indices. */
#include "formats/onnx/ops/table.h"

#include <inttypes.h>

static ferry_scatter_mode scatter_mode(onnx_call *call) {
    static const ferry_scatter_mode modes[] = {FERRY_SCATTER_REPLACE, FERRY_SCATTER_ADD,
                                               FERRY_SCATTER_MUL, FERRY_SCATTER_MAX,
                                               FERRY_SCATTER_MIN};
    return modes[choice_attribute(call, "reduction", "none add mul max min")];
}

/* One constant index makes a view, where a gather would be a kernel. */
static bool gather_one(onnx_call *call, int axis) {
    ferry_value indices = call->inputs[1];
    if (!call_may_inspect(call, 1) || rank_of(indices) > 1 || element_count(indices) != 1 ||
        !type_is(ferry_type_of(indices), TYPES_INDEX)) {
        return false;
    }
    int64_t length = length_of(call->inputs[0], axis);
    int64_t index = integer_input(call, 1, 0);
    if (index < -length || index >= length) {
        call_fail(call, "index %" PRId64 " is out of range for a length of %" PRId64, index,
                  length);
        return true;
    }
    ferry_value picked = pick(call->inputs[0], axis, index < 0 ? index + length : index);
    call->outputs[0] = rank_of(indices) ? ferry_unsqueeze(picked, axis) : picked;
    return true;
}

static void gather(onnx_call *call) {
    int axis = axis_attribute(call, 0);
    if (!gather_one(call, axis)) {
        call->outputs[0] = ferry_gather(call->inputs[0], axis, call->inputs[1]);
    }
}

static void gather_elements(onnx_call *call) {
    int axis = axis_attribute(call, 0);
    call->outputs[0] = ferry_gather_elements(call->inputs[0], axis, call->inputs[1]);
}

static void scatter_elements(onnx_call *call) {
    int axis = axis_attribute(call, 0);
    call->outputs[0] =
        ferry_scatter(call->inputs[0], axis, call->inputs[1], call->inputs[2], scatter_mode(call));
}

/* The second input holds tuples, which index the axes of the first in [first, *end). Gives each
 * tuple's position in the axes before *end, flattened. */
static ferry_value flat_positions(onnx_call *call, int64_t first, int *end) {
    ferry_shape shape = ferry_shape_of(call->inputs[0]);
    ferry_value tuples = call->inputs[1];
    ferry_shape tuples_shape = ferry_shape_of(tuples);
    int64_t depth = length_of(tuples, -1);
    bool fits = first >= 0 && first < tuples_shape.rank && depth > 0 && depth <= shape.rank - first;
    for (int axis = 0; fits && axis < first; axis++) {
        fits = shape.dims[axis] == tuples_shape.dims[axis];
    }
    if (!call_require(call, fits, "its indices do not fit its data")) {
        return FERRY_NONE;
    }
    *end = (int)(first + depth);
    if (*end == 1) {
        return pick(tuples, -1, 0);
    }
    ferry_value positions = FERRY_NONE;
    for (int axis = 0; axis < *end; axis++) {
        /* Looking an index up in a range checks it, and counts a negative one from the end. */
        ferry_value range = ferry_arange(call->entry, FERRY_I64, shape.dims[axis]);
        ferry_value index = axis < first ? along_axis(range, axis, tuples_shape.rank - 1)
                                         : ferry_gather(range, 0, pick(tuples, -1, axis - first));
        positions =
            axis == 0 ? index : ferry_add(times(positions, (double)shape.dims[axis]), index);
    }
    return positions;
}

static void gather_tuples(onnx_call *call) {
    int end = 0;
    ferry_value positions = flat_positions(call, integer_attribute(call, "batch_dims", 0), &end);
    if (!call_ok(call)) {
        return;
    }
    ferry_shape shape = ferry_shape_of(call->inputs[0]);
    ferry_shape flat = FERRY_SHAPE(span_of(&shape, 0, end));
    for (int axis = end; axis < shape.rank; axis++) {
        flat.dims[flat.rank++] = shape.dims[axis];
    }
    call->outputs[0] = ferry_gather(ferry_reshape(call->inputs[0], flat), 0, positions);
}

static void scatter_tuples(onnx_call *call) {
    int end = 0;
    ferry_value positions = flat_positions(call, 0, &end);
    if (!call_ok(call)) {
        return;
    }
    ferry_shape shape = ferry_shape_of(call->inputs[0]);
    int64_t width = span_of(&shape, end, shape.rank);
    ferry_shape updates = FERRY_SHAPE(element_count(positions), width);
    positions = ferry_broadcast(ferry_reshape(positions, FERRY_SHAPE(updates.dims[0], 1)), updates);
    ferry_value flat = ferry_reshape(call->inputs[0], FERRY_SHAPE(span_of(&shape, 0, end), width));
    flat = ferry_scatter(flat, 0, positions, ferry_reshape(call->inputs[2], updates),
                         scatter_mode(call));
    call->outputs[0] = ferry_reshape(flat, shape);
}

static void one_hot(onnx_call *call) {
    int rank = rank_of(call->inputs[0]) + 1;
    int axis = checked_axis(call, integer_attribute(call, "axis", -1), rank);
    int64_t depth = integer_input(call, 1, 0);
    ferry_value values = call->inputs[2];
    if (!call_require(call, element_count(values) == 2, "it needs two values, off and on")) {
        return;
    }
    ferry_value indices = ferry_unsqueeze(ferry_cast(call->inputs[0], FERRY_I64), axis);
    ferry_value classes = along_axis(ferry_arange(call->entry, FERRY_I64, depth), axis, rank);
    ferry_value hot = ferry_equal(indices, classes);
    if (call->node->opset >= 11) {
        hot = ferry_logical_or(hot, ferry_equal(indices, plus(classes, -(double)depth)));
    }
    values = ferry_reshape(values, FERRY_SHAPE(2));
    call->outputs[0] = ferry_where(hot, pick(values, 0, 1), pick(values, 0, 0));
}

static void triangle(onnx_call *call) {
    ferry_value x = call->inputs[0];
    if (!call_require(call, rank_of(x) >= 2, "its input must have rank 2 or more")) {
        return;
    }
    ferry_value offsets = diagonals(call->entry, length_of(x, -2), length_of(x, -1));
    ferry_value limit = is_given(call->inputs[1]) ? ferry_reshape(call->inputs[1], FERRY_SCALAR)
                                                  : ferry_scalar(offsets, 0);
    bool upper = flag_attribute(call, "upper", true);
    ferry_value kept = (upper ? ferry_greater_equal : ferry_less_equal)(offsets, limit);
    call->outputs[0] = ferry_where(kept, x, ferry_scalar(x, 0));
}

const onnx_op onnx_index_ops[] = {
    {"Gather", 2, 2, gather, .attributes = "axis"},
    {"GatherElements", 2, 2, gather_elements, .attributes = "axis"},
    {"GatherND", 2, 2, gather_tuples, .attributes = "batch_dims"},
    {"OneHot", 3, 3, one_hot, "axis", .deciding = INPUT_BIT(1)},
    {"Scatter", 3, 3, scatter_elements, .attributes = "axis"},
    {"ScatterElements", 3, 3, scatter_elements, .attributes = "axis reduction"},
    {"ScatterND", 3, 3, scatter_tuples, .attributes = "reduction"},
    {"Trilu", 1, 2, triangle, .attributes = "upper"},
    {0}};
