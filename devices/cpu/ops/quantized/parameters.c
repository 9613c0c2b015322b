#include "devices/cpu/ops/quantized/parameters.h"

parameters parameters_of(const cpu_task *task, const ferry_operand *operand) {
    const ferry_operand *scales = scales_of(task->node, operand);
    const ferry_operand *zeros = zero_points_of(task->node, operand);
    return (parameters){task_data(task, scales), task_data(task, zeros), operand_count(scales) > 1,
                        operand_count(zeros) > 1, flip_to_unsigned(operand)};
}

integer_values values_of(const cpu_task *task, const ferry_operand *operand) {
    parameters one = parameters_of(task, operand);
    return (integer_values){task_data(task, operand), operand->type, zero_at(&one, 0),
                            scale_at(&one, 0)};
}

integer_range bounds_of(const ferry_node *node) {
    return (integer_range){node->outputs[0].type, 0, (int32_t)INTEGER_OF(node, "low"),
                           (int32_t)INTEGER_OF(node, "high")};
}

float complete_range(const cpu_task *task, integer_range *range) {
    if (!task->node->outputs[0].quantization.bits) {
        return 1;
    }
    integer_values result = values_of(task, &task->node->outputs[0]);
    range->zero = result.zero;
    return result.scale;
}
