#ifndef FERRY_FORMATS_ONNX_FINGERPRINT_H
#define FERRY_FORMATS_ONNX_FINGERPRINT_H

#include <ferry/onnx.h>

/* A CRC-32 of the main graph's ops and of how they are connected. Checkpoints record it, so it is
 * taken from the file's own words, which no change to the importer alters. */
uint32_t onnx_fingerprint(const ferry_onnx *model);

#endif
