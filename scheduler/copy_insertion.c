/* Copy insertion, which makes it safe to write each variable over its old value.
 *
 * Whatever needs the old value after that write, such as the other half of a swap, reads a copy
 * taken when the step begins. The copy is made where its reader runs, which holds the old value
 * anyway, so that it costs no transfer. */
#include "scheduler/scheduler.h"

typedef struct insertion {
    policy *policy;
    graph *graph;
    zone *scratch;
    ferry_error *error;
    node_vector snapshots; /* the copies of old values */
    int32_t *copies;       /* for each update and device, the tensor of its copy, or -1 */
} insertion;

static int32_t device_of(const graph *graph, int32_t node) {
    return node < 0 ? -1 : graph->nodes.items[node].device;
}

/* Gives each update a node of its own that computes the whole new value. */
static ferry_status give_writers(const insertion *pass) {
    graph *graph = pass->graph;
    const int32_t *producers = graph_producers(graph, pass->scratch);
    const int32_t *readers = graph_first_readers(graph, pass->scratch);
    if (!producers || !readers) {
        return FAIL_MEMORY(pass->error);
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        graph_update *update = &graph->updates.items[at];
        int32_t tensor = update->after.buffer;
        if (producers[tensor] < 0 || graph->tensors.items[tensor].becomes >= 0 ||
            !graph_is_whole(graph, &update->after)) {
            graph_node copy;
            const char *name = zone_format(graph->module->zone, "%s/store",
                                           graph->tensors.items[update->before].name);
            if (!graph_make_copy(graph, name, &update->after, &copy)) {
                return FAIL_MEMORY(pass->error);
            }
            int32_t source = device_of(graph, producers[tensor]);
            int32_t reader =
                device_of(graph, readers[readers[update->before] < 0 ? tensor : update->before]);
            TRY(policy_place(pass->policy, graph, &copy,
                             copy_neighbours(graph, &copy, source, reader), &graph->nodes,
                             pass->error));
            update->after = copy.outputs[0];
        }
        graph->tensors.items[update->after.buffer].becomes = update->variable;
    }
    return FERRY_OK;
}

/* Points `operand` at a copy of the variable's old value. */
static ferry_status snapshot(insertion *pass, size_t update, int32_t device,
                             ferry_operand *operand) {
    graph *graph = pass->graph;
    int32_t *copies = &pass->copies[update * MAX_DEVICES + (size_t)device];
    if (*copies < 0) {
        const ferry_state_info *info =
            &graph->module->variables.items[graph->updates.items[update].variable].info;
        ferry_operand whole = operand_dense(info->type, &info->shape);
        whole.buffer = operand->buffer;
        graph_node copy;
        const char *name = zone_format(graph->module->zone, "%s/keep_on_%s", info->name,
                                       pass->policy->devices->items[device].name);
        if (!graph_make_copy(graph, name, &whole, &copy)) {
            return FAIL_MEMORY(pass->error);
        }
        neighbours nearby = {device, -1, "the old value is read after its update"};
        TRY(policy_place(pass->policy, graph, &copy, nearby, &pass->snapshots, pass->error));
        *copies = copy.outputs[0].buffer;
    }
    operand->buffer = *copies;
    return FERRY_OK;
}

static bool can_update_in_place(const insertion *pass, const graph_node *writer,
                                const graph_update *update) {
    size_t output = 0;
    while (writer->outputs[output].buffer != update->after.buffer) {
        output++;
    }
    return pass->policy->devices->items[writer->device].info.flags & FERRY_DEVICE_IN_PLACE &&
           graph_can_overwrite(pass->graph, writer, output, update->before);
}

static ferry_status redirect_late_readers(insertion *pass, const int32_t *producers,
                                          const int32_t *updates) {
    graph *graph = pass->graph;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count; at++) {
            int32_t which = updates[node->inputs[at].buffer];
            if (which < 0) {
                continue;
            }
            const graph_update *update = &graph->updates.items[which];
            size_t writer = (size_t)producers[update->after.buffer];
            if (index > writer || (index == writer && !can_update_in_place(pass, node, update))) {
                TRY(snapshot(pass, (size_t)which, node->device, &node->inputs[at]));
            }
        }
    }
    for (size_t at = 0; at < graph->outputs.count; at++) {
        ferry_operand *operand = &graph->outputs.items[at].operand;
        int32_t which = updates[operand->buffer];
        if (which >= 0) {
            TRY(snapshot(pass, (size_t)which, pass->policy->devices->cpu, operand));
        }
    }
    return FERRY_OK;
}

ferry_status schedule_insert_copies(policy *policy, graph *graph, zone *scratch,
                                    ferry_error *error) {
    insertion pass = {.policy = policy,
                      .graph = graph,
                      .scratch = scratch,
                      .error = error,
                      .copies = zone_indices(scratch, graph->updates.count * MAX_DEVICES)};
    TRY(give_writers(&pass));
    const int32_t *producers = graph_producers(graph, scratch);
    int32_t *updates = zone_indices(scratch, graph->tensors.count);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        updates[graph->updates.items[at].before] = (int32_t)at;
    }
    TRY(redirect_late_readers(&pass, producers, updates));
    for (size_t at = 0; pass.snapshots.count && at < graph->nodes.count; at++) {
        (void)VECTOR_PUSH(graph->module->zone, &pass.snapshots, graph->nodes.items[at]);
    }
    graph->nodes = pass.snapshots.count ? pass.snapshots : graph->nodes;
    return graph->module->zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
