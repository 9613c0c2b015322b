/* Mixed precision. A node that runs in its device's narrow compute type, f16 or bf16, gets narrowed
 * copies of its f32 tensors. A cast runs beside its f32 tensor, so that only narrow bytes cross. */
#include "graph/ops/families.h"
#include "graph/ops/quantize.h"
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
    if (policy->compute_type == FERRY_F32) {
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

bool narrow_node(zone *zone, const graph_node *node, ferry_type type, graph_node *narrow) {
    *narrow = *node;
    /* Scales keep all their bits, and stored weights their type. */
    bool stored = node->op == &op_dequantized_matmul;
    if (node->op->quantization && !stored) {
        return true;
    }
    size_t count = op_attribute_count(node->op);
    ferry_attribute *attributes = zone_copy(zone, node->attributes, count * sizeof *attributes);
    narrow->attributes = attributes;
    narrow->inputs = zone_copy(zone, node->inputs, node->input_count * sizeof *node->inputs);
    narrow->outputs = zone_copy(zone, node->outputs, node->output_count * sizeof *node->outputs);
    if (zone->failed) {
        return false;
    }
    operands_retype(narrow->inputs, stored ? 1 : node->input_count, FERRY_F32, type);
    operands_retype(narrow->outputs, node->output_count, FERRY_F32, type);
    attributes_retype(attributes, count, FERRY_F32, type);
    /* A mask's lowest f32 becomes the lowest narrow number, not an infinity. */
    bool fills = node->op->traits & OP_FILL && node->outputs->type == FERRY_F32;
    for (size_t at = 0; fills && at < count; at++) {
        attributes[at].real = type_clamp(type, attributes[at].real);
    }
    return true;
}

/* ---- After placement ---- */

typedef struct narrowing {
    policy *policy;
    graph *graph;
    zone *scratch;
    ferry_type type;
    node_vector nodes; /* the graph's, with the casts among them */
    /* For each tensor that the graph had at the start. */
    const int32_t *producers, *partners;
    int32_t *narrowed; /* its copy in the narrow type, or -1 */
    bool *only_narrow; /* it was computed in that type, and has not been cast back */
} narrowing;

static size_t narrow_size(const narrowing *pass, size_t size) {
    return size / sizeof(float) * ferry_type_size(pass->type);
}

/* Converts all of the tensor that `like` reads, to its narrowed copy or back. It does so on
 * `device` if that can, or else on the CPU. */
static void add_cast(narrowing *pass, const ferry_operand *like, ferry_type to, int32_t device) {
    graph *graph = pass->graph;
    zone *zone = graph->module->zone;
    int32_t wide = like->buffer;
    int64_t count = (int64_t)(graph->tensors.items[wide].size / sizeof(float));
    ferry_shape shape = ferry_shape_count(&like->shape) == count && operand_is_dense(like)
                            ? like->shape
                            : FERRY_SHAPE(count);
    ferry_operand operands[] = {operand_dense(FERRY_F32, &shape),
                                operand_dense(pass->type, &shape)};
    operands[0].buffer = wide;
    operands[1].buffer = pass->narrowed[wide];
    ferry_attribute type = {.name = "type", .kind = FERRY_ATTRIBUTE_INTEGER, .integer = to};
    graph_node cast = {
        .op = &op_cast,
        .name = zone_format(zone, "%s/to_%s", graph->tensors.items[wide].name, ferry_type_name(to)),
        .attributes = zone_copy(zone, &type, sizeof type),
        .inputs = zone_copy(zone, &operands[to == FERRY_F32], sizeof *operands),
        .input_count = 1,
        .outputs = zone_copy(zone, &operands[to != FERRY_F32], sizeof *operands),
        .output_count = 1,
        .device = pass->policy->devices->cpu,
        .cause = PLACED_NEARBY,
        .reason = "a cast stays with its f32 tensor"};
    if (!zone->failed && policy_accepts(pass->policy, graph, &cast, device)) {
        cast.device = device;
    }
    (void)VECTOR_PUSH(zone, &pass->nodes, cast);
}

static int32_t add_narrowed(const narrowing *pass, int32_t tensor) {
    graph_tensor wide = pass->graph->tensors.items[tensor];
    return pass->narrowed[tensor] =
               graph_add_tensor(pass->graph, wide.name, narrow_size(pass, wide.size));
}

static int32_t narrow_constant(const narrowing *pass, const graph_tensor *tensor) {
    const float *numbers = pass->graph->module->variables.items[tensor->variable].initializer.data;
    size_t size = narrow_size(pass, tensor->size);
    void *narrow = zone_allocate(pass->scratch, size, 1);
    for (int64_t at = 0; narrow && (size_t)at < tensor->size / sizeof *numbers; at++) {
        element_set_real(pass->type, narrow, at, type_clamp(pass->type, numbers[at]));
    }
    return narrow ? graph_constant_tensor(pass->graph, tensor->name, narrow, size, false) : -1;
}

/* The device that computes the tensor or, for a variable's old value, its new one. */
static int32_t source_device(const narrowing *pass, int32_t tensor) {
    int32_t producer = pass->producers[tensor];
    if (producer < 0 && pass->partners[tensor] >= 0) {
        producer = pass->producers[pass->partners[tensor]];
    }
    return producer < 0 ? pass->policy->devices->cpu : pass->graph->nodes.items[producer].device;
}

/* The narrowed copy of an input, made now if need be, or -1 when out of memory. */
static int32_t narrow_input(narrowing *pass, const ferry_operand *input) {
    graph *graph = pass->graph;
    int32_t index = input->buffer;
    graph_tensor tensor = graph->tensors.items[index];
    if (pass->narrowed[index] >= 0) {
        return pass->narrowed[index];
    }
    if (tensor.variable >= 0 && !tensor.replaced) {
        bool constant = (size_t)tensor.variable >= graph->module->state_count;
        return pass->narrowed[index] =
                   constant ? narrow_constant(pass, &tensor)
                            : graph_narrowed_tensor(graph, tensor.variable, pass->type);
    }
    if (add_narrowed(pass, index) >= 0) {
        graph->tensors.items[pass->narrowed[index]].carries_input = tensor.fed;
        add_cast(pass, input, pass->type, source_device(pass, index));
    }
    return pass->narrowed[index];
}

static void widen(narrowing *pass, const ferry_operand *operand, int32_t reader) {
    if (pass->only_narrow[operand->buffer]) {
        pass->only_narrow[operand->buffer] = false;
        add_cast(pass, operand, FERRY_F32, reader);
    }
}

static bool add_node(narrowing *pass, const graph_node *node) {
    zone *zone = pass->graph->module->zone;
    graph_node added = *node;
    if (policy_narrows(pass->policy, pass->graph, node) &&
        !narrow_node(zone, node, pass->type, &added)) {
        return false;
    }
    for (size_t at = 0; at < node->input_count; at++) {
        if (added.inputs[at].type == node->inputs[at].type) {
            widen(pass, &node->inputs[at], node->device);
        } else if ((added.inputs[at].buffer = narrow_input(pass, &node->inputs[at])) < 0) {
            return false;
        }
    }
    for (size_t at = 0; at < node->output_count; at++) {
        if (added.outputs[at].type != node->outputs[at].type) {
            pass->only_narrow[node->outputs[at].buffer] = true;
            added.outputs[at].buffer = add_narrowed(pass, node->outputs[at].buffer);
        }
    }
    return VECTOR_PUSH(zone, &pass->nodes, added) && !zone->failed;
}

ferry_status schedule_precision(policy *policy, graph *graph, zone *scratch, ferry_error *error) {
    graph->types_are_final = true;
    if (policy->compute_type == FERRY_F32) {
        return FERRY_OK;
    }
    size_t count = graph->tensors.count;
    int32_t cpu = policy->devices->cpu;
    narrowing pass = {.policy = policy,
                      .graph = graph,
                      .scratch = scratch,
                      .type = policy->compute_type,
                      .producers = graph_producers(graph, scratch),
                      .partners = graph_partners(graph, scratch),
                      .narrowed = zone_indices(scratch, count),
                      .only_narrow = ZONE_ARRAY(scratch, bool, count)};
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < graph->nodes.count; at++) {
        if (!add_node(&pass, &graph->nodes.items[at])) {
            return FAIL_MEMORY(error);
        }
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        widen(&pass, &graph->updates.items[at].after, cpu);
    }
    for (size_t at = 0; at < graph->outputs.count; at++) {
        const ferry_operand *output = &graph->outputs.items[at].operand;
        if (pass.narrowed[output->buffer] >= 0) {
            graph->tensors.items[pass.narrowed[output->buffer]].carries_output = true;
        }
        widen(&pass, output, cpu);
    }
    graph->nodes = pass.nodes;
    return graph->module->zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
