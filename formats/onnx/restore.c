/* Exporters hide weights in Constant nodes and in subgraphs, merge those whose values are
 * equal, and drop biases of zeros. This gives each an initializer of its own again. The file's
 * messages are edited, so a save has them too. */
#include "formats/onnx/call.h"
#include "formats/onnx/earlier.h"
#include "formats/onnx/missing.h"
#include "formats/onnx/tied.h"

#include <string.h>

enum {
    MAX_COMPARISONS = 1 << 22 /* of names or of KiB, so that any file loads quickly */
};

typedef struct restoring {
    zone *zone, *scratch; /* the model's, and one for this step alone */
    const earlier_run *earlier;
    file_marks marks;
    VECTOR(Onnx__Tensor *) initializers;
    map names;          /* of the initializers */
    text_list trained;  /* the globs of `train` */
    bool has_floats;    /* among the initializers that the file came with */
    map readers;        /* a tensor's name, to the index of the first node that reads it */
    Onnx__Node **nodes; /* as the file had them */
    map called;         /* the parameters and buffers that a call or a folded tensor names */
    uint64_t separated_bytes, comparisons;
    bool optimised, warned;
} restoring;

static bool is_float(const Onnx__Tensor *tensor) {
    ferry_type type = FERRY_BOOL;
    return tensor && onnx_element_type(tensor->type, &type) && type_is(type, TYPES_FLOAT);
}

static void list_initializer(restoring *work, Onnx__Tensor *tensor) {
    (void)(VECTOR_PUSH(work->zone, &work->initializers, tensor) &&
           map_put_name(work->scratch, &work->names, or_empty(tensor->name),
                        (int32_t)work->initializers.count - 1));
}

static Onnx__Tensor *find_initializer(const restoring *work, const char *name) {
    int32_t index = *name ? map_find_name(&work->names, name) : -1;
    return index < 0 ? NULL : work->initializers.items[index];
}

/* The copy shares the elements. A resumed run keeps the variables that it began with. */
static Onnx__Tensor *add_copy(restoring *work, const Onnx__Tensor *tensor, const char *name) {
    if (earlier_lacks(work->earlier, name)) {
        return NULL;
    }
    Onnx__Tensor *copy = zone_copy(work->zone, tensor, sizeof *tensor);
    int64_t *dims = zone_copy(work->zone, tensor->dims, tensor->n_dims * sizeof *dims);
    char *own_name = zone_string(work->zone, name);
    if (!copy || !dims || !own_name) {
        return NULL;
    }
    copy->dims = dims;
    copy->name = own_name;
    list_initializer(work, copy);
    return copy;
}

static bool is_plain(const Onnx__Node *node, const char *op, size_t inputs) {
    return is_standard_domain(node->domain) && strcmp(or_empty(node->op), op) == 0 &&
           node->n_inputs == inputs && node->n_outputs == 1;
}

/* ---- Constant nodes ---- */

static bool is_asked_for(const restoring *work, const char *name) {
    for (size_t i = 0; i < work->trained.count; i++) {
        const char *glob = work->trained.items[i] + (work->trained.items[i][0] == '+');
        if (strcmp(glob, "*") != 0 && glob_matches(glob, name)) {
            return true;
        }
    }
    return false;
}

/* Where a file has initializers, it keeps its weights there, and its Constants are literals. */
static const Onnx__Tensor *weight_in_constant(const restoring *work, const Onnx__Node *node) {
    const Onnx__Tensor *value = is_plain(node, "Constant", 0) && node->n_attributes == 1
                                    ? node->attributes[0]->tensor
                                    : NULL;
    if (!value || !is_float(value)) {
        return NULL;
    }
    const char *name = node->outputs[0];
    bool likely = name_is_of_weight(name, value) ||
                  (!work->has_floats && value->n_dims > 0 && !name_is_of_literal(name));
    return likely || is_asked_for(work, name) ? value : NULL;
}

/* ---- Subgraphs ---- */

static void lift_weights(restoring *work, const Onnx__Node *holder);

/* Gives the node that stands for a subgraph's tensor, once that is in the main graph; or NULL. */
static Onnx__Node *lift(restoring *work, const char *prefix, const Onnx__Tensor *tensor,
                        const char *name) {
    bool several = false;
    for (size_t axis = 0; is_float(tensor) && axis < tensor->n_dims; axis++) {
        several |= tensor->dims[axis] > 1;
    }
    /* Subgraphs may use the same names as each other. */
    char *names[] = {several ? zone_format(work->zone, "%s/%s", prefix, name) : NULL,
                     several ? zone_string(work->zone, name) : NULL};
    if (!names[0] || find_initializer(work, names[0]) || !add_copy(work, tensor, names[0])) {
        return NULL;
    }
    Onnx__Node node = ONNX__NODE__INIT;
    node.op = "Identity";
    node.inputs = zone_copy(work->zone, &names[0], sizeof *names);
    node.outputs = zone_copy(work->zone, &names[1], sizeof *names);
    node.n_inputs = node.n_outputs = 1;
    return zone_copy(work->zone, &node, sizeof node);
}

static void lift_from(restoring *work, const char *prefix, Onnx__Graph *graph) {
    VECTOR(Onnx__Node *) nodes = {0};
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializers; i++) {
        Onnx__Tensor *tensor = graph->initializers[i];
        Onnx__Node *reader = lift(work, prefix, tensor, or_empty(tensor->name));
        if (reader) {
            (void)VECTOR_PUSH(work->zone, &nodes, reader);
        } else {
            graph->initializers[kept++] = tensor;
        }
    }
    for (size_t i = 0; i < graph->n_nodes; i++) {
        Onnx__Node *node = graph->nodes[i];
        const Onnx__Tensor *weight = weight_in_constant(work, node);
        Onnx__Node *reader = weight ? lift(work, prefix, weight, node->outputs[0]) : NULL;
        (void)VECTOR_PUSH(work->zone, &nodes, reader ? reader : node);
        lift_weights(work, node);
    }
    graph->n_initializers = kept;
    graph->nodes = nodes.items;
    graph->n_nodes = nodes.count;
}

/* TensorFlow's converter leaves a recurrent cell's weights in the body of its Loop. */
static void lift_weights(restoring *work, const Onnx__Node *holder) {
    for (size_t i = 0; holder->n_outputs > 0 && i < holder->n_attributes; i++) {
        const Onnx__Attribute *part = holder->attributes[i];
        const char *prefix = part->graph ? zone_format(work->scratch, "%.200s/%.20s",
                                                       holder->outputs[0], or_empty(part->name))
                                         : NULL;
        if (prefix) {
            lift_from(work, prefix, part->graph);
        }
    }
}

/* ---- Merged weights ---- */

/* Where an earlier run trained the two as one, they stay so. */
static Onnx__Tensor *separate(restoring *work, const Onnx__Tensor *kept, const char *name) {
    if (earlier_has(work->earlier, kept->name) && !earlier_has(work->earlier, name)) {
        if (!work->warned) {
            log_message(work->zone->hooks, FERRY_LOG_WARNING,
                        "'%s' and '%s' stay one weight, as in the run that wrote %s", kept->name,
                        name, work->earlier->source.path);
        }
        work->warned = true;
        return NULL;
    }
    return add_copy(work, kept, name);
}

/* Each copy is as much work as a tensor of its own, so a small file must not ask for many. */
static bool may_separate(restoring *work, const Onnx__Tensor *kept) {
    work->separated_bytes += kept->raw.len;
    return work->separated_bytes <= MAX_FILE_SIZE;
}

static const Onnx__Node *reader_of(const restoring *work, const char *tensor) {
    int32_t index = map_find_name(&work->readers, tensor);
    return index < 0 ? NULL : work->nodes[index];
}

/* The name of the bias of the dense layer that has this weight, or NULL. */
static const char *bias_beside(const restoring *work, const char *weight) {
    const Onnx__Node *product = reader_of(work, weight);
    const Onnx__Node *sum =
        product && is_plain(product, "MatMul", 2) ? reader_of(work, product->outputs[0]) : NULL;
    return sum && is_plain(sum, "Add", 2)
               ? sum->inputs[strcmp(sum->inputs[0], product->outputs[0]) == 0]
               : NULL;
}

/* A weight that has lost its name may be one that two layers really share. It is not if its
 * elements are all the same, or if one layer is a copy of the other: their biases are two, and were
 * merged. */
static bool were_two(const restoring *work, const Onnx__Tensor *kept, const char *copy) {
    if (!name_is_made_up(copy) || tensor_is_uniform(kept)) {
        return true;
    }
    const char *biases[] = {bias_beside(work, kept->name), bias_beside(work, copy)};
    if (!biases[0] || !biases[1] || strcmp(biases[0], biases[1]) == 0) {
        return false;
    }
    const Onnx__Tensor *first = find_initializer(work, biases[0]);
    const Onnx__Tensor *second = find_initializer(work, biases[1]);
    return first && second && first->raw.data == second->raw.data;
}

/* PyTorch's older exporter leaves an Identity of the weight that it kept. The nodes that it traced
 * have a module's path in their names, and it writes a tied weight that has a name as one tensor.
 */
static bool separate_identity(restoring *work, const Onnx__Node *node) {
    bool merged = is_plain(node, "Identity", 1) && glob_matches("Identity_*", or_empty(node->name));
    const Onnx__Tensor *kept = merged ? find_initializer(work, node->inputs[0]) : NULL;
    return is_float(kept) && may_separate(work, kept) && were_two(work, kept, node->outputs[0]) &&
           separate(work, kept, node->outputs[0]);
}

static bool has_optional_bias(const Onnx__Node *node) {
    return is_standard_domain(node->domain) &&
           word_position("Gemm Conv ConvTranspose", or_empty(node->op),
                         strlen(or_empty(node->op))) >= 0;
}

/* Which of the call's parameters and buffers an input of its node stands for, or NULL. */
static const torch_state *state_at(const file_marks *marks, const Onnx__Node *node, size_t input) {
    const char *call = torch_call(node);
    bool adds_bias = call && glob_matches("aten.linear.*", call) && is_plain(node, "Add", 2);
    const torch_state *states[4];
    size_t count = 0;
    while (count < COUNT_OF(states) && (states[count] = torch_next_state(marks, &call))) {
        count++;
    }
    if (glob_matches("*Normalization", or_empty(node->op)) || has_optional_bias(node)) {
        bool reversed = glob_matches("aten.addmm.*", or_empty(torch_call(node)));
        bool in_order = input > 0 && count + 1 == node->n_inputs;
        return in_order ? states[reversed ? count - input : input - 1] : NULL;
    }
    return count == 1 || (adds_bias && count == 2) ? states[count - 1] : NULL;
}

static bool is_uniform(restoring *work, const Onnx__Tensor *tensor) {
    bool uniform = work->comparisons < MAX_COMPARISONS && tensor_is_uniform(tensor);
    work->comparisons += uniform ? tensor->raw.len / 1024 : 0;
    return uniform;
}

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* A tensor that the exporter rearranged from one parameter stands for whichever of the call's has
 * the same place in its layer. `sources` is like "['fc.weight', 'val_3']". */
static const char *name_of_rearranged(const restoring *work, const Onnx__Node *node,
                                      const char *sources) {
    const char *call = torch_call(node);
    const char *meant = NULL;
    for (const torch_state *state; (state = torch_next_state(&work->marks, &call));) {
        const char *own = zone_format(work->scratch, "'%s'", state->name);
        const char *like = zone_format(work->scratch, ".%s'", last_part(state->name));
        if (!own || !like || strstr(sources, own)) {
            return NULL;
        }
        meant = state->is_parameter && strstr(sources, like) ? state->name : meant;
    }
    const char *how = is_plain(node, "MatMul", 2) ? "transposed" : "reshaped";
    return meant ? zone_format(work->scratch, "%s.%s", meant, how) : NULL;
}

/* A node that the optimiser rewrote records no call. A merge keeps the first of the names and a
 * tie keeps the last, so a later parameter of a like name that the file lacks was merged. */
static const char *name_of_next_copy(restoring *work, const char *kept) {
    size_t at = (size_t)map_find_name(&work->marks.state_names, kept);
    while (++at < work->marks.states.count && work->comparisons++ < MAX_COMPARISONS) {
        const torch_state *state = &work->marks.states.items[at];
        if (state->is_parameter && !find_initializer(work, state->name) &&
            map_find_name(&work->called, state->name) < 0 && names_are_alike(kept, state->name)) {
            return state->name;
        }
    }
    return NULL;
}

/* ONNX Runtime removes the older exporter's Identity nodes. No model ties a tensor of equal
 * elements between two modules, so each of those gets its own, under the module's path. */
static const char *name_in_module(restoring *work, const Onnx__Node *node, size_t input,
                                  const Onnx__Tensor *kept) {
    const Onnx__Node *first = reader_of(work, kept->name);
    if (!first || !(name_is_of_weight(kept->name, kept) || glob_matches("onnx::*", kept->name)) ||
        !is_uniform(work, kept)) {
        return NULL;
    }
    const char *part = last_part(kept->name);
    /* Where nodes have no paths, the calls of one layer are known by its weight. */
    bool has_path = strchr(or_empty(node->name), '/') != strrchr(or_empty(node->name), '/');
    const Onnx__Tensor *weight =
        input == 2 && !has_path ? find_initializer(work, node->inputs[1]) : NULL;
    if (weight && is_float(weight) && !is_uniform(work, weight)) {
        bool same = first->n_inputs > 1 && strcmp(first->inputs[1], weight->name) == 0;
        return same ? NULL : zone_format(work->scratch, "%s.%s", weight->name, part);
    }
    const char *own = zone_format(work->scratch, "%s.%s", node_module(node, false).text, part);
    /* A fused node has the biases of several modules. */
    for (size_t i = 0; own && i < input; i++) {
        if (strcmp(node->inputs[i], own) == 0 || strcmp(node->inputs[i], kept->name) == 0) {
            return zone_format(work->scratch, "%s.%zu.%s", node_module(node, false).text, input,
                               part);
        }
    }
    if (nodes_share_module(first, node)) {
        return NULL;
    }
    const char *earlier = zone_format(work->scratch, "%s.%s", node_module(node, true).text, part);
    return earlier && find_initializer(work, earlier) ? earlier : own;
}

/* The name for what the input of the node was before any merge, or NULL. */
static const char *name_before_merge(restoring *work, const Onnx__Node *node, size_t input,
                                     const Onnx__Tensor *kept) {
    if (work->marks.states.count == 0) {
        return work->optimised && node->n_outputs > 0 ? name_in_module(work, node, input, kept)
                                                      : NULL;
    }
    if (map_find_name(&work->marks.state_names, kept->name) < 0) {
        const char *sources = mark_of_tensor(&work->marks, kept->name, MARK_FOLDED_FROM);
        return sources && input > 0 ? name_of_rearranged(work, node, sources) : NULL;
    }
    if (!torch_call(node)) {
        bool again = has_optional_bias(node) && reader_of(work, kept->name) != node;
        return again ? name_of_next_copy(work, kept->name) : NULL;
    }
    /* A norm that was called with no scale or no bias is given ones or zeros for them. */
    size_t arguments = 0;
    for (const char *at = torch_call(node); (at = strchr(at, '%')); at++) {
        arguments++;
    }
    if (input >= arguments && node->n_outputs > 0 &&
        glob_matches("*Normalization", or_empty(node->op)) && is_uniform(work, kept) &&
        !strstr(torch_call(node), "None, %")) {
        return zone_format(work->scratch, "%s/default_output_%zu", node->outputs[0], input);
    }
    /* Of a tied weight's names, the calls use one alone. */
    const torch_state *meant = state_at(&work->marks, node, input);
    return meant ? meant->name : NULL;
}

/* The newer one leaves nothing in the graph, but each node records the call that it came from. */
static void separate_inputs(restoring *work, Onnx__Node *node) {
    for (size_t i = 0; i < node->n_inputs; i++) {
        const Onnx__Tensor *kept = find_initializer(work, node->inputs[i]);
        const char *meant = is_float(kept) ? name_before_merge(work, node, i, kept) : NULL;
        if (!meant || strcmp(meant, kept->name) == 0) {
            continue;
        }
        const Onnx__Tensor *own = find_initializer(work, meant);
        own = own || !may_separate(work, kept) ? own : separate(work, kept, meant);
        if (own && own->raw.data == kept->raw.data) {
            node->inputs[i] = own->name;
        }
    }
}

/* ---- Biases of zeros ---- */

static int64_t integer_of(const Onnx__Node *node, const char *attribute, int64_t otherwise) {
    for (size_t i = 0; i < node->n_attributes; i++) {
        if (strcmp(or_empty(node->attributes[i]->name), attribute) == 0) {
            return node->attributes[i]->integer;
        }
    }
    return otherwise;
}

/* The layer's number of outputs, or 0 where its weight cannot be one. */
static int64_t outputs_of(const Onnx__Node *node, const Onnx__Tensor *weight) {
    if (weight->n_dims < 2 || weight->raw.len == 0) {
        return 0;
    }
    if (strcmp(node->op, "ConvTranspose") == 0) {
        int64_t groups = integer_of(node, "group", 1);
        return groups > 0 && groups <= weight->dims[0] ? weight->dims[1] * groups : 0;
    }
    return weight->dims[strcmp(node->op, "Gemm") == 0 && !integer_of(node, "transB", 0)];
}

/* The newer exporter drops a bias that is all zeros, as fresh ones often are, but still lists it
 * among the parameters. Returns whether it has been put back. */
static bool restore_bias(restoring *work, Onnx__Node *node) {
    bool bare = has_optional_bias(node) && node->n_inputs == 2 && !torch_call(node);
    const Onnx__Tensor *weight = bare ? find_initializer(work, node->inputs[1]) : NULL;
    if (!weight || !is_float(weight) || !glob_matches("*weight", weight->name)) {
        return false;
    }
    int stem = (int)(strlen(weight->name) - strlen("weight"));
    const char *name = zone_format(work->scratch, "%.*sbias", stem, weight->name);
    int32_t state = name ? map_find_name(&work->marks.state_names, name) : -1;
    int64_t count = outputs_of(node, weight);
    if (state < 0 || !work->marks.states.items[state].is_parameter || count == 0) {
        return false;
    }
    Onnx__Tensor zeros = *weight;
    zeros.dims = &count;
    zeros.n_dims = 1;
    zeros.raw.len = (size_t)count * ferry_type_size(onnx_array_of(weight).type);
    /* The first call of a layer has left its bias for the later ones. */
    const Onnx__Tensor *bias = find_initializer(work, name);
    if (!bias && may_separate(work, &zeros)) {
        zeros.raw.data = ZONE_ARRAY(work->zone, uint8_t, zeros.raw.len);
        bias = zeros.raw.data ? add_copy(work, &zeros, name) : NULL;
    }
    char *inputs[] = {node->inputs[0], node->inputs[1], bias ? bias->name : NULL};
    char **kept = bias ? zone_copy(work->zone, inputs, sizeof inputs) : NULL;
    if (kept) {
        node->inputs = kept;
        node->n_inputs = COUNT_OF(inputs);
    }
    return kept;
}

/* The exporter also drops a product with a single 1 and a sum with a single 0, without a trace.
 * That looks the same as a parameter that the model never uses, which is no reason to stop. */
static void warn_of_dropped(restoring *work) {
    for (size_t i = 0; i < work->marks.declarations.count; i++) {
        const Onnx__Declaration *tensor = work->marks.declarations.items[i];
        const char *list = or_empty(mark_among(tensor->marks, tensor->n_marks, MARK_FOLDED_FROM));
        for (size_t length = 0; *list; list += length + (list[length] != '\0')) {
            length = strcspn(list, "'");
            (void)map_put(work->scratch, &work->called, list, length, 0);
        }
    }
    for (size_t i = 0; i < work->marks.states.count; i++) {
        const torch_state *state = &work->marks.states.items[i];
        if (state->is_parameter && !find_initializer(work, state->name) &&
            map_find_name(&work->called, state->name) < 0 && name_casts_doubt(state->name, true)) {
            log_message(work->zone->hooks, FERRY_LOG_WARNING,
                        "the file lacks the parameter '%s', so it cannot train. PyTorch's exporter "
                        "drops one that is unused, or is a single 1 or 0; ferry_export.save keeps "
                        "the latter",
                        state->name);
            return;
        }
    }
}

/* Returns whether the graph has changed. */
static bool restore(restoring *work, Onnx__Graph *graph, bool from_pytorch) {
    for (size_t i = 0; i < graph->n_initializers; i++) {
        list_initializer(work, graph->initializers[i]);
        work->has_floats |= is_float(graph->initializers[i]);
    }
    work->nodes = zone_copy(work->scratch, graph->nodes, graph->n_nodes * sizeof *graph->nodes);
    for (size_t i = graph->n_nodes; from_pytorch && work->nodes && i-- > 0;) {
        const Onnx__Node *node = graph->nodes[i];
        for (size_t input = 0; !is_plain(node, "Identity", 1) && input < node->n_inputs; input++) {
            (void)map_put_name(work->scratch, &work->readers, node->inputs[input], (int32_t)i);
        }
        const char *call = torch_call(node);
        for (const torch_state *state; (state = torch_next_state(&work->marks, &call));) {
            (void)map_put_name(work->scratch, &work->called, state->name, 0);
        }
    }
    /* Those that have kept their names go first, since they show what the others were. */
    bool *gone = ZONE_ARRAY(work->scratch, bool, graph->n_nodes);
    for (int pass = 0; gone && from_pytorch && pass < 2; pass++) {
        for (size_t i = 0; i < graph->n_nodes; i++) {
            const Onnx__Node *node = graph->nodes[i];
            if (node->n_outputs == 1 && name_is_made_up(node->outputs[0]) == pass) {
                gone[i] = separate_identity(work, node);
            }
        }
    }
    if (work->scratch->failed) {
        return false;
    }
    size_t kept = 0;
    bool changed = false;
    for (size_t i = 0; i < graph->n_nodes; i++) {
        Onnx__Node *node = graph->nodes[i];
        const Onnx__Tensor *weight = weight_in_constant(work, node);
        if (!gone[i] && (!weight || !add_copy(work, weight, node->outputs[0]))) {
            separate_inputs(work, node);
            changed |= restore_bias(work, node);
            lift_weights(work, node);
            graph->nodes[kept++] = node;
        }
    }
    warn_of_dropped(work);
    changed |= work->initializers.count != graph->n_initializers;
    graph->n_nodes = kept;
    graph->initializers = work->initializers.items;
    graph->n_initializers = work->initializers.count;
    return changed;
}

ferry_status onnx_restore_weights(ferry_onnx *model, const ferry_onnx_options *options,
                                  const earlier_run *earlier, ferry_error *error) {
    restoring work = {&model->zone, earlier->zone, .earlier = earlier,
                      .optimised = model_was_optimised(model)};
    bool changed = marks_read(work.scratch, model->file->graph, &work.marks) &&
                   text_split(work.scratch, options->train, ',', &work.trained) &&
                   restore(&work, model->file->graph, model_is_from_pytorch(model));
    if (!work.zone->failed && model_is_from_pytorch(model)) {
        changed |= onnx_tie_tables(model, earlier);
    }
    if (work.zone->failed || work.scratch->failed) {
        return FAIL_MEMORY(error);
    }
    if (work.separated_bytes > MAX_FILE_SIZE) {
        return FAIL_UNSUPPORTED(error, "the weights that its exporter merged come to over 2 GiB");
    }
    if (changed && model->file->ir_version < 4) {
        model->file->ir_version = 4; /* before it, each initializer had to be an input too */
    }
    return changed ? onnx_flatten(model, error) : FERRY_OK;
}
