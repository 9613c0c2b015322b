/* Writing a trained model. The messages that change are copied, so the model stays as it is. */
#include "base/float_mode.h"
#include "executor/divergence.h"
#include "executor/runner.h"
#include "formats/atomic_file.h"
#include "formats/onnx/added.h"
#include "formats/onnx/missing.h"
#include "formats/onnx/quantized.h"
#include "graph/program.h"

#include <math.h>
#include <string.h>

#define COPY_OF(zone, pointer, count) zone_copy((zone), (pointer), (count) * sizeof *(pointer))

/* A weight of 16 bits that trained through an f32 copy goes back to the file's type. */
static ferry_status narrow(zone *zone, const onnx_port *weight, Onnx__Tensor *tensor,
                           ferry_error *error) {
    ferry_type type = weight->info.type;
    const float *wide = (const void *)tensor->raw.data;
    size_t count = tensor->raw.len / sizeof *wide;
    uint8_t *data = zone_allocate(zone, count, ferry_type_size(type));
    if (!data) {
        return FAIL_MEMORY(error);
    }
    elements_convert(type, data, FERRY_F32, wide, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        if (isfinite(wide[i]) && !isfinite(element_real(type, data, (int64_t)i))) {
            return FAIL(error, FERRY_ERROR_DATA,
                        "'%s' has grown past the range of %s; save safetensors instead",
                        weight->info.name, ferry_type_name(type));
        }
    }
    tensor->raw = (ProtobufCBinaryData){count * ferry_type_size(type), data};
    return FERRY_OK;
}

/* A weight that is still in a file is written from there, and adds that to `files`. */
static ferry_status read_weight(zone *zone, const onnx_port *weight, ferry_executor *executor,
                                size_t index, file_list *files, Onnx__Tensor **tensor,
                                ferry_error *error) {
    const ferry_state_info *state = ferry_executor_state(executor, index);
    bool is_copy = state->type == FERRY_F32 && ferry_type_size(weight->info.type) == 2;
    if ((state->type != weight->info.type && !is_copy) ||
        !shape_equal(&state->shape, &weight->info.shape)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "'%s' has another type or shape in the executor than in the model",
                    state->name);
    }
    Onnx__Tensor *copy = COPY_OF(zone, *tensor, 1);
    if (!copy) {
        return FAIL_MEMORY(error);
    }
    const stored_elements *in_file = is_copy ? NULL : executor_state_in_file(executor, index);
    const void *data = in_file ? in_file->data : NULL;
    if (in_file && !file_list_add(zone, files, in_file->file)) {
        return FAIL_MEMORY(error);
    }
    TRY(in_file ? FERRY_OK : executor_view_state(executor, state, zone, &data, error));
    copy->raw = (ProtobufCBinaryData){state->size, (uint8_t *)data};
    *tensor = copy;
    return FERRY_OK;
}

/* A weight that no entry uses keeps the values that it had in the file. */
static ferry_status read_weights(zone *zone, const ferry_onnx *model, ferry_executor *executor,
                                 Onnx__Graph *graph, file_list *files, const char *path,
                                 ferry_error *error) {
    const bool *suspects = divergence_suspects(executor, zone);
    graph->initializers = COPY_OF(zone, graph->initializers, graph->n_initializers);
    map states = {0};
    const ferry_state_info *state = NULL;
    for (int32_t i = 0; (state = ferry_executor_state(executor, (size_t)i)); i++) {
        (void)map_put_name(zone, &states, state->name, i);
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < model->weights.count; i++) {
        const onnx_port *weight = &model->weights.items[i];
        int32_t index = map_find_name(&states, weight->variable);
        if (index >= 0) {
            /* The main graph's initializers are the first tensors, in their order. */
            Onnx__Tensor **tensor = &graph->initializers[weight->tensor];
            state = ferry_executor_state(executor, (size_t)index);
            TRY(read_weight(zone, weight, executor, (size_t)index, files, tensor, error));
            TRY(suspects[index] ? divergence_check(state, (*tensor)->raw.data, path, error)
                                : FERRY_OK);
            TRY(state->type == weight->info.type ? FERRY_OK : narrow(zone, weight, *tensor, error));
        } else if (!weight->info.data) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "no entry uses the new last layer, so '%s' has no values to save",
                        weight->info.name);
        }
    }
    return FERRY_OK;
}

/* Another imported model can be saved to a file of its own. `added` may be NULL. */
static ferry_status check_nothing_is_lost(zone *zone, const ferry_onnx *model,
                                          const added_layers *added, const plan *plan,
                                          const char *path, ferry_error *error) {
    map own = {0};
    for (size_t i = 0; i < model->weights.count; i++) {
        if (!map_put_name(zone, &own, model->weights.items[i].variable, 0)) {
            return FAIL_MEMORY(error);
        }
    }
    for (size_t i = 0; added && i < added->sources.count; i++) {
        const added_source *source = &added->sources.items[i];
        if (source->kind == SOURCE_VARIABLE && !map_put_name(zone, &own, source->name, 0)) {
            return FAIL_MEMORY(error);
        }
    }
    const char *elsewhere = NULL;
    for (size_t i = 0; i < plan->state_count; i++) {
        const plan_variable *variable = &plan->variables.items[i];
        if (!variable->info.trained || map_find_name(&own, variable->info.name) >= 0) {
            continue;
        }
        if (!variable->imported && added && added->shows_needs &&
            map_find_name(&added->needed, variable->info.name) < 0) {
            log_message(&model->hooks, FERRY_LOG_WARNING, "%s lacks '%s', which only training uses",
                        path, variable->info.name);
            continue;
        }
        if (!variable->imported) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "%s would lack '%s', which trains but is not between the model and an "
                        "output or a built-in loss; ferry_save keeps all weights, and "
                        "ferry_onnx_save_part the model alone",
                        path, variable->info.name);
        }
        elsewhere = variable->info.name;
    }
    if (elsewhere) {
        log_message(&model->hooks, FERRY_LOG_WARNING,
                    "%s lacks '%s', which trains in another model; save that one too", path,
                    elsewhere);
    }
    return FERRY_OK;
}

/* ---- From training to inference ---- */

static void drop_training_mode(zone *zone, Onnx__Node *node) {
    Onnx__Attribute **kept = ZONE_ARRAY(zone, Onnx__Attribute *, node->n_attributes);
    size_t count = 0;
    for (size_t i = 0; kept && i < node->n_attributes; i++) {
        if (strcmp(or_empty(node->attributes[i]->name), "training_mode") != 0) {
            kept[count++] = node->attributes[i];
        }
    }
    node->attributes = kept;
    node->n_attributes = count;
    node->n_outputs = 1;
}

static Onnx__Node *identity_node(zone *zone, char **input, char **output) {
    Onnx__Node node = ONNX__NODE__INIT;
    node.op = "Identity";
    node.inputs = input;
    node.outputs = output;
    node.n_inputs = node.n_outputs = 1;
    return COPY_OF(zone, &node, 1);
}

typedef VECTOR(Onnx__Node *) node_list;

static void convert_nodes(zone *zone, Onnx__Node ***nodes, size_t *count);

static void convert_subgraphs(zone *zone, Onnx__Node *node) {
    node->attributes = COPY_OF(zone, node->attributes, node->n_attributes);
    for (size_t i = 0; !zone->failed && i < node->n_attributes; i++) {
        Onnx__Attribute *branch = node->attributes[i] = COPY_OF(zone, node->attributes[i], 1);
        if (branch && branch->graph && (branch->graph = COPY_OF(zone, branch->graph, 1))) {
            convert_nodes(zone, &branch->graph->nodes, &branch->graph->n_nodes);
        }
    }
}

static void convert_node(zone *zone, Onnx__Node *node, node_list *list) {
    const char *op = is_standard_domain(node->domain) ? or_empty(node->op) : "";
    if (strcmp(op, "Dropout") == 0 && node->n_inputs > 2) {
        node->n_inputs = 2;
    } else if (strcmp(op, "If") == 0 || strcmp(op, "Loop") == 0 || strcmp(op, "Scan") == 0) {
        convert_subgraphs(zone, node);
    } else if (strcmp(op, "BatchNormalization") == 0 && node->n_inputs == 5 && node->n_outputs) {
        /* Something may read the updated statistics, which are now the old ones. */
        for (size_t i = 1; i < node->n_outputs && i < 3; i++) {
            if (*node->outputs[i]) {
                Onnx__Node *copy = identity_node(zone, &node->inputs[2 + i], &node->outputs[i]);
                (void)VECTOR_PUSH(zone, list, copy);
            }
        }
        drop_training_mode(zone, node);
    }
    (void)VECTOR_PUSH(zone, list, node);
}

static void convert_nodes(zone *zone, Onnx__Node ***nodes, size_t *count) {
    node_list list = {0};
    for (size_t i = 0; !zone->failed && i < *count; i++) {
        Onnx__Node *node = COPY_OF(zone, (*nodes)[i], 1);
        if (node) {
            convert_node(zone, node, &list);
        }
    }
    *nodes = list.items;
    *count = list.count;
}

/* ---- Writing ---- */

/* The file as a list of pieces, so that no large tensor is copied. */
typedef struct listing {
    ProtobufCBuffer buffer;
    zone *zone;
    const file_list *files; /* that tensors may lie in */
    VECTOR(file_piece) pieces;
    uint8_t *next; /* for small parts, after the last piece if that is made of them */
    size_t room;
} listing;

/* protobuf-c passes a long run of bytes from where the message has it. */
static void list_bytes(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
    enum {
        GATHERED = 16384
    };
    listing *list = (listing *)buffer;
    file_piece piece = {bytes, size, NULL};
    for (size_t i = 0; size >= LEAST_LEFT_IN_FILE && !piece.file && i < list->files->count; i++) {
        piece.file = mapped_file_holds(list->files->items[i], bytes) ? list->files->items[i] : NULL;
    }
    if (piece.file || size > GATHERED) {
        (void)VECTOR_PUSH(list->zone, &list->pieces, piece);
        list->room = 0;
        return;
    }
    if (size > list->room) {
        list->next = zone_allocate(list->zone, GATHERED, 1);
        list->room = GATHERED;
        (void)VECTOR_PUSH(list->zone, &list->pieces, (file_piece){list->next, 0, NULL});
    }
    if (size && !list->zone->failed) {
        memcpy(list->next, bytes, size);
        list->next += size;
        list->room -= size;
        list->pieces.items[list->pieces.count - 1].size += size;
    }
}

/* A trainer's notes are of what it trained, which for a model in C is the one with its layers. */
static void write_notes(zone *zone, const ferry_onnx *model, const added_layers *added,
                        ferry_executor *executor, Onnx__Model *file) {
    for (const ferry_metadata *note = executor_notes(executor); note && note->key; note++) {
        bool renames = added && strcmp(note->key, PREPARATION_KEY) == 0;
        const char *value =
            renames ? added_rename_inputs(added, model, note->value, zone) : note->value;
        if ((value || !renames) && (added || !executor_plan(executor)->kept)) {
            onnx_set_metadata(file, note->key, value, zone);
        }
    }
}

static ferry_status save(zone *zone, const ferry_onnx *model, const added_layers *added,
                         ferry_executor *executor, const char *path, ferry_error *error) {
    Onnx__Model file = *model->file;
    Onnx__Graph graph = *file.graph;
    file.graph = &graph;
    file_list files = {0};
    for (size_t i = 0; i < model->files.count; i++) {
        (void)VECTOR_PUSH(zone, &files, model->files.items[i]);
    }
    TRY(read_weights(zone, model, executor, &graph, &files, path, error));
    convert_nodes(zone, &graph.nodes, &graph.n_nodes);
    file.functions = COPY_OF(zone, file.functions, file.n_functions);
    for (size_t i = 0; !zone->failed && i < file.n_functions; i++) {
        Onnx__Function *function = file.functions[i] = COPY_OF(zone, file.functions[i], 1);
        if (function) {
            convert_nodes(zone, &function->nodes, &function->n_nodes);
        }
    }
    TRY(added && !zone->failed ? added_write(added, model, executor, &file, path, zone, error)
                               : FERRY_OK);
    write_notes(zone, model, added, executor, &file);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    if (onnx__model__get_packed_size(&file) > MAX_FILE_SIZE) {
        return FAIL_UNSUPPORTED(error, "%s: an ONNX file is under 2 GiB; save safetensors instead",
                                path);
    }
    listing list = {{list_bytes}, zone, .files = &files};
    (void)onnx__model__pack_to_buffer(&file, &list.buffer);
    return zone->failed ? (ferry_status)FAIL_MEMORY(error)
                        : file_replace(path, list.pieces.items, list.pieces.count, error);
}

static ferry_status save_checked(const ferry_onnx *model, ferry_executor *executor,
                                 const char *path, bool whole, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    if (!model || !executor || !path) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "saving needs a model, an executor and a path");
    }
    zone scratch = {.hooks = &model->hooks};
    const added_layers *added = whole ? added_find(model, executor) : NULL;
    ferry_status status =
        whole ? check_nothing_is_lost(&scratch, model, added, executor_plan(executor), path, error)
              : FERRY_OK;
    if (status == FERRY_OK) {
        status = save(&scratch, model, added, executor, path, error);
    }
    bool saturates = false;
    if (status == FERRY_OK && onnx_may_saturate(model, &saturates, NULL) == FERRY_OK && saturates) {
        log_message(&model->hooks, FERRY_LOG_WARNING,
                    "%s has full-range int8 weights, on which ONNX Runtime can lose accuracy on an "
                    "x86 processor without VNNI; there, set the session's "
                    "session.x64quantprecision to 1",
                    path);
    }
    zone_release(&scratch);
    return status;
}

ferry_status ferry_onnx_save(const ferry_onnx *model, ferry_executor *executor, const char *path,
                             ferry_error *error) {
    return save_checked(model, executor, path, true, error);
}

ferry_status ferry_onnx_save_part(const ferry_onnx *model, ferry_executor *executor,
                                  const char *path, ferry_error *error) {
    return save_checked(model, executor, path, false, error);
}
