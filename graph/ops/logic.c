/* Comparisons, logic and selection. */
#include "graph/ops/rules.h"

static ferry_status infer_comparison(op_inference *inference) {
    TRY(infer_elementwise(inference));
    inference->outputs[0].type = FERRY_BOOL;
    return FERRY_OK;
}

static const op_descriptor op_equal = {
    .name = "equal",
    .summary = "(a, b) -> a == b, as bool.",
    .input_count = 2,
    .types = TYPES_REAL,
    .traits = OP_ELEMENTWISE,
    .infer = infer_comparison,
    .row = reference_equal,
};

ferry_value ferry_equal(ferry_value a, ferry_value b) {
    return BUILD(&op_equal, NULL, a, b);
}

static const op_descriptor op_not_equal = {
    .name = "not_equal",
    .onnx = "IsNaN Xor",
    .paddle = "isnan_v2 logical_xor",
    .summary = "(a, b) -> a != b, as bool.",
    .input_count = 2,
    .types = TYPES_REAL,
    .traits = OP_ELEMENTWISE,
    .infer = infer_comparison,
    .row = reference_not_equal,
};

ferry_value ferry_not_equal(ferry_value a, ferry_value b) {
    return BUILD(&op_not_equal, NULL, a, b);
}

ferry_value ferry_is_nan(ferry_value x) {
    return ferry_not_equal(x, x);
}

static const op_descriptor op_less = {
    .name = "less",
    .onnx = "Greater",
    .paddle = "less_than greater_than",
    .summary = "(a, b) -> a < b, as bool.",
    .input_count = 2,
    .types = TYPES_REAL,
    .traits = OP_ELEMENTWISE,
    .infer = infer_comparison,
    .row = reference_less,
};

ferry_value ferry_less(ferry_value a, ferry_value b) {
    return BUILD(&op_less, NULL, a, b);
}

ferry_value ferry_greater(ferry_value a, ferry_value b) {
    return BUILD(&op_less, NULL, b, a);
}

static const op_descriptor op_less_equal = {
    .name = "less_equal",
    .onnx = "LessOrEqual GreaterOrEqual",
    .paddle = "greater_equal",
    .summary = "(a, b) -> a <= b, as bool.",
    .input_count = 2,
    .types = TYPES_REAL,
    .traits = OP_ELEMENTWISE,
    .infer = infer_comparison,
    .row = reference_less_equal,
};

ferry_value ferry_less_equal(ferry_value a, ferry_value b) {
    return BUILD(&op_less_equal, NULL, a, b);
}

ferry_value ferry_greater_equal(ferry_value a, ferry_value b) {
    return BUILD(&op_less_equal, NULL, b, a);
}

static const op_descriptor op_logical_and = {
    .name = "logical_and",
    .onnx = "And",
    .summary = "(a, b) -> a and b.",
    ELEMENTWISE(2, TYPES_BOOL),
    .row = reference_logical_and,
};

ferry_value ferry_logical_and(ferry_value a, ferry_value b) {
    return BUILD(&op_logical_and, NULL, a, b);
}

static const op_descriptor op_logical_or = {
    .name = "logical_or",
    .onnx = "Or",
    .summary = "(a, b) -> a or b.",
    ELEMENTWISE(2, TYPES_BOOL),
    .row = reference_logical_or,
};

ferry_value ferry_logical_or(ferry_value a, ferry_value b) {
    return BUILD(&op_logical_or, NULL, a, b);
}

static const op_descriptor op_logical_not = {
    .name = "logical_not",
    .onnx = "Not",
    .summary = "(x) -> not x.",
    ELEMENTWISE(1, TYPES_BOOL),
    .row = reference_logical_not,
};

ferry_value ferry_logical_not(ferry_value x) {
    return BUILD(&op_logical_not, NULL, x);
}

static ferry_status infer_where(op_inference *inference) {
    TRY(check_same_types(inference, 1, 3));
    if (inference->inputs[1].type == FERRY_C64) {
        return INFERENCE_FAIL(inference, "takes complex numbers only as real pairs");
    }
    TRY(infer_broadcast(inference));
    inference->outputs[0].type = inference->inputs[1].type;
    return FERRY_OK;
}

static void where_gradient(op_gradient *gradient) {
    if (gradient->wanted[1]) {
        gradient->input_gradients[1] =
            only_where(gradient->forward.inputs[0], gradient->output_gradients[0]);
    }
    if (gradient->wanted[2]) {
        gradient->input_gradients[2] =
            except_where(gradient->forward.inputs[0], gradient->output_gradients[0]);
    }
}

static const op_descriptor op_where = {
    .name = "where",
    .paddle = "masked_fill",
    .summary = "(condition, a, b) -> a where the condition holds, and b elsewhere. These two may "
               "have any type but c64.",
    .input_count = 3,
    .types = TYPES_BOOL,
    .traits = OP_ELEMENTWISE,
    .infer = infer_where,
    .gradient = where_gradient,
    .row = reference_where,
};

ferry_value ferry_where(ferry_value condition, ferry_value if_true, ferry_value if_false) {
    if (is_complex(if_true) && is_complex(if_false)) {
        ferry_value wide = ferry_unsqueeze(condition, -1);
        ferry_value pairs = ferry_view_as_real(if_true);
        return ferry_view_as_complex(ferry_where(wide, pairs, ferry_view_as_real(if_false)));
    }
    return BUILD(&op_where, NULL, condition, if_true, if_false);
}

const op_descriptor *const logic_ops[] = {
    &op_equal,      &op_not_equal,   &op_less,  &op_less_equal, &op_logical_and,
    &op_logical_or, &op_logical_not, &op_where, NULL,
};
