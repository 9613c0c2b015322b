/* The ways to convolve. choice.c picks one by the kind of shape. */
#ifndef FERRY_DEVICES_CPU_OPS_CONVOLUTION_METHODS_H
#define FERRY_DEVICES_CPU_OPS_CONVOLUTION_METHODS_H

#include "devices/cpu/ops/geometry.h"

/* The node's result. Its inputs are (x, w, optional bias), (dy, w) and (dy, x). */
typedef enum conv_pass {
    CONV_FORWARD,
    CONV_INPUT_GRAD,
    CONV_WEIGHT_GRAD
} conv_pass;

/* In the terms of the forward pass, whichever the node is. */
typedef struct convolution {
    conv_pass pass;
    geometry geometry;
    int64_t images, groups;
    int64_t inputs, outputs; /* channels in a group */
} convolution;

/* Adds the node's steps, or returns false where the shape does not suit it. */
typedef bool conv_method(cpu_planner *planner, const convolution *shape);

conv_method plan_winograd, plan_pointwise, plan_stencil, plan_depthwise, plan_sweep,
    plan_weight_sums;

#endif
