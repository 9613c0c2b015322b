/* Reads quantised bytes as f32, for `dequantize` and for products that never store that. */
#ifndef FERRY_DEVICES_CPU_OPS_QUANTIZED_ELEMENTS_H
#define FERRY_DEVICES_CPU_OPS_QUANTIZED_ELEMENTS_H

#include "devices/cpu/ops/quantized/parameters.h"

typedef struct dequantizer {
    const integer_kernels *kernels;
    integer_row whole;
    int64_t length, step; /* of the axis that the scales lie along */
    int64_t block_size;
} dequantizer;

/* For 4-bit or 8-bit levels with f32 scales. */
dequantizer dequantizer_of(const cpu_task *task, const integer_kernels *kernels,
                           const ferry_operand *operand);
/* Elements are counted in row-major order. */
void dequantize_run(const dequantizer *from, int64_t first, int64_t count, float *result);

#endif
