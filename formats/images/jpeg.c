/* JPEG files, through libjpeg. */
#include "formats/images/decoder.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

typedef struct jpeg_reader {
    struct jpeg_decompress_struct library;
    struct jpeg_error_mgr errors;
    struct jpeg_source_mgr input;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    ferry_status status; /* with which it has escaped */
    decoding *job;
    uint64_t offset;
    bool ends_itself; /* the decoder can tell, with no final marker, whether it has all the data */
    JOCTET buffer[16384];
} jpeg_reader;

static _Noreturn void escape(jpeg_reader *reader, ferry_status status) {
    reader->status = status;
    longjmp(reader->escape, 1);
}

static void on_error(j_common_ptr library) {
    jpeg_reader *reader = library->client_data;
    decoding *job = reader->job;
    char cause[JMSG_LENGTH_MAX];
    library->err->format_message(library, cause);
    switch (library->err->msg_code) {
    case JERR_OUT_OF_MEMORY:
        escape(reader, FAIL_MEMORY(job->error));
    case JERR_IMAGE_TOO_BIG: {
        stored_image image = {reader->library.image_width, reader->library.image_height, 0};
        escape(reader, decoding_begin(job, image, 0));
    }
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_CONVERSION_NOTIMPL:
        escape(reader, FAIL(job->error, FERRY_ERROR_FILE,
                            "%s is a kind of JPEG file that Ferry does not read: %s",
                            job->source->path, cause));
    default:
        escape(reader, decoding_fail(job, cause));
    }
}

/* libjpeg only warns where it makes pixels up. Some warnings are of cameras' harmless habits. */
static void on_message(j_common_ptr library, int level) {
    jpeg_reader *reader = library->client_data;
    int code = library->err->msg_code;
    if (code == JWRN_EXTRANEOUS_DATA) {
        reader->job->suspect |= reader->library.input_scan_number > 0;
    } else if (level < 0 && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
               code != JWRN_NOT_SEQUENTIAL) {
        on_error(library);
    }
}

/* Each scan is a pass over the whole image, and may take only a few bytes of the file. */
static void on_progress(j_common_ptr library) {
    jpeg_reader *reader = library->client_data;
    if (reader->library.input_scan_number > MAX_IMAGE_SCANS) {
        escape(reader, FAIL(reader->job->error, FERRY_ERROR_FILE,
                            "%s is too large: the limit is %d progressive scans",
                            reader->job->source->path, MAX_IMAGE_SCANS));
    }
}

/* ---- Input ---- */

static void do_nothing(j_decompress_ptr library) {
    (void)library;
}

static boolean fill_input(j_decompress_ptr library) {
    jpeg_reader *reader = library->client_data;
    const source *source = reader->job->source;
    uint64_t left = reader->offset < source->size ? source->size - reader->offset : 0;
    size_t size = left < sizeof reader->buffer ? (size_t)left : sizeof reader->buffer;
    ferry_status status = FERRY_OK;
    if (size == 0 && reader->ends_itself) {
        size = 2;
        memcpy(reader->buffer, (const JOCTET[]){0xff, JPEG_EOI}, size);
        reader->ends_itself = false;
    } else {
        size = size ? size : 1; /* which the source refuses as truncated */
        status = source_read(source, reader->offset, reader->buffer, size, reader->job->error);
    }
    if (status != FERRY_OK) {
        escape(reader, status);
    }
    reader->offset += size;
    reader->input.next_input_byte = reader->buffer;
    reader->input.bytes_in_buffer = size;
    return TRUE;
}

static void skip_input(j_decompress_ptr library, long count) {
    jpeg_reader *reader = library->client_data;
    size_t wanted = count > 0 ? (size_t)count : 0;
    size_t held = wanted < reader->input.bytes_in_buffer ? wanted : reader->input.bytes_in_buffer;
    reader->input.next_input_byte += held;
    reader->input.bytes_in_buffer -= held;
    reader->offset += wanted - held;
}

/* ---- Decoding ---- */

static int find_orientation(const struct jpeg_decompress_struct *library) {
    int found = 0;
    for (jpeg_saved_marker_ptr marker = library->marker_list; marker && !found;
         marker = marker->next) {
        found = exif_orientation(marker->data, marker->data_length);
    }
    return found;
}

/* In place. Inks are stored inverted, as Adobe's programs write them. */
static void inks_to_colours(uint8_t *row, size_t width) {
    for (size_t at = 0; at < width; at++) {
        unsigned white = row[4 * at + 3];
        for (size_t channel = 0; channel < 3; channel++) {
            row[3 * at + channel] = (uint8_t)((row[4 * at + channel] * white + 127) / 255);
        }
    }
}

static ferry_status read_image(jpeg_reader *reader) {
    struct jpeg_decompress_struct *library = &reader->library;
    decoding *job = reader->job;
    jpeg_create_decompress(library);
    library->src = &reader->input;
    library->progress = &reader->progress;
    if (job->frame) {
        jpeg_save_markers(library, JPEG_APP0 + 1, 0xffff);
    }
    jpeg_read_header(library, TRUE);
    uint64_t buffered = 0;
    for (int at = 0; jpeg_has_multiple_scans(library) && at < library->num_components; at++) {
        const jpeg_component_info *component = &library->comp_info[at];
        buffered +=
            sizeof(JBLOCK) * (uint64_t)component->width_in_blocks * component->height_in_blocks;
    }
    stored_image image = {library->image_width, library->image_height, find_orientation(library)};
    TRY(decoding_begin(job, image, buffered));
    reader->ends_itself = !buffered && !library->arith_code;
    bool has_inks = library->out_color_space == JCS_CMYK;
    library->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    library->scale_denom = job->frame ? 1 : 8; /* which still reads every bit */
    jpeg_start_decompress(library);
    uint8_t *row = zone_allocate(&job->zone, library->output_width, 4);
    if (!row) {
        return FAIL_MEMORY(job->error);
    }
    while (library->output_scanline < library->output_height) {
        jpeg_read_scanlines(library, &row, 1);
        if (has_inks) {
            inks_to_colours(row, library->output_width);
        }
        if (job->frame && !decoding_take(job, row)) {
            return FERRY_OK;
        }
    }
    jpeg_finish_decompress(library);
    return FERRY_OK;
}

static ferry_status read_or_escape(jpeg_reader *reader) {
    if (setjmp(reader->escape)) {
        return reader->status;
    }
    return read_image(reader);
}

ferry_status decode_jpeg(decoding *job) {
    jpeg_reader reader = {.input = {.init_source = do_nothing,
                                    .fill_input_buffer = fill_input,
                                    .skip_input_data = skip_input,
                                    .resync_to_restart = jpeg_resync_to_restart,
                                    .term_source = do_nothing},
                          .progress.progress_monitor = on_progress,
                          .job = job};
    reader.library.client_data = &reader;
    reader.library.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    ferry_status status = read_or_escape(&reader);
    jpeg_destroy_decompress(&reader.library);
    return status;
}
