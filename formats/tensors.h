/* The tensors of one or more safetensors or GGUF files, by name. */
#ifndef FERRY_FORMATS_TENSORS_H
#define FERRY_FORMATS_TENSORS_H

#include "formats/gguf.h"

#include <ferry/ops.h>
#include <ferry/tensors.h>

/* What a Hugging Face folder calls its one file of weights. */
#define FOLDER_WEIGHTS "model.safetensors"

typedef struct filed_tensor {
    ferry_stored_info info;
    stored_elements elements; /* u8, for blocks */
    size_t size;
    ferry_block_type blocks; /* or 0 */
} filed_tensor;

struct ferry_tensors {
    ferry_hooks hooks;
    zone zone;
    VECTOR(filed_tensor) tensors;
    map index;
    file_list files;
    const char *shard_index; /* its path, or NULL */
    bool is_gguf;
    gguf header; /* of the first GGUF file */
};

/* NULL where there is none. */
const filed_tensor *tensors_find(const ferry_tensors *tensors, const char *name);
/* Whether the two have the same encoding, shape and bytes. */
ferry_status tensors_compare(const filed_tensor *first, const filed_tensor *second, bool *equal,
                             ferry_error *error);

#endif
