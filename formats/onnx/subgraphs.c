/* Inlines the graphs inside If, Loop and Scan, each once and under a guard. A walk passes over a
 * node whose guard has no value. */
#include "formats/onnx/flatten.h"
#include "formats/onnx/loop.h"

#include <string.h>

static scope scope_within(const scope *outer, const char *prefix, int32_t guard) {
    scope inner = *outer;
    inner.names = (map){0};
    inner.parent = outer;
    inner.prefix = prefix;
    inner.guard = guard;
    inner.depth++;
    return inner;
}

/* ---- If ---- */

static ferry_status inline_branch(flattening *work, const scope *outer, const onnx_node *node,
                                  const char *name, int32_t guard, int32_t *results) {
    const Onnx__Attribute *branch = node_attribute(node, name);
    if (!branch || !branch->graph || branch->graph->n_outputs != node->output_count) {
        return FAIL_MODEL(work->error, "node '%s' has no %s with its outputs", node->name, name);
    }
    scope inner = scope_within(outer, node->name, guard);
    TRY(scope_add_initializers(work, &inner, branch->graph));
    TRY(scope_add_nodes(work, &inner, branch->graph->nodes, branch->graph->n_nodes));
    for (size_t i = 0; i < node->output_count; i++) {
        TRY(scope_result(work, &inner, branch->graph->outputs[i]->name, &results[i]));
    }
    return FERRY_OK;
}

/* An If becomes a fork that makes one of two guards, the guarded branches, and a node whose inputs
 * are the guard of the first branch and then the results of both. */
ferry_status inline_branches(flattening *work, const scope *scope, onnx_node *node) {
    size_t count = node->output_count;
    int32_t *guards = zone_indices(work->zone, 2);
    int32_t *inputs = zone_indices(work->zone, 1 + 2 * count);
    if (!guards || !inputs) {
        return FAIL_MEMORY(work->error);
    }
    TRY(flatten_tensor(work, node->name, &guards[0]));
    TRY(flatten_tensor(work, node->name, &guards[1]));
    onnx_node fork = *node;
    fork.op = &onnx_fork;
    fork.outputs = guards;
    fork.output_count = 2;
    TRY(flatten_append(work, &fork));
    TRY(inline_branch(work, scope, node, "then_branch", guards[0], inputs + 1));
    TRY(inline_branch(work, scope, node, "else_branch", guards[1], inputs + 1 + count));
    inputs[0] = guards[0];
    node->inputs = inputs;
    node->input_count = 1 + 2 * count;
    return FERRY_OK;
}

/* ---- Loop and Scan; loop.h shows what they become ---- */

typedef struct inlining {
    flattening *work;
    const onnx_node *node;
    const Onnx__Graph *body;
    scope inner;
    onnx_loop *loop;
    bool scans;
    size_t first_input;  /* of the node and of its body: where the carried values begin */
    size_t first_output; /* of its body: likewise */
} inlining;

/* Adds a node with one output, which is a new tensor. `node` has its op, guard and attributes. */
static ferry_status add_part(inlining *task, onnx_node node, const int32_t *inputs, size_t count,
                             int32_t *output) {
    flattening *work = task->work;
    TRY(flatten_charge(work, 1, count + 1));
    TRY(flatten_tensor(work, task->node->name, output));
    node.name = task->node->name;
    node.opset = task->node->opset;
    node.inputs = zone_copy(work->zone, inputs, count * sizeof *inputs);
    node.input_count = count;
    node.outputs = zone_copy(work->zone, output, sizeof *output);
    node.output_count = 1;
    if (work->zone->failed) {
        return FAIL_MEMORY(work->error);
    }
    return flatten_append(work, &node);
}

/* A tensor to which the loop itself gives values, computed from `inputs`. */
static ferry_status add_slot(inlining *task, const int32_t *inputs, size_t count, int32_t *slot) {
    onnx_node node = {.op = &onnx_loop_slot, .guard = task->loop->index};
    return add_part(task, node, inputs, count, slot);
}

static void set_integer(zone *zone, onnx_node *node, const char *name, int64_t value) {
    Onnx__Attribute attribute = ONNX__ATTRIBUTE__INIT;
    attribute.kind = KIND_INTEGER;
    attribute.integer = value;
    if (node->attribute_count == 0) {
        node->attributes = ZONE_ARRAY(zone, const Onnx__Attribute *, 2);
        node->attribute_names = ZONE_ARRAY(zone, const char *, 2);
    }
    if (!zone->failed) {
        node->attributes[node->attribute_count] = zone_copy(zone, &attribute, sizeof attribute);
        node->attribute_names[node->attribute_count++] = name;
    }
}

/* One number of a list of Scan's, which has `count` or is absent and means zeros. */
static ferry_status read_listed(const inlining *task, const char *name, size_t index, size_t count,
                                int64_t *number) {
    const Onnx__Attribute *list = node_attribute(task->node, name);
    if (list && list->n_integers != count) {
        return FAIL_MODEL(task->work->error, "node '%s' needs %zu numbers in '%s'",
                          task->node->name, count, name);
    }
    *number = list ? list->integers[index] : 0;
    return FERRY_OK;
}

static ferry_status count_operands(inlining *task) {
    const onnx_node *node = task->node;
    const Onnx__Attribute *body = node_attribute(node, "body");
    const Onnx__Attribute *scanned = node_attribute(node, "num_scan_inputs");
    int64_t scanned_count = scanned ? scanned->integer : 0;
    task->body = body ? body->graph : NULL;
    size_t inputs = node->input_count > task->first_input ? node->input_count : task->first_input;
    int64_t values = (int64_t)(inputs - task->first_input);
    bool fits = task->body && scanned_count >= task->scans && scanned_count <= values &&
                task->body->n_inputs == inputs &&
                task->body->n_outputs == task->first_output + node->output_count &&
                (size_t)(values - scanned_count) <= node->output_count;
    for (size_t i = task->first_input; fits && i < inputs; i++) {
        fits = node->inputs[i] != ABSENT;
    }
    if (!fits) {
        return FAIL_MODEL(task->work->error, "node '%s' has no body with its inputs and outputs",
                          node->name);
    }
    task->loop->scanned_count = (size_t)scanned_count;
    task->loop->carried_count = (size_t)(values - scanned_count);
    task->loop->output_count = node->output_count;
    /* Following values around the loop may take one pass over the body for each. */
    double passes = (double)values * (double)task->body->n_nodes;
    return flatten_charge(task->work, 0, passes > MAX_EDGES ? MAX_EDGES + 1 : (size_t)passes);
}

/* Whether the body hands a carried value on unchanged. TensorFlow passes weights in that way. */
static bool is_invariant(const inlining *task, size_t carried) {
    const Onnx__Graph *body = task->body;
    const char *name = or_empty(body->outputs[task->first_output + carried]->name);
    for (size_t index = body->n_nodes; index-- > 0;) {
        const Onnx__Node *node = body->nodes[index];
        if (strcmp(or_empty(node->op), "Identity") == 0 && is_standard_domain(node->domain) &&
            node->n_inputs == 1 && node->n_outputs == 1 && strcmp(node->outputs[0], name) == 0) {
            name = node->inputs[0];
        }
    }
    return strcmp(name, or_empty(body->inputs[task->first_input + carried]->name)) == 0;
}

static ferry_status bind_input(inlining *task, size_t input, int32_t tensor) {
    return scope_bind(task->work, &task->inner, or_empty(task->body->inputs[input]->name), tensor);
}

static ferry_status add_counters(inlining *task) {
    onnx_loop *loop = task->loop;
    loop->index = task->inner.guard = (int32_t)task->work->model->tensors.count;
    TRY(add_slot(task, NULL, 0, &loop->index));
    TRY(add_slot(task, NULL, 0, task->scans ? &loop->index_from_end : &loop->truth));
    if (!task->scans) {
        TRY(bind_input(task, 0, loop->index));
        TRY(bind_input(task, 1, loop->truth));
    }
    return FERRY_OK;
}

static ferry_status add_carried(inlining *task) {
    for (size_t i = 0; i < task->loop->carried_count; i++) {
        loop_output *output = &task->loop->outputs[i];
        int32_t first = task->node->inputs[task->first_input + i];
        output->first = output->source = first;
        if (!is_invariant(task, i)) {
            TRY(add_slot(task, &first, 1, &output->source));
        }
        TRY(bind_input(task, task->first_input + i, output->source));
    }
    return FERRY_OK;
}

static ferry_status add_scanned(inlining *task) {
    onnx_loop *loop = task->loop;
    for (size_t i = 0; i < loop->scanned_count; i++) {
        loop_input *input = &loop->scanned[i];
        int64_t backwards = 0;
        input->tensor = task->node->inputs[loop->carried_count + i];
        TRY(read_listed(task, "scan_input_axes", i, loop->scanned_count, &input->axis));
        TRY(read_listed(task, "scan_input_directions", i, loop->scanned_count, &backwards));
        onnx_node gather = {.op = onnx_op_find("Gather"), .guard = loop->index};
        set_integer(task->work->zone, &gather, "axis", input->axis);
        int32_t operands[] = {input->tensor, backwards ? loop->index_from_end : loop->index};
        int32_t item = ABSENT;
        TRY(add_part(task, gather, operands, 2, &item));
        TRY(bind_input(task, loop->carried_count + i, item));
    }
    return FERRY_OK;
}

static ferry_status find_output(inlining *task, size_t output, int32_t *tensor) {
    TRY(scope_result(task->work, &task->inner, task->body->outputs[output]->name, tensor));
    task->work->model->tensors.items[*tensor].uses++;
    return FERRY_OK;
}

static ferry_status add_body(inlining *task) {
    flattening *work = task->work;
    onnx_loop *loop = task->loop;
    size_t edges = work->edge_count;
    loop->first_node = work->model->nodes.count;
    TRY(add_scanned(task));
    TRY(scope_add_initializers(work, &task->inner, task->body));
    TRY(scope_add_nodes(work, &task->inner, task->body->nodes, task->body->n_nodes));
    loop->end_node = work->model->nodes.count;
    loop->edge_count = work->edge_count - edges;
    for (size_t i = 0; i < loop->output_count; i++) {
        loop_output *output = &loop->outputs[i];
        int32_t given = ABSENT;
        TRY(find_output(task, task->first_output + i, &given));
        if (i >= loop->carried_count) {
            output->source = given;
        } else if (output->source != output->first) {
            work->model->tensors.items[output->source].next = given;
            work->model->tensors.items[output->source].loop = loop;
            TRY(flatten_charge(work, 0, loop->edge_count)); /* with its functions, this time */
        }
    }
    return FERRY_OK;
}

static ferry_status add_driver(inlining *task, int32_t *done) {
    const onnx_node *node = task->node;
    onnx_node driver = {.op = node->op, .guard = node->guard, .loop = task->loop};
    if (task->scans) {
        return add_part(task, driver, &task->loop->scanned[0].tensor, 1, done);
    }
    int32_t inputs[] = {node_input(node, LOOP_LIMIT), node_input(node, LOOP_STARTS), ABSENT};
    if (inputs[LOOP_STARTS] != ABSENT) {
        TRY(find_output(task, 0, &inputs[LOOP_GOES_ON]));
    }
    return add_part(task, driver, inputs, COUNT_OF(inputs), done);
}

static ferry_status add_stacking(inlining *task, size_t index, int32_t *stacked) {
    onnx_loop *loop = task->loop;
    size_t position = index - loop->carried_count;
    size_t count = loop->output_count - loop->carried_count;
    int64_t axis = 0;
    int64_t backwards = 0;
    TRY(read_listed(task, "scan_output_axes", position, count, &axis));
    TRY(read_listed(task, "scan_output_directions", position, count, &backwards));
    loop->outputs[index].backwards = backwards != 0;
    onnx_node stack = {.op = onnx_op_find("ConcatFromSequence"), .guard = task->node->guard};
    set_integer(task->work->zone, &stack, "axis", axis);
    set_integer(task->work->zone, &stack, "new_axis", 1);
    return add_part(task, stack, &loop->outputs[index].result, 1, stacked);
}

ferry_status inline_loop(flattening *work, scope *scope, const Onnx__Node *source,
                         const onnx_node *node) {
    bool scans = node_is(node, "Scan");
    /* The body is built within the driver's scope, so its names need no prefix. */
    inlining task = {.work = work,
                     .node = node,
                     .inner = scope_within(scope, "", ABSENT),
                     .loop = ZONE_ARRAY(work->zone, onnx_loop, 1),
                     .scans = scans,
                     .first_input = scans ? 0 : 2,
                     .first_output = scans ? 0 : 1};
    loop_input *scanned = ZONE_ARRAY(work->zone, loop_input, node->input_count);
    loop_output *outputs = ZONE_ARRAY(work->zone, loop_output, node->output_count);
    if (!task.loop || !scanned || !outputs) {
        return FAIL_MEMORY(work->error);
    }
    task.loop->scanned = scanned;
    task.loop->outputs = outputs;
    int32_t done = ABSENT;
    TRY(count_operands(&task));
    TRY(add_counters(&task));
    TRY(add_carried(&task));
    TRY(add_body(&task));
    TRY(add_driver(&task, &done));
    for (size_t i = 0; i < node->output_count; i++) {
        TRY(add_slot(&task, (int32_t[]){outputs[i].source, done}, 2, &outputs[i].result));
        int32_t tensor = outputs[i].result;
        if (i >= task.loop->carried_count) {
            TRY(add_stacking(&task, i, &tensor));
        }
        if (*source->outputs[i]) {
            work->model->tensors.items[tensor].name = source->outputs[i];
            TRY(scope_bind(work, scope, source->outputs[i], tensor));
        }
    }
    return FERRY_OK;
}
