/* Softmax and cross-entropy. */
#include "devices/gpu/plan.h"

#define CODE(kernel) ((gpu_code){gpu_softmax_source, .name = (kernel)})

static softmax_parameters along_axis(const gpu_plan *plan, bool logarithm) {
    const ferry_node *node = plan->node;
    return (softmax_parameters){lines_along(&node->inputs[0].shape, INTEGER_OF(node, "axis")),
                                .logarithm = logarithm};
}

static void normalize(gpu_plan *plan, bool logarithm) {
    softmax_parameters p = along_axis(plan, logarithm);
    LAUNCH(plan, CODE("softmax"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           output_place(plan, 0));
}

static void normalize_grad(gpu_plan *plan, bool logarithm) {
    softmax_parameters p = along_axis(plan, logarithm);
    LAUNCH(plan, CODE("softmax_grad"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           input_place(plan, 1), output_place(plan, 0));
}

static void plan_softmax(gpu_plan *plan) {
    normalize(plan, false);
}

static void plan_log_softmax(gpu_plan *plan) {
    normalize(plan, true);
}

static void plan_softmax_grad(gpu_plan *plan) {
    normalize_grad(plan, false);
}

static void plan_log_softmax_grad(gpu_plan *plan) {
    normalize_grad(plan, true);
}

/* ---- Cross-entropy ---- */

/* The labels come after the logits. */
static softmax_parameters labelled_rows(gpu_plan *plan, const ferry_operand *logits) {
    softmax_parameters p = {.lines = lines_along(&logits->shape, logits->shape.rank - 1)};
    p.labels = plan_indices(plan, logits + 1, p.lines.length, false, "label");
    return p;
}

static void plan_cross_entropy(gpu_plan *plan) {
    softmax_parameters p = labelled_rows(plan, &plan->node->inputs[0]);
    LAUNCH(plan, CODE("cross_entropy"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           input_place(plan, 1), output_place(plan, 0), FAULT_WORD);
}

static void plan_cross_entropy_grad(gpu_plan *plan) {
    softmax_parameters p = labelled_rows(plan, &plan->node->inputs[1]);
    LAUNCH(plan, CODE("cross_entropy_grad"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           input_place(plan, 1), input_place(plan, 2), output_place(plan, 0), FAULT_WORD);
}

const gpu_planner softmax_planners[] = {
    {"softmax", plan_softmax},
    {"softmax_grad", plan_softmax_grad},
    {"log_softmax", plan_log_softmax},
    {"log_softmax_grad", plan_log_softmax_grad},
    {"cross_entropy", plan_cross_entropy},
    {"cross_entropy_grad", plan_cross_entropy_grad},
    {0},
};
