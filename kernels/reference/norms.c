#include "kernels/reference/dense.h"

/* The elements that are normalised together: `count` of them, in runs that start `period` apart. */
typedef struct group {
    int64_t first, count, run, period;
} group;

static int64_t member_index(group members, int64_t at) {
    return members.first + at / members.run * members.period + at % members.run;
}

static group channel_group(const ferry_shape *shape, int64_t channel) {
    int64_t run = axes_count(shape, 2, shape->rank);
    return (group){channel * run, shape->dims[0] * run, run, shape->dims[1] * run};
}

static group row_group(int64_t width, int64_t row) {
    return (group){row * width, width, width, 0};
}

typedef struct moments {
    double mean, variance;
} moments;

/* RMS norm is not `centred`: it takes the mean to be 0. */
static moments moments_of(dense x, group members, bool centred) {
    double sum = 0, squares = 0;
    for (int64_t at = 0; centred && at < members.count; at++) {
        sum += load(x, member_index(members, at));
    }
    double mean = sum / (double)members.count;
    for (int64_t at = 0; at < members.count; at++) {
        double deviation = load(x, member_index(members, at)) - mean;
        squares += deviation * deviation;
    }
    return (moments){mean, squares / (double)members.count};
}

static double inverse_deviation(const kernel_call *call, moments of) {
    return 1 / sqrt(of.variance + REAL_OF(call->node, "epsilon"));
}

bool reference_batch_norm(const kernel_call *call) {
    dense x = dense_input(call, 0), scale = dense_input(call, 1), bias = dense_input(call, 2);
    dense y = dense_output(call, 0);
    for (int64_t channel = 0; channel < x.shape->dims[1]; channel++) {
        group members = channel_group(x.shape, channel);
        moments of = moments_of(x, members, true);
        double factor = inverse_deviation(call, of) * load(scale, channel);
        for (int64_t at = 0; at < members.count; at++) {
            int64_t index = member_index(members, at);
            store(y, index, (load(x, index) - of.mean) * factor + load(bias, channel));
        }
        store(dense_output(call, 1), channel, of.mean);
        store(dense_output(call, 2), channel, of.variance);
    }
    return true;
}

bool reference_batch_norm_grad(const kernel_call *call) {
    dense dy = dense_input(call, 0), x = dense_input(call, 1), scale = dense_input(call, 2);
    dense dx = dense_output(call, 0);
    for (int64_t channel = 0; channel < x.shape->dims[1]; channel++) {
        group members = channel_group(x.shape, channel);
        moments of = {load(dense_input(call, 3), channel), load(dense_input(call, 4), channel)};
        double inverse = inverse_deviation(call, of), dscale = 0, dbias = 0;
        for (int64_t at = 0; at < members.count; at++) {
            int64_t index = member_index(members, at);
            dscale += load(dy, index) * (load(x, index) - of.mean) * inverse;
            dbias += load(dy, index);
        }
        for (int64_t at = 0; at < members.count; at++) {
            int64_t index = member_index(members, at);
            double normal = (load(x, index) - of.mean) * inverse;
            double shared = (dbias + normal * dscale) / (double)members.count;
            store(dx, index, (load(dy, index) - shared) * load(scale, channel) * inverse);
        }
        store(dense_output(call, 1), channel, dscale);
        store(dense_output(call, 2), channel, dbias);
    }
    return true;
}

static bool normalize_rows(const kernel_call *call, bool centred) {
    dense x = dense_input(call, 0), scale = dense_input(call, 1), y = dense_output(call, 0);
    lines rows = lines_along(x.shape, x.shape->rank - 1);
    for (int64_t row = 0; row < rows.count; row++) {
        moments of = moments_of(x, row_group(rows.length, row), centred);
        double inverse = inverse_deviation(call, of);
        for (int64_t at = 0, index = row * rows.length; at < rows.length; at++, index++) {
            double bias = centred ? load(dense_input(call, 2), at) : 0;
            store(y, index, (load(x, index) - of.mean) * inverse * load(scale, at) + bias);
        }
    }
    return true;
}

bool reference_layer_norm(const kernel_call *call) {
    return normalize_rows(call, true);
}

bool reference_rms_norm(const kernel_call *call) {
    return normalize_rows(call, false);
}

static void row_input_grad(const kernel_call *call, group row, bool centred) {
    dense dy = dense_input(call, 0), x = dense_input(call, 1), scale = dense_input(call, 2);
    dense dx = dense_output(call, 0);
    moments of = moments_of(x, row, centred);
    double inverse = inverse_deviation(call, of), sum = 0, dot = 0;
    for (int64_t at = 0, index = row.first; at < row.count; at++, index++) {
        double scaled = load(dy, index) * load(scale, at);
        sum += centred ? scaled : 0;
        dot += scaled * (load(x, index) - of.mean) * inverse;
    }
    for (int64_t at = 0, index = row.first; at < row.count; at++, index++) {
        double normal = (load(x, index) - of.mean) * inverse;
        double shared = (sum + normal * dot) / (double)row.count;
        store(dx, index, (load(dy, index) * load(scale, at) - shared) * inverse);
    }
}

/* The gradients of the scale and bias, for as many columns as have room for sums on the stack. */
static void column_grads(const kernel_call *call, lines rows, int64_t first, bool centred) {
    dense dy = dense_input(call, 0), x = dense_input(call, 1);
    int64_t count = block_length(rows.length, first);
    double dscale[BLOCK_LENGTH] = {0}, dbias[BLOCK_LENGTH] = {0};
    for (int64_t row = 0; row < rows.count; row++) {
        moments of = moments_of(x, row_group(rows.length, row), centred);
        double inverse = inverse_deviation(call, of);
        for (int64_t at = 0, index = row * rows.length + first; at < count; at++, index++) {
            dscale[at] += load(dy, index) * (load(x, index) - of.mean) * inverse;
            dbias[at] += load(dy, index);
        }
    }
    for (int64_t at = 0; at < count; at++) {
        store(dense_output(call, 1), first + at, dscale[at]);
        if (centred) {
            store(dense_output(call, 2), first + at, dbias[at]);
        }
    }
}

static bool normalize_rows_grad(const kernel_call *call, bool centred) {
    const ferry_shape *shape = &call->node->inputs[0].shape;
    lines rows = lines_along(shape, shape->rank - 1);
    for (int64_t row = 0; row < rows.count; row++) {
        row_input_grad(call, row_group(rows.length, row), centred);
    }
    for (int64_t first = 0; first < rows.length; first += BLOCK_LENGTH) {
        column_grads(call, rows, first, centred);
    }
    return true;
}

bool reference_layer_norm_grad(const kernel_call *call) {
    return normalize_rows_grad(call, true);
}

bool reference_rms_norm_grad(const kernel_call *call) {
    return normalize_rows_grad(call, false);
}
