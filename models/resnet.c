/* A residual network for 32x32 images. Each stage after the first halves the image and doubles the
 * channels, so its first block needs a 1x1 convolution for a shortcut. */
#include "models/models.h"

enum {
    STAGES = 3
};

static size_t list_inputs(const model_sizes *sizes, ferry_model_input *inputs) {
    inputs[0] =
        (ferry_model_input){"x", FERRY_F32, FERRY_SHAPE(3, sizes->length, sizes->length), 0, 1};
    return 1;
}

static ferry_value convolve(ferry_value x, const char *name, int64_t channels, int64_t size,
                            int64_t stride) {
    ferry_window window = FERRY_WINDOW(.size = FERRY_SHAPE(size), .stride = FERRY_SHAPE(stride),
                                       .padding = FERRY_SHAPE(size / 2));
    return ferry_conv_layer(x, name, channels, &window, false);
}

static ferry_value add_block(ferry_value x, int64_t block, int64_t channels, int64_t stride,
                             bool training) {
    ferry_value y = convolve(x, in_block(block, ".conv1").text, channels, 3, stride);
    y = ferry_relu(ferry_batch_norm_layer(y, in_block(block, ".norm1").text, training));
    y = convolve(y, in_block(block, ".conv2").text, channels, 3, 1);
    y = ferry_batch_norm_layer(y, in_block(block, ".norm2").text, training);
    if (stride != 1) {
        x = convolve(x, in_block(block, ".shortcut").text, channels, 1, stride);
        x = ferry_batch_norm_layer(x, in_block(block, ".shortcut_norm").text, training);
    }
    return ferry_relu(ferry_add(y, x));
}

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)entry;
    const model_sizes *sizes = context;
    ferry_value x = convolve(inputs[0], "conv", sizes->width, 3, 1);
    x = ferry_relu(ferry_batch_norm_layer(x, "norm", training));
    for (int64_t block = 0; block < STAGES * sizes->blocks; block++) {
        int64_t stage = block / sizes->blocks;
        int64_t stride = stage > 0 && block % sizes->blocks == 0 ? 2 : 1;
        x = add_block(x, block, sizes->width << stage, stride, training);
    }
    return ferry_dense(ferry_mean(x, FERRY_AXES(2, 3), false), "head", sizes->classes);
}

const builtin resnet_model = {.name = "resnet",
                              .summary = "a residual network of eight layers, on 3x32x32",
                              .sizes = {.classes = 10, .width = 16, .blocks = 1, .length = 32},
                              .batch = 32,
                              .optimizer = FERRY_MOMENTUM,
                              .list_inputs = list_inputs,
                              .apply = apply};
