/* Turning an image upright and resizing it, a row at a time.
 *
 * The result is Pillow's: the filter widens with the scale, the upright image is resized across and
 * then down, and each of the two passes rounds to bytes. Only the pixels that are kept are made. */
#ifndef FERRY_FORMATS_IMAGES_RESAMPLE_H
#define FERRY_FORMATS_IMAGES_RESAMPLE_H

#include "base/zone.h"
#include "formats/images/image.h"

typedef struct stored_image {
    int64_t width, height;
    int orientation; /* EXIF's, or 0 */
} stored_image;

/* The stored pixels of which one resized pixel is a weighted sum. */
typedef struct taps {
    size_t first, count;
    float *weights;
} taps;

/* Along one axis of the stored image, in its order. */
typedef struct axis_filter {
    taps *items;
    size_t count;
    size_t begin, end, widest; /* over all the taps */
    ptrdiff_t stride;          /* in the frame, from one result to the next */
} axis_filter;

typedef struct resampler {
    axis_filter columns, rows;
    size_t stored_width, channels;
    bool transposed;
    uint8_t *origin;    /* of the first result */
    size_t taken, made; /* rows */
    uint8_t *ring;      /* the last `rows.widest` rows */
    size_t ring_width;
    float *wide, *sums;
    uint8_t *bytes;
} resampler;

/* A lack of memory shows in the zone. */
void resampler_start(resampler *state, stored_image image, const frame *frame, uint8_t *pixels,
                     zone *zone);
/* Takes the next stored row. False once the frame is full. */
bool resampler_take(resampler *state, const uint8_t *row);

#endif
