/* What the importer's quantised ops share. */
#ifndef FERRY_FORMATS_ONNX_OPS_QUANTIZE_H
#define FERRY_FORMATS_ONNX_OPS_QUANTIZE_H

#include "formats/onnx/ops/table.h"
#include "graph/ops/quantize.h"

/* Absent zero points are 0, in the levels' type. */
ferry_value zero_points_or_zero(onnx_call *call, ferry_value zero_points, ferry_value levels);

#endif
