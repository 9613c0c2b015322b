/* Dense layers with ReLU between them. */
#include "models/models.h"

static size_t list_mlp_inputs(const model_sizes *sizes, ferry_model_input *inputs) {
    (void)sizes;
    inputs[0] = (ferry_model_input){"x", FERRY_F32, FERRY_SHAPE(784), 0, 1};
    return 1;
}

static ferry_value apply_mlp(const void *context, ferry_entry *entry, const ferry_value *inputs,
                             bool training) {
    (void)entry, (void)training;
    const model_sizes *sizes = context;
    ferry_value x = ferry_relu(ferry_dense(inputs[0], "fc1", sizes->width));
    x = ferry_relu(ferry_dense(x, "fc2", sizes->width / 2));
    return ferry_dense(x, "fc3", sizes->classes);
}

const builtin mlp_model = {.name = "mlp",
                           .summary = "dense 784-256-128-10, for 28x28 images",
                           .sizes = {.classes = 10, .width = 256},
                           .batch = 64,
                           .optimizer = FERRY_ADAM,
                           .list_inputs = list_mlp_inputs,
                           .apply = apply_mlp};

static size_t list_wide_inputs(const model_sizes *sizes, ferry_model_input *inputs) {
    inputs[0] = (ferry_model_input){"x", FERRY_F32, FERRY_SHAPE(sizes->width), 0, 1};
    return 1;
}

static ferry_value apply_wide(const void *context, ferry_entry *entry, const ferry_value *inputs,
                              bool training) {
    (void)entry, (void)training;
    const model_sizes *sizes = context;
    ferry_value x = inputs[0];
    for (int64_t layer = 1; layer <= sizes->blocks; layer++) {
        x = ferry_relu(ferry_dense(x, numbered("fc", layer, "").text, sizes->width));
    }
    return ferry_dense(x, numbered("fc", sizes->blocks + 1, "").text, sizes->classes);
}

const builtin wide_model = {.name = "wide",
                            .summary = "dense 1024-1024-1024-1024-10",
                            .sizes = {.classes = 10, .width = 1024, .blocks = 3},
                            .batch = 256,
                            .optimizer = FERRY_ADAM,
                            .list_inputs = list_wide_inputs,
                            .apply = apply_wide};
