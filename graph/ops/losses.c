/* Losses. Each op gives the terms, and the builder takes their mean. */
#include "graph/ops/rules.h"

static ferry_shape without_last_axis(ferry_shape shape) {
    shape.rank -= shape.rank > 0;
    return shape;
}

/* The labels follow the logits among the inputs. */
static ferry_status check_labels(op_inference *inference, size_t logits) {
    TRY(check_rank(inference, logits, "logits", 1));
    const ferry_shape *shape = &inference->inputs[logits].shape;
    ferry_shape rows = without_last_axis(*shape);
    if (shape->dims[rows.rank] == 0) {
        return INFERENCE_FAIL(inference, "logits of shape %s have no classes",
                              shape_phrase(shape).text);
    }
    TRY(check_type(inference, logits + 1, "labels", TYPES_INDEX));
    return check_shape(inference, logits + 1, "labels", &rows);
}

static op_index_range label_range(const ferry_node *node) {
    size_t labels = node->input_count - 1;
    const ferry_shape *logits = &node->inputs[labels - 1].shape;
    return (op_index_range){labels, 0, logits->dims[logits->rank - 1], "label"};
}

static ferry_status infer_cross_entropy_grad(op_inference *inference) {
    TRY(check_same_types(inference, 0, 2));
    TRY(check_labels(inference, 1));
    TRY(check_shape(inference, 0, "gradient", &inference->inputs[2].shape));
    return infer_output(inference, 0, &inference->inputs[1].shape);
}

static void decompose_cross_entropy_grad(op_call *call) {
    ferry_value logits = call->inputs[1], labels = ferry_unsqueeze(call->inputs[2], -1);
    ferry_value classes = ferry_arange(call->entry, ferry_type_of(labels), length_of(logits, -1));
    ferry_value one_hot = ferry_cast(ferry_equal(labels, classes), ferry_type_of(logits));
    ferry_value excess = ferry_sub(ferry_softmax(logits, -1), one_hot);
    call->outputs[0] = ferry_mul(ferry_unsqueeze(call->inputs[0], -1), excess);
}

static int cross_entropy_grad_axes(const op_axis *query) {
    return query->axis == shape_after(query)->rank - 1 ? AXIS_COMBINED : query->axis;
}

static const op_descriptor op_cross_entropy_grad = {
    .name = "cross_entropy_grad",
    .summary = "(dy [...], logits [..., C], labels [...]) -> dy * (softmax(logits) - 1 at the "
               "label), for each row.",
    .input_count = 3,
    .types = TYPES_FLOAT,
    .infer = infer_cross_entropy_grad,
    .axes = cross_entropy_grad_axes,
    .gradient = gradient_of_gradient,
    .decompose = decompose_cross_entropy_grad,
    .index_range = label_range,
    .reference = reference_cross_entropy_grad,
    .tolerance = TOLERANCE_SUM,
};

static ferry_status infer_cross_entropy(op_inference *inference) {
    TRY(check_labels(inference, 0));
    return infer_output(inference, 0, &inference->inputs[1].shape);
}

static void cross_entropy_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        BUILD(&op_cross_entropy_grad, NULL, gradient->output_gradients[0],
              gradient->forward.inputs[0], gradient->forward.inputs[1]);
}

/* gather_elements would count a negative label from the end, so one is moved out of its range. */
static void decompose_cross_entropy(op_call *call) {
    ferry_value logits = call->inputs[0], labels = ferry_unsqueeze(call->inputs[1], -1);
    ferry_value negative = ferry_less(labels, ferry_scalar(labels, 0));
    ferry_value indices = ferry_where(negative, ferry_scalar(labels, -INFINITY), labels);
    ferry_value chosen = ferry_gather_elements(ferry_log_softmax(logits, -1), -1, indices);
    call->outputs[0] = ferry_neg(ferry_squeeze(chosen, -1));
}

static const op_descriptor op_cross_entropy = {
    .name = "cross_entropy",
    .onnx = "SoftmaxCrossEntropyLoss",
    .paddle = "softmax_with_cross_entropy cross_entropy_with_softmax",
    .summary = "(logits [..., C], labels [...]) -> -log_softmax(logits) at the label, for each "
               "row. Labels are i64 or i32, in [0, C).",
    .input_count = 2,
    .types = TYPES_FLOAT,
    .infer = infer_cross_entropy,
    .axes = axes_but_last,
    .gradient = cross_entropy_gradient,
    .decompose = decompose_cross_entropy,
    .index_range = label_range,
    .reference = reference_cross_entropy,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_cross_entropy_each(ferry_value logits, ferry_value labels) {
    ferry_shape rows = without_last_axis(ferry_shape_of(logits)), given = ferry_shape_of(labels);
    if (!shape_equal(&rows, &given) && ferry_shape_count(&rows) == ferry_shape_count(&given)) {
        labels = ferry_reshape(labels, rows);
    }
    return BUILD(&op_cross_entropy, NULL, logits, labels);
}

ferry_value ferry_cross_entropy(ferry_value logits, ferry_value labels) {
    return ferry_mean(ferry_cross_entropy_each(logits, labels), FERRY_ALL_AXES, false);
}

static ferry_shape without_unit_axes(const ferry_shape *shape) {
    ferry_shape result = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] != 1) {
            result.dims[result.rank++] = shape->dims[axis];
        }
    }
    return result;
}

/* Broadcasting is refused: [N, 1] against [N] would train quietly on N * N wrong pairs. */
static ferry_value compare_to_target(const op_descriptor *op, ferry_value x, ferry_value target) {
    if (!OPERANDS_OK(op->name, x, target)) {
        return FERRY_NONE;
    }
    ferry_shape shape = ferry_shape_of(x), given = ferry_shape_of(target);
    ferry_shape core = without_unit_axes(&shape), given_core = without_unit_axes(&given);
    if (!shape_equal(&core, &given_core)) {
        return build_fail(x.entry, op->name, "the target must have shape %s, not %s",
                          shape_phrase(&shape).text, shape_phrase(&given).text);
    }
    return BUILD(op, NULL, x, ferry_reshape(target, shape));
}

static void mse_gradient(op_gradient *gradient) {
    ferry_value error = ferry_sub(gradient->forward.inputs[0], gradient->forward.inputs[1]);
    gradient->input_gradients[0] = ferry_mul(gradient->output_gradients[0], scaled(error, 2));
    if (gradient->wanted[1]) {
        gradient->input_gradients[1] = ferry_neg(gradient->input_gradients[0]);
    }
}

static const op_descriptor op_mse = {
    .name = "mse",
    .paddle = "mse_loss square_error_cost",
    .formula = "(prediction, target) -> error = prediction - target; error * error",
    .input_count = 2,
    .types = TYPES_FLOAT,
    .traits = OP_SQUARES | OP_ELEMENTWISE,
    .infer = infer_elementwise,
    .gradient = mse_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_mse_each(ferry_value prediction, ferry_value target) {
    return compare_to_target(&op_mse, prediction, target);
}

ferry_value ferry_mse(ferry_value prediction, ferry_value target) {
    return ferry_mean(ferry_mse_each(prediction, target), FERRY_ALL_AXES, false);
}

static void bce_gradient(op_gradient *gradient) {
    ferry_value dy = gradient->output_gradients[0], logits = gradient->forward.inputs[0];
    if (gradient->wanted[0]) {
        gradient->input_gradients[0] =
            ferry_mul(dy, ferry_sub(ferry_sigmoid(logits), gradient->forward.inputs[1]));
    }
    if (gradient->wanted[1]) {
        gradient->input_gradients[1] = ferry_neg(ferry_mul(dy, logits));
    }
}

static const op_descriptor op_bce = {
    .name = "bce",
    .paddle = "sigmoid_cross_entropy_with_logits bce_loss",
    .formula = "(logits, target) -> relu(logits) - logits * target + log1p(exp(-abs(logits)))",
    .summary = "This is the binary cross-entropy of sigmoid(logits).",
    ELEMENTWISE(2, TYPES_FLOAT),
    .gradient = bce_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_bce_each(ferry_value logits, ferry_value target) {
    return compare_to_target(&op_bce, logits, target);
}

ferry_value ferry_bce(ferry_value logits, ferry_value target) {
    return ferry_mean(ferry_bce_each(logits, target), FERRY_ALL_AXES, false);
}

const op_descriptor *const loss_ops[] = {
    &op_cross_entropy_grad, &op_cross_entropy, &op_mse, &op_bce, NULL,
};
