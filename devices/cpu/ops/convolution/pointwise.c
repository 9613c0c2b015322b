/* With 1x1 filters each image is a plain product with the weights, with its positions along the
 * vectors. */
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/ops/matmul.h"

enum {
    WIDE_PLANE = 96 /* positions that fill vectors well enough, whatever the remainder */
};

static bool is_wide_pointwise(const convolution *shape) {
    const geometry *geometry = &shape->geometry;
    int64_t size = geometry->input_size;
    return shape->groups == 1 && geometry->taps == 1 && geometry->output_size == size &&
           geometry->padded_size == size &&
           (size >= WIDE_PLANE || (size > SIMD_MAX_LANES && size % SIMD_MAX_LANES == 0));
}

bool plan_pointwise(cpu_planner *planner, const convolution *shape) {
    if (shape->pass == CONV_WEIGHT_GRAD || !is_wide_pointwise(shape)) {
        return false;
    }
    bool backward = shape->pass == CONV_INPUT_GRAD;
    const ferry_node *node = planner->node;
    int64_t channels = backward ? shape->outputs : shape->inputs;
    ferry_operand images = operand_dense(
        FERRY_F32, &(ferry_shape){3, {shape->images, channels, shape->geometry.input_size}});
    ferry_operand weights =
        operand_dense(FERRY_F32, &(ferry_shape){2, {shape->outputs, shape->inputs}});
    images.buffer = node->inputs[0].buffer;
    images.offset = node->inputs[0].offset;
    weights.buffer = node->inputs[1].buffer;
    weights.offset = node->inputs[1].offset;
    return plan_products(planner, &weights, backward, &images, false,
                         node->input_count > 2 ? &node->inputs[2] : NULL);
}
