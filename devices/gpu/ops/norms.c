/* Batch norm, layer norm and RMS norm. */
#include "devices/gpu/plan.h"

#define CODE(name) ((gpu_code){gpu_norms_source, (name), NULL})

static norm_parameters channels_of(const ferry_node *node) {
    const ferry_shape *shape = &node->inputs[0].shape;
    int run = count_axes(shape, 2, shape->rank);
    return (norm_parameters){lines_of((int)shape->dims[1], (int)shape->dims[0] * run, 1), true, run,
                             (float)node->attributes[0].real};
}

static void plan_batch_norm(gpu_plan *plan) {
    norm_parameters p = channels_of(plan->node);
    LAUNCH(plan, CODE("batch_norm"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           input_place(plan, 1), input_place(plan, 2), output_place(plan, 0), output_place(plan, 1),
           output_place(plan, 2));
}

static void plan_batch_norm_grad(gpu_plan *plan) {
    norm_parameters p = channels_of(plan->node);
    LAUNCH(plan, CODE("batch_norm_grad"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           input_place(plan, 1), input_place(plan, 2), input_place(plan, 3), input_place(plan, 4),
           output_place(plan, 0), output_place(plan, 1), output_place(plan, 2));
}

static norm_parameters rows_of(const ferry_node *node, bool centred) {
    const ferry_shape *shape = &node->inputs[0].shape;
    line_set rows = lines_along(shape, shape->rank - 1);
    return (norm_parameters){rows, centred, rows.length, (float)node->attributes[0].real};
}

static void normalize_rows(gpu_plan *plan, bool centred) {
    norm_parameters p = rows_of(plan->node, centred);
    LAUNCH(plan, CODE("row_norm"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           input_place(plan, 1), input_place(plan, 2), output_place(plan, 0));
}

static void normalize_rows_grad(gpu_plan *plan, bool centred) {
    norm_parameters p = rows_of(plan->node, centred);
    gpu_place kept = plan_workspace(plan, 2 * (int64_t)p.lines.count, FERRY_F32);
    LAUNCH(plan, CODE("row_norm_grad"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           input_place(plan, 1), input_place(plan, 2), output_place(plan, 0), kept);
    p.lines = lines_of(p.lines.length, p.lines.count, p.lines.length);
    LAUNCH(plan, CODE("column_grads"), p.lines.count, p.lines.team, p, input_place(plan, 0),
           input_place(plan, 1), kept, output_place(plan, 1), output_place(plan, 2));
}

static void plan_layer_norm(gpu_plan *plan) {
    normalize_rows(plan, true);
}

static void plan_rms_norm(gpu_plan *plan) {
    normalize_rows(plan, false);
}

static void plan_layer_norm_grad(gpu_plan *plan) {
    normalize_rows_grad(plan, true);
}

static void plan_rms_norm_grad(gpu_plan *plan) {
    normalize_rows_grad(plan, false);
}

const gpu_planner norm_planners[] = {
    {"batch_norm", plan_batch_norm},
    {"batch_norm_grad", plan_batch_norm_grad},
    {"layer_norm", plan_layer_norm},
    {"layer_norm_grad", plan_layer_norm_grad},
    {"rms_norm", plan_rms_norm},
    {"rms_norm_grad", plan_rms_norm_grad},
    {0},
};
