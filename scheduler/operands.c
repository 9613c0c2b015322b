/* Dense copies of views: for devices that need them, and for views that would otherwise drag their
 * whole tensor across a link. */
#include "scheduler/scheduler.h"

typedef struct fitting {
    policy *policy;
    graph *graph;
    node_vector nodes; /* the graph's, with the copies among them */
    /* For each tensor that the graph had at the start. */
    int32_t *homes; /* the device that computes it at each step, or -1 */
    int32_t *partners;
    size_t *wanted; /* the bytes of its distinct views that other devices read */
    map views;
    zone *scratch;
    ferry_error *error;
} fitting;

static void find_homes(const fitting *pass) {
    for (size_t input = 0; input < pass->graph->inputs.count; input++) {
        pass->homes[input] = pass->policy->devices->cpu;
    }
    for (size_t index = 0; index < pass->graph->nodes.count; index++) {
        const graph_node *node = &pass->graph->nodes.items[index];
        for (size_t at = 0; at < node->output_count; at++) {
            int32_t tensor = node->outputs[at].buffer;
            pass->homes[tensor] = node->device;
            if (pass->partners[tensor] >= 0) {
                pass->homes[pass->partners[tensor]] = node->device;
            }
        }
    }
}

static bool crosses(const fitting *pass, const ferry_operand *operand, int32_t reader) {
    int32_t home = pass->homes[operand->buffer];
    return home >= 0 &&
           memory_of(pass->policy->devices, home) != memory_of(pass->policy->devices, reader);
}

static void count_view(fitting *pass, const ferry_operand *operand, int32_t reader) {
    if (!crosses(pass, operand, reader)) {
        return;
    }
    operand_key key = graph_operand_key(operand);
    if (map_find(&pass->views, &key, sizeof key) < 0) {
        const void *own = zone_copy(pass->scratch, &key, sizeof key);
        (void)(own && map_put(pass->scratch, &pass->views, own, sizeof key, 0));
        pass->wanted[operand->buffer] += operand_size(operand);
    }
}

static void count_views(fitting *pass) {
    const graph *graph = pass->graph;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count; at++) {
            count_view(pass, &node->inputs[at], node->device);
        }
    }
    for (size_t at = 0; at < graph->outputs.count; at++) {
        count_view(pass, &graph->outputs.items[at].operand, pass->policy->devices->cpu);
    }
}

/* A variable that crosses whole serves its readers in this step and in the next. */
static bool is_worth_narrowing(const fitting *pass, int32_t tensor) {
    int32_t partner = pass->partners[tensor];
    size_t wanted = pass->wanted[tensor] + (partner < 0 ? 0 : pass->wanted[partner]);
    return wanted < pass->graph->tensors.items[tensor].size;
}

/* Replaces `operand`, an input of `name`, with a dense copy if it needs one. */
static ferry_status fit(fitting *pass, const char *name, size_t input, int32_t reader,
                        bool required, ferry_operand *operand) {
    graph *graph = pass->graph;
    int32_t home = pass->homes[operand->buffer];
    bool narrows = crosses(pass, operand, reader) && is_worth_narrowing(pass, operand->buffer);
    if (!required && !narrows) {
        return FERRY_OK;
    }
    graph_node copy;
    name = zone_format(graph->module->zone, "%s/dense_%zu", name, input);
    if (!graph_make_copy(graph, name, operand, &copy)) {
        return FAIL_MEMORY(pass->error);
    }
    if (!required && !policy_accepts(pass->policy, graph, &copy, home)) {
        /* A pin away from its home leaves it out again, when a written table is read back. */
        graph_decision refused = {name, copy.op, reader, .inserted = true};
        return VECTOR_PUSH(graph->module->zone, &graph->decisions, refused)
                   ? FERRY_OK
                   : FAIL_MEMORY(pass->error);
    }
    const graph_tensor *source = &graph->tensors.items[operand->buffer];
    graph->tensors.items[copy.outputs->buffer].carries_input = source->fed || source->carries_input;
    *operand = copy.outputs[0];
    /* If the tensor crosses whole in any case, copying at home would only send it twice. */
    neighbours nearby = {narrows ? home : reader, narrows ? reader : home,
                         narrows ? "only this view crosses" : "a dense operand for its reader"};
    return policy_place(pass->policy, graph, &copy, nearby, &pass->nodes, pass->error);
}

ferry_status schedule_fit_operands(policy *policy, graph *graph, zone *scratch,
                                   ferry_error *error) {
    if (policy->devices->count == 1) {
        return FERRY_OK;
    }
    fitting pass = {.policy = policy,
                    .graph = graph,
                    .homes = zone_indices(scratch, graph->tensors.count),
                    .partners = graph_partners(graph, scratch),
                    .wanted = ZONE_ARRAY(scratch, size_t, graph->tensors.count),
                    .scratch = scratch,
                    .error = error};
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    find_homes(&pass);
    count_views(&pass);
    for (size_t index = 0; index < graph->nodes.count; index++) {
        graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count; at++) {
            bool required = needs_dense_copy(&policy->devices->items[node->device], node, at);
            TRY(fit(&pass, node->name, at, node->device, required, &node->inputs[at]));
        }
        (void)VECTOR_PUSH(graph->module->zone, &pass.nodes, *node);
    }
    for (size_t at = 0; at < graph->outputs.count; at++) {
        graph_port *port = &graph->outputs.items[at];
        TRY(fit(&pass, port->name, 0, policy->devices->cpu, false, &port->operand));
    }
    graph->nodes = pass.nodes;
    return scratch->failed || graph->module->zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
