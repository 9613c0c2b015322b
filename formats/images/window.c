/* The sizes and roundings here are those of torchvision's Resize and CenterCrop, and of its
 * RandomResizedCrop. */
#include "formats/images/window.h"

#include "base/random.h"

#include <math.h>

#define LEAST_AREA 0.08
#define WIDEST_RATIO (4.0 / 3)

enum {
    CROP_ATTEMPTS = 10
};

/* A margin of an odd width is halved to the even side. */
static span centred(int64_t length, int64_t resized, int64_t kept) {
    int64_t margin = resized - kept;
    return (span){0, length, resized, margin / 2 + (margin % 4 == 3), kept};
}

static window centre(int64_t width, int64_t height, const ferry_framing *framing) {
    int64_t shorter = width < height ? width : height;
    int64_t across = framing->resize * width / shorter;
    int64_t down = framing->resize * height / shorter;
    /* An oblong frame may need more, to be covered. */
    if (across < framing->width) {
        across = framing->width;
        down = across * height / width;
    }
    if (down < framing->height) {
        down = framing->height;
        across = down * width / height;
        across = across > framing->width ? across : framing->width;
    }
    return (window){centred(width, across, framing->width), centred(height, down, framing->height),
                    false};
}

/* `place` is from 0 to 1. */
static span part_of(int64_t whole, int64_t length, double place, int64_t kept) {
    return (span){(int64_t)(place * (double)(whole - length + 1)), length, kept, 0, kept};
}

static window random_part(int64_t width, int64_t height, const frame *frame) {
    double places[] = {0.5, 0.5};
    int64_t across = llround(fmin((double)width, (double)height * WIDEST_RATIO));
    int64_t down = llround(fmin((double)height, (double)width * WIDEST_RATIO));
    for (uint64_t attempt = 1; attempt <= CROP_ATTEMPTS; attempt++) {
        uint64_t key = random_bits(frame->key, attempt);
        double area =
            (double)(width * height) * (LEAST_AREA + (1 - LEAST_AREA) * random_uniform(key, 0));
        double ratio = pow(WIDEST_RATIO, 2 * random_uniform(key, 1) - 1);
        int64_t sides[] = {llround(sqrt(area * ratio)), llround(sqrt(area / ratio))};
        if (sides[0] > 0 && sides[0] <= width && sides[1] > 0 && sides[1] <= height) {
            across = sides[0];
            down = sides[1];
            places[0] = random_uniform(key, 2);
            places[1] = random_uniform(key, 3);
            break;
        }
    }
    return (window){part_of(width, across, places[0], frame->framing.width),
                    part_of(height, down, places[1], frame->framing.height), false};
}

window window_choose(int64_t width, int64_t height, const frame *frame) {
    window chosen = frame->augment & FERRY_AUGMENT_CROP ? random_part(width, height, frame)
                                                        : centre(width, height, &frame->framing);
    chosen.flipped = frame->augment & FERRY_AUGMENT_FLIP && random_bits(frame->key, 0) >> 63;
    return chosen;
}
