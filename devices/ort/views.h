/* Strided operands, which ONNX lacks, as ops on the dense tensors that they look into. */
#ifndef FERRY_DEVICES_ORT_VIEWS_H
#define FERRY_DEVICES_ORT_VIEWS_H

#include "devices/ort/algebra.h"

/* The elements that a nonempty operand names in `buffer`. An axis of stride 0 gets length 1. */
ort_value ort_view(ort_model *model, ort_value buffer, const ferry_operand *operand);

/* As i64 of the operand's shape, where each of its elements lies. */
ort_value ort_positions(ort_model *model, const ferry_operand *operand);

#endif
