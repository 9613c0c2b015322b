/* A small image classifier whose sizes are all prime, and whose results' are all odd, so that none
 * fills a whole number of vectors or tiles. */
#include "models/models.h"

static size_t list_inputs(const model_sizes *sizes, ferry_model_input *inputs) {
    (void)sizes;
    inputs[0] = (ferry_model_input){"x", FERRY_F32, FERRY_SHAPE(3, 31, 23), 0, 1};
    return 1;
}

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)entry, (void)training;
    const model_sizes *sizes = context;
    ferry_window first = FERRY_WINDOW(.size = FERRY_SHAPE(5));
    ferry_window pool = FERRY_WINDOW(.size = FERRY_SHAPE(3), .stride = FERRY_SHAPE(2));
    ferry_window second = FERRY_WINDOW(.size = FERRY_SHAPE(3));
    ferry_value x = ferry_relu(ferry_conv_layer(inputs[0], "conv1", 13, &first, true));
    x = ferry_relu(ferry_conv_layer(ferry_max_pool(x, &pool), "conv2", 29, &second, true));
    x = ferry_reshape(x, FERRY_SHAPE(ferry_shape_of(x).dims[0], -1));
    x = ferry_relu(ferry_dense(x, "fc1", sizes->width));
    x = ferry_relu(ferry_dense(x, "fc2", sizes->hidden));
    return ferry_dense(x, "fc3", sizes->classes);
}

const builtin primes_model = {.name = "primes",
                              .summary = "convolutions and dense layers of prime sizes, on 3x31x23",
                              .sizes = {.classes = 7, .width = 211, .hidden = 101},
                              .batch = 37,
                              .optimizer = FERRY_ADAM,
                              .list_inputs = list_inputs,
                              .apply = apply};
