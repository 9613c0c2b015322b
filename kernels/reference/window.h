/* The geometry of a convolution or a pool, for one channel. Positions and taps are row-major
 * indices over the spatial axes. */
#ifndef FERRY_KERNELS_REFERENCE_WINDOW_H
#define FERRY_KERNELS_REFERENCE_WINDOW_H

#include <ferry/plugin.h>

enum {
    MAX_SPATIAL_AXES = 3
};

typedef struct window_axis {
    int64_t input, output, size, stride, before, after, dilation;
} window_axis;

typedef struct window {
    int rank;
    window_axis axes[MAX_SPATIAL_AXES];
    int64_t inputs, outputs, taps; /* how many of each there are */
} window;

/* `input` and `output` are the forward op's shapes, and `size` has a length for each spatial axis.
 */
window window_of(const ferry_node *node, const ferry_shape *input, const ferry_shape *output,
                 const int64_t *size);

enum {
    WINDOW_IN_PADDING = -1,
    WINDOW_PAST_PADDING = -2 /* only with ceil_mode */
};

/* The input position that a tap of an output position reads, or one of the two above. */
int64_t window_source(const window *geometry, int64_t output, int64_t tap);
/* The output position whose tap reads an input position, or -1. */
int64_t window_target(const window *geometry, int64_t input, int64_t tap);

#endif
