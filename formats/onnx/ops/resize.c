/* Resizing, one axis at a time: each result is a weighted sum of one, two or four samples. */
#include "formats/onnx/matching.h"
#include "formats/onnx/ops/table.h"
#include "graph/ops/resample.h"

#include <math.h>
#include <string.h>

enum {
    MAX_RESIZED_LENGTH = 1 << 20,
    POSITIONS_PER_STEP = 16
};

typedef enum interpolation {
    NEAREST,
    LINEAR,
    CUBIC
} interpolation;

typedef enum coordinates {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC
} coordinates;

typedef enum rounding {
    HALVES_DOWN,
    HALVES_UP,
    DOWN,
    UP
} rounding;

typedef struct method {
    interpolation interpolation;
    coordinates coordinates;
    rounding rounding;
    double cubic_factor;
    bool exclude_outside;
    bool from_pytorch, from_runtime; /* whose arithmetic it follows, if not that of ONNX's tests */
    bool whole_lengths; /* corners align with the last sample, not with the unrounded length */
} method;

typedef struct resized_axis {
    int axis;
    float step; /* from one result to the next, as PyTorch rounds it */
    int64_t from, to;
    double scale;
} resized_axis;

/* Which sample is nearest hangs on the rounding, so it is that of the file's producer. */
static double nearest_position(const method *method, const resized_axis *axis, int64_t index) {
    float scale = (float)axis->scale, place = (float)index;
    if (method->coordinates == ASYMMETRIC) {
        return method->from_pytorch ? place * axis->step : place / scale;
    }
    if (method->coordinates == HALF_PIXEL_SYMMETRIC) {
        float kept = (float)axis->to / (scale * (float)axis->from);
        return (float)((float)axis->from / 2 * (1 - kept) + (place + 0.5) / scale - 0.5);
    }
    return (place + 0.5F) / scale - 0.5F;
}

static double source_position(const method *method, const resized_axis *axis, int64_t index) {
    bool exact = method->coordinates == ALIGN_CORNERS ||
                 (method->coordinates == PYTORCH_HALF_PIXEL && axis->to == 1) ||
                 (method->coordinates != ASYMMETRIC && !method->from_runtime);
    if (method->interpolation == NEAREST && !exact) {
        return nearest_position(method, axis, index);
    }
    double centred = ((double)index + 0.5) / axis->scale - 0.5;
    double exact_length = axis->scale * (double)axis->from;
    switch (method->coordinates) {
    case HALF_PIXEL_SYMMETRIC:
        return centred + (double)axis->from / 2 * (1 - (double)axis->to / exact_length);
    case PYTORCH_HALF_PIXEL:
        return axis->to > 1 ? centred : 0;
    case ALIGN_CORNERS:
        exact_length = method->whole_lengths ? (double)axis->to : exact_length;
        return axis->to > 1 ? (double)(index * (axis->from - 1)) / (exact_length - 1) : 0;
    case ASYMMETRIC:
        return (double)index / axis->scale;
    default:
        return centred;
    }
}

static double first_tap(const method *method, double position) {
    if (method->interpolation != NEAREST) {
        return floor(position) - (method->interpolation == CUBIC);
    }
    const double choices[] = {ceil(position - 0.5), floor(position + 0.5), floor(position),
                              ceil(position)};
    return choices[method->rounding];
}

static double tap_weight(const method *method, double distance) {
    double a = method->cubic_factor;
    if (method->interpolation != CUBIC) {
        return method->interpolation == LINEAR ? 1 - distance : 1;
    }
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/* Fills in [taps, to] of each. */
static void find_taps(const method *method, const resized_axis *axis, int64_t taps,
                      int64_t *indices, double *weights) {
    double last = (double)(axis->from - 1);
    for (int64_t i = 0; i < axis->to; i++) {
        double position = source_position(method, axis, i);
        double total = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            double place = first_tap(method, position) + (double)tap;
            bool dropped = method->exclude_outside && (place < 0 || place > last);
            indices[tap * axis->to + i] = (int64_t)fmin(fmax(place, 0), last);
            weights[tap * axis->to + i] = dropped ? 0 : tap_weight(method, fabs(position - place));
            total += weights[tap * axis->to + i];
        }
        for (int64_t tap = 0; method->exclude_outside && total != 0 && tap < taps; tap++) {
            weights[tap * axis->to + i] /= total;
        }
    }
}

/* Integers need a gather. So does what was quantised, which then stays so. */
static bool is_only_moved(ferry_value x) {
    int32_t value = handle_value(x);
    return !type_is(ferry_type_of(x), TYPES_FLOAT) ||
           (value >= 0 && x.entry->values.items[value].widened);
}

static ferry_value resize_axis(onnx_call *call, ferry_value x, const method *method,
                               const resized_axis *axis) {
    int64_t taps = INT64_C(1) << method->interpolation;
    if (!call_charge(call, axis->to / POSITIONS_PER_STEP)) {
        return x;
    }
    int64_t *indices = CALL_ARRAY(call, int64_t, taps * axis->to);
    double *weights = CALL_ARRAY(call, double, taps * axis->to);
    ferry_type type = ferry_type_of(x);
    void *converted = CALL_ARRAY(call, double, taps * axis->to);
    if (!indices || !weights || !converted) {
        return x;
    }
    find_taps(method, axis, taps, indices, weights);
    ferry_shape shape = FERRY_SHAPE(taps, axis->to);
    ferry_value inputs[3] = {x, ferry_constant(call->entry, FERRY_I64, shape, indices)};
    if (taps > 1) {
        elements_convert(type, converted, FERRY_F64, weights, taps * axis->to);
        inputs[2] = ferry_constant(call->entry, type, shape, converted);
    }
    ferry_attribute along;
    op_name_attributes(&op_resample, ATTRIBUTES(INTEGER(axis->axis)), &along);
    op_call whole = {call->entry, inputs, taps > 1 ? 3 : 2, &along, {{0}}};
    static const char *const loose[] = {"add", "mul", "gather", NULL};
    const char *const *ops = taps > 1 ? loose : loose + 2;
    if ((taps == 1 && is_only_moved(x)) || pin_needs_node(call, "gather") ||
        pin_needs_ops(call, &op_resample, ops)) {
        op_decompose(&op_resample, &whole);
        return whole.outputs[0];
    }
    return build_stand_in(call, &op_resample, &whole, ops);
}

/* ONNX's reference code aligns corners in a way that no framework or runtime does, so only the
 * files that ONNX makes from it, which are its tests, mean that. */
static bool follows_onnx_reference(const ferry_onnx *model) {
    return strcmp(or_empty(model->file->producer), "backend-test") == 0;
}

static method read_method(onnx_call *call) {
    method method = {
        (interpolation)choice_attribute(call, "mode", "nearest linear cubic"),
        (coordinates)choice_attribute(
            call, "coordinate_transformation_mode",
            "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"),
        (rounding)choice_attribute(call, "nearest_mode",
                                   "round_prefer_floor round_prefer_ceil floor ceil"),
        real_attribute(call, "cubic_coeff_a", -0.75),
        flag_attribute(call, "exclude_outside", false),
        model_is_from_pytorch(call->walk->model),
        .whole_lengths = !follows_onnx_reference(call->walk->model)};
    method.from_runtime = method.whole_lengths && !method.from_pytorch;
    if (call->node->opset < 11) {
        method.coordinates = ASYMMETRIC;
        method.rounding = DOWN;
    }
    call_require(call, !flag_attribute(call, "antialias", false), "Ferry lacks 'antialias'");
    call_require(call,
                 method.interpolation == NEAREST ||
                     type_is(ferry_type_of(call->inputs[0]), TYPES_FLOAT),
                 "Ferry interpolates only floats");
    return method;
}

/* The scales or the sizes, one for each of `count` axes. Returns whether they are sizes. */
static bool read_targets(onnx_call *call, int count, double *targets) {
    const Onnx__Attribute *listed = find_attribute(call, "scales", KIND_REALS);
    bool sizes = is_given(call->inputs[3]) && element_count(call->inputs[3]) > 0;
    size_t input = sizes ? 3 : call->node->opset < 11 ? 1 : 2;
    const void *data = listed ? listed->reals : constant_input(call, input);
    ferry_type type = listed ? FERRY_F32 : ferry_type_of(call->inputs[input]);
    int64_t given = listed ? (int64_t)listed->n_reals : element_count(call->inputs[input]);
    if (call_require(call, data && given == count, "each axis needs a scale or a size")) {
        elements_convert(FERRY_F64, targets, type, data, count);
    }
    return sizes;
}

/* The short decimal that an f32 scale was rounded from, if there is one. */
static double as_typed(double scale) {
    double typed = round(scale * 1e5) / 1e5;
    return (float)typed == (float)scale ? typed : scale;
}

/* PyTorch multiplies by the scale as it was typed. Others do so in f32, where 0.7 of 10 is 7 too.
 */
static double scaled_length(const onnx_call *call, const resized_axis *axis) {
    double typed = model_is_from_pytorch(call->walk->model) ? as_typed(axis->scale) : axis->scale;
    double length = typed * (double)axis->from;
    return floor(typed != axis->scale ? length : (float)length);
}

static bool read_axes(onnx_call *call, resized_axis *plan, int *count) {
    ferry_shape shape = ferry_shape_of(call->inputs[0]);
    ferry_axes axes = short_list(call, "axes", MANY);
    axes = axes.rank ? axes : axes_between(0, shape.rank);
    (void)axis_set(call, &axes, shape.rank);
    double targets[FERRY_MAX_RANK] = {0};
    bool sizes = read_targets(call, axes.rank, targets);
    int policy =
        choice_attribute(call, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    double common = NAN;
    for (int i = 0; i < axes.rank; i++) {
        plan[i].axis = checked_axis(call, axes.dims[i], shape.rank);
        plan[i].from = shape.dims[plan[i].axis];
        if (!call_require(call, plan[i].from > 0, "it cannot resize an empty axis")) {
            return false;
        }
        plan[i].scale = sizes ? targets[i] / (double)plan[i].from : targets[i];
        common = (policy == 1 ? fmin : fmax)(common, plan[i].scale);
    }
    for (int i = 0; i < axes.rank; i++) {
        plan[i].scale = sizes && policy ? common : plan[i].scale;
        double length = sizes || plan[i].scale == 1 ? round(plan[i].scale * (double)plan[i].from)
                                                    : scaled_length(call, &plan[i]);
        if (!call_require(call, length >= 1 && (length <= MAX_RESIZED_LENGTH || plan[i].scale == 1),
                          "a scale or a size is out of range")) {
            return false;
        }
        plan[i].to = (int64_t)length;
        /* PyTorch goes by the lengths alone where they are equal, or one is twice the other. */
        bool by_lengths = sizes || plan[i].to == plan[i].from || plan[i].to == 2 * plan[i].from;
        plan[i].step = by_lengths ? (float)plan[i].from / (float)plan[i].to
                                  : (float)(1 / as_typed(plan[i].scale));
    }
    *count = axes.rank;
    return call_ok(call);
}

static void resize(onnx_call *call) {
    method method = read_method(call);
    resized_axis plan[FERRY_MAX_RANK];
    int count = 0;
    if (!read_axes(call, plan, &count)) {
        return;
    }
    ferry_value x = call->inputs[0];
    /* The last axis costs the most for each element, so it is resized while there are fewest. */
    bool grows = count > 0 && plan[count - 1].scale > 1;
    /* A scale near 1 may leave a length as it is. ONNX Runtime then copies if all stay, and
     * PyTorch's linear modes copy each such axis. */
    bool all_stay = method.from_runtime,
         each_stays = method.from_pytorch && method.interpolation == LINEAR;
    for (int i = 0; i < count; i++) {
        all_stay &= plan[i].to == plan[i].from;
    }
    for (int turn = 0; !all_stay && turn < count; turn++) {
        int i = grows ? count - 1 - turn : turn;
        if (plan[i].scale != 1 && !(each_stays && plan[i].to == plan[i].from)) {
            /* Before opset 11 the specification does not say which sample a shrinking takes. */
            call_require(call, call->node->opset >= 11 || plan[i].scale > 1 || method.interpolation,
                         "shrinking by nearest samples needs opset 11");
            x = resize_axis(call, x, &method, &plan[i]);
        }
    }
    call->outputs[0] = x;
}

/* The region of interest and "extrapolation_value" belong to a mode that is refused. */
const onnx_op onnx_resize_ops[] = {
    {"Resize", 1, 4, resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     .deciding = INPUT_BIT(1) | INPUT_BIT(2) | INPUT_BIT(3), .costly = true},
    {"Upsample", 1, 2, resize, "mode scales", .since = 7, .deciding = INPUT_BIT(1), .costly = true},
    {0}};
