/* A custom op's kernel, from its source text. docs/custom-ops.md says what the text may use. */
#include "devices/gpu/plan.h"

#include <string.h>

const ferry_custom_kernel *custom_kernel(const gpu_runtime *gpu, const ferry_node *node,
                                         ferry_tiling *tiling, ferry_error *why) {
    const ferry_custom_kernel *kernel = ferry_custom_kernel_for(node, gpu->driver);
    size_t cores = gpu->core_count ? gpu->core_count : 1;
    if (!kernel || !kernel->code ||
        ferry_custom_tile(kernel, node, cores, tiling, why) != FERRY_OK) {
        return NULL;
    }
    if (tiling->block_size < 1 || tiling->block_size > gpu->limits.group_size ||
        tiling->block_count > MOST_ELEMENTS / tiling->block_size ||
        tiling->workspace_size > MOST_ELEMENTS) {
        error_format(why, FERRY_OK,
                     "a block has 1 to %zu threads, and a launch at most 2^30 threads "
                     "and 2^30 bytes of workspace",
                     gpu->limits.group_size);
        return NULL;
    }
    return kernel;
}

/* Nothing here depends on a shape, so all nodes with one block size share one program. */
static const char *program_text(zone *zone, const ferry_custom_op *op,
                                const ferry_custom_kernel *kernel, size_t block_size) {
    gpu_text text = {.zone = zone};
    text_add(&text, "#define GROUP %zu\n%s", block_size, gpu_helper_sources[0]);
    text_add(&text, "typedef struct { u64 data[%zu]; } ferry_tiling;\n",
             COUNT_OF((ferry_tiling){0}.data));
    text_add(&text, "#define CUSTOM_KERNEL KERNEL " CUSTOM_KERNEL_NAME "(");
    for (size_t at = 0; at < op->input_count + op->output_count; at++) {
        text_add(&text, "BUFFER(%s), ",
                 at < op->input_count ? op->inputs[at].name
                                      : op->outputs[at - op->input_count].name);
    }
    size_t size = kernel->code_size ? kernel->code_size : strlen(kernel->code);
    text_add(&text, "BUFFER(workspace), ferry_tiling tiling)\n#line 1\n%.*s\n", (int)size,
             (const char *)kernel->code);
    return text_of(&text);
}

void plan_custom(gpu_plan *plan) {
    const ferry_node *node = plan->node;
    ferry_tiling tiling;
    ferry_error why;
    const ferry_custom_kernel *kernel = custom_kernel(plan->gpu, node, &tiling, &why);
    size_t count = node->input_count + node->output_count + 1;
    if (!kernel ||
        count * BUFFER_ARGUMENT_SIZE + sizeof tiling.data > plan->gpu->limits.argument_size) {
        plan->refusal = "its tiling failed, or its kernel would take too many arguments";
        return;
    }
    const char *text = program_text(plan->zone, node->custom, kernel, tiling.block_size);
    if (plan->zone->failed || !tiling.block_count) {
        return;
    }
    gpu_place places[FERRY_MAX_CUSTOM_INPUTS + FERRY_MAX_CUSTOM_OUTPUTS + 1];
    for (size_t at = 0; at + 1 < count; at++) {
        places[at] = at < node->input_count ? input_place(plan, at)
                                            : output_place(plan, at - node->input_count);
    }
    places[count - 1] = plan_workspace(plan, (int64_t)tiling.workspace_size, FERRY_U8);
    gpu_dispatch dispatch = {
        .kind = DISPATCH_CUSTOM_KERNEL,
        .unit = gpu_library_add_custom(plan->gpu, node->op, text, tiling.block_size),
        .teams = tiling.block_count,
        .team = tiling.block_size,
        .parameter_size = sizeof tiling.data};
    plan->zone->failed |= dispatch.unit < 0;
    memcpy(dispatch.parameters.tiling, tiling.data, sizeof tiling.data);
    plan_dispatch(plan, dispatch, places, count);
}
