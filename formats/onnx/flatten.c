/* Turns names into indices, and inlines local functions. */
#include "formats/onnx/flatten.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

ferry_status flatten_charge(flattening *work, size_t nodes, size_t edges) {
    work->node_count += nodes;
    work->edge_count += edges;
    if (work->node_count > MAX_NODES || work->edge_count > MAX_EDGES) {
        return FAIL_UNSUPPORTED(work->error,
                                "with its functions inlined, it has more than %d nodes, or more "
                                "than %d inputs, outputs and attributes of nodes",
                                MAX_NODES, MAX_EDGES);
    }
    return FERRY_OK;
}

/* A long name counts as several, since it is hashed again at each call of its function. */
static ferry_status check_length(flattening *work, const char *name) {
    size_t length = strnlen(or_empty(name), MAX_NAME_LENGTH + 1);
    TRY(flatten_charge(work, 0, length / 128));
    if (length > MAX_NAME_LENGTH) {
        return FAIL_UNSUPPORTED(work->error, "the name '%.40s...' is longer than %d bytes", name,
                                MAX_NAME_LENGTH);
    }
    return FERRY_OK;
}

/* Names inside functions are only for messages and plans, so they may be cut short. */
static const char *scoped_name(flattening *work, const scope *scope, const char *name) {
    return *or_empty(scope->prefix) ? zone_format(work->zone, "%.96s/%.64s", scope->prefix, name)
                                    : name;
}

ferry_status scope_bind(flattening *work, scope *scope, const char *name, int32_t tensor) {
    TRY(check_length(work, name));
    if (map_find_name(&scope->names, name) >= 0) {
        return FAIL_MODEL(work->error, "tensor '%s' is defined twice", name);
    }
    bool added = map_put_name(work->zone, &scope->names, name, tensor + 1);
    return added ? FERRY_OK : FAIL_MEMORY(work->error);
}

ferry_status flatten_tensor(flattening *work, const char *name, int32_t *tensor) {
    *tensor = (int32_t)work->model->tensors.count;
    onnx_tensor added = {.name = name, .producer = ABSENT, .weight = ABSENT, .next = ABSENT};
    return name && VECTOR_PUSH(work->zone, &work->model->tensors, added) ? FERRY_OK
                                                                         : FAIL_MEMORY(work->error);
}

ferry_status scope_define(flattening *work, scope *scope, const char *name, int32_t *tensor) {
    TRY(flatten_tensor(work, scoped_name(work, scope, name), tensor));
    return scope_bind(work, scope, name, *tensor);
}

static ferry_status look_up(flattening *work, const scope *scope, const char *name,
                            int32_t *tensor) {
    TRY(check_length(work, name));
    for (; scope; scope = scope->parent) {
        int32_t found = map_find_name(&scope->names, name);
        if (found >= 0) {
            *tensor = found - 1;
            return FERRY_OK;
        }
    }
    return FAIL_MODEL(work->error, "tensor '%s' is used before anything defines it", name);
}

ferry_status scope_result(flattening *work, const scope *scope, const char *name, int32_t *tensor) {
    TRY(look_up(work, scope, or_empty(name), tensor));
    return *tensor == ABSENT ? FAIL_MODEL(work->error, "output '%s' has no value", name) : FERRY_OK;
}

ferry_status flatten_append(flattening *work, const onnx_node *node) {
    onnx_tensor *tensors = work->model->tensors.items;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != ABSENT) {
            tensors[node->inputs[i]].uses++;
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] != ABSENT) {
            tensors[node->outputs[i]].producer = (int32_t)work->model->nodes.count;
        }
    }
    return VECTOR_PUSH(work->zone, &work->model->nodes, *node) ? FERRY_OK
                                                               : FAIL_MEMORY(work->error);
}

/* `*opset` stays as it is where the list has no standard domain. */
static ferry_status read_opset(flattening *work, Onnx__Opset **opsets, size_t count,
                               int64_t *opset) {
    TRY(flatten_charge(work, 0, count));
    for (size_t i = 0; i < count; i++) {
        if (is_standard_domain(opsets[i]->domain)) {
            *opset = opsets[i]->version;
        }
    }
    if (*opset > NEWEST_OPSET) {
        return FAIL_UNSUPPORTED(work->error,
                                "it uses opset %" PRId64 "; export it with opset %d or older",
                                *opset, NEWEST_OPSET);
    }
    return FERRY_OK;
}

/* An initializer of a type that Ferry lacks is in the way only where it is used. */
static ferry_status add_unreadable(flattening *work, const scope *scope, int32_t tensor, int type) {
    onnx_node node = {.op = missing_type(&work->missing, type),
                      .name = work->model->tensors.items[tensor].name,
                      .outputs = zone_copy(work->zone, &tensor, sizeof tensor),
                      .output_count = 1,
                      .guard = scope->guard};
    if (!node.op || !node.outputs) {
        return FAIL_MEMORY(work->error);
    }
    return flatten_append(work, &node);
}

ferry_status scope_add_initializers(flattening *work, scope *scope, const Onnx__Graph *graph) {
    if (graph->n_sparse_initializers) {
        return FAIL_UNSUPPORTED(work->error, "Ferry does not read sparse initializers");
    }
    TRY(flatten_charge(work, 0, graph->n_initializers));
    for (size_t i = 0; i < graph->n_initializers; i++) {
        int32_t tensor = ABSENT;
        TRY(scope_define(work, scope, or_empty(graph->initializers[i]->name), &tensor));
        if (!onnx_stored_type(graph->initializers[i]->type, &(ferry_type){FERRY_F32})) {
            TRY(add_unreadable(work, scope, tensor, graph->initializers[i]->type));
            continue;
        }
        work->model->tensors.items[tensor].initializer = graph->initializers[i];
        work->model->tensors.items[tensor].in_branch = scope->prefix != NULL;
    }
    return FERRY_OK;
}

/* ---- One node ---- */

/* NULL for a reference to an attribute that the caller left out. */
static const Onnx__Attribute *resolve_attribute(const scope *scope,
                                                const Onnx__Attribute *attribute) {
    const char *reference = or_empty(attribute->reference);
    if (!*reference || !scope->caller) {
        return attribute;
    }
    const Onnx__Attribute *given = node_attribute(scope->caller, reference);
    for (size_t i = 0; !given && i < scope->function->n_defaults; i++) {
        if (strcmp(or_empty(scope->function->defaults[i]->name), reference) == 0) {
            given = scope->function->defaults[i];
        }
    }
    return given;
}

static ferry_status read_attributes(flattening *work, const scope *scope, const Onnx__Node *source,
                                    onnx_node *node) {
    if (source->n_attributes > MAX_ATTRIBUTES) {
        return FAIL_UNSUPPORTED(work->error, "node '%s' has more than %d attributes", node->name,
                                MAX_ATTRIBUTES);
    }
    for (size_t i = 0; i < source->n_attributes; i++) {
        TRY(check_length(work, source->attributes[i]->name));
        TRY(check_length(work, source->attributes[i]->reference));
        const Onnx__Attribute *attribute = resolve_attribute(scope, source->attributes[i]);
        if (attribute) {
            node->attributes[node->attribute_count] = attribute;
            node->attribute_names[node->attribute_count++] = or_empty(source->attributes[i]->name);
        }
    }
    return FERRY_OK;
}

/* Fills in all but the op and the outputs. */
static ferry_status read_node(flattening *work, const scope *scope, Onnx__Node *source,
                              onnx_node *node) {
    TRY(flatten_charge(work, 1, source->n_inputs + source->n_outputs + source->n_attributes));
    const char *name = or_empty(source->name);
    if (!*name) {
        name = source->n_outputs ? source->outputs[0] : or_empty(source->op);
    }
    TRY(check_length(work, name));
    *node = (onnx_node){
        .name = scoped_name(work, scope, name),
        .opset = scope->opset,
        .inputs = zone_indices(work->zone, source->n_inputs),
        .outputs = zone_indices(work->zone, source->n_outputs),
        .input_count = source->n_inputs,
        .output_count = source->n_outputs,
        .attributes = ZONE_ARRAY(work->zone, const Onnx__Attribute *, source->n_attributes),
        .attribute_names = ZONE_ARRAY(work->zone, const char *, source->n_attributes),
        .guard = scope->guard,
        .source = scope->prefix ? NULL : source};
    if (work->zone->failed) {
        return FAIL_MEMORY(work->error);
    }
    for (size_t i = 0; i < source->n_inputs; i++) {
        if (*source->inputs[i]) {
            TRY(look_up(work, scope, source->inputs[i], &node->inputs[i]));
        }
    }
    return read_attributes(work, scope, source, node);
}

static ferry_status check_counts(flattening *work, onnx_node *node) {
    const onnx_op *op = node->op;
    while (op->most_inputs != MANY && node->input_count > 0 &&
           node->inputs[node->input_count - 1] == ABSENT) {
        node->input_count--;
    }
    bool all = op->most_inputs == MANY && !op->takes_any_values;
    size_t required = all ? node->input_count : op->least_inputs;
    bool fits = node->input_count >= op->least_inputs && node->input_count <= op->most_inputs;
    for (size_t i = 0; fits && i < required; i++) {
        fits = node->inputs[i] != ABSENT;
    }
    if (!fits || node->output_count > op->extra_outputs + 1) {
        return FAIL_MODEL(work->error, "node '%s' has the wrong number of %s for %s", node->name,
                          fits ? "outputs" : "inputs", op->name);
    }
    return FERRY_OK;
}

/* ---- Functions ---- */

/* Room for three names that have passed check_length. */
typedef struct function_key {
    char text[3 * MAX_NAME_LENGTH + 3];
} function_key;

static ferry_status make_key(flattening *work, const char *domain, const char *name,
                             const char *overload, function_key *key) {
    TRY(check_length(work, domain));
    TRY(check_length(work, name));
    TRY(check_length(work, overload));
    (void)snprintf(key->text, sizeof key->text, "%s\n%s\n%s", or_empty(domain), or_empty(name),
                   or_empty(overload));
    return FERRY_OK;
}

static ferry_status index_functions(flattening *work) {
    const Onnx__Model *file = work->model->file;
    TRY(flatten_charge(work, file->n_functions, 0));
    for (size_t i = 0; i < file->n_functions; i++) {
        const Onnx__Function *function = file->functions[i];
        function_key key;
        TRY(make_key(work, function->domain, function->name, function->overload, &key));
        if (function->n_defaults > MAX_ATTRIBUTES) {
            return FAIL_UNSUPPORTED(work->error, "function '%s' has more than %d attributes",
                                    or_empty(function->name), MAX_ATTRIBUTES);
        }
        const char *kept = zone_string(work->zone, key.text);
        if (!kept || !map_put_name(work->zone, &work->functions, kept, (int32_t)i)) {
            return FAIL_MEMORY(work->error);
        }
    }
    return FERRY_OK;
}

/* Not inlined, so that the key is off the stack while functions nest. */
__attribute__((noinline)) static ferry_status
find_function(flattening *work, const Onnx__Node *source, const Onnx__Function **function) {
    function_key key;
    TRY(make_key(work, source->domain, source->op, source->overload, &key));
    int32_t index = map_find_name(&work->functions, key.text);
    *function = index < 0 ? NULL : work->model->file->functions[index];
    return FERRY_OK;
}

static ferry_status inline_function(flattening *work, scope *outer, const Onnx__Node *source,
                                    const onnx_node *call, const Onnx__Function *function) {
    if (call->input_count > function->n_inputs || call->output_count > function->n_outputs) {
        return FAIL_MODEL(work->error, "node '%s' has more inputs or outputs than its function",
                          call->name);
    }
    scope inner = {.prefix = call->name,
                   .caller = call,
                   .function = function,
                   .opset = outer->opset,
                   .guard = outer->guard,
                   .depth = outer->depth + 1};
    TRY(read_opset(work, function->opsets, function->n_opsets, &inner.opset));
    TRY(flatten_charge(work, 0, function->n_inputs));
    for (size_t i = 0; i < function->n_inputs; i++) {
        TRY(scope_bind(work, &inner, function->inputs[i], node_input(call, i)));
    }
    TRY(scope_add_nodes(work, &inner, function->nodes, function->n_nodes));
    for (size_t i = 0; i < call->output_count; i++) {
        if (*source->outputs[i]) {
            int32_t tensor = ABSENT;
            TRY(scope_result(work, &inner, function->outputs[i], &tensor));
            TRY(scope_bind(work, outer, source->outputs[i], tensor));
        }
    }
    return FERRY_OK;
}

static ferry_status add_node(flattening *work, scope *scope, Onnx__Node *source) {
    onnx_node node;
    TRY(read_node(work, scope, source, &node));
    const Onnx__Function *function = NULL;
    TRY(find_function(work, source, &function));
    if (function) {
        return inline_function(work, scope, source, &node, function);
    }
    if (is_standard_domain(source->domain) && node.opset < 1) {
        return FAIL_MODEL(work->error, "it names no opset, so it may be truncated");
    }
    node.op = missing_find_op(&work->missing, source, &node);
    if (!node.op) {
        return FAIL_MEMORY(work->error);
    }
    if (!op_is_missing(node.op)) {
        TRY(check_counts(work, &node));
    }
    if (node_is(&node, "Loop") || node_is(&node, "Scan")) {
        return inline_loop(work, scope, source, &node);
    }
    if (node_is(&node, "If")) {
        TRY(inline_branches(work, scope, &node));
    }
    for (size_t i = 0; i < source->n_outputs; i++) {
        if (*source->outputs[i]) {
            TRY(scope_define(work, scope, source->outputs[i], &node.outputs[i]));
        }
    }
    return flatten_append(work, &node);
}

ferry_status scope_add_nodes(flattening *work, scope *scope, Onnx__Node **nodes, size_t count) {
    if (scope->depth > MAX_CALL_DEPTH) {
        return FAIL_UNSUPPORTED(work->error, "functions and subgraphs nest more than %d deep",
                                MAX_CALL_DEPTH);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(add_node(work, scope, nodes[i]));
    }
    return FERRY_OK;
}

ferry_status onnx_flatten(ferry_onnx *model, ferry_error *error) {
    flattening work = {model, &model->zone, error,
                       .missing = {&model->zone, .custom = &model->ops}};
    const Onnx__Graph *graph = model->file->graph;
    model->tensors.count = model->nodes.count = 0;
    scope top = {.guard = ABSENT};
    TRY(read_opset(&work, model->file->opsets, model->file->n_opsets, &top.opset));
    TRY(index_functions(&work));
    TRY(scope_add_initializers(&work, &top, graph));
    TRY(flatten_charge(&work, 0, graph->n_inputs + graph->n_outputs));
    int32_t initializer_count = (int32_t)model->tensors.count;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        /* Old files list each initializer among the inputs too. */
        const char *name = or_empty(graph->inputs[i]->name);
        int32_t tensor = map_find_name(&top.names, name) - 1;
        if (tensor < 0 || tensor >= initializer_count) {
            TRY(scope_define(&work, &top, name, &tensor));
        }
    }
    TRY(scope_add_nodes(&work, &top, graph->nodes, graph->n_nodes));
    for (size_t i = 0; i < graph->n_outputs; i++) {
        int32_t tensor = ABSENT;
        TRY(scope_result(&work, &top, graph->outputs[i]->name, &tensor));
        model->tensors.items[tensor].uses++;
    }
    model->names = top.names;
    return graph->n_outputs ? FERRY_OK : FAIL_MODEL(error, "the graph has no output");
}
