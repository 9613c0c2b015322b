/* Telling the formats apart, and bringing each to rows that can be read at random. */
#include "formats/array.h"

#include "base/float_mode.h"
#include "formats/csv.h"
#include "formats/gzip.h"
#include "formats/idx.h"
#include "formats/images/array.h"
#include "formats/json_arrays.h"
#include "formats/mistaken.h"
#include "formats/npy.h"
#include "formats/npz.h"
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

typedef ferry_status (*loader)(ferry_array *, const ferry_array_options *, ferry_error *);

/* Sets `*load` for a format that has no header, and otherwise to NULL. */
static ferry_status read_header(const source *source, array_header *header, loader *load,
                                ferry_error *error) {
    signature start;
    TRY(read_signature(source, &start, error));
    *load = NULL;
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
    if (npz_recognises(start.bytes, start.size)) {
        *load = npz_load;
    } else if (csv_recognises(start.bytes, start.size)) {
        *load = json_arrays_recognises(start.bytes, start.size) ? json_arrays_load : csv_load;
    }
    return *load
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_FILE,
                      "%s is not a .npy, .npz, IDX, CSV or JSON Lines file, or a JPEG or PNG image",
                      source->path);
}

/* The header comes out first, so that no more is unpacked than it accounts for. */
static ferry_status unpack(ferry_array *array, ferry_error *error) {
    source beginning = {0};
    TRY(gzip_unpack(&array->source, NPY_MAX_DATA_OFFSET, &array->hooks, &beginning, error));
    array_header header;
    loader load = NULL;
    ferry_status status = read_header(&beginning, &header, &load, error);
    source_close(&beginning);
    TRY(status);
    uint64_t end = CSV_MAX_SIZE;
    if (!load) {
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
    for (size_t first = 0, forgotten = 0; first < rows; first += block_rows) {
        size_t count = rows - first < block_rows ? rows - first : block_rows;
        for (size_t column = 0; column < length; column++) {
            unsigned char *to =
                block + row_major_place(&array->info.shape, (int64_t)column) * width;
            const unsigned char *from = bytes + (column * rows + first) * width;
            for (size_t row = 0; row < count; row++) {
                memcpy(to + row * length * width, from + row * width, width);
            }
            source_forget_behind(&array->source, (size_t)(from - bytes), &forgotten);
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

ferry_status array_adopt(ferry_array *array, const array_header *header, ferry_error *error) {
    TRY(array_set_header(array, header, error));
    return make_row_major(array, error);
}

static ferry_status read_options(const ferry_array_options *given, ferry_array_options *options,
                                 ferry_error *error) {
    if (!copy_sized_struct(options, sizeof *options, given) ||
        (unsigned)options->wanted > FERRY_WANT_LABELS) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "make the options with FERRY_ARRAY_OPTIONS");
    }
    TRY(LIST_NOT_NULL(options->inputs, options->input_count, error));
    for (size_t index = 0; index < options->input_count; index++) {
        TRY(NOT_NULL(options->inputs[index], error));
    }
    return FERRY_OK;
}

static ferry_status load_source(ferry_array *array, const ferry_array_options *options,
                                ferry_error *error) {
    signature start;
    TRY(read_signature(&array->source, &start, error));
    if (image_recognises(start.bytes, start.size)) {
        return images_load_file(array, error);
    }
    TRY(gzip_recognises(start.bytes, start.size) ? unpack(array, error) : FERRY_OK);
    array_header header;
    loader load = NULL;
    TRY(read_header(&array->source, &header, &load, error));
    if (!load && (options->columns || options->drop_columns)) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is one array, so there are no columns to choose; that needs a CSV, JSON "
                    "Lines or .npz file",
                    array->info.name);
    }
    return load ? load(array, options, error) : array_adopt(array, &header, error);
}

/* Where no file has the path, cuts it at the first colon before which it is a file's. */
static void split_names(char *path, ferry_array_options *options) {
    struct stat found;
    for (char *colon = path; stat(path, &found) != 0 && (colon = strchr(colon, ':')); colon++) {
        *colon = '\0';
        if (colon[1] && stat(path, &found) == 0 && !S_ISDIR(found.st_mode)) {
            options->columns = colon + 1;
            return;
        }
        *colon = ':';
    }
}

static ferry_status load_path(ferry_array *array, const ferry_array_options *given,
                              ferry_error *error) {
    ferry_array_options options;
    TRY(read_options(given, &options, error));
    split_names((char *)array->info.name, &options);
    struct stat found;
    if (stat(array->info.name, &found) == 0 && S_ISDIR(found.st_mode)) {
        return images_load_folder(array, &options, error);
    }
    TRY(source_open(array->info.name, &array->hooks, &array->source, error));
    return load_source(array, &options, error);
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
    return keep_if_loaded(load_path(*array, options, error), array);
}

ferry_status array_open_memory(const char *name, const void *bytes, size_t size,
                               const ferry_array_options *options, const ferry_hooks *hooks,
                               ferry_array **array, ferry_error *error) {
    ferry_array_options own;
    TRY(read_options(options, &own, error));
    TRY(array_create(name, hooks, array, error));
    (*array)->source = source_in_memory((*array)->info.name, bytes, size);
    return keep_if_loaded(load_source(*array, &own, error), array);
}
