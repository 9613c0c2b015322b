/* The reference kernels of the quantised ops. Sums of integers are exact, in 32 bits that wrap.
 * Each other step is rounded to f32, as ONNX Runtime's are, so that a fast kernel can give the same
 * bits.
 */
#ifndef FERRY_KERNELS_REFERENCE_QUANTIZED_H
#define FERRY_KERNELS_REFERENCE_QUANTIZED_H

#include "kernels/kernel.h"

bool reference_quantize(const kernel_call *call);
bool reference_dequantize(const kernel_call *call);
bool reference_dynamic_quantize(const kernel_call *call);
bool reference_quantized_conv(const kernel_call *call);
bool reference_quantized_matmul(const kernel_call *call);
bool reference_quantized_add(const kernel_call *call);
bool reference_quantized_mean(const kernel_call *call);
bool reference_quantized_max_pool(const kernel_call *call);
bool reference_dequantized_matmul(const kernel_call *call);

/* stored.c. The second is `dequantized_matmul` with two inputs. */
bool reference_dequantize_blocks(const kernel_call *call);
bool reference_stored_matmul(const kernel_call *call);

#endif
