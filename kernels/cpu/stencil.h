/* The kernels of the common depthwise convolutions. */
#ifndef FERRY_KERNELS_CPU_STENCIL_H
#define FERRY_KERNELS_CPU_STENCIL_H

#include <stdbool.h>
#include <stdint.h>

enum {
    MOST_STENCIL_SIDE = 7, /* with a stride of 1; a stride of 2 takes 3 and 5 */
    MOST_STENCIL_ROWS = 8  /* of results in a tile */
};

/* A square filter of an odd side for each of some planes. The source's planes are first copied
 * between zeros, a few at a time. Where windows lie 2 apart in it, each row is split into its even
 * and its odd columns, so that a tap always reads adjacent floats. */
typedef struct simd_stencil {
    int64_t side, stride, top, left; /* the last two are the padding */
    int64_t height, width;           /* of the source */
    int64_t other_height, other_width;
    bool reversed; /* the filter is read from its end */
    /* In the padded copy, from one row to the next and from one plane to the next. */
    int64_t pitch, plane_pitch;
    int64_t columns[MOST_STENCIL_SIDE]; /* where each column of taps reads, from a result's own */
    int64_t at_once;                    /* planes that the copy has room for */
    /* Only for the narrow kernels, whose filter is 3x3 with a stride and padding of 1. They take a
     * plane as one long row, and a mask drops the taps that would reach round its sides. This has 0
     * for each element that starts a row and -1 for the others, to a vector past the first row. */
    const int32_t *has_left;
} simd_stencil;

typedef struct stencil_call {
    const simd_stencil *stencil;
    int64_t planes;
    const float *source;
    const float *second;   /* the weights, or for their gradient dy */
    const float *biases;   /* or NULL */
    float *result;         /* which may be the source, if it is as large */
    float *padded;         /* where the copy's first element goes; all around it are zeros */
    const float *upcoming; /* an array like the result or like dy, to fetch into the cache */
} stencil_call;

typedef void stencil_kernel(const stencil_call *call);

typedef struct stencil_kernels {
    stencil_kernel *convolve;
    /* The input's gradient, where the stride is 2. The source is dy. */
    stencil_kernel *scatter;
    /* Adds to the result, which has a vector for each weight. */
    stencil_kernel *correlate;
    stencil_kernel *convolve_narrow, *correlate_narrow;
    /* Gives the sum of each of those vectors, and leaves them zero. */
    void (*total)(float *sums, int64_t count, float *weights);
} stencil_kernels;

#endif
