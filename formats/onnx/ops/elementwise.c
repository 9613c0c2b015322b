/* Arithmetic, comparisons, casts and activations. */
#include "formats/onnx/marks.h"
#include "formats/onnx/ops/table.h"

#include <inttypes.h>
#include <math.h>

static ferry_value identity(ferry_value x) {
    return x;
}

static ferry_value reciprocal(ferry_value x) {
    return ferry_div(ferry_scalar(x, 1), x);
}

static ferry_value tangent(ferry_value x) {
    return ferry_div(ferry_sin(x), ferry_cos(x));
}

static ferry_value hyperbolic_sine(ferry_value x) {
    return times(ferry_sub(ferry_expm1(x), ferry_expm1(ferry_neg(x))), 0.5);
}

static ferry_value hyperbolic_cosine(ferry_value x) {
    return times(ferry_add(ferry_exp(x), ferry_exp(ferry_neg(x))), 0.5);
}

static ferry_value softsign(ferry_value x) {
    return ferry_div(x, plus(ferry_abs(x), 1));
}

static ferry_value mish(ferry_value x) {
    return ferry_mul(x, ferry_tanh(ferry_softplus(x)));
}

static ferry_value ramp(ferry_value x, double slope, double offset) {
    return ferry_clamp(plus(times(x, slope), offset), ferry_scalar(x, 0), ferry_scalar(x, 1));
}

static ferry_value hard_swish(ferry_value x) {
    return ferry_mul(x, ramp(x, 1.0 / 6, 0.5));
}

static ferry_value above(ferry_value x, double threshold) {
    return ferry_greater(x, ferry_scalar(x, threshold));
}

static ferry_value parametric_relu(ferry_value x, ferry_value slope) {
    return ferry_where(above(x, 0), x, ferry_mul(x, slope));
}

static void hard_sigmoid(onnx_call *call) {
    call->outputs[0] = ramp(call->inputs[0], real_attribute(call, "alpha", 0.2),
                            real_attribute(call, "beta", 0.5));
}

static void leaky_relu(onnx_call *call) {
    call->outputs[0] = ferry_leaky_relu(call->inputs[0], real_attribute(call, "alpha", 0.01));
}

static void thresholded_relu(onnx_call *call) {
    ferry_value x = call->inputs[0];
    ferry_value kept = above(x, real_attribute(call, "alpha", 1));
    call->outputs[0] = ferry_where(kept, x, ferry_scalar(x, 0));
}

static void elu(onnx_call *call) {
    call->outputs[0] = ferry_elu(call->inputs[0], real_attribute(call, "alpha", 1));
}

static void selu(onnx_call *call) {
    ferry_value y = ferry_elu(call->inputs[0], real_attribute(call, "alpha", 1.67326319217681885));
    call->outputs[0] = times(y, real_attribute(call, "gamma", 1.05070102214813232));
}

static void celu(onnx_call *call) {
    double alpha = real_attribute(call, "alpha", 1);
    if (call_require(call, alpha > 0, "alpha must be positive")) {
        call->outputs[0] = times(ferry_elu(times(call->inputs[0], 1 / alpha), 1), alpha);
    }
}

static void gelu(onnx_call *call) {
    bool approximate = choice_attribute(call, "approximate", "none tanh");
    call->outputs[0] = (approximate ? ferry_gelu_tanh : ferry_gelu)(call->inputs[0]);
}

static void swish(onnx_call *call) {
    ferry_value x = call->inputs[0];
    double alpha = real_attribute(call, "alpha", 1);
    call->outputs[0] = alpha == 1 ? ferry_silu(x) : ferry_mul(x, ferry_sigmoid(times(x, alpha)));
}

static void shrink(onnx_call *call) {
    ferry_value x = call->inputs[0];
    double limit = real_attribute(call, "lambd", 0.5);
    double bias = real_attribute(call, "bias", 0);
    call_require(call, type_is(ferry_type_of(x), TYPES_FLOAT), "Ferry shrinks only floats");
    ferry_value high = ferry_where(above(x, limit), plus(x, -bias), ferry_scalar(x, 0));
    call->outputs[0] = ferry_where(ferry_less(x, ferry_scalar(x, -limit)), plus(x, bias), high);
}

static ferry_value bound(onnx_call *call, const char *name, size_t input) {
    const Onnx__Attribute *attribute = find_attribute(call, name, KIND_REAL);
    return attribute ? ferry_scalar(call->inputs[0], attribute->real) : call->inputs[input];
}

static void clip(onnx_call *call) {
    call->outputs[0] = ferry_clamp(call->inputs[0], bound(call, "min", 1), bound(call, "max", 2));
}

static void power(onnx_call *call) {
    ferry_value base = call->inputs[0];
    ferry_value exponent = call->inputs[1];
    double fixed = call_may_inspect(call, 1) && rank_of(exponent) == 0 ? real_input(call, 1, 0) : 0;
    if (fixed == 2 || fixed == 3) {
        /* Norms and GELU are exported with these, and products are many times faster. */
        ferry_value square = ferry_mul(base, base);
        call->outputs[0] = fixed == 2 ? square : ferry_mul(square, base);
        return;
    }
    ferry_type type = ferry_type_of(base);
    if (!type_is(type, TYPES_FLOAT) && type_is(ferry_type_of(exponent), TYPES_FLOAT)) {
        type = FERRY_F64;
    }
    call->outputs[0] =
        cast_like(ferry_pow(ferry_cast(base, type), ferry_cast(exponent, type)), base);
}

static void modulo(onnx_call *call) {
    bool truncated = flag_attribute(call, "fmod", false);
    call->outputs[0] = (truncated ? ferry_fmod : ferry_mod)(call->inputs[0], call->inputs[1]);
}

static void mean(onnx_call *call) {
    ferry_value sum = call->inputs[0];
    for (size_t i = 1; i < call->node->input_count; i++) {
        sum = ferry_add(sum, call->inputs[i]);
    }
    call->outputs[0] = ferry_div(sum, ferry_scalar(sum, (double)call->node->input_count));
}

static void is_infinite(onnx_call *call) {
    ferry_value x = call->inputs[0];
    bool negative = flag_attribute(call, "detect_negative", true);
    bool positive = flag_attribute(call, "detect_positive", true);
    ferry_value sought = ferry_scalar(x, positive ? INFINITY : negative ? -INFINITY : NAN);
    call->outputs[0] = ferry_equal(negative && positive ? ferry_abs(x) : x, sought);
}

static void where(onnx_call *call) {
    call->outputs[0] = ferry_where(call->inputs[0], call->inputs[1], call->inputs[2]);
}

/* "saturate" and "round_mode" concern only 8-bit floats, which are refused. */
static void cast(onnx_call *call) {
    call_require(call, node_attribute(call->node, "to"), "it has no attribute 'to'");
    call->outputs[0] = ferry_cast(call->inputs[0], type_attribute(call, "to", FERRY_F32));
}

static void cast_to_second(onnx_call *call) {
    call->outputs[0] = cast_like(call->inputs[0], call->inputs[1]);
}

static void dropout(onnx_call *call) {
    ferry_value x = call->inputs[0];
    double ratio = real_input(call, 1, 0.5);
    ferry_type mask_type = call->node->opset < 10 ? ferry_type_of(x) : FERRY_BOOL;
    ferry_value ones = ferry_broadcast(ferry_scalar(x, 1), ferry_shape_of(x));
    bool marked =
        call->walk->mode == FERRY_ONNX_TRAINING && mark_of_node(call->node->source, MARK_TRAINING);
    if ((integer_input(call, 2, 0) || marked) && ratio != 0 &&
        call->walk->mode != FERRY_ONNX_EVALUATION) {
        call_require(call, !node_attribute(call->node, "seed"),
                     "it has a seed of its own, but masks come from the program's seed");
        /* Checkpoints resume with the masks of this name, its last part included. */
        const char *name = zone_format(call->walk->zone, "%s/%d/0", call->node->name,
                                       (int)(call->node - call->walk->model->nodes.items));
        if (name && call->node->guard != ABSENT && call->walk->passes > 0) {
            name = zone_format(call->walk->zone, "%s/%" PRId64, name, call->walk->passes);
        }
        if (!call_ok(call)) {
            return;
        }
        x = ferry_dropout(x, name, ratio);
        ones = call_wants(call, 1) ? above(ferry_dropout(ones, name, ratio), 0) : ones;
    }
    call->outputs[0] = x;
    call->outputs[1] = call_wants(call, 1) ? ferry_cast(ones, mask_type) : FERRY_NONE;
}

const onnx_op onnx_elementwise_ops[] = {
    {"Abs", 1, 1, .unary = ferry_abs},
    {"Acos", 1, 1, .unary = ferry_acos},
    {"Acosh", 1, 1, .unary = ferry_acosh},
    {"Add", 2, 2, .binary = ferry_add},
    {"And", 2, 2, .binary = ferry_logical_and},
    {"Asin", 1, 1, .unary = ferry_asin},
    {"Asinh", 1, 1, .unary = ferry_asinh},
    {"Atan", 1, 1, .unary = ferry_atan},
    {"Atanh", 1, 1, .unary = ferry_atanh},
    {"Cast", 1, 1, cast, "to saturate round_mode", .since = 6},
    {"CastLike", 2, 2, cast_to_second, "saturate round_mode", .shape_only = INPUT_BIT(1)},
    {"Ceil", 1, 1, .unary = ferry_ceil},
    {"Celu", 1, 1, celu, .attributes = "alpha"},
    {"Clip", 1, 3, clip, .attributes = "min max"},
    {"Cos", 1, 1, .unary = ferry_cos},
    {"Cosh", 1, 1, .unary = hyperbolic_cosine},
    {"Div", 2, 2, .binary = ferry_div},
    {"Dropout", 1, 3, dropout, "ratio seed", .since = 7, .extra_outputs = 1,
     .deciding = INPUT_BIT(1) | INPUT_BIT(2), .costly = true},
    {"Elu", 1, 1, elu, .attributes = "alpha"},
    {"Equal", 2, 2, .binary = ferry_equal},
    {"Erf", 1, 1, .unary = ferry_erf},
    {"Erfc", 1, 1, .unary = ferry_erfc}, /* not ONNX's, but tf2onnx writes it */
    {"Exp", 1, 1, .unary = ferry_exp},
    {"Floor", 1, 1, .unary = ferry_floor},
    {"Gelu", 1, 1, gelu, .attributes = "approximate"},
    {"Greater", 2, 2, .binary = ferry_greater},
    {"GreaterOrEqual", 2, 2, .binary = ferry_greater_equal},
    {"HardSigmoid", 1, 1, hard_sigmoid, .attributes = "alpha beta"},
    {"HardSwish", 1, 1, .unary = hard_swish},
    {"Identity", 1, 1, .unary = identity},
    {"IsInf", 1, 1, is_infinite, .attributes = "detect_negative detect_positive"},
    {"IsNaN", 1, 1, .unary = ferry_is_nan},
    {"LeakyRelu", 1, 1, leaky_relu, .attributes = "alpha"},
    {"Less", 2, 2, .binary = ferry_less},
    {"LessOrEqual", 2, 2, .binary = ferry_less_equal},
    {"Log", 1, 1, .unary = ferry_log},
    {"Max", 1, MANY, .binary = ferry_maximum},
    {"Mean", 1, MANY, .build = mean},
    {"Min", 1, MANY, .binary = ferry_minimum},
    {"Mish", 1, 1, .unary = mish},
    {"Mod", 2, 2, modulo, .attributes = "fmod"},
    {"Mul", 2, 2, .binary = ferry_mul},
    {"Neg", 1, 1, .unary = ferry_neg},
    {"Not", 1, 1, .unary = ferry_logical_not},
    {"Or", 2, 2, .binary = ferry_logical_or},
    {"PRelu", 2, 2, .binary = parametric_relu, .since = 7},
    {"Pow", 2, 2, .build = power},
    {"Reciprocal", 1, 1, .unary = reciprocal},
    {"Relu", 1, 1, .unary = ferry_relu},
    {"Round", 1, 1, .unary = ferry_round},
    {"Selu", 1, 1, selu, "alpha gamma", .since = 6},
    {"Shrink", 1, 1, shrink, .attributes = "bias lambd"},
    {"Sigmoid", 1, 1, .unary = ferry_sigmoid},
    {"Sign", 1, 1, .unary = ferry_sign},
    {"Sin", 1, 1, .unary = ferry_sin},
    {"Sinh", 1, 1, .unary = hyperbolic_sine},
    {"Softplus", 1, 1, .unary = ferry_softplus},
    {"Softsign", 1, 1, .unary = softsign},
    {"Sqrt", 1, 1, .unary = ferry_sqrt},
    {"Sub", 2, 2, .binary = ferry_sub},
    {"Sum", 1, MANY, .binary = ferry_add},
    {"Swish", 1, 1, swish, .attributes = "alpha"},
    {"Tan", 1, 1, .unary = tangent},
    {"Tanh", 1, 1, .unary = ferry_tanh},
    {"ThresholdedRelu", 1, 1, thresholded_relu, .attributes = "alpha"},
    {"Where", 3, 3, .build = where},
    {"Xor", 2, 2, .binary = ferry_not_equal},
    {0}};
