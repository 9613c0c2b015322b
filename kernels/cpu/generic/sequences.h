/* The table of kernels/cpu/sequences.h. */
#ifndef FERRY_KERNELS_CPU_GENERIC_SEQUENCES_H
#define FERRY_KERNELS_CPU_GENERIC_SEQUENCES_H

#include "kernels/cpu/generic/attention.h"
#include "kernels/cpu/generic/cells.h"
#include "kernels/cpu/generic/small_gemm.h"

static const sequence_kernels sequences = {
    .multiply_small = multiply_small,
    .attention_weights = attention_weights,
    .unmasked_length = unmasked_length,
    .sum_squares = sum_squares,
    .step_cells = step_cells,
};

#endif
