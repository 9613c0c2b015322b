/* What the tests ask of both GPU plugins, on PoCL, Oclgrind, a mock or real hardware. */
#ifndef FERRY_TESTS_SUPPORT_GPU_CHECKS_H
#define FERRY_TESTS_SUPPORT_GPU_CHECKS_H

#include "tests/support/gpu_rig.h"
#include "tests/support/nets.h"

/* For add_tests. Where it cannot, this says that the tests are skipped. */
bool opencl_can_run(void);

/* Each row of diagnostics/case_table.c whose op matches the pattern. */
void gpu_add_op_cases(gpu_rig *rig, const char *pattern);
/* Sizes that reach several tiles, split depths, large teams and reductions in several passes. */
void gpu_add_large_cases(gpu_rig *rig);
/* Those of them that are products or convolutions. */
void gpu_add_large_products(gpu_rig *rig);
/* Each kind of kernel that takes f16 and bf16, in that type. */
void gpu_add_narrow_cases(gpu_rig *rig, ferry_type type);
/* Generated kernels: strides, views of inner values, several results, overwriting, epilogues and
 * groups of updates; and infinities that meet padding. */
void gpu_add_fused_groups(gpu_rig *rig);
/* Runs each op that takes indices with some out of range. */
void gpu_check_faults(gpu_rig *rig);
/* All of those together. */
void gpu_add_every_kernel(gpu_rig *rig);
/* Runs those, and the faults. */
void gpu_check_kernels(gpu_rig *rig);

/* Three steps of momentum must give the CPU's losses and state, within rounding. Gives the last
 * step's internal bytes. */
uint64_t gpu_check_training(const builtin *model, const char *devices, const char *options,
                            const char *black_list);

/* Under a narrow precision, products must run in that type and all else stay on the device too,
 * with losses near the CPU's. */
void gpu_check_mixed_precision(const builtin *model, const char *device, const char *options,
                               ferry_precision precision);

#endif
