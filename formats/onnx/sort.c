/* ONNX wants each node after those that it reads, but tools that edit a graph often append theirs.
 * The file's own lists are sorted, so a saved model is in order too. */
#include "formats/onnx/model.h"

#include <string.h>

typedef VECTOR(const char *) name_list;

typedef enum progress {
    UNSEEN,
    OPEN,
    PLACED
} progress;

typedef struct vertex {
    name_list reads; /* its inputs, and what its subgraphs take from around them */
    size_t next;     /* of those, the first that is not yet followed */
    progress progress;
} vertex;

typedef struct sorting {
    zone *zone;
    ferry_error *error;
    Onnx__Node **nodes;
    size_t count;
    map given;     /* the graph's inputs and initializers */
    map producers; /* of each other tensor */
    vertex *vertices;
    name_list *captured; /* receives the names that the graph reads and does not define */
} sorting;

static ferry_status sort_graph(zone *zone, Onnx__Graph *graph, name_list *captured,
                               ferry_error *error);

static ferry_status list_reads(sorting *work) {
    for (size_t index = 0; index < work->count; index++) {
        const Onnx__Node *node = work->nodes[index];
        name_list *reads = &work->vertices[index].reads;
        /* The list is the node's own until it grows, which moves it. */
        *reads = (name_list){(const char **)node->inputs, node->n_inputs, node->n_inputs};
        for (size_t i = 0; i < node->n_attributes; i++) {
            if (node->attributes[i]->graph) {
                TRY(sort_graph(work->zone, node->attributes[i]->graph, reads, work->error));
            }
        }
        for (size_t i = 0; i < node->n_outputs; i++) {
            if (*node->outputs[i] && map_find_name(&work->producers, node->outputs[i]) < 0) {
                (void)map_put_name(work->zone, &work->producers, node->outputs[i], (int32_t)index);
            }
        }
    }
    return work->zone->failed ? FAIL_MEMORY(work->error) : FERRY_OK;
}

/* The node that computes a tensor, or -1. */
static int32_t resolve(sorting *work, const char *name) {
    if (!*name || map_find_name(&work->given, name) >= 0) {
        return -1;
    }
    int32_t producer = map_find_name(&work->producers, name);
    if (producer < 0 && work->captured) {
        (void)VECTOR_PUSH(work->zone, work->captured, name);
    }
    return producer;
}

static ferry_status sort_nodes(sorting *work) {
    if (work->count > MAX_NODES) {
        return FAIL_UNSUPPORTED(work->error, "it has more than %d nodes", MAX_NODES);
    }
    work->vertices = ZONE_ARRAY(work->zone, vertex, work->count);
    Onnx__Node **sorted = ZONE_ARRAY(work->zone, Onnx__Node *, work->count);
    int32_t *path = zone_indices(work->zone, work->count);
    if (!work->vertices || !sorted || !path) {
        return FAIL_MEMORY(work->error);
    }
    TRY(list_reads(work));
    size_t placed = 0;
    for (size_t root = 0; root < work->count; root++) {
        size_t depth = work->vertices[root].progress == UNSEEN;
        path[0] = (int32_t)root;
        while (depth > 0) {
            vertex *top = &work->vertices[path[depth - 1]];
            top->progress = OPEN;
            if (top->next == top->reads.count) {
                top->progress = PLACED;
                sorted[placed++] = work->nodes[path[--depth]];
                continue;
            }
            const char *name = top->reads.items[top->next++];
            int32_t producer = resolve(work, name);
            if (producer >= 0 && work->vertices[producer].progress == OPEN) {
                return FAIL_MODEL(work->error, "tensor '%.200s' is computed from itself", name);
            }
            if (producer >= 0 && work->vertices[producer].progress == UNSEEN) {
                path[depth++] = producer;
            }
        }
    }
    for (size_t i = 0; i < placed; i++) {
        work->nodes[i] = sorted[i];
    }
    return FERRY_OK;
}

static ferry_status sort_graph(zone *zone, Onnx__Graph *graph, name_list *captured,
                               ferry_error *error) {
    sorting work = {zone, error, graph->nodes, graph->n_nodes, .captured = captured};
    for (size_t i = 0; i < graph->n_inputs; i++) {
        (void)map_put_name(zone, &work.given, or_empty(graph->inputs[i]->name), 0);
    }
    for (size_t i = 0; i < graph->n_initializers; i++) {
        (void)map_put_name(zone, &work.given, or_empty(graph->initializers[i]->name), 0);
    }
    TRY(sort_nodes(&work));
    for (size_t i = 0; i < graph->n_outputs; i++) {
        (void)resolve(&work, or_empty(graph->outputs[i]->name));
    }
    return FERRY_OK;
}

ferry_status onnx_sort(ferry_onnx *model, ferry_error *error) {
    zone scratch = {.hooks = &model->hooks};
    ferry_status status = sort_graph(&scratch, model->file->graph, NULL, error);
    for (size_t i = 0; status == FERRY_OK && i < model->file->n_functions; i++) {
        Onnx__Function *function = model->file->functions[i];
        status = sort_nodes(
            &(sorting){&scratch, error, function->nodes, function->n_nodes, .given = {0}});
    }
    if (scratch.failed) {
        status = FAIL_MEMORY(error);
    }
    zone_release(&scratch);
    return status;
}
