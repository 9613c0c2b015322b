/* Convolutions and pools, with their gradients. */
#include "devices/ort/ops/ops.h"

#include <math.h>

enum {
    MOST_AXES = 3
};

/* Each list has a number for each spatial axis. */
typedef struct window {
    int rank;
    const int64_t *strides, *before, *after, *dilations;
    const int64_t *size, *input, *output;
} window;

static window window_of(const ort_call *call, const int64_t *size, const ferry_shape *x,
                        const ferry_shape *y) {
    return (window){x->rank - 2,
                    LIST_OF(call, "strides").dims,
                    LIST_OF(call, "pads_before").dims,
                    LIST_OF(call, "pads_after").dims,
                    LIST_OF(call, "dilations").dims,
                    size,
                    &x->dims[2],
                    &y->dims[2]};
}

/* How far the last window reaches past the input; negative where it stops short. */
static int64_t overhang(const window *window, int axis) {
    return (window->output[axis] - 1) * window->strides[axis] +
           (window->size[axis] - 1) * window->dilations[axis] + 1 - window->before[axis] -
           window->input[axis];
}

/* Pads as far as the windows reach, which also stands for `ceil_mode`. */
static void set_window(ort_model *model, const window *window) {
    int64_t pads[2 * MOST_AXES] = {0};
    for (int axis = 0; axis < window->rank; axis++) {
        pads[axis] = window->before[axis];
        pads[window->rank + axis] = overhang(window, axis) > 0 ? overhang(window, axis) : 0;
    }
    ort_set_integers(model, "kernel_shape", window->size, window->rank);
    ort_set_integers(model, "strides", window->strides, window->rank);
    ort_set_integers(model, "dilations", window->dilations, window->rank);
    ort_set_integers(model, "pads", pads, 2 * window->rank);
}

static ferry_shape with_leading(int64_t first, int64_t second, const int64_t *spatial, int rank) {
    ferry_shape shape = {rank + 2, {first, second}};
    memcpy(&shape.dims[2], spatial, (size_t)rank * sizeof *spatial);
    return shape;
}

/* ---- Convolutions ---- */

static ort_value convolve(ort_model *model, const window *window, int64_t groups,
                          const ort_value *inputs, size_t count) {
    ferry_shape shape = with_leading(inputs[0].shape.dims[0], inputs[1].shape.dims[0],
                                     window->output, window->rank);
    ort_value y = ort_node(model, "Conv", inputs[0].type, shape, inputs, count);
    set_window(model, window);
    ort_set_integer(model, "group", groups);
    return y;
}

static ort_value convolve_back(ort_model *model, const window *window, int64_t groups, ort_value dy,
                               ort_value w) {
    int64_t unreached[MOST_AXES] = {0};
    for (int axis = 0; axis < window->rank; axis++) {
        unreached[axis] = overhang(window, axis) < 0 ? -overhang(window, axis) : 0;
    }
    ferry_shape shape =
        with_leading(dy.shape.dims[0], w.shape.dims[1] * groups, window->input, window->rank);
    ort_value dx = ORT_NODE(model, "ConvTranspose", dy.type, shape, dy, w);
    set_window(model, window);
    ort_set_integer(model, "group", groups);
    ort_set_integers(model, "output_padding", unreached, window->rank);
    return dx;
}

ort_value ort_convolve(const ort_call *call, size_t count) {
    const ort_value *inputs = call->inputs;
    window window = window_of(call, &inputs[1].shape.dims[2], &inputs[0].shape, &call->shape);
    return convolve(call->model, &window, INTEGER_OF(call, "groups"), inputs, count);
}

static ort_value conv(const ort_call *call) {
    return ort_convolve(call, call->node->input_count);
}

static ort_value conv_input_grad(const ort_call *call) {
    const ort_value *inputs = call->inputs;
    window window = window_of(call, &inputs[1].shape.dims[2], &call->shape, &inputs[0].shape);
    return convolve_back(call->model, &window, INTEGER_OF(call, "groups"), inputs[0], inputs[1]);
}

/* [A, groups * B, ...] as [B, groups * A, ...]. */
static ort_value swap_leading_axes(ort_model *model, ort_value x, int64_t groups) {
    int64_t a = x.shape.dims[0];
    int64_t b = x.shape.dims[1] / groups;
    ferry_shape shape = with_leading(b, groups * a, &x.shape.dims[2], x.shape.rank - 2);
    x = ort_reshape(model, x, SHAPE_OF(a, groups, b, ferry_shape_count(&shape) / (a * groups * b)));
    return ort_reshape(model, ort_transpose(model, x, SHAPE_OF(2, 1, 0, 3)), shape);
}

/* A convolution of x by dy, in which the batch and the channels change places, and so do the
 * strides and the dilations. */
static ort_value conv_weight_grad(const ort_call *call) {
    ort_model *model = call->model;
    const ort_value *dy = &call->inputs[0];
    const ort_value *x = &call->inputs[1];
    int64_t groups = INTEGER_OF(call, "groups");
    window forward = window_of(call, &call->shape.dims[2], &x->shape, &dy->shape);
    window swapped = forward;
    int64_t taps[MOST_AXES] = {0};
    swapped.strides = forward.dilations;
    swapped.dilations = forward.strides;
    swapped.size = forward.output;
    swapped.output = taps;
    for (int axis = 0; axis < forward.rank; axis++) {
        int64_t spare = overhang(&forward, axis) < 0 ? -overhang(&forward, axis) : 0;
        taps[axis] = forward.size[axis] + spare / swapped.strides[axis];
    }
    ort_value inputs[] = {swap_leading_axes(model, *x, groups), swap_leading_axes(model, *dy, 1)};
    ort_value dw = swap_leading_axes(model, convolve(model, &swapped, groups, inputs, 2), 1);
    return ort_slice(model, dw, call->shape, NULL, NULL);
}

/* ---- Pools ---- */

/* How many taps of one window along an axis lie in [low, end). */
static int64_t taps_within(const window *window, int axis, int64_t index, int64_t low,
                           int64_t end) {
    int64_t start = index * window->strides[axis] - window->before[axis];
    int64_t count = 0;
    for (int64_t tap = 0; tap < window->size[axis]; tap++) {
        int64_t at = start + tap * window->dilations[axis];
        count += at >= low && at < end;
    }
    return count;
}

/* For each window, one over the number of elements that it averages. */
static ort_value shares(const ort_call *call, const window *window) {
    ferry_shape shape = with_leading(1, 1, window->output, window->rank);
    int64_t count = ferry_shape_count(&shape);
    bool padded = INTEGER_OF(call, "count_padding");
    void *data = zone_allocate(call->model->zone, (size_t)count, ferry_type_size(call->type));
    for (int64_t at = 0; data && at < count; at++) {
        int64_t taps = 1;
        int64_t rest = at;
        for (int axis = window->rank; axis-- > 0; rest /= window->output[axis]) {
            taps *= taps_within(window, axis, rest % window->output[axis],
                                padded ? -window->before[axis] : 0,
                                window->input[axis] + (padded ? window->after[axis] : 0));
        }
        element_set_real(call->type, data, at, taps ? 1 / (double)taps : 0);
    }
    return ort_constant(call->model, call->type, shape, data);
}

/* A filter for each channel that adds up its window. */
static ort_value adders(const ort_call *call, const window *window) {
    return ort_expand(call->model, ort_real(call->model, call->type, 1),
                      with_leading(call->shape.dims[1], 1, window->size, window->rank));
}

static ort_value average_pool(const ort_call *call) {
    window window =
        window_of(call, LIST_OF(call, "size").dims, &call->inputs[0].shape, &call->shape);
    ort_value inputs[] = {call->inputs[0], adders(call, &window)};
    ort_value sums = convolve(call->model, &window, call->shape.dims[1], inputs, 2);
    return ort_binary(call->model, "Mul", sums, shares(call, &window));
}

static ort_value average_pool_grad(const ort_call *call) {
    window window =
        window_of(call, LIST_OF(call, "size").dims, &call->shape, &call->inputs[0].shape);
    ort_value parts = ort_binary(call->model, "Mul", call->inputs[0], shares(call, &window));
    return convolve_back(call->model, &window, call->shape.dims[1], parts, adders(call, &window));
}

ort_value ort_greatest(const ort_call *call, ort_value x, ferry_shape shape, ort_value *places) {
    window window = window_of(call, LIST_OF(call, "size").dims, &x.shape, &shape);
    for (int axis = 0; axis < window.rank; axis++) {
        for (int64_t at = 0; at < window.output[axis]; at++) {
            if (!taps_within(&window, axis, at, 0, window.input[axis])) {
                (void)ort_refuse(call->model, "a window holds only padding");
            }
        }
    }
    ort_value y = ORT_NODE(call->model, "MaxPool", x.type, shape, x);
    set_window(call->model, &window);
    if (places) {
        *places = ort_second_output(call->model, FERRY_I64, shape);
    }
    return y;
}

/* MaxPool passes over NaN and -infinity, so a second pool looks at each element's grade: 1 for the
 * first, -1 for the second, and otherwise 0. */
static ort_value grades(ort_model *model, ort_value x) {
    ort_value least = ort_compare(model, "Equal", x, ort_real(model, x.type, -INFINITY));
    least = ort_cast(model, least, x.type);
    return ort_binary(model, "Sub", ort_cast(model, ort_is_nan(model, x), x.type), least);
}

static ort_value max_pool(const ort_call *call) {
    ort_model *model = call->model;
    ort_value y = ort_greatest(call, call->inputs[0], call->shape, NULL);
    ort_value grade = ort_greatest(call, grades(model, call->inputs[0]), call->shape, NULL);
    ort_value zero = ort_real(model, call->type, 0);
    ort_value has_nan = ort_compare(model, "Greater", grade, zero);
    y = ort_where(model, has_nan, ort_real(model, call->type, NAN), y);
    ort_value all_least = ort_compare(model, "Less", grade, zero);
    return ort_where(model, all_least, ort_real(model, call->type, -INFINITY), y);
}

static ort_value max_pool_grad(const ort_call *call) {
    ort_model *model = call->model;
    ort_value dy = call->inputs[0];
    ort_value by_value, by_grade;
    (void)ort_greatest(call, call->inputs[1], dy.shape, &by_value);
    ort_value grade = ort_greatest(call, grades(model, call->inputs[1]), dy.shape, &by_grade);
    ort_value places = ort_where(model, ort_cast(model, grade, FERRY_BOOL), by_grade, by_value);
    /* A window of the least finite number has no place. */
    places = ort_where(model, ort_compare(model, "Less", places, ort_integer(model, FERRY_I64, 0)),
                       by_grade, places);
    places = ort_flatten(model, places);
    ort_value zeros = ort_zeros(model, call->type, SHAPE_OF(ferry_shape_count(&call->shape)));
    return ort_scatter(model, zeros, places, ort_flatten(model, dy), 0, "add");
}

const ort_rule ort_window_rules[] = {{"conv", conv, NULL, RULE_PRODUCT},
                                     {"conv_input_grad", conv_input_grad, NULL, RULE_PRODUCT},
                                     {"conv_weight_grad", conv_weight_grad, NULL, RULE_PRODUCT},
                                     {"average_pool", average_pool, NULL, 0},
                                     {"average_pool_grad", average_pool_grad, NULL, 0},
                                     {"max_pool", max_pool, NULL, RULE_FLOATS},
                                     {"max_pool_grad", max_pool_grad, NULL, 0},
                                     {0}};
