#include "kernels/reference/window.h"

#include "kernels/reference/dense.h"

window window_of(const ferry_node *node, const ferry_shape *input, const ferry_shape *output,
                 const int64_t *size) {
    int64_t taps = 1;
    for (int axis = 0; axis < input->rank - 2; axis++) {
        taps *= size[axis];
    }
    window geometry = {.rank = input->rank - 2,
                       .inputs = axes_count(input, 2, input->rank),
                       .outputs = axes_count(output, 2, output->rank),
                       .taps = taps};
    for (int axis = 0; axis < geometry.rank; axis++) {
        geometry.axes[axis] = (window_axis){
            .input = input->dims[axis + 2],
            .output = output->dims[axis + 2],
            .size = size[axis],
            .stride = LIST_OF(node, "strides").dims[axis],
            .before = LIST_OF(node, "pads_before").dims[axis],
            .after = LIST_OF(node, "pads_after").dims[axis],
            .dilation = LIST_OF(node, "dilations").dims[axis],
        };
    }
    return geometry;
}

int64_t window_source(const window *geometry, int64_t output, int64_t tap) {
    int64_t source = 0, step = 1;
    bool padding = false;
    for (int index = geometry->rank - 1; index >= 0; index--) {
        const window_axis *axis = &geometry->axes[index];
        int64_t at =
            output % axis->output * axis->stride + tap % axis->size * axis->dilation - axis->before;
        if (at >= axis->input + axis->after) {
            return WINDOW_PAST_PADDING;
        }
        padding |= at < 0 || at >= axis->input;
        source += padding ? 0 : at * step;
        step *= axis->input;
        output /= axis->output;
        tap /= axis->size;
    }
    return padding ? WINDOW_IN_PADDING : source;
}

int64_t window_target(const window *geometry, int64_t input, int64_t tap) {
    int64_t target = 0, step = 1;
    for (int index = geometry->rank - 1; index >= 0; index--) {
        const window_axis *axis = &geometry->axes[index];
        int64_t start = input % axis->input + axis->before - tap % axis->size * axis->dilation;
        if (start < 0 || start % axis->stride != 0 || start / axis->stride >= axis->output) {
            return -1;
        }
        target += start / axis->stride * step;
        step *= axis->output;
        input /= axis->input;
        tap /= axis->size;
    }
    return target;
}
