/* Convolutions and pools. */
#include "formats/onnx/ops/table.h"

enum {
    MAX_WINDOW_NUMBER = 1 << 20
};

typedef enum auto_pad {
    PAD_AS_GIVEN,
    PAD_NONE,
    PAD_MORE_AFTER,
    PAD_MORE_BEFORE
} auto_pad;

static auto_pad read_auto_pad(onnx_call *call) {
    return (auto_pad)choice_attribute(call, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

/* `count` numbers of at least `least`, which is also their default. */
static ferry_shape read_numbers(onnx_call *call, const char *name, int count, int64_t least) {
    ferry_shape list = short_list(call, name, MANY);
    bool good = list.rank == count || list.rank == 0;
    for (int i = 0; i < count; i++) {
        bool in_range = list.dims[i] >= least && list.dims[i] <= MAX_WINDOW_NUMBER;
        good &= in_range || list.rank == 0;
        list.dims[i] = in_range ? list.dims[i] : least;
    }
    if (!good) {
        call_fail(call, "'%s' has the wrong length, or a number out of range", name);
    }
    list.rank = count;
    return list;
}

static int64_t reach(const ferry_window *window, int axis) {
    return (window->size.dims[axis] - 1) * window->dilation.dims[axis] + 1;
}

static void share_padding(ferry_window *window, int axis, int64_t total, bool more_after) {
    window->padding.dims[axis] = more_after ? total / 2 : total - total / 2;
    window->padding_after.dims[axis] = total - window->padding.dims[axis];
}

/* `weight` is absent for a pool. */
static bool read_window(onnx_call *call, ferry_value weight, ferry_window *window) {
    int count = rank_of(call->inputs[0]) - 2;
    bool sized = node_attribute(call->node, "kernel_shape");
    if (!call_require(call, count >= 1 && count <= 3, "Ferry takes one to three spatial axes") ||
        !call_require(call, is_given(weight) ? rank_of(weight) == count + 2 : sized,
                      "its kernel does not fit its input")) {
        return false;
    }
    ferry_shape pads = read_numbers(call, "pads", 2 * count, 0);
    *window =
        FERRY_WINDOW(.size = read_numbers(call, "kernel_shape", count, 1),
                     .stride = read_numbers(call, "strides", count, 1),
                     .dilation = read_numbers(call, "dilations", count, 1), .padding.rank = count,
                     .padding_after.rank = count, .groups = integer_attribute(call, "group", 1));
    call_require(call, window->groups > 0, "'group' must be positive");
    bool as_given = read_auto_pad(call) == PAD_AS_GIVEN;
    for (int axis = 0; axis < count; axis++) {
        window->padding.dims[axis] = as_given ? pads.dims[axis] : 0;
        window->padding_after.dims[axis] = as_given ? pads.dims[count + axis] : 0;
        if (is_given(weight)) {
            int64_t size = length_of(weight, 2 + axis);
            call_require(call, !sized || size == window->size.dims[axis],
                         "'kernel_shape' is not that of its weight");
            window->size.dims[axis] = size;
        }
    }
    window->ceil_mode = flag_attribute(call, "ceil_mode", false) && as_given;
    window->count_padding = flag_attribute(call, "count_include_pad", false);
    return call_ok(call);
}

/* A window whose automatic padding makes the result ceil(length / stride) long. */
bool read_sliding_window(onnx_call *call, ferry_value weight, ferry_window *window) {
    if (!read_window(call, weight, window)) {
        return false;
    }
    auto_pad mode = read_auto_pad(call);
    for (int axis = 0; mode >= PAD_MORE_AFTER && axis < window->size.rank; axis++) {
        int64_t length = length_of(call->inputs[0], 2 + axis);
        int64_t stride = window->stride.dims[axis];
        int64_t total =
            ((length + stride - 1) / stride - 1) * stride + reach(window, axis) - length;
        share_padding(window, axis, total > 0 ? total : 0, mode == PAD_MORE_AFTER);
    }
    return true;
}

static void conv(onnx_call *call) {
    ferry_window window;
    if (read_sliding_window(call, call->inputs[1], &window)) {
        call->outputs[0] = ferry_conv(call->inputs[0], call->inputs[1], call->inputs[2], &window);
    }
}

static void conv_transpose(onnx_call *call) {
    ferry_window window;
    if (!read_window(call, call->inputs[1], &window)) {
        return;
    }
    int count = window.size.rank;
    auto_pad mode = read_auto_pad(call);
    ferry_shape extra = read_numbers(call, "output_padding", count, 0);
    ferry_shape wanted = read_numbers(call, "output_shape", count, 1);
    bool shaped = node_attribute(call->node, "output_shape");
    for (int axis = 0; axis < count; axis++) {
        int64_t length = length_of(call->inputs[0], 2 + axis);
        int64_t stride = window.stride.dims[axis];
        if (shaped || mode >= PAD_MORE_AFTER) {
            int64_t full = stride * (length - 1) + extra.dims[axis] + reach(&window, axis);
            int64_t total = full - (shaped ? wanted.dims[axis] : length * stride);
            share_padding(&window, axis, total > 0 ? total : 0, mode == PAD_MORE_AFTER);
            window.padding_after.dims[axis] += total < 0 ? total : 0;
        }
        window.padding_after.dims[axis] -= extra.dims[axis];
    }
    call->outputs[0] =
        ferry_conv_transpose(call->inputs[0], call->inputs[1], call->inputs[2], &window);
}

/* ONNX counts positions from the start of the whole tensor, and on request in column-major order
 * within a channel. */
static ferry_value pool_indices(onnx_call *call, const ferry_window *window) {
    ferry_shape shape = ferry_shape_of(call->inputs[0]);
    ferry_value indices = ferry_argmax_pool(call->inputs[0], window);
    int64_t area = span_of(&shape, 2, shape.rank);
    if (flag_attribute(call, "storage_order", false)) {
        ferry_shape turned = {.rank = shape.rank - 2};
        ferry_axes order = turned;
        for (int axis = 0; axis < turned.rank; axis++) {
            turned.dims[axis] = shape.dims[shape.rank - 1 - axis];
            order.dims[axis] = turned.rank - 1 - axis;
        }
        ferry_value table = ferry_reshape(ferry_arange(call->entry, FERRY_I64, area), turned);
        table = ferry_reshape(ferry_permute(table, order), FERRY_SHAPE(area));
        indices = ferry_gather(table, 0, indices);
    }
    ferry_value channels = ferry_arange(call->entry, FERRY_I64, shape.dims[0] * shape.dims[1]);
    channels = ferry_reshape(channels, FERRY_SHAPE(shape.dims[0], shape.dims[1]));
    return ferry_add(indices, along_axis(times(channels, (double)area), 1, shape.rank));
}

static void max_pool(onnx_call *call) {
    ferry_window window;
    if (read_sliding_window(call, FERRY_NONE, &window)) {
        call->outputs[0] = ferry_max_pool(call->inputs[0], &window);
        call->outputs[1] = call_wants(call, 1) ? pool_indices(call, &window) : FERRY_NONE;
    }
}

static void average_pool(onnx_call *call) {
    ferry_window window;
    if (read_sliding_window(call, FERRY_NONE, &window)) {
        call->outputs[0] = ferry_average_pool(call->inputs[0], &window);
    }
}

static ferry_axes spatial_axes(onnx_call *call) {
    call_require(call, rank_of(call->inputs[0]) > 2, "its input has no spatial axis");
    return axes_between(2, rank_of(call->inputs[0]));
}

static void global_average_pool(onnx_call *call) {
    call->outputs[0] = ferry_mean(call->inputs[0], spatial_axes(call), true);
}

static void global_max_pool(onnx_call *call) {
    call->outputs[0] = ferry_max(call->inputs[0], spatial_axes(call), true);
}

#define WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides"

const onnx_op onnx_window_ops[] = {
    {"AveragePool", 1, 1, average_pool, WINDOW_ATTRIBUTES " ceil_mode count_include_pad",
     .costly = true},
    {"Conv", 2, 3, conv, WINDOW_ATTRIBUTES " group", .costly = true},
    {"ConvTranspose", 2, 3, conv_transpose, WINDOW_ATTRIBUTES " group output_padding output_shape",
     .costly = true},
    {"GlobalAveragePool", 1, 1, .build = global_average_pool},
    {"GlobalMaxPool", 1, 1, .build = global_max_pool},
    {"MaxPool", 1, 1, max_pool, WINDOW_ATTRIBUTES " ceil_mode storage_order", .extra_outputs = 1,
     .costly = true},
    {0}};
