/* Layer norm and RMS norm, over the last axis. RMS norm is the one that is not `centred`: it
 * neither takes out the mean nor adds a bias. */
#include "base/zone.h"
#include "graph/ops/rules.h"

/* The inputs from `first_vector` on, and any further outputs, have a number for each column. */
static ferry_status infer_columns(op_inference *inference, size_t first_vector,
                                  size_t vector_outputs) {
    const ferry_shape *x = &inference->inputs[0].shape;
    TRY(check_same_types(inference, 0, inference->input_count));
    TRY(check_rank(inference, 0, "input", 1));
    TRY(check_shape(inference, first_vector - 1, "input", x));
    ferry_shape columns = FERRY_SHAPE(x->dims[x->rank - 1]);
    for (size_t index = first_vector; index < inference->input_count; index++) {
        TRY(check_shape(inference, index, index == first_vector ? "scale" : "bias", &columns));
    }
    for (size_t index = 1; index <= vector_outputs; index++) {
        TRY(infer_output(inference, index, &columns));
    }
    return infer_output(inference, 0, x);
}

static ferry_status infer_row_norm(op_inference *inference) {
    return infer_columns(inference, 1, 0);
}

static ferry_value row_mean(ferry_value x) {
    return ferry_mean(x, FERRY_AXES(-1), true);
}

static ferry_value normalized(const op_call *call, ferry_value x, bool centred,
                              ferry_value *inverse_deviation) {
    x = centred ? ferry_sub(x, row_mean(x)) : x;
    *inverse_deviation = ferry_rsqrt(plus(row_mean(ferry_mul(x, x)), REAL_OF(call, "epsilon")));
    return ferry_mul(x, *inverse_deviation);
}

static ferry_value column_sums(ferry_value x) {
    return build_sum_to(x, FERRY_SHAPE(length_of(x, -1)));
}

static void build_row_norm_grad(op_call *call, bool centred) {
    ferry_value dy = call->inputs[0], inverse;
    ferry_value normal = normalized(call, call->inputs[1], centred, &inverse);
    ferry_value weighted = ferry_mul(dy, call->inputs[2]);
    ferry_value own = ferry_sub(weighted, ferry_mul(normal, row_mean(ferry_mul(weighted, normal))));
    call->outputs[0] = ferry_mul(centred ? ferry_sub(own, row_mean(weighted)) : own, inverse);
    call->outputs[1] = column_sums(ferry_mul(dy, normal));
    if (centred) {
        call->outputs[2] = column_sums(dy);
    }
}

static void row_norm_gradient(op_gradient *gradient, const op_descriptor *op) {
    ferry_value inputs[] = {gradient->output_gradients[0], gradient->forward.inputs[0],
                            gradient->forward.inputs[1]};
    gradient_from_node(gradient, gradient->forward.input_count, op, inputs, COUNT_OF(inputs));
}

static ferry_status infer_layer_norm_grad(op_inference *inference) {
    return infer_columns(inference, 2, 2);
}

static void decompose_layer_norm_grad(op_call *call) {
    build_row_norm_grad(call, true);
}

static const op_descriptor op_layer_norm_grad = {
    .name = "layer_norm_grad",
    .summary = "(dy, x, scale) -> (dx, dscale, dbias). With h and r as in `layer_norm`, and g = "
               "dy * scale: dx = r * (g - mean(g) - h * mean(g * h)). dscale and dbias sum dy * "
               "h and dy over the rows.",
    .input_count = 3,
    .extra_outputs = 2,
    .attributes = {A_REAL_IN("epsilon", RANGE_NOT_NEGATIVE)},
    .types = TYPES_FLOAT,
    .traits = OP_SQUARES,
    .infer = infer_layer_norm_grad,
    .axes = axes_moved,
    .gradient = gradient_of_gradient,
    .decompose = decompose_layer_norm_grad,
    .reference = reference_layer_norm_grad,
    .tolerance = TOLERANCE_SUM,
};

static void layer_norm_gradient(op_gradient *gradient) {
    row_norm_gradient(gradient, &op_layer_norm_grad);
}

static void decompose_layer_norm(op_call *call) {
    ferry_value inverse;
    ferry_value normal = normalized(call, call->inputs[0], true, &inverse);
    call->outputs[0] = ferry_add(ferry_mul(normal, call->inputs[1]), call->inputs[2]);
}

static int row_norm_axes(const op_axis *query) {
    return query->input == 0 ? axes_but_last(query) : AXIS_COMBINED;
}

static const op_descriptor op_layer_norm = {
    .name = "layer_norm",
    .onnx = "LayerNormalization",
    .summary = "(x [..., D], scale [D], bias [D]) -> h * scale + bias, where h = (x - mean(x)) * "
               "r and r = 1 / sqrt(variance(x) + `epsilon`), with each row's mean and biased "
               "variance.",
    .input_count = 3,
    .attributes = {A_REAL_IN("epsilon", RANGE_NOT_NEGATIVE)},
    .types = TYPES_FLOAT,
    .traits = OP_SQUARES,
    .infer = infer_row_norm,
    .axes = row_norm_axes,
    .gradient = layer_norm_gradient,
    .decompose = decompose_layer_norm,
    .reference = reference_layer_norm,
    .tolerance = TOLERANCE_SUM,
};

static ferry_status infer_rms_norm_grad(op_inference *inference) {
    return infer_columns(inference, 2, 1);
}

static void decompose_rms_norm_grad(op_call *call) {
    build_row_norm_grad(call, false);
}

static const op_descriptor op_rms_norm_grad = {
    .name = "rms_norm_grad",
    .summary = "(dy, x, scale) -> (dx, dscale). With h and r as in `rms_norm`, and g = dy * "
               "scale: dx = r * (g - h * mean(g * h)). dscale sums dy * h over the rows.",
    .input_count = 3,
    .extra_outputs = 1,
    .attributes = {A_REAL_IN("epsilon", RANGE_NOT_NEGATIVE)},
    .types = TYPES_FLOAT,
    .traits = OP_SQUARES,
    .infer = infer_rms_norm_grad,
    .axes = axes_moved,
    .gradient = gradient_of_gradient,
    .decompose = decompose_rms_norm_grad,
    .reference = reference_rms_norm_grad,
    .tolerance = TOLERANCE_SUM,
};

static void rms_norm_gradient(op_gradient *gradient) {
    row_norm_gradient(gradient, &op_rms_norm_grad);
}

static void decompose_rms_norm(op_call *call) {
    ferry_value inverse;
    call->outputs[0] =
        ferry_mul(normalized(call, call->inputs[0], false, &inverse), call->inputs[1]);
}

static const op_descriptor op_rms_norm = {
    .name = "rms_norm",
    .onnx = "RMSNormalization",
    .summary = "(x [..., D], scale [D]) -> h * scale, where h = x * r and r = 1 / sqrt(mean(x^2) "
               "+ `epsilon`), with each row's mean.",
    .input_count = 2,
    .attributes = {A_REAL_IN("epsilon", RANGE_NOT_NEGATIVE)},
    .types = TYPES_FLOAT,
    .traits = OP_SQUARES,
    .infer = infer_row_norm,
    .axes = row_norm_axes,
    .gradient = rms_norm_gradient,
    .decompose = decompose_rms_norm,
    .reference = reference_rms_norm,
    .tolerance = TOLERANCE_SUM,
};

/* Whether `factor` is absent, or varies along no axis of `x` before `axis`. */
static bool same_for_each_row(ferry_value x, int axis, ferry_value factor) {
    return count_of(factor, 0, rank_of(factor) - (rank_of(x) - axis)) == 1;
}

/* One row of a factor that is the same for each, or of `number` where it is absent. */
static ferry_value row_of(ferry_value x, int axis, ferry_value factor, double number) {
    ferry_shape one_row = ferry_shape_of(x), flat = FERRY_SHAPE(count_of(x, axis, rank_of(x)));
    if (!factor.id) {
        return ferry_full(x.entry, ferry_type_of(x), flat, number);
    }
    for (int before = 0; before < axis; before++) {
        one_row.dims[before] = 1;
    }
    return ferry_reshape(ferry_broadcast(factor, one_row), flat);
}

static bool factor_fits(ferry_value x, const char *op, const char *noun, ferry_value factor) {
    ferry_shape shape = ferry_shape_of(x), given = ferry_shape_of(factor);
    if (!broadcasts_to(&given, &shape)) {
        build_fail(x.entry, op, "a %s of shape %s does not broadcast to shape %s", noun,
                   shape_phrase(&given).text, shape_phrase(&shape).text);
        return false;
    }
    return true;
}

static ferry_value row_norm(const op_descriptor *op, ferry_value x, int axis, ferry_value scale,
                            ferry_value bias, double epsilon) {
    if (!build_axis(x, op->name, rank_of(x), &axis) || !factor_fits(x, op->name, "scale", scale) ||
        !factor_fits(x, op->name, "bias", bias)) {
        return FERRY_NONE;
    }
    if (!same_for_each_row(x, axis, scale) || !same_for_each_row(x, axis, bias)) {
        ferry_value y = row_norm(op, x, axis, FERRY_NONE, FERRY_NONE, epsilon);
        y = scale.id ? ferry_mul(y, scale) : y;
        return bias.id ? ferry_add(y, bias) : y;
    }
    ferry_shape rows = shape_with(ferry_shape_of(x), axis, count_of(x, axis, rank_of(x)));
    rows.rank = axis + 1;
    ferry_value inputs[3] = {ferry_reshape(x, rows)};
    inputs[1] = row_of(x, axis, scale, 1);
    if (op->input_count > 2) {
        inputs[2] = row_of(x, axis, bias, 0);
    }
    ferry_value y = build_node(NULL, op, inputs, op->input_count, ATTRIBUTES(REAL(epsilon)), NULL);
    return ferry_reshape(y, ferry_shape_of(x));
}

ferry_value ferry_layer_norm(ferry_value x, int axis, ferry_value scale, ferry_value bias,
                             double epsilon) {
    return row_norm(&op_layer_norm, x, axis, scale, bias, epsilon);
}

ferry_value ferry_rms_norm(ferry_value x, int axis, ferry_value scale, double epsilon) {
    return row_norm(&op_rms_norm, x, axis, scale, FERRY_NONE, epsilon);
}

const op_descriptor *const row_norm_ops[] = {
    &op_layer_norm_grad, &op_layer_norm, &op_rms_norm_grad, &op_rms_norm, NULL,
};
