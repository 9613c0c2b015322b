#include "formats/onnx/tied.h"

#include <string.h>

/* What a transpose leaves as it is, with the lengths in the table's order. */
typedef struct table_key {
    int64_t type, rows, columns;
    uint64_t first, last;
} table_key;

static bool make_key(const Onnx__Tensor *tensor, bool transposed, table_key *key) {
    ferry_type type = FERRY_BOOL;
    if (tensor->n_dims != 2 || !onnx_element_type(tensor->type, &type) ||
        !type_is(type, TYPES_FLOAT) || name_is_made_up(or_empty(tensor->name)) != transposed ||
        tensor_is_uniform(tensor)) {
        return false;
    }
    size_t size = ferry_type_size(type);
    *key = (table_key){type, tensor->dims[transposed], tensor->dims[!transposed], 0, 0};
    memcpy(&key->first, tensor->raw.data, size);
    memcpy(&key->last, tensor->raw.data + tensor->raw.len - size, size);
    return true;
}

static bool is_transpose(const Onnx__Tensor *table, const Onnx__Tensor *copy,
                         const table_key *key) {
    size_t size = ferry_type_size((ferry_type)key->type);
    size_t rows = (size_t)key->rows;
    size_t columns = (size_t)key->columns;
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column++) {
            if (memcmp(table->raw.data + (row * columns + column) * size,
                       copy->raw.data + (column * rows + row) * size, size) != 0) {
                return false;
            }
        }
    }
    return true;
}

static Onnx__Node *transpose_node(zone *zone, Onnx__Tensor *table, Onnx__Tensor *copy) {
    Onnx__Node node = ONNX__NODE__INIT;
    node.op = "Transpose";
    node.inputs = &table->name;
    node.outputs = &copy->name;
    node.n_inputs = node.n_outputs = 1;
    return zone_copy(zone, &node, sizeof node);
}

bool onnx_tie_tables(ferry_onnx *model, const earlier_run *earlier) {
    Onnx__Graph *graph = model->file->graph;
    zone *scratch = earlier->zone;
    table_key *keys = ZONE_ARRAY(scratch, table_key, graph->n_initializers);
    Onnx__Tensor **all =
        zone_copy(scratch, graph->initializers, graph->n_initializers * sizeof *all);
    map tables = {0};
    map inputs = {0};
    for (size_t i = 0; keys && i < graph->n_initializers; i++) {
        if (make_key(graph->initializers[i], false, &keys[i])) {
            (void)map_put(scratch, &tables, &keys[i], sizeof *keys, (int32_t)i);
        }
    }
    for (size_t i = 0; i < graph->n_inputs; i++) {
        (void)map_put_name(scratch, &inputs, or_empty(graph->inputs[i]->name), 0);
    }
    if (scratch->failed) {
        return false;
    }
    VECTOR(Onnx__Node *) nodes = {0};
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializers; i++) {
        table_key key;
        int32_t table = make_key(all[i], true, &key) ? map_find(&tables, &key, sizeof key) : -1;
        /* Where an earlier run trained the two apart, they stay so. */
        if (table >= 0 && all[table]->name && map_find_name(&inputs, all[i]->name) < 0 &&
            !earlier_has(earlier, all[i]->name) && is_transpose(all[table], all[i], &key)) {
            (void)VECTOR_PUSH(&model->zone, &nodes,
                              transpose_node(&model->zone, all[table], all[i]));
            continue;
        }
        graph->initializers[kept++] = all[i];
    }
    if (kept == graph->n_initializers) {
        return false;
    }
    for (size_t i = 0; i < graph->n_nodes; i++) {
        (void)VECTOR_PUSH(&model->zone, &nodes, graph->nodes[i]);
    }
    graph->n_initializers = kept;
    graph->nodes = nodes.items;
    graph->n_nodes = nodes.count;
    return true;
}
