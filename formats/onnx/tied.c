#include "formats/onnx/tied.h"

#include "base/random.h"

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
    mapped_file_forget(onnx_file_of(tensor), tensor->raw.data, tensor->raw.len);
    return true;
}

/* A sum over the elements, each hashed with its place in the table. So a table and its transpose
 * are compared without reading either across its rows, which would hold all of it in memory. */
typedef struct digest {
    size_t size, length;              /* of an element, and of a row of the tensor */
    uint64_t row_stride, item_stride; /* in the table */
    uint64_t sum;
} digest;

static bool add_to_digest(void *context, const void *piece, size_t offset, size_t size) {
    digest *digest = context;
    size_t row = offset / digest->size / digest->length;
    size_t item = offset / digest->size % digest->length;
    for (size_t at = 0; at < size; at += digest->size) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)piece + at, digest->size);
        digest->sum +=
            random_mix(bits ^ random_mix(row * digest->row_stride + item * digest->item_stride));
        item = item + 1 < digest->length ? item + 1 : 0;
        row += item == 0;
    }
    return true;
}

static uint64_t digest_of(const Onnx__Tensor *tensor, const table_key *key, bool transposed) {
    uint64_t strides[] = {(uint64_t)key->columns, 1};
    digest digest = {ferry_type_size((ferry_type)key->type), (size_t)tensor->dims[1],
                     strides[transposed], strides[!transposed], 0};
    (void)mapped_file_scan(onnx_file_of(tensor), tensor->raw.data, tensor->raw.len, add_to_digest,
                           &digest, NULL);
    return digest.sum;
}

static bool is_transpose(const Onnx__Tensor *table, const Onnx__Tensor *copy,
                         const table_key *key) {
    return digest_of(table, key, false) == digest_of(copy, key, true);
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
