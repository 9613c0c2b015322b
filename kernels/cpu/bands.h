/* The kernels of a dense convolution whose vectors hold adjacent positions of a row, so that
 * nothing is transposed and few channels waste no lanes. A band is some rows of every input
 * channel, copied with their padding to a canvas that stays in cache. */
#ifndef FERRY_KERNELS_CPU_BANDS_H
#define FERRY_KERNELS_CPU_BANDS_H

#include "kernels/cpu/simd.h"

/* Element j of row i of the copy is the source's at first_row + i * row_step, first_column +
 * j * step, or 0 where that is outside the plane. */
typedef struct band_copy {
    const float *source;
    int64_t planes, height, width;
    int64_t first_row, row_step, rows;
    int64_t first_column, step; /* the second is 1 or 2 */
    float *canvas;
    int64_t pitch, canvas_stride; /* of a row, in whole vectors, and of a plane */
} band_copy;

/* A vector of positions: where its windows start on the canvas, and where it lies in a plane. */
typedef struct band_spot {
    int64_t canvas, plane;
} band_spot;

typedef struct band_stream {
    simd_stream stream; /* from its present run on */
    int64_t fetched;    /* of that run */
} band_stream;

typedef struct band_product {
    const float *canvas;
    const int64_t *depths; /* from a window's start, for each channel and tap */
    int64_t depth;
    const band_spot *spots;
    int64_t count;
    /* For `correlate`: the spots from `whole` on share their first lanes with other spots. */
    int64_t whole, shared_lanes;
    float *packed;          /* for it too: aligned room for a vector for each plane and spot */
    int64_t planes, stride; /* no more planes than the kernel takes at once */
    band_stream *upcoming;  /* each call asks the cache for its next `lines` */
    int64_t lines;
} band_product;

typedef struct band_kernels {
    int64_t convolved_planes, correlated_planes;
    void (*copy)(const band_copy *copy);
    /* `weights` has `convolved_planes` floats for the bias, and then as many for each depth. */
    void (*convolve)(const band_product *product, const float *weights, float *result);
    /* Sums each plane times each depth's elements of the canvas, over the spots. `sums` has a row
     * for each plane, and with `add` it holds sums to go on from. */
    void (*correlate)(const band_product *product, const float *planes, float *sums,
                      int64_t row_stride, bool add);
} band_kernels;

#endif
