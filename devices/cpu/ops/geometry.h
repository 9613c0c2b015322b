/* Sliding windows, for convolution and pooling. Kernels never see strides, dilation or padding:
 * planners turn them into tables of offsets into a padded copy. */
#ifndef FERRY_DEVICES_CPU_OPS_GEOMETRY_H
#define FERRY_DEVICES_CPU_OPS_GEOMETRY_H

#include "devices/cpu/ops/ops.h"

enum {
    SPATIAL_AXES = 3 /* fewer are filled up in front, with axes of length 1 */
};

/* Window `o` has tap `t` on element o * stride + t * dilation - before. */
typedef struct window_axis {
    int64_t input, output, size, stride, dilation, before, after;
    int64_t padded; /* a length that holds the input and every window */
} window_axis;

typedef struct geometry {
    window_axis axes[SPATIAL_AXES];
    int64_t input_size, output_size, taps, padded_size; /* of one plane */
} geometry;

/* From the node's first four attributes. Each shape ends in the spatial axes. Returns false where
 * the padded copy would be out of all proportion to the operands. */
bool geometry_of(const ferry_node *node, const ferry_shape *input, const ferry_shape *output,
                 const ferry_shape *size, geometry *geometry);

/* The input position that a tap reads for an output position, or -1 in the padding. */
int64_t tap_source(const geometry *geometry, int64_t position, int64_t tap);

/* Plans a max pool or its gradient, or returns false where it does not halve long rows. */
bool plan_halving(cpu_planner *planner, const geometry *geometry, bool backward);

/* Along one axis of a box, the points first, first + step, and so on, of `extent` points. */
typedef struct lattice_axis {
    int64_t count, first, step, extent;
} lattice_axis;

typedef struct lattice {
    lattice_axis axes[SPATIAL_AXES];
} lattice;

/* Within the padded box: the input's elements, each window's first tap, and the taps from there. */
lattice input_lattice(const geometry *geometry);
lattice corner_lattice(const geometry *geometry);
lattice tap_lattice(const geometry *geometry);

int64_t lattice_count(const lattice *lattice);
int64_t lattice_extent(const lattice *lattice);
/* The row-major offsets, times `unit`, of the points of `boxes` boxes that follow one another; then
 * SIMD_MAX_LANES zeros. NULL when out of memory. */
int64_t *lattice_offsets(zone *zone, const lattice *lattice, int64_t boxes, int64_t unit);

#endif
