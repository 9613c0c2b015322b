/* Reductions, one run of adjacent axes at a time, and searches and scans along one axis. */
#include "devices/gpu/expressions.h"
#include "devices/gpu/plan.h"

typedef struct reduction {
    const char *definitions;
    ferry_type type;
    gpu_place from;
} reduction;

static void launch_pass(gpu_plan *plan, reduction *pass, reduce_parameters p, gpu_place to) {
    gpu_code code = {gpu_reduce_source, "reduce", .definitions = pass->definitions};
    LAUNCH(plan, code, p.lines.count, p.lines.team, p, pass->from, to);
    pass->from = to;
}

/* [outer, length, inner] to [outer, inner]. A long line is first cut into parts, which spreads it
 * over the device, and keeps any one running sum short. */
static void reduce_run(gpu_plan *plan, reduction *pass, int outer, int length, int inner,
                       float divisor, gpu_place to) {
    int span = inner > 1 ? 256 : 4096;
    while (length > 4 * span) {
        int parts = (length + span - 1) / span;
        reduce_parameters p = {lines_of(outer * parts * inner, span, inner), parts, span, 1};
        p.lines.length = length;
        launch_pass(plan, pass, p, plan_workspace(plan, p.lines.count, pass->type));
        length = parts;
    }
    reduce_parameters p = {lines_of(outer * inner, length, inner), 1, length, divisor};
    launch_pass(plan, pass, p, to);
}

/* `op` is the elementwise one that combines two terms, and `start` defines START. */
static void reduce_axes(gpu_plan *plan, const char *op, const char *start, bool averages) {
    const ferry_operand *x = plan->node->inputs;
    const ferry_shape *axes = &LIST_OF(plan->node, "axes");
    reduction pass = {text_format(plan->zone, "%s%sAVERAGES %d\n",
                                  define_combination(plan->zone, op, x->type), start, averages),
                      x->type, input_place(plan, 0)};
    int results = count_of(plan->node->outputs);
    int terms = results ? count_of(x) / results : 0;
    if (terms <= 1) {
        reduce_run(plan, &pass, results, terms, 1, (float)terms, output_place(plan, 0));
        return;
    }
    ferry_shape left = x->shape;
    for (int last = axes->rank - 1, first = last; last >= 0; last = --first) {
        while (first > 0 && axes->dims[first - 1] + 1 == axes->dims[first]) {
            first--;
        }
        int low = (int)axes->dims[first], end = (int)axes->dims[last] + 1;
        int outer = count_axes(&left, 0, low), inner = count_axes(&left, end, left.rank);
        gpu_place to =
            first ? plan_workspace(plan, (int64_t)outer * inner, x->type) : output_place(plan, 0);
        reduce_run(plan, &pass, outer, count_axes(&left, low, end), inner, first ? 1 : (float)terms,
                   to);
        for (int axis = low; axis < end; axis++) {
            left.dims[axis] = 1;
        }
    }
}

static void plan_sum(gpu_plan *plan) {
    reduce_axes(plan, "add", "START 0\n", false);
}

static void plan_mean(gpu_plan *plan) {
    reduce_axes(plan, "add", "START 0\n", true);
}

static void plan_prod(gpu_plan *plan) {
    reduce_axes(plan, "mul", "START 1\n", false);
}

static void plan_max(gpu_plan *plan) {
    reduce_axes(plan, "maximum", define_extreme(plan->zone, plan->node->inputs->type, true), false);
}

static void plan_min(gpu_plan *plan) {
    reduce_axes(plan, "minimum", define_extreme(plan->zone, plan->node->inputs->type, false),
                false);
}

static void walk_axis(gpu_plan *plan, const char *kernel, const char *definitions) {
    line_set lines = lines_along(&plan->node->inputs[0].shape, INTEGER_OF(plan->node, "axis"));
    gpu_code code = {gpu_reduce_source, kernel, definitions, .generic = true};
    LAUNCH(plan, code, lines.count, lines.team, lines, input_place(plan, 0), output_place(plan, 0));
}

static void plan_argmax(gpu_plan *plan) {
    walk_axis(plan, "locate", define_search(plan->zone, plan->node->inputs[0].type, true));
}

static void plan_argmin(gpu_plan *plan) {
    walk_axis(plan, "locate", define_search(plan->zone, plan->node->inputs[0].type, false));
}

static void plan_arg_top_k(gpu_plan *plan) {
    const ferry_node *node = plan->node;
    ranking_parameters p = {lines_along(&node->inputs[0].shape, INTEGER_OF(node, "axis")),
                            (int)INTEGER_OF(node, "count"), INTEGER_OF(node, "greatest") != 0};
    gpu_code code = {gpu_reduce_source, "rank",
                     define_search(plan->zone, node->inputs[0].type, true), .generic = true};
    LAUNCH(plan, code, p.lines.count, p.lines.team, p, input_place(plan, 0), output_place(plan, 0));
}

static void plan_cumsum(gpu_plan *plan) {
    walk_axis(plan, "cumsum", define_combination(plan->zone, "add", plan->node->inputs[0].type));
}

const gpu_planner reduce_planners[] = {
    {"sum", plan_sum},
    {"mean", plan_mean},
    {"prod", plan_prod},
    {"max", plan_max},
    {"min", plan_min},
    {"argmax", plan_argmax},
    {"argmin", plan_argmin},
    {"cumsum", plan_cumsum},
    {"arg_top_k", plan_arg_top_k},
    {0},
};
