/* An activation function and its gradient in one pass, with the bits of their own kernels. */
#ifndef FERRY_KERNELS_CPU_ACTIVATION_H
#define FERRY_KERNELS_CPU_ACTIVATION_H

#include <stdbool.h>

/* Any result may take the place of any input. */
typedef struct simd_activation {
    float *y;
    const float *dy; /* or NULL, for no gradient */
    float *dx;
    const float *upcoming; /* an array like these, to fetch into the cache */
    /* Only for a clamp: its bounds, of which none is NaN, and clamp_grad's attribute. */
    float low, high;
    bool open;
} simd_activation;

#endif
