/* Concatenation and padding. */
#include "base/float_mode.h"
#include "graph/ops/rules.h"

static ferry_status infer_concat(op_inference *inference) {
    TRY(check_same_types(inference, 0, inference->input_count));
    TRY(check_axis(inference));
    int axis = (int)INTEGER_OF(inference, "axis");
    const ferry_shape *first = &inference->inputs[0].shape;
    ferry_shape across = shape_with(*first, axis, 0), joined = across;
    for (size_t index = 0; index < inference->input_count; index++) {
        const ferry_shape *part = &inference->inputs[index].shape;
        ferry_shape part_across = shape_with(*part, axis, 0);
        if (!shape_equal(&across, &part_across)) {
            return INFERENCE_FAIL(inference, "cannot join the shapes %s and %s along axis %d",
                                  shape_phrase(first).text, shape_phrase(part).text, axis);
        }
        joined.dims[axis] += part->dims[axis];
        if (joined.dims[axis] > MAX_TENSOR_SIZE) {
            return INFERENCE_FAIL(inference, "the result is too large");
        }
    }
    return infer_output(inference, 0, &joined);
}

static void concat_gradient(op_gradient *gradient) {
    int axis = (int)INTEGER_OF(&gradient->forward, "axis");
    int64_t start = 0;
    for (size_t input = 0; input < gradient->forward.input_count; input++) {
        int64_t stop = start + length_of(gradient->forward.inputs[input], axis);
        if (gradient->wanted[input]) {
            gradient->input_gradients[input] =
                ferry_slice(gradient->output_gradients[0], axis, start, stop, 1);
        }
        start = stop;
    }
}

static int concat_axes(const op_axis *query) {
    const ferry_node *node = query->node;
    bool joined = query->axis == INTEGER_OF(node, "axis");
    for (size_t at = 0; joined && at < node->input_count; at++) {
        if (node->inputs[at].shape.dims[query->axis] % query->period != 0) {
            return AXIS_MOVED;
        }
    }
    return query->axis;
}

static const op_descriptor op_concat = {
    .name = "concat",
    .paddle = "stack",
    .summary = "(x, ...) -> one or more inputs, joined along `axis`.",
    .input_count = 1,
    .optional_inputs = ANY_INPUT_COUNT,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_REAL,
    .infer = infer_concat,
    .axes = concat_axes,
    .bounds = bounds_of_rising,
    .gradient = concat_gradient,
    .reference = reference_concat,
};

static ferry_value concat_pairs(const ferry_value *parts, size_t count, int axis) {
    ferry_value *pairs = build_allocate(parts[0].entry, count, sizeof *pairs);
    if (!pairs) {
        return FERRY_NONE;
    }
    for (size_t part = 0; part < count; part++) {
        pairs[part] = ferry_view_as_real(parts[part]);
    }
    return ferry_view_as_complex(ferry_concat(pairs, count, axis));
}

ferry_value ferry_concat(const ferry_value *parts, size_t count, int axis) {
    if (!parts || count == 0 || !operands_ok("concat", parts, count) ||
        !build_axis(parts[0], "concat", rank_of(parts[0]), &axis)) {
        return FERRY_NONE;
    }
    if (is_complex(parts[0])) {
        return concat_pairs(parts, count, axis);
    }
    return build_node(NULL, &op_concat, parts, count, ATTRIBUTES(INTEGER(axis)), NULL);
}

static ferry_status infer_pad(op_inference *inference) {
    ferry_shape shape = inference->inputs[0].shape;
    TRY(check_same_types(inference, 0, 2));
    TRY(check_shape(inference, 1, "fill", &FERRY_SCALAR));
    for (size_t side = 0; side < 2; side++) {
        const char *name = side ? "after" : "before";
        TRY(check_list(inference, name, "the padding", shape.rank, 0, MAX_TENSOR_SIZE));
        for (int axis = 0; axis < shape.rank; axis++) {
            shape.dims[axis] += LIST_OF(inference, name).dims[axis];
        }
    }
    return infer_output(inference, 0, &shape);
}

static const op_descriptor op_pad;

static void pad_gradient(op_gradient *gradient) {
    ferry_value dy = gradient->output_gradients[0], x = gradient->forward.inputs[0];
    if (gradient->wanted[0]) {
        ferry_value inside = dy;
        for (int axis = 0; axis < rank_of(x); axis++) {
            int64_t start = LIST_OF(&gradient->forward, "before").dims[axis];
            inside = ferry_slice(inside, axis, start, start + length_of(x, axis), 1);
        }
        gradient->input_gradients[0] = inside;
    }
    if (gradient->wanted[1]) {
        ferry_value border =
            BUILD(&op_pad, gradient->forward.attributes, filled_like(x, 0), ferry_scalar(x, 1));
        gradient->input_gradients[1] = ferry_sum(ferry_mul(dy, border), FERRY_ALL_AXES, false);
    }
}

static const op_descriptor op_pad = {
    .name = "pad",
    .paddle = "pad2d pad3d",
    .summary = "(x, fill) -> x, with the scalar fill repeated `before` and `after` it along each "
               "axis.",
    .input_count = 2,
    .attributes = {A_LIST("before"), A_LIST("after")},
    .types = TYPES_REAL,
    .infer = infer_pad,
    .axes = axes_aligned,
    .gradient = pad_gradient,
    .reference = reference_pad,
};

/* Carries out the negative counts, and leaves 0 in their place. */
static ferry_value crop(ferry_value x, ferry_shape *before, ferry_shape *after) {
    ferry_shape shape = ferry_shape_of(x);
    bool valid = before->rank == shape.rank && after->rank == shape.rank;
    for (int axis = 0; valid && axis < shape.rank; axis++) {
        int64_t length = shape.dims[axis], first = before->dims[axis], last = after->dims[axis];
        valid = first >= -length && last >= -length && first <= MAX_TENSOR_SIZE &&
                last <= MAX_TENSOR_SIZE && first + last >= -length;
    }
    if (!valid) {
        return build_fail(x.entry, "pad", "cannot put %s before and %s after shape %s",
                          shape_phrase(before).text, shape_phrase(after).text,
                          shape_phrase(&shape).text);
    }
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t front = take_negative(&before->dims[axis]),
                back = take_negative(&after->dims[axis]);
        if (front || back) {
            x = ferry_slice(x, axis, front, shape.dims[axis] - back, 1);
        }
    }
    return x;
}

/* Pads one axis with elements of `x` itself, which a gather by constant indices fetches. */
static ferry_value repeat_along(ferry_value x, int axis, int64_t before, int64_t after,
                                ferry_pad_mode mode) {
    int64_t length = length_of(x, axis);
    ferry_value at =
        plus(ferry_arange(x.entry, FERRY_I64, before + length + after), (double)-before);
    if (mode == FERRY_PAD_EDGE) {
        ferry_value first = ferry_scalar(at, 0);
        at = ferry_clamp(at, first, ferry_scalar(at, (double)(length - 1)));
    } else if (mode == FERRY_PAD_WRAP) {
        at = ferry_mod(at, ferry_scalar(at, (double)length));
    } else {
        ferry_value period = ferry_scalar(at, (double)(2 * length - 2));
        at = ferry_mod(at, period);
        at = ferry_minimum(at, ferry_sub(period, at));
    }
    return ferry_gather(x, axis, at);
}

ferry_value ferry_pad(ferry_value x, ferry_shape before, ferry_shape after, ferry_pad_mode mode,
                      ferry_value fill) {
    DEFAULT_FLOAT_MODE();
    if ((unsigned)mode > FERRY_PAD_WRAP) {
        return build_fail(x.entry, "pad", "%d is not a ferry_pad_mode", (int)mode);
    }
    x = crop(x, &before, &after);
    for (int axis = 0; build_ok(x) && axis < rank_of(x); axis++) {
        if (before.dims[axis] == 0 && after.dims[axis] == 0) {
            continue;
        }
        if (mode == FERRY_PAD_CONSTANT) {
            fill = fill.id ? ferry_reshape(fill, FERRY_SCALAR) : ferry_scalar(x, 0);
            return BUILD(&op_pad, ATTRIBUTES(LIST(before), LIST(after)), x, fill);
        }
        x = repeat_along(x, axis, before.dims[axis], after.dims[axis], mode);
    }
    return ferry_clone(x);
}

const op_descriptor *const joining_ops[] = {
    &op_concat,
    &op_pad,
    NULL,
};
