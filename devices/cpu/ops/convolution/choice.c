#include "devices/cpu/ops/convolution/methods.h"

static bool plan_pass(cpu_planner *planner, conv_pass pass, const ferry_operand *x,
                      const ferry_operand *y, const ferry_operand *weights) {
    int64_t groups = INTEGER_OF(planner->node, "groups");
    convolution shape = {.pass = pass,
                         .images = x->shape.dims[0],
                         .groups = groups,
                         .inputs = x->shape.dims[1] / groups,
                         .outputs = y->shape.dims[1] / groups};
    conv_method *general = pass == CONV_WEIGHT_GRAD ? plan_weight_sums : plan_sweep;
    if (!geometry_of(planner->node, &x->shape, &y->shape, &weights->shape, &shape.geometry)) {
        return false;
    }
    bool planned = plan_as_products(planner, &shape) || plan_stencil(planner, &shape) ||
                   plan_depthwise(planner, &shape) ||
                   (planner->runtime->winograd && plan_winograd(planner, &shape));
    if (!planned && plan_borders(planner, &shape)) {
        return true;
    }
    planned = planned || plan_in_bands(planner, &shape) || general(planner, &shape);
    if (planned && pass == CONV_WEIGHT_GRAD) {
        plan_edges(planner, &shape);
    }
    return planned;
}

bool plan_conv(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    return plan_pass(planner, CONV_FORWARD, &node->inputs[0], &node->outputs[0], &node->inputs[1]);
}

bool plan_conv_input_grad(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    return plan_pass(planner, CONV_INPUT_GRAD, &node->outputs[0], &node->inputs[0],
                     &node->inputs[1]);
}

bool plan_conv_weight_grad(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    return plan_pass(planner, CONV_WEIGHT_GRAD, &node->inputs[1], &node->inputs[0],
                     &node->outputs[0]);
}
