/* How kernels find the parameters of quantised operands, and the arithmetic that they all share. */
#ifndef FERRY_KERNELS_QUANTIZED_H
#define FERRY_KERNELS_QUANTIZED_H

#include <ferry/plugin.h>

#include <math.h>

/* The inputs of `quantized_conv` and `quantized_matmul`. The last two are optional. */
enum product_input {
    PRODUCT_X,
    PRODUCT_X_SCALE,
    PRODUCT_X_ZERO,
    PRODUCT_W,
    PRODUCT_W_SCALES,
    PRODUCT_W_ZEROS,
    PRODUCT_BIAS,
    PRODUCT_Y_SCALE,
    PRODUCT_Y_ZERO,
    PRODUCT_INPUTS
};

static inline const ferry_operand *scales_of(const ferry_node *node, const ferry_operand *operand) {
    return &node->inputs[operand->quantization.scales];
}

static inline const ferry_operand *zero_points_of(const ferry_node *node,
                                                  const ferry_operand *operand) {
    return &node->inputs[operand->quantization.zero_points];
}

/* The shape in elements, where a byte holds two. */
static inline ferry_shape unpacked_shape(const ferry_operand *operand) {
    ferry_shape shape = operand->shape;
    if (operand->quantization.bits == 4) {
        shape.dims[shape.rank - 1] *= 2;
    }
    return shape;
}

/* [N, ..., C] as [N, C, ...], which is how windows are described. */
static inline ferry_shape channels_first(ferry_shape shape) {
    int64_t channels = shape.dims[shape.rank - 1];
    for (int axis = shape.rank - 1; axis > 1; axis--) {
        shape.dims[axis] = shape.dims[axis - 1];
    }
    shape.dims[1] = channels;
    return shape;
}

static inline ferry_shape channels_last(ferry_shape shape) {
    int64_t channels = shape.dims[1];
    for (int axis = 1; axis < shape.rank - 1; axis++) {
        shape.dims[axis] = shape.dims[axis + 1];
    }
    shape.dims[shape.rank - 1] = channels;
    return shape;
}

static inline bool node_is_quantized(const ferry_node *node) {
    bool quantized = false;
    for (size_t at = 0; at < node->input_count; at++) {
        quantized |= node->inputs[at].quantization.bits != 0;
    }
    return quantized || (node->output_count && node->outputs[0].quantization.bits);
}

/* `steps` is a real number over its scale. NaN gives `low`. */
static inline int64_t nearest_level(float steps, int64_t zero_point, int64_t low, int64_t high) {
    double level = (double)nearbyintf(steps) + (double)zero_point;
    return level > (double)high ? high : level >= (double)low ? (int64_t)level : low;
}

#endif
