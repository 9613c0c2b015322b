/* Running a product of any form with the kernels of kernels/gpu/product.cl. Each of these makes the
 * node's result. */
#ifndef FERRY_DEVICES_GPU_OPS_PRODUCT_H
#define FERRY_DEVICES_GPU_OPS_PRODUCT_H

#include "devices/gpu/plan.h"

enum {
    MOST_PARTIAL_SUMS = 1 << 24
};

typedef struct gpu_product {
    product_parameters p; /* but for how the work is cut up */
    const char *geometry; /* statements for GEOMETRY */
    gpu_place left, right, bias;
    product_form form;
    bool padded; /* some taps meet padding, or fall between a stride's steps */
} gpu_product;

/* A dense tensor of matrices. */
typedef struct gpu_factor {
    ferry_shape shape;
    bool transposed;
    gpu_place place;
} gpu_factor;

void plan_matrix_product(gpu_plan *plan, gpu_factor left, gpu_factor right);
void plan_own_product(gpu_plan *plan, gpu_product product);
/* Copies a convolution's windows into matrices, a bounded piece at a time, for the BLAS to
 * multiply. False, with nothing planned, where the BLAS is not to do it. */
bool plan_gathered_product(gpu_plan *plan, gpu_product product);
/* Follows a dispatch that has left sums in `parts` arrays, each laid out as the result. */
void plan_finish_product(gpu_plan *plan, gpu_product product, gpu_place sums, ferry_type type,
                         int parts);

#endif
