/* Ops that move elements: through strides, and through indices. */
#include "devices/gpu/expressions.h"
#include "devices/gpu/plan.h"

/* A kernel that only moves elements needs to know only their size. */
static gpu_code mover(gpu_plan *plan, const char *name) {
    return (gpu_code){gpu_indexing_source, name,
                      .definitions = text_format(plan->zone, "T %s\n",
                                                 carrier_type(plan->node->outputs[0].type))};
}

/* ---- Strides ---- */

/* Writes `from` into the output, at this offset and these strides. */
static void move_into(gpu_plan *plan, const ferry_operand *from, int64_t offset,
                      const int64_t *strides) {
    move_parameters p = {count_of(from), layout_of(&from->shape, from->strides),
                         layout_of(&from->shape, strides)};
    ferry_operand to = plan->node->outputs[0];
    to.offset = offset;
    LAUNCH(plan, mover(plan, "move"), p.count, 1, p, operand_place(from), operand_place(&to));
}

static void start_from_first_input(gpu_plan *plan) {
    const ferry_operand *base = plan->node->inputs, *y = plan->node->outputs;
    if (plan->region->buffers[y->buffer].overwrites != base->buffer) {
        move_into(plan, base, 0, y->strides);
    }
}

static void plan_write_view(gpu_plan *plan) {
    start_from_first_input(plan);
    move_into(plan, &plan->node->inputs[1], INTEGER_OF(plan->node, "offset"),
              LIST_OF(plan->node, "strides").dims);
}

static void plan_concat(gpu_plan *plan) {
    const ferry_node *node = plan->node;
    const int64_t *strides = node->outputs[0].strides;
    int64_t axis = INTEGER_OF(node, "axis"), offset = 0;
    for (size_t at = 0; at < node->input_count; at++) {
        move_into(plan, &node->inputs[at], offset, strides);
        offset += node->inputs[at].shape.dims[axis] * strides[axis];
    }
}

static void plan_pad(gpu_plan *plan) {
    const ferry_node *node = plan->node;
    const ferry_operand *y = node->outputs;
    ferry_operand fill = operand_broadcast(&node->inputs[1], &y->shape);
    move_into(plan, &fill, 0, y->strides);
    int64_t offset = 0;
    for (int axis = 0; axis < y->shape.rank; axis++) {
        offset += LIST_OF(node, "before").dims[axis] * y->strides[axis];
    }
    move_into(plan, &node->inputs[0], offset, y->strides);
}

/* ---- Slices ---- */

static slice_parameters slices_of(gpu_plan *plan, const ferry_shape *table,
                                  const ferry_operand *slices, int64_t axis, bool from_end) {
    const ferry_operand *indices = &plan->node->inputs[1];
    return (slice_parameters){count_of(slices), count_of(indices),
                              count_axes(table, (int)axis + 1, table->rank), FIRST_RUN,
                              plan_indices(plan, indices, table->dims[axis], from_end, "index")};
}

static void gather_slices(gpu_plan *plan, int64_t axis, bool from_end) {
    const ferry_node *node = plan->node;
    slice_parameters p = slices_of(plan, &node->inputs[0].shape, node->outputs, axis, from_end);
    LAUNCH(plan, mover(plan, "gather"), p.count, 1, p, input_place(plan, 0), input_place(plan, 1),
           output_place(plan, 0), FAULT_WORD);
}

/* Sorts the indices, so that equal ones are summed in order, and with no atomics. */
static void add_slices(gpu_plan *plan, int64_t axis, bool from_end) {
    const ferry_node *node = plan->node;
    slice_parameters p = slices_of(plan, &node->outputs[0].shape, node->outputs, axis, from_end);
    gpu_place keys[] = {plan_workspace(plan, p.indices, FERRY_I64),
                        plan_workspace(plan, p.indices, FERRY_I64)};
    gpu_code code = {gpu_indexing_source, "sort_runs", .generic = true};
    LAUNCH(plan, code, p.indices, 1, p, input_place(plan, 1), keys[0], FAULT_WORD);
    code.name = "merge_runs";
    int passes = 0;
    for (int64_t run = FIRST_RUN; run < p.indices; run *= MERGED_RUNS, passes++) {
        p.run = (int)run;
        LAUNCH(plan, code, p.indices, 1, p, keys[passes % 2], keys[1 - passes % 2]);
    }
    code = (gpu_code){gpu_indexing_source, .name = "gather_grad"};
    LAUNCH(plan, code, p.count, 1, p, input_place(plan, 0), keys[passes % 2],
           output_place(plan, 0));
}

static void plan_embedding(gpu_plan *plan) {
    gather_slices(plan, 0, false);
}

static void plan_embedding_grad(gpu_plan *plan) {
    add_slices(plan, 0, false);
}

static void plan_gather(gpu_plan *plan) {
    gather_slices(plan, INTEGER_OF(plan->node, "axis"), true);
}

static void plan_gather_grad(gpu_plan *plan) {
    add_slices(plan, INTEGER_OF(plan->node, "axis"), true);
}

/* ---- Single elements ---- */

static element_parameters elements_of(gpu_plan *plan) {
    const ferry_operand *indices = &plan->node->inputs[1];
    int64_t axis = INTEGER_OF(plan->node, "axis");
    ferry_operand x = operand_dense(FERRY_U8, &plan->node->inputs[0].shape);
    int stride = (int)x.strides[axis];
    x.strides[axis] = 0;
    return (element_parameters){lines_along(&indices->shape, axis),
                                layout_of(&indices->shape, x.strides), stride,
                                plan_indices(plan, indices, x.shape.dims[axis], true, "index")};
}

static void plan_gather_elements(gpu_plan *plan) {
    element_parameters p = elements_of(plan);
    LAUNCH(plan, mover(plan, "gather_elements"), count_of(plan->node->outputs), 1, p,
           input_place(plan, 0), input_place(plan, 1), output_place(plan, 0), FAULT_WORD);
}

static void plan_scatter(gpu_plan *plan) {
    static const char *const modes[] = {NULL, "add", "mul", "maximum", "minimum"};
    const char *op = modes[INTEGER_OF(plan->node, "mode")];
    gpu_code code = mover(plan, "scatter");
    code.generic = true;
    code.definitions = op ? define_combination(plan->zone, op, plan->node->outputs[0].type)
                          : text_format(plan->zone, "%sCOMBINE(a, b) (b)\n", code.definitions);
    element_parameters p = elements_of(plan);
    start_from_first_input(plan);
    LAUNCH(plan, code, p.lines.length ? p.lines.count : 0, 1, p, input_place(plan, 2),
           input_place(plan, 1), output_place(plan, 0), FAULT_WORD);
}

const gpu_planner indexing_planners[] = {
    {"write_view", plan_write_view},
    {"concat", plan_concat},
    {"pad", plan_pad},
    {"embedding", plan_embedding},
    {"embedding_grad", plan_embedding_grad},
    {"gather", plan_gather},
    {"gather_grad", plan_gather_grad},
    {"gather_elements", plan_gather_elements},
    {"scatter", plan_scatter},
    {0},
};
