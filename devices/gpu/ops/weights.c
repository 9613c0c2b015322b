/* Weights that stay in their stored type. A product in another type converts its own into its
 * workspace, so the device holds only one such copy at a time, and a BLAS can multiply it. */
#include "devices/gpu/expressions.h"
#include "devices/gpu/ops/product.h"
#include "kernels/quantized.h"
#include "kernels/stored.h"

static const char *block_name(int64_t type) {
#define NAME_CASE(constant, name, groups)                                                          \
    case constant:                                                                                 \
        return #name;
    switch (type) {
        FOR_EACH_BLOCK_TYPE(NAME_CASE)
    default:
        return "";
    }
#undef NAME_CASE
}

/* The shape in elements of an input that is to be widened. */
static ferry_shape real_shape(const ferry_node *node, size_t input) {
    const ferry_operand *stored = &node->inputs[input];
    return stored->quantization.bits ? unpacked_shape(stored)
                                     : shape_of_blocks(stored->shape, INTEGER_OF(node, "blocks"));
}

static void launch_dequantize(gpu_plan *plan, size_t input, gpu_result result) {
    const ferry_operand *levels = &plan->node->inputs[input];
    const ferry_operand *zeros = zero_points_of(plan->node, levels);
    ferry_quantization form = levels->quantization;
    ferry_shape shape = real_shape(plan->node, input);
    level_parameters p = {.count = count_axes(&shape, 0, shape.rank),
                          .length = form.axis < 0 ? 1 : (int)shape.dims[form.axis],
                          .inner = count_axes(&shape, form.axis + 1, shape.rank),
                          .block_size = form.block_size,
                          .zero_step = count_of(zeros) > 1};
    gpu_code code = {gpu_weights_source, "dequantize",
                     .definitions = text_format(plan->zone, "LEVEL %s\nPAIRED %d\n",
                                                kernel_type(levels->type), form.bits == 4)};
    LAUNCH_TO(plan, result, code, p.count, 1, p, operand_place(levels),
              operand_place(scales_of(plan->node, levels)), operand_place(zeros));
}

static void launch_widening(gpu_plan *plan, size_t input, gpu_result result) {
    const ferry_operand *stored = &plan->node->inputs[input];
    if (stored->quantization.bits) {
        launch_dequantize(plan, input, result);
        return;
    }
    const char *type = kernel_type(stored->type);
    int64_t blocks = INTEGER_OF(plan->node, "blocks");
    block_size size = size_of_block(blocks);
    const char *real =
        blocks ? text_format(plan->zone, "widen_%s(stored + (at) / %d * %d, (at) %% %d)",
                             block_name(blocks), (int)size.elements, (int)size.bytes,
                             (int)size.elements)
               : text_format(plan->zone, "from_%s(stored[at])", type);
    gpu_code code = {gpu_weights_source, "widen",
                     text_format(plan->zone, "STORED %s\nREAL(at) %s\n", type, real),
                     .generic = true};
    ferry_shape shape = real_shape(plan->node, input);
    level_parameters p = {.count = count_axes(&shape, 0, shape.rank)};
    LAUNCH_TO(plan, result, code, p.count, 1, p, operand_place(stored));
}

static void plan_dequantize(gpu_plan *plan) {
    launch_widening(plan, 0, plan_result(plan));
}

static void plan_widened_product(gpu_plan *plan) {
    ferry_shape shape = real_shape(plan->node, 1);
    gpu_factor left = {plan->node->inputs->shape, false, input_place(plan, 0)};
    gpu_factor right = {shape, INTEGER_OF(plan->node, "transpose_b") != 0, input_place(plan, 1)};
    ferry_type type = plan->node->outputs->type;
    if (plan->node->inputs[1].type != type) {
        right.place = plan_workspace(plan, ferry_shape_count(&shape), type);
        if (plan->refusal) {
            return;
        }
        launch_widening(plan, 1, plan_plain_result(plan, right.place, type));
    }
    plan_matrix_product(plan, left, right);
}

/* The host does not know the count, so all rows are multiplied. */
static void plan_leading_matmul(gpu_plan *plan) {
    const ferry_operand *y = plan->node->outputs;
    plan_widened_product(plan);
    level_parameters p = {.count = count_of(y), .inner = (int)y->shape.dims[1]};
    gpu_code code = {gpu_weights_source, "clear_later_rows", .generic = true};
    LAUNCH(plan, code, p.count, 1, p, input_place(plan, 2), output_place(plan, 0));
}

const gpu_planner weight_planners[] = {{"dequantize", plan_dequantize},
                                       {"dequantize_blocks", plan_dequantize},
                                       {"dequantized_matmul", plan_widened_product},
                                       {"leading_matmul", plan_leading_matmul},
                                       {0}};
