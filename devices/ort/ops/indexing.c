/* Ops that take indices or labels, and those that join and pad. */
#include "devices/ort/ops/ops.h"

ort_value ort_scatter(ort_model *model, ort_value base, ort_value indices, ort_value updates,
                      int64_t axis, const char *reduction) {
    ort_value result =
        ORT_NODE(model, "ScatterElements", base.type, base.shape, base, indices, updates);
    ort_set_integer(model, "axis", axis);
    if (reduction) {
        ort_set_text(model, "reduction", reduction);
    }
    return result;
}

ort_value ort_zeros(ort_model *model, ferry_type type, ferry_shape shape) {
    return ort_expand(model, ort_integer(model, type, 0), shape);
}

/* The indices, brought into [0, length). A provider would fail, or read outside the tensor, on one
 * that is out of range, so the model itself clamps it and tells of it. */
static ort_value checked(const ort_call *call, ort_value indices, int64_t length, bool from_end) {
    ort_model *model = call->model;
    int64_t low = from_end ? -length : 0;
    indices = ort_cast(model, indices, FERRY_I64);
    ort_value first = ort_integer(model, FERRY_I64, low);
    ort_value last = ort_integer(model, FERRY_I64, length - 1);
    ort_value below = ort_compare(model, "Less", indices, first);
    ort_value above = ort_compare(model, "Greater", indices, last);
    ort_value outside = ort_cast(model, ort_binary(model, "Or", below, above), FERRY_F32);
    ort_value any = ort_reduce(model, "ReduceMax", ort_flatten(model, outside), SHAPE_OF(0));
    (void)VECTOR_PUSH(model->zone, &call->translation->checks,
                      (ort_index_check){call->node, low, length, any});
    indices = ort_where(model, below, first, indices);
    indices = ort_where(model, above, last, indices);
    if (!from_end) {
        return indices;
    }
    ort_value negative = ort_compare(model, "Less", indices, ort_integer(model, FERRY_I64, 0));
    ort_value wrapped = ort_binary(model, "Add", indices, ort_integer(model, FERRY_I64, length));
    return ort_where(model, negative, wrapped, indices);
}

/* ---- Reading ---- */

static ort_value take(const ort_call *call, int64_t axis, bool from_end) {
    ort_value x = call->inputs[0];
    ort_value indices = checked(call, call->inputs[1], x.shape.dims[axis], from_end);
    ferry_shape shape = call->shape;
    if (call->node->inputs[1].shape.rank == 0) {
        shape = x.shape;
        shape.dims[axis] = 1;
    }
    ort_value result = ORT_NODE(call->model, call->onnx, call->type, shape, x, indices);
    ort_set_integer(call->model, "axis", axis);
    return result;
}

static ort_value embedding(const ort_call *call) {
    return take(call, 0, false);
}

static ort_value gather(const ort_call *call) {
    return take(call, INTEGER_OF(call, "axis"), true);
}

/* ---- Writing ---- */

static ort_value add_slices(const ort_call *call, int64_t axis, bool from_end) {
    ort_model *model = call->model;
    int64_t length = call->shape.dims[axis];
    int64_t count = ferry_shape_count(&call->inputs[1].shape);
    int64_t outer = 1;
    for (int at = 0; at < axis; at++) {
        outer *= call->shape.dims[at];
    }
    int64_t inner = ferry_shape_count(&call->shape) / (outer * length);
    ort_value updates = ort_reshape(model, call->inputs[0], SHAPE_OF(outer, count, inner));
    ort_value indices = checked(call, call->inputs[1], length, from_end);
    indices = ort_expand(model, ort_reshape(model, indices, SHAPE_OF(1, count, 1)), updates.shape);
    return ort_scatter(model, ort_zeros(model, call->type, SHAPE_OF(outer, length, inner)), indices,
                       updates, 1, "add");
}

static ort_value embedding_grad(const ort_call *call) {
    return add_slices(call, 0, false);
}

static ort_value gather_grad(const ort_call *call) {
    return add_slices(call, INTEGER_OF(call, "axis"), true);
}

static ort_value scatter(const ort_call *call) {
    int64_t axis = INTEGER_OF(call, "axis");
    int64_t mode = INTEGER_OF(call, "mode");
    if (mode != 1 && mode != 2) {
        return ort_refuse(call->model, "ONNX leaves open which of two updates wins");
    }
    ort_value indices = checked(call, call->inputs[1], call->shape.dims[axis], true);
    return ort_scatter(call->model, call->inputs[0], indices, call->inputs[2], axis,
                       mode == 1 ? "add" : "mul");
}

static ort_value write_view(const ort_call *call) {
    ort_model *model = call->model;
    ferry_operand place = {.shape = call->inputs[1].shape, .offset = INTEGER_OF(call, "offset")};
    memcpy(place.strides, LIST_OF(call, "strides").dims, sizeof place.strides);
    ort_value base = ort_flatten(model, call->inputs[0]);
    ort_value positions = ort_flatten(model, ort_positions(model, &place));
    return ort_scatter(model, base, positions, ort_flatten(model, call->inputs[1]), 0, NULL);
}

/* ---- Cross-entropy ---- */

/* Applies `op` to each row of logits, and gives the labels as a column. */
static ort_value rows_of(const ort_call *call, const ort_value *inputs, ort_value *labels) {
    ort_model *model = call->model;
    int64_t classes = inputs[0].shape.dims[inputs[0].shape.rank - 1];
    int64_t rows = ferry_shape_count(&inputs[1].shape);
    *labels = checked(call, ort_reshape(model, inputs[1], SHAPE_OF(rows, 1)), classes, false);
    return ort_unary(model, call->onnx, ort_reshape(model, inputs[0], SHAPE_OF(rows, classes)));
}

static ort_value cross_entropy(const ort_call *call) {
    ort_value labels;
    ort_value logs = rows_of(call, call->inputs, &labels);
    ort_value chosen =
        ORT_NODE(call->model, "GatherElements", call->type, labels.shape, logs, labels);
    ort_set_integer(call->model, "axis", 1);
    return ort_unary(call->model, "Neg", chosen);
}

static ort_value cross_entropy_grad(const ort_call *call) {
    ort_model *model = call->model;
    ort_value labels;
    ort_value chances = rows_of(call, &call->inputs[1], &labels);
    ort_value classes = ort_sequence(model, FERRY_I64, chances.shape.dims[1], 0, 1);
    ort_value one_hot = ort_cast(model, ort_compare(model, "Equal", labels, classes), call->type);
    ort_value excess = ort_binary(model, "Sub", chances, one_hot);
    return ort_binary(model, "Mul", excess, ort_reshape(model, call->inputs[0], labels.shape));
}

/* ---- Joining and padding ---- */

static ort_value concat(const ort_call *call) {
    ort_value *parts = ZONE_ARRAY(call->model->zone, ort_value, call->node->input_count);
    size_t count = 0;
    for (size_t at = 0; parts && at < call->node->input_count; at++) {
        if (call->inputs[at].name) {
            parts[count++] = call->inputs[at];
        }
    }
    ort_value whole = ort_node(call->model, "Concat", call->type, call->shape, parts, count);
    ort_set_integer(call->model, "axis", INTEGER_OF(call, "axis"));
    return whole;
}

static ort_value pad(const ort_call *call) {
    ort_model *model = call->model;
    ort_value x = call->inputs[0];
    if (!x.name) {
        return ort_expand(model, call->inputs[1], call->shape);
    }
    if (shape_equal(&x.shape, &call->shape)) {
        return x;
    }
    int rank = x.shape.rank;
    int64_t *pads = ZONE_ARRAY(model->zone, int64_t, 2 * (size_t)rank);
    for (int axis = 0; pads && axis < rank; axis++) {
        pads[axis] = LIST_OF(call, "before").dims[axis];
        pads[rank + axis] = LIST_OF(call, "after").dims[axis];
    }
    return ORT_NODE(model, "Pad", call->type, call->shape, x,
                    ort_constant(model, FERRY_I64, SHAPE_OF(2 * (int64_t)rank), pads),
                    ort_reshape(model, call->inputs[1], NO_AXES));
}

const ort_rule ort_indexing_rules[] = {
    {"embedding", embedding, "Gather", RULE_INDEXED},
    {"gather", gather, "Gather", RULE_INDEXED},
    {"gather_elements", gather, "GatherElements", RULE_INDEXED},
    {"embedding_grad", embedding_grad, NULL, RULE_INDEXED},
    {"gather_grad", gather_grad, NULL, RULE_INDEXED},
    {"scatter", scatter, NULL, RULE_INDEXED | RULE_FLOATS},
    {"cross_entropy", cross_entropy, "LogSoftmax", RULE_INDEXED},
    {"cross_entropy_grad", cross_entropy_grad, "Softmax", RULE_INDEXED},
    {"write_view", write_view, NULL, 0},
    {"concat", concat, NULL, RULE_TAKES_EMPTY},
    {"pad", pad, NULL, RULE_TAKES_EMPTY},
    {0}};
