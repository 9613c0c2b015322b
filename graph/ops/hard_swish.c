/* MobileNetV3's activation. As loose ops, it keeps two more tensors for the backward pass. */
#include "graph/ops/families.h"
#include "graph/ops/rules.h"

static const op_descriptor op_hard_swish_grad = {
    .name = "hard_swish_grad",
    .formula = "(dy, x) -> x <= -3 ? 0 : (3 <= x ? dy : dy * ((x + 1.5) * (1 / 3)))",
    ELEMENTWISE(2, TYPES_FLOAT),
    .gradient = gradient_of_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

static void hard_swish_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = BUILD(&op_hard_swish_grad, NULL, gradient->output_gradients[0],
                                         gradient->forward.inputs[0]);
}

static const op_descriptor op_hard_swish = {
    .name = "hard_swish",
    .onnx = "HardSwish",
    .formula = "(x) -> x * (clamp(x + 3, 0, 6) * (1 / 6))",
    ELEMENTWISE(1, TYPES_FLOAT),
    .gradient = hard_swish_gradient,
    .tolerance = TOLERANCE_ROUNDING,
};

const op_descriptor *const hard_swish_ops[] = {&op_hard_swish_grad, &op_hard_swish, NULL};
