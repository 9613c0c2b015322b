#include "devices/cpu/ops/quantized/results.h"

result_plan plan_results(cpu_planner *planner, int64_t columns) {
    const ferry_node *node = planner->node;
    bool real_bias = node->inputs[PRODUCT_BIAS].type == FERRY_F32;
    result_plan plan = {.range = bounds_of(node),
                        .channels = length_from_end(&node->outputs[0], 1),
                        .epilogue = epilogue_take(planner)};
    plan.offsets = plan_scratch(planner, 1, columns + INTEGER_SLACK);
    plan.scales = plan_scratch(planner, 1, columns + INTEGER_SLACK);
    plan.biases = plan_scratch(planner, real_bias, columns + INTEGER_SLACK);
    return plan;
}

void fill_result_tables(const cpu_task *task, const result_plan *plan, int64_t columns,
                        int32_t padding) {
    const ferry_operand *inputs = task->node->inputs;
    float x_scale = values_of(task, &inputs[PRODUCT_X]).scale;
    float y_scale = complete_range(task, &(integer_range){0});
    parameters w = parameters_of(task, &inputs[PRODUCT_W]);
    bool real_bias = inputs[PRODUCT_BIAS].type == FERRY_F32;
    const void *bias = task_input(task, PRODUCT_BIAS);
    uint32_t *offsets = task_scratch(task, plan->offsets, 0);
    float *scales = task_scratch(task, plan->scales, 0);
    float *biases = task_scratch(task, plan->biases, 0);
    for (int64_t first = 0; first < columns; first += plan->channels) {
        for (int64_t channel = 0; channel < plan->channels; channel++) {
            int64_t column = first + channel;
            scales[column] = x_scale * scale_at(&w, channel) / y_scale;
            offsets[column] *= (uint32_t)-padding;
            if (real_bias) {
                biases[column] = ((const float *)bias)[channel];
            } else {
                offsets[column] += ((const uint32_t *)bias)[channel];
            }
        }
    }
}

integer_results results_at(const cpu_task *task, const result_plan *plan, int64_t column,
                           int64_t first) {
    bool real_bias = task->node->inputs[PRODUCT_BIAS].type == FERRY_F32;
    integer_results results = {
        (const int32_t *)task_scratch(task, plan->offsets, 0) + column,
        (const float *)task_scratch(task, plan->scales, 0) + column,
        real_bias ? (const float *)task_scratch(task, plan->biases, 0) + column : NULL,
        plan->range,
        (char *)task_output(task, 0) + first * (int64_t)ferry_type_size(plan->range.type),
        plan->channels};
    complete_range(task, &results.range);
    return results;
}
