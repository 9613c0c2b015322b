/* Normalisation. */
#include "formats/onnx/marks.h"
#include "formats/onnx/ops/table.h"

static double read_epsilon(onnx_call *call) {
    return real_attribute(call, "epsilon", 1e-5);
}

/* ONNX's momentum weights the old value. */
static ferry_value move_statistic(onnx_call *call, size_t input, ferry_value of_batch) {
    ferry_value old = call->inputs[input];
    double momentum = real_attribute(call, "momentum", 0.9);
    of_batch = cast_like(ferry_stop_gradient(of_batch), old);
    ferry_value moved = ferry_add(times(old, momentum), times(of_batch, 1 - momentum));
    const onnx_tensor *tensor = &call->walk->model->tensors.items[call->node->inputs[input]];
    if (tensor->weight != ABSENT) {
        ferry_assign(old, moved);
    }
    return moved;
}

/* ONNX's running variance is biased, as Paddle's and Keras's are, but PyTorch's is not. */
static ferry_value running_sample(const onnx_call *call, ferry_value x, ferry_value variance) {
    if (call->walk->mode != FERRY_ONNX_TRAINING || !model_is_from_pytorch(call->walk->model)) {
        return variance;
    }
    ferry_scope_begin(call->entry, "unbiased");
    ferry_value members = members_in_batch(x);
    ferry_value others = ferry_maximum(plus(members, -1), ferry_scalar(members, 1));
    variance = ferry_mul(variance, cast_like(ferry_div(members, others), variance));
    ferry_scope_end(call->entry);
    return variance;
}

static bool takes_batch_statistics(const onnx_call *call) {
    bool written = node_uses_batch_statistics(call->node);
    if (call->walk->mode == FERRY_ONNX_TRAINING) {
        return (written || mark_of_node(call->node->source, MARK_TRAINING)) && !call->node->frozen;
    }
    return written && call->walk->mode == FERRY_ONNX_AS_WRITTEN;
}

static void batch_norm(onnx_call *call) {
    ferry_value x = widened(call->inputs[0]);
    ferry_value scale = cast_like(call->inputs[1], x);
    ferry_value bias = cast_like(call->inputs[2], x);
    call_require(call, flag_attribute(call, "spatial", true), "Ferry lacks 'spatial' = 0");
    (void)flag_attribute(call, "training_mode", false);
    ferry_value y;
    if (takes_batch_statistics(call)) {
        ferry_value mean = FERRY_NONE;
        ferry_value variance = FERRY_NONE;
        y = ferry_batch_norm(x, scale, bias, read_epsilon(call), &mean, &variance);
        call->outputs[1] = move_statistic(call, 3, mean);
        call->outputs[2] = move_statistic(call, 4, running_sample(call, x, variance));
    } else {
        y = ferry_batch_norm_inference(x, scale, bias, read_epsilon(call),
                                       cast_like(call->inputs[3], x),
                                       cast_like(call->inputs[4], x));
        call->outputs[1] = call->inputs[3];
        call->outputs[2] = call->inputs[4];
    }
    call->outputs[0] = cast_like(y, call->inputs[0]);
}

/* The first of the axes to normalise over. Statistics are never taken in less than f32, which is
 * all that "stash_type" asks for. */
static int normalised_axes(onnx_call *call) {
    return axis_attribute(call, -1);
}

static void layer_norm(onnx_call *call) {
    int axis = normalised_axes(call);
    ferry_value x = widened(call->inputs[0]);
    ferry_value y = ferry_layer_norm(x, axis, cast_like(call->inputs[1], x),
                                     cast_like(call->inputs[2], x), read_epsilon(call));
    call->outputs[0] = cast_like(y, call->inputs[0]);
    if (call_wants(call, 1) || call_wants(call, 2)) {
        ferry_type type = type_attribute(call, "stash_type", FERRY_F32);
        ferry_axes axes = axes_between(axis, rank_of(x));
        ferry_value mean = ferry_mean(x, axes, true);
        ferry_value centred = ferry_sub(x, mean);
        ferry_value variance = ferry_mean(ferry_mul(centred, centred), axes, true);
        call->outputs[1] = ferry_cast(mean, type);
        call->outputs[2] = ferry_cast(ferry_rsqrt(plus(variance, read_epsilon(call))), type);
    }
}

static void rms_norm(onnx_call *call) {
    int axis = normalised_axes(call);
    ferry_value x = widened(call->inputs[0]);
    ferry_value y = ferry_rms_norm(x, axis, cast_like(call->inputs[1], x), read_epsilon(call));
    call->outputs[0] = cast_like(y, call->inputs[1]);
}

void normalise_groups(onnx_call *call, int64_t groups, int64_t per_group) {
    ferry_value x = widened(call->inputs[0]);
    ferry_shape shape = ferry_shape_of(x);
    ferry_shape factors = FERRY_SHAPE(groups, per_group, 1);
    x = ferry_reshape(x, FERRY_SHAPE(shape.dims[0], groups, shape.dims[1] / groups,
                                     span_of(&shape, 2, shape.rank)));
    x = ferry_layer_norm(x, 2, ferry_reshape(cast_like(call->inputs[1], x), factors),
                         ferry_reshape(cast_like(call->inputs[2], x), factors), read_epsilon(call));
    call->outputs[0] = cast_like(ferry_reshape(x, shape), call->inputs[0]);
}

static int64_t count_channels(onnx_call *call) {
    int64_t channels = length_of(call->inputs[0], 1);
    bool any = rank_of(call->inputs[0]) >= 2 && channels > 0;
    return call_require(call, any, "its input has no channels") ? channels : 0;
}

static void instance_norm(onnx_call *call) {
    int64_t channels = count_channels(call);
    if (channels > 0) {
        normalise_groups(call, channels, 1);
    }
}

static void group_norm(onnx_call *call) {
    int64_t groups = integer_attribute(call, "num_groups", 0);
    int64_t channels = count_channels(call);
    if (call_require(call, groups > 0 && channels % groups == 0,
                     "'num_groups' must divide the channels")) {
        normalise_groups(call, groups, call->node->opset < 21 ? 1 : channels / groups);
    }
}

const onnx_op onnx_norm_ops[] = {
    {"BatchNormalization", 5, 5, batch_norm, "epsilon momentum spatial training_mode", .since = 7,
     .extra_outputs = 4},
    {"GroupNormalization", 3, 3, group_norm, .attributes = "epsilon num_groups stash_type"},
    {"InstanceNormalization", 3, 3, instance_norm, .attributes = "epsilon"},
    {"LayerNormalization", 2, 3, layer_norm, "axis epsilon stash_type", .extra_outputs = 2},
    {"RMSNormalization", 2, 2, rms_norm, .attributes = "axis epsilon stash_type"},
    {0}};
