/* Layers: ops together with the parameters that they declare. */
#include "base/float_mode.h"
#include "graph/ops/window.h"
#include "graph/program.h"

#define BATCH_NORM_EPSILON 1e-5
#define BATCH_NORM_MOMENTUM 0.1

/* Opens the layer's scope, where its input and name are fit to build on. */
static bool layer_begin(ferry_value x, const char *name, const char *op, int least_rank) {
    if (!build_ok(x)) {
        return false;
    }
    if (!name || !*name) {
        build_fail(x.entry, op, "a layer needs a name");
        return false;
    }
    if (rank_of(x) < least_rank) {
        build_fail(x.entry, op, "the input of layer '%s' must have rank %d or more, not %d", name,
                   least_rank, rank_of(x));
        return false;
    }
    ferry_scope_begin(x.entry, name);
    return true;
}

static ferry_value layer_end(ferry_value x, ferry_value result) {
    ferry_scope_end(x.entry);
    return result;
}

static ferry_value parameter(ferry_value x, const char *name, const char *suffix, ferry_shape shape,
                             ferry_initializer initializer) {
    return ferry_parameter(x.entry, build_name(x.entry, name, suffix), ferry_type_of(x), shape,
                           initializer);
}

/* A weight [outputs, ...] and its bias, uniform within 1 / sqrt(the inputs to one output). */
static ferry_value weight_and_bias(ferry_value x, const char *name, ferry_shape shape,
                                   ferry_value *bias) {
    DEFAULT_FLOAT_MODE();
    double inputs = 1;
    for (int axis = 1; axis < shape.rank; axis++) {
        inputs *= (double)shape.dims[axis];
    }
    double bound = inputs > 0 ? 1 / sqrt(inputs) : 0;
    ferry_value weight = parameter(x, name, "weight", shape, FERRY_UNIFORM(-bound, bound));
    if (bias) {
        *bias =
            parameter(x, name, "bias", FERRY_SHAPE(shape.dims[0]), FERRY_UNIFORM(-bound, bound));
    }
    return weight;
}

static ferry_value dense_layer(ferry_value x, const char *name, int64_t outputs, bool biased) {
    if (!layer_begin(x, name, "matmul", 1)) {
        return FERRY_NONE;
    }
    ferry_value bias = FERRY_NONE;
    ferry_value weight =
        weight_and_bias(x, name, FERRY_SHAPE(outputs, length_of(x, -1)), biased ? &bias : NULL);
    return layer_end(x, ferry_adapt(x, ferry_linear(x, weight, bias), name));
}

ferry_value ferry_dense(ferry_value x, const char *name, int64_t outputs) {
    return dense_layer(x, name, outputs, true);
}

ferry_value ferry_dense_no_bias(ferry_value x, const char *name, int64_t outputs) {
    return dense_layer(x, name, outputs, false);
}

ferry_value ferry_conv_layer(ferry_value x, const char *name, int64_t outputs,
                             const ferry_window *window, bool bias) {
    if (!layer_begin(x, name, "conv", 3)) {
        return FERRY_NONE;
    }
    ferry_window options;
    if (!window_complete(x, "conv", window, true, false, &options)) {
        return layer_end(x, FERRY_NONE);
    }
    ferry_shape shape =
        FERRY_SHAPE(outputs, length_of(x, 1) / (options.groups > 0 ? options.groups : 1));
    for (int axis = 0; axis < options.size.rank; axis++) {
        shape.dims[shape.rank++] = options.size.dims[axis];
    }
    ferry_value biases = FERRY_NONE;
    ferry_value weight = weight_and_bias(x, name, shape, bias ? &biases : NULL);
    return layer_end(x, ferry_conv(x, weight, biases, &options));
}

static ferry_value statistic(ferry_value x, const char *name, const char *suffix, double start) {
    return ferry_state(x.entry, build_name(x.entry, name, suffix), ferry_type_of(x),
                       FERRY_SHAPE(length_of(x, 1)), FERRY_FILLED(start));
}

static void track(ferry_value running, ferry_value sample, double correction) {
    ferry_value kept = scaled(running, 1 - BATCH_NORM_MOMENTUM);
    ferry_value added = scaled(ferry_stop_gradient(sample), BATCH_NORM_MOMENTUM * correction);
    ferry_assign(running, ferry_add(kept, added));
}

ferry_value ferry_batch_norm_layer(ferry_value x, const char *name, bool training) {
    DEFAULT_FLOAT_MODE();
    if (!layer_begin(x, name, "batch_norm", 2)) {
        return FERRY_NONE;
    }
    ferry_value scale = parameter(x, name, "weight", FERRY_SHAPE(length_of(x, 1)), FERRY_FILLED(1));
    ferry_value bias = parameter(x, name, "bias", FERRY_SHAPE(length_of(x, 1)), FERRY_FILLED(0));
    ferry_value running_mean = statistic(x, name, "running_mean", 0);
    ferry_value running_variance = statistic(x, name, "running_var", 1);
    int64_t members = members_of_channel(x);
    if (x.entry->batch) {
        int64_t rows = x.entry->rows ? x.entry->rows : length_of(x, 0);
        members = rows ? members / rows * x.entry->batch : 0;
    }
    bool frozen = !state_is_trainable(scale) && !state_is_trainable(bias);
    if (!training || frozen || members == 0) {
        return layer_end(x, ferry_batch_norm_inference(x, scale, bias, BATCH_NORM_EPSILON,
                                                       running_mean, running_variance));
    }
    if (members == 1) {
        return layer_end(
            x,
            build_fail(x.entry, "batch_norm",
                       "training needs more than one value in each channel; use a larger batch"));
    }
    ferry_value mean, variance;
    ferry_value y = ferry_batch_norm(x, scale, bias, BATCH_NORM_EPSILON, &mean, &variance);
    track(running_mean, mean, 1);
    track(running_variance, variance, (double)members / (double)(members - 1));
    return layer_end(x, y);
}

ferry_value ferry_layer_norm_layer(ferry_value x, const char *name, double epsilon) {
    if (!layer_begin(x, name, "layer_norm", 1)) {
        return FERRY_NONE;
    }
    ferry_value scale =
        parameter(x, name, "weight", FERRY_SHAPE(length_of(x, -1)), FERRY_FILLED(1));
    ferry_value bias = parameter(x, name, "bias", FERRY_SHAPE(length_of(x, -1)), FERRY_FILLED(0));
    return layer_end(x, ferry_layer_norm(x, -1, scale, bias, epsilon));
}

ferry_value ferry_rms_norm_layer(ferry_value x, const char *name, double epsilon) {
    if (!layer_begin(x, name, "rms_norm", 1)) {
        return FERRY_NONE;
    }
    ferry_value scale =
        parameter(x, name, "weight", FERRY_SHAPE(length_of(x, -1)), FERRY_FILLED(1));
    return layer_end(x, ferry_rms_norm(x, -1, scale, epsilon));
}

ferry_value ferry_embedding_table(ferry_entry *entry, const char *name, int64_t rows, int64_t width,
                                  double deviation) {
    if (!entry || !name || !*name) {
        return build_fail(entry, "embedding", "a layer needs a name");
    }
    return ferry_parameter(entry, build_name(entry, name, "weight"), FERRY_F32,
                           FERRY_SHAPE(rows, width), FERRY_NORMAL(0, deviation));
}
