#include "formats/onnx/idioms.h"

#include "formats/onnx/ops/table.h"

#include <float.h>

enum {
    NEARBY_NODES = 16, /* the nodes of one formula follow each other within so many */
    MAX_INSPECTED_MASK = 1 << 22
};

/* ---- Looking back ---- */

/* The node of this op that computes an input of `node`, or NULL. `node` may be NULL. */
static const onnx_node *behind(const onnx_call *call, const onnx_node *node, size_t input,
                               const char *op) {
    const onnx_node *producer =
        node ? model_producer(call->walk->model, node_input(node, input)) : NULL;
    return node_is(producer, op) ? producer : NULL;
}

static ferry_value operand(const onnx_call *call, const onnx_node *node, size_t input) {
    return call->walk->values[node->inputs[input]].tensor;
}

/* The number in an input, if the file has it as one literal; or else NaN. */
static double literal_number(const onnx_call *call, const onnx_node *node, size_t input) {
    const ferry_onnx *model = call->walk->model;
    ferry_value x = operand(call, node, input);
    if (element_count(x) != 1) {
        return NAN;
    }
    const onnx_node *source = model_producer(model, node->inputs[input]);
    bool converted = node_is(source, "Cast") || node_is(source, "CastLike");
    const onnx_tensor *tensor =
        &model->tensors.items[converted ? source->inputs[0] : node->inputs[input]];
    if (tensor->weight != ABSENT) {
        const ferry_onnx_tensor *weight = &model->weights.items[tensor->weight].info;
        return weight->trained || !weight->data ? NAN : element_real(weight->type, weight->data, 0);
    }
    bool literal =
        tensor->initializer ||
        (tensor->producer != ABSENT && node_is(&model->nodes.items[tensor->producer], "Constant"));
    const void *data = literal ? build_evaluate(x) : NULL;
    return data ? element_real(ferry_type_of(x), data, 0) : NAN;
}

/* The same for a binary node, provided that the literal adds no axis to the other input. */
static double fixed_number(const onnx_call *call, const onnx_node *node, size_t input) {
    bool fits = rank_of(operand(call, node, input)) <= rank_of(operand(call, node, 1 - input));
    return fits ? literal_number(call, node, input) : NAN;
}

/* `x`, with 1 in place of 0. */
static ferry_value away_from_zero(ferry_value x) {
    return ferry_where(is_zero(x), ferry_scalar(x, 1), x);
}

/* `y` was computed from away_from_zero(x). Where x is 0, this gives `limit` and no gradient. */
static ferry_value with_limit(ferry_value x, ferry_value y, double limit) {
    return ferry_where(is_zero(x), ferry_scalar(y, limit), y);
}

/* ---- Logarithms ---- */

static ferry_value log_add_exp(ferry_value a, ferry_value b) {
    ferry_value peak = ferry_stop_gradient(ferry_maximum(a, b));
    peak = only_where(ferry_less(ferry_abs(peak), ferry_scalar(peak, INFINITY)), peak);
    ferry_value sum = ferry_add(ferry_exp(ferry_sub(a, peak)), ferry_exp(ferry_sub(b, peak)));
    return ferry_add(peak, with_limit(sum, ferry_log(away_from_zero(sum)), -INFINITY));
}

/* The logarithm of a term of a sum, if the term is a power of a fixed base. */
static ferry_value exponent_of(const onnx_call *call, const onnx_node *sum, size_t input) {
    const onnx_node *exponential = behind(call, sum, input, "Exp");
    const onnx_node *power = behind(call, sum, input, "Pow");
    double base = power ? fixed_number(call, power, 0) : NAN;
    if (base > 0) {
        return scaled(cast_like(operand(call, power, 1), call->inputs[0]), log(base));
    }
    return exponential ? operand(call, exponential, 0) : FERRY_NONE;
}

static ferry_value log_of_sum(const onnx_call *call, const onnx_node *sum) {
    for (size_t side = 0; side < 2; side++) {
        if (fixed_number(call, sum, side) == 1) {
            ferry_value whole = call->inputs[0];
            ferry_value x = except_where(is_zero(whole), operand(call, sum, 1 - side));
            return with_limit(whole, ferry_log1p(x), -INFINITY);
        }
    }
    ferry_value a = exponent_of(call, sum, 0);
    ferry_value b = exponent_of(call, sum, 1);
    return is_given(a) && is_given(b) ? log_add_exp(a, b) : FERRY_NONE;
}

/* Each round doubles the number of terms that an element has summed. */
static ferry_value log_of_running_sum(onnx_call *call, const onnx_node *sum, ferry_value x) {
    const void *data = build_evaluate(operand(call, sum, 1));
    for (size_t i = 0; i < sum->attribute_count; i++) {
        data = sum->attributes[i]->integer ? NULL : data; /* it is exclusive or reversed */
    }
    if (!data) {
        return FERRY_NONE;
    }
    int axis = checked_axis(call, element_integer(ferry_type_of(operand(call, sum, 1)), data, 0),
                            rank_of(x));
    int64_t length = length_of(x, axis);
    for (int64_t reach = 1; reach < length && call_charge(call, 20); reach *= 2) {
        ferry_value later = log_add_exp(ferry_slice(x, axis, reach, length, 1),
                                        ferry_slice(x, axis, 0, length - reach, 1));
        x = join(ferry_slice(x, axis, 0, reach, 1), later, axis);
    }
    return x;
}

/* logsigmoid, the two halves of a cross-entropy of logits, log1p, logaddexp and logcumsumexp. Any
 * other logarithm of 0 has no gradient, since xlogy and the cross-entropies select it away. */
static ferry_value logarithm(onnx_call *call) {
    const onnx_node *sigmoid = behind(call, call->node, 0, "Sigmoid");
    if (sigmoid) {
        return ferry_neg(ferry_softplus(ferry_neg(operand(call, sigmoid, 0))));
    }
    const onnx_node *difference = behind(call, call->node, 0, "Sub");
    sigmoid = behind(call, difference, 1, "Sigmoid");
    if (sigmoid && fixed_number(call, difference, 0) == 1) {
        return ferry_neg(ferry_softplus(operand(call, sigmoid, 0)));
    }
    const onnx_node *sum = behind(call, call->node, 0, "Add");
    const onnx_node *running = behind(call, call->node, 0, "CumSum");
    const onnx_node *terms = behind(call, running, 0, "Exp");
    ferry_value y = sum     ? log_of_sum(call, sum)
                    : terms ? log_of_running_sum(call, running, operand(call, terms, 0))
                            : FERRY_NONE;
    ferry_value x = call->inputs[0];
    return is_given(y) ? y : with_limit(x, ferry_log(away_from_zero(x)), -INFINITY);
}

/* expm1 and erfc. */
static ferry_value difference(onnx_call *call) {
    const onnx_node *exponential = behind(call, call->node, 0, "Exp");
    if (exponential && fixed_number(call, call->node, 1) == 1) {
        return ferry_expm1(operand(call, exponential, 0));
    }
    const onnx_node *error = behind(call, call->node, 1, "Erf");
    return error && fixed_number(call, call->node, 0) == 1 ? ferry_erfc(operand(call, error, 0))
                                                           : FERRY_NONE;
}

/* ---- Roots, which end norms, distances and deviations ---- */

ferry_value flat_sqrt(ferry_value x) {
    return with_limit(x, ferry_sqrt(away_from_zero(x)), 0);
}

static ferry_value square_root(onnx_call *call) {
    const onnx_node *sum = behind(call, call->node, 0, "Add");
    bool has_epsilon = sum && (fixed_number(call, sum, 0) > 0 || fixed_number(call, sum, 1) > 0);
    return has_epsilon ? FERRY_NONE : flat_sqrt(call->inputs[0]);
}

static ferry_value root(onnx_call *call) {
    ferry_value x = call->inputs[0];
    double exponent = fixed_number(call, call->node, 1);
    if (!(exponent > 0 && exponent < 1)) {
        return FERRY_NONE;
    }
    return with_limit(x, ferry_pow(away_from_zero(x), cast_like(call->inputs[1], x)), 0);
}

/* ---- Quotients ---- */

static ferry_value sinc(onnx_call *call) {
    const onnx_node *sine = behind(call, call->node, 0, "Sin");
    if (!sine || sine->inputs[0] != call->node->inputs[1]) {
        return FERRY_NONE;
    }
    return with_limit(call->inputs[1], ferry_div(call->inputs[0], away_from_zero(call->inputs[1])),
                      1);
}

/* The heart of atan2. It divides by the larger of the two. */
static ferry_value angle(onnx_call *call) {
    const onnx_node *quotient = behind(call, call->node, 0, "Div");
    if (!quotient) {
        return FERRY_NONE;
    }
    ferry_value y = operand(call, quotient, 0), x = operand(call, quotient, 1);
    ferry_value zero = ferry_scalar(x, 0);
    ferry_value steep = ferry_greater(ferry_abs(y), ferry_abs(x));
    ferry_value larger = ferry_where(steep, y, x);
    ferry_value slope = ferry_div(ferry_where(steep, x, y), away_from_zero(larger));
    ferry_value turn = ferry_atan(with_limit(larger, slope, 0));
    ferry_value falls = ferry_not_equal(ferry_less(y, zero), ferry_less(x, zero));
    ferry_value upright = ferry_where(falls, ferry_scalar(x, -M_PI_2), ferry_scalar(x, M_PI_2));
    return ferry_where(steep, ferry_sub(upright, turn), turn);
}

/* ---- ReLU6 ---- */

/* A clamp passes a gradient at its bounds, and ReLU6 passes none at 0. A blank part of an image,
 * under a bias that starts as zeros, lies exactly there. */
static ferry_value bounded_relu(onnx_call *call) {
    const onnx_node *node = call->node;
    if (node->input_count != 3 || node->inputs[1] == ABSENT || literal_number(call, node, 1) != 0 ||
        literal_number(call, node, 2) != 6) {
        return FERRY_NONE;
    }
    return ferry_relu(ferry_clamp(call->inputs[0], call->inputs[1], call->inputs[2]));
}

/* ---- Attention in which a query sees no key, as the padding on the left of a row does ---- */

ferry_value softmax_or_fill(ferry_value x, ferry_value empty, double fill) {
    return ferry_where(empty, ferry_scalar(x, fill), ferry_softmax(except_where(empty, x), -1));
}

static bool is_tested_for_nan(const onnx_call *call) {
    const onnx_node *end = call->walk->model->nodes.items + call->walk->model->nodes.count;
    for (const onnx_node *node = call->node; node < end && node - call->node < NEARBY_NODES;
         node++) {
        if (node_is(node, "IsNaN") && node->inputs[0] == call->node->outputs[0]) {
            return true;
        }
    }
    return false;
}

/* Both exporters scale the queries and the keys apart, and ONNX Runtime folds that into the
 * product. */
static bool is_scaled_dot_product(const onnx_call *call, const onnx_node *sum) {
    const onnx_node *product = behind(call, sum, 0, "MatMul");
    bool scaled_apart = behind(call, product, 0, "Mul") && behind(call, product, 1, "Mul");
    return model_is_from_pytorch(call->walk->model) &&
           (scaled_apart || behind(call, sum, 0, MICROSOFT "FusedMatMul"));
}

static double lowest_number(ferry_type type) {
    return type == FERRY_F64   ? -DBL_MAX
           : type == FERRY_F32 ? -FLT_MAX
           : type == FERRY_F16 ? -65504
                               : -0x1.FEp127;
}

static ferry_value masked_softmax(onnx_call *call) {
    ferry_value x = call->inputs[0];
    const onnx_node *sum = behind(call, call->node, 0, "Add");
    if (!sum || axis_attribute(call, call->node->opset < 13 ? 1 : -1) != rank_of(x) - 1) {
        return FERRY_NONE;
    }
    bool attends = is_scaled_dot_product(call, sum) && rank_of(operand(call, sum, 1)) > 0;
    bool tested = is_tested_for_nan(call);
    if (!attends && !tested) {
        return FERRY_NONE;
    }
    /* The test follows only a mask of flags, which some exporters turn into the lowest number. */
    ferry_value mask = attends ? operand(call, sum, 1) : x;
    double hidden = attends && tested ? lowest_number(ferry_type_of(x)) : -INFINITY;
    ferry_value empty =
        ferry_less_equal(ferry_max(mask, FERRY_AXES(-1), true), ferry_scalar(x, hidden));
    if (attends && call->walk->values[sum->inputs[1]].constant &&
        element_count(mask) <= MAX_INSPECTED_MASK &&
        call->walk->constant_elements <= 8 * MAX_INSPECTED_MASK) {
        call->walk->constant_elements += (double)element_count(mask);
        const bool *any = build_evaluate(ferry_max(empty, FERRY_ALL_AXES, false));
        if (any && !*any) {
            return FERRY_NONE;
        }
    }
    return softmax_or_fill(x, empty, tested ? NAN : 0);
}

ferry_value build_idiom(onnx_call *call) {
    static const struct {
        const char *op;
        ferry_value (*build)(onnx_call *call);
    } idioms[] = {{"Log", logarithm},     {"Sub", difference},
                  {"Sqrt", square_root},  {"Pow", root},
                  {"Div", sinc},          {"Atan", angle},
                  {"Clip", bounded_relu}, {"Softmax", masked_softmax}};
    for (size_t i = 0; i < COUNT_OF(idioms); i++) {
        if (node_is(call->node, idioms[i].op) &&
            type_is(ferry_type_of(call->inputs[0]), TYPES_FLOAT)) {
            return idioms[i].build(call);
        }
    }
    return FERRY_NONE;
}
