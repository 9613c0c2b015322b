/* Which nodes can be in a chain. */
#include "devices/cpu/chain/chain.h"
#include "devices/cpu/ops/reduce.h"

enum {
    LEAST_CHANNELS = 4 /* for each thread, since channels are all that they can share out */
};

static bool is_constant_in_planes(const ferry_operand *operand) {
    bool constant = true;
    for (int axis = 2; axis < operand->shape.rank; axis++) {
        constant &= operand->shape.dims[axis] == 1 || operand->strides[axis] == 0;
    }
    return constant;
}

static bool takes_planes(const ferry_node *node) {
    bool takes = node->input_count > 0;
    for (size_t at = 0; at < node->input_count; at++) {
        ferry_operand wide = operand_broadcast(&node->inputs[at], &node->outputs->shape);
        takes &=
            wide.type == FERRY_F32 && (operand_is_dense(&wide) || is_constant_in_planes(&wide));
    }
    return takes;
}

static bool reduces_planes(const ferry_node *node) {
    const ferry_shape *shape = &node->inputs->shape, *axes = &LIST_OF(node, "axes");
    bool reduces = axes->rank == shape->rank - 2;
    for (int index = 0; index < axes->rank; index++) {
        reduces &= axes->dims[index] >= 2;
    }
    return reduces && axes_count(shape, 2, shape->rank) <= REDUCED_PIECE;
}

static const ferry_shape *planes_of(const ferry_node *node) {
    return op_of_node(node)->traits & OP_ELEMENTWISE ? &node->outputs->shape : &node->inputs->shape;
}

step_kind chain_step_kind(const cpu_runtime *runtime, const ferry_node *node) {
    bool elementwise = op_of_node(node)->traits & OP_ELEMENTWISE;
    op_planner *planner = elementwise ? NULL : tuned_planner(node);
    if (node->custom || node->outputs->type != FERRY_F32 || !(elementwise || planner)) {
        return STEP_NONE;
    }
    const ferry_shape *shape = planes_of(node);
    convolution filter;
    if (shape->rank < 3 || !ferry_shape_count(shape)) {
        return STEP_NONE;
    }
    if (convolution_of(node, &filter)) {
        return !stencil_suits(runtime->simd, &filter) ? STEP_NONE
               : filter.pass == CONV_WEIGHT_GRAD      ? STEP_WEIGHTS
                                                      : STEP_STENCIL;
    }
    if (axes_count(shape, 2, shape->rank) == 1) {
        return STEP_NONE;
    }
    if (planner == plan_batch_norm || planner == plan_batch_norm_grad) {
        return STEP_SUMS;
    }
    if (planner == plan_sum || planner == plan_mean) {
        return reduces_planes(node) ? STEP_REDUCTION : STEP_NONE;
    }
    return elementwise && takes_planes(node) ? STEP_ELEMENTWISE : STEP_NONE;
}

chain_role cpu_chain_role(const cpu_runtime *runtime, const ferry_node *node) {
    step_kind kind = chain_step_kind(runtime, node);
    if (!kind || planes_of(node)->dims[1] < LEAST_CHANNELS * (int64_t)runtime->threads) {
        return (chain_role){0};
    }
    return (chain_role){planes_of(node)->dims[0], planes_of(node)->dims[1], kind == STEP_SUMS,
                        kind == STEP_STENCIL};
}
