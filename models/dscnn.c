/* A depthwise-separable network for keyword spotting, on 49 frames of 10 coefficients. */
#include "models/models.h"

static size_t list_inputs(const model_sizes *sizes, ferry_model_input *inputs) {
    (void)sizes;
    inputs[0] = (ferry_model_input){"x", FERRY_F32, FERRY_SHAPE(1, 49, 10), -1, 1};
    return 1;
}

static ferry_value unit(ferry_value x, const char *conv, const char *norm, int64_t channels,
                        ferry_window window, bool training) {
    x = ferry_conv_layer(x, conv, channels, &window, true);
    return ferry_relu(ferry_batch_norm_layer(x, norm, training));
}

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)entry;
    const model_sizes *sizes = context;
    int64_t channels = sizes->width;
    ferry_window first = FERRY_WINDOW(.size = FERRY_SHAPE(10, 4), .stride = FERRY_SHAPE(2),
                                      .padding = FERRY_SHAPE(5, 1));
    ferry_window depthwise =
        FERRY_WINDOW(.size = FERRY_SHAPE(3), .padding = FERRY_SHAPE(1), .groups = channels);
    ferry_window pointwise = FERRY_WINDOW(.size = FERRY_SHAPE(1));

    ferry_value x = unit(inputs[0], "conv", "norm", channels, first, training);
    for (int64_t block = 0; block < sizes->blocks; block++) {
        x = unit(x, in_block(block, ".depthwise").text, in_block(block, ".depthwise_norm").text,
                 channels, depthwise, training);
        x = unit(x, in_block(block, ".pointwise").text, in_block(block, ".pointwise_norm").text,
                 channels, pointwise, training);
    }
    return ferry_dense(ferry_mean(x, FERRY_AXES(2, 3), false), "head", sizes->classes);
}

const builtin dscnn_model = {.name = "dscnn",
                             .summary = "depthwise convolutions for keyword spotting, on 1x49x10",
                             .sizes = {.classes = 12, .width = 64, .blocks = 4},
                             .batch = 32,
                             .optimizer = FERRY_MOMENTUM,
                             .list_inputs = list_inputs,
                             .apply = apply};
