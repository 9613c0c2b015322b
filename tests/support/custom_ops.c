#include "tests/support/custom_ops.h"

#include "base/error.h"
#include "base/layout.h"

enum {
    BLOCK = 8
};

static int64_t count_of(const ferry_node *node) {
    return ferry_shape_count(&node->inputs[0].shape);
}

static ferry_status infer(const ferry_node *node, ferry_operand *outputs, ferry_error *error) {
    outputs[1].shape.rank = 0;
    return shape_equal(&node->inputs[0].shape, &node->inputs[1].shape)
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_PROGRAM, "x must be shaped like the state");
}

static void blend(const ferry_custom_call *call, int64_t first, int64_t end, float *to) {
    const float *state = call->inputs[0], *x = call->inputs[1];
    for (int64_t at = first; at < end; at++) {
        to[at] = state[at] * (float)call->node->attributes[0].real + x[at];
    }
}

static void add_up(const ferry_custom_call *call) {
    double sum = 0;
    for (int64_t at = 0; at < count_of(call->node); at++) {
        sum += ((const float *)call->inputs[1])[at];
    }
    *(float *)call->outputs[1] = (float)sum;
}

static bool compute(const ferry_custom_call *call) {
    blend(call, 0, count_of(call->node), call->outputs[0]);
    add_up(call);
    return true;
}

static void gradient(const ferry_backward *backward) {
    const ferry_term *given = backward->output_gradients;
    ferry_term rate = backward->scalar(backward, given[0], backward->node->attributes[0].real);
    backward->input_gradients[0] =
        backward->apply(backward, "mul", (ferry_term[]){given[0], rate}, 2, NULL, 0);
    backward->input_gradients[1] = backward->apply(backward, "add", given, 2, NULL, 0);
}

/* Block 0 makes the sum. */
static ferry_status tile(const ferry_node *node, ferry_tiling *tiling, ferry_error *why) {
    tiling->data[0] = (uint64_t)count_of(node);
    tiling->block_count = 1 + (size_t)(count_of(node) + BLOCK - 1) / BLOCK;
    tiling->workspace_size = (size_t)count_of(node) * sizeof(float);
    return node->inputs[0].shape.rank <= 2 ? FERRY_OK
                                           : FAIL(why, FERRY_ERROR_UNSUPPORTED, "ranks up to 2");
}

static ferry_status tile_without_tail(const ferry_node *node, ferry_tiling *tiling,
                                      ferry_error *why) {
    TRY(tile(node, tiling, why));
    tiling->block_count = 1 + (size_t)count_of(node) / BLOCK;
    return FERRY_OK;
}

static bool run_block(const ferry_custom_call *call) {
    if (call->block == 0) {
        add_up(call);
        return true;
    }
    int64_t count = (int64_t)call->tiling->data[0], first = (int64_t)(call->block - 1) * BLOCK;
    int64_t end = first + BLOCK < count ? first + BLOCK : count;
    blend(call, first, end, call->workspace);
    memcpy((float *)call->outputs[0] + first, (float *)call->workspace + first,
           (size_t)(end - first) * sizeof(float));
    return true;
}

#define KERNEL(name, tiler)                                                                        \
    (&(const ferry_custom_kernel){sizeof(ferry_custom_kernel), (name), (tiler), run_block, NULL, 0})

static const ferry_custom_kernel *const kernels[] = {KERNEL("simnpu", tile), KERNEL("cpu", tile)};
static const ferry_custom_kernel *const short_kernels[] = {KERNEL("simnpu", tile_without_tail),
                                                           KERNEL("cpu", tile_without_tail)};

const ferry_custom_op blend_op = {
    .struct_size = sizeof blend_op,
    .name = "blend",
    .onnx_name = "com.example.Blend",
    .inputs = (const ferry_custom_input[]){{"state", FERRY_TYPE_BIT(FERRY_F32)},
                                           {"x", FERRY_TYPE_BIT(FERRY_F32)}},
    .input_count = 2,
    .outputs = (const ferry_custom_output[]){{"blended", "state"}, {"sum", NULL}},
    .output_count = 2,
    .attributes = &(const ferry_attribute){"rate", FERRY_ATTRIBUTE_REAL, .real = 0.5},
    .attribute_count = 1,
    .infer = infer,
    .compute = compute,
    .gradient = gradient,
    .kernels = kernels,
    .kernel_count = COUNT_OF(kernels),
    .cases = (const char *const[]){"blend [3,7] [3,7] : 0.25"},
    .case_count = 1,
};

ferry_custom_op blend_without_tail(const char *device) {
    ferry_custom_op op = blend_op;
    op.kernels = &short_kernels[strcmp(device, "cpu") == 0];
    op.kernel_count = 1;
    return op;
}
