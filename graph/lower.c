/* From what builders made to a graph: views become operands, constants fold, dead code goes. */
#include "graph/graph.h"
#include "graph/ops/storage.h"
#include "graph/program.h"

/* A larger fill is repeated at each step. It then takes arena bytes, or fuses and takes none. */
enum {
    LARGEST_FOLDED_FILL = 1024
};

typedef struct lowering {
    graph *graph;
    const ferry_entry *entry;
    bool fold;
    const graph_node *whole; /* the node that a short-lived entry decomposes, or NULL */
    zone *scratch;
    value_cache evaluated;
    /* For each value that owns a buffer. */
    bool *needed;
    int32_t *tensors;
    ferry_error *error;
} lowering;

static ferry_status begin(lowering *pass) {
    pass->needed = ZONE_ARRAY(pass->scratch, bool, pass->entry->values.count);
    pass->tensors = zone_indices(pass->scratch, pass->entry->values.count);
    return pass->needed && pass->tensors ? FERRY_OK : FAIL_MEMORY(pass->error);
}

static bool is_folded(const lowering *pass, const entry_value *owner) {
    if (owner->node < 0) {
        return owner->constant;
    }
    bool large_fill = pass->entry->nodes.items[owner->node].op->traits & OP_FILL &&
                      operand_size(owner->layout) > LARGEST_FOLDED_FILL;
    return pass->fold && owner->constant && !owner->widened && !large_fill;
}

static void need(const lowering *pass, int32_t value) {
    const entry_value *known = &pass->entry->values.items[value];
    if (operand_size(known->layout) &&
        !is_folded(pass, &pass->entry->values.items[known->buffer])) {
        pass->needed[known->buffer] = true;
    }
}

static bool is_needed(const lowering *pass, const entry_node *node) {
    bool needed = false;
    for (size_t at = 0; at <= node->op->extra_outputs; at++) {
        needed |= pass->needed[(size_t)node->first_output + at];
    }
    return needed;
}

static ferry_status lower_operand(lowering *pass, int32_t value, ferry_operand *operand) {
    *operand = value_operand(&pass->entry->values.items[value]);
    int32_t buffer = operand->buffer;
    const entry_value *owner = &pass->entry->values.items[buffer];
    if (operand_size(operand) == 0) {
        operand->buffer = graph_constant_tensor(pass->graph, "nothing", "", 0, true);
    } else if (is_folded(pass, owner)) {
        const void *data = NULL;
        TRY(evaluate_buffer(pass->entry, buffer, pass->scratch, &pass->evaluated, &data,
                            pass->error));
        bool given = owner->node < 0;
        operand->buffer = graph_constant_tensor(
            pass->graph, given ? "constant" : pass->entry->nodes.items[owner->node].name, data,
            operand_size(owner->layout), given && !pass->whole);
    } else {
        operand->buffer = pass->tensors[buffer];
    }
    if (operand->buffer < 0) {
        return FAIL_MEMORY(pass->error);
    }
    operand->constant = graph_is_constant(pass->graph, operand->buffer);
    return FERRY_OK;
}

static ferry_status lower_node(lowering *pass, const entry_node *source, graph_node *node) {
    zone *zone = pass->graph->module->zone;
    *node = (graph_node){.op = source->op,
                         .provenance = source->provenance,
                         .precise = source->precise,
                         .name = source->name,
                         .attributes = source->attributes,
                         .inputs = ZONE_ARRAY(zone, ferry_operand, source->input_count),
                         .input_count = source->input_count,
                         .outputs = ZONE_ARRAY(zone, ferry_operand, source->op->extra_outputs + 1),
                         .output_count = source->op->extra_outputs + 1};
    if (pass->whole) {
        const graph_node *whole = pass->whole;
        node->provenance = whole->provenance;
        node->precise = whole->precise;
        node->decomposed_from = whole->decomposed_from ? whole->decomposed_from : whole->op;
        node->name = zone_string(zone, source->name);
        node->attributes = zone_copy(zone, source->attributes,
                                     op_attribute_count(source->op) * sizeof(ferry_attribute));
    }
    if (zone->failed) {
        return FAIL_MEMORY(pass->error);
    }
    for (size_t at = 0; at < node->input_count; at++) {
        TRY(lower_operand(pass, source->inputs[at], &node->inputs[at]));
    }
    for (size_t at = 0; at < node->output_count; at++) {
        size_t value = (size_t)source->first_output + at;
        node->outputs[at] = value_operand(&pass->entry->values.items[value]);
        if (pass->tensors[value] < 0) {
            const char *name = at ? zone_format(zone, "%s:%zu", node->name, at) : node->name;
            pass->tensors[value] =
                graph_add_tensor(pass->graph, name, operand_size(&node->outputs[at]));
        }
        node->outputs[at].buffer = pass->tensors[value];
    }
    return zone->failed ? FAIL_MEMORY(pass->error) : FERRY_OK;
}

/* Appends the nodes that the needed values depend on. */
static ferry_status lower_nodes(lowering *pass, node_vector *nodes) {
    const ferry_entry *entry = pass->entry;
    for (size_t index = entry->nodes.count; index-- > 0;) {
        const entry_node *node = &entry->nodes.items[index];
        for (size_t at = 0; is_needed(pass, node) && at < node->input_count; at++) {
            need(pass, node->inputs[at]);
        }
    }
    for (size_t index = 0; index < entry->nodes.count; index++) {
        if (is_needed(pass, &entry->nodes.items[index])) {
            graph_node node;
            TRY(lower_node(pass, &entry->nodes.items[index], &node));
            if (!VECTOR_PUSH(pass->graph->module->zone, nodes, node)) {
                return FAIL_MEMORY(pass->error);
            }
        }
        if (!pass->whole) { /* which may lie in an outgrown list */
            zone_trim(pass->graph->module->zone);
            zone_trim(pass->scratch);
        }
    }
    return FERRY_OK;
}

/* ---- Entries ---- */

static ferry_status lower_sources(lowering *pass) {
    const ferry_entry *entry = pass->entry;
    graph *graph = pass->graph;
    for (size_t at = 0; at < entry->inputs.count; at++) {
        const entry_port *input = &entry->inputs.items[at];
        graph_port port = {input->name, *entry->values.items[input->value].layout};
        port.operand.buffer = graph_add_tensor(graph, input->name, operand_size(&port.operand));
        if (port.operand.buffer < 0 || !VECTOR_PUSH(graph->module->zone, &graph->inputs, port)) {
            return FAIL_MEMORY(pass->error);
        }
        graph->tensors.items[at].fed = true;
        pass->tensors[input->value] = port.operand.buffer;
    }
    for (size_t at = 0; at < entry->states.count; at++) {
        const entry_state *state = &entry->states.items[at];
        pass->tensors[state->before] = graph_variable_tensor(graph, state->variable);
    }
    return graph->module->zone->failed ? FAIL_MEMORY(pass->error) : FERRY_OK;
}

static ferry_status lower_results(lowering *pass) {
    const ferry_entry *entry = pass->entry;
    graph *graph = pass->graph;
    for (size_t at = 0; at < entry->outputs.count; at++) {
        graph_port port = {.name = entry->outputs.items[at].name};
        TRY(lower_operand(pass, entry->outputs.items[at].value, &port.operand));
        (void)VECTOR_PUSH(graph->module->zone, &graph->outputs, port);
    }
    for (size_t at = 0; at < entry->states.count; at++) {
        const entry_state *state = &entry->states.items[at];
        graph_update update = {.variable = state->variable, .before = pass->tensors[state->before]};
        TRY(lower_operand(pass, entry_value_after(entry, state), &update.after));
        bool unchanged =
            update.after.buffer == update.before && graph_is_whole(graph, &update.after);
        if (!unchanged && operand_size(&update.after)) {
            graph->tensors.items[update.before].replaced = true;
            (void)VECTOR_PUSH(graph->module->zone, &graph->updates, update);
            zone_trim(graph->module->zone);
        }
    }
    return graph->module->zone->failed ? FAIL_MEMORY(pass->error) : FERRY_OK;
}

/* A gradient mostly repeats its forward node's check, but that node may be dead code. */
static bool add_check(const lowering *pass, const graph_check *check, map *listed) {
    struct {
        operand_key operand;
        int64_t low, end;
    } key = {graph_operand_key(&check->operand), check->range.low, check->range.end};
    if (map_find(listed, &key, sizeof key) >= 0) {
        return true;
    }
    const void *own = zone_copy(pass->scratch, &key, sizeof key);
    return own && map_put(pass->scratch, listed, own, sizeof key, 0) &&
           VECTOR_PUSH(pass->graph->module->zone, &pass->graph->checks, *check);
}

/* Notes the indices that come straight from a feed, before a decomposition can hide their range. */
static ferry_status list_checks(const lowering *pass) {
    graph *graph = pass->graph;
    const int32_t *producers = graph_producers(graph, pass->scratch);
    map listed = {0};
    for (size_t index = 0; producers && index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        if (!node->op->index_range) {
            continue;
        }
        ferry_node described = graph_describe(node, node->inputs, node->outputs);
        graph_check check = {.range = node->op->index_range(&described)};
        check.operand = node->inputs[check.range.input];
        int32_t producer = producers[check.operand.buffer];
        if (producer >= 0 && graph->nodes.items[producer].op == &op_copy &&
            graph_is_whole(graph, &check.operand)) {
            check.operand = graph->nodes.items[producer].inputs[0];
        }
        if (graph->tensors.items[check.operand.buffer].fed && !add_check(pass, &check, &listed)) {
            return FAIL_MEMORY(pass->error);
        }
    }
    return producers ? FERRY_OK : FAIL_MEMORY(pass->error);
}

static ferry_status lower_entry(lowering *pass) {
    const ferry_entry *entry = pass->entry;
    TRY(begin(pass));
    TRY(lower_sources(pass));
    for (size_t at = 0; at < entry->outputs.count; at++) {
        need(pass, entry->outputs.items[at].value);
    }
    for (size_t at = 0; at < entry->states.count; at++) {
        need(pass, entry_value_after(entry, &entry->states.items[at]));
    }
    TRY(lower_nodes(pass, &pass->graph->nodes));
    TRY(lower_results(pass));
    TRY(graph_use_integers(pass->graph, pass->scratch, pass->error));
    return list_checks(pass);
}

static void find_constants(const ferry_program *program, graph_variable *variables) {
    for (size_t at = 0; at < program->variables.count; at++) {
        ferry_state_role role = variables[at].info.role;
        variables[at].constant = role == FERRY_ROLE_PARAMETER || role == FERRY_ROLE_STATE;
    }
    for (size_t index = 0; index < program->entries.count; index++) {
        const ferry_entry *entry = program->entries.items[index];
        for (size_t at = 0; at < entry->states.count; at++) {
            const entry_state *state = &entry->states.items[at];
            variables[state->variable].constant &= entry_value_after(entry, state) == state->before;
        }
    }
}

ferry_status graph_begin_module(const ferry_program *program, zone *lasting, graph_module *module,
                                ferry_error *error) {
    *module = (graph_module){
        .lasting = lasting, .seed = program->seed, .state_count = program->variables.count};
    for (size_t at = 0; at < program->variables.count; at++) {
        const program_variable *variable = program->variables.items[at];
        (void)VECTOR_PUSH(
            lasting, &module->variables,
            (graph_variable){.info = variable->info, .initializer = variable->initializer});
    }
    if (lasting->failed) {
        return FAIL_MEMORY(error);
    }
    find_constants(program, module->variables.items);
    return FERRY_OK;
}

ferry_status graph_lower(graph_module *module, const ferry_entry *entry, bool fold, graph *graph,
                         ferry_error *error) {
    zone scratch = {.hooks = module->zone->hooks};
    *graph = (struct graph){.module = module, .name = entry->name};
    lowering pass = {graph, entry, fold, .scratch = &scratch, .error = error};
    ferry_status status = lower_entry(&pass);
    zone_release(&scratch);
    return status;
}

/* ---- Decompositions ---- */

/* Runs the op's rule in an entry whose first values stand for the node's inputs. Gives, for each
 * output, a value that fills a buffer of its own, computed by a node that will be kept. */
static bool build_parts(const lowering *pass, ferry_entry *entry, int32_t *results) {
    const graph_node *node = pass->whole;
    ferry_value *inputs = build_allocate(entry, node->input_count, sizeof *inputs);
    op_call call = {entry, inputs, node->input_count, node->attributes, {{0}}};
    ferry_scope_begin(entry, node->name);
    for (size_t at = 0; inputs && at < node->input_count; at++) {
        inputs[at] = handle_wrap(entry, emit_source(entry, &node->inputs[at]));
    }
    if (!entry_ok(entry)) {
        return false;
    }
    op_decompose(node->op, &call);
    for (size_t at = 0; at < node->output_count; at++) {
        int32_t value = handle_value(call.outputs[at]);
        if (value < 0) {
            return false;
        }
        ferry_operand layout = value_operand(&entry->values.items[value]);
        const entry_value *owner = &entry->values.items[layout.buffer];
        bool own = owner->node >= 0 && layout.offset == 0 && operand_is_dense(&layout) &&
                   operand_size(&layout) == operand_size(owner->layout);
        for (size_t earlier = 0; earlier < at; earlier++) {
            own &= results[earlier] != layout.buffer;
        }
        results[at] = own ? layout.buffer : emit_node(entry, &op_copy, &value, 1, NULL);
        if (results[at] >= 0) {
            entry->values.items[results[at]].constant = false;
        }
    }
    return entry_ok(entry);
}

static ferry_status lower_parts(lowering *pass, ferry_program *program, node_vector *parts) {
    const graph_node *node = pass->whole;
    ferry_entry *entry = ferry_entry_create(program, pass->graph->name);
    int32_t results[MAX_OP_OUTPUTS];
    if (!entry || !build_parts(pass, entry, results)) {
        return ferry_program_status(program, NULL) == FERRY_ERROR_MEMORY ? FAIL_MEMORY(pass->error)
                                                                         : FERRY_ERROR_UNSUPPORTED;
    }
    pass->entry = entry;
    pass->scratch = &program->zone;
    TRY(begin(pass));
    for (size_t at = 0; at < node->input_count; at++) {
        pass->tensors[at] = node->inputs[at].buffer;
    }
    for (size_t at = 0; at < node->output_count; at++) {
        pass->tensors[results[at]] = node->outputs[at].buffer;
        need(pass, results[at]);
    }
    return lower_nodes(pass, parts);
}

ferry_status graph_decompose(graph *graph, const graph_node *node, bool fold, node_vector *parts,
                             ferry_error *error) {
    if (!op_decomposes(node->op)) {
        return FERRY_ERROR_UNSUPPORTED;
    }
    ferry_program *program = ferry_program_create(graph->module->seed, graph->module->zone->hooks);
    lowering pass = {.graph = graph, .fold = fold, .whole = node, .error = error};
    ferry_status status = lower_parts(&pass, program, parts);
    ferry_program_destroy(program);
    return status;
}
