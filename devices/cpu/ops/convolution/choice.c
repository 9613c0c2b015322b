#include "devices/cpu/ops/convolution/methods.h"

bool convolution_of(const ferry_node *node, convolution *shape) {
    op_planner *planner = tuned_planner(node);
    conv_pass pass = planner == plan_conv              ? CONV_FORWARD
                     : planner == plan_conv_input_grad ? CONV_INPUT_GRAD
                                                       : CONV_WEIGHT_GRAD;
    if (pass == CONV_WEIGHT_GRAD && planner != plan_conv_weight_grad) {
        return false;
    }
    const ferry_shape *first = &node->inputs[0].shape, *second = &node->inputs[1].shape;
    const ferry_shape *result = &node->outputs[0].shape;
    const ferry_shape *x = pass == CONV_FORWARD ? first : pass == CONV_INPUT_GRAD ? result : second;
    const ferry_shape *y = pass == CONV_FORWARD ? result : first;
    int64_t groups = INTEGER_OF(node, "groups");
    *shape = (convolution){.pass = pass,
                           .images = x->dims[0],
                           .groups = groups,
                           .inputs = x->dims[1] / groups,
                           .outputs = y->dims[1] / groups};
    return geometry_of(node, x, y, pass == CONV_WEIGHT_GRAD ? result : second, &shape->geometry);
}

static bool plan_pass(cpu_planner *planner) {
    convolution shape;
    if (!convolution_of(planner->node, &shape)) {
        return false;
    }
    conv_method *general = shape.pass == CONV_WEIGHT_GRAD ? plan_weight_sums : plan_sweep;
    bool planned = plan_points(planner, &shape) || plan_as_products(planner, &shape) ||
                   plan_stencil(planner, &shape) || plan_depthwise(planner, &shape) ||
                   (planner->runtime->winograd && plan_winograd(planner, &shape));
    if (!planned && plan_borders(planner, &shape)) {
        return true;
    }
    planned = planned || plan_in_bands(planner, &shape) || general(planner, &shape);
    if (planned && shape.pass == CONV_WEIGHT_GRAD) {
        plan_edges(planner, &shape);
    }
    return planned;
}

bool plan_conv(cpu_planner *planner) {
    return plan_pass(planner);
}

bool plan_conv_input_grad(cpu_planner *planner) {
    return plan_pass(planner);
}

bool plan_conv_weight_grad(cpu_planner *planner) {
    return plan_pass(planner);
}
