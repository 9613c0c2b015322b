#include "formats/images/array.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <zlib.h>

void images_set_count(ferry_array *array, int64_t count) {
    array->info.images = true;
    array->info.type = FERRY_U8;
    array->info.shape = FERRY_SHAPE(count, -1, -1, 3);
}

ferry_status images_load_file(ferry_array *array, ferry_error *error) {
    bool suspect = false;
    TRY(image_check(&array->source, &suspect, error));
    if (suspect) {
        log_message(&array->hooks, FERRY_LOG_WARNING, "%s has stray bytes, and may be damaged",
                    array->info.name);
    }
    images_set_count(array, 1);
    return FERRY_OK;
}

ferry_status ferry_array_file(const ferry_array *array, int64_t row, char *path, size_t size,
                              ferry_error *error) {
    TRY(NOT_NULL(array, error));
    TRY(NOT_NULL(path, error));
    if (row < 0 || row >= array_rows(array)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%s has no row with the index %" PRId64,
                    array->info.name, row);
    }
    uint64_t bounds[2] = {0, 0};
    if (array->path_ends.size) {
        TRY(source_read(&array->path_ends, (uint64_t)row * sizeof *bounds, bounds, sizeof bounds,
                        error));
    }
    if (bounds[1] ? bounds[1] - bounds[0] > size
                  : (size_t)snprintf(path, size, "%s", array->info.name) >= size) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%s: a path does not fit in %zu bytes",
                    array->info.name, size);
    }
    return bounds[1] ? source_read(&array->source, bounds[0], path, (size_t)(bounds[1] - bounds[0]),
                                   error)
                     : FERRY_OK;
}

typedef ferry_status (*file_user)(const source *file, void *context, ferry_error *error);

static ferry_status use_file(const ferry_array *array, int64_t row, file_user use, void *context,
                             ferry_error *error) {
    if (!array->path_ends.size) {
        return use(&array->source, context, error);
    }
    char path[PATH_MAX];
    source file;
    TRY(ferry_array_file(array, row, path, sizeof path, error));
    TRY(source_open(path, &array->hooks, &file, error));
    ferry_status status = use(&file, context, error);
    source_close(&file);
    return status;
}

typedef struct request {
    const frame *frame;
    uint8_t *pixels;
} request;

static ferry_status read_file(const source *file, void *context, ferry_error *error) {
    const request *wanted = context;
    return image_read(file, wanted->frame, wanted->pixels, error);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the request writes through it */
ferry_status images_read(const ferry_array *array, int64_t row, const frame *frame, uint8_t *pixels,
                         ferry_error *error) {
    return use_file(array, row, read_file, &(request){frame, pixels}, error);
}

static ferry_status measure_file(const source *file, void *context, ferry_error *error) {
    (void)error;
    uint64_t *most = context;
    uint64_t size = image_decoding_size(file);
    *most = size > *most ? size : *most;
    return FERRY_OK;
}

uint64_t images_decoding_size(const ferry_array *array) {
    uint64_t most = 0;
    for (int64_t row = 0; row < array_rows(array); row++) {
        (void)use_file(array, row, measure_file, &most, NULL);
    }
    return most;
}

static ferry_status add_file(const source *file, void *context, ferry_error *error) {
    uint32_t *checksum = context;
    unsigned char chunk[16384];
    for (uint64_t at = 0; at < file->size; at += sizeof chunk) {
        size_t size = file->size - at < sizeof chunk ? (size_t)(file->size - at) : sizeof chunk;
        TRY(source_read(file, at, chunk, size, error));
        *checksum = (uint32_t)crc32_z(*checksum, chunk, size);
    }
    return FERRY_OK;
}

ferry_status images_checksum(const ferry_array *array, uint32_t *checksum, ferry_error *error) {
    for (int64_t row = 0; row < array_rows(array); row++) {
        TRY(use_file(array, row, add_file, checksum, error));
    }
    return FERRY_OK;
}
