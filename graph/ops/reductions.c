/* Reductions over axes, and the running sum. */
#include "graph/ops/rules.h"

/* `axes` is ascending. */
static ferry_shape reduced_shape(const ferry_shape *shape, const ferry_axes *axes, bool keep) {
    ferry_shape result = {0};
    for (int axis = 0, next = 0; axis < shape->rank; axis++) {
        bool reduced = next < axes->rank && axes->dims[next] == axis;
        next += reduced;
        if (!reduced || keep) {
            result.dims[result.rank++] = reduced ? 1 : shape->dims[axis];
        }
    }
    return result;
}

static ferry_status infer_reduction(op_inference *inference) {
    const ferry_shape *input = &inference->inputs[0].shape;
    const ferry_axes *axes = &LIST_OF(inference, "axes");
    bool valid = axes->rank >= 0 && axes->rank <= input->rank;
    for (int at = 0; valid && at < axes->rank; at++) {
        valid = axes->dims[at] > (at ? axes->dims[at - 1] : -1) && axes->dims[at] < input->rank;
    }
    if (!valid) {
        return INFERENCE_FAIL(inference, "%s are not ascending axes of shape %s",
                              shape_phrase(axes).text, shape_phrase(input).text);
    }
    ferry_shape shape = reduced_shape(input, axes, INTEGER_OF(inference, "keep_axes"));
    return infer_output(inference, 0, &shape);
}

/* Makes the caller's axes what the op takes: all spelled out, none negative, and ascending. */
static bool normalize_axes(ferry_value x, const char *op, ferry_axes *axes) {
    if (axes->rank == 1 && is_scalar_axis(x, axes->dims[0])) {
        axes->rank = 0;
    }
    int rank = rank_of(x);
    bool chosen[FERRY_MAX_RANK] = {false};
    bool valid = axes->rank >= 0 && axes->rank <= rank;
    for (int at = 0; valid && at < axes->rank; at++) {
        int64_t axis = axes->dims[at] + (axes->dims[at] < 0 ? rank : 0);
        valid = axis >= 0 && axis < rank && !chosen[axis];
        if (valid) {
            chosen[axis] = true;
        }
    }
    if (!valid) {
        ferry_shape shape = ferry_shape_of(x);
        build_fail(x.entry, op, "%s are not distinct axes of shape %s", shape_phrase(axes).text,
                   shape_phrase(&shape).text);
        return false;
    }
    bool all = axes->rank == 0;
    *axes = (ferry_axes){0};
    for (int axis = 0; axis < rank; axis++) {
        if (all || chosen[axis]) {
            axes->dims[axes->rank++] = axis;
        }
    }
    return true;
}

static ferry_value reduce(const op_descriptor *op, ferry_value x, ferry_axes axes, bool keep_axes) {
    if (!normalize_axes(x, op->name, &axes)) {
        return FERRY_NONE;
    }
    return BUILD(op, ATTRIBUTES(LIST(axes), INTEGER(keep_axes)), x);
}

/* For the reductions that are linear, and so take complex numbers part by part. */
static ferry_value reduce_by_parts(const op_descriptor *op, ferry_value x, ferry_axes axes,
                                   bool keep_axes) {
    if (!is_complex(x)) {
        return reduce(op, x, axes, keep_axes);
    }
    if (!normalize_axes(x, op->name, &axes)) {
        return FERRY_NONE;
    }
    return ferry_view_as_complex(
        BUILD(op, ATTRIBUTES(LIST(axes), INTEGER(keep_axes)), ferry_view_as_real(x)));
}

/* A value of the node's result's shape, with the reduced axes back at length 1. */
static ferry_value with_axes(const op_call *call, ferry_value result) {
    ferry_shape input = ferry_shape_of(call->inputs[0]);
    return ferry_reshape(result, reduced_shape(&input, &LIST_OF(call, "axes"), true));
}

static ferry_value reduce_again(const op_call *call, const op_descriptor *op, ferry_value x) {
    return BUILD(op, ATTRIBUTES(*attribute_named(call->attributes, "axes"), INTEGER(true)), x);
}

static ferry_value spread(const op_call *call, ferry_value result) {
    return ferry_broadcast(with_axes(call, result), ferry_shape_of(call->inputs[0]));
}

/* Divides by the number of terms, in f32 where the type could not hold that number. */
static ferry_value per_term(const op_call *call, ferry_value total) {
    const ferry_axes *axes = &LIST_OF(call, "axes");
    double terms = 1;
    for (int at = 0; at < axes->rank; at++) {
        terms *= (double)length_of(call->inputs[0], (int)axes->dims[at]);
    }
    ferry_type type = ferry_type_of(call->inputs[0]);
    total = ferry_cast(total, type == FERRY_F64 ? FERRY_F64 : FERRY_F32);
    return ferry_cast(ferry_div(total, ferry_scalar(total, terms)), type);
}

static void sum_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = spread(&gradient->forward, gradient->output_gradients[0]);
}

static int reduction_axes(const op_axis *query) {
    const ferry_axes *axes = &LIST_OF(query->node, "axes");
    int before = 0;
    while (before < axes->rank && axes->dims[before] < query->axis) {
        before++;
    }
    if (before < axes->rank && axes->dims[before] == query->axis) {
        return AXIS_COMBINED;
    }
    return query->axis - (INTEGER_OF(query->node, "keep_axes") ? 0 : before);
}

static const op_descriptor op_sum = {
    .name = "sum",
    .onnx = "ReduceSum",
    .paddle = "reduce_sum",
    .summary = "(x) -> the sum over `axes`, which ascend and may be none. With `keep_axes` they "
               "stay, at length 1. The other reductions take the same attributes.",
    .input_count = 1,
    .attributes = {A_LIST("axes"), A_FLAG("keep_axes")},
    .types = TYPES_NUMBER,
    .infer = infer_reduction,
    .axes = reduction_axes,
    .gradient = sum_gradient,
    .reference = reference_sum,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_sum(ferry_value x, ferry_axes axes, bool keep_axes) {
    return reduce_by_parts(&op_sum, x, axes, keep_axes);
}

static void mean_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    gradient->input_gradients[0] = spread(call, per_term(call, gradient->output_gradients[0]));
}

static void decompose_mean(op_call *call) {
    ferry_value x = call->inputs[0];
    x = ferry_type_of(x) == FERRY_F64 ? x : ferry_cast(x, FERRY_F32);
    call->outputs[0] = per_term(call, BUILD(&op_sum, call->attributes, x));
}

const op_descriptor op_mean = {
    .name = "mean",
    .onnx = "ReduceMean GlobalAveragePool",
    .paddle = "reduce_mean mean_all",
    .summary = "(x) -> the mean over `axes`; NaN over no elements.",
    .input_count = 1,
    .attributes = {A_LIST("axes"), A_FLAG("keep_axes")},
    .types = TYPES_FLOAT,
    .infer = infer_reduction,
    .axes = reduction_axes,
    .gradient = mean_gradient,
    .decompose = decompose_mean,
    .reference = reference_mean,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_mean(ferry_value x, ferry_axes axes, bool keep_axes) {
    return reduce_by_parts(&op_mean, x, axes, keep_axes);
}

static const op_descriptor op_prod;

/* The product of the other elements, found without dividing by a zero. */
static void prod_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    ferry_value x = call->inputs[0];
    ferry_value zero = is_zero(x);
    ferry_value factors = ferry_where(zero, ferry_scalar(x, 1), x);
    ferry_value others = ferry_div(reduce_again(call, &op_prod, factors), factors);
    ferry_value own_zeros = ferry_cast(zero, ferry_type_of(x));
    ferry_value no_other_zero = ferry_equal(reduce_again(call, &op_sum, own_zeros), own_zeros);
    ferry_value dy = with_axes(call, gradient->output_gradients[0]);
    gradient->input_gradients[0] = only_where(no_other_zero, ferry_mul(dy, others));
}

static const op_descriptor op_prod = {
    .name = "prod",
    .onnx = "ReduceProd",
    .paddle = "reduce_prod",
    .summary = "(x) -> the product over `axes`.",
    .input_count = 1,
    .attributes = {A_LIST("axes"), A_FLAG("keep_axes")},
    .types = TYPES_NUMBER,
    .infer = infer_reduction,
    .axes = reduction_axes,
    .gradient = prod_gradient,
    .reference = reference_prod,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_prod(ferry_value x, ferry_axes axes, bool keep_axes) {
    return reduce(&op_prod, x, axes, keep_axes);
}

/* Equal extremes share the gradient. */
static void extreme_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    ferry_value x = call->inputs[0];
    ferry_value chosen =
        ferry_cast(ferry_equal(x, with_axes(call, call->outputs[0])), ferry_type_of(x));
    ferry_value dy = with_axes(call, gradient->output_gradients[0]);
    gradient->input_gradients[0] =
        ferry_mul(ferry_div(dy, reduce_again(call, &op_sum, chosen)), chosen);
}

static const op_descriptor op_max = {
    .name = "max",
    .onnx = "ReduceMax GlobalMaxPool",
    .paddle = "reduce_max amax reduce_amax any reduce_any",
    .summary = "(x) -> the greatest over `axes`, or NaN if any is. Over no elements, the type's "
               "least value or -infinity.",
    .input_count = 1,
    .attributes = {A_LIST("axes"), A_FLAG("keep_axes")},
    .types = TYPES_REAL,
    .infer = infer_reduction,
    .axes = reduction_axes,
    .gradient = extreme_gradient,
    .reference = reference_max,
};

ferry_value ferry_max(ferry_value x, ferry_axes axes, bool keep_axes) {
    return reduce(&op_max, x, axes, keep_axes);
}

static const op_descriptor op_min = {
    .name = "min",
    .onnx = "ReduceMin",
    .paddle = "reduce_min amin reduce_amin all reduce_all",
    .summary = "(x) -> the least over `axes`, or NaN if any is. Over no elements, the type's "
               "greatest value or infinity.",
    .input_count = 1,
    .attributes = {A_LIST("axes"), A_FLAG("keep_axes")},
    .types = TYPES_REAL,
    .infer = infer_reduction,
    .axes = reduction_axes,
    .gradient = extreme_gradient,
    .reference = reference_min,
};

ferry_value ferry_min(ferry_value x, ferry_axes axes, bool keep_axes) {
    return reduce(&op_min, x, axes, keep_axes);
}

static ferry_status infer_search(op_inference *inference) {
    const ferry_shape *input = &inference->inputs[0].shape;
    TRY(check_axis(inference));
    int64_t axis = INTEGER_OF(inference, "axis");
    if (input->dims[axis] == 0) {
        return INFERENCE_FAIL(inference, "axis %" PRId64 " of shape %s has no element to choose",
                              axis, shape_phrase(input).text);
    }
    inference->outputs[0].type = FERRY_I64;
    inference->outputs[0].shape =
        reduced_shape(input, &FERRY_AXES(axis), INTEGER_OF(inference, "keep_axis"));
    return FERRY_OK;
}

static ferry_value search(const op_descriptor *op, ferry_value x, int axis, bool keep_axis) {
    if (is_scalar_axis(x, axis)) {
        x = ferry_unsqueeze(x, 0);
        keep_axis = false;
    }
    if (!build_axis(x, op->name, rank_of(x), &axis)) {
        return FERRY_NONE;
    }
    return BUILD(op, ATTRIBUTES(INTEGER(axis), INTEGER(keep_axis)), x);
}

static op_bounds search_bounds(const op_bounding *bounding) {
    const ferry_node *node = bounding->node;
    int64_t last = node->inputs[0].shape.dims[INTEGER_OF(node, "axis")] - 1;
    return (op_bounds){
        ferry_full(bounding->entry, FERRY_F64, node->outputs[0].shape, 0),
        ferry_full(bounding->entry, FERRY_F64, node->outputs[0].shape, (double)last)};
}

static const op_descriptor op_argmax = {
    .name = "argmax",
    .paddle = "arg_max",
    .summary = "(x) -> as i64, the index along `axis` of the first NaN, or else of the first "
               "greatest element. With `keep_axis` the axis stays, at length 1.",
    .input_count = 1,
    .attributes = {AN_INTEGER("axis"), A_FLAG("keep_axis")},
    .types = TYPES_REAL,
    .infer = infer_search,
    .axes = axes_but_named,
    .bounds = search_bounds,
    .reference = reference_argmax,
};

ferry_value ferry_argmax(ferry_value x, int axis, bool keep_axis) {
    return search(&op_argmax, x, axis, keep_axis);
}

static const op_descriptor op_argmin = {
    .name = "argmin",
    .paddle = "arg_min",
    .summary = "(x) -> as `argmax`, for the least element.",
    .input_count = 1,
    .attributes = {AN_INTEGER("axis"), A_FLAG("keep_axis")},
    .types = TYPES_REAL,
    .infer = infer_search,
    .axes = axes_but_named,
    .bounds = search_bounds,
    .reference = reference_argmin,
};

ferry_value ferry_argmin(ferry_value x, int axis, bool keep_axis) {
    return search(&op_argmin, x, axis, keep_axis);
}

static void cumsum_gradient(op_gradient *gradient) {
    int axis = (int)INTEGER_OF(&gradient->forward, "axis");
    gradient->input_gradients[0] =
        flipped(ferry_cumsum(flipped(gradient->output_gradients[0], axis), axis), axis);
}

static const op_descriptor op_cumsum = {
    .name = "cumsum",
    .summary = "(x) -> each element plus those before it along `axis`.",
    .input_count = 1,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_NUMBER,
    .infer = infer_along_axis,
    .axes = axes_but_named,
    .gradient = cumsum_gradient,
    .reference = reference_cumsum,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_cumsum(ferry_value x, int axis) {
    return build_along_axis(&op_cumsum, x, axis);
}

const op_descriptor *const reduction_ops[] = {
    &op_sum, &op_mean, &op_prod, &op_max, &op_min, &op_argmax, &op_argmin, &op_cumsum, NULL,
};
