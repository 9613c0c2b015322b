/* Finding the greatest or the least few elements along an axis. */
#include "graph/ops/axes.h"
#include "graph/ops/rules.h"

enum {
    MAX_DECOMPOSED_COUNT = 16
};

static ferry_status infer_arg_top_k(op_inference *inference) {
    const ferry_shape *input = &inference->inputs[0].shape;
    TRY(check_axis(inference));
    int axis = (int)INTEGER_OF(inference, "axis");
    int64_t count = INTEGER_OF(inference, "count");
    if (count < 0 || count > input->dims[axis]) {
        return INFERENCE_FAIL(inference, "axis %d of shape %s does not have %" PRId64 " elements",
                              axis, shape_phrase(input).text, count);
    }
    inference->outputs[0].type = FERRY_I64;
    inference->outputs[0].shape = shape_with(*input, axis, count);
    return FERRY_OK;
}

/* The index of the first in order among the elements that are `left`. */
static ferry_value next_in_order(ferry_value x, ferry_value left, int axis, bool greatest) {
    ferry_value nan = ferry_is_nan(x);
    ferry_value runs = greatest ? left : ferry_logical_and(left, ferry_logical_not(nan));
    ferry_value runners = ferry_where(runs, x, ferry_scalar(x, greatest ? -INFINITY : INFINITY));
    ferry_value best = (greatest ? ferry_max : ferry_min)(runners, FERRY_AXES(axis), true);
    ferry_value wins =
        greatest ? ferry_logical_or(ferry_equal(x, best), nan) : ferry_equal(x, best);
    return ferry_argmax(only_where(left, plus(ferry_cast(wins, FERRY_F32), 1)), axis, true);
}

static void decompose_arg_top_k(op_call *call) {
    ferry_value x = call->inputs[0];
    int axis = (int)INTEGER_OF(call, "axis");
    int64_t count = INTEGER_OF(call, "count");
    if (count == 0 || count > MAX_DECOMPOSED_COUNT) {
        return;
    }
    ferry_value places = ferry_arange(call->entry, FERRY_I64, length_of(x, axis));
    for (int later = axis + 1; later < rank_of(x); later++) {
        places = ferry_unsqueeze(places, -1);
    }
    ferry_value found[MAX_DECOMPOSED_COUNT];
    ferry_value left = ferry_full(call->entry, FERRY_BOOL, FERRY_SCALAR, 1);
    for (int64_t at = 0; at < count; at++) {
        if (at > 0) {
            left = ferry_logical_and(left, ferry_not_equal(places, found[at - 1]));
        }
        found[at] = next_in_order(x, left, axis, INTEGER_OF(call, "greatest"));
    }
    call->outputs[0] = ferry_concat(found, (size_t)count, axis);
}

static const op_descriptor op_arg_top_k = {
    .name = "arg_top_k",
    .onnx = "TopK",
    .paddle = "top_k top_k_v2 argsort",
    .summary = "(x) -> as i64, the indices along `axis` of the `count` least elements in ascending "
               "order, or with `greatest` of the greatest in descending order. NaN is above every "
               "number, and of equal elements the earlier comes first.",
    .input_count = 1,
    .attributes = {AN_INTEGER("axis"), AN_INTEGER("count"), A_FLAG("greatest")},
    .types = TYPES_NUMBER,
    .infer = infer_arg_top_k,
    .axes = axes_but_named,
    .decompose = decompose_arg_top_k,
    .reference = reference_arg_top_k,
};

ferry_value ferry_arg_top_k(ferry_value x, int axis, int64_t count, bool greatest) {
    if (!build_axis(x, op_arg_top_k.name, rank_of(x), &axis)) {
        return FERRY_NONE;
    }
    return BUILD(&op_arg_top_k, ATTRIBUTES(INTEGER(axis), INTEGER(count), INTEGER(greatest)), x);
}

const op_descriptor *const ranking_ops[] = {&op_arg_top_k, NULL};
