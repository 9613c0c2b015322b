/* Ops that make a tensor from attributes or from shapes. */
#include "formats/onnx/ops/table.h"

#include <math.h>
#include <string.h>

enum {
    BYTES_PER_STEP = 4096 /* a constant in a function is read again at each call */
};

static ferry_value from_tensor(onnx_call *call, const Onnx__Attribute *attribute) {
    onnx_array array = onnx_array_of(attribute->tensor);
    size_t size = attribute->tensor->raw.len;
    size_t step = ferry_type_size(array.type);
    if (!call_charge(call, (int64_t)(size / BYTES_PER_STEP))) {
        return FERRY_NONE;
    }
    if (size > step && memcmp(array.data, (const char *)array.data + step, size - step) == 0) {
        /* As a view, it takes no room. */
        ferry_value element = ferry_constant(call->entry, array.type, FERRY_SCALAR, array.data);
        return ferry_broadcast(element, array.shape);
    }
    return ferry_constant(call->entry, array.type, array.shape, array.data);
}

static void constant(onnx_call *call) {
    if (!call_require(call, call->node->attribute_count == 1, "it must have one attribute")) {
        return;
    }
    ferry_value *result = call->outputs;
    const Onnx__Attribute *found = NULL;
    if ((found = find_attribute(call, "value", KIND_TENSOR))) {
        *result = from_tensor(call, found);
    } else if ((found = find_attribute(call, "value_int", KIND_INTEGER))) {
        *result = ferry_constant(call->entry, FERRY_I64, FERRY_SCALAR, &found->integer);
    } else if ((found = find_attribute(call, "value_float", KIND_REAL))) {
        *result = ferry_constant(call->entry, FERRY_F32, FERRY_SCALAR, &found->real);
    } else if ((found = find_attribute(call, "value_ints", KIND_INTEGERS))) {
        call_charge(call, (int64_t)(found->n_integers * sizeof(int64_t) / BYTES_PER_STEP));
        *result = integer_vector(call, found->integers, found->n_integers);
    } else if ((found = find_attribute(call, "value_floats", KIND_REALS))) {
        call_charge(call, (int64_t)(found->n_reals * sizeof(float) / BYTES_PER_STEP));
        ferry_shape shape = FERRY_SHAPE((int64_t)found->n_reals);
        *result = ferry_constant(call->entry, FERRY_F32, shape, found->reals);
    }
}

static void constant_of_shape(onnx_call *call) {
    const Onnx__Attribute *value = find_attribute(call, "value", KIND_TENSOR);
    ferry_value element = value ? ferry_reshape(from_tensor(call, value), FERRY_SCALAR)
                                : ferry_constant(call->entry, FERRY_F32, FERRY_SCALAR, &(float){0});
    ferry_shape shape = short_list(call, NULL, 0);
    if (call_check_shape(call, &shape)) {
        call->outputs[0] = ferry_broadcast(element, shape);
    }
}

static int clamped_axis(int64_t axis, int rank) {
    axis += axis < 0 ? rank : 0;
    return axis < 0 ? 0 : axis > rank ? rank : (int)axis;
}

static void shape(onnx_call *call) {
    int rank = rank_of(call->inputs[0]);
    int start = clamped_axis(integer_attribute(call, "start", 0), rank);
    int end = clamped_axis(integer_attribute(call, "end", rank), rank);
    ferry_value lengths = build_shape(call->inputs[0]);
    call->outputs[0] = start == 0 && end == rank ? lengths : ferry_slice(lengths, 0, start, end, 1);
}

static void size(onnx_call *call) {
    call->outputs[0] = ferry_prod(build_shape(call->inputs[0]), FERRY_ALL_AXES, false);
}

static double range_length(onnx_call *call) {
    if (type_is(ferry_type_of(call->inputs[0]), TYPES_FLOAT)) {
        return ceil((real_input(call, 1, 0) - real_input(call, 0, 0)) / real_input(call, 2, 1));
    }
    /* Ends near 2^63 are not exact as doubles, but their distance is. */
    int64_t distance = 0;
    if (__builtin_sub_overflow(integer_input(call, 1, 0), integer_input(call, 0, 0), &distance)) {
        return NAN;
    }
    return ceil((double)distance / real_input(call, 2, 1));
}

static void range(onnx_call *call) {
    ferry_type type = ferry_type_of(call->inputs[0]);
    if (wide_type(type) != type) {
        type = type_attribute(call, "stash_type", FERRY_F32);
    }
    if (!call_require(call, real_input(call, 2, 1) != 0, "its step is 0")) {
        return;
    }
    double length = range_length(call);
    if (call_require(call, length <= (double)MAX_TENSOR_SIZE, "the range is too long")) {
        ferry_value steps = ferry_arange(call->entry, type, length > 0 ? (int64_t)length : 0);
        ferry_value start = ferry_reshape(ferry_cast(call->inputs[0], type), FERRY_SCALAR);
        ferry_value step = ferry_reshape(ferry_cast(call->inputs[2], type), FERRY_SCALAR);
        call->outputs[0] = cast_like(ferry_add(start, ferry_mul(steps, step)), call->inputs[0]);
    }
}

static void eye_like(onnx_call *call) {
    ferry_shape shape = ferry_shape_of(call->inputs[0]);
    if (call_require(call, shape.rank == 2, "its input must be a matrix")) {
        int64_t diagonal = integer_attribute(call, "k", 0);
        ferry_value ones = ferry_equal(diagonals(call->entry, shape.dims[0], shape.dims[1]),
                                       integer_vector(call, &diagonal, 1));
        call->outputs[0] =
            ferry_cast(ones, type_attribute(call, "dtype", ferry_type_of(call->inputs[0])));
    }
}

const onnx_op onnx_source_ops[] = {
    {"Constant", 0, 0, constant,
     .attributes = "value value_int value_ints value_float value_floats"},
    {"ConstantOfShape", 1, 1, constant_of_shape, "value", .deciding = INPUT_BIT(0)},
    {"EyeLike", 1, 1, eye_like, "dtype k", .shape_only = INPUT_BIT(0)},
    {"Range", 3, 3, range, "stash_type", .deciding = INPUT_BIT(0) | INPUT_BIT(1) | INPUT_BIT(2)},
    {"Shape", 1, 1, shape, "start end", .shape_only = INPUT_BIT(0)},
    {"Size", 1, 1, size, .shape_only = INPUT_BIT(0)},
    {0}};
