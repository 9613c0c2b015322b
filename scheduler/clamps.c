/* On the CPU, the gradient of a clamp between two literals becomes one node in place of four, and
 * a ReLU after a clamp from 0 joins it. That is ReLU6, whose gradient then reads only its input.
 *
 * The bits stay the same. This follows placement, so the nodes can still be pinned one by one. */
#include "graph/build.h"
#include "graph/ops/families.h"
#include "scheduler/scheduler.h"

#include <math.h>

typedef struct joining {
    graph *graph;
    int32_t cpu;
    const int32_t *producers;
    const op_descriptor *where, *both, *less_equal, *relu_grad, *clamp_grad;
} joining;

typedef struct range {
    const ferry_operand *x;
    double low, high;
} range;

/* The node of this op on the CPU whose whole result the operand is, or NULL. */
static const graph_node *source(const joining *pass, const ferry_operand *operand,
                                const op_descriptor *op) {
    int32_t index = pass->producers[operand->buffer];
    const graph_node *node = index < 0 ? NULL : &pass->graph->nodes.items[index];
    return node && node->op == op && node->device == pass->cpu &&
                   graph_is_whole(pass->graph, operand) &&
                   shape_equal(&operand->shape, &node->outputs->shape)
               ? node
               : NULL;
}

static bool same_range(range a, range b) {
    operand_key first = graph_operand_key(a.x), second = graph_operand_key(b.x);
    return a.low == b.low && a.high == b.high && memcmp(&first, &second, sizeof first) == 0;
}

/* Its `x` is NULL unless a clamp made the operand. */
static range clamp_before(const joining *pass, const ferry_operand *y) {
    const graph_node *clamp = source(pass, y, &op_clamp);
    return clamp ? (range){clamp->inputs, graph_literal(pass->graph, &clamp->inputs[1]),
                           graph_literal(pass->graph, &clamp->inputs[2])}
                 : (range){0};
}

static void join_relu(const joining *pass, graph_node *node) {
    range clamped = clamp_before(pass, node->inputs);
    if (clamped.x && clamped.low >= 0 && clamped.high >= 0) {
        const graph_node *clamp = source(pass, node->inputs, &op_clamp);
        node->op = &op_clamp;
        node->input_count = clamp->input_count;
        node->inputs = zone_copy(pass->graph->module->zone, clamp->inputs,
                                 clamp->input_count * sizeof *clamp->inputs);
    }
}

static void join_gradient(const joining *pass, graph_node *node) {
    const graph *graph = pass->graph;
    const graph_node *both = source(pass, node->inputs, pass->both);
    const graph_node *above = both ? source(pass, &both->inputs[0], pass->less_equal) : NULL;
    const graph_node *below = both ? source(pass, &both->inputs[1], pass->less_equal) : NULL;
    double zero = graph_literal(graph, &node->inputs[2]);
    if (!above || !below || zero != 0 || signbit(zero)) {
        return;
    }
    range passed = {&above->inputs[1], graph_literal(graph, above->inputs),
                    graph_literal(graph, &below->inputs[1])};
    if (passed.x->type != FERRY_F32 || !shape_equal(&passed.x->shape, &node->outputs->shape) ||
        !same_range(passed, (range){below->inputs, passed.low, passed.high})) {
        return;
    }
    const graph_node *relu = source(pass, &node->inputs[1], pass->relu_grad);
    range clamped = relu ? clamp_before(pass, &relu->inputs[1]) : (range){0};
    bool open = clamped.x && passed.low == 0 && same_range(passed, clamped);
    ferry_operand inputs[] = {open ? relu->inputs[0] : node->inputs[1], *passed.x};
    ferry_attribute attributes[3];
    op_name_attributes(pass->clamp_grad,
                       ATTRIBUTES(REAL(passed.low), REAL(passed.high), INTEGER(open)), attributes);
    node->op = pass->clamp_grad;
    node->attributes = zone_copy(graph->module->zone, attributes, sizeof attributes);
    node->inputs = zone_copy(graph->module->zone, inputs, sizeof inputs);
    node->input_count = COUNT_OF(inputs);
}

ferry_status schedule_join_clamps(const policy *policy, graph *graph, zone *scratch,
                                  ferry_error *error) {
    joining pass = {graph,
                    policy->devices->cpu,
                    graph_producers(graph, scratch),
                    op_find("where"),
                    op_find("logical_and"),
                    op_find("less_equal"),
                    op_find("relu_grad"),
                    op_find("clamp_grad")};
    const zone *own = graph->module->zone;
    for (size_t at = 0; pass.producers && !own->failed && at < graph->nodes.count; at++) {
        graph_node *node = &graph->nodes.items[at];
        if (node->device != pass.cpu || node->outputs->type != FERRY_F32) {
            continue;
        }
        if (node->op == &op_relu) {
            join_relu(&pass, node);
        } else if (node->op == pass.where) {
            join_gradient(&pass, node);
        }
    }
    return pass.producers && !own->failed ? FERRY_OK : FAIL_MEMORY(error);
}
