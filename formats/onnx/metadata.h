/* What a model's metadata says of its data. */
#ifndef FERRY_FORMATS_ONNX_METADATA_H
#define FERRY_FORMATS_ONNX_METADATA_H

#include "formats/preparation.h"

/* NULL where the model, which may be NULL too, says nothing of this input. */
const preparation *onnx_preparation(const ferry_onnx *model, const char *input);
const text_list *onnx_class_names(const ferry_onnx *model);
/* Whether the model names its classes, and otherwise than these labels do. */
bool onnx_has_other_classes(const ferry_onnx *model, const ferry_array_info *labels, zone *zone);
/* A number other than 0 that the model, which may be NULL, compares this input with; or 0. */
double onnx_sought_token(const ferry_onnx *model, const char *input);

#endif
