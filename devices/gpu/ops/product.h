/* Running a product of any form with the kernels of kernels/gpu/product.cl. */
#ifndef FERRY_DEVICES_GPU_OPS_PRODUCT_H
#define FERRY_DEVICES_GPU_OPS_PRODUCT_H

#include "devices/gpu/plan.h"

/* Chooses the kernel, and fills in `parts`, `span` and `team`. `known` holds the statements for
 * SPECIALIZE that the form itself does not imply. */
void plan_own_product(gpu_plan *plan, product_parameters p, const char *known, gpu_place left,
                      gpu_place right, gpu_place bias, gpu_place y);

#endif
