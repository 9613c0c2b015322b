/* Sampling an image at given points, and folding patches back into one. Both index a channel's
 * flattened image, so the batch keeps its axis. */
#include "formats/onnx/ops/table.h"

enum {
    MAX_SAMPLED_AXES = 3,
    MAX_TAPS = 4,
    MAX_PATCH_NUMBER = 1 << 20
};

typedef enum interpolation {
    NEAREST,
    LINEAR,
    CUBIC
} interpolation;

typedef enum padding {
    ZEROS,
    BORDER,
    REFLECTION
} padding;

typedef struct sampler {
    interpolation interpolation;
    padding padding;
    bool corners; /* -1 and 1 are the centres of the corner pixels, not their edges */
} sampler;

/* For each point, as [batch, 1, points]: one of the pixels around it, on one axis or on all. */
typedef struct tap {
    ferry_value index, inside, weight; /* the weight is absent where it is 1 */
} tap;

static ferry_value at_most(ferry_value x, double limit) {
    return ferry_less_equal(x, ferry_scalar(x, limit));
}

static ferry_value at_least(ferry_value x, double limit) {
    return ferry_greater_equal(x, ferry_scalar(x, limit));
}

/* Brings a position into the image. As in PyTorch, one on the border has no gradient. */
static ferry_value confine(const sampler *how, ferry_value x, int64_t length) {
    double last = (double)(length - 1);
    double margin = how->corners ? 0 : 0.5;
    double span = last + 2 * margin;
    if (how->padding == ZEROS) {
        return x;
    }
    if (how->padding == REFLECTION && span > 0) {
        ferry_value phase = ferry_mod(plus(x, margin), ferry_scalar(x, 2 * span));
        x = ferry_where(at_most(phase, span), plus(phase, -margin),
                        subtracted_from(2 * span - margin, phase));
    }
    return ferry_where(at_least(x, last), ferry_scalar(x, last), except_where(at_most(x, 0), x));
}

/* The cubic convolution kernel with a = -3/4, for distances up to 1 and from 1 to 2. */
static ferry_value cubic_weight(ferry_value distance, bool far) {
    ferry_value square = ferry_mul(distance, distance);
    if (!far) {
        return plus(ferry_mul(plus(scaled(distance, 1.25), -2.25), square), 1);
    }
    ferry_value high = ferry_mul(plus(scaled(distance, -0.75), 3.75), square);
    return ferry_add(high, plus(scaled(distance, -6), 3));
}

/* `coordinate` runs from -1 to 1 along an axis of `length`. */
static void find_taps(const sampler *how, ferry_value coordinate, int64_t length, tap *taps) {
    double last = (double)(length - 1);
    ferry_value x = how->corners ? scaled(plus(coordinate, 1), last / 2)
                                 : plus(scaled(plus(coordinate, 1), (double)length / 2), -0.5);
    bool cubic = how->interpolation == CUBIC;
    x = cubic ? x : confine(how, x, length);
    ferry_value start = how->interpolation == NEAREST ? ferry_round(x) : ferry_floor(x);
    ferry_value fraction = ferry_sub(x, start);
    for (int i = 0; i < 1 << how->interpolation; i++) {
        int offset = i - cubic;
        ferry_value place = plus(start, offset);
        place = cubic ? confine(how, place, length) : place;
        taps[i].inside = ferry_logical_and(at_least(place, 0), at_most(place, last));
        taps[i].index = ferry_cast(only_where(taps[i].inside, place), FERRY_I64);
        ferry_value distance =
            offset > 0 ? subtracted_from(offset, fraction) : plus(fraction, -offset);
        if (cubic) {
            taps[i].weight = cubic_weight(distance, offset < 0 || offset > 1);
        } else if (how->interpolation == LINEAR) {
            taps[i].weight = offset ? fraction : subtracted_from(1, fraction);
        }
    }
}

static tap combine(tap outer, tap inner, int64_t inner_length) {
    return (tap){ferry_add(times(outer.index, (double)inner_length), inner.index),
                 ferry_logical_and(outer.inside, inner.inside),
                 is_given(inner.weight) ? ferry_mul(outer.weight, inner.weight) : inner.weight};
}

static sampler read_sampler(onnx_call *call) {
    static const interpolation modes[] = {LINEAR, LINEAR, NEAREST, CUBIC, CUBIC};
    return (sampler){modes[choice_attribute(call, "mode", "linear bilinear nearest cubic bicubic")],
                     (padding)choice_attribute(call, "padding_mode", "zeros border reflection"),
                     flag_attribute(call, "align_corners", false)};
}

static void grid_sample(onnx_call *call) {
    sampler how = read_sampler(call);
    ferry_shape image = ferry_shape_of(call->inputs[0]);
    ferry_shape grid = ferry_shape_of(call->inputs[1]);
    int axes = image.rank - 2;
    bool fits = axes >= 1 && axes <= MAX_SAMPLED_AXES && grid.rank == image.rank &&
                grid.dims[0] == image.dims[0] && grid.dims[axes + 1] == axes;
    call_require(
        call, type_is(ferry_type_of(call->inputs[0]), TYPES_FLOAT) || how.interpolation == NEAREST,
        "Ferry interpolates only floats");
    int count = 1 << how.interpolation;
    if (!call_require(call, fits, "it needs an image of one to three axes, and a grid that fits") ||
        !call_charge(call, INT64_C(8) << ((int)how.interpolation * axes))) {
        return;
    }
    ferry_shape flat = FERRY_SHAPE(image.dims[0], image.dims[1], span_of(&grid, 1, axes + 1));
    ferry_value x = ferry_reshape(widened(call->inputs[0]),
                                  shape_with(flat, 2, span_of(&image, 2, image.rank)));
    ferry_value points =
        ferry_reshape(widened(call->inputs[1]), FERRY_SHAPE(flat.dims[0], 1, flat.dims[2], axes));
    tap taps[MAX_SAMPLED_AXES][MAX_TAPS] = {0};
    for (int axis = 0; axis < axes; axis++) {
        /* A point's first coordinate is for the last axis. */
        find_taps(&how, pick(points, 3, axes - 1 - axis), image.dims[2 + axis], taps[axis]);
    }
    ferry_value sum = FERRY_NONE;
    for (int corner = 0; corner < 1 << ((int)how.interpolation * axes); corner++) {
        tap pixel = taps[0][corner % count];
        for (int axis = 1, rest = corner / count; axis < axes; axis++, rest /= count) {
            pixel = combine(pixel, taps[axis][rest % count], image.dims[2 + axis]);
        }
        ferry_value term = ferry_gather_elements(x, 2, ferry_broadcast(pixel.index, flat));
        term = only_where(pixel.inside, term);
        term = is_given(pixel.weight) ? ferry_mul(term, cast_like(pixel.weight, x)) : term;
        sum = corner ? ferry_add(sum, term) : term;
    }
    for (int axis = 0; axis < axes; axis++) {
        image.dims[2 + axis] = grid.dims[1 + axis];
    }
    call->outputs[0] = cast_like(ferry_reshape(sum, image), call->inputs[0]);
}

static void affine_grid(onnx_call *call) {
    ferry_value theta = call->inputs[0];
    ferry_shape size = short_list(call, NULL, 1);
    int axes = size.rank - 2;
    bool corners = flag_attribute(call, "align_corners", false);
    bool fits = axes >= 2 && axes <= MAX_SAMPLED_AXES && rank_of(theta) == 3 &&
                length_of(theta, 1) == axes && length_of(theta, 2) == axes + 1;
    if (!call_check_shape(call, &size) ||
        !call_require(call, fits, "its matrices do not fit its size")) {
        return;
    }
    ferry_shape column = FERRY_SHAPE(length_of(theta, 0), 1, 1, 1, 1);
    column.rank = axes + 2;
    column.dims[axes + 1] = axes;
    ferry_value grid = ferry_reshape(pick(theta, 2, axes), column);
    for (int axis = 0; axis < axes; axis++) {
        int64_t length = size.dims[2 + axis];
        double step = length > 1 ? 2 / (double)(length - corners) : 0;
        ferry_value places = ferry_arange(call->entry, wide_type(ferry_type_of(theta)), length);
        places = cast_like(scaled(plus(places, (double)(1 - length) / 2), step), theta);
        ferry_value factors = ferry_reshape(pick(theta, 2, axes - 1 - axis), column);
        grid = ferry_add(grid, ferry_mul(along_axis(places, 1 + axis, column.rank), factors));
    }
    call->outputs[0] = grid;
}

/* A list of `count` numbers of at least `least`, which is also their default. */
static ferry_shape patch_list(onnx_call *call, const char *name, size_t input, int count,
                              int64_t least) {
    ferry_shape list = short_list(call, name, input);
    bool good = list.rank == count || (list.rank == 0 && name);
    for (int i = 0; i < count; i++) {
        list.dims[i] = list.rank ? list.dims[i] : least;
        good &= list.dims[i] >= least && list.dims[i] <= MAX_PATCH_NUMBER;
    }
    call_require(call, good, "a list has the wrong length, or a number out of range");
    return list;
}

static ferry_value steps_along(onnx_call *call, int64_t count, int64_t step, int axis, int rank) {
    return along_axis(times(ferry_arange(call->entry, FERRY_I64, count), (double)step), axis, rank);
}

static void columns_to_image(onnx_call *call) {
    ferry_value x = call->inputs[0];
    int64_t given = element_count(call->inputs[1]);
    if (!call_require(call, rank_of(x) == 3 && given >= 1 && given <= MAX_SAMPLED_AXES,
                      "it needs columns of rank 3, and an image of one to three axes")) {
        return;
    }
    int axes = (int)given;
    ferry_shape image = patch_list(call, NULL, 1, axes, 1);
    ferry_shape patch = patch_list(call, NULL, 2, axes, 1);
    ferry_shape dilations = patch_list(call, "dilations", MANY, axes, 1);
    ferry_shape strides = patch_list(call, "strides", MANY, axes, 1);
    ferry_shape pads = patch_list(call, "pads", MANY, 2 * axes, 0);
    if (!call_ok(call)) {
        return;
    }
    /* Where each element of [patch's axes..., patches' axes...] lies in the padded image. */
    ferry_value places = ferry_full(call->entry, FERRY_I64, FERRY_SCALAR, 0);
    ferry_shape padded = FERRY_SHAPE(length_of(x, 0), length_of(x, 1) / span_of(&patch, 0, axes));
    for (int axis = 0; axis < axes; axis++) {
        int64_t length = pads.dims[axis] + image.dims[axis] + pads.dims[axes + axis];
        int64_t room = length - (patch.dims[axis] - 1) * dilations.dims[axis];
        int64_t patches = room > 0 ? (room - 1) / strides.dims[axis] + 1 : 0;
        places = ferry_add(
            times(places, (double)length),
            ferry_add(steps_along(call, patch.dims[axis], dilations.dims[axis], axis, 2 * axes),
                      steps_along(call, patches, strides.dims[axis], axes + axis, 2 * axes)));
        padded.dims[padded.rank++] = length;
    }
    ferry_shape all = ferry_shape_of(places);
    bool fits = padded.dims[1] > 0 &&
                padded.dims[1] * span_of(&patch, 0, axes) == length_of(x, 1) &&
                span_of(&all, axes, 2 * axes) == length_of(x, 2);
    if (!call_require(call, fits, "its columns do not fit its image and its patches") ||
        !call_check_shape(call, &padded)) {
        return;
    }
    ferry_shape flat = FERRY_SHAPE(padded.dims[0], padded.dims[1], element_count(places));
    places = ferry_broadcast(ferry_reshape(places, FERRY_SHAPE(flat.dims[2])), flat);
    ferry_value y =
        ferry_broadcast(ferry_scalar(x, 0), shape_with(flat, 2, span_of(&padded, 2, padded.rank)));
    y = ferry_reshape(ferry_scatter(y, 2, places, ferry_reshape(x, flat), FERRY_SCATTER_ADD),
                      padded);
    for (int axis = 0; axis < axes; axis++) {
        y = ferry_slice(y, 2 + axis, pads.dims[axis], pads.dims[axis] + image.dims[axis], 1);
    }
    call->outputs[0] = y;
}

const onnx_op onnx_sampling_ops[] = {
    {"AffineGrid", 2, 2, affine_grid, "align_corners", .deciding = INPUT_BIT(1)},
    {"Col2Im", 3, 3, columns_to_image, "dilations pads strides",
     .deciding = INPUT_BIT(1) | INPUT_BIT(2), .costly = true},
    {"GridSample", 2, 2, grid_sample, "align_corners mode padding_mode", .costly = true},
    {0}};
