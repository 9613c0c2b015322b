/* Attention and its gradient. */
#include "devices/gpu/plan.h"

/* The forward op's inputs start at `first`. */
static attention_parameters attention_of(gpu_plan *plan, size_t first) {
    const ferry_node *node = plan->node;
    const ferry_operand *inputs = &node->inputs[first];
    ferry_shape shape = inputs[0].shape;
    int last = shape.rank - 1;
    attention_parameters p = {.batches = count_axes(&shape, 0, last - 1),
                              .key_batches = count_axes(&inputs[1].shape, 0, last - 1),
                              .queries = (int)shape.dims[last - 1],
                              .keys = (int)inputs[1].shape.dims[last - 1],
                              .depth = (int)shape.dims[last],
                              .width = (int)inputs[2].shape.dims[last],
                              .scale = (float)REAL_OF(node, "scale"),
                              .causal = INTEGER_OF(node, "causal") != 0,
                              .masked = node->input_count > first + 3};
    p.group = p.key_batches ? p.batches / p.key_batches : 0;
    shape.dims[last] = p.keys;
    if (plan->gpu->limits.local_memory < ATTENTION_FLOATS * sizeof(float)) {
        plan->refusal = "the device has too little local memory";
    } else if (p.masked && (double)p.batches * p.queries * p.keys > MOST_ELEMENTS) {
        plan->refusal = "its mask covers more than 2^30 weights";
    } else if (p.masked) {
        ferry_operand mask = operand_broadcast(&inputs[3], &shape);
        p.mask = layout_of(&shape, mask.strides);
    }
    return p;
}

/* The work-groups that make a result of so many rows and columns in each batch. */
static int64_t tiles_of(int batches, int rows, int columns) {
    return (int64_t)batches * divide_up(rows, OWN_ROWS) * divide_up(columns, BLEND_COLUMNS);
}

static void plan_attention(gpu_plan *plan) {
    attention_parameters p = attention_of(plan, 0);
    gpu_code code = {gpu_attention_source, "attention", .definitions = "GRADIENT 0\n"};
    LAUNCH(plan, code, tiles_of(p.batches, p.queries, p.width), LANES, p, input_place(plan, 0),
           input_place(plan, 1), input_place(plan, 2), input_place(plan, 3), NO_PLACE,
           output_place(plan, 0));
}

static void plan_attention_grad(gpu_plan *plan) {
    attention_parameters p = attention_of(plan, 1);
    gpu_place statistics = plan_workspace(plan, 3 * (int64_t)p.batches * p.queries, FERRY_F32);
    gpu_code code = {gpu_attention_source, "attention", .definitions = "GRADIENT 1\n"};
    LAUNCH(plan, code, tiles_of(p.batches, p.queries, 1), LANES, p, input_place(plan, 1),
           input_place(plan, 2), input_place(plan, 3), input_place(plan, 4), input_place(plan, 0),
           statistics);
    code = (gpu_code){gpu_attention_source, .name = "attention_grad"};
    int64_t tiles = tiles_of(p.batches, p.queries, p.depth) +
                    tiles_of(p.key_batches, p.keys, p.depth) +
                    tiles_of(p.key_batches, p.keys, p.width);
    LAUNCH(plan, code, tiles, LANES, p, input_place(plan, 1), input_place(plan, 2),
           input_place(plan, 3), input_place(plan, 4), input_place(plan, 0), statistics,
           output_place(plan, 0), output_place(plan, 1), output_place(plan, 2));
}

const gpu_planner attention_planners[] = {{"attention", plan_attention},
                                          {"attention_grad", plan_attention_grad},
                                          {"grouped_attention", plan_attention},
                                          {"grouped_attention_grad", plan_attention_grad},
                                          {0}};
