/* Between image.c and each format's decoder. */
#ifndef FERRY_FORMATS_IMAGES_DECODER_H
#define FERRY_FORMATS_IMAGES_DECODER_H

#include "formats/images/image.h"
#include "formats/images/resample.h"

typedef struct decoding {
    const source *source;
    const frame *frame; /* NULL where the image is only checked */
    uint8_t *pixels;
    ferry_error *error;
    zone zone;
    resampler resampler;
    bool suspect;
    uint64_t *size; /* where it is only measured, which ends in FERRY_ERROR_CANCELLED; else NULL */
} decoding;

/* Each calls decoding_begin and then, if there is a frame, decoding_take for each row in turn. */
ferry_status decode_jpeg(decoding *job);
ferry_status decode_png(decoding *job);

/* Checks the limits. `buffered` is the bytes of an image that is decoded whole, or else 0. */
ferry_status decoding_begin(decoding *job, stored_image image, uint64_t buffered);
/* Takes a row of red, green and blue bytes, which it may overwrite. False once no more are needed.
 */
bool decoding_take(decoding *job, uint8_t *row);
ferry_status decoding_fail(const decoding *job, const char *cause);

/* The orientation in EXIF data, from 1 to 8, or 0 where there is none. */
int exif_orientation(const unsigned char *bytes, size_t size);

#endif
