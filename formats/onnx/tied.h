#ifndef FERRY_FORMATS_ONNX_TIED_H
#define FERRY_FORMATS_ONNX_TIED_H

#include "formats/onnx/earlier.h"

/* An exporter that folds constants stores an output layer that is tied to an embedding as a second,
 * transposed table. This edits the file to compute it from the first again, so that they train as
 * one. Returns whether it changed anything. The zones remember a lack of memory. */
bool onnx_tie_tables(ferry_onnx *model, const earlier_run *earlier);

#endif
