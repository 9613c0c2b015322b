/* PNG files, through libpng. */
#include "formats/images/decoder.h"

#include <png.h>
#include <string.h>

enum {
    SIGNATURE_SIZE = 8,
    CHUNK_HEADER_SIZE = 8,
    CHUNK_CHECKSUM_SIZE = 4,
    EXIF_READ_SIZE = 1 << 16 /* the most that a JPEG file can have */
};

typedef struct png_reader {
    png_structp library;
    png_infop info;
    ferry_status status; /* with which it has escaped */
    decoding *job;
    uint64_t offset;
} png_reader;

static void on_error(png_structp library, png_const_charp cause) {
    png_reader *reader = png_get_error_ptr(library);
    reader->status = decoding_fail(reader->job, cause);
    png_longjmp(library, 1);
}

static void on_warning(png_structp library, png_const_charp cause) {
    (void)library;
    (void)cause;
}

static void read_input(png_structp library, png_bytep data, size_t size) {
    png_reader *reader = png_get_io_ptr(library);
    reader->status =
        source_read(reader->job->source, reader->offset, data, size, reader->job->error);
    reader->offset += size;
    if (reader->status != FERRY_OK) {
        png_longjmp(library, 1);
    }
}

/* Its chunk may come after the pixels, where libpng would find it too late. */
static ferry_status find_orientation(decoding *job, int *orientation) {
    const source *source = job->source;
    unsigned char header[CHUNK_HEADER_SIZE] = {0};
    for (uint64_t at = SIGNATURE_SIZE;
         at + sizeof header <= source->size && memcmp(header + 4, "IEND", 4) != 0;) {
        TRY(source_read(source, at, header, sizeof header, job->error));
        uint64_t length = png_get_uint_32(header);
        at += sizeof header;
        if (memcmp(header + 4, "eXIf", 4) == 0) {
            size_t size = length < EXIF_READ_SIZE ? (size_t)length : EXIF_READ_SIZE;
            unsigned char *bytes = zone_allocate(&job->zone, size, 1);
            if (!bytes) {
                return FAIL_MEMORY(job->error);
            }
            TRY(source_read(source, at, bytes, size, job->error));
            *orientation = exif_orientation(bytes, size);
            break;
        }
        at += length + CHUNK_CHECKSUM_SIZE;
    }
    return FERRY_OK;
}

/* Every pass over an interlaced image adds to each row, which is whole after the last. */
static ferry_status read_rows(const png_reader *reader, stored_image image, int passes) {
    decoding *job = reader->job;
    size_t row_size = png_get_rowbytes(reader->library, reader->info);
    size_t held = job->frame && passes > 1 ? (size_t)image.height : 1;
    uint8_t *rows = zone_allocate(&job->zone, held, row_size);
    if (!rows) {
        return FAIL_MEMORY(job->error);
    }
    for (int pass = 1; pass <= passes; pass++) {
        for (size_t index = 0; index < (size_t)image.height; index++) {
            uint8_t *row = rows + index % held * row_size;
            png_read_row(reader->library, row, NULL);
            if (job->frame && pass == passes && !decoding_take(job, row)) {
                return FERRY_OK;
            }
        }
    }
    return FERRY_OK;
}

static ferry_status read_image(png_reader *reader) {
    png_structp library = reader->library;
    png_set_read_fn(library, reader, read_input);
    png_set_user_limits(library, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* Ferry's own are lower */
    png_set_keep_unknown_chunks(library, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(library, reader->info);
    stored_image image = {png_get_image_width(library, reader->info),
                          png_get_image_height(library, reader->info), 0};
    int passes = png_set_interlace_handling(library);
    TRY(find_orientation(reader->job, &image.orientation));
    TRY(decoding_begin(reader->job, image,
                       passes > 1 ? 3 * (uint64_t)(image.width * image.height) : 0));
    if (reader->job->frame) {
        png_set_expand(library);
        png_set_strip_16(library);
        png_set_strip_alpha(library);
        png_set_gray_to_rgb(library);
    }
    png_read_update_info(library, reader->info);
    return read_rows(reader, image, passes);
}

static ferry_status read_or_escape(png_reader *reader) {
    if (setjmp(png_jmpbuf(reader->library))) {
        return reader->status;
    }
    return read_image(reader);
}

ferry_status decode_png(decoding *job) {
    png_reader reader = {.job = job};
    reader.library = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, on_error, on_warning);
    reader.info = png_create_info_struct(reader.library);
    ferry_status status =
        reader.info ? read_or_escape(&reader) : (ferry_status)FAIL_MEMORY(job->error);
    png_destroy_read_struct(&reader.library, &reader.info, NULL);
    return status;
}
