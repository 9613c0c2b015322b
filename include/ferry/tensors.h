/* Pretrained tensors that stay in their files, for a model that is built in C. */
#ifndef FERRY_TENSORS_H
#define FERRY_TENSORS_H

#include "program.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferry_tensors ferry_tensors;

/* `path` is a safetensors file; a folder with model.safetensors, or with an index of its shards; or
 * a GGUF file, which is the first if it was split. Only the headers are read. `hooks` may be NULL.
 * Programs and executors keep the files that they use, so this may be closed before them. */
FERRY_API ferry_status ferry_tensors_open(const char *path, const ferry_hooks *hooks,
                                          ferry_tensors **tensors, ferry_error *error);
FERRY_API void ferry_tensors_close(ferry_tensors *tensors);

typedef struct ferry_stored_info {
    const char *name;
    ferry_shape shape;    /* in elements, with the axis that varies fastest last */
    const char *encoding; /* as the format names it: "BF16", "Q4_K", ... */
    bool usable;          /* whether the builders below take that encoding */
    const char *file;
} ferry_stored_info;

/* Each gives NULL where there is none. */
FERRY_API const ferry_stored_info *ferry_tensors_at(const ferry_tensors *tensors, size_t index);
FERRY_API const ferry_stored_info *ferry_tensors_find(const ferry_tensors *tensors,
                                                      const char *name);

/* Declares a parameter with the tensor's name and value, and gives it as f32. If a trainer's
 * settings freeze it, or it is quantised, a matrix stays in its file and its encoding: see
 * ferry_dequantize_blocks for the ops that read it there. */
FERRY_API ferry_value ferry_stored_parameter(ferry_entry *entry, const ferry_tensors *tensors,
                                             const char *name);
/* The same for state, which never trains. */
FERRY_API ferry_value ferry_stored_state(ferry_entry *entry, const ferry_tensors *tensors,
                                         const char *name);

#ifdef __cplusplus
}
#endif

#endif
