/* Trials of convolutions and pools, for kernel_trials.c. */
#ifndef FERRY_TESTS_SUPPORT_WINDOW_TRIALS_H
#define FERRY_TESTS_SUPPORT_WINDOW_TRIALS_H

#include "tests/support/trial.h"

/* Draws the four attributes of a window and its size, and appends spatial axes to `x`, [N, C]. */
void trial_window(trial *trial, ferry_attribute *attributes, ferry_shape *x, ferry_shape *size,
                  bool pointwise);

void build_conv(trial *trial);
void build_winograd(trial *trial);
void build_stencil(trial *trial);
void build_pointwise(trial *trial);
void build_products(trial *trial);
void build_strided(trial *trial);
void build_borders(trial *trial);
void build_bands(trial *trial);
void build_halving(trial *trial);
void build_pool(trial *trial);

#endif
