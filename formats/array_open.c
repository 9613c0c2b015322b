/* Telling the formats apart, and bringing each to rows that can be read at random. */
#include "formats/array.h"

#include "base/float_mode.h"
#include "formats/csv.h"
#include "formats/gzip.h"
#include "formats/idx.h"
#include "formats/images/array.h"
#include "formats/mistaken.h"
#include "formats/npy.h"
#include "formats/spool.h"

#include <string.h>
#include <sys/stat.h>

enum {
    SIGNATURE_SIZE = MISTAKEN_START_SIZE,
    TRANSPOSE_SIZE = 1 << 20
};

typedef struct signature {
    unsigned char bytes[SIGNATURE_SIZE];
    size_t size;
} signature;

static ferry_status read_signature(const source *source, signature *start, ferry_error *error) {
    if (source->size == 0) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is empty", source->path);
    }
    start->size = source->size < SIGNATURE_SIZE ? (size_t)source->size : SIGNATURE_SIZE;
    return source_read(source, 0, start->bytes, start->size, error);
}

/* Sets `*is_text` for a table, which has no header. */
static ferry_status read_header(const source *source, array_header *header, bool *is_text,
                                ferry_error *error) {
    signature start;
    TRY(read_signature(source, &start, error));
    *is_text = false;
    if (npy_recognises(start.bytes, start.size)) {
        return npy_read_header(source, header, error);
    }
    if (idx_recognises(start.bytes, start.size)) {
        return idx_read_header(source, header, error);
    }
    const char *mistake = mistaken_file(start.bytes, start.size);
    if (mistake) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is %s", source->path, mistake);
    }
    const char *format = image_foreign_format(start.bytes, start.size);
    if (format) {
        return image_refuse_foreign(source->path, format, error);
    }
    if (start.size >= 4 && memcmp(start.bytes, "PK\3\4", 4) == 0) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is a zip archive: save a spreadsheet as CSV, or unzip an .npz file",
                    source->path);
    }
    *is_text = csv_recognises(start.bytes, start.size);
    return *is_text
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_FILE,
                      "%s is not a .npy, IDX or CSV file, or a JPEG or PNG image", source->path);
}

/* The header comes out first, so that no more is unpacked than it accounts for. */
static ferry_status unpack(ferry_array *array, ferry_error *error) {
    source beginning = {0};
    TRY(gzip_unpack(&array->source, NPY_MAX_DATA_OFFSET, &array->hooks, &beginning, error));
    array_header header;
    bool is_text = false;
    ferry_status status = read_header(&beginning, &header, &is_text, error);
    source_close(&beginning);
    TRY(status);
    uint64_t end = CSV_MAX_SIZE;
    if (!is_text) {
        TRY(array_header_end(&header, array->info.name, &end, error));
    }
    return gzip_unpack(&array->source, end + 1, &array->hooks, &array->source, error);
}

/* The place in a row-major row of the element that a column-major row has at `index`. */
static size_t row_major_place(const ferry_shape *shape, int64_t index) {
    int64_t place = 0;
    for (int axis = 1; axis < shape->rank; axis++) {
        place = place * shape->dims[axis] + index % shape->dims[axis];
        index /= shape->dims[axis];
    }
    return (size_t)place;
}

static ferry_status transpose_blocks(ferry_array *array, size_t block_rows, unsigned char *block,
                                     spool *spool, ferry_error *error) {
    const unsigned char *bytes = NULL;
    TRY(source_map(&array->source, &bytes, error));
    bytes += array->header.offset;
    size_t width = array->header.element_size;
    size_t rows = (size_t)array_rows(array);
    size_t length = (size_t)array_row_length(array);
    for (size_t first = 0; first < rows; first += block_rows) {
        size_t count = rows - first < block_rows ? rows - first : block_rows;
        for (size_t column = 0; column < length; column++) {
            unsigned char *to =
                block + row_major_place(&array->info.shape, (int64_t)column) * width;
            const unsigned char *from = bytes + (column * rows + first) * width;
            for (size_t row = 0; row < count; row++) {
                memcpy(to + row * length * width, from + row * width, width);
            }
        }
        TRY(spool_write(spool, block, count * length * width, error));
    }
    return FERRY_OK;
}

/* In Fortran's order a row is spread over the whole file, so it is laid out again, once. */
static ferry_status make_row_major(ferry_array *array, ferry_error *error) {
    if (!array->header.column_major || array->info.shape.rank < 2 ||
        ferry_shape_count(&array->info.shape) == 0) {
        return FERRY_OK;
    }
    size_t row_size = (size_t)array_row_length(array) * array->header.element_size;
    size_t block_rows = row_size < TRANSPOSE_SIZE ? TRANSPOSE_SIZE / row_size : 1;
    unsigned char *block = heap_allocate(&array->hooks, block_rows * row_size);
    if (!block) {
        return FAIL_MEMORY(error);
    }
    spool spool = spool_start(array->info.name, &array->hooks);
    ferry_status status = transpose_blocks(array, block_rows, block, &spool, error);
    heap_free(&array->hooks, block);
    array->header.offset = 0;
    array->header.column_major = false;
    return spool_replace(&spool, status, &array->source, error);
}

static ferry_status load(ferry_array *array, bool is_folder, const ferry_array_options *given,
                         ferry_error *error) {
    ferry_array_options options;
    if (!copy_sized_struct(&options, sizeof options, given)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "make the options with FERRY_ARRAY_OPTIONS");
    }
    if (is_folder) {
        return images_load_folder(array, &options, error);
    }
    signature start;
    TRY(read_signature(&array->source, &start, error));
    if (image_recognises(start.bytes, start.size)) {
        return images_load_file(array, error);
    }
    TRY(gzip_recognises(start.bytes, start.size) ? unpack(array, error) : FERRY_OK);
    array_header header;
    bool is_text = false;
    TRY(read_header(&array->source, &header, &is_text, error));
    if (is_text) {
        return csv_load(array, &options, error);
    }
    TRY(array_set_header(array, &header, error));
    return make_row_major(array, error);
}

static ferry_status keep_if_loaded(ferry_status status, ferry_array **array) {
    if (status != FERRY_OK) {
        ferry_array_close(*array);
        *array = NULL;
    }
    return status;
}

ferry_status ferry_array_open(const char *path, const ferry_array_options *options,
                              const ferry_hooks *hooks, ferry_array **array, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(array_create(path, hooks, array, error));
    ferry_array *made = *array;
    struct stat found;
    bool is_folder = stat(path, &found) == 0 && S_ISDIR(found.st_mode);
    ferry_status status =
        is_folder ? FERRY_OK : source_open(made->info.name, &made->hooks, &made->source, error);
    return keep_if_loaded(status == FERRY_OK ? load(made, is_folder, options, error) : status,
                          array);
}

ferry_status array_open_memory(const char *name, const void *bytes, size_t size,
                               const ferry_array_options *options, const ferry_hooks *hooks,
                               ferry_array **array, ferry_error *error) {
    TRY(array_create(name, hooks, array, error));
    (*array)->source = source_in_memory((*array)->info.name, bytes, size);
    return keep_if_loaded(load(*array, false, options, error), array);
}
