/* The optimizers: one step on one parameter. All that Ferry knows of each is here. */
#include "graph/ops/rules.h"

static ferry_status infer_update(op_inference *inference) {
    const ferry_shape *shape = &inference->inputs[0].shape;
    size_t slots = inference->op->extra_outputs, rate = 2 + slots;
    TRY(check_same_types(inference, 0, rate));
    for (size_t index = 0; index <= slots; index++) {
        TRY(check_shape(inference, 1 + index, index ? "slot" : "gradient", shape));
        TRY(infer_output(inference, index, shape));
    }
    for (size_t index = rate; index < inference->input_count; index++) {
        const char *noun = index == rate ? "learning rate" : "step";
        TRY(check_type(inference, index, noun,
                       FERRY_TYPE_BIT(index == rate ? FERRY_F32 : FERRY_I64)));
        TRY(check_shape(inference, index, noun, &FERRY_SCALAR));
    }
    return FERRY_OK;
}

/* It keeps so many tensors beside each parameter, and may also take the step's number. */
#define UPDATE(slot_count, counts_steps)                                                           \
    .input_count = 3 + (slot_count) + (counts_steps), .extra_outputs = (slot_count),               \
    .types = FERRY_TYPE_BIT(FERRY_F32) | FERRY_TYPE_BIT(FERRY_F64), .traits = OP_UPDATE,           \
    .overwrites = {1, 3, 4, 5}, .infer = infer_update, .axes = axes_aligned,                       \
    .tolerance = TOLERANCE_ROUNDING

/* Each attribute is the member of ferry_optimizer that has its name. */
#define SETTING(word, allowed, value)                                                              \
    { (word), FERRY_ATTRIBUTE_REAL, (allowed), (value) }
#define MOMENTUM(value) SETTING("momentum", RANGE_NOT_NEGATIVE, value)
#define BETA1(value) SETTING("beta1", RANGE_BELOW_ONE, value)
#define BETA2(value) SETTING("beta2", RANGE_BELOW_ONE, value)
#define EPSILON(value) SETTING("epsilon", RANGE_NOT_NEGATIVE, value)
#define WEIGHT_DECAY SETTING("weight_decay", RANGE_NOT_NEGATIVE, 0)

/* The two kinds of weight decay. */
#define DECAY_GRADIENT "g = weight_decay ? g + p * weight_decay : g; "
#define DECAY_PARAMETER "p = weight_decay ? p * (1 - rate * weight_decay) : p; "

static const op_descriptor op_sgd = {
    .name = "sgd",
    .formula = "(p, g, rate) -> " DECAY_GRADIENT "p - g * rate",
    .summary = "The rate is an f32 scalar, as for every optimizer.",
    UPDATE(0, false),
    .attributes = {WEIGHT_DECAY},
    .learning_rate = 0.01,
};

static const op_descriptor op_momentum = {
    .name = "momentum",
    .paddle = "merged_momentum",
    .formula = "(p, g, v, rate) -> " DECAY_GRADIENT "v' = v * momentum + g; "
               "p - rate * (nesterov ? g + momentum * v' : v'), v'",
    UPDATE(1, false),
    .slots = {"velocity"},
    .attributes = {MOMENTUM(0.9), A_FLAG("nesterov"), WEIGHT_DECAY},
    .learning_rate = 0.01,
};

/* In f32, 1 - beta^t would lose three digits, which expm1 keeps. */
#define ADAM_STEP                                                                                  \
    "m' = beta1 * m + g * (1 - beta1); "                                                           \
    "v' = beta2 * v + g * g * (1 - beta2); "                                                       \
    "c1 = -expm1(t * log(beta1)); "                                                                \
    "c2 = -expm1(t * log(beta2)); "                                                                \
    "p - rate / c1 * (m' / (sqrt(v') * rsqrt(c2) + epsilon)), m', v'"

static const op_descriptor op_adam = {
    .name = "adam",
    .paddle = "merged_adam fused_adam",
    .formula = "(p, g, m, v, rate, t) -> " DECAY_GRADIENT ADAM_STEP,
    .summary = "The step t is an i64 scalar that counts from 1, so c1 is 1 - `beta1`^t.",
    UPDATE(2, true),
    .slots = {"mean", "variance"},
    .attributes = {BETA1(0.9), BETA2(0.999), EPSILON(1e-8), WEIGHT_DECAY},
    .learning_rate = 0.001,
};

static const op_descriptor op_adamw = {
    .name = "adamw",
    .formula = "(p, g, m, v, rate, t) -> " DECAY_PARAMETER ADAM_STEP,
    UPDATE(2, true),
    .slots = {"mean", "variance"},
    .attributes = {BETA1(0.9), BETA2(0.999), EPSILON(1e-8), WEIGHT_DECAY},
    .learning_rate = 0.001,
};

static const op_descriptor op_lion = {
    .name = "lion",
    .formula = "(p, g, m, rate) -> " DECAY_PARAMETER
               "p - rate * sign(beta1 * m + g * (1 - beta1)), beta2 * m + g * (1 - beta2)",
    UPDATE(1, false),
    .slots = {"mean"},
    .attributes = {BETA1(0.9), BETA2(0.99), WEIGHT_DECAY},
    .learning_rate = 0.0001,
};

static const op_descriptor op_rmsprop = {
    .name = "rmsprop",
    .formula = "(p, g, v, rate) -> " DECAY_GRADIENT "v' = beta2 * v + g * g * (1 - beta2); "
               "p - rate * (g / (sqrt(v') + epsilon)), v'",
    .summary = "PyTorch calls `beta2` alpha.",
    UPDATE(1, false),
    .slots = {"variance"},
    .attributes = {BETA2(0.99), EPSILON(1e-8), WEIGHT_DECAY},
    .learning_rate = 0.01,
};

const op_descriptor *const optimizer_ops[] = {
    [FERRY_SGD] = &op_sgd,
    [FERRY_MOMENTUM] = &op_momentum,
    [FERRY_ADAM] = &op_adam,
    [FERRY_ADAMW] = &op_adamw,
    [FERRY_LION] = &op_lion,
    [FERRY_RMSPROP] = &op_rmsprop,
    NULL,
};
