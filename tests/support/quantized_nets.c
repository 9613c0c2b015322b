#include "tests/support/quantized_nets.h"

#include "tests/support/nets.h"

#include <math.h>

enum {
    BATCH = 2,
    CLASSES = 3,
    MOST_CHANNELS = 8,
    LONGEST_SIDE = 7,
    MOST_IMAGE = BATCH * MOST_CHANNELS * LONGEST_SIDE * LONGEST_SIDE,
    MOST_WEIGHTS = MOST_CHANNELS * MOST_CHANNELS * 9
};

/* What a tensor stands for, and the scale of the levels that it came from. */
typedef struct tensor {
    ferry_value real;
    float scale;
} tensor;

typedef struct builder {
    quantized_net *net;
    ferry_entry *entry;
    dice *dice;
    ferry_type type; /* of activations */
    bool live;       /* the next weight is written in each step */
} builder;

static tensor requantize(const builder *builder, ferry_value x, float step) {
    float scale = step * (float)(8 + roll(builder->dice, 8)) / 8;
    ferry_value scales = ferry_constant(builder->entry, FERRY_F32, FERRY_SCALAR, &scale);
    ferry_value zero =
        ferry_full(builder->entry, builder->type, FERRY_SCALAR,
                   (builder->type == FERRY_U8 ? 108 : -20) + roll(builder->dice, 40));
    ferry_value levels = ferry_quantize(x, scales, zero, 0, 0, 0);
    return (tensor){ferry_dequantize(levels, scales, zero, 0, 0, false), scale};
}

static void roll_levels(dice *dice, int8_t *levels, size_t count) {
    for (size_t at = 0; at < count; at++) {
        levels[at] = (int8_t)(roll(dice, 255) - 127);
    }
}

/* Gives the weight, and then the bias. */
static void make_weights(builder *builder, tensor x, ferry_shape shape, ferry_value made[2]) {
    ferry_entry *entry = builder->entry;
    int64_t outputs = shape.dims[0], count = ferry_shape_count(&shape);
    int8_t levels[MOST_WEIGHTS];
    int32_t bias[MOST_CHANNELS];
    float scales[MOST_CHANNELS], bias_scales[MOST_CHANNELS];
    roll_levels(builder->dice, levels, (size_t)count);
    for (int64_t at = 0; at < outputs; at++) {
        scales[at] =
            (float)(8 + roll(builder->dice, 8)) / 900 / sqrtf((float)count / (float)outputs);
        bias_scales[at] = x.scale * scales[at];
        bias[at] = roll(builder->dice, 2000) - 1000;
    }
    ferry_value w = ferry_state(entry, numbered("w", builder->net->weight_count++, "").text,
                                FERRY_I8, shape, FERRY_DATA(levels));
    if (builder->live) {
        ferry_assign(w, ferry_neg(w));
    }
    builder->live = false;
    ferry_shape list = FERRY_SHAPE(outputs), each = roll(builder->dice, 3) ? list : FERRY_SCALAR;
    made[0] = ferry_dequantize(w, ferry_constant(entry, FERRY_F32, each, scales), FERRY_NONE, 0, 0,
                               false);
    made[1] = ferry_dequantize(ferry_constant(entry, FERRY_I32, list, bias),
                               ferry_constant(entry, FERRY_F32, each, bias_scales), FERRY_NONE, 0,
                               0, false);
}

static tensor convolve(builder *builder, tensor x, bool keeps_shape) {
    dice *dice = builder->dice;
    int64_t channels = ferry_shape_of(x.real).dims[1], size = 1 + 2 * roll(dice, 2);
    int64_t groups = roll(dice, 3) ? 1 : channels;
    int64_t outputs = keeps_shape || groups > 1 ? channels : 2 + roll(dice, MOST_CHANNELS - 1);
    int64_t stride = keeps_shape ? 1 : 1 + roll(dice, 2);
    ferry_value weights[2];
    make_weights(builder, x, FERRY_SHAPE(outputs, channels / groups, size, size), weights);
    ferry_value y = ferry_conv(x.real, weights[0], weights[1],
                               &FERRY_WINDOW(.stride = FERRY_SHAPE(stride),
                                             .padding = FERRY_SHAPE(size / 2), .groups = groups));
    return requantize(builder, roll(dice, 2) ? ferry_relu(y) : y, 0.02F);
}

static tensor add_block(builder *builder, tensor x) {
    int kind = roll(builder->dice, 4);
    if (kind == 0) {
        return requantize(builder, ferry_add(x.real, convolve(builder, x, true).real), 0.03F);
    }
    if (kind == 1) {
        x.real =
            ferry_max_pool(x.real, &FERRY_WINDOW(.size = FERRY_SHAPE(3), .stride = FERRY_SHAPE(2),
                                                 .padding = FERRY_SHAPE(1)));
    }
    return convolve(builder, x, false);
}

quantized_net quantized_net_create(uint64_t seed, unsigned obstacles) {
    quantized_net net = {ferry_program_create(seed, NULL), {seed, 0}, 0, 0, 0};
    dice *dice = &net.dice;
    ferry_entry *entry = ferry_entry_create(net.program, "train");
    builder builder = {&net, entry, dice, roll(dice, 2) ? FERRY_U8 : FERRY_I8, false};
    ferry_shape shape = {4, {BATCH}};
    for (int axis = 1; axis < shape.rank; axis++) {
        shape.dims[axis] = 2 + roll(dice, LONGEST_SIDE - 1);
    }
    net.image_count = (size_t)ferry_shape_count(&shape);
    ferry_value image = ferry_input(entry, "image", FERRY_F32, shape);
    image =
        obstacles & NET_TRAINED_STEM ? ferry_mul(image, scalar_parameter(entry, "gain", 1)) : image;
    tensor x = convolve(&builder, requantize(&builder, image, 0.02F), false);
    for (int count = 1 + roll(dice, 4), odd = roll(dice, count), at = 0; at < count; at++) {
        builder.live = at == odd && obstacles & NET_LIVE_WEIGHT;
        x = at == odd && obstacles & NET_FLOAT_OP ? requantize(&builder, ferry_tanh(x.real), 0.01F)
                                                  : x;
        x = add_block(&builder, x);
    }
    x = requantize(&builder, ferry_mean(x.real, (ferry_axes){2, {2, 3}}, false), 0.02F);
    if (roll(dice, 2)) {
        ferry_value weights[2];
        make_weights(&builder, x, FERRY_SHAPE(MOST_CHANNELS, ferry_shape_of(x.real).dims[1]),
                     weights);
        x = requantize(&builder, ferry_linear(x.real, weights[0], weights[1]), 0.02F);
    }
    net.feature_count = (size_t)(BATCH * ferry_shape_of(x.real).dims[1]);
    ferry_value labels = ferry_input(entry, "labels", FERRY_I64, FERRY_SHAPE(BATCH));
    ferry_value loss = ferry_cross_entropy(ferry_dense(x.real, "head", CLASSES), labels);
    ferry_output(loss, "loss");
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.05);
    ferry_minimize(loss, &optimizer);
    return net;
}

static dice dice_for(const quantized_net *net, int turn) {
    return (dice){net->dice.seed, (uint64_t)(turn + 1) << 32};
}

float quantized_net_step(const quantized_net *net, ferry_executor *executor, int turn) {
    dice dice = dice_for(net, turn);
    float image[MOST_IMAGE], loss = 0;
    for (size_t at = 0; at < net->image_count; at++) {
        image[at] = (float)roll(&dice, 400) / 100 - 2;
    }
    int64_t labels[BATCH] = {turn % CLASSES, roll(&dice, CLASSES)};
    ferry_feed feeds[] = {{"image", image, net->image_count * sizeof *image},
                          {"labels", labels, sizeof labels}};
    ASSERT_OK(ferry_run(executor, "train", feeds, 2, &(ferry_fetch){"loss", &loss, sizeof loss}, 1,
                        &error));
    return loss;
}

void quantized_net_rewrite(const quantized_net *net, ferry_executor *executor, int turn) {
    dice dice = dice_for(net, turn);
    layer_name name = numbered("w", roll(&dice, net->weight_count), "");
    size_t at = 0;
    while (strcmp(ferry_executor_state(executor, at)->name, name.text) != 0) {
        at++;
    }
    int8_t levels[MOST_WEIGHTS];
    size_t size = ferry_executor_state(executor, at)->size;
    roll_levels(&dice, levels, size);
    ASSERT_OK(ferry_write_state(executor, name.text, levels, size, &error));
}

share quantized_share(const ferry_executor *executor, const char *device) {
    const ferry_report *report = ferry_executor_report(executor, "train");
    share share = {0};
    for (const ferry_op_report *const *op = report->ops; *op; op++) {
        if (strncmp((*op)->op, "quantized_", strlen("quantized_")) == 0) {
            *(strcmp((*op)->device, device) == 0 ? &share.ops : &share.elsewhere) += 1;
        }
    }
    for (const ferry_region_report *const *region = report->regions; *region; region++) {
        share.launches += strcmp((*region)->device, device) == 0;
    }
    return share;
}
