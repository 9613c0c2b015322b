/* Scaled dot-product attention. The backward op computes the weights again, so that nothing of size
 * queries * keys is kept between the passes.
 *
 * In the grouped ops, several heads of queries share their keys and values. They are ops of their
 * own, so that a device which knows only the plain ones is given those. */
#include "graph/ops/rules.h"

/* The order of the forward op's inputs. Those of the backward op follow its gradient. */
enum {
    QUERY,
    KEY,
    VALUE,
    MASK
};

enum {
    GROUP_AXIS = -3
};

/* What the descriptors have in common. */
#define EITHER_WAY                                                                                 \
    .optional_inputs = 1, .attributes = {A_REAL_IN("scale", RANGE_FINITE), A_FLAG("causal")},      \
    .types = TYPES_FLOAT, .tolerance = TOLERANCE_SUM
#define FORWARD                                                                                    \
    EITHER_WAY, .input_count = 3, .infer = infer_attention, .gradient = attention_gradient,        \
                .reference = reference_attention, .cost = attention_cost
#define BACKWARD                                                                                   \
    EITHER_WAY, .input_count = 4, .extra_outputs = 2, .infer = infer_attention_grad,               \
                .gradient = gradient_of_gradient, .reference = reference_attention_grad,           \
                .cost = attention_grad_cost

static const op_descriptor op_attention, op_attention_grad, op_grouped_attention_grad;

/* The forward op's inputs start at `first`. Gives the shape of its result. */
static ferry_status attended_shape(op_inference *inference, size_t first, ferry_shape *y) {
    const ferry_operand *inputs = inference->inputs + first;
    bool grouped = inference->op->variant_of != NULL;
    TRY(check_same_types(inference, 0, inference->input_count));
    TRY(check_rank(inference, first + QUERY, "query", grouped ? 3 : 2));
    TRY(check_rank(inference, first + KEY, "key", 2));
    TRY(check_rank(inference, first + VALUE, "value", 2));
    int64_t keys = inputs[KEY].shape.dims[inputs[KEY].shape.rank - 2];
    int64_t width = inputs[VALUE].shape.dims[inputs[VALUE].shape.rank - 1];
    ferry_shape key = shape_with(inputs[QUERY].shape, -2, keys);
    key = grouped ? shape_with(key, GROUP_AXIS, 1) : key;
    ferry_shape value = shape_with(key, -1, width);
    ferry_shape scores = shape_with(inputs[QUERY].shape, -1, keys);
    TRY(check_shape(inference, first + KEY, "key", &key));
    TRY(check_shape(inference, first + VALUE, "value", &value));
    size_t size;
    if (!shape_checked_size(inputs[QUERY].type, &scores, &size)) {
        return INFERENCE_FAIL(inference, "scores of shape %s are too many",
                              shape_phrase(&scores).text);
    }
    if (inference->input_count > first + MASK && !broadcasts_to(&inputs[MASK].shape, &scores)) {
        return INFERENCE_FAIL(inference, "a mask of shape %s does not broadcast to shape %s",
                              shape_phrase(&inputs[MASK].shape).text, shape_phrase(&scores).text);
    }
    *y = shape_with(inputs[QUERY].shape, -1, width);
    return FERRY_OK;
}

/* The softmax of the scores, for the forward op's `call`. */
static ferry_value weights_of(const op_call *call) {
    ferry_value query = call->inputs[QUERY], key = call->inputs[KEY];
    ferry_value scores = scaled(matrix_product(query, false, key, true), REAL_OF(call, "scale"));
    bool masked = call->input_count > MASK;
    if (masked) {
        scores = ferry_add(scores, call->inputs[MASK]);
    }
    if (INTEGER_OF(call, "causal")) {
        ferry_value places = ferry_arange(call->entry, FERRY_I64, length_of(query, -2));
        ferry_value keys = ferry_arange(call->entry, FERRY_I64, length_of(key, -2));
        ferry_value later = ferry_less(ferry_unsqueeze(places, 1), keys);
        scores = ferry_where(later, ferry_scalar(scores, -INFINITY), scores);
    }
    ferry_value weights = ferry_softmax(scores, -1);
    if (!masked) {
        return weights;
    }
    ferry_value peak = ferry_max(scores, FERRY_AXES(-1), true);
    return except_where(ferry_equal(peak, ferry_scalar(peak, -INFINITY)), weights);
}

static ferry_value score_gradient(const op_call *call, ferry_value weights, ferry_value dy) {
    ferry_value dweights = matrix_product(dy, false, call->inputs[VALUE], true);
    return BUILD(&op_softmax_grad, ATTRIBUTES(INTEGER(rank_of(weights) - 1)), dweights, weights);
}

/* The two products of the forward op, whose inputs start at `inputs`. */
static double work(const ferry_operand *inputs) {
    const ferry_shape *query = &inputs[QUERY].shape;
    int last = query->rank - 1;
    ferry_shape scores = shape_with(*query, -1, inputs[KEY].shape.dims[last - 1]);
    return 2 * (double)ferry_shape_count(&scores) *
           (double)(query->dims[last] + inputs[VALUE].shape.dims[last]);
}

static ferry_status infer_attention_grad(op_inference *inference) {
    ferry_shape y;
    TRY(attended_shape(inference, 1, &y));
    TRY(check_shape(inference, 0, "gradient", &y));
    for (size_t input = QUERY; input <= VALUE; input++) {
        TRY(infer_output(inference, input, &inference->inputs[1 + input].shape));
    }
    return FERRY_OK;
}

static void decompose_attention_grad(op_call *call) {
    op_call forward = *call;
    forward.inputs++;
    forward.input_count--;
    ferry_value dy = call->inputs[0], weights = weights_of(&forward);
    ferry_value dproduct = scaled(score_gradient(&forward, weights, dy), REAL_OF(call, "scale"));
    call->outputs[QUERY] = matrix_product(dproduct, false, forward.inputs[KEY], false);
    call->outputs[KEY] = matrix_product(dproduct, true, forward.inputs[QUERY], false);
    call->outputs[VALUE] = matrix_product(weights, true, dy, false);
}

/* Five products, to the forward op's two. */
static double attention_grad_cost(const ferry_node *node) {
    return 2.5 * work(node->inputs + 1);
}

/* Only the leading axes: along the others, `causal` goes by position. */
static int attention_axes(const op_axis *query) {
    return query->axis < shape_before(query)->rank - 2 ? axes_aligned(query) : AXIS_COMBINED;
}

static const op_descriptor op_attention_grad = {
    .name = "attention_grad",
    .summary = "(dy, q, k, v, optional mask) -> (dq, dk, dv). With p as in `attention`, and g = "
               "`scale` * softmax_grad(dy @ v^T, p): dq = g @ k, dk = g^T @ q, and dv = p^T @ "
               "dy.",
    BACKWARD,
    .axes = attention_axes,
    .decompose = decompose_attention_grad,
};

static ferry_status infer_attention(op_inference *inference) {
    ferry_shape y;
    TRY(attended_shape(inference, 0, &y));
    return infer_output(inference, 0, &y);
}

/* Without `causal`, each query stands alone. */
static int forward_axes(const op_axis *query) {
    bool own = (query->input == QUERY || query->input == MASK) &&
               query->axis == shape_before(query)->rank - 2 && !INTEGER_OF(query->node, "causal");
    return own ? axes_aligned(query) : attention_axes(query);
}

static void attention_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    ferry_value inputs[2 + MASK] = {gradient->output_gradients[0]};
    for (size_t input = 0; input < call->input_count; input++) {
        inputs[1 + input] = call->inputs[input];
    }
    gradient_from_node(gradient, 3,
                       gradient->op == &op_attention ? &op_attention_grad
                                                     : &op_grouped_attention_grad,
                       inputs, 1 + call->input_count);
    if (call->input_count > MASK && gradient->wanted[MASK]) {
        ferry_value dscores = score_gradient(call, weights_of(call), inputs[0]);
        gradient->input_gradients[MASK] = build_sum_to(dscores, ferry_shape_of(call->inputs[MASK]));
    }
}

static void decompose_attention(op_call *call) {
    call->outputs[0] = matrix_product(weights_of(call), false, call->inputs[VALUE], false);
}

static double attention_cost(const ferry_node *node) {
    return work(node->inputs);
}

static const op_descriptor op_attention = {
    .name = "attention",
    .paddle = "flash_attn memory_efficient_attention scaled_dot_product_attention",
    .summary = "(q [..., L, E], k [..., S, E], v [..., S, F], optional mask) -> p @ v, where p = "
               "softmax(`scale` * q @ k^T + mask) along the last axis. The leading axes are "
               "equal, and the mask broadcasts to [..., L, S]. With `causal`, query i sees only "
               "keys 0 to i. A row of p is 0 where the mask leaves only -infinity.",
    FORWARD,
    .axes = forward_axes,
    .decompose = decompose_attention,
};

/* ---- Grouped queries ---- */

/* Builds the plain op on a copy of the keys and values for each head. */
static void build_ungrouped(op_call *call, const op_descriptor *plain, size_t first) {
    ferry_value inputs[2 + MASK] = {0};
    for (size_t at = 0; at < call->input_count; at++) {
        inputs[at] = call->inputs[at];
    }
    int64_t group = length_of(inputs[first + QUERY], GROUP_AXIS);
    for (ferry_value *x = &inputs[first + KEY]; x <= &inputs[first + VALUE]; x++) {
        *x = ferry_broadcast(*x, shape_with(ferry_shape_of(*x), GROUP_AXIS, group));
    }
    build_node(NULL, plain, inputs, call->input_count, call->attributes, call->outputs);
}

static void decompose_grouped_attention_grad(op_call *call) {
    build_ungrouped(call, &op_attention_grad, 1);
    for (size_t input = KEY; input <= VALUE; input++) {
        call->outputs[input] =
            build_sum_to(call->outputs[input], ferry_shape_of(call->inputs[1 + input]));
    }
}

static void decompose_grouped_attention(op_call *call) {
    build_ungrouped(call, &op_attention, 0);
}

static int grouped_attention_axes(const op_axis *query) {
    bool summed = query->output != QUERY && query->axis == shape_before(query)->rank + GROUP_AXIS;
    return summed ? AXIS_COMBINED : attention_axes(query);
}

static const op_descriptor op_grouped_attention_grad = {
    .name = "grouped_attention_grad",
    .summary = "`attention_grad` for `grouped_attention`. dk and dv are summed over each group.",
    BACKWARD,
    .axes = grouped_attention_axes,
    .decompose = decompose_grouped_attention_grad,
    .variant_of = &op_attention_grad,
};

static const op_descriptor op_grouped_attention = {
    .name = "grouped_attention",
    .summary = "(q [..., G, L, E], k [..., 1, S, E], v [..., 1, S, F], optional mask) -> "
               "`attention`, where each group of G heads shares its keys and values.",
    FORWARD,
    .axes = grouped_attention_axes,
    .decompose = decompose_grouped_attention,
    .variant_of = &op_attention,
};

/* ---- Building ---- */

static bool is_shared(ferry_value x) {
    return rank_of(x) < -GROUP_AXIS || length_of(x, GROUP_AXIS) == 1;
}

/* Broadcasts the leading axes of the first three, as far as the op that it gives needs. Where they
 * do not broadcast, the shape rule says so. */
static const op_descriptor *join_batches(ferry_value *inputs) {
    ferry_shape joint = FERRY_SCALAR;
    for (size_t input = QUERY; input <= VALUE; input++) {
        ferry_shape batches = shape_with(shape_with(ferry_shape_of(inputs[input]), -1, 1), -2, 1);
        if (batches.rank < 2 || !shape_broadcast(&joint, &batches, &joint)) {
            return &op_attention;
        }
    }
    /* The first axis is taken for the batch, and never for heads. */
    bool grouped = joint.rank > -GROUP_AXIS && !is_shared(inputs[QUERY]) &&
                   is_shared(inputs[KEY]) && is_shared(inputs[VALUE]);
    for (size_t input = QUERY; input <= VALUE; input++) {
        ferry_value x = inputs[input];
        ferry_shape shape = grouped && input != QUERY ? shape_with(joint, GROUP_AXIS, 1) : joint;
        inputs[input] = ferry_broadcast(
            x, shape_with(shape_with(shape, -2, length_of(x, -2)), -1, length_of(x, -1)));
    }
    return grouped ? &op_grouped_attention : &op_attention;
}

ferry_value ferry_attention(ferry_value query, ferry_value key, ferry_value value, ferry_value mask,
                            double scale, bool causal) {
    if (ferry_type_of(mask) == FERRY_BOOL) {
        mask = except_where(mask, ferry_scalar(query, -INFINITY));
    }
    ferry_value inputs[] = {query, key, value, mask};
    const op_descriptor *op = join_batches(inputs);
    return build_node(NULL, op, inputs, mask.id ? 4 : 3, ATTRIBUTES(REAL(scale), INTEGER(causal)),
                      NULL);
}

const op_descriptor *const attention_ops[] = {
    &op_attention_grad, &op_attention, &op_grouped_attention_grad, &op_grouped_attention, NULL,
};
