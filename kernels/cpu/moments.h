/* The sums that batch norm and its gradient take. */
#ifndef FERRY_KERNELS_CPU_MOMENTS_H
#define FERRY_KERNELS_CPU_MOMENTS_H

#include <stdint.h>

enum {
    MOST_JOINED_FLOATS = 1024 /* of a channel's planes in several images */
};

/* Adjacent planes in each of some images. */
typedef struct simd_slice {
    const float *first;
    int64_t image_stride;
} simd_slice;

/* Two sums for each channel, over its planes in those images. They are its mean and the sum of its
 * squared deviations; or where there is a dy, the sums of dy and of dy * (x - mean). */
typedef struct simd_moments {
    int64_t images, channels, size;
    simd_slice x, dy;
    simd_slice upcoming; /* to be fetched into the cache */
    const float *means;  /* only with dy */
    float *sums, *seconds;
} simd_moments;

#endif
