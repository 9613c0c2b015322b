/* Running a product of any form with the kernels of kernels/gpu/product.cl. Each of these makes the
 * node's result. */
#ifndef FERRY_DEVICES_GPU_OPS_PRODUCT_H
#define FERRY_DEVICES_GPU_OPS_PRODUCT_H

#include "devices/gpu/plan.h"

enum {
    MOST_PARTIAL_SUMS = 1 << 24
};

typedef struct gpu_product {
    product_parameters p; /* but for `parts`, `span` and `team` */
    const char *geometry; /* statements for GEOMETRY */
    gpu_place left, right, bias;
    product_form form;
    bool padded; /* some taps meet padding, or fall between a stride's steps */
} gpu_product;

void plan_own_product(gpu_plan *plan, gpu_product product);
/* Follows a dispatch that has left sums in `parts` arrays, each laid out as the result. */
void plan_finish_product(gpu_plan *plan, gpu_product product, gpu_place sums, ferry_type type,
                         int parts);

#endif
