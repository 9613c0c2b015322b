/* Telling formats of images apart, and what their decoders share. */
#include "formats/images/decoder.h"

#include "formats/mistaken.h"

#include <inttypes.h>
#include <string.h>

#define HAS_AT(offset, text)                                                                       \
    (size >= (offset) + sizeof(text) - 1 && memcmp(start + (offset), text, sizeof(text) - 1) == 0)

bool image_recognises(const unsigned char *start, size_t size) {
    return HAS_AT(0, "\xff\xd8\xff") || HAS_AT(0, "\x89PNG");
}

const char *image_foreign_format(const unsigned char *start, size_t size) {
    const struct {
        bool matches;
        const char *name;
    } formats[] = {{HAS_AT(4, "ftyphei") || HAS_AT(4, "ftypmif1") || HAS_AT(4, "ftypmsf1"), "HEIC"},
                   {HAS_AT(4, "ftypavi"), "AVIF"},
                   {HAS_AT(0, "RIFF") && HAS_AT(8, "WEBP"), "WebP"},
                   {HAS_AT(0, "GIF87a") || HAS_AT(0, "GIF89a"), "GIF"},
                   {HAS_AT(0, "BM") && HAS_AT(6, "\0\0\0\0"), "BMP"},
                   {HAS_AT(0, "II*\0") || HAS_AT(0, "MM\0*"), "TIFF"},
                   {HAS_AT(0, "\xff\x0a") || HAS_AT(3, "\x0cJXL "), "JPEG XL"},
                   {HAS_AT(3, "\x0cjP  "), "JPEG 2000"}};
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        if (formats[index].matches) {
            return formats[index].name;
        }
    }
    return NULL;
}

ferry_status image_refuse_foreign(const char *path, const char *format, ferry_error *error) {
    return FAIL(error, FERRY_ERROR_FILE,
                "%s is in the %s format, which Ferry does not read; convert it to JPEG or PNG",
                path, format);
}

ferry_status decoding_fail(const decoding *job, const char *cause) {
    return FAIL(job->error, FERRY_ERROR_FILE, "%s is damaged: %s", job->source->path, cause);
}

ferry_status decoding_begin(decoding *job, stored_image image, uint64_t buffered) {
    int most = buffered ? MAX_BUFFERED_PIXELS : MAX_IMAGE_PIXELS;
    if (image.width > MAX_IMAGE_SIDE || image.height > MAX_IMAGE_SIDE ||
        image.width * image.height > most) {
        return FAIL(job->error, FERRY_ERROR_FILE,
                    "%s is too large: it has %" PRId64 " by %" PRId64
                    " pixels, and the limit%s is %d a side and %d million in all",
                    job->source->path, image.width, image.height,
                    buffered ? " for a progressive or interlaced image" : "", MAX_IMAGE_SIDE,
                    most / 1000000);
    }
    if (job->size) {
        /* The libraries' tables, some rows of blocks, and the filters of both axes. */
        *job->size = buffered + (256 << 10) + 128 * (uint64_t)(image.width + image.height);
        return FERRY_ERROR_CANCELLED;
    }
    if (job->frame) {
        resampler_start(&job->resampler, image, job->frame, job->pixels, &job->zone);
    }
    return job->zone.failed ? (ferry_status)FAIL_MEMORY(job->error) : FERRY_OK;
}

bool decoding_take(decoding *job, uint8_t *row) {
    /* The luma of ITU-R BT.601, in 16 bits. */
    size_t grey = job->frame->channels == 1 ? job->resampler.stored_width : 0;
    for (size_t at = 0; at < grey; at++) {
        const uint8_t *pixel = row + 3 * at;
        row[at] = (uint8_t)((pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16);
    }
    return resampler_take(&job->resampler, row);
}

static ferry_status decode(decoding *job) {
    const source *source = job->source;
    unsigned char start[MISTAKEN_START_SIZE];
    size_t size = source->size < sizeof start ? (size_t)source->size : sizeof start;
    TRY(source_read(source, 0, start, size, job->error));
    if (!image_recognises(start, size)) {
        const char *mistake = size ? mistaken_file(start, size) : "empty";
        return FAIL(job->error, FERRY_ERROR_FILE, "%s is %s", source->path,
                    mistake ? mistake : "not a JPEG or PNG image");
    }
    if (source->size > MAX_IMAGE_FILE_SIZE) {
        return FAIL(job->error, FERRY_ERROR_FILE, "%s is too large: the limit is 1 GiB an image",
                    source->path);
    }
    job->zone.hooks = source->hooks;
    ferry_status status = start[0] == 0xff ? decode_jpeg(job) : decode_png(job);
    zone_release(&job->zone);
    return status;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the job writes through it */
ferry_status image_read(const source *source, const frame *frame, uint8_t *pixels,
                        ferry_error *error) {
    return decode(&(decoding){source, frame, pixels, .error = error});
}

uint64_t image_decoding_size(const source *source) {
    uint64_t size = 0;
    (void)decode(&(decoding){source, .size = &size});
    return size;
}

ferry_status image_check(const source *source, bool *suspect, ferry_error *error) {
    decoding job = {source, .error = error};
    TRY(decode(&job));
    *suspect = job.suspect;
    return FERRY_OK;
}
