#ifndef FERRY_FORMATS_ONNX_NAMED_H
#define FERRY_FORMATS_ONNX_NAMED_H

#include <ferry/onnx.h>

/* The variable of the weight at this index, if `train` names it with no `*` and it trains; else
 * NULL.
 */
const char *onnx_named_variable(const ferry_onnx *model, size_t index);

#endif
