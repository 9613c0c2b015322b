/* Exporters spell some functions out as formulas that overflow, cancel, or have a gradient of 0/0
 * at points where the framework's own function is finite. The importer knows these formulas by
 * their last node, and builds the function that was meant. */
#ifndef FERRY_FORMATS_ONNX_IDIOMS_H
#define FERRY_FORMATS_ONNX_IDIOMS_H

#include "formats/onnx/call.h"

/* The result of a node that ends such a formula, or else FERRY_NONE. */
ferry_value build_idiom(onnx_call *call);

/* A square root whose gradient at 0 is 0, as that of PyTorch's norms is. */
ferry_value flat_sqrt(ferry_value x);
/* A softmax along the last axis that gives `fill`, and no gradient, in the rows that are `empty`.
 */
ferry_value softmax_or_fill(ferry_value x, ferry_value empty, double fill);

#endif
