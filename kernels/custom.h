/* Calling a custom op's code on host memory. */
#ifndef FERRY_KERNELS_CUSTOM_H
#define FERRY_KERNELS_CUSTOM_H

#include "kernels/kernel.h"

/* `tiling` and `workspace` are NULL for the CPU twin. False where it had to clamp an index. */
static inline bool kernel_run_custom(bool (*function)(const ferry_custom_call *call),
                                     const kernel_call *call, const ferry_tiling *tiling,
                                     size_t block, void *workspace) {
    const ferry_node *node = call->node;
    const void *inputs[FERRY_MAX_CUSTOM_INPUTS];
    void *outputs[FERRY_MAX_CUSTOM_OUTPUTS];
    for (size_t at = 0; at < node->input_count; at++) {
        inputs[at] = kernel_data(call, &node->inputs[at]);
    }
    for (size_t at = 0; at < node->output_count; at++) {
        outputs[at] = kernel_data(call, &node->outputs[at]);
    }
    return function(&(ferry_custom_call){sizeof(ferry_custom_call), node, inputs, outputs, tiling,
                                         block, workspace});
}

#endif
