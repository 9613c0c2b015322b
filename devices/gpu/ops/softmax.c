/* Softmax, cross-entropy, and attention as products around a softmax in the workspace. */
#include "devices/gpu/plan.h"

#define CODE(name) ((gpu_code){gpu_softmax_source, (name), NULL})

static softmax_parameters along_axis(const gpu_plan *plan, bool logarithm) {
    const ferry_node *node = plan->node;
    return (softmax_parameters){lines_along(&node->inputs[0].shape, node->attributes[0].integer),
                                .logarithm = logarithm, .scale = 1};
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

/* ---- Attention ---- */

static gpu_factor input_factor(const gpu_plan *plan, size_t index, bool transposed) {
    return (gpu_factor){input_place(plan, index), plan->node->inputs[index].shape, transposed};
}

static gpu_factor transpose(gpu_factor factor) {
    factor.transposed = !factor.transposed;
    return factor;
}

/* The forward op's inputs start at `first`. Gives false where the weights are too many. */
static bool plan_weights(gpu_plan *plan, size_t first, gpu_factor *weights, softmax_parameters *p) {
    const ferry_node *node = plan->node;
    ferry_shape shape = node->inputs[first].shape;
    int last = shape.rank - 1;
    shape.dims[last] = node->inputs[first + 1].shape.dims[last - 1];
    *weights =
        (gpu_factor){plan_workspace(plan, ferry_shape_count(&shape), FERRY_F32), shape, false};
    if (plan->refusal) {
        return false;
    }
    *p = (softmax_parameters){lines_along(&shape, last), .scale = (float)node->attributes[0].real,
                              .queries = (int)shape.dims[last - 1],
                              .causal = node->attributes[1].integer != 0,
                              .masked = node->input_count > first + 3};
    if (p->masked) {
        ferry_operand mask = operand_broadcast(&node->inputs[first + 3], &shape);
        p->mask = layout_of(&shape, mask.strides);
    }
    plan_product(plan, input_factor(plan, first, false), input_factor(plan, first + 1, true),
                 weights->place);
    LAUNCH(plan, CODE("attention_weights"), p->lines.count, p->lines.team, *p, weights->place,
           input_place(plan, first + 3));
    return true;
}

static void plan_attention(gpu_plan *plan) {
    gpu_factor weights;
    softmax_parameters p;
    if (plan_weights(plan, 0, &weights, &p)) {
        plan_product(plan, weights, input_factor(plan, 2, false), output_place(plan, 0));
    }
}

static void plan_attention_grad(gpu_plan *plan) {
    gpu_factor weights;
    softmax_parameters p;
    if (!plan_weights(plan, 1, &weights, &p)) {
        return;
    }
    gpu_factor dy = input_factor(plan, 0, false), dscores = weights;
    dscores.place = plan_workspace(plan, ferry_shape_count(&weights.shape), FERRY_F32);
    plan_product(plan, dy, input_factor(plan, 3, true), dscores.place);
    LAUNCH(plan, CODE("softmax_grad"), p.lines.count, p.lines.team, p, dscores.place, weights.place,
           dscores.place);
    plan_product(plan, dscores, input_factor(plan, 2, false), output_place(plan, 0));
    plan_product(plan, transpose(dscores), input_factor(plan, 1, false), output_place(plan, 1));
    plan_product(plan, transpose(weights), dy, output_place(plan, 2));
}

const gpu_planner softmax_planners[] = {
    {"softmax", plan_softmax},
    {"softmax_grad", plan_softmax_grad},
    {"log_softmax", plan_log_softmax},
    {"log_softmax_grad", plan_log_softmax_grad},
    {"cross_entropy", plan_cross_entropy},
    {"cross_entropy_grad", plan_cross_entropy_grad},
    {"attention", plan_attention},
    {"attention_grad", plan_attention_grad},
    {0},
};
