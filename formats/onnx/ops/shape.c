/* Ops that rearrange, repeat, join or pad. */
#include "formats/onnx/ops/table.h"

#include <string.h>

enum {
    MAX_BLOCK_SIZE = 1 << 16
};

static void reshape(onnx_call *call) {
    ferry_shape old = ferry_shape_of(call->inputs[0]);
    ferry_shape asked = short_list(call, NULL, 1);
    ferry_shape shape = asked;
    bool zero_copies = !flag_attribute(call, "allowzero", false);
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0 && zero_copies) {
            shape.dims[axis] = axis < old.rank ? old.dims[axis] : -1;
        } else if (shape.dims[axis] == -1 && open < 0) {
            open = axis;
            shape.dims[axis] = 1;
        }
    }
    if (!call_check_shape(call, &shape)) {
        return;
    }
    int64_t known = ferry_shape_count(&shape);
    if (open >= 0 && known > 0) {
        shape.dims[open] = ferry_shape_count(&old) / known;
    }
    if (ferry_shape_count(&shape) != ferry_shape_count(&old) || (open >= 0 && known == 0)) {
        call_fail(call, "cannot reshape %s to %s", shape_phrase(&old).text,
                  shape_phrase(&asked).text);
        return;
    }
    call->outputs[0] = ferry_reshape(call->inputs[0], shape);
}

static void flatten(onnx_call *call) {
    ferry_shape old = ferry_shape_of(call->inputs[0]);
    int axis = integer_attribute(call, "axis", 1) == old.rank ? old.rank : axis_attribute(call, 1);
    call->outputs[0] = ferry_reshape(
        call->inputs[0], FERRY_SHAPE(span_of(&old, 0, axis), span_of(&old, axis, old.rank)));
}

static void squeeze(onnx_call *call) {
    ferry_value x = call->inputs[0];
    ferry_shape shape = ferry_shape_of(call->inputs[0]);
    ferry_axes axes = short_list(call, "axes", 1);
    unsigned set = axis_set(call, &axes, shape.rank);
    /* PyTorch's squeeze leaves a longer axis alone, and its exporter writes one for an LSTM's last
     * state. ONNX forbids that, so there is no other meaning. */
    bool lenient = strcmp(or_empty(call->walk->model->file->producer), "pytorch") == 0;
    for (int axis = shape.rank; axis-- > 0;) {
        bool named = axes.rank == 0 || (set >> axis & 1);
        if (named && (shape.dims[axis] == 1 || (axes.rank > 0 && !lenient))) {
            call_require(call, shape.dims[axis] == 1, "an axis to squeeze is longer than 1");
            x = ferry_squeeze(x, axis);
        }
    }
    call->outputs[0] = x;
}

static void unsqueeze(onnx_call *call) {
    ferry_value x = call->inputs[0];
    ferry_axes axes = short_list(call, "axes", 1);
    unsigned set = axis_set(call, &axes, rank_of(x) + axes.rank);
    for (int axis = 0; axis < FERRY_MAX_RANK; axis++) {
        if (set >> axis & 1) {
            x = ferry_unsqueeze(x, axis);
        }
    }
    call->outputs[0] = x;
}

static void transpose(onnx_call *call) {
    int rank = rank_of(call->inputs[0]);
    ferry_axes order = short_list(call, "perm", MANY);
    if (order.rank == 0) {
        for (; order.rank < rank; order.rank++) {
            order.dims[order.rank] = rank - 1 - order.rank;
        }
    }
    for (int axis = 0; axis < order.rank; axis++) {
        order.dims[axis] = checked_axis(call, order.dims[axis], rank);
    }
    call->outputs[0] = ferry_permute(call->inputs[0], order);
}

static void expand(onnx_call *call) {
    ferry_shape old = ferry_shape_of(call->inputs[0]);
    ferry_shape asked = short_list(call, NULL, 1);
    ferry_shape shape;
    if (!call_check_shape(call, &asked)) {
        return;
    }
    if (!shape_broadcast(&old, &asked, &shape)) {
        call_fail(call, "cannot expand %s to %s", shape_phrase(&old).text,
                  shape_phrase(&asked).text);
        return;
    }
    call->outputs[0] = ferry_broadcast(call->inputs[0], shape);
}

static ferry_value repeat_along(ferry_value x, int axis, int64_t count) {
    ferry_shape shape = ferry_shape_of(x);
    if (shape.dims[axis] == 1) {
        shape.dims[axis] = count;
        return ferry_broadcast(x, shape);
    }
    ferry_shape parts = FERRY_SHAPE(span_of(&shape, 0, axis), 1, span_of(&shape, axis, shape.rank));
    x = ferry_reshape(x, parts);
    parts.dims[1] = count;
    x = ferry_broadcast(x, parts);
    if (__builtin_mul_overflow(shape.dims[axis], count, &shape.dims[axis])) {
        shape.dims[axis] = INT64_MAX; /* which the reshape refuses */
    }
    return ferry_reshape(x, shape);
}

static void tile(onnx_call *call) {
    ferry_value x = call->inputs[0];
    ferry_shape counts = short_list(call, NULL, 1);
    call_require(call, counts.rank == rank_of(x), "it needs a count for each axis");
    for (int axis = 0; call_check_shape(call, &counts) && axis < counts.rank; axis++) {
        if (counts.dims[axis] != 1) {
            x = repeat_along(x, axis, counts.dims[axis]);
        }
    }
    call->outputs[0] = x;
}

static void concat(onnx_call *call) {
    call_require(call, node_attribute(call->node, "axis"), "it has no attribute 'axis'");
    int axis = axis_attribute(call, 0);
    if (call->node->input_count == 1) {
        call->outputs[0] = call->inputs[0];
        return;
    }
    call->outputs[0] = ferry_concat(call->inputs, call->node->input_count, axis);
}

static void split(onnx_call *call) {
    int axis = axis_attribute(call, 0);
    size_t count = call->node->output_count;
    integers sizes = integer_list(call, "split", 1);
    int64_t parts = integer_attribute(call, "num_outputs", (int64_t)count);
    int64_t length = length_of(call->inputs[0], axis);
    if (!call_require(call, parts == (int64_t)count && (!sizes.count || sizes.count == count),
                      "the number of parts is not that of its outputs")) {
        return;
    }
    if (sizes.count > 0 || call->node->opset < 18) {
        ferry_split(call->inputs[0], axis, sizes.count ? sizes.items : NULL, count, call->outputs);
        return;
    }
    int64_t size = (length + parts - 1) / parts;
    for (int64_t i = 0; i < parts; i++) {
        call->outputs[i] = ferry_slice(call->inputs[0], axis, i * size, (i + 1) * size, 1);
    }
}

static ferry_value slice_axis(ferry_value x, int axis, int64_t start, int64_t stop, int64_t step) {
    int64_t length = length_of(x, axis);
    /* Of a batch of 1, x[:1] is the first row where x[:] is all of them, so that slice stays. */
    bool takes_first = length == 1 && stop == 1;
    if (step == 1 && (start == 0 || start <= -length) && stop >= length && !takes_first) {
        return x;
    }
    if (step < 0 && start < -length) {
        start = 0; /* where Python would take nothing */
    }
    return ferry_slice(x, axis, start, stop, step);
}

static void slice(onnx_call *call) {
    ferry_value x = call->inputs[0];
    ferry_shape starts = short_list(call, "starts", 1);
    ferry_shape stops = short_list(call, "ends", 2);
    ferry_axes axes = short_list(call, "axes", 3);
    ferry_shape steps = short_list(call, NULL, 4);
    if (axes.rank == 0) {
        axes = axes_between(0, starts.rank);
    }
    int rank = rank_of(x);
    (void)axis_set(call, &axes, rank);
    call_require(call,
                 stops.rank == starts.rank && axes.rank == starts.rank &&
                     (steps.rank == 0 || steps.rank == starts.rank),
                 "its lists differ in length");
    for (int i = 0; call_ok(call) && i < starts.rank; i++) {
        x = slice_axis(x, checked_axis(call, axes.dims[i], rank), starts.dims[i], stops.dims[i],
                       steps.rank ? steps.dims[i] : 1);
    }
    call->outputs[0] = x;
}

static void pad(onnx_call *call) {
    static const ferry_pad_mode modes[] = {FERRY_PAD_CONSTANT, FERRY_PAD_REFLECT, FERRY_PAD_EDGE,
                                           FERRY_PAD_WRAP};
    ferry_value x = call->inputs[0];
    int rank = rank_of(x);
    integers pads = integer_list(call, "pads", 1);
    ferry_axes axes = is_given(call->inputs[3]) ? short_list(call, NULL, 3) : axes_between(0, rank);
    (void)axis_set(call, &axes, rank);
    if (!call_require(call, pads.count == 2 * (size_t)axes.rank, "each axis needs two pads")) {
        return;
    }
    ferry_shape before = {.rank = rank};
    ferry_shape after = before;
    for (int i = 0; i < axes.rank; i++) {
        int axis = checked_axis(call, axes.dims[i], rank);
        before.dims[axis] = pads.items[i];
        after.dims[axis] = pads.items[axes.rank + i];
    }
    const Onnx__Attribute *value = find_attribute(call, "value", KIND_REAL);
    ferry_value fill = value ? ferry_scalar(x, value->real) : call->inputs[2];
    ferry_pad_mode mode = modes[choice_attribute(call, "mode", "constant reflect edge wrap")];
    bool fills = mode == FERRY_PAD_CONSTANT && element_count(fill) > 0;
    call->outputs[0] = ferry_pad(x, before, after, mode, fills ? fill : FERRY_NONE);
}

static bool read_block(onnx_call *call, int64_t *block) {
    *block = integer_attribute(call, "blocksize", 0);
    return call_require(call, rank_of(call->inputs[0]) == 4, "its input must have rank 4") &&
           call_require(call, *block > 0 && *block <= MAX_BLOCK_SIZE, "its blocksize is bad");
}

static void depth_to_space(onnx_call *call) {
    int64_t block = 0;
    if (!read_block(call, &block)) {
        return;
    }
    const ferry_shape shape = ferry_shape_of(call->inputs[0]);
    const int64_t *dims = shape.dims;
    int64_t channels = dims[1] / (block * block);
    ferry_value x = call->inputs[0];
    if (choice_attribute(call, "mode", "DCR CRD") == 0) {
        x = ferry_reshape(x, FERRY_SHAPE(dims[0], block, block, channels, dims[2], dims[3]));
        x = ferry_permute(x, FERRY_AXES(0, 3, 4, 1, 5, 2));
    } else {
        x = ferry_reshape(x, FERRY_SHAPE(dims[0], channels, block, block, dims[2], dims[3]));
        x = ferry_permute(x, FERRY_AXES(0, 1, 4, 2, 5, 3));
    }
    call->outputs[0] =
        ferry_reshape(x, FERRY_SHAPE(dims[0], channels, dims[2] * block, dims[3] * block));
}

static void space_to_depth(onnx_call *call) {
    int64_t block = 0;
    if (!read_block(call, &block)) {
        return;
    }
    const ferry_shape shape = ferry_shape_of(call->inputs[0]);
    const int64_t *dims = shape.dims;
    int64_t height = dims[2] / block;
    int64_t width = dims[3] / block;
    ferry_value x =
        ferry_reshape(call->inputs[0], FERRY_SHAPE(dims[0], dims[1], height, block, width, block));
    if (call_ok(call)) {
        call->outputs[0] =
            ferry_reshape(ferry_permute(x, FERRY_AXES(0, 3, 5, 1, 2, 4)),
                          FERRY_SHAPE(dims[0], dims[1] * block * block, height, width));
    }
}

const onnx_op onnx_shape_ops[] = {
    {"Concat", 1, MANY, concat, .attributes = "axis"},
    {"DepthToSpace", 1, 1, depth_to_space, .attributes = "blocksize mode"},
    {"Expand", 2, 2, expand, .deciding = INPUT_BIT(1)},
    {"Flatten", 1, 1, flatten, .attributes = "axis"},
    {"Pad", 1, 4, pad, "mode pads value", .since = 2, .deciding = INPUT_BIT(1) | INPUT_BIT(3)},
    {"Reshape", 2, 2, reshape, "allowzero", .since = 5, .deciding = INPUT_BIT(1)},
    {"Slice", 1, 5, slice, "starts ends axes",
     .deciding = INPUT_BIT(1) | INPUT_BIT(2) | INPUT_BIT(3) | INPUT_BIT(4)},
    {"SpaceToDepth", 1, 1, space_to_depth, .attributes = "blocksize"},
    {"Split", 1, 2, split, "axis split num_outputs", .since = 2, .extra_outputs = MAX_EDGES,
     .deciding = INPUT_BIT(1)},
    {"Squeeze", 1, 2, squeeze, "axes", .deciding = INPUT_BIT(1)},
    {"Tile", 2, 2, tile, .since = 6, .deciding = INPUT_BIT(1)},
    {"Transpose", 1, 1, transpose, .attributes = "perm"},
    {"Unsqueeze", 1, 2, unsqueeze, "axes", .deciding = INPUT_BIT(1)},
    {0}};
