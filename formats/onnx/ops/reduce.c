/* Reductions, and other ops along an axis. */
#include "formats/onnx/idioms.h"
#include "formats/onnx/ops/table.h"

#include <math.h>

typedef ferry_value reduction(ferry_value x, ferry_axes axes, bool keep_axes);

static void reduce(onnx_call *call, reduction *function) {
    ferry_value x = call->inputs[0];
    ferry_axes asked = short_list(call, "axes", 1);
    bool keep = flag_attribute(call, "keepdims", true);
    if (asked.rank == 0 && flag_attribute(call, "noop_with_empty_axes", false)) {
        /* Nothing is reduced, but a square or a logarithm is still taken. */
        ferry_value single = ferry_reshape(x, FERRY_SHAPE(element_count(x), 1));
        call->outputs[0] = ferry_reshape(function(single, FERRY_AXES(1), false), ferry_shape_of(x));
        return;
    }
    ferry_axes axes = asked.rank ? asked : axes_between(0, rank_of(x));
    unsigned set = 0;
    for (int i = 0; i < axes.rank; i++) {
        set |= 1U << checked_axis(call, axes.dims[i], rank_of(x));
    }
    axes.rank = 0;
    for (int axis = 0; axis < FERRY_MAX_RANK; axis++) {
        if (set >> axis & 1) {
            axes.dims[axes.rank++] = axis;
        }
    }
    call->outputs[0] = function(x, axes, keep);
}

static ferry_value sum_of_magnitudes(ferry_value x, ferry_axes axes, bool keep) {
    return ferry_sum(ferry_abs(x), axes, keep);
}

static ferry_value sum_of_squares(ferry_value x, ferry_axes axes, bool keep) {
    return ferry_sum(ferry_mul(x, x), axes, keep);
}

static ferry_value euclidean_norm(ferry_value x, ferry_axes axes, bool keep) {
    return cast_like(flat_sqrt(sum_of_squares(widened(x), axes, keep)), x);
}

static ferry_value log_of_sum(ferry_value x, ferry_axes axes, bool keep) {
    return ferry_log(ferry_sum(x, axes, keep));
}

static ferry_value log_sum_exp(ferry_value x, ferry_axes axes, bool keep) {
    ferry_value peak = ferry_stop_gradient(ferry_max(x, axes, true));
    ferry_value finite = ferry_less(ferry_abs(peak), ferry_scalar(x, INFINITY));
    peak = ferry_where(finite, peak, ferry_scalar(x, 0));
    ferry_value rest = log_of_sum(ferry_exp(ferry_sub(x, peak)), axes, keep);
    return ferry_add(rest, ferry_reshape(peak, ferry_shape_of(rest)));
}

static ferry_value mean_of_numbers(ferry_value x, ferry_axes axes, bool keep) {
    if (type_is(ferry_type_of(x), TYPES_FLOAT)) {
        return ferry_mean(x, axes, keep);
    }
    return cast_like(ferry_mean(ferry_cast(x, FERRY_F64), axes, keep), x);
}

static void reduce_l1(onnx_call *call) {
    reduce(call, sum_of_magnitudes);
}

static void reduce_l2(onnx_call *call) {
    reduce(call, euclidean_norm);
}

static void reduce_log_sum(onnx_call *call) {
    reduce(call, log_of_sum);
}

static void reduce_log_sum_exp(onnx_call *call) {
    reduce(call, log_sum_exp);
}

static void reduce_max(onnx_call *call) {
    reduce(call, ferry_max);
}

static void reduce_mean(onnx_call *call) {
    reduce(call, mean_of_numbers);
}

static void reduce_min(onnx_call *call) {
    reduce(call, ferry_min);
}

static void reduce_product(onnx_call *call) {
    reduce(call, ferry_prod);
}

static void reduce_sum(onnx_call *call) {
    reduce(call, ferry_sum);
}

static void reduce_sum_square(onnx_call *call) {
    reduce(call, sum_of_squares);
}

static void normalise_by_norm(onnx_call *call) {
    ferry_value x = call->inputs[0];
    int axis = axis_attribute(call, -1);
    int64_t order = integer_attribute(call, "p", 2);
    call_require(call, order == 1 || order == 2, "p must be 1 or 2");
    ferry_value norm = (order == 1 ? sum_of_magnitudes : euclidean_norm)(x, FERRY_AXES(axis), true);

    call->outputs[0] = ferry_div(x, ferry_where(is_zero(norm), ferry_scalar(x, 1), norm));
}

static void find_extreme(onnx_call *call, ferry_value (*find)(ferry_value, int, bool)) {
    ferry_value x = call->inputs[0];
    int axis = axis_attribute(call, 0);
    bool keep = flag_attribute(call, "keepdims", true);
    if (flag_attribute(call, "select_last_index", false)) {
        ferry_value from_end = find(flipped(x, axis), axis, keep);
        ferry_value last = ferry_scalar(from_end, (double)(length_of(x, axis) - 1));
        call->outputs[0] = ferry_sub(last, from_end);
    } else {
        call->outputs[0] = find(x, axis, keep);
    }
}

static void arg_max(onnx_call *call) {
    find_extreme(call, ferry_argmax);
}

static void arg_min(onnx_call *call) {
    find_extreme(call, ferry_argmin);
}

/* The results are always sorted, which "sorted" = 0 allows too. */
static void top_k(onnx_call *call) {
    ferry_value x = call->inputs[0];
    int axis = axis_attribute(call, -1);
    int64_t count = integer_input(call, 1, integer_attribute(call, "k", -1));
    call->outputs[1] = ferry_arg_top_k(x, axis, count, flag_attribute(call, "largest", true));
    call->outputs[0] = ferry_gather_elements(x, axis, call->outputs[1]);
}

static void cumulative_sum(onnx_call *call) {
    ferry_value x = call->inputs[0];
    int axis = checked_axis(call, integer_input(call, 1, 0), rank_of(x));
    bool backwards = flag_attribute(call, "reverse", false);
    x = ferry_cumsum(backwards ? flipped(x, axis) : x, axis);
    if (flag_attribute(call, "exclusive", false) && length_of(x, axis) > 0) {
        ferry_shape before = {.rank = rank_of(x)};
        ferry_shape after = before;
        before.dims[axis] = 1;
        after.dims[axis] = -1;
        x = ferry_pad(x, before, after, FERRY_PAD_CONSTANT, FERRY_NONE);
    }
    call->outputs[0] = backwards ? flipped(x, axis) : x;
}

/* Before opset 13, these took all the axes from `axis` on as one. */
static void distribute(onnx_call *call, ferry_value (*function)(ferry_value, int)) {
    ferry_value x = call->inputs[0];
    ferry_shape shape = ferry_shape_of(x);
    bool merges = call->node->opset < 13;
    int axis = axis_attribute(call, merges ? 1 : -1);
    int end = merges ? shape.rank : axis + 1;
    if (end > axis + 1) {
        x = ferry_reshape(x, FERRY_SHAPE(span_of(&shape, 0, axis), span_of(&shape, axis, end)));
        call->outputs[0] = ferry_reshape(function(x, 1), shape);
    } else {
        call->outputs[0] = function(x, axis);
    }
}

static ferry_value mark_greatest(ferry_value x, int axis) {
    ferry_value positions = ferry_arange(x.entry, FERRY_I64, length_of(x, axis));
    positions = along_axis(positions, axis, rank_of(x));
    return cast_like(ferry_equal(ferry_argmax(x, axis, true), positions), x);
}

static void softmax(onnx_call *call) {
    distribute(call, ferry_softmax);
}

static void log_softmax(onnx_call *call) {
    distribute(call, ferry_log_softmax);
}

static void hardmax(onnx_call *call) {
    distribute(call, mark_greatest);
}

#define REDUCTION(name, function)                                                                  \
    { name, 1, 2, function, "axes keepdims noop_with_empty_axes", .deciding = INPUT_BIT(1) }

const onnx_op onnx_reduce_ops[] = {
    {"ArgMax", 1, 1, arg_max, .attributes = "axis keepdims select_last_index"},
    {"ArgMin", 1, 1, arg_min, .attributes = "axis keepdims select_last_index"},
    {"CumSum", 2, 2, cumulative_sum, "exclusive reverse", .deciding = INPUT_BIT(1)},
    {"Hardmax", 1, 1, hardmax, .attributes = "axis"},
    {"LogSoftmax", 1, 1, log_softmax, .attributes = "axis"},
    {"LpNormalization", 1, 1, normalise_by_norm, .attributes = "axis p"},
    REDUCTION("ReduceL1", reduce_l1),
    REDUCTION("ReduceL2", reduce_l2),
    REDUCTION("ReduceLogSum", reduce_log_sum),
    REDUCTION("ReduceLogSumExp", reduce_log_sum_exp),
    REDUCTION("ReduceMax", reduce_max),
    REDUCTION("ReduceMean", reduce_mean),
    REDUCTION("ReduceMin", reduce_min),
    REDUCTION("ReduceProd", reduce_product),
    REDUCTION("ReduceSum", reduce_sum),
    REDUCTION("ReduceSumSquare", reduce_sum_square),
    {"Softmax", 1, 1, softmax, .attributes = "axis"},
    {"TopK", 1, 2, top_k, "axis k largest sorted", .extra_outputs = 1, .deciding = INPUT_BIT(1)},
    {0}};
