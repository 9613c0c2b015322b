/* Kernels for 3x3 convolution by Winograd's minimal filtering, F(4x4, 3x3). A tile of 4x4 results
 * is a linear map of 36 products, one at each point, of a transformed 6x6 patch and a transformed
 * filter. Summed over channels, each point is one matrix product.
 *
 * Transformed data is a spectrum: [point][row][band], where a row is a tile or an input channel,
 * and a band is two vectors of channels. Spectra and canvases are aligned. */
#ifndef FERRY_KERNELS_CPU_WINOGRAD_H
#define FERRY_KERNELS_CPU_WINOGRAD_H

#include <stdbool.h>
#include <stdint.h>

enum {
    WINOGRAD_TAPS = 3, /* along one axis, like the next two */
    WINOGRAD_TILE = 4,
    WINOGRAD_PATCH = 6,
    WINOGRAD_POINTS = WINOGRAD_PATCH * WINOGRAD_PATCH,
    BAND_VECTORS = 2,
    SPECTRUM_ROW_GRAIN = 4 /* a product may touch the rows up to a multiple of this */
};

typedef struct spectrum {
    float *data;
    int64_t point_stride;
} spectrum;

/* Tiles, in row-major order, of one band of an image. The canvas is [y][x][band]. */
typedef struct winograd_tiles {
    int64_t channels, down, across;
    float *canvas;
    int64_t canvas_stride; /* from one y to the next */
    spectrum spectrum;
} winograd_tiles;

/* The filters of one band of channels, in which tap t of row r lies at
 * channel * channel_stride + r * row_stride + t. */
typedef struct winograd_filters {
    int64_t channels, rows, channel_stride, row_stride;
    spectrum spectrum;
} winograd_filters;

/* At each point, c[i][j] = sum over k of a[i][k] * b[k][j], for the channels j of one band. `a` has
 * several bands, whose channels are k, or i where it is `turned`. */
typedef struct winograd_product {
    int64_t rows, depth, channels;
    spectrum a, b, c;
    int64_t a_band_stride;
    bool turned, add;
} winograd_product;

typedef struct winograd_kernels {
    /* From the canvas to the spectrum. */
    void (*transform_patches)(const winograd_tiles *tiles);
    void (*transform_gradients)(const winograd_tiles *tiles);
    /* The other way. `bias` may be NULL. */
    void (*restore_results)(const winograd_tiles *tiles, const float *bias);
    void (*transform_filters)(const winograd_filters *filters, const float *weights, bool reversed);
    /* The rows must be adjacent in `weights`. */
    void (*restore_filters)(const winograd_filters *filters, float *weights, bool add);
    void (*multiply)(const winograd_product *product);
} winograd_kernels;

#endif
