/* Nodes of other domains, as the custom ops that claim them. */
#ifndef FERRY_FORMATS_ONNX_CUSTOM_H
#define FERRY_FORMATS_ONNX_CUSTOM_H

#include "formats/onnx/call.h"

/* The op whose `onnx_name` is "DOMAIN.NAME", or NULL. The table's zone notes a failure. */
const onnx_op *onnx_custom_op(op_table *table, const char *domain, const char *name);

#endif
