/* Copies into a plan all that is needed of the scheduled graphs, so that they can be freed. */
#include "graph/ops/families.h"
#include "graph/program.h"
#include "memcpy/passes.h"

typedef struct copying {
    zone *zone, *scratch;
    const graph *graph;
    entry_plan *entry;
    map *known;
    VECTOR(ferry_operand) operands;
    int32_t *buffers; /* for each tensor, its index in the region being copied */
} copying;

/* Operands name their regions' buffers, so layers of one shape have equal lists, and share one. */
static const void *share(copying *pass, const void *bytes, size_t size) {
    return size ? map_intern(pass->graph->module->lasting, pass->known, pass->zone, bytes, size)
                : NULL;
}

static const char *intern(copying *pass, const char *text) {
    return share(pass, text, strlen(text) + 1);
}

static const ferry_operand *copy_operands(copying *pass, const ferry_operand *operands,
                                          size_t count) {
    pass->operands.count = 0;
    for (size_t at = 0; at < count && VECTOR_PUSH(pass->scratch, &pass->operands, operands[at]);
         at++) {
        ferry_operand *own = &pass->operands.items[at];
        own->buffer = pass->buffers[operands[at].buffer];
        own->constant = graph_is_constant(pass->graph, operands[at].buffer);
    }
    zone_trim(pass->scratch);
    return share(pass, pass->operands.items, pass->operands.count * sizeof *operands);
}

static void copy_node(copying *pass, size_t index, int32_t region) {
    const graph_node *node = &pass->graph->nodes.items[index];
    plan_node *own = &pass->entry->nodes.items[index];
    *own =
        (plan_node){graph_describe(node, node->inputs, node->outputs),
                    .reason = intern(pass, node->reason),
                    .decomposed_from = node->decomposed_from ? node->decomposed_from->name : NULL,
                    .region = region,
                    .pinned = node->pinned,
                    .repeated = node->repeated,
                    .slice = node->slice,
                    .is_update = graph_is_update(node),
                    .kept_off_first = node->device != 0 && node->cause != PLACED_NEARBY,
                    .elementwise = node->op->traits & OP_ELEMENTWISE};
    own->looks_up = node->op == &op_embedding ||
                    (node->op == &op_gather && INTEGER_OF(&own->described, "axis") == 0);
    own->looks_from_end = node->op == &op_gather;
    memcpy(own->overwrites, node->op->overwrites, sizeof own->overwrites);
    own->described.inputs = copy_operands(pass, node->inputs, node->input_count);
    own->described.outputs = copy_operands(pass, node->outputs, node->output_count);
    own->described.name = intern(pass, node->name);
    size_t size = own->described.attribute_count * sizeof *node->attributes;
    own->described.attributes = share(pass, node->attributes, size);
    for (size_t at = 0; at < node->output_count; at++) {
        pass->entry->tensors.items[node->outputs[at].buffer].producer = (int32_t)index;
    }
}

static void copy_region(copying *pass, const region *region, int32_t index) {
    ferry_region described = region->described;
    size_t count = described.buffer_count;
    const ferry_node **nodes = ZONE_ARRAY(pass->zone, const ferry_node *, described.node_count);
    for (size_t at = 0; at < count; at++) {
        pass->buffers[region->tensors[at]] = (int32_t)at;
    }
    for (size_t at = 0; nodes && at < described.node_count; at++) {
        copy_node(pass, region->first_node + at, index);
        nodes[at] = &pass->entry->nodes.items[region->first_node + at].described;
    }
    described.nodes = nodes;
    described.entry = pass->entry->name;
    described.buffers = share(pass, described.buffers, count * sizeof(ferry_buffer));
    pass->entry->regions.items[index] = (plan_region){
        region->device, (int32_t)region->first_node, described,
        zone_copy(pass->zone, region->tensors, count * sizeof(int32_t)),
        .collective = pass->graph->nodes.items[region->first_node].op->traits & OP_COLLECTIVE};
}

static void copy_ports(copying *pass, plan_port *own, const graph_port *ports, size_t count) {
    for (size_t at = 0; at < count; at++) {
        own[at] = (plan_port){intern(pass, ports[at].name), ports[at].operand};
    }
}

static void copy_values(copying *pass) {
    const graph *graph = pass->graph;
    const entry_plan *entry = pass->entry;
    for (size_t at = 0; at < graph->tensors.count; at++) {
        const graph_tensor *tensor = &graph->tensors.items[at];
        entry->tensors.items[at] =
            (plan_tensor){intern(pass, tensor->name),
                          tensor->size,
                          .producer = -1,
                          .variable = tensor->variable,
                          .becomes = tensor->becomes,
                          .repeats = tensor->repeats,
                          .carries_input = tensor->fed || tensor->carries_input,
                          .carries_output = tensor->carries_output};
    }
    copy_ports(pass, entry->inputs.items, graph->inputs.items, graph->inputs.count);
    copy_ports(pass, entry->outputs.items, graph->outputs.items, graph->outputs.count);
    for (size_t at = 0; at < graph->checks.count; at++) {
        const graph_check *check = &graph->checks.items[at];
        entry->checks.items[at] =
            (plan_check){check->operand, check->range.low, check->range.end, check->range.noun};
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        const graph_update *update = &graph->updates.items[at];
        bool whole = graph_is_whole(graph, &update->after); /* or the verifier finds it lost */
        entry->updates.items[at] =
            (plan_update){update->before, whole ? update->after.buffer : update->before};
    }
}

static void copy_decisions(copying *pass) {
    const graph *graph = pass->graph;
    for (size_t at = 0; at < graph->decisions.count; at++) {
        const graph_decision *made = &graph->decisions.items[at];
        /* A copy without a pin follows its neighbours, also once they have been moved. */
        bool implied = (made->inserted && made->follows) || made->op->traits & OP_COLLECTIVE;
        pass->entry->decisions.items[at] =
            (plan_decision){intern(pass, made->name), made->op->name,   made->device,
                            made->inserted,           made->decomposed, implied};
    }
    for (size_t at = 0; at < graph->bars.count; at++) {
        const graph_bar *bar = &graph->bars.items[at];
        pass->entry->bars.items[at] = (plan_bar){bar->item, intern(pass, bar->node)};
    }
}

ferry_status plan_add_entry(plan *plan, const graph *graph, const region_vector *regions,
                            map *known, zone *scratch, ferry_error *error) {
    zone *zone = &plan->zone;
    entry_plan entry = {.name = zone_string(zone, graph->name), .estimate = graph->estimate};
    copying pass = {zone,   scratch, graph,
                    &entry, known,   .buffers = zone_indices(scratch, graph->tensors.count)};
    VECTOR_CREATE(zone, &entry.tensors, graph->tensors.count);
    VECTOR_CREATE(zone, &entry.nodes, graph->nodes.count);
    VECTOR_CREATE(zone, &entry.regions, regions->count);
    VECTOR_CREATE(zone, &entry.inputs, graph->inputs.count);
    VECTOR_CREATE(zone, &entry.outputs, graph->outputs.count);
    VECTOR_CREATE(zone, &entry.checks, graph->checks.count);
    VECTOR_CREATE(zone, &entry.updates, graph->updates.count);
    VECTOR_CREATE(zone, &entry.decisions, graph->decisions.count);
    VECTOR_CREATE(zone, &entry.bars, graph->bars.count);
    if (zone->failed || scratch->failed) {
        return FAIL_MEMORY(error);
    }
    copy_values(&pass);
    copy_decisions(&pass);
    for (size_t at = 0; at < regions->count; at++) {
        copy_region(&pass, &regions->items[at], (int32_t)at);
    }
    zone_trim(graph->module->lasting);
    return !zone->failed && !scratch->failed && !graph->module->lasting->failed &&
                   VECTOR_PUSH(zone, &plan->entries, entry)
               ? FERRY_OK
               : FAIL_MEMORY(error);
}

ferry_status plan_add_shared(plan *plan, const ferry_program *program, const graph_module *module,
                             const black_list *black_list, ferry_error *error) {
    zone *zone = &plan->zone;
    plan->seed = module->seed;
    plan->state_count = module->state_count;
    VECTOR_CREATE(zone, &plan->variables, module->variables.count);
    for (size_t at = 0; at < plan->variables.count; at++) {
        const graph_variable *variable = &module->variables.items[at];
        plan_variable *own = &plan->variables.items[at];
        *own =
            (plan_variable){variable->info, variable->initializer, .constant = variable->constant,
                            .half = variable->half, .whole = variable->whole};
        own->info.name = zone_string(zone, variable->info.name);
        if (at < module->state_count) {
            own->imported = program->variables.items[at]->imported;
            own->initial = program->variables.items[at]->initial;
        } else if (!own->whole) {
            own->initial = (stored_elements){zone_copy(zone, own->initializer.data, own->info.size),
                                             own->info.type, NULL};
        }
        own->initializer.data = NULL;
    }
    for (size_t at = 0; at < black_list->count; at++) {
        (void)VECTOR_PUSH(zone, &plan->black_list, zone_string(zone, black_list->items[at].text));
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
