/* Adapters on an imported model. They become nodes and initializers of the file, so they train and
 * are saved as any other layer is, and the model's own weights stay as they are, quantised or not.
 */
#ifndef FERRY_FORMATS_ONNX_ADAPTERS_H
#define FERRY_FORMATS_ONNX_ADAPTERS_H

#include "graph/adapters.h"

#include <ferry/onnx.h>

/* A step of loading, after the head is fitted. `given` may be NULL. */
ferry_status onnx_add_adapters(ferry_onnx *model, const ferry_lora *given, zone *scratch,
                               ferry_error *error);

/* The set is empty for a model that was loaded without adapters. */
const adapter_set *onnx_adapters(const ferry_onnx *model);
/* The name in programs of an adapter's A or B, or NULL if that is no variable. */
const char *onnx_adapter_variable(const ferry_onnx *model, const adapter *adapter, bool up,
                                  zone *scratch);

#endif
