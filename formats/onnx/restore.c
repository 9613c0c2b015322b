/* Exporters hide weights in Constant nodes and in subgraphs, and merge those whose values are
 * equal. This gives each an initializer of its own again. The file's messages are edited, so a save
 * has them too. */
#include "formats/onnx/earlier.h"
#include "formats/onnx/missing.h"

#include <string.h>

typedef struct restoring {
    zone *zone, *scratch; /* the model's, and one for this step alone */
    const earlier_run *earlier;
    file_marks marks;
    VECTOR(Onnx__Tensor *) initializers;
    map names;         /* of the initializers */
    text_list trained; /* the globs of `train` */
    bool has_floats;   /* among the initializers that the file came with */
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
    int32_t index = map_find_name(&work->names, name);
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
    if (!is_float(value)) {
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

/* PyTorch's older exporter leaves an Identity of the weight that it kept. The nodes that it traced
 * have a module's path in their names, and it writes a tied weight as one tensor. */
static const Onnx__Tensor *weight_behind_identity(const restoring *work, const Onnx__Node *node) {
    bool merged = is_plain(node, "Identity", 1) && glob_matches("Identity_*", or_empty(node->name));
    const Onnx__Tensor *kept = merged ? find_initializer(work, node->inputs[0]) : NULL;
    return is_float(kept) ? kept : NULL;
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
    const char *op = or_empty(node->op);
    if (glob_matches("*Normalization", op) || glob_matches("Conv*", op) ||
        strcmp(op, "Gemm") == 0) {
        bool reversed = glob_matches("aten.addmm.*", or_empty(torch_call(node)));
        bool in_order = input > 0 && count + 1 == node->n_inputs;
        return in_order ? states[reversed ? count - input : input - 1] : NULL;
    }
    return count == 1 || (adds_bias && count == 2) ? states[count - 1] : NULL;
}

/* The newer one leaves nothing in the graph, but each node records the call that it came from. */
static void separate_inputs(restoring *work, Onnx__Node *node) {
    for (size_t i = 0; i < node->n_inputs; i++) {
        const Onnx__Tensor *kept = find_initializer(work, node->inputs[i]);
        bool is_state = is_float(kept) && map_find_name(&work->marks.state_names, kept->name) >= 0;
        const torch_state *meant = is_state ? state_at(&work->marks, node, i) : NULL;
        /* Of a tied weight's names, the calls use one alone. */
        if (!meant || strcmp(meant->name, kept->name) == 0) {
            continue;
        }
        const Onnx__Tensor *own = find_initializer(work, meant->name);
        own = own ? own : add_copy(work, kept, meant->name);
        if (own && own->raw.data == kept->raw.data) {
            node->inputs[i] = own->name;
        }
    }
}

/* Returns whether the graph has changed. */
static bool restore(restoring *work, Onnx__Graph *graph, bool from_pytorch) {
    for (size_t i = 0; i < graph->n_initializers; i++) {
        list_initializer(work, graph->initializers[i]);
        work->has_floats |= is_float(graph->initializers[i]);
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_nodes; i++) {
        Onnx__Node *node = graph->nodes[i];
        const Onnx__Tensor *weight = weight_in_constant(work, node);
        weight = !weight && from_pytorch ? weight_behind_identity(work, node) : weight;
        if (!weight || !add_copy(work, weight, node->outputs[0])) {
            separate_inputs(work, node);
            lift_weights(work, node);
            graph->nodes[kept++] = node;
        }
    }
    bool changed = work->initializers.count != graph->n_initializers;
    graph->n_nodes = kept;
    graph->initializers = work->initializers.items;
    graph->n_initializers = work->initializers.count;
    return changed;
}

ferry_status onnx_restore_weights(ferry_onnx *model, const ferry_onnx_options *options,
                                  const earlier_run *earlier, ferry_error *error) {
    restoring work = {&model->zone, earlier->zone, .earlier = earlier};
    bool changed = marks_read(work.scratch, model->file->graph, &work.marks) &&
                   text_split(work.scratch, options->train, ',', &work.trained) &&
                   restore(&work, model->file->graph, model_is_from_pytorch(model));
    if (work.zone->failed || work.scratch->failed) {
        return FAIL_MEMORY(error);
    }
    if (changed && model->file->ir_version < 4) {
        model->file->ir_version = 4; /* before it, each initializer had to be an input too */
    }
    return changed ? onnx_flatten(model, error) : FERRY_OK;
}
