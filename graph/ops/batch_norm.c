/* Batch normalisation. The running statistics are the layer's business, not the op's. */
#include "base/zone.h"
#include "graph/ops/collectives.h"
#include "graph/ops/rules.h"
#include "graph/program.h"

ferry_axes axes_but_channels(ferry_value x) {
    return shape_with(axes_between(1, rank_of(x)), 0, 0);
}

ferry_value per_channel(ferry_value x, const char *op, const char *noun, ferry_value vector) {
    ferry_shape shape = FERRY_SHAPE(length_of(x, 1)), given = ferry_shape_of(vector);
    if (!shape_equal(&shape, &given)) {
        return build_fail(x.entry, op, "the %s must have shape %s, not %s", noun,
                          shape_phrase(&shape).text, shape_phrase(&given).text);
    }
    while (shape.rank < rank_of(x) - 1) {
        shape.dims[shape.rank++] = 1;
    }
    return ferry_reshape(vector, shape);
}

static ferry_value spread(ferry_value x, ferry_value vector) {
    return per_channel(x, "batch_norm", "statistics", vector);
}

int64_t members_of_channel(ferry_value x) {
    return length_of(x, 0) * count_of(x, 2, rank_of(x));
}

ferry_value members_in_batch(ferry_value x) {
    ferry_value shape = ferry_cast(build_shape(x), FERRY_F64);
    ferry_value first = ferry_reshape(ferry_slice(shape, 0, 0, 1, 1), FERRY_SCALAR);
    if (build_ok(x) && x.entry->batch) {
        double batch = (double)x.entry->batch;
        first = x.entry->rows ? scaled(first, batch / (double)x.entry->rows)
                              : ferry_scalar(first, batch);
    }
    return ferry_mul(first,
                     ferry_prod(ferry_slice(shape, 0, 2, rank_of(x), 1), FERRY_ALL_AXES, false));
}

/* The inputs from `first_vector` on, and the last two outputs, have a number for each channel. */
static ferry_status infer_channels(op_inference *inference, size_t first_vector) {
    const char *const nouns[] = {"scale", first_vector == 1 ? "bias" : "mean", "variance"};
    const ferry_shape *x = &inference->inputs[0].shape;
    TRY(check_same_types(inference, 0, inference->input_count));
    TRY(check_rank(inference, 0, "input", 2));
    ferry_shape channels = FERRY_SHAPE(x->dims[1]);
    for (size_t at = 0; at < COUNT_OF(nouns) && first_vector + at < inference->input_count; at++) {
        TRY(check_shape(inference, first_vector + at, nouns[at], &channels));
    }
    TRY(infer_output(inference, 1, &channels));
    TRY(infer_output(inference, 2, &channels));
    return infer_output(inference, 0, x);
}

static ferry_status infer_batch_norm_grad(op_inference *inference) {
    TRY(check_shape(inference, 0, "gradient", &inference->inputs[1].shape));
    return infer_channels(inference, 2);
}

static void decompose_batch_norm_grad(op_call *call) {
    ferry_value dy = call->inputs[0], x = call->inputs[1];
    ferry_value inverse = spread(x, ferry_rsqrt(plus(call->inputs[4], REAL_OF(call, "epsilon"))));
    ferry_value normal = ferry_mul(ferry_sub(x, spread(x, call->inputs[3])), inverse);
    ferry_value dscale = ferry_sum(ferry_mul(dy, normal), axes_but_channels(x), false);
    ferry_value dbias = ferry_sum(dy, axes_but_channels(x), false);
    ferry_value shared = ferry_add(spread(x, dbias), ferry_mul(normal, spread(x, dscale)));
    ferry_value own = ferry_sub(dy, scaled(shared, 1 / (double)members_of_channel(x)));
    call->outputs[0] = ferry_mul(own, ferry_mul(spread(x, call->inputs[2]), inverse));
    call->outputs[1] = dscale;
    call->outputs[2] = dbias;
}

/* Channels are independent. Instance norm and group norm may put a batch's rows among them. */
static int channel_axes(const op_axis *query) {
    if (shape_before(query)->rank > 1 && query->axis != 1) {
        return AXIS_COMBINED;
    }
    return query->output == 0 ? 1 : 0;
}

static const op_descriptor op_batch_norm_grad = {
    .name = "batch_norm_grad",
    .summary = "(dy, x, scale, mean, variance) -> (dx, dscale, dbias), given the statistics that "
               "`batch_norm` gave. With r = 1 / sqrt(variance + `epsilon`), h = (x - mean) * r, "
               "and n elements in each channel: dbias = sum(dy), dscale = sum(dy * h), and dx = "
               "scale * r * (dy - (dbias + h * dscale) / n).",
    .input_count = 5,
    .extra_outputs = 2,
    .attributes = {A_REAL_IN("epsilon", RANGE_NOT_NEGATIVE)},
    .types = TYPES_FLOAT,
    .traits = OP_SHOWS_VARIANCE,
    .infer = infer_batch_norm_grad,
    .axes = channel_axes,
    .gradient = gradient_of_gradient,
    .decompose = decompose_batch_norm_grad,
    .reference = reference_batch_norm_grad,
    .tolerance = TOLERANCE_SUM,
};

static void add_to_input_gradient(op_gradient *gradient, ferry_value term) {
    ferry_value *dx = &gradient->input_gradients[0];
    *dx = dx->id ? ferry_add(*dx, term)
                 : ferry_broadcast(term, ferry_shape_of(gradient->forward.inputs[0]));
}

static void batch_norm_gradient(op_gradient *gradient) {
    const ferry_value *outputs = gradient->forward.outputs, *given = gradient->output_gradients;
    ferry_value x = gradient->forward.inputs[0];
    if (given[0].id) {
        ferry_value inputs[] = {given[0], x, gradient->forward.inputs[1], outputs[1], outputs[2]};
        gradient_from_node(gradient, 3, &op_batch_norm_grad, inputs, COUNT_OF(inputs));
    }
    if (given[1].id && gradient->wanted[0]) {
        add_to_input_gradient(gradient,
                              spread(x, scaled(given[1], 1 / (double)members_of_channel(x))));
    }
    if (given[2].id && gradient->wanted[0]) {
        ferry_value factor = spread(x, scaled(given[2], 2 / (double)members_of_channel(x)));
        add_to_input_gradient(gradient, ferry_mul(ferry_sub(x, spread(x, outputs[1])), factor));
    }
}

static ferry_status infer_batch_norm(op_inference *inference) {
    return infer_channels(inference, 1);
}

static void decompose_batch_norm(op_call *call) {
    ferry_value x = call->inputs[0];
    ferry_value mean = ferry_mean(x, axes_but_channels(x), false);
    ferry_value centred = ferry_sub(x, spread(x, mean));
    ferry_value variance = ferry_mean(ferry_mul(centred, centred), axes_but_channels(x), false);
    ferry_value factor =
        ferry_mul(call->inputs[1], ferry_rsqrt(plus(variance, REAL_OF(call, "epsilon"))));
    call->outputs[0] = ferry_add(ferry_mul(centred, spread(x, factor)), spread(x, call->inputs[2]));
    call->outputs[1] = mean;
    call->outputs[2] = variance;
}

/* The whole's variance is the mean of the ranks' variances, plus the variance of their means. */
static void batch_norm_across_ranks(op_call *call) {
    ferry_value own_mean = call->outputs[1];
    ferry_value mean = build_all_reduce(own_mean, "mean", NULL);
    ferry_value offset = ferry_sub(own_mean, mean);
    ferry_value variance =
        build_all_reduce(ferry_add(call->outputs[2], ferry_mul(offset, offset)), "variance", NULL);
    call->outputs[0] = ferry_batch_norm_inference(call->inputs[0], call->inputs[1], call->inputs[2],
                                                  REAL_OF(call, "epsilon"), mean, variance);
    call->outputs[1] = mean;
    call->outputs[2] = variance;
}

static const op_descriptor op_batch_norm = {
    .name = "batch_norm",
    .onnx = "BatchNormalization",
    .paddle = "sync_batch_norm",
    .summary = "(x [N, C, ...], scale [C], bias [C]) -> (y, mean [C], variance [C]): each "
               "channel's mean and biased variance, and y = (x - mean) / sqrt(variance + "
               "`epsilon`) * scale + bias.",
    .input_count = 3,
    .extra_outputs = 2,
    .attributes = {A_REAL_IN("epsilon", RANGE_NOT_NEGATIVE)},
    .types = TYPES_FLOAT,
    .traits = OP_SHOWS_VARIANCE,
    .infer = infer_batch_norm,
    .axes = channel_axes,
    .across_ranks = batch_norm_across_ranks,
    .gradient = batch_norm_gradient,
    .decompose = decompose_batch_norm,
    .reference = reference_batch_norm,
    .tolerance = TOLERANCE_SUM,
};

static ferry_value given_or_filled(ferry_value x, ferry_value vector, double number) {
    return vector.id ? vector
                     : ferry_full(x.entry, ferry_type_of(x), FERRY_SHAPE(length_of(x, 1)), number);
}

ferry_value ferry_batch_norm(ferry_value x, ferry_value scale, ferry_value bias, double epsilon,
                             ferry_value *mean, ferry_value *variance) {
    ferry_value inputs[3] = {x};
    ferry_attribute attribute = {.name = "epsilon", .kind = FERRY_ATTRIBUTE_REAL, .real = epsilon};
    op_call call = {x.entry, inputs, 3, &attribute, {FERRY_NONE}};
    ferry_value *outputs = call.outputs;
    inputs[1] = given_or_filled(x, scale, 1);
    inputs[2] = given_or_filled(x, bias, 0);
    build_node(NULL, &op_batch_norm, inputs, 3, call.attributes, outputs);
    /* A first axis that is too short for this rank's rows has them among the channels. */
    if (build_ok(outputs[0]) && length_of(x, 0) >= x.entry->rows) {
        build_across_ranks(&op_batch_norm, &call);
    }
    if (mean) {
        *mean = outputs[1];
    }
    if (variance) {
        *variance = outputs[2];
    }
    return outputs[0];
}

ferry_value ferry_batch_norm_inference(ferry_value x, ferry_value scale, ferry_value bias,
                                       double epsilon, ferry_value mean, ferry_value variance) {
    const char *op = op_batch_norm.name;
    if (!OPERANDS_OK(op, x, mean, variance)) {
        return FERRY_NONE;
    }
    if (rank_of(x) < 2 || !(epsilon >= 0)) {
        return build_fail(x.entry, op,
                          "needs an input of rank 2 or more, and an epsilon of 0 or more");
    }
    ferry_value factor = ferry_rsqrt(plus(per_channel(x, op, "variance", variance), epsilon));
    if (scale.id) {
        factor = ferry_mul(factor, per_channel(x, op, "scale", scale));
    }
    ferry_value y = ferry_mul(ferry_sub(x, per_channel(x, op, "mean", mean)), factor);
    return bias.id ? ferry_add(y, per_channel(x, op, "bias", bias)) : y;
}

const op_descriptor *const batch_norm_ops[] = {
    &op_batch_norm_grad,
    &op_batch_norm,
    NULL,
};
