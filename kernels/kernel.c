#include "kernels/kernel.h"

#include "base/layout.h"

#include <string.h>

enum {
    ROW_LENGTH = 64
};

void kernel_run_rows(row_kernel kernel, const void *context, const kernel_call *call) {
    const ferry_node *node = call->node;
    const ferry_operand *output = &node->outputs[0];
    int64_t count = ferry_shape_count(&output->shape);
    ferry_operand inputs[MAX_ROW_INPUTS] = {{0}};
    _Alignas(8) char gathered[MAX_ROW_INPUTS][ROW_LENGTH * 8];
    kernel_row row = {.node = node, .context = context};
    for (size_t input = 0; input < node->input_count; input++) {
        inputs[input] = operand_broadcast(&node->inputs[input], &output->shape);
        row.inputs[input] = gathered[input];
    }
    for (; row.first < count; row.first += row.count) {
        row.count = count - row.first < ROW_LENGTH ? count - row.first : ROW_LENGTH;
        for (size_t input = 0; input < node->input_count; input++) {
            const char *data = kernel_data(call, &inputs[input]);
            int64_t size = (int64_t)ferry_type_size(inputs[input].type);
            for (int64_t at = 0; at < row.count; at++) {
                memcpy(gathered[input] + at * size,
                       data + operand_position(&inputs[input], row.first + at) * size,
                       (size_t)size);
            }
        }
        row.output =
            (char *)kernel_data(call, output) + row.first * (int64_t)ferry_type_size(output->type);
        kernel(&row);
    }
}
