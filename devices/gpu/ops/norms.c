/* Batch norm, layer norm and RMS norm. */
#include "devices/gpu/plan.h"

#define CODE(kernel) ((gpu_code){gpu_norms_source, .name = (kernel)})

enum {
    LONGEST_PART = 16 * LANES
};

/* Parts of even length. */
static batch_norm_parameters channels_of(const ferry_node *node) {
    const ferry_shape *shape = &node->inputs[0].shape;
    int run = count_axes(shape, 2, shape->rank), length = (int)shape->dims[0] * run;
    int parts = length ? divide_up(length, LONGEST_PART) : 1;
    int span = divide_up(divide_up(length ? length : 1, parts), LANES) * LANES;
    return (batch_norm_parameters){(int)shape->dims[1],
                                   length,
                                   run ? run : 1,
                                   length ? divide_up(length, span) : 1,
                                   span,
                                   (float)REAL_OF(node, "epsilon")};
}

static gpu_code stage_code(gpu_plan *plan, const char *name, const batch_norm_parameters *p,
                           bool applies) {
    return (gpu_code){gpu_batch_norm_source, name,
                      .definitions = text_format(plan->zone, "SPAN %d\nGATHERS %d\nAPPLIES %d\n",
                                                 p->span, !applies || p->parts == 1, applies)};
}

static gpu_place plan_partials(gpu_plan *plan, const batch_norm_parameters *p) {
    return p->parts > 1 ? plan_workspace(plan, 2 * (int64_t)p->channels * p->parts, FERRY_F32)
                        : NO_PLACE;
}

static void plan_batch_norm(gpu_plan *plan) {
    batch_norm_parameters p = channels_of(plan->node);
    gpu_place partials = plan_partials(plan, &p);
    gpu_place means = output_place(plan, 1), variances = output_place(plan, 2);
    for (int applies = p.parts == 1; applies <= 1; applies++) {
        LAUNCH_TO(plan, applies ? plan_result(plan) : plan_plain_result(plan, NO_PLACE, FERRY_F32),
                  stage_code(plan, "batch_norm", &p, applies), (int64_t)p.channels * p.parts, LANES,
                  p, input_place(plan, 0), input_place(plan, 1), input_place(plan, 2), partials,
                  means, variances);
    }
}

static void plan_batch_norm_grad(gpu_plan *plan) {
    batch_norm_parameters p = channels_of(plan->node);
    gpu_place partials = plan_partials(plan, &p);
    for (int applies = p.parts == 1; applies <= 1; applies++) {
        LAUNCH(plan, stage_code(plan, "batch_norm_grad", &p, applies),
               (int64_t)p.channels * p.parts, LANES, p, input_place(plan, 0), input_place(plan, 1),
               input_place(plan, 2), input_place(plan, 3), input_place(plan, 4), partials,
               output_place(plan, 0), output_place(plan, 1), output_place(plan, 2));
    }
}

static norm_parameters rows_of(const ferry_node *node, bool centred) {
    const ferry_shape *shape = &node->inputs[0].shape;
    line_set rows = lines_along(shape, shape->rank - 1);
    return (norm_parameters){rows, centred, (float)REAL_OF(node, "epsilon")};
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
