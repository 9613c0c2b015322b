/* The file that ends in added layers: what stays of the model, and its inputs and outputs. */
#include "executor/divergence.h"
#include "executor/runner.h"
#include "formats/onnx/added.h"
#include "formats/onnx/marks.h"

#include <inttypes.h>
#include <string.h>

typedef struct joining {
    onnx_edit edit;
    const added_layers *layers;
    const ferry_onnx *model;
    Onnx__Graph *graph; /* the copy */
    bool *kept;         /* for each tensor of the model */
    const char **names; /* for each value of the layers */
    bool any_batch, any_length;
    VECTOR(Onnx__Declaration *) inputs;
    VECTOR(Onnx__Declaration *) outputs;
    const char *path;
    ferry_error *error;
} joining;

/* ---- What stays of the model ---- */

static bool is_kept(const joining *work, const char *name) {
    int32_t tensor = model_tensor(work->model, or_empty(name));
    return tensor != ABSENT && work->kept[tensor];
}

static void keep(joining *work, char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int32_t tensor = model_tensor(work->model, names[i]);
        if (tensor != ABSENT) {
            work->kept[tensor] = true;
        }
    }
}

/* A subgraph reads tensors that its node does not list, so all that comes before one stays. */
static void drop_unused_nodes(joining *work) {
    Onnx__Graph *graph = work->graph;
    Onnx__Node **nodes = ZONE_ARRAY(work->edit.zone, Onnx__Node *, graph->n_nodes);
    size_t first = graph->n_nodes;
    for (size_t index = graph->n_nodes; nodes && index-- > 0;) {
        Onnx__Node *node = graph->nodes[index];
        bool needed = false;
        for (size_t i = 0; i < node->n_outputs; i++) {
            needed |= is_kept(work, node->outputs[i]);
        }
        for (size_t i = 0; needed && i < node->n_attributes; i++) {
            if (node->attributes[i]->graph) {
                memset(work->kept, true, work->model->tensors.count);
            }
        }
        if (needed) {
            keep(work, node->inputs, node->n_inputs);
            keep(work, node->outputs, node->n_outputs);
            nodes[--first] = node;
        }
    }
    graph->nodes = nodes ? nodes + first : NULL;
    graph->n_nodes -= first;
}

static void drop_unused_tensors(joining *work) {
    Onnx__Graph *graph = work->graph;
    zone *zone = work->edit.zone;
    VECTOR(Onnx__Tensor *) initializers = {0};
    VECTOR(Onnx__Declaration *) inferred = {0};
    for (size_t i = 0; i < graph->n_initializers; i++) {
        (void)(is_kept(work, graph->initializers[i]->name) &&
               VECTOR_PUSH(zone, &initializers, graph->initializers[i]));
    }
    for (size_t i = 0; i < graph->n_inferred; i++) {
        (void)(is_kept(work, graph->inferred[i]->name) &&
               VECTOR_PUSH(zone, &inferred, graph->inferred[i]));
    }
    graph->initializers = initializers.items;
    graph->n_initializers = initializers.count;
    graph->inferred = inferred.items;
    graph->n_inferred = inferred.count;
}

static bool is_computed(const joining *work, const char *name) {
    for (size_t index = 0; index < work->graph->n_nodes; index++) {
        const Onnx__Node *node = work->graph->nodes[index];
        for (size_t i = 0; i < node->n_outputs; i++) {
            if (strcmp(node->outputs[i], name) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* ---- Inputs and outputs ---- */

/* A length that the layers have built into them is no longer open. */
static ferry_status declare_model_input(joining *work, Onnx__Declaration *declaration) {
    const port_list *ports = &work->model->inputs;
    const char *name = or_empty(declaration->name);
    for (size_t i = 0; i < ports->count; i++) {
        ferry_onnx_tensor input = ports->items[i].info;
        const ferry_shape *fed = &work->layers->feeds.items[i].shape;
        if (strcmp(input.name, name) != 0 || fed->rank == 0) {
            continue;
        }
        if (!work->any_batch && input.shape.rank > 0 && input.shape.dims[0] > 0 &&
            input.shape.dims[0] != fed->dims[0]) {
            return FAIL_UNSUPPORTED(work->error,
                                    "%s cannot hold the added layers, because they are tied to a "
                                    "batch of %" PRId64 ", and the model's file to one of %" PRId64,
                                    work->path, fed->dims[0], input.shape.dims[0]);
        }
        for (int axis = 0; axis < input.shape.rank; axis++) {
            bool stays = axis ? work->any_length : work->any_batch;
            input.shape.dims[axis] = stays ? input.shape.dims[axis] : fed->dims[axis];
        }
        if (!shape_equal(&input.shape, &ports->items[i].info.shape)) {
            declaration = edit_declaration(&work->edit, &input);
        }
    }
    (void)VECTOR_PUSH(work->edit.zone, &work->inputs, declaration);
    return FERRY_OK;
}

/* Where the model has open lengths besides its batch, only that of a weight's axis is certain. */
static bool is_fixed(const joining *work, int64_t length) {
    bool fixed = true, of_weight = false;
    for (size_t i = 0; work->any_length && i < work->model->inputs.count; i++) {
        const ferry_shape *shape = &work->model->inputs.items[i].info.shape;
        fixed &= shape->rank >= 0;
        for (int axis = 1; axis < shape->rank; axis++) {
            fixed &= shape->dims[axis] >= 0;
        }
    }
    for (size_t i = 0; i < work->layers->sources.count; i++) {
        const added_source *source = &work->layers->sources.items[i];
        const ferry_shape *shape = &work->layers->entry->values.items[source->value].layout->shape;
        of_weight |= source->kind == SOURCE_VARIABLE && shape->rank && shape->dims[0] == length;
    }
    return fixed || of_weight;
}

static Onnx__Declaration *declare_value(joining *work, const char *name, int32_t value) {
    const ferry_operand *layout = work->layers->entry->values.items[value].layout;
    const ferry_onnx_tensor *first = &work->model->inputs.items[0].info;
    ferry_onnx_tensor tensor = {name, layout->type, .shape = layout->shape};
    for (int axis = 0; axis < tensor.shape.rank; axis++) {
        const row_place *place = work->any_batch ? &work->layers->rows.values[value].place : NULL;
        int64_t *length = &tensor.shape.dims[axis];
        if (place && place->inner && place->axis == axis) {
            bool is_batch = *length == work->layers->rows.rows && first->shape.rank > 0;
            tensor.symbols[axis] = is_batch ? first->symbols[0] : NULL;
            *length = is_batch ? first->shape.dims[0] : -1;
        } else if (!is_fixed(work, *length)) {
            *length = -1;
        }
    }
    return edit_declaration(&work->edit, &tensor);
}

/* ---- The layers' sources ---- */

static ferry_status add_variable(joining *work, const added_source *source,
                                 ferry_executor *executor) {
    zone *zone = work->edit.zone;
    const bool *suspects = divergence_suspects(executor, zone);
    const ferry_state_info *state = NULL;
    size_t index = 0;
    while ((state = ferry_executor_state(executor, index)) &&
           strcmp(state->name, source->name) != 0) {
        index++;
    }
    const void *data = NULL;
    if (!state || !suspects) {
        return state ? FAIL_MEMORY(work->error)
                     : FAIL_MODEL(work->error, "the executor lacks '%s'", source->name);
    }
    TRY(executor_view_state(executor, state, zone, &data, work->error));
    TRY(suspects[index] ? divergence_check(state, data, work->path, work->error) : FERRY_OK);
    work->names[source->value] = edit_tensor(&work->edit, edit_name(&work->edit, source->name),
                                             state->type, state->shape, data);
    /* So that a later run knows what trains. */
    Onnx__Pair mark = ONNX__PAIR__INIT;
    mark.key = MARK_ROLE;
    mark.value = state->role == FERRY_ROLE_PARAMETER ? "parameter" : "buffer";
    Onnx__Pair *copy = zone_copy(zone, &mark, sizeof mark);
    Onnx__Pair **marks = zone_copy(zone, &copy, sizeof(Onnx__Pair *));
    if (!zone->failed) {
        Onnx__Tensor *tensor = work->edit.initializers.items[work->edit.initializers.count - 1];
        tensor->marks = marks;
        tensor->n_marks = 1;
    }
    return FERRY_OK;
}

/* The layers saw a model of 16 bits in f32, and a row that the file squeezes away as a row. */
static ferry_status take_tensor(joining *work, const added_source *source) {
    const added_layers *layers = work->layers;
    const ferry_operand *layout = layers->entry->values.items[source->value].layout;
    onnx_edit *edit = &work->edit;
    const char *name = source->name;
    if (model_producer(work->model, model_tensor(work->model, name)) && !is_computed(work, name)) {
        return FAIL_UNSUPPORTED(work->error, "%s cannot hold layers on '%s', which the file lacks",
                                work->path, name);
    }
    if (layers->widened && layout->type == FERRY_F32) {
        name = edit_cast(edit, edit_name(edit, "head/wide"), name, FERRY_F32);
    }
    if (layers->rebuilt && layout->shape.rank == 2 && work->any_batch) {
        const char *shape =
            edit_list(edit, "head", FERRY_I64, FERRY_SHAPE(-1, layout->shape.dims[1]));
        name = edit_node(edit, "Reshape", edit_name(edit, "head/rows"), NAMES(name, shape));
    }
    work->names[source->value] = name;
    return FERRY_OK;
}

static ferry_status name_sources(joining *work, ferry_executor *executor) {
    for (size_t i = 0; i < work->layers->sources.count; i++) {
        const added_source *source = &work->layers->sources.items[i];
        if (source->kind == SOURCE_INPUT) {
            const char *name = work->names[source->value] = edit_name(&work->edit, source->name);
            (void)VECTOR_PUSH(work->edit.zone, &work->inputs,
                              declare_value(work, name, source->value));
        } else {
            TRY(source->kind == SOURCE_MODEL ? take_tensor(work, source)
                                             : add_variable(work, source, executor));
        }
    }
    return FERRY_OK;
}

/* The model's own outputs follow, if the layers are computed from them. */
static ferry_status write_layers(joining *work) {
    const ferry_entry *entry = work->layers->entry;
    onnx_edit *edit = &work->edit;
    const char **outputs = ZONE_ARRAY(edit->zone, const char *, entry->outputs.count);
    for (size_t i = 0; outputs && i < entry->outputs.count; i++) {
        const entry_port *port = &entry->outputs.items[i];
        outputs[i] = edit_name(edit, port->name);
        work->names[port->value] = work->names[port->value] ? work->names[port->value] : outputs[i];
        (void)VECTOR_PUSH(edit->zone, &work->outputs, declare_value(work, outputs[i], port->value));
    }
    TRY(outputs ? added_write_nodes(edit, work->layers, work->names, work->error)
                : (ferry_status)FAIL_MEMORY(work->error));
    for (size_t i = 0; i < entry->outputs.count; i++) {
        const char *name = work->names[entry->outputs.items[i].value];
        (void)(name == outputs[i] || edit_node(edit, "Identity", outputs[i], &name, 1));
    }
    for (size_t i = 0; i < work->graph->n_outputs; i++) {
        (void)(is_kept(work, work->graph->outputs[i]->name) &&
               VECTOR_PUSH(edit->zone, &work->outputs, work->graph->outputs[i]));
    }
    return FERRY_OK;
}

ferry_status added_write(const added_layers *layers, const ferry_onnx *model,
                         ferry_executor *executor, Onnx__Model *file, const char *path, zone *zone,
                         ferry_error *error) {
    if (layers->fault) {
        return FAIL_UNSUPPORTED(error, "%s cannot hold the added layers, because %s", path,
                                layers->fault);
    }
    Onnx__Graph *graph = file->graph;
    joining work = {edit_begin(model, zone),
                    layers,
                    model,
                    graph,
                    ZONE_ARRAY(zone, bool, model->tensors.count),
                    ZONE_ARRAY(zone, const char *, layers->entry->values.count),
                    added_takes_any_batch(layers),
                    added_takes_any_length(layers),
                    .path = path,
                    .error = error};
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < layers->sources.count; i++) {
        const added_source *source = &layers->sources.items[i];
        keep(&work, (char *const *)&source->name, source->kind == SOURCE_MODEL);
    }
    drop_unused_nodes(&work);
    drop_unused_tensors(&work);
    TRY(zone->failed ? FAIL_MEMORY(error) : FERRY_OK);
    work.edit.kept = work.kept;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        TRY(is_kept(&work, graph->inputs[i]->name) ? declare_model_input(&work, graph->inputs[i])
                                                   : FERRY_OK);
    }
    TRY(name_sources(&work, executor));
    TRY(write_layers(&work));
    graph->inputs = work.inputs.items;
    graph->n_inputs = work.inputs.count;
    graph->outputs = work.outputs.items;
    graph->n_outputs = work.outputs.count;
    edit_append(&work.edit, file);
    onnx_set_metadata(file, CLASSES_KEY, NULL, zone);
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

const char *added_rename_inputs(const added_layers *layers, const ferry_onnx *model,
                                const char *preparations, zone *zone) {
    preparation_list given = {0}, renamed = {0};
    if (!preparations || preparations_read(preparations, zone, &given, NULL) != FERRY_OK) {
        return NULL;
    }
    for (size_t i = 0; i < layers->feeds.count; i++) {
        for (size_t at = 0; layers->feeds.items[i].name && at < given.count; at++) {
            preparation item = given.items[at];
            bool matches = strcmp(item.input, layers->feeds.items[i].name) == 0;
            item.input = model->inputs.items[i].info.name;
            (void)(matches && VECTOR_PUSH(zone, &renamed, item));
        }
    }
    return renamed.count ? preparations_write(&renamed, zone) : NULL;
}
