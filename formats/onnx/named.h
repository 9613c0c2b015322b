#ifndef FERRY_FORMATS_ONNX_NAMED_H
#define FERRY_FORMATS_ONNX_NAMED_H

#include <ferry/onnx.h>

/* The variable of the next weight from `*index` on that `train` names with no `*`, and that trains;
 * or NULL. It moves `*index` past that weight. `model` may be NULL. */
const char *onnx_next_named_variable(const ferry_onnx *model, size_t *index);

#endif
