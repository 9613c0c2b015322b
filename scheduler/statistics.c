/* Keeping statistics in f32. A variance needs twice the exponents of its values, so it passes f16's
 * range where they pass 256, and no loss scale helps with that. bf16 has too few digits for it. */
#include "scheduler/scheduler.h"

typedef struct search {
    const policy *policy;
    graph *graph;
    const int32_t *producers;
    bool *statistics; /* for each tensor */
} search;

/* A pin has the last word. */
static void keep_precise(const search *search, graph_node *node) {
    node->precise |= !pins_find(&search->policy->pins, search->graph, node);
}

static bool is_square(const graph_node *node) {
    return node->op->traits & OP_ELEMENTWISE &&
           (node->op->traits & OP_SQUARES ||
            (node->input_count == 2 && node->inputs[0].buffer == node->inputs[1].buffer));
}

static bool is_sum(const graph_node *node) {
    return node->input_count == 1 && node->op->tolerance > 0 &&
           ferry_shape_count(&node->outputs->shape) < ferry_shape_count(&node->inputs->shape);
}

/* As a variance leads to the factor that normalises, before that is spread over the values. */
static bool derives_from_statistic(const search *search, const graph_node *node) {
    bool derives = false;
    for (size_t at = 0; at < node->input_count; at++) {
        const ferry_operand *input = &node->inputs[at];
        derives |=
            search->statistics[input->buffer] &&
            (size_t)ferry_shape_count(&node->outputs->shape) * ferry_type_size(input->type) <=
                search->graph->tensors.items[input->buffer].size;
    }
    return derives && (node->op->traits & (OP_ELEMENTWISE | OP_COLLECTIVE) || is_sum(node));
}

/* The gradient of a large variance is as far below f16's range, until it meets the values again. */
static bool spreads_gradient(const search *search, const graph_node *node) {
    bool reads = false;
    for (size_t at = 0; at < node->input_count; at++) {
        reads |= search->statistics[node->inputs[at].buffer];
    }
    return reads && node->provenance.gradient_of && node->op->traits & OP_ELEMENTWISE;
}

/* As a running variance does with its epsilon: a vector of state that meets only constants. */
static bool works_on_stored_statistic(const graph *graph, const graph_node *node) {
    bool found = false;
    for (size_t at = 0; at < node->input_count; at++) {
        int32_t index = graph->tensors.items[node->inputs[at].buffer].variable;
        if (index < 0) {
            return false;
        }
        const ferry_state_info *info = &graph->module->variables.items[index].info;
        found |= (size_t)index < graph->module->state_count && info->role == FERRY_ROLE_STATE &&
                 info->shape.rank == 1;
    }
    return found && node->op->traits & OP_ELEMENTWISE;
}

/* Rounding it to the type's largest number would change the result. One that is negative or far
 * larger stands for infinity in a mask, and for that the largest number serves. */
static bool reads_large_scalar(const search *search, const graph_node *node) {
    const graph *graph = search->graph;
    const float least_mask = 1e9F;
    bool found = false;
    for (size_t at = 0; at < node->input_count; at++) {
        const ferry_operand *input = &node->inputs[at];
        const graph_tensor *tensor = &graph->tensors.items[input->buffer];
        if (input->type == FERRY_F32 && tensor->size == sizeof(float) && tensor->variable >= 0 &&
            (size_t)tensor->variable >= graph->module->state_count) {
            const float *number = graph->module->variables.items[tensor->variable].initializer.data;
            found |=
                *number > type_clamp(search->policy->compute_type, *number) && *number < least_mask;
        }
    }
    return found;
}

static void visit(const search *search, graph_node *node) {
    int32_t source = is_sum(node) ? search->producers[node->inputs->buffer] : -1;
    bool sums_squares = source >= 0 && is_square(&search->graph->nodes.items[source]);
    if (sums_squares) {
        keep_precise(search, &search->graph->nodes.items[source]);
    }
    if (sums_squares || derives_from_statistic(search, node) ||
        works_on_stored_statistic(search->graph, node)) {
        keep_precise(search, node);
        search->statistics[node->outputs->buffer] = true;
    } else if (spreads_gradient(search, node) || reads_large_scalar(search, node)) {
        keep_precise(search, node);
    }
    for (size_t at = 1; node->op->traits & OP_SHOWS_VARIANCE && at < node->output_count; at++) {
        keep_precise(search, node);
        search->statistics[node->outputs[at].buffer] = true;
    }
}

ferry_status schedule_guard_statistics(const policy *policy, graph *graph, zone *scratch,
                                       ferry_error *error) {
    if (policy->compute_type == FERRY_F32) {
        return FERRY_OK;
    }
    search search = {policy, graph, graph_producers(graph, scratch),
                     ZONE_ARRAY(scratch, bool, graph->tensors.count)};
    if (!search.producers || !search.statistics) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < graph->nodes.count; index++) {
        visit(&search, &graph->nodes.items[index]);
    }
    return FERRY_OK;
}
