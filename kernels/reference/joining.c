#include "kernels/reference/dense.h"

bool reference_concat(const kernel_call *call) {
    dense y = dense_output(call, 0);
    int64_t axis = INTEGER_OF(call->node, "axis"), written = 0;
    for (int64_t outer = 0, count = axes_count(y.shape, 0, axis); outer < count; outer++) {
        for (size_t input = 0; input < call->node->input_count; input++) {
            dense part = dense_input(call, input);
            int64_t run = axes_count(part.shape, axis, part.shape->rank);
            dense_copy(y, written, part, outer * run, run);
            written += run;
        }
    }
    return true;
}

bool reference_pad(const kernel_call *call) {
    dense x = dense_input(call, 0), fill = dense_input(call, 1), y = dense_output(call, 0);
    for (int64_t at = 0, count = dense_count(y); at < count; at++) {
        dense_copy(y, at, fill, 0, 1);
    }
    ferry_operand inside = operand_dense(y.type, y.shape);
    inside.shape = *x.shape;
    for (int axis = 0; axis < x.shape->rank; axis++) {
        inside.offset += LIST_OF(call->node, "before").dims[axis] * inside.strides[axis];
    }
    operand_scatter(&inside, y.data, x.data);
    return true;
}
