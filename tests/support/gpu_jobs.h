/* Whole jobs on a GPU plugin, each beside the CPU. `options` has spaces between, and may be NULL.
 */
#ifndef FERRY_TESTS_SUPPORT_GPU_JOBS_H
#define FERRY_TESTS_SUPPORT_GPU_JOBS_H

#include "tests/support/gpu_checks.h"

/* With the optimizer barred, from a device with its own memory: updates are late, and in chunks. */
void gpu_check_overlapped_steps(const char *device, const char *options);
/* Adapters on a language model whose weights are in bf16, or in GGUF's blocks. No node falls back.
 * `option` is one option or NULL. */
void gpu_check_adapters(const char *device, const char *option, bool blocks,
                        ferry_precision precision);
/* A deep network under a limit on the device's memory, which recomputes, and slices its loss. */
void gpu_check_saving_memory(const char *device, const char *options);
/* The op cases of those ops that the devices run as their decompositions. */
void gpu_check_decomposed_ops(const char *device, const char *options);

#endif
