#include "formats/onnx/fingerprint.h"

#include "formats/onnx/model.h"

#include <string.h>
#include <zlib.h>

static uLong add_bytes(uLong checksum, const void *bytes, size_t size) {
    return size ? crc32_z(checksum, bytes, size) : checksum;
}

static uLong add_names(uLong checksum, char *const *names, size_t count) {
    for (size_t index = 0; index < count; index++) {
        const char *name = or_empty(names[index]);
        checksum = add_bytes(checksum, name, strlen(name) + 1);
    }
    return checksum;
}

static uLong add_attribute(uLong checksum, const Onnx__Attribute *attribute) {
    checksum = add_names(checksum, &attribute->name, 1);
    checksum = add_bytes(checksum, &attribute->real, sizeof attribute->real);
    checksum = add_bytes(checksum, &attribute->integer, sizeof attribute->integer);
    checksum = add_bytes(checksum, attribute->text.data, attribute->text.len);
    return add_bytes(checksum, attribute->integers,
                     attribute->n_integers * sizeof *attribute->integers);
}

uint32_t onnx_fingerprint(const ferry_onnx *model) {
    const Onnx__Graph *graph = model->file->graph;
    uLong checksum = 0;
    for (size_t index = 0; index < graph->n_nodes; index++) {
        const Onnx__Node *node = graph->nodes[index];
        checksum = add_names(checksum, &node->op, 1);
        checksum = add_names(checksum, node->inputs, node->n_inputs);
        checksum = add_names(checksum, node->outputs, node->n_outputs);
        for (size_t attribute = 0; attribute < node->n_attributes; attribute++) {
            checksum = add_attribute(checksum, node->attributes[attribute]);
        }
    }
    return (uint32_t)checksum;
}
