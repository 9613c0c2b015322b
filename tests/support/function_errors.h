/* The accuracy of the CPU's vector functions, against the C library's in double. */
#ifndef FERRY_TESTS_SUPPORT_FUNCTION_ERRORS_H
#define FERRY_TESTS_SUPPORT_FUNCTION_ERRORS_H

#include "kernels/cpu/simd.h"

/* Holds them to the errors in docs/performance.md, on every `step`th float. */
ferry_status kernel_functions_check(const simd_kernels *simd, uint32_t step, ferry_error *error);
/* Likewise exact gelu and its gradient, for as far as the tail is a normal float. */
ferry_status kernel_gelu_check(const simd_kernels *simd, ferry_error *error);

#endif
