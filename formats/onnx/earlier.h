/* A file that an earlier run on the model wrote, as a witness of which tensors that run trained. */
#ifndef FERRY_FORMATS_ONNX_EARLIER_H
#define FERRY_FORMATS_ONNX_EARLIER_H

#include "formats/onnx/roles.h"
#include "formats/safetensors.h"

/* A zeroed one stands for no earlier run. */
typedef struct earlier_run {
    zone *zone;
    source source;
    safetensors file;
    const char *prefix;
    const char *trained; /* of a run to resume: its checksum of the trained tensors' names */
} earlier_run;

/* A file that is missing, damaged or not Ferry's is no witness, and is left for whoever loads it to
 * report. Close `source` even after a failure. */
ferry_status earlier_open(zone *zone, const ferry_onnx_options *options, earlier_run *run,
                          ferry_error *error);
/* Whether the run to resume had no variable for this tensor. */
bool earlier_lacks(const earlier_run *run, const char *tensor);
/* Whether the run had a variable for this tensor. */
bool earlier_has(const earlier_run *run, const char *tensor);
/* Changes the weights' roles to those that they had in the run, as far as its file shows them. */
ferry_status earlier_settle(const earlier_run *run, const ferry_onnx *model, tensor_role *roles,
                            ferry_error *error);

#endif
