/* Which part of an image fills a frame. */
#ifndef FERRY_FORMATS_IMAGES_WINDOW_H
#define FERRY_FORMATS_IMAGES_WINDOW_H

#include "formats/images/image.h"

/* Along one axis of the upright image: `length` pixels from `start` are resized to `resized`, of
 * which `kept` from `first` are kept. */
typedef struct span {
    int64_t start, length, resized, first, kept;
} span;

typedef struct window {
    span across, down;
    bool flipped; /* the result, from left to right */
} window;

window window_choose(int64_t width, int64_t height, const frame *frame);

#endif
