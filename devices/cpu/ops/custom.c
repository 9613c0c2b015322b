/* A custom op's kernel for `cpu`, whose blocks the threads share. */
#include "kernels/custom.h"
#include "devices/cpu/ops/ops.h"

typedef struct custom_plan {
    const ferry_custom_kernel *kernel;
    ferry_tiling tiling;
    scratch workspace;
} custom_plan;

static void run_blocks(const cpu_task *task) {
    const custom_plan *plan = task->plan;
    span blocks = task_span(task, (int64_t)plan->tiling.block_count, 1);
    for (int64_t block = blocks.first; block < blocks.end; block++) {
        if (!kernel_run_custom(plan->kernel->run, &(kernel_call){task->node, task->buffers},
                               &plan->tiling, (size_t)block,
                               task_scratch(task, plan->workspace, 0))) {
            atomic_store(task->clamped, true);
        }
    }
}

bool plan_custom(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    custom_plan plan = {.kernel = ferry_custom_kernel_for(node, "cpu")};
    ferry_error refusal;
    if (!plan.kernel || !plan.kernel->run ||
        ferry_custom_tile(plan.kernel, node, planner->runtime->threads, &plan.tiling, &refusal) !=
            FERRY_OK ||
        plan.tiling.workspace_size > (size_t)MAX_TENSOR_SIZE) {
        return false;
    }
    plan.workspace = plan_scratch(planner, 1, divide_up((int64_t)plan.tiling.workspace_size, 4));
    size_t tasks =
        plan_tasks(planner, (int64_t)plan.tiling.block_count, op_cost(op_of_node(node), node));
    plan_dispatch(planner, run_blocks, tasks, &plan, sizeof plan);
    return true;
}
