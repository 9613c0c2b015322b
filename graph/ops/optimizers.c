/* One step of an optimizer on one parameter. The inputs are the parameter, its gradient, the slots
 * and the learning rate; the outputs are the new parameter and slots. */
#include "graph/ops/rules.h"

#define TYPES_PARAMETER (FERRY_TYPE_BIT(FERRY_F32) | FERRY_TYPE_BIT(FERRY_F64))

static ferry_status infer_update(op_inference *inference, size_t slots) {
    const ferry_shape *shape = &inference->inputs[0].shape;
    TRY(check_same_types(inference, 0, 2 + slots));
    for (size_t index = 0; index <= slots; index++) {
        TRY(check_shape(inference, 1 + index, index ? "slot" : "gradient", shape));
        TRY(infer_output(inference, index, shape));
    }
    TRY(check_type(inference, 2 + slots, "learning rate", FERRY_TYPE_BIT(FERRY_F32)));
    return check_shape(inference, 2 + slots, "learning rate", &FERRY_SCALAR);
}

static ferry_value decayed_gradient(const op_call *call, double weight_decay) {
    return weight_decay != 0 ? ferry_add(call->inputs[1], scaled(call->inputs[0], weight_decay))
                             : call->inputs[1];
}

static ferry_value descend(ferry_value parameter, ferry_value rate, ferry_value direction) {
    return ferry_sub(parameter, ferry_mul(ferry_cast(rate, ferry_type_of(parameter)), direction));
}

static ferry_status infer_sgd(op_inference *inference) {
    return infer_update(inference, 0);
}

static void decompose_sgd(op_call *call) {
    call->outputs[0] = descend(call->inputs[0], call->inputs[2],
                               decayed_gradient(call, REAL_OF(call, "weight_decay")));
}

const op_descriptor op_sgd = {
    .name = "sgd",
    .summary = "(p, g, rate) -> p - rate * (g + `weight_decay` * p). The rate is an f32 scalar, "
               "as for every optimizer.",
    .input_count = 3,
    .attributes = {A_REAL_IN("weight_decay", RANGE_NOT_NEGATIVE)},
    .types = TYPES_PARAMETER,
    .traits = OP_UPDATE,
    .overwrites = {1},
    .infer = infer_sgd,
    .axes = axes_aligned,
    .decompose = decompose_sgd,
    .reference = reference_sgd,
    .tolerance = TOLERANCE_ROUNDING,
};

static ferry_status infer_momentum(op_inference *inference) {
    return infer_update(inference, 1);
}

static void decompose_momentum(op_call *call) {
    double momentum = REAL_OF(call, "momentum");
    ferry_value gradient = decayed_gradient(call, REAL_OF(call, "weight_decay"));
    ferry_value velocity = ferry_add(scaled(call->inputs[2], momentum), gradient);
    ferry_value direction =
        INTEGER_OF(call, "nesterov") ? ferry_add(gradient, scaled(velocity, momentum)) : velocity;
    call->outputs[0] = descend(call->inputs[0], call->inputs[3], direction);
    call->outputs[1] = velocity;
}

const op_descriptor op_momentum = {
    .name = "momentum",
    .aliases = "merged_momentum",
    .summary = "(p, g, v, rate) -> (p', v'). With d = g + `weight_decay` * p: v' = `momentum` * "
               "v + d, and p' = p - rate * v', or with `nesterov` p - rate * (d + `momentum` * "
               "v').",
    .input_count = 4,
    .extra_outputs = 1,
    .attributes = {A_REAL_IN("momentum", RANGE_NOT_NEGATIVE), A_FLAG("nesterov"),
                   A_REAL_IN("weight_decay", RANGE_NOT_NEGATIVE)},
    .types = TYPES_PARAMETER,
    .traits = OP_UPDATE,
    .overwrites = {1, 3},
    .infer = infer_momentum,
    .axes = axes_aligned,
    .decompose = decompose_momentum,
    .reference = reference_momentum,
    .tolerance = TOLERANCE_ROUNDING,
};

static ferry_status infer_adam(op_inference *inference) {
    TRY(check_type(inference, 5, "step", FERRY_TYPE_BIT(FERRY_I64)));
    TRY(check_shape(inference, 5, "step", &FERRY_SCALAR));
    return infer_update(inference, 2);
}

static ferry_value moving_average(ferry_value average, double beta, ferry_value sample) {
    ferry_value kept = scaled(average, beta);
    return ferry_add(kept, scaled(sample, 1 - beta));
}

/* Divides by 1 - beta^step. In f32 that difference would lose three digits, which expm1 keeps. */
static ferry_value unbiased(ferry_value average, double beta, ferry_value step) {
    return ferry_div(average, ferry_neg(ferry_expm1(scaled(step, log(beta)))));
}

static void build_adam(op_call *call, ferry_value parameter, ferry_value gradient) {
    double beta1 = REAL_OF(call, "beta1"), beta2 = REAL_OF(call, "beta2");
    ferry_value step = ferry_cast(call->inputs[5], ferry_type_of(parameter));
    ferry_value mean = moving_average(call->inputs[2], beta1, gradient);
    ferry_value variance = moving_average(call->inputs[3], beta2, ferry_mul(gradient, gradient));
    ferry_value spread =
        plus(ferry_sqrt(unbiased(variance, beta2, step)), REAL_OF(call, "epsilon"));
    call->outputs[0] =
        descend(parameter, call->inputs[4], ferry_div(unbiased(mean, beta1, step), spread));
    call->outputs[1] = mean;
    call->outputs[2] = variance;
}

static void decompose_adam(op_call *call) {
    build_adam(call, call->inputs[0], decayed_gradient(call, REAL_OF(call, "weight_decay")));
}

const op_descriptor op_adam = {
    .name = "adam",
    .aliases = "merged_adam fused_adam",
    .summary = "(p, g, m, v, rate, t) -> (p', m', v'), where t is an i64 scalar that counts from "
               "1. With d = g + `weight_decay` * p: m' = `beta1` * m + (1 - `beta1`) * d, v' = "
               "`beta2` * v + (1 - `beta2`) * d^2, and p' = p - rate * m' / (1 - `beta1`^t) / "
               "(sqrt(v' / (1 - `beta2`^t)) + `epsilon`).",
    .input_count = 6,
    .extra_outputs = 2,
    .attributes = {A_REAL_IN("beta1", RANGE_BELOW_ONE), A_REAL_IN("beta2", RANGE_BELOW_ONE),
                   A_REAL_IN("epsilon", RANGE_NOT_NEGATIVE),
                   A_REAL_IN("weight_decay", RANGE_NOT_NEGATIVE)},
    .types = TYPES_PARAMETER,
    .traits = OP_UPDATE,
    .overwrites = {1, 3, 4},
    .infer = infer_adam,
    .axes = axes_aligned,
    .decompose = decompose_adam,
    .reference = reference_adam,
    .tolerance = TOLERANCE_ROUNDING,
};

static void decompose_adamw(op_call *call) {
    ferry_value parameter = call->inputs[0];
    double weight_decay = REAL_OF(call, "weight_decay");
    if (weight_decay != 0) {
        parameter = descend(parameter, call->inputs[4], scaled(parameter, weight_decay));
    }
    build_adam(call, parameter, call->inputs[1]);
}

const op_descriptor op_adamw = {
    .name = "adamw",
    .summary = "(p, g, m, v, rate, t) -> as `adam`, but d = g, and p is first multiplied by 1 - "
               "rate * `weight_decay`.",
    .input_count = 6,
    .extra_outputs = 2,
    .attributes = {A_REAL_IN("beta1", RANGE_BELOW_ONE), A_REAL_IN("beta2", RANGE_BELOW_ONE),
                   A_REAL_IN("epsilon", RANGE_NOT_NEGATIVE),
                   A_REAL_IN("weight_decay", RANGE_NOT_NEGATIVE)},
    .types = TYPES_PARAMETER,
    .traits = OP_UPDATE,
    .overwrites = {1, 3, 4},
    .infer = infer_adam,
    .axes = axes_aligned,
    .decompose = decompose_adamw,
    .reference = reference_adamw,
    .tolerance = TOLERANCE_ROUNDING,
};

const op_descriptor *const optimizer_ops[] = {
    &op_sgd, &op_momentum, &op_adam, &op_adamw, NULL,
};
