/* Half precision. A node on a device that computes in f16 gets f16 twins of its f32 tensors, and
 * the CPU converts between the two, so that only the f16 bytes cross. */
#include "graph/ops/families.h"
#include "scheduler/scheduler.h"

/* ---- Before placement ---- */

/* For each tensor, whether it is made from a variable that the step updates, by nodes that only
 * move elements or work on them one by one. */
static bool *find_old_values(const graph *graph, zone *scratch) {
    bool *old = ZONE_ARRAY(scratch, bool, graph->tensors.count);
    for (size_t at = 0; old && at < graph->updates.count; at++) {
        old[graph->updates.items[at].before] = true;
    }
    for (size_t index = 0; old && index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        bool carries = node->op->traits & OP_ELEMENTWISE || node->op->tolerance == 0 ||
                       node->op->overwrites[0];
        for (size_t at = 0; carries && at < node->input_count; at++) {
            old[node->outputs->buffer] |=
                old[node->inputs[at].buffer] &&
                type_is(node->inputs[at].type, TYPES_FLOAT | TYPES_COMPLEX);
        }
    }
    return old;
}

ferry_status schedule_guard_state(const policy *policy, graph *graph, zone *scratch,
                                  ferry_error *error) {
    if (!policy->halves) {
        return FERRY_OK;
    }
    const bool *old = find_old_values(graph, scratch);
    bool *exact = ZONE_ARRAY(scratch, bool, graph->tensors.count);
    if (!old || !exact) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        const ferry_operand *after = &graph->updates.items[at].after;
        exact[after->buffer] |= type_is(after->type, TYPES_FLOAT | TYPES_COMPLEX);
    }
    for (size_t index = graph->nodes.count; index-- > 0;) {
        graph_node *node = &graph->nodes.items[index];
        bool needed = false;
        for (size_t at = 0; at < node->output_count; at++) {
            needed |= exact[node->outputs[at].buffer];
        }
        node->precise |= needed;
        /* An optimizer's gradient may descend from its parameter, but is no part of the path. */
        for (size_t at = 0; needed && !graph_is_update(node) && at < node->input_count; at++) {
            exact[node->inputs[at].buffer] |= old[node->inputs[at].buffer];
        }
    }
    return FERRY_OK;
}

/* ---- After placement ---- */

typedef struct halving {
    const policy *policy;
    graph *graph;
    zone *scratch;
    node_vector nodes; /* the graph's, with the casts among them */
    /* For each tensor that the graph had at the start. */
    int32_t *twins;  /* or -1 */
    bool *only_twin; /* it was computed in f16, and has not been cast back */

} halving;

/* Converts all of the tensor that `like` reads, to its twin or back. */
static void add_cast(halving *pass, const ferry_operand *like, ferry_type to) {
    graph *graph = pass->graph;
    zone *zone = graph->module->zone;
    int32_t whole = like->buffer;
    int64_t count = (int64_t)(graph->tensors.items[whole].size / sizeof(float));
    ferry_shape shape = ferry_shape_count(&like->shape) == count && operand_is_dense(like)
                            ? like->shape
                            : FERRY_SHAPE(count);
    ferry_operand operands[] = {operand_dense(FERRY_F32, &shape), operand_dense(FERRY_F16, &shape)};
    operands[0].buffer = whole;
    operands[1].buffer = pass->twins[whole];
    ferry_attribute type = {.name = "type", .kind = FERRY_ATTRIBUTE_INTEGER, .integer = to};
    graph_node cast = {.op = &op_cast,
                       .name = zone_format(zone, "%s/to_%s", graph->tensors.items[whole].name,
                                           ferry_type_name(to)),
                       .attributes = zone_copy(zone, &type, sizeof type),
                       .inputs = zone_copy(zone, &operands[to == FERRY_F32], sizeof *operands),
                       .input_count = 1,
                       .outputs = zone_copy(zone, &operands[to != FERRY_F32], sizeof *operands),
                       .output_count = 1,
                       .device = pass->policy->devices->cpu,
                       .cause = PLACED_NEARBY,
                       .reason = "f16 crosses the link"};
    (void)VECTOR_PUSH(zone, &pass->nodes, cast);
}

static int32_t add_twin(const halving *pass, int32_t tensor) {
    graph *graph = pass->graph;
    graph_tensor whole = graph->tensors.items[tensor];
    return pass->twins[tensor] = graph_add_tensor(graph, whole.name, whole.size / 2);
}

static int32_t halve_constant(const halving *pass, const graph_tensor *tensor) {
    const float *numbers = pass->graph->module->variables.items[tensor->variable].initializer.data;
    void *halves = zone_allocate(pass->scratch, tensor->size / 2, 1);
    for (int64_t at = 0; halves && (size_t)at < tensor->size / sizeof *numbers; at++) {
        element_set_real(FERRY_F16, halves, at, graph_within_f16(numbers[at]));
    }
    return halves
               ? graph_constant_tensor(pass->graph, tensor->name, halves, tensor->size / 2, false)
               : -1;
}

/* The twin of an input, made now if need be, or -1 when out of memory. */
static int32_t twin_of(halving *pass, const ferry_operand *input) {
    graph *graph = pass->graph;
    int32_t index = input->buffer;
    graph_tensor tensor = graph->tensors.items[index];
    if (pass->twins[index] >= 0) {
        return pass->twins[index];
    }
    if (tensor.variable >= 0 && !tensor.replaced) {
        bool constant = (size_t)tensor.variable >= graph->module->state_count;
        return pass->twins[index] = constant ? halve_constant(pass, &tensor)
                                             : graph_half_tensor(graph, tensor.variable);
    }
    if (add_twin(pass, index) >= 0) {
        graph->tensors.items[pass->twins[index]].carries_input = tensor.fed;
        add_cast(pass, input, FERRY_F16);
    }
    return pass->twins[index];
}

static void restore(halving *pass, const ferry_operand *operand) {
    if (pass->only_twin[operand->buffer]) {
        pass->only_twin[operand->buffer] = false;
        add_cast(pass, operand, FERRY_F32);
    }
}

static bool add_node(halving *pass, const graph_node *node) {
    zone *zone = pass->graph->module->zone;
    graph_node added = *node;
    bool half = pass->policy->halves & device_bit(node->device);
    if (half && !graph_halve(zone, node, &added)) {
        return false;
    }
    for (size_t at = 0; at < node->input_count; at++) {
        if (added.inputs[at].type == node->inputs[at].type) {
            restore(pass, &node->inputs[at]);
        } else if ((added.inputs[at].buffer = twin_of(pass, &node->inputs[at])) < 0) {
            return false;
        }
    }
    for (size_t at = 0; at < node->output_count; at++) {
        if (added.outputs[at].type != node->outputs[at].type) {
            pass->only_twin[node->outputs[at].buffer] = true;
            added.outputs[at].buffer = add_twin(pass, node->outputs[at].buffer);
        }
    }
    return VECTOR_PUSH(zone, &pass->nodes, added) && !zone->failed;
}

ferry_status schedule_precision(const policy *policy, graph *graph, zone *scratch,
                                ferry_error *error) {
    graph->types_are_final = true;
    if (!policy->halves) {
        return FERRY_OK;
    }
    size_t count = graph->tensors.count;
    halving pass = {policy,
                    graph,
                    scratch,
                    {0},
                    zone_indices(scratch, count),
                    ZONE_ARRAY(scratch, bool, count)};
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }

    for (size_t at = 0; at < graph->nodes.count; at++) {
        if (!add_node(&pass, &graph->nodes.items[at])) {
            return FAIL_MEMORY(error);
        }
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        restore(&pass, &graph->updates.items[at].after);
    }
    for (size_t at = 0; at < graph->outputs.count; at++) {
        const ferry_operand *output = &graph->outputs.items[at].operand;
        if (pass.twins[output->buffer] >= 0) {
            graph->tensors.items[pass.twins[output->buffer]].carries_output = true;
        }
        restore(&pass, output);
    }
    graph->nodes = pass.nodes;
    return graph->module->zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
