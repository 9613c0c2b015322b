/* Products, reductions and softmax. */
#include "devices/ort/ops/ops.h"

#include <math.h>

static ort_value swap_last_axes(ort_model *model, ort_value x) {
    ferry_shape order = {.rank = x.shape.rank};
    for (int axis = 0; axis < order.rank; axis++) {
        order.dims[axis] = axis < order.rank - 2 ? axis : 2 * order.rank - 3 - axis;
    }
    return ort_transpose(model, x, order);
}

static ort_value matmul(const ort_call *call) {
    ort_model *model = call->model;
    ort_value a = call->inputs[0];
    ort_value b = call->inputs[1];
    if (call->shape.rank == 2) {
        ort_value product = ORT_NODE(model, "Gemm", call->type, call->shape, a, b);
        ort_set_integer(model, "transA", INTEGER_OF(call, "transpose_a"));
        ort_set_integer(model, "transB", INTEGER_OF(call, "transpose_b"));
        return product;
    }
    a = INTEGER_OF(call, "transpose_a") ? swap_last_axes(model, a) : a;
    b = INTEGER_OF(call, "transpose_b") ? swap_last_axes(model, b) : b;
    return ORT_NODE(model, "MatMul", call->type, call->shape, a, b);
}

static ort_value reduce(const ort_call *call) {
    return ort_reduce(call->model, call->onnx, ort_as_number(call->model, call->inputs[0]),
                      LIST_OF(call, "axes"));
}

/* ONNX leaves open what its comparing reductions make of a NaN, so those are looked for apart. */
static ort_value nan_marks(ort_model *model, ort_value x) {
    return ort_cast(model, ort_is_nan(model, x), x.type);
}

static ort_value any_marked(ort_model *model, ort_value marks, ferry_shape axes) {
    return ort_cast(model, ort_reduce(model, "ReduceMax", marks, axes), FERRY_BOOL);
}

static ort_value extreme(const ort_call *call) {
    ort_model *model = call->model;
    ort_value result = reduce(call);
    if (!type_is(call->type, TYPES_FLOAT)) {
        return result;
    }
    ort_value has_nan = any_marked(model, nan_marks(model, call->inputs[0]), LIST_OF(call, "axes"));
    return ort_where(model, has_nan, ort_real(model, call->type, NAN), result);
}

static ort_value index_of(ort_model *model, const char *op, ort_value x, int64_t axis) {
    ferry_shape shape = x.shape;
    shape.dims[axis] = 1;
    ort_value index = ORT_NODE(model, op, FERRY_I64, shape, x);
    ort_set_integer(model, "axis", axis);
    return index;
}

static ort_value extreme_index(const ort_call *call) {
    ort_model *model = call->model;
    int64_t axis = INTEGER_OF(call, "axis");
    ort_value x = ort_as_number(model, call->inputs[0]);
    ort_value index = index_of(model, call->onnx, x, axis);
    if (!type_is(x.type, TYPES_FLOAT)) {
        return index;
    }
    ort_value marks = nan_marks(model, x);
    ort_value first_nan = index_of(model, "ArgMax", marks, axis);
    return ort_where(model, any_marked(model, marks, SHAPE_OF(axis)), first_nan, index);
}

static ort_value cumsum(const ort_call *call) {
    ort_value axis = ort_integer(call->model, FERRY_I64, INTEGER_OF(call, "axis"));
    return ORT_NODE(call->model, "CumSum", call->type, call->shape, call->inputs[0],
                    ort_reshape(call->model, axis, NO_AXES));
}

static ort_value softmax(const ort_call *call) {
    ort_value result = ort_unary(call->model, call->onnx, call->inputs[0]);
    ort_set_integer(call->model, "axis", INTEGER_OF(call, "axis"));
    return result;
}

const ort_rule ort_reduction_rules[] = {{"matmul", matmul, NULL, RULE_FLOATS | RULE_PRODUCT},
                                        {"sum", reduce, "ReduceSum", RULE_FLOATS | RULE_REDUCES},
                                        {"mean", reduce, "ReduceMean", RULE_REDUCES},
                                        {"prod", reduce, "ReduceProd", RULE_FLOATS},
                                        {"max", extreme, "ReduceMax", RULE_REDUCES},
                                        {"min", extreme, "ReduceMin", RULE_REDUCES},
                                        {"argmax", extreme_index, "ArgMax", 0},
                                        {"argmin", extreme_index, "ArgMin", 0},
                                        {"cumsum", cumsum, NULL, 0},
                                        {"softmax", softmax, "Softmax", 0},
                                        {"log_softmax", softmax, "LogSoftmax", 0},
                                        {0}};
