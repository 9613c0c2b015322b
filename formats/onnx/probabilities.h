/* Models whose result is a probability, under a loss that takes logits. */
#ifndef FERRY_FORMATS_ONNX_PROBABILITIES_H
#define FERRY_FORMATS_ONNX_PROBABILITIES_H

#include <ferry/onnx.h>

/* The logits behind the first output, if the framework that wrote the file has its loss take that
 * output as probabilities; otherwise NULL. `binary` is for bce, and not cross-entropy. */
const char *onnx_implied_logits(const ferry_onnx *model, bool binary);

#endif
