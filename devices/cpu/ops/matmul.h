/* What matmul shares with the other ops that multiply matrices. */
#ifndef FERRY_DEVICES_CPU_OPS_MATMUL_H
#define FERRY_DEVICES_CPU_OPS_MATMUL_H

#include "devices/cpu/ops/ops.h"

/* The work of one multiply-add in a product, in the unit of plan_tasks. */
#define MULTIPLICATION_WORK 0.125

/* How a product's result is cut up: task i takes row part i / column_parts. */
typedef struct product_grid {
    size_t row_parts, column_parts;
} product_grid;

/* At most `tasks` parts, as even and as square as the tiles allow. */
product_grid product_grid_for(const simd_kernels *simd, int64_t rows, int64_t columns,
                              size_t tasks);

#endif
