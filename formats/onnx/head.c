/* Giving a head in floats another number of outputs, and fresh weights. */
#include "formats/onnx/head.h"
#include "graph/program.h"

#include <math.h>
#include <string.h>

typedef struct resizing {
    onnx_edit edit;
    ferry_onnx *model;
    const last_layer *layer;
    int64_t old_classes, classes;
} resizing;

/* ---- The way from a stored tensor to its layer ---- */

typedef struct route {
    const onnx_node *reader;
    size_t input;
    int32_t origin;             /* the stored tensor, or ABSENT if there is no way to tell */
    VECTOR(ferry_shape) shapes; /* as the reader sees it, and then before each node on the way */
    ferry_type type;            /* as the reader sees it */
} route;

/* Builds the nodes on the way, which is how their shapes are known. No weight is read. */
static void measure(const ferry_onnx *model, ferry_entry *entry, zone *zone, route *route) {
    bool *needed = ZONE_ARRAY(zone, bool, model->tensors.count);
    onnx_walk walk = {model,
                      entry,
                      zone,
                      FERRY_ONNX_AS_WRITTEN,
                      needed,
                      ZONE_ARRAY(zone, onnx_value, model->tensors.count),
                      .probe = ferry_constant(entry, FERRY_I64, FERRY_SCALAR, &(int64_t){0})};
    if (!walk_ok(&walk)) {
        return;
    }
    int32_t tensor = route->reader->inputs[route->input];
    needed[tensor] = true;
    model_mark_sources(model, needed, false);
    onnx_array array = onnx_array_of(model_stored(model, route->origin));
    needed[route->origin] = false;
    walk.values[route->origin].tensor = ferry_input(entry, "weight", array.type, array.shape);
    walk_nodes(&walk);
    route->type = ferry_type_of(walk.values[tensor].tensor);
    while (walk_ok(&walk) &&
           VECTOR_PUSH(zone, &route->shapes, ferry_shape_of(walk.values[tensor].tensor)) &&
           tensor != route->origin) {
        tensor = model_producer(model, tensor)->inputs[0];
    }
}

static route find_route(const ferry_onnx *model, const onnx_node *reader, size_t input,
                        zone *zone) {
    route found = {reader, input, .origin = stored_origin(model, node_input(reader, input))};
    if (found.origin == ABSENT) {
        return found;
    }
    ferry_program *program = ferry_program_create(0, &model->hooks);
    if (program) {
        measure(model, ferry_entry_create(program, "shapes"), zone, &found);
    }
    ferry_status status = program ? ferry_program_status(program, NULL) : FERRY_ERROR_MEMORY;
    ferry_program_destroy(program);
    zone->failed |= status == FERRY_ERROR_MEMORY;
    found.origin = status == FERRY_OK && !zone->failed ? found.origin : ABSENT;
    return found;
}

/* The axis of the node's input that becomes this one of its result, or -1. */
static int axis_before(const onnx_node *node, const ferry_shape *before, const ferry_shape *after,
                       int axis) {
    if (node_is(node, "Transpose")) {
        const Onnx__Attribute *order = node_attribute(node, "perm");
        int64_t source = order && order->n_integers == (size_t)after->rank ? order->integers[axis]
                                                                           : after->rank - 1 - axis;
        return (int)(source < 0 ? source + after->rank : source);
    }
    if (node_is_among(node, "Identity Cast")) {
        return axis;
    }
    int found = -1, count = 0;
    for (int source = 0; source < before->rank; source++) {
        if (before->dims[source] == after->dims[axis] &&
            span_of(before, 0, source) == span_of(after, 0, axis)) {
            found = source;
            count++;
        }
    }
    return count == 1 && node->source && node_rearranges(node, 0) ? found : -1;
}

/* Fills in the classes' axis at each point of the way, from axes[0]. False if it gets lost. */
static bool follow_classes(const ferry_onnx *model, const route *route, int *axes) {
    int32_t tensor = route->reader->inputs[route->input];
    for (size_t at = 1; at < route->shapes.count; at++) {
        const onnx_node *node = model_producer(model, tensor);
        axes[at] =
            axis_before(node, &route->shapes.items[at], &route->shapes.items[at - 1], axes[at - 1]);
        if (axes[at] < 0) {
            return false;
        }
        tensor = node->inputs[0];
    }
    return model->tensors.items[route->origin].initializer != NULL;
}

/* Whether another node takes the values too, as an embedding does those of a tied output layer. */
static bool is_shared(const ferry_onnx *model, const route *route, zone *zone) {
    int32_t *shape_readers = ZONE_ARRAY(zone, int32_t, model->tensors.count);
    for (size_t index = 0; shape_readers && index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        if (node_is(node, "Shape")) {
            shape_readers[node->inputs[0]]++;
        }
    }
    int32_t tensor = route->reader->inputs[route->input];
    while (shape_readers && model->tensors.items[tensor].uses - shape_readers[tensor] == 1) {
        if (tensor == route->origin) {
            return false;
        }
        tensor = model_producer(model, tensor)->inputs[0];
    }
    return true;
}

/* ---- New weights ---- */

static void set_input(resizing *work, const onnx_node *node, size_t input, char *name) {
    work->edit.uses[node->inputs[input]]--;
    node->source->inputs[input] = name;
}

static void set_declared_length(const resizing *work, Onnx__Declaration *declaration, int axis) {
    const Onnx__TensorType *type = declaration->type ? declaration->type->tensor : NULL;
    int rank = type && type->shape ? (int)type->shape->n_dims : 0;
    axis += axis < 0 ? rank : 0;
    Onnx__Dimension *dimension = axis >= 0 && axis < rank ? type->shape->dims[axis] : NULL;
    if (dimension && dimension->has_length && dimension->length == work->old_classes) {
        dimension->length = work->classes;
    }
}

/* The tensor keeps its name and its layout, so that its framework can take it back. */
static void resize_in_place(resizing *work, const route *route, const int *axes) {
    ferry_onnx *model = work->model;
    int32_t tensor = route->reader->inputs[route->input];
    for (size_t at = 0; tensor != route->origin; at++) {
        const onnx_node *node = model_producer(model, tensor);
        if (node_is(node, "Reshape") && node_input(node, 1) != ABSENT) {
            ferry_shape shape = route->shapes.items[at];
            shape.dims[axes[at]] = work->classes;
            set_input(work, node, 1, edit_list(&work->edit, node->name, FERRY_I64, shape));
        }
        tensor = node->inputs[0];
    }
    Onnx__Tensor *stored = model->tensors.items[tensor].initializer;
    const Onnx__Graph *graph = model->file->graph;
    size_t owners = 0;
    for (size_t i = 0; i < graph->n_initializers; i++) {
        owners += graph->initializers[i]->raw.data == stored->raw.data;
    }
    if (owners == 1) {
        zone_discard(&model->zone, stored->raw.data, stored->raw.len);
    }
    int axis = axes[route->shapes.count - 1];
    for (size_t i = 0; i < graph->n_inputs + graph->n_inferred; i++) {
        Onnx__Declaration *declaration =
            i < graph->n_inputs ? graph->inputs[i] : graph->inferred[i - graph->n_inputs];
        if (strcmp(or_empty(declaration->name), or_empty(stored->name)) == 0) {
            set_declared_length(work, declaration, axis);
        }
    }
    stored->dims[axis] = work->classes;
    stored->raw = (ProtobufCBinaryData){0, NULL};
}

/* `axis` is where the reader sees the classes. */
static ferry_status renew(resizing *work, const route *route, int axis, const char *name_if_shared,
                          ferry_error *error) {
    ferry_onnx *model = work->model;
    ferry_shape shape = route->shapes.items[0];
    shape.dims[axis] = work->classes;
    int *axes = ZONE_ARRAY(&model->zone, int, route->shapes.count);
    bool shared = is_shared(model, route, &model->zone);
    if (model->zone.failed) {
        return FAIL_MEMORY(error);
    }
    if (!shape_checked_size(FERRY_F64, &shape, &(size_t){0})) {
        return FAIL_MODEL(error, "a last layer of %s is too large", shape_phrase(&shape).text);
    }
    axes[0] = axis;
    if (!shared && follow_classes(model, route, axes)) {
        resize_in_place(work, route, axes);
        return FERRY_OK;
    }
    const char *name = model->tensors.items[route->origin].name;
    if (!route->reader->source) {
        return FAIL_UNSUPPORTED(error,
                                "the last layer is in a function or a subgraph, and '%s' "
                                "cannot be resized where it is stored",
                                name);
    }
    /* The reader gets a tensor of its own. One that is shared stays, with all that leads from it.
     */
    bool keeps_name = !shared && model->tensors.items[route->origin].uses == 1;
    name = keeps_name ? name : edit_name(&work->edit, name_if_shared);
    work->edit.uses[route->reader->inputs[route->input]] += shared;
    set_input(work, route->reader, route->input,
              edit_tensor(&work->edit, name, route->type, shape, NULL));
    return FERRY_OK;
}

static int class_axis(const last_layer *layer) {
    const Onnx__Attribute *transposed = node_attribute(layer->node, "transB");
    return !layer->convolves && !(transposed && transposed->integer);
}

static route find_weight(const ferry_onnx *model, const last_layer *layer, zone *zone) {
    route weight = find_route(model, layer->node, layer->weight, zone);
    int rank = weight.shapes.count ? weight.shapes.items[0].rank : 0;
    bool fits = !layer->node->op->parts && (layer->convolves ? rank > 2 : rank == 2);
    weight.origin = fits ? weight.origin : ABSENT;
    return weight;
}

int64_t head_count_classes(ferry_onnx *model, const last_layer *layer) {
    route weight = find_weight(model, layer, &model->zone);
    return weight.origin == ABSENT ? 0 : weight.shapes.items[0].dims[class_axis(layer)];
}

static ferry_status renew_bias(resizing *work, int spatial_axes, ferry_error *error) {
    const last_layer *layer = work->layer;
    route bias = layer->bias_reader
                     ? find_route(work->model, layer->bias_reader, layer->bias, work->edit.zone)
                     : (route){.origin = ABSENT};
    if (bias.origin == ABSENT || bias.shapes.items[0].rank == 0) {
        return FERRY_OK;
    }
    const ferry_shape *shape = &bias.shapes.items[0];
    int axis = shape->rank - 1 - spatial_axes;
    axis = axis >= 0 && shape->dims[axis] == work->old_classes ? axis : shape->rank - 1;
    return renew(work, &bias, axis, "classes.bias", error);
}

/* ---- What follows the layer ---- */

/* The stored integers that a tensor is. False where they are computed. */
static bool read_lengths(const ferry_onnx *model, int32_t tensor, ferry_shape *list,
                         ferry_type *type) {
    const Onnx__Tensor *stored = model_stored(model, stored_origin(model, tensor));
    onnx_array array = stored ? onnx_array_of(stored) : (onnx_array){.type = FERRY_F32};
    int64_t count = ferry_shape_count(&array.shape);
    int64_t aligned[FERRY_MAX_RANK];
    if ((array.type != FERRY_I64 && array.type != FERRY_I32) || count > FERRY_MAX_RANK ||
        !array.data) {
        return false;
    }
    memcpy(aligned, array.data, (size_t)count * ferry_type_size(array.type));
    *list = (ferry_shape){.rank = (int32_t)count};
    elements_convert(FERRY_I64, list->dims, array.type, aligned, count);
    const onnx_node *cast = model_producer(model, tensor);
    const Onnx__Attribute *target = node_is(cast, "Cast") ? node_attribute(cast, "to") : NULL;
    *type = array.type;
    return !target || onnx_element_type(target->integer, type);
}

/* Which of a Reshape's lengths is the old number of classes, or -1. A computed length is 0 here. */
static int find_class_length(const resizing *work, const ferry_shape *lengths) {
    int last = lengths->rank - 1, found = -1;
    if (last > 0 && lengths->dims[1] == work->old_classes && work->layer->convolves) {
        return 1;
    }
    if (last >= 0 && lengths->dims[last] == work->old_classes) {
        return last;
    }
    for (int axis = last; axis > 0; axis--) {
        if (lengths->dims[axis] < 0) {
            return -1;
        }
        found = lengths->dims[axis] == work->old_classes ? axis : found;
    }
    return found;
}

/* Exporters write the number of classes into a Reshape's shape, which is stored, or is joined from
 * stored lengths and computed ones. */
static void resize_reshape(resizing *work, const onnx_node *node) {
    const ferry_onnx *model = work->model;
    const onnx_node *join = model_producer(model, node->inputs[1]);
    while (node_is_among(join, "Cast Identity")) {
        join = model_producer(model, join->inputs[0]);
    }
    join = node_is(join, "Concat") && join->source ? join : NULL;
    size_t count = join ? join->input_count : 1;
    ferry_shape all = {0}, pieces[FERRY_MAX_RANK] = {0};
    ferry_type types[FERRY_MAX_RANK] = {FERRY_I64};
    for (size_t i = 0; i < count; i++) {
        if (i == FERRY_MAX_RANK) {
            return;
        }
        if (!read_lengths(model, join ? join->inputs[i] : node->inputs[1], &pieces[i], &types[i])) {
            pieces[i] = FERRY_SHAPE(0);
        }
        for (int at = 0; at < pieces[i].rank && all.rank < FERRY_MAX_RANK; at++) {
            all.dims[all.rank++] = pieces[i].dims[at];
        }
    }
    int position = find_class_length(work, &all);
    size_t piece = 0;
    while (position >= pieces[piece].rank) {
        position -= pieces[piece++].rank;
    }
    if (position < 0) {
        return;
    }
    onnx_edit *edit = &work->edit;
    pieces[piece].dims[position] = work->classes;
    char *shape = edit_list(edit, node->name, types[piece], pieces[piece]);
    if (join) { /* another node may read the old one */
        const char *inputs[FERRY_MAX_RANK];
        for (size_t i = 0; i < count; i++) {
            inputs[i] = i == piece ? shape : join->source->inputs[i];
            edit->uses[join->inputs[i]] += i != piece;
        }
        shape = edit_node(edit, "Concat", edit_name(edit, join->name), inputs, count);
        edit_integer(edit, "axis", 0);
        shape = types[piece] == FERRY_I64
                    ? shape
                    : edit_cast(edit, edit_name(edit, shape), shape, FERRY_I64);
    }
    set_input(work, node, 1, shape);
}

static void resize_followers(resizing *work) {
    const ferry_onnx *model = work->model;
    const bool *after = work->layer->after;
    Onnx__Graph *graph = model->file->graph;
    for (size_t index = 0; work->classes != work->old_classes && index < model->nodes.count;
         index++) {
        const onnx_node *node = &model->nodes.items[index];
        if (node_is(node, "Reshape") && node->source && after[node->inputs[0]] &&
            node_input(node, 1) != ABSENT) {
            resize_reshape(work, node);
        }
    }
    for (size_t i = 0; i < graph->n_outputs; i++) {
        ferry_onnx_tensor output = {.name = or_empty(graph->outputs[i]->name)};
        if (after[model_tensor(model, output.name)] &&
            onnx_describe_port(graph->outputs[i], "output", &output, NULL) == FERRY_OK) {
            set_declared_length(work, graph->outputs[i],
                                output.shape.rank > 2 ? find_class_length(work, &output.shape)
                                                      : -1);
        }
    }
    /* Inferred shapes no longer hold. Those of initializers do, and carry their marks. */
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_inferred; i++) {
        int32_t tensor = model_tensor(model, or_empty(graph->inferred[i]->name));
        if (tensor != ABSENT && model->tensors.items[tensor].initializer) {
            graph->inferred[kept++] = graph->inferred[i];
        }
    }
    graph->n_inferred = kept;
}

ferry_status head_replace(ferry_onnx *model, const last_layer *layer, int64_t classes,
                          ferry_error *error) {
    resizing work = {edit_begin(model, &model->zone), model, layer, .classes = classes};
    route weight =
        layer->node ? find_weight(model, layer, &model->zone) : (route){.origin = ABSENT};
    if (model->zone.failed) {
        return FAIL_MEMORY(error);
    }
    int axis = weight.origin == ABSENT ? 0 : class_axis(layer);
    const ferry_shape *shape = weight.shapes.items;
    if (weight.origin == ABSENT || ferry_shape_count(shape) == 0) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the weight of the model's last layer is computed, and not a stored matrix, so "
                    "its classes cannot be changed");
    }
    work.old_classes = shape->dims[axis];
    int64_t inputs = ferry_shape_count(shape) / work.old_classes;
    model->fresh_bound = 1 / sqrt((double)inputs);
    TRY(renew(&work, &weight, axis, "classes.weight", error));
    TRY(renew_bias(&work, layer->bias_reader == layer->node ? 0 : shape->rank - 2, error));
    resize_followers(&work);
    return edit_finish(&work.edit, model, error);
}
