/* Reading one JPEG or PNG image. It is resized as its rows arrive, so it is never whole in memory
 * unless its format asks for that. */
#ifndef FERRY_FORMATS_IMAGES_IMAGE_H
#define FERRY_FORMATS_IMAGES_IMAGE_H

#include "formats/file.h"

#include <ferry/data.h>

/* docs/files.md states these. */
enum {
    MAX_IMAGE_SIDE = 65500,
    MAX_IMAGE_PIXELS = 200000000,
    MAX_BUFFERED_PIXELS = 64000000, /* of a progressive or interlaced image */
    MAX_IMAGE_FILE_SIZE = 1 << 30,
    MAX_IMAGE_SCANS = 100,
    MAX_FRAME_SIDE = 8192
};

enum {
    IMAGE_START_SIZE = 16 /* the first bytes, which tell the format */
};

/* Whether the bytes start as a JPEG or a PNG file does. */
bool image_recognises(const unsigned char *start, size_t size);
/* The name of another format of images that starts so, such as "HEIC"; or NULL. */
const char *image_foreign_format(const unsigned char *start, size_t size);
ferry_status image_refuse_foreign(const char *path, const char *format, ferry_error *error);

/* What is to be made of an image. */
typedef struct frame {
    ferry_framing framing; /* with no field left to its default */
    int channels;          /* 1 or 3 */
    unsigned augment;      /* FERRY_AUGMENT_ bits */
    uint64_t key;          /* of the random numbers for those */
} frame;

/* Stores bytes of the shape [height, width, channels]. */
ferry_status image_read(const source *source, const frame *frame, uint8_t *pixels,
                        ferry_error *error);
/* The most memory that image_read takes, from the header alone; 0 if that is damaged. */
uint64_t image_decoding_size(const source *source);
/* Fails where image_read would, in less time. `*suspect` is set for an image that can be read
 * whole, but has bytes in it that belong to nothing. */
ferry_status image_check(const source *source, bool *suspect, ferry_error *error);

#endif
