/* What batch norm's own planner shares with that of chains. */
#ifndef FERRY_DEVICES_CPU_OPS_BATCH_NORM_H
#define FERRY_DEVICES_CPU_OPS_BATCH_NORM_H

#include "devices/cpu/ops/ops.h"

/* How many images' planes are summed together, since small ones do not repay a sum across lanes. It
 * divides the number of images. */
int64_t images_summed_together(int64_t images, int64_t size);

/* The step from the sums of some channels' planes to their statistics and their affine maps. Each
 * array starts at the first of those channels. */
typedef struct channel_totals {
    bool backward;
    double epsilon;
    int64_t images, size, channels; /* with the images that are summed together as one */
    const float *sums, *seconds;    /* from simd_kernels.moments */
    int64_t image_stride;           /* in those two */
    const float *inputs[3];         /* scale and bias, or scale, mean and variance */
    float *outputs[2];              /* the node's last two */
    simd_affine *factors;
} channel_totals;

void total_channels(const channel_totals *given);
/* The same bits with no sums, from the statistics that a forward pass has given before. False where
 * their rounding has lost too much. */
bool recall_channels(const channel_totals *given, const float *means, const float *variances);

#endif
