/* Cuts the windows of channels-last images into bands of whole rows. A band's input is copied to a
 * canvas, with its padding, so a kernel sees only tables of offsets. */
#ifndef FERRY_DEVICES_CPU_OPS_QUANTIZED_BANDS_H
#define FERRY_DEVICES_CPU_OPS_QUANTIZED_BANDS_H

#include "devices/cpu/ops/geometry.h"

typedef struct band_plan {
    window_axis axes[SPATIAL_AXES]; /* bands cut the first, and the last lies along a line */
    int64_t images, channels;
    int64_t input_size, output_size; /* positions in one image */
    /* Set by plan_bands: */
    const integer_kernels *kernels;
    int64_t rows, bands; /* of the result in one band, and bands in one image */
    const int64_t *corners;
    scratch canvases;
} band_plan;

/* For the node's first input and output, and a window whose shape ends in the spatial axes. False
 * where geometry_of is. */
bool bands_of_windows(const ferry_node *node, const ferry_shape *size, band_plan *plan);
/* For matrices, each of whose rows is a window. */
band_plan bands_of_rows(int64_t matrices, int64_t rows, int64_t length);
/* A canvas should hold about `elements`, and `parts` threads will share the bands. */
void plan_bands(cpu_planner *planner, band_plan *plan, int64_t elements, size_t parts);
/* Each tap's offset from its window's corner. NULL when out of memory. */
int64_t *band_taps(zone *zone, const band_plan *plan);

/* ---- For tasks ---- */

/* How bytes are put on a canvas; see integer_kernels.to_canvas. */
typedef struct canvas_form {
    uint8_t flip;
    bool wide;
    int32_t padding;
} canvas_form;

/* Paints the worker's canvas with a band of `image`, and gives its windows, which lack their taps.
 * Returns the position in the image's result of the first. */
int64_t band_windows(const cpu_task *task, const band_plan *plan, const uint8_t *image,
                     int64_t band, canvas_form form, integer_windows *windows);

#endif
