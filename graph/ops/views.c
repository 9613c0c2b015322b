/* Views: ops that only choose an offset and strides, and so never reach a device. */
#include "graph/ops/axes.h"
#include "graph/ops/families.h"
#include "graph/ops/storage.h"
#include "graph/program.h"

#include <ferry/ops.h>

#include <inttypes.h>

static ferry_status infer_same(op_inference *inference) {
    inference->outputs[0] = inference->inputs[0];
    return FERRY_OK;
}

static bool view_same(const ferry_operand *input, const ferry_attribute *attributes,
                      ferry_operand *result) {
    (void)attributes;
    *result = *input;
    return true;
}

static void identity_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = gradient->output_gradients[0];
}

static const op_descriptor op_identity = {
    .name = "identity",
    .paddle = "clone share_data",
    .summary = "x.",
    .input_count = 1,
    .types = TYPES_ALL,
    .infer = infer_same,
    .axes = axes_aligned,
    .bounds = bounds_unchanged,
    .view = view_same,
    .gradient = identity_gradient,
};

static const op_descriptor op_stop_gradient = {
    .name = "stop_gradient",
    .paddle = "detach",
    .summary = "x, through which no gradient flows.",
    .input_count = 1,
    .types = TYPES_ALL,
    .infer = infer_same,
    .axes = axes_aligned,
    .bounds = bounds_unchanged,
    .view = view_same,
};

ferry_value ferry_clone(ferry_value x) {
    return BUILD(&op_identity, NULL, x);
}

ferry_value ferry_stop_gradient(ferry_value x) {
    return BUILD(&op_stop_gradient, NULL, x);
}

/* ---- reshape ---- */

static ferry_status infer_reshape(op_inference *inference) {
    const ferry_operand *x = &inference->inputs[0];
    const ferry_shape *shape = &LIST_OF(inference, "shape");
    size_t size = 0;
    if (!shape_checked_size(x->type, shape, &size) || size != operand_size(x)) {
        return INFERENCE_FAIL(inference, "cannot give %s the shape %s",
                              shape_phrase(&x->shape).text, shape_phrase(shape).text);
    }
    inference->outputs[0] = (ferry_operand){.type = x->type, .shape = *shape};
    return FERRY_OK;
}

/* From the last axis back, each new axis must fit within a run of evenly spaced elements. */
static bool view_reshape(const ferry_operand *input, const ferry_attribute *attributes,
                         ferry_operand *result) {
    (void)attributes;
    if (ferry_shape_count(&input->shape) == 0) {
        return true;
    }
    result->offset = input->offset;
    int source = input->shape.rank;
    int64_t run = 1; /* elements left in the run, each `stride` apart */
    int64_t stride = 1;
    for (int axis = result->shape.rank - 1; axis >= 0; axis--) {
        int64_t length = result->shape.dims[axis];
        while (run % length != 0) {
            source--;
            if (run == 1) {
                stride = input->strides[source];
            } else if (input->shape.dims[source] != 1 && input->strides[source] != run * stride) {
                return false;
            }
            run *= input->shape.dims[source];
        }
        result->strides[axis] = stride;
        stride *= length;
        run /= length;
    }
    return true;
}

static void reshape_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        ferry_reshape(gradient->output_gradients[0], ferry_shape_of(gradient->forward.inputs[0]));
}

static const op_descriptor op_reshape = {
    .name = "reshape",
    .onnx = "Flatten Squeeze Unsqueeze",
    .paddle = "reshape2 view flatten_contiguous_range squeeze2 unsqueeze2",
    .summary = "The elements of x, in row-major order, with a new shape.",
    .input_count = 1,
    .attributes = {{"shape", FERRY_ATTRIBUTE_LIST}},
    .types = TYPES_ALL,
    .traits = OP_KEEPS_ORDER,
    .infer = infer_reshape,
    .resize = resize_shape,
    .bounds = bounds_of_rising,
    .view = view_reshape,
    .gradient = reshape_gradient,
};

/* Works out a length of -1 where there is one answer, and else leaves the shape rule to object. */
static ferry_shape complete_shape(ferry_value x, ferry_shape shape) {
    ferry_shape known = shape;
    int missing = -1;
    for (int axis = 0; axis < shape.rank && axis < FERRY_MAX_RANK && missing < 0; axis++) {
        if (shape.dims[axis] == -1) {
            missing = axis;
            known.dims[axis] = 1;
        }
    }
    ferry_shape given = ferry_shape_of(x);
    size_t count = 0;
    if (missing >= 0 && shape_checked_size(FERRY_U8, &known, &count) && count &&
        ferry_shape_count(&given) % (int64_t)count == 0) {
        shape.dims[missing] = ferry_shape_count(&given) / (int64_t)count;
    }
    return shape;
}

ferry_value ferry_view(ferry_value x, ferry_shape shape) {
    return handle_view(x, &op_reshape, ATTRIBUTES(LIST(complete_shape(x, shape))),
                       "strides cannot express the new shape; use ferry_reshape, which may copy");
}

ferry_value ferry_reshape(ferry_value x, ferry_shape shape) {
    return handle_view(x, &op_reshape, ATTRIBUTES(LIST(complete_shape(x, shape))), NULL);
}

static ferry_value view_with_unit_axis(ferry_value x, ferry_shape shape, int axis) {
    ferry_value view = ferry_view(x, shape);
    if (build_ok(view)) {
        ferry_entry *entry = view.entry;
        entry->nodes.items[entry->values.items[handle_of(view)->value].node].unit_axis = axis + 1;
    }
    return view;
}

ferry_value ferry_squeeze(ferry_value x, int axis) {
    ferry_shape shape = ferry_shape_of(x);
    if (!build_axis(x, "squeeze", shape.rank, &axis) || shape.dims[axis] != 1) {
        return build_fail(x.entry, "squeeze", "axis %d of %s is not of length 1", axis,
                          shape_phrase(&shape).text);
    }
    shape.rank--;
    for (int moved = axis; moved < shape.rank; moved++) {
        shape.dims[moved] = shape.dims[moved + 1];
    }
    return view_with_unit_axis(x, shape, axis);
}

ferry_value ferry_unsqueeze(ferry_value x, int axis) {
    ferry_shape shape = ferry_shape_of(x);
    if (!build_axis(x, "unsqueeze", shape.rank + 1, &axis) || shape.rank == FERRY_MAX_RANK) {
        return build_fail(x.entry, "unsqueeze", "a tensor has at most %d axes", FERRY_MAX_RANK);
    }
    for (int moved = shape.rank++; moved > axis; moved--) {
        shape.dims[moved] = shape.dims[moved - 1];
    }
    shape.dims[axis] = 1;
    return view_with_unit_axis(x, shape, axis);
}

/* ---- permute ---- */

static ferry_status infer_permute(op_inference *inference) {
    const ferry_operand *x = &inference->inputs[0];
    const ferry_axes *order = &LIST_OF(inference, "order");
    ferry_operand *result = &inference->outputs[0];
    *result = *x;
    unsigned seen = 0;
    for (int axis = 0; axis < order->rank && order->rank == x->shape.rank; axis++) {
        if (order->dims[axis] >= 0 && order->dims[axis] < order->rank) {
            seen |= 1U << order->dims[axis];
            result->shape.dims[axis] = x->shape.dims[order->dims[axis]];
        }
    }
    if (order->rank != x->shape.rank || seen != (1U << x->shape.rank) - 1) {
        return INFERENCE_FAIL(inference, "%s does not name each axis of %s once",
                              shape_phrase(order).text, shape_phrase(&x->shape).text);
    }
    return FERRY_OK;
}

static bool view_permute(const ferry_operand *input, const ferry_attribute *attributes,
                         ferry_operand *result) {
    result->offset = input->offset;
    for (int axis = 0; axis < input->shape.rank; axis++) {
        result->strides[axis] =
            input->strides[attribute_named(attributes, "order")->list.dims[axis]];
    }
    return true;
}

static void permute_gradient(op_gradient *gradient) {
    const ferry_axes *order = &LIST_OF(&gradient->forward, "order");
    ferry_axes inverse = *order;
    for (int axis = 0; axis < order->rank; axis++) {
        inverse.dims[order->dims[axis]] = axis;
    }
    gradient->input_gradients[0] = ferry_permute(gradient->output_gradients[0], inverse);
}

static int permute_axes(const op_axis *query) {
    int axis = 0;
    while (LIST_OF(query->node, "order").dims[axis] != query->axis) {
        axis++;
    }
    return axis;
}

static const op_descriptor op_permute = {
    .name = "permute",
    .onnx = "Transpose",
    .paddle = "transpose2",
    .summary = "Axis i of the result is axis order[i] of x.",
    .input_count = 1,
    .attributes = {{"order", FERRY_ATTRIBUTE_LIST}},
    .types = TYPES_ALL,
    .infer = infer_permute,
    .axes = permute_axes,
    .bounds = bounds_of_rising,
    .view = view_permute,
    .gradient = permute_gradient,
};

ferry_value ferry_permute(ferry_value x, ferry_axes order) {
    for (int axis = 0; axis < order.rank && axis < FERRY_MAX_RANK; axis++) {
        order.dims[axis] += order.dims[axis] < 0 ? order.rank : 0;
    }
    return handle_view(x, &op_permute, ATTRIBUTES(LIST(order)), NULL);
}

ferry_value ferry_transpose(ferry_value x, int first_axis, int second_axis) {
    ferry_axes order = {.rank = ferry_shape_of(x).rank};
    if (!build_axis(x, "transpose", order.rank, &first_axis) ||
        !build_axis(x, "transpose", order.rank, &second_axis)) {
        return (ferry_value){x.entry, 0};
    }
    for (int axis = 0; axis < order.rank; axis++) {
        order.dims[axis] = axis;
    }
    order.dims[first_axis] = second_axis;
    order.dims[second_axis] = first_axis;
    return ferry_permute(x, order);
}

/* ---- slice ---- */

static ferry_status infer_slice(op_inference *inference) {
    const ferry_operand *x = &inference->inputs[0];
    int64_t axis = INTEGER_OF(inference, "axis");
    int64_t start = INTEGER_OF(inference, "start");
    int64_t count = INTEGER_OF(inference, "count");
    int64_t step = INTEGER_OF(inference, "step");
    int64_t length = axis >= 0 && axis < x->shape.rank ? x->shape.dims[axis] : -1;
    int64_t span = 0;
    if (count < 0 || count > length || start < 0 || start > length || step == 0 ||
        step < -length - 1 || step > length + 1 || __builtin_mul_overflow(count - 1, step, &span) ||
        (count && (start == length || span < -start || span >= length - start))) {
        return INFERENCE_FAIL(inference, "the slice does not lie within %s",
                              shape_phrase(&x->shape).text);
    }
    inference->outputs[0] = *x;
    inference->outputs[0].shape.dims[axis] = count;
    return FERRY_OK;
}

static bool view_slice(const ferry_operand *input, const ferry_attribute *attributes,
                       ferry_operand *result) {
    int64_t axis = attribute_named(attributes, "axis")->integer;
    *result = *input;
    result->shape.dims[axis] = attribute_named(attributes, "count")->integer;
    result->offset += attribute_named(attributes, "start")->integer * input->strides[axis];
    result->strides[axis] *=
        result->shape.dims[axis] > 1 ? attribute_named(attributes, "step")->integer : 1;
    return true;
}

/* Adding into the sum so far keeps the cost of many slices, as of a sequence's steps, linear. */
static void slice_gradient(op_gradient *gradient) {
    ferry_value x = gradient->forward.inputs[0];
    ferry_value part = gradient->output_gradients[0];
    ferry_value sum = gradient->input_gradients[0];
    ferry_shape shape = ferry_shape_of(x);
    if (sum.id) {
        part = ferry_add(BUILD(&op_slice, gradient->forward.attributes, sum), part);
    } else {
        sum = ferry_full(x.entry, ferry_type_of(x), shape, 0);
    }
    if (!build_ok(part)) {
        return;
    }
    ferry_operand whole = operand_dense(ferry_type_of(x), &shape);
    ferry_operand place;
    (void)view_slice(&whole, gradient->forward.attributes, &place);
    gradient->input_gradients[0] = build_write_view(sum, &place, part);
}

static int slice_axes(const op_axis *query) {
    int64_t count = INTEGER_OF(query->node, "count");
    if (query->axis != INTEGER_OF(query->node, "axis")) {
        return query->axis;
    }
    if (count == 0 || shape_before(query)->dims[query->axis] == 1) {
        /* As x[1:] and x[0] are of a batch of 1. At any other batch they would pick some rows. */
        return AXIS_COMBINED;
    }
    bool whole_periods = (count == 1 || INTEGER_OF(query->node, "step") == 1) &&
                         INTEGER_OF(query->node, "start") % query->period == 0 &&
                         count % query->period == 0;
    return whole_periods ? query->axis : AXIS_MOVED;
}

static void resize_slice(op_resizing *resizing) {
    if (resizing->axis == INTEGER_OF(resizing, "axis")) {
        INTEGER_OF(resizing, "start") /= resizing->rows_before;
        INTEGER_OF(resizing, "start") *= resizing->rows_after;
        INTEGER_OF(resizing, "count") = resizing->shape.dims[resizing->axis];
        INTEGER_OF(resizing, "step") = 1;
    }
}

const op_descriptor op_slice = {
    .name = "slice",
    .onnx = "Split",
    .paddle = "strided_slice split_with_num",
    .summary = "Along `axis`, the `count` elements of x at start, start + step, and so on.",
    .input_count = 1,
    .attributes = {{"axis", FERRY_ATTRIBUTE_INTEGER},
                   {"start", FERRY_ATTRIBUTE_INTEGER},
                   {"count", FERRY_ATTRIBUTE_INTEGER},
                   {"step", FERRY_ATTRIBUTE_INTEGER}},
    .types = TYPES_ALL,
    .traits = OP_ACCUMULATES_GRADIENT,
    .infer = infer_slice,
    .axes = slice_axes,
    .resize = resize_slice,
    .bounds = bounds_of_rising,
    .view = view_slice,
    .gradient = slice_gradient,
};

static int64_t clamp(int64_t number, int64_t low, int64_t high) {
    number = number < low ? low : number;
    return number > high ? high : number;
}

ferry_value ferry_slice(ferry_value x, int axis, int64_t start, int64_t stop, int64_t step) {
    ferry_shape shape = ferry_shape_of(x);
    if (!build_axis(x, "slice", shape.rank, &axis) || step == 0) {
        return build_fail(x.entry, "slice", "the step cannot be 0");
    }
    int64_t length = shape.dims[axis];
    int64_t low = step < 0 ? -1 : 0;
    start = clamp(start < 0 ? start + length : start, low, length + low);
    stop = clamp(stop < 0 ? stop + length : stop, low, length + low);
    step = clamp(step, -length - 1, length + 1);
    int64_t count = step > 0 ? (stop - start + step - 1) / step : (start - stop - step - 1) / -step;
    count = count < 0 ? 0 : count;
    return handle_view(
        x, &op_slice,
        ATTRIBUTES(INTEGER(axis), INTEGER(count ? start : 0), INTEGER(count), INTEGER(step)), NULL);
}

static bool check_parts(ferry_value x, int64_t length, const int64_t *sizes, size_t count) {
    int64_t left = sizes || !count ? length : length % (int64_t)count;
    for (size_t at = 0; sizes && at < count && left >= 0; at++) {
        left = sizes[at] < 0 ? -1 : left - sizes[at];
    }
    if (left != 0) {
        build_fail(x.entry, "split", "the %zu parts do not add up to the length %" PRId64, count,
                   length);
    }
    return left == 0;
}

void ferry_split(ferry_value x, int axis, const int64_t *sizes, size_t count, ferry_value *parts) {
    if (!build_list_ok(x.entry, "split", parts, count)) {
        return;
    }
    ferry_shape shape = ferry_shape_of(x);
    bool valid =
        build_axis(x, "split", shape.rank, &axis) && check_parts(x, shape.dims[axis], sizes, count);
    int64_t start = 0;
    for (size_t at = 0; at < count; at++) {
        parts[at] = (ferry_value){x.entry, 0};
        if (valid) {
            int64_t size = sizes ? sizes[at] : shape.dims[axis] / (int64_t)count;
            parts[at] = ferry_slice(x, axis, start, start + size, 1);
            start += size;
        }
    }
}

/* ---- broadcast ---- */

static ferry_status infer_broadcast(op_inference *inference) {
    const ferry_operand *x = &inference->inputs[0];
    const ferry_shape *shape = &LIST_OF(inference, "shape");
    ferry_shape joint;
    if (!shape_broadcast(&x->shape, shape, &joint) || !shape_equal(&joint, shape)) {
        return INFERENCE_FAIL(inference, "%s does not broadcast to %s",
                              shape_phrase(&x->shape).text, shape_phrase(shape).text);
    }
    inference->outputs[0] = (ferry_operand){.type = x->type, .shape = *shape};
    return FERRY_OK;
}

static bool view_broadcast(const ferry_operand *input, const ferry_attribute *attributes,
                           ferry_operand *result) {
    (void)attributes;
    *result = operand_broadcast(input, &result->shape);
    return true;
}

static void broadcast_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        build_sum_to(gradient->output_gradients[0], ferry_shape_of(gradient->forward.inputs[0]));
}

static const op_descriptor op_broadcast = {
    .name = "broadcast",
    .onnx = "Expand",
    .paddle = "expand_v2 expand_as broadcast_to",
    .summary = "x repeated to `shape`, by NumPy's rule.",
    .input_count = 1,
    .attributes = {{"shape", FERRY_ATTRIBUTE_LIST}},
    .types = TYPES_ALL,
    .traits = OP_REPEATS,
    .infer = infer_broadcast,
    .axes = axes_aligned,
    .resize = resize_shape,
    .bounds = bounds_of_rising,
    .view = view_broadcast,
    .gradient = broadcast_gradient,
};

ferry_value ferry_broadcast(ferry_value x, ferry_shape shape) {
    return handle_view(x, &op_broadcast, ATTRIBUTES(LIST(shape)), NULL);
}

/* ---- Complex numbers as pairs ---- */

static ferry_status infer_as_complex(op_inference *inference) {
    ferry_shape shape = inference->inputs[0].shape;
    if (shape.rank == 0 || shape.dims[shape.rank - 1] != 2) {
        return INFERENCE_FAIL(inference, "the last axis of %s is not of length 2",
                              shape_phrase(&shape).text);
    }
    shape.rank--;
    inference->outputs[0] = (ferry_operand){.type = FERRY_C64, .shape = shape};
    return FERRY_OK;
}

static bool view_as_complex(const ferry_operand *input, const ferry_attribute *attributes,
                            ferry_operand *result) {
    (void)attributes;
    bool paired = input->strides[result->shape.rank] == 1 && input->offset % 2 == 0;
    result->offset = input->offset / 2;
    for (int axis = 0; axis < result->shape.rank; axis++) {
        paired &= input->shape.dims[axis] == 1 || input->strides[axis] % 2 == 0;
        result->strides[axis] = input->strides[axis] / 2;
    }
    return paired || ferry_shape_count(&input->shape) == 0;
}

static ferry_status infer_as_real(op_inference *inference) {
    ferry_shape shape = inference->inputs[0].shape;
    if (shape.rank == FERRY_MAX_RANK) {
        return INFERENCE_FAIL(inference, "a tensor has at most %d axes", FERRY_MAX_RANK);
    }
    shape.dims[shape.rank++] = 2;
    inference->outputs[0] = (ferry_operand){.type = FERRY_F32, .shape = shape};
    return FERRY_OK;
}

static bool view_as_real(const ferry_operand *input, const ferry_attribute *attributes,
                         ferry_operand *result) {
    (void)attributes;
    result->offset = input->offset * 2;
    for (int axis = 0; axis < input->shape.rank; axis++) {
        result->strides[axis] = input->strides[axis] * 2;
    }
    return true;
}

static void as_complex_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = ferry_view_as_real(gradient->output_gradients[0]);
}

static void as_real_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = BUILD(&op_view_as_complex, NULL, gradient->output_gradients[0]);
}

const op_descriptor op_view_as_complex = {
    .name = "view_as_complex",
    .paddle = "as_complex",
    .summary = "f32 [..., 2] as c64 [...].",
    .input_count = 1,
    .types = FERRY_TYPE_BIT(FERRY_F32),
    .infer = infer_as_complex,
    .axes = axes_but_last,
    .view = view_as_complex,
    .gradient = as_complex_gradient,
};

static int as_real_axes(const op_axis *query) {
    return query->axis;
}

static const op_descriptor op_view_as_real = {
    .name = "view_as_real",
    .paddle = "as_real",
    .summary = "c64 [...] as f32 [..., 2].",
    .input_count = 1,
    .types = TYPES_COMPLEX,
    .infer = infer_as_real,
    .axes = as_real_axes,
    .view = view_as_real,
    .gradient = as_real_gradient,
};

ferry_value ferry_view_as_complex(ferry_value x) {
    return handle_view(x, &op_view_as_complex, NULL,
                       "the pairs are not adjacent and aligned; take ferry_clone first");
}

ferry_value ferry_view_as_real(ferry_value x) {
    return handle_view(x, &op_view_as_real, NULL, NULL);
}

const op_descriptor *const view_ops[] = {
    &op_identity,  &op_stop_gradient,   &op_reshape,      &op_permute, &op_slice,
    &op_broadcast, &op_view_as_complex, &op_view_as_real, NULL,
};
