/* Tensors whose data is in another file, which must lie in the model's folder. */
#ifndef FERRY_FORMATS_ONNX_EXTERNAL_H
#define FERRY_FORMATS_ONNX_EXTERNAL_H

#include "formats/onnx/model.h"

/* Start from {.model = model, .path = path}. */
typedef struct external_reader {
    ferry_onnx *model;
    const char *path; /* the model's, or NULL */
    map files;        /* from resolved paths to the model's files */
    uint64_t file_bytes, tensor_bytes;
} external_reader;

/* Makes the tensor an ordinary one, whose origin is its `size` bytes in a file that the model
 * keeps. That file has been entered. */
ferry_status external_read(external_reader *reader, Onnx__Tensor *tensor, size_t size,
                           ferry_error *error);

#endif
