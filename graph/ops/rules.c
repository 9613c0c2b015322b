#include "graph/ops/rules.h"

ferry_status check_type(op_inference *inference, size_t index, const char *noun, uint32_t types) {
    ferry_type type = inference->inputs[index].type;
    if (type_is(type, types)) {
        return FERRY_OK;
    }
    const char *wanted =
        types == TYPES_INDEX ? "i64 or i32" : ferry_type_name((ferry_type)__builtin_ctz(types));
    return INFERENCE_FAIL(inference, "the %s must be %s, not %s", noun, wanted,
                          ferry_type_name(type));
}

ferry_status check_shape(op_inference *inference, size_t index, const char *noun,
                         const ferry_shape *shape) {
    const ferry_shape *given = &inference->inputs[index].shape;
    if (!shape_equal(given, shape)) {
        return INFERENCE_FAIL(inference, "the %s must have shape %s, not %s", noun,
                              shape_phrase(shape).text, shape_phrase(given).text);
    }
    return FERRY_OK;
}

ferry_status check_rank(op_inference *inference, size_t index, const char *noun, int least) {
    const ferry_shape *given = &inference->inputs[index].shape;
    if (given->rank < least) {
        return INFERENCE_FAIL(inference, "the %s must have rank %d or more, not shape %s", noun,
                              least, shape_phrase(given).text);
    }
    return FERRY_OK;
}

ferry_status check_same_types(op_inference *inference, size_t first, size_t end) {
    for (size_t index = first + 1; index < end; index++) {
        if (inference->inputs[index].type != inference->inputs[first].type) {
            return INFERENCE_FAIL(inference, "the types %s and %s differ; cast one of them",
                                  ferry_type_name(inference->inputs[first].type),
                                  ferry_type_name(inference->inputs[index].type));
        }
    }
    return FERRY_OK;
}

ferry_status check_axis(op_inference *inference) {
    int64_t axis = INTEGER_OF(inference, "axis");
    const ferry_shape *shape = &inference->inputs[0].shape;
    if (axis < 0 || axis >= shape->rank) {
        return INFERENCE_FAIL(inference, "shape %s has no axis %" PRId64, shape_phrase(shape).text,
                              axis);
    }
    return FERRY_OK;
}

ferry_status check_list(op_inference *inference, const char *name, const char *noun, int count,
                        int64_t low, int64_t high) {
    const ferry_shape *list = &LIST_OF(inference, name);
    if (list->rank != count) {
        return INFERENCE_FAIL(inference, "%s must have %d numbers, not %d", noun, count,
                              list->rank);
    }
    for (int at = 0; at < count; at++) {
        if (list->dims[at] < low || list->dims[at] > high) {
            return INFERENCE_FAIL(inference, "%s must be from %" PRId64 " to %" PRId64 ", not %s",
                                  noun, low, high, shape_phrase(list).text);
        }
    }
    return FERRY_OK;
}

ferry_status infer_output(op_inference *inference, size_t index, const ferry_shape *shape) {
    inference->outputs[index].type = inference->inputs[0].type;
    inference->outputs[index].shape = *shape;
    return FERRY_OK;
}

ferry_status infer_broadcast(op_inference *inference) {
    ferry_shape shape = inference->inputs[0].shape;
    for (size_t index = 1; index < inference->input_count; index++) {
        const ferry_shape *other = &inference->inputs[index].shape;
        if (!shape_broadcast(&shape, other, &shape)) {
            return INFERENCE_FAIL(inference, "the shapes %s and %s do not broadcast",
                                  shape_phrase(&shape).text, shape_phrase(other).text);
        }
    }
    return infer_output(inference, 0, &shape);
}

ferry_status infer_elementwise(op_inference *inference) {
    TRY(check_same_types(inference, 0, inference->input_count));
    return infer_broadcast(inference);
}

ferry_status infer_along_axis(op_inference *inference) {
    TRY(check_same_types(inference, 0, inference->input_count));
    for (size_t index = 1; index < inference->input_count; index++) {
        TRY(check_shape(inference, index, "other operand", &inference->inputs[0].shape));
    }
    TRY(check_axis(inference));
    return infer_output(inference, 0, &inference->inputs[0].shape);
}

void gradient_of_gradient(op_gradient *gradient) {
    build_fail(gradient->forward.entry, "gradients",
               "this op is itself a gradient, and has no second derivative");
}

void gradient_from_node(op_gradient *gradient, size_t count, const op_descriptor *op,
                        const ferry_value *inputs, size_t input_count) {
    ferry_value results[MAX_OP_OUTPUTS] = {FERRY_NONE};
    build_node(NULL, op, inputs, input_count, gradient->forward.attributes, results);
    for (size_t index = 0; index < count; index++) {
        if (gradient->wanted[index]) {
            gradient->input_gradients[index] = results[index];
        }
    }
}

bool operands_ok(const char *op, const ferry_value *operands, size_t count) {
    ferry_entry *entry = NULL;
    size_t missing = count;
    for (size_t index = count; index-- > 0;) {
        if (build_ok(operands[index])) {
            entry = operands[index].entry;
        } else {
            missing = index;
        }
    }
    if (missing < count) {
        build_fail(entry, op, "input %zu is missing", missing);
    }
    return missing == count;
}

bool is_scalar_axis(ferry_value x, int64_t axis) {
    return rank_of(x) == 0 && (axis == 0 || axis == -1);
}

ferry_value build_along_axis(const op_descriptor *op, ferry_value x, int axis) {
    if (is_scalar_axis(x, axis)) {
        return ferry_squeeze(BUILD(op, ATTRIBUTES(INTEGER(0)), ferry_unsqueeze(x, 0)), 0);
    }
    if (!build_axis(x, op->name, rank_of(x), &axis)) {
        return FERRY_NONE;
    }
    return BUILD(op, ATTRIBUTES(INTEGER(axis)), x);
}

int rank_of(ferry_value x) {
    return ferry_shape_of(x).rank;
}

int64_t length_of(ferry_value x, int axis) {
    ferry_shape shape = ferry_shape_of(x);
    axis += axis < 0 ? shape.rank : 0;
    return axis >= 0 && axis < shape.rank ? shape.dims[axis] : 1;
}

int64_t count_of(ferry_value x, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++) {
        count *= length_of(x, axis);
    }
    return count;
}

ferry_axes axes_between(int first, int end) {
    ferry_axes axes = {0};
    for (int axis = first; axis < end; axis++) {
        axes.dims[axes.rank++] = axis;
    }
    return axes;
}

ferry_shape shape_with(ferry_shape shape, int axis, int64_t length) {
    axis += axis < 0 ? shape.rank : 0;
    if (axis >= 0 && axis < shape.rank) {
        shape.dims[axis] = length;
    }
    return shape;
}

bool broadcasts_to(const ferry_shape *shape, const ferry_shape *wide) {
    ferry_shape joint;
    return shape_broadcast(shape, wide, &joint) && shape_equal(&joint, wide);
}

int64_t take_negative(int64_t *count) {
    int64_t magnitude = *count < 0 ? -*count : 0;
    *count += magnitude;
    return magnitude;
}

ferry_value filled_like(ferry_value x, double number) {
    return ferry_full(x.entry, ferry_type_of(x), ferry_shape_of(x), number);
}

ferry_value scaled(ferry_value x, double number) {
    return ferry_mul(x, ferry_scalar(x, number));
}

ferry_value plus(ferry_value x, double number) {
    return ferry_add(x, ferry_scalar(x, number));
}

ferry_value subtracted_from(double number, ferry_value x) {
    return ferry_sub(ferry_scalar(x, number), x);
}

ferry_value only_where(ferry_value condition, ferry_value x) {
    return ferry_where(condition, x, ferry_scalar(x, 0));
}

ferry_value except_where(ferry_value condition, ferry_value x) {
    return ferry_where(condition, ferry_scalar(x, 0), x);
}

ferry_value is_zero(ferry_value x) {
    return ferry_equal(x, ferry_scalar(x, 0));
}

ferry_value flipped(ferry_value x, int axis) {
    return ferry_slice(x, axis, -1, -length_of(x, axis) - 1, -1);
}
