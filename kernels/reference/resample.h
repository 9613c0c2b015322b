#ifndef FERRY_KERNELS_REFERENCE_RESAMPLE_H
#define FERRY_KERNELS_REFERENCE_RESAMPLE_H

#include "kernels/reference/reference.h"

node_function reference_resample, reference_resample_grad;

#endif
