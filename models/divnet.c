/* The network with which PaddlePaddle's fault was reported: a barred optimizer whose parameters
 * never came back to the device. */
#include "models/models.h"

static size_t list_inputs(const model_sizes *sizes, ferry_model_input *inputs) {
    (void)sizes;
    static const char *const names[] = {"a", "b", "c", "d"};
    for (size_t index = 0; index < 4; index++) {
        inputs[index] = (ferry_model_input){names[index], FERRY_F32, FERRY_SHAPE(32), 1, 2};
    }
    return 4;
}

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)entry, (void)training;
    const model_sizes *sizes = context;
    ferry_value numerator = ferry_mul(inputs[0], inputs[1]);
    ferry_value denominator = ferry_stop_gradient(ferry_mul(inputs[2], inputs[3]));
    ferry_value hidden = ferry_dense(ferry_div(numerator, denominator), "fc1", sizes->width);
    /* The loss applies a softmax again, as it did in the report. */
    return ferry_softmax(ferry_dense(hidden, "fc2", sizes->classes), -1);
}

const builtin divnet_model = {.name = "divnet",
                              .summary = "a quotient of four inputs, then dense 32-128-2",
                              .sizes = {.classes = 2, .width = 128},
                              .batch = 32,
                              .optimizer = FERRY_MOMENTUM,
                              .list_inputs = list_inputs,
                              .apply = apply};
