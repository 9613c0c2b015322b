#include "kernels/reference/dense.h"
#include "kernels/reference/window.h"

/* The three tensors of y = conv(x, w). Each kernel computes one, or its gradient, from the rest. */
typedef struct conv {
    dense x, w, y;
    window window;
    int64_t batch, channels, filters;
    int64_t group_channels, group_filters;
} conv;

static conv conv_of(const kernel_call *call, dense x, dense w, dense y) {
    int64_t groups = INTEGER_OF(call->node, "groups");
    return (conv){
        .x = x,
        .w = w,
        .y = y,
        .window = window_of(call->node, x.shape, y.shape, w.shape->dims + 2),
        .batch = x.shape->dims[0],
        .channels = x.shape->dims[1],
        .filters = y.shape->dims[1],
        .group_channels = x.shape->dims[1] / groups,
        .group_filters = y.shape->dims[1] / groups,
    };
}

static int64_t x_index(const conv *of, int64_t image, int64_t channel, int64_t position) {
    return (image * of->channels + channel) * of->window.inputs + position;
}

/* `member` counts channels within the filter's group. */
static int64_t w_index(const conv *of, int64_t filter, int64_t member, int64_t tap) {
    return (filter * of->group_channels + member) * of->window.taps + tap;
}

static int64_t y_index(const conv *of, int64_t image, int64_t filter, int64_t position) {
    return (image * of->filters + filter) * of->window.outputs + position;
}

static int64_t first_channel(const conv *of, int64_t filter) {
    return filter / of->group_filters * of->group_channels;
}

static double output_at(const conv *of, int64_t image, int64_t filter, int64_t position) {
    int64_t first = first_channel(of, filter);
    double sum = 0;
    for (int64_t tap = 0; tap < of->window.taps; tap++) {
        int64_t source = window_source(&of->window, position, tap);
        for (int64_t member = 0; source >= 0 && member < of->group_channels; member++) {
            sum += load(of->x, x_index(of, image, first + member, source)) *
                   load(of->w, w_index(of, filter, member, tap));
        }
    }
    return sum;
}

bool reference_conv(const kernel_call *call) {
    conv of = conv_of(call, dense_input(call, 0), dense_input(call, 1), dense_output(call, 0));
    for (int64_t image = 0; image < of.batch; image++) {
        for (int64_t filter = 0; filter < of.filters; filter++) {
            double bias = call->node->input_count > 2 ? load(dense_input(call, 2), filter) : 0;
            for (int64_t position = 0; position < of.window.outputs; position++) {
                store(of.y, y_index(&of, image, filter, position),
                      output_at(&of, image, filter, position) + bias);
            }
        }
    }
    return true;
}

static double input_grad_at(const conv *of, int64_t image, int64_t channel, int64_t position) {
    int64_t first = channel / of->group_channels * of->group_filters;
    int64_t member = channel % of->group_channels;
    double sum = 0;
    for (int64_t tap = 0; tap < of->window.taps; tap++) {
        int64_t target = window_target(&of->window, position, tap);
        for (int64_t filter = first; target >= 0 && filter < first + of->group_filters; filter++) {
            sum += load(of->y, y_index(of, image, filter, target)) *
                   load(of->w, w_index(of, filter, member, tap));
        }
    }
    return sum;
}

bool reference_conv_input_grad(const kernel_call *call) {
    conv of = conv_of(call, dense_output(call, 0), dense_input(call, 1), dense_input(call, 0));
    for (int64_t image = 0; image < of.batch; image++) {
        for (int64_t channel = 0; channel < of.channels; channel++) {
            for (int64_t position = 0; position < of.window.inputs; position++) {
                store(of.x, x_index(&of, image, channel, position),
                      input_grad_at(&of, image, channel, position));
            }
        }
    }
    return true;
}

static double weight_grad_at(const conv *of, int64_t filter, int64_t member, int64_t tap) {
    int64_t channel = first_channel(of, filter) + member;
    double sum = 0;
    for (int64_t position = 0; position < of->window.outputs; position++) {
        int64_t source = window_source(&of->window, position, tap);
        for (int64_t image = 0; source >= 0 && image < of->batch; image++) {
            sum += load(of->y, y_index(of, image, filter, position)) *
                   load(of->x, x_index(of, image, channel, source));
        }
    }
    return sum;
}

bool reference_conv_weight_grad(const kernel_call *call) {
    conv of = conv_of(call, dense_input(call, 1), dense_output(call, 0), dense_input(call, 0));
    for (int64_t filter = 0; filter < of.filters; filter++) {
        for (int64_t member = 0; member < of.group_channels; member++) {
            for (int64_t tap = 0; tap < of.window.taps; tap++) {
                store(of.w, w_index(&of, filter, member, tap),
                      weight_grad_at(&of, filter, member, tap));
            }
        }
    }
    return true;
}
