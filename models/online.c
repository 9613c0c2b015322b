/* Learning from one row at a time, where every product has a vector for an operand. */
#include "models/models.h"

static size_t list_inputs(const model_sizes *sizes, ferry_model_input *inputs) {
    inputs[0] = (ferry_model_input){"x", FERRY_F32, FERRY_SHAPE(sizes->length), -1, 1};
    return 1;
}

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)entry, (void)training;
    const model_sizes *sizes = context;
    ferry_value x = inputs[0];
    for (int64_t block = 0; block < sizes->blocks; block++) {
        x = ferry_dense(x, in_block(block, ".dense").text, sizes->width);
        x = ferry_gelu(ferry_layer_norm_layer(x, in_block(block, ".norm").text, 1e-5));
    }
    return ferry_dense(x, "head", sizes->classes);
}

const builtin online_model = {.name = "online",
                              .summary = "dense 256-512-512-10 with layer norm, a row at a time",
                              .sizes = {.classes = 10, .width = 512, .blocks = 2, .length = 256},
                              .batch = 1,
                              .optimizer = FERRY_SGD,
                              .list_inputs = list_inputs,
                              .apply = apply};
