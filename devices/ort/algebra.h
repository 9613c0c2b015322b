/* ONNX ops whose results' shapes follow from their inputs. One that would change nothing adds no
 * node. */
#ifndef FERRY_DEVICES_ORT_ALGEBRA_H
#define FERRY_DEVICES_ORT_ALGEBRA_H

#include "devices/ort/model.h"

ort_value ort_unary(ort_model *model, const char *op, ort_value x);
ort_value ort_binary(ort_model *model, const char *op, ort_value a, ort_value b);
ort_value ort_compare(ort_model *model, const char *op, ort_value a, ort_value b);
ort_value ort_is_nan(ort_model *model, ort_value x);
ort_value ort_where(ort_model *model, ort_value condition, ort_value a, ort_value b);
ort_value ort_cast(ort_model *model, ort_value x, ferry_type type);
/* Few of ONNX's ops take bool, so it becomes i32. Any other type stays. */
ort_value ort_as_number(ort_model *model, ort_value x);
/* Keeps the axes, at length 1. */
ort_value ort_reduce(ort_model *model, const char *op, ort_value x, ferry_shape axes);

ort_value ort_quantize(ort_model *model, ort_value x, const ort_form *form);
ort_value ort_dequantize(ort_model *model, ort_value levels, const ort_form *form);

/* Quantised levels as a value that is neither an input nor an output yet. Any other stays. */
ort_value ort_own_value(ort_model *model, ort_value x);

/* These move quantised levels as the real numbers that they stand for, since an NPU's compiler
 * takes no node that lacks their scale. */
ort_value ort_reshape(ort_model *model, ort_value x, ferry_shape shape);
ort_value ort_flatten(ort_model *model, ort_value x);
ort_value ort_expand(ort_model *model, ort_value x, ferry_shape shape);
ort_value ort_transpose(ort_model *model, ort_value x, ferry_shape order);
/* Along each axis, shape.dims[axis] elements. `starts` and `steps` may be NULL, for 0 and 1. */
ort_value ort_slice(ort_model *model, ort_value x, ferry_shape shape, const int64_t *starts,
                    const int64_t *steps);

#endif
